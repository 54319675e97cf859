//! `goodput gpus`.

use anyhow::Result;
use clap::Args;
use console::Style;
use serde::{Deserialize, Serialize};

use super::Format;
use super::client::{Answers, Silent, Source};
use crate::model::gpu::device::{Device, Driver, DriverState, State};
use crate::model::gpu::tenancy::{Tenancy, Usage};
use crate::output::terminal::cell::{Cell, memory, percent, qualified_name};
use crate::output::terminal::table::{Column, Table};

pub const EXAMPLES: &str = "Examples:
  goodput gpus
  goodput gpus --kubernetes --free
  goodput gpus --exchange-dir /shared/goodput --token-file token --csv";

#[derive(Args)]
#[group(id = "gpus")]
pub struct Options {
    /// Only those that are usable and that nobody holds
    #[arg(long)]
    free: bool,
    /// Only those of this node
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Deserialize)]
pub struct Inventory {
    pub gpus: Vec<Device>,
    #[serde(default)]
    driver: Driver,
}

#[derive(Serialize)]
pub struct Gpu {
    pub node: Option<String>,
    pool: Option<String>,
    usable: bool,
    #[serde(flatten)]
    pub device: Device,
}

#[derive(Serialize)]
pub struct Listed {
    pub gpus: Vec<Gpu>,
    unanswered: Vec<Silent>,
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let mut listed = list(source, &options.node).await?;
    listed.gpus.retain(|gpu| !options.free || gpu.device.tenancy.usage == Some(Usage::Free));
    if listed.gpus.is_empty() {
        source.note(format!("there is no {}GPU", if options.free { "free " } else { "" }));
    }
    options.format.of(&table(&listed.gpus), &listed)
}

pub async fn list(source: &Source, nodes: &[String]) -> Result<Listed> {
    let Answers { given, silent } =
        source.ask_each(nodes, async |agent| agent.get("/api/v1/gpus").await).await?;
    let mut gpus = Vec::new();
    for (node, Inventory { gpus: devices, driver }) in given {
        let name = node.name.clone().unwrap_or_default();
        if !nodes.is_empty() && !nodes.contains(&name) {
            continue;
        }
        if let Some(problem) = driver.problem.filter(|_| driver.state != DriverState::Absent) {
            source.note(format!("the driver of {name}: {problem}"));
        }
        gpus.extend(devices.into_iter().map(|device| Gpu {
            node: node.name.clone(),
            pool: node.pool.clone(),
            usable: device.state == State::Ok && device.tenancy.usage != Some(Usage::Unavailable),
            device,
        }));
    }
    let is_theirs = |gpu: &Gpu| {
        gpu.device.tenancy.holders.iter().any(|holder| holder.namespace == source.namespace)
    };
    gpus.retain(|gpu| {
        source.namespace.is_none() || gpu.device.tenancy.holders.is_empty() || is_theirs(gpu)
    });
    Ok(Listed { gpus, unanswered: silent })
}

pub fn table(gpus: &[Gpu]) -> Table {
    let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
    Table::builder(gpus)
        .add(Column::left("NODE", "node").min_width(14), |gpu| Cell::optional(gpu.node.as_ref()))
        .add(Column::left("POOL", "pool").sparse().min_width(10).drop_priority(5), |gpu| {
            Cell::optional(gpu.pool.as_ref())
        })
        .add(Column::right("GPU", "index"), |gpu| Cell::optional(Some(gpu.device.index)))
        .add(Column::csv_only("uuid"), |gpu| Cell::optional(gpu.device.uuid.as_ref()))
        .add(Column::left("MODEL", "model").drop_priority(4), |gpu| {
            let model = gpu.device.model.as_deref().unwrap_or_default();
            Cell::text(model).displayed_as(short_model(model))
        })
        .add(Column::left("USABLE", "usable").drop_priority(1), usable)
        .add(Column::right("UTIL", "utilization"), |gpu| {
            Cell::formatted(gpu.device.readings.utilization, percent)
        })
        .add(Column::right("MEMORY", "memoryUsedBytes").drop_priority(3), |gpu| {
            let now = &gpu.device.readings;
            Cell::formatted(bytes(now.memory_used_bytes), |used| {
                memory(used, bytes(now.memory_total_bytes))
            })
        })
        .add(Column::csv_only("memoryTotalBytes"), |gpu| {
            Cell::optional(gpu.device.readings.memory_total_bytes)
        })
        .add(Column::right("TEMP", "temperatureCelsius").drop_priority(7), |gpu| {
            Cell::formatted(gpu.device.readings.temperature_celsius, |degrees| {
                format!("{degrees:.0}°C")
            })
        })
        .add(Column::right("POWER", "powerWatts").drop_priority(6), |gpu| {
            Cell::formatted(gpu.device.readings.power_watts, |watts| format!("{watts:.0} W"))
        })
        .add(Column::left("JOB", "holders").min_width(20), |gpu| holders(&gpu.device.tenancy))
        .add(Column::csv_only("jobs"), |gpu| Cell::list(&gpu.device.tenancy.jobs))
        .add(Column::left("ALERTS", "alerts").sparse().drop_priority(2), |gpu| {
            Cell::list(gpu.device.tenancy.alerts.iter().map(|alert| &alert.name))
                .styled(Style::new().red())
        })
        .add(Column::csv_only("problem"), |gpu| Cell::optional(gpu.device.problem.as_ref()))
        .build()
}

pub fn short_model(model: &str) -> &str {
    model.trim_start_matches("NVIDIA ")
}

fn usable(gpu: &Gpu) -> Cell {
    let cell = Cell::text(gpu.usable.to_string());
    match gpu.device.state {
        _ if gpu.usable => cell.displayed_as("yes"),
        State::Ok => cell.displayed_as("no").styled(Style::new().red()),
        state => {
            cell.displayed_as(format!("no: {state:?}").to_lowercase()).styled(Style::new().red())
        }
    }
}

fn holders(tenancy: &Tenancy) -> Cell {
    if tenancy.usage == Some(Usage::Free) {
        return Cell::text("FREE").styled(Style::new().green());
    }
    Cell::list(tenancy.holders.iter().map(|holder| {
        let named = |name: &str| qualified_name(holder.namespace.as_ref(), name);
        let name = match (&holder.job_name, &holder.name) {
            (Some(job), _) => named(job),
            (None, Some(name)) => format!("{} {}", holder.kind.name(), named(name)),
            (None, None) => "an unseen process".to_owned(),
        };
        if holder.share < 1.0 { format!("{name} ({})", percent(holder.share)) } else { name }
    }))
}

//! `goodput nodes`.

use anyhow::Result;
use console::Style;
use serde::Serialize;

use super::Format;
use super::client::{Silent, Source};
use super::gpus::short_model;
use crate::model::node::Node;
use crate::output::terminal::cell::{Cell, qualified_name};
use crate::output::terminal::table::{Column, Table};

pub const EXAMPLES: &str = "Examples:
  goodput nodes --kubernetes
  goodput nodes --exchange-dir /shared/goodput --token-file token --json";

/// Every node has dozens of these, so only JSON and CSV have them.
const ROUTINE_LABELS: [&str; 3] = ["kubernetes.io/", "k8s.io/", "nvidia.com/"];

#[derive(Serialize)]
struct Listed {
    nodes: Vec<Node>,
    unanswered: Vec<Silent>,
}

pub async fn draw(format: Format, source: &Source) -> Result<String> {
    let answers = source.ask_each(&[], async |_| Ok(())).await?;
    let mut nodes: Vec<Node> = answers.given.into_iter().map(|(node, ())| node).collect();
    for node in nodes.iter_mut().filter(|_| source.namespace.is_some()) {
        node.jobs.retain(|job| job.namespace == source.namespace);
    }
    let count = |count: usize| Cell::optional(Some(count));
    let table = Table::builder(&nodes)
        .add(Column::left("NODE", "name").min_width(14), |node| {
            Cell::optional(node.name.as_ref()).styled(Style::new().bold())
        })
        .add(Column::left("POOL", "pool").sparse().min_width(10).drop_priority(4), |node| {
            Cell::optional(node.pool.as_ref())
        })
        .add(Column::left("VERSION", "version").drop_priority(7), |node| Cell::text(&node.version))
        .add(Column::left("SINCE (UTC)", "since").drop_priority(2), |node| {
            Cell::time_to_minute(node.since)
        })
        .add(Column::right("GPUS", "gpus"), |node| count(node.gpus))
        .add(Column::right("FREE", "freeGpus"), |node| count(node.free_gpus))
        .add(Column::right("UNUSABLE", "unavailableGpus").sparse().drop_priority(1), |node| {
            match node.unavailable_gpus {
                0 => count(0).displayed_as(""),
                some => count(some).styled(Style::new().red()),
            }
        })
        .add(Column::left("MODEL", "gpuModels").sparse().min_width(14).drop_priority(6), |node| {
            let short = Cell::list(node.gpu_models.iter().map(|model| short_model(model)));
            Cell::list(&node.gpu_models).displayed_as(short.display)
        })
        .add(Column::right("CONTAINERS", "containers").drop_priority(3), |node| {
            count(node.containers)
        })
        .add(Column::right("JOBS", "jobCount"), |node| count(node.jobs.len()))
        .add(Column::left("RUNNING", "jobs").sparse().min_width(24).drop_priority(1), |node| {
            Cell::list(
                node.jobs.iter().map(|job| qualified_name(job.namespace.as_ref(), &job.name)),
            )
        })
        .add(Column::left("LABELS", "labels").sparse().min_width(16).drop_priority(5), |node| {
            let mut own = node.labels.clone();
            own.retain(|key, _| {
                key != "pool" && !ROUTINE_LABELS.iter().any(|part| key.contains(part))
            });
            Cell::pairs(&node.labels).displayed_as(Cell::pairs(&own).display)
        })
        .build();
    format.of(&table, &Listed { nodes, unanswered: answers.silent })
}

//! `goodput nodes`.

use anyhow::Result;
use console::Style;
use serde::Serialize;

use super::Format;
use super::client::{Silent, Source};
use super::gpus::short_model;
use crate::model::node::Node;
use crate::output::terminal::cell::{Cell, qualified};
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
    let count = |count: usize| Cell::maybe(Some(count));
    let table = Table::of(&nodes)
        .add(Column::left("NODE", "name").cut_to(14), |node| {
            Cell::maybe(node.name.as_ref()).styled(Style::new().bold())
        })
        .add(Column::left("POOL", "pool").optional().cut_to(10).spare(4), |node| {
            Cell::maybe(node.pool.as_ref())
        })
        .add(Column::left("VERSION", "version").spare(7), |node| Cell::text(&node.version))
        .add(Column::left("SINCE (UTC)", "since").spare(2), |node| Cell::minute(node.since))
        .add(Column::right("GPUS", "gpus"), |node| count(node.gpus))
        .add(Column::right("FREE", "freeGpus"), |node| count(node.free_gpus))
        .add(Column::right("UNUSABLE", "unavailableGpus").optional().spare(1), |node| {
            match node.unavailable_gpus {
                0 => count(0).shown_as(""),
                some => count(some).styled(Style::new().red()),
            }
        })
        .add(Column::left("MODEL", "gpuModels").optional().cut_to(14).spare(6), |node| {
            let short = Cell::list(node.gpu_models.iter().map(|model| short_model(model)));
            Cell::list(&node.gpu_models).shown_as(short.shown)
        })
        .add(Column::right("CONTAINERS", "containers").spare(3), |node| count(node.containers))
        .add(Column::right("JOBS", "jobCount"), |node| count(node.jobs.len()))
        .add(Column::left("RUNNING", "jobs").optional().cut_to(24).spare(1), |node| {
            Cell::list(node.jobs.iter().map(|job| qualified(job.namespace.as_ref(), &job.name)))
        })
        .add(Column::left("LABELS", "labels").optional().cut_to(16).spare(5), |node| {
            let mut own = node.labels.clone();
            own.retain(|key, _| {
                key != "pool" && !ROUTINE_LABELS.iter().any(|part| key.contains(part))
            });
            Cell::pairs(&node.labels).shown_as(Cell::pairs(&own).shown)
        })
        .done();
    format.of(&table, &Listed { nodes, unanswered: answers.silent })
}

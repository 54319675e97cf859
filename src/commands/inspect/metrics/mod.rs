//! `goodput metrics`.

mod chart;
mod pods;

use anyhow::{Result, bail};
use clap::Args;
use console::style;
use serde::Serialize;

use super::Format;
use super::client::{Silent, Source};
use super::gpus::Inventory;
use crate::model::snapshot::{Job, Status};
use crate::output::query::Scope;
use crate::output::terminal::cell::{Cell, full_name};
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::text::truncate;
use pods::{History, Pod};

pub const EXAMPLES: &str = "Examples:
  goodput metrics
  goodput metrics llama --kubernetes
  goodput metrics llama --replica 1 --job 3

Each line spans the last hour, and goes from 0 to all that the pod may use.";

#[derive(Args)]
#[group(id = "metrics")]
pub struct Options {
    /// Its name or id [default: each job that runs]
    #[arg(value_name = "JOB")]
    run: Option<String>,
    /// Only the pods of this role
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only those of this replica: a JobSet's job index, or a LeaderWorkerSet's group
    #[arg(long, value_name = "NUMBER")]
    replica: Option<u32>,
    /// Only those with this index in their replica
    #[arg(long, value_name = "NUMBER")]
    job: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Run<'a> {
    id: &'a str,
    name: &'a str,
    namespace: Option<&'a str>,
    #[serde(skip)]
    job: &'a Job,
    pods: Vec<Pod>,
}

#[derive(Serialize)]
struct Listed<'a> {
    jobs: Vec<Run<'a>>,
    unanswered: Vec<Silent>,
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let (mut jobs, is_named) = match &options.run {
        Some(word) => (source.find(std::slice::from_ref(word)).await?, true),
        None => (source.jobs(&Scope::default(), true).await?.snapshot.jobs, false),
    };
    jobs.retain(|job| is_named || !(job.has_finished() || job.status == Status::Queued));
    jobs.sort_by_key(full_name);
    let nodes = jobs.first().filter(|_| is_named).map_or(&[][..], |job| &job.nodes);
    let ask = async |agent: &super::client::Agent| {
        Ok((
            agent.get::<History>("/api/v1/history").await?,
            agent.get::<Inventory>("/api/v1/gpus").await?,
        ))
    };
    let answers = source.ask_each(nodes, ask).await?;
    let mut runs = Vec::new();
    for job in &jobs {
        let mut pods = pods::of(job, &answers.given);
        let known = pods.len();
        chart::name(&mut pods);
        let keys: Vec<String> = pods.iter().take(8).map(|pod| pod.label.clone()).collect();
        pods.retain(|pod| options.admits(pod));
        let is_elsewhere =
            |node: &String| answers.given.iter().all(|(own, _)| own.name.as_ref() != Some(node));
        if source.is_one_agent() && job.nodes.iter().any(is_elsewhere) {
            source.note(format!(
                "{} has run on other nodes too; see them with --kubernetes or --exchange-dir",
                job.name
            ));
        }
        match (known, pods.len()) {
            (0, _) => source.note(format!("nothing of {} was measured in the last hour; `goodput doctor` tells whether the agent can see its processes", job.name)),
            (_, 0) if is_named => bail!("no pod of {} fits; it has {}{}", job.name, keys.join(", "), if known > keys.len() { " and more" } else { "" }),
            (_, 0) => {}
            _ => runs.push(Run { id: &job.id, name: &job.name, namespace: job.namespace.as_deref(), job, pods }),
        }
    }
    if jobs.is_empty() {
        source.note("no job is running".to_owned());
    }
    if options.format.json || options.format.csv {
        return options
            .format
            .of(&sheet(&runs), &Listed { jobs: runs, unanswered: answers.silent });
    }
    let width = super::width().unwrap_or(100);
    let page = |run: &Run| {
        let Cell { display: shown, style: look, .. } = Cell::status(run.job);
        let title = format!("{}  {}", style(full_name(run.job)).bold(), look.apply_to(shown));
        format!("{}\n\n{}", truncate(&title, width), chart::draw(&run.pods, width))
    };
    Ok(runs.iter().map(page).collect::<Vec<_>>().join("\n"))
}

impl Options {
    fn admits(&self, pod: &Pod) -> bool {
        (self.group.is_none() || self.group == pod.group)
            && self.replica.is_none_or(|replica| replica == pod.replica)
            && self.job.is_none_or(|job| job == pod.job)
    }
}

/// A row for each reading.
fn sheet(runs: &[Run]) -> Table {
    let mut rows = Vec::new();
    for (run, pod) in runs.iter().flat_map(|run| run.pods.iter().map(move |pod| (run, pod))) {
        for line in &pod.devices {
            rows.extend(line.readings.iter().map(|reading| (run, pod, line, reading)));
        }
    }
    Table::builder(&rows)
        .add(Column::csv_only("jobId"), |(run, ..)| Cell::text(run.id))
        .add(Column::csv_only("name"), |(run, ..)| Cell::text(run.name))
        .add(Column::csv_only("group"), |(_, pod, ..)| Cell::optional(pod.group.as_ref()))
        .add(Column::csv_only("replica"), |(_, pod, ..)| Cell::optional(Some(pod.replica)))
        .add(Column::csv_only("job"), |(_, pod, ..)| Cell::optional(Some(pod.job)))
        .add(Column::csv_only("device"), |(_, _, line, _)| Cell::text(line.name()))
        .add(Column::csv_only("timestamp"), |(.., own)| Cell::time_to_second(Some(own.timestamp)))
        .add(Column::csv_only("utilization"), |(.., own)| Cell::optional(own.utilization))
        .add(Column::csv_only("memoryBytes"), |(.., own)| Cell::optional(own.memory_bytes))
        .add(Column::csv_only("memoryLimitBytes"), |(_, _, line, _)| {
            Cell::optional(line.memory_limit_bytes)
        })
        .build()
}

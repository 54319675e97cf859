//! `goodput metrics`: the last hour of CPU, memory and GPU use, for each pod of a job.
//!
//! Only a node's agent has that node's history, so this asks the agents. [`pods`] merges their
//! answers into one series for each pod and device, and [`chart`] draws those as sparklines.

mod chart;
mod pods;

use anyhow::{Result, bail};
use clap::Args;
use console::style;
use serde::Serialize;

use super::client::{AgentClient, Client, Unanswered};
use super::{OutputFormat, stdout_width};
use crate::model::snapshot::{Job, Status};
use crate::output::query::JobQuery;
use crate::output::terminal::cell::{Cell, full_name};
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::text::truncate;
use pods::{NodeHistory, PodUsage};

pub const EXAMPLES: &str = "Examples:
  goodput metrics
  goodput metrics llama --kubernetes
  goodput metrics llama --replica 1 --job 3

Each chart spans the last hour, and its height goes from 0 to the pod's limit.
Pods are labelled with the flags that select them, so job=3 is the pod with index 3.";

/// The width of the charts when stdout is not a terminal.
const DEFAULT_WIDTH: usize = 100;
const MAX_PODS_IN_ERROR: usize = 8;

#[derive(Args)]
#[group(id = "metrics")]
pub struct Options {
    /// The job's name or id [default: every running job]
    #[arg(value_name = "JOB")]
    query: Option<String>,
    /// Only pods with this role, such as worker
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only pods of this replica: a JobSet's job index, or a LeaderWorkerSet's group
    #[arg(long, value_name = "NUMBER")]
    replica: Option<u32>,
    /// Only pods with this index within their replica
    #[arg(long = "job", value_name = "NUMBER")]
    pod_index: Option<u32>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Serialize)]
struct JobUsage<'a> {
    id: &'a str,
    name: &'a str,
    namespace: Option<&'a str>,
    #[serde(skip)]
    job: &'a Job,
    pods: Vec<PodUsage>,
}

/// The output of `--json`.
#[derive(Serialize)]
struct JobUsageList<'a> {
    jobs: Vec<JobUsage<'a>>,
    unanswered: Vec<Unanswered>,
}

pub async fn render(options: Options, client: &Client) -> Result<String> {
    let is_named = options.query.is_some();
    let mut jobs = match &options.query {
        Some(query) => client.find_jobs(std::slice::from_ref(query)).await?,
        None => client.jobs(&JobQuery::default(), true).await?.snapshot.jobs,
    };
    jobs.retain(|job| is_named || !(job.has_finished() || job.status == Status::Queued));
    jobs.sort_by_key(full_name);
    let nodes: &[String] = if is_named { &jobs[0].nodes } else { &[] };
    let fetch_history = async |agent: &AgentClient| {
        Ok(NodeHistory {
            usage: agent.get("/api/v1/history").await?,
            inventory: agent.get("/api/v1/gpus").await?,
        })
    };
    let replies = client.ask_agents(nodes, fetch_history).await?;
    let has_answered =
        |name: &String| replies.answered.iter().any(|(node, _)| node.name.as_ref() == Some(name));

    let mut usages = Vec::new();
    for job in &jobs {
        let name = &job.name;
        if client.is_one_agent() && !job.nodes.iter().all(has_answered) {
            client.note(format!(
                "{name} has run on other nodes too; see them with --kubernetes or --exchange-dir"
            ));
        }
        let mut pods = pods::for_job(job, &replies.answered);
        if pods.is_empty() {
            client.note(format!(
                "{name} has no CPU or GPU readings from the last hour; if it is running, \
                 `goodput doctor` on its node shows whether the agent can see its processes"
            ));
            continue;
        }
        chart::assign_labels(&mut pods);
        if is_named && !pods.iter().any(|pod| options.matches(pod)) {
            let labels: Vec<&str> =
                pods.iter().take(MAX_PODS_IN_ERROR).map(|pod| pod.label.as_str()).collect();
            let more = if pods.len() > labels.len() { " and more" } else { "" };
            bail!("no pod of {name} matches the filters; its pods are {}{more}", labels.join(", "));
        }
        pods.retain(|pod| options.matches(pod));
        if !pods.is_empty() {
            usages.push(JobUsage {
                id: &job.id,
                name,
                namespace: job.namespace.as_deref(),
                job,
                pods,
            });
        }
    }
    if jobs.is_empty() {
        client.note("no job is running; `goodput jobs --all` lists the others".to_owned());
    }
    if options.format.json || options.format.csv {
        let table = csv_table(&usages);
        let list = JobUsageList { jobs: usages, unanswered: replies.unanswered };
        return options.format.render(&table, &list);
    }
    let width = stdout_width().unwrap_or(DEFAULT_WIDTH);
    let render_job = |usage: &JobUsage| {
        let name = style(full_name(usage.job)).bold();
        let status = Cell::status(usage.job);
        let title = format!("{name}  {}", status.style.apply_to(status.display));
        format!("{}\n\n{}", truncate(&title, width), chart::render(&usage.pods, width))
    };
    Ok(usages.iter().map(render_job).collect::<Vec<_>>().join("\n"))
}

impl Options {
    fn matches(&self, pod: &PodUsage) -> bool {
        (self.group.is_none() || self.group == pod.group)
            && self.replica.is_none_or(|replica| replica == pod.replica)
            && self.pod_index.is_none_or(|index| index == pod.index)
    }
}

/// Returns a table with a row for each sample of each device.
fn csv_table(usages: &[JobUsage]) -> Table {
    let mut rows = Vec::new();
    for job in usages {
        for pod in &job.pods {
            for device in &pod.devices {
                rows.extend(device.samples.iter().map(|sample| (job, pod, device, sample)));
            }
        }
    }
    Table::builder(&rows)
        .add(Column::csv_only("jobId"), |(job, ..)| Cell::text(job.id))
        .add(Column::csv_only("name"), |(job, ..)| Cell::text(job.name))
        .add(Column::csv_only("group"), |(_, pod, ..)| Cell::optional(pod.group.as_ref()))
        .add(Column::csv_only("replica"), |(_, pod, ..)| Cell::text(pod.replica.to_string()))
        .add(Column::csv_only("job"), |(_, pod, ..)| Cell::text(pod.index.to_string()))
        .add(Column::csv_only("device"), |(.., device, _)| Cell::text(device.name()))
        .add(Column::csv_only("timestamp"), |(.., sample)| {
            Cell::time_to_second(Some(sample.timestamp))
        })
        .add(Column::csv_only("utilization"), |(.., sample)| Cell::optional(sample.utilization))
        .add(Column::csv_only("memoryBytes"), |(.., sample)| Cell::optional(sample.memory_bytes))
        .add(Column::csv_only("memoryLimitBytes"), |(.., device, _)| {
            Cell::optional(device.memory_limit_bytes)
        })
        .build()
}

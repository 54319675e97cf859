//! `goodput jobs`: filters, sorts and lists jobs. `watch` uses the same flags and table.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{Args, ValueEnum};
use console::{Style, Term};
use glob::Pattern;

use super::client::Client;
use super::{OutputFormat, stdout_width, to_json};
use crate::model::snapshot::{Caveat, Job, Status};
use crate::output::query::JobQuery;
use crate::output::terminal::cell::{Cell, end_time, goodput_percent, job_owner};
use crate::output::terminal::efficiency;
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::{job_csv, report, rollup};

pub const EXAMPLES: &str = "Examples:
  goodput jobs
  goodput jobs --kubernetes --namespace nlp --show gpus,nodes
  goodput jobs --all --state failed --sort lost --limit 10
  goodput jobs --exchange-dir /shared/goodput --since 7d --by team --csv

GOODPUT is the share of the job's time that became progress, and ~ marks an estimate.
LEFT is the estimated time to its last step.";

const SHORT_ID_LENGTH: usize = 8;

#[derive(Args)]
#[group(id = "jobs")]
pub struct Options {
    #[command(flatten)]
    list: ListOptions,
    #[command(flatten)]
    scope: JobQuery,
    #[command(flatten)]
    format: OutputFormat,
    /// Print only the jobs' ids
    #[arg(short, long, conflicts_with_all = ["format", "by"])]
    quiet: bool,
}

/// Which jobs to list, in what order and with which columns.
#[derive(Args)]
pub struct ListOptions {
    /// List finished jobs too (implied by --state, --since and --until)
    #[arg(short, long)]
    all: bool,
    /// Only jobs whose name matches this pattern, such as 'llama-*'
    #[arg(long, value_name = "GLOB")]
    name: Option<Pattern>,
    /// Only jobs in these states, such as training,stalled
    #[arg(long, alias = "status", value_delimiter = ',', value_parser = parse_state)]
    state: Vec<Status>,
    /// Only jobs with this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only jobs with this label
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Only jobs that have run on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only jobs that have an alert
    #[arg(long)]
    alerting: bool,
    /// Take a Kubernetes job's owner from this label [default: its namespace]
    #[arg(long, value_name = "KEY", env = "GOODPUT_OWNER_LABEL")]
    owner_label: Option<String>,
    /// The column to sort by
    #[arg(long, value_name = "KEY", default_value = "start")]
    sort: SortKey,
    /// Reverse the order
    #[arg(short, long)]
    reverse: bool,
    /// List at most this many jobs
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Add these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    show: Vec<ExtraColumn>,
    /// Show every column in full, even if the terminal is too narrow
    #[arg(short, long)]
    wide: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortKey {
    Name,
    Owner,
    State,
    Progress,
    Goodput,
    Start,
    End,
    Left,
    Gpus,
    Priority,
    Lost,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExtraColumn {
    Gpus,
    Lost,
    Throughput,
    Mfu,
    Priority,
    Nodes,
    Exit,
    Labels,
    Description,
}

fn parse_state(text: &str) -> Result<Status, String> {
    let names = Status::ALL.map(|status| format!("{status:?}"));
    let wanted = text.replace(['-', '_'], "");
    match names.iter().position(|name| name.eq_ignore_ascii_case(&wanted)) {
        Some(index) => Ok(Status::ALL[index]),
        None => Err(format!("the states are {}", names.join(", "))),
    }
}

impl Options {
    /// Exits with a usage error if the period or the grouping is invalid.
    pub fn check_usage(&self) {
        self.scope.check_usage();
    }
}

pub async fn render(options: Options, client: &Client) -> Result<String> {
    let Options { mut list, scope, format, quiet } = options;
    list.all |= scope.since.or(scope.until).is_some();
    let is_brief = !format.json && scope.by.is_none();
    // A sum of only the running jobs lacks none of the finished jobs that are no longer kept.
    let lists_finished = list.all || list.state.iter().any(|state| state.is_final());
    let asked =
        JobQuery { by: if lists_finished { scope.by.clone() } else { None }, ..scope.clone() };
    let mut selection = client.jobs(&asked, is_brief).await?;
    for name in selection.period.iter().flat_map(|period| &period.undated_jobs) {
        client.note(format!(
            "{name} is left out, since its log has no dates; drop --since and --until to see it"
        ));
    }
    list.note_catching_up(&selection.snapshot.jobs, client);
    if let Some(why_empty) = list.filter_and_sort(&mut selection.snapshot.jobs) {
        client.note(why_empty);
    }
    // The roll-up covers only the jobs that passed the filters, so the agent cannot compute it.
    selection.roll_up(scope.by);
    let jobs = &selection.snapshot.jobs;
    let shows_caveats =
        selection.rollup.is_some() && !jobs.is_empty() && !format.json && !format.csv;
    if !shows_caveats {
        selection.partial.caveats().into_iter().for_each(|caveat| client.note(caveat));
    }
    match &selection.rollup {
        _ if format.json => to_json(&selection),
        _ if format.csv => {
            job_csv::selection_table(&selection, list.owner_label.as_deref())?.to_csv()
        }
        _ if quiet => Ok(jobs.iter().map(|job| format!("{}\n", job.id)).collect()),
        Some(rollup) if !jobs.is_empty() => {
            let mut text = Vec::new();
            let terminal = Term::stdout();
            rollup::write(&mut text, rollup, selection.period.as_ref(), &terminal)?;
            report::write_suspect_nodes(&mut text, &selection.snapshot, &terminal)?;
            Ok(String::from_utf8(text)?)
        }
        _ => {
            if let Some(note) = estimates_note(jobs) {
                client.note(note);
            }
            Ok(list.table(jobs).render(if list.wide { None } else { stdout_width() }))
        }
    }
}

/// Returns a note on the estimates among the jobs. It has room for the reason of only one.
fn estimates_note(jobs: &[Job]) -> Option<String> {
    let mut estimates = jobs.iter().filter_map(|job| Some((job, job.estimate_reason()?)));
    let (job, reason) = estimates.next()?;
    let mut note = format!("~ marks an estimate. {}: {reason}", job.name);
    if estimates.next().is_some() {
        note += " `goodput describe JOB` gives the other jobs' reasons.";
    }
    Some(note)
}

impl ListOptions {
    /// Applies the filters, the order and the limit. If no job passes the filters, returns a
    /// message that says why.
    pub fn filter_and_sort(&self, jobs: &mut Vec<Job>) -> Option<String> {
        let known = jobs.len();
        jobs.retain(|job| self.matches(job));
        let matching = jobs.len();
        jobs.retain(|job| self.all || !self.state.is_empty() || !job.has_finished());
        if jobs.is_empty() {
            return Some(if known == 0 {
                "no job found; if one should be listed, run `goodput doctor` on its node".to_owned()
            } else if matching == 0 {
                "no job matches the filters; `goodput jobs --all` lists every job".to_owned()
            } else {
                format!(
                    "no job is running or queued; add --all to see the {matching} that finished"
                )
            });
        }
        jobs.sort_by(|a, b| {
            self.compare(a, b).then_with(|| (&a.name, &a.id).cmp(&(&b.name, &b.id)))
        });
        jobs.truncate(self.limit.unwrap_or(usize::MAX));
        None
    }

    /// Warns of the jobs that are catching up. Call this before `filter_and_sort`: a filter or the
    /// limit may drop a job because of its outdated figures, and the note is then the only sign of
    /// it.
    pub fn note_catching_up(&self, jobs: &[Job], client: &Client) {
        client.note_catching_up(jobs.iter().filter(|job| self.matches_name(job)));
    }

    fn owner<'a>(&self, job: &'a Job) -> Option<&'a str> {
        job_owner(job, self.owner_label.as_deref())
    }

    fn matches_name(&self, job: &Job) -> bool {
        self.name.as_ref().is_none_or(|pattern| pattern.matches(&job.name))
    }

    fn matches(&self, job: &Job) -> bool {
        let has_label = |label: &String| match label.split_once('=') {
            Some((key, wanted)) => job.labels.get(key).is_some_and(|value| value == wanted),
            None => job.labels.contains_key(label),
        };
        self.matches_name(job)
            && (self.state.is_empty() || self.state.contains(&job.status))
            && self.owner.as_deref().is_none_or(|owner| self.owner(job) == Some(owner))
            && self.node.as_ref().is_none_or(|node| job.nodes.contains(node))
            && self.label.iter().all(has_label)
            && (!self.alerting || !job.alerts.is_empty())
    }

    /// Orders two jobs by the sort key. The most interesting come first, such as the newest or
    /// those with the worst goodput. Jobs without a value come last, even with `--reverse`.
    fn compare(&self, a: &Job, b: &Job) -> Ordering {
        // Each key is a text or a number, and the other half is the same for all jobs.
        let key = |job: &Job| -> Option<(String, f64)> {
            let number = match self.sort {
                SortKey::Name => return Some((job.name.clone(), 0.0)),
                SortKey::Owner => return Some((self.owner(job)?.to_owned(), 0.0)),
                SortKey::State => job.status as u8 as f64,
                SortKey::Progress => -progress(job)?,
                SortKey::Goodput => job.goodput?,
                SortKey::Start => -job.training_start_time?.0,
                SortKey::End => -end_time(job)?.0,
                SortKey::Left => job.time_left?.0,
                SortKey::Gpus => -job.gpus?,
                SortKey::Priority => -f64::from(job.priority?),
                SortKey::Lost => -job.lost_gpu_hours?,
            };
            Some((String::new(), number))
        };
        match (key(a), key(b)) {
            (Some((a_text, a_number)), Some((b_text, b_number))) => {
                let order = a_text.cmp(&b_text).then(a_number.total_cmp(&b_number));
                if self.reverse { order.reverse() } else { order }
            }
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    pub fn table(&self, jobs: &[Job]) -> Table {
        let distinct_names: BTreeSet<_> = jobs.iter().map(|job| &job.name).collect();
        // The id matters more when names do not tell the jobs apart.
        let id_drop_priority = if distinct_names.len() < jobs.len() { 3 } else { 8 };
        let mut short_id_counts = BTreeMap::<&str, usize>::new();
        for job in jobs {
            *short_id_counts.entry(short_id(&job.id)).or_default() += 1;
        }
        let mut table = Table::builder(jobs);
        table
            .add(Column::left("ID", "").drop_priority(id_drop_priority), |job| {
                let short = short_id(&job.id);
                let id = if short_id_counts[short] > 1 { &job.id } else { short };
                Cell::text(id).styled(Style::new().dim())
            })
            .add(Column::left("NAME", "").min_width(18), |job| {
                Cell::text(&job.name).styled(Style::new().bold())
            })
            .add(Column::left("OWNER", "").min_width(10).drop_priority(5), |job| {
                Cell::optional(self.owner(job))
            })
            .add(Column::left("STATE", ""), Cell::status)
            .add(Column::right("STEP", "").drop_priority(4), |job| {
                let of_total = job.total_steps.map(|total| format!("/{total}")).unwrap_or_default();
                Cell::optional(job.current_step.map(|step| format!("{step}{of_total}")))
            })
            .add(Column::right("DONE", "").drop_priority(2), |job| {
                // Rounded down, so that only the last step shows as 100%.
                Cell::formatted(progress(job), |share| format!("{:.0}%", (100.0 * share).floor()))
            })
            .add(Column::right("GOODPUT", ""), |job| {
                Cell::formatted(job.goodput, |ratio| goodput_percent(ratio, job.confidence))
            })
            .add(Column::left("INCLUDES", "").sparse().drop_priority(2), |job| {
                Cell::optional(efficiency::short_remark(job)).styled(Style::new().yellow())
            })
            .add(Column::left("ESTIMATE", "").sparse().drop_priority(5), |job| {
                Cell::optional(job.estimate_reason().map(Caveat::code))
                    .styled(Style::new().yellow())
            })
            .add(Column::left("START (UTC)", "").drop_priority(6), |job| {
                Cell::time_to_minute(job.training_start_time)
            })
            .add(Column::left("END", "").sparse().drop_priority(7), |job| {
                Cell::time_to_minute(end_time(job))
            })
            .add(Column::right("LEFT", "").sparse().drop_priority(3), |job| {
                Cell::duration(job.time_left)
            })
            .add(Column::left("ALERTS", "").sparse().min_width(10).drop_priority(1), |job| {
                Cell::list(job.alerts.iter().map(|alert| alert.name())).styled(Style::new().red())
            });
        for extra in ExtraColumn::value_variants() {
            let is_named = self.show.contains(extra);
            if is_named || self.wide {
                let drop_priority = if is_named { 0 } else { 1 };
                table.add(extra.column().drop_priority(drop_priority), |job| extra.cell(job));
            }
        }
        table.build()
    }
}

impl ExtraColumn {
    fn column(self) -> Column {
        match self {
            Self::Gpus => Column::right("GPUS", ""),
            Self::Lost => Column::right("LOST GPU-H", ""),
            Self::Throughput => Column::right("THROUGHPUT", ""),
            Self::Mfu => Column::right("MFU", ""),
            Self::Priority => Column::right("PRIORITY", ""),
            Self::Nodes => Column::left("NODES", "").min_width(14),
            Self::Exit => Column::right("EXIT", ""),
            Self::Labels => Column::left("LABELS", "").min_width(14),
            Self::Description => Column::left("DESCRIPTION", "").min_width(14),
        }
    }

    fn cell(self, job: &Job) -> Cell {
        match self {
            Self::Gpus => Cell::optional(job.gpus),
            Self::Lost => Cell::formatted(job.lost_gpu_hours, |hours| format!("{hours:.1}")),
            Self::Throughput => Cell::optional(efficiency::throughput(&job.efficiency)),
            Self::Mfu => Cell::formatted(job.efficiency.mfu, |mfu| {
                efficiency::mfu_percent(mfu, job.efficiency.mfu_source)
            }),
            Self::Priority => Cell::optional(job.priority),
            Self::Nodes => Cell::list(&job.nodes),
            Self::Exit => Cell::optional(job.exit_code),
            Self::Labels => Cell::pairs(&job.labels),
            Self::Description => Cell::optional(job.description.as_ref()),
        }
    }
}

/// Abbreviates a hashed id. A short id, such as a Slurm job number, stays whole, because its first
/// digits would be another job's number.
fn short_id(id: &str) -> &str {
    if id.len() < 2 * SHORT_ID_LENGTH { id } else { id.get(..SHORT_ID_LENGTH).unwrap_or(id) }
}

/// Returns the share of the job's steps that are done.
fn progress(job: &Job) -> Option<f64> {
    Some((job.current_step? as f64 / job.total_steps.filter(|total| *total > 0)? as f64).min(1.0))
}

//! `goodput jobs`.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::Result;
use clap::{Args, ValueEnum};
use console::{Style, Term};
use glob::Pattern;

use super::Format;
use super::client::Source;
use crate::model::snapshot::{Job, Rollup, Status};
use crate::output::query::Scope;
use crate::output::terminal::cell::{Cell, end_time, job_owner};
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::{job_csv, report, rollup};

pub const EXAMPLES: &str = "Examples:
  goodput jobs
  goodput jobs --kubernetes --namespace nlp --show gpus,nodes
  goodput jobs --all --state failed --sort lost --limit 10
  goodput jobs --exchange-dir /shared/goodput --since 7d --by team --csv";

const SHORT_ID: usize = 8;

#[derive(Args)]
#[group(id = "jobs")]
pub struct Options {
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    format: Format,
    /// Print only their ids
    #[arg(short, long, conflicts_with_all = ["format", "by"])]
    quiet: bool,
}

/// Which jobs, in what order and with which columns.
#[derive(Args)]
pub struct Listing {
    /// List finished jobs too, as --state, --since and --until do
    #[arg(short, long)]
    all: bool,
    /// Only those whose name fits
    #[arg(long, value_name = "GLOB")]
    name: Option<Pattern>,
    /// Only those in these states, as in training,stalled
    #[arg(long, alias = "status", value_delimiter = ',', value_parser = state)]
    state: Vec<Status>,
    /// Only those of this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only those with this label
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Only those that have run on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only those with an alert
    #[arg(long)]
    alerting: bool,
    /// The label that names a pod's owner [default: its namespace]
    #[arg(long, value_name = "KEY", env = "GOODPUT_OWNER_LABEL")]
    owner_label: Option<String>,
    /// What to order them by
    #[arg(long, value_name = "KEY", default_value = "start")]
    sort: Order,
    /// Turn the order round
    #[arg(short, long)]
    reverse: bool,
    /// Only the first so many
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// More columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    show: Vec<Extra>,
    /// All of those columns, however narrow the terminal
    #[arg(short, long)]
    wide: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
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
enum Extra {
    Gpus,
    Lost,
    Priority,
    Nodes,
    Exit,
    Labels,
    Description,
}

fn state(text: &str) -> Result<Status, String> {
    let names = Status::ALL.map(|status| format!("{status:?}"));
    let at = names.iter().position(|name| name.eq_ignore_ascii_case(&text.replace(['-', '_'], "")));
    at.map(|at| Status::ALL[at]).ok_or_else(|| format!("the states are {}", names.join(", ")))
}

impl Options {
    pub fn check_usage(&self) {
        self.scope.check_usage();
    }
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let Options { mut listing, scope, format, quiet } = options;
    listing.all |= scope.since.or(scope.until).is_some();
    let mut selection = source.jobs(&scope, !format.json && scope.by.is_none()).await?;
    for name in selection.period.iter().flat_map(|period| &period.undated_jobs) {
        source.note(format!("{name} is left out, since its log has no dates"));
    }
    listing.note_catching_up(&selection.snapshot.jobs, source);
    if let Some(reason) = listing.choose(&mut selection.snapshot.jobs) {
        source.note(reason);
    }
    let jobs = &selection.snapshot.jobs;
    // Of those that were chosen, so not the agent's own.
    selection.rollup = scope.by.map(|by| Rollup::of(jobs, by));
    match &selection.rollup {
        _ if format.json => super::json(&selection),
        _ if format.csv => {
            job_csv::selection_table(&selection, listing.owner_label.as_deref())?.to_csv()
        }
        _ if quiet => Ok(jobs.iter().map(|job| format!("{}\n", job.id)).collect()),
        Some(rollup) if !jobs.is_empty() => {
            let (mut text, screen) = (Vec::new(), Term::stdout());
            rollup::write(&mut text, rollup, selection.period.as_ref(), &screen)?;
            report::write_suspect_nodes(&mut text, &selection.snapshot, &screen)?;
            Ok(String::from_utf8(text)?)
        }
        _ => Ok(listing.table(jobs).render(super::width().filter(|_| !listing.wide))),
    }
}

impl Listing {
    /// If none is left, says why.
    pub fn choose(&self, jobs: &mut Vec<Job>) -> Option<String> {
        let known = jobs.len();
        jobs.retain(|job| self.admits(job));
        let fitting = jobs.len();
        jobs.retain(|job| self.all || !self.state.is_empty() || !job.has_finished());
        let reason = jobs.is_empty().then(|| match (known, fitting) {
            (0, _) => "there is no job".to_owned(),
            (_, 0) => "no job fits those filters".to_owned(),
            _ => format!("no job is running or queued; {fitting} finished, which --all lists"),
        });
        jobs.sort_by(|a, b| {
            self.compare(a, b).then_with(|| (&a.name, &a.id).cmp(&(&b.name, &b.id)))
        });
        jobs.truncate(self.limit.unwrap_or(usize::MAX));
        reason
    }

    /// Call this before `choose`: a filter on the state, alerts or nodes, or a limit, may drop a job
    /// for its outdated figures, and the note is then the only sign of it.
    pub fn note_catching_up(&self, jobs: &[Job], source: &Source) {
        let fits_name = |job: &&Job| self.name.as_ref().is_none_or(|name| name.matches(&job.name));
        source.note_catching_up(jobs.iter().filter(fits_name));
    }

    fn owner<'a>(&self, job: &'a Job) -> Option<&'a str> {
        job_owner(job, self.owner_label.as_deref())
    }

    fn admits(&self, job: &Job) -> bool {
        let has_label = |label: &String| match label.split_once('=') {
            Some((key, value)) => job.labels.get(key).is_some_and(|own| own == value),
            None => job.labels.contains_key(label),
        };
        self.name.as_ref().is_none_or(|name| name.matches(&job.name))
            && (self.state.is_empty() || self.state.contains(&job.status))
            && self.owner.as_deref().is_none_or(|owner| self.owner(job) == Some(owner))
            && self.node.as_ref().is_none_or(|node| job.nodes.contains(node))
            && self.label.iter().all(has_label)
            && (!self.alerting || !job.alerts.is_empty())
    }

    /// What one would look for comes first, and the unknown last either way.
    fn compare(&self, a: &Job, b: &Job) -> Ordering {
        let key = |job: &Job| -> Option<(String, f64)> {
            let figure = match self.sort {
                Order::Name => return Some((job.name.clone(), 0.0)),
                Order::Owner => return Some((self.owner(job)?.to_owned(), 0.0)),
                Order::State => job.status as u8 as f64,
                Order::Progress => -progress_of(job)?,
                Order::Goodput => job.goodput?,
                Order::Start => -job.training_start_time?.0,
                Order::End => -end_time(job)?.0,
                Order::Left => job.time_left?.0,
                Order::Gpus => -job.gpus?,
                Order::Priority => -f64::from(job.priority?),
                Order::Lost => -job.lost_gpu_hours?,
            };
            Some((String::new(), figure))
        };
        match (key(a), key(b)) {
            (Some(a), Some(b)) => {
                let order = a.0.cmp(&b.0).then(a.1.total_cmp(&b.1));
                if self.reverse { order.reverse() } else { order }
            }
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    pub fn table(&self, jobs: &[Job]) -> Table {
        let mut table = Table::builder(jobs);
        let has_namesakes =
            jobs.iter().map(|job| &job.name).collect::<BTreeSet<_>>().len() < jobs.len();
        let mut short_ids: Vec<_> = jobs.iter().map(|job| short(&job.id)).collect();
        short_ids.sort_unstable();
        let is_shared = |id: &str| {
            short_ids
                .get(short_ids.partition_point(|own| *own < id) + 1)
                .is_some_and(|next| *next == id)
        };
        table
            .add(Column::left("ID", "").drop_priority(if has_namesakes { 3 } else { 8 }), |job| {
                let id = if is_shared(short(&job.id)) { &job.id } else { short(&job.id) };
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
                let of = job.total_steps.map(|total| format!("/{total}")).unwrap_or_default();
                Cell::optional(job.current_step.map(|step| format!("{step}{of}")))
            })
            .add(Column::right("DONE", "").drop_priority(2), |job| {
                Cell::formatted(progress_of(job), |share| {
                    format!("{:.0}%", (100.0 * share).floor())
                })
            })
            .add(Column::right("GOODPUT", ""), |job| {
                Cell::formatted(job.goodput, |own| format!("{:.1}%", 100.0 * own))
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
        let asked =
            Extra::value_variants().iter().filter(|extra| self.wide || self.show.contains(extra));
        for extra in asked {
            let (column, cell): (Column, fn(&Job) -> Cell) = match extra {
                Extra::Gpus => (Column::right("GPUS", ""), |job| Cell::optional(job.gpus)),
                Extra::Lost => (Column::right("LOST GPU-H", ""), |job| {
                    Cell::formatted(job.lost_gpu_hours, |hours| format!("{hours:.1}"))
                }),
                Extra::Priority => {
                    (Column::right("PRIORITY", ""), |job| Cell::optional(job.priority))
                }
                Extra::Nodes => {
                    (Column::left("NODES", "").min_width(14), |job| Cell::list(&job.nodes))
                }
                Extra::Exit => (Column::right("EXIT", ""), |job| Cell::optional(job.exit_code)),
                Extra::Labels => {
                    (Column::left("LABELS", "").min_width(14), |job| Cell::pairs(&job.labels))
                }
                Extra::Description => (Column::left("DESCRIPTION", "").min_width(14), |job| {
                    Cell::optional(job.description.as_ref())
                }),
            };
            table.add(column.drop_priority(u8::from(!self.show.contains(extra))), cell);
        }
        table.build()
    }
}

/// A scheduler's number is short already, and its start would be another job's.
fn short(id: &str) -> &str {
    if id.len() < 2 * SHORT_ID { id } else { id.get(..SHORT_ID).unwrap_or(id) }
}

fn progress_of(job: &Job) -> Option<f64> {
    Some((job.current_step? as f64 / job.total_steps.filter(|total| *total > 0)? as f64).min(1.0))
}

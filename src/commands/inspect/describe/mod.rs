//! `goodput describe`.

mod steps;
mod tables;

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::Result;
use clap::{Args, ValueEnum};
use console::{Term, style};

use super::Format;
use super::client::Source;
use crate::model::snapshot::{Job, Snapshot};
use crate::output::file::{self, Kind};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::Table;
use crate::output::terminal::text::wrap;
use crate::output::terminal::{job_csv, report};

pub const EXAMPLES: &str = "Examples:
  goodput describe llama
  goodput describe nlp/llama --metrics --table steps
  goodput describe 4211 4212 --outdir tables
  goodput describe my-search --table trials --csv

A JOB is a name, NAMESPACE/NAME, an id or its start, or a Slurm job id.";

/// A terminal gets about so many samples, beside every save and evaluation.
const FEW_SAMPLES: usize = 12;
/// A table starts with this many columns whatever the jobs and flags, so they identify an earlier file of it.
const FIXED_COLUMNS: usize = 5;

#[derive(Args)]
#[group(id = "describe")]
pub struct Options {
    /// Their names or ids
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// Add each value that the log gives
    #[arg(long)]
    metrics: bool,
    /// List every sample of the steps, as CSV and JSON do
    #[arg(long)]
    all_steps: bool,
    /// Only this table [default: all, and with --csv the steps]
    #[arg(long, conflicts_with = "json")]
    table: Option<Part>,
    /// Write each table into this folder, as a CSV file
    #[arg(long, value_name = "DIR", conflicts_with = "format")]
    outdir: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Summary,
    Attempts,
    Interruptions,
    Trials,
    Steps,
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let mut jobs = Vec::new();
    for job in source.find(&options.jobs).await? {
        jobs.push(source.detail(&job).await?);
    }
    if let Some(folder) = &options.outdir {
        return options.write_files(&jobs, folder);
    } else if options.format.json {
        return super::json(&Snapshot::of(jobs));
    } else if options.format.csv {
        return options.whole(options.table.unwrap_or(Part::Steps), &jobs)?.to_csv();
    }
    let rule = format!("\n{}\n\n", style("─".repeat(super::width().unwrap_or(80).min(100))).dim());
    let pages = jobs.iter().map(|job| options.page(job)).collect::<Result<Vec<_>>>()?;
    Ok(pages.join(&rule))
}

impl Options {
    fn parts(&self) -> impl Iterator<Item = Part> {
        let all = Part::value_variants().iter().copied();
        all.filter(|part| self.table.is_none_or(|only| only == *part))
    }

    fn whole(&self, part: Part, jobs: &[Job]) -> Result<Table> {
        Ok(match part {
            Part::Summary => job_csv::jobs_table(jobs, None)?,
            Part::Attempts => tables::attempts(jobs),
            Part::Interruptions => tables::interruptions(jobs),
            Part::Trials => tables::trials(jobs),
            Part::Steps => steps::table(&steps::of(jobs), self.metrics),
        })
    }

    /// Returns their paths.
    fn write_files(&self, jobs: &[Job], folder: &Path) -> Result<String> {
        let mut files = Vec::new();
        for part in self.parts() {
            let csv = self.whole(part, jobs)?.to_csv()?;
            let header = csv.split_inclusive(',').take(FIXED_COLUMNS).collect();
            files.push((format!("{part:?}.csv").to_lowercase(), Kind::Table(header), csv));
        }
        let paths = file::write_into(folder, files)?;
        Ok(paths.iter().map(|path| format!("{}\n", path.display())).collect())
    }

    fn page(&self, job: &Job) -> Result<String> {
        let (mut sections, jobs) = (Vec::new(), slice::from_ref(job));
        for part in self.parts() {
            let (table, remark) = match part {
                Part::Summary => {
                    sections.extend([summary(job)?, facts("Details", &details(job))]);
                    let values = job
                        .metrics
                        .iter()
                        .map(|(name, own)| (name.as_str(), Cell::number(Some(*own))));
                    let values: Vec<_> = values.filter(|_| self.metrics).collect();
                    sections.extend((!values.is_empty()).then(|| facts("Latest values", &values)));
                    continue;
                }
                Part::Steps if !self.all_steps => {
                    let mut rows = steps::of(jobs);
                    let all = rows.len();
                    steps::thin(&mut rows, FEW_SAMPLES);
                    let remark = (rows.len() < all)
                        .then(|| format!(" ({} of {all}; see --all-steps)", rows.len()));
                    (steps::table(&rows, self.metrics), remark)
                }
                Part::Interruptions if job.interruptions.len() < job.interruption_count => {
                    let remark = format!(
                        " (the last {} of {})",
                        job.interruptions.len(),
                        job.interruption_count
                    );
                    (self.whole(part, jobs)?, Some(remark))
                }
                _ => (self.whole(part, jobs)?, None),
            };
            let title =
                format!("{}{}", style(format!("{part:?}")).bold(), remark.unwrap_or_default());
            let drawn = table.render(super::width().map(|width| width.saturating_sub(2)));
            let lines: String = drawn.lines().map(|line| format!("  {line}\n")).collect();
            match table.is_empty() {
                false => sections.push(format!("{title}\n{lines}")),
                true => sections.extend(self.table.map(|_| format!("{title}\n  none\n"))),
            }
        }
        Ok(sections.join("\n"))
    }
}

/// As `report` gives it, less the interruptions, which have their table.
fn summary(job: &Job) -> Result<String> {
    let (mut text, job) =
        (Vec::new(), Job { interruptions: Vec::new(), detail: None, ..job.clone() });
    report::write(&mut text, &Snapshot::of(vec![job]), &Term::stdout())?;
    Ok(String::from_utf8(text)?)
}

fn details(job: &Job) -> [(&str, Cell); 12] {
    [
        ("id", Cell::text(&job.id)),
        ("description", Cell::optional(job.description.as_ref())),
        ("kind", Cell::optional(job.kind.as_ref())),
        ("Slurm jobs", Cell::list(&job.scheduler_ids)),
        ("account", Cell::optional(job.account.as_ref())),
        ("sweep", Cell::optional(job.group.as_ref())),
        ("labels", Cell::pairs(&job.labels)),
        ("priority", Cell::optional(job.priority)),
        ("nodes", Cell::list(&job.nodes)),
        ("queued for", Cell::duration(job.queue_time)),
        ("time left", Cell::duration(job.time_left)),
        ("exit code", Cell::optional(job.exit_code)),
    ]
}

fn facts(title: &str, facts: &[(&str, Cell)]) -> String {
    let known = || facts.iter().filter(|(_, cell)| !cell.display.is_empty());
    let widest = known().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let room = super::width().map_or(usize::MAX, |width| width.saturating_sub(widest + 4).max(10));
    let mut text = format!("{}\n", style(title).bold());
    for (name, cell) in known() {
        let names = [*name].into_iter().chain(std::iter::repeat(""));
        text.extend(
            names
                .zip(wrap(&cell.display, room))
                .map(|(name, line)| format!("  {name:widest$}  {line}\n")),
        );
    }
    text
}

//! `goodput describe`: everything that is known about some jobs, as text, JSON or CSV.
//!
//! The summary is the text report of `goodput report`. [`tables`] builds the tables of attempts,
//! interruptions and trials, and [`steps`] builds the table of steps.

mod steps;
mod tables;

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::Result;
use clap::{Args, ValueEnum};
use console::{Term, measure_text_width, style};

use super::finder::Finder;
use super::{OutputFormat, stdout_width, to_json};
use crate::model::event::Reason;
use crate::model::snapshot::{Job, JobList};
use crate::output::file::{self, OutputKind};
use crate::output::terminal::cell::{Cell, significant};
use crate::output::terminal::efficiency::{self, step_time};
use crate::output::terminal::table::Table;
use crate::output::terminal::text::{ReportWriter, wrap};
use crate::output::terminal::{job_csv, report};

pub const EXAMPLES: &str = "Examples:
  goodput describe llama
  goodput describe nlp/llama --metrics --table steps
  goodput describe 4211 4212 --outdir tables
  goodput describe my-search --table trials --csv
  goodput describe slurm-1234.out slurm-1234.err

A JOB is a name, NAMESPACE/NAME, an id or the start of one, or a Slurm job id. A log or a
directory needs no agent, and PATH::JOB picks one of its jobs. A name that is both a job and a
path means the job, so write ./NAME for the path.

An attempt is one start of a job, until it stops. After an interruption the job rolls back to a
checkpoint (BACK TO), and the steps since that checkpoint are lost work.";

/// About how many ordinary steps a terminal shows, besides every checkpoint and evaluation.
const SHOWN_STEP_SAMPLES: usize = 12;
/// Each table starts with at least this many columns that no job or flag changes, so their headings
/// identify a file as an earlier copy of that table.
const FIXED_CSV_COLUMNS: usize = 5;
const INDENT: &str = "  ";
/// A value gets this much room even if its name nearly fills the line.
const MIN_VALUE_WIDTH: usize = 10;

#[derive(Args)]
#[group(id = "describe")]
pub struct Options {
    /// The jobs' names or ids, or logs or directories
    #[arg(required = true, value_name = "JOB|PATH")]
    jobs: Vec<String>,
    /// Show every metric that the log prints, such as the learning rate
    #[arg(long)]
    metrics: bool,
    /// List every step that goodput has kept, as CSV and JSON always do
    #[arg(long)]
    all_steps: bool,
    /// Show only this table [default: all of them, or the steps with --csv]
    #[arg(long, conflicts_with = "json")]
    table: Option<Section>,
    /// Write each table into this directory, as a CSV file
    #[arg(long, value_name = "DIR", conflicts_with = "format")]
    outdir: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

/// A section of the output. Its name is also its heading and, in lower case, its CSV file's name.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Section {
    Summary,
    Attempts,
    Interruptions,
    Trials,
    Steps,
}

pub async fn render(options: Options, finder: &mut Finder) -> Result<String> {
    let jobs = finder.all(&options.jobs).await?;
    if let Some(directory) = &options.outdir {
        return options.write_files(&jobs, directory);
    } else if options.format.json {
        return to_json(&JobList::new(jobs));
    } else if options.format.csv {
        return options.full_table(options.table.unwrap_or(Section::Steps), &jobs)?.to_csv();
    }
    let mut separator = Vec::new();
    ReportWriter::new(&mut separator, &Term::stdout()).separator()?;
    let texts = jobs.iter().map(|job| options.render_job(job)).collect::<Result<Vec<_>>>()?;
    Ok(texts.join(&(String::from_utf8(separator)? + "\n")))
}

impl Options {
    fn sections(&self) -> impl Iterator<Item = Section> {
        let all = Section::value_variants().iter().copied();
        all.filter(|section| self.table.is_none_or(|only| only == *section))
    }

    /// Returns a section's table with all rows of all `jobs`.
    fn full_table(&self, section: Section, jobs: &[Job]) -> Result<Table> {
        Ok(match section {
            Section::Summary => job_csv::jobs_table(jobs, None)?,
            Section::Attempts => tables::attempts(jobs),
            Section::Interruptions => tables::interruptions(jobs),
            Section::Trials => tables::trials(jobs),
            Section::Steps => steps::table(&steps::rows(jobs), self.metrics),
        })
    }

    /// Writes a CSV file for each section, and returns the paths, one on each line.
    fn write_files(&self, jobs: &[Job], directory: &Path) -> Result<String> {
        let mut files = Vec::new();
        for section in self.sections() {
            let csv = self.full_table(section, jobs)?.to_csv()?;
            let header = csv.split_inclusive(',').take(FIXED_CSV_COLUMNS).collect();
            files.push((format!("{section:?}.csv").to_lowercase(), OutputKind::Table(header), csv));
        }
        let paths = file::write_into(directory, files)?;
        Ok(paths.iter().map(|path| format!("{}\n", path.display())).collect())
    }

    fn render_job(&self, job: &Job) -> Result<String> {
        let mut blocks = Vec::new();
        for section in self.sections() {
            if section == Section::Summary {
                blocks.push(summary(job)?);
                blocks.push(name_value_list("Details", &details(job)));
                if self.metrics && !job.metrics.is_empty() {
                    blocks.push(name_value_list("Latest metrics", &latest_metrics(job)));
                }
            } else {
                blocks.extend(self.render_table(section, job)?);
            }
        }
        Ok(blocks.join("\n"))
    }

    /// Returns a section's heading and table. An empty table is left out, unless `--table` names
    /// it.
    fn render_table(&self, section: Section, job: &Job) -> Result<Option<String>> {
        let jobs = slice::from_ref(job);
        let mut title = style(format!("{section:?}")).bold().to_string();
        let table = if section == Section::Steps && !self.all_steps {
            let mut rows = steps::rows(jobs);
            let total = rows.len();
            steps::downsample(&mut rows, SHOWN_STEP_SAMPLES);
            if rows.len() < total {
                title += &format!(" ({} of {total}; see --all-steps)", rows.len());
            }
            steps::table(&rows, self.metrics)
        } else {
            self.full_table(section, jobs)?
        };
        let width = stdout_width().map(|width| width.saturating_sub(INDENT.len()));
        let mut lines: Vec<String> = table.render(width).lines().map(str::to_owned).collect();
        if section == Section::Interruptions {
            let kept = job.interruptions.len();
            if kept < job.interruption_count {
                title += &format!(" (the last {kept} of {})", job.interruption_count);
            }
            if job.interruptions.iter().any(|interruption| interruption.reason == Reason::Unknown) {
                let help = wrap(report::UNKNOWN_CAUSE_HELP, width.unwrap_or(usize::MAX));
                lines.extend(help.iter().map(|line| style(line).dim().to_string()));
            }
        }
        if table.is_empty() {
            return Ok(self.table.is_some().then(|| format!("{title}\n{INDENT}none\n")));
        }
        let body: String = lines.iter().map(|line| format!("{INDENT}{line}\n")).collect();
        Ok(Some(format!("{title}\n{body}")))
    }
}

/// Returns the job's text report without the interruptions, which have their own table.
fn summary(job: &Job) -> Result<String> {
    let job = Job { interruptions: Vec::new(), detail: None, ..job.clone() };
    let mut text = Vec::new();
    report::write(&mut text, &JobList::new(vec![job]), &Term::stdout())?;
    Ok(String::from_utf8(text)?)
}

fn details(job: &Job) -> [(&str, Cell); 18] {
    let speed = &job.efficiency;
    let overall = |ratio| efficiency::mfu_percent(ratio, speed.mfu_source);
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
        ("tokens", Cell::formatted(speed.tokens, significant)),
        ("samples", Cell::formatted(speed.samples, significant)),
        ("goodput × MFU", Cell::formatted(speed.overall, overall)),
        ("best step time", Cell::formatted(speed.best_step_time.map(|time| time.0), step_time)),
        ("data wait", Cell::duration(speed.data_wait_time)),
        ("slowdown", Cell::duration(speed.slowdown_time)),
    ]
}

fn latest_metrics(job: &Job) -> Vec<(&str, Cell)> {
    job.metrics.iter().map(|(name, value)| (name.as_str(), Cell::number(Some(*value)))).collect()
}

/// Returns a heading, and each known value beside its name. Long values are wrapped.
fn name_value_list(title: &str, entries: &[(&str, Cell)]) -> String {
    let known = || entries.iter().filter(|(_, value)| !value.display.is_empty());
    let name_width = known().map(|(name, _)| measure_text_width(name)).max().unwrap_or(0);
    let value_width = stdout_width().map_or(usize::MAX, |width| {
        width.saturating_sub(name_width + 2 * INDENT.len()).max(MIN_VALUE_WIDTH)
    });
    let mut text = format!("{}\n", style(title).bold());
    for (name, value) in known() {
        for (index, line) in wrap(&value.display, value_width).iter().enumerate() {
            let name = if index == 0 { name } else { "" };
            let padding = " ".repeat(name_width - measure_text_width(name));
            text += &format!("{INDENT}{name}{padding}{INDENT}{line}\n");
        }
    }
    text
}

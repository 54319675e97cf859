//! `goodput checkpoints`: lists a job's checkpoints, or picks one and optionally copies it.
//!
//! Knowledge of frameworks belongs in profiles, with two exceptions here: [`path_to_copy`] knows
//! Megatron's directory layout, and [`trainer_state`] knows Trainer's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use console::Style;
use serde::Serialize;

use super::direction::Better;
use super::finder::Finder;
use super::log_path::LogPath;
use super::{OutputFormat, copy, note, trainer_state};
use crate::model::redact::MASK;
use crate::model::snapshot::Job;
use crate::model::snapshot::detail::CheckpointDetail;
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};

pub const EXAMPLES: &str = "Examples:
  goodput checkpoints llama
  python train.py --resume \"$(goodput checkpoints llama --latest --quiet)\"
  goodput checkpoints llama --best --sort-by validation_loss
  goodput checkpoints llama --step 4000 --output-dir ~/models
  goodput checkpoints slurm-1234.out --latest --quiet

A log or a directory needs no agent, and PATH::JOB picks one of its jobs. A name that is both a job
and a path means the job, so write ./NAME for the path.

A checkpoint is \"rolled back\" if the job later resumed from an earlier one. It is \"diverged\" if
it was saved after the loss became NaN or infinite for good, and is then never picked.";

#[derive(Args)]
#[group(id = "checkpoints")]
#[command(group(ArgGroup::new("pick").args(["latest", "best", "step", "id"])))]
pub struct Options {
    /// The job's name or id, or a log or a directory
    #[arg(value_name = "JOB|PATH")]
    job: String,
    /// Pick the newest checkpoint that was not rolled back, and has not diverged
    #[arg(long)]
    latest: bool,
    /// Pick the checkpoint with the best value of the --sort-by metric
    #[arg(long, requires = "sort_by")]
    best: bool,
    /// Pick the checkpoint of this step
    #[arg(long)]
    step: Option<u64>,
    /// Pick the checkpoint whose id starts with this text
    #[arg(long, alias = "uuid")]
    id: Option<String>,
    /// Sort by this validation metric, the best first. Losses, errors, perplexities and the like
    /// are best when smallest, and other metrics when largest
    #[arg(long, value_name = "NAME", conflicts_with_all = ["latest", "step", "id"])]
    sort_by: Option<String>,
    /// Treat the smallest value as the best, whatever the metric's name
    #[arg(long, requires = "sort_by")]
    smaller_is_better: bool,
    /// Treat the largest value as the best, whatever the metric's name
    #[arg(long, requires = "sort_by", conflicts_with = "smaller_is_better")]
    larger_is_better: bool,
    /// Print only the path
    #[arg(short, long, conflicts_with = "format")]
    quiet: bool,
    /// Copy the picked checkpoint into this directory, and print the copy's path
    #[arg(short, long, value_name = "DIR", requires = "pick")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

/// The output of `--json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckpointList<'a> {
    /// True if later checkpoints may be missing. As in a job's JSON, it is left out when false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    catching_up: bool,
    checkpoints: &'a [CheckpointDetail],
}

pub async fn render(options: Options, finder: &mut Finder) -> Result<String> {
    let is_picking =
        options.latest || options.best || options.step.is_some() || options.id.is_some();
    let job = match finder.logs_named_by(&options.job).await? {
        Some(logs) => read_job(&logs, finder)?,
        // The latest checkpoint of a half-read log would resume training from long ago.
        None if is_picking => finder.fetch_caught_up(&options.job).await?,
        None => finder.fetch(&options.job).await?,
    };
    let oldest_first = job.detail.map(|detail| detail.checkpoints).unwrap_or_default();
    let mut listed = oldest_first.clone();
    if let Some(metric) = &options.sort_by {
        options.sort(&mut listed, metric)?;
    }
    if oldest_first.len() < job.checkpoint_count {
        note(&format!(
            "goodput remembers only the last {} of this job's {} checkpoints",
            oldest_first.len(),
            job.checkpoint_count
        ));
    }
    if is_picking {
        let mut picked = options.pick_usable(&listed).with_context(|| job.name.clone())?;
        let overwritten_by = last_at_same_path(&picked, &oldest_first);
        let overwrite_warning = overwritten_by.map(|later| {
            format!("a later checkpoint{} was written to the same path", step_phrase(later))
        });
        if let Some(directory) = &options.output_dir {
            let copy = copy::into_directory(&path_to_copy(&picked, overwrite_warning)?, directory)?;
            picked.checkpoint.path = Some(copy.to_string_lossy().into_owned());
        } else if let Some(warning) = overwrite_warning {
            if options.quiet && overwritten_by.is_some_and(|later| later.checkpoint.diverged) {
                bail!(
                    "{warning} after the loss had diverged, so resuming from that path may load \
                     it; leave out --quiet to see the path"
                );
            }
            note(&format!("{warning}, and may have replaced this one"));
        }
        listed = vec![picked];
    } else if listed.is_empty() {
        note(&format!("{}: {NO_CHECKPOINT}", job.name));
    }
    if options.quiet {
        return listed.iter().map(|entry| Ok(format!("{}\n", usable_path(entry)?))).collect();
    }
    options.format.render(
        &table(&listed, options.sort_by.as_deref()),
        &CheckpointList { catching_up: job.catching_up, checkpoints: &listed },
    )
}

/// Returns the job in some logs. Of the trainings that follow each other in one file, it is the
/// latest, as it is for the name of that file's job.
fn read_job(logs: &LogPath, finder: &mut Finder) -> Result<Job> {
    let config = finder.detailed_config();
    let mut jobs = logs.narrow(finder.read(slice::from_ref(&logs.path), config)?)?;
    if let [earlier @ .., latest] = &jobs[..]
        && !earlier.is_empty()
        && logs.path.is_file()
        && earlier.iter().all(|job| job.name == latest.name && job.namespace == latest.namespace)
    {
        let path = logs.path.display();
        note(&format!(
            "{path} holds {} jobs, so this is the latest one; for another, give {path}::ID with \
             its id from `goodput describe`",
            jobs.len()
        ));
        jobs = jobs.split_off(earlier.len());
    }
    let mut job = logs.only(jobs)?;
    trainer_state::add_paths(&mut job, &logs.path);
    Ok(job)
}

const NO_CHECKPOINT: &str =
    "the log shows no checkpoint; if the job writes them, have it log a line for each";

impl Options {
    /// Puts the best checkpoint first, and the newer of two equal ones. Those without a value of
    /// `metric` come last.
    fn sort(&self, checkpoints: &mut [CheckpointDetail], metric: &str) -> Result<()> {
        let known = Vec::from_iter(metric_names(checkpoints));
        if known.is_empty() {
            bail!(
                "no checkpoint has a validation metric, since the log shows no evaluation at a \
                 checkpoint's step; leave out --sort-by, and pick with --latest or --step"
            );
        } else if !known.contains(&metric) {
            bail!("no checkpoint has the metric `{metric}`; they have {}", known.join(", "));
        }
        let sign = match self.better(metric) {
            Better::Smaller => 1.0,
            Better::Larger => -1.0,
        };
        let rank = |entry: &CheckpointDetail| {
            finite_value(entry, metric).map_or(f64::INFINITY, |value| sign * value)
        };
        checkpoints.reverse();
        checkpoints.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        Ok(())
    }

    fn better(&self, metric: &str) -> Better {
        if self.smaller_is_better {
            Better::Smaller
        } else if self.larger_is_better {
            Better::Larger
        } else {
            Better::for_metric(metric).unwrap_or_else(|| {
                note(&format!(
                    "assuming that the largest {metric} is the best; \
                     pass --larger-is-better or --smaller-is-better to say which it is"
                ));
                Better::Larger
            })
        }
    }

    /// Picks among the checkpoints that were not saved after a divergence.
    fn pick_usable(&self, checkpoints: &[CheckpointDetail]) -> Result<CheckpointDetail> {
        let mut usable = checkpoints.to_vec();
        usable.retain(|entry| !entry.checkpoint.diverged);
        match self.pick(&usable) {
            Ok(picked) => Ok(picked.clone()),
            Err(_) if self.pick(checkpoints).is_ok() => bail!(
                "every checkpoint that fits was saved after the loss had diverged, and is unusable; \
                 run `goodput checkpoints JOB` to list them"
            ),
            Err(error) => Err(error),
        }
    }

    /// Returns the checkpoint that the flags ask for. With `--sort-by`, `checkpoints` must be
    /// sorted, and otherwise oldest first.
    fn pick<'a>(&self, checkpoints: &'a [CheckpointDetail]) -> Result<&'a CheckpointDetail> {
        if checkpoints.is_empty() {
            bail!(NO_CHECKPOINT)
        } else if let Some(metric) = &self.sort_by {
            let best = checkpoints.iter().find(|entry| finite_value(entry, metric).is_some());
            best.with_context(|| {
                format!("{metric} is NaN or infinite for every checkpoint; pick one with --step")
            })
        } else if let Some(wanted) = self.step {
            let nearest = checkpoints
                .iter()
                .filter_map(|entry| entry.checkpoint.step)
                .min_by_key(|step| step.abs_diff(wanted))
                .map(|step| format!("; the nearest is at step {step}"));
            let found = checkpoints.iter().rfind(|entry| entry.checkpoint.step == Some(wanted));
            found.with_context(|| {
                format!("there is no checkpoint at step {wanted}{}", nearest.unwrap_or_default())
            })
        } else if let Some(prefix) = &self.id {
            let matches = |entry: &&CheckpointDetail| {
                entry.id.as_ref().is_some_and(|id| id.starts_with(prefix))
            };
            match checkpoints.iter().filter(matches).collect::<Vec<_>>()[..] {
                [only] => Ok(only),
                [] => {
                    bail!("no checkpoint's id starts with `{prefix}`; leave out --id to list them")
                }
                _ => bail!("several checkpoints' ids start with `{prefix}`; give more of the id"),
            }
        } else {
            let latest = checkpoints.iter().rfind(|entry| !entry.lost);
            latest.context("every checkpoint was rolled back; pick one with --step")
        }
    }
}

fn metric_names(checkpoints: &[CheckpointDetail]) -> BTreeSet<&str> {
    checkpoints.iter().flat_map(|entry| entry.values.keys()).map(String::as_str).collect()
}

fn finite_value(entry: &CheckpointDetail, metric: &str) -> Option<f64> {
    *entry.values.get(metric)?
}

/// Returns ` of step 40` for a message, or nothing if the step is unknown.
fn step_phrase(entry: &CheckpointDetail) -> String {
    entry.checkpoint.step.map(|step| format!(" of step {step}")).unwrap_or_default()
}

/// Returns the last checkpoint after `picked` that was written to the same path.
fn last_at_same_path<'a>(
    picked: &CheckpointDetail,
    oldest_first: &'a [CheckpointDetail],
) -> Option<&'a CheckpointDetail> {
    let path = picked.checkpoint.path.as_ref()?;
    let later = oldest_first.iter().skip_while(|entry| *entry != picked).skip(1);
    later.filter(|entry| entry.checkpoint.path.as_ref() == Some(path)).last()
}

/// Returns the checkpoint's path for resuming or copying. Fails if it is unknown or partly masked.
fn usable_path(entry: &CheckpointDetail) -> Result<&str> {
    let of_step = step_phrase(entry);
    match entry.checkpoint.path.as_deref() {
        None => bail!(
            "the path of the checkpoint{of_step} is unknown: either the log does not print it, or \
             the agent hides log text from you; if the agent has a token, pass --token-file.\n\
             With Hugging Face's Trainer, set log_level=\"info\", or print the TrainingArguments."
        ),
        Some(path) if path.contains(MASK) => bail!(
            "the path of the checkpoint{of_step} is masked as {path:?}, since it may hold a secret; take it from the job's log"
        ),
        Some(path) => Ok(path),
    }
}

/// Returns the file or directory that holds this checkpoint and no other.
///
/// Megatron logs the same parent directory for every checkpoint, and writes each one to a
/// subdirectory such as `iter_0004000`. If that subdirectory exists, it is the checkpoint.
/// Otherwise the logged path is, unless a later checkpoint may have overwritten it.
fn path_to_copy(entry: &CheckpointDetail, overwrite_warning: Option<String>) -> Result<PathBuf> {
    let path = Path::new(usable_path(entry)?);
    let megatron_directory = entry.checkpoint.step.map(|step| path.join(format!("iter_{step:07}")));
    if let Some(directory) = megatron_directory.filter(|directory| directory.is_dir()) {
        return Ok(directory);
    }
    if let Some(warning) = overwrite_warning {
        bail!("{warning}, so {path:?} may no longer hold this one; copy it yourself if it does");
    }
    Ok(path.to_owned())
}

fn table(checkpoints: &[CheckpointDetail], sort_metric: Option<&str>) -> Table {
    let mut table = Table::builder(checkpoints);
    table
        .add(Column::right("STEP", "step"), |entry| Cell::optional(entry.checkpoint.step))
        .add(Column::left("SAVED (UTC)", "timestamp").drop_priority(2), |entry| {
            Cell::time_to_second(entry.checkpoint.timestamp)
        })
        .add(Column::right("TOOK", "saveDuration").drop_priority(4), |entry| {
            Cell::duration(entry.checkpoint.save_duration)
        })
        .add(Column::csv_only("attempt"), |entry| Cell::optional(entry.attempt));
    for metric in metric_names(checkpoints) {
        let drop_priority = if sort_metric == Some(metric) {
            0
        } else if metric.ends_with("loss") {
            1
        } else {
            5
        };
        let column = Column::right(&metric.to_uppercase(), &format!("validation.{metric}"));
        table.add_numbers(column.drop_priority(drop_priority), |entry| {
            entry.values.get(metric).map(|value| value.unwrap_or(f64::NAN))
        });
    }
    table
        .add(Column::left("ID", "id").sparse().min_width(9).drop_priority(3), |entry| {
            Cell::optional(entry.id.as_ref())
        })
        .add(Column::left("PATH", "path").min_width(28).truncate_start(), |entry| {
            Cell::optional(entry.checkpoint.path.as_ref())
        })
        .add(Column::left("NOTE", "lost").sparse(), |entry| {
            let label = if entry.checkpoint.diverged { "diverged" } else { "rolled back" };
            Cell::flag(entry.lost || entry.checkpoint.diverged, label).styled(Style::new().red())
        })
        .add(Column::left("SOURCE", "inferred").sparse().drop_priority(1), |entry| {
            Cell::flag(entry.checkpoint.inferred, "inferred")
        })
        .add(Column::csv_only("diverged"), |entry| Cell::optional(Some(entry.checkpoint.diverged)))
        .build()
}

//! `goodput checkpoints`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use console::Style;
use serde::Serialize;

use super::client::Source;
use super::direction::{self, Better};
use super::{Format, copy};
use crate::model::redact::MASK;
use crate::model::snapshot::detail::Save;
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};

pub const EXAMPLES: &str = "Examples:
  goodput checkpoints llama
  python train.py --resume \"$(goodput checkpoints llama --latest --quiet)\"
  goodput checkpoints llama --best --sort-by validation_loss
  goodput checkpoints llama --step 4000 --output-dir ~/models";

#[derive(Args)]
#[group(id = "checkpoints")]
#[command(group(ArgGroup::new("pick").args(["latest", "best", "step", "id"])))]
pub struct Options {
    /// Its name or id
    job: String,
    /// Pick the newest that no rollback has passed over
    #[arg(long)]
    latest: bool,
    /// Pick the one with the best validation value
    #[arg(long, requires = "sort_by")]
    best: bool,
    /// Pick the one of this step
    #[arg(long)]
    step: Option<u64>,
    /// Pick the one whose id starts so
    #[arg(long, alias = "uuid")]
    id: Option<String>,
    /// The validation value to order them by, the best first. Losses, errors, perplexities and the
    /// like are best when smallest, and other values when largest
    #[arg(long, value_name = "NAME", conflicts_with_all = ["latest", "step", "id"])]
    sort_by: Option<String>,
    /// The best has the smallest value, whatever the value's name
    #[arg(long, requires = "sort_by")]
    smaller_is_better: bool,
    /// The best has the largest value, whatever the value's name
    #[arg(long, requires = "sort_by", conflicts_with = "smaller_is_better")]
    larger_is_better: bool,
    /// Print only the path
    #[arg(short, long, conflicts_with = "format")]
    quiet: bool,
    /// Copy the picked one into this folder, and give the copy's path
    #[arg(short, long, value_name = "DIR", requires = "pick")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    /// Later checkpoints may be missing. As in a job, it is left out when false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    catching_up: bool,
    checkpoints: &'a [Save],
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let is_picking =
        options.latest || options.best || options.step.is_some() || options.id.is_some();
    // Picked from half a log, the latest checkpoint would resume training from long ago.
    let job = if is_picking {
        source.complete_detail(&options.job).await?
    } else {
        let found = source.find(std::slice::from_ref(&options.job)).await?;
        source.detail(&found[0]).await?
    };
    let all = job.detail.map(|detail| detail.checkpoints).unwrap_or_default();
    let mut saves = all.clone();
    if let Some(name) = &options.sort_by {
        options.sort(&mut saves, name, source)?;
    }
    if all.len() < job.checkpoint_count {
        source.note(format!(
            "only the last {} of {} checkpoints are kept on record",
            all.len(),
            job.checkpoint_count
        ));
    }
    if is_picking {
        let mut picked = options.pick(&saves).with_context(|| job.name.clone())?.clone();
        let later = all.iter().skip_while(|save| **save != picked).skip(1);
        let reuse = later
            .filter(|save| {
                save.checkpoint.path.is_some() && save.checkpoint.path == picked.checkpoint.path
            })
            .last();
        let reuse =
            reuse.map(|save| format!("a later save{} went to the same path", of_step(save)));
        match &options.output_dir {
            Some(folder) => {
                let copied = copy::into(&to_copy(&picked, reuse)?, folder)?;
                picked.checkpoint.path = Some(copied.to_string_lossy().into_owned());
            }
            None => reuse.into_iter().for_each(|reuse| source.note(reuse)),
        }
        saves = vec![picked];
    } else if saves.is_empty() {
        source.note(format!("the log of {} shows no checkpoint", job.name));
    }
    match options.quiet {
        true => saves.iter().map(|save| Ok(format!("{}\n", path_of(save)?))).collect(),
        false => options.format.of(
            &table(&saves, options.sort_by.as_ref()),
            &Listed { catching_up: job.catching_up, checkpoints: &saves },
        ),
    }
}

impl Options {
    /// Of equals, the newer comes first. Those with no such value come last.
    fn sort(&self, saves: &mut [Save], name: &str, source: &Source) -> Result<()> {
        let names: Vec<&str> = names(saves).into_iter().collect();
        match names.as_slice() {
            [] => bail!(
                "no checkpoint has a validation value, since the log shows no evaluation at a saved step"
            ),
            _ if !names.contains(&name) => {
                bail!("no checkpoint has `{name}`; they have {}", names.join(", "))
            }
            _ => {}
        }
        let sign = match self.better(name, source) {
            Better::Smaller => 1.0,
            Better::Larger => -1.0,
        };
        let rank = |save: &Save| value(save, name).map_or(f64::INFINITY, |value| sign * value);
        saves.reverse();
        saves.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        Ok(())
    }

    fn better(&self, name: &str, source: &Source) -> Better {
        if self.smaller_is_better {
            Better::Smaller
        } else if self.larger_is_better {
            Better::Larger
        } else {
            direction::of_metric(name).unwrap_or_else(|| {
                source.note(format!(
                    "assuming that the largest {name} is the best; \
                     pass --larger-is-better or --smaller-is-better to say which it is"
                ));
                Better::Larger
            })
        }
    }

    fn pick<'a>(&self, saves: &'a [Save]) -> Result<&'a Save> {
        if saves.is_empty() {
            bail!("its log shows no checkpoint");
        } else if let Some(name) = &self.sort_by {
            return saves
                .iter()
                .find(|save| value(save, name).is_some())
                .with_context(|| format!("no checkpoint has a finite {name}"));
        } else if let Some(step) = self.step {
            let steps = saves.iter().filter_map(|save| save.checkpoint.step);
            let nearest = steps
                .min_by_key(|own| own.abs_diff(step))
                .map(|own| format!("; the nearest is of step {own}"));
            let found = saves.iter().rfind(|save| save.checkpoint.step == Some(step));
            return found.with_context(|| {
                format!("no checkpoint is of step {step}{}", nearest.unwrap_or_default())
            });
        } else if let Some(start) = &self.id {
            let fits = |save: &&Save| save.id.as_ref().is_some_and(|id| id.starts_with(start));
            return match saves.iter().filter(fits).collect::<Vec<_>>()[..] {
                [only] => Ok(only),
                [] => bail!("no checkpoint's id starts with `{start}`"),
                _ => bail!("several checkpoints' ids start with `{start}`; give more of it"),
            };
        }
        saves
            .iter()
            .rfind(|save| !save.lost)
            .context("a rollback has passed over each checkpoint; pick one with --step")
    }
}

fn names(saves: &[Save]) -> BTreeSet<&str> {
    saves.iter().flat_map(|save| save.values.keys()).map(String::as_str).collect()
}

fn value(save: &Save, name: &str) -> Option<f64> {
    *save.values.get(name)?
}

fn of_step(save: &Save) -> String {
    save.checkpoint.step.map(|step| format!(" of step {step}")).unwrap_or_default()
}

/// A path to resume from or to copy, so never one that is masked.
fn path_of(save: &Save) -> Result<&str> {
    let which = of_step(save);
    match save.checkpoint.path.as_deref() {
        None => bail!(
            "the log does not say where the checkpoint{which} is, or the agent withholds that from this user"
        ),
        Some(path) if path.contains(MASK) => bail!(
            "the path of the checkpoint{which} is masked as {path:?}, since it may hold a secret; take it from the job's log"
        ),
        Some(path) => Ok(path),
    }
}

fn to_copy(save: &Save, reuse: Option<String>) -> Result<PathBuf> {
    let path = Path::new(path_of(save)?);
    // Megatron's log names only the folder that holds them all.
    let own = save.checkpoint.step.map(|step| path.join(format!("iter_{step:07}")));
    match (own.filter(|own| own.is_dir()), reuse) {
        (Some(own), _) => Ok(own),
        (None, Some(reuse)) => {
            bail!("{reuse}, so {path:?} may no longer hold this one; copy it yourself if it does")
        }
        (None, None) => Ok(path.to_owned()),
    }
}

fn table(saves: &[Save], sorted_by: Option<&String>) -> Table {
    let mut table = Table::builder(saves);
    table
        .add(Column::right("STEP", "step"), |save| Cell::optional(save.checkpoint.step))
        .add(Column::left("SAVED (UTC)", "timestamp").drop_priority(2), |save| {
            Cell::time_to_second(save.checkpoint.timestamp)
        })
        .add(Column::right("TOOK", "saveDuration").drop_priority(4), |save| {
            Cell::duration(save.checkpoint.save_duration)
        })
        .add(Column::csv_only("attempt"), |save| Cell::optional(save.attempt));
    for name in names(saves) {
        let spare = if sorted_by.is_some_and(|own| own == name) {
            0
        } else if name.ends_with("loss") {
            1
        } else {
            5
        };
        let column =
            Column::right(&name.to_uppercase(), &format!("validation.{name}")).drop_priority(spare);
        table.add_numbers(column, |save| save.values.get(name).map(|own| own.unwrap_or(f64::NAN)));
    }
    table
        .add(Column::left("ID", "id").sparse().min_width(9).drop_priority(3), |save| {
            Cell::optional(save.id.as_ref())
        })
        .add(Column::left("PATH", "path").min_width(28).truncate_start(), |save| {
            Cell::optional(save.checkpoint.path.as_ref())
        })
        .add(Column::left("FATE", "lost").sparse(), |save| {
            Cell::flag(save.lost, "lost").styled(Style::new().red())
        })
        .add(Column::left("SOURCE", "inferred").sparse().drop_priority(1), |save| {
            Cell::flag(save.checkpoint.inferred, "inferred")
        })
        .build()
}

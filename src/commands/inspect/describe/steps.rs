//! The table of steps. It merges a job's training samples, checkpoints and evaluations into one row
//! for each step of each attempt.

use std::collections::{BTreeMap, BTreeSet};

use console::Style;

use super::tables::with_job_columns;
use crate::model::snapshot::detail::{CheckpointDetail, ValueSample};
use crate::model::snapshot::{Job, Seconds, Timestamp};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};

/// What is known about one step. The times and `is_lost` are those of its training sample, or else
/// of its checkpoint, or else of its evaluation.
#[derive(Default)]
pub struct StepRow<'a> {
    attempt: Option<usize>,
    step: Option<u64>,
    at: Option<Timestamp>,
    offset: Option<Seconds>,
    is_lost: bool,
    training: Option<&'a ValueSample>,
    checkpoint: Option<&'a CheckpointDetail>,
    evaluation: Option<&'a ValueSample>,
}

impl StepRow<'_> {
    /// Returns a row with the sample's position, and nothing in it yet.
    fn at_sample(sample: &ValueSample) -> Self {
        Self {
            attempt: sample.attempt,
            step: sample.step,
            at: sample.timestamp,
            offset: sample.offset,
            is_lost: sample.lost,
            ..Self::default()
        }
    }

    /// A second checkpoint or evaluation of the same step needs its own row, and so does one whose
    /// step is unknown.
    fn can_merge(&self, other: &Self) -> bool {
        other.step.is_some()
            && self.checkpoint.and(other.checkpoint).is_none()
            && self.evaluation.and(other.evaluation).is_none()
    }

    fn checkpoint_path(&self) -> Option<&str> {
        self.checkpoint?.checkpoint.path.as_deref()
    }
}

/// Returns the rows of all `jobs`, each job's in the order in which they happened.
pub fn rows(jobs: &[Job]) -> Vec<(&Job, StepRow<'_>)> {
    jobs.iter().flat_map(|job| job_rows(job).into_iter().map(move |row| (job, row))).collect()
}

fn job_rows(job: &Job) -> Vec<StepRow<'_>> {
    let Some(detail) = job.detail.as_deref() else { return Vec::new() };
    let mut rows: Vec<StepRow> = detail
        .samples
        .iter()
        .map(|sample| StepRow { training: Some(sample), ..StepRow::at_sample(sample) })
        .collect();
    let checkpoints = detail.checkpoints.iter().map(|entry| StepRow {
        attempt: entry.attempt,
        step: entry.checkpoint.step,
        at: entry.checkpoint.timestamp,
        offset: entry.offset,
        is_lost: entry.lost,
        checkpoint: Some(entry),
        ..StepRow::default()
    });
    let evaluations = detail
        .evaluations
        .iter()
        .map(|sample| StepRow { evaluation: Some(sample), ..StepRow::at_sample(sample) });
    let mut index_by_step: BTreeMap<_, usize> =
        rows.iter().enumerate().map(|(index, row)| ((row.attempt, row.step), index)).collect();
    for new in checkpoints.chain(evaluations) {
        let key = (new.attempt, new.step);
        match index_by_step.get(&key).map(|index| &mut rows[*index]) {
            Some(row) if row.can_merge(&new) => {
                row.checkpoint = row.checkpoint.or(new.checkpoint);
                row.evaluation = row.evaluation.or(new.evaluation);
            }
            _ => {
                index_by_step.insert(key, rows.len());
                rows.push(new);
            }
        }
    }
    if rows.iter().all(|row| row.offset.is_some()) {
        let seconds = |row: &StepRow| row.offset.map_or(0.0, |offset| offset.0);
        rows.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
    } else {
        rows.sort_by_key(|row| (row.attempt, row.step));
    }
    rows
}

/// Keeps every checkpoint and evaluation, the first and last row of each attempt, and about
/// `sample_count` evenly spaced other rows.
pub fn downsample(rows: &mut Vec<(&Job, StepRow<'_>)>, sample_count: usize) {
    let stride = rows.len().div_ceil(sample_count).max(1);
    let attempts: Vec<_> = rows.iter().map(|(_, row)| row.attempt).collect();
    let mut index = 0;
    rows.retain(|(_, row)| {
        let is_mid_attempt = index > 0
            && attempts[index - 1] == row.attempt
            && attempts.get(index + 1) == Some(&row.attempt);
        index += 1;
        !is_mid_attempt
            || index % stride == 0
            || row.checkpoint.is_some()
            || row.evaluation.is_some()
    });
}

/// Returns the table. Of the training metrics it has only the loss, unless `has_all_metrics` is
/// set.
pub fn table(rows: &[(&Job, StepRow<'_>)], has_all_metrics: bool) -> Table {
    let training_metrics = metric_names(rows.iter().filter_map(|(_, row)| row.training));
    let validation_metrics = metric_names(rows.iter().filter_map(|(_, row)| row.evaluation));
    let mut table = with_job_columns(rows);
    table
        .add(Column::right("ATTEMPT", "attempt").drop_priority(2), |(_, row)| {
            Cell::optional(row.attempt)
        })
        .add(Column::right("STEP", "step"), |(_, row)| Cell::optional(row.step))
        .add(Column::left("AT (UTC)", "timestamp").sparse().drop_priority(4), |(_, row)| {
            Cell::time_to_second(row.at)
        })
        .add(Column::csv_only("offset"), |(_, row)| Cell::duration(row.offset))
        .add_numbers(Column::right("LOSS", "loss").sparse(), |(_, row)| {
            metric_value(row.training, "loss")
        });
    if has_all_metrics {
        for name in training_metrics.iter().filter(|name| **name != "loss") {
            let column = Column::right(&name.to_uppercase(), &format!("metrics.{name}"));
            table.add_numbers(column.sparse().drop_priority(3), |(_, row)| {
                metric_value(row.training, name)
            });
        }
    }
    for (index, &name) in validation_metrics.iter().enumerate() {
        let is_ambiguous = name == "loss" || training_metrics.contains(name);
        let title = if is_ambiguous { format!("eval {name}") } else { name.to_owned() };
        let column = Column::right(&title.to_uppercase(), &format!("validation.{name}"));
        let drop_priority = if index == 0 || name.ends_with("loss") { 1 } else { 5 };
        table.add_numbers(column.sparse().drop_priority(drop_priority), |(_, row)| {
            metric_value(row.evaluation, name)
        });
    }
    // On a terminal, validation metrics show well enough where an evaluation ran.
    let evaluation_title = if validation_metrics.is_empty() { "EVALUATION" } else { "" };
    table
        .add(Column::left(evaluation_title, "evaluated").sparse().drop_priority(1), |(_, row)| {
            Cell::flag(row.evaluation.is_some(), "done")
        })
        .add(Column::left("CHECKPOINT", "saved").sparse().min_width(14), |(_, row)| {
            let path = row.checkpoint_path().unwrap_or_default();
            let name = path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("saved");
            Cell::flag(row.checkpoint.is_some(), name).styled(Style::new().cyan())
        })
        .add(Column::csv_only("checkpointPath"), |(_, row)| Cell::optional(row.checkpoint_path()))
        .add(Column::csv_only("saveDuration"), |(_, row)| {
            Cell::duration(row.checkpoint.and_then(|entry| entry.checkpoint.save_duration))
        })
        .add(Column::left("WORK", "lost").sparse(), |(_, row)| {
            Cell::flag(row.is_lost, "lost").styled(Style::new().red())
        })
        .build()
}

fn metric_names<'a>(samples: impl Iterator<Item = &'a ValueSample>) -> BTreeSet<&'a str> {
    samples.flat_map(|sample| sample.values.keys()).map(String::as_str).collect()
}

/// Returns NaN for a metric that was logged but was not finite, which JSON carries as `null`.
fn metric_value(sample: Option<&ValueSample>, name: &str) -> Option<f64> {
    Some(sample?.values.get(name)?.unwrap_or(f64::NAN))
}

//! A job's samples, saves and evaluations as one table, with a row for each step of each attempt.

use std::collections::{BTreeMap, BTreeSet};

use console::Style;

use super::tables::by_job;
use crate::model::snapshot::detail::{Sample, Save, Values};
use crate::model::snapshot::{Job, Seconds, Timestamp};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};

#[derive(Default)]
pub struct Step<'a> {
    attempt: Option<usize>,
    number: Option<u64>,
    /// Those of the first thing that is known of it.
    at: Option<Timestamp>,
    offset: Option<Seconds>,
    is_lost: bool,
    sample: Option<&'a Sample>,
    save: Option<&'a Save>,
    evaluation: Option<&'a Sample>,
}

pub fn of(jobs: &[Job]) -> Vec<(&Job, Step<'_>)> {
    jobs.iter().flat_map(|job| of_job(job).into_iter().map(move |step| (job, step))).collect()
}

fn of_job(job: &Job) -> Vec<Step<'_>> {
    let Some(detail) = job.detail.as_deref() else { return Vec::new() };
    let like = |own: &Sample| Step {
        attempt: own.attempt,
        number: own.step,
        at: own.timestamp,
        offset: own.offset,
        is_lost: own.lost,
        ..Step::default()
    };
    let mut steps: Vec<Step> =
        detail.samples.iter().map(|own| Step { sample: Some(own), ..like(own) }).collect();
    let saves = detail.checkpoints.iter().map(|own| Step {
        attempt: own.attempt,
        number: own.checkpoint.step,
        at: own.checkpoint.timestamp,
        offset: own.offset,
        is_lost: own.lost,
        save: Some(own),
        ..Step::default()
    });
    let evaluations =
        detail.evaluations.iter().map(|own| Step { evaluation: Some(own), ..like(own) });
    let mut rows: BTreeMap<_, usize> =
        steps.iter().enumerate().map(|(row, own)| ((own.attempt, own.number), row)).collect();
    for new in saves.chain(evaluations) {
        let key = (new.attempt, new.number);
        // A second save or evaluation of one step gets a row of its own.
        let has_room = |old: &&mut Step| {
            old.save.and(new.save).is_none() && old.evaluation.and(new.evaluation).is_none()
        };
        match rows
            .get(&key)
            .filter(|_| new.number.is_some())
            .map(|row| &mut steps[*row])
            .filter(has_room)
        {
            Some(old) => {
                (old.save, old.evaluation) =
                    (old.save.or(new.save), old.evaluation.or(new.evaluation))
            }
            None => {
                rows.insert(key, steps.len());
                steps.push(new);
            }
        }
    }
    if steps.iter().all(|step| step.offset.is_some()) {
        steps.sort_by(|a, b| {
            a.offset.map_or(0.0, |own| own.0).total_cmp(&b.offset.map_or(0.0, |own| own.0))
        });
    } else {
        steps.sort_by_key(|step| (step.attempt, step.number));
    }
    steps
}

/// Keeps each save and evaluation, the ends of each attempt, and about so many of the rest.
pub fn thin(rows: &mut Vec<(&Job, Step<'_>)>, most: usize) {
    let (stride, mut row) = (rows.len().div_ceil(most).max(1), 0);
    let attempts: Vec<_> = rows.iter().map(|(_, step)| step.attempt).collect();
    rows.retain(|(_, step)| {
        let is_inner = row > 0
            && attempts[row - 1] == step.attempt
            && attempts.get(row + 1) == Some(&step.attempt);
        row += 1;
        !is_inner || row % stride == 0 || step.save.is_some() || step.evaluation.is_some()
    });
}

pub fn table(rows: &[(&Job, Step<'_>)], has_metrics: bool) -> Table {
    let names = |values: for<'a> fn(&'a Step<'a>) -> Option<&'a Values>| -> BTreeSet<String> {
        rows.iter().filter_map(|(_, step)| values(step)).flat_map(Values::keys).cloned().collect()
    };
    let (trained, validated) =
        (names(|step| Some(&step.sample?.values)), names(|step| Some(&step.evaluation?.values)));
    // One that is there and has no number was not finite.
    let value = |sample: Option<&Sample>, name: &str| {
        sample.and_then(|own| own.values.get(name)).map(|value| value.unwrap_or(f64::NAN))
    };
    let mut table = by_job(rows);
    table
        .add(Column::right("ATTEMPT", "attempt").drop_priority(2), |(_, step)| {
            Cell::optional(step.attempt)
        })
        .add(Column::right("STEP", "step"), |(_, step)| Cell::optional(step.number))
        .add(Column::left("AT (UTC)", "timestamp").sparse().drop_priority(4), |(_, step)| {
            Cell::time_to_second(step.at)
        })
        .add(Column::csv_only("offset"), |(_, step)| Cell::duration(step.offset))
        .add_numbers(Column::right("LOSS", "loss").sparse(), |(_, step)| {
            value(step.sample, "loss")
        });
    for name in trained.iter().filter(|name| has_metrics && *name != "loss") {
        let column = Column::right(&name.to_uppercase(), &format!("metrics.{name}"));
        table.add_numbers(column.sparse().drop_priority(3), |(_, step)| value(step.sample, name));
    }
    for (index, name) in validated.iter().enumerate() {
        let title = if name == "loss" || trained.contains(name) {
            format!("eval {name}")
        } else {
            name.clone()
        };
        let column = Column::right(&title.to_uppercase(), &format!("validation.{name}"));
        let spare = if index == 0 || name.ends_with("loss") { 1 } else { 5 };
        table.add_numbers(column.sparse().drop_priority(spare), |(_, step)| {
            value(step.evaluation, name)
        });
    }
    table
        .add(
            Column::left(if validated.is_empty() { "EVALUATION" } else { "" }, "evaluated")
                .sparse()
                .drop_priority(1),
            |(_, step)| Cell::flag(step.evaluation.is_some(), "done"),
        )
        .add(Column::left("CHECKPOINT", "saved").sparse().min_width(14), |(_, step)| {
            let path = step.save.and_then(|save| save.checkpoint.path.as_deref());
            let name = path.and_then(|path| path.rsplit('/').find(|part| !part.is_empty()));
            Cell::flag(step.save.is_some(), name.unwrap_or("saved")).styled(Style::new().cyan())
        })
        .add(Column::csv_only("checkpointPath"), |(_, step)| {
            Cell::optional(step.save.and_then(|save| save.checkpoint.path.as_ref()))
        })
        .add(Column::csv_only("saveDuration"), |(_, step)| {
            Cell::duration(step.save.and_then(|save| save.checkpoint.save_duration))
        })
        .add(Column::left("FATE", "lost").sparse(), |(_, step)| {
            Cell::flag(step.is_lost, "lost").styled(Style::new().red())
        })
        .build()
}

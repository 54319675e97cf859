//! Moves steps that were counted from the first epoch that a log shows to their place in the job.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lookup::{DISORDER, between};
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{Cycle, Digest, EventKind, LifecycleEvent, StepSeries};
use crate::util::time::Time;

/// What all of a job's runs show of its epochs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Calendar {
    restarts: bool,
    /// The framework names the epoch, unless it has just been restored.
    names_epochs: bool,
    first_epoch: i64,
    length: Option<u64>,
    total_epochs: Option<u64>,
}

/// How the runs were numbered.
pub struct Numbering {
    calendar: Option<Calendar>,
    /// When each ended, and the steps before its first epoch.
    offsets: Vec<(Time, u64)>,
}

/// What the runs before a base's cut showed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    calendar: Option<Calendar>,
    /// That of the run which the cut goes through.
    offset: u64,
}

impl Numbering {
    pub fn at(&self, cut: Time) -> Carried {
        let through = self.offsets.iter().find(|(ended, _)| *ended >= cut);
        Carried { calendar: self.calendar, offset: through.map_or(0, |(_, offset)| *offset) }
    }
}

pub fn renumber(
    sources: &mut [Source],
    authority: &ProfilePrecedence,
    carried: Option<&Carried>,
) -> Numbering {
    let before = carried.and_then(|carried| carried.calendar);
    let mut runs: Vec<(Time, usize, usize, Cycle)> = Vec::new();
    for (source, Source { digest, .. }) in sources.iter().enumerate() {
        let own = digest
            .runs
            .iter()
            .enumerate()
            .filter(|(_, run)| authority.counts_steps(run.lane(), digest));
        runs.extend(own.filter_map(|(index, run)| Some((run.start()?, source, index, run.cycle?))));
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let cycles = || runs.iter().map(|run| run.3);
    let declared = authority.stepper().and_then(|traits| traits.first_epoch);
    let has_bars =
        runs.iter().any(|&(_, source, index, _)| sources[source].digest.runs[index].bar.is_some());
    let calendar = Calendar {
        restarts: cycles()
            .filter_map(|cycle| cycle.restarts)
            .max()
            .or(before.map(|before| before.restarts))
            .unwrap_or(declared.is_some() || has_bars),
        names_epochs: declared.is_some(),
        first_epoch: declared.map_or_else(
            || {
                cycles()
                    .filter_map(|cycle| cycle.base_epoch)
                    .fold(before.map_or(1, |before| before.first_epoch), i64::min)
            },
            i64::from,
        ),
        length: before.and_then(|before| before.length).or(cycles().find_map(|cycle| cycle.length)),
        total_epochs: cycles().filter_map(|cycle| cycle.total_epochs).next_back(),
    };
    let has_epochs = cycles().any(|cycle| cycle.base_epoch.is_some() || cycle.restarts.is_some());
    let runs_through = cycles().any(|cycle| cycle.restarts == Some(false));

    // When each run so far ended, and its last step.
    let (mut ends, mut offsets) = (Vec::<(Time, u64)>::new(), Vec::new());
    let mut marks_by_source: BTreeMap<usize, MarksByTime> = BTreeMap::new();
    for &(start, source, index, cycle) in &runs {
        let digest = Arc::make_mut(&mut sources[source].digest);
        let marks = marks_by_source.entry(source).or_insert_with(|| MarksByTime::of(digest));
        let first_at = digest.runs[index].knots.first().map_or(start, |knot| knot.at);
        let reached =
            ends.iter().rfind(|(at, _)| *at <= first_at + DISORDER).map(|(_, step)| *step);
        let run = &digest.runs[index];
        let by = match carried.filter(|_| run.is_trimmed && cycle.base_epoch.is_none()) {
            Some(carried) => carried.offset,
            None => {
                let restore = marks.last_restore(run).map(|position| &digest.marks[position]);
                calendar.steps_before(run, restore, reached).min(1 << 50)
            }
        };
        shift(digest, marks, index, by);
        let run = &mut digest.runs[index];
        run.total_steps = match cycle
            .total_epochs
            .or(calendar.total_epochs)
            .zip(cycle.length.or(calendar.length))
        {
            Some((epochs, length)) if calendar.restarts => epochs.checked_mul(length),
            _ if !has_epochs || (runs_through && !calendar.restarts) => {
                cycle.length.map(|length| length + by)
            }
            _ => None,
        };
        ends.extend(run.knots.last().map(|knot| (knot.at, knot.step)));
        offsets.extend(run.knots.last().map(|knot| (knot.at, by)));
    }
    Numbering { calendar: (!runs.is_empty()).then_some(calendar).or(before), offsets }
}

impl Calendar {
    /// `restore` is the last one before the run, and `reached` the last step of the run before it.
    fn steps_before(
        &self,
        run: &StepSeries,
        restore: Option<&LifecycleEvent>,
        reached: Option<u64>,
    ) -> u64 {
        let cycle = run.cycle.unwrap_or_default();
        let Some(length) =
            cycle.length.or(self.length).filter(|length| self.restarts && *length > 0)
        else {
            return 0;
        };
        if let Some(epoch) = cycle.base_epoch {
            return u64::try_from(epoch - self.first_epoch).unwrap_or(0).saturating_mul(length);
        }
        // With no epoch named, a restored run is in the epoch that its restore fits, or else the latest one.
        if restore.is_none() && !self.names_epochs {
            return 0;
        }
        let done = run.first_step.saturating_sub(run.stride);
        let told = restore
            .and_then(|mark| mark.step.or(mark.step_hint))
            .and_then(|told| told.checked_sub(done));
        // A bar may also be given only the steps that are left.
        let fits =
            |before: &u64| before.is_multiple_of(length) || Some(before + length) == self.length;
        told.filter(fits).unwrap_or(reached.unwrap_or(0).saturating_sub(done) / length * length)
    }
}

/// The times of one digest's marks, in order, each with the mark's position in the digest.
struct MarksByTime {
    all: Vec<(Time, usize)>,
    restores: Vec<(Time, usize)>,
}

impl MarksByTime {
    fn of(digest: &Digest) -> Self {
        let mut all: Vec<(Time, usize)> =
            digest.marks.iter().map(|mark| mark.at).zip(0..).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let is_restore =
            |(_, position): &(Time, usize)| digest.marks[*position].what == EventKind::Restore;
        Self { restores: all.iter().copied().filter(is_restore).collect(), all }
    }

    /// The position of the last restore up to the run's first report.
    fn last_restore(&self, run: &StepSeries) -> Option<usize> {
        let first_at = run.knots.first().map_or(f64::MAX, |knot| knot.at);
        let earlier = &self.restores[..self.restores.partition_point(|(at, _)| *at <= first_at)];
        earlier.last().map(|(_, position)| *position)
    }
}

fn shift(digest: &mut Digest, marks: &MarksByTime, index: usize, by: u64) {
    let (lane, from) = (digest.runs[index].lane(), digest.runs[index].start().unwrap_or_default());
    let until = digest.runs[index + 1..]
        .iter()
        .filter(|later| later.lane() == lane)
        .find_map(StepSeries::start)
        .unwrap_or(f64::MAX);
    digest.runs[index].renumber(by);
    for (_, position) in between(&marks.all, from..until, |(at, _)| *at) {
        let mark = &mut digest.marks[*position];
        mark.after.iter_mut().filter(|(own, _)| *own == lane).for_each(|(_, step)| *step += by);
    }
}

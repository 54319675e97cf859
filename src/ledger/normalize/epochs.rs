//! Turns step counts that restart every epoch into steps of the whole job.
//!
//! A digest counts such steps from the first epoch that its own log shows. A restarted job's log
//! may begin with
//!
//! ```text
//! Epoch 3:  10%|#         | 50/500 [00:50<07:30,  1.00it/s]
//! ```
//!
//! which the digest holds as step 50. This module adds the steps of the earlier epochs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lookup::{MAX_DISORDER_SECS, MAX_PLAUSIBLE_STEP, between};
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{Digest, EpochNumbering, EventKind, LifecycleEvent, StepSeries};
use crate::util::time::Time;

/// How a job numbers its epochs, as far as all of its step series together show that.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct EpochScheme {
    /// The printed count starts again with each epoch.
    #[serde(rename = "restarts")]
    count_restarts: bool,
    /// The framework prints the epoch, except just after a restore.
    names_epochs: bool,
    /// The number that the log gives to the job's first epoch, usually 0 or 1.
    first_epoch: i64,
    #[serde(rename = "length")]
    steps_per_epoch: Option<u64>,
    total_epochs: Option<u64>,
}

/// What [`renumber`] did. Compaction keeps the part that still applies after its cut.
pub struct Renumbering {
    scheme: Option<EpochScheme>,
    /// One for each step series, in the order of their starts.
    series: Vec<RenumberedSeries>,
    /// For each process with steps in event files: when they ended, and how many were added to each.
    pub event_file_offsets: Vec<(Time, u64)>,
}

struct RenumberedSeries {
    ended_at: Time,
    last_step: u64,
    /// The steps that were added to each of its step numbers.
    offset: u64,
}

/// What the step series before a compaction's cut showed about epochs. It is stored with the
/// compacted history, so that later steps keep their numbers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactedEpochs {
    #[serde(rename = "calendar")]
    scheme: Option<EpochScheme>,
    /// The steps that were added to the series which the cut goes through.
    offset: u64,
    /// The same for the first steps in event files after the cut.
    pub event_file_offset: u64,
}

impl Renumbering {
    /// Returns what a compaction with this cut has to keep.
    pub fn at_cut(&self, cut: Time) -> CompactedEpochs {
        let cut_series = self.series.iter().find(|series| series.ended_at >= cut);
        let cut_process = self.event_file_offsets.iter().find(|(ended_at, _)| *ended_at >= cut);
        CompactedEpochs {
            event_file_offset: cut_process.map_or(0, |(_, offset)| *offset),
            scheme: self.scheme,
            offset: cut_series.map_or(0, |series| series.offset),
        }
    }
}

/// Where to find a step series that counts within epochs.
#[derive(Clone, Copy)]
struct EpochSeries {
    start: Time,
    source_index: usize,
    series_index: usize,
    cycle: EpochNumbering,
    is_bar: bool,
}

/// Renumbers each step series that counts within epochs, and sets its total to that of the job.
pub fn renumber(
    sources: &mut [Source],
    precedence: &ProfilePrecedence,
    compacted: Option<&CompactedEpochs>,
) -> Renumbering {
    let all_series = epoch_series(sources, precedence);
    let earlier_scheme = compacted.and_then(|compacted| compacted.scheme);
    let scheme = EpochScheme::infer(&all_series, precedence, earlier_scheme);

    // Without epochs, or with a count that runs through them, a series' length is the job's total.
    let cycles = || all_series.iter().map(|found| found.cycle);
    let has_epochs = cycles().any(|cycle| cycle.base_epoch.is_some() || cycle.restarts.is_some());
    let runs_through = cycles().any(|cycle| cycle.restarts == Some(false));
    let length_is_total = !has_epochs || (runs_through && !scheme.count_restarts);

    let mut renumbered: Vec<RenumberedSeries> = Vec::new();
    let mut events_by_source: BTreeMap<usize, EventsByTime> = BTreeMap::new();
    for &EpochSeries { start, source_index, series_index, cycle, .. } in &all_series {
        let digest = Arc::make_mut(&mut sources[source_index].digest);
        let events =
            events_by_source.entry(source_index).or_insert_with(|| EventsByTime::new(digest));
        let series = &digest.series[series_index];
        let offset = match compacted {
            Some(compacted) if series.is_trimmed && cycle.base_epoch.is_none() => compacted.offset,
            _ => {
                let first_at = series.points.first().map_or(start, |point| point.at);
                let previous = renumbered
                    .iter()
                    .rfind(|earlier| earlier.ended_at <= first_at + MAX_DISORDER_SECS);
                let reached = previous.map_or(0, |previous| previous.last_step);
                let restore = events.last_restore(series).map(|position| &digest.events[position]);
                scheme.steps_before(series, restore, reached).min(MAX_PLAUSIBLE_STEP)
            }
        };
        add_offset(digest, events, series_index, offset);

        let series = &mut digest.series[series_index];
        let total_epochs = cycle.total_epochs.or(scheme.total_epochs);
        series.total_steps = match total_epochs.zip(cycle.length.or(scheme.steps_per_epoch)) {
            Some((epochs, length)) if scheme.restarts(cycle) => epochs.checked_mul(length),
            // In "epoch 1 of 1", it does not matter whether the count would restart.
            Some((1, length)) if cycle.base_epoch == Some(1) => Some(length),
            _ if length_is_total || cycle.restarts == Some(false) => {
                cycle.length.map(|length| length + offset)
            }
            _ => None,
        };
        if let Some(last) = series.points.last() {
            renumbered.push(RenumberedSeries { ended_at: last.at, last_step: last.step, offset });
        }
    }
    let scheme = if all_series.is_empty() { earlier_scheme } else { Some(scheme) };
    Renumbering { scheme, series: renumbered, event_file_offsets: Vec::new() }
}

/// Returns the series that count the job's steps within epochs, sorted by their starts.
fn epoch_series(sources: &[Source], precedence: &ProfilePrecedence) -> Vec<EpochSeries> {
    let mut found = Vec::new();
    for (source_index, Source { digest, .. }) in sources.iter().enumerate() {
        for (series_index, series) in digest.series.iter().enumerate() {
            if precedence.counts_steps(series.lane(), digest)
                && let Some((start, cycle)) = series.start().zip(series.epoch_numbering)
            {
                let is_bar = series.bar.is_some();
                found.push(EpochSeries { start, source_index, series_index, cycle, is_bar });
            }
        }
    }
    found.sort_by(|a, b| a.start.total_cmp(&b.start));
    found
}

impl EpochScheme {
    /// `earlier` is the scheme of the compacted history, if there is any.
    fn infer(
        all_series: &[EpochSeries],
        precedence: &ProfilePrecedence,
        earlier: Option<Self>,
    ) -> Self {
        let cycles = || all_series.iter().map(|found| found.cycle);
        let declared_first_epoch =
            precedence.step_profile().and_then(|profile| profile.first_epoch);
        let first_epoch = match declared_first_epoch {
            Some(epoch) => i64::from(epoch),
            None => cycles()
                .filter_map(|cycle| cycle.base_epoch)
                .fold(earlier.map_or(1, |earlier| earlier.first_epoch), i64::min),
        };
        // Until an epoch has ended, no log shows whether the count restarts. A bar's usually does.
        let is_restart_likely =
            declared_first_epoch.is_some() || all_series.iter().any(|found| found.is_bar);
        Self {
            count_restarts: cycles()
                .filter_map(|cycle| cycle.restarts)
                .max()
                .or(earlier.map(|earlier| earlier.count_restarts))
                .unwrap_or(is_restart_likely),
            names_epochs: declared_first_epoch.is_some(),
            first_epoch,
            steps_per_epoch: earlier
                .and_then(|earlier| earlier.steps_per_epoch)
                .or(cycles().find_map(|cycle| cycle.length)),
            total_epochs: cycles().filter_map(|cycle| cycle.total_epochs).next_back(),
        }
    }

    /// Whether a series' count restarts with each epoch. One log may hold jobs of both kinds.
    fn restarts(&self, cycle: EpochNumbering) -> bool {
        cycle.restarts.unwrap_or(self.count_restarts)
    }

    /// Returns how many steps the job had done before the epoch in which the series starts.
    /// `restore` is the last restore before the series, and `reached` is the last step of the
    /// previous series.
    fn steps_before(
        &self,
        series: &StepSeries,
        restore: Option<&LifecycleEvent>,
        reached: u64,
    ) -> u64 {
        let cycle = series.epoch_numbering.unwrap_or_default();
        let length = cycle.length.or(self.steps_per_epoch).unwrap_or(0);
        if !self.restarts(cycle) || length == 0 {
            return 0;
        }
        if let Some(epoch) = cycle.base_epoch {
            return u64::try_from(epoch - self.first_epoch).unwrap_or(0).saturating_mul(length);
        }
        if restore.is_none() && !self.names_epochs {
            return 0;
        }

        // The series was restored and names no epoch. It is in the epoch that fits the restored
        // step, or else in the latest epoch that the previous series allows.
        let done_in_epoch = series.first_step.saturating_sub(series.stride);
        let restored_step = restore.and_then(|event| event.step.or(event.step_hint));
        // After a restore, a bar's total may also be only the steps that are left in the epoch.
        let fits = |offset: &u64| {
            offset.is_multiple_of(length) || Some(offset + length) == self.steps_per_epoch
        };
        restored_step
            .and_then(|step| step.checked_sub(done_in_epoch))
            .filter(fits)
            .unwrap_or(reached.saturating_sub(done_in_epoch) / length * length)
    }
}

/// The times of one digest's events, sorted, each with the event's position in the digest.
struct EventsByTime {
    all: Vec<(Time, usize)>,
    restores: Vec<(Time, usize)>,
}

impl EventsByTime {
    fn new(digest: &Digest) -> Self {
        let mut all: Vec<(Time, usize)> =
            digest.events.iter().map(|event| event.at).zip(0..).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let is_restore =
            |(_, position): &(Time, usize)| digest.events[*position].kind == EventKind::Restore;
        Self { restores: all.iter().copied().filter(is_restore).collect(), all }
    }

    /// Returns the position of the last restore up to the first step line of the series.
    fn last_restore(&self, series: &StepSeries) -> Option<usize> {
        let first_at = series.points.first().map_or(f64::MAX, |point| point.at);
        let earlier = &self.restores[..self.restores.partition_point(|(at, _)| *at <= first_at)];
        earlier.last().map(|(_, position)| *position)
    }
}

/// Adds `offset` to the steps of one series, and to the steps that events recorded while it ran.
fn add_offset(digest: &mut Digest, events: &EventsByTime, series_index: usize, offset: u64) {
    let lane = digest.series[series_index].lane();
    let start = digest.series[series_index].start().unwrap_or_default();
    let next_start = digest.series[series_index + 1..]
        .iter()
        .filter(|later| later.lane() == lane)
        .find_map(StepSeries::start)
        .unwrap_or(f64::MAX);
    digest.series[series_index].renumber(offset);
    for (_, position) in between(&events.all, start..next_start, |(at, _)| *at) {
        for (step_lane, step) in &mut digest.events[*position].previous_steps {
            if *step_lane == lane {
                *step += offset;
            }
        }
    }
}

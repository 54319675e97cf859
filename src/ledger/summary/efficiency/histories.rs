//! Finds the readings that describe an attempt's steps, in all of its sources.

use std::ops::Range;

use crate::ledger::attempts::track::Track;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::{DeclaredSize, ReadingHistory, ReadingKind, StepPoint, StepSeries};
use crate::model::event::ProfileFlags;
use crate::util::time::Time;

/// A history, and how to give it the attempt's step numbers.
#[derive(Clone, Copy)]
pub struct PlacedHistory<'a> {
    pub history: &'a ReadingHistory,
    /// The attempt's steps for each step of the history.
    pub scale: f64,
    offset: f64,
    /// How many of the attempt's steps a value "per step" is for.
    pub steps_per_value: f64,
    /// Its series is one of those that count the attempt's steps.
    pub is_counted: bool,
}

impl PlacedHistory<'_> {
    pub fn step(&self, own_step: u64) -> f64 {
        own_step as f64 * self.scale + self.offset
    }
}

/// A size that holds for a whole attempt, with the priority of the profile that read it.
#[derive(Clone, Copy)]
pub struct StandingSize {
    pub kind: ReadingKind,
    pub value: f64,
    pub priority: i32,
}

/// Returns the histories of the series that count the attempt's steps, and of those that other
/// profiles read beside them, such as DeepSpeed's lines beside Trainer's progress bar.
pub fn find<'a>(
    resolved: &ResolvedAttempt<'a>,
    track: &Track,
    steps: &Range<f64>,
) -> Vec<PlacedHistory<'a>> {
    let attempt = resolved.attempt;
    let mut found = Vec::new();
    let mut add = |series: &'a StepSeries, (scale, offset): (f64, f64), is_counted: bool| {
        for history in &series.readings {
            // Without step numbers on either side, nothing says how many steps a line stands for.
            let is_per_own_step = series.numbered || history.kind.is_running_total();
            if is_per_own_step || track.numbered || !history.kind.is_per_step() {
                let steps_per_value = if is_per_own_step { scale } else { 1.0 };
                found.push(PlacedHistory { history, scale, offset, steps_per_value, is_counted });
            }
        }
    };
    for part in attempt.series_parts.iter().filter(|part| !part.series.readings.is_empty()) {
        if part.series.numbered {
            add(part.series, (1.0, 0.0), true);
        } else if let Some(numbering) = numbering_by_time(part.series, part.points, track, steps) {
            add(part.series, numbering, true);
        }
    }
    let period = resolved.start - MAX_DISORDER_SECS..attempt.end;
    for series in attempt.sources.iter().flat_map(|events| uncounted_series(events, &period)) {
        if let Some(numbering) = numbering_by_time(series, &series.points, track, steps) {
            add(series, numbering, false);
        }
    }
    found
}

/// Returns the step lines with readings that began in `period`, and that lost to another profile's.
fn uncounted_series<'a>(
    events: &'a SourceEvents<'a>,
    period: &Range<Time>,
) -> impl Iterator<Item = &'a StepSeries> + use<'a> {
    let digest = &*events.source.digest;
    let count_before = |at| digest.series.partition_point(|series| series.start() < Some(at));
    let first = count_before(period.start);
    digest.series[first..count_before(period.end).max(first)].iter().filter(move |series| {
        !series.readings.is_empty()
            && series.bar.is_none()
            && !series.weak
            && events.precedence.takes_part(events.profile(series.profile))
            && !events.precedence.counts_steps(series.lane(), digest)
    })
}

/// Returns the scale and the offset that put the first and the last of `points` at the track's steps
/// of their times. `None` if no step ran between them, as during an evaluation.
fn numbering_by_time(
    series: &StepSeries,
    points: &[StepPoint],
    track: &Track,
    steps: &Range<f64>,
) -> Option<(f64, f64)> {
    let on_track =
        |point: &StepPoint| (point.step as f64, track.step_at(point.at).unwrap_or(steps.start));
    let (own_end, end) = on_track(points.last()?);
    let (own_start, start) = match points {
        // All lines were flushed together, so they are taken to begin where the attempt does.
        [_] => (series.first_step as f64 - series.stride as f64, steps.start),
        _ => on_track(&points[0]),
    };
    let ratio = Some((end - start) / (own_end - own_start)).filter(|ratio| *ratio > 0.0)?;
    // Lines come every so many steps, and optimizer steps every so many batches.
    let scale = if ratio >= 1.0 { ratio.round() } else { ratio.recip().round().recip() };
    let offset = end - own_end * scale;
    let has_same_numbers =
        series.numbered && scale == 1.0 && offset.abs() <= track.stride.max(series.stride as f64);
    Some((scale, if has_same_numbers { 0.0 } else { offset }))
}

/// Returns the sizes that hold for the attempt with this index, one for each profile and kind.
///
/// Trainer shows its batch size only when training ends. So an attempt that declared none has those
/// of the job's last, if that is the same training on as many GPUs.
pub fn standing_sizes(account: &Account<'_>, index: usize) -> Vec<StandingSize> {
    let (resolved, last) = (&account.attempts[index], account.attempts.len() - 1);
    let gpus = |index: usize| account.gpu_counts[index].as_ref().map(|count| count.gpus);
    let own = declared_sizes(account, resolved);
    if own.is_empty() && index < last && resolved.rollback.is_some() && gpus(index) == gpus(last) {
        return declared_sizes(account, account.last_attempt());
    }
    own
}

fn declared_sizes(account: &Account<'_>, resolved: &ResolvedAttempt<'_>) -> Vec<StandingSize> {
    let Some(track) = &resolved.track else { return Vec::new() };
    let attempt = resolved.attempt;
    let job_start = account.lifetime().start() - MAX_DISORDER_SECS;
    // The last line before the first step is best. Buffering may have delayed it beyond that step.
    // Failing both, a size that an earlier attempt printed in the same log still holds.
    let rank = |size: &DeclaredSize| match size.at {
        at if at < attempt.start => (0, at),
        at if at > track.first.at => (1, -at),
        at => (2, at),
    };
    let mut best: Vec<(i32, DeclaredSize)> = Vec::new();
    for profile in attempt.sources.iter().flat_map(|events| events.profile_matches()) {
        let ProfileFlags { priority, fragment, ref family, .. } = *profile.traits;
        // Another framework's step need not be the one that is counted.
        let means_these_steps = track.numbered
            && attempt.step_profile_has(|counter| {
                fragment || counter.reads_event_files || counter.family == *family
            });
        let sizes = profile
            .declared_sizes
            .iter()
            .filter(|size| means_these_steps || !size.kind.is_per_step());
        for size in sizes.filter(|size| (job_start..=attempt.end).contains(&size.at)) {
            match best
                .iter_mut()
                .find(|(other, known)| (*other, known.kind) == (priority, size.kind))
            {
                Some((_, known)) if rank(size) >= rank(known) => *known = *size,
                Some(_) => {}
                None => best.push((priority, *size)),
            }
        }
    }
    let standing = |(priority, size): (i32, DeclaredSize)| StandingSize {
        kind: size.kind,
        value: size.value,
        priority,
    };
    best.into_iter().map(standing).collect()
}

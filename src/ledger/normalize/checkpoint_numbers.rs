//! Decides which numbers in the names of checkpoints are steps.
//!
//! The number in `checkpoint-500`, `epoch_3.pt` or `model_20260301.pt` may be a step, an epoch, a
//! count of optimizer updates or a date. It gives the event's step only if it, or a multiple of it,
//! fits the step lines around the event. A framework and a library beneath it may also give one
//! checkpoint two numbers, of which the framework's is the step.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::lookup::{MAX_DISORDER_SECS, MAX_PLAUSIBLE_STEP};
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{Digest, EventKind, LifecycleEvent, StepSeries};

/// A series whose first step line is at most this long after an event counts as begun by then.
const SAME_INSTANT_SECS: f64 = 1e-9;
/// How many stretches around an event are searched for the fastest pace, and how many points back
/// from the one after the event that search starts.
const PACE_STRETCHES: usize = 4;
const PACE_POINTS_BACK: usize = 3;
/// A stretch counts as at least this long, so that step lines with one timestamp have a finite
/// pace.
const MIN_STRETCH_SECS: f64 = 1e-3;
/// Caps the allowed mismatch, so that a step number that leaps cannot overflow the arithmetic.
const MAX_SLACK_STEPS: f64 = 1e6;

/// Sets the `step` of each event that has none, but has a number that fits the steps around it.
pub fn resolve(sources: &mut [Source], precedence: &ProfilePrecedence) {
    let all_series = numbered_series(sources, precedence);
    let mut resolved = Vec::new();
    // The step that each number has stood for, for a restore that no step line follows.
    let mut step_by_number = BTreeMap::new();
    for (source_index, Source { digest, .. }) in sources.iter().enumerate() {
        for (event_index, event) in digest.events.iter().enumerate() {
            if event.step.is_some() {
                continue;
            }
            let Some(number) = candidate_number(event, !all_series.is_empty()) else { continue };
            let step = step_for(number, event, digest, &all_series, precedence, &step_by_number);
            if let Some(step) = step {
                step_by_number.insert(number, step);
                resolved.push((source_index, event_index, step));
            }
        }
    }
    for (source_index, event_index, step) in resolved {
        Arc::make_mut(&mut sources[source_index].digest).events[event_index].step = Some(step);
    }
    for source in sources {
        for (event_index, step) in framework_steps(&source.digest, precedence) {
            Arc::make_mut(&mut source.digest).events[event_index].step = Some(step);
        }
    }
}

/// Returns the index of each checkpoint line in which a library counts steps differently from the
/// framework that called it, with the framework's step. These lines are of one checkpoint:
///
/// ```text
/// Saving model checkpoint to out/checkpoint-500
/// [Torch] Checkpoint global_step1000 is about to be saved!
/// ```
fn framework_steps(digest: &Digest, precedence: &ProfilePrecedence) -> Vec<(usize, u64)> {
    let mut renumbered = Vec::new();
    // The framework's latest start line, until the library starts that checkpoint too.
    let mut announced: Option<&LifecycleEvent> = None;
    // The library's number for the latest checkpoint, and the framework's.
    let mut numbers: Option<(u64, u64)> = None;
    for (index, event) in digest.events.iter().enumerate() {
        let profile = &digest.profiles[event.profile].traits;
        let is_start = event.kind == EventKind::SaveStart;
        if event.is_startup() {
            (announced, numbers) = (None, None);
        }
        let Some(number) = event.step else { continue };
        if !(is_start || event.kind == EventKind::SaveDone)
            || !precedence.accepts(&event.kind, profile)
        {
            continue;
        }
        if !profile.fragment {
            announced = is_start.then_some(event).or(announced);
            continue;
        }
        if is_start && let Some(start) = announced.take() {
            let no_step_between = start.previous_steps == event.previous_steps;
            numbers = start.step.filter(|_| no_step_between).map(|step| (number, step));
        }
        if let Some((_, step)) = numbers.filter(|(own, step)| *own == number && *step != number) {
            renumbered.push((index, step));
        }
    }
    renumbered
}

/// Returns the numbered series that count the job's steps, sorted by time. Each has a point.
fn numbered_series<'a>(
    sources: &'a [Source],
    precedence: &ProfilePrecedence,
) -> Vec<&'a StepSeries> {
    let mut all_series: Vec<&StepSeries> = Vec::new();
    for Source { digest, .. } in sources {
        all_series.extend(digest.series.iter().filter(|series| {
            series.numbered
                && !series.points.is_empty()
                && precedence.counts_steps(series.lane(), digest)
        }));
    }
    all_series.sort_by(|a, b| a.points[0].at.total_cmp(&b.points[0].at));
    all_series
}

/// Returns the number that may be the event's step: the one that its rule captured, or else the one
/// in its path. A path is weaker evidence, so it is used only where a step line can check it.
fn candidate_number(event: &LifecycleEvent, job_has_steps: bool) -> Option<u64> {
    let follows_step_line = !event.previous_steps.is_empty() && event.lanes_right_after.is_empty();
    let can_be_checked = job_has_steps && (event.kind == EventKind::Restore || follows_step_line);
    if event.step_hint.is_none() && can_be_checked {
        only_number_in_name(event.path.as_ref()?)
    } else {
        event.step_hint
    }
}

/// Returns the event's step, or else any number that may be its step, for a caller that checks it.
pub fn unchecked_number(event: &LifecycleEvent) -> Option<u64> {
    event.step.or(event.step_hint).or_else(|| only_number_in_name(event.path.as_ref()?))
}

/// Returns the number in the last part of a path, without its extension, if there is exactly one.
/// Several numbers are more likely a date.
fn only_number_in_name(path: &str) -> Option<u64> {
    let name = path.trim_end_matches('/').rsplit('/').next()?.split('.').next()?;
    let mut numbers = name.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let number: u64 = numbers.next()?.parse().ok()?;
    (number < MAX_PLAUSIBLE_STEP && numbers.next().is_none()).then_some(number)
}

/// Returns the step that `number` stands for in an event of `digest`, if it fits.
fn step_for(
    number: u64,
    event: &LifecycleEvent,
    digest: &Digest,
    all_series: &[&StepSeries],
    precedence: &ProfilePrecedence,
    step_by_number: &BTreeMap<u64, u64>,
) -> Option<u64> {
    if all_series.is_empty() {
        // A job with no step lines of any kind has nothing that could contradict the number.
        return precedence.step_profile().is_none().then_some(number);
    }
    if !event.timed && digest.series.is_empty() {
        // The event has no time and its file has no steps, so nothing shows what it should fit.
        return None;
    }
    if event.kind == EventKind::Restore {
        let next = all_series.partition_point(|series| {
            series.points[0].at < event.at - MAX_DISORDER_SECS * series.resolution
        });
        return match all_series.get(next) {
            Some(series) => fit_before_series(number, series),
            None => step_by_number.get(&number).copied(),
        };
    }
    let begun =
        all_series.partition_point(|series| series.points[0].at < event.at + SAME_INSTANT_SECS);
    let series = all_series[begun.saturating_sub(1)];
    match precedence.step_before(event, digest) {
        Some(previous) => end_of_epoch(number, previous, series)
            .or_else(|| fit(number, previous..=previous + series.stride, previous, 0)),
        None => fit_by_time(number, series, event),
    }
}

/// Returns the last step of an epoch, if `number` is that of the epoch and the epoch ends before
/// the step line after `previous` is due. Epochs may count from 0 or from 1.
fn end_of_epoch(number: u64, previous: u64, series: &StepSeries) -> Option<u64> {
    let length = series.epoch_numbering?.length.filter(|length| *length > series.stride)?;
    let epochs_done = previous.div_ceil(length);
    let end = epochs_done.checked_mul(length)?;
    let is_epoch = number < previous && (number..=number + 1).contains(&epochs_done);
    (is_epoch && end - previous < series.stride).then_some(end)
}

/// Fits a restore's number to the step that the series continued from.
fn fit_before_series(number: u64, series: &StepSeries) -> Option<u64> {
    let steps_done = series.first_step.saturating_sub(series.stride);
    let lowest = steps_done.saturating_sub(u64::from(series.bar.is_some()));
    fit(number, lowest..=series.first_step, steps_done, 0)
}

/// Fits the number of an event that came during the series, but on another stream than its steps.
fn fit_by_time(number: u64, series: &StepSeries, event: &LifecycleEvent) -> Option<u64> {
    let points = &series.points;
    let next = points.partition_point(|point| point.at <= event.at);
    let from = points[next.saturating_sub(1)];
    let to = points[next.min(points.len() - 1)];
    let share = if to.intervals > 1 && to.at > from.at {
        (event.at - from.at) / (to.at - from.at)
    } else {
        0.0
    };
    let expected = from.step + (share * (to.step - from.step) as f64) as u64;

    // Two streams agree only as well as their clocks, so allow for the steps that fit in between.
    let steps_per_sec = points
        .array_windows()
        .skip(next.saturating_sub(PACE_POINTS_BACK))
        .take(PACE_STRETCHES)
        .map(|[a, b]| (b.step - a.step) as f64 / (b.at - a.at).max(MIN_STRETCH_SECS))
        .fold(0.0, f64::max);
    let slack = 1 + (MAX_DISORDER_SECS * steps_per_sec).min(MAX_SLACK_STEPS) as u64;
    let plausible = expected.saturating_sub(slack)..=expected + series.stride + slack;
    fit(number, plausible, expected, slack)
}

/// Returns `number` if it is a plausible step, or else its multiple that lies within `slack` steps
/// of `expected`. A multiple fits where the number counts epochs or optimizer updates.
fn fit(number: u64, plausible: RangeInclusive<u64>, expected: u64, slack: u64) -> Option<u64> {
    if plausible.contains(&number) {
        return Some(number);
    }
    let nearest_multiple = (expected + number / 2).checked_div(number)? * number;
    (nearest_multiple > 0 && nearest_multiple.abs_diff(expected) <= slack)
        .then_some(nearest_multiple)
}

//! Lists a job's captured values over time, such as its loss curve.
//!
//! A digest's sample has the time when its line arrived, and may have no step. This file gives each
//! sample a step, and the time when that step was really done.

use super::{Context, MAX_LISTED, finite_values};
use crate::ledger::attempts::track::Track;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::{self, ProfileMatch};
use crate::model::snapshot::detail::ValueSample;
use crate::util::statistics::median;
use crate::util::time::Time;

/// Lines that arrive closer together than this were flushed from one buffer.
const MAX_FLUSH_GAP_SECS: f64 = 0.02;
/// An interpolated step may be this many steps off. The logging interval is searched for within
/// that distance of the median gap between samples.
const INTERPOLATION_ERROR_STEPS: i32 = 2;
/// With a shorter logging interval, any step is within that error of a multiple.
const MIN_SNAP_INTERVAL_STEPS: f64 = 4.0;
/// Samples' steps are snapped (rounded to multiples of the logging interval) only if every move is
/// within both limits: this share of the interval, and this many steps. Otherwise the job does not
/// log at a fixed interval.
const MAX_SNAP_SHARE: f64 = 0.25;
const MAX_SNAP_STEPS: f64 = 3.0;

/// The samples that one profile took from one source.
#[derive(Default)]
struct SampleSeries<'a> {
    samples: Vec<&'a digest::Sample>,
    /// The step numbers on those lines are the job's steps.
    has_job_steps: bool,
}

pub fn list(context: &Context<'_>) -> Vec<ValueSample> {
    let attempts = 0..context.account.attempts.len();
    let mut samples: Vec<ValueSample> =
        attempts.flat_map(|index| in_attempt(context, index)).collect();
    if let Some(compacted) = context.account.compacted {
        let has_restarted = context.compacted_attempts > 0;
        let next_step =
            if has_restarted { samples.first().and_then(|first| first.step) } else { None };
        samples.splice(..0, before_cut(context, compacted.cut, next_step));
    }
    // Thinning counts from the end, so that the latest values are always kept.
    let stride = samples.len().div_ceil(MAX_LISTED);
    let last = samples.len().saturating_sub(1);
    let kept =
        samples.into_iter().enumerate().filter(|(index, _)| (last - index).is_multiple_of(stride));
    kept.map(|(_, sample)| sample).collect()
}

/// Returns the most informative series between two times. Replicas print the same values, so one
/// series stands for all of them.
fn best_series<'a>(
    sources: &[&'a SourceEvents<'a>],
    from: Time,
    until: Time,
) -> Option<SampleSeries<'a>> {
    let ranked = |events: &'a SourceEvents<'a>, profile: &'a ProfileMatch| {
        let samples: Vec<_> =
            profile.samples.iter().filter(|sample| (from..until).contains(&sample.at)).collect();
        let step_profile = events.precedence.step_profile();
        let is_step_profile = step_profile.is_some_and(|flags| flags.name == profile.traits.name);
        let has_loss =
            samples.iter().any(|sample| sample.values.iter().any(|(name, _)| &**name == "loss"));
        let rank = (!samples.is_empty(), has_loss, is_step_profile, samples.len());
        // A counter that starts again in each epoch is not the job's step.
        let has_job_steps = is_step_profile && !events.index.counts_within_epochs;
        (rank, SampleSeries { samples, has_job_steps })
    };
    let candidates = sources
        .iter()
        .flat_map(|events| events.profile_matches().map(move |profile| ranked(events, profile)));
    candidates.max_by_key(|(rank, _)| *rank).map(|(_, series)| series)
}

fn in_attempt(context: &Context<'_>, index: usize) -> Vec<ValueSample> {
    let account = context.account;
    let resolved = &account.attempts[index];
    let from = match account.compacted {
        Some(compacted) if index == 0 => compacted.cut,
        _ => resolved.attempt.start,
    };
    let next = account.attempts.get(index + 1);
    let until = next.map_or(*account.lifetime().end(), |next| next.attempt.start);
    let Some(series) = best_series(&resolved.attempt.sources, from, until) else {
        return Vec::new();
    };

    let track = resolved.track.as_ref();
    let is_numbered = track.is_some_and(|track| track.numbered);
    let mut samples: Vec<ValueSample> = Vec::new();
    for (sample, step) in series.samples.iter().zip(steps_of(&series, resolved)) {
        let at = track.zip(step).map_or(sample.at, |(track, step)| time_of_step(track, step));
        let shown_step = if is_numbered { step.map(|step| step.round() as u64) } else { None };
        let values = finite_values(&*sample.values);
        match samples.last_mut() {
            // Other ranks, and redraws of a progress bar, log the same step again.
            Some(last) if shown_step.is_some() && last.step == shown_step => {
                last.values.extend(values)
            }
            _ => samples.push(ValueSample {
                step: shown_step,
                timestamp: context.clock.timestamp(at),
                offset: context.offset(at),
                attempt: Some(context.attempt_number(index)),
                lost: step.is_some_and(|step| context.is_lost(index, step.round())),
                values,
            }),
        }
    }
    samples
}

/// Returns the step of each sample. Lines without a step number that were flushed together are
/// spread evenly over the steps since the line before them.
fn steps_of(series: &SampleSeries<'_>, attempt: &ResolvedAttempt<'_>) -> Vec<Option<f64>> {
    let mut steps = Vec::new();
    let mut previous = attempt.base_step().max(0.0);
    for batch in
        series.samples.chunk_by(|a, b| b.step.is_none() && b.at - a.at < MAX_FLUSH_GAP_SECS)
    {
        let reached = attempt.track.as_ref().and_then(|track| track.step_at(batch[0].at));
        for (index, sample) in batch.iter().enumerate() {
            let printed =
                if series.has_job_steps { sample.step.map(|step| step as f64) } else { None };
            let share = (index + 1) as f64 / batch.len() as f64;
            steps.push(printed.or(reached.map(|reached| previous + (reached - previous) * share)));
        }
        previous = steps.last().copied().flatten().unwrap_or(previous);
    }
    if series.samples.iter().all(|sample| sample.step.is_none()) {
        snap_to_logging_interval(&mut steps);
    }
    steps
}

/// Moves interpolated steps, such as 49, 101 and 150, to the multiples at which the job logs.
fn snap_to_logging_interval(steps: &mut [Option<f64>]) {
    let known: Vec<f64> = steps.iter().flatten().copied().collect();
    let gaps = known.array_windows().map(|[earlier, later]| (later - earlier, 1.0));
    let Some(gap) = median(gaps).filter(|gap| *gap >= MIN_SNAP_INTERVAL_STEPS) else { return };
    let snapped = |step: f64, interval: f64| (step / interval).round() * interval;
    let largest_move = |interval: f64| {
        known.iter().map(|step| (step - snapped(*step, interval)).abs()).fold(0.0, f64::max)
    };
    let best = (-INTERPOLATION_ERROR_STEPS..=INTERPOLATION_ERROR_STEPS)
        .map(|error| gap.round() + f64::from(error))
        .filter(|interval| *interval >= MIN_SNAP_INTERVAL_STEPS)
        .min_by(|a, b| largest_move(*a).total_cmp(&largest_move(*b)));
    if let Some(interval) = best
        && largest_move(interval) <= (MAX_SNAP_SHARE * interval).min(MAX_SNAP_STEPS)
    {
        steps.iter_mut().flatten().for_each(|step| *step = snapped(*step, interval));
    }
}

/// Returns when a step was done, which may be long before its line reached the log.
fn time_of_step(track: &Track, step: f64) -> Time {
    let index = track.stretches.partition_point(|stretch| stretch.to.step < step);
    track.stretches.get(index).map_or(track.last().at, |stretch| {
        let share = ((step - stretch.from.step) / stretch.steps()).clamp(0.0, 1.0);
        stretch.from.at + stretch.duration() * share
    })
}

/// Returns the samples from before the cut, which a source keeps for as long as it is written to.
///
/// Their attempts are gone, so a sample counts as lost if a later one has a lower step.
/// `next_step` is the step of the first sample after the cut.
fn before_cut(context: &Context<'_>, cut: Time, next_step: Option<u64>) -> Vec<ValueSample> {
    let account = context.account;
    let sources = &account.attempts[0].attempt.sources;
    let series = best_series(sources, *account.lifetime().start(), cut).unwrap_or_default();
    let mut lowest_later_step = next_step;
    let mut samples = Vec::new();
    for sample in series.samples.into_iter().rev() {
        let step = if series.has_job_steps { sample.step } else { None };
        samples.push(ValueSample {
            step,
            timestamp: context.clock.timestamp(sample.at),
            offset: context.offset(sample.at),
            attempt: None,
            lost: step.zip(lowest_later_step).is_some_and(|(step, later)| step > later),
            values: finite_values(&*sample.values),
        });
        lowest_later_step = step.into_iter().chain(lowest_later_step).min();
    }
    samples.reverse();
    samples
}

//! Takes the time, the work and the data wait of a job's steps from its account.

use super::blocks::Measured;
use super::coarse_clock;
use crate::ledger::attempts::track::{Stretch, Track, TrackPoint};
use crate::ledger::checkpoints::restore::Restored;
use crate::ledger::summary::clock::JobClock;
use crate::ledger::summary::efficiency::readings::{AttemptReadings, WorkUnit};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::pace_history::{Setup, StepRun};
use crate::model::digest::TimeBasis;
use crate::model::snapshot::Category;
use crate::util::statistics::median;
use crate::util::time::Time;

/// A late step line is a lone delay if no other is late within this many reporting intervals. More
/// frequent delays are part of the pace, as when every fourth step waits for a data loader.
const LONE_DELAY_INTERVALS: f64 = 8.0;
/// A progress bar whose first steps are this many times as fast as its median is skipping the batches
/// that it has trained on before. With no sign of a restore, that must be over within these seconds.
const FAST_FORWARD_FACTOR: f64 = 10.0;
const MAX_FAST_FORWARD_SECS: f64 = 600.0;
/// A step line within this time of a cut is the first that compaction kept, and not its attempt's first.
const AT_CUT_SECS: f64 = 1e-3;
/// An interval with less than this share of the usual steps is a poor sample of the pace.
const MIN_INTERVAL_STRIDE_SHARE: f64 = 0.05;
/// A shorter pause is rounding.
const MIN_PAUSE_SECS: f64 = 1e-3;

/// One attempt's steps since the cut.
pub struct AttemptSteps {
    pub setup: Setup,
    /// In order.
    pub measured: Vec<Measured>,
    /// One tick of the clock, in seconds.
    pub resolution: f64,
}

/// A job's steps since the cut.
#[derive(Default)]
pub struct JobSteps {
    /// In order.
    pub attempts: Vec<AttemptSteps>,
    /// The attempts whose steps cannot be compared with any others, by their indexes.
    pub incomparable_attempts: Vec<usize>,
}

pub fn by_attempt(account: &Account<'_>) -> JobSteps {
    let is_uneven = are_steps_uneven(account);
    let basis = JobClock::for_account(account).basis;
    let mut steps = JobSteps::default();
    let mut stage = stage_at_cut(account);
    for (index, attempt) in account.attempts.iter().enumerate() {
        let own_stage = stage;
        stage += usize::from(attempt.attempt.ends_stage);
        let Some(track) = &attempt.track else { continue };
        let readings = AttemptReadings::new(account, index);
        let work_unit = readings.work_unit();
        // A count of samples does not show that the responses have grown longer.
        let shows_size = work_unit.is_some_and(|unit| unit != WorkUnit::Samples);
        if !has_measured_times(attempt, track, basis) || (is_uneven && !shows_size) {
            steps.incomparable_attempts.push(index);
            continue;
        }
        let setup = Setup {
            stage: own_stage,
            gpus: account.gpu_counts[index].as_ref().map(|count| count.gpus.ceil() as u32),
            is_numbered: track.numbered,
            work_unit: work_unit.map(|unit| unit_name(unit).to_owned()),
            is_work_from_rate: readings.is_work_from_rate,
            total_steps: track.total_steps,
        };
        let measured = comparable(account, index, track, &readings);
        steps.attempts.push(AttemptSteps { setup, measured, resolution: track.resolution });
    }
    steps
}

/// Returns every run of steps since the cut whose time was measured, with its clock's resolution.
pub fn all(account: &Account<'_>) -> Vec<(Measured, f64)> {
    let basis = JobClock::for_account(account).basis;
    let mut runs = Vec::new();
    for (index, attempt) in account.attempts.iter().enumerate() {
        let Some(track) =
            attempt.track.as_ref().filter(|track| has_measured_times(attempt, track, basis))
        else {
            continue;
        };
        let readings = AttemptReadings::new(account, index);
        let measure = |stretch| (measure(account, index, stretch, &readings), track.resolution);
        runs.extend(track.stretches.iter().map(measure));
    }
    runs
}

pub fn stage_at_cut(account: &Account<'_>) -> usize {
    let history = account.compacted.and_then(|compacted| compacted.pace_history.as_ref());
    history.map_or(0, |history| history.stage)
}

/// The names are stored, so they must not change.
fn unit_name(unit: WorkUnit) -> &'static str {
    match unit {
        WorkUnit::Tokens => "tokens",
        WorkUnit::Samples => "samples",
        WorkUnit::Flops => "flops",
    }
}

/// Whether the job's steps differ by nature, as trials, rollouts and steps that grow on a schedule do.
fn are_steps_uneven(account: &Account<'_>) -> bool {
    let mut profiles = account.sources().into_iter().flat_map(|events| events.profile_matches());
    account.profiles.iter().any(|profile| profile.uneven_steps)
        || profiles.any(|matched| {
            matched.identified && (matched.has_rollouts || matched.has_growing_steps)
        })
}

/// In a log with no timestamps, the step lines within an epoch may only have been given the mean step
/// time of the epoch before.
fn has_measured_times(attempt: &ResolvedAttempt<'_>, track: &Track, basis: TimeBasis) -> bool {
    let mut profiles = attempt.attempt.sources.iter().flat_map(|events| events.profile_matches());
    let is_timed_by_epochs = basis == TimeBasis::Elapsed
        && track.epoch_length.is_some()
        && !is_bar(attempt)
        && profiles.any(|matched| matched.values.contains_key("epoch_duration_seconds"));
    track.timed && !track.interpolated && !is_timed_by_epochs
}

fn is_bar(attempt: &ResolvedAttempt<'_>) -> bool {
    attempt.attempt.series_parts.iter().any(|part| part.series.bar.is_some())
}

/// Returns the attempt's steps that show its pace, with lone delays removed.
fn comparable(
    account: &Account<'_>,
    index: usize,
    track: &Track,
    readings: &AttemptReadings<'_>,
) -> Vec<Measured> {
    let attempt = &account.attempts[index];
    let is_cut = account.compacted.is_some_and(|job| track.first.at - job.cut < AT_CUT_SECS);
    let profile = attempt.attempt.sources[0].precedence.step_profile();
    let warmup_steps = profile.map_or(0.0, |profile| profile.warmup_steps.into());
    // A resumed progress bar may also run through the steps that its checkpoint already holds.
    let first_step = if is_cut { f64::MIN } else { attempt.base_step() + warmup_steps };
    // Steps whose loss is NaN may be skipped, and so be faster.
    let diverged_at = attempt.diverged_at().unwrap_or(f64::MAX);
    let first_steps = if is_cut { None } else { steps_of_first_line(attempt, track) };
    let stretches = coarse_clock::corrected_stretches(track);
    let mut measured: Vec<Measured> = (first_steps.iter().chain(&stretches))
        .filter(|stretch| stretch.to.step > first_step && stretch.from.at < diverged_at)
        .map(|stretch| measure(account, index, stretch, readings))
        .collect();
    if is_bar(attempt) && !is_cut {
        drop_fast_forward(&mut measured, attempt);
    }
    fill_in_work(&mut measured, readings);
    remove_lone_delays(&mut measured, attempt);
    level_paused_intervals(&mut measured);
    if !is_bar(attempt) {
        // Such intervals come from step lines at both the end of an epoch and the start of the next.
        let is_full = |run: &StepRun| run.steps >= MIN_INTERVAL_STRIDE_SHARE * track.stride;
        measured.retain(|part| is_full(&part.run));
    }
    measured
}

/// Returns the steps up to the attempt's first step line, which the ledger has credited at the pace
/// of those after it.
fn steps_of_first_line(attempt: &ResolvedAttempt<'_>, track: &Track) -> Option<Stretch> {
    let mut segments = attempt.timeline.segments.iter();
    let first = segments.find(|segment| segment.category == Category::Productive)?;
    let stretch = Stretch::single(TrackPoint { step: first.steps.0, at: first.start }, track.first);
    (stretch.duration() > 0.0 && (1.0..=track.stride).contains(&stretch.steps())).then_some(stretch)
}

/// Returns a stretch's steps, with their number as their work.
fn measure(
    account: &Account<'_>,
    attempt: usize,
    stretch: &Stretch,
    readings: &AttemptReadings<'_>,
) -> Measured {
    let (start, end) = (stretch.from.at, stretch.to.at);
    let mut run = StepRun {
        start,
        end,
        from_step: stretch.from.step,
        to_step: stretch.to.step,
        steps: stretch.steps(),
        intervals: stretch.intervals,
        work: stretch.steps(),
        ..StepRun::default()
    };
    let later = &account.timeline[account.timeline.partition_point(|part| part.end <= start)..];
    for segment in later.iter().take_while(|segment| segment.start < end) {
        let seconds = segment.end.min(end) - segment.start.max(start);
        if matches!(segment.category, Category::Productive | Category::LostWork) {
            run.seconds += seconds;
        }
        if segment.category == Category::Productive {
            run.kept_secs += seconds;
        }
    }
    if let Some(wait) = readings.data_wait_per_step(start..end) {
        run.data_wait.add(wait * run.steps, run.steps);
    }
    Measured { run, spread: stretch.spread, attempt }
}

fn drop_fast_forward(measured: &mut Vec<Measured>, attempt: &ResolvedAttempt<'_>) {
    let runs = || measured.iter().map(|part| &part.run);
    let usual = median(runs().map(|run| (run.step_time(), run.seconds))).unwrap_or(0.0);
    let is_fast = |run: &StepRun| FAST_FORWARD_FACTOR * run.step_time() < usual;
    // The very first steps may be slow, because the data loader starts in them.
    let (mut count, mut seconds, mut slow_steps, mut fast_steps) = (0, 0.0, 0.0, 0.0);
    let has_restored = attempt.restored.as_ref().is_some_and(Restored::is_from_checkpoint);
    for (index, run) in runs().enumerate() {
        seconds += run.seconds;
        *(if is_fast(run) { &mut fast_steps } else { &mut slow_steps }) += run.steps;
        if seconds > MAX_FAST_FORWARD_SECS && !has_restored {
            break;
        }
        if is_fast(run) && fast_steps > FAST_FORWARD_FACTOR * slow_steps {
            count = index + 1;
        }
    }
    measured.drain(..count);
}

/// Sets each run's work. One that has no reading is taken to have the steps of the one before it, or
/// else of the first that has.
fn fill_in_work(measured: &mut [Measured], readings: &AttemptReadings<'_>) {
    let per_step = |run: &StepRun| {
        readings.work_per_step(run.start..run.end).filter(|work| work.is_normal() && *work > 0.0)
    };
    let Some(mut latest) = measured.iter().find_map(|part| per_step(&part.run)) else { return };
    for Measured { run, .. } in measured {
        latest = per_step(run).unwrap_or(latest);
        run.work = latest * run.steps;
    }
}

/// Gives each interval that holds a lone delay the pace of its slower neighbour. The ledger counts
/// such delays as work if they recur.
fn remove_lone_delays(measured: &mut [Measured], attempt: &ResolvedAttempt<'_>) {
    let mut late_starts =
        attempt.timeline.slow_intervals.iter().map(|slow| slow.stretch.from.step).peekable();
    // The index of each late run, and the reporting intervals before it.
    let mut late: Vec<(usize, f64)> = Vec::new();
    let mut position = 0.0;
    for (index, Measured { run, .. }) in measured.iter().enumerate() {
        while late_starts.next_if(|step| *step < run.from_step).is_some() {}
        if late_starts.next_if_eq(&run.from_step).is_some() {
            late.push((index, position));
        }
        position += run.intervals;
    }
    for (rank, &(index, position)) in late.iter().enumerate() {
        let is_near = |other: usize| {
            late.get(other).is_some_and(|(_, at)| (at - position).abs() <= LONE_DELAY_INTERVALS)
        };
        let neighbours = [index.wrapping_sub(1), index + 1].map(|other| measured.get(other));
        let slower = neighbours.iter().flatten().map(|other| other.run.pace()).reduce(f64::max);
        if let Some(pace) = slower.filter(|_| !is_near(rank.wrapping_sub(1)) && !is_near(rank + 1))
        {
            let run = &mut measured[index].run;
            *run = run.at_pace(pace.min(run.pace()));
        }
    }
}

/// Keeps the pace of each interval that holds a pause or a stall between those of its neighbours. The
/// ledger has divided its time by the usual step time, so it is no measurement of that.
fn level_paused_intervals(measured: &mut [Measured]) {
    for index in 1..measured.len().saturating_sub(1) {
        let [before, after] = [index - 1, index + 1].map(|other| measured[other].run.pace());
        let run = &mut measured[index].run;
        if run.intervals == 1.0 && run.end - run.start - run.seconds >= MIN_PAUSE_SECS {
            *run = run.at_pace(run.pace().max(before.min(after)).min(before.max(after)));
        }
    }
}

/// Returns the productive seconds before `until` of the attempts with these indexes, which are sorted.
pub fn productive_secs(account: &Account<'_>, attempts: &[usize], until: Time) -> f64 {
    let segments = account.timeline.iter().filter(|segment| {
        segment.category == Category::Productive && attempts.binary_search(&segment.attempt).is_ok()
    });
    segments.map(|segment| (segment.end.min(until) - segment.start).max(0.0)).sum()
}

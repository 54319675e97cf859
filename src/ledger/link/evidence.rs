//! Compares the event files of one process with a log, by their times, losses and steps.

use std::ops::Range;

use super::outline::{LoggedAttempt, Losses, Outline};
use super::runs::RunProcess;
use crate::ledger::attempts::track::Track;
use crate::ledger::event_files::steps::{CLOCK_TOLERANCE_SECS, Steps};
use crate::ledger::event_files::zone::MAX_ZONE_SECS;
use crate::model::digest::{Digest, TimeBasis};
use crate::model::event_file::MAX_FLUSH_DELAY_SECS;
use crate::util::statistics::median;
use crate::util::time::{Time, round_to_zone_unit};

/// Fewer steps than this agree by chance too easily.
const MIN_COMPARED_STEPS: usize = 3;
/// How many losses are compared, at most.
const MAX_COMPARED_LOSSES: usize = 32;
/// A log may print the mean of the losses that an event file has one by one. The two then differ
/// by less than this factor on most steps.
const MAX_SIMILAR_LOSS_FACTOR: f64 = 1.1;
/// The relative error of a loss that an event file holds in single precision.
const STORED_LOSS_ERROR: f64 = 2e-7;
/// Two sources of one process begin and end within this many reporting intervals of each other.
const MAX_DISTANCE_INTERVALS: f64 = 2.0;
/// The clock of a bar leaves out the time between epochs, which is less than this share of it.
const MAX_UNSHOWN_TIME_SHARE: f64 = 1.0;
/// If a smaller share of the step lines has a time of its own, they arrived in batches.
const MIN_TIMED_SHARE: f64 = 0.5;
/// A log that prints no steps may be silent for this long before its process opens an event file.
const MAX_SILENT_STARTUP_SECS: f64 = 1800.0;

/// What shows that a log and event files are of one process, from weaker to stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    /// They only do not contradict each other.
    Possible,
    Times,
    Losses,
    TimesAndLosses,
}

#[derive(Clone, Copy)]
pub struct Evidence {
    pub agreement: Agreement,
    /// Two jobs of a sweep could agree as well, so the paths must tie the two together too.
    pub needs_paths: bool,
    /// Both begin at the same step. A restart may repeat the very losses of the attempt before it.
    pub begin_alike: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Same,
    /// Only for losses: they are close, but not equal.
    Similar,
    Unknown,
    Different,
}

/// Returns each attempt of the log that the process may be, with the evidence. A log with no steps
/// counts as one attempt.
pub fn compare(log: &Outline, process: &RunProcess) -> Vec<(usize, Evidence)> {
    if log.attempts.is_empty() {
        let evidence =
            Evidence { agreement: Agreement::Possible, needs_paths: true, begin_alike: false };
        let may_fit = !process.series.is_empty() && may_be_concurrent(log, process);
        return Vec::from_iter(may_fit.then_some((0, evidence)));
    }
    let best = |attempt: &LoggedAttempt| {
        let all =
            process.series.iter().filter_map(|file| compare_attempt(log, attempt, process, file));
        all.max_by_key(|evidence| (evidence.agreement, evidence.begin_alike))
    };
    log.attempts
        .iter()
        .enumerate()
        .filter_map(|(index, attempt)| Some((index, best(attempt)?)))
        .collect()
}

fn compare_attempt(
    log: &Outline,
    attempt: &LoggedAttempt,
    process: &RunProcess,
    file: &Steps,
) -> Option<Evidence> {
    use Comparison::{Different, Same, Similar, Unknown};
    let times = compare_times(log, attempt, process, file);
    // A rerun with the same seed has the same losses at other times. The agent only guesses the
    // times of the lines that were in a log when it found it.
    if times == Different && log.basis != TimeBasis::Reading {
        return None;
    }
    if outlives(log, attempt, file) {
        return None;
    }
    let losses = match compare_losses(&attempt.losses, &process.losses) {
        Similar | Different if attempt.counts_batches => Unknown,
        losses => losses,
    };
    let (agreement, needs_paths) = match (times, losses) {
        (Same, Same) => (Agreement::TimesAndLosses, false),
        (_, Same) => (Agreement::Losses, false),
        (Same, Similar | Unknown) => (Agreement::Times, losses == Similar),
        (Unknown, Unknown) if steps_allow(attempt, file) => (Agreement::Possible, true),
        _ => return None,
    };
    Some(Evidence { agreement, needs_paths, begin_alike: begin_alike(&attempt.steps, file) })
}

/// Whether the file's steps began before the attempt's process stopped, and went on after that.
fn outlives(log: &Outline, attempt: &LoggedAttempt, file: &Steps) -> bool {
    let zone_secs = match log.basis {
        _ if !log.is_dated() || log.has_guessed_date => None,
        TimeBasis::Framework => {
            (attempt.steps.clock_offset(file)).map(|offset| round_to_zone_unit(offset.secs))
        }
        _ => Some(0.0),
    };
    attempt.stopped_at.zip(zone_secs).is_some_and(|(at, zone_secs)| {
        let at = at + zone_secs;
        file.track.first.at < at && file.last().at > at + tolerance_secs(&attempt.steps, file)
    })
}

fn begin_alike(logged: &Steps, file: &Steps) -> bool {
    (logged.track.first_step - file.track.first_step).abs() <= max_distance_steps(logged, file)
}

fn max_distance_steps(logged: &Steps, file: &Steps) -> f64 {
    MAX_DISTANCE_INTERVALS * logged.track.stride.max(file.track.stride)
}

/// Whether the process may have run while the log was being written.
fn may_be_concurrent(log: &Outline, process: &RunProcess) -> bool {
    let zone_secs = if log.basis == TimeBasis::Framework { MAX_ZONE_SECS } else { 0.0 };
    let slack_secs = MAX_SILENT_STARTUP_SECS + zone_secs;
    !log.is_dated()
        || log.has_guessed_date
        || (process.opened_at < log.end + slack_secs
            && process.last_record_at > log.start - MAX_FLUSH_DELAY_SECS - zone_secs)
}

/// Returns a period that any process of this log overlaps.
pub fn widest_period(log: &Digest) -> Range<Time> {
    let Some((first, last)) = log.span.filter(|_| log.is_dated() && log.date_guess.is_none())
    else {
        return f64::MIN..f64::MAX;
    };
    let zone_secs = if log.basis == TimeBasis::Framework { MAX_ZONE_SECS } else { 0.0 };
    let slack_secs = MAX_SILENT_STARTUP_SECS + zone_secs;
    // Lines that were in a log when the agent found it may be far older than their times.
    let start = if log.basis == TimeBasis::Reading { f64::MIN } else { first - slack_secs };
    start..log.writers.iter().map(|life| life.until()).fold(last, f64::max) + slack_secs
}

fn compare_times(
    log: &Outline,
    attempt: &LoggedAttempt,
    process: &RunProcess,
    file: &Steps,
) -> Comparison {
    if !may_be_concurrent(log, process) {
        return Comparison::Different;
    }
    let (logged, track) = (&attempt.steps, &attempt.steps.track);
    // A bar that arrives late is placed by its own clock. That may confirm a match, but is too rough
    // to rule one out.
    let is_late = is_buffered(track);
    if !log.is_dated() || !track.timed || (is_late && track.bar_appeared.is_none()) {
        return Comparison::Unknown;
    }
    // The log's own timestamps may be in any zone.
    let error_secs = |offset: f64| match log.basis {
        TimeBasis::Framework => (offset - round_to_zone_unit(offset)).abs(),
        _ => offset.abs(),
    };
    let has_enough_steps = track.step_lines.min(file.track.step_lines) >= MIN_COMPARED_STEPS as u64;
    let offset = logged.clock_offset(file).filter(|offset| offset.is_constant && has_enough_steps);
    if offset.is_some_and(|offset| error_secs(offset.secs) <= offset.tolerance_secs) {
        return Comparison::Same;
    }
    // The two may count different things, such as batches and epochs, and still run together.
    let may_count_otherwise = !has_enough_steps || !track.numbered || attempt.counts_batches;
    let offsets = [file.track.first.at - track.first.at, file.last().at - logged.last().at];
    let share_an_end =
        offsets.into_iter().any(|offset| error_secs(offset) <= tolerance_secs(logged, file));
    if is_late || (may_count_otherwise && share_an_end) {
        Comparison::Unknown
    } else {
        Comparison::Different
    }
}

/// Whether the step lines' times are those of flushes, and not of steps.
fn is_buffered(track: &Track) -> bool {
    let timed_lines = 1.0 + track.stretches.iter().map(|stretch| stretch.intervals).sum::<f64>();
    track.is_buffered()
        || track.interpolated
        || track.lag > CLOCK_TOLERANCE_SECS
        || timed_lines < MIN_TIMED_SHARE * track.step_lines as f64
}

fn tolerance_secs(logged: &Steps, file: &Steps) -> f64 {
    // One step line shows no interval, and may have come at any time of the other's.
    let interval_secs = |steps: &Steps, other: &Steps| match steps.track.step_lines {
        0 | 1 => duration_secs(other),
        _ => steps.interval_secs(),
    };
    let longest = interval_secs(logged, file).max(interval_secs(file, logged));
    CLOCK_TOLERANCE_SECS + MAX_DISTANCE_INTERVALS * longest
}

fn duration_secs(steps: &Steps) -> f64 {
    steps.last().at - steps.track.first.at
}

/// Whether the two begin alike, and end as near to each other as buffers allow.
fn steps_allow(attempt: &LoggedAttempt, file: &Steps) -> bool {
    let (logged, track) = (&attempt.steps, &attempt.steps.track);
    let has_stride = track.step_lines > 1 && file.track.step_lines > 1;
    let shows_start = track.numbered || track.epochs.is_some();
    if has_stride && shows_start && track.starts_from_scratch() != file.track.starts_from_scratch()
    {
        return false;
    }
    let unflushed_secs = if attempt.is_finished { 0.0 } else { MAX_FLUSH_DELAY_SECS };
    if attempt.counts_batches {
        // Only the time that the steps took is sure to mean the same in both.
        let shortfall = duration_secs(logged) - duration_secs(file);
        let tolerance = tolerance_secs(logged, file);
        let unshown_secs = MAX_UNSHOWN_TIME_SHARE * duration_secs(logged);
        let allowed = -tolerance - unshown_secs..=tolerance + unflushed_secs;
        return !track.timed || allowed.contains(&shortfall);
    }
    let reach = max_distance_steps(logged, file);
    let shortfall = logged.last().step - file.last().step;
    let is_file_short = (shortfall - reach) * file.step_secs() > unflushed_secs;
    let is_log_short = attempt.is_finished && -shortfall > reach;
    !track.numbered || (begin_alike(logged, file) && !is_file_short && !is_log_short)
}

/// One of the two may count its steps from 0, and the other from 1.
fn compare_losses(logged: &Losses, stored: &Losses) -> Comparison {
    let mut verdict = Comparison::Unknown;
    for shift in [0, -1, 1] {
        let pair = |(step, loss): (&u64, &f64)| {
            Some((*loss, *stored.get(&step.checked_add_signed(shift)?)?))
        };
        let pairs: Vec<(f64, f64)> =
            logged.iter().filter_map(pair).take(MAX_COMPARED_LOSSES).collect();
        if pairs.len() < MIN_COMPARED_STEPS {
            continue;
        }
        let decimals = pairs.iter().map(|(logged, _)| decimals(*logged)).max().unwrap_or(0);
        let rounding = 0.5 * 10_f64.powi(-decimals);
        let is_equal = |(logged, stored): &(f64, f64)| {
            (logged - stored).abs() <= rounding + STORED_LOSS_ERROR * stored.abs()
        };
        if pairs.iter().all(is_equal) {
            // A loss that never changes, such as 0, is no fingerprint.
            let changes = pairs.array_windows().filter(|[one, next]| one.0 != next.0).count();
            return if changes + 1 >= MIN_COMPARED_STEPS {
                Comparison::Same
            } else {
                Comparison::Unknown
            };
        }
        if verdict == Comparison::Unknown {
            let ratio = median(pairs.iter().map(|(logged, stored)| (logged / stored, 1.0)));
            let similar = MAX_SIMILAR_LOSS_FACTOR.recip()..=MAX_SIMILAR_LOSS_FACTOR;
            let is_similar = ratio.is_some_and(|ratio| similar.contains(&ratio));
            verdict = if is_similar { Comparison::Similar } else { Comparison::Different };
        }
    }
    verdict
}

/// Returns how many digits after the point a number was printed with, less any zeros at the end.
fn decimals(number: f64) -> i32 {
    number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32)
}

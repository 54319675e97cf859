//! Finds the parts of event files that each part of a log shows too.
//!
//! A log with dates is paired by time, once its time zone is known. Any other is paired by its
//! steps, from the end, because an overwritten log has only the last attempts.

use super::log::{Log, LogPart};
use super::process::FilePart;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::model::digest::{EventKind, TimeBasis, WriterLife};
use crate::util::time::Time;

/// How many parts of event files are tried for one part of a log. The limit keeps a job with
/// thousands of restarts linear.
pub const MAX_PARTS_TRIED: usize = 64;
/// Two sources of one process begin within this many reporting intervals of each other.
const MAX_START_DISTANCE_INTERVALS: f64 = 2.0;

/// For each part of a log, the parts of event files that it shows, oldest first.
pub type Pairs<'a> = Vec<Vec<&'a FilePart>>;

/// `job_logs_steps` says that some log of the job has step lines.
pub fn pair<'a>(
    log: &Log<'_>,
    files: &'a [FilePart],
    zone_secs: f64,
    job_logs_steps: bool,
) -> Pairs<'a> {
    let mut pairs: Pairs<'a> = vec![Vec::new(); log.parts.len()];
    let digest = log.digest();
    // The agent dates the lines that were in a log when it found it, but only roughly.
    let goes_by_steps = match digest.basis {
        // A flush may come after the last record of its process.
        _ if log.all_steps().any(|steps| steps.track.is_buffered()) => true,
        TimeBasis::Reading => log.step_lines() > 0,
        basis => basis < TimeBasis::Reading && (log.step_lines() > 0 || !job_logs_steps),
    };
    if goes_by_steps {
        pair_by_steps(log, files, &mut pairs);
    }
    if digest.is_dated() {
        pair_by_time(log, files, zone_secs, &mut pairs);
    }
    pairs
}

fn pair_by_steps<'a>(log: &Log<'_>, mut files: &'a [FilePart], pairs: &mut Pairs<'a>) {
    let (is_dated, has_steps) = (log.digest().is_dated(), log.step_lines() > 0);
    for (index, part) in log.parts.iter().enumerate().rev() {
        if is_dated {
            if part.numbered_steps().is_none() {
                continue;
            }
            files = &files[..files.partition_point(|file| file.start <= part.end)];
        }
        let newest_first = files.iter().enumerate().rev().take(MAX_PARTS_TRIED);
        let fitting = newest_first.filter_map(|(position, file)| {
            Some((position, distance_in_steps(part, file, has_steps, index == 0)?))
        });
        if let Some((position, _)) = fitting.min_by(|(_, a), (_, b)| a.total_cmp(b)) {
            pairs[index].push(&files[position]);
            files = &files[..position];
        }
    }
}

/// Returns how far the last steps of two parts are apart, in the reporting intervals of the
/// sparser, or `None` if they cannot be of one process. The first part of a log `may_lack_start`.
fn distance_in_steps(
    part: &LogPart<'_>,
    file: &FilePart,
    log_has_steps: bool,
    may_lack_start: bool,
) -> Option<f64> {
    let Some(in_file) = file.steps.as_ref().map(|steps| &steps.track) else {
        return part.steps.is_none().then_some(0.0);
    };
    let Some(logged) = part.numbered_steps().map(|steps| &steps.track) else {
        let reach = MAX_START_DISTANCE_INTERVALS * in_file.stride;
        let fits = match part.restore().map(|restore| restore.step.or(restore.step_hint)) {
            Some(Some(step)) => (in_file.first_step - step as f64).abs() <= reach,
            Some(None) => !in_file.starts_from_scratch(),
            None => part.steps.is_some() || !log_has_steps,
        };
        // A restore's number may count something else, and then only the order is left.
        return if fits { Some(0.0) } else { (!log_has_steps).then_some(1.0) };
    };
    let interval = logged.stride.max(in_file.stride);
    let lead = (logged.first_step - in_file.first_step) / interval;
    let starts_inside = may_lack_start && lead > 0.0 && logged.first_step <= in_file.last().step;
    (lead.abs() <= MAX_START_DISTANCE_INTERVALS || starts_inside)
        .then(|| ((logged.last().step - in_file.last().step).abs() / interval).floor())
}

/// Gives each part of event files that is not yet paired to the part of the log that was running.
fn pair_by_time<'a>(log: &Log<'_>, files: &'a [FilePart], zone_secs: f64, pairs: &mut Pairs<'a>) {
    let paired: Vec<(usize, usize)> =
        pairs.iter().flatten().map(|file| (file.process, file.series)).collect();
    let (first_line_at, last_line_at) = log.events.span;
    let written_until = log.digest().writers.iter().map(WriterLife::until).fold(f64::MIN, f64::max);
    let is_only_output = log.events.events.iter().all(|event| event.kind == EventKind::End)
        && log.events.series.is_empty();
    let mut first = files.partition_point(|file| file.end < first_line_at + zone_secs);
    // A process whose buffer is flushed at exit prints its first line after its last record.
    if is_only_output && files.get(first).is_none_or(|file| file.start > last_line_at + zone_secs) {
        first = first.saturating_sub(1);
    }
    for file in &files[first..] {
        let on_log_clock = |at: Time| at - zone_secs;
        let first_step_at = file.steps.as_ref().map_or(file.start, |steps| steps.track.first.at);
        let begun = log
            .parts
            .partition_point(|part| part.start <= on_log_clock(first_step_at) + MAX_DISORDER_SECS);
        let index = begun.saturating_sub(1);
        let part = &log.parts[index];
        let is_after_last_line = on_log_clock(file.start) > last_line_at + MAX_DISORDER_SECS;
        // A log that is silent since its start-up shows the one process that then began to train.
        let awaits_steps = part.steps.is_none()
            && !log.digest().has_exited()
            && part.events.last().is_none_or(|event| event.is_startup())
            && (pairs[index].last()).is_none_or(|earlier| on_log_clock(earlier.end) < last_line_at);
        // A log that has no steps is also that of every process that ran while it had a writer.
        let is_by_writer = part.steps.is_none() && on_log_clock(file.start) <= written_until;
        if is_after_last_line && !awaits_steps && !is_by_writer {
            break;
        }
        if paired.binary_search(&(file.process, file.series)).is_err() {
            pairs[index].push(file);
        }
    }
    pairs.iter_mut().for_each(|files| files.sort_by_key(|file| (file.process, file.series)));
}

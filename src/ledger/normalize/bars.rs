//! Separates the progress bar that counts training steps from other bars that look the same:
//!
//! ```text
//!  50%|#####     | 500/1000 [08:20<08:20,  1.00it/s]     training
//!  50%|#####     | 20/40 [00:02<00:02, 10.00it/s]        an evaluation, or loading data
//! ```
//!
//! Mostly only the total tells them apart, so this module looks for the totals of the training bars.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lookup::{Intervals, between};
use super::source_events::SourceEvents;
use crate::ledger::Source;
use crate::model::digest::{EventKind, StepSeries, TimeBasis};
use crate::model::event::Reason;
use crate::util::time::Time;

/// Step lines that go on for more than this many times a bar's duration do not belong to that bar.
/// The bar then measures something shorter than the training, such as an evaluation.
const MAX_LINES_TO_BAR_DURATION: f64 = 3.0;
/// A bar's step lines may start this long after it was last drawn, since stdout may be buffered.
const MAX_LINES_AFTER_BAR_SECS: f64 = 2.0;
/// A new bar flushes stdout, so step lines that end within this time of its start were printed
/// before it.
const FLUSH_ON_NEW_BAR_SECS: f64 = 0.5;

/// How many events on each side of a bar are searched for an end of training. Only a final
/// checkpoint and evaluation lie between the two, and the limit keeps the ledger linear.
const MAX_EVENTS_SEARCHED: usize = 32;
/// A bar is out of date if there are more step lines than this for each step that it shows. Some
/// trainers print two lines for a step.
const MAX_LINES_PER_BAR_STEP: u64 = 2;
/// A bar with fewer frames than step lines is out of date only if at least this many of the lines,
/// and this share of them, follow its last frame. With fewer, the bar is nearly right.
const MIN_LINES_AFTER_STALE_BAR: f64 = 3.0;
const MIN_SHARE_AFTER_STALE_BAR: f64 = 0.1;
/// An unfinished bar is out of date if training ran for this many times as long as the bar shows,
/// and for this much longer. Less may be the last evaluation and checkpoint of an early stop.
const MIN_RUNTIME_TO_STALE_BAR: f64 = 2.0;
const MIN_RUNTIME_AFTER_STALE_BAR_SECS: f64 = 60.0;
/// A lone bar identifies a log only if it was drawn this often and ran for this long.
const MIN_LONE_BAR_FRAMES: u64 = 10;
const MIN_LONE_BAR_SECS: f64 = 10.0;

/// Attributes a workload that shows no steps otherwise to the profile that reads its progress bar.
///
/// Trainer draws its bar on stderr and prints its losses to stdout, which Python buffers. While it
/// runs, or after it was killed, the log may therefore hold nothing but an unfinished bar. A process
/// that finishes or raises an exception flushes stdout, so its lone bar is some other program's.
pub fn identify_by_lone_bar(sources: &mut [Source]) {
    if sources.iter().any(|source| source.digest.last_step_line_at().is_some()) {
        return;
    }
    for source in sources {
        let digest = &source.digest;
        let has_failure = |reason: Reason| {
            let mut failures = digest.events.iter().filter_map(|event| event.failure());
            failures.any(|failure| failure.reason == reason)
        };
        // A launcher that is preempted prints a traceback of its own, while it kills the job.
        let has_raised = has_failure(Reason::Exception) && !has_failure(Reason::Preempted);
        if digest.exited_cleanly || has_raised {
            continue;
        }
        let longest = (digest.series.iter())
            .filter(|series| bar_total(series).is_some())
            .max_by(|a, b| duration(a).total_cmp(&duration(b)));
        // A profile of lower priority, such as DeepSpeed's, is that of a library beneath the trainer.
        let identified = digest.profiles.iter().filter(|matched| matched.identified);
        let known_priority = identified.map(|matched| matched.traits.priority).max();
        if let Some(bar) = longest
            && known_priority < Some(digest.profiles[bar.profile].traits.priority)
            // A loop that draws a bar for each epoch has finished others with the same total.
            && !digest.series.iter().any(|other| bar_total(other) == bar_total(bar) && is_full(other))
            && bar.step_line_count() >= MIN_LONE_BAR_FRAMES
            && duration(bar) >= MIN_LONE_BAR_SECS
        {
            let profile = bar.profile;
            let matched = &mut Arc::make_mut(&mut source.digest).profiles[profile];
            matched.identified = true;
            matched.is_guess = true;
        }
    }
}

/// Drops every bar whose total is not a training total. Step lines, and bars with no total, stay.
///
/// A training total is one that the job declared, or that of a bar which step lines accompanied.
/// If there is neither, it is the total of the bar that ran longest.
pub fn keep_training_bars(sources: &mut [SourceEvents<'_>]) {
    let mut training_totals = BTreeSet::new();
    for source in sources.iter() {
        add_confirmed_totals(source, &mut training_totals);
    }
    if training_totals.is_empty() {
        training_totals.extend(total_of_longest_bar(sources));
    }
    for source in sources {
        let mut series = std::mem::take(&mut source.series);
        let is_stale = has_stale_bar(&series, source);
        series.retain(|series| {
            bar_total(series).is_none_or(|total| {
                training_totals.contains(&total) && !is_final_evaluation(series, source)
            })
        });
        if is_stale || is_bar_outlasted(&series, source) {
            let stale = series.extract_if(.., |series| bar_total(series).is_some());
            source.stale_bar_total = stale.last().and_then(bar_total);
        }
        // A capture with no timestamps may have overwritten the training bar's earlier frames.
        if source.source.digest.basis == TimeBasis::Elapsed
            && let Some(bar) = series.first().and_then(|first| first.bar)
        {
            source.span.0 = source.span.0.min(bar.appeared);
        }
        source.series = series;
    }
}

/// Whether the log kept only early frames of its bar, while step lines with no numbers went on.
/// Weights & Biases captures a terminal that way.
fn has_stale_bar(all_series: &[&StepSeries], source: &SourceEvents<'_>) -> bool {
    let (numbered, unnumbered): (Vec<&StepSeries>, Vec<&StepSeries>) =
        all_series.iter().partition(|series| series.numbered);
    let lines = unnumbered.into_iter().max_by_key(|lines| lines.step_line_count());
    let furthest = numbered.into_iter().max_by_key(|series| series.last_step());
    let Some((lines, bar)) = lines.zip(furthest) else { return false };
    let (line_count, Some(step)) = (lines.step_line_count(), bar.last_step()) else { return false };
    if line_count > MAX_LINES_PER_BAR_STEP * step.max(1) {
        return true;
    }

    // A bar is redrawn after each step line, so one with far fewer frames has lost most of them.
    let has_lost_frames = (!lines.timed || lines.interpolated)
        && !is_full(bar)
        && 2 * bar.step_line_count() < line_count;
    let min_lines_after =
        MIN_LINES_AFTER_STALE_BAR.max(MIN_SHARE_AFTER_STALE_BAR * line_count as f64);
    // A frame that was overwritten in place is up to date, although it stands above later lines.
    // The lines then fit its step at some whole number of steps for each, give or take a line.
    let fits_lines = || {
        let stride = (step / line_count.saturating_sub(1).max(1)).max(1);
        (step / stride).abs_diff(line_count) <= 1
    };
    has_lost_frames
        && count_lines_after(lines, end(bar)) >= min_lines_after
        && !fits_lines()
        && source.events.iter().all(|event| event.kind != EventKind::Restore)
}

/// Whether the only training bar stops short of its total, long before the runtime that the
/// end-of-training line gives.
fn is_bar_outlasted(all_series: &[&StepSeries], source: &SourceEvents<'_>) -> bool {
    let mut numbered = all_series.iter().filter(|series| series.numbered);
    let (Some(series), None) = (numbered.next(), numbered.next()) else { return false };
    let Some(bar) = series.bar.filter(|_| !is_full(series)) else { return false };
    let ends = source.events.iter().filter(|event| event.kind == EventKind::End);
    let mut runtimes = ends.filter_map(|event| Some((event.at, event.duration?)));
    let (Some((ended_at, runtime_secs)), None) = (runtimes.next(), runtimes.next()) else {
        return false;
    };
    let bar_secs = end(series) - bar.appeared;
    ended_at >= end(series)
        && runtime_secs > MIN_RUNTIME_TO_STALE_BAR * bar_secs
        && runtime_secs > bar_secs + MIN_RUNTIME_AFTER_STALE_BAR_SECS
        // After a failure or a restore, the runtime may be that of another attempt.
        && (source.events.iter())
            .all(|event| event.failure().is_none() && event.kind != EventKind::Restore)
}

/// Returns about how many of a series' step lines came after `at`.
fn count_lines_after(series: &StepSeries, at: Time) -> f64 {
    let later = series.points.array_windows().filter(|[_, to]| to.at > at);
    later.map(|[from, to]| to.step_lines as f64 * ((to.at - at) / (to.at - from.at)).min(1.0)).sum()
}

/// Whether a bar that follows the end of training belongs to an evaluation, whatever its total. The
/// bar of another training would have a start before it, or an end-of-training line of its own.
fn is_final_evaluation(bar: &StepSeries, source: &SourceEvents<'_>) -> bool {
    let first_frame_at = bar.points.first().map_or(start(bar), |point| point.at);
    let (before, after) = source.events.split_at(source.count_events_before(first_frame_at));
    let is_boundary = |kind: &EventKind| {
        matches!(kind, EventKind::End | EventKind::TrainStart | EventKind::Restore)
    };
    let recent = before.iter().rev().take(MAX_EVENTS_SEARCHED);
    let follows_end =
        recent.map(|event| &event.kind).find(|kind| is_boundary(kind)) == Some(&EventKind::End);
    let is_announced = before.last().is_some_and(|event| event.kind == EventKind::EvalStart);
    let next = after.iter().take(MAX_EVENTS_SEARCHED).find(|event| is_boundary(&event.kind));
    // The launcher's line at exit ends every process, and so says nothing about this bar.
    let has_own_end = next.is_some_and(|event| {
        event.kind == EventKind::End && !source.profile(event.profile).fragment
    });
    follows_end && (is_announced || (is_full(bar) && !has_own_end))
}

fn is_full(bar: &StepSeries) -> bool {
    bar.last_step() >= bar_total(bar)
}

/// Adds the totals that the source declared, or that its step lines confirm. A bar that runs inside
/// another one, as an evaluation's does, is not confirmed by step lines.
fn add_confirmed_totals(source: &SourceEvents<'_>, totals: &mut BTreeSet<u64>) {
    let (bars, mut lines): (Vec<&StepSeries>, Vec<&StepSeries>) =
        source.series.iter().partition(|series| series.bar.is_some());
    lines.sort_by(|a, b| start(a).total_cmp(&start(b)));
    let bar_spans = Intervals::new(bars.iter().map(|bar| (start(bar), end(bar))));
    for bar in bars {
        let Some(total) = bar_total(bar) else { continue };
        let is_nested = || bar_spans.any_encloses(start(bar), end(bar));
        if !totals.contains(&total)
            && (source.declared_total(end(bar)) == Some(total)
                || (has_step_lines(bar, &lines) && !is_nested()))
        {
            totals.insert(total);
        }
    }
}

/// Returns the total of the bar that ran longest, unless step lines ran much longer still.
fn total_of_longest_bar(sources: &[SourceEvents<'_>]) -> Option<u64> {
    let all_series = || {
        sources.iter().flat_map(|source| {
            let is_printed =
                |series: &&StepSeries| !source.profile(series.profile).reads_event_files;
            source.series.iter().copied().filter(is_printed)
        })
    };
    let timed_lines = all_series().filter(|series| series.bar.is_none() && series.timed);
    let longest_lines_secs = timed_lines.map(duration).fold(0.0, f64::max);
    let bars = all_series().filter(|series| bar_total(series).is_some());
    let longest_bar = bars.max_by(|a, b| duration(a).total_cmp(&duration(b)))?;
    if MAX_LINES_TO_BAR_DURATION * duration(longest_bar) >= longest_lines_secs {
        bar_total(longest_bar)
    } else {
        None
    }
}

/// Whether step lines were printed while the bar ran. `lines` are sorted by their starts.
fn has_step_lines(bar: &StepSeries, lines: &[&StepSeries]) -> bool {
    let max_duration = MAX_LINES_TO_BAR_DURATION * duration(bar);
    let starts = start(bar) - max_duration..(end(bar) + MAX_LINES_AFTER_BAR_SECS).next_up();
    between(lines, starts, |series| start(series)).iter().any(|series| {
        end(series) > start(bar) + FLUSH_ON_NEW_BAR_SECS && duration(series) <= max_duration
    })
}

fn bar_total(series: &StepSeries) -> Option<u64> {
    series.bar?.total
}

fn start(series: &StepSeries) -> Time {
    series.start().unwrap_or_default()
}

fn end(series: &StepSeries) -> Time {
    series.points.last().map_or_else(|| start(series), |point| point.at)
}

fn duration(series: &StepSeries) -> f64 {
    end(series) - start(series)
}

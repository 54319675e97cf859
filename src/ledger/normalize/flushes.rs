//! Finds the step lines that a buffer held back, and that print no times of their own.
//!
//! ```text
//! 10:01:00.001 step 1 loss 2.9                 the first flush
//! 10:01:00.002 step 200 loss 2.4
//! 10:01:50.001 step 201 loss 2.4               the second, which shows the pace
//! 10:01:50.002 saved checkpoint to step-300
//! 10:01:50.003 step 400 loss 2.1
//! ```
//!
//! The reader times only the last step line of those that arrive together. Fast steps arrive
//! together too, so a series is *buffered* only if most of its lines came in *flushes*: several at
//! once, after a wait. Each interval of such a series is one flush, and the timeline spreads the
//! flush's steps over it. The other lines of a flush have an order among the steps, but no time.

use std::sync::Arc;

use super::lookup::TIE_BREAK_SECS;
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{Digest, EventKind, Gap, StepPoint, StepSeries};
use crate::util::time::Time;

/// Lines that come sooner than this after the previous ones are timed well enough by their arrival.
const MIN_FLUSH_WAIT_SECS: f64 = 0.5;
/// That wait is longer by this many ticks of the clock. The agent polls a file on a network file
/// system every four of its ticks, so even unbuffered lines arrive that far apart.
const POLL_INTERVAL_TICKS: f64 = 4.0;
/// The fewest step lines that make a flush.
const MIN_NUMBERED_FLUSH_LINES: u64 = 2;
/// Without step numbers, the losses that a node's eight ranks print for one step look like eight
/// steps.
const MIN_UNNUMBERED_FLUSH_LINES: u64 = 9;
/// Lines that follow a flush faster than this are the rest of it, which took a while to be read.
const MAX_SECS_PER_LINE_IN_FLUSH: f64 = 0.002;
/// A process that dies flushes stdout within this time of its traceback on stderr, which is too
/// short for a restart.
const MAX_FLUSH_AFTER_FAILURE_SECS: f64 = 1.0;

/// Sets `flush_lines` on each buffered series, and takes the times from the events in its flushes.
pub fn mark_buffered(sources: &mut [Source], precedence: &ProfilePrecedence) {
    for source in sources.iter_mut().filter(|source| source.digest.is_dated()) {
        let mut last_flushes = Vec::new();
        for index in 0..source.digest.series.len() {
            let series = &source.digest.series[index];
            if !series.has_flushes
                || !precedence.counts_steps(series.lane(), &source.digest)
                || !is_buffered(series, &source.digest.gaps)
            {
                continue;
            }
            let Digest { series, gaps, .. } = Arc::make_mut(&mut source.digest);
            let series = &mut series[index];
            join_split_flushes(series);
            series.flush_lines = Some(most_lines_in_a_flush(series, gaps));
            last_flushes.extend(series.points.last().map(|point| (point.at, series.numbered)));
        }
        // Beside a progress bar, which has a clock, lines without numbers do not time the steps.
        let counts_numbered_steps = source.digest.series.iter().any(|series| {
            series.numbered && precedence.counts_steps(series.lane(), &source.digest)
        });
        last_flushes.retain(|(_, is_numbered)| *is_numbered || !counts_numbered_steps);
        if !last_flushes.is_empty() {
            let times = last_flushes.into_iter().map(|(at, _)| at).collect();
            correct_events(Arc::make_mut(&mut source.digest), times);
        }
    }
}

fn min_flush_wait_secs(series: &StepSeries) -> f64 {
    MIN_FLUSH_WAIT_SECS + POLL_INTERVAL_TICKS * series.resolution
}

/// Returns each point with the seconds since the previous one, which are infinite for the first. A
/// backlog is left out: its lines arrived together because the log was not being read.
fn arrivals<'a>(
    series: &'a StepSeries,
    gaps: &'a [Gap],
) -> impl Iterator<Item = (&'a StepPoint, f64)> {
    series.points.iter().enumerate().filter_map(|(index, point)| {
        let previous_at = index.checked_sub(1).map(|previous| series.points[previous].at);
        let since = previous_at.unwrap_or(point.at - min_flush_wait_secs(series));
        let is_backlog =
            point.intervals <= 1 && gaps.iter().any(|gap| gap.from < point.at && gap.to > since);
        (!is_backlog).then_some((point, previous_at.map_or(f64::INFINITY, |at| point.at - at)))
    })
}

fn is_buffered(series: &StepSeries, gaps: &[Gap]) -> bool {
    // Keras's frames reach a container's log an epoch at a time, but the last one prints its time.
    if series.step_time.is_some() {
        return false;
    }
    let min_wait_secs = min_flush_wait_secs(series);
    let min_lines = if series.numbered || series.points.len() == 1 {
        MIN_NUMBERED_FLUSH_LINES
    } else {
        MIN_UNNUMBERED_FLUSH_LINES
    };
    let (mut flushed_lines, mut other_lines) = (0, 0);
    let mut is_in_flush = false;
    for (point, secs) in arrivals(series, gaps) {
        let intervals = point.intervals.max(1);
        let is_flush =
            secs / intervals as f64 >= min_wait_secs && point.step_lines / intervals >= min_lines;
        let is_rest_of_flush = is_in_flush
            && secs < min_wait_secs.min(MAX_SECS_PER_LINE_IN_FLUSH * point.step_lines as f64);
        is_in_flush = is_flush || is_rest_of_flush;
        *(if is_in_flush { &mut flushed_lines } else { &mut other_lines }) += point.step_lines;
    }
    flushed_lines > other_lines
}

/// Makes one point of each flush that arrived in several reads or records.
fn join_split_flushes(series: &mut StepSeries) {
    let min_wait_secs = min_flush_wait_secs(series);
    let mut flush_began = f64::MIN;
    for point in std::mem::take(&mut series.points) {
        match series.points.last_mut() {
            Some(flush) if point.at - flush_began < min_wait_secs => {
                flush.step = point.step;
                flush.at = point.at;
                flush.step_lines += point.step_lines;
            }
            _ => {
                flush_began = point.at;
                series.points.push(point);
            }
        }
    }
}

fn most_lines_in_a_flush(series: &StepSeries, gaps: &[Gap]) -> u64 {
    let lines = arrivals(series, gaps).map(|(point, _)| point.step_lines / point.intervals.max(1));
    lines.max().unwrap_or(1)
}

/// Removes what the arrival of buffered lines wrongly suggests about the events among them.
/// `last_flushes` has the time at which each buffered series ends.
fn correct_events(digest: &mut Digest, mut last_flushes: Vec<Time>) {
    last_flushes.sort_by(f64::total_cmp);
    for event in &mut digest.events {
        event.lanes_right_after.clear();
        event.secs_since_step_line = None;
        if event.arrived_with_steps {
            event.timed = false;
        } else if !matches!(event.kind, EventKind::Failure(_)) {
            // The line bypassed the buffer, as stderr does, so later steps may have preceded it.
            event.previous_steps.clear();
        } else if let Some(&flushed_at) =
            last_flushes.get(last_flushes.partition_point(|at| *at < event.at))
            && flushed_at - event.at < MAX_FLUSH_AFTER_FAILURE_SECS
        {
            // The lines of that flush were printed before the failure, and are no restart.
            event.at = flushed_at + TIE_BREAK_SECS;
            event.until = event.until.max(event.at);
        }
    }
}

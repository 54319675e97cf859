//! Finds where steps became slower, on a clock whose tick hides the change from one line to the next.
//!
//! A digest ends a stretch at once if an interval is more than a tick off. After a smaller change, it
//! goes on until it would misplace a line by a step and a tick. The stretch then ends with some of the
//! slower steps, which raise its mean. In a short job, that mean is the best pace.

use crate::ledger::attempts::track::{Stretch, Track, TrackPoint};

/// A smaller change of pace may be part of a drift, or chance.
const MIN_JUMP_FACTOR: f64 = 1.2;
/// Rounding alone misplaces a line by this many ticks on average.
const ROUNDING_TICKS: f64 = 0.5;
/// At most this share of a stretch's intervals is moved, so that the rest still shows its pace.
const MAX_MOVED_SHARE: f64 = 0.25;
/// An interval within this share of a tick of a whole number of ticks is that number.
const WHOLE_TICK_TOLERANCE: f64 = 1e-3;

/// Returns the track's stretches, with such slower steps moved to the stretch after them.
pub fn corrected_stretches(track: &Track) -> Vec<Stretch> {
    let mut stretches = track.stretches.clone();
    if track.is_buffered() {
        return stretches;
    }
    for (index, [earlier, later]) in track.stretches.array_windows().enumerate() {
        let Some(intervals) = late_intervals(earlier, later, track.resolution) else { continue };
        let change = TrackPoint {
            step: later.from.step - intervals * later.steps() / later.intervals,
            at: later.from.at - intervals * later.interval_secs(),
        };
        if change.step > earlier.from.step && change.at > earlier.from.at {
            stretches[index].to = change;
            stretches[index].intervals -= intervals;
            stretches[index + 1].from = change;
            stretches[index + 1].intervals += intervals;
        }
    }
    stretches
}

/// Returns how many intervals at the end of `earlier` already had the pace of `later`.
fn late_intervals(earlier: &Stretch, later: &Stretch, tick_secs: f64) -> Option<f64> {
    let longest_secs =
        (later.interval_secs() / tick_secs - WHOLE_TICK_TOLERANCE).ceil() * tick_secs;
    let added_secs = later.interval_secs() - earlier.interval_secs();
    let is_hidden_jump = later.is_regular()
        // Where several lines share a tick, rounding misplaces them by more than the change does.
        && earlier.interval_secs() >= tick_secs
        && later.step_secs() >= MIN_JUMP_FACTOR * earlier.step_secs()
        && longest_secs - earlier.interval_secs() <= tick_secs;
    let intervals = ((earlier.step_secs() + ROUNDING_TICKS * tick_secs) / added_secs).round();
    (is_hidden_jump && (1.0..=MAX_MOVED_SHARE * earlier.intervals).contains(&intervals))
        .then_some(intervals)
}

//! Sorted indexes over a source's events, and the tolerances for comparing the times of events.
//!
//! The ledger queries a source once for each restart or job. A query that scanned the source would
//! make the ledger quadratic in a crash loop, so every query here is a binary search.

use std::ops::Range;

use crate::util::time::Time;

/// Lines of two streams, or a progress bar and a log line, may appear this far out of order. A
/// bar's clock has whole seconds, and the rest is a margin for the delay of each stream.
pub const MAX_DISORDER_SECS: f64 = 1.5;
/// No training process exits and starts again in less time than this.
pub const MIN_RESTART_SECS: f64 = 2.0;
/// Puts one event just before or after another. It is too short to show in any figure.
pub const TIE_BREAK_SECS: f64 = 1e-3;
/// A larger number is not a step. Below it, sums of steps fit in a `u64` and are exact in an `f64`.
pub const MAX_PLAUSIBLE_STEP: u64 = 1 << 50;

/// The positions of some items of a list, such as the failures among a source's events, in order.
#[derive(Default)]
pub struct Positions(Vec<usize>);

impl Positions {
    pub fn matching<T>(items: &[T], is_wanted: impl Fn(&T) -> bool) -> Self {
        Self((0..items.len()).filter(|index| is_wanted(&items[*index])).collect())
    }

    /// Adds a position, which must be above all earlier ones.
    pub fn push(&mut self, position: usize) {
        self.0.push(position);
    }

    pub fn first_in(&self, range: &Range<usize>) -> Option<usize> {
        let first = self.0.get(self.0.partition_point(|position| *position < range.start));
        first.copied().filter(|position| *position < range.end)
    }

    pub fn any_in(&self, range: &Range<usize>) -> bool {
        self.first_in(range).is_some()
    }

    pub fn last_before(&self, end: usize) -> Option<usize> {
        self.0[..self.0.partition_point(|position| *position < end)].last().copied()
    }
}

/// A set of intervals of time or of steps, which may overlap.
#[derive(Default)]
pub struct Intervals {
    /// The start of each interval, in order, with the latest end among it and all earlier ones.
    starts_and_latest_ends: Vec<(Time, Time)>,
}

impl Intervals {
    pub fn new(intervals: impl Iterator<Item = (Time, Time)>) -> Self {
        let mut sorted: Vec<(Time, Time)> = intervals.collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut latest_end = f64::MIN;
        for (_, end) in &mut sorted {
            latest_end = latest_end.max(*end);
            *end = latest_end;
        }
        Self { starts_and_latest_ends: sorted }
    }

    /// Whether some interval starts before `from` and ends after `to`.
    pub fn any_encloses(&self, from: Time, to: Time) -> bool {
        let sorted = &self.starts_and_latest_ends;
        let earlier = &sorted[..sorted.partition_point(|(start, _)| *start < from)];
        earlier.last().is_some_and(|(_, latest_end)| *latest_end > to)
    }
}

/// Returns the items whose time lies in `range`. The list must be sorted by that time.
pub fn between<T>(sorted: &[T], range: Range<Time>, time_of: impl Fn(&T) -> Time) -> &[T] {
    let later = &sorted[sorted.partition_point(|item| time_of(item) < range.start)..];
    &later[..later.partition_point(|item| time_of(item) < range.end)]
}

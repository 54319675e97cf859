//! Sorted views of one source's events. The ledger asks questions of a source once for each
//! restart or job, so an answer must not take a pass over the whole source.

use std::ops::Range;

use crate::util::time::Time;

/// Where the items of one kind are in a list, such as the failures among a source's marks.
#[derive(Default)]
pub struct Positions(Vec<usize>);

impl Positions {
    pub fn of<T>(items: &[T], is_wanted: impl Fn(&T) -> bool) -> Self {
        Self((0..items.len()).filter(|index| is_wanted(&items[*index])).collect())
    }

    /// `position` is above all earlier ones.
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

/// Intervals of time or of steps, which may overlap.
#[derive(Default)]
pub struct Intervals {
    /// Each interval's start, in order, with the latest end of it and all earlier ones.
    reach: Vec<(Time, Time)>,
}

impl Intervals {
    pub fn new(intervals: impl Iterator<Item = (Time, Time)>) -> Self {
        let mut reach: Vec<(Time, Time)> = intervals.collect();
        reach.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut latest_end = f64::MIN;
        for (_, end) in &mut reach {
            latest_end = latest_end.max(*end);
            *end = latest_end;
        }
        Self { reach }
    }

    /// Whether one interval starts before `from` and ends after `to`.
    pub fn any_encloses(&self, from: Time, to: Time) -> bool {
        let earlier = &self.reach[..self.reach.partition_point(|(start, _)| *start < from)];
        earlier.last().is_some_and(|(_, end)| *end > to)
    }
}

/// The items whose time lies in `range`, of a list that is sorted by that time.
pub fn between<T>(sorted: &[T], range: Range<Time>, time_of: impl Fn(&T) -> Time) -> &[T] {
    let later = &sorted[sorted.partition_point(|item| time_of(item) < range.start)..];
    &later[..later.partition_point(|item| time_of(item) < range.end)]
}

/// Lines of two streams, or of a bar and a log, may seem this far out of order.
pub const DISORDER: f64 = 1.5;

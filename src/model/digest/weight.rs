//! Estimates the memory that a digest takes, which decides when its history is compacted.

use super::{Digest, LifecycleEvent};
use crate::util::time::Time;

/// Weights are in units of one knot. They follow what each event takes while a ledger is computed,
/// which is about 500 bytes for a unit.
const MARK: usize = 4;
/// A run of steps may be an attempt, or a whole job.
const RUN: usize = 8;
const SOURCE: usize = 8;
const TEXT_BYTES_IN_A_UNIT: usize = 64;

impl Digest {
    /// The weight of everything in it that grows with the log.
    pub fn weight(&self) -> usize {
        let events: usize = self.weighted_events().map(|(_, weight)| weight).sum();
        events + if self.span.is_some() { SOURCE } else { 0 }
    }

    /// The time and the weight of each event that a cut can drop, in no order.
    pub fn weighted_events(&self) -> impl Iterator<Item = (Time, usize)> {
        let marks = self.marks.iter().map(|mark| (mark.at, mark.weight()));
        let runs = self.runs.iter().filter_map(|run| Some((run.start()?, RUN)));
        let knots = self.runs.iter().flat_map(|run| &run.knots).map(|knot| (knot.at, 1));
        let silences = self.silences.iter().map(|(from, _)| (*from, 1));
        marks.chain(runs).chain(knots).chain(silences)
    }
}

/// Counting back from the newest of the weighted `events`, the time of the first one that does not
/// fit into `room`. `None` if all do.
pub fn newest_beyond(events: impl Iterator<Item = (Time, usize)>, room: usize) -> Option<Time> {
    let mut newest_first: Vec<(Time, usize)> = events.collect();
    newest_first.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut taken = 0;
    let beyond = newest_first.into_iter().find(|(_, weight)| {
        taken += weight;
        taken > room
    });
    beyond.map(|(at, _)| at)
}

impl LifecycleEvent {
    fn weight(&self) -> usize {
        let text = self.path.as_ref().or(self.failure().map(|failure| &failure.evidence));
        MARK + self.values.len() + text.map_or(0, |text| text.len() / TEXT_BYTES_IN_A_UNIT)
    }
}

//! Estimates the memory that a digest takes, which decides when its history is compacted.
//!
//! The estimate is a *weight*, whose unit is one `StepPoint`. Weights follow the memory that each
//! item needs while a ledger is computed, which is about 500 bytes for a unit.

use super::{Digest, LifecycleEvent, StepSeries};
use crate::util::time::Time;

const EVENT_WEIGHT: usize = 4;
/// A series is heavy because it may become an attempt, or a whole job.
const SERIES_WEIGHT: usize = 8;
const SOURCE_WEIGHT: usize = 8;
const READING_RUNS_PER_UNIT: usize = 32;
const TEXT_BYTES_PER_UNIT: usize = 64;

impl Digest {
    /// The weight of everything in the digest that grows with the log.
    pub fn weight(&self) -> usize {
        let events: usize = self.weighted_events().map(|(_, weight)| weight).sum();
        events + if self.span.is_some() { SOURCE_WEIGHT } else { 0 }
    }

    /// The time and the weight of each item that `drop_before` can drop, in no order.
    pub fn weighted_events(&self) -> impl Iterator<Item = (Time, usize)> {
        let events = self.events.iter().map(|event| (event.at, event.weight()));
        let series =
            self.series.iter().filter_map(|series| Some((series.start()?, series.weight())));
        let points =
            self.series.iter().flat_map(|series| &series.points).map(|point| (point.at, 1));
        let silences = self.silences.iter().map(|(from, _)| (*from, 1));
        events.chain(series).chain(points).chain(silences)
    }
}

/// The time of the newest of the weighted `events` that must be dropped for the newer ones to weigh
/// at most `max_weight`. `None` if all fit.
pub fn newest_to_drop(
    events: impl Iterator<Item = (Time, usize)>,
    max_weight: usize,
) -> Option<Time> {
    let mut newest_first: Vec<(Time, usize)> = events.collect();
    newest_first.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut total = 0;
    let first_over = newest_first.into_iter().find(|(_, weight)| {
        total += weight;
        total > max_weight
    });
    first_over.map(|(at, _)| at)
}

impl StepSeries {
    /// The weight of the series without its points.
    fn weight(&self) -> usize {
        let runs: usize = self.readings.iter().map(|history| history.runs.len()).sum();
        SERIES_WEIGHT + runs / READING_RUNS_PER_UNIT
    }
}

impl LifecycleEvent {
    fn weight(&self) -> usize {
        let text = self.path.as_ref().or(self.failure().map(|failure| &failure.evidence));
        EVENT_WEIGHT + self.values.len() + text.map_or(0, |text| text.len() / TEXT_BYTES_PER_UNIT)
    }
}

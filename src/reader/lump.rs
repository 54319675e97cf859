//! Events that arrived together. Buffered output and progress bars are held back, so the time of
//! arrival is right only for the last of them, and the framework's own clock places the rest.

use super::sighting::{BarReport, Body, Sighting, Timing};
use crate::time::{Time, ZONE_UNIT};

/// Records this close to a lump's first were flushed with it.
const WINDOW: f64 = 0.05;
const LARGEST: usize = 4096;
/// A shorter delay is not worth leaving the runtime's stamp for.
const LATE: f64 = 0.5;

#[derive(Clone, Default)]
pub struct Lump {
    held: Vec<Sighting>,
    /// The least that arrival has been ahead of the framework's clock: its zone, in effect.
    offset: Option<f64>,
    last_stamp: Time,
}

impl Lump {
    /// Whether something that arrives `at` is no part of it.
    pub fn is_over(&self, at: Time) -> bool {
        self.held.first().is_some_and(|first| (at - first.at).abs() > WINDOW)
            || self.held.len() == LARGEST
    }

    pub fn push(&mut self, sighting: Sighting) {
        self.held.push(sighting);
    }

    /// Empties it, with each event's time settled as far as the lump shows it.
    pub fn settle(&mut self) -> std::vec::Drain<'_, Sighting> {
        self.place_by_stamps();
        self.look_back();
        self.held.drain(..)
    }

    fn place_by_stamps(&mut self) {
        let last =
            self.held.iter().rev().find_map(|held| Some((held.stamp?, held.at, held.stream)));
        let Some((stamp, arrival, stream)) = last else { return };
        // A delay of a zone's size is a change of zone, and a clock that stands still is no clock.
        let ahead = arrival - stamp.time;
        let advanced = stamp.time > std::mem::replace(&mut self.last_stamp, stamp.time);
        let offset = self
            .offset
            .filter(|offset| advanced && ahead - offset < 0.9 * ZONE_UNIT)
            .map_or(ahead, |known| known.min(ahead));
        self.offset = Some(offset);

        let mut placed = None;
        for held in self.held.iter_mut().filter(|held| held.stream == stream) {
            match (held.stamp, placed) {
                (Some(stamp), _) => {
                    let resolution = if stamp.whole_seconds { 1.0 } else { 0.0 };
                    let lag = held.at - (stamp.time + offset);
                    placed = (lag > LATE + resolution && lag < crate::time::DAY)
                        .then_some(stamp.time + offset);
                    if let Some(at) = placed {
                        (held.at, held.lag, held.resolution) = (at, lag, resolution);
                    }
                }
                (None, Some(at)) if matches!(held.body, Body::Mark(_)) => {
                    (held.at, held.timing) = (at, Timing::Unknown)
                }
                (None, _) => {}
            }
        }
    }

    /// Tells each report what the ones after it show.
    fn look_back(&mut self) {
        let mut later_frame: Option<BarReport> = None;
        let mut last_report = None;
        for held in self.held.iter_mut().rev() {
            let placed = held.lag > 0.0;
            let Some(report) = held.report() else { continue };
            if let Some(bar) = &mut report.bar {
                if let Some(later) =
                    later_frame.filter(|later| later.frame.total == bar.frame.total)
                    && later.frame.count >= bar.frame.count
                    && later.frame.elapsed >= bar.frame.elapsed
                    && later.bounded
                {
                    (bar.appeared_by, bar.is_latest) =
                        (bar.appeared_by.min(later.appeared_by), false);
                }
                later_frame = Some(*bar);
                continue;
            }
            let last = *last_report.get_or_insert(*report);
            let superseded = match (report.step, last.step) {
                (Some(step), Some(last_step)) => step < last_step,
                (None, None) => report.fingerprint != last.fingerprint,
                _ => false,
            };
            if superseded && report.voice == last.voice && !placed {
                held.timing = Timing::Lumped;
            }
        }
    }
}

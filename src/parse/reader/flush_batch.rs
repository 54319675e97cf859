//! Events that arrived together. Buffered output and progress bars are held back, so the time of
//! arrival is right only for the last of them, and the framework's own clock places the rest.

use serde::{Deserialize, Serialize};

use super::pending_event::{BarReport, Body, PendingEvent, StepEvent, Timing};
use crate::model::digest::LifecycleEvent;
use crate::util::time::{Time, ZONE_UNIT};

/// Records this close to a lump's first were flushed with it.
const WINDOW: f64 = 0.05;
const LARGEST: usize = 4096;
/// A shorter delay is not worth leaving the runtime's stamp for.
const LATE: f64 = 0.5;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlushBatch {
    held: Vec<PendingEvent>,
    /// The least that arrival has been ahead of the framework's clock: its zone, in effect.
    offset: Option<f64>,
    last_stamp: Time,
    /// Set when it is what was written from then on, while nobody was reading.
    pub began_by: Option<Time>,
}

impl FlushBatch {
    /// Whether something that arrives `at` is no part of it.
    pub fn is_over(&self, at: Time) -> bool {
        self.held.first().is_some_and(|first| (at - first.at).abs() > WINDOW)
            || self.held.len() == LARGEST
    }

    #[inline(always)]
    pub fn push(&mut self, sighting: PendingEvent) {
        self.held.push(sighting);
    }

    /// Empties it, with each event's time settled as far as the lump shows it.
    pub fn settle(&mut self) -> std::vec::Drain<'_, PendingEvent> {
        self.place_by_stamps();
        if self.held.len() > 1 {
            self.date_bars();
            self.place_life_by_life();
        }
        self.began_by = self.began_by.filter(|_| self.held.is_empty());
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
                    placed = (lag > LATE + resolution && lag < crate::util::time::DAY)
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

    /// Tells each frame of a bar what the later ones show of when the bar appeared.
    fn date_bars(&mut self) {
        // Two profiles may read the same frames.
        let mut laters: Vec<(usize, BarReport)> = Vec::new();
        for report in self.held.iter_mut().rev().filter_map(PendingEvent::report) {
            let Some(bar) = &mut report.bar else { continue };
            let known = laters.iter().position(|(voice, _)| *voice == report.voice);
            if let Some((_, later)) =
                known.map(|index| laters.swap_remove(index)).filter(|(_, later)| later.bounded)
            {
                let goes_on = later.frame.count >= bar.frame.count
                    && later.frame.elapsed >= bar.frame.elapsed;
                if goes_on && later.frame.total == bar.frame.total {
                    bar.appeared_by = bar.appeared_by.min(later.appeared_by);
                    bar.is_latest = later.is_latest && later.frame == bar.frame;
                } else if bar.per_epoch && later.per_epoch && !goes_on {
                    // The next epoch's bar followed this frame.
                    bar.appeared_by = bar.appeared_by.min(
                        later.appeared_by - bar.frame.at_least() - bar.frame.resolution() / 2.0,
                    );
                    bar.is_latest = false;
                }
            }
            laters.push((report.voice, *bar));
        }
    }

    /// A log that is read late may bring a death and the restart after it in one lump.
    fn place_life_by_life(&mut self) {
        let is = |held: &PendingEvent, test: fn(&LifecycleEvent) -> bool| matches!(&held.body, Body::Mark(mark) if test(mark));
        let (all, began_by) = (self.held.len(), self.began_by);
        // In a file of its own, the failure is missing from between them.
        let may_be_last = |held: &PendingEvent| {
            is(held, |mark| mark.failure().is_some())
                || (began_by.is_some() && !is(held, LifecycleEvent::begins))
        };
        let mut lump = self.held.as_mut_slice();
        while let Some(begun) = lump.iter().rposition(|held| is(held, LifecycleEvent::begins))
            && let Some(died) = lump[..begun].iter().rposition(may_be_last)
        {
            let (earlier, life) = lump.split_at_mut(died + 1);
            place_by_step_times(life);
            let start = life.iter().map(|held| held.at).fold(f64::MAX, f64::min);
            earlier.iter_mut().for_each(|held| held.at = held.at.min(start - 1e-4));
            lump = earlier;
        }
        place_by_step_times(lump);
        // The first life went on from where the reading had stopped.
        if let Some((began_by, first)) = began_by.filter(|_| lump.len() < all).zip(lump.first()) {
            let early = (first.at - began_by).max(0.0);
            lump.iter_mut()
                .for_each(|held| (held.at, held.lag) = (held.at - early, held.lag + early));
        }
    }
}

/// Counts back from the last report by printed step times. Where there are none, the earlier
/// reports are known to have happened, but not when.
fn place_by_step_times(lump: &mut [PendingEvent]) {
    // The next report, when it was printed, and whether that is known.
    let mut later: Option<(StepEvent, Time, bool)> = None;
    let (mut before, mut stream) = (f64::MAX, None);
    for held in lump.iter_mut().rev() {
        let Some(report) = held.report().copied().filter(|report| report.bar.is_none()) else {
            if held.at > before
                && stream == Some(held.stream)
                && matches!(&held.body, Body::Mark(mark) if mark.failure().is_none())
            {
                (held.at, held.timing) = (before, Timing::Unknown);
            }
            continue;
        };
        let comparable =
            |(next, ..): &(StepEvent, Time, bool)| next.voice == report.voice && held.lag == 0.0;
        if let Some((next, next_at, is_known)) = later.filter(comparable) {
            let steps = match (report.step, next.step) {
                (Some(step), Some(next_step)) => next_step.checked_sub(step),
                (None, None) => Some(u64::from(report.fingerprint != next.fingerprint)),
                _ => None,
            };
            let took = steps.and_then(|steps| {
                if steps == 0 { Some(0.0) } else { Some(next.step_time? * steps as f64) }
            });
            match took.filter(|_| is_known && held.stamp.is_none()) {
                Some(took) if took > 0.0 || before < f64::MAX => {
                    (before, stream) = (next_at - took, Some(held.stream));
                    (held.lag, held.at) = (held.at - before, before);
                }
                _ if steps.is_some_and(|steps| steps > 0 || !is_known) => {
                    held.timing = Timing::Lumped
                }
                _ => {}
            }
        }
        later = Some((report, held.at, held.timing == Timing::Known));
    }
}

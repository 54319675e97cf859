//! Remembers where a log's times leapt ahead, in case they come back.
//!
//! A leap of an hour may be a hang, a line in another time zone or a clock that is briefly wrong.
//! It is believed at first. Only a wrong clock comes back into the period that it skipped.

use serde::{Deserialize, Serialize};

use crate::model::digest::Retiming;
use crate::util::time::{MAX_ZONE_OFFSET_SECS, Time, ZONE_UNIT_SECS};

/// A smaller difference between two times is nearer to no change of zone than to any.
pub const MIN_JUMP_SECS: f64 = 0.5 * ZONE_UNIT_SECS;
/// How far two timestamps of one moment may differ, by rounding or by the order of ranks.
pub const SAME_MOMENT_SECS: f64 = 2.0;
/// Bounds the memory. The oldest jump is then believed for good.
const MAX_JUMPS: usize = 8;
/// A clock has plainly come back if at most this share of the jump is left as real time.
const MAX_REAL_SHARE: f64 = 0.25;
/// With nothing else to go by, two lines are in different zones only if they are at least an hour
/// apart, and at most `MAX_WAIT_ACROSS_ZONES_SECS` more than a multiple of half an hour.
const MIN_PLAIN_ZONE_SECS: f64 = 3600.0;
const COMMON_ZONE_UNIT_SECS: f64 = 1800.0;
const MAX_WAIT_ACROSS_ZONES_SECS: f64 = 120.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Jump {
    pub from: Time,
    pub to: Time,
    /// A step line with a timestamp is among the lines since.
    has_steps: bool,
}

/// What says that the clock has come back.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    /// The time at which a line arrived, which no buffering can put in the past.
    Arrival,
    /// The timestamp of a step that is later than the previous step.
    NextStep,
    /// Any other timestamp, which may be of a buffered line or of data.
    OtherLine,
}

/// The jumps that may still be undone, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Jumps(Vec<Jump>);

impl Jumps {
    #[cold]
    pub fn push(&mut self, from: Time, to: Time) {
        if self.0.len() == MAX_JUMPS {
            self.0.remove(0);
        }
        self.0.push(Jump { from, to, has_steps: false });
    }

    pub fn last(&self) -> Option<Jump> {
        self.0.last().copied()
    }

    /// If the last jump ends at `to`, notes that events fill it until `from`.
    pub fn shorten_last(&mut self, from: Time, to: Time) {
        if self.0.pop_if(|jump| jump.to == to).is_some() && to - from > MIN_JUMP_SECS {
            self.push(from, to);
        }
    }

    /// Believes all jumps for good.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn note_step(&mut self) {
        self.0.iter_mut().for_each(|jump| jump.has_steps = true);
    }

    pub fn shift(&mut self, by: f64) {
        self.0.iter_mut().for_each(|jump| (jump.from, jump.to) = (jump.from + by, jump.to + by));
    }

    /// If the clock that had reached `latest` has come back to `at`, removes the jumps since then,
    /// and returns the correction of the times that followed them.
    #[cold]
    pub fn undo(&mut self, latest: Time, at: Time, witness: Witness) -> Option<Retiming> {
        let margin = if witness == Witness::OtherLine { SAME_MOMENT_SECS } else { 0.0 };
        let index = self.0.iter().position(|jump| (jump.from + margin..jump.to).contains(&at))?;
        let Jump { from, has_steps, .. } = self.0[index];
        let to = self.last()?.to;
        // The clock's error is at least how far it came back, and at most how far it leapt.
        let (least, most) = (latest - at, to - from);
        let is_plain = most - least <= MAX_REAL_SHARE * most;
        let is_believable = match witness {
            Witness::Arrival => is_plain,
            Witness::NextStep => is_plain || !has_steps,
            Witness::OtherLine => is_plain && !has_steps,
        };
        if !is_believable || least > most + SAME_MOMENT_SECS {
            return None;
        }
        self.0.truncate(index);
        let zone = ((least - SAME_MOMENT_SECS) / ZONE_UNIT_SECS).ceil() * ZONE_UNIT_SECS;
        let error = if zone <= most + SAME_MOMENT_SECS { zone } else { (least + most) / 2.0 };
        Some(Retiming { since: from, old_end: to, new_end: (to - error).max(from) })
    }

    /// If the last jump is plainly from one time zone to another, removes it, and returns the
    /// correction of the times that followed it.
    pub fn undo_change_of_zone(&mut self) -> Option<Retiming> {
        let Jump { from, to, .. } = self.last()?;
        let zone = plain_zone_difference(from, to)?;
        self.0.clear();
        Some(Retiming { since: from, old_end: to, new_end: (to - zone).max(from) })
    }
}

/// How far the zone of a line's timestamp `next` is ahead of that of the `previous` line, if the
/// timestamps alone make it plain that their zones differ.
pub fn plain_zone_difference(previous: Time, next: Time) -> Option<f64> {
    let difference = next - previous;
    let units = ((difference + SAME_MOMENT_SECS) / COMMON_ZONE_UNIT_SECS).floor();
    let zone = units * COMMON_ZONE_UNIT_SECS;
    ((MIN_PLAIN_ZONE_SECS..MAX_ZONE_OFFSET_SECS).contains(&zone.abs())
        && difference - zone < MAX_WAIT_ACROSS_ZONES_SECS)
        .then_some(zone)
}

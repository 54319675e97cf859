//! Fits the events that had no timestamp between the two timestamps around them.
//!
//! Such events are written at once, by their printed durations or else only in order. The next
//! timestamp then shows how much time they had.

use serde::{Deserialize, Serialize};

use super::jumps::SAME_MOMENT_SECS;
use crate::model::digest::Retiming;
use crate::util::time::Time;

/// Steps are stretched to at most this many times their usual length, plus the margin. The rest of
/// a longer wait for a timestamp is something else, such as the wait for a restart.
const MAX_STRETCH_FACTOR: f64 = 3.0;
const STRETCH_MARGIN_SECS: f64 = 60.0;
/// Printed durations are shrunk to no less than this share. A timestamp that leaves less room for
/// them is that of a buffered line.
const MIN_SHRINK_SHARE: f64 = 0.5;

/// How the events since the latest timestamp were placed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinceTimestamp {
    /// Step lines were only put in order.
    pub has_untimed_steps: bool,
    /// Printed step times or other durations were added up.
    pub has_durations: bool,
    /// A progress bar's clock or the time of reading was followed. Both measure real time.
    pub has_measured_times: bool,
    /// Training failed, ended or started again after an untimed step.
    pub is_interrupted: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interpolator {
    pub since_timestamp: SinceTimestamp,
    /// The total length of the periods that were stretched, before and after.
    stretched: (f64, f64),
}

impl Interpolator {
    /// Whether the latest events are step lines that nothing but timestamps can place.
    pub fn awaits_timestamp(&self) -> bool {
        let events = self.since_timestamp;
        events.has_untimed_steps && !events.has_durations && !events.has_measured_times
    }

    /// Fits the events from the timestamp at `since` to the time `old_end` before the `next`
    /// timestamp. With none, untimed steps take as long as the earlier ones did. Returns `None` if
    /// the events stay as they are.
    pub fn fit(&mut self, since: Time, old_end: Time, next: Option<Time>) -> Option<Retiming> {
        let is_stretched = self.awaits_timestamp();
        let events = std::mem::take(&mut self.since_timestamp);
        let length = old_end - since;
        let room = next.map(|next| next - since);
        let new_length = if is_stretched {
            self.stretch(length, room, events.is_interrupted)?
        } else if events.has_durations && !events.has_measured_times {
            room.filter(|room| {
                (MIN_SHRINK_SHARE * length..length - SAME_MOMENT_SECS).contains(room)
            })?
        } else {
            return None;
        };
        (length > 0.0).then_some(Retiming { since, old_end, new_end: since + new_length })
    }

    fn stretch(&mut self, length: f64, room: Option<f64>, is_interrupted: bool) -> Option<f64> {
        let (before, after) = self.stretched;
        let usual = (before > 0.0).then(|| length * after / before);
        let Some(room) = room else { return usual };
        if is_interrupted {
            return usual.map(|usual| usual.min(room));
        }
        self.stretched = (before + length, after + room);
        let limit = usual.map(|usual| MAX_STRETCH_FACTOR * usual + STRETCH_MARGIN_SECS);
        if limit.is_some_and(|limit| room > limit) {
            // One long wait says nothing about the usual length.
            self.stretched = (before + length, after + usual?);
            return usual;
        }
        Some(room)
    }
}

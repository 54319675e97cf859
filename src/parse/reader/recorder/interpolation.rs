//! Fits the events that had no timestamp between the two timestamps around them.
//!
//! Such events are written at once, by their printed durations or else only in order. The next
//! timestamp then shows how much time they had.

use serde::{Deserialize, Serialize};

use crate::model::digest::Retiming;
use crate::parse::reader::jumps::SAME_MOMENT_SECS;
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
struct SinceTimestamp {
    /// The time before the first step line that was only put in order, and that of the last.
    untimed_steps: Option<(Time, Time)>,
    /// Another clock ran before or between those lines, so stretching them would falsify it.
    is_mixed: bool,
    /// Training failed, ended or started again after one of those lines.
    is_interrupted: bool,
    /// Printed step times or other durations were added up.
    has_durations: bool,
    /// A progress bar's clock or the time of reading was followed. Both measure real time.
    has_measured_times: bool,
}

/// Call the `note_` methods as events are placed. At each timestamp, call `stretch_untimed_steps`,
/// `shrink_durations` if that did nothing, and then `start_over`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interpolator {
    events: SinceTimestamp,
    /// The total length of the periods that were stretched, before and after.
    stretched: (f64, f64),
}

impl Interpolator {
    /// Notes a step line with no time, which moved the clock from `before` to `at`.
    pub fn note_untimed_step(&mut self, before: Time, at: Time) {
        let events = &mut self.events;
        let (from, until) = events.untimed_steps.unwrap_or((before, before));
        events.is_mixed |= events.has_measured_times || before - until > SAME_MOMENT_SECS;
        events.untimed_steps = Some((from, at));
    }

    pub fn note_duration(&mut self) {
        self.events.has_durations = true;
    }

    pub fn note_measured_time(&mut self) {
        self.events.has_measured_times = true;
    }

    pub fn note_interruption(&mut self) {
        self.events.is_interrupted |= self.has_untimed_steps();
    }

    pub fn has_events(&self) -> bool {
        self.events != SinceTimestamp::default()
    }

    pub fn has_untimed_steps(&self) -> bool {
        self.events.untimed_steps.is_some()
    }

    pub fn start_over(&mut self) {
        self.events = SinceTimestamp::default();
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        self.events.untimed_steps.iter_mut().flat_map(|(from, until)| [from, until])
    }

    /// Spreads the untimed step lines over `spare` more seconds. With none given, they take as long
    /// as the earlier ones did. Returns `None` if they stay as they are.
    pub fn stretch_untimed_steps(&mut self, spare: Option<f64>) -> Option<Retiming> {
        let (since, old_end) = self.events.untimed_steps.filter(|_| !self.events.is_mixed)?;
        let length = old_end - since;
        let (before, after) = self.stretched;
        let usual = (before > 0.0).then(|| length * after / before);
        let new_length = match spare.map(|spare| length + spare.max(0.0)) {
            None => usual?,
            Some(room) if self.events.is_interrupted => usual?.min(room),
            Some(room) => {
                let limit =
                    usual.map_or(room, |usual| MAX_STRETCH_FACTOR * usual + STRETCH_MARGIN_SECS);
                // A long wait counts up to the limit, so that a slower pace is soon accepted.
                self.stretched = (before + length, after + room.min(limit));
                if room > limit { usual? } else { room }
            }
        };
        (length > 0.0).then_some(Retiming { since, old_end, new_end: since + new_length })
    }

    /// Returns how long the untimed step lines are so far, if they can be stretched.
    pub fn untimed_secs(&self) -> Option<f64> {
        let (since, until) = self.events.untimed_steps.filter(|_| !self.events.is_mixed)?;
        Some(until - since)
    }

    /// Shrinks the durations that were added to the timestamp at `since`, if their sum `old_end` is
    /// beyond the `next` timestamp.
    ///
    /// The duration of a log's first step line may well cover earlier timestamps, such as those of
    /// warnings in the first epoch. If the log `has_one_step_line`, any room is therefore enough.
    pub fn shrink_durations(
        &self,
        since: Time,
        old_end: Time,
        next: Time,
        has_one_step_line: bool,
    ) -> Option<Retiming> {
        let has_room = has_one_step_line || next - since >= MIN_SHRINK_SHARE * (old_end - since);
        (self.events.has_durations
            && !self.events.has_measured_times
            && old_end - next > SAME_MOMENT_SECS
            && has_room)
            .then_some(Retiming { since, old_end, new_end: next })
    }
}

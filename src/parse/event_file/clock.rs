//! Turns the records of a clock tag into step series.
//!
//! Each step is held back until the next has come, because only that one shows whether its number
//! and its time can be believed.

use serde::{Deserialize, Serialize};

use super::clock_choice::ClockChoice;
use super::tags::TagId;
use crate::model::digest::{LossLine, Quote, Reading, StepSeries, StrayStep};
use crate::util::time::{SECS_PER_DAY, Time};

/// A time may go back by this much and still be believed, since clocks are adjusted.
pub const MAX_SETBACK_SECS: f64 = 1.0;
/// A longer silence before the file's last record is taken for a wrong time. Logs have the same
/// limit.
pub const MAX_LAST_SILENCE_SECS: f64 = 15.0 * 3600.0;
/// A longer silence between any two steps is taken for a wrong time.
const MAX_SILENCE_SECS: f64 = 30.0 * SECS_PER_DAY;
/// Writing a record takes Python less than this. Steps that follow each other as closely were kept
/// in a list and written afterwards, so their times say nothing about training.
const MAX_WRITE_SECS: f64 = 0.0005;
/// Steps this far apart were not written in one burst, however many records lie between them.
const MAX_BURST_INTERVAL_SECS: f64 = 0.02;
/// Bursts time the steps roughly if they take at most this share of the file's time, as when a loop
/// writes each epoch's losses at its end.
const MAX_BURST_TIME_SHARE: f64 = 0.1;
/// Durations are unknown if more than this share of the steps has a time that cannot be believed.
const MAX_WRONG_TIME_SHARE: f64 = 0.1;
/// A step with this many records ends at the last of them: the loop writes each batch under the
/// number of its epoch, or of its optimizer step. A second record alone is more likely a summary.
const MIN_RECORDS_OF_LONG_STEP: u64 = 3;
/// A step is a leap if it is more than this many strides ahead, and its steps would have taken more
/// than this many times as long as they had.
const LEAP_FACTOR: f64 = 20.0;
/// A step continues a series if it is at most this many strides ahead, so that one may be missing.
const MAX_STRIDES_AHEAD: u64 = 2;
/// A restart leaves the file silent for longer than this many intervals, plus `MIN_RESTART_SECS`.
const MIN_RESTART_INTERVALS: f64 = 2.0;
const MIN_RESTART_SECS: f64 = 1.0;

/// One step of the clock tag, and what other tags have said about it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub step: u64,
    pub at: Option<Time>,
    /// The record's number in the file.
    pub record: u64,
    /// How long the file had been silent before the record, in seconds.
    pub silence_secs: f64,
    pub loss: Option<f64>,
    pub has_nan_gradient: bool,
    /// At most one of each kind.
    pub readings: Vec<Reading>,
    /// How many records have repeated the step.
    pub repeats: u64,
    /// A writer has opened the file, or training has ended, since the previous step.
    pub follows_start: bool,
    #[serde(skip)]
    pub quote: Quote,
}

/// What the times of a clock's steps are worth.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeQuality {
    Measured,
    /// Most steps were written in bursts, of which only the last step has its true time.
    Interpolated,
    Unknown,
}

/// A clock tag, and the state of its series. Those are in the digest, from `first_series` on.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub tag: TagId,
    pub first_series: usize,
    numbered: bool,
    /// Added to the tag's steps, so that they rise across epochs or follow on from another clock's.
    offset: u64,
    /// The latest step, until the next has come.
    held: Option<StepRecord>,
    /// The latest step, with `offset` added.
    last_step: Option<u64>,
    /// The tag's own first step, and the one at which its count last began again.
    first_step: Option<u64>,
    epoch_end: Option<u64>,
    /// The times of the first and the latest step whose times were believed.
    span: Option<(Time, Time)>,
    /// The most steps that a detour has had. See `StepSeries::unexplained_fall`.
    longest_detour: u64,
    step_count: u64,
    wrong_times: u64,
    burst_steps: u64,
    burst_secs: f64,
}

impl Clock {
    pub fn new(choice: ClockChoice, first_series: usize, offset: u64) -> Self {
        Self { tag: choice.tag, numbered: choice.numbered, first_series, offset, ..Self::default() }
    }

    pub fn is_numbered(&self) -> bool {
        self.numbered
    }

    pub fn last_step(&self) -> Option<u64> {
        self.last_step
    }

    pub fn step_count(&self) -> u64 {
        self.step_count + u64::from(self.held.is_some())
    }

    pub fn starts_at_zero(&self) -> bool {
        self.numbered && self.first_step == Some(0)
    }

    /// Whether the steps in the digest are those that the file has.
    pub fn has_own_numbers(&self) -> bool {
        self.numbered && self.offset == 0
    }

    pub fn held(&self) -> Option<&StepRecord> {
        self.held.as_ref()
    }

    pub fn held_mut(&mut self) -> Option<&mut StepRecord> {
        self.held.as_mut()
    }

    /// The time of the latest step whose time can be believed so far.
    pub fn last_step_at(&self) -> Option<Time> {
        let held_at = self.held.as_ref().and_then(|held| self.believed_time(held, None));
        held_at.or(self.span.map(|(_, last)| last))
    }

    pub fn time_quality(&self) -> TimeQuality {
        let Some((first, last)) = self.span else { return TimeQuality::Unknown };
        let timed_steps = self.step_count.saturating_sub(self.wrong_times + self.burst_steps);
        if self.wrong_times > 1
            && self.wrong_times as f64 > MAX_WRONG_TIME_SHARE * self.step_count as f64
        {
            TimeQuality::Unknown
        } else if self.burst_steps < timed_steps {
            TimeQuality::Measured
        } else if timed_steps > 2 && self.burst_secs <= MAX_BURST_TIME_SHARE * (last - first) {
            TimeQuality::Interpolated
        } else {
            TimeQuality::Unknown
        }
    }

    /// Adds a record of the clock tag, with the tag's own step. Returns whether it is a new step.
    pub fn tick(&mut self, mut next: StepRecord, all: &mut Vec<StepSeries>) -> bool {
        self.first_step.get_or_insert(next.step);
        if self.numbered && self.is_next_epoch(&next, all) {
            let last_step = self.last_step.unwrap_or(0);
            self.epoch_end = Some(last_step.saturating_sub(self.offset));
            self.offset = last_step + u64::from(next.step == 0) * self.stride(all);
        }
        next.step = match self.last_step {
            _ if self.numbered => next.step + self.offset,
            last_step => last_step.unwrap_or(0) + 1,
        };
        if self.last_step.replace(next.step) == Some(next.step) && !next.follows_start {
            if let Some(held) = &mut self.held {
                held.repeats += 1;
                if held.repeats + 1 >= MIN_RECORDS_OF_LONG_STEP {
                    (held.at, held.record, held.quote) = (next.at, next.record, next.quote);
                }
            }
            return false;
        }
        if let Some(held) = self.held.take() {
            self.write(held, Some(&next), all);
        }
        self.held = Some(next);
        true
    }

    /// Writes the step that is held back, without waiting for the next.
    pub fn flush(&mut self, all: &mut Vec<StepSeries>) {
        if let Some(held) = self.held.take() {
            self.write(held, None, all);
        }
    }

    /// Forgets the numbering across epochs, because another writer goes on from here.
    pub fn restart_numbering(&mut self) {
        (self.offset, self.first_step, self.epoch_end) = (0, None, None);
    }

    fn current<'a>(&self, all: &'a [StepSeries]) -> Option<&'a StepSeries> {
        all.get(self.first_series..)?.last()
    }

    pub fn stride(&self, all: &[StepSeries]) -> u64 {
        self.current(all).map_or(1, |series| series.stride)
    }

    /// Whether the tag counts the batches of each epoch, and `next` is the first of an epoch. The
    /// count then goes back to its beginning, either with no time for a restart or from where it
    /// went back before.
    fn is_next_epoch(&self, next: &StepRecord, all: &[StepSeries]) -> bool {
        /// Keeps the sum of an offset and a step within what a digest may hold.
        const MAX_OFFSET: u64 = 1 << 50;
        let Some((series, last_step)) = self.current(all).zip(self.last_step) else { return false };
        let own_last_step = last_step.saturating_sub(self.offset);
        let goes_back_to_beginning = next.step < own_last_step
            && Some(next.step) == self.first_step
            && next.step <= series.stride;
        if !goes_back_to_beginning || next.follows_start || last_step > MAX_OFFSET {
            return false;
        }
        let duration_secs = self.span.map_or(0.0, |(first, last)| last - first);
        let interval_secs = duration_secs / self.step_count.saturating_sub(1).max(1) as f64;
        next.silence_secs <= MIN_RESTART_INTERVALS * interval_secs + MIN_RESTART_SECS
            || self.epoch_end == Some(own_last_step)
    }

    /// Returns the record's time, unless the steps before and after it contradict it.
    fn believed_time(&self, record: &StepRecord, next: Option<&StepRecord>) -> Option<Time> {
        let at = record.at?;
        let follows = |earlier: Time, later: Time| {
            (-MAX_SETBACK_SECS..MAX_SILENCE_SECS).contains(&(later - earlier))
        };
        let previous_at = self.span.map(|(_, last)| last);
        let is_believed = match (previous_at, next.and_then(|next| next.at)) {
            (Some(previous_at), Some(next_at)) => {
                follows(previous_at, at) && (follows(at, next_at) || !follows(previous_at, next_at))
            }
            (Some(previous_at), None) => {
                follows(previous_at, at) && at - previous_at < MAX_LAST_SILENCE_SECS
            }
            (None, Some(next_at)) => follows(at, next_at),
            (None, None) => true,
        };
        is_believed.then_some(at)
    }

    fn write(&mut self, record: StepRecord, next: Option<&StepRecord>, all: &mut Vec<StepSeries>) {
        let at = self.believed_time(&record, next);
        if !self.choose_series(&record, next, all) {
            return;
        }
        let Some(series) = all.last_mut() else { return };
        self.step_count += 1;
        self.wrong_times += u64::from(at.is_none());
        let following = next.filter(|next| next.step > record.step && !next.follows_start);
        let burst_secs = following.and_then(|next| burst_interval_secs(&record, next));
        if let Some(at) = at {
            self.span = Some(self.span.map_or((at, at), |(first, last)| (first, last.max(at))));
            self.burst_steps += u64::from(burst_secs.is_some());
            self.burst_secs += burst_secs.unwrap_or(0.0);
        }

        let needs_point = following.is_none()
            && (series.points.is_empty() || self.time_quality() == TimeQuality::Unknown);
        match at {
            Some(at) if burst_secs.is_none() => series.push(record.step, at),
            _ if needs_point => {
                series.timed = false;
                series.push(record.step, self.span.map_or(0.0, |(_, last)| last));
            }
            _ => series.push_untimed(record.step),
        }
        add_loss(series, &record);
        record.readings.iter().for_each(|reading| series.add_reading(*reading));
        if let Some(quote) = &record.quote {
            series.quote_latest(quote);
        }
    }

    /// Makes the series that `record` belongs to the last of `all`. Returns false if it belongs to
    /// none.
    fn choose_series(
        &mut self,
        record: &StepRecord,
        next: Option<&StepRecord>,
        all: &mut Vec<StepSeries>,
    ) -> bool {
        self.end_detour(record, all);
        let current = self.current(all);
        let is_unexplained = current.is_some() && !record.follows_start;
        match current.filter(|_| is_unexplained).and_then(StepSeries::last_step) {
            Some(last_step) if record.step == last_step => return false,
            Some(last_step) if record.step > last_step => {
                let Some(series) = all.last_mut() else { return false };
                let is_stray = is_leap(series, record, next);
                if is_stray {
                    series.quote_stray(StrayStep::Leap, record.quote.as_ref());
                }
                return !is_stray;
            }
            _ => {}
        }
        let mut series = StepSeries::new(0, self.numbered, None);
        series.weak = false;
        series.unexplained_fall = is_unexplained.then_some(self.longest_detour);
        if let Some(quote) = &record.quote {
            series.quote_opening(quote);
        }
        all.push(series);
        true
    }

    /// Removes the last series if `record` leaves it and continues the one before. Its steps were
    /// then another count under the same tag, such as an evaluation's, and no restart.
    fn end_detour(&mut self, record: &StepRecord, all: &mut Vec<StepSeries>) {
        let continues = |series: &StepSeries| {
            let ahead = record.step.saturating_sub(series.last_step().unwrap_or(0));
            (1..=MAX_STRIDES_AHEAD * series.stride).contains(&ahead)
        };
        if let Some([.., before, detour]) = all.get_mut(self.first_series..)
            && detour.unexplained_fall.is_some()
            && !record.follows_start
            && continues(before)
            && record.step.abs_diff(detour.last_step().unwrap_or(0))
                > MAX_STRIDES_AHEAD * detour.stride.max(before.stride)
        {
            self.longest_detour = self.longest_detour.max(detour.step_line_count());
            before.quote_stray(StrayStep::Detour, detour.opening_line());
            all.pop();
        }
    }
}

/// Returns the time between two steps, if it is no longer than writing their records takes.
fn burst_interval_secs(record: &StepRecord, next: &StepRecord) -> Option<f64> {
    let interval_secs = next.at? - record.at?;
    let write_secs = MAX_WRITE_SECS * next.record.saturating_sub(record.record) as f64;
    (interval_secs.abs() < write_secs.min(MAX_BURST_INTERVAL_SECS)).then_some(interval_secs.abs())
}

/// Whether the step is implausibly far ahead of the series, and the `next` does not follow on.
fn is_leap(series: &StepSeries, record: &StepRecord, next: Option<&StepRecord>) -> bool {
    let steps = record.step.saturating_sub(series.last_step().unwrap_or(0)) as f64;
    let is_too_soon = || {
        let secs = record.at? - series.points.last()?.at;
        Some(steps * series.pace()? > LEAP_FACTOR * secs)
    };
    steps > LEAP_FACTOR * series.stride as f64
        && next.is_none_or(|next| next.step < record.step)
        && is_too_soon() == Some(true)
}

fn add_loss(series: &mut StepSeries, record: &StepRecord) {
    let Some(loss) = record.loss else { return };
    // Trainer writes 0 in place of a loss that is not finite.
    let is_finite = loss.is_finite() && !(loss == 0.0 && record.has_nan_gradient);
    series.diverged_at_step =
        if is_finite { None } else { series.diverged_at_step.or(Some(record.step)) };
    series.loss.push(
        LossLine { step: record.step, epoch: None },
        is_finite,
        record.has_nan_gradient,
    );
    if series.loss.first_unhealthy.is_some_and(|first| first.step == record.step) {
        series.pin_quotes();
    }
}

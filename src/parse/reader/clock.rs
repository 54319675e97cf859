//! The clock of one source, fed by whichever kinds of time its lines have.
//!
//! Step lines are trusted most, because they come from the training loop and in order. Any other
//! timestamp may be in another zone, of a buffered line or of data.

use serde::{Deserialize, Serialize};

use super::calendar::{Calendar, SUMMER_TIME_SECS};
use super::jumps::{Jumps, MIN_JUMP_SECS, SAME_MOMENT_SECS, Witness, plain_zone_difference};
use crate::model::digest::{DateGuess, Retiming, TimeBasis};
use crate::util::time::{
    self, LogTimestamp, MAX_ZONE_OFFSET_SECS, SECS_PER_DAY, Time, TimestampStyle, ZONE_UNIT_SECS,
};

/// How far each event with no time moves the clock, only to keep events in order.
const ORDERING_STEP_SECS: f64 = 1e-5;
/// A timestamp this far from the others is a date in the text, such as a build date, unless further
/// lines bear it out.
const UNRELATED_DATE_SECS: f64 = 30.0 * SECS_PER_DAY;
/// How much longer than usual a job may take for a step line, if its clock changes meanwhile.
const MAX_DELAY_AT_CHANGE_SECS: f64 = 120.0;
/// A clock that has been set back for this long is not going to be set forward again.
const MAX_SET_BACK_SECS: f64 = 3600.0;

/// Indexes into `Clock::offsets`.
const WITH_ZONE: usize = 0;
const WITHOUT_ZONE: usize = 1;

/// What the caller must do to every time recorded so far, to keep those on the clock: first apply
/// `retiming`, and then add `shift`.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Correction {
    pub retiming: Option<Retiming>,
    pub shift: f64,
}

impl Correction {
    fn from_shift(shift: f64) -> Self {
        Self { retiming: None, shift }
    }

    pub fn apply(&self, mut time: Time) -> Time {
        self.retiming.iter().for_each(|retiming| retiming.apply(&mut time));
        time + self.shift
    }
}

/// The time that a source's log has reached.
///
/// The clock starts at 0 with no basis, and switches whenever a more reliable kind of time turns
/// up. It also takes back a jump that later lines contradict. The methods that can do either return
/// a `Correction`.
///
/// Call `advance_by_timestamp` for each timestamp, and then `advance_by_step` if its line is a step.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub basis: TimeBasis,
    pub now: Time,
    /// What to add to a printed timestamp to put it on this clock. A log may mix timestamps with a
    /// zone and local ones without, so each kind has an offset, set when the first is seen.
    offsets: [Option<f64>; 2],
    #[serde(flatten)]
    calendar: Calendar,
    /// The times of the first timestamp and of the latest. `now` is later if it has been advanced by
    /// durations since.
    printed: Option<(Time, Time)>,
    /// The number and the time of the latest step line that had a timestamp.
    last_step: Option<(Option<u64>, Time)>,
    /// A start-up event has come since `last_step`.
    may_have_restarted: bool,
    jumps: Jumps,
    /// How far a second time zone that some lines use is ahead of the job's.
    other_zone: Option<f64>,
    /// When the job's clock was last set back, and by how many seconds.
    set_back: Option<(Time, f64)>,
    /// About when the log was written.
    written: Time,
    /// Set while the file is read as it is written: the agent's time at the latest read, and its
    /// time when `now` was last brought up to date.
    live: Option<(Time, Time)>,
}

impl Clock {
    pub fn new(written: Time) -> Self {
        Self { written, ..Self::default() }
    }

    pub fn set_written(&mut self, written: Time) {
        self.written = written;
    }

    /// About when the current line was written, for timestamps with no year or no date.
    pub fn approximate_date(&self) -> Time {
        if self.basis >= TimeBasis::Reading { self.now } else { self.written }
    }

    pub fn date_guess(&self) -> Option<DateGuess> {
        if self.basis == TimeBasis::Framework { self.calendar.guess() } else { None }
    }

    /// The time of the latest timestamp.
    pub fn last_printed(&self) -> Option<Time> {
        self.printed.map(|(_, latest)| latest)
    }

    /// Notes a start-up event, after which a lower step may still be the job's next.
    pub fn note_possible_restart(&mut self) {
        self.may_have_restarted = true;
    }

    /// Believes the jumps so far for good.
    pub fn confirm_jumps(&mut self) {
        self.jumps.clear();
    }

    /// Notes a failure. It explains a silence before it, such as a time-out of exactly an hour. A
    /// job that is training may also survive one, and print it in any zone.
    pub fn note_failure(&mut self, is_fatal: bool) {
        if is_fatal || self.last_step.is_none() {
            self.confirm_jumps();
        }
    }

    /// Sets the clock to a container runtime's timestamp.
    #[inline]
    pub fn set_by_runtime(&mut self, at: Time) -> Correction {
        self.offsets = [Some(0.0), None];
        let shift = match std::mem::replace(&mut self.basis, TimeBasis::Runtime) {
            TimeBasis::Runtime => return self.set_by_arrival(at),
            TimeBasis::Framework => time::nearest_zone(at - self.now).unwrap_or(at - self.now),
            _ => at - self.now,
        };
        let correction = self.correct(Correction::from_shift(shift));
        self.now = at;
        correction
    }

    /// Sets the clock to the time at which a line arrived.
    #[inline]
    fn set_by_arrival(&mut self, at: Time) -> Correction {
        let mut correction = Correction::default();
        if at - self.now > MIN_JUMP_SECS {
            self.jumps.push(self.now, at);
        } else if self.now - at > MIN_JUMP_SECS {
            correction.retiming = self.jumps.undo(self.now, at, Witness::Arrival);
            correction = self.correct(correction);
        }
        self.now = at;
        correction
    }

    /// Applies a correction to the clock's own times, and returns it for the caller's.
    pub fn correct(&mut self, correction: Correction) -> Correction {
        let printed = self.printed.iter_mut().flat_map(|(first, latest)| [first, latest]);
        let last_step = self.last_step.iter_mut().map(|(_, at)| at);
        for time in printed.chain(last_step).chain([&mut self.now]) {
            *time = correction.apply(*time);
        }
        self.jumps.shift(correction.shift);
        correction
    }

    /// Whether to use a timestamp.
    pub fn accepts(&self, timestamp: &LogTimestamp) -> bool {
        timestamp.style != TimestampStyle::NoDate
            || (self.basis < TimeBasis::Runtime
                && self.calendar.accepts_bare_time(timestamp, timestamp.time - self.now))
    }

    /// Advances the clock to a timestamp that the job printed. Returns the timestamp's time on this
    /// clock, which may be before `now`.
    pub fn advance_by_timestamp(
        &mut self,
        timestamp: LogTimestamp,
        is_training: bool,
    ) -> (Time, Correction) {
        let ahead = timestamp.time - self.now;
        let is_first = self.basis < TimeBasis::Framework
            || (!is_training && ahead.abs() > UNRELATED_DATE_SECS);
        let shift = if is_first {
            self.calendar = Calendar::starting_with(timestamp.style);
            self.offsets = [None; 2];
            ahead
        } else {
            self.calendar.correct(timestamp, self.now)
        };
        let mut correction = Correction::from_shift(shift);
        if shift != 0.0 {
            correction = self.correct(correction);
        }
        self.basis = TimeBasis::Framework;
        self.live = self.live.map(|(read_at, _)| (read_at, read_at));

        let offset = *self.offsets[offset_index(timestamp)]
            .get_or_insert_with(|| time::nearest_zone(self.now - timestamp.time).unwrap_or(0.0));
        let mut at = timestamp.time + offset;
        let latest = self.last_printed().unwrap_or(self.now);
        if at - self.now > MIN_JUMP_SECS {
            at = self.explain_jump(timestamp, at, latest);
        } else if latest - at > MIN_JUMP_SECS && shift == 0.0 {
            correction = self.undo_jump(latest, at, Witness::OtherLine);
            if correction.retiming.is_none() {
                self.other_zone = plain_zone_difference(latest, at).or(self.other_zone);
                at = self.in_own_zone(at);
            }
        }
        self.advance_to_printed(at);
        (at, correction)
    }

    fn advance_to_printed(&mut self, at: Time) {
        if at - self.now > MIN_JUMP_SECS {
            self.jumps.push(self.now, at);
        }
        self.now = self.now.max(at);
        let (_, latest) = self.printed.get_or_insert((at, at));
        *latest = latest.max(at);
    }

    /// Returns the true time of a timestamp that seems to be `at`, far ahead of the `latest` one.
    #[cold]
    fn explain_jump(&mut self, timestamp: LogTimestamp, at: Time, latest: Time) -> Time {
        let is_jump_of =
            |seconds: f64| (-SAME_MOMENT_SECS..MIN_JUMP_SECS).contains(&(at - latest - seconds));
        let recent_set_back = self.set_back.filter(|(since, seconds)| {
            latest - since < MAX_SET_BACK_SECS && (at - latest - seconds).abs() < MIN_JUMP_SECS
        });
        let set_forward = if let Some((_, seconds)) = recent_set_back {
            seconds
        } else if timestamp.style != TimestampStyle::WithZone
            && is_jump_of(SUMMER_TIME_SECS)
            && self.calendar.may_begin_summer_time(timestamp.time - (at - latest), timestamp.time)
        {
            SUMMER_TIME_SECS
        } else {
            return self.in_own_zone(at);
        };
        self.set_back = None;
        self.add_to_offset(timestamp, -set_forward);
        at - set_forward
    }

    /// Converts a time from the log's other zone, if that makes it the present.
    fn in_own_zone(&self, at: Time) -> Time {
        let converted = self.other_zone.map(|zone| at - zone);
        converted.filter(|converted| (converted - self.now).abs() < MIN_JUMP_SECS).unwrap_or(at)
    }

    #[cold]
    fn undo_jump(&mut self, latest: Time, at: Time, witness: Witness) -> Correction {
        let retiming = self.jumps.undo(latest, at, witness);
        if let Some(Retiming { old_end, new_end, .. }) = retiming {
            let error = old_end - new_end;
            let zone =
                time::nearest_zone(error).filter(|zone| (zone - error).abs() <= SAME_MOMENT_SECS);
            self.other_zone = zone.or(self.other_zone);
        }
        self.correct(Correction { retiming, shift: 0.0 })
    }

    fn add_to_offset(&mut self, timestamp: LogTimestamp, seconds: f64) {
        *self.offsets[offset_index(timestamp)].get_or_insert(0.0) += seconds;
    }

    /// Sets the clock to the timestamp of a step line, and returns its time. `None` if the line is
    /// a late copy of an earlier step, which says nothing about the present.
    ///
    /// `usual_interval` is how long the job takes from one step line to this one.
    pub fn advance_by_step(
        &mut self,
        timestamp: LogTimestamp,
        step: Option<u64>,
        usual_interval: impl Fn() -> Option<f64>,
    ) -> Option<(Time, Correction)> {
        let mut at = timestamp.time + self.offsets[offset_index(timestamp)]?;
        let (first, latest) = *self.printed.get_or_insert((at, at));
        let is_next = self.last_step.is_none_or(|(last, _)| step.is_none() || step > last);
        if !is_next && !self.may_have_restarted {
            at = self.in_own_zone(at);
            // An earlier time than the log's first is another log, appended out of order.
            if self.last_step.is_some_and(|(_, last_at)| (first..=last_at).contains(&at)) {
                return None;
            }
        }

        let mut correction = Correction::default();
        if latest - at > MIN_JUMP_SECS {
            correction = self.undo_jump(latest, at, Witness::NextStep);
        }
        if correction.retiming.is_none() {
            match self.last_step {
                None => correction = self.take_zone_of_first_step(at),
                Some((_, last_at)) => {
                    let previous = if self.may_have_restarted { latest } else { last_at };
                    if previous - at > MIN_JUMP_SECS {
                        at += self.note_set_back(timestamp, previous, at, usual_interval());
                    }
                }
            }
        }
        self.advance_to_printed(at);
        if is_next {
            self.now = at;
            self.printed.iter_mut().for_each(|(_, latest)| *latest = at);
        }
        self.last_step = Some((step, at));
        self.may_have_restarted = false;
        self.jumps.note_step();
        Some((at, correction))
    }

    /// Moves the start-up into the zone of the first step line, if a launcher or a library printed
    /// it in another.
    #[cold]
    fn take_zone_of_first_step(&mut self, at: Time) -> Correction {
        let Some((first, latest)) = self.printed else { return Correction::default() };
        if first - at > MIN_JUMP_SECS {
            let zone = ((latest - at - SAME_MOMENT_SECS) / ZONE_UNIT_SECS).ceil() * ZONE_UNIT_SECS;
            self.other_zone = Some(zone);
            return self.correct(Correction::from_shift(-zone));
        }
        let retiming = self.jumps.undo_change_of_zone();
        let shift = retiming.map_or(0.0, |retiming| retiming.old_end - retiming.new_end);
        self.correct(Correction { retiming, shift })
    }

    /// Makes up for a clock that was set back, as at the end of summer time, so that a step seems
    /// to be `at` a time before the `previous` line. Returns the seconds by which it was set back.
    #[cold]
    fn note_set_back(
        &mut self,
        timestamp: LogTimestamp,
        previous: Time,
        at: Time,
        usual_interval: Option<f64>,
    ) -> f64 {
        let behind = previous - at;
        let in_zone_units = |seconds: f64| (seconds / ZONE_UNIT_SECS).ceil() * ZONE_UNIT_SECS;
        let seconds = match usual_interval {
            Some(interval) if !self.may_have_restarted => {
                let zone = in_zone_units(behind + interval / 2.0);
                let is_zone = zone - behind < 1.5 * interval + MAX_DELAY_AT_CHANGE_SECS;
                if is_zone { zone } else { behind + interval }
            }
            _ => in_zone_units(behind),
        };
        self.add_to_offset(timestamp, seconds);
        self.set_back = Some((previous, seconds));
        self.other_zone = None;
        seconds
    }

    /// Takes back a jump that only the log's last timestamp shows, if it is too long for a wait. It
    /// must be far longer if its line was an event, of which the latest was at `last_event_at`.
    pub fn undo_lone_jump(&mut self, last_event_at: Time) -> Correction {
        let lone = self.jumps.last().filter(|jump| {
            let length = jump.to - jump.from;
            let is_implausible = if last_event_at < jump.to {
                length > MAX_ZONE_OFFSET_SECS || plain_zone_difference(jump.from, jump.to).is_some()
            } else {
                length > UNRELATED_DATE_SECS
            };
            self.basis == TimeBasis::Framework
                && self.last_printed() == Some(jump.to)
                && is_implausible
        });
        let retiming =
            lone.map(|jump| Retiming { since: jump.from, old_end: jump.to, new_end: jump.from });
        self.correct(Correction { retiming, shift: 0.0 })
    }

    /// Notes that the events before the latest timestamp have been moved, so that they end `at`.
    pub fn note_fitted_events(&mut self, at: Time) {
        self.now = self.last_printed().map_or(at, |latest| latest.max(at));
        self.jumps.shorten_last(at, self.now);
    }

    /// Advances the clock to a time that was worked out from printed durations, and returns its
    /// time.
    pub fn advance_by_durations(&mut self, at: Time) -> Time {
        self.basis = self.basis.max(TimeBasis::Elapsed);
        let advance_secs = (at - self.now).max(0.0);
        // In a file that is read live, these seconds are part of the real time that has passed.
        if let Some((read_at, updated_at)) = &mut self.live {
            *updated_at = (*updated_at + advance_secs).min(*read_at);
        }
        self.now = self.now.max(at);
        self.now
    }

    /// Returns a time for an event whose line has none, and whether that is a real time, as it may
    /// be in a file that is read live. Otherwise it only keeps events in order.
    pub fn advance_for_untimed_event(&mut self) -> (Time, bool) {
        let before = self.now;
        let has_moved = self.advance_by_live_time().is_some_and(|now| now > before);
        self.now += ORDERING_STEP_SECS;
        (self.now, has_moved)
    }

    /// If the file is read live, adds the real time that has passed since the clock was last
    /// brought up to date, and returns the result.
    pub fn advance_by_live_time(&mut self) -> Option<Time> {
        let (read_at, updated_at) = self.live?;
        self.now = self.now + read_at - updated_at;
        self.live = Some((read_at, read_at));
        Some(self.now)
    }

    /// Dates a log whose dates are missing or guessed, given when its latest line was `written`.
    pub fn caught_up(&mut self, written: Time) -> Correction {
        self.written = written;
        if self.basis >= TimeBasis::Reading {
            return self.settle_guessed_date();
        }
        let correction = self.correct(Correction::from_shift(written - self.now));
        self.basis = TimeBasis::Reading;
        self.now = written;
        correction
    }

    /// Keeps a guessed year or date out of the future. Call this at the end of the log.
    pub fn settle_guessed_date(&mut self) -> Correction {
        if self.date_guess().is_none() {
            return Correction::default();
        }
        let latest = self.last_printed().unwrap_or(self.now);
        self.correct(Correction::from_shift(self.calendar.shift_before(latest, self.written)))
    }

    /// Notes that the next lines were written just before the agent's time `read_at`.
    pub fn reading_live(&mut self, read_at: Time) {
        let updated_at = self.live.map_or(read_at, |(_, updated_at)| updated_at);
        self.written = read_at;
        self.live = Some((read_at, updated_at));
    }

    /// If the file is read live and has no timestamps, sets the clock to the time of the read.
    pub fn set_by_read_time(&mut self) -> Option<Correction> {
        let (read_at, _) = self.live?;
        (self.basis == TimeBasis::Reading).then(|| self.set_by_arrival(read_at))
    }
}

fn offset_index(timestamp: LogTimestamp) -> usize {
    if timestamp.style == TimestampStyle::WithZone { WITH_ZONE } else { WITHOUT_ZONE }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::codec::{decode_plain, encode_plain};

    #[test]
    fn a_clock_stored_in_format_1_keeps_what_it_had_guessed_of_the_date() {
        #[derive(Serialize)]
        struct Format1 {
            basis: TimeBasis,
            year_is_a_guess: bool,
            spelling: TimestampStyle,
        }
        for (year_is_a_guess, spelling, guess) in [
            (true, TimestampStyle::NoDate, Some(DateGuess::Date)),
            (true, TimestampStyle::NoYear, Some(DateGuess::Year)),
            (false, TimestampStyle::NoYear, None),
        ] {
            let stored = Format1 { basis: TimeBasis::Framework, year_is_a_guess, spelling };
            let mut bytes = encode_plain(&stored);
            for _ in 0..2 {
                let clock: Clock = decode_plain(&bytes).unwrap();
                assert_eq!(clock.date_guess(), guess);
                bytes = encode_plain(&clock);
            }
        }
    }
}

//! The clock of one source, fed by whichever kinds of time its lines have.

use serde::{Deserialize, Serialize};

use crate::model::digest::TimeBasis;
use crate::util::time::{self, LogTimestamp, SECS_PER_DAY, Time, TimestampStyle, ZONE_UNIT_SECS};

/// How far each event with no time moves the clock, only to keep events in order.
const ORDERING_STEP_SECS: f64 = 1e-5;
/// Before any training, a forward jump of more than this shows that the earlier timestamp was an
/// old date in a banner, such as a build date.
const BANNER_JUMP_SECS: f64 = 30.0 * SECS_PER_DAY;
/// A jump of more than half a year, to a timestamp with a year, shows that the guessed year was
/// wrong.
const WRONG_YEAR_JUMP_SECS: f64 = 180.0 * SECS_PER_DAY;
/// If the day was taken for the month, midnight looks like a jump of about a month.
const SWAPPED_DATE_JUMP_SECS: f64 = 20.0 * SECS_PER_DAY;
/// A timestamp this far ahead is not believed, because the clock could not go back afterwards.
const MAX_JUMP_SECS: f64 = 365.0 * SECS_PER_DAY;
/// A step line this far in the past shows that the job's clock was set back. A smaller difference
/// is nearer to no change of zone than to any.
const CLOCK_SET_BACK_SECS: f64 = 0.5 * ZONE_UNIT_SECS;

/// Indexes into `Clock::offsets`.
const WITH_ZONE: usize = 0;
const WITHOUT_ZONE: usize = 1;

/// The time that a source's log has reached.
///
/// The clock starts at 0 with no basis, and switches whenever a more reliable kind of time turns
/// up. The methods that can switch it return a *shift*: the seconds that the caller must add to
/// every time recorded so far, to keep those on the same clock.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub basis: TimeBasis,
    pub now: Time,
    /// What to add to a printed timestamp to put it on this clock. A log may mix timestamps with a
    /// zone and local ones without, so each kind has an offset, set when the first is seen.
    offsets: [Option<f64>; 2],
    year_is_a_guess: bool,
    /// The style of the latest printed timestamp.
    #[serde(rename = "spelling")]
    last_style: Option<TimestampStyle>,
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

    /// Sets the clock to a container runtime's timestamp, and returns the shift.
    pub fn set_by_runtime(&mut self, at: Time) -> f64 {
        let shift = match std::mem::replace(&mut self.basis, TimeBasis::Runtime) {
            TimeBasis::Runtime => 0.0,
            TimeBasis::Framework => time::nearest_zone(at - self.now).unwrap_or(at - self.now),
            _ => at - self.now,
        };
        self.now = at;
        self.offsets[WITH_ZONE] = Some(0.0);
        self.offsets[WITHOUT_ZONE] = None;
        shift
    }

    /// Advances the clock to a timestamp that the job printed, and returns the shift.
    pub fn advance_by_timestamp(&mut self, timestamp: LogTimestamp, is_training: bool) -> f64 {
        let index = offset_index(timestamp);
        let ahead = timestamp.time - self.now;
        let style = timestamp.style;
        let previous_style = self.last_style.replace(style);
        let has_year = !matches!(style, TimestampStyle::NoYear | TimestampStyle::NoDate);
        let mut shift = 0.0;
        if self.basis < TimeBasis::Framework || (!is_training && ahead > BANNER_JUMP_SECS) {
            // This is the first timestamp to be believed.
            shift = ahead;
            self.year_is_a_guess = true;
            self.offsets = [None; 2];
            self.offsets[index] = Some(0.0);
        } else if (self.year_is_a_guess && has_year && ahead.abs() > WRONG_YEAR_JUMP_SECS)
            || (previous_style == Some(TimestampStyle::NoDate) && style != TimestampStyle::NoDate)
        {
            // The year or the date was guessed until now.
            shift = (ahead / SECS_PER_DAY).round() * SECS_PER_DAY;
        } else if (previous_style, style)
            == (Some(TimestampStyle::EitherOrder), TimestampStyle::EitherOrder)
            && ahead.abs() > SWAPPED_DATE_JUMP_SECS
        {
            // What was taken for the month was the day.
            shift = (ahead / SECS_PER_DAY).floor() * SECS_PER_DAY;
        }
        self.basis = TimeBasis::Framework;
        self.now += shift;
        self.year_is_a_guess &= !has_year;
        let offset = *self.offsets[index]
            .get_or_insert(time::nearest_zone(self.now - timestamp.time).unwrap_or(0.0));
        if timestamp.time + offset - self.now < MAX_JUMP_SECS {
            self.now = self.now.max(timestamp.time + offset);
        }
        self.live = self.live.map(|(read_at, _)| (read_at, read_at));
        shift
    }

    /// Whether to use a timestamp. In a log that has dates, a bare `10:00:05` is more likely to be
    /// a duration.
    pub fn accepts(&self, timestamp: &LogTimestamp) -> bool {
        timestamp.style != TimestampStyle::NoDate
            || (self.basis < TimeBasis::Runtime
                && self.last_style.is_none_or(|style| style == TimestampStyle::NoDate))
    }

    /// A timestamp's time on this clock. `None` until the clock has seen one of its kind.
    pub fn time_of(&self, timestamp: LogTimestamp) -> Option<Time> {
        Some(timestamp.time + self.offsets[offset_index(timestamp)]?)
    }

    /// Takes the timestamp of a step line. Steps never go back in time, so if this one seems to,
    /// the job's clock was set back, as at the end of summer time, and the offset makes up for
    /// that.
    pub fn correct_for_set_back(&mut self, timestamp: LogTimestamp) {
        let Some(offset) = &mut self.offsets[offset_index(timestamp)] else { return };
        let behind = self.now - (timestamp.time + *offset);
        if behind > CLOCK_SET_BACK_SECS {
            *offset += (behind / ZONE_UNIT_SECS).ceil() * ZONE_UNIT_SECS;
            self.now = timestamp.time + *offset;
        }
    }

    /// Advances the clock to a time that was worked out from printed durations, and returns its
    /// time.
    pub fn advance_by_durations(&mut self, at: Time) -> Time {
        self.basis = self.basis.max(TimeBasis::Elapsed);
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

    /// Dates a log that has no dates, given when its latest line was `written`, and returns the
    /// shift.
    pub fn caught_up(&mut self, written: Time) -> f64 {
        if self.basis >= TimeBasis::Reading {
            return 0.0;
        }
        let shift = written - self.now;
        self.basis = TimeBasis::Reading;
        self.now = written;
        shift
    }

    /// Notes that the next lines were written just before the agent's time `read_at`.
    pub fn reading_live(&mut self, read_at: Time) {
        let updated_at = self.live.map_or(read_at, |(_, updated_at)| updated_at);
        self.written = read_at;
        self.live = Some((read_at, updated_at));
    }

    /// If the file is read live and has no timestamps, sets the clock to the time of the read, and
    /// returns that.
    pub fn set_by_read_time(&mut self) -> Option<Time> {
        let (read_at, _) = self.live?;
        if self.basis != TimeBasis::Reading {
            return None;
        }
        self.now = read_at;
        Some(read_at)
    }
}

fn offset_index(timestamp: LogTimestamp) -> usize {
    if timestamp.style == TimestampStyle::WithZone { WITH_ZONE } else { WITHOUT_ZONE }
}

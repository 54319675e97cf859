//! A source's one clock, fed by whichever kinds of time its lines hold.

use serde::{Deserialize, Serialize};

use crate::model::digest::TimeBasis;
use crate::util::time::{self, DAY, Spelling, Stamp, Time, ZONE_UNIT};

/// Keeps events in order where the log has no times at all.
const TICK: f64 = 1e-5;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub basis: TimeBasis,
    pub now: Time,
    /// What to add to stamps with a zone and without, so that both run on this clock.
    offsets: [Option<f64>; 2],
    year_is_a_guess: bool,
    /// Of the latest stamp.
    spelling: Option<Spelling>,
    /// About when the log was written.
    written: Time,
    /// While a file is read live: the present, and the present at its latest stamp.
    live: Option<(Time, Time)>,
}

impl Clock {
    pub fn new(written: Time) -> Self {
        Self { written, ..Self::default() }
    }

    pub fn set_written(&mut self, written: Time) {
        self.written = written;
    }

    /// About the log's present, for stamps with no year.
    pub fn near(&self) -> Time {
        if self.basis >= TimeBasis::Reading { self.now } else { self.written }
    }

    /// Takes a runtime's stamp. Like the other inputs, returns how far the past must move to fit it.
    pub fn runtime(&mut self, at: Time) -> f64 {
        let shift = match std::mem::replace(&mut self.basis, TimeBasis::Runtime) {
            TimeBasis::Runtime => 0.0,
            TimeBasis::Framework => time::nearest_zone(at - self.now).unwrap_or(at - self.now),
            _ => at - self.now,
        };
        (self.now, self.offsets) = (at, [Some(0.0), None]);
        shift
    }

    /// Takes a stamp that the job printed. `has_events` says whether there is a past worth keeping.
    pub fn printed(&mut self, stamp: Stamp, has_events: bool) -> f64 {
        let kind = kind(stamp);
        let ahead = stamp.time - self.now;
        let has_year = !matches!(stamp.spelling, Spelling::NoYear | Spelling::NoDate);
        let spellings = (self.spelling.replace(stamp.spelling), stamp.spelling);
        let mut shift = 0.0;
        if self.basis < TimeBasis::Framework || (!has_events && ahead > 30.0 * DAY) {
            // The first stamp, or the one before it was some old date in a banner.
            (shift, self.offsets, self.year_is_a_guess) = (ahead, [None; 2], true);
            self.offsets[kind] = Some(0.0);
        } else if (self.year_is_a_guess && has_year && ahead.abs() > 180.0 * DAY)
            || (spellings.0 == Some(Spelling::NoDate) && spellings.1 != Spelling::NoDate)
        {
            shift = (ahead / DAY).round() * DAY;
        } else if spellings == (Some(Spelling::EitherOrder), Spelling::EitherOrder)
            && ahead.abs() > 20.0 * DAY
        {
            // What was taken for the month was the day.
            shift = (ahead / DAY).floor() * DAY;
        }
        (self.basis, self.now) = (TimeBasis::Framework, self.now + shift);
        self.year_is_a_guess &= !has_year;
        let offset = *self.offsets[kind]
            .get_or_insert(time::nearest_zone(self.now - stamp.time).unwrap_or(0.0));
        if stamp.time + offset - self.now < 365.0 * DAY {
            self.now = self.now.max(stamp.time + offset);
        }
        self.live = self.live.map(|(present, _)| (present, present));
        shift
    }

    /// In a log that has dates, a bare time is more likely a duration.
    pub fn believes(&self, stamp: &Stamp) -> bool {
        stamp.spelling != Spelling::NoDate
            || (self.basis < TimeBasis::Runtime
                && self.spelling.is_none_or(|latest| latest == Spelling::NoDate))
    }

    /// Where a stamp lies on this clock, once one of its kind has been taken.
    pub fn of(&self, stamp: Stamp) -> Option<Time> {
        Some(stamp.time + self.offsets[kind(stamp)]?)
    }

    /// A step was printed with this stamp. Steps never go back in time, so if it seems to have,
    /// the job's clock was set back, as at the end of summer time.
    pub fn keep_up_with(&mut self, stamp: Stamp) {
        let Some(offset) = &mut self.offsets[kind(stamp)] else { return };
        let behind = self.now - (stamp.time + *offset);
        if behind > 0.5 * ZONE_UNIT {
            *offset += (behind / ZONE_UNIT).ceil() * ZONE_UNIT;
            self.now = stamp.time + *offset;
        }
    }

    /// A line says that it is `at` by now, going by printed durations.
    pub fn reckon(&mut self, at: Time) -> Time {
        self.basis = self.basis.max(TimeBasis::Elapsed);
        self.now = self.now.max(at);
        self.now
    }

    /// The time for an event whose line has none, and whether it means anything.
    pub fn unstamped(&mut self) -> (Time, bool) {
        let before = self.now;
        let has_moved = self.live().is_some_and(|now| now > before);
        self.now += TICK;
        (self.now, has_moved)
    }

    /// The latest stamp and the time that has passed since, if the file is being read live.
    pub fn live(&mut self) -> Option<Time> {
        let (present, at_stamp) = self.live?;
        (self.now, self.live) = (self.now + present - at_stamp, Some((present, present)));
        Some(self.now)
    }

    /// The last line so far was `written` then, which dates a log that has no dates.
    pub fn caught_up(&mut self, written: Time) -> f64 {
        if self.basis >= TimeBasis::Reading {
            return 0.0;
        }
        let shift = written - self.now;
        (self.basis, self.now) = (TimeBasis::Reading, written);
        shift
    }

    pub fn reading_live(&mut self, present: Time) {
        (self.written, self.live) =
            (present, Some((present, self.live.map_or(present, |(_, at_stamp)| at_stamp))));
    }

    /// The time of reading, for a live file that has no stamps.
    pub fn read_at(&mut self) -> Option<Time> {
        let (present, _) = self.live.filter(|_| self.basis == TimeBasis::Reading)?;
        self.now = present;
        Some(present)
    }
}

fn kind(stamp: Stamp) -> usize {
    usize::from(stamp.spelling != Spelling::WithZone)
}

//! Fills in what a log's timestamps leave out of their dates, and knows when summer time begins.

use jiff::civil::Weekday;
use serde::{Deserialize, Serialize};

use crate::model::digest::DateGuess;
use crate::util::time::{self, LogTimestamp, SECS_PER_DAY, Time, TimestampStyle, midnight};

pub const SUMMER_TIME_SECS: f64 = 3600.0;
/// A jump of more than half a year, to a timestamp with a year, shows that the guessed year was
/// wrong.
const WRONG_YEAR_JUMP_SECS: f64 = 180.0 * SECS_PER_DAY;
/// If the day was taken for the month, midnight looks like a jump of about a month.
const SWAPPED_DATE_JUMP_SECS: f64 = 20.0 * SECS_PER_DAY;
/// If the day was taken for the year, midnight looks like a jump of about a year.
const MISREAD_YEAR_JUMP_SECS: f64 = 300.0 * SECS_PER_DAY;
/// In a log with dates, a bare `10:00:05` is a timestamp only if it is this soon after the clock.
const MAX_BARE_TIME_AHEAD_SECS: f64 = 600.0;

/// What a source's timestamps have shown of their dates.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Calendar {
    /// There have been timestamps, and none of them had a year.
    year_is_a_guess: bool,
    /// Some timestamp before the latest had a day and a month.
    has_earlier_date: bool,
    /// The style of the latest timestamp.
    #[serde(rename = "spelling")]
    last_style: Option<TimestampStyle>,
}

impl Calendar {
    pub fn starting_with(style: TimestampStyle) -> Self {
        Self {
            year_is_a_guess: !style.has_year(),
            has_earlier_date: false,
            last_style: Some(style),
        }
    }

    /// The part of the date that no timestamp has given.
    pub fn guess(&self) -> Option<DateGuess> {
        let has_date = self.has_earlier_date || self.last_style != Some(TimestampStyle::NoDate);
        self.year_is_a_guess.then_some(if has_date { DateGuess::Year } else { DateGuess::Date })
    }

    /// Whether a bare `10:00:05` that is `ahead` of the clock is a timestamp. In a log that has
    /// dates, it is more likely to be a duration.
    pub fn accepts_bare_time(&self, timestamp: &LogTimestamp, ahead: f64) -> bool {
        self.last_style.is_none_or(|style| style == TimestampStyle::NoDate)
            || !timestamp.whole_seconds
            || (-1.0..MAX_BARE_TIME_AHEAD_SECS).contains(&ahead)
    }

    /// Takes the next timestamp, and returns the whole days by which it shows the date of the
    /// clock's time `now` to be wrong, in seconds.
    #[inline]
    pub fn correct(&mut self, timestamp: LogTimestamp, now: Time) -> f64 {
        let style = timestamp.style;
        let ahead = timestamp.time - now;
        let guess = self.guess();
        let previous_style = self.last_style.replace(style);
        self.has_earlier_date = guess != Some(DateGuess::Date);
        self.year_is_a_guess &= !style.has_year();
        if self.guess() < guess {
            let was_wrong = guess == Some(DateGuess::Date) || ahead.abs() > WRONG_YEAR_JUMP_SECS;
            if was_wrong { (ahead / SECS_PER_DAY).round() * SECS_PER_DAY } else { 0.0 }
        } else if style == TimestampStyle::EitherOrder
            && previous_style == Some(style)
            && ahead.abs() > SWAPPED_DATE_JUMP_SECS
        {
            error_from_order_of_date(now, timestamp.time)
        } else {
            0.0
        }
    }

    /// The shift that puts a guessed date as late as it can be, given that the log had reached
    /// `now` when it was `written`. A day is allowed for the time zone.
    pub fn shift_before(&self, now: Time, written: Time) -> f64 {
        match self.guess() {
            Some(DateGuess::Date) => ((written - now) / SECS_PER_DAY).round() * SECS_PER_DAY,
            Some(DateGuess::Year) if now > written + SECS_PER_DAY => {
                let date = time::to_civil(now);
                let in_year =
                    |year: i16| midnight(year.into(), date.month().into(), date.day().into());
                let midnights = in_year(date.year() - 1).zip(in_year(date.year()));
                midnights.map_or(0.0, |(earlier, guessed)| earlier - guessed)
            }
            _ => 0.0,
        }
    }

    /// Whether some country's clocks skip an hour between these two local times. They do that in
    /// spring, on a Sunday or a Friday, from midnight to 3 o'clock.
    #[cold]
    pub fn may_begin_summer_time(&self, from: Time, to: Time) -> bool {
        let skipped_from = (from / SUMMER_TIME_SECS).floor() * SUMMER_TIME_SECS + SUMMER_TIME_SECS;
        let skipped = time::to_civil(skipped_from);
        skipped_from + SUMMER_TIME_SECS <= to
            && skipped.hour() <= 3
            && (self.guess() == Some(DateGuess::Date) || matches!(skipped.month(), 3 | 4 | 9 | 10))
            && (self.guess().is_some()
                || matches!(skipped.weekday(), Weekday::Sunday | Weekday::Friday))
    }
}

/// How wrong the date of `now` is, if the long jump from it to `next` comes from reading dates such
/// as `11/09/24` in the wrong order. Otherwise 0.
#[cold]
fn error_from_order_of_date(now: Time, next: Time) -> f64 {
    let with_day_and_month_exchanged = |at: Time| {
        let date = time::to_civil(at);
        Some(
            midnight(date.year().into(), date.day().into(), date.month().into())?
                + at % SECS_PER_DAY,
        )
    };
    let true_next = with_day_and_month_exchanged(next).unwrap_or(next);
    let true_wait = with_day_and_month_exchanged(now)
        .map(|true_now| true_next - true_now)
        .filter(|wait| (-SECS_PER_DAY..SWAPPED_DATE_JUMP_SECS).contains(wait));
    match true_wait {
        Some(wait) => ((next - now - wait) / SECS_PER_DAY).round() * SECS_PER_DAY,
        None if (next - now).abs() > MISREAD_YEAR_JUMP_SECS => {
            ((next - now) / SECS_PER_DAY).floor() * SECS_PER_DAY
        }
        None => 0.0,
    }
}

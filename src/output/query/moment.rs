//! Parses the start or end of a period, as people write it.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::util::duration;
use crate::util::text::printable;
use crate::util::time::{self, Time};

/// An absolute time, or a time relative to now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    At(Time),
    /// This many seconds before now. It moves with the clock, which matters to a view that is
    /// redrawn.
    Ago(f64),
}

impl Moment {
    pub fn as_of(self, now: Time) -> Time {
        match self {
            Self::At(at) => at,
            Self::Ago(seconds) => now - seconds,
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As in logs, a time with no zone is UTC.
        let in_utc = |civil: DateTime| Offset::UTC.to_timestamp(civil).ok();
        let civil = || in_utc(text.strip_suffix(" UTC").unwrap_or(text).parse().ok()?);
        let instant = || text.parse::<Timestamp>().ok().or_else(civil);
        let unix =
            text.parse().ok().and_then(time::from_unix).map(|timestamp| Self::At(timestamp.time));
        unix.or_else(|| instant().map(|at| Self::At(at.as_duration().as_secs_f64())))
            .or_else(|| duration::parse(text).map(|span| Self::Ago(span.as_secs_f64().abs())))
            .or((text == "now").then_some(Self::Ago(0.0)))
            .ok_or_else(|| {
                format!(
                    "`{}` is not a time; write it as in 2026-03-01, 2026-03-01T10:00+01:00, or 90m, \
                     12h or 7d for that long ago",
                    printable(text.as_bytes())
                )
            })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(at) => time::to_timestamp(*at).fmt(formatter),
            Self::Ago(seconds) => write!(formatter, "{seconds}s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_dates_and_durations_are_read_and_written() {
        const MARCH: Time = 1_772_323_200.0;
        for (text, want) in [
            ("2026-03-01", Moment::At(MARCH)),
            ("2026-03-01 10:00", Moment::At(MARCH + 36_000.0)),
            ("2026-03-01 10:00:05 UTC", Moment::At(MARCH + 36_005.0)),
            ("2026-03-01T10:00:05.5Z", Moment::At(MARCH + 36_005.5)),
            ("2026-03-01T10:00+01:00", Moment::At(MARCH + 32_400.0)),
            ("1772323200", Moment::At(MARCH)),
            ("1772323200000", Moment::At(MARCH)),
            ("7d", Moment::Ago(604_800.0)),
            ("1w ago", Moment::Ago(604_800.0)),
            ("1h30m", Moment::Ago(5400.0)),
            ("now", Moment::Ago(0.0)),
        ] {
            assert_eq!((text.parse(), want.to_string().parse()), (Ok(want), Ok(want)), "{text}");
        }
        for text in ["", "7", "soon", "2026-02-30", "10:00", "1mo", "NaN", "2026-03-01 10:00 CET"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}

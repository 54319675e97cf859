//! Reads timestamps in a format that a profile declares, in `strftime` notation or as a Go layout.

use std::sync::Arc;

use jiff::fmt::strtime::BrokenDownTime;

use super::dates::nearest_midnight;
use crate::util::time::{LogTimestamp, Time, TimestampStyle, midnight};

/// Any instant will do to test that a format can read what it writes.
const TEST_TIME: Time = 1e9;

/// The elements of a Go layout, each with its `strftime` equivalent. Of two that start alike, the
/// longer comes first.
const GO_PARTS: [(&str, &str); 25] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", ""),
    ("2006", "%Y"),
    ("Z07:00", "%:z"),
    ("Z0700", "%z"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    ("PM", "%p"),
    ("pm", "%p"),
    ("01", "%m"),
    ("02", "%d"),
    ("_2", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S%.f"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%m"),
    ("2", "%d"),
    ("3", "%I"),
    ("4", "%M"),
    ("5", "%S%.f"),
];

/// A `strftime` format that gives at least a month, a day and a time of day.
#[derive(Clone, Debug)]
pub struct TimeFormat(Arc<str>);

impl TimeFormat {
    /// Checks a format. The error reads "needs ...", so that the caller can put the key's name
    /// first.
    pub fn new(text: &str) -> Result<Self, String> {
        let example = jiff::fmt::strtime::format(text, crate::util::time::to_timestamp(TEST_TIME));
        let format = Self(text.into());
        match example {
            Ok(example) if format.parse(example.as_bytes(), TEST_TIME).is_some() => Ok(format),
            _ => {
                Err("needs a month, a day and a time of day, as in `%d.%m.%Y %H:%M:%S`".to_owned())
            }
        }
    }

    /// Translates a Go layout, such as `2006-01-02 15:04:05`, to `strftime` notation.
    pub fn from_go_layout(mut layout: &str) -> Result<String, String> {
        let mut format = String::new();
        while let Some(next) = layout.chars().next() {
            let (element, directive) = GO_PARTS
                .into_iter()
                .find(|(element, _)| layout.starts_with(element))
                .unwrap_or((&layout[..next.len_utf8()], "?"));
            format += match directive {
                "?" if next == '%' => "%%",
                "?" => element,
                directive => directive,
            };
            layout = &layout[element.len()..];
            // Go reads a fraction after the seconds whether or not the layout has one.
            if let Some(fraction) = layout
                .strip_prefix(['.', ','])
                .filter(|rest| directive.ends_with('f') && rest.starts_with(['0', '9']))
            {
                layout = fraction.trim_start_matches(['0', '9']);
            }
        }
        let remedy = "needs a month, a day and a time of day, as in `2006-01-02 15:04:05`";
        Self::new(&format).map(|_| format).map_err(|_| remedy.to_owned())
    }

    /// Reads the timestamp at the start of `text`, in this format or else in ISO 8601.
    ///
    /// `near` is about when the line was written, and gives the year if the format has none.
    pub fn parse(&self, text: &[u8], near: Time) -> Option<LogTimestamp> {
        let read = |text: &[u8]| Some(BrokenDownTime::parse_prefix(&*self.0, text).ok()?.0);
        // Python's loggers put a comma before the fraction of a second, and `jiff` expects a dot.
        let dotted: Vec<u8> =
            (0..text.len())
                .map(|at| {
                    if text[at] == b',' && at >= 3 && text[at - 3] == b':' {
                        b'.'
                    } else {
                        text[at]
                    }
                })
                .collect();
        let Some(parts) = read(&dotted).or_else(|| read(text)) else {
            return crate::util::time::parse(text).map(|(timestamp, _)| timestamp);
        };
        let (month, day, clock) =
            (parts.month()?.into(), parts.day()?.into(), parts.to_time().ok()?);
        let seconds = clock.duration_since(jiff::civil::Time::midnight()).as_secs_f64();
        let (midnight, spelling) = match (parts.year(), parts.offset()) {
            (None, _) => (nearest_midnight(month, day, near)?, TimestampStyle::NoYear),
            (Some(year), None) => (midnight(year.into(), month, day)?, TimestampStyle::NoZone),
            (Some(year), Some(zone)) => (
                midnight(year.into(), month, day)? - f64::from(zone.seconds()),
                TimestampStyle::WithZone,
            ),
        };
        Some(LogTimestamp {
            time: midnight + seconds,
            style: spelling,
            whole_seconds: parts.subsec_nanosecond().is_none(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_layouts_read_what_go_would() {
        for (layout, text) in [
            ("2006-01-02T15:04:05.999999999Z", "2026-03-01T22:00:05.25Z"),
            ("2006-01-02T15:04:05Z07:00", "2026-03-01T23:00:05.25+01:00"),
            ("2006-01-02T15:04:05Z07:00", "2026-03-01T22:00:05.25Z"),
            ("2006-01-02 15:04:05,000", "2026-03-01 22:00:05,250"),
            ("02/01/2006 03:04:05.000 PM", "01/03/2026 10:00:05.250 PM"),
            ("Mon Jan _2 15:04:05 2006", "Sun Mar  1 22:00:05.25 2026"),
        ] {
            let format = TimeFormat::new(&TimeFormat::from_go_layout(layout).unwrap()).unwrap();
            assert_eq!(
                format.parse(text.as_bytes(), 0.0).map(|timestamp| timestamp.time),
                Some(1_772_402_405.25),
                "{layout}"
            );
        }
        assert!(
            TimeFormat::from_go_layout("15:04").is_err() && TimeFormat::new("%Y-%m-%").is_err()
        );
    }
}

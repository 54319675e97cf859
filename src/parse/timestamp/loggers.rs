//! Recognises the timestamps that common loggers put at the start of a line.

use crate::util::time::{
    LogTimestamp, SECS_PER_DAY, Time, TimestampStyle, midnight, parse, time_of_day, two_digits,
};

/// How far into a line a timestamp is looked for, after a level and a logger's name.
const HEAD_BYTES: usize = 96;
/// How far into a line the `[` of a level is looked for, after a logger's name.
const MAX_LOGGER_NAME_BYTES: usize = 32;
/// A date with no year may be this far after `near`, which is only an estimate. A later one is
/// taken to be in the previous year.
const MAX_AHEAD_SECS: f64 = 30.0 * SECS_PER_DAY;
const LEVELS: [&[u8]; 5] = [b"INFO", b"WARN", b"ERROR", b"DEBUG", b"CRITICAL"];
const MONTHS: &[u8; 36] = b"JanFebMarAprMayJunJulAugSepOctNovDec";
const WEEKDAYS: &[u8; 21] = b"MonTueWedThuFriSatSun";

/// Returns the timestamp at the start of `line`, after its log level, or early in a JSON object.
///
/// A date in the middle of a sentence is more often a build date or a sample of data, so it does
/// not count. `near` is about when the line was written, for timestamps with no year or no date.
pub fn in_line_head(line: &[u8], near: Time) -> Option<LogTimestamp> {
    let line = line.trim_ascii_start();
    let after_level = || {
        memchr::memchr_iter(b':', &line[..line.len().min(HEAD_BYTES)])
            .find_map(|colon| Some(parse(&line[colon.checked_sub("2026-03-01 10".len())?..])?.0))
    };
    match *line.first()? {
        b'[' => at_start(&line[1..], near).or_else(after_level),
        b'{' => after_level(),
        b'A'..=b'Z' if LEVELS.iter().any(|level| line.starts_with(level)) => after_level(),
        _ => at_start(line, near)
            .or_else(|| names_level_in_brackets(line).then(after_level).flatten()),
    }
}

/// Whether the line starts like `name [INFO] `.
fn names_level_in_brackets(line: &[u8]) -> bool {
    let Some(head) = line.first_chunk::<MAX_LOGGER_NAME_BYTES>() else { return false };
    memchr::memchr(b'[', head).is_some_and(|open| {
        open > 0 && LEVELS.iter().any(|level| line[open + 1..].starts_with(level))
    })
}

fn at_start(text: &[u8], near: Time) -> Option<LogTimestamp> {
    if text.first()?.is_ascii_digit() {
        let by_day = || day_first(text, near).or_else(|| clock_only(text, near));
        parse(text).map(|(timestamp, _)| timestamp).or_else(|| numeric(text, near)).or_else(by_day)
    } else if text[0].is_ascii_uppercase() {
        glog(text, near).or_else(|| month_first(text, near))
    } else {
        None
    }
}

/// Reads `W0301 10:00:05`. Some loggers drop the month's leading zero.
fn glog(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let (month, rest) = match text {
        [b'I' | b'W' | b'E' | b'F', _, _, _, _, b' ', ..] => (two_digits(text, 1)?, &text[3..]),
        [b'I' | b'W' | b'E' | b'F', month @ b'1'..=b'9', _, _, b' ', ..] => {
            (i64::from(month - b'0'), &text[2..])
        }
        _ => return None,
    };
    on_day(None, month, two_digits(rest, 0)?, &rest[3..], near)
}

/// Reads `03/01/2026 10:00:05`, `01.03.2026 10:00:05` and `03/01 10:00:05`.
fn numeric(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let (first, [separator @ (b'/' | b'.' | b'-'), rest @ ..]) = digits(text, 2)? else {
        return None;
    };
    let (second, rest) = digits(rest, 2)?;
    let (year, rest) = match rest.strip_prefix(&[*separator]) {
        // With a two-digit year, as in `23-07-18`, the order is unknown, so that is refused.
        Some(rest) => {
            digits(rest, 4).filter(|(year, _)| *year > 99).map(|(year, rest)| (Some(year), rest))?
        }
        None => (None, rest),
    };
    let (month, day) =
        if *separator == b'.' || first > 12 { (second, first) } else { (first, second) };
    let clock = rest.strip_prefix(b",").unwrap_or(rest).strip_prefix(b" ")?;
    let timestamp = on_day(year, month, day, clock, near)?;
    Some(if year.is_some() {
        LogTimestamp { style: TimestampStyle::EitherOrder, ..timestamp }
    } else {
        timestamp
    })
}

/// Reads `01-Mar-2026 10:00:05` and `1 Mar 2026 10:00:05`.
fn day_first(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let (day, rest) = digits(text, 2)?;
    let (month, rest) = named(MONTHS, rest.get(1..)?)?;
    let (year, rest) = digits(rest, 4)?;
    on_day(Some(2000 + year % 100), month, day, rest.get(1..)?, near)
}

/// Reads `Mar  1 10:00:05`, `Mar 1, 2026 10:00:05` and `Sun Mar  1 10:00:05 2026`.
fn month_first(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let text = named(WEEKDAYS, text).map_or(text, |(_, rest)| rest.trim_ascii_start());
    let Some((month, rest)) = named(MONTHS, text) else { return day_first(text, near) };
    let (day, rest) = digits(rest.trim_ascii_start(), 2)?;
    let rest = rest.strip_prefix(b",").unwrap_or(rest).strip_prefix(b" ")?;
    let is_year = |(year, _): &(i64, &[u8])| (1970..2200).contains(year);
    if let Some((year, rest)) = digits(rest, 4).filter(is_year) {
        return on_day(Some(year), month, day, rest.get(1..)?, near);
    }
    let after_clock = rest.split(|&byte| byte == b' ').skip(1).take(2);
    let year = after_clock.filter_map(|word| digits(word, 4)).find(is_year);
    on_day(year.map(|(year, _)| year), month, day, rest, near)
}

/// Reads `10:00:05`, on the day that puts it closest to `near`.
fn clock_only(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let (seconds, length) = time_of_day(text)?;
    let time = ((near - seconds) / SECS_PER_DAY).round() * SECS_PER_DAY + seconds;
    matches!(text.get(length), Some(b' ' | b']')).then_some(LogTimestamp {
        time,
        style: TimestampStyle::NoDate,
        whole_seconds: length == 8,
    })
}

/// Reads the time of day in `clock`, with any AM or PM, and puts it on the given date.
fn on_day(
    year: Option<i64>,
    month: i64,
    day: i64,
    clock: &[u8],
    near: Time,
) -> Option<LogTimestamp> {
    let (seconds, length) = time_of_day(clock)?;
    let seconds = match &clock[length..] {
        [b' ', b'A', b'M', ..] => seconds % (SECS_PER_DAY / 2.0),
        [b' ', b'P', b'M', ..] => seconds % (SECS_PER_DAY / 2.0) + SECS_PER_DAY / 2.0,
        _ => seconds,
    };
    let (midnight, spelling) = match year {
        Some(year) => (midnight(year, month, day)?, TimestampStyle::NoZone),
        None => (latest_midnight(month, day, near)?, TimestampStyle::NoYear),
    };
    Some(LogTimestamp { time: midnight + seconds, style: spelling, whole_seconds: length == 8 })
}

/// The start of this month and day, in the latest year that does not put it well after `near`.
pub fn latest_midnight(month: i64, day: i64, near: Time) -> Option<Time> {
    let year = 1970 + (near / (365.2425 * SECS_PER_DAY)) as i64;
    let mut midnights = (year - 1..=year + 1).rev().filter_map(|year| midnight(year, month, day));
    midnights.find(|&midnight| midnight <= near + MAX_AHEAD_SECS)
}

fn digits(text: &[u8], max_digits: usize) -> Option<(i64, &[u8])> {
    crate::util::text::leading_number(text, max_digits).map(|(value, rest)| (value.into(), rest))
}

/// Returns which of the three-letter `names` starts `text`, counting from 1, and the text after the
/// separator that follows it.
fn named<'a>(names: &[u8], text: &'a [u8]) -> Option<(i64, &'a [u8])> {
    let (name, [b' ' | b'-' | b'/' | b',', rest @ ..]) = text.split_first_chunk::<3>()? else {
        return None;
    };
    Some((1 + names.chunks(3).position(|known| known == name)? as i64, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(text: &str) -> Time {
        text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as f64 / 1e6
    }

    #[test]
    fn a_loggers_timestamp_counts_and_a_date_in_a_sentence_does_not() {
        let near = instant("2026-01-02T00:00:00Z");
        for (line, want) in [
            (" [2026-03-01 10:00:05.5] iteration 1", Some("2026-03-01T10:00:05.5Z")),
            ("2026-03-01 10:00:05,250 - root - INFO", Some("2026-03-01T10:00:05.25Z")),
            ("[INFO|trainer.py:25] 2026-03-01 10:00:05,500 >> x", Some("2026-03-01T10:00:05.5Z")),
            (r#"{"ts": "2026-03-01T11:00:05+01:00", "step": 1}"#, Some("2026-03-01T10:00:05Z")),
            ("train [INFO] 2026-03-01 10:00:05,500 x", Some("2026-03-01T10:00:05.5Z")),
            ("W1231 23:00:00.000000 42 api.py:1] x", Some("2025-12-31T23:00:00Z")),
            ("[E101 02:55:56.5 ProcessGroupNCCL.cpp:694]", Some("2026-01-01T02:55:56.5Z")),
            ("03/01/2026 10:00:05 - INFO", Some("2026-03-01T10:00:05Z")),
            ("13/01/2026 01:00:05 PM x", Some("2026-01-13T13:00:05Z")),
            ("01.03.2026 10:00:05 x", Some("2026-03-01T10:00:05Z")),
            ("[12/30 10:00:05 events]: x", Some("2025-12-30T10:00:05Z")),
            ("01-Mar-2026 10:00:05 x", Some("2026-03-01T10:00:05Z")),
            ("Sun, 01 Mar 2026 10:00:05 x", Some("2026-03-01T10:00:05Z")),
            ("Sun Mar  1 10:00:05 UTC 2026 x", Some("2026-03-01T10:00:05Z")),
            ("Mar 1, 2026 10:00:05 x", Some("2026-03-01T10:00:05Z")),
            ("Dec 31 10:00:05 host train[12]: x", Some("2025-12-31T10:00:05Z")),
            ("[23:59:05] x", Some("2026-01-01T23:59:05Z")),
            ("Built on 2021-03-01 10:00:05", None),
            ("2026-13-01 10:00:05", None),
            ("10/40 00:00", None),
            ("23-07-18 11:48:36 - x", None),
        ] {
            assert_eq!(
                in_line_head(line.as_bytes(), near).map(|timestamp| timestamp.time),
                want.map(instant),
                "{line}"
            );
        }
    }
}

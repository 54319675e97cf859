//! Reads the ways in which loggers write a date and a time of day.
//!
//! In every function, `near` is about when the line was written. It supplies a missing year or
//! date, and helps to decide which number is the day.

use crate::util::time::{
    self, LogTimestamp, SECS_PER_DAY, Time, TimestampStyle, midnight, time_of_day,
};

/// A date such as `03/01/26` is read in an unusual order if only that puts it this close to `near`.
/// Exchanging a day and a month moves a date by at least 27 days.
const SAME_PERIOD_SECS: f64 = 13.0 * SECS_PER_DAY;
/// No training log is older, so a two-digit number below this is not a year.
const MIN_TWO_DIGIT_YEAR: i64 = 12;
/// The longest text between a date and its time, which is ` - `.
const MAX_SEPARATOR_BYTES: usize = 3;
const MONTHS: &[u8; 36] = b"JanFebMarAprMayJunJulAugSepOctNovDec";
const WEEKDAYS: &[u8; 21] = b"MonTueWedThuFriSatSun";

/// A date as its midnight in UTC and what it leaves open, with the text after it.
type Date<'a> = (Time, TimestampStyle, &'a [u8]);

/// Reads the timestamp that starts `text`.
pub fn at_start(text: &[u8], near: Time) -> Option<LogTimestamp> {
    if let Some((timestamp, length)) = time::parse(text) {
        return Some(with_suffix(timestamp, &text[length..]));
    }
    let date = match text {
        [b'0'..=b'9', _, b':', ..] => return time_only(text, near),
        [b'0'..=b'9', ..] => numeric(text, near).or_else(|| day_first(text)),
        [b'I' | b'W' | b'E' | b'F', b'0'..=b'9', ..] => unseparated(&text[1..], near),
        [b'A'..=b'Z', ..] => {
            let text = named(WEEKDAYS, text).map_or(text, |(_, rest)| rest.trim_ascii_start());
            month_first(text, near).or_else(|| day_first(text))
        }
        _ => None,
    };
    with_time_of_day(date?)
}

/// Reads a date that has only numbers.
fn numeric(text: &[u8], near: Time) -> Option<Date<'_>> {
    let (first, [separator @ (b'/' | b'.' | b'-' | b'_'), rest @ ..]) = digits(text, 4)? else {
        return unseparated(text, near);
    };
    let Some((second, rest)) = digits(rest, 2) else {
        let (month, rest) = named(MONTHS, rest)?;
        let (day, rest) = digits(rest, 2)?;
        return Some((midnight(first, month, day)?, TimestampStyle::NoZone, rest));
    };
    let Some((third, rest)) = rest.strip_prefix(&[*separator]).and_then(|rest| digits(rest, 4))
    else {
        // Loggers pad a date, whereas `3/10` is a count.
        let is_padded = text.len() - rest.len() == "03/01".len();
        let is_day_first = *separator == b'.' || first > 12;
        let (month, day) = if is_day_first { (second, first) } else { (first, second) };
        let midnight = nearest_midnight(month, day, near)?;
        return is_padded.then_some((midnight, TimestampStyle::NoYear, rest));
    };
    if first > 99 {
        return Some((midnight(first, second, third)?, TimestampStyle::NoZone, rest));
    }
    let midnight = in_likeliest_order([first, second, third], *separator, near)?;
    Some((midnight, TimestampStyle::EitherOrder, rest))
}

/// Reads the numbers of a date such as `03/01/2026`, `01.03.26` or `26-03-01`, in the order that is
/// usual with their separator unless another fits better.
fn in_likeliest_order([first, second, third]: [i64; 3], separator: u8, near: Time) -> Option<Time> {
    let date = |year: i64, month, day| match year {
        100.. => midnight(year, month, day),
        MIN_TWO_DIGIT_YEAR.. if 2000 + year <= year_of(near) + 1 => {
            midnight(2000 + year, month, day)
        }
        _ => None,
    };
    let month_first = date(third, first, second);
    let day_first = date(third, second, first);
    let year_first = date(first, second, third);
    let readings = match separator {
        b'/' => [month_first, day_first, year_first],
        b'.' => [day_first, year_first, None],
        _ => [year_first, month_first, day_first],
    };
    let mut readings = readings.into_iter().flatten();
    let close = readings.clone().find(|midnight| (midnight - near).abs() < SAME_PERIOD_SECS);
    close.or_else(|| readings.next())
}

/// Reads `20260301` and `0301`. Some loggers drop the month's leading zero.
fn unseparated(text: &[u8], near: Time) -> Option<Date<'_>> {
    let (number, rest) = digits(text, 8)?;
    let (year, month, day) = (number / 10_000, number / 100 % 100, number % 100);
    match text.len() - rest.len() {
        8 => Some((midnight(year, month, day)?, TimestampStyle::NoZone, rest)),
        3 | 4 => Some((nearest_midnight(month, day, near)?, TimestampStyle::NoYear, rest)),
        _ => None,
    }
}

/// Reads `01-Mar-2026`, `01-Mar-26` and `1 Mar 2026`.
fn day_first(text: &[u8]) -> Option<Date<'_>> {
    let (day, rest) = digits(text, 2)?;
    let (month, rest) = named(MONTHS, rest.get(1..)?)?;
    let (year, rest) = digits(rest, 4)?;
    Some((midnight(2000 + year % 100, month, day)?, TimestampStyle::NoZone, rest))
}

/// Reads `Mar  1`, `Mar 1, 2026` and `Mar  1 10:00:05 2026`.
fn month_first(text: &[u8], near: Time) -> Option<Date<'_>> {
    let (month, rest) = named(MONTHS, text)?;
    let (day, rest) = digits(rest.trim_ascii_start(), 2)?;
    let year_in = |word| digits(word, 4).filter(|(year, _)| (1970..2200).contains(year));
    let next = after_separator(rest);
    let after_time = || next.split(|&byte| byte == b' ').skip(1).take(2).find_map(year_in);
    match year_in(next).or_else(|| after_time().map(|(year, _)| (year, rest))) {
        Some((year, rest)) => Some((midnight(year, month, day)?, TimestampStyle::NoZone, rest)),
        None => Some((nearest_midnight(month, day, near)?, TimestampStyle::NoYear, rest)),
    }
}

/// Reads `10:00:05`, on the day that puts it closest to `near`.
fn time_only(text: &[u8], near: Time) -> Option<LogTimestamp> {
    let (seconds, length) = time_of_day(text)?;
    let rest = &text[length..];
    let seconds = on_24_hour_clock(seconds, rest);
    let time = ((near - seconds) / SECS_PER_DAY).round() * SECS_PER_DAY + seconds;
    matches!(rest, [b' ' | b']' | b'|', ..] | [b':', b' ', ..]).then_some(LogTimestamp {
        time,
        style: TimestampStyle::NoDate,
        whole_seconds: length == 8,
    })
}

/// Reads the time of day that follows a date.
fn with_time_of_day((midnight, style, rest): Date<'_>) -> Option<LogTimestamp> {
    let text = after_separator(rest);
    let (seconds, length) = time_of_day(text).or_else(|| with_one_digit_hour(text, style))?;
    let timestamp = LogTimestamp { time: midnight + seconds, style, whole_seconds: length <= 8 };
    Some(with_suffix(timestamp, &text[length..]))
}

/// Reads `9:00:05`. Python prints durations like that, so it counts only after a whole date.
fn with_one_digit_hour(text: &[u8], style: TimestampStyle) -> Option<(f64, usize)> {
    let mut padded = *b"00:00:00";
    padded[1..].copy_from_slice(text.first_chunk::<7>()?);
    let (seconds, _) = time_of_day(&padded)?;
    (style != TimestampStyle::NoYear).then_some((seconds, 7))
}

/// Applies the ` PM` or the ` +0100` that may start `rest`, the text after a time of day.
#[inline]
fn with_suffix(timestamp: LogTimestamp, rest: &[u8]) -> LogTimestamp {
    match rest {
        [b' ', b'A' | b'P', b'M', ..] => {
            let seconds = timestamp.time % SECS_PER_DAY;
            let time = timestamp.time - seconds + on_24_hour_clock(seconds, rest);
            LogTimestamp { time, ..timestamp }
        }
        [b' ', b'+' | b'-', b'0' | b'1', ..] | [b'+' | b'-', b'0' | b'1', ..]
            if timestamp.style == TimestampStyle::NoZone =>
        {
            let offset = time::zone(rest.trim_ascii_start()).map(|(offset, _)| offset);
            match offset.filter(|offset| offset % time::ZONE_UNIT_SECS == 0.0) {
                Some(offset) => LogTimestamp {
                    time: timestamp.time - offset,
                    style: TimestampStyle::WithZone,
                    ..timestamp
                },
                None => timestamp,
            }
        }
        _ => timestamp,
    }
}

/// Converts the `seconds` of a time of day, if `rest` starts with ` AM` or ` PM`.
fn on_24_hour_clock(seconds: f64, rest: &[u8]) -> f64 {
    const HALF_DAY_SECS: f64 = SECS_PER_DAY / 2.0;
    match rest {
        [b' ', b'A' | b'P', b'M', next, ..] if next.is_ascii_alphabetic() => seconds,
        [b' ', b'A', b'M', ..] => seconds % HALF_DAY_SECS,
        [b' ', b'P', b'M', ..] => seconds % HALF_DAY_SECS + HALF_DAY_SECS,
        _ => seconds,
    }
}

/// The start of this month and day, in the year that puts it closest to `near`.
pub fn nearest_midnight(month: i64, day: i64, near: Time) -> Option<Time> {
    let year = year_of(near);
    let midnights = (year - 1..=year + 1).filter_map(|year| midnight(year, month, day));
    midnights.min_by(|a, b| (a - near).abs().total_cmp(&(b - near).abs()))
}

/// The year of a time, which may be one off within a day of New Year.
fn year_of(time: Time) -> i64 {
    1970 + i64::from((time / (365.2425 * SECS_PER_DAY)) as i32)
}

fn after_separator(text: &[u8]) -> &[u8] {
    let is_separator = |byte: &&u8| b" T_-:,|".contains(byte);
    &text[text.iter().take(MAX_SEPARATOR_BYTES).take_while(is_separator).count()..]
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

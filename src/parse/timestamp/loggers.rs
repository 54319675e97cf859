//! Finds the timestamp that a logger put in a line, and tells it from a date in the message.
//!
//! In every function, `near` is about when the line was written, for timestamps with no year or no
//! date.

use memchr::{memchr_iter, memmem};

use super::dates;
use crate::util::time::{self, LogTimestamp, Time, TimestampStyle};

/// How far into a line a timestamp is looked for, after a level and a logger's name.
const HEAD_BYTES: usize = 96;
/// The most bytes from the start of a timestamp to its first colon, as in `Sun, 01 Mar 2026 - 10`.
const MAX_DATE_BYTES: usize = 24;
/// How far before a date the label is looked for that makes it a forecast.
const MAX_LABEL_BYTES: usize = 24;
const LEVELS: [&[u8]; 5] = [b"INFO", b"WARN", b"ERROR", b"DEBUG", b"CRITICAL"];
/// How the words start that label a date as something other than the present.
const FORECAST_WORDS: [&[u8]; 9] =
    [b"eta", b"est", b"end", b"finish", b"complet", b"expect", b"until", b"start", b"since"];
/// A Unix time has had this many digits since 2001.
const UNIX_SECS_DIGITS: usize = 10;
/// No key or value of a Unix time is longer. The limit keeps the search of a line linear.
const MAX_JSON_TOKEN_BYTES: usize = 32;
/// The keys under which JSON loggers put a Unix time.
const UNIX_TIME_KEYS: [&[u8]; 7] =
    [b"time", b"timestamp", b"_timestamp", b"ts", b"time_ms", b"wall_time", b"created"];

/// Returns the timestamp at the start of `line`, after a logger's prefix, or early in a JSON
/// object.
///
/// A date in the middle of a sentence is more often a build date or a sample of data, so it does
/// not count.
pub fn in_line_head(line: &[u8], near: Time) -> Option<LogTimestamp> {
    let line = line.trim_ascii_start();
    let unbracketed = line.strip_prefix(b"[").unwrap_or(line);
    if unbracketed.first()?.is_ascii_digit()
        && let Some(timestamp) = dates::at_start(unbracketed, near)
    {
        // A number before a time, as in `1200 00:01:05`, is a step and a duration.
        let is_step = timestamp.style == TimestampStyle::NoYear
            && line.iter().take(3).all(u8::is_ascii_digit);
        return (!is_step).then_some(timestamp);
    }
    let colon = times_of_day(line, HEAD_BYTES).next()?;
    let (start, timestamp) = timestamp_around(line, colon, near)?;
    is_logger_prefix(&line[..start], timestamp.style).then_some(timestamp)
}

/// Returns a whole date and time from anywhere in `line`, or the Unix time of a JSON object. Only a
/// step line can be trusted with this, because it reports the present.
pub fn within_line(line: &[u8], near: Time) -> Option<LogTimestamp> {
    let printed = times_of_day(line, line.len()).find_map(|colon| {
        let (start, timestamp) = timestamp_around(line, colon, near)?;
        let before = &line[..start];
        (timestamp.style.has_year() && !ends_within_name(before) && !ends_with_forecast(before))
            .then_some(timestamp)
    });
    printed.or_else(|| unix_time_in_json(line))
}

/// The offset of the first colon of each `0:00:00` in the first `limit` bytes of `line`.
fn times_of_day(line: &[u8], limit: usize) -> impl Iterator<Item = usize> {
    memchr_iter(b':', &line[..line.len().min(limit)]).filter(|&colon| {
        matches!(line[colon.saturating_sub(1)..], [b'0'..=b'9', b':', b'0'..=b'5', _, b':', ..])
    })
}

/// The longest timestamp whose time of day has its first colon at `colon`, and where it starts.
fn timestamp_around(line: &[u8], colon: usize, near: Time) -> Option<(usize, LogTimestamp)> {
    (colon.saturating_sub(MAX_DATE_BYTES)..colon)
        .filter(|&start| start == 0 || !line[start - 1].is_ascii_alphanumeric())
        .find_map(|start| Some((start, dates::at_start(&line[start..], near)?)))
}

/// Whether a logger would put `prefix` before a timestamp of this style.
///
/// A prefix has levels, fields in brackets, and at most one name. The less a timestamp says, the
/// more it looks like a count or a duration, and the less may precede it.
fn is_logger_prefix(prefix: &[u8], style: TimestampStyle) -> bool {
    if prefix.starts_with(b"{") {
        return style.has_year();
    }
    if ends_with_progress_bar(prefix) {
        return true;
    }
    let fields_end = prefix.iter().rposition(|byte| b"])".contains(byte)).map_or(0, |at| at + 1);
    let fields_start = prefix[..fields_end].iter().position(|byte| b"[(".contains(byte));
    let outside_fields = [&prefix[..fields_start.unwrap_or(fields_end)], &prefix[fields_end..]];
    let words = outside_fields.into_iter().flat_map(|text| text.split(|byte| b" [".contains(byte)));
    let names = words.filter(|word| word.iter().any(u8::is_ascii_alphabetic) && !is_level(word));
    let has_level = || LEVELS.iter().any(|level| memmem::find(prefix, level).is_some());
    // `created: ` and `['` are followed by data.
    let is_label = matches!(prefix.trim_ascii_end(), [.., b':' | b'=' | b'\'' | b'"']);
    if ends_within_name(prefix) && !has_level() {
        return false;
    }
    match (names.count(), style) {
        (2.., _) => false,
        (0, TimestampStyle::NoDate) => has_level() || matches!(prefix, b"" | b"[" | b"("),
        (_, TimestampStyle::NoDate) => false,
        (1, TimestampStyle::NoYear) => has_level(),
        _ => !is_label || fields_end > 0 || has_level(),
    }
}

/// Whether a word starts with a log level, or is the initial of one.
fn is_level(word: &[u8]) -> bool {
    matches!(word, b"I" | b"W" | b"E" | b"D") || LEVELS.iter().any(|level| word.starts_with(level))
}

/// A bar prints no newline, so the next log line follows its last frame.
fn ends_with_progress_bar(prefix: &[u8]) -> bool {
    let frame = prefix.strip_suffix(b"[").unwrap_or(prefix).trim_ascii_end();
    frame.ends_with(b"]")
        && [b"it/s", b"s/it"].iter().any(|rate| memmem::find(frame, *rate).is_some())
}

/// Whether the date after `text` is part of a path or a name, as in `runs/2026-03-01_10:00:05`.
fn ends_within_name(text: &[u8]) -> bool {
    matches!(text, [.., last, b'/' | b'_' | b'-'] if last.is_ascii_alphanumeric())
}

fn ends_with_forecast(text: &[u8]) -> bool {
    let label = text[text.len().saturating_sub(MAX_LABEL_BYTES)..].to_ascii_lowercase();
    let field = label.rsplit(u8::is_ascii_digit).next().unwrap_or_default();
    let mut words = field.split(|byte| !byte.is_ascii_alphabetic());
    words.any(|word| FORECAST_WORDS.iter().any(|forecast| word.starts_with(forecast)))
}

fn unix_time_in_json(line: &[u8]) -> Option<LogTimestamp> {
    let object = line.strip_prefix(b"{")?;
    memchr_iter(b':', object).find_map(|colon| {
        let value = object[colon + 1..].trim_ascii_start();
        if !value.first_chunk::<UNIX_SECS_DIGITS>()?.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let before = &object[colon.saturating_sub(MAX_JSON_TOKEN_BYTES)..colon];
        let key = before.rsplit(|byte| b"\"'".contains(byte)).nth(1)?;
        let after = &value[..value.len().min(MAX_JSON_TOKEN_BYTES)];
        let number = after.split(|byte| b",} ".contains(byte)).next()?;
        let timestamp = time::from_unix(str::from_utf8(number).ok()?.parse().ok()?)?;
        UNIX_TIME_KEYS.contains(&key).then_some(timestamp)
    })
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
            ("03/01/2025 10:00:05 - INFO", Some("2025-03-01T10:00:05Z")),
            ("03/01/2026 10:00:05 - INFO", Some("2026-01-03T10:00:05Z")),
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
            ("23-07-18 11:48:36.5 - x", Some("2023-07-18T11:48:36.5Z")),
            ("[12/09/24 10:00:05] INFO x", Some("2024-12-09T10:00:05Z")),
            ("[13/09/24 10:00:05] INFO x", Some("2024-09-13T10:00:05Z")),
            ("02/01/26 10:00:05 x", Some("2026-01-02T10:00:05Z")),
            ("INFO - 03/04/25 10:00:05 - 0:00:09 - x", Some("2025-03-04T10:00:05Z")),
            ("3/4/2025 9:00:05 PM x", Some("2025-03-04T21:00:05Z")),
            ("2025-03-04 09:00:05 PM x", Some("2025-03-04T21:00:05Z")),
            ("2025-03-04 09:00:05 AMP is on", Some("2025-03-04T09:00:05Z")),
            ("2025-03-04 10:00:05 +0100 x", Some("2025-03-04T09:00:05Z")),
            ("2025-03-04:10:00:05,500 INFO x", Some("2025-03-04T10:00:05.5Z")),
            ("2025_03_04 10:00:05 x", Some("2025-03-04T10:00:05Z")),
            ("2025-Mar-04 10:00:05 x", Some("2025-03-04T10:00:05Z")),
            ("[20250304 10:00:05][rank-0/8] x", Some("2025-03-04T10:00:05Z")),
            ("I20250304 10:00:05 42 a.py:1] x", Some("2025-03-04T10:00:05Z")),
            ("[1230 10:00:05 @base.py:2] x", Some("2025-12-30T10:00:05Z")),
            ("DLL 2025-03-04 10:00:05.5 - x", Some("2025-03-04T10:00:05.5Z")),
            ("[NeMo W 2025-03-04 10:00:05 a:3] x", Some("2025-03-04T10:00:05Z")),
            ("[model is built] datetime: 2025-03-04 10:00:05", Some("2025-03-04T10:00:05Z")),
            ("INFO 12-30 10:00:05 config.py:1] x", Some("2025-12-30T10:00:05Z")),
            ("(pid=) I1230 10:00:05.5 7 a.cc:1] x", Some("2025-12-30T10:00:05.5Z")),
            ("[INFO 23:59:05] x", Some("2026-01-01T23:59:05Z")),
            ("[23:59:05.123456] x", Some("2026-01-01T23:59:05.123456Z")),
            ("Test: 0/? [00:00<?, ?it/s][03/04/25 10:00:05] x", Some("2025-03-04T10:00:05Z")),
            ("INFO Read the rows since 2021-03-01 10:00:05", None),
            ("created: 2021-03-01 10:00:05", None),
            ("SubmitTime=2021-03-01T10:00:05", None),
            ("runs/2021-03-01_10:00:05/a.pt", None),
            ("['2021-03-01T10:00:05', 'b']", None),
            ("Epoch 01/10 00:01:05 x", None),
            ("[Epoch 3] 00:01:05 x", None),
            ("1200 00:01:05 x", None),
            ("eta 10:00:05 x", None),
        ] {
            assert_eq!(
                in_line_head(line.as_bytes(), near).map(|timestamp| timestamp.time),
                want.map(instant),
                "{line}"
            );
        }
    }

    #[test]
    fn a_step_line_may_have_its_timestamp_anywhere_but_not_as_a_forecast_or_a_name() {
        let want = Some(instant("2025-03-04T10:00:05Z"));
        for (line, want) in [
            ("step 5 | eta 1:00:00 | at 2025-03-04 10:00:05 | loss 2", want),
            ("step 5 loss 2 (Tue Mar  4 10:00:05 2025)", want),
            (r#"{"step": 5, "time": 0.5, "_timestamp": 1741082405.0}"#, want),
            ("{'step': 5, 'time_ms': 1741082405000}", want),
            (r#"{"step": 5, "tokens": 1741082405}"#, None),
            ("step 5 loss 2 ETA: 2025-03-04 10:00:05", None),
            ("step 5 loss 2, will finish at Tue Mar  4 10:00:05 2025", None),
            ("step 5 loss 2 in runs/2025-03-04_10:00:05", None),
            ("step 05/10 10:00:05 loss 2", None),
        ] {
            let found = within_line(line.as_bytes(), instant("2026-01-02T00:00:00Z"));
            assert_eq!(found.map(|timestamp| timestamp.time), want, "{line}");
        }
    }
}

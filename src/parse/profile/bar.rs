//! Parses one redraw of a tqdm progress bar, such as `label:  42%|████      | 21/50 [00:09<00:12,
//! 2.3it/s, loss=0.6]`.

use super::event::{BarFrame, MAX_COUNT};
use super::number::number;
use super::spec::BarSpec;

/// Every redraw of a bar that counts iterations contains one of these units.
pub const LITERALS: [&str; 2] = ["it/s", "s/it"];

/// How far to look for the end of the elapsed time. `9999:59:59`, over a year, still fits.
const MAX_CLOCK_BYTES: usize = 12;
/// About three years. A longer elapsed time is taken for a garbled line.
const MAX_ELAPSED_SECS: f64 = 1e8;
/// The last digit of the rate that tqdm prints, as in `2.35it/s`.
const RATE_RESOLUTION: f64 = 0.01;

/// Returns the bar's count, total and elapsed time, or `None` unless `line` is a bar with the label
/// that `spec` asks for.
pub fn parse(line: &[u8], spec: &BarSpec) -> Option<BarFrame> {
    let label = spec.label.as_str();
    // The empty label is not compared, because `memcmp` on its dangling pointer is slow with
    // AVX-512.
    if !matches!(label, "*" | "") && !line.trim_ascii_start().starts_with(label.as_bytes()) {
        return None;
    }
    // A label may contain `|`, as in `loss 0.5 | lr 0.1:  42%|`, so prefer the one after `%`.
    let mut pipes = memchr::memchr_iter(b'|', line);
    let open = pipes.clone().find(|&at| line[..at].ends_with(b"%")).or_else(|| pipes.next())?;
    let close = open + 1 + memchr::memchr(b'|', &line[open + 1..])?;
    let head = line[..open].strip_suffix(b"%").unwrap_or(&line[..open]);
    if label.is_empty() && !head.trim_ascii_start().iter().all(u8::is_ascii_digit) {
        return None;
    }

    let counts = line[close + 1..].trim_ascii_start();
    let (count, length) = number(counts)?;
    let rest = counts[length..].strip_prefix(b"/")?;
    let (total, length) = number(rest)
        .map_or((None, 1), |(total, length)| (Some(total.min(MAX_COUNT) as u64), length));
    let clock = rest.get(length..)?.strip_prefix(b" [")?;
    let clock = &clock
        [..clock.iter().take(MAX_CLOCK_BYTES).position(|byte| matches!(byte, b'<' | b','))?];
    let elapsed = clock.split(|&byte| byte == b':').try_fold(0.0, |sum, part| {
        part.iter().all(u8::is_ascii_digit).then_some(sum * 60.0 + number(part)?.0)
    })?;
    // The printed time is truncated to seconds, so the true time is within the second after it. A
    // result more than 0.1 s outside that second means that the rate is not the mean.
    let precise = spec
        .mean_rate
        .then(|| elapsed_from_rate(rest, count))
        .flatten()
        .filter(|seconds| (elapsed - 0.1..elapsed + 1.1).contains(seconds));
    let frame = BarFrame { count: count as u64, total, elapsed, precise_elapsed: precise };
    ((0.0..MAX_COUNT).contains(&count) && elapsed < MAX_ELAPSED_SECS).then_some(frame)
}

/// Returns the seconds that `count` iterations took at the rate in `text`, or `None` if the rate
/// has too few digits to give them within `BarFrame::PRECISE_RESOLUTION_SECS`.
fn elapsed_from_rate(text: &[u8], count: f64) -> Option<f64> {
    let text = text[memchr::memchr(b',', text)? + 1..].trim_ascii_start();
    let (rate, length) = number(text)?;
    let seconds = if text[length..].starts_with(b"s/") { count * rate } else { count / rate };
    (seconds * RATE_RESOLUTION / rate < BarFrame::PRECISE_RESOLUTION_SECS).then_some(seconds)
}

//! Parses one redraw of a progress bar. The last two forms are those of YOLOv5 and Ultralytics:
//!
//! ```text
//! label:  42%|████      | 21/50 [00:09<00:12, 2.3it/s, loss=0.6]
//! label:  42% 21/50 [00:09<00:12, 2.3it/s]
//! label: |          | 21/? [00:09<00:00, 2.3it/s]
//! label: 21it [00:09, 2.3it/s]
//! label:  42%|████      | 21/50 00:09
//! label: 42% ━━━━━─────── 21/50 2.3it/s 9.1s<12.6s
//! ```

use super::event::{BarFrame, MAX_COUNT};
use super::number::number;
use super::spec::BarSpec;

/// Every redraw of a bar that counts iterations, batches, epochs or steps contains one of these.
pub const LITERALS: [&str; 7] = ["it/s", "s/it", "ch/s", "s/batch", "s/epoch", "step/s", "s/step"];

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
    let line = line.trim_ascii_start();
    // The empty label is not compared, because `memcmp` on its dangling pointer is slow with
    // AVX-512.
    let has_label = match label {
        "*" => true,
        "" => {
            line.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(|byte| b"%|".contains(byte))
        }
        _ => line.starts_with(label.as_bytes()),
    };
    if !has_label {
        return None;
    }
    let frame = parse_tqdm(line, spec.mean_rate).or_else(|| parse_ultralytics(line))?;
    (frame.elapsed < MAX_ELAPSED_SECS).then_some(frame)
}

fn parse_tqdm(line: &[u8], has_mean_rate: bool) -> Option<BarFrame> {
    // A label may have brackets too, as in `Epoch [3/10]`, but no count and clock around them.
    memchr::memchr_iter(b'[', line).find_map(|bracket| {
        let (before, after) = (line[..bracket].strip_suffix(b" ")?, &line[bracket + 1..]);
        let clock_end =
            after.iter().take(MAX_CLOCK_BYTES).position(|byte| matches!(byte, b'<' | b','))?;
        let clock = Some(&after[..clock_end]).filter(|clock| clock.contains(&b':'))?;
        let elapsed = clock_secs(clock)?;
        let (count, total) = counts(before.rsplit(|byte| matches!(byte, b' ' | b'|')).next()?)?;
        // The printed time is truncated to seconds, so the true time is within the second after
        // it. A result more than 0.1 s outside that second means that the rate is not the mean.
        let precise_elapsed = has_mean_rate
            .then(|| elapsed_from_rate(after, count as f64))
            .flatten()
            .filter(|seconds| (elapsed - 0.1..elapsed + 1.1).contains(seconds));
        Some(BarFrame { count, total, elapsed, precise_elapsed })
    })
}

fn parse_ultralytics(line: &[u8]) -> Option<BarFrame> {
    let after_bar = memchr::memchr_iter(b'%', line).find_map(|at| match &line[at + 1..] {
        [b'|', bar @ ..] => Some(&bar[memchr::memchr(b'|', bar)? + 1..]),
        // Each character of the bar is a box-drawing one, and begins with these two bytes.
        [b' ', 0xe2, 0x94 | 0x95, bar @ ..] => Some(&bar[memchr::memchr(b' ', bar)?..]),
        _ => None,
    })?;
    let mut words = after_bar.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
    let (count, total) = counts(words.next()?)?;
    // The rate is missing from the first frames. Times are `9.1s` under a minute, and then `1:05`.
    let times = words.find(|word| !word.contains(&b'/'))?;
    let clock = times.split(|byte| *byte == b'<').next()?;
    let precise_elapsed = clock.strip_suffix(b"s").and_then(|seconds| Some(number(seconds)?.0));
    let elapsed = precise_elapsed.map(f64::floor).or_else(|| clock_secs(clock))?;
    (elapsed >= 0.0).then_some(BarFrame { count, total, elapsed, precise_elapsed })
}

/// Reads `21/50`, `21/?` or `21it`. A scaled count, such as a download's `1.2M/3.4M`, is refused.
fn counts(word: &[u8]) -> Option<(u64, Option<u64>)> {
    let (count, length) = number(word)?;
    let total = match &word[length..] {
        b"/?" => None,
        [b'/', total @ ..] => {
            let (total, _) = number(total).filter(|(_, length)| *length == total.len())?;
            Some(total.min(MAX_COUNT) as u64)
        }
        unit if unit.len() > 1 && unit.iter().all(u8::is_ascii_lowercase) => None,
        _ => return None,
    };
    (0.0..MAX_COUNT).contains(&count).then_some((count as u64, total))
}

/// Reads `09`, `00:09` or `1:00:09`.
fn clock_secs(clock: &[u8]) -> Option<f64> {
    clock.split(|&byte| byte == b':').try_fold(0.0, |sum, part| {
        part.iter().all(u8::is_ascii_digit).then_some(sum * 60.0 + number(part)?.0)
    })
}

/// Returns the seconds that `count` iterations took at the rate in `text`, or `None` if the rate
/// has too few digits to give them within `BarFrame::PRECISE_RESOLUTION_SECS`.
fn elapsed_from_rate(text: &[u8], count: f64) -> Option<f64> {
    let text = text[memchr::memchr(b',', text)? + 1..].trim_ascii_start();
    let (rate, length) = number(text)?;
    let seconds = if text[length..].starts_with(b"s/") { count * rate } else { count / rate };
    (seconds * RATE_RESOLUTION / rate < BarFrame::PRECISE_RESOLUTION_SECS).then_some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(label: &str, line: &str) -> Option<(u64, Option<u64>, f64)> {
        let spec = BarSpec { label: label.to_owned(), nested: None, mean_rate: false };
        parse(line.as_bytes(), &spec).map(|frame| (frame.count, frame.total, frame.elapsed))
    }

    #[test]
    fn each_form_of_bar_gives_its_count_total_and_time() {
        for (line, want) in [
            ("Epoch [3/9]:  42%|████  | 21/50 [01:09<00:12, 2.3it/s]", Some((21, Some(50), 69.0))),
            ("Train:  42% 21/50 [1:00:09<00:12, 2.3batch/s]", Some((21, Some(50), 3609.0))),
            ("Training: |    | 21/? [00:09<00:00, 2.3it/s]", Some((21, None, 9.0))),
            ("Loss: 0.5: : 21it [00:09, 2.3it/s]", Some((21, None, 9.0))),
            ("1/4 2.1G 640: 42% ━━━╸── 21/50 2.3it/s 9.6s<12.6s", Some((21, Some(50), 9.0))),
            ("1/4 2.1G 640: 100% ━━━━━━ 50/50 1.3s/it 1:05", Some((50, Some(50), 65.0))),
            ("0/9 2.1G 640:  42%|████  | 21/50 00:09", Some((21, Some(50), 9.0))),
            ("model.bin:  42%|████  | 1.2M/3.4M [00:09<00:12, 2.3MB/s]", None),
            ("step 5 [10:00:05, rank 0] 2.3it/s", None),
        ] {
            assert_eq!(read("*", line), want, "{line}");
        }
    }

    #[test]
    fn a_rule_without_a_label_matches_only_a_bar_that_has_a_total_and_no_label() {
        assert_eq!(read("", " 42%|██  | 21/50 [00:09<00:12, 2.3it/s]"), Some((21, Some(50), 9.0)));
        assert_eq!(read("", "Map: 42%|██  | 21/50 [00:09<00:12, 2.3it/s]"), None);
        assert_eq!(read("", "21it [00:09, 2.3it/s]"), None);
    }
}

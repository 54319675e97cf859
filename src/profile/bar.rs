//! tqdm's progress bar: `label:  42%|████      | 21/50 [00:09<00:12,  2.3it/s, loss=0.6]`.

use super::event::BarFrame;
use super::fields::number;

/// One of these is in every frame of a bar that counts iterations.
pub const LITERALS: [&str; 2] = ["it/s", "s/it"];

/// The bar's label and its state.
pub fn parse(line: &[u8]) -> Option<(&[u8], BarFrame)> {
    let open = memchr::memchr(b'|', line)?;
    let close = open + 1 + memchr::memchr(b'|', &line[open + 1..])?;
    let head = line[..open].strip_suffix(b"%").unwrap_or(&line[..open]);
    let label = head[..head.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1)]
        .trim_ascii();

    let counts = line[close + 1..].trim_ascii_start();
    let (count, length) = number(counts)?;
    let rest = counts[length..].strip_prefix(b"/")?;
    let (total, length) =
        number(rest).map_or((None, 1), |(total, length)| (Some(total as u64), length));
    let clock = rest.get(length..)?.strip_prefix(b" [")?;
    let clock = &clock[..clock.iter().take(12).position(|byte| matches!(byte, b'<' | b','))?];
    let elapsed = clock.split(|&byte| byte == b':').try_fold(0.0, |sum, part| {
        part.iter().all(u8::is_ascii_digit).then_some(sum * 60.0 + number(part)?.0)
    })?;
    let frame = BarFrame { count: count as u64, total, elapsed };
    ((0.0..1e15).contains(&count) && elapsed < 1e8)
        .then_some((label.strip_suffix(b":").unwrap_or(label), frame))
}

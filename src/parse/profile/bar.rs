//! tqdm's progress bar: `label:  42%|████      | 21/50 [00:09<00:12,  2.3it/s, loss=0.6]`.

use super::event::BarFrame;
use super::number::number;
use super::spec::BarSpec;

/// One of these is in every frame of a bar that counts iterations.
pub const LITERALS: [&str; 2] = ["it/s", "s/it"];

/// The bar's state, if its label is the wanted one.
pub fn parse(line: &[u8], spec: &BarSpec) -> Option<BarFrame> {
    let wanted = spec.label.as_str();
    // Comparing with an empty text reads at a dangling address, which AVX-512 takes long to excuse.
    if !matches!(wanted, "*" | "") && !line.trim_ascii_start().starts_with(wanted.as_bytes()) {
        return None;
    }
    // A label may hold bars of its own, as in `loss 0.5 | lr 0.1:  42%|`.
    let mut bars = memchr::memchr_iter(b'|', line);
    let open = bars.clone().find(|&at| line[..at].ends_with(b"%")).or_else(|| bars.next())?;
    let close = open + 1 + memchr::memchr(b'|', &line[open + 1..])?;
    let head = line[..open].strip_suffix(b"%").unwrap_or(&line[..open]);
    if wanted.is_empty() && !head.trim_ascii_start().iter().all(u8::is_ascii_digit) {
        return None;
    }

    let counts = line[close + 1..].trim_ascii_start();
    let (count, length) = number(counts)?;
    let rest = counts[length..].strip_prefix(b"/")?;
    let (total, length) =
        number(rest).map_or((None, 1), |(total, length)| (Some(total.min(1e15) as u64), length));
    let clock = rest.get(length..)?.strip_prefix(b" [")?;
    let clock = &clock[..clock.iter().take(12).position(|byte| matches!(byte, b'<' | b','))?];
    let elapsed = clock.split(|&byte| byte == b':').try_fold(0.0, |sum, part| {
        part.iter().all(u8::is_ascii_digit).then_some(sum * 60.0 + number(part)?.0)
    })?;
    let fine = spec
        .mean_rate
        .then(|| by_rate(rest, count))
        .flatten()
        .filter(|fine| (elapsed - 0.1..elapsed + 1.1).contains(fine));
    let frame = BarFrame { count: count as u64, total, elapsed, fine };
    ((0.0..1e15).contains(&count) && elapsed < 1e8).then_some(frame)
}

/// The seconds that `count` iterations took, if the rate's two decimals tell them finely enough.
fn by_rate(text: &[u8], count: f64) -> Option<f64> {
    let text = text[memchr::memchr(b',', text)? + 1..].trim_ascii_start();
    let (rate, length) = number(text)?;
    let seconds = if text[length..].starts_with(b"s/") { count * rate } else { count / rate };
    (seconds * 0.01 / rate < BarFrame::FINE).then_some(seconds)
}

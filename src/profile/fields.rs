//! Named fields in any order: `lm loss: 6.5`, `step=20`, `'lr': '1e-5'`, `| fps | 146 |`.

use memchr::memmem::Finder;

use super::event::{Event, Slot};

pub struct Field {
    pub slot: Slot,
    pub scale: f64,
    pub labels: Vec<Finder<'static>>,
}

/// A line that lists its fields in the rule's order is read in one pass, with no search.
pub fn read(fields: &[Field], line: &[u8], event: &mut Event) {
    let mut next = 0;
    for field in fields {
        next += line[next..]
            .iter()
            .take_while(|byte| matches!(byte, b' ' | b'|' | b',' | b'\'' | b'"'))
            .count();
        let adjacent =
            field.labels.iter().map(Finder::needle).find(|label| line[next..].starts_with(label));
        let end = adjacent.and_then(|label| field.read_at(line, next, label.len(), event));
        next = end.or_else(|| field.search(line, event)).unwrap_or(next);
    }
}

impl Field {
    /// Returns where the value ends.
    fn search(&self, line: &[u8], event: &mut Event) -> Option<usize> {
        self.labels.iter().find_map(|label| {
            label.find_iter(line).find_map(|at| self.read_at(line, at, label.needle().len(), event))
        })
    }

    /// Reads the value that follows a label `at`, unless the label is only part of a longer name.
    #[inline(always)]
    fn read_at(
        &self,
        line: &[u8],
        at: usize,
        label_length: usize,
        event: &mut Event,
    ) -> Option<usize> {
        let label_end = at + label_length;
        let value = skip_separator(&line[label_end..]);
        let start = line.len() - value.len();
        if (at > 0 && in_name(line[at - 1]) && in_name(line[at]))
            || (start == label_end && in_name(line[start - 1]))
        {
            return None;
        }
        if self.slot.is_text() {
            let opener = line[start - 1];
            let ends = |byte: &u8| {
                if is_quote(opener) { *byte == opener } else { b" \t,|".contains(byte) }
            };
            let length = value
                .iter()
                .position(ends)
                .filter(|_| self.slot != Slot::Time)
                .unwrap_or(value.len());
            event.set(self.slot, &value[..length], 1.0);
            return Some(start + length);
        }
        let (found, length) = number(value)?;
        event.set_number(self.slot, found * self.scale);
        if self.slot == Slot::Step
            && let Some(rest) = value[length..].strip_prefix(b"/").map(<[u8]>::trim_ascii_start)
            && let Some((total, length)) = number(rest)
        {
            event.set_number(Slot::TotalSteps, total);
            return Some(line.len() - rest.len() + length);
        }
        Some(start + length)
    }
}

/// Takes every `name: number` and `name=number` that none of `named` reads.
pub fn read_others(line: &[u8], named: &[Field], event: &mut Event) {
    const LONGEST_NAME: usize = 64;
    for separator in memchr::memchr3_iter(b':', b'=', b'|', line) {
        let before = line[..separator].trim_ascii_end();
        let before = before
            .split_last()
            .filter(|(last, _)| is_quote(**last))
            .map_or(before, |(_, rest)| rest);
        let length =
            before.iter().rev().take(LONGEST_NAME + 1).take_while(|&&byte| in_name(byte)).count();
        let name = &before[before.len() - length..];
        let is_named =
            || named.iter().flat_map(|field| &field.labels).any(|label| label.needle() == name);
        if length <= LONGEST_NAME
            && name.first().is_some_and(u8::is_ascii_alphabetic)
            && let Some((value, _)) = number(skip_separator(&line[separator..]))
            && !is_named()
        {
            event.add_other(name, value);
        }
    }
}

/// The number at the start of `text`, and its length. Commas may group thousands.
#[inline(always)]
pub fn number(text: &[u8]) -> Option<(f64, usize)> {
    let (mut value, mut length) =
        short_decimal(text).or_else(|| fast_float2::parse_partial(text).ok())?;
    if !value.is_finite() && text.get(length).is_some_and(u8::is_ascii_alphabetic) {
        return None; // "info" is not infinity.
    }
    if text.get(length) == Some(&b',')
        && length <= 3
        && text[..length].iter().all(u8::is_ascii_digit)
    {
        while let [b',', group @ ..] = &text[length..]
            && group.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count() == 3
            && let Ok((part, part_length)) = fast_float2::parse_partial::<f64, _>(group)
        {
            (value, length) = (value * 1000.0 + part, length + 1 + part_length);
        }
    }
    Some((value, length))
}

/// Nearly every number in a log, at half the library's cost. With so few digits and so small an
/// exponent, both factors are exact and the result is correctly rounded.
#[inline(always)]
fn short_decimal(text: &[u8]) -> Option<(f64, usize)> {
    const POWERS: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let digits = |mut value: i64, mut at: usize| {
        while let Some(digit @ 0..=9) = text.get(at).map(|byte| byte.wrapping_sub(b'0')) {
            (value, at) = (value.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
        }
        (value, at)
    };
    let (whole, point) = digits(0, 0);
    let (mantissa, end) =
        if text.get(point) == Some(&b'.') { digits(whole, point + 1) } else { (whole, point) };
    if point == 0 || end > 15 {
        return None;
    }
    let (exponent, length) = match text[end..] {
        [b'e' | b'E', sign @ (b'+' | b'-'), ..] => match digits(0, end + 2) {
            (exponent, length) if (1..=3).contains(&(length - end - 2)) => {
                (if sign == b'+' { exponent } else { -exponent }, length)
            }
            _ => return None,
        },
        [b'e' | b'E', ..] => return None,
        _ => (0, end),
    };
    let exponent = exponent - end.saturating_sub(point + 1) as i64;
    let power = POWERS.get(exponent.unsigned_abs() as usize)?;
    Some((if exponent < 0 { mantissa as f64 / power } else { mantissa as f64 * power }, length))
}

#[inline(always)]
fn skip_separator(text: &[u8]) -> &[u8] {
    fn skip(text: &[u8], wanted: impl Fn(u8) -> bool) -> &[u8] {
        text.split_first().filter(|(first, _)| wanted(**first)).map_or(text, |(_, rest)| rest)
    }
    if let [b':', b' ', rest @ ..] = text
        && rest.first().is_some_and(u8::is_ascii_digit)
    {
        return rest;
    }
    let text =
        skip(skip(text, is_quote).trim_ascii_start(), |byte| matches!(byte, b':' | b'=' | b'|'));
    skip(text.trim_ascii_start(), is_quote)
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'/' | b'-' | b'.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_reads_numbers_as_the_library_does() {
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..100_000 {
            let text: Vec<u8> =
                (0..rng.usize(1..20)).map(|_| b"00123456789..eE+- "[rng.usize(..18)]).collect();
            if let Some(short) = short_decimal(&text) {
                assert_eq!(
                    Some(short),
                    fast_float2::parse_partial(&text).ok(),
                    "{}",
                    text.escape_ascii()
                );
                taken += 1;
            }
        }
        assert!(taken > 10_000);
    }
}

//! Named fields in any order: `lm loss: 6.5`, `step=20`, `'lr': '1e-5'`, `| fps | 146 |`.

use memchr::memmem::Finder;

use super::event::{EPOCH, Event, FOLD, IS_HYPEROPT, Slot, TOTAL_EPOCHS};
use super::number::{number, short_decimal};
use crate::util::text::is_same;

pub struct Field {
    pub slot: Slot,
    pub scale: f64,
    pub labels: Vec<Finder<'static>>,
    /// The first label and a colon, if a bare number follows them.
    head: Option<Box<[u8]>>,
}

/// A line that lists its fields in the rule's order is read in one pass, with no search.
pub fn read(fields: &[Field], line: &[u8], event: &mut Event) {
    let mut rest = line;
    for field in fields {
        if let Some((_, after)) = rest.split_first_chunk().filter(|(own, _)| *own == b" | ") {
            rest = after;
        }
        if let Some(after) = field.read_plain(rest, event) {
            rest = after;
            continue;
        }
        while let [b' ' | b'|' | b',' | b'\'' | b'"', after @ ..] = rest {
            rest = after;
        }
        let adjacent = field
            .labels
            .first()
            .map(Finder::needle)
            .and_then(|label| field.read_value(label, rest.strip_prefix(label)?, event));
        rest = adjacent.or_else(|| field.search(line, event)).unwrap_or(rest);
    }
}

impl Field {
    pub fn new(slot: Slot, scale: f64, labels: &[String]) -> Self {
        let is_plain = !slot.is_text() && !matches!(slot, Slot::Step | Slot::Value(EPOCH));
        let head = labels.first().filter(|_| is_plain);
        let head = head.map(|label| format!("{label}: ").into_bytes().into());
        let labels = labels.iter().map(|label| Finder::new(label).into_owned()).collect();
        Self { slot, scale, labels, head }
    }

    /// The commonest case, `label: 1.5`.
    #[inline(always)]
    fn read_plain<'a>(&self, text: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        let head = self.head.as_ref()?;
        let (_, value) = text.split_at_checked(head.len()).filter(|(own, _)| is_same(own, head))?;
        let value = skip_spaces(value);
        let (found, length) =
            short_decimal(value).filter(|(_, length)| value.get(*length) == Some(&b' '))?;
        event.set_number(self.slot, found * self.scale);
        Some(&value[length..])
    }

    /// `loss` is the one in `val loss 9 | loss 2`, but also the one in `lm loss 2`.
    fn search<'a>(&self, line: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        for label in &self.labels {
            for takes_qualified in [false, true] {
                let (mut from, mut saw_qualified) = (0, false);
                while let Some(at) = label.find(&line[from..]).map(|at| from + at) {
                    from = at + label.needle().len();
                    let is_inside_a_name = at > 0 && in_name(line[at - 1]) && in_name(line[at]);
                    let is_qualified =
                        matches!(line[..at], [.., last, b' '] if last.is_ascii_lowercase());
                    saw_qualified |= is_qualified;
                    if !is_inside_a_name
                        && is_qualified == takes_qualified
                        && let Some(rest) = self.read_value(label.needle(), &line[from..], event)
                    {
                        return Some(rest);
                    }
                }
                if !saw_qualified {
                    break;
                }
            }
        }
        None
    }

    /// Reads the value in `text`, which follows `label`, and returns what follows that.
    #[inline(always)]
    fn read_value<'a>(&self, label: &[u8], text: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        let value = skip_separator(text);
        if value.len() == text.len() && label.last().is_some_and(|&last| in_name(last)) {
            return None;
        }
        // Without a colon or an equals sign, the next word of a sentence would pass for the value.
        let may_be_a_word = matches!(self.slot, Slot::Value(FOLD | IS_HYPEROPT))
            && text[..text.len() - value.len()].iter().any(|byte| b":=".contains(byte));
        if self.slot.is_text() || may_be_a_word {
            return Some(self.read_text(text, value, event));
        }
        let (found, length) = number(value).or_else(|| wrapped_number(value))?;
        event.set_number(self.slot, found * self.scale);
        match value.get(length..)? {
            [b'/', rest @ ..] | [b' ', b'/', b' ', rest @ ..]
                if matches!(self.slot, Slot::Step | Slot::Value(EPOCH)) =>
            {
                let total = if self.slot == Slot::Step {
                    Slot::TotalSteps
                } else {
                    Slot::Value(TOTAL_EPOCHS)
                };
                Some(read_total(total, rest.trim_ascii_start(), event))
            }
            rest => Some(rest),
        }
    }

    fn read_text<'a>(&self, text: &[u8], value: &'a [u8], event: &mut Event) -> &'a [u8] {
        let quote = text[..text.len() - value.len()].last().filter(|byte| is_quote(**byte));
        let ends = |byte: &u8| quote.map_or(b" \t,|]}".contains(byte), |quote| byte == quote);
        let (own, rest) = value.split_at(
            value.iter().position(ends).filter(|_| self.slot != Slot::Time).unwrap_or(value.len()),
        );
        event.set(self.slot, own, 1.0);
        rest
    }
}

/// `[ 10/40]`, `#10`, and Python's `tensor(0.5, …)` and `np.float64(0.5)`.
#[cold]
fn wrapped_number(text: &[u8]) -> Option<(f64, usize)> {
    let open = text.iter().take(16).position(|&byte| !in_name(byte))?;
    let is_wrapped = if open == 0 { matches!(text[0], b'[' | b'#') } else { text[open] == b'(' };
    let inside = text[open + 1..].trim_ascii_start();
    number(inside)
        .filter(|_| is_wrapped)
        .map(|(value, length)| (value, text.len() - inside.len() + length))
}

/// The 5000 of `20/5000`.
fn read_total<'a>(slot: Slot, text: &'a [u8], event: &mut Event) -> &'a [u8] {
    let Some((total, length)) = number(text) else { return text };
    event.set_number(slot, total);
    &text[length..]
}

/// Takes every `name: number` and `name=number` that none of `named` reads, and that was not
/// captured: `is_captured` is asked with where the number starts.
pub fn read_others(
    line: &[u8],
    named: &[Field],
    is_captured: impl Fn(usize) -> bool,
    event: &mut Event,
) {
    let is_named = |name: &[u8]| {
        let mut labels = named.iter().flat_map(|field| &field.labels);
        labels.any(|label| label.needle().rsplit(|&byte| byte == b' ').next() == Some(name))
    };
    for separator in memchr::memchr3_iter(b':', b'=', b'|', line) {
        // Outside a table, a bar parts one field from the next.
        if line[separator] == b'|' && line[0] != b'|' {
            continue;
        }
        let Some(name) = name_at_end(&line[..separator]) else { continue };
        let text = skip_separator(&line[separator..]);
        let Some((value, after)) = other_value(text) else { continue };
        let start = line.len() - text.len();
        // A logger's `module:214]`.
        let is_line_number =
            line[separator..start] == *b":" && (name.ends_with(b".py") || after.starts_with(b"]"));
        if !is_line_number && !is_named(name) && !is_captured(start) {
            event.add_other(name, value);
        }
    }
}

fn name_at_end(text: &[u8]) -> Option<&[u8]> {
    const LONGEST: usize = 64;
    /// The `acc` of `val acc` must not pass for that of training.
    const HELD_OUT: [&[u8]; 5] = [b"val", b"valid", b"validation", b"eval", b"test"];
    let text = text.trim_ascii_end();
    let text =
        text.split_last().filter(|(last, _)| is_quote(**last)).map_or(text, |(_, rest)| rest);
    let length = text.iter().rev().take(LONGEST + 1).take_while(|&&byte| in_name(byte)).count();
    let (before, name) = text.split_at(text.len() - length);
    let qualifier = before
        .strip_suffix(b" ")
        .and_then(|words| words.rsplit(|byte| b" \t".contains(byte)).next());
    let is_held_out =
        qualifier.is_some_and(|word| HELD_OUT.iter().any(|known| word.eq_ignore_ascii_case(known)));
    (length <= LONGEST && name.first()?.is_ascii_alphabetic() && !is_held_out).then_some(name)
}

/// The number that starts `text`, and what follows. An address, a time of day or a bar's percentage is none.
fn other_value(text: &[u8]) -> Option<(f64, &[u8])> {
    let (value, length) =
        number(text).or_else(|| wrapped_number(text).filter(|_| text[0].is_ascii_alphabetic()))?;
    let after = &text[length..];
    (!matches!(after, [b'.' | b':' | b'-', b'0'..=b'9', ..] | [b'%', b'|', ..]))
        .then_some((value, after))
}

#[inline(always)]
fn skip_separator(text: &[u8]) -> &[u8] {
    fn skip(text: &[u8], wanted: impl Fn(u8) -> bool) -> &[u8] {
        text.split_first().filter(|(first, _)| wanted(**first)).map_or(text, |(_, rest)| rest)
    }
    if let [b':', b' ', rest @ ..] = text {
        return skip(rest.trim_ascii_start(), is_quote);
    }
    let text =
        skip(skip(text, is_quote).trim_ascii_start(), |byte| matches!(byte, b':' | b'=' | b'|'));
    skip(text.trim_ascii_start(), is_quote)
}

/// Columns are padded with many.
#[inline(always)]
fn skip_spaces(mut text: &[u8]) -> &[u8] {
    if text.first().is_some_and(|first| *first > b' ') {
        return text;
    }
    while let Some(chunk) = text.first_chunk() {
        let spaces = (u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8])).trailing_zeros()
            as usize
            / 8;
        text = &text[spaces..];
        if spaces < 8 {
            return text;
        }
    }
    text.trim_ascii_start()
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

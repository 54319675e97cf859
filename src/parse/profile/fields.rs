//! Reads a rule's `fields`: values that follow a label, in any order and any common style, such as
//! `lm loss: 6.5`, `step=20`, `'lr': '1e-5'` and `| fps | 146 |`.

use memchr::memmem::Finder;

use super::event::{EPOCH, Event, FOLD, IS_HYPEROPT, Slot, TOTAL_EPOCHS};
use super::number::{number, short_decimal};
use crate::util::text::bytes_equal;

/// One entry under a rule's `fields`.
pub struct Field {
    pub slot: Slot,
    /// The factor that converts the value from the unit in which it is printed.
    pub scale: f64,
    /// The texts that may precede the value, the preferred one first.
    pub labels: Vec<Finder<'static>>,
    /// The first label followed by `: `, for `read_plain`. `None` for text, and for a step or an
    /// epoch, which a total may follow as in `20 / 5000`.
    plain_prefix: Option<Box<[u8]>>,
}

/// Reads each of `fields` from `line` into `event`.
///
/// Each field is first looked for right after the previous one. A line that prints its fields in
/// the rule's order is therefore read in one pass, with no search.
pub fn read(fields: &[Field], line: &[u8], event: &mut Event) {
    let mut rest = line;
    for field in fields {
        if let Some((_, after)) = rest.split_first_chunk().filter(|(start, _)| *start == b" | ") {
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
        let plain_prefix = if is_plain { labels.first() } else { None };
        let plain_prefix = plain_prefix.map(|label| format!("{label}: ").into_bytes().into());
        let labels = labels.iter().map(|label| Finder::new(label).into_owned()).collect();
        Self { slot, scale, labels, plain_prefix }
    }

    /// Reads the commonest form, `label: 1.5 `, at the start of `text`. Returns the text after the
    /// value.
    #[inline(always)]
    fn read_plain<'a>(&self, text: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        let plain_prefix = self.plain_prefix.as_ref()?;
        let (_, value) = text
            .split_at_checked(plain_prefix.len())
            .filter(|(start, _)| bytes_equal(start, plain_prefix))?;
        let value = skip_spaces(value);
        let (found, length) =
            short_decimal(value).filter(|(_, length)| value.get(*length) == Some(&b' '))?;
        event.set_number(self.slot, found * self.scale);
        Some(&value[length..])
    }

    /// Reads the field from anywhere in `line`, and returns the text after its value.
    ///
    /// A label that follows another word is *qualified*, and is used only if no unqualified one has
    /// a value. The label `loss` thus finds 2 in both `val loss 9 | loss 2` and `lm loss 2`.
    fn search<'a>(&self, line: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        for label in &self.labels {
            for wants_qualified in [false, true] {
                let (mut from, mut saw_qualified) = (0, false);
                while let Some(at) = label.find(&line[from..]).map(|at| from + at) {
                    from = at + label.needle().len();
                    let is_inside_a_name =
                        at > 0 && is_name_byte(line[at - 1]) && is_name_byte(line[at]);
                    let is_qualified =
                        matches!(line[..at], [.., last, b' '] if last.is_ascii_lowercase());
                    saw_qualified |= is_qualified;
                    if !is_inside_a_name
                        && is_qualified == wants_qualified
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

    /// Reads the value from `text`, which is the rest of the line after `label`. Returns the text
    /// after the value.
    #[inline(always)]
    fn read_value<'a>(&self, label: &[u8], text: &'a [u8], event: &mut Event) -> Option<&'a [u8]> {
        let value = skip_separator(text);
        // With no separator, the label is only the start of a longer name, as `top` is in `top5`.
        if value.len() == text.len() && label.last().is_some_and(|&last| is_name_byte(last)) {
            return None;
        }
        // Require `:` or `=` before a word, or the next word of a sentence would be taken for the
        // value.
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

    /// Reads a text value up to its closing quote or a delimiter, and returns the text after it.
    /// `value` is `text` without its leading separator.
    fn read_text<'a>(&self, text: &[u8], value: &'a [u8], event: &mut Event) -> &'a [u8] {
        let quote = text[..text.len() - value.len()].last().filter(|byte| is_quote(**byte));
        let ends = |byte: &u8| quote.map_or(b" \t,|]}".contains(byte), |quote| byte == quote);
        // A timestamp may contain spaces, and its parser finds the end.
        let end = if self.slot == Slot::Time { None } else { value.iter().position(ends) };
        let (content, rest) = value.split_at(end.unwrap_or(value.len()));
        event.set(self.slot, content, 1.0);
        rest
    }
}

/// Reads a number behind a prefix: `[ 10/40]`, `#10`, or Python's `tensor(0.5, …)` and
/// `np.float64(0.5)`. The length that it returns includes the prefix.
#[cold]
fn wrapped_number(text: &[u8]) -> Option<(f64, usize)> {
    const MAX_PREFIX_BYTES: usize = 16;
    let open = text.iter().take(MAX_PREFIX_BYTES).position(|&byte| !is_name_byte(byte))?;
    let is_wrapped = if open == 0 { matches!(text[0], b'[' | b'#') } else { text[open] == b'(' };
    if !is_wrapped {
        return None;
    }
    let inside = text[open + 1..].trim_ascii_start();
    number(inside).map(|(value, length)| (value, text.len() - inside.len() + length))
}

/// Reads the total after a slash, the 5000 of `20/5000`, and returns the text after it.
fn read_total<'a>(slot: Slot, text: &'a [u8], event: &mut Event) -> &'a [u8] {
    let Some((total, length)) = number(text) else { return text };
    event.set_number(slot, total);
    &text[length..]
}

/// Implements `other_fields`: adds each `name: number` and `name=number` in `line` that the rule
/// does not already read. `is_captured` returns whether a capture group starts at an offset.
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
        // `|` separates a name from its value only in a table. Elsewhere it separates two fields.
        if line[separator] == b'|' && line[0] != b'|' {
            continue;
        }
        let Some(name) = name_at_end(&line[..separator]) else { continue };
        let text = skip_separator(&line[separator..]);
        let Some((value, after)) = other_value(text) else { continue };
        let start = line.len() - text.len();
        // Loggers print their source location, as in `train.py:214` and `module:214]`.
        let is_line_number =
            line[separator..start] == *b":" && (name.ends_with(b".py") || after.starts_with(b"]"));
        if !is_line_number && !is_named(name) && !is_captured(start) {
            event.add_other(name, value);
        }
    }
}

/// Returns the name that ends `text`, or `None` if it is too long, does not start with a letter, or
/// follows one of `HELD_OUT_WORDS`.
fn name_at_end(text: &[u8]) -> Option<&[u8]> {
    const MAX_NAME_BYTES: usize = 64;
    /// In `val acc: 0.9`, the name `acc` would be mistaken for the training accuracy.
    const HELD_OUT_WORDS: [&[u8]; 5] = [b"val", b"valid", b"validation", b"eval", b"test"];
    let text = text.trim_ascii_end();
    let text =
        text.split_last().filter(|(last, _)| is_quote(**last)).map_or(text, |(_, rest)| rest);
    let length =
        text.iter().rev().take(MAX_NAME_BYTES + 1).take_while(|&&byte| is_name_byte(byte)).count();
    let (before, name) = text.split_at(text.len() - length);
    let qualifier = before
        .strip_suffix(b" ")
        .and_then(|words| words.rsplit(|byte| b" \t".contains(byte)).next());
    let is_held_out = qualifier.is_some_and(|word| {
        HELD_OUT_WORDS.iter().any(|held_out| word.eq_ignore_ascii_case(held_out))
    });
    (length <= MAX_NAME_BYTES && name.first()?.is_ascii_alphabetic() && !is_held_out)
        .then_some(name)
}

/// Returns the number that starts `text`, and the text after it. Rejects the start of an IP
/// address, a time, a date, or a progress bar's percentage.
fn other_value(text: &[u8]) -> Option<(f64, &[u8])> {
    let (value, length) = number(text).or_else(|| {
        if text.first()?.is_ascii_alphabetic() { wrapped_number(text) } else { None }
    })?;
    let after = &text[length..];
    (!matches!(after, [b'.' | b':' | b'-', b'0'..=b'9', ..] | [b'%', b'|', ..]))
        .then_some((value, after))
}

/// Skips what lies between a label and its value: quotes, spaces, and one `:`, `=` or `|`.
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

/// Skips leading spaces eight at a time, because frameworks pad their columns with many.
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

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'/' | b'-' | b'.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_decimal_agrees_with_fast_float() {
        let (mut rng, mut parsed_count) = (fastrand::Rng::with_seed(4), 0);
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
                parsed_count += 1;
            }
        }
        assert!(parsed_count > 10_000);
    }
}

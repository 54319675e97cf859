//! Named fields in any order: `lm loss: 6.5`, `step=20`, `'lr': '1e-5'`, `| fps | 146 |`.

use memchr::memmem::Finder;

use super::event::{Event, Slot};

pub struct Field {
    pub slot: Slot,
    pub scale: f64,
    pub labels: Vec<Finder<'static>>,
}

impl Field {
    pub fn read(&self, line: &[u8], event: &mut Event) {
        for label in &self.labels {
            let mut from = 0;
            while let Some(at) = label.find(&line[from..]).map(|at| from + at) {
                from = at + label.needle().len();
                let inside_a_name = at > 0 && in_name(line[at - 1]) && in_name(line[at]);
                if !inside_a_name && self.read_value(&line[from - 1..], event) {
                    return;
                }
            }
        }
    }

    /// `text` starts with the label's last byte.
    fn read_value(&self, text: &[u8], event: &mut Event) -> bool {
        let value = skip_separator(&text[1..]);
        if value.len() + 1 == text.len() && in_name(text[0]) {
            return false;
        }
        if self.slot.is_text() {
            let opener = text[text.len() - value.len() - 1];
            let ends = |byte: &u8| {
                if is_quote(opener) { *byte == opener } else { b" \t,|".contains(byte) }
            };
            let end = if self.slot == Slot::Time { None } else { value.iter().position(ends) };
            event.set(self.slot, &value[..end.unwrap_or(value.len())], 1.0);
            return true;
        }
        let Some((found, length)) = number(value) else { return false };
        event.set_number(self.slot, found * self.scale);
        if self.slot == Slot::Step
            && let Some((total, _)) =
                value[length..].strip_prefix(b"/").and_then(|rest| number(rest.trim_ascii_start()))
        {
            event.set_number(Slot::TotalSteps, total);
        }
        true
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
pub fn number(text: &[u8]) -> Option<(f64, usize)> {
    let (mut value, mut length) = fast_float2::parse_partial::<f64, _>(text).ok()?;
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

fn skip_separator(text: &[u8]) -> &[u8] {
    fn skip(text: &[u8], wanted: fn(u8) -> bool) -> &[u8] {
        text.split_first().filter(|(first, _)| wanted(**first)).map_or(text, |(_, rest)| rest)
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

//! Formats, cleans, compares and hashes text. Masking secrets is the job of `model::redact`.

/// The most characters kept of an evidence line, a path or a name.
pub const MAX_TEXT_CHARS: usize = 300;

/// Formats seconds for people to read, as in `0.25s`, `9.5s`, `3m 05s` or `2d 04h`.
pub fn format_duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        _ if seconds < 0.005 => "0s".to_owned(),
        _ if seconds < 0.995 => format!("{seconds:.2}s"),
        _ if seconds < 59.95 => format!("{seconds:.1}s"),
        ..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d {:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// Returns a space for a control character or a bidirectional override, and any other character
/// unchanged. A log could otherwise rewrite what a terminal shows.
pub fn blank_if_control(c: char) -> char {
    let is_bidi_override = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if c.is_control() || is_bidi_override { ' ' } else { c }
}

/// Returns `bytes` as trimmed text that is safe to print to a terminal. Text longer than
/// `MAX_TEXT_CHARS` is cut, and ends with `…`.
pub fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * (MAX_TEXT_CHARS + 1))]);
    let mut chars = text.trim().chars().map(blank_if_control);
    let mut kept: String = chars.by_ref().take(MAX_TEXT_CHARS).collect();
    if chars.next().is_some() {
        kept.push('…');
    }
    kept
}

/// Returns `word` as a user would type it in a shell.
pub fn shell_quoted(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+:,@".contains(&byte);
    if !word.is_empty() && word.bytes().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Compares two slices as `==` does, but without a call to `memcmp` for lengths from 4 to 63. The
/// parser compares such short texts many times in each line.
#[inline(always)]
pub fn bytes_equal(one: &[u8], other: &[u8]) -> bool {
    // The first and the last `N` bytes together cover any slice of up to `2 * N` bytes.
    #[inline(always)]
    fn ends_equal<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    match one.len() {
        length if length != other.len() => false,
        4..8 => ends_equal::<4>(one, other),
        8..16 => ends_equal::<8>(one, other),
        16..32 => ends_equal::<16>(one, other),
        32..64 => ends_equal::<32>(one, other),
        _ => one == other,
    }
}

/// Parses up to `max_digits` digits at the start of `text`, and returns the number and the rest.
/// `max_digits` must be at most 9, so that the number fits.
#[inline]
pub fn leading_number(text: &[u8], max_digits: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) = text
        .split_at(text.iter().take(max_digits).take_while(|byte| byte.is_ascii_digit()).count());
    (!digits.is_empty())
        .then(|| (digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')), rest))
}

/// Hashes `parts` with 128-bit FNV-1a and a final mix. Job ids and span ids are derived from the
/// result, so it must never change.
pub fn stable_hash(parts: &[&[u8]]) -> u128 {
    const PRIME: u128 = (1 << 88) + 0x13b;
    let bytes = parts.iter().flat_map(|part| part.iter().chain(&[0xff]));
    let hash = bytes.fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, |hash: u128, &byte| {
        (hash ^ u128::from(byte)).wrapping_mul(PRIME)
    });
    // Samplers read a trace id's low bits, which plain FNV leaves poorly mixed.
    (0..3).fold(hash, |hash, _| {
        (hash ^ (hash >> 67)).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("é".repeat(999).as_bytes()), "é".repeat(MAX_TEXT_CHARS) + "…");
    }
}

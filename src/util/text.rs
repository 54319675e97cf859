//! Text from logs and file names, made fit to show and to key things by. `redact` masks secrets.

/// The most characters kept of an evidence line, a path or a name.
pub const MAX_TEXT_CHARS: usize = 300;

/// Seconds as people say them, to two or three digits.
pub fn duration(seconds: f64) -> String {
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

/// A space in place of what a terminal would act on.
pub fn harmless(c: char) -> char {
    let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if c.is_control() || reorders { ' ' } else { c }
}

/// Bounded, and free of anything that a terminal would act on.
pub fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * (MAX_TEXT_CHARS + 1))]);
    let mut chars = text.trim().chars().map(harmless);
    let mut kept: String = chars.by_ref().take(MAX_TEXT_CHARS).collect();
    if chars.next().is_some() {
        kept.push('…');
    }
    kept
}

/// `==` with no call, for the short texts that are compared many times in each line.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    match one.len() {
        length if length != other.len() => false,
        4..8 => ends::<4>(one, other),
        8..16 => ends::<8>(one, other),
        16..32 => ends::<16>(one, other),
        32..64 => ends::<32>(one, other),
        _ => one == other,
    }
}

/// The whole number of at `most` digits, no more than nine, that starts `text`, and what follows it.
#[inline]
pub fn digits(text: &[u8], most: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) =
        text.split_at(text.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count());
    (!digits.is_empty())
        .then(|| (digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')), rest))
}

/// FNV-1a with a final mix. Job and span ids rest on it, so it must never change.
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

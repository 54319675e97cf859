//! Parses the numbers in log lines, with a fast path for short decimals.

/// Returns the number at the start of `text`, and its length in bytes. Commas or underscores may
/// separate thousands, as in `3,177`.
#[inline(always)]
pub fn number(text: &[u8]) -> Option<(f64, usize)> {
    match short_decimal(text) {
        Some((value, length)) if !matches!(text[length..], [b',' | b'_', b'0'..=b'9', ..]) => {
            Some((value, length))
        }
        _ => any_number(text),
    }
}

/// The slow path of `number`. It also reads signs, long numbers, `nan`, `inf` and separators.
fn any_number(text: &[u8]) -> Option<(f64, usize)> {
    let (mut value, mut length) = fast_float2::parse_partial::<f64, _>(text).ok()?;
    if !value.is_finite() && text.get(length).is_some_and(u8::is_ascii_alphabetic) {
        return None; // "info" is not infinity.
    }
    if length <= 3 && text[..length].iter().all(u8::is_ascii_digit) {
        while let [b',' | b'_', group @ ..] = &text[length..]
            && group.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count() == 3
            && let Ok((part, part_length)) = fast_float2::parse_partial::<f64, _>(group)
        {
            value = value * 1000.0 + part;
            length += 1 + part_length;
        }
    }
    Some((value, length))
}

/// Parses an unsigned decimal such as `6.52` or `1.5e-04`, at half the cost of `fast_float2`.
/// Nearly every number in a log has this form. Returns `None` for any other text.
///
/// With at most 15 digits and a power of ten up to 1e15, both operands are exact as `f64`, so their
/// product or quotient is correctly rounded.
#[inline(always)]
pub fn short_decimal(text: &[u8]) -> Option<(f64, usize)> {
    const POWERS_OF_TEN: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let (whole, point) = read_digits(text, 0, 0);
    let (mantissa, end) = if text.get(point) == Some(&b'.') {
        read_digits(text, whole, point + 1)
    } else {
        (whole, point)
    };
    if point == 0 || end > 15 {
        return None;
    }
    if !matches!(text.get(end), Some(b'e' | b'E')) {
        let is_whole = end == point;
        return Some((
            if is_whole { whole as f64 } else { mantissa as f64 / POWERS_OF_TEN[end - point - 1] },
            end,
        ));
    }
    let (exponent, length) = match text[end..] {
        [_, sign @ (b'+' | b'-'), ..] => match read_digits(text, 0, end + 2) {
            (exponent, length) if (1..=3).contains(&(length - end - 2)) => {
                (if sign == b'+' { exponent } else { -exponent }, length)
            }
            _ => return None,
        },
        _ => return None,
    };
    let exponent = exponent - end.saturating_sub(point + 1) as i64;
    let power = POWERS_OF_TEN.get(exponent.unsigned_abs() as usize)?;
    Some((if exponent < 0 { mantissa as f64 / power } else { mantissa as f64 * power }, length))
}

/// Appends the digits that start at `at` to `value`. Returns the new value and the offset after the
/// last digit. The value wraps on overflow, so callers must check the number of digits.
#[inline(always)]
fn read_digits(text: &[u8], mut value: i64, mut at: usize) -> (i64, usize) {
    while let Some(byte) = text.get(at) {
        let digit = u64::from(*byte).wrapping_sub(b'0'.into());
        if digit > 9 {
            break;
        }
        value = value.wrapping_mul(10).wrapping_add(digit as i64);
        at += 1;
    }
    (value, at)
}

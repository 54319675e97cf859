//! Recognises names whose values are secrets.
//!
//! This matters where a value would otherwise be shown: a number, a part of a path, a
//! hyperparameter, or the next word of a sentence.

/// How strongly a name suggests that its value is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    /// A name such as `password`. Its value is always hidden.
    Certain,
    /// A name such as `token`, which also ends `loss_per_token`. Its value is hidden unless it is a
    /// small number.
    Likely,
}

const CERTAIN_ENDINGS: [&str; 14] = [
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "credential",
    "credentials",
    "authorization",
    "bearer",
    "cookie",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
];
const LIKELY_ENDINGS: [&str; 8] =
    ["token", "key", "keyid", "pass", "pw", "auth", "sig", "signature"];

/// Classifies a name by its last letters, ignoring case, digits and separators, as in `HF_TOKEN`,
/// `X-Api-Key` and `dbPassword2`. Returns `None` for an ordinary name.
pub fn secrecy(name: &str) -> Option<Secrecy> {
    let ends_with = |ending: &&str| {
        let mut letters = name.bytes().rev().filter(u8::is_ascii_alphabetic);
        ending.bytes().rev().all(|wanted| letters.next().is_some_and(|b| b | 0x20 == wanted))
    };
    if CERTAIN_ENDINGS.iter().any(ends_with) {
        Some(Secrecy::Certain)
    } else {
        LIKELY_ENDINGS.iter().any(ends_with).then_some(Secrecy::Likely)
    }
}

/// Returns whether `value` must be hidden after a name of this secrecy. `key=3` and
/// `loss_per_token=0.53` stay visible.
pub fn is_secret_value(secrecy: Secrecy, value: &str) -> bool {
    const MAX_WHOLE_DIGITS: usize = 3;
    let digits = value.bytes().take_while(u8::is_ascii_digit).count();
    let is_small_number = (1..=MAX_WHOLE_DIGITS).contains(&digits)
        && value[digits..].chars().next().is_none_or(|next| " ./,;)]}".contains(next));
    secrecy == Secrecy::Certain || !is_small_number
}

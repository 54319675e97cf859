//! Names that announce a secret. They matter where a value would otherwise be let out: a number, a
//! part of a path, a hyperparameter, or the next word of a sentence.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    /// As in `password`: whatever follows is hidden.
    Certain,
    /// As in `token`, which also ends `loss_per_token`: a small number may follow.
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

/// Goes by how the name ends, whatever its case and separators: `HF_TOKEN`, `X-Api-Key`, `dbPassword2`.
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

/// Whether the value of a name with this secrecy is hidden. `key=3` and `loss_per_token=0.53` stay.
pub fn hides(secrecy: Secrecy, value: &str) -> bool {
    const MAX_WHOLE_DIGITS: usize = 3;
    let digits = value.bytes().take_while(u8::is_ascii_digit).count();
    let is_small_number = (1..=MAX_WHOLE_DIGITS).contains(&digits)
        && value[digits..].chars().next().is_none_or(|next| " ./,;)]}".contains(next));
    secrecy == Secrecy::Certain || !is_small_number
}

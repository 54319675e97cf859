//! Finds strings that look random, as keys and tokens do.
//!
//! No list of key formats is complete, so the test works the other way round: a long *run* of
//! letters and digits is shown only if it reads as words, like `OutOfMemoryError` or
//! `Conv2dBackward0`.

use std::ops::Range;

use super::TextForm;

/// The prefixes of well-known keys, which are hidden even if they happen to read as words.
const ISSUER_PREFIXES: [&str; 9] =
    ["hf_", "ghp_", "gho_", "ghs_", "sk-", "AIza", "AKIA", "ASIA", "eyJ"];
/// Key prefixes that no ordinary name has. These keys are hidden even if `-` and `_` break them
/// into short runs.
const UNMISTAKABLE_PREFIXES: [&str; 6] =
    ["github_pat_", "glpat-", "nvapi-", "wandb_v1_", "xoxb-", "xoxp-"];
const MIN_KEY_LENGTH: usize = 16;
const UUID_LENGTH: usize = 36;
const VOWELS: &[u8] = b"aeiouy";
/// A shorter run is never hidden by itself, because it could be an abbreviation.
const MIN_JUDGED_LENGTH: usize = 5;

/// The length from which a run that does not read as words is hidden, by its alphabet.
struct MinLengths {
    /// For a run with both upper-case and lower-case letters, as in base 64.
    mixed_case: usize,
    hexadecimal: usize,
    other: usize,
}

impl MinLengths {
    fn for_run(form: TextForm, text: &str, run: &str) -> Self {
        let has_digit = run.bytes().any(|byte| byte.is_ascii_digit());
        match form {
            TextForm::Line if has_digit => Self { mixed_case: 8, hexadecimal: 12, other: 12 },
            TextForm::Line => Self { mixed_case: 16, hexadecimal: 16, other: 16 },
            TextForm::Name | TextForm::Value => Self { mixed_case: 16, hexadecimal: 20, other: 24 },
            // A web address may grant access by its path alone.
            TextForm::Path if text.starts_with("http") => {
                Self { mixed_case: 16, hexadecimal: 20, other: 24 }
            }
            // MLflow, the Hugging Face cache and git name directories by hexadecimal ids.
            TextForm::Path => Self { mixed_case: 20, hexadecimal: usize::MAX, other: 32 },
        }
    }
}

/// Returns the byte ranges of `text` that look like keys. They may overlap.
pub fn find(form: TextForm, text: &str) -> Vec<Range<usize>> {
    let (mut found, mut chain) = (Vec::new(), RunChain::default());
    let mut uuid_end = 0;
    for range in alphanumeric_runs(text) {
        if form == TextForm::Line && starts_with_uuid(&text[range.start..]) {
            // Some services issue UUIDs as keys. A GPU's UUID stays, because it says which device
            // to replace.
            let is_gpu_uuid =
                ["GPU-", "MIG-"].iter().any(|prefix| text[..range.start].ends_with(prefix));
            uuid_end = range.start + UUID_LENGTH;
            found.extend((!is_gpu_uuid).then_some(range.start..uuid_end));
        }
        if range.end <= uuid_end {
            continue;
        }
        let run = &text[range.clone()];
        if found.last().is_none_or(|last: &Range<usize>| last.end <= range.start) {
            found.extend(issued_key(text, range.start));
        }
        if !chain.is_continued_at(text, range.start) {
            found.extend(std::mem::take(&mut chain).into_key());
        }
        chain.scanned_to = range.end;
        if run.len() < MIN_JUDGED_LENGTH {
            continue;
        }
        let is_mixed_case = run.bytes().any(|byte| byte.is_ascii_uppercase())
            && run.bytes().any(|byte| byte.is_ascii_lowercase());
        let min_lengths = MinLengths::for_run(form, text, run);
        let min_length = if run.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            min_lengths.hexadecimal
        } else if is_mixed_case {
            min_lengths.mixed_case
        } else {
            min_lengths.other
        };
        let is_long = run.len() >= min_length;
        if (is_long || is_mixed_case) && !is_readable(run) {
            found.extend(is_long.then_some(range.clone()));
            chain.add(range);
        }
    }
    found.extend(chain.into_key());
    found
}

fn alphanumeric_runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(u8::is_ascii_alphanumeric)?;
        end = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        Some(start..end)
    })
}

/// Unreadable runs that are joined by base 64's punctuation, and so may be a single key.
#[derive(Default)]
struct RunChain {
    /// From the start of the first unreadable run to the end of the last.
    range: Range<usize>,
    total_length: usize,
    longest_run: usize,
    /// The end of the last run of any kind.
    scanned_to: usize,
}

impl RunChain {
    fn is_continued_at(&self, text: &str, start: usize) -> bool {
        /// A key may contain a short readable part by chance. A longer one, as in a path, ends the
        /// chain.
        const MAX_GAP: usize = 12;
        self.total_length > 0
            && start - self.range.end <= MAX_GAP
            && text[self.scanned_to..start].bytes().all(|byte| b"+/_-".contains(&byte))
    }

    fn add(&mut self, run: Range<usize>) {
        let start = if self.total_length == 0 { run.start } else { self.range.start };
        self.total_length += run.len();
        self.longest_run = self.longest_run.max(run.len());
        self.range = start..run.end;
    }

    /// Returns the chain's range if it is long enough to be a key. A name such as
    /// `Llama3B_LoRA16_SFTv2_bs32GA4` is unreadable too, but has only short runs.
    fn into_key(self) -> Option<Range<usize>> {
        const MIN_TOTAL_LENGTH: usize = 20;
        const MIN_LONGEST_RUN: usize = 10;
        (self.total_length >= MIN_TOTAL_LENGTH && self.longest_run >= MIN_LONGEST_RUN)
            .then_some(self.range)
    }
}

/// Returns the range of the key at `start`, if the text there has a known issuer's prefix.
fn issued_key(text: &str, start: usize) -> Option<Range<usize>> {
    let rest = &text[start..];
    // These bytes are the first letters of all the prefixes. Extend them when adding a prefix.
    if rest.len() < MIN_KEY_LENGTH || !b"hgsAenwx".contains(&rest.as_bytes()[0]) {
        return None;
    }
    let mut prefixes = ISSUER_PREFIXES.iter().chain(&UNMISTAKABLE_PREFIXES);
    let prefix = prefixes.find(|prefix| rest.starts_with(**prefix))?;
    // A JSON Web Token is three parts with dots between them.
    let punctuation: &[u8] = if *prefix == "eyJ" { b"_-." } else { b"_-" };
    let is_in_key = |byte: &u8| byte.is_ascii_alphanumeric() || punctuation.contains(byte);
    let key = &rest[..rest.bytes().take_while(is_in_key).count()];
    let is_key = if UNMISTAKABLE_PREFIXES.contains(prefix) {
        key.len() >= MIN_KEY_LENGTH
    } else {
        // Requiring a long run leaves names such as `hf_hub_download_cache` visible.
        alphanumeric_runs(key).take(3).any(|run| run.len() >= MIN_KEY_LENGTH)
    };
    is_key.then_some(start..start + key.len())
}

fn starts_with_uuid(text: &str) -> bool {
    let fits = |(index, byte): (usize, &u8)| match index {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.as_bytes().get(..UUID_LENGTH).is_some_and(|head| head.iter().enumerate().all(fits))
}

/// Returns whether a run is a number or a timestamp, or is mostly made of pronounceable words.
fn is_readable(run: &str) -> bool {
    const MAX_NUMBER_LENGTH: usize = 15;
    const MAX_ACRONYMS: usize = 2;
    let letters = run.bytes().filter(u8::is_ascii_alphabetic).count();
    if letters <= 1 {
        return run.len() <= MAX_NUMBER_LENGTH;
    }
    let mut piece_count = 0;
    let mut numbers = 0;
    let mut acronyms = 0;
    let mut acronym_letters = 0;
    let mut word_letters = 0;
    for piece in pieces(run.as_bytes()) {
        piece_count += 1;
        if piece[0].is_ascii_digit() {
            numbers += 1;
        } else if (2..=6).contains(&piece.len()) && piece[1].is_ascii_uppercase() {
            acronyms += 1;
            acronym_letters += piece.len();
        } else if is_pronounceable(piece) {
            word_letters += piece.len();
        }
    }
    let count_of =
        |set: &[u8]| run.bytes().filter(|b| set.contains(&b.to_ascii_lowercase())).count();
    // In English, over a third of the letters are vowels, and about one in a hundred is j, q, x or
    // z.
    let has_english_letters = run.len() < MIN_KEY_LENGTH
        || (4 * count_of(VOWELS) >= letters - acronym_letters && 10 * count_of(b"jqxz") <= letters);
    let max_numbers = if run.len() < MIN_KEY_LENGTH { 3 } else { 2 };
    has_english_letters
        && numbers <= max_numbers
        && acronyms <= MAX_ACRONYMS
        && run.len() >= 3 * piece_count
        && 2 * word_letters >= letters
        && 3 * (word_letters + acronym_letters) >= 2 * letters
        && !run.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Splits a run into words, acronyms and numbers: `HTTPSConnectionPool2` gives `HTTPS`,
/// `Connection`, `Pool` and `2`.
fn pieces(mut run: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let count = |from: usize, is_wanted: fn(&u8) -> bool| {
            run[from..].iter().take_while(|byte| is_wanted(byte)).count()
        };
        let capitals = count(0, u8::is_ascii_uppercase);
        let length = match (capitals, count(capitals, u8::is_ascii_lowercase)) {
            (0, 0) => count(0, u8::is_ascii_digit),
            (0 | 1, lowercase) => capitals + lowercase,
            (_, 0) => capitals,
            // The last capital begins the next word.
            _ => capitals - 1,
        };
        run.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

fn is_pronounceable(word: &[u8]) -> bool {
    const LENGTHS: Range<usize> = 3..19;
    const MAX_CONSONANTS_IN_A_ROW: usize = 4;
    let is_vowel = |byte: &u8| VOWELS.contains(&byte.to_ascii_lowercase());
    LENGTHS.contains(&word.len())
        && 6 * word.iter().filter(|byte| is_vowel(byte)).count() >= word.len()
        && word.split(is_vowel).all(|consonants| consonants.len() <= MAX_CONSONANTS_IN_A_ROW)
}

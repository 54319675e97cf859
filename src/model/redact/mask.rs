//! Replaces the parts of a text that `syntax` and `random` find with `***`.

use std::borrow::Cow;
use std::ops::Range;

use ring::digest::{SHA256, digest};

use super::{TextForm, random, syntax};
use crate::util::text::{MAX_TEXT_CHARS, blank_if_control, printable};

pub const MASK: &str = "***";
/// The length of the tag in a mask such as `***~kqzvbnwe`. The tag is a hash of the hidden text.
const TAG_LETTERS: usize = 8;
/// How much of a text is examined; the rest is dropped. Masking shortens a text, so this is more
/// than the length that is kept.
pub const MAX_EXAMINED_BYTES: usize = 8 * MAX_TEXT_CHARS;
/// A text that still changes after this many rounds of masking is hidden whole.
const MAX_ROUNDS: usize = 4;

/// Returns bytes from a log as printable, bounded and masked text.
pub fn mask_bytes(form: TextForm, bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_EXAMINED_BYTES)]);
    let text: String = text.chars().map(blank_if_control).collect();
    mask(form, text.trim()).into_owned()
}

/// Like `mask_bytes`, for a path that a pattern captured from `line`.
///
/// A loose pattern can start inside a secret, and so leave out the name that marks it as one. From
/// `:s3,secret=hunter2:bucket/step-20`, the generic profile captures `hunter2:bucket/step-20`.
pub fn mask_captured_path(line: &[u8], path: &[u8]) -> String {
    let before = memchr::memmem::find(line, path).map_or(&[][..], |start| &line[..start]);
    let prefix = before.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
    if !prefix.contains(&b'=') {
        return mask_bytes(TextForm::Path, path);
    }
    // The pattern may also have stopped at a quote or a comma inside the secret.
    let mut rest = line[before.len()..].split(u8::is_ascii_whitespace);
    let [prefix, rest] = [prefix, rest.next().unwrap_or_default()].map(String::from_utf8_lossy);
    match syntax::end_of_secret_at(&format!("{prefix}{rest}"), prefix.len()) {
        Some(end) => {
            let after_secret = path.get(end - prefix.len()..).unwrap_or_default();
            mask_bytes(TextForm::Path, &[MASK.as_bytes(), after_secret].concat())
        }
        None => mask_bytes(TextForm::Path, path),
    }
}

/// Returns `text` with its secrets masked. Masking the result again changes nothing, so a text is
/// the same however many times it has been redacted.
pub fn mask(form: TextForm, text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_ROUNDS {
        match mask_once(form, &text) {
            Some(masked) if masked != text => text = Cow::Owned(masked),
            _ => return text,
        }
    }
    Cow::Owned(MASK.to_owned())
}

/// Applies the rules once. Returns `None` if there is nothing to hide or to truncate.
fn mask_once(form: TextForm, whole: &str) -> Option<String> {
    let text = &whole[..whole.floor_char_boundary(MAX_EXAMINED_BYTES)];
    let random_parts = random::find(form, text);
    let mut hidden = syntax::find(form, text);
    hidden.extend(random_parts.iter().cloned());
    if form == TextForm::Path {
        // A path that an earlier version stored may start inside a secret: see
        // `mask_captured_path`.
        let remote = text.split('/').next().and_then(|first_part| first_part.split_once(':'));
        hidden
            .extend(remote.map_or(Vec::new(), |(remote, _)| random::find(TextForm::Line, remote)));
    }
    if hidden.is_empty() && whole.len() <= MAX_TEXT_CHARS {
        return None;
    }
    let (mut masked, mut copied_to) = (String::new(), 0);
    for part in merged(hidden).into_iter().filter(|part| !is_mask(&text[part.clone()])) {
        masked.push_str(&text[copied_to..part.start]);
        masked.push_str(MASK);
        // A tag keeps two masked paths or names distinct. It would also confirm a guess at a weak
        // password, so only a part that contains a random string gets one.
        if form != TextForm::Line && random_parts.iter().any(|random| part.contains(&random.start))
        {
            masked.push('~');
            masked.extend(tag(&text[part.clone()]));
        }
        copied_to = part.end;
    }
    masked.push_str(&text[copied_to..]);
    Some(printable(masked.as_bytes()))
}

/// Sorts the ranges, joins those that touch or overlap, and drops the empty ones.
fn merged(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.retain(|part| !part.is_empty());
    parts.sort_unstable_by_key(|part| part.start);
    parts.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    parts
}

/// Returns a short hash of `hidden`. It has only letters, because the ledger may take a number in a
/// checkpoint's path for its step.
fn tag(hidden: &str) -> Vec<char> {
    let hash = digest(&SHA256, hidden.as_bytes());
    hash.as_ref()[..TAG_LETTERS].iter().map(|byte| char::from(b'a' + byte % 26)).collect()
}

fn is_mask(text: &str) -> bool {
    let is_tag =
        |tag: &str| tag.len() == TAG_LETTERS && tag.bytes().all(|b| b.is_ascii_lowercase());
    text.strip_prefix(MASK)
        .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('~').is_some_and(is_tag))
}

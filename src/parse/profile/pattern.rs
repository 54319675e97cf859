//! The regular expressions of a rule's `match` and `continues` keys, compiled on first use.

use std::sync::OnceLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::primitives::NonMaxUsize;

use super::outline::{Outline, syntax_tree};

/// The most capture groups in one pattern. A fixed limit lets `Groups` live on the stack.
const MAX_GROUPS: usize = 31;
/// Bounds the memory of one compiled pattern. A pattern that needs more is rejected.
const MAX_NFA_BYTES: usize = 1 << 20;
/// Bounds the memory of one pattern's lazy DFA. Too small a cache makes matching slower.
const DFA_CACHE_BYTES: usize = 256 << 10;

/// A regular expression over bytes, with valid syntax.
///
/// Classes such as `\w` are ASCII only, because Unicode tables would cost megabytes per profile. A
/// pattern that is too large to compile matches nothing, so call `compile` to report that error
/// when a user's profile is loaded.
pub struct Pattern {
    /// Parsed again by `compile`, because the syntax tree is many times larger than the text.
    text: String,
    outline: Outline,
    /// Most rules never see a line with their literal, so their patterns are never compiled.
    compiled: OnceLock<Result<Regex, String>>,
}

/// The start and end offsets of each capture group in one match. Group 0 is the whole match.
pub struct Groups([Option<NonMaxUsize>; 2 * (MAX_GROUPS + 1)]);

impl Groups {
    /// Returns the offset at which the whole match ends.
    pub fn end(&self) -> usize {
        self.0[1].map_or(0, |end| end.get())
    }

    /// Returns whether any group other than 0 starts at the offset `at`.
    pub fn any_starts_at(&self, at: usize) -> bool {
        self.0[2..].iter().step_by(2).flatten().any(|start| start.get() == at)
    }

    pub fn get<'a>(&self, index: usize, line: &'a [u8]) -> Option<&'a [u8]> {
        Some(&line[self.0[2 * index]?.get()..self.0[2 * index + 1]?.get()])
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let outline = built_in_outline(text).map_or_else(|| Outline::parse(text), Ok)?;
        if outline.group_count > MAX_GROUPS {
            return Err(format!(
                "the pattern has more than {MAX_GROUPS} groups; read some of the values with `fields`"
            ));
        }
        Ok(Self { text: text.to_owned(), outline, compiled: OnceLock::new() })
    }

    /// Returns the compiled expression, compiling it on the first call.
    pub fn compile(&self) -> Result<&Regex, &String> {
        let config = || {
            Regex::config()
                .utf8_empty(false)
                .nfa_size_limit(Some(MAX_NFA_BYTES))
                .hybrid_cache_capacity(DFA_CACHE_BYTES)
        };
        let too_large =
            |error| format!("the pattern is too large to compile ({error}); make it simpler");
        self.compiled
            .get_or_init(|| {
                let tree = syntax_tree(&self.text)?;
                Regex::builder().configure(config()).build_from_hir(&tree).map_err(too_large)
            })
            .as_ref()
    }

    pub fn is_match(&self, line: &[u8]) -> bool {
        self.compile().is_ok_and(|regex| regex.is_match(line))
    }

    /// Returns the groups of the first match in `line`, if there is one.
    pub fn groups(&self, line: &[u8]) -> Option<Groups> {
        let mut groups = Groups([None; _]);
        let slots = &mut groups.0[..2 * (self.outline.group_count + 1)];
        self.compile().ok()?.search_slots(&Input::new(line), slots)?;
        Some(groups)
    }

    /// Returns the index and name of each named group.
    pub fn named_groups(&self) -> Vec<(usize, &str)> {
        self.outline.named_groups.iter().map(|(index, name)| (*index, &**name)).collect()
    }

    /// Returns literals of which every match contains at least one. The list is empty if none is
    /// known.
    pub fn required_literals(&self) -> Vec<Vec<u8>> {
        self.outline.required_literals.clone()
    }
}

/// Returns the outline that `build.rs` computed, if `text` is a pattern of a built-in profile.
fn built_in_outline(text: &str) -> Option<Outline> {
    /// A pattern's text, followed by the fields of its `Outline`.
    type Entry = (&'static str, usize, &'static [(usize, &'static str)], &'static [&'static [u8]]);
    const SORTED: &[Entry] = include!(concat!(env!("OUT_DIR"), "/outlines.rs"));
    let (_, group_count, named_groups, required_literals) =
        SORTED[SORTED.binary_search_by_key(&text, |entry| entry.0).ok()?];
    Some(Outline {
        group_count,
        named_groups: named_groups.iter().map(|&(index, name)| (index, name.into())).collect(),
        required_literals: required_literals.iter().map(|literal| literal.to_vec()).collect(),
    })
}

//! A profile's regular expressions, and the literals that find their lines.

use std::sync::OnceLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::primitives::NonMaxUsize;

use super::outline::{Outline, to_tree};

const MAX_GROUPS: usize = 31;

/// Matches bytes, with ASCII classes: Unicode tables would cost megabytes per profile.
pub struct Pattern {
    /// Its tree would take many times the room.
    text: String,
    outline: Outline,
    /// Most rules never see a candidate line, and are never compiled.
    compiled: OnceLock<Result<Regex, String>>,
}

pub struct Groups([Option<NonMaxUsize>; 2 * (MAX_GROUPS + 1)]);

impl Groups {
    pub fn one_starts_at(&self, at: usize) -> bool {
        self.0[2..].iter().step_by(2).flatten().any(|start| start.get() == at)
    }

    pub fn get<'a>(&self, index: usize, line: &'a [u8]) -> Option<&'a [u8]> {
        Some(&line[self.0[2 * index]?.get()..self.0[2 * index + 1]?.get()])
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let outline = built_in_outline(text).map_or_else(|| Outline::of(text), Ok)?;
        if outline.groups > MAX_GROUPS {
            return Err(format!(
                "it has more than {MAX_GROUPS} groups; read some of them with `fields`"
            ));
        }
        Ok(Self { text: text.to_owned(), outline, compiled: OnceLock::new() })
    }

    pub fn compile(&self) -> Result<&Regex, &String> {
        let config = || {
            Regex::config()
                .utf8_empty(false)
                .nfa_size_limit(Some(1 << 20))
                .hybrid_cache_capacity(256 << 10)
        };
        let too_large = |error| format!("{error}; make it simpler");
        self.compiled
            .get_or_init(|| {
                let tree = to_tree(&self.text)?;
                Regex::builder().configure(config()).build_from_hir(&tree).map_err(too_large)
            })
            .as_ref()
    }

    pub fn is_match(&self, line: &[u8]) -> bool {
        self.compile().is_ok_and(|regex| regex.is_match(line))
    }

    pub fn groups(&self, line: &[u8]) -> Option<Groups> {
        let mut groups = Groups([None; _]);
        let slots = &mut groups.0[..2 * (self.outline.groups + 1)];
        self.compile().ok()?.search_slots(&Input::new(line), slots)?;
        Some(groups)
    }

    pub fn named_groups(&self) -> Vec<(usize, &str)> {
        self.outline.names.iter().map(|(index, name)| (*index, &**name)).collect()
    }

    pub fn required_literals(&self) -> Vec<Vec<u8>> {
        self.outline.required.clone()
    }
}

fn built_in_outline(text: &str) -> Option<Outline> {
    type Entry = (&'static str, usize, &'static [(usize, &'static str)], &'static [&'static [u8]]);
    const SORTED: &[Entry] = include!(concat!(env!("OUT_DIR"), "/outlines.rs"));
    let (_, groups, names, required) =
        SORTED[SORTED.binary_search_by_key(&text, |own| own.0).ok()?];
    Some(Outline {
        groups,
        names: names.iter().map(|&(index, name)| (index, name.into())).collect(),
        required: required.iter().map(|literal| literal.to_vec()).collect(),
    })
}

//! The profiles in use, compiled, and one search for the lines that any of them may want.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::compile::{self, Setting};
use super::event::KNOWN_VALUES;
use super::lineage::{self, Resolved};
use super::{Kind, Profile, Rule, Slot, Traits, examples};
use crate::frame::PARTIAL_MARKS;
use crate::search::{Hit, Search};
use crate::time::Format;

pub struct Library {
    /// The most specific first, and fragments last.
    pub profiles: Vec<Arc<Traits>>,
    /// By profile, and in file order within each.
    pub rules: Vec<Rule>,
    /// Where each profile's rules end.
    pub ends: Vec<usize>,
    pub first_fragment_rule: usize,
    pub value_names: Vec<String>,
    pub search: Search,
    /// The profile that the user chose, so that nothing needs to identify it.
    pub chosen: Option<usize>,
    /// Some rule has no fixed text, and is tried on every line.
    pub wants_every_line: bool,
    /// A set of rules for each literal, and a last one of those that have none.
    sets: Vec<u64>,
}

/// The rules worth trying on a line, as a bit each.
#[derive(Clone, Default)]
pub struct Candidates(Vec<u64>);

impl Candidates {
    /// The first from the rule with this index on.
    pub fn next(&self, from: usize) -> Option<usize> {
        let (mut at, mut word) = (from / 64, self.0.get(from / 64)? & (u64::MAX << (from % 64)));
        while word == 0 {
            at += 1;
            word = *self.0.get(at)?;
        }
        Some(64 * at + word.trailing_zeros() as usize)
    }
}

impl Library {
    /// With `only`, just that profile is used, with what it extends and includes.
    pub fn new(profiles: Vec<Profile>, only: Option<&str>) -> Result<Self> {
        let mut used = lineage::resolve(profiles, only)?;
        used.sort_by(|a, b| order(&a.traits).cmp(&order(&b.traits)));

        // The least specific first, so that a formula can name the values of what it builds on.
        let mut value_names = KNOWN_VALUES.map(str::to_owned).to_vec();
        let mut compiled = Vec::new();
        for (index, each) in used.iter().enumerate().rev() {
            compiled.push(compile_all(each, index, &mut value_names)?);
        }
        let (mut profiles, mut rules, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for (Resolved { traits, .. }, own) in used.into_iter().zip(compiled.into_iter().rev()) {
            let tells_elapsed =
                own.iter().any(|rule| rule.kind == Kind::Step && rule.reads(Slot::Elapsed));
            profiles.push(Arc::new(Traits { tells_elapsed, ..traits }));
            rules.extend(own);
            ends.push(rules.len());
        }

        let (literals, sets) = index_literals(&rules);
        Ok(Self {
            first_fragment_rule: rules.partition_point(|rule| !profiles[rule.profile].fragment),
            chosen: profiles.iter().position(|traits| Some(traits.name.as_str()) == only),
            wants_every_line: rules.iter().any(|rule| rule.literals.is_empty()),
            search: Search::new(literals),
            profiles,
            rules,
            ends,
            value_names,
            sets,
        })
    }

    pub fn find_candidates(&self, hits: &[Hit], candidates: &mut Candidates) {
        let width = self.rules.len().div_ceil(64);
        candidates.0.clear();
        candidates.0.extend_from_slice(&self.sets[self.sets.len() - width..]);
        for hit in hits {
            let set = &self.sets[hit.literal as usize * width..][..width];
            candidates.0.iter_mut().zip(set).for_each(|(word, more)| *word |= more);
        }
    }
}

fn order(traits: &Traits) -> (bool, Reverse<i32>, &str) {
    (traits.fragment, Reverse(traits.priority), &traits.name)
}

fn compile_all(resolved: &Resolved, index: usize, names: &mut Vec<String>) -> Result<Vec<Rule>> {
    let Profile { origin, spec, is_trusted } = &resolved.profile;
    ensure!(
        !spec.rules.is_empty() || spec.extends.is_some(),
        "{origin}: the profile has no rules; add one with `event: step`"
    );
    let time_format = (spec.time_format.as_deref().map(Format::new).transpose())
        .map_err(|cause| anyhow!("{origin}: `time_format` {cause}"))?;
    let setting = Setting { profile: index, has_done_rule: resolved.has_done_rule, time_format };
    spec.rules.iter().for_each(|rule| compile::declare(rule, names));
    let mut rules = Vec::new();
    for (number, spec) in spec.rules.iter().enumerate() {
        let fault = |cause: String| anyhow!("{}: {cause}", spec.place.as_ref().unwrap_or(origin));
        rules.push(compile::rule(spec, number, &setting, names).map_err(fault)?);
        for pattern in rules[number].patterns().filter(|_| !is_trusted) {
            pattern.compile().map_err(|error| fault(error.clone()))?;
        }
        for example in &spec.examples {
            examples::check(&rules, number, example, names).map_err(fault)?;
        }
    }
    Ok(rules)
}

/// Each literal once, and the sets of rules behind them.
fn index_literals(rules: &[Rule]) -> (Vec<Vec<u8>>, Vec<u64>) {
    let width = rules.len().div_ceil(64);
    let mut literals = PARTIAL_MARKS.map(<[u8]>::to_vec).to_vec();
    let (mut sets, mut always) = (vec![0; literals.len() * width], vec![0; width]);
    let mut ids: HashMap<&[u8], usize> = HashMap::new();
    for (index, rule) in rules.iter().enumerate() {
        always[index / 64] |= u64::from(rule.literals.is_empty()) << (index % 64);
        for literal in &rule.literals {
            let id = *ids.entry(literal).or_insert_with(|| {
                literals.push(literal.clone());
                sets.resize(sets.len() + width, 0);
                literals.len() - 1
            });
            sets[id * width + index / 64] |= 1 << (index % 64);
        }
    }
    sets.extend(always);
    (literals, sets)
}

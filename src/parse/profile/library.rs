//! The profiles in use, compiled, and one search for the lines that any of them may want.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;

use super::compile::{self, Setting};
use super::event::{KNOWN_VALUES, Slot};
use super::inheritance::{self, Resolved};
use super::rule::Rule;
use super::spec::Kind;
use super::{Profile, examples};
use crate::model::event::ProfileFlags;
use crate::model::redact::PublicNames;
use crate::parse::frame::PARTIAL_MARKS;
use crate::parse::search::{Hit, Search};
use crate::parse::timestamp::format::Format;

/// The default has no profiles. A stored reader holds it until it is given the real one.
#[derive(Default)]
pub struct Library {
    /// The most specific first, and fragments last.
    pub profiles: Vec<Arc<ProfileFlags>>,
    /// By profile, and in file order within each.
    pub rules: Vec<Rule>,
    /// Where each profile's rules end.
    pub ends: Vec<usize>,
    pub first_fragment_rule: usize,
    pub value_names: Vec<String>,
    pub search: Search,
    /// The profile that the user chose, so that nothing needs to identify it.
    pub chosen: Option<usize>,
    /// Of the profiles' text, where they come from a `Folder`.
    pub fingerprint: u64,
    /// Those that are not built in.
    pub(super) own: Vec<Profile>,

    /// The rules behind each literal, and those that have none.
    behind: Vec<RuleSet>,
    always: RuleSet,
}

/// The words of a bit set that are not 0, each with its index.
type RuleSet = Vec<(usize, u64)>;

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
    /// The names of the values, phases and outcomes that the profiles define.
    pub fn public_names(&self) -> PublicNames {
        let of_rules = self.rules.iter().flat_map(|rule| rule.outcome.iter().chain([&rule.phase]));
        PublicNames::new(self.value_names.iter().chain(of_rules).cloned())
    }

    /// With `only`, just that profile is used, with what it extends and includes.
    pub fn new(profiles: Vec<Profile>, only: Option<&str>) -> Result<Self> {
        let mut used = inheritance::resolve(profiles, only)?;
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
            let draws_bars = own.iter().any(|rule| rule.kind == Kind::Step && rule.bar.is_some());
            profiles.push(Arc::new(ProfileFlags { tells_elapsed, draws_bars, ..traits }));
            rules.extend(own);
            ends.push(rules.len());
        }

        let (literals, behind, always) = index_literals(&rules);
        Ok(Self {
            first_fragment_rule: rules.partition_point(|rule| !profiles[rule.profile].fragment),
            chosen: profiles.iter().position(|traits| Some(traits.name.as_str()) == only),
            fingerprint: 0,
            own: Vec::new(),
            search: Search::new(literals),
            profiles,
            rules,
            ends,
            value_names,
            behind,
            always,
        })
    }

    /// With just one of its profiles.
    pub fn only(&self, name: &str) -> Result<Self> {
        let all = inheritance::distinct(
            Profile::built_in().into_iter().chain(self.own.clone()).collect(),
        );
        let fingerprint =
            self.fingerprint ^ crate::util::text::stable_hash(&[name.as_bytes()]) as u64;
        Ok(Self { fingerprint, ..Self::new(all, Some(name))? })
    }

    /// Some rule has no fixed text, and is tried on every line.
    pub fn wants_every_line(&self) -> bool {
        !self.always.is_empty()
    }

    pub fn find_candidates(&self, hits: &[Hit], candidates: &mut Candidates) {
        candidates.0.clear();
        candidates.0.resize(self.rules.len().div_ceil(64), 0);
        let mut add =
            |set: &RuleSet| set.iter().for_each(|&(index, word)| candidates.0[index] |= word);
        add(&self.always);
        let mut last = None;
        for hit in hits.iter().filter(|hit| last.replace(hit.literal) != Some(hit.literal)) {
            add(&self.behind[hit.literal as usize]);
        }
    }
}

fn order(traits: &ProfileFlags) -> (bool, Reverse<i32>, &str) {
    (traits.fragment, Reverse(traits.priority), &traits.name)
}

fn compile_all(resolved: &Resolved, index: usize, names: &mut Vec<String>) -> Result<Vec<Rule>> {
    let Profile { origin, spec, is_trusted, .. } = &resolved.profile;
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

/// Each literal once, the rules behind each, and the rules that have none.
fn index_literals(rules: &[Rule]) -> (Vec<Vec<u8>>, Vec<RuleSet>, RuleSet) {
    let add = |set: &mut RuleSet, rule: usize| match set.last_mut() {
        Some((index, word)) if *index == rule / 64 => *word |= 1 << (rule % 64),
        _ => set.push((rule / 64, 1 << (rule % 64))),
    };
    let mut behind: IndexMap<&[u8], RuleSet> =
        PARTIAL_MARKS.into_iter().map(|mark| (mark, Vec::new())).collect();
    let mut always = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        rule.literals.iter().for_each(|literal| add(behind.entry(literal).or_default(), index));
        if rule.literals.is_empty() {
            add(&mut always, index);
        }
    }
    let (literals, behind) =
        behind.into_iter().map(|(literal, set)| (literal.to_vec(), set)).unzip();
    (literals, behind, always)
}

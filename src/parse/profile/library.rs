//! The compiled rules of all profiles in use, and the index that finds the rules to try on a line.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;

use super::compile::{self, ProfileContext};
use super::event::{Slot, known_value_names};
use super::inheritance::{self, ResolvedProfile};
use super::rule::Rule;
use super::spec::RuleKind;
use super::tag_profile::TagProfiles;
use super::{Profile, examples};
use crate::model::event::ProfileFlags;
use crate::model::redact::PublicNames;
use crate::parse::frame::PARTIAL_RECORD_LITERALS;
use crate::parse::search::{Hit, Search};
use crate::parse::timestamp::format::TimeFormat;

/// The compiled profiles that a reader uses.
///
/// A library does not change once built, and all readers share it through an `Arc`. A change of
/// profiles builds a new one, in which the indexes of profiles, rules and values may differ.
///
/// A reader runs `search` over its input, passes each line's hits to `find_candidates`, and tries
/// those `rules` in order.
///
/// The default library is empty. A reader that was just deserialized holds it until it is given the
/// real one.
#[derive(Default)]
pub struct Library {
    /// Ordered by descending priority and then by name, with fragments last.
    pub profiles: Vec<Arc<ProfileFlags>>,
    /// In the order of `profiles`, and in file order within each profile.
    pub rules: Vec<Rule>,
    /// For each profile, the index in `rules` just past its last rule.
    pub profile_rule_ends: Vec<usize>,
    /// The rules from this index on belong to fragments.
    pub first_fragment_rule: usize,
    /// The name of each `ValueId`.
    pub value_names: Vec<String>,
    /// Finds the literals of all rules in one pass.
    pub search: Search,
    /// The profile that the user chose by name. A log needs no lines to identify it.
    pub chosen_profile: Option<usize>,
    /// The profiles of event files. The fields above are about those of logs.
    pub tag_profiles: TagProfiles,
    /// A hash of the profiles' text, which shows whether a log was read with other profiles.
    /// `combine::library` sets it, and `new` leaves it 0.
    pub fingerprint: u64,
    /// The profiles that are not built in, which `only` compiles again.
    pub(super) user_profiles: Vec<Profile>,

    /// For each literal of `search`, the rules that have it.
    rules_by_literal: Vec<RuleSet>,
    /// The rules that have no literal, and are tried on every line.
    rules_without_literal: RuleSet,
}

/// A sparse bit set of rule indexes: the 64-bit words that are not 0, each after its index.
type RuleSet = Vec<(usize, u64)>;

/// The rules to try on one line, as a bit set of indexes into `Library::rules`.
#[derive(Clone, Default)]
pub struct Candidates(Vec<u64>);

impl Candidates {
    /// Returns the first candidate whose index is at least `from`.
    pub fn next(&self, from: usize) -> Option<usize> {
        let mut word_index = from / 64;
        let mut word = self.0.get(word_index)? & (u64::MAX << (from % 64));
        while word == 0 {
            word_index += 1;
            word = *self.0.get(word_index)?;
        }
        Some(64 * word_index + word.trailing_zeros() as usize)
    }
}

impl Library {
    /// Returns the names of the values, phases and outcomes that the profiles define.
    pub fn public_names(&self) -> PublicNames {
        let rule_names =
            self.rules.iter().flat_map(|rule| rule.outcome.iter().chain([&rule.phase]));
        let of_logs = self.value_names.iter().chain(rule_names).cloned();
        PublicNames::new(of_logs.chain(self.tag_profiles.value_names()))
    }

    /// Compiles `profiles`, and checks their examples. With `only`, uses just the profile of that
    /// name and whatever it extends and includes. That is a choice either for logs or for event
    /// files, and leaves the other kind all its profiles.
    pub fn new(profiles: Vec<Profile>, only: Option<&str>) -> Result<Self> {
        let (for_logs, for_event_files) = inheritance::split_by_input(profiles);
        let only_for_event_files =
            only.filter(|name| for_event_files.iter().any(|profile| profile.name() == *name));
        let only = only.filter(|_| only_for_event_files.is_none());
        let resolve = |profiles: Vec<Profile>, only: Option<&str>| -> Result<_> {
            let mut used = inheritance::resolve(profiles, only)?;
            used.sort_by(|a, b| sort_key(&a.flags).cmp(&sort_key(&b.flags)));
            Ok(used)
        };
        let used = resolve(for_logs, only)?;
        let tag_profiles = TagProfiles::new(
            resolve(for_event_files, only_for_event_files)?,
            only_for_event_files,
        )?;

        // Compile fragments and low priorities first, so that a formula can use the values of the
        // profiles that it builds on.
        let mut value_names = known_value_names();
        let mut compiled = Vec::new();
        for (index, resolved) in used.iter().enumerate().rev() {
            compiled.push(compile_profile(resolved, index, &mut value_names)?);
        }
        let (mut profiles, mut rules, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for (ResolvedProfile { flags, .. }, profile_rules) in
            used.into_iter().zip(compiled.into_iter().rev())
        {
            let prints_elapsed = profile_rules
                .iter()
                .any(|rule| rule.kind == RuleKind::Step && rule.reads(Slot::Elapsed));
            let draws_bars =
                profile_rules.iter().any(|rule| rule.kind == RuleKind::Step && rule.bar.is_some());
            profiles.push(Arc::new(ProfileFlags { prints_elapsed, draws_bars, ..flags }));
            rules.extend(profile_rules);
            ends.push(rules.len());
        }

        let (literals, rules_by_literal, rules_without_literal) = index_literals(&rules);
        Ok(Self {
            first_fragment_rule: rules.partition_point(|rule| !profiles[rule.profile].fragment),
            chosen_profile: profiles.iter().position(|flags| Some(flags.name.as_str()) == only),
            tag_profiles,
            fingerprint: 0,
            user_profiles: Vec::new(),
            search: Search::new(literals),
            profiles,
            rules,
            profile_rule_ends: ends,
            value_names,
            rules_by_literal,
            rules_without_literal,
        })
    }

    /// Returns a library with just the profile `name`, and whatever it extends and includes.
    pub fn only(&self, name: &str) -> Result<Self> {
        let all = inheritance::merge_by_name(
            Profile::built_in().into_iter().chain(self.user_profiles.clone()).collect(),
        );
        let fingerprint =
            self.fingerprint ^ crate::util::text::stable_hash(&[name.as_bytes()]) as u64;
        Ok(Self { fingerprint, ..Self::new(all, Some(name))? })
    }

    /// Returns whether some rule has no literal, so that no line can be skipped.
    pub fn wants_every_line(&self) -> bool {
        !self.rules_without_literal.is_empty()
    }

    /// Sets `candidates` to the rules to try on a line in which `search` found `hits`.
    pub fn find_candidates(&self, hits: &[Hit], candidates: &mut Candidates) {
        candidates.0.clear();
        candidates.0.resize(self.rules.len().div_ceil(64), 0);
        let mut add =
            |set: &RuleSet| set.iter().for_each(|&(index, word)| candidates.0[index] |= word);
        add(&self.rules_without_literal);
        let mut previous_literal = None;
        for hit in
            hits.iter().filter(|hit| previous_literal.replace(hit.literal) != Some(hit.literal))
        {
            add(&self.rules_by_literal[hit.literal as usize]);
        }
    }
}

/// Returns the sort key of `Library::profiles`.
fn sort_key(flags: &ProfileFlags) -> (bool, Reverse<i32>, &str) {
    (flags.fragment, Reverse(flags.priority), &flags.name)
}

/// Compiles and checks the rules of the profile at `index` in the library.
fn compile_profile(
    resolved: &ResolvedProfile,
    index: usize,
    value_names: &mut Vec<String>,
) -> Result<Vec<Rule>> {
    let Profile { origin, spec, is_built_in, .. } = &resolved.profile;
    ensure!(
        !spec.rules.is_empty() || spec.extends.is_some(),
        "{origin}: the profile has no rules; add one with `event: step`, as `goodput profile --help` shows"
    );
    ensure!(
        spec.directory.is_none(),
        "{origin}: `directory` applies only to a profile of event files, which has `tags`; remove it"
    );
    let time_format = (spec.time_format.as_deref().map(TimeFormat::new).transpose())
        .map_err(|cause| anyhow!("{origin}: `time_format` {cause}"))?;
    let context = ProfileContext {
        profile: index,
        has_save_done_rule: resolved.has_save_done_rule,
        time_format,
    };
    spec.rules.iter().for_each(|rule| compile::declare_derived_names(rule, value_names));
    let mut rules = Vec::new();
    for (number, spec) in spec.rules.iter().enumerate() {
        let with_location =
            |cause: String| anyhow!("{}: {cause}", spec.location.as_ref().unwrap_or(origin));
        rules.push(compile::rule(spec, number, &context, value_names).map_err(with_location)?);
        if !is_built_in {
            for pattern in rules[number].patterns() {
                pattern.compile().map_err(|error| with_location(error.clone()))?;
            }
        }
        for example in &spec.examples {
            examples::check(&rules, number, example, value_names).map_err(with_location)?;
        }
    }
    Ok(rules)
}

/// Returns the distinct literals, the rules that have each literal, and the rules that have none.
fn index_literals(rules: &[Rule]) -> (Vec<Vec<u8>>, Vec<RuleSet>, RuleSet) {
    let add = |set: &mut RuleSet, rule: usize| match set.last_mut() {
        Some((index, word)) if *index == rule / 64 => *word |= 1 << (rule % 64),
        _ => set.push((rule / 64, 1 << (rule % 64))),
    };
    // No rule has these literals. They make the search stop at the pieces of a split line.
    let mut rules_by_literal: IndexMap<&[u8], RuleSet> =
        PARTIAL_RECORD_LITERALS.into_iter().map(|literal| (literal, Vec::new())).collect();
    let mut rules_without_literal = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        rule.literals
            .iter()
            .for_each(|literal| add(rules_by_literal.entry(literal).or_default(), index));
        if rule.literals.is_empty() {
            add(&mut rules_without_literal, index);
        }
    }
    let (literals, rules_by_literal) =
        rules_by_literal.into_iter().map(|(literal, set)| (literal.to_vec(), set)).unzip();
    (literals, rules_by_literal, rules_without_literal)
}

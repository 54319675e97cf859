//! Profiles: YAML rules, compiled into one matcher. All knowledge of frameworks is in them.

mod bar;
mod event;
mod examples;
mod fields;
mod formula;
mod load;
mod pattern;
mod rule;
mod spec;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::frame::PARTIAL_MARKS;
use crate::search::{Hit, Search};
pub use event::{BarFrame, EPOCH, Event, Slot, TFLOPS};
pub use load::load;
pub use rule::Rule;
use spec::ProfileSpec;
pub use spec::{Advice, Kind, Reason, Role};

/// Every file under `profiles/`, as its path and text.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// What a profile includes when it does not say.
const DEFAULT_FRAGMENTS: [&str; 3] = ["failures", "torchrun", "slurm"];

/// What the ledger needs to know of a profile. It travels in digests.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub name: String,
    pub priority: i32,
    pub fragment: bool,
    /// A save with no done line is no checkpoint.
    pub confirms_saves: bool,
    pub silent_saves: bool,
    pub warmup_steps: u32,
    pub advice: Advice,
}

/// A parsed profile, and where it came from.
pub struct Profile {
    origin: String,
    spec: ProfileSpec,
    /// The tests check built-in examples, which spares each start compiling every pattern.
    check_examples: bool,
}

impl Profile {
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let spec =
            crate::yaml::parse(origin, text, "docs/profiles.md lists the keys of a profile")?;
        Ok(Self { origin: origin.to_owned(), spec, check_examples: true })
    }

    pub fn built_in() -> Vec<Self> {
        let parse = |(origin, text): &(&str, &str)| {
            Self::parse(origin, text).expect("the tests load each built-in profile")
        };
        BUILT_IN.iter().map(|file| Self { check_examples: false, ..parse(file) }).collect()
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    fn includes(&self) -> Vec<&str> {
        match &self.spec.include {
            Some(names) => names.iter().map(String::as_str).collect(),
            None if self.spec.fragment => Vec::new(),
            None => DEFAULT_FRAGMENTS.to_vec(),
        }
    }

    fn traits(&self) -> Traits {
        let has =
            |kinds: &[Kind]| self.spec.rules.iter().any(|rule| kinds.contains(&rule.value.event));
        let logs_saves =
            has(&[Kind::SaveStart, Kind::SaveProgress, Kind::SaveReturned, Kind::SaveDone]);
        Traits {
            name: self.spec.name.clone(),
            priority: self.spec.priority,
            fragment: self.spec.fragment,
            confirms_saves: has(&[Kind::SaveDone]),
            silent_saves: self.spec.silent_saves.unwrap_or(!logs_saves),
            warmup_steps: self.spec.warmup_steps,
            advice: self.spec.advice.clone(),
        }
    }

    fn compile(mut self, index: usize, names: &mut Vec<String>) -> Result<Vec<Rule>> {
        if self.spec.rules.is_empty() {
            bail!("{}: the profile has no rules; add one with `event: step`", self.origin);
        }
        let mut rules = Vec::new();
        for (number, spec) in self.spec.rules.iter_mut().enumerate() {
            let line = spec.referenced.line();
            let fault =
                |cause: String| anyhow!("{}:{line}: rule {}: {cause}", self.origin, number + 1);
            rules.push(Rule::compile(&mut spec.value, (index, number), names).map_err(fault)?);
            if self.check_examples {
                for pattern in rules[number].patterns() {
                    pattern.compile().map_err(|error| fault(error.clone()))?;
                }
                for example in &spec.value.examples {
                    examples::check(&rules, number, example, names).map_err(fault)?;
                }
            }
        }
        Ok(rules)
    }
}

/// The profiles in use, and one search for the lines that any of them may want.
pub struct Library {
    pub profiles: Vec<Arc<Traits>>,
    /// In file order, the most specific profile first.
    pub rules: Vec<Rule>,
    pub value_names: Vec<String>,
    pub search: Search,
    /// Whether the user chose the profile, so that nothing needs to identify it.
    pub chosen: bool,
    rules_by_literal: Vec<Vec<usize>>,
}

impl Library {
    /// A later profile replaces an earlier one of the same name. With `only`, just that one and its
    /// fragments are used.
    pub fn new(mut profiles: Vec<Profile>, only: Option<&str>) -> Result<Self> {
        profiles.reverse();
        profiles.sort_by(|a, b| a.name().cmp(b.name()));
        profiles.dedup_by(|a, b| a.name() == b.name());
        let used = select(&profiles, only)?;
        profiles.sort_by_key(|profile| std::cmp::Reverse(profile.spec.priority));

        let mut value_names = event::KNOWN_VALUES.map(str::to_owned).to_vec();
        let (mut traits, mut rules) = (Vec::new(), Vec::new());
        for profile in
            profiles.into_iter().filter(|profile| used.iter().any(|name| name == profile.name()))
        {
            traits.push(Arc::new(profile.traits()));
            rules.extend(profile.compile(traits.len() - 1, &mut value_names)?);
        }

        let mut literals = PARTIAL_MARKS.map(<[u8]>::to_vec).to_vec();
        let mut rules_by_literal = vec![Vec::new(); literals.len()];
        for (index, rule) in rules.iter().enumerate() {
            for literal in &rule.literals {
                match literals.iter().position(|known| known == literal) {
                    Some(id) => rules_by_literal[id].push(index),
                    None => {
                        literals.push(literal.clone());
                        rules_by_literal.push(vec![index]);
                    }
                }
            }
        }
        let search = Search::new(literals);
        Ok(Self {
            profiles: traits,
            rules,
            value_names,
            search,
            chosen: only.is_some(),
            rules_by_literal,
        })
    }

    /// Replaces `rules` with those worth trying on a line with these hits, in order.
    pub fn candidates(&self, hits: &[Hit], rules: &mut Vec<usize>) {
        rules.clear();
        rules.extend(hits.iter().flat_map(|hit| &self.rules_by_literal[hit.literal as usize]));
        rules.sort_unstable();
        rules.dedup();
    }
}

/// The names of the profiles to use, with the fragments that they include.
fn select(profiles: &[Profile], only: Option<&str>) -> Result<Vec<String>> {
    let of_kind =
        |fragment: bool| profiles.iter().filter(move |profile| profile.spec.fragment == fragment);
    let list = |fragment: bool| of_kind(fragment).map(Profile::name).collect::<Vec<_>>().join(", ");
    let mut used: Vec<&Profile> =
        of_kind(false).filter(|profile| only.is_none_or(|name| name == profile.name())).collect();
    if let (Some(name), []) = (only, used.as_slice()) {
        bail!(
            "there is no profile `{name}`; give one of {}, or the path of a profile file",
            list(false)
        );
    }
    let mut next = 0;
    while let Some(&profile) = used.get(next) {
        for name in profile.includes() {
            let Some(fragment) = of_kind(true).find(|fragment| fragment.name() == name) else {
                bail!(
                    "{}: `include` names `{name}`, which is no fragment; choose from {}",
                    profile.origin,
                    list(true)
                );
            };
            if used.iter().all(|known| known.name() != name) {
                used.push(fragment);
            }
        }
        next += 1;
    }
    Ok(used.iter().map(|profile| profile.name().to_owned()).collect())
}

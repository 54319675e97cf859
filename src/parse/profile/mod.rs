//! Compiles profiles into the rules that `parse::reader` tries on log lines.
//!
//! A profile is a YAML file that says which lines of one framework's log are steps, checkpoints,
//! failures and so on. All that goodput knows about frameworks is in the files under `profiles/`. A
//! *fragment* is a profile whose rules apply under every framework, such as those for CUDA errors.
//! `SCHEMA` describes every key.
//!
//! # From YAML to a `Library`
//!
//! This happens at start-up, and again when a user's profile changes. `platform::profile_dir` reads
//! the files.
//!
//! 1. `Profile::parse` deserializes the text into the types of `spec`. `log_profile` translates
//!    NVIDIA's `LogProfile` manifests into the same types.
//! 2. `combine` adds the user's profiles to the built-in ones, which `build.rs` embeds.
//! 3. `inheritance` resolves `extends` and `include`.
//! 4. `compile` turns each `RuleSpec` into a `Rule`, and `examples` tests the rule on its sample
//!    lines.
//! 5. `library` orders the rules, and indexes them by their *literals*: fixed text that a line must
//!    contain for a rule to be tried.
//!
//! A profile of TensorBoard's event files has `tags` in place of `rules`, and `tag_profile` compiles
//! it.
//!
//! # From a line to an `Event`
//!
//! This is the hot path. `Rule::read` fills an `event::Event` with the help of `bar` (progress
//! bars), `pattern` and `outline` (regular expressions), `fields` (`name: value` pairs),
//! `throughput` (rates in any spelling), `rows` (a value for each rank)
//! and `number`. `Rule::derive` then adds the results of each
//! `formula`.

mod bar;
pub mod combine;
mod compile;
mod event;
mod examples;
mod fields;
mod formula;
mod inheritance;
mod library;
mod log_profile;
mod number;
mod outline;
mod pattern;
mod rows;
mod rule;
mod spec;
mod tag_profile;
#[cfg(test)]
mod tests;
mod throughput;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_saphyr::Spanned;

#[cfg(test)]
pub use event::RESERVED_SLOTS;
pub use event::{
    BarFrame, EPOCH, Event, GPUS, GRADIENT_EXPLOSIONS, GRADIENT_NORM, LOSS, NAN_DETECTED, Slot,
    TOTAL_EPOCHS, TextSlot, ValueId, is_hidden, reading_kind,
};
pub use library::{Candidates, Library};
pub use rows::RowReader;
pub use rule::Rule;
use spec::ProfileSpec;
pub use spec::RuleKind;
pub use tag_profile::{TagProfile, TagProfiles, TagRule};

/// The profiles under `profiles/`, as `build.rs` embeds them: each file's path, and its content as
/// JSON without the examples.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// The JSON Schema of a profile, which `goodput profile schema` prints.
pub const SCHEMA: &str = include_str!("../../../profiles/schema.json");

/// One profile file, parsed but not compiled.
///
/// Its keys are known to be valid. Its patterns, formulas and examples, and the profiles that it
/// refers to, are checked only by `Library::new`.
#[derive(Clone)]
pub struct Profile {
    /// The file's path, with which every error about the profile starts.
    pub origin: String,
    spec: ProfileSpec,
    /// Tests check the built-in profiles, so their patterns need not be compiled at every start.
    is_built_in: bool,
    /// A hash of the file's text, or 0 for a built-in profile.
    pub fingerprint: u128,
}

impl Profile {
    /// Parses a goodput profile or a `LogProfile` manifest. Errors name the file as `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let spec = match log_profile::convert(origin, text) {
            Some(converted) => converted?,
            None => parse_native(origin, text)?,
        };
        let fingerprint = crate::util::text::stable_hash(&[text.as_bytes()]);
        Ok(Self { origin: origin.to_owned(), spec, is_built_in: false, fingerprint })
    }

    pub fn built_in() -> Vec<Self> {
        let parse = |&(origin, json): &(&str, &str)| Self {
            origin: origin.to_owned(),
            spec: serde_json::from_str(json).expect("the tests load each built-in profile"),
            is_built_in: true,
            fingerprint: 0,
        };
        BUILT_IN.iter().map(parse).collect()
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn is_fragment(&self) -> bool {
        self.spec.fragment
    }

    pub fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    pub fn description(&self) -> &str {
        &self.spec.description
    }

    /// Returns the number of rules, and the number of examples.
    pub fn rule_and_example_counts(&self) -> (usize, usize) {
        let of_lines = self.spec.rules.iter().map(|rule| rule.examples.len());
        let examples = of_lines.chain(self.spec.tags.iter().map(|rule| rule.examples.len()));
        (examples.clone().count(), examples.sum())
    }
}

/// Parses a profile in goodput's format, and notes each rule's line and column for error messages.
fn parse_native(origin: &str, text: &str) -> Result<ProfileSpec> {
    #[derive(Deserialize)]
    struct RuleLocations {
        #[serde(default)]
        rules: Vec<Spanned<serde::de::IgnoredAny>>,
        #[serde(default)]
        tags: Vec<Spanned<serde::de::IgnoredAny>>,
    }
    const HELP: &str =
        "`goodput profile --help` has an example, and `goodput profile schema` describes every key";
    let mut spec: ProfileSpec = crate::util::yaml::parse(origin, text, HELP)?;
    ensure!(!spec.name.is_empty(), "{origin}: the profile has no name; add `name: my-profile`");
    let locations: RuleLocations = crate::util::yaml::parse(origin, text, HELP)?;
    let describe = |(index, span): (usize, &Spanned<_>)| {
        let (line, column) = (span.referenced.line(), span.referenced.column());
        Some(format!("{origin}:{line}:{column}: rule {}", index + 1))
    };
    for (rule, span) in spec.rules.iter_mut().zip(locations.rules.iter().enumerate()) {
        rule.location = describe(span);
    }
    for (rule, span) in spec.tags.iter_mut().zip(locations.tags.iter().enumerate()) {
        rule.location = describe(span);
    }
    Ok(spec)
}

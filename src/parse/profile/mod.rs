//! Profiles: YAML rules, compiled into one matcher. All knowledge of frameworks is in them.

mod bar;
mod compile;
mod event;
mod examples;
mod fields;
mod formula;
mod inheritance;
mod library;
pub mod load;
mod log_profile;
mod number;
mod outline;
mod pattern;
mod rule;
mod spec;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_saphyr::Spanned;

#[cfg(test)]
pub use event::RESERVED;
pub use event::{
    BarFrame, EPOCH, Event, GPUS, GRADIENT_EXPLOSIONS, GRADIENT_NORM, LOSS, NAN_DETECTED, Slot,
    TFLOPS, TOTAL_EPOCHS, Text, ValueId, is_hidden,
};
pub use library::{Candidates, Library};
pub use rule::Rule;
pub use spec::Kind;
use spec::ProfileSpec;

/// Every file under `profiles/`: its path, and its keys as JSON with no examples.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

pub const SCHEMA: &str = include_str!("../../../profiles/schema.json");

/// A parsed profile, and where it came from.
#[derive(Clone)]
pub struct Profile {
    pub origin: String,
    spec: ProfileSpec,
    /// The tests check the built-in ones, which spares each start compiling every pattern.
    is_trusted: bool,
    /// Of its text, unless it is built in.
    pub fingerprint: u128,
}

impl Profile {
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let spec = match log_profile::convert(origin, text) {
            Some(converted) => converted?,
            None => parse_own(origin, text)?,
        };
        let fingerprint = crate::util::text::stable_hash(&[text.as_bytes()]);
        Ok(Self { origin: origin.to_owned(), spec, is_trusted: false, fingerprint })
    }

    pub fn built_in() -> Vec<Self> {
        let parse = |&(origin, json): &(&str, &str)| Self {
            origin: origin.to_owned(),
            spec: serde_json::from_str(json).expect("the tests load each built-in profile"),
            is_trusted: true,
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
        self.is_trusted
    }

    pub fn description(&self) -> &str {
        &self.spec.description
    }

    /// How many rules and how many examples it has.
    pub fn size(&self) -> (usize, usize) {
        (self.spec.rules.len(), self.spec.rules.iter().map(|rule| rule.examples.len()).sum())
    }
}

fn parse_own(origin: &str, text: &str) -> Result<ProfileSpec> {
    #[derive(Deserialize)]
    struct Places {
        #[serde(default)]
        rules: Vec<Spanned<serde::de::IgnoredAny>>,
    }
    const HELP: &str = "docs/profiles.md lists the keys of a profile";
    let mut spec: ProfileSpec = crate::util::yaml::parse(origin, text, HELP)?;
    ensure!(!spec.name.is_empty(), "{origin}: the profile has no name; add `name: my-profile`");
    let places: Places = crate::util::yaml::parse(origin, text, HELP)?;
    for (number, (rule, place)) in (1..).zip(spec.rules.iter_mut().zip(places.rules)) {
        let (line, column) = (place.referenced.line(), place.referenced.column());
        rule.place = Some(format!("{origin}:{line}:{column}: rule {number}"));
    }
    Ok(spec)
}

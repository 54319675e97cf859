//! Reads the agent's YAML configuration file.
//!
//! The file is one flat map, but its keys belong to several `Options` types. With
//! `#[serde(flatten)]`, errors would lose their line numbers and unknown keys would go unnoticed.
//! So the text is parsed once for each type, and once more to check the keys.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use crate::util::fixable::Fixable;
use crate::util::text::printable;
use crate::util::yaml;

const HELP: &str = "The keys are the flags of `goodput agent --help`, without the leading dashes.";

/// A key is suggested for a misspelling that is at most this many edits away. More edits would
/// catch more typos, and suggest more unrelated keys.
const MAX_EDITS_TO_SUGGEST: usize = 2;

/// The text of a configuration file. The default is an empty file, which sets nothing.
#[derive(Default)]
pub struct ConfigFile {
    name: String,
    text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { name: path.display().to_string(), text: yaml::read(path)? })
    }

    /// Returns the file's path, for error messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns one group's `Options` as the file sets them. Keys of other groups are ignored.
    pub fn options<T: DeserializeOwned + Default>(&self) -> Result<T> {
        Ok(yaml::parse::<Option<T>>(&self.name, &self.text, HELP)?.unwrap_or_default())
    }

    /// Fails at the first key that is not in `known`, and suggests the key that was probably meant.
    pub fn check_keys(&self, known: &[String]) -> Result<()> {
        let Keys(keys) = self.options()?;
        let Some(unknown) = keys.iter().find(|key| !known.contains(&key.value)) else {
            return Ok(());
        };
        let remedy = match closest_key(&unknown.value, known) {
            Some(key) => format!("did you mean `{key}`?"),
            None => "remove it, or find the right key with `goodput agent --help`".to_owned(),
        };
        let line = unknown.referenced.line();
        let key = printable(unknown.value.as_bytes());
        bail!(Fixable::new(format!("{}:{line}: unknown key `{key}`", self.name), remedy))
    }
}

/// The top-level keys of a file, in the order of their lines.
#[derive(Default)]
struct Keys(Vec<Spanned<String>>);

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("lines of the form `key: value`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, IgnoredAny)) = map.next_entry()? {
            self.0.push(key);
        }
        Ok(self)
    }
}

/// Returns the known key that is most like `unknown`, ignoring case and reading `_` as `-`.
fn closest_key<'a>(unknown: &str, known: &'a [String]) -> Option<&'a String> {
    let unknown = unknown.trim_start_matches('-').to_lowercase().replace('_', "-");
    let edits = known.iter().map(|key| (strsim::damerau_levenshtein(&unknown, key), key));
    edits.min().filter(|(edits, _)| *edits <= MAX_EDITS_TO_SUGGEST).map(|(_, key)| key)
}

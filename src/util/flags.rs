//! Helpers for a setting that is both a flag and a key in the agent's configuration file.
//!
//! `value`, `list` and `pairs` are for `#[serde(deserialize_with)]`. They parse the file's text
//! with the same `FromStr` that clap uses for the flag, so both accept the same values and give the
//! same errors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use clap::Arg;
use clap::builder::BoolishValueParser;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::yaml::StringList;

/// Adds `switch()` to clap's `#[arg(...)]` attribute, for a field of type `Option<bool>`.
pub trait Switch {
    /// Accepts `--flag` for true, and also `--flag=false`, which overrides `true` in the file.
    fn switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self) -> Self {
        self.value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

/// Returns the list from the command line, or the file's if the flag was not given.
pub fn list_or<T>(from_flag: Vec<T>, from_file: Vec<T>) -> Vec<T> {
    if from_flag.is_empty() { from_file } else { from_flag }
}

/// Deserializes one value, as in `job-timeout: 24h`.
pub fn value<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

/// Deserializes the values of a repeatable flag: `logs: a` or `logs: [a, b]`.
pub fn list<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    parse_all(StringList::deserialize(deserializer)?.0)
}

/// Deserializes the values of a repeatable `KEY=VALUE` flag. Besides the forms of `list`, it takes
/// a map (`tag: {rack: 7}`) or a bare number (`gpu-price: 2.5`).
pub fn pairs<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a map, or a list of KEY=VALUE")]
    enum Pairs {
        Map(BTreeMap<String, serde_json::Value>),
        Number(f64),
        List(StringList),
    }

    let join = |(key, value): (String, serde_json::Value)| match value.as_str() {
        Some(text) => format!("{key}={text}"),
        None => format!("{key}={value}"),
    };
    parse_all(match Option::deserialize(deserializer)? {
        Some(Pairs::Map(map)) => map.into_iter().map(join).collect(),
        Some(Pairs::Number(number)) => vec![number.to_string()],
        Some(Pairs::List(texts)) => texts.0,
        None => Vec::new(),
    })
}

fn parse_all<T: FromStr<Err: Display>, E: Error>(texts: Vec<String>) -> Result<Vec<T>, E> {
    texts.iter().map(|text| text.parse().map_err(E::custom)).collect()
}

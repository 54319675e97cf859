//! A job's history, for the views that show one job. It is worked out only when asked for.
//!
//! An `offset` is in seconds from the job's first line, so that a log with no dates has a timeline too.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::category::Category;
use super::events::Checkpoint;
use super::start_reason::StartReason;
use super::units::{Seconds, Timestamp};
use crate::model::event::Reason;
use crate::util::enum_fallback::enum_fallback;

/// By name. One that was not finite is `None`.
pub type Values = BTreeMap<String, Option<f64>>;

/// All lists are oldest first, and attempts count from 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Detail {
    /// Every second of the job. Empty where the categories are unknown.
    pub timeline: Vec<Span>,
    pub attempts: Vec<Attempt>,
    pub samples: Vec<Sample>,
    pub evaluations: Vec<Sample>,
    /// One for each of the job's own `checkpoints`.
    pub checkpoints: Vec<Save>,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub offset: Seconds,
    pub duration: Seconds,
    /// `None` for a slice of old history, which has `times` instead.
    #[serde(default, deserialize_with = "known_category")]
    pub category: Option<Category>,
    #[serde(
        default,
        deserialize_with = "known_categories",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub times: BTreeMap<Category, Seconds>,
    /// The wait for an attempt belongs to it.
    pub attempt: Option<usize>,
    /// The steps done at its start and at its end.
    pub from_step: u64,
    pub to_step: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub number: usize,
    /// `None` if compaction has dropped the attempt's beginning, or if an older agent sent it.
    pub start_reason: Option<StartReason>,
    pub start: Option<Timestamp>,
    /// `None` while it runs.
    pub end: Option<Timestamp>,
    pub offset: Option<Seconds>,
    pub duration: Option<Seconds>,
    /// Its first and its last report.
    pub first_step: Option<u64>,
    pub last_step: Option<u64>,
    pub nodes: Vec<String>,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// The index, in the job's `interruptions`, of the one that ended it.
    pub interruption: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Outcome {
    Running,
    Interrupted,
    Finished,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(Outcome::Unknown);

/// The values of one step report, or of one evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub offset: Option<Seconds>,
    /// `None` in old history.
    pub attempt: Option<usize>,
    /// A rollback threw its step away.
    pub lost: bool,
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Save {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// The UUID that the log knows it by.
    pub id: Option<String>,
    pub offset: Option<Seconds>,
    pub attempt: Option<usize>,
    /// Training went on from an earlier one.
    pub lost: bool,
    /// Those of the evaluation of its step.
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub id: Option<String>,
    /// `running`, or its outcome: `complete`, `pruned`, `failed` or the log's own word.
    pub state: String,
    /// As the log spells them.
    pub hyperparameters: BTreeMap<String, String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub duration: Option<Seconds>,
    /// The steps that the training inside it reported.
    pub steps: Option<u64>,
    /// Its objective.
    pub value: Option<f64>,
}

/// Reads a category that only a later version knows as `None`.
fn known_category<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Category>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|name| Category::from_name(&name)))
}

/// Skips the categories that only a later version knows.
fn known_categories<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<Category, Seconds>, D::Error> {
    let times = BTreeMap::<String, Seconds>::deserialize(deserializer)?.into_iter();
    Ok(times.filter_map(|(name, seconds)| Some((Category::from_name(&name)?, seconds))).collect())
}

/// JSON has `null` for a value that is not finite.
pub fn null_as_nan<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, f64>, D::Error> {
    let values = Values::deserialize(deserializer)?.into_iter();
    Ok(values.map(|(name, value)| (name, value.unwrap_or(f64::NAN))).collect())
}

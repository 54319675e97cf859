//! A job's history, for the views that show one job. It is computed only on request.
//!
//! Every `offset` is in seconds from the job's first line, so that a log with no dates has a
//! timeline too.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::category::Category;
use super::events::Checkpoint;
use super::start_reason::StartReason;
use super::units::{Seconds, Timestamp};
use crate::model::event::Reason;
use crate::util::enum_fallback::enum_fallback;

/// Captured values by name. A value that was NaN or infinite is `None`.
pub type Values = BTreeMap<String, Option<f64>>;

/// A job's history. Every list is oldest first, and attempts are numbered from 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Detail {
    /// Covers every second of the job. Empty if the job's times are unknown.
    pub timeline: Vec<TimelineEntry>,
    pub attempts: Vec<AttemptDetail>,
    pub step_times: Vec<StepTime>,
    pub samples: Vec<ValueSample>,
    pub evaluations: Vec<ValueSample>,
    /// One entry for each of `Job::checkpoints`.
    pub checkpoints: Vec<CheckpointDetail>,
    pub trials: Vec<Trial>,
}

/// An interval of the job's timeline: one segment, or a slice of old history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimelineEntry {
    pub offset: Seconds,
    pub duration: Seconds,
    /// `None` for a slice of old history, which mixes categories and has `times` instead.
    #[serde(default, deserialize_with = "known_category")]
    pub category: Option<Category>,
    #[serde(
        default,
        deserialize_with = "known_categories",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub times: BTreeMap<Category, Seconds>,
    /// The wait before an attempt belongs to that attempt.
    pub attempt: Option<usize>,
    /// The number of steps done when the interval starts. `to_step` is the number when it ends.
    pub from_step: u64,
    pub to_step: u64,
}

/// A run of steps and their mean time without pauses, for the chart of step time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepTime {
    pub offset: Seconds,
    pub duration: Seconds,
    /// The number of steps done when the run starts. `to_step` is the number when it ends.
    pub from_step: u64,
    pub to_step: u64,
    pub step_time: Seconds,
    /// The part of `step_time` that was spent waiting for input.
    pub data_wait: Option<Seconds>,
}

/// One start of the job, until it stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptDetail {
    pub number: usize,
    /// `None` if compaction has dropped the attempt's beginning, or if an older agent sent it.
    pub start_reason: Option<StartReason>,
    pub start: Option<Timestamp>,
    /// `None` while the attempt is running.
    pub end: Option<Timestamp>,
    pub offset: Option<Seconds>,
    pub duration: Option<Seconds>,
    /// The steps on the attempt's first and last step lines.
    pub first_step: Option<u64>,
    pub last_step: Option<u64>,
    pub nodes: Vec<String>,
    pub outcome: AttemptOutcome,
    pub reason: Option<Reason>,
    /// The index in `Job::interruptions` of the interruption that ended the attempt.
    pub interruption: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum AttemptOutcome {
    Running,
    Interrupted,
    Finished,
    /// Written by a later version of goodput.
    Unknown,
}
enum_fallback!(AttemptOutcome::Unknown);

/// The values of one step line, or of one evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueSample {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub offset: Option<Seconds>,
    /// `None` in compacted history.
    pub attempt: Option<usize>,
    /// A rollback discarded this step.
    pub lost: bool,
    pub values: Values,
}

/// A checkpoint, with its place in the job's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckpointDetail {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// The last part of the checkpoint's path, if that is a UUID.
    pub id: Option<String>,
    pub offset: Option<Seconds>,
    pub attempt: Option<usize>,
    /// Training later resumed from an earlier checkpoint.
    pub lost: bool,
    /// The results of the evaluation at the same step.
    pub values: Values,
}

/// One trial of a hyperparameter search that runs inside the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub id: Option<String>,
    /// `running`, `interrupted`, `complete`, or the outcome that the log prints, such as `pruned`.
    pub state: String,
    /// The values are text, exactly as the log prints them.
    pub hyperparameters: BTreeMap<String, String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub duration: Option<Seconds>,
    /// The number of training steps that were logged during the trial.
    pub steps: Option<u64>,
    /// The trial's objective value.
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

/// Reads `null` as NaN, since JSON has no other way to write a value that is not finite.
pub fn null_as_nan<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, f64>, D::Error> {
    let values = Values::deserialize(deserializer)?.into_iter();
    Ok(values.map(|(name, value)| (name, value.unwrap_or(f64::NAN))).collect())
}

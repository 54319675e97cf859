use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::category::PerCategory;
use crate::util::time::Time;

/// A part of a coarse timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub end: Time,
    pub step: f64,
    pub times: PerCategory,
    pub gpu_times: PerCategory,
    /// The key of the model that has most of those.
    pub model: u32,
    pub checkpoints: f64,
    pub interruptions: f64,
}

/// What it takes, beside a job's timeline, to share its totals out over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CoarseTimeline {
    pub start: Time,
    pub settled: Vec<Slice>,
    /// Of a GPU-second, by the key of a model.
    pub prices: BTreeMap<u32, f64>,
    /// For the time since then, in order.
    #[serde(skip)]
    pub rates: Vec<Rate>,
}

/// A time in which it paid for the same GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    pub until: Time,
    pub gpus: f64,
    pub model: u32,
}

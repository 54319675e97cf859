//! What has happened to a job: saves, restores, interruptions and phases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::units::{Seconds, Timestamp};
use crate::model::event::Reason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub path: Option<String>,
    pub save_duration: Option<Seconds>,
    pub inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub path: Option<String>,
    pub inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interruption {
    pub t_checkpoint: Option<Timestamp>,
    pub t_interrupt: Option<Timestamp>,
    pub t_scheduled: Option<Timestamp>,
    pub t_resumed: Option<Timestamp>,
    pub t_ch: Option<Seconds>,
    pub t_re: Option<Seconds>,
    pub t_rm: Option<Seconds>,
    /// The sum of those three.
    pub cost: Option<Seconds>,
    pub gpu_seconds: Option<Seconds>,
    pub gpu_cost: Option<f64>,
    pub reason: Reason,
    pub checkpoint_step: Option<u64>,
    pub last_step: Option<u64>,
    pub node: Option<String>,
    pub rank: Option<u32>,
    /// The UUID of the GPU to blame.
    pub gpu: Option<String>,
    pub evidence: Option<String>,
    /// The attempt that it ended.
    #[serde(skip)]
    pub attempt: usize,
}

/// How many interruptions had one reason, and one node to blame or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub reason: Reason,
    pub node: Option<String>,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Phase {
    pub count: u64,
    pub total_time: Option<Seconds>,
    pub last_time: Option<Seconds>,
    /// How many ended in each way.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outcomes: BTreeMap<String, u64>,
    /// Each site's share, where lines name one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, Phase>,
    #[serde(skip)]
    pub at_no_site: Option<Box<Phase>>,
}

//! The events that a job lists: checkpoints, restores, interruptions and phases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::units::{Seconds, Timestamp};
use crate::model::event::Reason;

/// A checkpoint that was completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub path: Option<String>,
    /// How long training waited for the checkpoint.
    pub save_duration: Option<Seconds>,
    /// No line announced the checkpoint. It was inferred from a pause or from timer output.
    pub inferred: bool,
    /// The checkpoint was saved after the loss had diverged, so training cannot continue from it.
    #[serde(default)]
    pub diverged: bool,
}

/// An attempt's resumption from a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub step: Option<u64>,
    pub timestamp: Option<Timestamp>,
    pub path: Option<String>,
    /// No line named the step. It was inferred from the attempt's first step line.
    pub inferred: bool,
}

/// The death of an attempt, and what the job lost by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interruption {
    /// When the checkpoint that the job went back to was completed.
    pub t_checkpoint: Option<Timestamp>,
    /// When the attempt died.
    pub t_interrupt: Option<Timestamp>,
    /// When the next attempt started.
    pub t_scheduled: Option<Timestamp>,
    /// When the next attempt began to do steps.
    pub t_resumed: Option<Timestamp>,
    /// The work since the checkpoint, which was lost.
    pub t_ch: Option<Seconds>,
    /// The stall that ended with the attempt's death.
    #[serde(default)]
    pub t_stall: Option<Seconds>,
    /// The wait for the next attempt.
    pub t_re: Option<Seconds>,
    /// The next attempt's time until its first step.
    pub t_rm: Option<Seconds>,
    /// The sum of `t_ch`, `t_stall`, `t_re` and `t_rm`.
    pub cost: Option<Seconds>,
    pub gpu_seconds: Option<Seconds>,
    pub gpu_cost: Option<f64>,
    pub reason: Reason,
    pub checkpoint_step: Option<u64>,
    pub last_step: Option<u64>,
    pub node: Option<String>,
    pub rank: Option<u32>,
    /// The UUID of the GPU that caused it.
    pub gpu: Option<String>,
    /// The log line that shows the reason.
    pub evidence: Option<String>,
    /// The ranks that never joined a collective that timed out, where the logs prove it.
    #[serde(default)]
    pub missing_ranks: Vec<MissingRank>,
    /// Why those ranks are named, or why none can be. goodput writes this, and never quotes the log.
    #[serde(default)]
    pub missing_ranks_evidence: Option<String>,
    /// The index of the attempt that died, which is 0 in an interruption that was read back.
    #[serde(skip)]
    pub attempt: usize,
}

/// A rank that the others waited for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingRank {
    /// The global rank.
    pub rank: u32,
    pub node: Option<String>,
}

/// The number of interruptions that had one reason and one node to blame, or no known node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CauseCount {
    pub reason: Reason,
    pub node: Option<String>,
    pub count: u64,
}

/// The totals of one named phase that a profile recognises, such as a rollout or a federated round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Phase {
    pub count: u64,
    pub total_time: Option<Seconds>,
    pub last_time: Option<Seconds>,
    /// How many times the phase ended with each outcome.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outcomes: BTreeMap<String, u64>,
    /// The totals of each site, such as a federated client, for the lines that name one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, Phase>,
    /// The totals of the lines that name no site. Metrics export them beside those of the sites.
    #[serde(skip)]
    pub at_no_site: Option<Box<Phase>>,
}

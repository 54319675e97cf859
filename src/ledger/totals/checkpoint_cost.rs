//! What one checkpoint cost. Advice on checkpoints is based on the latest few of these.

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// The cost of a completed checkpoint that more steps followed. A checkpoint at an attempt's exit
/// is left out: it says nothing about the interval, and no steps could have overlapped with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointCost {
    pub at: Time,
    /// The number of steps since the previous checkpoint.
    #[serde(rename = "steps")]
    pub interval_steps: Option<f64>,
    /// How long training waited.
    #[serde(rename = "cost")]
    pub blocking_secs: Option<f64>,
    /// From when training continued until the checkpoint was durable.
    #[serde(rename = "write_time")]
    pub background_secs: f64,
    /// The log shows that training waited for the whole write.
    pub is_blocking: bool,
    /// The log shows that the write went on in the background. Both flags are false if the log
    /// does not say.
    pub is_background: bool,
    /// The log leaves its cost open, as for a recurring pause that no line explains.
    #[serde(rename = "is_inferred")]
    pub is_guess: bool,
}

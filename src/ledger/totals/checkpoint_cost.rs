use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// A checkpoint that steps followed. One at an exit says nothing of the interval, and has no steps
/// to run beside.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Save {
    pub at: Time,
    /// Since the checkpoint before it.
    pub steps: Option<f64>,
    pub cost: Option<f64>,
    /// From when it let training go on until it was durable.
    pub write_time: f64,
    /// The log shows that training waited for all of it.
    pub is_blocking: bool,
    pub is_background: bool,
    pub is_inferred: bool,
}

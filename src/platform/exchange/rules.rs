//! The accounting settings that a leader stores with a job.

use serde::{Deserialize, Serialize};

use crate::ledger::DEFAULT_TIMEOUT;
use crate::model::settings::{Deadlines, Prices};
use crate::util::time::DAY;

/// The settings that a job's figures depend on. A command that reads the exchange without an agent
/// uses them to compute the same figures as the leader.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
// RENAME: SharedSettings
pub struct Rules {
    pub deadlines: Deadlines,
    pub prices: Prices,
    /// The value of `--job-timeout`.
    #[serde(rename = "timeout")]
    // RENAME: timeout_secs
    pub timeout: f64,
    /// The value of `--keep-finished`.
    #[serde(rename = "keep")]
    // RENAME: keep_finished_secs
    pub keep: f64,
    /// False with `--no-evidence`.
    pub has_evidence: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            deadlines: Deadlines::default(),
            prices: Prices::default(),
            timeout: DEFAULT_TIMEOUT,
            keep: 14.0 * DAY,
            has_evidence: true,
        }
    }
}

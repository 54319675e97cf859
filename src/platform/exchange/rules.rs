//! The accounting settings that a leader stores with a job.

use serde::{Deserialize, Serialize};

use crate::ledger::DEFAULT_TIMEOUT_SECS;
use crate::model::gpu::peaks::GpuPeaks;
use crate::model::settings::{DEFAULT_KEEP_FINISHED_SECS, Deadlines, Prices};

/// The settings that a job's figures depend on. A command that reads the exchange without an agent
/// uses them to compute the same figures as the leader.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedSettings {
    pub deadlines: Deadlines,
    pub prices: Prices,
    pub gpu_peaks: GpuPeaks,
    /// The value of `--job-timeout`.
    #[serde(rename = "timeout")]
    pub timeout_secs: f64,
    /// The value of `--keep-finished`.
    #[serde(rename = "keep")]
    pub keep_finished_secs: f64,
    /// False with `--no-evidence`.
    pub has_evidence: bool,
}

impl Default for SharedSettings {
    fn default() -> Self {
        Self {
            deadlines: Deadlines::default(),
            prices: Prices::default(),
            gpu_peaks: GpuPeaks::default(),
            timeout_secs: DEFAULT_TIMEOUT_SECS,
            keep_finished_secs: DEFAULT_KEEP_FINISHED_SECS,
            has_evidence: true,
        }
    }
}

//! The settings that a job's figures rest on, so that a reader with no agent gets the same.

use serde::{Deserialize, Serialize};

use crate::ledger::DEFAULT_TIMEOUT;
use crate::model::settings::{Deadlines, Prices};
use crate::util::time::DAY;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub deadlines: Deadlines,
    pub prices: Prices,
    pub timeout: f64,
    pub keep: f64,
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

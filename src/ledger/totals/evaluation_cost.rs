//! What one evaluation cost. Advice on evaluation is based on the latest few of these.

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// The evaluations of one step, on all of their data sets. Only those that more steps followed
/// count, because a final test cannot be made rarer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EvaluationCost {
    pub at: Time,
    pub step: f64,
    /// How long training waited. `None` if that is a guess.
    pub seconds: Option<f64>,
}

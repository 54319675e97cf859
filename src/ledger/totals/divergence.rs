//! The point from which a job's loss stayed NaN or infinite.

use serde::{Deserialize, Serialize};

/// The two step lines between which a model diverged. `timeline::resolved_attempt` finds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Divergence {
    /// The last step at which the model is known to have been healthy. No later checkpoint is safe.
    pub healthy_step: f64,
    /// The first step whose line showed that it was not.
    pub shown_step: f64,
}

impl Divergence {
    /// Returns the last step that counts as productive. It lies halfway between the two lines,
    /// which keeps the error smallest.
    pub fn kept_step(self) -> f64 {
        self.healthy_step + self.max_error_steps().floor()
    }

    /// Returns by about how many steps `kept_step` may be off.
    pub fn max_error_steps(self) -> f64 {
        (self.shown_step - self.healthy_step - 1.0).max(0.0) / 2.0
    }
}

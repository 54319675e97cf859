//! Whether the loss of a step series has stopped being finite, and where. The ledger decides from
//! this whether the job has diverged.

use serde::{Deserialize, Serialize};

/// A step line that printed a loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LossLine {
    /// The step in its series, which counts lines if they have no numbers.
    pub step: u64,
    pub epoch: Option<f64>,
}

/// The end of a series' losses. Earlier trouble from which the loss recovered is forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LossHistory {
    /// The last line that showed the model to be healthy.
    pub last_healthy: Option<LossLine>,
    /// The first line with a loss after that one.
    pub first_unhealthy: Option<LossLine>,
    /// How many of the latest lines in a row have had a loss that is not finite.
    pub non_finite_lines: u64,
}

impl LossHistory {
    /// Adds the series' next line with a loss.
    ///
    /// Trainer prints the mean of an interval's finite losses. The interval in which it diverges
    /// therefore has a finite loss, and only its gradient norm gives it away:
    ///
    /// ```text
    /// {'loss': 0.61, 'grad_norm': 0.4, 'epoch': 1.3}    healthy
    /// {'loss': 0.48, 'grad_norm': nan, 'epoch': 1.4}    the first unhealthy line
    /// {'loss': 0.0, 'grad_norm': nan, 'epoch': 1.5}     not finite
    /// ```
    #[inline]
    pub fn push(&mut self, line: LossLine, is_finite: bool, has_nan_gradient: bool) {
        if !is_finite {
            self.first_unhealthy.get_or_insert(line);
            self.non_finite_lines = self.non_finite_lines.saturating_add(1);
        } else if has_nan_gradient && self.first_unhealthy.is_none() {
            self.first_unhealthy = Some(line);
        } else {
            *self = Self { last_healthy: Some(line), ..Self::default() };
        }
    }

    pub fn change_steps(&mut self, change: impl Fn(u64) -> u64) {
        for line in self.last_healthy.iter_mut().chain(&mut self.first_unhealthy) {
            line.step = change(line.step);
        }
    }

    /// Continues with the history that a later digest of the same source has. `renumber` converts
    /// its steps into those of this one.
    pub fn extend_from(&mut self, later: &Self, renumber: impl Fn(u64) -> u64) {
        let convert = |line: LossLine| LossLine { step: renumber(line.step), ..line };
        if later.last_healthy.is_some() {
            *self = Self { last_healthy: later.last_healthy.map(convert), ..Self::default() };
        }
        self.first_unhealthy = self.first_unhealthy.or(later.first_unhealthy.map(convert));
        // The two digests may have counted the same lines.
        self.non_finite_lines = self.non_finite_lines.max(later.non_finite_lines);
    }
}

//! What a job's steps did, in a form that adds up over its life.

use serde::{Deserialize, Serialize};

use super::mean::Mean;

/// Less than this is what rounding leaves of steps that were added and taken away again.
pub const MIN_STEPS: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkSums {
    /// The steps of the productive time.
    pub kept: Work,
    /// The steps of the lost work. They give the rates of a job that has kept nothing.
    pub lost: Work,
}

impl WorkSums {
    /// Returns a quantity's amount per second of the kept steps, or else of the lost ones.
    pub fn rate(&self, quantity_in: fn(&Work) -> Quantity) -> Option<f64> {
        let of_kept =
            quantity_in(&self.kept).per_second.get().filter(|_| self.kept.steps >= MIN_STEPS);
        of_kept.or(quantity_in(&self.lost).per_second.get()).filter(|rate| *rate > 0.0)
    }

    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.kept.add_scaled(&other.kept, factor);
        self.lost.add_scaled(&other.lost, factor);
    }
}

/// The totals of some steps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub steps: f64,
    /// The part of `steps` that only counts step lines, because those have no numbers.
    pub unnumbered_steps: f64,
    /// The part of `steps` that ran before the log began, and so has no time.
    pub untimed_steps: f64,
    pub tokens: Quantity,
    pub samples: Quantity,
    /// The TFLOPs of one GPU.
    pub tflops: Quantity,
    /// The printed MFU, summed over seconds.
    pub mfu: Quantity,
    /// Seconds.
    pub data_wait: Quantity,
}

impl Work {
    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.steps += factor * other.steps;
        self.unnumbered_steps += factor * other.unnumbered_steps;
        self.untimed_steps += factor * other.untimed_steps;
        for (sum, added) in [
            (&mut self.tokens, other.tokens),
            (&mut self.samples, other.samples),
            (&mut self.tflops, other.tflops),
            (&mut self.mfu, other.mfu),
            (&mut self.data_wait, other.data_wait),
        ] {
            sum.per_step.add(factor * added.per_step.sum(), factor * added.per_step.count());
            sum.per_second.add(factor * added.per_second.sum(), factor * added.per_second.count());
        }
    }
}

/// Something that steps add up, over the steps for which it is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Quantity {
    /// The amount, and the number of its steps.
    pub per_step: Mean,
    /// The amount of the steps whose time is measured, and their seconds.
    pub per_second: Mean,
}

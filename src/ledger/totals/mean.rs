//! A mean in a form that can be added to and subtracted from another.

use serde::{Deserialize, Serialize};

/// What is left of a sum or a count below this is rounding noise from a subtraction.
pub const ROUNDING_NOISE: f64 = 1e-6;

/// A sum and the number of values in it. It is stored as that pair.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mean(f64, f64);

impl Mean {
    pub fn sum(self) -> f64 {
        self.0
    }

    pub fn count(self) -> f64 {
        self.1
    }

    /// Returns the mean, or `None` if there are no values.
    pub fn get(self) -> Option<f64> {
        (self.count() > ROUNDING_NOISE).then(|| self.sum() / self.count())
    }

    pub fn add(&mut self, sum: f64, count: f64) {
        *self = Self(self.sum() + sum, self.count() + count);
    }

    /// Adds the values of `other` if `sign` is 1, and subtracts them if it is -1.
    pub fn add_signed(&mut self, other: Self, sign: f64) {
        self.add(sign * other.sum(), sign * other.count());
    }
}

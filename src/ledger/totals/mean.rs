use serde::{Deserialize, Serialize};

/// A sum, and how many it is the sum of.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mean(pub f64, pub f64);

impl Mean {
    pub fn add(&mut self, sum: f64, count: f64) {
        *self = Self(self.0 + sum, self.1 + count);
    }

    pub fn get(self) -> Option<f64> {
        (self.1 > 1e-6).then(|| self.0 / self.1)
    }
}

//! A job's productive time by what is known of its GPUs' peak, in a form that adds up over its life.

use serde::{Deserialize, Serialize};

use super::mean::Mean;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeakSums {
    /// The peak TFLOP/s of one GPU, over the seconds for which it is known.
    pub known: Mean,
    /// The seconds on GPUs that have a name, but no peak.
    pub unknown_secs: f64,
    /// The seconds on GPUs that nothing names.
    pub unnamed_secs: f64,
}

impl PeakSums {
    /// Adds `other` if `sign` is 1, and subtracts it if it is -1.
    pub fn add_signed(&mut self, other: &Self, sign: f64) {
        self.known.add_signed(other.known, sign);
        self.unknown_secs += sign * other.unknown_secs;
        self.unnamed_secs += sign * other.unnamed_secs;
    }
}

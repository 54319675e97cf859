//! A histogram of durations, which can be added and subtracted like any other sum.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mean::{Mean, ROUNDING_NOISE};

/// The durations in one bucket then differ by at most 19%. Bucket numbers are stored, so this
/// cannot change.
const BUCKETS_PER_DOUBLING: f64 = 4.0;

/// Durations in logarithmic buckets, from one second up. Each bucket keeps its exact mean.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u8, Mean>);

impl Histogram {
    pub fn add(&mut self, seconds: f64) {
        // Rounding to the nearest keeps common values, such as 2 s or 8 s, off a bucket's edge.
        let bucket = (BUCKETS_PER_DOUBLING * seconds.log2() + 0.5) as u8;
        self.0.entry(bucket).or_default().add(seconds, 1.0);
    }

    /// Adds the durations of `other` if `sign` is 1, and subtracts them if it is -1.
    pub fn add_signed(&mut self, other: &Self, sign: f64) {
        for (bucket, durations) in &other.0 {
            self.0.entry(*bucket).or_default().add_signed(*durations, sign);
        }
        self.0.retain(|_, bucket| bucket.count() != 0.0 || bucket.sum().abs() > ROUNDING_NOISE);
    }

    /// Returns the mean and the count of each bucket, with the shortest durations first.
    fn buckets(&self) -> impl DoubleEndedIterator<Item = (f64, f64)> {
        self.0.values().filter_map(|bucket| Some((bucket.get()?, bucket.count())))
    }

    /// Returns the durations of the buckets whose mean is above `seconds`.
    pub fn above(&self, seconds: f64) -> Mean {
        let mut above = Mean::default();
        for (mean, count) in self.buckets().filter(|(mean, _)| *mean > seconds) {
            above.add(mean * count, count);
        }
        above
    }

    pub fn all(&self) -> Mean {
        self.above(f64::MIN)
    }

    pub fn lower_quartile(&self) -> Option<f64> {
        let mut remaining = self.all().count() / 4.0;
        self.buckets().find_map(|(mean, count)| {
            remaining -= count;
            (remaining <= 0.0).then_some(mean)
        })
    }

    /// Returns the longest duration, to within the width of a bucket.
    pub fn longest(&self) -> Option<f64> {
        self.buckets().next_back().map(|(mean, _)| mean)
    }
}

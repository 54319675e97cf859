//! Durations by their size, in a form that adds up and subtracts like any other sum.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mean::Mean;

/// Four buckets to each doubling, from a second up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u8, Mean>);

impl Histogram {
    pub fn add(&mut self, seconds: f64) {
        // Round figures are common, and must not lie on an edge.
        self.0.entry((4.0 * seconds.log2() + 0.5) as u8).or_default().add(seconds, 1.0);
    }

    pub fn add_all(&mut self, other: &Self, sign: f64) {
        for (bucket, Mean(sum, count)) in &other.0 {
            self.0.entry(*bucket).or_default().add(sign * sum, sign * count);
        }
        self.0.retain(|_, own| own.1 != 0.0 || own.0.abs() > 1e-6);
    }

    /// The mean and the count of each bucket, the shortest first.
    fn buckets(&self) -> impl DoubleEndedIterator<Item = (f64, f64)> {
        self.0.values().filter_map(|own| Some((own.get()?, own.1)))
    }

    /// Those that took more than about `seconds`.
    pub fn above(&self, seconds: f64) -> Mean {
        let mut above = Mean::default();
        let longer = self.buckets().filter(|(mean, _)| *mean > seconds);
        longer.for_each(|(mean, count)| above.add(mean * count, count));
        above
    }

    pub fn all(&self) -> Mean {
        self.above(f64::MIN)
    }

    pub fn lower_quartile(&self) -> Option<f64> {
        let mut to_go = self.all().1 / 4.0;
        self.buckets().find_map(|(mean, count)| {
            to_go -= count;
            (to_go <= 0.0).then_some(mean)
        })
    }

    /// To within a fifth.
    pub fn longest(&self) -> Option<f64> {
        self.buckets().next_back().map(|(mean, _)| mean)
    }
}

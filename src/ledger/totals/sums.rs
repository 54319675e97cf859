//! All that adds up over a job's life.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::failure_stats::FailureStats;
use super::mean::Mean;
use crate::model::digest::PhaseTotals;
use crate::model::event::Reason;
use crate::model::snapshot::PerCategory;

/// Interruptions by their reason, and by the node to blame if there is one.
pub type CauseCounts = BTreeMap<(Reason, Option<String>), f64>;

/// Counts are floats too, since a base holds a difference of sums, which may be below zero.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub times: PerCategory,
    /// GPU-seconds by model, and the seconds in which the job's size was unknown.
    pub gpu_times: BTreeMap<String, PerCategory>,
    pub unsized_times: PerCategory,
    pub reports: f64,
    pub attempts: f64,
    pub checkpoints: f64,
    /// Saves that were begun, and those of them that a death cut short.
    pub saves: f64,
    pub saves_cut_short: f64,
    pub step_time: Mean,
    pub save_time: Mean,
    pub tflops: Mean,
    pub gaps: f64,
    pub bytes_lost: f64,
    #[serde(deserialize_with = "merge_equal_causes")]
    pub blames: CauseCounts,
    pub tallies: BTreeMap<String, f64>,
    pub phases: Vec<PhaseTotals>,
    pub record: FailureStats,
}

impl Sums {
    pub fn minus(mut self, other: &Self) -> Self {
        self.add_numbers(other, -1.0);
        self.blames.retain(|_, count| *count != 0.0);
        self.tallies.retain(|_, count| *count != 0.0);
        let mut phases = PhaseTotals::merged(&self.phases);
        for theirs in &other.phases {
            phases
                .iter_mut()
                .filter(|own| own.is_like(theirs))
                .for_each(|own| own.subtract(theirs));
        }
        phases.retain(|totals| totals.count > 0);
        Self { phases, ..self }
    }

    pub fn add_numbers(&mut self, other: &Self, sign: f64) {
        self.record.add_all(&other.record, sign);
        self.times += other.times.map(|seconds| sign * seconds);
        self.unsized_times += other.unsized_times.map(|seconds| sign * seconds);
        let mut other = other.clone();
        self.numbers().zip(other.numbers()).for_each(|(own, theirs)| *own += sign * *theirs);
        for (model, theirs) in other.gpu_times {
            *self.gpu_times.entry(model).or_default() += theirs.map(|seconds| sign * seconds);
        }
        for (blame, count) in other.blames {
            *self.blames.entry(blame).or_default() += sign * count;
        }
        for (name, count) in other.tallies {
            *self.tallies.entry(name).or_default() += sign * count;
        }
    }

    fn numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        let means = [&mut self.step_time, &mut self.save_time, &mut self.tflops];
        let counts = [
            &mut self.reports,
            &mut self.attempts,
            &mut self.checkpoints,
            &mut self.saves,
            &mut self.saves_cut_short,
            &mut self.gaps,
            &mut self.bytes_lost,
        ];
        let means = means.into_iter().flat_map(|Mean(sum, count)| [sum, count]);
        counts.into_iter().chain(means)
    }
}

/// Every reason of a later version is read as `Reason::Unknown`, so stored keys can collide. Their
/// counts are added, since a job's number of interruptions is the sum of all counts.
fn merge_equal_causes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CauseCounts, D::Error> {
    struct Merge;

    impl<'de> Visitor<'de> for Merge {
        type Value = CauseCounts;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a map from causes to counts")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<CauseCounts, A::Error> {
            let mut counts = CauseCounts::new();
            while let Some((cause, count)) = entries.next_entry::<_, f64>()? {
                *counts.entry(cause).or_default() += count;
            }
            Ok(counts)
        }
    }
    deserializer.deserialize_map(Merge)
}

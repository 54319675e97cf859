//! Every figure that adds up over a job's life.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::failure_stats::FailureStats;
use super::mean::Mean;
use super::peak_sums::PeakSums;
use super::work::WorkSums;
use crate::model::digest::PhaseTotals;
use crate::model::event::Reason;
use crate::model::snapshot::PerCategory;

/// Interruptions by their reason, and by the node to blame if there is one.
pub type CauseCounts = BTreeMap<(Reason, Option<String>), f64>;

/// A job's totals, which `summary::sums` adds up.
///
/// Compaction stores the difference between two of these, so every field must support addition and
/// subtraction. That is also why counts are floats: a difference may be negative.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub times: PerCategory,
    /// GPU-seconds, by the name of the GPU model.
    pub gpu_times: BTreeMap<String, PerCategory>,
    /// The seconds that are missing from `gpu_times`, because the number of GPUs was unknown.
    #[serde(rename = "unsized_times")]
    pub times_without_gpu_count: PerCategory,
    #[serde(rename = "reports")]
    pub step_lines: f64,
    pub attempts: f64,
    /// The checkpoints that were completed.
    pub checkpoints: f64,
    #[serde(rename = "saves")]
    pub checkpoints_begun: f64,
    /// The checkpoints that were left incomplete by an attempt that died.
    #[serde(rename = "saves_cut_short")]
    pub checkpoints_interrupted: f64,
    /// Seconds per step, over the steps that nothing delayed.
    pub step_time: Mean,
    #[serde(rename = "save_time")]
    pub checkpoint_time: Mean,
    pub tflops: Mean,
    pub work: WorkSums,
    pub peaks: PeakSums,
    /// The number of places where part of a log was removed before it was read.
    pub gaps: f64,
    pub bytes_lost: f64,
    /// The seconds that each caveat could move into or out of productive time, by its code.
    pub doubts: BTreeMap<String, f64>,
    /// The number of stalls that more steps followed.
    pub survived_stalls: f64,
    #[serde(rename = "blames", deserialize_with = "merge_equal_causes")]
    pub causes: CauseCounts,
    /// The totals of the counters that profiles define.
    #[serde(rename = "tallies")]
    pub counters: BTreeMap<String, f64>,
    /// One phase and site may have several entries.
    pub phases: Vec<PhaseTotals>,
    #[serde(rename = "record")]
    pub failure_stats: FailureStats,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.add_numbers(other, 1.0);
        self.phases.extend(other.phases.iter().cloned());
    }

    pub fn minus(mut self, other: &Self) -> Self {
        self.add_numbers(other, -1.0);
        self.causes.retain(|_, count| *count != 0.0);
        self.counters.retain(|_, count| *count != 0.0);
        let mut phases = PhaseTotals::merged(&self.phases);
        for subtracted in &other.phases {
            for totals in
                phases.iter_mut().filter(|totals| totals.has_same_name_and_site(subtracted))
            {
                totals.subtract(subtracted);
            }
        }
        phases.retain(|totals| totals.count > 0);
        Self { phases, ..self }
    }

    /// Adds everything but the phases of `other` if `sign` is 1, and subtracts it if it is -1.
    fn add_numbers(&mut self, other: &Self, sign: f64) {
        let signed = |amounts: PerCategory| amounts.map(|amount| sign * amount);
        self.times += signed(other.times);
        for (model, gpu_times) in &other.gpu_times {
            *self.gpu_times.entry(model.clone()).or_default() += signed(*gpu_times);
        }
        self.times_without_gpu_count += signed(other.times_without_gpu_count);
        self.step_lines += sign * other.step_lines;
        self.attempts += sign * other.attempts;
        self.checkpoints += sign * other.checkpoints;
        self.checkpoints_begun += sign * other.checkpoints_begun;
        self.checkpoints_interrupted += sign * other.checkpoints_interrupted;
        self.step_time.add_signed(other.step_time, sign);
        self.checkpoint_time.add_signed(other.checkpoint_time, sign);
        self.tflops.add_signed(other.tflops, sign);
        self.peaks.add_signed(&other.peaks, sign);
        self.work.add_scaled(&other.work, sign);
        self.gaps += sign * other.gaps;
        self.bytes_lost += sign * other.bytes_lost;
        self.survived_stalls += sign * other.survived_stalls;
        for (code, seconds) in &other.doubts {
            *self.doubts.entry(code.clone()).or_default() += sign * seconds;
        }
        for (cause, count) in &other.causes {
            *self.causes.entry(cause.clone()).or_default() += sign * count;
        }
        for (name, count) in &other.counters {
            *self.counters.entry(name.clone()).or_default() += sign * count;
        }
        self.failure_stats.add_signed(&other.failure_stats, sign);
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

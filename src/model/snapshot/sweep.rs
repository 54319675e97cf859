//! The totals of a sweep, which are exported beside its trials or in place of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::category::{Category, PerCategory};
use super::job::{Job, Status};
use crate::util::time::Time;

/// The totals of some trials of one sweep. Each trial is a job. Sums from several nodes are
/// combined with `plus`, and travel through the exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepSums {
    pub name: String,
    pub namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// When the earliest trial started.
    pub start: Option<Time>,
    /// The number of trials that have not finished.
    pub live: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub interruptions: u64,
    /// Seconds, summed over the trials whose times are known. `gpu_times` has GPU-seconds.
    pub times: Option<PerCategory>,
    pub gpu_times: Option<PerCategory>,
    /// The sweep's trials are not also exported one by one.
    #[serde(skip)]
    pub is_sums_only: bool,
}

impl SweepSums {
    /// Returns the sums of one trial, or `None` if the job is not part of a sweep.
    pub fn from_trial(job: &Job) -> Option<Self> {
        Some(Self {
            name: job.group.clone()?,
            namespace: job.namespace.clone(),
            labels: job.labels.clone(),
            start: job.training_start_time.map(|start| start.0),
            live: (!job.status.is_final()).into(),
            succeeded: (job.status == Status::Succeeded).into(),
            failed: (job.status == Status::Failed).into(),
            interruptions: job.interruption_count as u64,
            times: job.times.0,
            gpu_times: job.gpu_seconds.map(|seconds| seconds.0),
            is_sums_only: false,
        })
    }

    /// Adds the sums of other trials. Only the labels that all trials share are kept.
    pub fn plus(mut self, other: &Self) -> Self {
        let sum = |a: Option<PerCategory>, b: Option<PerCategory>| {
            a.into_iter().chain(b).reduce(|a, b| a + b)
        };
        self.labels.retain(|name, value| other.labels.get(name) == Some(value));
        Self {
            start: self.start.into_iter().chain(other.start).reduce(f64::min),
            live: self.live + other.live,
            succeeded: self.succeeded + other.succeeded,
            failed: self.failed + other.failed,
            interruptions: self.interruptions + other.interruptions,
            times: sum(self.times, other.times),
            gpu_times: sum(self.gpu_times, other.gpu_times),
            ..self
        }
    }

    /// Returns the productive share of the GPU time, or of the wall-clock time if that is unknown.
    pub fn goodput(&self) -> Option<f64> {
        let times = self.gpu_times.or(self.times)?;
        Some(times[Category::Productive] / times.total()).filter(|share| share.is_finite())
    }
}

//! The sums of a sweep's trials.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::category::{Category, PerCategory};
use super::job::{Job, Status};
use crate::util::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepSums {
    pub name: String,
    pub namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub start: Option<Time>,
    pub live: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub interruptions: u64,
    /// Of the trials whose logs tell them.
    pub times: Option<PerCategory>,
    pub gpu_times: Option<PerCategory>,
    /// Its trials are not exported one by one.
    #[serde(skip)]
    pub is_sums_only: bool,
}

impl SweepSums {
    /// With that one trial in it. `None` for a job that is no trial.
    pub fn of(job: &Job) -> Option<Self> {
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

    /// A group has the labels that all of its trials share.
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

    /// By GPU time where that is known.
    pub fn goodput(&self) -> Option<f64> {
        let times = self.gpu_times.or(self.times)?;
        Some(times[Category::Productive] / times.total()).filter(|it| it.is_finite())
    }
}

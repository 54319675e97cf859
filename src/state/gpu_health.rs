//! Detects hung and idle GPUs from a workload's recent GPU samples on this node.

use std::collections::{BTreeSet, VecDeque};

use super::gpu_sample::HeldGpu;
use crate::ledger::{GpuActivity, GpuVerdict};
use crate::model::snapshot::{Alert, FiringAlert, Job, Timestamp};
use crate::util::time::Time;

/// The number of samplings that a verdict needs. That is two minutes at the default interval.
const WINDOW_LEN: usize = 24;
/// The most that a waiting GPU draws, as a fraction of its power limit. A kernel that waits for a
/// peer draws about a quarter of the limit, and training draws far more.
const MAX_WAITING_POWER: f64 = 0.45;
/// The most that a waiting GPU's power varies over the window, as a fraction of its limit.
const MAX_WAITING_POWER_SPREAD: f64 = 0.05;
/// A kernel that waits for a peer spins, so its GPU's utilization stays at least this high.
const MIN_WAITING_UTILIZATION: f64 = 0.95;
/// A GPU that is not waiting counts as working if its mean utilization is above this.
const MIN_WORKING_UTILIZATION: f64 = 0.1;

/// The last `WINDOW_LEN` samplings of the GPUs that one workload holds.
///
/// The workload calls `add` after each sampling. `activity` is an input of the ledger, which uses
/// it to tell a hang from a job whose log is buffered. `raise_alerts` runs on the ledger's result.
/// Neither reports anything once the samplings have stopped.
#[derive(Default)]
pub struct GpuHealthWindow {
    /// Oldest first. A missed sampling empties the window, so there is no gap between these.
    samplings: VecDeque<Sampling>,
    interval_secs: f64,
}

struct Sampling {
    at: Time,
    samples: Vec<HealthSample>,
}

/// The readings of one GPU at one sampling.
pub struct HealthSample {
    uuid: String,
    is_shared: bool,
    idle_since: Option<Time>,
    utilization: Option<f64>,
    watts: Option<f64>,
    limit_watts: Option<f64>,
}

impl HealthSample {
    pub fn new(held: &HeldGpu) -> Self {
        let readings = &held.readings;
        Self {
            uuid: held.uuid.clone(),
            is_shared: held.is_shared,
            idle_since: held.idle_since,
            utilization: readings.utilization,
            watts: readings.power_watts,
            limit_watts: readings.power_limit_watts,
        }
    }
}

impl GpuHealthWindow {
    pub fn add(&mut self, at: Time, interval_secs: f64, samples: Vec<HealthSample>) {
        if !self.is_fresh(at) {
            self.samplings.clear();
        }
        self.samplings.drain(..self.samplings.len().saturating_sub(WINDOW_LEN - 1));
        self.samplings.push_back(Sampling { at, samples });
        self.interval_secs = interval_secs;
    }

    /// Returns how far apart two samplings may be and still count as consecutive.
    fn max_gap_secs(&self) -> f64 {
        3.0 * self.interval_secs + 2.0
    }

    fn is_fresh(&self, now: Time) -> bool {
        self.samplings.back().is_some_and(|latest| now - latest.at < self.max_gap_secs())
    }

    fn latest_samples(&self) -> &[HealthSample] {
        self.samplings.back().map_or(&[], |latest| &latest.samples)
    }

    /// Whether the workload held this GPU at about the time `at`. A failing GPU may be taken from
    /// its holder before the driver reports the fault, so the latest sampling is not enough.
    pub fn held_around(&self, uuid: &str, at: Time) -> bool {
        let is_near = |sampling: &&Sampling| (at - sampling.at).abs() < self.max_gap_secs();
        let near = self.samplings.iter().filter(is_near);
        near.flat_map(|sampling| &sampling.samples).any(|sample| sample.uuid == uuid)
    }

    /// Returns what the GPUs have been doing throughout a full window that reaches up to `now`.
    pub fn activity(&self, now: Time) -> Option<GpuActivity> {
        if self.samplings.len() < WINDOW_LEN || !self.is_fresh(now) {
            return None;
        }
        Some(GpuActivity { since: self.samplings[0].at, verdict: self.verdict()? })
    }

    /// Raises the `idle_gpu` alert, which does not affect the job's status.
    pub fn raise_alerts(&self, job: &mut Job, now: Time) {
        if !self.is_fresh(now) {
            return;
        }
        let idle = || self.latest_samples().iter().filter(|sample| sample.idle_since.is_some());
        if let Some(since) = idle().filter_map(|sample| sample.idle_since).reduce(f64::min) {
            let uuids: BTreeSet<_> = idle().map(|sample| sample.uuid.as_str()).collect();
            let evidence = format!("Held and unused: {}.", Vec::from_iter(uuids).join(", "));
            job.raise(FiringAlert {
                alert: Alert::IdleGpu,
                since: Some(Timestamp(since)),
                evidence,
            });
        }
    }

    /// Returns the samples of each GPU that the workload has had to itself throughout the window.
    fn series_by_gpu(&self) -> Vec<Vec<&HealthSample>> {
        let series_of = |gpu: &HealthSample| {
            let is_exclusive =
                |sample: &&HealthSample| sample.uuid == gpu.uuid && !sample.is_shared;
            self.samplings
                .iter()
                .map(|sampling| sampling.samples.iter().find(is_exclusive))
                .collect()
        };
        self.latest_samples().iter().filter_map(series_of).collect()
    }

    /// The GPUs work if any of them does, and hang if none works and at least one waits. Not all
    /// need to wait, because the rank that the others wait for may be idle.
    fn verdict(&self) -> Option<GpuVerdict> {
        let mut waiting = Vec::new();
        let mut is_any_working = false;
        for series in self.series_by_gpu() {
            let utilization = extremes(&series, |sample| sample.utilization)?;
            let watts = extremes(&series, |sample| sample.watts)?;
            let limit = extremes(&series, |sample| sample.limit_watts)?.max;
            if utilization.min >= MIN_WAITING_UTILIZATION
                && watts.max <= MAX_WAITING_POWER * limit
                && watts.max - watts.min <= MAX_WAITING_POWER_SPREAD * limit
            {
                waiting.push((watts.max, limit));
            } else if watts.max > MAX_WAITING_POWER * limit
                || mean(&series, |sample| sample.utilization)? > MIN_WORKING_UTILIZATION
            {
                is_any_working = true;
            }
        }
        if is_any_working {
            return Some(GpuVerdict::Working);
        }
        let (watts, limit) = waiting.first()?;
        let evidence = format!(
            "{} of its GPUs are fully busy at a flat {watts:.0} W of {limit:.0} W, as in a collective that hangs.",
            waiting.len()
        );
        Some(GpuVerdict::Hung { evidence })
    }
}

/// Selects one reading of a sample.
type SampleReading = fn(&HealthSample) -> Option<f64>;

struct Extremes {
    min: f64,
    max: f64,
}

/// Returns `None` if any sample lacks the reading, as `mean` does.
fn extremes(series: &[&HealthSample], reading: SampleReading) -> Option<Extremes> {
    series.iter().try_fold(Extremes { min: f64::MAX, max: f64::MIN }, |so_far, sample| {
        let value = reading(sample)?;
        Some(Extremes { min: so_far.min.min(value), max: so_far.max.max(value) })
    })
}

fn mean(series: &[&HealthSample], reading: SampleReading) -> Option<f64> {
    Some(series.iter().map(|sample| reading(sample)).sum::<Option<f64>>()? / series.len() as f64)
}

//! How busy a workload's tensor cores were during steps, from which the ledger estimates MFU.
//!
//! The GPU sampler does not know which time was spent on steps. So new samples stay *pending* until
//! a job's timeline is certain about them. Those inside steps are then added to that job's total,
//! and the others are dropped. The totals need no timeline, and so outlive compaction.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::model::snapshot::{AccountedJob, Segment, Times};
use crate::util::time::Time;

/// Past this many pending samples, as while a log is buffered, the shortest neighbours are merged.
const MAX_PENDING: usize = 128;
/// The totals of this many jobs are kept. An older job is normally in the compacted history, which
/// stores its MFU as a number.
const MAX_TOTALS: usize = 256;
/// A sample counts if this share of it lies in steps. One that straddles a pause would dilute the
/// mean.
const MIN_SHARE_IN_STEPS: f64 = 0.9;
/// How long a running job's samples stay pending after the next step line. Another node may yet
/// publish a checkpoint or an evaluation from that time.
const LATE_LINES_SECS: f64 = 60.0;

/// One node's samples or, after `add_node`, those of several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TensorHistory {
    /// For each job, the sum of its samples during steps. Oldest first on one node.
    totals: Vec<TensorWork>,
    /// In order of time on one node.
    pending: Vec<TensorWork>,
}

/// The work of some GPUs' tensor cores, in one or more samples between `from` and `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TensorWork {
    pub from: Time,
    pub to: Time,
    pub samples: f64,
    /// The GPU time that was sampled.
    pub gpu_secs: f64,
    /// The GPU time that the same work would take at the GPUs' rated peak.
    pub peak_gpu_secs: f64,
}

impl TensorWork {
    fn absorb(&mut self, later: &Self) {
        self.to = later.to;
        self.samples += later.samples;
        self.gpu_secs += later.gpu_secs;
        self.peak_gpu_secs += later.peak_gpu_secs;
    }

    fn is_in_steps(&self, timeline: &[Segment]) -> bool {
        let in_steps = Times::steps_between(timeline, self.from, self.to);
        in_steps >= MIN_SHARE_IN_STEPS * (self.to - self.from)
    }
}

impl TensorHistory {
    /// Adds a sample, unless it is no later than the last one.
    pub fn add(&mut self, sample: TensorWork) {
        if self.pending.last().or(self.totals.last()).is_some_and(|last| last.to >= sample.to) {
            return;
        }
        self.pending.push(sample);
        if self.pending.len() > MAX_PENDING {
            let pairs = self.pending.array_windows().map(|[first, second]| second.to - first.from);
            let shortest = pairs.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b));
            let index = shortest.map_or(0, |(index, _)| index);
            let later = self.pending.remove(index + 1);
            self.pending[index].absorb(&later);
        }
    }

    /// Returns how many of the pending samples the timelines of a workload's `jobs` are certain
    /// about.
    pub fn certain_count(&self, jobs: &[AccountedJob]) -> usize {
        let Some(job) = jobs.last() else { return 0 };
        let until = job.certain_until - if job.status.is_final() { 0.0 } else { LATE_LINES_SECS };
        self.pending.partition_point(|sample| sample.to <= until)
    }

    /// Adds the certain samples to the totals of `jobs`, or drops those that are not in steps.
    pub fn add_up_certain(&mut self, jobs: &[AccountedJob]) {
        let count = self.certain_count(jobs);
        for sample in self.pending.drain(..count) {
            let Some(job) = jobs.iter().rfind(|job| sample.is_in_steps(&job.timeline)) else {
                continue;
            };
            match self.totals.last_mut().filter(|total| total.to > job.coarse_timeline.start) {
                Some(total) => total.absorb(&sample),
                None => self.totals.push(sample),
            }
        }
        self.totals.drain(..self.totals.len().saturating_sub(MAX_TOTALS));
    }

    /// Returns the work during the steps of the job with this `lifetime` and `timeline`.
    pub fn during_steps(&self, lifetime: RangeInclusive<Time>, timeline: &[Segment]) -> TensorWork {
        let is_of_job = |total: &&TensorWork| lifetime.contains(&total.from.midpoint(total.to));
        let pending = self.pending.iter().filter(|sample| sample.is_in_steps(timeline));
        let mut sum = TensorWork::default();
        self.totals.iter().filter(is_of_job).chain(pending).for_each(|work| sum.absorb(work));
        sum
    }

    /// Prepends what an `earlier` agent on the same node had sampled by `until`.
    pub fn inherit(&mut self, earlier: &Self, until: Time) {
        let is_earlier = |work: &&TensorWork| work.to <= until;
        self.totals.splice(..0, earlier.totals.iter().filter(is_earlier).copied());
        self.pending.splice(..0, earlier.pending.iter().filter(is_earlier).copied());
        self.totals.drain(..self.totals.len().saturating_sub(MAX_TOTALS));
        self.pending.drain(..self.pending.len().saturating_sub(2 * MAX_PENDING));
    }

    pub fn add_node(&mut self, other: &Self) {
        self.totals.extend(&other.totals);
        self.pending.extend(&other.pending);
    }
}

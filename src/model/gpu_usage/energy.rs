//! The energy that one workload's GPUs have used on one node, as a cumulative curve.
//!
//! The GPU sampler does not know where jobs start and end, so the ledger reads each job's energy
//! off this curve. A sample counts whole, for the job that was running when it was taken. Samples
//! that arrive after a job has ended therefore cannot change that job's energy.

use serde::{Deserialize, Serialize};

use super::GpuSpan;
use crate::model::snapshot::AccountedJob;
use crate::util::time::Time;

/// How many points compaction leaves, in addition to those at job boundaries.
const TARGET_POINTS: usize = 64;
/// The newest points are never compacted: a job may have ended there without the ledger knowing
/// yet.
const UNCOMPACTED_POINTS: usize = 16;
/// Only the boundaries of this many of the newest jobs are kept. An older job is normally in the
/// workload's compacted history, which stores its energy as a number.
const MAX_JOBS: usize = 512;
/// How many of the newest points give the power at which a curve is extended.
const POINTS_FOR_RECENT_POWER: usize = 12;

/// Cumulative energy over time. Points are in order of time, and `total_joules` never decreases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EnergyCurve(Vec<EnergyPoint>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct EnergyPoint {
    at: Time,
    total_joules: f64,
    /// True if the rise since the previous point is that of several samples, and is taken to be
    /// evenly spread. Otherwise it is one sample, and all of it counts at `at`.
    is_merged: bool,
}

/// The times at which a workload's jobs started and, if they are finished, ended, in order. The
/// energy up to each of them must never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobBoundaries(Vec<Time>);

impl JobBoundaries {
    /// Collects the boundaries of one workload's `jobs`, which are oldest first.
    pub fn from_jobs(jobs: &[AccountedJob]) -> Self {
        let boundaries = jobs.iter().rev().take(MAX_JOBS).flat_map(|job| {
            let end = if job.status.is_final() { job.last_updated } else { None };
            [job.training_start_time, end]
        });
        let mut times: Vec<Time> = boundaries.flatten().map(|timestamp| timestamp.0).collect();
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    pub fn latest(&self) -> Option<Time> {
        self.0.last().copied()
    }

    /// Whether there is a boundary at `from` or later, and before `to`.
    pub fn any_within(&self, from: Time, to: Time) -> bool {
        let first = self.0.partition_point(|at| *at < from);
        self.0.get(first).is_some_and(|at| *at < to)
    }
}

impl EnergyCurve {
    /// Builds a curve for a stored record that has none, by spreading each span's energy evenly
    /// over its time.
    pub fn from_holdings(spans: &[GpuSpan]) -> Self {
        let mut curve = Self::default();
        for span in spans {
            if let Some(joules) = span.joules {
                curve.push(span.from, 0.0, false);
                curve.push(span.to, joules, true);
            }
        }
        curve
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cfg(test)]
    pub fn point_count(&self) -> usize {
        self.0.len()
    }

    pub fn add_sample(&mut self, at: Time, joules: f64, boundaries: &JobBoundaries) {
        // A sample can arrive after a job is seen to have ended and yet have an earlier time, as
        // when the log's clock is ahead. It must not add to an energy that has been shown as final.
        let at = boundaries.latest().map_or(at, |latest| at.max(latest.next_up()));
        self.push(at, joules, false);
        self.compact(boundaries);
    }

    /// Assumes that the recent power goes on until `to`.
    pub fn extend(&mut self, to: Time) {
        let recent = &self.0[self.0.len().saturating_sub(POINTS_FOR_RECENT_POWER)..];
        if let [first, .., last] = *recent
            && first.at < last.at
            && last.at < to
        {
            let watts = (last.total_joules - first.total_joules) / (last.at - first.at);
            self.push(to, watts * (to - last.at), true);
        }
    }

    fn push(&mut self, at: Time, joules: f64, is_merged: bool) {
        let last = self.0.last().copied().unwrap_or_default();
        // The wall clock may have been set back.
        let at = at.max(last.at);
        self.0.push(EnergyPoint { at, total_joules: last.total_joules + joules, is_merged });
    }

    /// The energy sampled after `from` and up to `to`, or `None` if nothing was sampled then.
    pub fn joules_between(&self, from: Time, to: Time) -> Option<f64> {
        let first_later = self.0.get(self.0.partition_point(|point| point.at <= from))?;
        let was_sampled = first_later.at <= to || first_later.is_merged;
        was_sampled.then(|| self.joules_until(to) - self.joules_until(from))
    }

    fn joules_until(&self, at: Time) -> f64 {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|point| point.at <= at));
        match (earlier.last(), later.first()) {
            (None, _) => 0.0,
            (Some(before), Some(after)) if after.is_merged => interpolate(before, after, at),
            (Some(before), _) => before.total_joules,
        }
    }

    /// Removes the points that interpolation replaces best, so that those where the power changed
    /// remain. The two points around each boundary are never removed.
    fn compact(&mut self, boundaries: &JobBoundaries) {
        let start = self.0.first().map_or(f64::MAX, |first| first.at);
        let boundaries_on_curve = boundaries.0.iter().filter(|at| **at >= start).count();
        let limit = TARGET_POINTS + 2 * boundaries_on_curve;
        while self.0.len() > limit {
            let old_points = &self.0[..self.0.len() - UNCOMPACTED_POINTS];
            let removable = (old_points.array_windows().zip(1..))
                .filter(|([before, _, after], _)| !boundaries.any_within(before.at, after.at));
            let errors = removable.map(|([before, point, after], index)| {
                ((interpolate(before, after, point.at) - point.total_joules).abs(), index)
            });
            let Some((_, index)) = errors.min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
            self.0.remove(index);
            self.0[index].is_merged = true;
        }
    }

    /// Prepends what an earlier agent on the same node sampled before this curve began.
    pub fn inherit(&mut self, earlier: &Self, boundaries: &JobBoundaries) {
        let start = self.0.first().map_or(f64::MAX, |first| first.at);
        let inherited = &earlier.0[..earlier.0.partition_point(|point| point.at < start)];
        let Some(last) = inherited.last() else { return };
        self.0.iter_mut().for_each(|point| point.total_joules += last.total_joules);
        let mut whole = Self(inherited.to_vec());
        whole.compact(boundaries);
        self.0.splice(..0, whole.0);
    }
}

fn interpolate(before: &EnergyPoint, after: &EnergyPoint, at: Time) -> f64 {
    let share = if after.at > before.at { (at - before.at) / (after.at - before.at) } else { 1.0 };
    before.total_joules + share * (after.total_joules - before.total_joules)
}

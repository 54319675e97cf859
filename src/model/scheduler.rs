//! What Kubernetes reports about a whole workload, which no single node can see in its logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::digest::Failure;
use super::event::{Reason, Role};
use super::gpu_counts;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

/// Bounds the size of the state that agents share. The oldest incidents are dropped first.
const MAX_INCIDENTS: usize = 256;
/// Similar incidents on two pods are enough to show that no single node is to blame.
const MAX_SIMILAR_INCIDENTS: usize = 2;
/// Kubernetes gives times in whole seconds, so a pod's incidents closer than this are the same one.
const DUPLICATE_WINDOW_SECS: f64 = 1.0;
/// Pods that fail or stop within this time of each other are taken to have one cause.
const SAME_CAUSE_WINDOW_SECS: f64 = 20.0;
/// The longest that a pod is assumed to need to exit after it is told to stop.
const MAX_TERMINATION_SECS: f64 = 600.0;
/// The slack in comparing the scheduler's times with a log's. The scheduler's are whole seconds,
/// and come from another clock.
pub const CLOCK_TOLERANCE_SECS: f64 = 5.0;

/// The scheduler's view of one workload.
///
/// The workload's leader fills it from Kubernetes objects, and shares it through the exchange. The
/// ledger combines it with the digests. The default means that nothing is known. Change `incidents`
/// only through the methods, and `gpu_counts` through its module. They keep both ordered and bounded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerState {
    /// The UID of the workload's Kubernetes object.
    pub uid: Option<String>,
    /// The kind of the object that created the workload, such as `TrainJob`, if its pods do not
    /// show that.
    pub kind: Option<String>,
    pub submitted: Option<Time>,
    pub is_suspended: bool,
    /// When the workload was last resumed after a suspension.
    pub resumed: Option<Time>,
    /// When the workload's time limit runs out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    pub outcome: Option<SchedulerOutcome>,
    pub ended: Option<Time>,
    /// Ordered by time.
    pub incidents: Vec<Incident>,
    /// The number of GPUs that the workload's pods held from each time on, ordered by time.
    #[serde(rename = "sizes")]
    pub gpu_counts: Vec<(Time, u32)>,
    /// The nodes on which the workload's pods have run, sorted by name.
    pub nodes: Vec<String>,
    /// When a trial's pods released their GPUs, by `Origin::unit`, for those whose own agents have
    /// not said so. A trial has no `gpu_counts`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub released: BTreeMap<String, Time>,
}

/// How the scheduler says that a workload ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum SchedulerOutcome {
    Succeeded,
    Failed,
}
enum_fallback!(SchedulerOutcome::Failed);

/// A failure that the scheduler reports, such as a preemption or a lost node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub at: Time,
    /// `at` is only when the failure was noticed. It may have happened at any time since the last
    /// log line.
    #[serde(default)]
    pub is_late: bool,
    /// The pod that the incident ended, as `Origin::unit` names it. `None` means all of the pods.
    pub unit: Option<String>,
    pub failure: Failure,
}

impl Incident {
    /// Returns whether `failure`, at the time `at`, is the deletion of a pod that this incident
    /// caused.
    pub fn explains(&self, at: Time, failure: &Failure) -> bool {
        (self.at - CLOCK_TOLERANCE_SECS..self.at + MAX_TERMINATION_SECS).contains(&at)
            && (failure.reason, failure.role) == (Reason::Killed, Role::Scheduler)
    }
}

impl SchedulerState {
    pub fn end(&mut self, outcome: SchedulerOutcome, at: Time) {
        self.outcome = Some(outcome);
        self.ended = Some(at);
        self.is_suspended = false;
    }

    /// Returns the outcome for a job whose last log line came at `last_line`.
    ///
    /// `is_tied` (the ledger's `is_one_job`) means that the user has declared several of the
    /// scheduler's workloads to be one job. Lines well after this one ended then come from its
    /// successor, and the outcome does not apply.
    pub fn outcome_after(&self, last_line: Time, is_tied: bool) -> Option<SchedulerOutcome> {
        let applies =
            !is_tied || self.ended.is_some_and(|ended| last_line < ended + SAME_CAUSE_WINDOW_SECS);
        if applies { self.outcome } else { None }
    }

    /// Adds an incident, unless it is a duplicate or `MAX_SIMILAR_INCIDENTS` like it are already
    /// known at about that time.
    pub fn add_incident(&mut self, new: Incident) {
        let kind = |incident: &Incident| {
            (incident.failure.reason, incident.failure.role, incident.unit.is_some())
        };
        let similar = || {
            self.incidents.iter().filter(|old| {
                kind(old) == kind(&new) && (old.at - new.at).abs() < SAME_CAUSE_WINDOW_SECS
            })
        };
        let is_duplicate = |old: &Incident| {
            old.unit == new.unit && (old.at - new.at).abs() < DUPLICATE_WINDOW_SECS
        };
        if similar().count() < MAX_SIMILAR_INCIDENTS && !similar().any(is_duplicate) {
            self.incidents.insert(self.incidents.partition_point(|old| old.at <= new.at), new);
            self.incidents.drain(..self.incidents.len().saturating_sub(MAX_INCIDENTS));
        }
    }

    /// Records that the workload holds `gpus` GPUs from `at` on, or from the last change if that is
    /// later.
    pub fn set_gpu_count(&mut self, at: Time, gpus: u32) {
        let (since, before) = self.gpu_counts.last().copied().unwrap_or((at, 0));
        if gpus != before {
            let change = (at.max(since), i64::from(gpus) - i64::from(before));
            gpu_counts::apply(&mut self.gpu_counts, vec![change]);
        }
    }

    /// Returns each non-zero GPU count between `from` and `to`, with the seconds for which it held.
    pub fn gpu_counts_between(&self, from: Time, to: Time) -> impl Iterator<Item = (f64, f64)> {
        gpu_counts::between(&self.gpu_counts, from, to)
    }
}

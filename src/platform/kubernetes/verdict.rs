//! Reads a workload's status: whether it is suspended, when its time runs out, and how it ended.

use kube::ResourceExt;
use kube::core::Object;
use serde::Deserialize;

use super::pod::Condition;
use super::{ApiTime, deadline, to_time};
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::redact::{TextForm, mask_bytes};
use crate::model::scheduler::{CLOCK_TOLERANCE_SECS, SchedulerOutcome};
use crate::util::text::printable;
use crate::util::time::Time;

/// An object of any kind that owns pods. Each kind has only some of these fields.
pub type WorkloadObject = Object<WorkloadSpec, WorkloadStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    suspend: Option<bool>,
    /// Kubeflow's jobs have `suspend` and `activeDeadlineSeconds` in here.
    run_policy: Option<Box<Self>>,
    /// Read only for a ReplicaSet.
    replicas: serde_json::Value,
    active_deadline_seconds: Option<f64>,
    /// A Volcano job has these, and so does each of its `tasks`.
    policies: Vec<LifecyclePolicy>,
    tasks: Vec<Self>,
}

/// What Volcano does on an event such as `PodEvicted`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct LifecyclePolicy {
    action: String,
    event: String,
    events: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub conditions: Vec<Condition>,
    /// A Job's is reset whenever it is resumed.
    start_time: Option<ApiTime>,
    /// An object with a `phase` for Volcano, but a string for a RayCluster.
    state: serde_json::Value,
    /// An Indexed Job's finished indexes, as in `1,3-5`.
    completed_indexes: String,
    failed_indexes: String,
    /// The number of a Volcano job's pods that have failed.
    failed: serde_json::Value,
    /// The fields from here on are a RayJob's.
    job_deployment_status: String,
    job_status: String,
    reason: String,
    message: String,
    end_time: Option<ApiTime>,
}

/// A workload's status, in the same terms for every kind.
#[derive(Clone, Debug, Default)]
pub struct WorkloadReport {
    pub uid: String,
    /// The kind and UID of the workload's own controller, such as a JobSet's TrainJob.
    pub controller: Option<(String, String)>,
    pub submitted: Option<Time>,
    pub is_suspended: bool,
    /// It is a ReplicaSet that wants no pods, as after its Deployment has rolled out another.
    pub is_retired: bool,
    /// When the workload was suspended, or ended.
    pub since: Option<Time>,
    /// When its time limit runs out.
    pub deadline: Option<Time>,
    pub outcome: Option<SchedulerOutcome>,
    pub failure: Option<Failure>,
    completed_indexes: String,
    failed_indexes: String,
}

impl WorkloadReport {
    /// Returns the report for one trial of a Job. If the trial has ended, nothing that happens to
    /// the Job concerns it. `has_exited_cleanly` is about its newest pod.
    pub fn for_trial(self, index: Option<u32>, has_exited_cleanly: bool) -> Self {
        let lists_it = |list: &str| {
            list.split(',').any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let range = first.parse().ok().zip(last.parse().ok());
                index
                    .zip(range)
                    .is_some_and(|(index, (first, last))| (first..=last).contains(&index))
            })
        };
        let outcome = if has_exited_cleanly || lists_it(&self.completed_indexes) {
            SchedulerOutcome::Succeeded
        } else if lists_it(&self.failed_indexes) {
            SchedulerOutcome::Failed
        } else {
            return self;
        };
        Self { outcome: Some(outcome), is_suspended: false, since: None, failure: None, ..self }
    }
}

pub fn read(workload: &WorkloadObject, kind: &str) -> WorkloadReport {
    let spec = &workload.spec;
    let status = workload.status.clone().unwrap_or_default();
    let condition = |kinds: &[&str]| Condition::find_true(&status.conditions, kinds);
    let succeeded = condition(&["Complete", "Completed", "Succeeded"]);
    let failed = condition(&["Failed"]);
    let phase = status.state["phase"].as_str().unwrap_or(&status.job_deployment_status);
    let is_aborted = ["Aborting", "Aborted"].contains(&phase);
    let outcome = match phase {
        _ if is_aborted && is_aborted_by_policy(spec, &status) => Some(SchedulerOutcome::Failed),
        _ if failed.is_some() => Some(SchedulerOutcome::Failed),
        "Failed" | "Terminated" => Some(SchedulerOutcome::Failed),
        "Complete" if status.job_status != "SUCCEEDED" => Some(SchedulerOutcome::Failed),
        "Complete" | "Completed" => Some(SchedulerOutcome::Succeeded),
        _ => succeeded.map(|_| SchedulerOutcome::Succeeded),
    };
    let failure = (outcome == Some(SchedulerOutcome::Failed)).then(|| {
        let (why, message) = match failed {
            Some(failed) => (failed.reason.as_str(), &failed.message),
            None if status.reason.is_empty() => (phase, &status.message),
            None => (status.reason.as_str(), &status.message),
        };
        let (reason, role) = match why {
            "DeadlineExceeded" => (Reason::TimeLimit, Role::Scheduler),
            "Terminated" => (Reason::Killed, Role::Scheduler),
            _ => (Reason::Unknown, Role::Hint),
        };
        let evidence = format!("{kind} {} failed: {why}. {message}", workload.name_any());
        Failure::for_whole_job(reason, role, mask_bytes(TextForm::Line, evidence.as_bytes()))
    });
    let is_suspended = spec.suspend.or(spec.run_policy.as_ref().and_then(|policy| policy.suspend))
        == Some(true)
        || is_aborted;
    // A Job gets `FailureTarget` when its pods are told to stop, and `Failed` only once they have.
    let deciding_condition =
        condition(&["FailureTarget"]).or(failed).or(succeeded).or(condition(&["Suspended"]));
    // A JobSet has no start time.
    let started = to_time(status.start_time.as_ref()).or_else(|| resumed_or_created(workload));
    let active_secs = spec.run_policy.as_deref().unwrap_or(spec).active_deadline_seconds;
    let controller =
        workload.owner_references().iter().find(|reference| reference.controller == Some(true));
    WorkloadReport {
        uid: workload.uid().unwrap_or_default(),
        controller: controller
            .map(|reference| (printable(reference.kind.as_bytes()), reference.uid.clone())),
        submitted: to_time(workload.metadata.creation_timestamp.as_ref()),
        is_suspended: is_suspended && outcome.is_none(),
        is_retired: kind == "ReplicaSet" && spec.replicas == 0,
        since: deciding_condition.and_then(Condition::since).or(to_time(status.end_time.as_ref())),
        deadline: deadline::after(started, active_secs, workload.labels()),
        outcome,
        failure,
        completed_indexes: status.completed_indexes.clone(),
        failed_indexes: status.failed_indexes.clone(),
    }
}

/// Whether a Volcano job's own `AbortJob` policy has aborted it, and not `vcctl job suspend`. The
/// status does not say, but it counts the failed pods. An evicted pod leaves no such trace.
fn is_aborted_by_policy(spec: &WorkloadSpec, status: &WorkloadStatus) -> bool {
    let has_failed_pod = status.failed.as_u64() > Some(0);
    let leaves_no_trace =
        |event: &String| !["", "PodFailed", "TaskFailed"].contains(&event.as_str());
    let mut policies = spec.tasks.iter().chain([spec]).flat_map(|spec| &spec.policies);
    policies.any(|policy| {
        let mut events = policy.events.iter().chain([&policy.event]);
        policy.action == "AbortJob" && (has_failed_pod || events.any(leaves_no_trace))
    })
}

/// Returns when a TrainJob's `activeDeadlineSeconds` ran out, if they have by `now`. Its controller
/// deletes the JobSet before it writes the `Failed` condition, so that cannot be relied on.
pub fn missed_deadline(train_job: &WorkloadObject, now: Time) -> Option<Time> {
    let seconds = train_job.spec.active_deadline_seconds.filter(|seconds| *seconds > 0.0)?;
    let deadline = resumed_or_created(train_job)? + seconds;
    (deadline <= now + CLOCK_TOLERANCE_SECS).then_some(deadline)
}

/// Returns since when the workload has been allowed to run, or `None` if it is suspended.
fn resumed_or_created(workload: &WorkloadObject) -> Option<Time> {
    let mut conditions = workload.status.iter().flat_map(|status| &status.conditions);
    match conditions.find(|condition| condition.kind == "Suspended") {
        Some(resumed) if resumed.status == "False" => resumed.since(),
        Some(_) => None,
        None => to_time(workload.metadata.creation_timestamp.as_ref()),
    }
}

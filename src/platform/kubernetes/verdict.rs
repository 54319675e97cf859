//! Reads a workload's status: whether it is suspended, and how it ended.

use kube::ResourceExt;
use kube::core::Object;
use serde::Deserialize;

use super::pod::Condition;
use super::to_time;
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::redact::{TextForm, mask_bytes};
use crate::model::scheduler::SchedulerOutcome;
use crate::util::text::printable;
use crate::util::time::Time;

/// An object of any kind that owns pods. Each kind has only some of these fields.
pub type WorkloadObject = Object<WorkloadSpec, WorkloadStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    suspend: Option<bool>,
    /// Kubeflow's jobs have `suspend` in here.
    run_policy: Option<Box<Self>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub conditions: Vec<Condition>,
    /// An object with a `phase` for Volcano, but a string for a RayCluster.
    state: serde_json::Value,
    /// Only a RayJob has this field and the next.
    job_deployment_status: String,
    job_status: String,
}

/// A workload's status, in the same terms for every kind.
#[derive(Clone, Debug, Default)]
pub struct WorkloadReport {
    pub uid: String,
    /// The kind and UID of the workload's own controller, such as a JobSet's TrainJob.
    pub controller: Option<(String, String)>,
    pub submitted: Option<Time>,
    pub is_suspended: bool,
    /// When the workload was suspended, or ended.
    pub since: Option<Time>,
    pub outcome: Option<SchedulerOutcome>,
    pub failure: Option<Failure>,
}

pub fn read(workload: &WorkloadObject, kind: &str) -> WorkloadReport {
    let spec = &workload.spec;
    let status = workload.status.clone().unwrap_or_default();
    let condition = |kinds: &[&str]| Condition::find_true(&status.conditions, kinds);
    let succeeded = condition(&["Complete", "Completed", "Succeeded"]);
    let failed = condition(&["Failed"]);
    let phase = status.state["phase"].as_str().unwrap_or(&status.job_deployment_status);
    let outcome = match phase {
        _ if failed.is_some() => Some(SchedulerOutcome::Failed),
        "Failed" | "Terminated" => Some(SchedulerOutcome::Failed),
        "Complete" if status.job_status != "SUCCEEDED" => Some(SchedulerOutcome::Failed),
        "Complete" | "Completed" => Some(SchedulerOutcome::Succeeded),
        _ => succeeded.map(|_| SchedulerOutcome::Succeeded),
    };
    let failure = (outcome == Some(SchedulerOutcome::Failed)).then(|| {
        let (why, message) = failed.map_or((phase, ""), |failed| (&failed.reason, &failed.message));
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
        || ["Aborting", "Aborted"].contains(&phase);
    // A Job gets `FailureTarget` when its pods are told to stop, and `Failed` only once they have.
    let deciding_condition =
        condition(&["FailureTarget"]).or(failed).or(succeeded).or(condition(&["Suspended"]));
    let controller =
        workload.owner_references().iter().find(|reference| reference.controller == Some(true));
    WorkloadReport {
        uid: workload.uid().unwrap_or_default(),
        controller: controller
            .map(|reference| (printable(reference.kind.as_bytes()), reference.uid.clone())),
        submitted: to_time(workload.metadata.creation_timestamp.as_ref()),
        is_suspended: is_suspended && outcome.is_none(),
        since: deciding_condition.and_then(Condition::since),
        outcome,
        failure,
    }
}

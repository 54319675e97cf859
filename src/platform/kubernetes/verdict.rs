//! What a workload's own status says: whether it waits, and how it ended.

use kube::ResourceExt;
use kube::core::Object;
use serde::Deserialize;

use super::pod::Condition;
use super::time_of;
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::redact::{Form, mask_bytes};
use crate::model::scheduler::Outcome;
use crate::util::text::printable;
use crate::util::time::Time;

/// Any of the kinds that own pods. Each has only some of these fields.
pub type Workload = Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    suspend: Option<bool>,
    run_policy: Option<Box<Self>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<Condition>,
    /// Volcano's is an object, and a RayCluster's a word.
    state: serde_json::Value,
    /// A RayJob's.
    job_deployment_status: String,
    job_status: String,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub uid: String,
    /// The kind and the UID of what made it.
    pub maker: Option<(String, String)>,
    pub submitted: Option<Time>,
    pub is_suspended: bool,
    /// When it was suspended, or ended.
    pub since: Option<Time>,
    pub outcome: Option<Outcome>,
    pub failure: Option<Failure>,
}

pub fn of(workload: &Workload, kind: &str) -> Verdict {
    let (spec, status) = (&workload.spec, workload.status.clone().unwrap_or_default());
    let condition = |kinds: &[&str]| Condition::among(&status.conditions, kinds);
    let (succeeded, failed) =
        (condition(&["Complete", "Completed", "Succeeded"]), condition(&["Failed"]));
    let phase = status.state["phase"].as_str().unwrap_or(&status.job_deployment_status);
    let outcome = match phase {
        _ if failed.is_some() => Some(Outcome::Failed),
        "Failed" | "Terminated" => Some(Outcome::Failed),
        "Complete" if status.job_status != "SUCCEEDED" => Some(Outcome::Failed),
        "Complete" | "Completed" => Some(Outcome::Succeeded),
        _ => succeeded.map(|_| Outcome::Succeeded),
    };
    let failure = (outcome == Some(Outcome::Failed)).then(|| {
        let (why, message) = failed.map_or((phase, ""), |own| (&own.reason, &own.message));
        let (reason, role) = match why {
            "DeadlineExceeded" => (Reason::TimeLimit, Role::Scheduler),
            "Terminated" => (Reason::Killed, Role::Scheduler),
            _ => (Reason::Unknown, Role::Hint),
        };
        let words = format!("{kind} {} failed: {why}. {message}", workload.name_any());
        Failure::of_job(reason, role, mask_bytes(Form::Line, words.as_bytes()))
    });
    let is_suspended = spec.suspend.or(spec.run_policy.as_ref().and_then(|own| own.suspend))
        == Some(true)
        || ["Aborting", "Aborted"].contains(&phase);
    // A Job is marked as doomed when its pods are told to go, and as failed when they have.
    let marked =
        condition(&["FailureTarget"]).or(failed).or(succeeded).or(condition(&["Suspended"]));
    let maker = workload.owner_references().iter().find(|own| own.controller == Some(true));
    Verdict {
        uid: workload.uid().unwrap_or_default(),
        maker: maker.map(|own| (printable(own.kind.as_bytes()), own.uid.clone())),
        submitted: time_of(workload.metadata.creation_timestamp.as_ref()),
        is_suspended: is_suspended && outcome.is_none(),
        since: marked.and_then(Condition::since),
        outcome,
        failure,
    }
}

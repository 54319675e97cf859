//! How a pod's containers ended, and why.

use kube::ResourceExt;

use super::pod::{Condition, ContainerStatus, Pod, Terminated};
use super::time_of;
use crate::model::digest::{Exit, Failure};
use crate::model::event::{Reason, Role};
use crate::model::redact::{Form, mask_bytes};
use crate::util::time::Time;

/// By the container's name and the number of its run, which is that of its log.
pub type Ending = ((String, u32), Exit);

/// Those that its status shows. Once it `is_deleted`, all of its containers have ended.
pub fn of(pod: &Pod, is_deleted: bool) -> Vec<Ending> {
    let mut endings = Vec::new();
    for ContainerStatus { name, restart_count, state, last_state } in
        pod.status.iter().flat_map(|own| &own.container_statuses)
    {
        // One that waits to be started again has not been counted yet.
        let has_begun = state.running.is_some() || state.terminated.is_some();
        let before =
            restart_count.checked_sub(has_begun.into()).zip(last_state.terminated.as_ref());
        for (run, ended) in
            before.into_iter().chain(state.terminated.as_ref().map(|own| (*restart_count, own)))
        {
            endings.push(((name.clone(), run), exit(pod, name, ended)));
        }
        if is_deleted && state.running.is_some() {
            let failure = dismissal(pod).map_or_else(|| deletion(pod), |(_, failure)| failure);
            endings.push((
                (name.clone(), *restart_count),
                Exit { at: 0.0, failure: Some(failure), is_final: false, code: None },
            ));
        }
    }
    endings
}

fn exit(pod: &Pod, container: &str, ended: &Terminated) -> Exit {
    let (at, code) = (time_of(ended.finished_at.as_ref()).unwrap_or(0.0), ended.exit_code);
    let own = |reason, role| {
        let words = format!(
            "Kubernetes says that container {container} of pod {} ended {}, with exit code {code}",
            pod.name_any(),
            ended.reason
        );
        Some(Failure::of_job(reason, role, mask_bytes(Form::Line, words.as_bytes())))
    };
    // The kubelet marks a pod that it evicts only once it has stopped it.
    let is_cause = |(since, _): &(Time, Failure)| at == 0.0 || *since <= at + 2.0;
    let failure = match (code, dismissal(pod).filter(is_cause)) {
        (1.., _) if ended.reason == "OOMKilled" => own(Reason::Oom, Role::Root),
        (_, Some((_, failure))) => Some(failure),
        (0, None) => None,
        (137, None) => own(Reason::Killed, Role::Signal),
        (143, None) => own(Reason::Preempted, Role::Signal),
        (_, None) => own(Reason::Unknown, Role::Hint),
    };
    Exit { at, failure, is_final: false, code: Some(code) }
}

/// When it was told to go, and why.
pub fn dismissal(pod: &Pod) -> Option<(Time, Failure)> {
    let status = pod.status.as_ref()?;
    let told = |reason, role, why: &str, message: &str| {
        let words = format!("Kubernetes ended pod {}: {why}. {message}", pod.name_any());
        let node = pod.spec.node_name.clone().filter(|_| role == Role::Root);
        Failure { node, ..Failure::of_job(reason, role, mask_bytes(Form::Line, words.as_bytes())) }
    };
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0) as f64;
    let deleted = time_of(pod.metadata.deletion_timestamp.as_ref()).map(|at| at - grace);
    if let Some(condition) =
        Condition::among(&status.conditions, &["DisruptionTarget", "TerminationTarget"])
    {
        let (reason, role) = match condition.reason.as_str() {
            "DeletionByTaintManager" | "DeletionByPodGC" => (Reason::Hardware, Role::Root),
            _ => (Reason::Preempted, Role::Scheduler),
        };
        let since = condition.since().or(deleted).unwrap_or(0.0);
        return Some((since, told(reason, role, &condition.reason, &condition.message)));
    }
    match status.reason.as_str() {
        "Evicted" | "Preempting" => {
            Some((0.0, told(Reason::Preempted, Role::Scheduler, &status.reason, &status.message)))
        }
        "DeadlineExceeded" => {
            Some((0.0, told(Reason::TimeLimit, Role::Scheduler, &status.reason, &status.message)))
        }
        _ => deleted.map(|at| (at + 2.0, deletion(pod))),
    }
}

fn deletion(pod: &Pod) -> Failure {
    Failure::of_job(Reason::Killed, Role::Scheduler, format!("Pod {} was deleted", pod.name_any()))
}

//! All pods of one workload, on whichever nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use kube::ResourceExt;

use super::pod::{self, Condition, Pod};
use super::{ending, time_of};
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::scheduler::{Incident, Outcome, SchedulerState};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// Between two questions after the node of a pod that is not ready.
pub const ASKING: f64 = 60.0;

#[derive(Default)]
pub struct WorkloadPods {
    pub is_listed: bool,
    /// Those that have a node, and have not ended.
    pub running: BTreeMap<String, Running>,
    pub nodes: BTreeSet<String>,
    pub incidents: Vec<Incident>,
    has_succeeded: bool,
}

pub struct Running {
    pub unit: String,
    pub node: String,
    gpus: u32,
    since: Time,
    /// When to ask whether its node is dead.
    pub ask_at: Time,
    /// Of its containers, and of itself.
    readiness: (bool, bool),
}

impl WorkloadPods {
    /// Of a job that is one pod.
    pub fn outcome(&self) -> Option<Outcome> {
        (self.is_listed && self.running.is_empty()).then_some(if self.has_succeeded {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        })
    }

    pub fn take(&mut self, pod: &Pod, containers: &BTreeSet<String>, is_deleted: bool) {
        let (Some(uid), Some(node), Some(status)) =
            (pod.uid(), pod.spec.node_name.clone(), &pod.status)
        else {
            return;
        };
        self.nodes.insert(node.clone());
        self.has_succeeded = status.phase == "Succeeded";
        let matters = |name: &String| {
            containers.contains(name)
                || pod.spec.containers.iter().any(|own| own.name == *name && own.gpus() > 0)
        };
        let is_at_work = status
            .container_statuses
            .iter()
            .any(|own| matters(&own.name) && own.state.running.is_some());
        // On a dead node, a pod is dismissed and never ends.
        let dismissal = ending::dismissal(pod)
            .filter(|(at, own)| is_at_work && *at > 0.0 && own.reason != Reason::Killed);
        let endings = ending::of(pod, false).into_iter().filter(|((name, _), _)| matters(name));
        let failures =
            endings.filter_map(|(_, exit)| Some((exit.at, exit.failure?))).chain(dismissal);
        for (at, failure) in failures.filter(|(at, own)| *at > 0.0 && own.role != Role::Hint) {
            let failure = Failure {
                node: Some(node.clone()).filter(|_| failure.role == Role::Root),
                ..failure
            };
            self.incidents.push(Incident {
                at,
                is_late: false,
                unit: Some(pod::unit(pod)),
                failure,
            });
        }

        let before = self.running.remove(&uid);
        if !(is_deleted || status.is_terminal()) {
            let is = |kind| Condition::among(&status.conditions, &[kind]).is_some();
            let readiness = (is("ContainersReady"), is("Ready"));
            let ask_at = match (before, readiness) {
                (Some(before), _) if before.readiness == readiness => before.ask_at,
                (_, (_, true)) => f64::MAX,
                // It is not its kubelet that has called it unready.
                (_, (true, false)) => 0.0,
                (_, (false, false)) => time::now() + ASKING,
            };
            let running = Running {
                unit: pod::unit(pod),
                node,
                // Another takes its place while it is still leaving.
                gpus: if pod.metadata.deletion_timestamp.is_none() { pod.spec.gpus() } else { 0 },
                since: time_of(status.start_time.as_ref()).unwrap_or_else(time::now),
                ask_at,
                readiness,
            };
            self.running.insert(uid, running);
        }
    }
}

pub fn note_size<'a>(
    all: impl Iterator<Item = &'a Mutex<WorkloadPods>>,
    schedule: &mut SchedulerState,
    now: Time,
) {
    let (mut gpus, mut latest) = (0_u32, f64::MIN);
    for state in all {
        for pod in lock(state).running.values() {
            (gpus, latest) = (gpus.saturating_add(pod.gpus), latest.max(pod.since));
        }
    }
    let has_grown = gpus > schedule.sizes.last().map_or(0, |(_, before)| *before);
    if has_grown || !schedule.sizes.is_empty() {
        schedule.set_size(if has_grown { latest } else { now }, gpus);
    }
}

//! Follows the workloads of the jobs that this agent exports, and all of their pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use tracing::{debug, warn};

use super::pod::{self, Condition, Pod};
use super::verdict::{self, Verdict, Workload};
use super::watch::{Change, Watch, by_name};
use super::workload_pods::{ASKING, WorkloadPods, note_size};
use super::{Cluster, resource, untyped};
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::{Membership, Owner};
use crate::model::redact::{Form, mask_bytes};
use crate::model::scheduler::{Incident, Outcome, SchedulerState};
use crate::util::sync::lock;
use crate::util::time::Time;

/// The API groups whose workloads say how they are doing.
const TELLING: [&str; 6] = [
    "batch",
    "jobset.x-k8s.io",
    "kubeflow.org",
    "batch.volcano.sh",
    "leaderworkerset.x-k8s.io",
    "ray.io",
];
/// Of one run, at a time.
const MAX_OWNERS: usize = 8;
const MAX_NODES: usize = 8192;

pub struct WorkloadWatcher {
    pub(super) cluster: Cluster,
    pub(super) node: String,
    jobs: BTreeMap<JobKey, Overseen>,
    /// A sweep's trials share theirs.
    owners: Vec<(String, Owner, Weak<Watched<OwnerState>>)>,
}

/// A job, as its logs know it.
pub struct Subject {
    pub namespace: String,
    /// Its latest.
    pub pod: Membership,
    /// The other workloads of a run that have pods.
    pub other_owners: Vec<Owner>,
    /// Its owner's, where the pod does not tell it.
    pub uid: Option<String>,
    /// Those that train.
    pub containers: BTreeSet<String>,
}

struct Overseen {
    owner: Owner,
    workload: Option<Arc<Watched<OwnerState>>>,
    pods: Vec<(Owner, Watched<WorkloadPods>)>,
}

struct Watched<T> {
    state: Arc<Mutex<T>>,
    _watch: Watch,
}

#[derive(Default)]
struct OwnerState {
    is_listed: bool,
    /// The last that was heard stays, once it is gone.
    verdict: Option<Verdict>,
    is_gone: bool,
}

impl WorkloadWatcher {
    pub fn new(cluster: Cluster, node: &str) -> Self {
        Self { cluster, node: node.to_owned(), jobs: BTreeMap::new(), owners: Vec::new() }
    }

    pub fn forget(&mut self, job: &JobKey) {
        self.jobs.remove(job);
    }

    /// Adds to the schedule what the API server has said since the last call.
    pub fn update(
        &mut self,
        job: &JobKey,
        subject: &Subject,
        schedule: &mut SchedulerState,
        now: Time,
    ) {
        let owner = &subject.pod.owner;
        let before = self.jobs.remove(job);
        let workload = match &before {
            Some(before) if before.owner == *owner => before.workload.clone(),
            _ => self.watch_owner(subject),
        };
        // One of a run's bare pods says nothing of the others.
        let speaks_for_job =
            |own: &&Owner| !(subject.pod.is_trial || (job.is_tied() && own.kind == "Pod"));
        let owners = [owner].into_iter().chain(&subject.other_owners).filter(speaks_for_job);
        let mut known = before.map(|before| before.pods).unwrap_or_default();
        let mut watch = |owner: &Owner| match known.iter().position(|(own, _)| own == owner) {
            Some(index) => Some(known.swap_remove(index)),
            None => Some((owner.clone(), self.watch_pods(subject, owner)?)),
        };
        let pods: Vec<_> = owners.take(MAX_OWNERS).filter_map(&mut watch).collect();

        let is_at_work =
            |(_, pods): &(Owner, Watched<WorkloadPods>)| lock(&pods.state).outcome().is_none();
        let others_go_on = pods.iter().filter(|(own, _)| own != owner).any(is_at_work);
        if let Some(workload) = workload.as_ref().filter(|_| !others_go_on) {
            let state = lock(&workload.state);
            // One that was never seen may be none that the pods have, whatever they seem to say.
            let is_missed = state.verdict.is_some()
                || schedule.uid.is_some()
                || (!pods.is_empty() && !pods.iter().any(is_at_work));
            let (verdict, is_gone) =
                (state.verdict.clone(), state.is_listed && state.is_gone && is_missed);
            drop(state);
            self.take_verdict(subject, verdict, is_gone, schedule, now);
        }
        if pods.iter().all(|(_, pods)| lock(&pods.state).is_listed) {
            note_size(pods.iter().map(|(_, pods)| &*pods.state), schedule, now);
            pods.iter().for_each(|(_, pods)| self.take_pods(&pods.state, schedule, now));
        }
        if let Some((_, pods)) =
            pods.first().filter(|(own, _)| own.kind == "Pod" && schedule.outcome.is_none())
        {
            lock(&pods.state).outcome().into_iter().for_each(|outcome| schedule.end(outcome, now));
        }
        self.jobs.insert(job.clone(), Overseen { owner: owner.clone(), workload, pods });
    }

    fn take_verdict(
        &self,
        subject: &Subject,
        verdict: Option<Verdict>,
        is_gone: bool,
        schedule: &mut SchedulerState,
        now: Time,
    ) {
        let Owner { kind, name, .. } = &subject.pod.owner;
        let incident = |at: Time, is_late, failure| Incident { at, is_late, unit: None, failure };
        if is_gone && verdict.as_ref().is_none_or(|own| own.outcome.is_none()) {
            if schedule.outcome.is_none() {
                let failure = Failure::of_job(
                    Reason::Killed,
                    Role::Scheduler,
                    format!("{kind} {name} was deleted"),
                );
                schedule.add_incident(incident(now, true, failure));
                schedule.end(Outcome::Failed, now);
            }
            return;
        }
        let Some(verdict) = verdict else { return };
        let at = verdict.since.unwrap_or(now);
        if verdict.is_suspended && !schedule.is_suspended {
            let (at, why) = self
                .eviction(subject, &verdict)
                .unwrap_or((at, format!("{kind} {name} was suspended")));
            let failure = Failure::of_job(
                Reason::Preempted,
                Role::Scheduler,
                mask_bytes(Form::Line, why.as_bytes()),
            );
            schedule.add_incident(incident(at, false, failure));
        } else if schedule.is_suspended && !verdict.is_suspended {
            schedule.resumed = Some(now);
        }
        schedule.is_suspended = verdict.is_suspended;
        match verdict.outcome {
            Some(outcome) if schedule.outcome.is_none() => {
                verdict.failure.into_iter().for_each(|failure| {
                    schedule.add_incident(incident(at, failure.role == Role::Hint, failure))
                });
                schedule.end(outcome, at);
            }
            outcome => schedule.outcome = outcome,
        }
        schedule.submitted = schedule.submitted.or(verdict.submitted);
        schedule.uid = Some(verdict.uid);
        schedule.kind = verdict.maker.map(|(kind, _)| kind).filter(|kind| kind == "TrainJob");
    }

    /// Kueue evicts a workload by suspending it, and says why only on an object of its own.
    fn eviction(&self, subject: &Subject, verdict: &Verdict) -> Option<(Time, String)> {
        let uids =
            verdict.maker.iter().fold(verdict.uid.clone(), |all, (_, uid)| format!("{all},{uid}"));
        let own = ListParams::default().labels(&format!("kueue.x-k8s.io/job-uid in ({uids})"));
        let found = ["v1beta2", "v1beta1"].into_iter().find_map(|version| {
            let kind = resource(&format!("kueue.x-k8s.io/{version}"), "Workload")?;
            let api = Api::<Workload>::namespaced_with(
                self.cluster.client.clone(),
                &subject.namespace,
                &kind,
            );
            self.cluster
                .ask(&[404], api.list(&own))
                .inspect_err(|error| debug!("cannot ask Kueue: {error:#}"))
                .ok()?
        })?;
        found.iter().find_map(|workload| {
            let evicted = Condition::among(&workload.status.as_ref()?.conditions, &["Evicted"])?;
            Some((
                evicted.since()?,
                format!("Kueue evicted it: {}. {}", evicted.reason, evicted.message),
            ))
        })
    }

    fn take_pods(&self, state: &Mutex<WorkloadPods>, schedule: &mut SchedulerState, now: Time) {
        let mut state = lock(state);
        state.incidents.sort_by(|a, b| a.at.total_cmp(&b.at));
        state.incidents.drain(..).for_each(|incident| schedule.add_incident(incident));
        if state.nodes.iter().any(|node| schedule.nodes.binary_search(node).is_err()) {
            state.nodes.extend(schedule.nodes.drain(..));
            schedule.nodes = state.nodes.iter().take(MAX_NODES).cloned().collect();
        }
        let in_doubt = state.running.values_mut().filter(|pod| pod.ask_at <= now);
        let Some(pod) = in_doubt.min_by(|a, b| a.ask_at.total_cmp(&b.ask_at)) else { return };
        pod.ask_at = now + ASKING;
        let (unit, node) = (pod.unit.clone(), pod.node.clone());
        drop(state);
        self.death_of(unit, node).into_iter().for_each(|incident| schedule.add_incident(incident));
    }

    fn death_of(&self, unit: String, name: String) -> Option<Incident> {
        let api = untyped::<Node>(&self.cluster.client, None);
        let node = self
            .cluster
            .ask(&[404], api.get(&name))
            .inspect_err(|error| warn!("cannot ask after node {name}: {error:#}"));
        let conditions = Vec::<Condition>::deserialize(&node.ok()??.data["status"]["conditions"]);
        let ready =
            conditions.ok()?.into_iter().find(|own| own.kind == "Ready" && own.status != "True")?;
        let words = format!("Node {name} is not ready: {}", ready.message);
        let failure = Failure {
            node: Some(name),
            ..Failure::of_job(
                Reason::Hardware,
                Role::Root,
                mask_bytes(Form::Line, words.as_bytes()),
            )
        };
        Some(Incident { at: ready.since()?, is_late: false, unit: Some(unit), failure })
    }

    fn watch_owner(
        &mut self,
        Subject { namespace, pod, .. }: &Subject,
    ) -> Option<Arc<Watched<OwnerState>>> {
        let owner = pod.owner.clone();
        self.owners.retain(|(.., watched)| watched.strong_count() > 0);
        if let Some((.., watched)) =
            self.owners.iter().find(|own| (&own.0, &own.1) == (namespace, &owner))
        {
            return watched.upgrade();
        }
        let kind = resource(&owner.api_version, &owner.kind)
            .filter(|kind| TELLING.contains(&kind.group.as_str()))?;
        let api = Api::<Workload>::namespaced_with(self.cluster.client.clone(), namespace, &kind);
        let state = Arc::<Mutex<OwnerState>>::default();
        let (shared, own, mut tell) = (state.clone(), owner.clone(), teller(&owner));
        let watch = self.cluster.watch(api, by_name(&owner.name), move |change| {
            let (mut state, is_it) =
                (lock(&shared), |it: &Workload| own.uid.is_none() || it.uid() == own.uid);
            match change {
                Change::Seen(it) if is_it(&it) => {
                    (state.verdict, state.is_gone) = (Some(verdict::of(&it, &own.kind)), false)
                }
                Change::Deleted(it) if is_it(&it) => {
                    (state.verdict, state.is_gone) = (Some(verdict::of(&it, &own.kind)), true)
                }
                Change::Listed(uids) => {
                    (state.is_listed, state.is_gone) =
                        (true, state.verdict.as_ref().is_none_or(|own| !uids.contains(&own.uid)));
                }
                Change::Failed(error) => tell(error),
                Change::Seen(_) | Change::Deleted(_) => {}
            }
        });
        let watched = Arc::new(Watched { state, _watch: watch });
        self.owners.push((namespace.clone(), owner, Arc::downgrade(&watched)));
        Some(watched)
    }

    fn watch_pods(
        &self,
        Subject { namespace, containers, .. }: &Subject,
        owner: &Owner,
    ) -> Option<Watched<WorkloadPods>> {
        let owner = owner.clone();
        let config = match owner.selector.as_str() {
            "" if owner.kind == "Pod" => by_name(&owner.name),
            "" => return None,
            selector => Config::default().labels(selector),
        };
        let api =
            Api::<Pod>::namespaced_with(self.cluster.client.clone(), namespace, &pod::resource());
        let state = Arc::<Mutex<WorkloadPods>>::default();
        let (shared, containers, mut tell) = (state.clone(), containers.clone(), teller(&owner));
        let is_its = move |pod: &Pod| owner.kind != "Pod" || pod.uid() == owner.uid;
        let watch = self.cluster.watch(api, config, move |change| {
            let mut state = lock(&shared);
            match change {
                Change::Seen(pod) if is_its(&pod) => state.take(&pod, &containers, false),
                Change::Deleted(pod) if is_its(&pod) => state.take(&pod, &containers, true),
                Change::Listed(uids) => {
                    state.running.retain(|uid, _| uids.contains(uid));
                    state.is_listed = true;
                }
                Change::Failed(error) => tell(error),
                Change::Seen(_) | Change::Deleted(_) => {}
            }
        });
        Some(Watched { state, _watch: watch })
    }
}

/// Logs the first failure of a watch.
fn teller(owner: &Owner) -> impl FnMut(anyhow::Error) + use<> {
    let mut subject = Some(format!("{} {}", owner.kind, owner.name));
    move |error| {
        if let Some(subject) = subject.take() {
            warn!("cannot follow {subject}, so its size and its end go by its logs: {error:#}");
        }
    }
}

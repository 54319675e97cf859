//! Watches the Kubernetes workloads and pods of the jobs that this agent leads.
//!
//! They show what logs cannot: a job's GPU count, its queueing and suspension, evictions, dead
//! nodes, and whether it has ended for good.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use tracing::{debug, warn};

use super::pod::{self, Condition, Pod};
use super::verdict::{self, WorkloadObject, WorkloadReport};
use super::watch::{Watch, WatchEvent, by_name};
use super::workload_pods::{NODE_CHECK_INTERVAL_SECS, WorkloadPods, record_gpu_count};
use super::{Cluster, coupling, identity, resource, untyped};
use crate::model::digest::Failure;
use crate::model::event::{Reason, Role};
use crate::model::job_key::JobKey;
use crate::model::origin::{PodId, PodMembership, PodOwner};
use crate::model::pod_run::Coupling;
use crate::model::redact::{TextForm, mask_bytes};
use crate::model::scheduler::{Incident, SchedulerOutcome, SchedulerState};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// The API groups whose workloads have a status that `verdict` can read.
const GROUPS_WITH_STATUS: [&str; 7] = [
    "apps",
    "batch",
    "jobset.x-k8s.io",
    "kubeflow.org",
    "batch.volcano.sh",
    "leaderworkerset.x-k8s.io",
    "ray.io",
];
/// Limits the pod watches of a job that ties several workloads together with `goodput.dev/job`, and
/// those of a trial.
const MAX_WATCHED_OWNERS: usize = 8;
/// Limits the list of a job's nodes, which is stored in the exchange.
const MAX_NODES: usize = 8192;

/// The watches for all jobs that this agent leads.
///
/// A job's leader calls [`Self::update`] in each round, which starts any missing watch, and
/// [`Self::forget`] when it stops leading. Both run on the exchange's thread, and `update` may
/// block on a request. Each watch's task shares one mutex with that thread, which is not held
/// during a request.
pub struct WorkloadWatcher {
    pub(super) cluster: Cluster,
    pub(super) node: String,
    jobs: BTreeMap<JobKey, JobWatches>,
    /// The workloads being watched, with their namespaces. The trials of a sweep share one watch.
    owners: Vec<(String, PodOwner, Weak<Watched<OwnerState>>)>,
}

/// What a job's sources say about its Kubernetes objects, and so what to watch.
pub struct WatchTarget {
    pub namespace: String,
    /// The membership of the job's newest pod.
    pub pod: PodMembership,
    /// That pod's training container has exited with success.
    pub has_exited_cleanly: bool,
    /// The other workloads with running pods, if `goodput.dev/job` ties several into one job.
    pub other_owners: Vec<PodOwner>,
    /// The UID of the pod's owner, for when the pod does not give it.
    pub uid: Option<String>,
    /// The names of the containers that train.
    pub containers: BTreeSet<String>,
    /// The units of a trial's pods that are on other nodes, and are not known to have ended.
    pub remote_pods: BTreeSet<String>,
    /// The owner had separate runs before a rollout. Those of their pods that are left are not the
    /// job's.
    pub has_only_ranks: bool,
}

struct JobWatches {
    owner: PodOwner,
    workload: Option<Arc<Watched<OwnerState>>>,
    pods: Vec<(PodOwner, Watched<WorkloadPods>)>,
    /// By unit.
    remote_pods: BTreeMap<String, Watched<WorkloadPods>>,
}

struct Watched<T> {
    state: Arc<Mutex<T>>,
    _watch: Watch,
}

#[derive(Default)]
struct OwnerState {
    is_listed: bool,
    /// The workload's last known status, which is kept after its deletion.
    report: Option<WorkloadReport>,
    is_gone: bool,
}

impl WorkloadWatcher {
    pub fn new(cluster: Cluster, node: &str) -> Self {
        Self { cluster, node: node.to_owned(), jobs: BTreeMap::new(), owners: Vec::new() }
    }

    pub fn forget(&mut self, job: &JobKey) {
        self.jobs.remove(job);
    }

    /// Adds to `scheduler` what the API server has reported about the job since the last call.
    pub fn update(
        &mut self,
        job: &JobKey,
        subject: &WatchTarget,
        scheduler: &mut SchedulerState,
        now: Time,
    ) {
        let owner = &subject.pod.owner;
        let before = self.jobs.remove(job);
        let workload = match &before {
            Some(before) if before.owner == *owner => before.workload.clone(),
            _ => self.watch_owner(subject),
        };
        // A trial's owner also has other trials' pods, and one bare pod of a tied job says nothing
        // about the others. The pods of those owners are not watched.
        let represents_job = |candidate: &&PodOwner| {
            !(subject.pod.is_trial || (job.is_tied() && candidate.kind == "Pod"))
        };
        let owners = [owner].into_iter().chain(&subject.other_owners).filter(represents_job);
        let (mut known, remote_pods) =
            before.map(|before| (before.pods, before.remote_pods)).unwrap_or_default();
        let mut watch =
            |owner: &PodOwner| match known.iter().position(|(candidate, _)| candidate == owner) {
                Some(index) => Some(known.swap_remove(index)),
                None => Some((owner.clone(), self.watch_pods(subject, owner)?)),
            };
        let pods: Vec<_> = owners.take(MAX_WATCHED_OWNERS).filter_map(&mut watch).collect();

        let has_running_pods =
            |(_, pods): &(PodOwner, Watched<WorkloadPods>)| lock(&pods.state).outcome().is_none();
        let others_are_running =
            pods.iter().filter(|(candidate, _)| candidate != owner).any(has_running_pods);
        if !others_are_running && let Some(workload) = &workload {
            let state = lock(&workload.state);
            // A workload that was never seen may not be the pods' real owner. Its absence counts as
            // a deletion only once the pods are gone too.
            let is_real_owner = state.report.is_some()
                || scheduler.uid.is_some()
                || (!pods.is_empty() && !pods.iter().any(has_running_pods));
            let mut report = state.report.clone();
            if subject.pod.is_trial && coupling::is_batch_job(owner) {
                let index = subject.pod.place.index;
                report = report.map(|all| all.for_trial(index, subject.has_exited_cleanly));
            }
            let is_retired = report.as_ref().is_some_and(|report| report.is_retired);
            // A StatefulSet is deleted without its pods in order to change its volumes.
            let has_left_pods = owner.is_service() && pods.iter().any(has_running_pods);
            let is_gone =
                state.is_listed && (state.is_gone || is_retired) && is_real_owner && !has_left_pods;
            drop(state);
            self.apply_report(subject, report, is_gone, scheduler, now);
        }
        let remote_pods = self.follow_remote_pods(subject, remote_pods, scheduler, now);
        if pods.iter().all(|(_, pods)| lock(&pods.state).is_listed) {
            record_gpu_count(pods.iter().map(|(_, pods)| &*pods.state), scheduler, now);
            pods.iter().for_each(|(_, pods)| self.apply_pods(&pods.state, scheduler, now));
        }
        if let Some((_, pods)) = pods
            .first()
            .filter(|(candidate, _)| candidate.kind == "Pod" && scheduler.outcome.is_none())
        {
            lock(&pods.state).outcome().into_iter().for_each(|outcome| scheduler.end(outcome, now));
        }
        self.jobs
            .insert(job.clone(), JobWatches { owner: owner.clone(), workload, pods, remote_pods });
    }

    /// Records the failures and the ends of a trial's pods on other nodes, whose agents may have
    /// died. Returns the watches to keep. A trial that is led from its own node, as most are, has
    /// none, so a large sweep costs nothing here.
    fn follow_remote_pods(
        &self,
        subject: &WatchTarget,
        mut known: BTreeMap<String, Watched<WorkloadPods>>,
        scheduler: &mut SchedulerState,
        now: Time,
    ) -> BTreeMap<String, Watched<WorkloadPods>> {
        scheduler.released.retain(|unit, _| subject.remote_pods.contains(unit));
        let held =
            subject.remote_pods.iter().filter(|unit| !scheduler.released.contains_key(*unit));
        let watch = |unit: &String| {
            let watched = known.remove(unit).or_else(|| {
                let PodId { name, uid, .. } = PodId::parse(unit)?;
                let (kind, name, uid) = ("Pod".to_owned(), name.to_owned(), Some(uid.to_owned()));
                self.watch_pods(subject, &PodOwner { kind, name, uid, ..PodOwner::default() })
            });
            Some((unit.clone(), watched?))
        };
        let mut watches = BTreeMap::from_iter(held.filter_map(watch).take(MAX_WATCHED_OWNERS));
        watches.retain(|unit, pod| {
            let released_at = lock(&pod.state).released_at(now);
            self.apply_pods(&pod.state, scheduler, now);
            let Some(at) = released_at else { return true };
            scheduler.released.insert(unit.clone(), at);
            // With no incident, the pod's log would seem stalled, and its GPUs still in use.
            let unit = Some(unit.clone());
            let is_explained = scheduler.outcome.is_some()
                || scheduler.incidents.iter().any(|incident| incident.unit == unit);
            if !is_explained && !lock(&pod.state).has_shown_an_end() {
                let why = "The pod was deleted".to_owned();
                let failure = Failure::for_whole_job(Reason::Killed, Role::Scheduler, why);
                scheduler.add_incident(Incident { at, is_late: true, unit, failure });
            }
            false
        });
        watches
    }

    /// Records the workload's deletion, suspension, resumption or end in `scheduler`.
    fn apply_report(
        &self,
        subject: &WatchTarget,
        report: Option<WorkloadReport>,
        is_gone: bool,
        scheduler: &mut SchedulerState,
        now: Time,
    ) {
        let PodOwner { kind, name, .. } = &subject.pod.owner;
        let incident = |at: Time, is_late, failure| Incident { at, is_late, unit: None, failure };
        if is_gone && report.as_ref().is_none_or(|report| report.outcome.is_none()) {
            if scheduler.outcome.is_none() {
                let failure = |reason, why| Failure::for_whole_job(reason, Role::Scheduler, why);
                let is_train_job = scheduler.kind.as_deref() == Some("TrainJob");
                let deadline = is_train_job.then(|| self.missed_deadline(subject, now)).flatten();
                scheduler.add_incident(if let Some(at) = deadline {
                    let why = format!("TrainJob {name} failed: DeadlineExceeded.");
                    incident(at, false, failure(Reason::TimeLimit, why))
                } else if report.is_some_and(|report| report.is_retired) {
                    let why = format!("{kind} {name} was scaled to 0");
                    incident(now, true, failure(Reason::Killed, why))
                } else {
                    incident(
                        now,
                        true,
                        failure(Reason::Killed, format!("{kind} {name} was deleted")),
                    )
                });
                scheduler.end(SchedulerOutcome::Failed, now);
            }
            return;
        }
        let Some(report) = report else { return };
        let at = report.since.unwrap_or(now);
        if report.is_suspended && !scheduler.is_suspended {
            let (at, why) = self
                .kueue_eviction(subject, &report)
                .unwrap_or((at, format!("{kind} {name} was suspended")));
            let failure = Failure::for_whole_job(
                Reason::Preempted,
                Role::Scheduler,
                mask_bytes(TextForm::Line, why.as_bytes()),
            );
            scheduler.add_incident(incident(at, false, failure));
        } else if scheduler.is_suspended && !report.is_suspended {
            scheduler.resumed = Some(now);
        }
        scheduler.is_suspended = report.is_suspended;
        scheduler.deadline = report.deadline;
        match report.outcome {
            Some(outcome) if scheduler.outcome.is_none() => {
                report.failure.into_iter().for_each(|failure| {
                    scheduler.add_incident(incident(at, failure.role == Role::Hint, failure))
                });
                scheduler.end(outcome, at);
            }
            outcome => scheduler.outcome = outcome,
        }
        // A Deployment or a StatefulSet may have run other things for months before it trained.
        if subject.pod.owner.api_version != "apps/v1" {
            scheduler.submitted = scheduler.submitted.or(report.submitted);
        }
        scheduler.uid = Some(report.uid);
        scheduler.kind = report.controller.map(|(kind, _)| kind).filter(|kind| kind == "TrainJob");
    }

    /// Returns when the TrainJob of a deleted JobSet ran out of time, if that is why it was deleted.
    fn missed_deadline(&self, subject: &WatchTarget, now: Time) -> Option<Time> {
        let kind = resource("trainer.kubeflow.org/v1alpha1", "TrainJob")?;
        let client = self.cluster.client.clone();
        let api = Api::<WorkloadObject>::namespaced_with(client, &subject.namespace, &kind);
        let train_job = self
            .cluster
            .request_blocking(&[404], api.get(&subject.pod.owner.name))
            .inspect_err(|error| warn!("cannot check a TrainJob's deadline: {error:#}"));
        verdict::missed_deadline(&train_job.ok()??, now)
    }

    /// Returns when and why Kueue evicted the workload, if it did. Kueue evicts by suspending, and
    /// gives the reason only on its own `Workload` object.
    fn kueue_eviction(
        &self,
        subject: &WatchTarget,
        report: &WorkloadReport,
    ) -> Option<(Time, String)> {
        let uids = report
            .controller
            .iter()
            .fold(report.uid.clone(), |all, (_, uid)| format!("{all},{uid}"));
        let params = ListParams::default().labels(&format!("kueue.x-k8s.io/job-uid in ({uids})"));
        let found = ["v1beta2", "v1beta1"].into_iter().find_map(|version| {
            let kind = resource(&format!("kueue.x-k8s.io/{version}"), "Workload")?;
            let api = Api::<WorkloadObject>::namespaced_with(
                self.cluster.client.clone(),
                &subject.namespace,
                &kind,
            );
            self.cluster
                .request_blocking(&[404], api.list(&params))
                .inspect_err(|error| debug!("cannot ask Kueue: {error:#}"))
                .ok()?
        })?;
        found.iter().find_map(|workload| {
            let evicted =
                Condition::find_true(&workload.status.as_ref()?.conditions, &["Evicted"])?;
            Some((
                evicted.since()?,
                format!("Kueue evicted it: {}. {}", evicted.reason, evicted.message),
            ))
        })
    }

    /// Moves the pods' incidents and nodes into `scheduler`, and checks at most one node that may
    /// have died.
    fn apply_pods(&self, state: &Mutex<WorkloadPods>, scheduler: &mut SchedulerState, now: Time) {
        let mut state = lock(state);
        state.incidents.sort_by(|a, b| a.at.total_cmp(&b.at));
        state.incidents.drain(..).for_each(|incident| scheduler.add_incident(incident));
        if state.nodes.iter().any(|node| scheduler.nodes.binary_search(node).is_err()) {
            state.nodes.extend(scheduler.nodes.drain(..));
            scheduler.nodes = state.nodes.iter().take(MAX_NODES).cloned().collect();
        }
        let due_for_check = state.running.values_mut().filter(|pod| pod.check_node_at <= now);
        let Some(pod) = due_for_check.min_by(|a, b| a.check_node_at.total_cmp(&b.check_node_at))
        else {
            return;
        };
        pod.check_node_at = now + NODE_CHECK_INTERVAL_SECS;
        let unit = pod.unit.clone();
        let node = pod.node.clone();
        drop(state);
        self.node_failure(unit, node)
            .into_iter()
            .for_each(|incident| scheduler.add_incident(incident));
    }

    /// Returns a hardware incident for the pod `unit` if the node `name` is not ready.
    fn node_failure(&self, unit: String, name: String) -> Option<Incident> {
        let api = untyped::<Node>(&self.cluster.client, None);
        let node = self
            .cluster
            .request_blocking(&[404], api.get(&name))
            .inspect_err(|error| warn!("cannot check whether node {name} is ready: {error:#}"));
        let conditions = Vec::<Condition>::deserialize(&node.ok()??.data["status"]["conditions"]);
        let ready = conditions
            .ok()?
            .into_iter()
            .find(|condition| condition.kind == "Ready" && condition.status != "True")?;
        let message = format!("Node {name} is not ready: {}", ready.message);
        let failure = Failure {
            node: Some(name),
            ..Failure::for_whole_job(
                Reason::Hardware,
                Role::Root,
                mask_bytes(TextForm::Line, message.as_bytes()),
            )
        };
        Some(Incident { at: ready.since()?, is_late: false, unit: Some(unit), failure })
    }

    fn watch_owner(
        &mut self,
        WatchTarget { namespace, pod, .. }: &WatchTarget,
    ) -> Option<Arc<Watched<OwnerState>>> {
        let owner = pod.owner.clone();
        self.owners.retain(|(.., watched)| watched.strong_count() > 0);
        if let Some((.., watched)) = self.owners.iter().find(|(known_namespace, known_owner, _)| {
            (known_namespace, known_owner) == (namespace, &owner)
        }) {
            return watched.upgrade();
        }
        let kind = resource(&owner.api_version, &owner.kind)
            .filter(|kind| GROUPS_WITH_STATUS.contains(&kind.group.as_str()))?;
        let api =
            Api::<WorkloadObject>::namespaced_with(self.cluster.client.clone(), namespace, &kind);
        let state = Arc::<Mutex<OwnerState>>::default();
        let shared = state.clone();
        let watched_owner = owner.clone();
        let mut warn_failure = warn_once(&owner);
        let watch = self.cluster.watch(api, by_name(&owner.name), move |change| {
            let mut state = lock(&shared);
            let is_owner = |object: &WorkloadObject| {
                watched_owner.uid.is_none() || object.uid() == watched_owner.uid
            };
            match change {
                WatchEvent::Applied(object) if is_owner(&object) => {
                    state.report = Some(verdict::read(&object, &watched_owner.kind));
                    state.is_gone = false;
                }
                WatchEvent::Deleted(object) if is_owner(&object) => {
                    state.report = Some(verdict::read(&object, &watched_owner.kind));
                    state.is_gone = true;
                }
                WatchEvent::Listed(uids) => {
                    state.is_listed = true;
                    state.is_gone =
                        state.report.as_ref().is_none_or(|report| !uids.contains(&report.uid));
                }
                WatchEvent::Failed(error) => warn_failure(error),
                WatchEvent::Applied(_) | WatchEvent::Deleted(_) => {}
            }
        });
        let watched = Arc::new(Watched { state, _watch: watch });
        self.owners.push((namespace.clone(), owner, Arc::downgrade(&watched)));
        Some(watched)
    }

    fn watch_pods(
        &self,
        WatchTarget { namespace, containers, has_only_ranks, .. }: &WatchTarget,
        owner: &PodOwner,
    ) -> Option<Watched<WorkloadPods>> {
        let owner = owner.clone();
        let config = match owner.selector.as_str() {
            "" if owner.kind == "Pod" => by_name(&owner.name),
            // Kueue can name a group by an annotation, which no selector matches.
            "" if owner.kind == "PodGroup" => Config::default(),
            "" => return None,
            selector => Config::default().labels(selector),
        };
        let api =
            Api::<Pod>::namespaced_with(self.cluster.client.clone(), namespace, &pod::resource());
        let state = Arc::<Mutex<WorkloadPods>>::default();
        let shared = state.clone();
        let containers = containers.clone();
        let mut warn_failure = warn_once(&owner);
        let belongs_to_owner = move |pod: &Pod| match owner.kind.as_str() {
            "Pod" => pod.uid() == owner.uid,
            "PodGroup" => identity::pod_group_name(pod).as_ref() == Some(&owner.name),
            "Deployment" => identity::deployment_name(pod).as_ref() == Some(&owner.name),
            "StatefulSet" | "DaemonSet" => {
                pod.owner_references().iter().any(|other| Some(&other.uid) == owner.uid.as_ref())
            }
            _ => true,
        };
        let has_only_ranks = *has_only_ranks;
        let is_rank =
            |pod: &Pod| identity::identify(pod, &[]).membership.coupling == Coupling::Replicas;
        let belongs_to_job =
            move |pod: &Pod| belongs_to_owner(pod) && (!has_only_ranks || is_rank(pod));
        let watch = self.cluster.watch_pods(api, config, move |change| {
            let mut state = lock(&shared);
            match change {
                WatchEvent::Applied(pod) if belongs_to_job(&pod) => {
                    state.update(&pod, &containers, false)
                }
                WatchEvent::Deleted(pod) if belongs_to_job(&pod) => {
                    state.update(&pod, &containers, true)
                }
                WatchEvent::Listed(uids) => state.keep_listed(&uids, time::now()),
                WatchEvent::Failed(error) => warn_failure(error),
                WatchEvent::Applied(_) | WatchEvent::Deleted(_) => {}
            }
        });
        Some(Watched { state, _watch: watch })
    }
}

/// Returns a callback that logs only the first failure of a watch.
fn warn_once(owner: &PodOwner) -> impl FnMut(anyhow::Error) + use<> {
    let mut subject = Some(format!("{} {}", owner.kind, owner.name));
    move |error| {
        if let Some(subject) = subject.take() {
            warn!(
                "cannot watch {subject}, so its GPU count and its end are taken from its logs alone: {error:#}"
            );
        }
    }
}

//! Adds what the Kubernetes API knows to the sources of pods: the job key, the profile that an
//! annotation asks for, and how each container exited.

use std::path::Path;

use crate::model::digest::Exit;
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, PodHold, PodMembership, SourceKind};
use crate::model::pod_run::Coupling;
use crate::platform::kubernetes::{PodInfo, Pods};
use crate::platform::logfile::discover;
use crate::state::registry::Registry;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Returns the job key and origin for a newly found log, given those that its path implies.
/// Returns `None` if the log must not be read, because its pod or namespace is excluded.
pub fn identify(
    registry: &Registry,
    pods: &Pods,
    (key, origin): (JobKey, Origin),
) -> Option<(JobKey, Origin)> {
    let pod = if origin.is_from_pod() { pods.get(&origin.unit) } else { None };
    match pod {
        Some(pod) => (!pod.is_ignored)
            .then(|| (pod.identity.key.clone(), with_pod_metadata(registry, origin, &pod))),
        None => is_admitted(pods, &origin).then_some((key, origin)),
    }
}

/// Returns the job key and origin for a file in a pod's volume. `unit` is the name of the pod's
/// log directory, `<namespace>_<pod>_<uid>`.
pub fn identify_volume_file(unit: &str, container: &str) -> (JobKey, Origin) {
    let (key, origin) = discover::identify(&Path::new(unit).join(container).join("0.log"));
    (key, origin.into_volume_file())
}

/// Brings a source up to date with its pod, or removes the source if the pod is excluded. Call
/// this with no lock held.
pub fn update(registry: &Registry, pods: &Pods, handle: &SourceHandle) {
    let origin = lock(handle).meta().origin.clone();
    let pod = if origin.is_from_pod() { pods.get(&origin.unit) } else { None };
    if !is_admitted(pods, &origin) || pod.as_ref().is_some_and(|pod| pod.is_ignored) {
        return registry.remove_source(handle);
    }
    let Some(pod) = pod else { return };
    // The log was found before its pod was known, so it may be under the wrong job key. If it has
    // been published to the exchange it keeps that key, or it would be counted under both.
    if origin.pod.is_none() {
        let described = with_pod_metadata(registry, (*origin).clone(), &pod);
        if registry.is_published(&origin) {
            let run = origin.separation.as_ref().and_then(|left| registry.as_run(&described, left));
            lock(handle).set_origin(run.map_or(described, |(_, origin)| origin));
        } else {
            let (key, placed) = registry.place(pod.identity.key.clone(), described);
            lock(handle).set_origin(placed);
            registry.move_source(handle, &key);
        }
    } else if let Some((key, placed)) = as_late_retry(registry, &origin, &pod) {
        lock(handle).set_origin(placed);
        registry.move_source(handle, &key);
    }
    let mut source = lock(handle);
    // A newly found source has neither an exit nor any lines yet. A file in a volume gets no exit.
    let is_read_file =
        origin.is_in_volume && origin.pod.is_some() && source.reader().position() > 0;
    let has_ended = source.meta().exit.is_some() || (is_read_file && pod.hold.until.is_some());
    if let Some(origin) = with_current_pod(&source.meta().origin, &pod, has_ended) {
        source.set_origin(origin);
    }
    let exit = match origin.kind() {
        SourceKind::Pod { container, restart: Some(restart), .. } => {
            pod.exits.get(&(container.to_owned(), restart))
        }
        _ => None,
    };
    // Only a failed pod that is still there can show which new pod continues its run.
    let run = &source.meta().origin;
    let ends_run =
        run.separation_as_run().is_some() && run.index_suffix().is_none() && pod.is_deleted();
    let exit = exit.map(|exit| Exit { is_final: exit.is_final || ends_run, ..exit.clone() });
    if let Some(exit) = exit.as_ref().filter(|exit| source.meta().exit.as_ref() != Some(exit)) {
        // Keep the first cause. After the agent restarts, the pod's status may no longer show it.
        let first_report = source.meta().exit.as_ref().unwrap_or(exit).clone();
        source.set_exit(Some(Exit { is_final: exit.is_final, ..first_report }));
        registry.request_persist();
    }
    let not_before = if origin.is_in_volume { pod.started } else { None };
    source.set_pod_options(pod.profile.as_deref(), not_before);
}

/// Returns the key and the origin of the run that the pod continues, if its log was found before
/// that was known, and has not been published as a run of its own.
fn as_late_retry(registry: &Registry, origin: &Origin, pod: &PodInfo) -> Option<(JobKey, Origin)> {
    let first_pod = pod.identity.membership.retry_of.as_ref()?;
    let stored = origin.pod.as_ref().filter(|stored| stored.retry_of.is_none())?;
    let separation = origin.separation.as_ref().filter(|_| !registry.is_published(origin))?;
    let membership = PodMembership { retry_of: Some(first_pod.clone()), ..stored.clone() };
    registry.as_run(&Origin { pod: Some(membership), ..origin.clone() }, separation)
}

/// Returns the origin with what has changed in its pod, if anything has. `has_ended` says that
/// the source's end was known before now.
fn with_current_pod(origin: &Origin, pod: &PodInfo, has_ended: bool) -> Option<Origin> {
    let (stored, current) = (origin.pod.as_ref()?, &pod.identity.membership);
    let mut updated = stored.clone();
    // The pod's Job may be read after its log was found.
    if stored.coupling != Coupling::Replicas && current.coupling == Coupling::Independent {
        updated.coupling = Coupling::Independent;
    }
    if origin.separation.is_none() && current.retry_of.is_some() {
        updated.retry_of.clone_from(&current.retry_of);
    }
    // A claim may be read late. An ended pod's claims are deleted, so after a restart it would seem
    // to have had none.
    if pod.hold.until.is_none() && current.gpus > 0 {
        updated.gpus = current.gpus;
        updated.gpu_millionths = current.gpu_millionths;
        updated.gpu_model = current.gpu_model.clone().or(updated.gpu_model);
    }
    // Earlier releases stored neither of the next two facts. Both move a job's start, so adding them
    // to a run that is over would change figures that have been exported.
    let is_settled = has_ended && stored.hold.is_none() && updated.gpus == stored.gpus;
    if !is_settled {
        updated.is_long_lived = current.is_long_lived;
    }
    if !is_settled && (updated.gpus > 0 || pod.hold.has_gpus()) {
        let started = stored.hold.and_then(PodHold::container_started);
        let started = started.or_else(|| container_start(origin, pod));
        // After a restart, the agent knows less about an end that it has already recorded.
        let until = pod
            .hold
            .until
            .map(|at| stored.hold.and_then(PodHold::until).map_or(at, |known| known.max(at)));
        updated.hold = Some(PodHold::new(pod.hold.since, until, started));
    }
    // A pod's limit can be set or shortened while it runs, and its start may be reported late.
    if !has_ended {
        updated.deadline = current.deadline;
    }
    // A label keeps its first value, since a change would start new metric series.
    for (name, value) in &current.labels {
        updated.labels.entry(name.clone()).or_insert_with(|| value.clone());
    }
    (updated != *stored).then(|| Origin { pod: Some(updated), ..origin.clone() })
}

/// Returns when the container that writes the source started, if its pod still shows that run.
fn container_start(origin: &Origin, pod: &PodInfo) -> Option<Time> {
    let run = pod.containers.get(origin.container.as_ref()?)?;
    match origin.kind() {
        SourceKind::Pod { restart, .. } if restart != Some(run.restart) => None,
        _ => run.started,
    }
}

/// Whether the source is outside Kubernetes, or in a namespace that the agent follows.
fn is_admitted(pods: &Pods, origin: &Origin) -> bool {
    origin.kind().pod().is_none_or(|pod| pods.settings.admits(pod.namespace))
}

fn with_pod_metadata(registry: &Registry, origin: Origin, pod: &PodInfo) -> Origin {
    let mut membership = pod.identity.membership.clone();
    let group = pod.identity.group.clone();
    // Without an exchange, each node exports its part of a job separately. The node's name in the
    // id keeps two nodes from writing the same series.
    if !registry.settings().has_exchange && !pod.identity.is_alone && !membership.job_id.is_empty()
    {
        membership.job_id.extend(registry.settings().node.as_ref().map(|node| format!("-{node}")));
    }
    Origin {
        replica: membership.place.name_suffix(),
        separation: None,
        group,
        pod: Some(membership),
        ..origin
    }
}

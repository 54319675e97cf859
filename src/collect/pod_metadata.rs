//! Gives pods' sources what the Kubernetes API says of them: their job, their profile and their end.

use std::path::Path;

use crate::model::digest::Exit;
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, SourceKind};
use crate::platform::kubernetes::{Known, Pods};
use crate::state::registry::Registry;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;

/// For a log that has just been found. `None` for one that is not to be read.
pub fn name(
    registry: &Registry,
    pods: &Pods,
    (key, origin): (JobKey, Origin),
) -> Option<(JobKey, Origin)> {
    match pods.get(&origin.unit).filter(|_| origin.is_of_pod()) {
        Some(pod) => {
            (!pod.is_ignored).then(|| (pod.identity.key.clone(), with(registry, origin, &pod)))
        }
        None => is_admitted(pods, &origin).then_some((key, origin)),
    }
}

/// Of a file in a volume of the pod whose logs are in the folder `unit`.
pub fn in_volume(unit: &str, container: &str) -> (JobKey, Origin) {
    let (key, origin) = crate::platform::logfile::discover::identify(
        &Path::new(unit).join(container).join("0.log"),
    );
    (key, origin.into_volume_file())
}

/// Brings a source up to date with its pod.
pub fn update(registry: &Registry, pods: &Pods, shared: &SourceHandle) {
    let origin = lock(shared).meta().origin.clone();
    let pod = pods.get(&origin.unit).filter(|_| origin.is_of_pod());
    if !is_admitted(pods, &origin) || pod.as_ref().is_some_and(|pod| pod.is_ignored) {
        return registry.remove_source(shared);
    }
    let Some(pod) = pod else { return };
    // A log that is in the exchange under one name stays there, or it would count under two.
    if origin.pod.is_none() {
        lock(shared).set_origin(with(registry, (*origin).clone(), &pod));
        if !registry.is_published(&origin) {
            registry.move_source(shared, &pod.identity.key);
        }
    }
    let mut source = lock(shared);
    let exit = match origin.kind() {
        SourceKind::Pod { container, restart: Some(restart), .. } => {
            pod.exits.get(&(container.to_owned(), restart))
        }
        _ => None,
    };
    if let Some(exit) = exit.filter(|exit| source.meta().exit.as_ref() != Some(exit)) {
        // After a restart of the agent, the pod's status may no longer show why.
        let first_report = source.meta().exit.as_ref().unwrap_or(exit).clone();
        source.set_exit(Some(Exit { is_final: exit.is_final, ..first_report }));
        registry.request_persist();
    }
    let not_before = pod.started.filter(|_| origin.is_in_volume);
    source.set_pod_options(pod.profile.as_deref(), not_before);
}

fn is_admitted(pods: &Pods, origin: &Origin) -> bool {
    origin.kind().pod().is_none_or(|pod| pods.settings.admits(pod.namespace))
}

fn with(registry: &Registry, origin: Origin, pod: &Known) -> Origin {
    let (mut membership, group) = (pod.identity.membership.clone(), pod.identity.group.clone());
    // Each node then exports its own part, and two must not write one series.
    if !registry.settings().has_exchange && !pod.identity.is_alone && !membership.job_id.is_empty()
    {
        membership.job_id.extend(registry.settings().node.as_ref().map(|node| format!("-{node}")));
    }
    Origin { replica: membership.place.ending(), group, pod: Some(membership), ..origin }
}

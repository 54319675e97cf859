//! Gives pods' sources what the Kubernetes API says of them: their job, their profile and their end.

use std::path::Path;
use std::sync::Arc;

use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::platform::kubernetes::Known;
use crate::state::registry::Registry;
use crate::state::workload::SourceHandle;
use crate::util::sync::lock;

/// For a log that has just been found. `None` for one that is not to be read.
pub fn name(fleet: &Registry, (key, origin): (JobKey, Origin)) -> Option<(JobKey, Origin)> {
    match fleet.pods.get(&origin.unit).filter(|_| origin.is_of_pod()) {
        Some(pod) => {
            (!pod.is_ignored).then(|| (pod.identity.key.clone(), with(fleet, origin, &pod)))
        }
        None => is_admitted(fleet, &origin).then_some((key, origin)),
    }
}

/// Of a file in a volume of the pod whose logs are in the folder `unit`.
pub fn in_volume(unit: &str, container: &str) -> (JobKey, Origin) {
    let (key, origin) = crate::platform::logfile::discover::identify(
        &Path::new(unit).join(container).join("0.log"),
    );
    (key, Origin { id: format!("{unit}/{container}/volume"), is_in_volume: true, ..origin })
}

/// Brings a source up to date with its pod.
pub fn update(fleet: &Registry, shared: &SourceHandle) {
    let origin = lock(shared).notes.origin.clone();
    let pod = fleet.pods.get(&origin.unit).filter(|_| origin.is_of_pod());
    if !is_admitted(fleet, &origin) || pod.as_ref().is_some_and(|pod| pod.is_ignored) {
        return fleet.move_source(shared, None);
    }
    let Some(pod) = pod else { return };
    // A log that is in the exchange under one name stays there, or it would count under two.
    if origin.pod.is_none() {
        lock(shared).edit().origin = Arc::new(with(fleet, (*origin).clone(), &pod));
        if !fleet.has_shared(&origin) {
            fleet.move_source(shared, Some(&pod.identity.key));
        }
    }
    let mut source = lock(shared);
    let run = origin.id.rsplit('/').next().and_then(|name| name.strip_suffix(".log")?.parse().ok());
    let exit = origin.container.clone().zip(run).and_then(|run| pod.exits.get(&run));
    if let Some(exit) = exit.filter(|exit| source.notes.exit.as_ref() != Some(exit)) {
        // After a restart of the agent, the pod's status may no longer show why.
        let notes = source.edit();
        notes.exit.get_or_insert(exit.clone()).is_final = exit.is_final;
        fleet.to_store.ring();
    }
    let not_before = pod.started.filter(|_| origin.is_in_volume);
    if (&source.notes.profile, source.notes.not_before) != (&pod.profile, not_before) {
        let notes = source.edit();
        (notes.profile, notes.not_before) = (pod.profile.clone(), not_before);
    }
}

fn is_admitted(fleet: &Registry, origin: &Origin) -> bool {
    let namespace = origin.unit.split_once('_').filter(|_| origin.is_of_pod());
    namespace.is_none_or(|(namespace, _)| fleet.pods.settings.admits(namespace))
}

fn with(fleet: &Registry, origin: Origin, pod: &Known) -> Origin {
    let (mut membership, group) = (pod.identity.membership.clone(), pod.identity.group.clone());
    // Each node then exports its own part, and two must not write one series.
    if !fleet.terms.is_shared && !pod.identity.is_alone && !membership.job_id.is_empty() {
        membership.job_id.extend(fleet.terms.node.as_ref().map(|node| format!("-{node}")));
    }
    Origin { replica: membership.place.ending(), group, pod: Some(membership), ..origin }
}

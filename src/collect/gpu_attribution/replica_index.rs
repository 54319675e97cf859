//! The replicas whose logs the agent follows, by the names that their processes go by.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::cgroup::Group;
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, Place, SourceKind};
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::text::printable;

/// A replica of a workload, which may or may not train.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub key: JobKey,
    pub unit: String,
    pub role: Option<String>,
    pub place: Option<Place>,
    pub pod: Option<PodName>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Default, PartialEq)]
pub struct ReplicaIndex {
    pub groups: BTreeMap<Group, Arc<Member>>,
    /// The UID of the latest pod of each name.
    pub pods: BTreeMap<PodName, String>,
    /// The logs of training jobs that their own processes write.
    pub files: BTreeMap<PathBuf, Arc<Member>>,
    pub training: BTreeSet<JobKey>,
}

impl ReplicaIndex {
    /// Empty where there is neither a GPU to name the holder of nor a training job.
    pub fn of(registry: &Registry, has_gpus: bool) -> Self {
        let (mut roster, mut sources) = (Self::default(), registry.sources());
        let trains = sources.iter().filter(|(_, source)| lock(source).is_training());
        roster.training = trains.map(|(key, _)| key.clone()).collect();
        sources.retain(|(key, _)| has_gpus || roster.training.contains(key));
        let mut known = Vec::new();
        for (key, source) in sources {
            let source = lock(&source);
            let meta = source.meta();
            let is_live = meta.is_running();
            let path = meta.position.file().map(|file| PathBuf::from(&file.path));
            known.push((is_live, meta.last_activity_at, key, meta.origin.clone(), path));
        }
        // Of two that go by one name, the later in this order stays.
        known.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for (is_live, _, key, origin, path) in known {
            roster.add(key, &origin, path.filter(|_| is_live));
        }
        roster
    }

    fn add(&mut self, key: JobKey, origin: &Origin, path: Option<PathBuf>) {
        let pod = pod_of(origin);
        let role = origin.replica.as_deref().map(|role| role.trim_start_matches('-'));
        let member = Arc::new(Member {
            key,
            unit: origin.unit.clone(),
            role: role.filter(|role| !role.is_empty()).map(|role| printable(role.as_bytes())),
            place: origin.pod.as_ref().map(|pod| pod.place.clone()),
            labels: origin.pod.as_ref().map(|pod| pod.labels.clone()).unwrap_or_default(),
            pod: pod.as_ref().map(|(name, _)| name.clone()),
        });
        let is_plain = origin.container.is_none() && self.training.contains(&member.key);
        self.files.extend(path.filter(|_| is_plain).map(|path| (path, member.clone())));
        let group = pod.as_ref().map(|(_, uid)| Group::Pod(uid.clone()));
        let group = group.or_else(|| group_of(&member.key, origin));
        self.groups.extend(group.map(|group| (group, member)));
        self.pods.extend(pod);
    }

    pub fn trains(&self, member: &Member) -> bool {
        self.training.contains(&member.key)
    }
}

fn pod_of(origin: &Origin) -> Option<(PodName, String)> {
    let pod = origin.kind().pod()?;
    let [namespace, name, uid] =
        [pod.namespace, pod.name, pod.uid].map(|part| printable(part.as_bytes()));
    Some((PodName { namespace, name }, uid))
}

fn group_of(key: &JobKey, origin: &Origin) -> Option<Group> {
    match origin.kind() {
        SourceKind::Slurm { job } => Some(Group::Slurm(job)),
        SourceKind::Docker { id } => Some(Group::Container(id.to_owned())),
        SourceKind::Journal { unit } => Some(Group::Unit(match key.system_unit()? {
            system_unit if system_unit == unit => unit.to_owned(),
            system_unit => format!("{system_unit}/{unit}"),
        })),
        SourceKind::File | SourceKind::Pod { .. } | SourceKind::PodVolume { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::origin::Scheduled;

    #[test]
    fn sources_of_slurm_and_the_journal_go_by_their_cgroups() {
        let batch = Origin::for_slurm_output(42, 1.7e9, 0, Scheduled::default());
        let key = |unit| JobKey::for_journal_unit("train", unit);
        assert_eq!(group_of(&key(""), &batch), Some(Group::Slurm(42)));
        let service = Origin::for_journal_unit("0f3a", "my_big_train.service");
        for (unit, want) in [
            ("my_big_train.service", "my_big_train.service"),
            ("user@7.service", "user@7.service/my_big_train.service"),
        ] {
            assert_eq!(group_of(&key(unit), &service), Some(Group::Unit(want.into())));
        }
        assert_eq!(pod_of(&service), None);
        assert_eq!(group_of(&key(""), &Origin { scheduled: None, ..batch }), None);
    }
}

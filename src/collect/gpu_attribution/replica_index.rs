//! Indexes the replicas whose logs the agent follows by what ties a process to them: a cgroup, a
//! pod's name, or a log file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::cgroup::CgroupOwner;
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, PodPlace, SourceKind};
use crate::platform::logfile::tail::FileId;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::text::printable;

/// A replica whose log the agent follows. Its workload may or may not be a training job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KnownReplica {
    pub key: JobKey,
    /// The `Origin::unit` of the replica's logs.
    pub unit: String,
    pub role: Option<String>,
    pub place: Option<PodPlace>,
    pub pod: Option<PodName>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

/// A copy of what attribution needs from the registry, so that `/proc` is scanned under no lock. It
/// is rebuilt on every tick, and a change triggers a new scan.
#[derive(Default, PartialEq)]
pub struct ReplicaIndex {
    pub groups: BTreeMap<CgroupOwner, Arc<KnownReplica>>,
    /// The UID of the latest pod of each name.
    pub pods: BTreeMap<PodName, String>,
    /// The plain log files of running training jobs. Their processes are found by `writers`.
    pub files: BTreeMap<PathBuf, (Arc<KnownReplica>, Option<FileId>)>,
    /// The workloads that have been recognised as training jobs.
    pub training: BTreeSet<JobKey>,
}

impl ReplicaIndex {
    /// Builds the index. On a node without GPUs it covers only training jobs, because there are no
    /// other holders to name.
    pub fn from_registry(registry: &Registry, has_gpus: bool) -> Self {
        let mut index = Self::default();
        let mut sources = registry.sources();
        let training_sources = sources.iter().filter(|(_, source)| lock(source).is_training());
        index.training = training_sources.map(|(key, _)| key.clone()).collect();
        sources.retain(|(key, _)| has_gpus || index.training.contains(key));
        let mut known = Vec::new();
        for (key, source) in sources {
            let source = lock(&source);
            let meta = source.meta();
            let is_live = meta.is_running();
            let file =
                meta.position.file().map(|file| (PathBuf::from(&file.path), source.file_id()));
            known.push((is_live, meta.last_activity_at, key, meta.origin.clone(), file));
        }
        // When two sources have the same cgroup or pod name, the one added last wins: a running
        // source, and then the most recently active.
        known.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for (is_live, _, key, origin, file) in known {
            index.add(key, &origin, if is_live { file } else { None });
        }
        index
    }

    fn add(&mut self, key: JobKey, origin: &Origin, file: Option<(PathBuf, Option<FileId>)>) {
        let pod = pod_of(origin);
        let role = origin.replica.as_deref().map(|role| role.trim_start_matches('-'));
        let replica = Arc::new(KnownReplica {
            key,
            unit: origin.unit.clone(),
            role: role.filter(|role| !role.is_empty()).map(|role| printable(role.as_bytes())),
            place: origin.pod.as_ref().map(|pod| pod.place.clone()),
            labels: origin.pod.as_ref().map(|pod| pod.labels.clone()).unwrap_or_default(),
            pod: pod.as_ref().map(|(name, _)| name.clone()),
        });
        let is_plain = origin.container.is_none() && self.training.contains(&replica.key);
        if is_plain && let Some((path, id)) = file {
            self.files.insert(path, (replica.clone(), id));
        }
        let group = pod.as_ref().map(|(_, uid)| CgroupOwner::Pod(uid.clone()));
        let group = group.or_else(|| group_of(&replica.key, origin));
        self.groups.extend(group.map(|group| (group, replica)));
        self.pods.extend(pod);
    }

    pub fn is_training(&self, replica: &KnownReplica) -> bool {
        self.training.contains(&replica.key)
    }
}

fn pod_of(origin: &Origin) -> Option<(PodName, String)> {
    let pod = origin.kind().pod()?;
    let [namespace, name, uid] =
        [pod.namespace, pod.name, pod.uid].map(|part| printable(part.as_bytes()));
    Some((PodName { namespace, name }, uid))
}

fn group_of(key: &JobKey, origin: &Origin) -> Option<CgroupOwner> {
    match origin.kind() {
        SourceKind::Slurm { job } => Some(CgroupOwner::Slurm(job)),
        SourceKind::Docker { id } => Some(CgroupOwner::Container(id.to_owned())),
        SourceKind::Journal { unit } => Some(CgroupOwner::Unit(match key.system_unit()? {
            system_unit if system_unit == unit => unit.to_owned(),
            system_unit => format!("{system_unit}/{unit}"),
        })),
        SourceKind::File | SourceKind::Pod { .. } | SourceKind::PodVolume { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::origin::BatchJobInfo;

    #[test]
    fn sources_of_slurm_and_the_journal_go_by_their_cgroups() {
        let batch = Origin::for_slurm_output(42, 1.7e9, 0, BatchJobInfo::default());
        let key = |unit| JobKey::for_journal_unit("train", unit);
        assert_eq!(group_of(&key(""), &batch), Some(CgroupOwner::Slurm(42)));
        let service = Origin::for_journal_unit("0f3a", "my_big_train.service");
        for (unit, want) in [
            ("my_big_train.service", "my_big_train.service"),
            ("user@7.service", "user@7.service/my_big_train.service"),
        ] {
            assert_eq!(group_of(&key(unit), &service), Some(CgroupOwner::Unit(want.into())));
        }
        assert_eq!(pod_of(&service), None);
        assert_eq!(group_of(&key(""), &Origin { scheduled: None, ..batch }), None);
    }
}

//! The replicas whose logs the agent follows, by the names that their processes go by.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::cgroup::Group;
use crate::model::job_key::JobKey;
use crate::model::origin::{Origin, Place};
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
    pub fn of(fleet: &Registry, has_gpus: bool) -> Self {
        let (mut roster, mut sources) = (Self::default(), fleet.sources());
        let trains = sources.iter().filter(|(_, source)| lock(source).is_training());
        roster.training = trains.map(|(key, _)| key.clone()).collect();
        sources.retain(|(key, _)| has_gpus || roster.training.contains(key));
        let mut known = Vec::new();
        for (key, source) in sources {
            let notes = &lock(&source).notes;
            let is_live = notes.gone_at.is_none() && notes.exit.is_none();
            let path = notes.file.as_ref().map(|file| PathBuf::from(&file.path));
            known.push((is_live, notes.learnt_at, key, notes.origin.clone(), path));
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
    origin.container.as_ref().filter(|name| !name.is_empty())?;
    let parts: Vec<_> = origin.unit.split('_').map(|part| printable(part.as_bytes())).collect();
    let [namespace, name, uid] = parts.try_into().ok()?;
    Some((PodName { namespace, name }, uid))
}

fn group_of(key: &JobKey, origin: &Origin) -> Option<Group> {
    if origin.scheduled.is_some() {
        let (job, _) = origin.unit.strip_prefix("slurm/")?.split_once('/')?;
        return job.parse().ok().map(Group::Slurm);
    }
    origin.container.as_ref()?;
    let Some(rest) = origin.id.strip_prefix("journal/") else {
        return Some(Group::Container(origin.id.clone()));
    };
    let (name, of_system) =
        (rest.split_once('/')?.1, key.scope().to_str()?.strip_prefix("journal/")?);
    Some(Group::Unit(if name == of_system {
        name.to_owned()
    } else {
        format!("{of_system}/{name}")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::origin::Scheduled;

    #[test]
    fn sources_of_slurm_and_the_journal_go_by_their_cgroups() {
        let scheduled = Some(Scheduled::default());
        let batch = Origin { unit: "slurm/42/1700000000".into(), scheduled, ..Origin::default() };
        let key = |unit| JobKey::new("train").within(format!("journal/{unit}"));
        assert_eq!(group_of(&key(""), &batch), Some(Group::Slurm(42)));
        let service = Origin::of_successor("journal/0f3a/my_big_train.service");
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

//! Whose each process is, as of the last look at all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::cgroup::{Group, Place};
use super::processes::{Process, Processes};
use super::replica_index::{Member, PodName, ReplicaIndex};
use super::writers;

/// One holder, whichever way it was found.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub who: Who,
    pub member: Option<Arc<Member>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Group(Group),
    /// A pod whose UID no log tells.
    Pod(PodName),
    /// The writers of one log, outside any group.
    Writers,
    Process(u32),
    Unseen,
}

/// A replica's cgroups. A pod under mixed drivers has one for each container.
pub type Cgroups = BTreeSet<Vec<Place>>;

pub struct ProcessScan {
    pub roster: ReplicaIndex,
    pub processes: Processes,
    /// The training replicas that have a process. One that shares its cgroup has none here.
    pub running: BTreeMap<Arc<Member>, Cgroups>,
    /// The indexes of the GPUs that Slurm gave each job.
    pub slurm_gpus: BTreeSet<(u32, Owner)>,
    live_pods: BTreeSet<String>,
    writers: BTreeMap<u32, Arc<Member>>,
}

impl ProcessScan {
    pub fn new(proc_root: PathBuf) -> Self {
        let (roster, running, slurm_gpus, live_pods, writers) = Default::default();
        let processes = Processes::new(proc_root);
        Self { roster, processes, running, slurm_gpus, live_pods, writers }
    }

    pub fn take(&mut self, roster: ReplicaIndex, now: Instant) {
        self.processes.refresh(now);
        self.writers = writers::find(&self.processes, &roster.files);
        self.roster = roster;
        let mut groups: BTreeMap<&Group, Vec<(u32, &Process)>> = BTreeMap::new();
        let (mut running, mut slurm_gpus): (BTreeMap<_, Cgroups>, BTreeSet<_>) = Default::default();
        for (&pid, process) in &self.processes.all {
            if let Some(member) = self.trainer(pid) {
                running.entry(member).or_default();
            }
            if let Some(group) = &process.membership.group {
                groups.entry(group).or_default().push((pid, process));
            }
        }
        for (group, all) in &groups {
            let sole = self.sole_trainer(group, all);
            let member = sole.clone().or_else(|| self.roster.groups.get(group).cloned());
            let owner = Owner { who: Who::Group((*group).clone()), member };
            let indexes = all.iter().flat_map(|(_, process)| &process.slurm_gpus);
            slurm_gpus.extend(indexes.map(|index| (*index, owner.clone())));
            if let Some(member) = sole {
                running.entry(member).or_default().extend(cgroups(all));
            }
        }
        let uid =
            |group: &Group| if let Group::Pod(uid) = group { Some(uid.clone()) } else { None };
        self.live_pods = groups.into_keys().filter_map(uid).collect();
        (self.running, self.slurm_gpus) = (running, slurm_gpus);
    }

    /// The replica that has the group to itself.
    fn sole_trainer(&self, group: &Group, all: &[(u32, &Process)]) -> Option<Arc<Member>> {
        let mut trainers: BTreeSet<_> =
            all.iter().flat_map(|(pid, _)| self.trainer(*pid)).collect();
        // A service such as sshd or cron starts jobs without being one.
        let (first, _) = all.iter().min_by_key(|(_, process)| process.started)?;
        let is_host = matches!(group, Group::Unit(_)) && self.trainer(*first).is_none();
        trainers.pop_first().filter(|_| trainers.is_empty() && !is_host)
    }

    fn trainer(&self, pid: u32) -> Option<Arc<Member>> {
        self.owner_of(pid).member.filter(|member| self.roster.trains(member))
    }

    pub fn owner_of(&self, pid: u32) -> Owner {
        let Some(process) = self.processes.all.get(&pid) else {
            return Owner { who: Who::Unseen, member: None };
        };
        let (group, written) = (process.membership.group.as_ref(), self.writers.get(&pid));
        let of_group = group.and_then(|group| self.roster.groups.get(group));
        let member = of_group.filter(|member| self.roster.trains(member)).or(written).or(of_group);
        let alone = if written.is_some() { Who::Writers } else { Who::Process(pid) };
        Owner { who: group.cloned().map_or(alone, Who::Group), member: member.cloned() }
    }

    /// `None` for a pod that has finished, which kubelets before 1.34 still list.
    pub fn owner_named(&self, pod: &PodName) -> Option<Owner> {
        let Some(uid) = self.roster.pods.get(pod) else {
            return Some(Owner { who: Who::Pod(pod.clone()), member: None });
        };
        // Without the host's PIDs the agent sees no pod but its own.
        let has_ended = self.live_pods.len() > 1 && !self.live_pods.contains(uid);
        let group = Group::Pod(uid.clone());
        let member = self.roster.groups.get(&group).cloned();
        (!has_ended).then_some(Owner { who: Who::Group(group), member })
    }
}

/// In v1 some of a Slurm job's processes are in only some hierarchies, which must not count twice.
fn cgroups(all: &[(u32, &Process)]) -> Cgroups {
    let each = all.iter().map(|(_, process)| &process.membership.places);
    let most = each.clone().map(Vec::len).max();
    each.filter(|places| Some(places.len()) == most).cloned().collect()
}

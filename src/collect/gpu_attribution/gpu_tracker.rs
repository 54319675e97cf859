//! One GPU from tick to tick: who holds it, the energy that it used, and how long it has been idle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::cgroup::Group;
use super::process_scan::{Owner, ProcessScan, Who};
use super::shares::GpuShare;
use crate::model::gpu::device::{Device, Instance, Process, State};
use crate::model::gpu::tenancy::{Alert, Holder, HolderKind, Tenancy, Usage};
use crate::model::snapshot;
use crate::state::gpu_sample::Current;
use crate::util::time::Time;

#[derive(Default)]
pub struct GpuTracker {
    processes: Option<Vec<Process>>,
    instances: Vec<Instance>,
    joules: Option<f64>,
    /// On both clocks, since the wall's may jump.
    unused_since: BTreeMap<Owner, (Instant, Time)>,
}

impl GpuTracker {
    /// The GPU as holders are found on it. One that is silent keeps its processes while they live.
    pub fn recall(&mut self, device: &Device, census: &ProcessScan) -> Device {
        let mut device = device.clone();
        let readings = &mut device.readings;
        if device.state == State::Ok {
            self.instances.clone_from(&readings.mig_instances);
        } else {
            for instance in &mut self.instances {
                keep_living(&mut instance.processes, census);
                instance.activity = Default::default();
            }
            readings.mig_instances.clone_from(&self.instances);
        }
        if readings.processes.is_none() {
            keep_living(&mut self.processes, census);
            readings.processes.clone_from(&self.processes);
        }
        self.processes.clone_from(&readings.processes);
        device
    }

    /// Since this was last asked.
    pub fn joules(&mut self, device: &Device) -> Option<f64> {
        let total = device.totals.energy_joules?;
        Some((total - self.joules.replace(total).unwrap_or(0.0)).max(0.0))
    }

    /// Since when each holder has left all that it holds unused, if that is `after` seconds or more.
    pub fn idle(
        &mut self,
        device: &Device,
        stakes: &BTreeMap<Owner, GpuShare>,
        now: (Instant, Time),
        after: f64,
    ) -> BTreeMap<Owner, Time> {
        let unused = stakes.iter().filter(|(_, it)| device.state == State::Ok && !it.may_be_used);
        let since = |owner: &Owner| {
            // A holder's job may become known while it idles.
            let known = self.unused_since.iter().find(|(other, _)| {
                other.who == owner.who && (other.member.is_none() || other.member == owner.member)
            });
            known.map_or(now, |(_, since)| *since)
        };
        self.unused_since = unused.map(|(owner, _)| (owner.clone(), since(owner))).collect();
        let all = self.unused_since.iter();
        let long = all.filter(|(_, (since, _))| (now.0 - *since).as_secs_f64() >= after);
        long.map(|(owner, (_, since))| (owner.clone(), *since)).collect()
    }
}

fn keep_living(processes: &mut Option<Vec<Process>>, census: &ProcessScan) {
    if let Some(processes) = processes {
        processes.retain(|process| census.processes.all.contains_key(&process.pid));
    }
}

pub fn holder(
    owner: &Owner,
    stake: &GpuShare,
    job: Option<&Current>,
    census: &ProcessScan,
) -> Holder {
    let member = owner.member.as_deref();
    let (mut pod, mut pod_uid) = (None, None);
    let (kind, name) = match &owner.who {
        Who::Group(group @ Group::Pod(uid)) => {
            pod = census.roster.groups.get(group).and_then(|member| member.pod.as_ref());
            pod_uid = Some(uid.clone());
            (HolderKind::Pod, None)
        }
        Who::Pod(name) => {
            pod = Some(name);
            (HolderKind::Pod, None)
        }
        Who::Group(Group::Slurm(id)) => (HolderKind::Slurm, Some(id.to_string())),
        Who::Group(Group::Sluid(id)) => (HolderKind::Slurm, Some(id.clone())),
        Who::Group(Group::Container(id)) => (HolderKind::Container, Some(id.clone())),
        Who::Group(Group::Unit(name)) => (HolderKind::Unit, Some(name.clone())),
        Who::Writers | Who::Process(_) => {
            let process = stake.pids.iter().find_map(|pid| census.processes.all.get(pid));
            (HolderKind::Process, process.map(|process| process.command.clone()))
        }
        Who::Unseen => (HolderKind::Unknown, None),
    };
    Holder {
        kind,
        name: name.or(pod.map(|pod| pod.name.clone())),
        namespace: pod.map(|pod| pod.namespace.clone()).or_else(|| member?.key.namespace.clone()),
        pod_uid,
        labels: member.map(|member| member.labels.clone()).unwrap_or_default(),
        job: job.map(|job| job.id.clone()),
        job_name: job.map(|job| job.name.clone()),
        share: stake.share,
        pids: stake.pids.clone(),
        mig_instances: stake.instances.clone(),
    }
}

pub fn idle_alert(holder: &Holder, since: Time, now: Time) -> Alert {
    let name = holder.name.as_ref().or(holder.pod_uid.as_ref());
    let who = match (holder.kind, name, &holder.namespace) {
        (HolderKind::Pod, Some(name), Some(namespace)) => format!("pod {namespace}/{name}"),
        (HolderKind::Slurm, Some(id), _) => format!("Slurm job {id}"),
        (kind, Some(name), _) => format!("{} {name}", kind.name()),
        (_, None, _) => "a process that the agent cannot see".to_owned(),
    };
    let what = if holder.mig_instances.is_empty() { "it" } else { "a MIG instance" };
    let sign = if holder.pids.is_empty() { "with no process" } else { "at 1% utilization or less" };
    let time = jiff::SignedDuration::from_secs((now - since).max(0.0) as i64);
    Alert {
        name: Alert::IDLE.to_owned(),
        since: snapshot::Timestamp(since),
        evidence: format!("{who} has held {what} for {time:#} {sign}"),
    }
}

pub fn tenancy(device: &Device, holders: Vec<Holder>, alerts: Vec<Alert>) -> Tenancy {
    let jobs: BTreeSet<_> = holders.iter().filter_map(|holder| holder.job.clone()).collect();
    let usage = match (device.state, holders.is_empty()) {
        (State::Ok, true) => Usage::Free,
        (State::Ok, false) => Usage::Held,
        _ => Usage::Unavailable,
    };
    let (jobs, shared) = (jobs.into_iter().collect(), holders.len() > 1);
    Tenancy { jobs, shared, usage: Some(usage), holders, alerts }
}

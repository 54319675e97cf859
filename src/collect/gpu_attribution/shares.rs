//! Divides one GPU among those who have a process on it or were given it.

use std::collections::BTreeMap;

use super::cgroup::Group;
use super::kubelet::Allocation;
use super::process_scan::{Owner, ProcessScan, Who};
use crate::model::gpu::device::{Device, Instance, Process};

/// Their pods are given GPUs only to keep them for others' fractions.
const RESERVING_NAMESPACES: [&str; 2] = ["kai-resource-reservation", "runai-reservation"];
/// The kernel cuts `nvidia-cuda-mps-server` to this.
const MPS_SERVER: &str = "nvidia-cuda-mps";
const UNUSED: f64 = 0.01;

/// What one owner has of one GPU.
#[derive(Default)]
pub struct GpuShare {
    pub share: f64,
    pub pids: Vec<u32>,
    pub instances: Vec<String>,
    /// Something of it is in use, or may be.
    pub may_be_used: bool,
}

type Claims = BTreeMap<Owner, Vec<u32>>;

pub fn divide(
    gpu: &Device,
    allocations: &[Allocation],
    by_slurm: &[&Owner],
    census: &ProcessScan,
) -> BTreeMap<Owner, GpuShare> {
    let (readings, mut stakes) = (&gpu.readings, BTreeMap::<Owner, GpuShare>::new());
    let mut parts: Vec<_> = readings.mig_instances.iter().map(Some).collect();
    if parts.is_empty() {
        parts.push(None);
    }
    let fraction = |part: Option<&Instance>| part.map_or(1.0, |it| fraction(gpu, it));
    let whole = parts.iter().map(|part| fraction(*part)).sum::<f64>().max(1.0);
    for part in parts {
        let processes = part.map_or(&readings.processes, |instance| &instance.processes);
        let mut claims = running(processes.as_deref().unwrap_or_default(), census);
        let given = allocations.iter().filter(|each| each.device.covers(gpu, part));
        add_allocations(&mut claims, &given.collect::<Vec<_>>(), census);
        // A job can write its own environment, so that takes nothing from anyone else.
        if claims.keys().all(|owner| owner.who == Who::Unseen) && !by_slurm.is_empty() {
            claims = by_slurm.iter().map(|owner| ((*owner).clone(), Vec::new())).collect();
        }
        let share = fraction(part) / whole / claims.len() as f64;
        for (owner, pids) in claims {
            let stake = stakes.entry(owner).or_default();
            stake.share += share;
            stake.pids.extend(pids);
            stake.instances.extend(part.map(|instance| instance.uuid.clone()));
            stake.may_be_used |= !is_unused(gpu, part);
        }
    }
    stakes
}

fn running(processes: &[Process], census: &ProcessScan) -> Claims {
    let mut claims = Claims::new();
    for process in processes {
        claims.entry(census.owner_of(process.pid)).or_default().push(process.pid);
    }
    claims
}

fn add_allocations(claims: &mut Claims, given: &[&Allocation], census: &ProcessScan) {
    let is_server =
        |pid: &u32| census.processes.all.get(pid).is_some_and(|it| it.command == MPS_SERVER);
    let is_reserved = |each: &Allocation| RESERVING_NAMESPACES.contains(&&*each.pod.namespace);
    let is_in_use = !claims.is_empty();
    let given = given.iter().filter(|each| !(is_in_use && is_reserved(each)));
    let owners: Vec<_> = given.filter_map(|each| census.owner_named(&each.pod)).collect();
    // The server of MPS works for its clients.
    if !owners.is_empty() || claims.values().flatten().any(|pid| !is_server(pid)) {
        claims.retain(|_, pids| !pids.iter().all(is_server));
    }
    // A process of no known pod is most likely that of a pod that was given the GPU.
    let has_no_uid = owners.iter().any(|owner| matches!(owner.who, Who::Pod(_)));
    let is_nameless = |owner: &Owner| match owner.who {
        Who::Unseen => !owners.is_empty(),
        Who::Group(Group::Pod(_)) => has_no_uid && owner.member.is_none(),
        _ => false,
    };
    let nameless = claims.extract_if(.., |owner, _| is_nameless(owner));
    let nameless: Vec<_> = nameless.flat_map(|(_, pids)| pids).collect();
    for owner in &owners {
        // Its process may have been found with a log that its pod is not known for.
        let same = claims.keys().find(|other| other.who == owner.who).unwrap_or(owner).clone();
        claims.entry(same).or_default().extend(nameless.iter().filter(|_| owners.len() == 1));
    }
}

/// An instance's part of the GPU's compute slices, or else of its memory.
fn fraction(gpu: &Device, instance: &Instance) -> f64 {
    let model = gpu.model.as_deref().unwrap_or_default();
    let in_all = if model.contains("A30") || model.contains("RTX") { 4.0 } else { 7.0 };
    let of_memory = instance.memory_total_bytes.zip(gpu.readings.memory_total_bytes);
    let of_memory = of_memory.map(|(own, all)| own as f64 / all.max(1) as f64);
    let of_slices = instance.model.as_deref().and_then(slices).map(|own| own / in_all);
    of_slices.or(of_memory).unwrap_or(1.0 / in_all)
}

/// From a name that ends as in `MIG 3g.40gb`, or `MIG 1c.3g.40gb` for a part of that.
fn slices(model: &str) -> Option<f64> {
    let profile = model.rsplit_once("MIG ")?.1;
    profile.split_once('.')?.0.strip_suffix(['g', 'c'])?.parse::<u8>().ok().map(f64::from)
}

fn is_unused(gpu: &Device, instance: Option<&Instance>) -> bool {
    let is_low = |share: f64| share <= UNUSED;
    match instance {
        // Utilization covers only the last moment, and activity the whole interval.
        None => {
            gpu.readings.utilization.is_some_and(is_low)
                && gpu.readings.activity.sm.is_none_or(is_low)
        }
        Some(instance) => {
            instance.processes.as_ref().is_some_and(Vec::is_empty)
                || instance.activity.sm.is_some_and(is_low)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_tells_its_compute_slices() {
        for (model, want) in [
            ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", Some(3.0)),
            ("NVIDIA A100-SXM4-40GB MIG 1c.3g.20gb", Some(1.0)),
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb+me", Some(1.0)),
            ("NVIDIA H100 80GB HBM3", None),
        ] {
            assert_eq!(slices(model), want, "{model}");
        }
    }
}

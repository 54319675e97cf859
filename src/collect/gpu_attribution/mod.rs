//! Who holds each GPU, and what each replica of a training job uses.
//!
//! Each tick joins the GPUs' readings to a census of the processes. The census reads all of `/proc`,
//! so it is taken again only when something has changed, and otherwise seldom.

mod cgroup;
mod device_id;
mod gpu_tracker;
pub mod kubelet;
mod meter;
mod process_scan;
mod processes;
mod replica_index;
mod settings;
mod shares;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::model::gpu::device::Device;
use crate::model::job_key::JobKey;
use crate::model::node::replica::Replica;
use crate::output::metrics::holdings::Holdings;
use crate::platform::nvml::Gpus;
use crate::state::contain::contained;
use crate::state::gpu_sample::{Current, Held, Observation};
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::text::printable;
use crate::util::time::{self, Time};
use crate::util::worker::Worker;
use gpu_tracker::GpuTracker;
use kubelet::{Allocation, Kubelet};
use meter::Meter;
use process_scan::ProcessScan;
use replica_index::{Member, ReplicaIndex};
pub use settings::{Options, Settings};

const TICKS_PER_CENSUS: u32 = 6;
const MAX_REPLICAS: usize = 256;

/// Must be called on the runtime, which asks the kubelet for it.
pub fn start(
    settings: Settings,
    interval: Duration,
    registry: Arc<Registry>,
    gpus: Gpus,
) -> io::Result<(Worker, Arc<Mutex<Holdings>>)> {
    let holdings = Arc::new(Mutex::new(Holdings::of_node(registry.settings().node.clone())));
    let (socket, runtime) = (settings.kubelet_socket.clone(), tokio::runtime::Handle::current());
    let mut holders = Holders {
        // Every second tick, however the ticks jitter.
        kubelet: Kubelet::new(socket, interval * 3 / 2, runtime),
        census: ProcessScan::new(settings.proc_root.clone()),
        node_cores: meter::cores_of_node(&settings.proc_root),
        holdings: holdings.clone(),
        last_tick: Instant::now(),
        census_age: 0,
        census_rests_on: Default::default(),
        tenants: BTreeMap::new(),
        meters: BTreeMap::new(),
        settings,
        interval,
        registry,
        gpus,
    };
    let worker = Worker::start("holders", move |stop| {
        // The first tick need not wait for a long interval, only for the first readings.
        thread::park_timeout(interval.min(Duration::from_secs(1)));
        while !stop.is_asked() {
            holders.tick();
            let rest = interval.saturating_sub(holders.last_tick.elapsed());
            thread::park_timeout(rest.max(interval / 2));
        }
    })?;
    Ok((worker, holdings))
}

struct Holders {
    settings: Settings,
    interval: Duration,
    registry: Arc<Registry>,
    gpus: Gpus,
    holdings: Arc<Mutex<Holdings>>,
    kubelet: Kubelet,
    census: ProcessScan,
    /// In ticks.
    census_age: u32,
    /// The GPUs' processes and allocations when it was taken.
    census_rests_on: (BTreeSet<u32>, Vec<Allocation>),
    node_cores: Option<f64>,
    last_tick: Instant,
    /// By `Device::id`.
    tenants: BTreeMap<String, GpuTracker>,
    meters: BTreeMap<Arc<Member>, Meter>,
}

/// What one tick has found so far.
struct Tick {
    now: Instant,
    at: Time,
    seconds: f64,
    allocations: Vec<Allocation>,
    has_mig: bool,
    held: BTreeMap<JobKey, Vec<Held>>,
    gpus_of: BTreeMap<Arc<Member>, BTreeSet<String>>,
    jobs: BTreeMap<JobKey, Option<Current>>,
}

impl Tick {
    fn job(&mut self, registry: &Registry, key: &JobKey) -> Option<&Current> {
        let ask = || contained(key, || registry.current_job(key));
        self.jobs.entry(key.clone()).or_insert_with(ask).as_ref()
    }
}

impl Holders {
    fn tick(&mut self) {
        let (now, mut devices) = (Instant::now(), self.gpus.now());
        let mut tick = Tick {
            now,
            at: time::now(),
            seconds: (now - std::mem::replace(&mut self.last_tick, now)).as_secs_f64(),
            allocations: if devices.is_empty() {
                Vec::new()
            } else {
                self.kubelet.allocations(now)
            },
            has_mig: devices.iter().any(|device| !device.readings.mig_instances.is_empty()),
            held: BTreeMap::new(),
            gpus_of: BTreeMap::new(),
            jobs: BTreeMap::new(),
        };
        self.update_census(&devices, &tick);
        self.tenants.retain(|id, _| devices.iter().any(|device| device.id() == *id));
        let joules: Vec<_> = devices.iter_mut().map(|it| self.attribute(it, &mut tick)).collect();
        let replicas = self.replicas(&mut tick);
        {
            // At one stroke, so that no export sees only some GPUs' seconds.
            let mut holdings = lock(&self.holdings);
            for (device, joules) in devices.iter().zip(joules) {
                holdings.spend(&device.tenancy, tick.seconds, joules);
            }
            holdings.publish(tick.at, devices, replicas);
        }
        self.registry.record_gpu_observation(&Observation {
            at: tick.at,
            interval: self.interval.as_secs_f64(),
            held: tick.held,
            faults: self.gpus.faults(),
        });
    }

    fn update_census(&mut self, devices: &[Device], tick: &Tick) {
        let roster = ReplicaIndex::of(&self.registry, !devices.is_empty());
        if devices.is_empty() && roster.training.is_empty() {
            self.census = ProcessScan::new(self.settings.proc_root.clone());
            return;
        }
        let lists = devices.iter().flat_map(|device| {
            let of_instances = device.readings.mig_instances.iter().map(|it| &it.processes);
            of_instances.chain([&device.readings.processes])
        });
        let pids: BTreeSet<_> = lists.flatten().flatten().map(|process| process.pid).collect();
        let (known_pids, known_allocations) = &self.census_rests_on;
        self.census_age += 1;
        if self.census_age >= TICKS_PER_CENSUS
            || self.census.processes.all.is_empty()
            || roster != self.census.roster
            || tick.allocations != *known_allocations
            || pids != *known_pids
            || pids.iter().any(|pid| self.census.processes.is_reused(*pid))
        {
            self.census.take(roster, tick.now);
            (self.census_age, self.census_rests_on) = (0, (pids, tick.allocations.clone()));
        }
    }

    /// Fills in the GPU's tenancy, and gives the energy that it used since the last tick.
    fn attribute(&mut self, device: &mut Device, tick: &mut Tick) -> Option<f64> {
        let (tenants, census) = (self.tenants.entry(device.id()).or_default(), &self.census);
        // Under MIG, Slurm numbers instances and not GPUs.
        let by_slurm = census.slurm_gpus.iter().filter(|it| it.0 == device.index && !tick.has_mig);
        let by_slurm: Vec<_> = by_slurm.map(|(_, owner)| owner).collect();
        let recalled = tenants.recall(device, census);
        let stakes = shares::divide(&recalled, &tick.allocations, &by_slurm, census);
        let idle = tenants.idle(device, &stakes, (tick.now, tick.at), self.settings.idle_after);
        let (joules, mut holders, mut alerts) = (tenants.joules(device), Vec::new(), Vec::new());
        for (owner, stake) in &stakes {
            let job =
                owner.member.as_ref().and_then(|member| tick.job(&self.registry, &member.key));
            let holder = gpu_tracker::holder(owner, stake, job, census);
            let idle_since = idle.get(owner).copied();
            alerts.extend(idle_since.map(|since| gpu_tracker::idle_alert(&holder, since, tick.at)));
            holders.push(holder);
            let Some(member) = &owner.member else { continue };
            tick.gpus_of.entry(member.clone()).or_default().insert(device.id());
            tick.held.entry(member.key.clone()).or_default().push(Held {
                uuid: device.id(),
                model: device.model.clone(),
                unit: member.unit.clone(),
                share: stake.share,
                is_shared: stakes.len() > 1,
                joules: joules.map(|joules| joules * stake.share),
                idle_since,
                readings: device.readings.clone(),
            });
        }
        device.tenancy = gpu_tracker::tenancy(device, holders, alerts);
        joules
    }

    fn replicas(&mut self, tick: &mut Tick) -> Vec<Replica> {
        let running = &self.census.running;
        self.meters.retain(|member, _| running.contains_key(member));
        let members: BTreeSet<_> = running.keys().chain(tick.gpus_of.keys()).cloned().collect();
        let replica = |member: Arc<Member>| {
            let job = tick.job(&self.registry, &member.key)?.clone();
            let load = running.get(&member).map(|cgroups| {
                let meter = self.meters.entry(member.clone()).or_default();
                meter.read(&self.settings.cgroup_root, cgroups, self.node_cores, Instant::now())
            });
            Some(Replica {
                job: job.id,
                job_name: job.name,
                namespace: job.namespace,
                unit: printable(member.unit.as_bytes()),
                pod: member.pod.as_ref().map(|pod| pod.name.clone()),
                role: member.role.clone(),
                place: member.place.clone(),
                gpus: tick.gpus_of.get(&member).into_iter().flatten().cloned().collect(),
                load: load.unwrap_or_default(),
            })
        };
        members.into_iter().filter_map(replica).take(MAX_REPLICAS).collect()
    }
}

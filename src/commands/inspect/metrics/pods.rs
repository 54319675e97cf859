//! Merges the usage histories of several agents into one series for each pod and device of a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::commands::inspect::gpus::GpusResponse;
use crate::model::node::Node;
use crate::model::origin::PodPlace;
use crate::model::snapshot::{Job, Timestamp};
use crate::util::time;

/// What one agent answers.
pub struct NodeHistory {
    pub usage: HistoryResponse,
    /// Needed for the size of each GPU's memory.
    pub inventory: GpusResponse,
}

/// The body of `/api/v1/history`.
#[derive(Deserialize)]
pub struct HistoryResponse {
    gpus: Vec<HistoryEntry>,
    replicas: Vec<HistoryEntry>,
}

/// The history of a GPU or of a replica. Each fills only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HistoryEntry {
    uuid: String,
    index: u32,
    job: String,
    namespace: Option<String>,
    pod: Option<String>,
    replica: Option<String>,
    place: Option<PodPlace>,
    gpus: Vec<String>,
    memory_limit_bytes: Option<f64>,
    times: Vec<Timestamp>,
    #[serde(alias = "cpuUtilization")]
    utilization: Vec<Option<f64>>,
    #[serde(alias = "memoryUsedBytes")]
    memory_bytes: Vec<Option<f64>>,
}

/// The usage at one position in a job, such as worker 3. If a pod replaced another at that
/// position, its samples follow those of the earlier pod.
#[derive(Default, Serialize)]
pub struct PodUsage {
    pub group: Option<String>,
    pub replica: u32,
    /// The pod's index within its replica, which flags and output call `job`.
    #[serde(rename = "job")]
    pub index: u32,
    /// The name of the latest pod at this position.
    pub pod: Option<String>,
    /// The node of the latest pod.
    pub node: Option<String>,
    /// The CPU, and then each GPU.
    pub devices: Vec<DeviceUsage>,
    /// The row label in a chart, which `chart::assign_labels` sets.
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceUsage {
    /// The GPU's index on its node, or `None` for the CPU.
    pub gpu: Option<u32>,
    pub memory_limit_bytes: Option<f64>,
    #[serde(rename = "readings")]
    pub samples: Vec<UsageSample>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageSample {
    pub timestamp: Timestamp,
    /// Measured by the clock of the sample's agent, so that nodes whose clocks differ still line
    /// up.
    #[serde(skip)]
    pub age_secs: f64,
    pub utilization: Option<f64>,
    pub memory_bytes: Option<f64>,
}

impl DeviceUsage {
    pub fn name(&self) -> String {
        self.gpu.map_or("cpu".to_owned(), |index| format!("gpu={index}"))
    }
}

impl HistoryEntry {
    fn samples(&self, now: f64) -> impl Iterator<Item = UsageSample> {
        self.times.iter().enumerate().map(move |(index, at)| UsageSample {
            timestamp: *at,
            age_secs: now - at.0,
            utilization: self.utilization.get(index).copied().flatten(),
            memory_bytes: self.memory_bytes.get(index).copied().flatten(),
        })
    }

    fn belongs_to(&self, job: &Job) -> bool {
        self.job == job.id && (self.namespace.is_none() || self.namespace == job.namespace)
    }
}

/// The usage of one pod, before it is joined to the pods that it replaced.
struct PodLifetime<'a> {
    first_sample_age_secs: f64,
    last_sample_age_secs: f64,
    node: &'a Node,
    history: &'a HistoryEntry,
    devices: Vec<DeviceUsage>,
}

/// Returns the usage at each position in `job`, ordered by group, replica and index.
pub fn for_job(job: &Job, nodes: &[(Node, NodeHistory)]) -> Vec<PodUsage> {
    // By group, replica and index. The number is the age of the position's last sample, in seconds.
    let mut positions: BTreeMap<(Option<String>, u32, u32), (f64, PodUsage)> = BTreeMap::new();
    for lifetime in lifetimes_oldest_first(job, nodes) {
        let history = lifetime.history;
        let place = history
            .place
            .clone()
            .unwrap_or_else(|| parse_place(history.replica.as_deref().unwrap_or_default()));
        let group = place.role;
        let replica = place.replica.unwrap_or(0);
        // A pod without an index takes the first position that was vacant when it started.
        let was_vacant = |index: &u32| {
            let previous = positions.get(&(group.clone(), replica, *index));
            previous.is_none_or(|(last_age, _)| *last_age > lifetime.first_sample_age_secs)
        };
        let index = place.index.or_else(|| (0..).find(was_vacant)).unwrap_or(0);
        let (last_age, usage) = positions.entry((group.clone(), replica, index)).or_default();
        *last_age = lifetime.last_sample_age_secs;
        *usage = PodUsage {
            group,
            replica,
            index,
            pod: history.pod.clone(),
            node: lifetime.node.name.clone(),
            devices: join_devices(std::mem::take(&mut usage.devices), lifetime.devices),
            label: String::new(),
        };
    }
    positions.into_values().map(|(_, usage)| usage).collect()
}

fn lifetimes_oldest_first<'a>(job: &Job, nodes: &'a [(Node, NodeHistory)]) -> Vec<PodLifetime<'a>> {
    let mut lifetimes = Vec::new();
    for (node, NodeHistory { usage, inventory }) in nodes {
        let now = node.now.map_or_else(time::now, |at| at.0);
        for replica in usage.replicas.iter().filter(|replica| replica.belongs_to(job)) {
            let Some((first, last)) = replica.times.first().zip(replica.times.last()) else {
                continue;
            };
            let mut devices = vec![DeviceUsage {
                gpu: None,
                memory_limit_bytes: replica.memory_limit_bytes,
                samples: replica.samples(now).collect(),
            }];
            for gpu in usage.gpus.iter().filter(|gpu| replica.gpus.contains(&gpu.uuid)) {
                let device = inventory.gpus.iter().find(|device| device.id() == gpu.uuid);
                let total_bytes = device.and_then(|device| device.readings.memory_total_bytes);
                // Before and after this pod, the GPU's samples are another pod's.
                let is_during =
                    |sample: &UsageSample| (first.0..=last.0).contains(&sample.timestamp.0);
                devices.push(DeviceUsage {
                    gpu: Some(gpu.index),
                    memory_limit_bytes: total_bytes.map(|bytes| bytes as f64),
                    samples: gpu.samples(now).filter(is_during).collect(),
                });
            }
            lifetimes.push(PodLifetime {
                first_sample_age_secs: now - first.0,
                last_sample_age_secs: now - last.0,
                node,
                history: replica,
                devices,
            });
        }
    }
    lifetimes.sort_by(|a, b| {
        let by_start = b.first_sample_age_secs.total_cmp(&a.first_sample_age_secs);
        by_start.then_with(|| a.history.pod.cmp(&b.history.pod))
    });
    lifetimes
}

/// Puts the samples of a replaced pod before those of its successor. Devices are paired by their
/// order, so the new pod's first GPU continues the old pod's first GPU.
fn join_devices(earlier: Vec<DeviceUsage>, mut later: Vec<DeviceUsage>) -> Vec<DeviceUsage> {
    for (index, earlier) in earlier.into_iter().enumerate() {
        match later.get_mut(index) {
            Some(device) => _ = device.samples.splice(..0, earlier.samples),
            None => later.push(earlier),
        }
    }
    later
}

/// Parses a pod's position from the end of its name: `3`, `worker-3` or `worker-1-3`.
fn parse_place(name_suffix: &str) -> PodPlace {
    let mut parts: Vec<&str> = name_suffix.split('-').filter(|part| !part.is_empty()).collect();
    let mut pop_number = || parts.pop_if(|last| last.parse::<u32>().is_ok())?.parse().ok();
    let index = pop_number();
    let replica = pop_number();
    PodPlace { role: (!parts.is_empty()).then(|| parts.join("-")), replica, index }
}

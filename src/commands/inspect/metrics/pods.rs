//! Gathers one job's pods from the histories of several agents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::commands::inspect::gpus::Inventory;
use crate::model::node::Node;
use crate::model::origin::Place;
use crate::model::snapshot::{Job, Timestamp};
use crate::util::time;

#[derive(Deserialize)]
pub struct History {
    gpus: Vec<Series>,
    replicas: Vec<Series>,
}

/// A GPU's or a replica's, as `/api/v1/history` gives it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    uuid: String,
    index: u32,
    job: String,
    namespace: Option<String>,
    pod: Option<String>,
    replica: Option<String>,
    place: Option<Place>,
    gpus: Vec<String>,
    memory_limit_bytes: Option<f64>,
    times: Vec<Timestamp>,
    #[serde(alias = "cpuUtilization")]
    utilization: Vec<Option<f64>>,
    #[serde(alias = "memoryUsedBytes")]
    memory_bytes: Vec<Option<f64>>,
}

/// One place in the job. A pod that has taken the place of another goes on in its lines.
#[derive(Default, Serialize)]
pub struct Pod {
    pub group: Option<String>,
    pub replica: u32,
    pub job: u32,
    /// Those of the latest.
    pub pod: Option<String>,
    pub node: Option<String>,
    /// The CPU, and then each GPU.
    pub devices: Vec<Line>,
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// Its index on the node. The CPU has none.
    pub gpu: Option<u32>,
    pub memory_limit_bytes: Option<f64>,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    pub timestamp: Timestamp,
    /// By its own agent's clock, so that nodes whose clocks differ still line up.
    #[serde(skip)]
    pub age: f64,
    pub utilization: Option<f64>,
    pub memory_bytes: Option<f64>,
}

impl Line {
    pub fn name(&self) -> String {
        self.gpu.map_or("cpu".to_owned(), |index| format!("gpu={index}"))
    }
}

impl Series {
    fn readings(&self, now: f64) -> impl Iterator<Item = Reading> {
        self.times.iter().enumerate().map(move |(index, at)| Reading {
            timestamp: *at,
            age: now - at.0,
            utilization: self.utilization.get(index).copied().flatten(),
            memory_bytes: self.memory_bytes.get(index).copied().flatten(),
        })
    }
}

pub fn of(job: &Job, answers: &[(Node, (History, Inventory))]) -> Vec<Pod> {
    let is_own = |own: &&Series| {
        own.job == job.id
            && own.namespace.as_ref().is_none_or(|own| Some(own) == job.namespace.as_ref())
    };
    let mut found = Vec::new();
    for (node, (history, inventory)) in answers {
        let now = node.now.map_or_else(time::now, |at| at.0);
        for replica in history.replicas.iter().filter(is_own) {
            let Some((first, last)) = replica.times.first().zip(replica.times.last()) else {
                continue;
            };
            let readings = replica.readings(now).collect();
            let mut lines =
                vec![Line { gpu: None, memory_limit_bytes: replica.memory_limit_bytes, readings }];
            for gpu in history.gpus.iter().filter(|gpu| replica.gpus.contains(&gpu.uuid)) {
                let device = inventory.gpus.iter().find(|device| device.id() == gpu.uuid);
                let size = device.and_then(|device| device.readings.memory_total_bytes);
                // Before and after, the GPU was another's.
                let readings =
                    gpu.readings(now).filter(|own| (first.0..=last.0).contains(&own.timestamp.0));
                lines.push(Line {
                    gpu: Some(gpu.index),
                    memory_limit_bytes: size.map(|bytes| bytes as f64),
                    readings: readings.collect(),
                });
            }
            found.push((now - first.0, now - last.0, node, replica, lines));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.3.pod.cmp(&b.3.pod)));

    // Each with how long ago its latest pod was last seen.
    let mut places: BTreeMap<(Option<String>, u32, u32), (f64, Pod)> = BTreeMap::new();
    for (began, ended, node, series, lines) in found {
        let place = series
            .place
            .clone()
            .unwrap_or_else(|| place_in(series.replica.as_deref().unwrap_or_default()));
        let (group, replica) = (place.role, place.replica.unwrap_or(0));
        // One with no index takes the first place that was empty when it began.
        let is_empty = |index: &u32| {
            places.get(&(group.clone(), replica, *index)).is_none_or(|(left, _)| *left > began)
        };
        let job = place.index.or_else(|| (0..).find(is_empty)).unwrap_or(0);
        let (left, pod) = places.entry((group.clone(), replica, job)).or_default();
        let devices = carry_on(std::mem::take(&mut pod.devices), lines);
        *left = ended;
        *pod = Pod {
            group,
            replica,
            job,
            pod: series.pod.clone(),
            node: node.name.clone(),
            devices,
            label: String::new(),
        };
    }
    places.into_values().map(|(_, pod)| pod).collect()
}

/// The new pod's first GPU goes on from the old one's first, and so on.
fn carry_on(old: Vec<Line>, mut new: Vec<Line>) -> Vec<Line> {
    for (index, old) in old.into_iter().enumerate() {
        match new.get_mut(index) {
            Some(line) => _ = line.readings.splice(..0, old.readings),
            None => new.push(old),
        }
    }
    new
}

/// From the end of a pod's name: `3`, `worker-3` or `worker-1-3`.
fn place_in(ending: &str) -> Place {
    let mut parts: Vec<&str> = ending.split('-').filter(|part| !part.is_empty()).collect();
    let mut number = || parts.pop_if(|last| last.parse::<u32>().is_ok())?.parse().ok();
    let (index, replica) = (number(), number());
    Place { role: (!parts.is_empty()).then(|| parts.join("-")), replica, index }
}

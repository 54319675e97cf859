//! One agent and its node, as `/api/v1/node` shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Feed;
use crate::gpu::Usage;
use crate::snapshot::Instant;
use crate::time;

/// The labels that name a node's pool. The first that it has counts.
const POOLS: [&str; 6] = [
    "pool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub name: Option<String>,
    pub version: String,
    /// When the agent started, and what time it is, both by its own clock.
    pub since: Option<Instant>,
    pub now: Option<Instant>,
    pub pool: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub gpus: usize,
    pub free_gpus: usize,
    pub unavailable_gpus: usize,
    pub gpu_models: Vec<String>,
    /// Those that run, and whose logs the agent follows.
    pub containers: usize,
    /// Those that have not finished.
    pub jobs: Vec<Resident>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resident {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl Node {
    /// Those that it has already stay.
    pub fn add_labels(&mut self, labels: BTreeMap<String, String>) {
        self.labels = labels.into_iter().chain(std::mem::take(&mut self.labels)).collect();
        self.pool = POOLS.iter().find_map(|key| self.labels.get(*key).cloned());
    }
}

impl Feed {
    pub async fn node(&self) -> Node {
        let snapshot = self.snapshot().await;
        let ((name, containers), gpus) = (self.jobs.host(), self.hardware.inventory().gpus);
        let count = |usage| gpus.iter().filter(|gpu| gpu.tenancy.usage == Some(usage)).count();
        let mut gpu_models: Vec<String> = gpus.iter().filter_map(|gpu| gpu.model.clone()).collect();
        gpu_models.sort();
        gpu_models.dedup();
        let jobs = snapshot.jobs.iter().filter(|job| !job.has_finished()).map(|job| Resident {
            id: job.id.clone(),
            name: job.name.clone(),
            namespace: job.namespace.clone(),
        });
        let mut node = Node {
            name,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            since: Some(Instant(self.health.started())),
            now: Some(Instant(time::now())),
            gpus: gpus.len(),
            free_gpus: count(Usage::Free),
            unavailable_gpus: count(Usage::Unavailable),
            gpu_models,
            containers,
            jobs: jobs.collect(),
            ..Node::default()
        };
        node.add_labels(self.tags.clone());
        node
    }
}

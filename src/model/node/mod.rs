//! One agent and its node, as `/api/v1/node` shows them.

pub mod history;
pub mod replica;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::snapshot::Timestamp;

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
    pub since: Option<Timestamp>,
    pub now: Option<Timestamp>,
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

//! What passes between those who know the GPUs and those who know the jobs.

use std::collections::BTreeMap;

use crate::model::gpu::device::Readings;
use crate::model::gpu::fault::Fault;
use crate::model::job_key::JobKey;
use crate::model::snapshot::Job;
use crate::util::time::Time;

/// Who held what at one sampling of the node's GPUs.
pub struct Observation {
    pub at: Time,
    /// Seconds from one to the next.
    pub interval: f64,
    pub held: BTreeMap<JobKey, Vec<Held>>,
    /// All that are remembered, oldest first.
    pub faults: Vec<Fault>,
}

/// One GPU, or a part of one, as one replica holds it.
#[derive(Clone)]
pub struct Held {
    /// Of the whole GPU.
    pub uuid: String,
    pub model: Option<String>,
    /// `Origin::unit` of the replica.
    pub unit: String,
    /// Of the whole GPU, from 0 to 1. The shares of one GPU never add up to more.
    pub share: f64,
    /// Another holder has a part of the GPU too.
    pub is_shared: bool,
    /// This replica's part of what the GPU used since the observation before.
    pub joules: Option<f64>,
    /// Set once it has been held and unused for long enough to raise `idle_gpu`.
    pub idle_since: Option<Time>,
    /// Of the whole GPU.
    pub readings: Readings,
}

/// The latest job of a workload.
#[derive(Clone)]
pub struct Current {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl Current {
    pub fn of(job: &Job) -> Self {
        Self { id: job.id.clone(), name: job.name.clone(), namespace: job.namespace.clone() }
    }
}

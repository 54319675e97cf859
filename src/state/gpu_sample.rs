//! The data that passes between `collect::gpu_attribution`, which knows who holds each GPU, and the
//! workloads, which know the jobs.

use std::collections::BTreeMap;

use crate::model::gpu::device::Readings;
use crate::model::gpu::fault::Fault;
use crate::model::job_key::JobKey;
use crate::model::snapshot::Job;
use crate::util::time::Time;

/// Which workloads held which GPUs, at one sampling of the node's GPUs.
pub struct GpuObservation {
    pub at: Time,
    /// The seconds between two samplings.
    pub interval: f64,
    pub held: BTreeMap<JobKey, Vec<HeldGpu>>,
    /// All GPU faults that the node still remembers, oldest first. Most were in earlier
    /// observations too.
    pub faults: Vec<Fault>,
}

/// One GPU, or a part of one, that one replica holds.
#[derive(Clone)]
pub struct HeldGpu {
    /// The UUID of the whole GPU, even if the replica holds only a part.
    pub uuid: String,
    pub model: Option<String>,
    /// The replica's `Origin::unit`.
    pub unit: String,
    /// The replica's fraction of the whole GPU. The shares of one GPU add up to at most 1.
    pub share: f64,
    /// Something else holds a part of the GPU too.
    pub is_shared: bool,
    /// The replica's part of the energy that the GPU has used since the previous observation.
    pub joules: Option<f64>,
    /// When the GPU fell idle. Only set once it has been idle for long enough to raise `idle_gpu`.
    pub idle_since: Option<Time>,
    /// The readings of the whole GPU.
    pub readings: Readings,
}

impl HeldGpu {
    /// Whether the replica has all of the GPU, and not a share or a MIG instance.
    pub fn is_whole(&self) -> bool {
        self.share == 1.0 && !self.is_shared && self.readings.mig_instances.is_empty()
    }
}

/// Identifies a workload's latest job, for labelling the GPUs that it holds.
#[derive(Clone)]
pub struct CurrentJob {
    pub id: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl CurrentJob {
    pub fn from_job(job: &Job) -> Self {
        Self { id: job.id.clone(), name: job.name.clone(), namespace: job.namespace.clone() }
    }
}

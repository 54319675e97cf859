//! A training replica that runs on this node, and its use of CPU and memory.

/// One running pod or process of a training job.
#[derive(Clone, Default)]
pub struct Replica {
    /// The job's id.
    pub job: String,
    pub job_name: String,
    pub namespace: Option<String>,
    /// Identifies the replica within its job; the same as `Origin::unit` of its logs.
    pub unit: String,
    pub pod: Option<String>,
    /// The replica's name within the job, such as `worker-3`.
    pub role: Option<String>,
    /// The replica's role and index as separate fields, if the Kubernetes API gives them.
    pub place: Option<crate::model::origin::PodPlace>,
    /// The `Device::id` of each GPU that the replica holds.
    pub gpus: Vec<String>,
    pub load: ReplicaLoad,
}

/// A replica's use of CPU and memory, from its cgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReplicaLoad {
    pub cpu_cores: Option<f64>,
    /// The CPU quota, or the number of cores that the replica may run on if that is lower or there
    /// is no quota.
    pub cpu_limit_cores: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub memory_limit_bytes: Option<f64>,
}

impl ReplicaLoad {
    pub fn cpu_utilization(self) -> Option<f64> {
        Some((self.cpu_cores? / self.cpu_limit_cores.filter(|cores| *cores > 0.0)?).min(1.0))
    }
}

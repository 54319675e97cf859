/// A running part of a training job.
#[derive(Clone, Default)]
pub struct Replica {
    pub job: String,
    pub job_name: String,
    pub namespace: Option<String>,
    pub unit: String,
    pub pod: Option<String>,
    /// Its place in the job, as in `worker-3`.
    pub role: Option<String>,
    /// The same in its parts, where the Kubernetes API gives them.
    pub place: Option<crate::model::origin::Place>,
    pub gpus: Vec<String>,
    pub load: Load,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub cpu_cores: Option<f64>,
    /// Its quota, or else the cores that it may run on.
    pub cpu_limit_cores: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub memory_limit_bytes: Option<f64>,
}

impl Load {
    pub fn cpu_utilization(self) -> Option<f64> {
        Some((self.cpu_cores? / self.cpu_limit_cores.filter(|cores| *cores > 0.0)?).min(1.0))
    }
}

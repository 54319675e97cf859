//! Whose a GPU is, as `/api/v1/gpus` shows it. The sampler leaves all of it empty.

use serde::{Deserialize, Serialize};

use crate::model::snapshot::Timestamp;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    /// The ids of the holders' jobs.
    pub jobs: Vec<String>,
    pub holders: Vec<Holder>,
    pub shared: bool,
    /// Unknown until holders have been looked for.
    pub usage: Option<Usage>,
    pub alerts: Vec<Alert>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    Held,
    Free,
    Unavailable,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub kind: HolderKind,
    /// A pod's or unit's name, a container's or Slurm job's id, or a process's command.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub pod_uid: Option<String>,
    /// Those of its pod that the operator has chosen.
    pub labels: std::collections::BTreeMap<String, String>,
    pub job: Option<String>,
    pub job_name: Option<String>,
    /// Of the whole GPU.
    pub share: f64,
    pub pids: Vec<u32>,
    /// The UUIDs of the MIG instances that make up its share.
    pub mig_instances: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    Pod,
    Container,
    Slurm,
    Unit,
    Process,
    /// Processes that the agent cannot see.
    #[default]
    Unknown,
}

impl HolderKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pod => "pod",
            Self::Container => "container",
            Self::Slurm => "slurm",
            Self::Unit => "unit",
            Self::Process => "process",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Alert {
    pub name: String,
    pub since: Timestamp,
    pub evidence: String,
}

impl Alert {
    pub const IDLE: &str = "idle_gpu";
}

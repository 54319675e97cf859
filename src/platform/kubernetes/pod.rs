//! The few fields of a pod that goodput reads. Field names mirror the Kubernetes API's JSON.

use kube::core::{ApiResource, Object};
use serde::Deserialize;

use super::gpu_limits::{self, ClaimedGpus, Quantities};
use super::pod_gpus::{self, GpuRequest};
use super::{ApiTime, to_time};
use crate::util::time::Time;

pub type Pod = Object<PodSpec, PodStatus>;

pub fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    pub host_network: bool,
    pub priority: Option<i32>,
    pub active_deadline_seconds: Option<f64>,
    pub restart_policy: String,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub resource_claims: Vec<PodResourceClaim>,
    /// Not a field of the API: `Cluster::watch_pods` reads it from the pod's ResourceClaims.
    #[serde(skip)]
    pub claimed_gpus: Vec<ClaimedGpus>,
}

/// A pod's or a container's reference to a DRA claim.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub readiness_probe: Option<serde::de::IgnoredAny>,
    pub env: Vec<EnvVar>,
    pub volume_mounts: Vec<VolumeMount>,
    resources: ResourceRequirements,
    /// `Always` makes an init container a sidecar, which runs for as long as the pod.
    restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ResourceRequirements {
    limits: Quantities,
    claims: Vec<PodResourceClaim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EnvVar {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub sub_path: String,
    pub sub_path_expr: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: Option<serde::de::IgnoredAny>,
    pub ephemeral: Option<serde::de::IgnoredAny>,
    pub persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub start_time: Option<ApiTime>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodResourceClaim>,
}

/// An entry of `.status.conditions`, of a pod or of any other object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<ApiTime>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    /// Such as `containerd://0f3a…`.
    #[serde(rename = "containerID")]
    pub container_id: String,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Waiting>,
    pub running: Option<Running>,
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<ApiTime>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub started_at: Option<ApiTime>,
    pub finished_at: Option<ApiTime>,
}

impl PodSpec {
    /// Returns the number of devices that the pod is given. One may be only a part of a GPU.
    pub fn gpus(&self) -> u32 {
        pod_gpus::count_devices([&self.gpu_request()])
    }

    /// Returns the devices that the scheduler reserves for the pod: those of its containers and
    /// sidecars, unless it needs more while one of its init containers runs.
    pub fn gpu_request(&self) -> GpuRequest {
        let devices = |container: &Container| container.resources.limits.requested_devices();
        let mut stages = Vec::new();
        let mut lasting = Vec::new();
        for container in &self.init_containers {
            if container.restart_policy == "Always" {
                lasting.extend(devices(container));
            } else {
                stages.push([lasting.clone(), devices(container)].concat());
            }
        }
        lasting.extend(self.containers.iter().flat_map(devices));
        let largest = stages.into_iter().chain([lasting]).max_by_key(|all| gpu_limits::count(all));
        GpuRequest { from_limits: largest.unwrap_or_default(), claims: self.claimed_gpus.clone() }
    }

    /// Whether `container`, which is one of this pod's, is given any GPU.
    pub fn gives_gpus_to(&self, container: &Container) -> bool {
        let ResourceRequirements { limits, claims } = &container.resources;
        let is_used =
            |gpus: &ClaimedGpus| claims.iter().any(|claim| claim.name == gpus.name_in_pod);
        !limits.requested_devices().is_empty() || self.claimed_gpus.iter().any(is_used)
    }
}

impl Terminated {
    /// `None` if the container never ran, which some runtimes show as the year 1970.
    pub fn started(&self) -> Option<Time> {
        to_time(self.started_at.as_ref()).filter(|at| *at > 0.0)
    }

    pub fn finished(&self) -> Option<Time> {
        to_time(self.finished_at.as_ref()).filter(|at| *at > 0.0)
    }
}

impl ContainerStatus {
    /// Returns when the container's latest run began. `None` while it waits to start.
    pub fn started(&self) -> Option<Time> {
        let running = self.state.running.as_ref().map(|state| &state.started_at);
        let terminated = self.state.terminated.as_ref().map(|state| &state.started_at);
        to_time(running.or(terminated)?.as_ref())
    }
}

impl PodStatus {
    pub fn has_waiting_container(&self) -> bool {
        self.container_statuses.iter().any(|container| container.state.waiting.is_some())
    }

    pub fn is_terminal(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.phase.as_str())
    }
}

impl Condition {
    pub fn since(&self) -> Option<Time> {
        to_time(self.last_transition_time.as_ref())
    }

    /// Returns the first condition that is true and has one of these `kinds`.
    pub fn find_true<'a>(conditions: &'a [Self], kinds: &[&str]) -> Option<&'a Self> {
        conditions.iter().find(|condition| {
            condition.status == "True" && kinds.contains(&condition.kind.as_str())
        })
    }
}

/// Returns `NAMESPACE_NAME_UID`, the name of the kubelet's log directory for the pod.
pub fn unit(pod: &Pod) -> String {
    let parts = [&pod.metadata.namespace, &pod.metadata.name, &pod.metadata.uid];
    parts.map(|part| part.as_deref().unwrap_or_default()).join("_")
}

//! The few fields of a pod that are read.

use std::collections::BTreeMap;

use kube::core::{ApiResource, Object};
use serde::Deserialize;

use super::{Stamp, time_of};
use crate::util::time::Time;

pub type Pod = Object<Spec, Status>;

pub fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub priority: Option<i32>,
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub env: Vec<Variable>,
    pub volume_mounts: Vec<Mount>,
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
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
    pub persistent_volume_claim: Option<Claim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claim {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub start_time: Option<Stamp>,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
}

/// Of any kind of object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Stamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub restart_count: u32,
    pub state: State,
    pub last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub running: Option<serde::de::IgnoredAny>,
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub finished_at: Option<Stamp>,
}

impl Container {
    /// Whole ones. What a slice of one is worth, only its node knows.
    pub fn gpus(&self) -> u32 {
        let whole = self.resources.limits.iter().filter(|(name, _)| name.ends_with("/gpu"));
        whole.filter_map(|(_, count)| count.parse::<u32>().ok()).fold(0, u32::saturating_add)
    }
}

impl Spec {
    pub fn gpus(&self) -> u32 {
        self.containers.iter().map(Container::gpus).fold(0, u32::saturating_add)
    }
}

impl Status {
    pub fn is_terminal(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.phase.as_str())
    }
}

impl Condition {
    pub fn since(&self) -> Option<Time> {
        time_of(self.last_transition_time.as_ref())
    }

    /// The first that is true and of one of those kinds.
    pub fn among<'a>(all: &'a [Self], kinds: &[&str]) -> Option<&'a Self> {
        all.iter().find(|own| own.status == "True" && kinds.contains(&own.kind.as_str()))
    }
}

/// As the kubelet names the folder of its logs.
pub fn unit(pod: &Pod) -> String {
    let parts = [&pod.metadata.namespace, &pod.metadata.name, &pod.metadata.uid];
    parts.map(|part| part.as_deref().unwrap_or_default()).join("_")
}

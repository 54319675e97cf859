//! Works out from a pod's labels, annotations and owner which job it belongs to, and which replica
//! it is.
//!
//! A pod's author controls all of those, so nothing here can place a pod in a job outside its
//! namespace.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::pod::Pod;
use super::settings::Label;
use super::{coupling, lifespan};
use crate::model::job_key::JobKey;
use crate::model::origin::{PodMembership, PodOwner, PodPlace};
use crate::platform::logfile::discover::without_generated_suffix;
use crate::util::text::{printable, stable_hash};

const JOBSET: &str = "jobset.sigs.k8s.io/";
const KUBEFLOW: &str = "training.kubeflow.org/";
const VOLCANO: &str = "volcano.sh/";
const LWS: &str = "leaderworkerset.sigs.k8s.io/";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The name of both a label and an annotation. Kueue reads the annotation first.
const KUEUE_POD_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
/// The labels that name a group of pods with no controller: Kueue's, the coscheduling plugin's, and
/// that of a SkyPilot cluster.
const POD_GROUP_LABELS: [&str; 3] =
    [KUEUE_POD_GROUP, "scheduling.x-k8s.io/pod-group", "skypilot-cluster-name"];

/// A pod's job, and its place in that job.
#[derive(Clone, Debug, PartialEq)]
pub struct PodIdentity {
    pub key: JobKey,
    pub membership: PodMembership,
    /// The sweep that the job is a trial of.
    pub group: Option<String>,
    /// The job consists of this pod alone, and ends with it.
    pub is_alone: bool,
}

/// Returns the pod's annotation `goodput.dev/NAME`, unless it is missing or empty.
pub fn annotation(pod: &Pod, name: &str) -> Option<String> {
    let value = pod.annotations().get(&format!("goodput.dev/{name}"))?;
    Some(printable(value.as_bytes())).filter(|value| !value.is_empty())
}

pub fn is_annotation_true(pod: &Pod, name: &str) -> bool {
    annotation(pod, name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Identifies the pod's job. `labels` are the pod labels to export with it.
pub fn identify(pod: &Pod, labels: &[Label]) -> PodIdentity {
    identify_keeping(pod, labels, &BTreeSet::new())
}

/// Like `identify`, but the ReplicaSets with the UIDs in `kept` remain jobs of their own.
pub fn identify_keeping(pod: &Pod, labels: &[Label], kept: &BTreeSet<String>) -> PodIdentity {
    let namespace = pod.namespace().unwrap_or_default();
    let name = pod.name_any();
    let uid = pod.uid().unwrap_or_default();
    let metadata = PodMetadata(pod);
    // The first match wins. `job` comes late, because a JobSet's pods, an MPI launcher and a Ray
    // submitter are all owned by a Job too.
    let recognizers = [jobset, kubeflow, volcano, leader_worker_set, ray, job, pod_group, app];
    let mut membership =
        recognizers.iter().find_map(|recognize| recognize(&metadata)).unwrap_or_else(|| {
            let owner =
                PodOwner { uid: Some(uid.clone()), ..owner("v1", "Pod", &name, String::new()) };
            PodMembership {
                owner,
                place: PodPlace { index: Some(0), ..PodPlace::default() },
                ..PodMembership::default()
            }
        });
    if !membership.owner.uid.as_ref().is_some_and(|uid| kept.contains(uid)) {
        membership.owner = owned_by_deployment(pod, &membership.owner).unwrap_or(membership.owner);
    }
    let exported_labels =
        labels.iter().filter_map(|label| Some((label.name.clone(), metadata.text(&label.key)?)));
    membership.labels = exported_labels.collect();
    membership.gpus = pod.spec.gpus();
    membership.is_long_lived = lifespan::is_long_lived(pod, &membership.owner);
    membership.is_interactive = lifespan::is_interactive(pod, &membership.owner);
    membership.deadline = super::deadline::of_pod(pod).map(|at| at as u64);
    membership.priority = pod.spec.priority;
    membership.description = annotation(pod, "description");

    let owner = membership.owner.clone();
    let mut group =
        annotation(pod, "group").or_else(|| metadata.text("katib.kubeflow.org/experiment"));
    let mut is_alone = owner.kind == "Pod";
    let key = if let Some(run) = annotation(pod, "job") {
        membership.job_id =
            format!("{:016x}", stable_hash(&[namespace.as_bytes(), run.as_bytes()]) as u64);
        if std::mem::take(&mut is_alone) {
            membership.place.role = Some(name);
        }
        JobKey::for_tied_pods(&run, &namespace)
    } else if is_annotation_true(pod, "trials") && !is_alone {
        let indexed = membership.indexed_trial();
        is_alone = indexed.is_none();
        membership.is_trial = true;
        let (name, id) = indexed.unwrap_or((name, uid));
        membership.job_id = id;
        group = group.or(Some(owner.name));
        JobKey::for_pods(&name, &namespace, &membership.job_id)
    } else {
        if !annotation(pod, "trials").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
            membership.coupling = coupling::from_pod(pod, &owner);
        }
        membership.job_id = owner.uid.clone().unwrap_or_default();
        JobKey::for_pods(&owner.name, &namespace, owner.uid.as_ref().unwrap_or(&owner.kind))
    };
    PodIdentity { key, membership, group, is_alone }
}

/// Reads a pod's labels, annotations and controller.
struct PodMetadata<'a>(&'a Pod);

impl PodMetadata<'_> {
    /// Returns the label `key`, or else the annotation, as printable text.
    fn text(&self, key: &str) -> Option<String> {
        let value = self.0.labels().get(key).or_else(|| self.0.annotations().get(key))?;
        Some(printable(value.as_bytes())).filter(|value| !value.is_empty())
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.text(key)?.parse().ok()
    }

    /// Returns a label's value, and a selector for the pods that have the same value.
    fn label_with_selector(&self, key: &str) -> Option<(String, String)> {
        let value = self.0.labels().get(key).filter(|value| !value.is_empty())?;
        Some((value.clone(), format!("{key}={value}")))
    }

    fn controller(&self) -> Option<PodOwner> {
        let reference = self
            .0
            .owner_references()
            .iter()
            .find(|reference| reference.controller == Some(true))?;
        let [api_version, kind, name, uid] =
            [&reference.api_version, &reference.kind, &reference.name, &reference.uid]
                .map(|text| printable(text.as_bytes()));
        Some(PodOwner { api_version, kind, name, uid: Some(uid), selector: String::new() })
    }

    /// Returns the pod's controller if it is in this API group.
    fn controller_in(&self, group: &str) -> Option<PodOwner> {
        self.controller()
            .filter(|controller| controller.api_version.split('/').next() == Some(group))
    }
}

fn owner(api_version: &str, kind: &str, name: &str, selector: String) -> PodOwner {
    PodOwner {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        uid: None,
        selector,
    }
}

fn member(
    owner: PodOwner,
    role: Option<String>,
    replica: Option<u32>,
    index: Option<u32>,
) -> PodMembership {
    PodMembership { owner, place: PodPlace { role, replica, index }, ..PodMembership::default() }
}

/// Recognises a JobSet's pod. That includes a TrainJob's, which runs as a JobSet of the same name.
fn jobset(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let key = |name: &str| format!("{JOBSET}{name}");
    let (name, selector) = metadata.label_with_selector(&key("jobset-name"))?;
    let (uid, exact) = metadata.label_with_selector(&key("jobset-uid")).unzip();
    let owner = PodOwner {
        uid,
        ..owner("jobset.x-k8s.io/v1alpha2", "JobSet", &name, exact.unwrap_or(selector))
    };
    let member = member(
        owner,
        metadata.text(&key("replicatedjob-name")),
        metadata.number(&key("job-index")),
        metadata.number(COMPLETION_INDEX),
    );
    Some(PodMembership { attempt: metadata.number(&key("restart-attempt")), ..member })
}

fn kubeflow(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let text = |name: &str| metadata.text(&format!("{KUBEFLOW}{name}"));
    let (name, selector) = metadata.label_with_selector(&format!("{KUBEFLOW}job-name"))?;
    let owner = match metadata.controller_in("kubeflow.org") {
        Some(controller)
            if controller.kind != "MPIJob" || controller.api_version.ends_with("/v1") =>
        {
            PodOwner { selector, ..controller }
        }
        // A v2 MPIJob owns its launcher through a Job, so the launcher does not know the MPIJob's
        // UID. Workers leave it out too, so that all get the same key.
        _ if text("operator-name").is_some_and(|operator| operator.contains("mpi")) => {
            owner("kubeflow.org/v2beta1", "MPIJob", &name, selector)
        }
        _ => return None,
    };
    let index = text("replica-index").and_then(|index| index.parse().ok()).or(Some(0));
    Some(member(owner, text("replica-type").or_else(|| text("job-role")), None, index))
}

fn volcano(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let key = |name: &str| format!("{VOLCANO}{name}");
    let owner = PodOwner {
        selector: metadata.label_with_selector(&key("job-name"))?.1,
        ..metadata.controller_in("batch.volcano.sh")?
    };
    let member =
        member(owner, metadata.text(&key("task-spec")), None, metadata.number(&key("task-index")));
    Some(PodMembership { attempt: metadata.number(&key("job-version")), ..member })
}

fn leader_worker_set(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let number = |name: &str| metadata.number(&format!("{LWS}{name}"));
    let (name, selector) = metadata.label_with_selector(&format!("{LWS}name"))?;
    let owner = owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", &name, selector);
    Some(member(owner, None, number("group-index"), number("worker-index")))
}

/// Recognises a Ray pod. A RayJob's driver logs in a submitter pod, while its GPUs are in a
/// RayCluster that is named after the RayJob. Both belong to the RayJob.
///
/// With `clusterSelector`, RayJobs share a cluster of any name. Kubernetes does not know which of
/// its GPUs each of them uses, so such a RayJob has only its submitter.
fn ray(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let Some((cluster, selector)) = metadata.label_with_selector("ray.io/cluster") else {
        let variable = |name: &str| {
            let mut variables =
                metadata.0.spec.containers.iter().flat_map(|container| &container.env);
            variables.find(|variable| variable.name == name).map(|variable| variable.value.as_str())
        };
        variable("RAY_JOB_SUBMISSION_ID")?;
        let (cluster, _) = variable("RAY_DASHBOARD_ADDRESS")?.split_once("-head-svc")?;
        let name = metadata
            .text("ray.io/originated-from-cr-name")
            .or(metadata.controller_in("batch").map(|job| job.name))?;
        let selector = if ray_job_of_cluster(cluster) == Some(&name) {
            format!("ray.io/cluster={}", printable(cluster.as_bytes()))
        } else {
            format!("batch.kubernetes.io/job-name={name}")
        };
        return Some(member(
            owner("ray.io/v1", "RayJob", &name, selector),
            Some("submitter".to_owned()),
            None,
            Some(0),
        ));
    };
    let owner = match ray_job_of_cluster(&cluster) {
        Some(name) => owner("ray.io/v1", "RayJob", name, selector),
        None => PodOwner { selector, ..metadata.controller_in("ray.io")? },
    };
    let is_head = metadata.text("ray.io/node-type").is_some_and(|node_type| node_type == "head");
    let role = if is_head { Some("head".to_owned()) } else { metadata.text("ray.io/group") };
    Some(member(owner, role, None, is_head.then_some(0)))
}

/// Returns the RayJob that would have created a cluster of this name: `JOB-x7k2p`, or
/// `JOB-raycluster-x7k2p` in older versions of KubeRay.
fn ray_job_of_cluster(cluster: &str) -> Option<&str> {
    without_generated_suffix(cluster).map(|name| name.trim_end_matches("-raycluster"))
}

fn job(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let selector = metadata
        .label_with_selector("batch.kubernetes.io/controller-uid")
        .or_else(|| metadata.label_with_selector("controller-uid"));
    let owner =
        PodOwner { selector: selector.unwrap_or_default().1, ..metadata.controller_in("batch")? };
    Some(member(owner, None, None, metadata.number(COMPLETION_INDEX)))
}

/// Returns the group that the pod is scheduled with, unless it has a controller.
pub fn pod_group_name(pod: &Pod) -> Option<String> {
    let labels = POD_GROUP_LABELS.iter().filter_map(|key| pod.labels().get(*key));
    let mut names = pod.annotations().get(KUEUE_POD_GROUP).into_iter().chain(labels);
    let name = names.find(|name| !name.is_empty())?;
    PodMetadata(pod).controller().is_none().then(|| printable(name.as_bytes()))
}

fn pod_group(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let name = pod_group_name(metadata.0)?;
    let mut labels = POD_GROUP_LABELS.iter().filter_map(|key| metadata.label_with_selector(key));
    // With no label of that name, the group's pods are looked for among all that Kueue manages.
    let (_, selector) = (labels.find(|(value, _)| *value == name))
        .or_else(|| metadata.label_with_selector("kueue.x-k8s.io/managed"))
        .unwrap_or_default();
    Some(member(owner("", "PodGroup", &name, selector), Some(metadata.0.name_any()), None, Some(0)))
}

/// Returns the name of the pod's Deployment. Its ReplicaSets have that name, followed by the hash of
/// their revision.
pub fn deployment_name(pod: &Pod) -> Option<String> {
    let replica_set =
        PodMetadata(pod).controller_in("apps").filter(|owner| owner.kind == "ReplicaSet")?;
    let hash = pod.labels().get("pod-template-hash")?;
    let name = replica_set.name.strip_suffix(hash.as_str())?.strip_suffix('-')?;
    Some(name.to_owned()).filter(|name| !name.is_empty())
}

/// Makes a Deployment the owner of its ReplicaSet's pod, so that a rollout continues the job. The
/// pod does not carry the Deployment's UID.
fn owned_by_deployment(pod: &Pod, replica_set: &PodOwner) -> Option<PodOwner> {
    let name = deployment_name(pod).filter(|_| replica_set.kind == "ReplicaSet")?;
    Some(owner("apps/v1", "Deployment", &name, replica_set.selector.clone()))
}

/// Recognises a pod of a StatefulSet, a DaemonSet or a ReplicaSet.
fn app(metadata: &PodMetadata<'_>) -> Option<PodMembership> {
    let selector = metadata
        .label_with_selector("controller-revision-hash")
        .or_else(|| metadata.label_with_selector("pod-template-hash"));
    let owner =
        PodOwner { selector: selector.unwrap_or_default().1, ..metadata.controller_in("apps")? };
    Some(member(owner, None, None, metadata.number("apps.kubernetes.io/pod-index")))
}

//! Where a source's log comes from, and what the scheduler reports about the process that writes
//! it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::pod_run::{Coupling, FirstPod, Separation};
use crate::util::time::Time;

const JOURNAL_PREFIX: &str = "journal/";
const SLURM_PREFIX: &str = "slurm/";

/// The identity of one source. The ledger compares origins to tell replicas from restarts.
///
/// Origins are stored in the state and the exchange, and job ids are derived from `id`, so the
/// formats below must not change. To find out what a source is, call `kind`. No other code should
/// parse these strings.
///
/// | Kind | `id` | `unit` | `container` |
/// |---|---|---|---|
/// | file | the path | the path without `.out` or `.err` | none |
/// | pod | `<unit>/<container>/<restart>.log` | `<namespace>_<pod>_<uid>` | its name |
/// | pod's volume | `<unit>/<container>/volume` | the same | its name |
/// | Docker | the container's id | as `id` | empty |
/// | journal | `journal/<invocation>/<systemd unit>` | as `id` | empty |
/// | Slurm | `<unit>/<stream>` | `slurm/<job>/<start>` | none |
///
/// An event file that was found through a job has the `unit` and `container` of that job's log. Its
/// `id` ends with its path. If its run becomes a job of its own, it keeps only that `id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// Unique among the sources of one node.
    pub id: String,
    /// Shared by the sources that start and stop together: a pod's, or a `.out` and its `.err`.
    pub unit: String,
    /// Set for every source that is replaced by a new source when its process restarts.
    pub container: Option<String>,
    /// The pod's place in its job, such as `-worker-3`, if known. A later pod with the same value
    /// replaces this one.
    pub replica: Option<String>,
    pub node: Option<String>,
    /// The user who owns the file, outside Kubernetes.
    pub owner: Option<String>,
    /// The name of the sweep of which the source's job is a trial.
    pub group: Option<String>,
    /// Set for a Slurm job's output.
    pub scheduled: Option<BatchJobInfo>,
    /// Set once the Kubernetes API has described the source's pod.
    pub pod: Option<PodMembership>,
    /// Set once the source's pod is known to be independent of its workload's other pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separation: Option<Separation>,
    /// The source is a file that a container writes to a volume, and not the container's output.
    pub is_in_volume: bool,
    /// Set for a plain file or an event file, which other nodes may see too.
    pub file: Option<FileIdentity>,
}

/// What kind of log a source is, with the names that its `Origin` encodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind<'a> {
    /// A plain file, or the output of the command under `goodput run`.
    File,
    /// The output of one run of a pod's container.
    Pod {
        /// `None` for lines from `kubectl logs --prefix`, which gives only the pod's name.
        pod: Option<PodId<'a>>,
        container: &'a str,
        /// The container's restart count, if the log's path shows it.
        restart: Option<u32>,
    },
    /// A file that a pod's container writes to a volume.
    PodVolume { pod: Option<PodId<'a>> },
    /// The output of a Docker container outside Kubernetes.
    Docker { id: &'a str },
    /// The journal entries of one invocation of a systemd unit.
    Journal { unit: &'a str },
    /// One output stream of one start of a Slurm job.
    Slurm { job: u64 },
}

/// A pod, as the name of its log directory identifies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodId<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> PodId<'a> {
    /// Parses `<namespace>_<pod>_<uid>`.
    pub fn parse(directory: &'a str) -> Option<Self> {
        let mut parts = directory.split('_');
        let pod = Self { namespace: parts.next()?, name: parts.next()?, uid: parts.next()? };
        parts.next().is_none().then_some(pod)
    }
}

impl<'a> SourceKind<'a> {
    /// Returns the pod that writes the source, if one does.
    pub fn pod(self) -> Option<PodId<'a>> {
        match self {
            Self::Pod { pod, .. } | Self::PodVolume { pod } => pod,
            _ => None,
        }
    }

    /// Whether a container runtime writes and rotates the log.
    pub fn is_container_output(self) -> bool {
        matches!(self, Self::Pod { .. } | Self::Docker { .. })
    }
}

impl Origin {
    pub fn for_docker_container(id: &str) -> Self {
        Self::for_sole_replica(id.to_owned())
    }

    pub fn for_journal_unit(invocation: &str, unit: &str) -> Self {
        let id = format!("{JOURNAL_PREFIX}{invocation}/{unit}");
        Self::for_sole_replica(crate::util::text::printable(id.as_bytes()))
    }

    /// Returns the origin of a process that replaces the previous one under its job key, as a new
    /// pod does.
    fn for_sole_replica(id: String) -> Self {
        let unnamed = Some(String::new());
        Self {
            unit: id.clone(),
            id,
            container: unnamed.clone(),
            replica: unnamed,
            ..Self::default()
        }
    }

    /// `stream` tells apart the output files of the start of `job` at `started`.
    pub fn for_slurm_output(job: u64, started: f64, stream: u64, scheduled: BatchJobInfo) -> Self {
        let unit = format!("{SLURM_PREFIX}{job}/{started}");
        Self { id: format!("{unit}/{stream}"), unit, scheduled: Some(scheduled), ..Self::default() }
    }

    /// Turns the origin of a container's output into that of the file it writes to a volume.
    pub fn into_volume_file(self) -> Self {
        let container = self.container.as_deref().unwrap_or_default();
        Self { id: format!("{}/{container}/volume", self.unit), is_in_volume: true, ..self }
    }

    /// Returns the origin of the event file at the absolute `path`, which the job of this log wrote.
    pub fn for_event_file(&self, path: &Path, file: FileIdentity) -> Self {
        let path = path.display();
        let id = match self.kind() {
            SourceKind::File => path.to_string(),
            _ => format!("{}/{}{path}", self.unit, self.container.as_deref().unwrap_or("events")),
        };
        Self { id, is_in_volume: self.is_from_pod(), file: Some(file), ..self.clone() }
    }

    /// Returns the path of this event file as its job sees it. A file that was found in a pod's
    /// volume has none, since only its path on the node is known.
    pub fn event_file_path(&self) -> Option<&Path> {
        let path = match self.kind() {
            SourceKind::File => self.id.as_str(),
            _ => (self.id.strip_prefix(&self.unit)?.strip_prefix('/')?)
                .strip_prefix(self.container.as_deref().unwrap_or("events"))?,
        };
        let is_on_node = self.kind().pod().is_some_and(|pod| path.contains(pod.uid));
        Some(Path::new(path)).filter(|path| path.is_absolute() && !is_on_node)
    }

    /// Returns this event file's origin once its run is a job of its own. It loses its pod and its
    /// Slurm job, since their id, their GPUs and their end belong to the job that it has left.
    pub fn for_concurrent_run(&self, unit: String) -> Self {
        Self { unit, container: None, replica: None, scheduled: None, pod: None, ..self.clone() }
    }

    pub fn kind(&self) -> SourceKind<'_> {
        if self.is_in_volume {
            return SourceKind::PodVolume { pod: PodId::parse(&self.unit) };
        }
        match self.container.as_deref() {
            None => self.slurm_job().map_or(SourceKind::File, |job| SourceKind::Slurm { job }),
            Some("") => {
                match self.id.strip_prefix(JOURNAL_PREFIX).and_then(|id| id.split_once('/')) {
                    Some((_invocation, unit)) => SourceKind::Journal { unit },
                    None => SourceKind::Docker { id: &self.unit },
                }
            }
            Some(container) => {
                let file_name = self.id.rsplit('/').next();
                let restart = file_name.and_then(|name| name.strip_suffix(".log")?.parse().ok());
                SourceKind::Pod { pod: PodId::parse(&self.unit), container, restart }
            }
        }
    }

    pub fn pod_hold(&self) -> Option<PodHold> {
        self.pod.as_ref()?.hold
    }

    /// Returns `BatchJobInfo::launch`, if the source is the file of a Slurm job's step.
    pub fn slurm_launch(&self) -> Option<u32> {
        self.scheduled.as_ref()?.launch
    }

    fn slurm_job(&self) -> Option<u64> {
        // A plain file's path may look the same.
        self.scheduled.as_ref()?;
        let (job, _started) = self.unit.strip_prefix(SLURM_PREFIX)?.split_once('/')?;
        job.parse().ok()
    }

    /// Whether the kind is `Pod` or `PodVolume`. This is cheaper than `kind`.
    pub fn is_from_pod(&self) -> bool {
        self.container.as_ref().is_some_and(|name| !name.is_empty())
    }

    /// Whether the two are a `.out` and its `.err`, or containers of one pod. The nodes are
    /// compared too, because different files on two nodes may have the same path.
    pub fn is_in_same_unit(&self, other: &Self) -> bool {
        self.unit == other.unit
            && self.node.as_ref().zip(other.node.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

/// Recognizes a file on a shared file system that several nodes read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    /// A hash of the inode and the creation time, which is the same on all nodes.
    pub id: u64,
    /// When this node found the file, in milliseconds since the epoch.
    pub found_at: u64,
}

/// What a batch scheduler reports about the job that writes a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchJobInfo {
    /// The job's id, as the scheduler shows it to users.
    pub id: String,
    pub account: Option<String>,
    pub gpus: Option<u32>,
    pub description: Option<String>,
    /// Set for a file that a step writes, as opposed to the script's own output. It counts from 0
    /// in each start of the job, and rises when a step begins after training has stopped, as in a
    /// retry loop around `srun`. The files of one launch are replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<u32>,
    /// When the job's time limit runs out, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<u64>,
    /// The job's script asks for a signal before that, as it would to write a last checkpoint.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_signalled: bool,
}

/// A pod's part in a job, according to the Kubernetes API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodMembership {
    pub job_id: String,
    pub owner: PodOwner,
    /// The owner is a sweep, and each place in it is a separate job.
    pub is_trial: bool,
    /// The pod is a notebook or a Ray cluster's, which waits for trainings and outlives each.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_interactive: bool,
    pub coupling: Coupling,
    /// Set if the pod has no index, and replaces a failed one that ran beside others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<FirstPod>,
    pub place: PodPlace,
    /// How often the owner has restarted all of its pods, if the owner counts that.
    pub attempt: Option<u32>,
    /// The devices that the scheduler gave the pod. One may be only a part of a GPU.
    pub gpus: u32,
    /// How much of a GPU each device is, in millionths, unless they are whole GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_millionths: Option<u32>,
    /// The model of the GPUs, according to the pod's node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    /// Set for a pod with GPUs, in the origins of its sources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<PodHold>,
    /// The pod is a server, a notebook or a workspace, and does not end with a training.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_long_lived: bool,
    /// When the pod's own time limit runs out, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<u64>,
    pub priority: Option<i32>,
    pub description: Option<String>,
    /// The labels of the pod or its owners that the operator chose to export, by attribute name.
    pub labels: BTreeMap<String, String>,
}

impl PodMembership {
    /// Records that the pod has `devices`, which amount to `physical` GPUs.
    pub fn set_gpus(&mut self, devices: u32, physical: f64) {
        let share = (physical < f64::from(devices)).then(|| physical / f64::from(devices));
        self.gpus = devices;
        self.gpu_millionths = share.map(|share| (share * 1e6).round() as u32);
    }

    pub fn physical_gpus(&self) -> f64 {
        f64::from(self.gpus) * self.gpu_millionths.map_or(1.0, |share| f64::from(share) / 1e6)
    }
}

/// When a source's pod held its GPUs, in the whole seconds that Kubernetes gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodHold {
    since: u64,
    until: Option<u64>,
    container_started: Option<u64>,
}

impl PodHold {
    pub fn new(since: Time, until: Option<Time>, container_started: Option<Time>) -> Self {
        let whole = |at: Time| at.round() as u64;
        Self {
            since: whole(since),
            until: until.map(whole),
            container_started: container_started.map(whole),
        }
    }

    /// Returns when the pod was bound to its node.
    pub fn since(self) -> Time {
        self.since as f64
    }

    /// Returns when the pod ended, if it is known to have.
    pub fn until(self) -> Option<Time> {
        self.until.map(|at| at as f64)
    }

    /// Returns when the run of the container that writes the source began.
    pub fn container_started(self) -> Option<Time> {
        self.container_started.map(|at| at as f64)
    }
}

/// The Kubernetes object that a pod belongs to, or the pod itself if it has no owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodOwner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// `None` for the kinds of owner whose pods do not carry it.
    pub uid: Option<String>,
    /// The label selector for the job's pods. Empty for a bare pod.
    pub selector: String,
}

impl PodOwner {
    /// Whether the pods run until someone deletes them. Their containers restart even after a clean
    /// exit.
    pub fn is_service(&self) -> bool {
        const KINDS: [&str; 6] = [
            "StatefulSet",
            "Deployment",
            "ReplicaSet",
            "DaemonSet",
            "RayCluster",
            "LeaderWorkerSet",
        ];
        KINDS.contains(&self.kind.as_str())
    }

    /// Whether no controller manages the pods, so only they can show what they are for.
    pub fn is_bare(&self) -> bool {
        ["Pod", "PodGroup"].contains(&self.kind.as_str())
    }

    /// A Deployment's `selector` covers one revision, so its pods' owners differ in a rollout.
    pub fn is_deployment(&self) -> bool {
        self.kind == "Deployment"
    }

    /// Returns the owner with a `selector` that a rollout does not change. It asks only that pods
    /// have the label of a revision, so it also matches those of other owners.
    pub fn with_all_revisions(&self) -> Self {
        let label = self.selector.split_once('=').map(|(label, _)| label);
        match label.filter(|_| self.api_version == "apps/v1" && self.kind != "ReplicaSet") {
            Some(label) => Self { selector: label.to_owned(), ..self.clone() },
            None => self.clone(),
        }
    }
}

/// A pod's position among the pods of its owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PodPlace {
    pub role: Option<String>,
    /// A JobSet's job index, or a LeaderWorkerSet's group.
    pub replica: Option<u32>,
    /// The pod's index within that job or group.
    pub index: Option<u32>,
}

impl PodPlace {
    /// Returns the place as it would end a pod's name: `-worker-3`. `None` if pods have no index.
    pub fn name_suffix(&self) -> Option<String> {
        self.index?;
        let numbers = [self.replica, self.index].into_iter().flatten();
        let parts = self.role.clone().into_iter().chain(numbers.map(|number| number.to_string()));
        Some(parts.fold(String::new(), |suffix, part| suffix + "-" + &part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_origin_keeps_its_stored_id_and_is_recognized() {
        let output = Origin {
            id: "ml_gpt-0_u1/main/2.log".to_owned(),
            unit: "ml_gpt-0_u1".to_owned(),
            container: Some("main".to_owned()),
            ..Origin::default()
        };
        let pod = Some(PodId { namespace: "ml", name: "gpt-0", uid: "u1" });
        let slurm = Origin::for_slurm_output(42, 1700.0, 1, BatchJobInfo::default());
        for (origin, id, kind) in [
            (
                output.clone(),
                "ml_gpt-0_u1/main/2.log",
                SourceKind::Pod { pod, container: "main", restart: Some(2) },
            ),
            (output.into_volume_file(), "ml_gpt-0_u1/main/volume", SourceKind::PodVolume { pod }),
            (Origin::for_docker_container("0f3a"), "0f3a", SourceKind::Docker { id: "0f3a" }),
            (
                Origin::for_journal_unit("0f3a", "my_big_train.service"),
                "journal/0f3a/my_big_train.service",
                SourceKind::Journal { unit: "my_big_train.service" },
            ),
            (slurm.clone(), "slurm/42/1700/1", SourceKind::Slurm { job: 42 }),
            (Origin { scheduled: None, ..slurm }, "slurm/42/1700/1", SourceKind::File),
        ] {
            assert_eq!((origin.id.as_str(), origin.kind()), (id, kind));
        }
    }
}

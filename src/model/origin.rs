//! Where a source's log comes from, and what its scheduler says of whoever writes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub id: String,
    /// Shared by the sources of one pod, and by a `.out` and its `.err`.
    pub unit: String,
    /// A pod's container. A file has none.
    pub container: Option<String>,
    /// The pod's place in its job, if that is known: whichever pod takes it replaces this one.
    pub replica: Option<String>,
    pub node: Option<String>,
    /// The user whose file it is, outside Kubernetes.
    pub owner: Option<String>,
    /// The sweep that its job is a trial of.
    pub group: Option<String>,
    pub scheduled: Option<Scheduled>,
    pub pod: Option<Membership>,
    /// It is a file that the container writes beside its output.
    pub is_in_volume: bool,
    /// Of a plain file, which other nodes may see too.
    pub file: Option<Sighted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighted {
    /// The same on all nodes that share the file.
    pub id: u64,
    /// In milliseconds.
    pub found_at: u64,
}

impl Origin {
    /// For a process that takes the place of the last one of its name, as a new pod does.
    pub fn of_successor(id: &str) -> Self {
        let (id, only) = (id.to_owned(), Some(String::new()));
        Self { unit: id.clone(), id, container: only.clone(), replica: only, ..Self::default() }
    }

    /// A `.out` and its `.err`, or a pod's containers. Files on two nodes may have one path.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.unit == other.unit
            && self.node.as_ref().zip(other.node.as_ref()).is_none_or(|(a, b)| a == b)
    }

    pub fn is_of_pod(&self) -> bool {
        self.container.as_ref().is_some_and(|name| !name.is_empty())
    }
}

/// What a batch scheduler says of the job that writes a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduled {
    pub id: String,
    pub account: Option<String>,
    pub gpus: Option<u32>,
    pub description: Option<String>,
}

/// A pod's part in a job, as the Kubernetes API gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    pub job_id: String,
    pub owner: Owner,
    /// The job is only this pod's place in its owner.
    pub is_trial: bool,
    pub place: Place,
    /// How often the owner has started all of its pods again, if it counts that.
    pub attempt: Option<u32>,
    pub gpus: u32,
    pub priority: Option<i32>,
    pub description: Option<String>,
    /// Those that the operator chose, by the names of their attributes.
    pub labels: BTreeMap<String, String>,
}

/// The workload that a pod belongs to, or the pod itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Some owners' pods do not tell it.
    pub uid: Option<String>,
    /// Selects the job's pods by their labels. Empty for a bare pod.
    pub selector: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub role: Option<String>,
    /// A JobSet's job index, or a LeaderWorkerSet's group.
    pub replica: Option<u32>,
    /// The pod's index within that.
    pub index: Option<u32>,
}

impl Place {
    /// As a pod's name would end: `-worker-3`. `None` where pods are not told apart.
    pub fn ending(&self) -> Option<String> {
        let numbers = [self.replica, self.index].into_iter().flatten().map(|own| own.to_string());
        let parts = self.role.clone().into_iter().chain(numbers);
        self.index.map(|_| parts.fold(String::new(), |all, part| all + "-" + &part))
    }
}

//! The directory in which a pod says that it writes TensorBoard's event files.

use std::path::{Path, PathBuf};

use kube::ResourceExt;

use super::pod::Pod;
use super::to_time;
use super::volume::VolumeFile;
use crate::model::event_file::EventFileName;
use crate::util::host::{host_name, is_same_host};
use crate::util::time::Time;

/// The kubelet cuts a pod's name to this length to make its host name.
const MAX_HOST_NAME_CHARS: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub struct EventDirectory {
    pub in_volume: VolumeFile,
    pod_uid: String,
    /// The host names that the pod's processes may see.
    hosts: Vec<String>,
    pub pod_started: Time,
    /// When the latest run began of the container that mounts the directory, and whether it has ended.
    pub container_started: Time,
    has_container_ended: bool,
    pub has_pod_ended: bool,
}

impl EventDirectory {
    pub(super) fn new(pod: &Pod, in_volume: VolumeFile) -> Self {
        let hosts = if pod.spec.host_network {
            pod.spec.node_name.clone().into_iter().chain([host_name()]).collect()
        } else {
            let name = pod.spec.hostname.clone().unwrap_or_else(|| pod.name_any());
            let name: String = name.chars().take(MAX_HOST_NAME_CHARS).collect();
            vec![name.trim_end_matches(['-', '.']).to_owned()]
        };
        let status = pod.status.clone().unwrap_or_default();
        // A pod that has not started has written no file.
        let pod_started = to_time(status.start_time.as_ref()).unwrap_or(f64::MAX);
        let mut containers = status.container_statuses.iter();
        let container = containers.find(|container| container.name == in_volume.container);
        Self {
            pod_uid: pod.uid().unwrap_or_default(),
            hosts,
            pod_started,
            container_started: container.and_then(|run| run.started()).unwrap_or(pod_started),
            has_container_ended: container.is_some_and(|run| run.state.running.is_none()),
            has_pod_ended: status.is_terminal(),
            in_volume,
        }
    }

    /// Returns the directory's path on the node. `root` is `--pod-volumes`.
    pub fn locate(&self, root: &Path) -> Option<PathBuf> {
        self.in_volume.locate(&root.join(&self.pod_uid))
    }

    /// Whether this pod opened the file, and not another rank or an earlier pod with the same volume.
    pub fn is_written_by_pod(&self, name: EventFileName<'_>) -> bool {
        name.opened_at >= self.pod_started
            && self.hosts.iter().any(|host| is_same_host(name.host, host))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_a_shared_directory_a_pod_takes_only_the_files_that_it_opened() {
        let mounts = json!([{"name": "tb", "mountPath": "/tb"}]);
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "gpt-1-x7k2p", "uid": "u1"},
            "spec": {
                "hostname": "gpt-1",
                "containers": [{"name": "main", "volumeMounts": mounts}],
                "volumes": [{"name": "tb", "emptyDir": {}}],
            },
            "status": {"startTime": "2026-03-01T10:00:00Z"},
        });
        let pod: Pod = serde_json::from_value(pod).unwrap();
        let directory = EventDirectory::new(&pod, VolumeFile::from_pod(&pod, "/tb").unwrap());
        let on_node = directory.locate(Path::new("/pods")).unwrap();
        assert_eq!(on_node, Path::new("/pods/u1/volumes/kubernetes.io~empty-dir/tb"));
        for (age_secs, host, is_own) in [
            (5.0, "gpt-1", true),
            (5.0, "gpt-1.gpt.ml.svc", true),
            (5.0, "gpt-10", false),
            (-5.0, "gpt-1", false),
        ] {
            let opened_at = directory.pod_started + age_secs;
            let name = EventFileName { opened_at, host, pid: Some(1), counter: Some(0) };
            assert_eq!(directory.is_written_by_pod(name), is_own, "{name:?}");
        }
    }
}

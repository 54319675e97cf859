//! The flags that say where to look for the holders of GPUs, and when a held GPU counts as idle.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;

use crate::util::duration::PositiveSeconds;
use crate::util::flags;

const DEFAULT_IDLE_AFTER_SECS: f64 = 1800.0;

#[derive(Args, Default, Deserialize)]
#[group(id = "gpu_attribution")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// The kubelet's socket, which says which pod has which GPU
    /// [default: /var/lib/kubelet/pod-resources/kubelet.sock]
    #[arg(long, value_name = "FILE", env = "GOODPUT_POD_RESOURCES_SOCKET")]
    pub pod_resources_socket: Option<PathBuf>,
    /// Raise the `idle_gpu` alert once a GPU has been held but unused for this long
    /// [default: 30m]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_IDLE_GPU_AFTER")]
    #[serde(deserialize_with = "flags::value")]
    pub idle_gpu_after: Option<PositiveSeconds>,
    /// Where the host's /proc is mounted [default: /proc]
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROC_ROOT")]
    pub proc_root: Option<PathBuf>,
    /// Where the host's cgroups are mounted [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR", env = "GOODPUT_CGROUP_ROOT")]
    pub cgroup_root: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Settings {
    pub kubelet_socket: PathBuf,
    pub idle_after_secs: f64,
    pub proc_root: PathBuf,
    pub cgroup_root: PathBuf,
}

impl Options {
    pub fn resolve(self, file: Self) -> Settings {
        let socket = self.pod_resources_socket.or(file.pod_resources_socket);
        Settings {
            kubelet_socket: socket.unwrap_or("/var/lib/kubelet/pod-resources/kubelet.sock".into()),
            idle_after_secs: self
                .idle_gpu_after
                .or(file.idle_gpu_after)
                .map_or(DEFAULT_IDLE_AFTER_SECS, f64::from),
            proc_root: self.proc_root.or(file.proc_root).unwrap_or("/proc".into()),
            cgroup_root: self.cgroup_root.or(file.cgroup_root).unwrap_or("/sys/fs/cgroup".into()),
        }
    }
}

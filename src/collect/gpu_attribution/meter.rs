//! Reads a replica's use of CPU and memory from its cgroups, in version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::CgroupPath;
use super::process_scan::Cgroups;
use crate::model::node::replica::ReplicaLoad;
use crate::platform::processes::read_text;

/// Cgroup v1 writes "no memory limit" as a number above this.
const UNLIMITED_BYTES: f64 = (1u64 << 60) as f64;
/// How many leading components of a path a cgroup namespace may have hidden.
const MAX_HIDDEN_COMPONENTS: usize = 4;
/// Bounds each level of the search for those components.
const MAX_DIRECTORIES_PER_LEVEL: usize = 4096;
/// How long limits are cached. They are most of the files to read, and seldom change.
const LIMITS_CACHE_TTL: Duration = Duration::from_secs(60);

/// Measures one replica's load from one tick to the next.
#[derive(Default)]
pub struct LoadMeter {
    cgroups: Cgroups,
    found: Vec<CgroupDirectories>,
    /// The previous reading of the CPU time, and when it was taken.
    cpu_seconds: Option<(Instant, f64)>,
    limits: Option<(Instant, ReplicaLoad)>,
}

impl LoadMeter {
    /// Returns the load of `cgroups`, which are mounted under `root`. CPU use is the mean since the
    /// previous call, so the first call has none. `node_cores` is the CPU limit if no other is set.
    pub fn read(
        &mut self,
        root: &Path,
        cgroups: &Cgroups,
        node_cores: Option<f64>,
        now: Instant,
    ) -> ReplicaLoad {
        if self.cgroups != *cgroups {
            let found = cgroups.iter().map(|paths| CgroupDirectories::find(root, paths)).collect();
            *self = Self { cgroups: cgroups.clone(), found, ..Self::default() };
        }
        let sum = |read: fn(&CgroupDirectories) -> Option<f64>| {
            self.found.iter().map(read).reduce(|a, b| Some(a? + b?)).flatten()
        };
        let used = sum(CgroupDirectories::cpu_seconds);
        let before = std::mem::replace(&mut self.cpu_seconds, used.map(|used| (now, used)));
        let cores = used
            .zip(before)
            .map(|(used, (at, used_before))| (used - used_before) / (now - at).as_secs_f64());
        self.limits.take_if(|(at, _)| now - *at >= LIMITS_CACHE_TTL);
        let (_, limits) = *self.limits.get_or_insert_with(|| {
            let allowed = self.found.first().and_then(|first| first.allowed_cores().or(node_cores));
            let cpu_limit_cores =
                sum(CgroupDirectories::quota_cores).into_iter().chain(allowed).reduce(f64::min);
            let memory_limit_bytes = sum(CgroupDirectories::memory_limit);
            (now, ReplicaLoad { cpu_limit_cores, memory_limit_bytes, ..ReplicaLoad::default() })
        });
        ReplicaLoad {
            // The CPU time falls if a cgroup is recreated under the same name.
            cpu_cores: cores.filter(|cores| cores.is_finite() && *cores >= 0.0),
            memory_bytes: sum(CgroupDirectories::working_set),
            ..limits
        }
    }
}

pub fn node_core_count(proc_root: &Path) -> Option<f64> {
    let text = read_text(&proc_root.join("stat"))?;
    let cores = text.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "));
    Some(cores.count() as f64).filter(|cores| *cores > 0.0)
}

/// One cgroup's directory in each hierarchy, by controller. The empty name stands for cgroup v2.
struct CgroupDirectories(Vec<(&'static str, PathBuf)>);

impl CgroupDirectories {
    fn find(root: &Path, paths: &[CgroupPath]) -> Self {
        let directory = |controller: &'static str| {
            let cgroup_path = paths.iter().find(|cgroup_path| {
                cgroup_path.controllers.split(',').any(|name| name == controller)
            })?;
            let is_hybrid = controller.is_empty() && !root.join("cgroup.controllers").exists();
            let mount = root.join(if is_hybrid { "unified" } else { &cgroup_path.controllers });
            Some((controller, locate(mount, &cgroup_path.path)?))
        };
        Self(["", "cpu", "cpuacct", "cpuset", "memory"].into_iter().filter_map(directory).collect())
    }

    fn text(&self, controller: &str, file: &str) -> Option<String> {
        read_text(&self.0.iter().find(|(name, _)| *name == controller)?.1.join(file))
    }

    fn number(&self, controller: &str, file: &str) -> Option<f64> {
        self.text(controller, file)?.trim().parse().ok()
    }

    fn field(&self, controller: &str, file: &str, name: &str) -> Option<f64> {
        let text = self.text(controller, file)?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    fn cpu_seconds(&self) -> Option<f64> {
        let v1 = self.number("cpuacct", "cpuacct.usage").map(|nanoseconds| nanoseconds / 1e9);
        v1.or_else(|| Some(self.field("", "cpu.stat", "usage_usec")? / 1e6))
    }

    fn quota_cores(&self) -> Option<f64> {
        if let Some(quota) = self.number("cpu", "cpu.cfs_quota_us") {
            let period = self.number("cpu", "cpu.cfs_period_us")?;
            return (quota > 0.0).then(|| quota / period);
        }
        let text = self.text("", "cpu.max")?;
        let (quota, period) = text.trim().split_once(' ')?;
        Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
    }

    fn allowed_cores(&self) -> Option<f64> {
        let v1 = self.text("cpuset", "cpuset.effective_cpus");
        let list = v1.or_else(|| self.text("", "cpuset.cpus.effective"))?;
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<f64>().ok()? - first.parse::<f64>().ok()? + 1.0)
        };
        list.trim().split(',').map(count).sum()
    }

    /// Returns the memory in use without the inactive page cache, which is what the kubelet evicts
    /// by.
    fn working_set(&self) -> Option<f64> {
        let less_cache = |controller, file, cache| {
            let used = self.number(controller, file)?;
            Some((used - self.field(controller, "memory.stat", cache)?).max(0.0))
        };
        less_cache("memory", "memory.usage_in_bytes", "total_inactive_file")
            .or_else(|| less_cache("", "memory.current", "inactive_file"))
    }

    fn memory_limit(&self) -> Option<f64> {
        let v1 = self.number("memory", "memory.limit_in_bytes");
        v1.or_else(|| self.number("", "memory.max")).filter(|bytes| *bytes < UNLIMITED_BYTES)
    }
}

/// Returns the directory of the cgroup `path` under `mount`. A path that starts with `/..` has lost
/// the ancestors that it shares with the agent's cgroup, so those are searched for.
fn locate(mount: PathBuf, path: &str) -> Option<PathBuf> {
    let rest: PathBuf = path.split('/').filter(|part| !matches!(*part, "" | "..")).collect();
    if !path.starts_with("/..") {
        return Some(mount.join(rest));
    }
    let mut level = vec![mount];
    for _ in 0..=MAX_HIDDEN_COMPONENTS {
        if let Some(found) =
            level.iter().map(|above| above.join(&rest)).find(|candidate| candidate.is_dir())
        {
            return Some(found);
        }
        let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        level = directories.map(|entry| entry.path()).take(MAX_DIRECTORIES_PER_LEVEL).collect();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::cgroup;
    use super::*;

    /// The load after two seconds, in which the last file changes from 0 to what is given.
    fn load(membership: &str, files: &[(&str, &str)]) -> ReplicaLoad {
        let root = tempfile::tempdir().unwrap();
        let start = Instant::now();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name.replace('@', "system.slice/a.service"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        files.iter().for_each(|(name, text)| write(name, text));
        let (counter, after) = files[files.len() - 1];
        write(counter, &after.replace('3', "0"));
        let cgroups = [cgroup::parse(membership).paths].into();
        let mut meter = LoadMeter::default();
        assert_eq!(meter.read(root.path(), &cgroups, Some(64.0), start).cpu_cores, None);
        write(counter, after);
        meter.read(root.path(), &cgroups, Some(64.0), start + Duration::from_secs(2))
    }

    #[test]
    fn version_2_is_read_even_from_another_cgroup_namespace() {
        let files = [
            ("cgroup.controllers", "cpu memory"),
            ("@/cpu.max", "600000 100000\n"),
            ("@/memory.current", "1000\n"),
            ("@/memory.stat", "active_file 7\ninactive_file 400\n"),
            ("@/memory.max", "2000\n"),
            ("@/cpu.stat", "usage_usec 3000000\n"),
        ];
        for membership in ["0::/system.slice/a.service", "0::/../a.service"] {
            let load = load(membership, &files);
            assert_eq!((load.cpu_cores, load.cpu_utilization()), (Some(1.5), Some(0.25)));
            assert_eq!((load.memory_bytes, load.memory_limit_bytes), (Some(600.0), Some(2000.0)));
        }
    }

    #[test]
    fn version_1_without_limits_goes_by_the_cores_allowed() {
        let lines = ["cpu,cpuacct", "cpuset", "memory"]
            .map(|controllers| format!("1:{controllers}:/system.slice/a.service\n"));
        let files = [
            ("cpu,cpuacct/@/cpu.cfs_quota_us", "-1\n"),
            ("cpu,cpuacct/@/cpu.cfs_period_us", "100000\n"),
            ("cpuset/@/cpuset.effective_cpus", "0-1,8\n"),
            ("memory/@/memory.usage_in_bytes", "1000\n"),
            ("memory/@/memory.stat", "inactive_file 1\ntotal_inactive_file 400\n"),
            ("memory/@/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cpu,cpuacct/@/cpuacct.usage", "3000000000\n"),
        ];
        let load = load(&lines.concat(), &files);
        assert_eq!((load.cpu_cores, load.cpu_utilization()), (Some(1.5), Some(0.5)));
        assert_eq!((load.memory_bytes, load.memory_limit_bytes), (Some(600.0), None));
    }
}

//! A replica's CPU and memory, from its cgroups.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::Place;
use super::process_scan::Cgroups;
use super::processes::read_text;
use crate::model::node::replica::Load;

/// Version 1 writes "no limit" as a number above this.
const UNLIMITED: f64 = (1u64 << 60) as f64;
/// How many first parts of a path a cgroup namespace may have hidden.
const MAX_HIDDEN: usize = 4;
const MAX_SEARCHED: usize = 4096;
/// Limits are most of the files, and seldom change.
const LIMITS_LAST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Meter {
    cgroups: Cgroups,
    found: Vec<Cgroup>,
    cpu_seconds: Option<(Instant, f64)>,
    limits: Option<(Instant, Load)>,
}

impl Meter {
    pub fn read(
        &mut self,
        root: &Path,
        cgroups: &Cgroups,
        node: Option<f64>,
        now: Instant,
    ) -> Load {
        if self.cgroups != *cgroups {
            let found = cgroups.iter().map(|places| Cgroup::find(root, places)).collect();
            *self = Self { cgroups: cgroups.clone(), found, ..Self::default() };
        }
        let sum = |read: fn(&Cgroup) -> Option<f64>| {
            self.found.iter().map(read).reduce(|a, b| Some(a? + b?)).flatten()
        };
        let used = sum(Cgroup::cpu_seconds);
        let before = std::mem::replace(&mut self.cpu_seconds, used.map(|used| (now, used)));
        let cores =
            used.zip(before).map(|(used, (at, was))| (used - was) / (now - at).as_secs_f64());
        self.limits.take_if(|(at, _)| now - *at >= LIMITS_LAST);
        let (_, limits) = *self.limits.get_or_insert_with(|| {
            let allowed = self.found.first().and_then(|first| first.allowed_cores().or(node));
            let cpu_limit_cores =
                sum(Cgroup::quota_cores).into_iter().chain(allowed).reduce(f64::min);
            let memory_limit_bytes = sum(Cgroup::memory_limit);
            (now, Load { cpu_limit_cores, memory_limit_bytes, ..Load::default() })
        });
        Load {
            // The count falls when a cgroup is made anew under its name.
            cpu_cores: cores.filter(|cores| cores.is_finite() && *cores >= 0.0),
            memory_bytes: sum(Cgroup::working_set),
            ..limits
        }
    }
}

pub fn cores_of_node(proc_root: &Path) -> Option<f64> {
    let text = read_text(&proc_root.join("stat"))?;
    let cores = text.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "));
    Some(cores.count() as f64).filter(|cores| *cores > 0.0)
}

/// Its folder in each hierarchy, by controller. That of version 2 is under the empty name.
struct Cgroup(Vec<(&'static str, PathBuf)>);

impl Cgroup {
    fn find(root: &Path, places: &[Place]) -> Self {
        let folder = |controller: &'static str| {
            let place =
                places.iter().find(|it| it.controllers.split(',').any(|c| c == controller))?;
            let is_hybrid = controller.is_empty() && !root.join("cgroup.controllers").exists();
            let mount = root.join(if is_hybrid { "unified" } else { &place.controllers });
            Some((controller, locate(mount, &place.path)?))
        };
        Self(["", "cpu", "cpuacct", "cpuset", "memory"].into_iter().filter_map(folder).collect())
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
            return Some(quota / self.number("cpu", "cpu.cfs_period_us")?).filter(|_| quota > 0.0);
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

    /// As the kubelet counts it when it evicts.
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
        v1.or_else(|| self.number("", "memory.max")).filter(|bytes| *bytes < UNLIMITED)
    }
}

/// A path that starts with `/..` has lost the ancestors that it shares with the agent's cgroup.
fn locate(mount: PathBuf, path: &str) -> Option<PathBuf> {
    let rest: PathBuf = path.split('/').filter(|part| !matches!(*part, "" | "..")).collect();
    if !path.starts_with("/..") {
        return Some(mount.join(rest));
    }
    let mut level = vec![mount];
    for _ in 0..=MAX_HIDDEN {
        if let Some(found) = level.iter().map(|above| above.join(&rest)).find(|it| it.is_dir()) {
            return Some(found);
        }
        let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        level = folders.map(|entry| entry.path()).take(MAX_SEARCHED).collect();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::cgroup;
    use super::*;

    /// The load after two seconds, in which the last file changes from 0 to what is given.
    fn load(membership: &str, files: &[(&str, &str)]) -> Load {
        let (root, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let write = |name: &str, text: &str| {
            let path = root.path().join(name.replace('@', "system.slice/a.service"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        files.iter().for_each(|(name, text)| write(name, text));
        let (counter, after) = files[files.len() - 1];
        write(counter, &after.replace('3', "0"));
        let (cgroups, mut meter) = ([cgroup::parse(membership).places].into(), Meter::default());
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

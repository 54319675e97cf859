//! Creates real cgroups. They lie below the cgroup of the test process, so that no process escapes
//! a limit that was set on the tests.

use std::fs;
use std::path::{Path, PathBuf};

/// One test's cgroups. Drop this after the processes in them have ended, to remove them.
pub struct Cgroups {
    /// The test's top cgroup in each hierarchy. Version 1 has a hierarchy for each controller.
    roots: Vec<PathBuf>,
}

impl Cgroups {
    /// Returns `None` if the machine has not mounted cgroups of that version. No two tests may use
    /// the same `name`.
    pub fn for_version(version: u8, name: &str) -> Option<Self> {
        let root = Path::new("/sys/fs/cgroup");
        let mut roots = Vec::new();
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let has_needed_controller = controllers
                .split(',')
                .any(|controller| ["cpu", "cpuacct", "memory"].contains(&controller));
            let mount = match version {
                1 if has_needed_controller => root.join(controllers),
                2 if controllers.is_empty() && root.join("unified").exists() => {
                    root.join("unified")
                }
                2 if controllers.is_empty() => root.to_owned(),
                _ => continue,
            };
            if mount.join(path).join("cgroup.procs").exists() {
                roots.push(mount.join(path).join(format!("goodput-{name}-{}", std::process::id())));
            }
        }
        eprintln!("cgroup v{version}: {}", if roots.is_empty() { "not mounted" } else { "tested" });
        (!roots.is_empty()).then_some(Self { roots })
    }

    /// Creates the cgroup at `path` in each hierarchy, and moves the process into it.
    pub fn add(&self, path: &str, pid: u32) {
        for root in &self.roots {
            fs::create_dir_all(root.join(path)).unwrap();
            fs::write(root.join(path).join("cgroup.procs"), pid.to_string()).unwrap();
        }
    }

    /// Writes `value` to a control file, and returns whether any hierarchy has that file.
    pub fn set(&self, file: &str, value: u64) -> bool {
        let found = self.roots.iter().map(|root| root.join(file)).find(|file| file.exists());
        found.inspect(|file| fs::write(file, value.to_string()).unwrap()).is_some()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        fn remove(directory: &Path) {
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).for_each(|entry| remove(&entry.path()));
            _ = fs::remove_dir(directory);
        }
        self.roots.iter().for_each(|root| remove(root));
    }
}

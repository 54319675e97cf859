//! Real cgroups, in a folder of the test's own below its own cgroup, so that no limit is escaped.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Cgroups {
    /// The test's folder in each hierarchy.
    tops: Vec<PathBuf>,
}

impl Cgroups {
    /// `None` where the machine has not mounted that version.
    pub fn of_version(version: u8, name: &str) -> Option<Self> {
        let (root, mut tops) = (Path::new("/sys/fs/cgroup"), Vec::new());
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let is_read =
                controllers.split(',').any(|it| ["cpu", "cpuacct", "memory"].contains(&it));
            let mount = match version {
                1 if is_read => root.join(controllers),
                2 if controllers.is_empty() && root.join("unified").exists() => {
                    root.join("unified")
                }
                2 if controllers.is_empty() => root.to_owned(),
                _ => continue,
            };
            if mount.join(path).join("cgroup.procs").exists() {
                tops.push(mount.join(path).join(format!("goodput-{name}-{}", std::process::id())));
            }
        }
        eprintln!("cgroup v{version}: {}", if tops.is_empty() { "not mounted" } else { "tested" });
        (!tops.is_empty()).then_some(Self { tops })
    }

    pub fn add(&self, path: &str, pid: u32) {
        for top in &self.tops {
            fs::create_dir_all(top.join(path)).unwrap();
            fs::write(top.join(path).join("cgroup.procs"), pid.to_string()).unwrap();
        }
    }

    /// Says whether any hierarchy has the file.
    pub fn set(&self, file: &str, value: u64) -> bool {
        let found = self.tops.iter().map(|top| top.join(file)).find(|file| file.exists());
        found.inspect(|file| fs::write(file, value.to_string()).unwrap()).is_some()
    }
}

impl Drop for Cgroups {
    /// Its processes must have ended.
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).for_each(|entry| remove(&entry.path()));
            _ = fs::remove_dir(folder);
        }
        self.tops.iter().for_each(|top| remove(top));
    }
}

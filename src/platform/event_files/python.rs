//! Lists the node's Python processes. Nearly every writer of event files is one, so no other
//! process is looked into.

use std::collections::BTreeMap;
use std::fs;

use crate::platform::processes::{ProcFs, Process};
use crate::util::time::Time;

/// A process may `exec` Python at any time, but most do so early. So it is checked again after this
/// share of its age, up to the limit.
const RECHECK_SHARE_OF_AGE: f64 = 0.25;
const MAX_RECHECK_SECS: f64 = 60.0;

/// Remembers the processes that are not Python, so that a scan does little more than list `/proc`.
#[derive(Default)]
pub struct PythonProcesses {
    by_pid: BTreeMap<u32, SeenProcess>,
}

struct SeenProcess {
    started_at: Time,
    check_at: Time,
    is_listed: bool,
}

impl PythonProcesses {
    /// Returns the running Python processes that goodput may look into.
    pub fn scan(&mut self, procfs: &ProcFs, now: Time) -> Vec<Process> {
        let mut found = Vec::new();
        for pid in procfs.pids() {
            let seen = self.by_pid.entry(pid).or_insert_with(|| {
                let started_at = procfs.process(pid).map(|process| process.id.started_at());
                // A kernel thread never runs a program.
                let check_at = if started_at.is_some() { now } else { f64::MAX };
                SeenProcess { started_at: started_at.unwrap_or(now), check_at, is_listed: true }
            });
            seen.is_listed = true;
            if now < seen.check_at {
                continue;
            }
            if is_python(procfs, pid) {
                found.extend(procfs.process(pid).filter(|process| !process.is_zombie));
            } else {
                let wait_secs = RECHECK_SHARE_OF_AGE * (now - seen.started_at);
                seen.check_at = now + wait_secs.min(MAX_RECHECK_SECS);
            }
        }
        self.by_pid.retain(|_, seen| std::mem::take(&mut seen.is_listed));
        found
    }
}

/// A script's process is named after the script, so this goes by the executable.
fn is_python(procfs: &ProcFs, pid: u32) -> bool {
    let program = fs::read_link(procfs.directory(pid).join("exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| name.to_string_lossy().contains("python"))
}

/// Whether `torchrun` or `mpirun` has started the process as a rank other than the first.
pub fn is_later_rank(procfs: &ProcFs, pid: u32) -> bool {
    let rank = |name: &str| procfs.variable(pid, name)?.parse::<u32>().ok();
    ["RANK", "OMPI_COMM_WORLD_RANK"].into_iter().find_map(rank).is_some_and(|rank| rank > 0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::util::time;

    #[test]
    fn a_shell_that_runs_python_in_its_place_is_found_within_the_longest_wait() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("7");
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("stat"), format!("7 (job) S 1 {}0 0", "0 ".repeat(17))).unwrap();
        symlink("/bin/bash", directory.join("exe")).unwrap();
        let (procfs, now) = (ProcFs::new(root.path().to_owned()), time::now());
        let mut processes = PythonProcesses::default();
        assert_eq!(processes.scan(&procfs, now).len(), 0);
        fs::remove_file(directory.join("exe")).unwrap();
        symlink("/opt/bin/python3.12", directory.join("exe")).unwrap();
        assert_eq!(processes.scan(&procfs, now + MAX_RECHECK_SECS)[0].id.pid, 7);
    }
}

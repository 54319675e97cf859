//! Finds the processes of Slurm jobs, whether or not the cluster puts them in cgroups.
//!
//! A process is a job's if its parent is, or if it runs as the job's owner and has the job's id in
//! `SLURM_JOB_ID`. Users can set that variable, but can so only move processes between their own
//! jobs.

use std::collections::BTreeMap;

use super::{ProcFs, Process};

/// Remembers which job each process is in, so that a scan reads little more than the jobs' own
/// processes. Scan often enough that no PID is freed and used again between two scans.
#[derive(Default)]
pub struct SlurmProcesses {
    /// The jobs of the last scan, with their owners' uids.
    owners: BTreeMap<u64, u32>,
    by_pid: BTreeMap<u32, Membership>,
}

#[derive(Clone, Copy, PartialEq)]
enum Membership {
    Job(u64),
    /// No job was found, once. The process may have been in the middle of an `exec`, when its
    /// environment is empty.
    Unconfirmed,
    NoJob,
}

impl SlurmProcesses {
    /// Returns the running processes of each job, oldest first. `owners` has the uid of each job's
    /// owner, by job id.
    pub fn scan(
        &mut self,
        procfs: &ProcFs,
        owners: &BTreeMap<u64, u32>,
    ) -> BTreeMap<u64, Vec<Process>> {
        let mut previous = std::mem::take(&mut self.by_pid);
        if owners.keys().any(|job| !self.owners.contains_key(job)) {
            previous.retain(|_, membership| matches!(membership, Membership::Job(_)));
        }
        self.owners.clone_from(owners);
        let mut by_job: BTreeMap<_, _> = owners.keys().map(|job| (*job, Vec::new())).collect();
        if owners.is_empty() {
            return by_job;
        }

        let mut candidates = Vec::new();
        for pid in procfs.pids() {
            if previous.get(&pid) != Some(&Membership::NoJob) {
                candidates.extend(procfs.process(pid).filter(|process| !process.is_zombie));
            }
            self.by_pid.insert(pid, Membership::NoJob);
        }
        candidates.sort_by_key(|process| (process.id.start_ticks, process.id.pid));
        for process in candidates {
            let pid = process.id.pid;
            let membership = match (previous.get(&pid), self.by_pid.get(&process.parent)) {
                (Some(&Membership::Job(job)), _) | (_, Some(&Membership::Job(job))) => {
                    Membership::Job(job)
                }
                // A task is a copy of slurmstepd until its prolog has run and its container is up.
                _ if process.command == "slurmstepd" => Membership::Unconfirmed,
                (earlier, _) => match self.job_in_environment(procfs, pid) {
                    Some(job) => Membership::Job(job),
                    None if earlier.is_none() => Membership::Unconfirmed,
                    None => Membership::NoJob,
                },
            };
            self.by_pid.insert(pid, membership);
            if let Membership::Job(job) = membership
                && let Some(processes) = by_job.get_mut(&job)
            {
                processes.push(process);
            }
        }
        by_job
    }

    fn job_in_environment(&self, procfs: &ProcFs, pid: u32) -> Option<u64> {
        let uid = procfs.credentials(pid)?.uid;
        if !self.owners.values().any(|owner| *owner == uid) {
            return None;
        }
        let job = procfs.variable(pid, "SLURM_JOB_ID")?.parse().ok()?;
        (self.owners.get(&job) == Some(&uid)).then_some(job)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_job_has_its_owners_processes_that_name_it_and_their_children() {
        let root = tempfile::tempdir().unwrap();
        let write = |pid: u32, parent: u32, command: &str, uid: u32, environment: &str| {
            let directory = root.path().join(pid.to_string());
            fs::create_dir_all(&directory).unwrap();
            let stat = format!("{pid} ({command}) S {parent} {}{pid} 0", "0 ".repeat(17));
            fs::write(directory.join("stat"), stat).unwrap();
            fs::write(directory.join("status"), format!("Uid:\t{uid}\nGid:\t{uid}\n")).unwrap();
            fs::write(directory.join("environ"), environment).unwrap();
        };
        write(10, 1, "bash", 1000, "A=b\0SLURM_JOB_ID=42\0");
        write(11, 10, "python", 1000, "");
        write(12, 1, "other-user", 1001, "SLURM_JOB_ID=42\0");
        write(13, 1, "later-job", 1001, "SLURM_JOB_ID=43\0");
        write(14, 1, "slurmstepd", 1000, "");
        let procfs = ProcFs::new(root.path().to_owned());
        let mut processes = SlurmProcesses::default();
        let mut pids = |owners: &[(u64, u32)]| -> Vec<Vec<u32>> {
            let by_job = processes.scan(&procfs, &owners.iter().copied().collect());
            by_job.values().map(|job| job.iter().map(|process| process.id.pid).collect()).collect()
        };
        for _ in 0..3 {
            assert_eq!(pids(&[(42, 1000)]), [[10, 11]]);
        }
        write(14, 1, "task", 1000, "SLURM_JOB_ID=42\0");
        assert_eq!(pids(&[(42, 1000)]), [[10, 11, 14]]);
        assert_eq!(pids(&[(42, 1000), (43, 1001)]), [vec![10, 11, 14], vec![13]]);
    }
}

//! Tells which followed job a process belongs to, in terms of that job's log.
//!
//! | The process | Belongs to |
//! |---|---|
//! | has `SLURM_JOB_ID`, or an ancestor with its user has | that Slurm job, if it is its user's |
//! | is in the cgroup of a pod or a Docker container | that container |
//! | writes a plain log, or inherits it from its launcher | the job of that log |
//!
//! The first row that applies counts, unless a container shows no training and the plain log does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::collect::gpu_attribution::cgroup::{self, CgroupOwner};
use crate::model::origin::{Origin, PodId, SourceKind};
use crate::platform::kubernetes::Pods;
use crate::platform::processes::{ProcFs, Process, ProcessId, read_text};
use crate::state::registry::Registry;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::Time;

/// What is read of a process that is younger than this is read again. Its environment is empty
/// during an `exec`, and a runtime moves it to its cgroup only after the fork.
const SETTLING_SECS: f64 = 3.0;

/// The log whose job key and origin a job's event files take.
#[derive(Clone)]
pub struct JobLog {
    pub source: SourceHandle,
    pub origin: Arc<Origin>,
    is_training: bool,
}

/// The logs that may have a running process, at one moment.
#[derive(Default)]
pub struct JobLogs {
    by_writer: BTreeMap<ProcessId, Vec<JobLog>>,
    /// By the job's id and its owner's uid.
    by_slurm_job: BTreeMap<(u64, u32), JobLog>,
    by_docker_id: BTreeMap<String, JobLog>,
    /// By the pod's UID, and then by the container's name. Each has its restart count.
    by_pod: BTreeMap<String, BTreeMap<String, (Option<u32>, JobLog)>>,
    /// The event files under `--logs` that no job has taken over.
    pub listed_event_files: Arc<Vec<PathBuf>>,
}

/// What ties one process to a job.
pub struct Membership {
    uid: Option<u32>,
    process: ProcessId,
    /// The ancestors whose logs the process may inherit, nearest first. They end at another user's
    /// process, so that a daemon's log gets no user's files. They also end after a process whose
    /// stdout is a file, since that is a job with a log of its own.
    launchers: Vec<ProcessId>,
    slurm_job: Option<u64>,
    cgroups: String,
    cgroup_owner: Option<CgroupOwner>,
    is_settled: bool,
}

/// Caches the membership of each running process.
#[derive(Default)]
pub struct Memberships(BTreeMap<ProcessId, Membership>);

impl JobLogs {
    pub fn from_registry(registry: &Registry) -> Self {
        let mut logs = Self::default();
        let mut listed_event_files = Vec::new();
        for (_, source) in registry.sources() {
            let state = lock(&source);
            let meta = state.meta();
            let Some(file) = meta.position.file().filter(|_| meta.gone_at.is_none()) else {
                continue;
            };
            if meta.position.is_event_file() {
                listed_event_files.extend(meta.is_under_logs().then(|| PathBuf::from(&file.path)));
                continue;
            }
            let is_training = state.is_training();
            let log = JobLog { source: source.clone(), origin: meta.origin.clone(), is_training };
            match (meta.origin.kind(), meta.position.slurm_writer()) {
                (_, Some(writer)) if meta.origin.slurm_launch().is_none() => {
                    logs.by_slurm_job.entry((writer.job, writer.uid)).or_insert(log);
                }
                (SourceKind::Docker { id }, _) => _ = logs.by_docker_id.insert(id.to_owned(), log),
                (SourceKind::Pod { pod: Some(pod), container, restart }, _) => {
                    let containers = logs.by_pod.entry(pod.uid.to_owned()).or_default();
                    if containers.get(container).is_none_or(|(other, _)| *other < restart) {
                        containers.insert(container.to_owned(), (restart, log));
                    }
                }
                (SourceKind::File, _) => {
                    for writer in state.writer_processes() {
                        logs.by_writer.entry(writer).or_default().push(log.clone());
                    }
                }
                _ => {}
            }
        }
        Self { listed_event_files: Arc::new(listed_event_files), ..logs }
    }

    /// Returns the log of the container's latest run. `unit` is the pod's.
    pub fn of_container(&self, unit: &str, container: &str) -> Option<&JobLog> {
        let (_, log) = self.by_pod.get(PodId::parse(unit)?.uid)?.get(container)?;
        Some(log)
    }

    pub fn of_process(&self, process: &Membership, pods: &Pods) -> Option<&JobLog> {
        let of_slurm =
            process.slurm_job.zip(process.uid).and_then(|job| self.by_slurm_job.get(&job));
        let of_container = match &process.cgroup_owner {
            Some(CgroupOwner::Pod(uid)) => self.in_pod(uid, &process.cgroups, pods),
            // Users name the cgroups below their service manager, and could imitate a container's.
            Some(CgroupOwner::Container(id)) if !process.cgroups.contains("/user@") => {
                self.by_docker_id.get(id)
            }
            _ => None,
        };
        let written = self.plain_log(process);
        // A Slurm job's training may be in the file of a step, which has the same job key.
        of_slurm.or_else(|| {
            [of_container, written].into_iter().flatten().min_by_key(|log| !log.is_training)
        })
    }

    fn plain_log(&self, process: &Membership) -> Option<&JobLog> {
        if let Some(own) = self.by_writer.get(&process.process) {
            return own.iter().min_by_key(|log| !log.is_training);
        }
        // A launcher that writes several jobs' logs does not show which is this process's.
        let inherited = process.launchers.iter().find_map(|id| self.by_writer.get(id))?;
        let first = inherited.first()?;
        inherited.iter().all(|log| log.origin.unit == first.origin.unit).then_some(first)
    }

    /// Only the API server knows which container has which cgroup. Without it, the container that
    /// trains is taken, or else the first.
    fn in_pod(&self, uid: &str, cgroups: &str, pods: &Pods) -> Option<&JobLog> {
        let containers = self.by_pod.get(uid)?;
        let likeliest =
            containers.values().map(|(_, log)| log).min_by_key(|log| !log.is_training)?;
        let Some(pod) = pods.get(&likeliest.origin.unit) else { return Some(likeliest) };
        let (name, run) = pod.containers.iter().find(|(_, run)| cgroups.contains(&run.id))?;
        let (restart, log) = containers.get(name)?;
        (*restart == Some(run.restart)).then_some(log)
    }
}

impl Memberships {
    pub fn get(&mut self, procfs: &ProcFs, process: &Process, now: Time) -> &Membership {
        if self.0.get(&process.id).is_some_and(|membership| !membership.is_settled) {
            self.0.remove(&process.id);
        }
        self.0.entry(process.id).or_insert_with(|| Membership::read(procfs, process, now))
    }

    /// Forgets all processes but these.
    pub fn retain(&mut self, running: &[Process]) {
        let mut previous = std::mem::take(&mut self.0);
        self.0.extend(running.iter().filter_map(|process| previous.remove_entry(&process.id)));
    }
}

impl Membership {
    fn read(procfs: &ProcFs, process: &Process, now: Time) -> Self {
        let uid_of = |id: &ProcessId| procfs.credentials(id.pid).map(|credentials| credentials.uid);
        let uid = uid_of(&process.id);
        let ancestors = procfs.ancestors(process).map(|ancestor| ancestor.id);
        let lineage: Vec<ProcessId> =
            [process.id].into_iter().chain(ancestors.take_while(|id| uid_of(id) == uid)).collect();
        let slurm_job = |id: &ProcessId| procfs.variable(id.pid, "SLURM_JOB_ID")?.parse().ok();
        let cgroups =
            read_text(&procfs.directory(process.id.pid).join("cgroup")).unwrap_or_default();
        let has_own_log = |id: ProcessId| {
            let stdout = procfs.descriptor(id.pid, 1).map(|stdout| stdout.target);
            stdout.is_some_and(|path| path.is_absolute() && !path.starts_with("/dev"))
        };
        let launches = lineage.windows(2).take_while(|pair| !has_own_log(pair[0]));
        Self {
            uid,
            slurm_job: lineage.iter().find_map(slurm_job),
            process: process.id,
            launchers: launches.map(|pair| pair[1]).collect(),
            cgroup_owner: cgroup::parse(&cgroups).group,
            cgroups,
            is_settled: now - process.id.started_at() > SETTLING_SECS,
        }
    }
}

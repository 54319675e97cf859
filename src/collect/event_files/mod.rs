//! Follows TensorBoard's event files. The agent finds them in three ways.
//!
//! | Found | By | Job key | Read as |
//! |---|---|---|---|
//! | under `--logs` | `listed`, on the thread `files` | that of its directory | the agent |
//! | through a job's Python process | `job` | the job's | that process's user |
//! | in the directory that a pod names | `job` | the pod's | the agent |
//!
//! The thread `event-files` touches no job's file system. It lists the Python processes, and
//! `job_logs` tells which job each belongs to. A job gets a thread of its own while it is searched
//! or has a file to read, so that a hung mount holds up no other job.
//!
//! `source` moves one file's bytes to its source, and `known_files` sees to it that a file gets
//! only one source, however it is found. `concurrent_runs` splits a job that trains several runs.

mod concurrent_runs;
mod job;
mod job_logs;
mod known_files;
mod listed;
mod source;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::pod_metadata;
use crate::model::origin::Origin;
use crate::platform::event_files::PythonProcesses;
use crate::platform::kubernetes::Pods;
use crate::platform::processes::ProcFs;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::{Stop, Worker};
use job::{Assignment, JobFiles};
use job_logs::{JobLogs, Memberships};
pub use listed::ListedEventFiles;

/// How often the processes are listed while some job has a Python process, or may soon have one.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A job may start for this long after a log has appeared, or after another job's last process.
const START_WINDOW: Duration = Duration::from_secs(30);
/// How often the processes are listed otherwise. A file that is found late is read from its start.
const IDLE_SURVEY_INTERVAL: Duration = Duration::from_secs(10);
/// The most jobs that have a thread at once. More take turns. The systemd unit allows 256 threads.
const MAX_JOB_THREADS: usize = 96;

/// What all threads that read event files share.
pub struct EventFileInput {
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    pods: Arc<Pods>,
    procfs: ProcFs,
    /// Held from the check that a file has no source until it has one. It comes before all locks of
    /// `state`, and is never held during a file system call.
    adding: Mutex<()>,
}

impl EventFileInput {
    pub fn new(
        registry: Arc<Registry>,
        profiles: Arc<ActiveProfiles>,
        pods: Arc<Pods>,
        procfs: ProcFs,
    ) -> Arc<Self> {
        Arc::new(Self { registry, profiles, pods, procfs, adding: Mutex::default() })
    }
}

/// Starts the thread `event-files`.
pub fn start(input: Arc<EventFileInput>) -> io::Result<Worker> {
    Worker::start("event-files", move |stop| {
        let mut surveyor = Surveyor::new(input);
        let [mut active_at, mut surveyed_at] = [Instant::now(); 2];
        let mut newest_source = 0;
        while !stop.is_requested() {
            let known_source =
                std::mem::replace(&mut newest_source, surveyor.input.registry.last_source_number());
            if known_source != newest_source || !surveyor.jobs.is_empty() {
                active_at = Instant::now();
            }
            if active_at.elapsed() < START_WINDOW || surveyed_at.elapsed() >= IDLE_SURVEY_INTERVAL {
                surveyor.survey(&stop);
                surveyed_at = Instant::now();
            }
            thread::park_timeout(SURVEY_INTERVAL);
        }
    })
}

/// What this node runs of one job: a container, a start of a Slurm job, or a plain log's writers.
/// The parts are those of an `Origin`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ReplicaId {
    unit: String,
    container: Option<String>,
}

impl ReplicaId {
    fn from_origin(origin: &Origin) -> Self {
        Self { unit: origin.unit.clone(), container: origin.container.clone() }
    }
}

/// The state of the thread `event-files`.
struct Surveyor {
    input: Arc<EventFileInput>,
    pythons: PythonProcesses,
    memberships: Memberships,
    jobs: BTreeMap<ReplicaId, WatchedJob>,
    pods_version: u64,
    /// At the last survey, some job had to wait for a thread.
    is_crowded: bool,
}

#[derive(Default)]
struct WatchedJob {
    assignment: Arc<Mutex<Assignment>>,
    /// The job's thread holds this lock for as long as it runs.
    files: Arc<Mutex<JobFiles>>,
    thread: Option<Worker>,
    thread_started_at: Time,
}

impl Surveyor {
    /// Resumes the stored sources that were being read for a job.
    fn new(input: Arc<EventFileInput>) -> Self {
        let mut jobs: BTreeMap<ReplicaId, WatchedJob> = BTreeMap::new();
        for (_, source) in input.registry.sources() {
            let state = lock(&source);
            let meta = state.meta();
            let is_of_job = meta.position.is_event_file() && !meta.is_under_logs();
            let replica = ReplicaId::from_origin(&meta.origin);
            if is_of_job && meta.gone_at.is_none() {
                drop(state);
                lock(&jobs.entry(replica).or_default().files).resume(&input.procfs, source);
            }
        }
        let (pythons, memberships) = Default::default();
        Self { input, pythons, memberships, jobs, pods_version: 0, is_crowded: false }
    }

    /// Tells each job what it has at present, and starts the threads of those with work to do.
    fn survey(&mut self, stop: &Stop) {
        self.apply_pod_changes();
        let mut assignments = self.assign();
        for replica in assignments.keys() {
            self.jobs.entry(replica.clone()).or_default();
        }
        self.jobs.retain(|replica, job| {
            let assignment = assignments.remove(replica);
            let is_assigned = assignment.is_some();
            let mut shared = lock(&job.assignment);
            let last_log = shared.log.take();
            *shared = assignment.unwrap_or(Assignment { log: last_log, ..Assignment::default() });
            shared.must_take_turns = self.is_crowded;
            is_assigned || job.has_thread() || !lock(&job.files).is_empty()
        });

        let now = time::now();
        let (busy, mut due): (Vec<_>, Vec<_>) =
            self.jobs.values_mut().partition(|job| job.has_thread());
        due.retain(|job| lock(&job.files).has_work(&lock(&job.assignment), now));
        due.sort_by(|a, b| a.thread_started_at.total_cmp(&b.thread_started_at));
        let room = MAX_JOB_THREADS.saturating_sub(busy.len());
        self.is_crowded = due.len() > room;
        for job in due.into_iter().take(room) {
            let (input, stop) = (self.input.clone(), stop.clone());
            let (files, assignment) = (job.files.clone(), job.assignment.clone());
            let run = move |_| lock(&files).run(&input, &assignment, &stop);
            job.thread = Worker::start("job-events", run).ok();
            job.thread_started_at = now;
        }
    }

    fn assign(&mut self) -> BTreeMap<ReplicaId, Assignment> {
        let EventFileInput { registry, pods, procfs, .. } = &*self.input;
        let now = time::now();
        let processes = self.pythons.scan(procfs, now);
        let directories = pods.event_directories();
        self.memberships.retain(&processes);
        let mut assignments: BTreeMap<ReplicaId, Assignment> = BTreeMap::new();
        if processes.is_empty() && directories.is_empty() {
            return assignments;
        }
        let logs = JobLogs::from_registry(registry);
        for process in processes {
            let Some(log) = logs.of_process(self.memberships.get(procfs, &process, now), pods)
            else {
                continue;
            };
            // The annotation gives the same files, and needs no running process.
            if directories.contains_key(&log.origin.unit) {
                continue;
            }
            let assignment = assignments.entry(ReplicaId::from_origin(&log.origin)).or_default();
            assignment.log = Some(log.clone());
            assignment.listed_files = logs.listed_event_files.clone();
            assignment.processes.push(process);
        }
        for (unit, directory) in directories {
            if let Some(log) = logs.of_container(&unit, &directory.in_volume.container) {
                let assignment =
                    assignments.entry(ReplicaId::from_origin(&log.origin)).or_default();
                assignment.log = Some(log.clone());
                assignment.directory = Some(directory);
            }
        }
        assignments
    }

    /// Lets the event files of pods follow their pods' logs, when those move to another job key.
    fn apply_pod_changes(&mut self) {
        let EventFileInput { registry, pods, .. } = &*self.input;
        let version = pods.version();
        if std::mem::replace(&mut self.pods_version, version) != version {
            for (_, source) in registry.sources() {
                if lock(&source).meta().position.is_event_file() {
                    pod_metadata::update(registry, pods, &source);
                }
            }
        }
    }
}

impl WatchedJob {
    fn has_thread(&self) -> bool {
        self.thread.as_ref().is_some_and(Worker::is_running)
    }
}

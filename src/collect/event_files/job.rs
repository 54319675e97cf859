//! Finds and reads the event files of one job, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tracing::warn;

use super::EventFileInput;
use super::concurrent_runs::{JobRuns, separated_key};
use super::job_logs::JobLog;
use super::known_files::{KnownFiles, MAX_FILES_PER_OWNER, NewFile, file_identity};
use super::source::EventFileSource;
use crate::collect::file_source::{NextRead, PAUSE_POLL_INTERVAL};
use crate::collect::pod_metadata;
use crate::model::event_file::EventFileName;
use crate::model::origin::SourceKind;
use crate::platform::event_files::{
    FileSystemView, JobProcesses, ProcessView, SearchSchedule, Walk, find_event_files,
};
use crate::platform::kubernetes::EventDirectory;
use crate::platform::logfile::open::{ReadBuffers, open_regular};
use crate::platform::processes::{ProcFs, Process, ProcessId};
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::Stop;

/// How often the files are checked. The kubelet removes a pod's volumes a second or two after its
/// last records are written.
const PASS_INTERVAL: Duration = Duration::from_millis(300);
/// The most files that are held open for one job. Older ones are opened for each read.
const MAX_HELD_FILES: usize = 32;
/// A job's files have fallen silent once they are this much later than twice their previous pause.
/// It is less than the 10 s that make a stall.
const SILENCE_MARGIN_SECS: f64 = 3.0;
/// The longest wait between two searches of a pod's directory. A restart inside the container
/// cannot be seen, so this is far less than for processes.
const MAX_DIRECTORY_SEARCH_WAIT_SECS: f64 = 20.0;
const MAX_DIRECTORY_DEPTH: usize = 8;

/// What the thread `event-files` last found out about a job.
#[derive(Clone, Default)]
pub struct Assignment {
    pub log: Option<JobLog>,
    /// Its running Python processes.
    pub processes: Vec<Process>,
    /// All event files under `--logs` that no job has taken over.
    pub listed_files: Arc<Vec<PathBuf>>,
    pub directory: Option<EventDirectory>,
    /// Other jobs are waiting for a thread, so the job's thread ends after each pass.
    pub must_take_turns: bool,
}

/// One job's event files, and the state of the search for more.
#[derive(Default)]
pub struct JobFiles {
    processes: JobProcesses,
    directory_schedule: SearchSchedule,
    /// The pod's directory as it was last searched.
    searched_directory: Option<EventDirectory>,
    /// The files that may still grow, each with its writer if it was found through one.
    followed: Vec<(EventFileSource, Option<ProcessId>)>,
    runs: JobRuns,
    /// The paths that have been dealt with, and need not be opened again.
    seen_paths: BTreeSet<PathBuf>,
    /// When any of the files last grew, and how long after the time before.
    last_growth: Option<(Time, f64)>,
    has_had_files: bool,
    has_warned: bool,
}

/// An event file that a search has shown to be the job's.
struct FoundFile {
    path: PathBuf,
    metadata: Metadata,
    /// For a file that was found through a process.
    writer: Option<(ProcessId, ProcessView)>,
    file: Option<File>,
}

impl JobFiles {
    /// Takes up a stored source.
    pub fn resume(&mut self, procfs: &ProcFs, source: SourceHandle) {
        if let Some(file) = EventFileSource::new(source) {
            let writer = file.view.as_ref().map(|view| view.process);
            // A writer that has exited no longer shows whether it was a rank.
            if writer.is_none_or(|writer| procfs.is_running(writer)) {
                self.runs.add(procfs, &file.path, &file.source, writer);
            }
            self.followed.push((file, writer));
            self.has_had_files = true;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.followed.is_empty() && self.processes.is_empty()
    }

    /// Whether `run` has anything to do. This makes no file system call.
    pub fn has_work(&mut self, assignment: &Assignment, now: Time) -> bool {
        self.processes.consider(&assignment.listed_files);
        !self.followed.is_empty()
            || !self.processes.has_observed(&assignment.processes)
            || self.processes.is_search_due(now)
            || self.is_directory_search_due(assignment, now)
    }

    /// Searches and reads, until the job has no file that may still grow.
    pub fn run(&mut self, input: &EventFileInput, assignment: &Mutex<Assignment>, stop: &Stop) {
        let mut buffers = None;
        while !stop.is_requested() {
            let assignment = lock(assignment).clone();
            let now = time::now();
            // If a call hangs from here on, the job is not taken to be stalled.
            for (file, _) in self.followed.iter().filter(|(file, _)| file.is_due(now)) {
                lock(&file.source).mark_behind(false, now);
            }
            self.search(input, &assignment, now);
            if self.followed.is_empty() {
                return;
            }
            let next_read = self.read_turns(input, &assignment, buffers.get_or_insert_default());
            if let Some(log) = &assignment.log {
                self.runs.separate(&input.registry, log, self.followed.is_empty());
            }
            match next_read {
                _ if assignment.must_take_turns => return,
                NextRead::Now => {}
                NextRead::AfterCompaction => thread::sleep(PAUSE_POLL_INTERVAL),
                NextRead::Soon | NextRead::OnChange => thread::sleep(PASS_INTERVAL),
            }
        }
    }

    fn search(&mut self, input: &EventFileInput, assignment: &Assignment, now: Time) {
        let Some(log) = &assignment.log else { return };
        if !self.processes.has_observed(&assignment.processes) {
            self.processes.observe(&input.procfs, &assignment.processes, now);
        }
        self.processes.consider(&assignment.listed_files);
        if let Some((grown_at, pause_secs)) = self.last_growth
            && let silent_since = grown_at + 2.0 * pause_secs + SILENCE_MARGIN_SECS
            && now > silent_since
        {
            self.processes.schedule.silent_since = silent_since;
            self.directory_schedule.silent_since = silent_since;
        }
        let started_at = container_start(input, log).or(self.processes.started_at());
        let mut found = Vec::new();
        if self.processes.is_search_due(now) {
            found = self.search_processes(input, log);
        }
        if self.is_directory_search_due(assignment, now) {
            self.searched_directory.clone_from(&assignment.directory);
            found.extend(self.search_directory(input).unwrap_or_default());
            self.directory_schedule.record_search(now, time::now());
        }
        if !found.is_empty() {
            self.add_sources(input, log, found);
        }
        if self.has_had_files {
            lock(&log.source).count_without_lines(started_at);
        }
    }

    fn search_processes(&mut self, input: &EventFileInput, log: &JobLog) -> Vec<FoundFile> {
        let mut found = Vec::new();
        let outcome = self.processes.search(&input.procfs, |written| {
            if !self.seen_paths.contains(&written.path) {
                let has_room = found.len() < MAX_HELD_FILES;
                found.push(FoundFile {
                    path: written.path,
                    metadata: written.metadata,
                    writer: Some((written.writer, written.view)),
                    file: has_room.then_some(written.file),
                });
            }
        });
        if let Err(error) = outcome
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn!(
                job = ?log.origin.unit,
                "cannot act as a job's user to look for its event files: {error}; give the agent CAP_SETUID and CAP_SETGID"
            );
        }
        found
    }

    fn is_directory_search_due(&mut self, assignment: &Assignment, now: Time) -> bool {
        let Some(directory) = &assignment.directory else { return false };
        let has_changed = self.searched_directory.as_ref() != Some(directory);
        self.directory_schedule.is_urgent |= has_changed;
        let launched_at = directory.container_started;
        (has_changed || !directory.has_pod_ended)
            && self.directory_schedule.is_due(launched_at, MAX_DIRECTORY_SEARCH_WAIT_SECS, now)
    }

    /// Returns the new files in the pod's directory that the pod itself has written. Those of other
    /// ranks are read on their own nodes.
    fn search_directory(&self, input: &EventFileInput) -> Option<Vec<FoundFile>> {
        let directory = self.searched_directory.as_ref()?;
        let pods_directory = input.pods.settings.pod_volumes.as_ref()?.canonicalize().ok()?;
        let directories = &[directory.locate(&pods_directory)?];
        let walk =
            Walk { directories, max_depth: MAX_DIRECTORY_DEPTH, since: directory.pod_started };
        let paths = find_event_files(&FileSystemView::own().ok()?, &walk).ok()?;
        let is_new = |path: &PathBuf| {
            !self.seen_paths.contains(path)
                && EventFileName::parse(path).is_some_and(|name| directory.is_written_by_pod(name))
        };
        let describe = |path: PathBuf| {
            // An unreadable file gets a source too, which reports the fault.
            let metadata = open_regular(&path).and_then(|file| file.metadata());
            let metadata = metadata.or_else(|_| path.symlink_metadata()).ok()?;
            Some(FoundFile { path, metadata, writer: None, file: None })
        };
        Some(paths.into_iter().filter(is_new).filter_map(describe).collect())
    }

    fn add_sources(&mut self, input: &EventFileInput, log: &JobLog, found: Vec<FoundFile>) {
        let registry = &input.registry;
        let mut added = Vec::new();
        let mut known = KnownFiles::lock(input);
        let Some(key) = registry.key_of(&log.source) else { return };
        let log_origin = lock(&log.source).meta().origin.clone();
        for FoundFile { path, metadata, writer, file } in &found {
            if self.seen_paths.len() >= MAX_FILES_PER_OWNER {
                self.warn_of_limit(path);
                break;
            }
            self.seen_paths.insert(path.clone());
            let mut origin = log_origin.for_event_file(path, file_identity(metadata));
            let own_key = separated_key(registry, &key, path);
            if let Some(own_key) = &own_key {
                origin = origin.for_concurrent_run(own_key.stable_name());
            }
            let new = NewFile { path, origin, writer: writer.clone().map(|(_, view)| view) };
            if let Some(other) = known.source_of(&new) {
                let meta = lock(other).meta().clone();
                // What has been published or compacted under another key must stay there.
                if !meta.is_under_logs() || meta.is_trimmed || registry.is_published(&meta.origin) {
                    continue;
                }
                registry.remove_source(other);
            }
            match known.add(own_key.unwrap_or_else(|| key.clone()), new, time::now()) {
                Some(source) => added.push((source, writer.as_ref().map(|(id, _)| *id), file)),
                None => self.warn_of_limit(path),
            }
        }
        drop(known);
        for (mut source, writer, file) in added {
            pod_metadata::update(registry, &input.pods, &source.source);
            if lock(&source.source).meta().origin.unit == log_origin.unit {
                self.runs.add(&input.procfs, &source.path, &source.source, writer);
            }
            source.held_file = file.as_ref().and_then(|file| file.try_clone().ok());
            self.followed.push((source, writer));
            self.has_had_files = true;
            registry.request_persist();
        }
    }

    fn warn_of_limit(&mut self, path: &Path) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!("{path:?} is not read, because the agent has reached its limit on event files");
        }
    }

    /// Gives a turn to each file that is due, and finishes those that can no longer grow.
    fn read_turns(
        &mut self,
        input: &EventFileInput,
        assignment: &Assignment,
        buffers: &mut ReadBuffers,
    ) -> NextRead {
        let mut soonest = NextRead::OnChange;
        let mut newer_count = self.followed.len();
        let mut has_grown = false;
        let mut exits: BTreeMap<ProcessId, bool> = BTreeMap::new();
        let is_pod_running = assignment.directory.as_ref().is_some_and(|pod| !pod.has_pod_ended);
        self.followed.retain_mut(|(file, writer)| {
            newer_count -= 1;
            if lock(&file.source).is_removed() {
                return false;
            }
            // This is checked before the read, which then sees all that the writer has written.
            let has_exited = writer.is_some_and(|writer| {
                *exits.entry(writer).or_insert_with(|| !input.procfs.is_running(writer))
            });
            if has_exited {
                file.prepare_last_read();
            }
            let is_due = file.is_due(time::now());
            let read_before = lock(&file.source).reader().position();
            let next_read = if is_due { file.read(input, buffers) } else { NextRead::OnChange };
            soonest = soonest.min(next_read);
            has_grown |= lock(&file.source).reader().position() > read_before;
            if newer_count >= MAX_HELD_FILES {
                file.held_file = None;
            }
            let is_volume_gone = writer.is_none() && file.is_missing && !is_pod_running;
            let is_finished = next_read == NextRead::OnChange && (has_exited || is_volume_gone);
            if is_finished {
                let mut source = lock(&file.source);
                source.set_gone(true, time::now());
                source.mark_caught_up();
                input.registry.request_persist();
            }
            !is_finished
        });
        if has_grown {
            let now = time::now();
            self.last_growth = Some((now, self.last_growth.map_or(0.0, |(at, _)| now - at)));
        }
        soonest
    }
}

/// Returns when the container that writes `log` began, according to the API server.
fn container_start(input: &EventFileInput, log: &JobLog) -> Option<Time> {
    let SourceKind::Pod { container, restart, .. } = log.origin.kind() else { return None };
    let pod = input.pods.get(&log.origin.unit)?;
    pod.containers.get(container).filter(|run| Some(run.restart) == restart)?.started
}

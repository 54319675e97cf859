//! The thread that finds log files and reads them in turns. The agent runs one for the paths under
//! `--logs`, and on Kubernetes another for files in pods' volumes.
//!
//! Each pass of the thread's loop takes the file notifications (`watch`), searches for logs if that
//! is due (`schedule`), and gives one turn to each log that may have grown (`followed_log`). Then
//! it sleeps, unless a log has more to read. Event files under `--logs` are found by the same
//! search, and handed to `ListedEventFiles`.

mod followed_log;
mod schedule;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{fs, io, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{debug, warn};

use super::event_files::{EventFileInput, ListedEventFiles};
use super::file_source::{FileSource, NextRead, PAUSE_POLL_INTERVAL, unreadable_message};
use super::pod_metadata;
use super::slurm::SlurmFiles;
use crate::model::event_file::EventFileName;
use crate::platform::health::InputStatus;
use crate::platform::kubernetes::Pods;
use crate::platform::logfile::discover::{self, LinkPolicy, SearchResult, Skipped};
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::rotation;
use crate::platform::logfile::tail::{FileId, FilePosition};
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{FileMeta, Position, SourceMeta};
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::{Stop, Worker};
use followed_log::FollowedLog;
use schedule::{ReadSchedule, WatchCoverage};
use watch::DirectoryWatcher;

/// A new file counts as written just now if it is at most this large, and younger than
/// `MAX_FRESH_AGE_SECS`. Any other was probably copied or moved here, so the time at which its
/// lines are read says nothing about when they were written.
const MAX_FRESH_BYTES: u64 = 16 * 1024;
const MAX_FRESH_AGE_SECS: f64 = 60.0;
/// The most files that stay open between turns. An open file is cheaper to check, and can still be
/// read after it is deleted.
const MAX_OPEN_FILES: u64 = 4096;
/// The file descriptors that are set aside before the logs get half of the rest. The agent also
/// needs descriptors for sockets, its state, the other inputs and a log's rotations.
const RESERVED_DESCRIPTORS: u64 = 48;
/// By how many files a log that is about to be read again may exceed the limit on open files.
const EXTRA_FILES_WHILE_BUSY: usize = 4;
/// The most logs of one untrusted user, so that nobody can use up the agent's limit on sources by
/// filling a shared directory.
const MAX_LOGS_PER_USER: usize = 5000;

/// Where a thread looks for logs.
pub enum LogScope {
    /// The files, directories and globs given to `--logs`.
    Paths(Vec<PathBuf>, Arc<EventFileInput>),
    /// The files that pods name in their volumes, below this pods directory of the kubelet. A
    /// tenant's volume may hang, so these are read by a separate thread.
    Volumes(PathBuf),
}

impl LogScope {
    /// Returns the input's name in health reports and messages.
    fn name(&self) -> &'static str {
        if self.is_volumes() { "logs in volumes" } else { "the logs" }
    }

    fn is_volumes(&self) -> bool {
        matches!(self, Self::Volumes(_))
    }
}

/// Starts the thread. Once it is asked to stop, it searches once more and reads what is left.
pub fn start(
    scope: LogScope,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    pods: Arc<Pods>,
) -> io::Result<Worker> {
    // Start the liveness timer here, because a hung mount may block even the first pass.
    let last_pass = (!scope.is_volumes()).then(time::now);
    let input =
        InputStatus { has_caught_up: scope.is_volumes(), last_pass, ..InputStatus::default() };
    registry.health().report(scope.name(), input);
    let name = if scope.is_volumes() { "volumes" } else { "files" };
    let watch = DirectoryWatcher::new()?;
    let wake = watch.waker();
    Ok(Worker::start(name, move |stop| {
        FileCollector::new(scope, registry, profiles, pods, watch).run(&stop)
    })?
    .woken_by(wake))
}

/// The state of the thread, which no other thread touches. `logs` has one entry for each file
/// source of this scope in the registry. A search drops the entries whose sources have been
/// removed.
struct FileCollector {
    scope: LogScope,
    /// The version of `pods` with which the sources were last updated.
    pods_version: Option<u64>,
    /// What the logs' profiles were last chosen from. `None` forces them to be chosen again.
    applied_profiles: Option<ProfileInputs>,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    pods: Arc<Pods>,
    /// Keyed by path, as an `OsString` because that compares many times faster than a `PathBuf`.
    logs: BTreeMap<OsString, FollowedLog>,
    /// `None` for the scope of volumes.
    event_files: Option<ListedEventFiles>,
    watch: DirectoryWatcher,
    buffers: ReadBuffers,
    /// The paths that the last search could not read or refused, so that each is logged once.
    reported_paths: BTreeSet<PathBuf>,
    /// Why searches have left files out. Each reason is logged once, with its first examples.
    reported_skips: BTreeSet<Skipped>,
    /// Why the last search was incomplete. A path that does not exist yet is no fault.
    search_fault: Option<String>,
    has_searched: bool,
    /// How many files may stay open between turns.
    max_open_files: usize,
}

/// The two things that decide which profiles a log gets.
#[derive(Clone, Copy, PartialEq)]
struct ProfileInputs {
    library_fingerprint: u64,
    pods_version: Option<u64>,
}

impl FileCollector {
    /// Resumes the stored sources of `scope`, and raises the process's limit on open files.
    fn new(
        scope: LogScope,
        registry: Arc<Registry>,
        profiles: Arc<ActiveProfiles>,
        pods: Arc<Pods>,
        watch: DirectoryWatcher,
    ) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let wanted =
            maximum.map_or(4 * MAX_OPEN_FILES, |hard_limit| hard_limit.min(4 * MAX_OPEN_FILES));
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(wanted);
        let stored = registry.sources().into_iter().filter(|(_, source)| {
            let source = lock(source);
            let meta = source.meta();
            matches!(meta.position, Position::File(_))
                && meta.origin.is_in_volume == scope.is_volumes()
        });
        let stored = stored.filter_map(|(_, source)| FileSource::new(source));
        Self {
            logs: stored.map(|log| (log.follower.path().into(), FollowedLog::new(log))).collect(),
            event_files: match &scope {
                LogScope::Paths(_, input) => Some(ListedEventFiles::new(input.clone())),
                LogScope::Volumes(_) => None,
            },
            pods_version: None,
            applied_profiles: None,
            registry,
            profiles,
            pods,
            watch,
            buffers: ReadBuffers::default(),
            reported_paths: BTreeSet::new(),
            reported_skips: BTreeSet::new(),
            search_fault: None,
            has_searched: false,
            // A volume cannot be unmounted while a file in it is open.
            max_open_files: if scope.is_volumes() {
                0
            } else {
                (allowed.saturating_sub(RESERVED_DESCRIPTORS) / 2).min(MAX_OPEN_FILES) as usize
            },
            scope,
        }
    }

    fn run(&mut self, stop: &Stop) {
        let mut schedule = ReadSchedule::new();
        let mut is_stopping = false;
        loop {
            let was_stopping = std::mem::replace(&mut is_stopping, stop.is_requested());
            let changes = self.watch.take_changes();
            let now = Instant::now();
            if schedule.is_search_due(changes.needs_search, now) || is_stopping != was_stopping {
                self.search();
                schedule.record_search(self.coverage(), now);
            }
            self.apply_pod_changes();
            self.apply_profiles();
            if schedule.is_poll_due(now) {
                self.logs
                    .values_mut()
                    .filter(|entry| !entry.has_notifications)
                    .for_each(FollowedLog::wake);
            }
            let is_quiet = changes.written.is_empty() && !changes.needs_search;
            changes.written.iter().for_each(|file| self.note_write(file));
            schedule.wake_background_if_due(now, || {
                self.logs
                    .values_mut()
                    .map(FollowedLog::wake_if_deferred)
                    .filter(|was_woken| *was_woken)
                    .count()
            });
            match self.read_turns() {
                NextRead::Now => schedule.was_behind = true,
                NextRead::AfterCompaction => thread::sleep(PAUSE_POLL_INTERVAL),
                NextRead::OnChange if is_stopping => return,
                NextRead::OnChange if is_quiet => self.watch.wait(schedule.next_due(now) - now),
                NextRead::OnChange | NextRead::Soon => thread::sleep(schedule.batch_delay()),
            }
        }
    }

    /// Handles a notification for `file`, which may be a log or one of its rotations.
    fn note_write(&mut self, file: &Path) {
        if let Some(entry) = self.logs.get_mut(file.as_os_str()) {
            entry.note_write();
        } else if let Some(entry) = self.logs.get_mut(rotation::split_rotation(file).0.as_os_str())
        {
            entry.wake();
        } else if let Some(event_files) = &mut self.event_files {
            event_files.note_write(file);
        }
    }

    fn coverage(&self) -> WatchCoverage {
        // No notification comes for a directory that does not exist yet, or that a glob may match
        // later.
        let covers_paths = matches!(&self.scope, LogScope::Paths(paths, _) if paths.iter().all(|path| self.watch.covers(path)));
        let has_event_files = self.event_files.as_ref().is_some_and(|files| !files.is_empty());
        if !covers_paths
            || has_event_files
            || !self.logs.values().all(|entry| entry.has_notifications)
        {
            WatchCoverage::Partial
        } else if self.logs.values().all(FollowedLog::is_stable) {
            WatchCoverage::FullAndStable
        } else {
            WatchCoverage::Full
        }
    }

    /// Updates each source from its pod, if any pod has changed.
    fn apply_pod_changes(&mut self) {
        let version = Some(self.pods.version());
        if std::mem::replace(&mut self.pods_version, version) != version {
            self.logs.values().for_each(|entry| {
                pod_metadata::update(&self.registry, &self.pods, &entry.file_source.source)
            });
        }
    }

    /// Gives each log its profiles, if the profiles or the pods' annotations may have changed.
    fn apply_profiles(&mut self) {
        let inputs = Some(ProfileInputs {
            library_fingerprint: self.profiles.library().fingerprint,
            pods_version: self.pods_version,
        });
        if std::mem::replace(&mut self.applied_profiles, inputs) == inputs {
            return;
        }
        for entry in self.logs.values_mut().filter(|entry| entry.is_listed) {
            let profile = lock(&entry.file_source.source).meta().profile.clone();
            let library = self.profiles.library_for(profile.as_deref());
            if entry.file_source.use_library(&library) {
                entry.wake();
            }
        }
    }

    /// Lists the logs of the scope, follows the new ones, and marks those that are gone.
    fn search(&mut self) {
        let (mut found, volumes) = match &self.scope {
            LogScope::Paths(paths, _) => (discover::find(paths, LinkPolicy::Safe), BTreeMap::new()),
            LogScope::Volumes(root) => {
                let files = self.pods.files(&root.canonicalize().unwrap_or(root.clone()));
                (SearchResult::from_exact_paths(files.keys()), files)
            }
        };
        let now = time::now();
        if !self.scope.is_volumes() {
            self.report_search_faults(&found);
        }
        self.logs.retain(|_, entry| !lock(&entry.file_source.source).is_removed());
        let parents = found.logs.iter().filter_map(|log| log.path.parent()).map(Path::to_owned);
        let directories = if volumes.is_empty() {
            parents.chain(found.directories).collect()
        } else {
            BTreeSet::new()
        };
        let is_event_file =
            |log: &mut discover::FoundLog| EventFileName::parse(&log.path).is_some();
        let event_paths = found.logs.extract_if(.., is_event_file).map(|log| log.path).collect();
        if let Some(event_files) = &mut self.event_files {
            event_files.update(&event_paths, self.search_fault.is_none(), &mut self.buffers);
        }
        let listed = self.follow_new_logs(&found.logs, &volumes, now);
        self.watch.set_directories(directories);
        // A stored log that still exists, but that the first search does not find, has been taken
        // out of `--logs` since the agent last ran.
        let is_first_complete_search =
            !self.has_searched && !self.scope.is_volumes() && self.search_fault.is_none();
        for (path, entry) in &mut self.logs {
            let path = Path::new(path);
            let was_listed = std::mem::replace(&mut entry.is_listed, listed.contains(path));
            entry.wake();
            if was_listed && !entry.is_listed && entry.file_source.follower.open_file_count() == 0 {
                // A deleted log gets a last turn, to finish its source. A log that still exists is
                // no longer among the paths that the agent may read.
                let is_removed = fs::symlink_metadata(path).is_err();
                entry.next_read = if is_removed { NextRead::Now } else { NextRead::OnChange };
                entry.file_source.fault = None;
                let mut source = lock(&entry.file_source.source);
                source.mark_caught_up();
                if is_first_complete_search && !is_removed && source.meta().gone_at.is_none() {
                    source.set_input_off(true);
                }
            }
            let mut source = lock(&entry.file_source.source);
            if entry.is_listed && source.meta().is_input_off {
                source.set_input_off(false);
                source.mark_half_read();
            }
            source.set_gone(
                !entry.is_listed && entry.file_source.follower.open_file_count() == 0,
                now,
            );
            let is_watched = path.parent().is_some_and(|directory| self.watch.covers(directory));
            entry.has_notifications =
                source.meta().origin.container.is_some() && (is_watched || !entry.is_listed);
        }
        self.has_searched = true;
        self.applied_profiles = None;
    }

    /// Logs what a search could not read or left out, unless that has been logged before.
    fn report_search_faults(&mut self, found: &SearchResult) {
        for (path, error) in
            found.errors.iter().filter(|(path, _)| !self.reported_paths.contains(path))
        {
            match error.kind() {
                io::ErrorKind::NotFound => warn!(
                    "{path:?} does not exist; waiting for it to appear. If it never will, correct --logs"
                ),
                _ => warn!("{}", unreadable_message(path, error)),
            }
        }
        for path in found.refused_links.iter().filter(|path| !self.reported_paths.contains(*path)) {
            warn!(
                "{path:?} is not read, because it is a link to a file outside --logs or to another user's file; to read it, give --logs its target"
            );
        }
        for (&reason, paths) in &found.skipped {
            if self.reported_skips.insert(reason) {
                warn!("{}", reason.message(paths));
            }
        }
        self.registry.health().refused.links.store(found.refused_links.len() as u64, Relaxed);
        self.reported_paths = found
            .errors
            .iter()
            .map(|(path, _)| path)
            .chain(&found.refused_links)
            .cloned()
            .collect();
        let denied = found.errors.iter().find(|(_, error)| error.kind() != io::ErrorKind::NotFound);
        self.search_fault = denied.map(|(path, error)| unreadable_message(path, error));
    }

    /// Adds a source for each log in `found` that is new. Returns the paths of all followed logs
    /// that the search has found, under their path or an alias.
    fn follow_new_logs(
        &mut self,
        found: &[discover::FoundLog],
        volumes: &BTreeMap<PathBuf, (String, String)>,
        now: Time,
    ) -> BTreeSet<PathBuf> {
        let (known, new): (Vec<_>, Vec<_>) =
            found.iter().partition(|log| self.logs.contains_key(log.path.as_os_str()));
        let mut listed: BTreeSet<PathBuf> = known.iter().map(|log| log.path.clone()).collect();
        let mut log_by_file = BTreeMap::new();
        let mut logs_per_user = BTreeMap::new();
        let mut slurm_files = SlurmFiles::default();
        if !new.is_empty() {
            slurm_files = SlurmFiles::from_registry(&self.registry);
            for (path, FollowedLog { file_source, .. }) in &self.logs {
                log_by_file.extend(
                    file_source.follower.position().ids().map(|id| (id, PathBuf::from(path))),
                );
                let owner = lock(&file_source.source).meta().origin.owner.clone();
                *logs_per_user.entry(owner).or_insert(0) += 1;
            }
        }
        let mut refused = 0;
        let mut new_files = BTreeSet::new();
        for log in new {
            let Some(file) = log.files.last().and_then(|file| fs::symlink_metadata(file).ok())
            else {
                continue;
            };
            if slurm_files.contains(&log.path, &file) {
                continue;
            }
            // A new path may be a followed file under another name, which must not be read twice.
            let same_log = log_by_file.get(&FileId::from_metadata(&file)).filter(|same_log| {
                self.logs.get_mut(same_log.as_os_str()).is_some_and(|entry| {
                    entry.file_source.claim_alias(&log.files[log.files.len() - 1])
                })
            });
            if same_log.is_some() || !new_files.insert(FileId::from_metadata(&file)) {
                listed.extend(same_log.cloned());
                continue;
            }
            let in_volume = volumes
                .get(&log.path)
                .map(|(unit, container)| pod_metadata::identify_volume_file(unit, container));
            let identity =
                in_volume.unwrap_or_else(|| discover::identify_untrusted(&log.path, &file));
            let Some((key, origin)) = pod_metadata::identify(&self.registry, &self.pods, identity)
            else {
                continue;
            };
            let user_logs = logs_per_user.entry(origin.owner.clone()).or_insert(0);
            let has_room = *user_logs < MAX_LOGS_PER_USER || discover::is_trusted(&file);
            let meta = SourceMeta {
                position: Position::File(FileMeta::new(&log.path, FilePosition::default())),
                profile: self.pods.get(&origin.unit).and_then(|pod| pod.profile.clone()),
                ..SourceMeta::default()
            };
            let source = has_room.then(|| {
                let library = self.profiles.library_for(meta.profile.as_deref());
                self.registry.add_source(key, origin, meta, library, now)
            });
            let Some(mut file_source) = source.flatten().and_then(FileSource::new) else {
                refused += 1;
                continue;
            };
            debug!(path = ?log.path, "following");
            pod_metadata::update(&self.registry, &self.pods, &file_source.source);
            let age = now - file.modified().map_or(0.0, time::from_system);
            if self.has_searched
                && log.files.len() == 1
                && file.len() <= MAX_FRESH_BYTES
                && age < MAX_FRESH_AGE_SECS
            {
                file_source.mark_as_just_written(now);
            }
            *user_logs += 1;
            listed.insert(log.path.clone());
            let entry = if self.has_searched {
                FollowedLog::newly_appeared(file_source)
            } else {
                FollowedLog::new(file_source)
            };
            self.logs.insert(log.path.clone().into(), entry);
        }
        if self.registry.health().refused.files.swap(refused, Relaxed) == 0 && refused > 0 {
            warn!(
                "{refused} logs are not read, because the agent has reached its limit on files; narrow --logs, or remove old logs"
            );
        }
        listed
    }

    /// Gives one turn to each log that is due, and reports the input's health. Returns when the
    /// most urgent log should next be read.
    fn read_turns(&mut self) -> NextRead {
        let mut open_files: usize =
            self.logs.values().map(|entry| entry.file_source.follower.open_file_count()).sum();
        let mut input = InputStatus {
            has_caught_up: true,
            fault: self.search_fault.clone(),
            ..InputStatus::default()
        };
        let mut next_read = NextRead::OnChange;
        for entry in self.logs.values_mut() {
            if entry.next_read != NextRead::OnChange {
                open_files -= entry.file_source.follower.open_file_count();
                entry.read(&mut self.buffers, &self.registry);
                self.registry.health().note_progress(self.scope.name());
                let file_source = &mut entry.file_source;
                let (is_training, is_half_read) = {
                    let source = lock(&file_source.source);
                    (source.is_training(), source.is_half_read())
                };
                // Half of the open files are reserved for training logs.
                let budget =
                    if is_training { self.max_open_files } else { self.max_open_files / 2 };
                let extra =
                    if entry.next_read < NextRead::Soon { EXTRA_FILES_WHILE_BUSY } else { 0 };
                if open_files + file_source.follower.open_file_count() > budget + extra {
                    file_source.follower.close_files();
                }
                open_files += file_source.follower.open_file_count();
                input.has_caught_up &= !is_half_read;
                next_read = next_read.min(entry.next_read);
            }
            input.lag_bytes += entry.file_source.follower.unread_bytes();
            input.fault = input.fault.or_else(|| entry.file_source.fault.clone());
        }
        if let Some(event_files) = &mut self.event_files {
            let note_progress = || self.registry.health().note_progress(self.scope.name());
            let next = event_files.read_turns(&mut self.buffers, &mut input, note_progress);
            next_read = next_read.min(next);
        }
        let input = match self.scope {
            LogScope::Paths(..) => InputStatus { last_pass: Some(time::now()), ..input },
            // A tenant's hung or unreadable volume must not make the agent unhealthy.
            LogScope::Volumes(_) => InputStatus { fault: None, ..input },
        };
        self.registry
            .health()
            .report(self.scope.name(), InputStatus { files: open_files as u64, ..input });
        next_read
    }
}

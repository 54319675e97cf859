//! The thread that finds the logs under `--logs`, or those in pods' volumes, and reads them in turns.

mod entry;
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

use super::file_source::{Log, More, PAUSE_POLL, unreadable};
use super::pod_metadata;
use crate::platform::health::Input;
use crate::platform::kubernetes::Pods;
use crate::platform::logfile::discover::{self, Found, Links, Skipped};
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::rotation;
use crate::platform::logfile::tail::{FileId, FilePosition};
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::state::source::{FileMeta, Position, SourceMeta};
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::{Stop, Worker};
use entry::Entry;
use schedule::{Coverage, Pace};
use watch::Watch;

/// A file that appears with more than this was not written just now.
const FRESH_BYTES: u64 = 16 * 1024;
const MAX_HELD: u64 = 4096;
/// So that no one user of a shared folder takes all the room.
const MAX_OF_A_USER: usize = 5000;

pub enum Scope {
    Paths(Vec<PathBuf>),
    /// Below the kubelet's folder of pods. A tenant's volume may hang, so they have a thread of their own.
    Volumes(PathBuf),
}

impl Scope {
    fn name(&self) -> &'static str {
        if self.is_volumes() { "logs in volumes" } else { "the logs" }
    }

    fn is_volumes(&self) -> bool {
        matches!(self, Self::Volumes(_))
    }
}

pub fn start(
    scope: Scope,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    pods: Arc<Pods>,
) -> io::Result<Worker> {
    // A mount may be dead from the start, so the first pass is timed too.
    let last_pass = (!scope.is_volumes()).then(time::now);
    let input = Input { has_caught_up: scope.is_volumes(), last_pass, ..Input::default() };
    registry.health().report(scope.name(), input);
    let name = if scope.is_volumes() { "volumes" } else { "files" };
    let watch = Watch::new()?;
    let wake = watch.waker();
    Ok(Worker::start(name, move |stop| {
        Files::new(scope, registry, profiles, pods, watch).run(&stop)
    })?
    .woken_by(wake))
}

struct Files {
    scope: Scope,
    /// Of the pods, when the sources were last held against them.
    pods_version: Option<u64>,
    /// The library and the pods, when each log was last given its profiles.
    profiles_rest_on: Option<(u64, Option<u64>)>,
    registry: Arc<Registry>,
    profiles: Arc<ActiveProfiles>,
    pods: Arc<Pods>,
    /// By the bytes of their paths, which compare many times faster than paths do.
    logs: BTreeMap<OsString, Entry>,
    watch: Watch,
    desk: ReadBuffers,
    /// Paths that could not be searched or were refused, so that each is told once.
    told: BTreeSet<PathBuf>,
    /// Why searches have left files out. Each reason is logged once, with its first examples.
    skips_told: BTreeSet<Skipped>,
    search_fault: Option<String>,
    has_searched: bool,
    /// How many files may stay open between turns.
    most_held: usize,
}

impl Files {
    fn new(
        scope: Scope,
        registry: Arc<Registry>,
        profiles: Arc<ActiveProfiles>,
        pods: Arc<Pods>,
        watch: Watch,
    ) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let wanted = maximum.map_or(4 * MAX_HELD, |most| most.min(4 * MAX_HELD));
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(wanted);
        let stored = registry.sources().into_iter().filter(|(_, own)| {
            let source = lock(own);
            let meta = source.meta();
            matches!(meta.position, Position::File(_))
                && meta.origin.is_in_volume == scope.is_volumes()
        });
        let stored = stored.filter_map(|(_, source)| Log::of(source));
        Self {
            logs: stored.map(|log| (log.follower.path().into(), Entry::new(log))).collect(),
            pods_version: None,
            profiles_rest_on: None,
            registry,
            profiles,
            pods,
            watch,
            desk: ReadBuffers::default(),
            told: BTreeSet::new(),
            skips_told: BTreeSet::new(),
            search_fault: None,
            has_searched: false,
            // The rest are for sockets, the state, the other inputs, and a log's rotations.
            // A volume cannot be unmounted while a file in it is open.
            most_held: if scope.is_volumes() {
                0
            } else {
                (allowed.saturating_sub(48) / 2).min(MAX_HELD) as usize
            },
            scope,
        }
    }

    fn run(&mut self, stop: &Stop) {
        let (mut pace, mut is_stopping) = (Pace::new(), false);
        loop {
            let was_stopping = std::mem::replace(&mut is_stopping, stop.is_asked());
            let (news, now) = (self.watch.news(), Instant::now());
            if pace.is_search_due(news.moved, now) || is_stopping != was_stopping {
                self.search();
                pace.has_searched(self.coverage(), now);
            }
            self.follow_pods();
            if pace.is_poll_due(now) {
                self.apply_profiles();
                self.logs.values_mut().filter(|entry| !entry.is_notified).for_each(Entry::wake);
            }
            let is_quiet = news.written.is_empty() && !news.moved;
            news.written.iter().for_each(|file| self.note_write(file));
            pace.let_bystanders_in(now, || {
                self.logs.values_mut().map(Entry::end_wait).filter(|waited| *waited).count()
            });
            match self.read_turns() {
                More::Now => pace.was_behind = true,
                More::AfterCompaction => thread::sleep(PAUSE_POLL),
                More::No if is_stopping => return,
                More::No if is_quiet => self.watch.wait(pace.next_task(now) - now),
                More::No | More::Soon => thread::sleep(pace.gather()),
            }
        }
    }

    fn note_write(&mut self, file: &Path) {
        if let Some(entry) = self.logs.get_mut(file.as_os_str()) {
            entry.note_write();
        } else if let Some(entry) = self.logs.get_mut(rotation::split_rotation(file).0.as_os_str())
        {
            entry.wake();
        }
    }

    fn coverage(&self) -> Coverage {
        // A folder that does not exist yet, or that a glob may come to match, sends no notification.
        let covers_paths = matches!(&self.scope, Scope::Paths(paths) if paths.iter().all(|path| self.watch.covers(path)));
        if !covers_paths || !self.logs.values().all(|entry| entry.is_notified) {
            Coverage::Partial
        } else if self.logs.values().all(Entry::is_calm) {
            Coverage::Calm
        } else {
            Coverage::Whole
        }
    }

    fn follow_pods(&mut self) {
        let version = Some(self.pods.version());
        if std::mem::replace(&mut self.pods_version, version) != version {
            self.logs.values().for_each(|entry| {
                pod_metadata::update(&self.registry, &self.pods, &entry.log.source)
            });
        }
    }

    /// Gives each log its profiles, if those or the pods have changed.
    fn apply_profiles(&mut self) {
        let basis = Some((self.profiles.library().fingerprint, self.pods_version));
        if std::mem::replace(&mut self.profiles_rest_on, basis) == basis {
            return;
        }
        for entry in self.logs.values_mut().filter(|entry| entry.is_listed) {
            let profile = lock(&entry.log.source).meta().profile.clone();
            let library = self.profiles.library_for(profile.as_deref());
            if entry.log.use_library(&library) {
                entry.wake();
            }
        }
    }

    fn search(&mut self) {
        let (found, volumes) = match &self.scope {
            Scope::Paths(paths) => (discover::find(paths, Links::Safe), BTreeMap::new()),
            Scope::Volumes(root) => {
                let files = self.pods.files(&root.canonicalize().unwrap_or(root.clone()));
                (Found::exactly(files.keys()), files)
            }
        };
        let now = time::now();
        if !self.scope.is_volumes() {
            self.tell_faults(&found);
        }
        self.logs.retain(|_, entry| !lock(&entry.log.source).is_removed());
        let listed = self.take_up(&found.logs, &volumes, now);
        let parents = found.logs.iter().filter_map(|log| log.path.parent()).map(Path::to_owned);
        self.watch.set(parents.chain(found.folders).filter(|_| volumes.is_empty()).collect());
        // A stored log that this search does not find has been taken out of `--logs`.
        let is_first_whole_search =
            !self.has_searched && !self.scope.is_volumes() && self.search_fault.is_none();
        for (path, entry) in &mut self.logs {
            let path = Path::new(path);
            let was_listed = std::mem::replace(&mut entry.is_listed, listed.contains(path));
            entry.wake();
            if was_listed && !entry.is_listed && entry.log.follower.open_files() == 0 {
                // One that is still there is no longer among the paths that we may read.
                let is_removed = fs::symlink_metadata(path).is_err();
                entry.more = if is_removed { More::Now } else { More::No };
                entry.log.fault = None;
                let mut source = lock(&entry.log.source);
                source.mark_caught_up();
                if is_first_whole_search && !is_removed && source.meta().gone_at.is_none() {
                    source.set_input_off(true);
                }
            }
            let mut source = lock(&entry.log.source);
            if entry.is_listed && source.meta().is_input_off {
                source.set_input_off(false);
                source.mark_half_read();
            }
            source.set_gone(!entry.is_listed && entry.log.follower.open_files() == 0, now);
            let is_watched = path.parent().is_some_and(|folder| self.watch.covers(folder));
            entry.is_notified =
                source.meta().origin.container.is_some() && (is_watched || !entry.is_listed);
        }
        (self.has_searched, self.profiles_rest_on) = (true, None);
    }

    fn tell_faults(&mut self, found: &Found) {
        for (path, error) in found.faults.iter().filter(|(path, _)| !self.told.contains(path)) {
            match error.kind() {
                io::ErrorKind::NotFound => warn!(
                    "{path:?} does not exist; waiting for it to appear. If it never will, correct --logs"
                ),
                _ => warn!("{}", unreadable(path, error)),
            }
        }
        for path in found.refused.iter().filter(|path| !self.told.contains(*path)) {
            warn!(
                "{path:?} is a link out of the paths given, or to another user's file, and is not read; give --logs its target"
            );
        }
        for (&reason, paths) in &found.skipped {
            if self.skips_told.insert(reason) {
                warn!("{}", reason.message(paths));
            }
        }
        self.registry.health().refused.links.store(found.refused.len() as u64, Relaxed);
        self.told =
            found.faults.iter().map(|(path, _)| path).chain(&found.refused).cloned().collect();
        let denied = found.faults.iter().find(|(_, error)| error.kind() != io::ErrorKind::NotFound);
        self.search_fault = denied.map(|(path, error)| unreadable(path, error));
    }

    /// Starts to follow those that are new. Returns the logs that have a file among them.
    fn take_up(
        &mut self,
        found: &[discover::Log],
        volumes: &BTreeMap<PathBuf, (String, String)>,
        now: Time,
    ) -> BTreeSet<PathBuf> {
        let (known, new): (Vec<_>, Vec<_>) =
            found.iter().partition(|log| self.logs.contains_key(log.path.as_os_str()));
        let mut listed: BTreeSet<PathBuf> = known.iter().map(|log| log.path.clone()).collect();
        let (mut holders, mut of_user) = (BTreeMap::new(), BTreeMap::new());
        for (path, Entry { log, .. }) in self.logs.iter().filter(|_| !new.is_empty()) {
            holders.extend(log.follower.bookmark().ids().map(|id| (id, PathBuf::from(path))));
            *of_user.entry(lock(&log.source).meta().origin.owner.clone()).or_insert(0) += 1;
        }
        let (mut refused, mut taken) = (0, BTreeSet::new());
        for log in new {
            let Some(file) = log.files.last().and_then(|file| fs::symlink_metadata(file).ok())
            else {
                continue;
            };
            let holder = holders.get(&FileId::of(&file)).filter(|holder| {
                self.logs
                    .get_mut(holder.as_os_str())
                    .is_some_and(|entry| entry.log.claims(&log.files[log.files.len() - 1]))
            });
            if holder.is_some() || !taken.insert(FileId::of(&file)) {
                listed.extend(holder.cloned());
                continue;
            }
            let in_volume = volumes
                .get(&log.path)
                .map(|(unit, container)| pod_metadata::in_volume(unit, container));
            let identity =
                in_volume.unwrap_or_else(|| discover::identify_untrusted(&log.path, &file));
            let Some((key, origin)) = pod_metadata::name(&self.registry, &self.pods, identity)
            else {
                continue;
            };
            let owned = of_user.entry(origin.owner.clone()).or_insert(0);
            let has_room = *owned < MAX_OF_A_USER || discover::is_trusted(&file);
            let meta = SourceMeta {
                position: Position::File(FileMeta::new(&log.path, FilePosition::default())),
                profile: self.pods.get(&origin.unit).and_then(|pod| pod.profile.clone()),
                ..SourceMeta::default()
            };
            let source = has_room.then(|| {
                let library = self.profiles.library_for(meta.profile.as_deref());
                self.registry.add_source(key, origin, meta, library, now)
            });
            let Some(mut own) = source.flatten().and_then(Log::of) else {
                refused += 1;
                continue;
            };
            debug!(path = ?log.path, "following");
            pod_metadata::update(&self.registry, &self.pods, &own.source);
            let age = now - file.modified().map_or(0.0, time::from_system);
            if self.has_searched && log.files.len() == 1 && file.len() <= FRESH_BYTES && age < 60.0
            {
                own.take_as_fresh(now);
            }
            *owned += 1;
            listed.insert(log.path.clone());
            let entry = if self.has_searched { Entry::newcomer(own) } else { Entry::new(own) };
            self.logs.insert(log.path.clone().into(), entry);
        }
        if self.registry.health().refused.files.swap(refused, Relaxed) == 0 && refused > 0 {
            warn!(
                "{refused} logs are past the limit on files, and are not read; narrow --logs, or remove old logs"
            );
        }
        listed
    }

    /// Gives each log that may have something to read one turn.
    fn read_turns(&mut self) -> More {
        let mut held: usize = self.logs.values().map(|entry| entry.log.follower.open_files()).sum();
        let mut input =
            Input { has_caught_up: true, fault: self.search_fault.clone(), ..Input::default() };
        let mut more = More::No;
        for entry in self.logs.values_mut() {
            if entry.more != More::No {
                held -= entry.log.follower.open_files();
                entry.read(&mut self.desk, &self.registry);
                self.registry.health().note_progress(self.scope.name());
                let Entry { log, more: own, .. } = entry;
                let (is_training, is_half_read) = {
                    let source = lock(&log.source);
                    (source.is_training(), source.is_half_read())
                };
                // Half of the room is kept for logs that train.
                let room = if is_training { self.most_held } else { self.most_held / 2 };
                if held + log.follower.open_files() > room + if *own < More::Soon { 4 } else { 0 } {
                    log.follower.release();
                }
                held += log.follower.open_files();
                input.has_caught_up &= !is_half_read;
                more = more.min(*own);
            }
            input.lag += entry.log.follower.lag();
            input.fault = input.fault.or_else(|| entry.log.fault.clone());
        }
        let input = match self.scope {
            Scope::Paths(..) => Input { last_pass: Some(time::now()), ..input },
            // What a tenant does with its volume does not make the agent unhealthy.
            Scope::Volumes(_) => Input { fault: None, ..input },
        };
        self.registry.health().report(self.scope.name(), Input { files: held as u64, ..input });
        more
    }
}

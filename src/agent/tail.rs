//! The thread that finds logs and reads them. File notifications are a hint; timed scans are the truth.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;
use notify::event::{EventKind, ModifyKind};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::fleet::Fleet;
use super::follower::Follower;
use super::log::Log;
use crate::logs::{self, Buffer};
use crate::profile::{Folder, Library};
use crate::reader::{Reader, Scratch};
use crate::{lock, time};

/// How often files are checked, and folders searched, without a notification.
const POLL: Duration = Duration::from_secs(1);
const SEARCH: Duration = Duration::from_secs(10);
/// How often the folder of profiles is compared with what was loaded.
const RELOAD: Duration = Duration::from_secs(2);
/// Writes this close together are read in one pass.
const GATHER: Duration = Duration::from_millis(50);
/// How long the last read may take when the agent is told to stop.
const DRAIN: Duration = Duration::from_secs(5);
/// A file that appears with more than this was not written just now.
const FRESH_BYTES: u64 = 16 * 1024;

pub struct Tail {
    news: Arc<Mutex<News>>,
    thread: Thread,
    /// Its sender is dropped when the thread ends, for whatever reason.
    alive: Option<oneshot::Receiver<()>>,
}

#[derive(Default)]
struct News {
    written: BTreeSet<PathBuf>,
    moved: bool,
    stop: bool,
}

impl Tail {
    pub fn start(
        paths: Vec<PathBuf>,
        profiles: Folder,
        library: Arc<Library>,
        fleet: Arc<Fleet>,
    ) -> Result<Self> {
        let (news, (sender, alive)) = (Arc::<Mutex<News>>::default(), oneshot::channel());
        let shared = news.clone();
        let work = move || {
            let _alive: oneshot::Sender<()> = sender;
            Tailer::new(paths, profiles, library, fleet, &shared).run(&shared);
        };
        let thread = thread::Builder::new().name("tail".to_owned()).spawn(work)?.thread().clone();
        Ok(Self { news, thread, alive: Some(alive) })
    }

    pub async fn stopped(&mut self) {
        if let Some(alive) = &mut self.alive {
            _ = alive.await;
            self.alive = None;
        }
    }

    /// Reads what has been written so far, and ends.
    pub async fn stop(mut self) {
        lock(&self.news).stop = true;
        self.thread.unpark();
        _ = tokio::time::timeout(DRAIN, self.stopped()).await;
    }
}

struct Tailer {
    paths: Vec<PathBuf>,
    profiles: Folder,
    library: Arc<Library>,
    fleet: Arc<Fleet>,
    logs: BTreeMap<PathBuf, Log>,
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    /// Those already told, so that each is told once.
    faults: BTreeSet<PathBuf>,
    /// New names of files that were already being followed.
    aliases: BTreeSet<PathBuf>,
    has_searched: bool,
    has_new_folders: bool,
    buffer: Box<Buffer>,
    scratch: Scratch,
}

impl Tailer {
    fn new(
        paths: Vec<PathBuf>,
        profiles: Folder,
        library: Arc<Library>,
        fleet: Arc<Fleet>,
        news: &Arc<Mutex<News>>,
    ) -> Self {
        let (news, thread) = (news.clone(), thread::current());
        let note = move |event: notify::Result<notify::Event>| {
            let mut news = lock(&news);
            match event {
                Ok(event)
                    if matches!(
                        event.kind,
                        EventKind::Modify(ModifyKind::Data(_) | ModifyKind::Metadata(_))
                    ) =>
                {
                    news.written.extend(event.paths)
                }
                _ => news.moved = true,
            }
            thread.unpark();
        };
        let watcher = RecommendedWatcher::new(
            note,
            notify::Config::default().with_event_kinds(EventKindMask::CORE),
        )
        .inspect_err(|error| {
            warn!("no file notifications ({error}); checking the logs each second instead")
        })
        .ok();
        let (logs, watched, faults, aliases, scratch) = Default::default();
        Self {
            paths,
            profiles,
            library,
            fleet,
            logs,
            watcher,
            watched,
            faults,
            aliases,
            has_searched: false,
            has_new_folders: false,
            buffer: Buffer::boxed(),
            scratch,
        }
    }

    fn run(&mut self, news: &Mutex<News>) {
        let (mut search_at, mut poll_at, mut searched) =
            (Instant::now(), Instant::now(), Instant::now());
        let (mut is_stopping, mut reload_at) = (false, Instant::now() + RELOAD);
        loop {
            let (news, now) = (std::mem::take(&mut *lock(news)), Instant::now());
            is_stopping |= news.stop;
            if news.moved || self.has_new_folders {
                // A folder in which files come and go all the time is not searched all the time.
                search_at = search_at.min(searched + 5 * GATHER);
            }
            if now >= search_at || news.stop {
                self.search();
                self.logs.values_mut().for_each(|log| log.is_due = true);
                // A folder that does not exist yet, or that a glob may come to match, sends no notification.
                let is_watching_all = self.paths.iter().all(|path| self.watched.contains(path))
                    && self.logs.values().all(|log| log.is_notified);
                (search_at, poll_at, searched) =
                    (now + if is_watching_all { SEARCH } else { 2 * POLL }, now, now);
            }
            if now >= reload_at {
                self.reload_profiles();
                reload_at = now + RELOAD;
            }
            if now >= poll_at {
                self.logs.values_mut().for_each(|log| log.is_due |= !log.is_notified);
                poll_at = now + POLL;
            }
            for path in news.written {
                self.logs.entry(logs::split_rotation(&path).0).and_modify(|log| log.is_due = true);
            }
            if self.read_due_logs() {
                continue;
            }
            if is_stopping {
                return;
            }
            thread::sleep(GATHER);
            thread::park_timeout(poll_at.min(search_at).saturating_duration_since(Instant::now()));
        }
    }

    fn reload_profiles(&mut self) {
        let Some(reloaded) = self.profiles.reload() else { return };
        for fault in &reloaded.faults {
            warn!(
                "{fault:#}\nThat edit is not used: the profile stays as it was until the file is corrected."
            );
        }
        self.fleet.health.broken_profiles.store(reloaded.faults.len() as u64, Relaxed);
        if let Some(library) = reloaded.library {
            info!("reloaded the profiles");
            self.library = Arc::new(library);
            self.logs.iter_mut().for_each(|(path, log)| log.change_library(path, &self.library));
        }
    }

    fn search(&mut self) {
        let (found, now) = (logs::find(&self.paths), time::now());
        for (path, error) in found.faults.iter().filter(|(path, _)| !self.faults.contains(path)) {
            match error.kind() {
                io::ErrorKind::NotFound => warn!(
                    "{path:?} does not exist; waiting for it to appear. If it never will, correct --logs"
                ),
                _ => warn!("{}", unreadable(path, error)),
            }
        }
        self.faults = found.faults.iter().map(|(path, _)| path.clone()).collect();

        for log in &found.logs {
            if !self.logs.contains_key(&log.path) && !self.is_alias(&log.path) {
                debug!(path = ?log.path, "following");
                let is_fresh = self.has_searched
                    && log.files.len() == 1
                    && log.path.metadata().is_ok_and(|file| file.len() <= FRESH_BYTES);
                let mut reader = Reader::new(self.library.clone(), now);
                if is_fresh {
                    reader.caught_up(now);
                }
                let (key, origin) = logs::identify(&log.path);
                let is_pod = origin.container.is_some();
                let (follower, source) =
                    (Follower::new(log.path.clone()), self.fleet.add(key, origin, reader, now));
                self.logs.insert(
                    log.path.clone(),
                    Log {
                        follower,
                        source,
                        is_live: is_fresh,
                        is_due: true,
                        lines: 0,
                        is_notified: false,
                        is_pod,
                        is_text: true,
                        fault: None,
                    },
                );
            }
        }
        let is_found =
            |path: &PathBuf| found.logs.binary_search_by(|found| found.path.cmp(path)).is_ok();
        self.aliases.retain(is_found);
        for (path, log) in &self.logs {
            let exists = is_found(path) || log.follower.metadata().is_some();
            let mut source = lock(&log.source);
            source.gone_at = (!exists).then(|| source.gone_at.unwrap_or(now));
        }
        self.fleet.forget_old(now);
        self.logs.retain(|_, log| Arc::strong_count(&log.source) > 1);

        let denied = found
            .faults
            .iter()
            .filter(|(_, error)| error.kind() != io::ErrorKind::NotFound)
            .map(|(path, error)| unreadable(path, error));
        *lock(&self.fleet.health.faults) =
            denied.chain(self.logs.values().filter_map(|log| log.fault.clone())).collect();
        let parents = found.logs.iter().filter_map(|log| log.path.parent()).map(Path::to_owned);
        self.watch(parents.chain(found.folders).collect());
        self.has_searched = true;
    }

    fn is_alias(&mut self, path: &Path) -> bool {
        let is_held = || {
            path.metadata()
                .is_ok_and(|file| self.logs.values().any(|log| log.follower.holds(&file)))
        };
        self.aliases.contains(path) || (is_held() && self.aliases.insert(path.to_owned()))
    }

    fn watch(&mut self, mut folders: BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        for folder in self.watched.difference(&folders) {
            _ = watcher.unwatch(folder);
        }
        folders.retain(|folder| {
            self.watched.contains(folder)
                || watcher.watch(folder, RecursiveMode::NonRecursive).is_ok()
        });
        for (path, log) in &mut self.logs {
            let is_watched = path.parent().is_some_and(|folder| folders.contains(folder));
            log.is_notified = log.is_pod && (is_watched || lock(&log.source).gone_at.is_some());
        }
        // What appeared in a folder just before it was watched has sent no notification.
        self.has_new_folders = !folders.is_subset(&self.watched);
        self.watched = folders;
    }

    /// Returns whether any has more to read.
    fn read_due_logs(&mut self) -> bool {
        let health = &self.fleet.health;
        for (path, log) in self.logs.iter_mut().filter(|(_, log)| log.is_due) {
            let (before, was_text) = (log.progress(), log.is_text);
            let outcome = log.read(&mut self.buffer.0, &mut self.scratch);
            let after = log.progress();
            health.bytes.fetch_add(after.bytes - before.bytes, Relaxed);
            health.lines.fetch_add(after.lines - before.lines, Relaxed);
            health.long_lines.fetch_add(after.lines_cut - before.lines_cut, Relaxed);
            if after.is_training && !before.is_training {
                info!(?path, "found a training log");
            }
            if was_text && !log.is_text {
                health.binary_files.fetch_add(1, Relaxed);
                warn!(
                    "{path:?} is not text, and is not read; if it is a log, have the job write UTF-8"
                );
            }
            log.is_due = matches!(outcome, Ok(true));
            let fault = outcome.err().map(|error| unreadable(path, &error));
            if let Some(new) = fault.as_ref().filter(|_| fault != log.fault) {
                health.read_errors.fetch_add(1, Relaxed);
                warn!("{new}");
            }
            log.fault = fault;
        }
        let has_more = self.logs.values().any(|log| log.is_due);
        health.files.store(
            self.logs.values().filter(|log| log.follower.metadata().is_some()).count() as u64,
            Relaxed,
        );
        health.lag.store(self.logs.values().map(|log| log.follower.lag()).sum(), Relaxed);
        health.has_caught_up.fetch_or(!has_more, Relaxed);
        health.last_pass.store(time::now() as u64, Relaxed);
        has_more
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!(
        "cannot read {path:?}: {error}; run the agent as a user who may read it (root, for pod logs)"
    )
}

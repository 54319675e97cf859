//! The event files under `--logs`. The thread `files` finds them along with the logs, and reads them
//! through this.
//!
//! A directory may hold years of runs, so only those are read that the agent would still list.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::{info, warn};

use super::EventFileInput;
use super::known_files::{KnownFiles, NewFile, file_identity};
use super::source::EventFileSource;
use crate::collect::file_source::NextRead;
use crate::model::event_file::EventFileName;
use crate::model::event_run::{is_generated_name, run_directory};
use crate::model::origin::Origin;
use crate::platform::health::InputStatus;
use crate::platform::logfile::discover;
use crate::platform::logfile::open::ReadBuffers;
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// How often a file that is not read is checked for new records.
const RECHECK_INTERVAL_SECS: f64 = 300.0;

/// Call `update` after each search, and `read_turns` on each pass.
pub struct ListedEventFiles {
    input: Arc<EventFileInput>,
    /// The files that the last search found, and that have a source.
    followed: BTreeMap<OsString, EventFileSource>,
    /// The sources whose files it did not find.
    unlisted: BTreeMap<OsString, EventFileSource>,
    /// The files that it found, but that are old, or are read for a job.
    unread: BTreeMap<PathBuf, UnreadFile>,
    has_searched: bool,
    has_warned_of_limit: bool,
}

struct UnreadFile {
    metadata: Metadata,
    checked_at: Time,
    /// It has a source that was found in another way.
    is_taken: bool,
}

impl ListedEventFiles {
    /// Resumes the stored sources.
    pub fn new(input: Arc<EventFileInput>) -> Self {
        let mut stored = input.registry.sources();
        stored.retain(|(_, source)| lock(source).meta().is_under_logs());
        let files = stored.into_iter().filter_map(|(_, source)| EventFileSource::new(source));
        Self {
            followed: files.map(|file| (file.path.clone().into(), file)).collect(),
            input,
            unlisted: BTreeMap::new(),
            unread: BTreeMap::new(),
            has_searched: false,
            has_warned_of_limit: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.followed.is_empty() && self.unread.is_empty()
    }

    /// Handles a notification for `path`, which may be any file.
    pub fn note_write(&mut self, path: &Path) {
        if let Some(file) = self.followed.get_mut(path.as_os_str()) {
            file.wake();
        } else if self.unread.get(path).is_some_and(|file| !file.is_taken) {
            self.unread.remove(path);
        }
    }

    /// Takes all event files that a search has found. It `is_complete` if no directory failed.
    pub fn update(
        &mut self,
        found: &BTreeSet<PathBuf>,
        is_complete: bool,
        buffers: &mut ReadBuffers,
    ) {
        let now = time::now();
        for files in [&mut self.followed, &mut self.unlisted] {
            files.retain(|_, file| !lock(&file.source).is_removed());
        }
        let has_new_files = self.check_unread(found, now);
        self.follow_renames(found);
        for (path, file) in self.followed.extract_if(.., |_, file| !found.contains(&file.path)) {
            let mut file = file;
            let was_gone = lock(&file.source).meta().gone_at.is_some();
            let is_removed = fs::symlink_metadata(&file.path).is_err();
            if is_removed && !was_gone {
                file.read(&self.input, buffers);
            }
            let mut source = lock(&file.source);
            // A stored file that still exists has been taken out of `--logs`.
            if !(is_removed || was_gone || self.has_searched) && is_complete {
                source.set_input_off(true);
            }
            source.set_gone(true, now);
            source.mark_caught_up();
            drop(source);
            self.unlisted.insert(path, file);
        }
        self.followed.extend(self.unlisted.extract_if(.., |_, file| found.contains(&file.path)));
        for file in self.followed.values_mut() {
            let mut source = lock(&file.source);
            if source.meta().gone_at.is_some() {
                source.set_gone(false, now);
                source.set_input_off(false);
                source.mark_half_read();
                drop(source);
                file.wake();
            }
        }
        if has_new_files {
            self.follow_current_runs(now);
        }
        if !std::mem::replace(&mut self.has_searched, true)
            && let old_count @ 1.. = self.unread.values().filter(|file| !file.is_taken).count()
        {
            info!(
                "{old_count} event file(s) are not read, since their runs ended longer ago than --keep-finished; `goodput report` reads them"
            );
        }
    }

    /// Brings `unread` up to date, and returns whether any of its files was looked at.
    fn check_unread(&mut self, found: &BTreeSet<PathBuf>, now: Time) -> bool {
        self.unread.retain(|path, file| {
            found.contains(path) && (now - file.checked_at).abs() < RECHECK_INTERVAL_SECS
        });
        let count_before = self.unread.len();
        let has_source = |path: &PathBuf| {
            [&self.followed, &self.unlisted].iter().any(|all| all.contains_key(path.as_os_str()))
        };
        for path in found.iter().filter(|path| !has_source(path)) {
            if !self.unread.contains_key(path)
                && let Ok(metadata) = fs::symlink_metadata(path)
            {
                let file = UnreadFile { metadata, checked_at: now, is_taken: false };
                self.unread.insert(path.clone(), file);
            }
        }
        self.unread.len() > count_before
    }

    /// Gives its new path to each source whose file has been `found` only under that.
    fn follow_renames(&mut self, found: &BTreeSet<PathBuf>) {
        let files = self.followed.values().chain(self.unlisted.values());
        let missing = files.filter(|file| !found.contains(&file.path)).filter_map(|file| {
            let id = lock(&file.source).meta().origin.file?.id;
            Some(((file.path.file_name()?.to_owned(), id), file.path.clone().into_os_string()))
        });
        let mut missing: BTreeMap<(OsString, u64), OsString> = missing.collect();
        if missing.is_empty() {
            return;
        }
        self.unread.retain(|path, unread| {
            let name = path.file_name().unwrap_or_default().to_owned();
            let old_path = missing.remove(&(name, file_identity(&unread.metadata).id));
            let take = |old| self.followed.remove(&old).or_else(|| self.unlisted.remove(&old));
            let Some(mut file) = old_path.and_then(take) else { return true };
            file.follow_rename(path.clone());
            self.followed.insert(path.into(), file);
            self.input.registry.request_persist();
            false
        });
    }

    fn follow_current_runs(&mut self, now: Time) {
        let settings = self.input.registry.settings();
        let oldest_listed = now - settings.timeout_secs.max(settings.keep_finished_secs);
        let candidates = self.unread.iter().filter(|(_, file)| !file.is_taken);
        let candidates = candidates.map(|(path, file)| {
            (path.as_path(), file.metadata.modified().map_or(0.0, time::from_system))
        });
        let current = of_current_runs(candidates, oldest_listed, settings.timeout_secs);
        // Identifying a file may ask a name server, so it comes before the lock.
        let identify = |path: PathBuf| {
            let metadata = &self.unread[&path].metadata;
            let (key, origin) = discover::identify_untrusted(&path, metadata);
            (path, key, Origin { file: Some(file_identity(metadata)), ..origin })
        };
        let current: Vec<_> = current.into_iter().map(identify).collect();
        if current.is_empty() {
            return;
        }
        let mut known = KnownFiles::lock(&self.input);
        for (path, key, origin) in current {
            let new = NewFile { path: &path, origin, writer: None };
            if known.source_of(&new).is_some() {
                self.unread.entry(path).and_modify(|file| file.is_taken = true);
            } else if let Some(file) = known.add(key, new, now) {
                self.unread.remove(&path);
                self.followed.insert(path.into(), file);
            } else if !std::mem::replace(&mut self.has_warned_of_limit, true) {
                warn!(
                    "{path:?} is not read, because the agent has reached its limit on event files; narrow --logs"
                );
            }
        }
    }

    /// Gives one turn to each file that is due, and adds to `status`. Returns when the most urgent
    /// file should next be read.
    pub fn read_turns(
        &mut self,
        buffers: &mut ReadBuffers,
        status: &mut InputStatus,
        note_progress: impl Fn(),
    ) -> NextRead {
        let (mut soonest, now) = (NextRead::OnChange, time::now());
        for file in self.followed.values_mut() {
            if file.is_due(now) && !lock(&file.source).is_removed() {
                soonest = soonest.min(file.read(&self.input, buffers));
                note_progress();
                status.has_caught_up &= !lock(&file.source).is_half_read();
            }
            status.lag_bytes += file.unread_bytes();
            status.fault = status.fault.take().or_else(|| file.fault.clone());
        }
        soonest
    }
}

/// Returns those of `files`, each with the time of its last write, that were written after
/// `oldest_listed`, and the earlier attempts of their runs. An attempt is at most `timeout_secs`
/// before the next, and in the same directory or in one beside it with a generated name.
fn of_current_runs<'a>(
    files: impl Iterator<Item = (&'a Path, Time)>,
    oldest_listed: Time,
    timeout_secs: f64,
) -> Vec<PathBuf> {
    let mut files: Vec<_> = files.collect();
    files.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let mut wanted_since: BTreeMap<&Path, Time> = BTreeMap::new();
    files.retain(|(path, written_at)| {
        let run = run_directory(path);
        let is_generated =
            run.file_name().is_some_and(|name| is_generated_name(&name.to_string_lossy()));
        let series = if is_generated { run.parent().unwrap_or(run) } else { run };
        let since = wanted_since.entry(series).or_insert(oldest_listed);
        let is_wanted = *written_at >= *since;
        if is_wanted && let Some(name) = EventFileName::parse(path) {
            *since = since.min(name.opened_at - timeout_secs);
        }
        is_wanted
    });
    files.into_iter().map(|(path, _)| path.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_file_is_read_only_as_an_earlier_attempt_of_a_current_run() {
        let files = [
            ("/a/version_0/events.out.tfevents.100.h", 200.0, false),
            ("/a/version_1/events.out.tfevents.400.h", 500.0, true),
            ("/a/version_2/events.out.tfevents.550.h", 700.0, true),
            ("/a/version_3/events.out.tfevents.790.h", 1000.0, true),
            ("/a/wide/events.out.tfevents.700.h", 780.0, false),
        ];
        let listed = files.iter().map(|(path, written_at, _)| (Path::new(path), *written_at));
        let read = of_current_runs(listed, 900.0, 100.0);
        for (path, _, is_read) in files {
            assert_eq!(read.contains(&path.into()), is_read, "{path}");
        }
    }
}

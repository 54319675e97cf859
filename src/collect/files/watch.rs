//! File notifications (inotify) for the directories that hold logs. Notifications are only a hint:
//! timed searches find whatever they miss.
//!
//! Notifications stay queued in the kernel until the next pass takes them. A thread that took each
//! one as it came would be woken by every write on the node.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tracing::warn;

/// The most notifications that one pass takes, so that busy writers cannot keep it from starting.
/// This is the default length of the kernel's queue.
const MAX_EVENTS_PER_PASS: usize = 16_384;

/// Watches a set of directories, without their subdirectories.
///
/// One thread owns the watcher. It calls `set_directories` after each search, `take_changes` before
/// each pass, and `wait` when it is idle. If notifications are unavailable, `covers` is false and
/// the thread polls instead.
pub struct DirectoryWatcher {
    /// `None` if inotify is unavailable.
    inotify_fd: Option<OwnedFd>,
    /// An eventfd that interrupts `wait`.
    wake_fd: Arc<OwnedFd>,
    /// The watch descriptor of each directory. Two mounts of one directory share a descriptor.
    directories: BTreeMap<PathBuf, i32>,
    by_watch: BTreeMap<i32, Vec<PathBuf>>,
    has_new_directories: bool,
    has_warned: bool,
}

/// What the notifications since the last pass have reported.
#[derive(Default)]
pub struct Changes {
    pub written: Vec<PathBuf>,
    /// Whether a file was created, deleted or renamed, or notifications may have been missed.
    pub needs_search: bool,
}

impl DirectoryWatcher {
    pub fn new() -> io::Result<Self> {
        let inotify_fd = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC);
        let inotify_fd = inotify_fd.inspect_err(|error| {
            warn!("file notifications are unavailable ({error}), so the logs are checked each second instead");
        });
        Ok(Self {
            inotify_fd: inotify_fd.ok(),
            wake_fd: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            directories: BTreeMap::new(),
            by_watch: BTreeMap::new(),
            has_new_directories: false,
            has_warned: false,
        })
    }

    /// Returns a function that interrupts `wait`, for shutdown. After a call, `wait` never blocks
    /// again.
    pub fn waker(&self) -> impl Fn() + use<> {
        let wake_fd = self.wake_fd.clone();
        move || _ = rustix::io::write(&wake_fd, &1_u64.to_ne_bytes())
    }

    /// Sleeps until there is a notification, or for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let descriptors = self.inotify_fd.iter().chain([&*self.wake_fd]);
        let mut descriptors: Vec<_> =
            descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::IN)).collect();
        if !self.has_new_directories {
            _ = poll(&mut descriptors, timeout.try_into().ok().as_ref());
        }
    }

    /// Takes the queued notifications, without blocking.
    pub fn take_changes(&mut self) -> Changes {
        let Some(inotify_fd) = &self.inotify_fd else { return Changes::default() };
        // A file that appeared just before its directory was watched has sent no notification.
        let mut needs_search = std::mem::take(&mut self.has_new_directories);
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut events = inotify::Reader::new(inotify_fd, &mut buffer);
        let mut names = BTreeMap::new();
        for _ in 0..MAX_EVENTS_PER_PASS {
            let Ok(event) = events.next() else { break };
            needs_search |= !event.events().intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB);
            if let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                let known: &mut BTreeSet<_> = names.entry(event.wd()).or_default();
                if !known.contains(name) {
                    known.insert(name.to_owned());
                }
            } else if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
                // The directory is gone. Another may take its name, and will need a new watch.
                _ = inotify::remove_watch(inotify_fd, event.wd());
                for directory in self.by_watch.remove(&event.wd()).unwrap_or_default() {
                    self.directories.remove(&directory);
                }
            }
        }
        let mut written = Vec::new();
        for (watch, names) in names {
            for directory in self.by_watch.get(&watch).into_iter().flatten() {
                written.extend(names.iter().map(|name| directory.join(name)));
            }
        }
        Changes { written, needs_search }
    }

    pub fn covers(&self, directory: &Path) -> bool {
        self.directories.contains_key(directory)
    }

    /// Watches the `wanted` directories and no others. Those that cannot be watched are left out.
    pub fn set_directories(&mut self, wanted: BTreeSet<PathBuf>) {
        let Some(inotify_fd) = &self.inotify_fd else { return };
        if wanted.iter().eq(self.directories.keys()) {
            return;
        }
        let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let changes = changes | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let known = std::mem::take(&mut self.directories);
        let before = std::mem::take(&mut self.by_watch);
        for directory in wanted {
            let add = || inotify::add_watch(inotify_fd, &directory, changes | WatchFlags::ONLYDIR);
            match known.get(&directory).copied().map_or_else(add, Ok) {
                Ok(watch) => {
                    self.has_new_directories |= !known.contains_key(&directory);
                    self.by_watch.entry(watch).or_default().push(directory.clone());
                    self.directories.insert(directory, watch);
                }
                Err(Errno::NOSPC) if !std::mem::replace(&mut self.has_warned, true) => warn!(
                    "no more directories can be watched, so some logs are checked each second instead; raise the sysctl fs.inotify.max_user_watches"
                ),
                Err(_) => {}
            }
        }
        for watch in before.keys().filter(|watch| !self.by_watch.contains_key(watch)) {
            _ = inotify::remove_watch(inotify_fd, *watch);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_directory_that_replaces_a_watched_one_is_watched_too() {
        let (root, mut watch) = (tempfile::tempdir().unwrap(), DirectoryWatcher::new().unwrap());
        let [directory, log, aside] = ["a", "a/0.log", "b"].map(|name| root.path().join(name));
        for is_renamed in [true, false, false] {
            fs::create_dir(&directory).unwrap();
            fs::write(&log, "").unwrap();
            watch.set_directories([directory.clone()].into());
            assert!(watch.take_changes().needs_search);

            fs::write(&log, "a line\n").unwrap();
            let changes = watch.take_changes();
            assert_eq!((changes.written, changes.needs_search), (vec![log.clone()], false));

            if is_renamed {
                fs::rename(&directory, &aside)
            } else {
                fs::remove_dir_all(&directory)
            }
            .unwrap();
            assert!(watch.take_changes().needs_search && !watch.covers(&directory));
        }
    }
}

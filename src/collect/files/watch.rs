//! File notifications for folders. They are a hint, and timed searches are the truth.
//!
//! They wait in the kernel until the next pass. A thread that took each as it came would be woken by
//! every write on the node.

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

/// As many as the kernel queues by default, so that writers cannot keep a pass from starting.
const MAX_EVENTS: usize = 16_384;

pub struct Watch {
    queue: Option<OwnedFd>,
    bell: Arc<OwnedFd>,
    /// Each with its watch. Two mounts of one folder share theirs.
    folders: BTreeMap<PathBuf, i32>,
    by_watch: BTreeMap<i32, Vec<PathBuf>>,
    has_new_folders: bool,
    has_warned: bool,
}

#[derive(Default)]
pub struct News {
    pub written: Vec<PathBuf>,
    /// Something has come, gone or been renamed, or notifications were lost.
    pub moved: bool,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC);
        let queue = queue.inspect_err(|error| {
            warn!("no file notifications ({error}); checking the logs each second instead");
        });
        Ok(Self {
            queue: queue.ok(),
            bell: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            folders: BTreeMap::new(),
            by_watch: BTreeMap::new(),
            has_new_folders: false,
            has_warned: false,
        })
    }

    /// Once it has been called, `wait` never waits again.
    pub fn waker(&self) -> impl Fn() + use<> {
        let bell = self.bell.clone();
        move || _ = rustix::io::write(&bell, &1_u64.to_ne_bytes())
    }

    /// Sleeps until there is news.
    pub fn wait(&self, at_most: Duration) {
        let sources = self.queue.iter().chain([&*self.bell]);
        let mut sources: Vec<_> = sources.map(|own| PollFd::new(own, PollFlags::IN)).collect();
        if !self.has_new_folders {
            _ = poll(&mut sources, at_most.try_into().ok().as_ref());
        }
    }

    pub fn news(&mut self) -> News {
        let Some(queue) = &self.queue else { return News::default() };
        // What appeared in a folder just before it was watched has sent no notification.
        let mut moved = std::mem::take(&mut self.has_new_folders);
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let (mut events, mut names) = (inotify::Reader::new(queue, &mut buffer), BTreeMap::new());
        for _ in 0..MAX_EVENTS {
            let Ok(event) = events.next() else { break };
            moved |= !event.events().intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB);
            if let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                let known: &mut BTreeSet<_> = names.entry(event.wd()).or_default();
                if !known.contains(name) {
                    known.insert(name.to_owned());
                }
            } else if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
                // Another folder may take its name, and needs a watch of its own.
                _ = inotify::remove_watch(queue, event.wd());
                for folder in self.by_watch.remove(&event.wd()).unwrap_or_default() {
                    self.folders.remove(&folder);
                }
            }
        }
        let mut written = Vec::new();
        for (watch, names) in names {
            for folder in self.by_watch.get(&watch).into_iter().flatten() {
                written.extend(names.iter().map(|name| folder.join(name)));
            }
        }
        News { written, moved }
    }

    pub fn covers(&self, folder: &Path) -> bool {
        self.folders.contains_key(folder)
    }

    /// Watches these and no others, as far as it can.
    pub fn set(&mut self, wanted: BTreeSet<PathBuf>) {
        let Some(queue) = &self.queue else { return };
        if wanted.iter().eq(self.folders.keys()) {
            return;
        }
        let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let changes = changes | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let known = std::mem::take(&mut self.folders);
        let before = std::mem::take(&mut self.by_watch);
        for folder in wanted {
            let add = || inotify::add_watch(queue, &folder, changes | WatchFlags::ONLYDIR);
            match known.get(&folder).copied().map_or_else(add, Ok) {
                Ok(watch) => {
                    self.has_new_folders |= !known.contains_key(&folder);
                    self.by_watch.entry(watch).or_default().push(folder.clone());
                    self.folders.insert(folder, watch);
                }
                Err(Errno::NOSPC) if !std::mem::replace(&mut self.has_warned, true) => warn!(
                    "no more folders can be watched; checking their logs each second instead. Raise fs.inotify.max_user_watches"
                ),
                Err(_) => {}
            }
        }
        for watch in before.keys().filter(|watch| !self.by_watch.contains_key(watch)) {
            _ = inotify::remove_watch(queue, *watch);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_that_takes_a_watched_ones_name_is_watched_too() {
        let (root, mut watch) = (tempfile::tempdir().unwrap(), Watch::new().unwrap());
        let [folder, log, aside] = ["a", "a/0.log", "b"].map(|name| root.path().join(name));
        for is_renamed in [true, false, false] {
            fs::create_dir(&folder).unwrap();
            fs::write(&log, "").unwrap();
            watch.set([folder.clone()].into());
            assert!(watch.news().moved);

            fs::write(&log, "a line\n").unwrap();
            let news = watch.news();
            assert_eq!((news.written, news.moved), (vec![log.clone()], false));

            if is_renamed { fs::rename(&folder, &aside) } else { fs::remove_dir_all(&folder) }
                .unwrap();
            assert!(watch.news().moved && !watch.covers(&folder));
        }
    }
}

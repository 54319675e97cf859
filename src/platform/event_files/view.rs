//! Opens files as a process sees them: below its root directory, and with its permissions.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat, openat2};
use serde::{Deserialize, Serialize};

use crate::platform::logfile::open::{directory_below, regular_below};
use crate::platform::owner::JobOwner;
use crate::platform::processes::{Credentials, ProcFs, ProcessId};

/// What it takes to see files as one process does. It is stored with a source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessView {
    pub process: ProcessId,
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    /// The process has goodput's root directory, so its paths stay valid after it has exited. A
    /// container's paths must never be looked up on the host.
    pub has_our_root: bool,
}

/// An open root directory, and the user as whom files below it are opened.
///
/// While it exists, a container's mounts cannot be freed, so keep it only for one search or read.
pub struct FileSystemView {
    root: OwnedFd,
    /// `None` for goodput's own permissions.
    owner: Option<JobOwner>,
}

impl ProcessView {
    pub(super) fn new(procfs: &ProcFs, process: ProcessId, credentials: Credentials) -> Self {
        let identity = |path: &Path| fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
        let root = identity(&procfs.directory(process.pid).join("root"));
        let has_our_root = root.is_some() && root == identity(Path::new("/"));
        let Credentials { uid, gid, groups, .. } = credentials;
        Self { process, uid, gid, groups, has_our_root }
    }

    /// Fails with `NotFound` if the process has exited and its root directory has gone with it.
    pub fn open(&self, procfs: &ProcFs) -> io::Result<FileSystemView> {
        // The process is checked last, in case another has taken its PID.
        let root = match open_root(&procfs.directory(self.process.pid).join("root")) {
            Ok(root) if procfs.is_running(self.process) => root,
            _ if self.has_our_root => open_root(Path::new("/"))?,
            Err(error) if procfs.is_running(self.process) => return Err(error),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(FileSystemView { root, owner: Some(self.owner()) })
    }

    pub fn owner(&self) -> JobOwner {
        JobOwner::with_groups(self.uid, self.gid, self.groups.iter().copied())
    }
}

fn open_root(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

impl FileSystemView {
    /// Returns goodput's own view.
    pub fn own() -> io::Result<Self> {
        Ok(Self { root: open_root(Path::new("/"))?, owner: None })
    }

    /// Opens a regular file. No link is followed, and every directory on the way is checked.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        self.run_as_owner(|| regular_below(self.root.as_fd(), path))?
    }

    pub(super) fn run_as_owner<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        match &self.owner {
            Some(owner) => owner.run_as(work),
            None => Ok(work()),
        }
    }

    /// Opens a directory to list it, and follows no link. Call this within `run_as_owner`.
    pub(super) fn open_directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let directory = directory_below(self.root.as_fd(), path)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(openat(directory, OsStr::new("."), flags, Mode::empty())?)
    }

    /// Returns `directory` with its links resolved, as the process would resolve them. Returns
    /// `None` if it is no directory. Call this within `run_as_owner`.
    pub(super) fn resolve(&self, directory: &Path) -> Option<PathBuf> {
        if directory_below(self.root.as_fd(), directory).is_ok() {
            return Some(directory.to_owned());
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let resolved = openat2(&self.root, directory, flags, Mode::empty(), confined).ok()?;
        let path_of = |file: &OwnedFd| fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        below_root(&path_of(&resolved).ok()?, &path_of(&self.root).ok()?)
    }
}

/// Turns a path from a link in `/proc` into the path that a process with this `root` would use.
/// They differ after a `chroot`.
pub(super) fn below_root(path: &Path, root: &Path) -> Option<PathBuf> {
    Some(Path::new("/").join(path.strip_prefix(root).ok()?))
}

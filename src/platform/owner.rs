//! Runs file operations as a job's owner. Users choose their jobs' output paths, so the agent must
//! not read anything for a job that its owner could not read.

use std::ffi::CString;
use std::io;

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// The user and the groups that a job runs as.
#[derive(Clone)]
pub struct JobOwner {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl JobOwner {
    /// Looks up the supplementary groups of `user`. If that fails, the owner has none.
    pub fn new(user: &str, uid: u32, gid: u32) -> Self {
        let listed = CString::new(user)
            .ok()
            .and_then(|user| nix::unistd::getgrouplist(&user, gid.into()).ok());
        Self::with_groups(uid, gid, listed.into_iter().flatten().map(|group| group.as_raw()))
    }

    pub fn with_groups(uid: u32, gid: u32, groups: impl Iterator<Item = u32>) -> Self {
        let groups = groups.map(Gid::from_raw).collect();
        Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups }
    }

    /// Runs `work` with the owner's permissions, and then switches back. Only the calling thread
    /// changes its ids. This also gives access on a file server with `root_squash`.
    pub fn run_as<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let original = Self { uid: geteuid(), gid: getegid(), groups: getgroups()? };
        if original.uid == self.uid {
            return Ok(work());
        }
        set_thread_groups(&self.groups)?;
        let switched = set_thread_res_gid(None, self.gid, None)
            .and_then(|()| set_thread_res_uid(None, self.uid, None));
        let outcome = switched.map(|()| work());
        set_thread_res_uid(None, original.uid, None)?;
        set_thread_res_gid(None, original.gid, None)?;
        set_thread_groups(&original.groups)?;
        Ok(outcome?)
    }
}

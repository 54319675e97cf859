//! Acts as a job's owner, so that the agent reads nothing for a job that its owner could not.

use std::ffi::CString;
use std::io;

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone)]
pub struct Owner {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Owner {
    pub fn new(user: &str, uid: u32, gid: u32) -> Self {
        let listed = CString::new(user)
            .ok()
            .and_then(|user| nix::unistd::getgrouplist(&user, gid.into()).ok());
        let groups = listed.into_iter().flatten().map(|group| Gid::from_raw(group.as_raw()));
        Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups: groups.collect() }
    }

    /// Only the calling thread changes. That also gets past a file server's `root_squash`.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let own = Self { uid: geteuid(), gid: getegid(), groups: getgroups()? };
        if own.uid == self.uid {
            return Ok(work());
        }
        set_thread_groups(&self.groups)?;
        let assumed = set_thread_res_gid(None, self.gid, None)
            .and_then(|()| set_thread_res_uid(None, self.uid, None));
        let outcome = assumed.map(|()| work());
        set_thread_res_uid(None, own.uid, None)?;
        set_thread_res_gid(None, own.gid, None)?;
        set_thread_groups(&own.groups)?;
        Ok(outcome?)
    }
}

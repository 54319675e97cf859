//! Decides from file ownership which files and symbolic links the agent may trust.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::pod;

/// Returns whether the file belongs to root or to the agent's user. Both could mislead the agent in
/// other ways anyway.
pub fn is_trusted(file: &fs::Metadata) -> bool {
    file.uid() == 0 || file.uid() == Uid::effective().as_raw()
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

/// Returns whether the agent may read `target`, to which `path` resolves. `path` is `given`, or
/// matches it as a glob.
///
/// Two rules keep a user from making the agent read someone else's files. Each link on the way must
/// be trusted or belong to the target's owner. And a glob's match must stay below the part of the
/// glob that has no wildcard, unless it is one of the kubelet's links to a container's log.
pub fn may_follow(given: &Path, path: &Path, target: &Path) -> bool {
    let links = path.ancestors().filter_map(|part| fs::symlink_metadata(part).ok());
    let links: Vec<_> = links.filter(fs::Metadata::is_symlink).collect();
    let owns_target = |uid: u32| fs::metadata(target).is_ok_and(|file| file.uid() == uid);
    let has_no_wildcard =
        |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[']);
    let root: PathBuf = Path::new(".").join(given).iter().take_while(has_no_wildcard).collect();
    let is_inside = || root.canonicalize().is_ok_and(|root| target.starts_with(root));
    let is_kubelet_link = || {
        links.iter().all(is_trusted)
            && (pod::identify(target).is_some() || super::docker::identify(target).is_some())
    };
    links.iter().all(|link| is_trusted(link) || owns_target(link.uid()))
        && (given == path || is_inside() || is_kubelet_link())
}

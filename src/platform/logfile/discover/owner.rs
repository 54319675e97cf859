//! Whose a log is, and how far that owner is believed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::pod;

/// Whether it is root's or the agent's own user's, who could mislead it in any case.
pub fn is_trusted(file: &fs::Metadata) -> bool {
    file.uid() == 0 || file.uid() == Uid::effective().as_raw()
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

/// Whether the agent may read `target`, to which `path` leads. `path` is `given`, or matches it.
///
/// A wildcard's match must stay below the pattern's fixed part, unless it is one of the kubelet's
/// links. And nobody's link leads to another user's files.
pub fn may_follow(given: &Path, path: &Path, target: &Path) -> bool {
    let links = path.ancestors().filter_map(|part| fs::symlink_metadata(part).ok());
    let links: Vec<_> = links.filter(fs::Metadata::is_symlink).collect();
    let is_owner = |uid: u32| fs::metadata(target).is_ok_and(|file| file.uid() == uid);
    let is_fixed = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[']);
    let root: PathBuf = Path::new(".").join(given).iter().take_while(is_fixed).collect();
    let is_inside = || root.canonicalize().is_ok_and(|root| target.starts_with(root));
    let is_kubelets = || {
        links.iter().all(is_trusted)
            && (pod::identify(target).is_some() || super::docker::identify(target).is_some())
    };
    links.iter().all(|link| is_trusted(link) || is_owner(link.uid()))
        && (given == path || is_inside() || is_kubelets())
}

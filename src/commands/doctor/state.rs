//! Checks that the agent can keep its state. The database is not opened, since an agent may be
//! using it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{Access, AtFlags, CWD, accessat, statfs, statvfs};

use super::check::{Check, Outcome};
use super::port;
use crate::commands::agent::config::Config;
use crate::commands::agent::config::state::StateDir;
use crate::commands::agent::state_dir::{self, COST_OF_NO_STATE};
use crate::platform::store;
use crate::util::codec::Damage;

const NAME: &str = "state";
const MIB: u64 = 1 << 20;
/// Less free space than this is a warning.
const MIN_FREE_BYTES: u64 = 64 * MIB;
// What `statfs` gives as the type of file systems whose contents do not last.
const TMPFS_MAGIC: u64 = 0x0102_1994;
const OVERLAYFS_MAGIC: u64 = 0x794c_7630;

pub async fn check(config: &Config) -> Vec<Check> {
    vec![match &config.state_dir {
        StateDir::Given(directory) => check_directory(directory, config),
        StateDir::Default => check_default(config),
        StateDir::Off => Check::warning(
            NAME,
            format!("nothing is stored, so {COST_OF_NO_STATE}"),
            "remove --no-state",
        ),
    }]
}

/// The agent starts even where it cannot use the default directory, so that is only a warning.
fn check_default(config: &Config) -> Check {
    let check = match state_dir::default_directory(config) {
        Ok(directory) => check_directory(&directory, config),
        Err(error) => Check::from_error(NAME, &error, "set --state-dir"),
    };
    if check.outcome != Outcome::Failed {
        return check;
    }
    let seen = format!("{}. Nothing is stored, so {COST_OF_NO_STATE}", check.seen);
    Check { outcome: Outcome::Warning, seen, ..check }
}

fn check_directory(directory: &Path, config: &Config) -> Check {
    let directory = std::path::absolute(directory).unwrap_or(directory.to_owned());
    examine(&directory, config).unwrap_or_else(|error| {
        let fix = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room on that disk",
            _ => "give --state-dir a directory that the agent may write",
        };
        Check::failed(NAME, format!("cannot write in {directory:?}: {error}"), fix)
    })
}

fn examine(directory: &Path, config: &Config) -> io::Result<Check> {
    let existing = directory.ancestors().find(|path| path.symlink_metadata().is_ok());
    let existing = existing.unwrap_or(directory);
    try_writing(existing)?;
    if existing == directory {
        accessat(CWD, directory, Access::READ_OK, AtFlags::EACCESS)?;
    }
    match store::check_file(directory) {
        Err(error) if error.is::<Damage>() => {
            return Ok(Check::warning(
                NAME,
                format!("{error}, so the agent will set it aside and read the logs again"),
                "restore it from a backup, or accept the loss of jobs whose logs are gone",
            ));
        }
        Err(error) => return Ok(Check::from_error(NAME, &error, "check its permissions")),
        Ok(()) => {}
    }
    let is_locked = store::is_locked(directory);
    let free_bytes = statvfs(existing).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?;
    Ok(if is_locked && port::ask_agent(config.node.listen).is_none() {
        Check::warning(
            NAME,
            format!("an agent is using {directory:?}, but none answers on {}", config.node.listen),
            "give doctor that agent's settings, or give each agent a separate --state-dir",
        )
    } else if free_bytes < MIN_FREE_BYTES {
        let seen = format!("the disk of {directory:?} has only {} MiB free", free_bytes / MIB);
        Check::warning(NAME, seen, "make room on it")
    } else if [TMPFS_MAGIC, OVERLAYFS_MAGIC].contains(&(statfs(existing)?.f_type as u64)) {
        Check::warning(
            NAME,
            format!(
                "{directory:?} is in memory or in a container's own layer, and will be lost with it"
            ),
            "put --state-dir on the node's disk; in a pod, on a hostPath volume",
        )
    } else {
        let how = match (is_locked, existing == directory) {
            (true, _) => "is in use by the agent",
            (false, true) => "can be written",
            (false, false) => "can be created",
        };
        Check::ok(NAME, format!("{directory:?} {how}, with {} MiB free", free_bytes / MIB))
    })
}

/// Writes and removes a small file, and returns the modification time that the file system gave it.
///
/// Checking permissions alone would miss a full disk, a quota or a security module.
pub fn try_writing(directory: &Path) -> io::Result<SystemTime> {
    let path = directory.join(format!(".goodput-doctor-{:x}", fastrand::u64(..)));
    let mut file = File::create_new(&path)?;
    fs::remove_file(&path)?;
    file.write_all(&[0; 4096])?;
    file.sync_all()?;
    file.metadata()?.modified()
}

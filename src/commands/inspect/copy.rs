//! Copies a checkpoint for `goodput checkpoints --output-dir`.
//!
//! The copy is made under a temporary name and then renamed, so a partial copy is never mistaken
//! for a checkpoint.

use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::{Context, Result, anyhow, bail};

/// Copies the file or directory at `path` into `directory`, and returns the copy's path. Fails if
/// that path exists.
pub fn into_directory(path: &Path, directory: &Path) -> Result<PathBuf> {
    let from = path.canonicalize().map_err(|error| {
        let place = if path.is_relative() {
            "in the job's working directory"
        } else {
            "where the job's storage is mounted"
        };
        anyhow!("cannot read the checkpoint {path:?}: {error}; run this command {place}")
    })?;
    let name = path.file_name().with_context(|| {
        format!("the logged path {path:?} does not end in a checkpoint's name; copy it yourself")
    })?;
    let unwritable = || {
        format!(
            "cannot write in {directory:?}; give --output-dir a directory that you may write to"
        )
    };
    fs::create_dir_all(directory).with_context(unwritable)?;
    let to = directory.join(name);
    if directory.canonicalize().with_context(unwritable)?.starts_with(&from) {
        bail!("{directory:?} is inside the checkpoint; give --output-dir another directory");
    } else if to.symlink_metadata().is_ok() {
        bail!("{to:?} already exists; remove it, or give --output-dir another directory");
    }
    let temporary = directory.join(format!(".goodput-{}", process::id()));
    let copied = copy_tree(&from, &temporary).and_then(|()| fs::rename(&temporary, &to));
    if copied.is_err() {
        _ = fs::remove_dir_all(&temporary).or_else(|_| fs::remove_file(&temporary));
    }
    copied.with_context(|| format!("cannot copy {path:?} to {to:?}"))?;
    Ok(to)
}

/// Copies recursively. Symbolic links are copied as links, because following them would let whoever
/// wrote the checkpoint choose which of this user's files are read.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    // The mask drops set-user-id and similar bits, which `fs::copy` would keep.
    let mode = metadata.permissions().mode() & 0o777;
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if metadata.is_dir() {
        fs::DirBuilder::new().mode(mode | 0o700).create(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))
        })
    } else if metadata.is_file() {
        let mut copy = fs::File::options().write(true).create_new(true).mode(mode).open(to)?;
        io::copy(&mut fs::File::open(from)?, &mut copy).map(drop)
    } else {
        Err(io::Error::other(format!("{from:?} is neither a file nor a directory")))
    }
}

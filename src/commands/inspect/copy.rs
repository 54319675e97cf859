//! Copies a checkpoint, whole or not at all.

use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use anyhow::{Context, Result, anyhow, bail};

/// Returns the copy's path. It replaces nothing.
pub fn into(path: &Path, folder: &Path) -> Result<PathBuf> {
    let from = path.canonicalize().map_err(|error| {
        let remedy = if path.is_relative() {
            "in the job's working folder"
        } else {
            "where the job's storage is mounted"
        };
        anyhow!("cannot read {path:?} here: {error}; run this {remedy}")
    })?;
    let name = path.file_name().with_context(|| format!("{path:?} is no checkpoint's own path"))?;
    let unwritable = || format!("cannot write in {folder:?}; give --output-dir a folder of yours");
    fs::create_dir_all(folder).with_context(unwritable)?;
    let (to, draft) = (folder.join(name), folder.join(format!(".goodput-{}", process::id())));
    if folder.canonicalize().with_context(unwritable)?.starts_with(&from) {
        bail!("{folder:?} lies inside the checkpoint; give --output-dir another folder");
    } else if to.symlink_metadata().is_ok() {
        bail!("{to:?} is there already; remove it, or give --output-dir another folder");
    }
    let copied = copy(&from, &draft).and_then(|()| fs::rename(&draft, &to));
    if copied.is_err() {
        _ = fs::remove_dir_all(&draft).or_else(|_| fs::remove_file(&draft));
    }
    copied.with_context(|| format!("cannot copy {path:?} to {to:?}"))?;
    Ok(to)
}

/// Links stay links: whoever wrote the checkpoint must not choose what else is read.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if found.is_dir() {
        fs::DirBuilder::new().mode(found.permissions().mode() & 0o777 | 0o700).create(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        })
    } else if found.is_file() {
        // Not `fs::copy`, which would keep a set-user-id bit.
        let mut new = fs::File::options()
            .write(true)
            .create_new(true)
            .mode(found.permissions().mode() & 0o777)
            .open(to)?;
        io::copy(&mut fs::File::open(from)?, &mut new).map(drop)
    } else {
        Err(io::Error::other(format!("{from:?} is neither a file nor a folder")))
    }
}

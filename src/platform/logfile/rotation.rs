//! Recognises and orders the names that rotation gives to a log's files: the kubelet's
//! `0.log.20260301-100005.gz`, and logrotate's `train.log.2.gz` and `train.log-20260301`.

use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::Mode;

use super::open;

/// Two files that agree for this many bytes are taken for copies. The agent compares files at every
/// rotation, so it does not read them in full.
const MAX_COMPARED_BYTES: u64 = 256 * 1024;

/// What a file's name says about its age. Older files sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Dated(String),
    Numbered(std::cmp::Reverse<u32>),
    Current,
}

/// Returns the path of the log that `file` belongs to, and the file's age within that log.
pub fn split_rotation(file: &Path) -> (PathBuf, Age) {
    let Some(name) = file.file_name().and_then(|name| name.to_str()) else {
        return (file.to_owned(), Age::Current);
    };
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let rotated = LOG_EXTENSIONS.iter().find_map(|extension| {
        let (current, suffix) =
            name.split_at(name.rfind(&format!(".{extension}"))? + 1 + extension.len());
        let suffix = suffix.strip_prefix(['.', '-']).filter(|suffix| {
            suffix.bytes().all(|byte| byte.is_ascii_digit() || b"-_".contains(&byte))
        })?;
        let is_unix_time = suffix.len() == 10 && suffix.starts_with(['1', '2']);
        // logrotate's numbers are short, and its dates long. Anything in between is more likely a
        // job's id.
        let age = match suffix.len() {
            1..=3 => Age::Numbered(std::cmp::Reverse(suffix.parse().ok()?)),
            8.. if suffix.starts_with("20") || is_unix_time => Age::Dated(suffix.to_owned()),
            _ => return None,
        };
        Some((current, age))
    });
    let (current, age) = rotated.unwrap_or((name, Age::Current));
    (file.with_file_name(current), age)
}

/// Sorts the files of one log from oldest to newest. Of two with the same age, the compressed one
/// comes first.
pub fn put_in_order(files: &mut Vec<PathBuf>) {
    files.sort_by_cached_key(|file| (split_rotation(file).1, !has_gzip_name(file)));
    let rotation_count = files.partition_point(|file| split_rotation(file).1 != Age::Current);
    let mut unnumbered = files.split_off(rotation_count);
    unnumbered.sort_by_cached_key(|file| (!has_gzip_name(file), modified(file)));
    let live = unnumbered.pop_if(|file| !has_gzip_name(file));
    // The name `train.log.gz` does not say where it belongs among the rotations, but gzip keeps the
    // time of the last write.
    for file in unnumbered {
        let written = modified(&file);
        let index = files.iter().position(|other| modified(other) > written);
        files.insert(index.unwrap_or(files.len()), file);
    }
    files.extend(live);
}

fn has_gzip_name(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "gz")
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Returns whether `file` is a gzipped copy of another of the log's files.
///
/// A rotation exists twice while it is being compressed, and only the plain file is complete. `gzip
/// --keep` leaves a copy of the live file, which may have been rotated since.
fn is_compressed_copy(file: &Path, all: &[PathBuf]) -> bool {
    if !has_gzip_name(file) {
        return false;
    }
    let is_copy_of = |original: &PathBuf| open::is_prefix(file, original, MAX_COMPARED_BYTES);
    match split_rotation(file).1 {
        Age::Current => all.iter().filter(|other| *other != file).any(is_copy_of),
        _ => is_copy_of(&file.with_extension("")),
    }
}

/// Returns the user who must own the rotations of `log`, if it is in a sticky directory such as
/// `/tmp`. Anyone can create a file there that is named like a rotation of another user's log.
fn required_owner(log: &Path) -> Option<u32> {
    let is_sticky = Mode::from_raw_mode(log.parent()?.metadata().ok()?.mode()).contains(Mode::SVTX);
    is_sticky.then(|| log.symlink_metadata().ok().map(|file| file.uid()))?
}

/// Returns the rotations of the log at `path`, oldest first and without compressed copies.
pub fn rotations_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match path.parent().unwrap_or(path).read_dir() {
        // A directory may allow its files to be opened without allowing a listing.
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => return Ok(Vec::new()),
        entries => entries?,
    };
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let owner = required_owner(path);
    let files = entries
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(name))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .filter(|entry| {
            owner.is_none_or(|uid| entry.metadata().is_ok_and(|metadata| metadata.uid() == uid))
        })
        .map(|entry| entry.path());
    let mut files: Vec<PathBuf> = files.filter(|file| split_rotation(file).0 == path).collect();
    put_in_order(&mut files);
    let is_rotation = |file: &&PathBuf| *file != path && !is_compressed_copy(file, &files);
    Ok(files.iter().filter(is_rotation).cloned().collect())
}

/// The extensions that make a file count as a log when a directory is searched.
pub const LOG_EXTENSIONS: [&str; 7] = ["log", "out", "err", "txt", "jsonl", "stdout", "stderr"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_sort_oldest_first() {
        for want in [
            &["0.log.20260301-090000.gz", "0.log.20260301-100000", "0.log"][..],
            &["a.log.2026-03-01_09-00-00", "a.log.2026-03-01_10-00-00", "a.log"],
            &["a.log-1772355600.gz", "a.log-1772359200", "a.log"],
            &["a.log.10.gz", "a.log.2.gz", "a.log.1.gz", "a.log.1", "a.log.gz", "a.log"],
        ] {
            let mut files: Vec<PathBuf> = want.iter().rev().map(PathBuf::from).collect();
            put_in_order(&mut files);
            assert_eq!(files, want.iter().map(PathBuf::from).collect::<Vec<_>>());
        }
        assert_eq!(split_rotation(Path::new("job.out.1809579")).1, Age::Current);
    }
}

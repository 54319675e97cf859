//! Turns the paths on the command line into logs in which each line is read exactly once.
//! Every file that is left out is named on stderr.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{STDIN, display_name, unreadable_error};
use crate::platform::logfile::discover::{self, FoundLog, SearchResult, Skipped, exported};
use crate::platform::logfile::rotation;
use crate::platform::logfile::tail::FileId;

/// Returns the logs that `paths` name or contain, without duplicates. Fails if a path does not
/// exist, or if a file that the user named cannot be read.
pub fn find(paths: &[PathBuf]) -> Result<Vec<FoundLog>> {
    let (piped, on_disk): (Vec<PathBuf>, Vec<PathBuf>) =
        paths.iter().cloned().partition(|path| path == Path::new(STDIN));
    let mut found = discover::find(&on_disk, discover::LinkPolicy::All);
    let listed: BTreeSet<PathBuf> = paths_of(&found.logs).map(Path::to_owned).collect();
    let exports = found.directories.iter().flat_map(|directory| exported::exports_in(directory));
    found.logs.extend(exports.filter(|export| !listed.contains(&export.path)));
    warn_of_skipped(&found);
    for (path, error) in &found.errors {
        if error.kind() == ErrorKind::NotFound {
            bail!(
                "{} does not exist; give a log file, a directory or a glob that matches a file, or - for standard input",
                display_name(path)
            );
        } else if paths.contains(path) || found.logs.is_empty() {
            return Err(unreadable_error(path, error));
        }
        eprintln!("goodput: skipped: {}", unreadable_error(path, error));
    }
    let mut logs = merge_logs_of_one_container(found.logs);
    for log in &mut logs {
        for (copy, original) in discover::remove_copies(&mut log.files) {
            warn_of_copy(&copy, &original);
        }
    }
    remove_hard_links(&mut logs);
    logs.extend(piped.into_iter().take(1).map(|path| FoundLog {
        files: vec![path.clone()],
        path,
        is_named: true,
    }));
    Ok(logs)
}

/// Returns every file of the logs, with `/dev/stdin` in place of `-`.
pub fn paths_of(logs: &[FoundLog]) -> impl Iterator<Item = &Path> {
    let files = logs.iter().flat_map(|log| &log.files);
    files.map(|file| if file == Path::new(STDIN) { Path::new("/dev/stdin") } else { file })
}

fn warn_of_skipped(found: &SearchResult) {
    for (reason, paths) in &found.skipped {
        let mut paths = paths.clone();
        if *reason == Skipped::Link {
            let read: BTreeSet<&Path> = paths_of(&found.logs).collect();
            // A link such as `latest.log` usually leads to a file that is read anyway, which needs
            // no warning.
            paths.retain(|link| match link.canonicalize() {
                Ok(target) if target.is_dir() => !found.directories.contains(&target),
                Ok(target) => discover::has_log_name(link) && !read.contains(target.as_path()),
                Err(_) => false,
            });
        }
        if !paths.is_empty() {
            eprintln!("goodput: {}", reason.message(&paths));
        }
    }
}

/// Joins the logs that belong to the same container.
///
/// Two backups of `/var/log/pods` may each hold a part of the same container's log. The ledger
/// takes only one source for each container, so those parts have to be read as one log.
fn merge_logs_of_one_container(logs: Vec<FoundLog>) -> Vec<FoundLog> {
    let mut merged = Vec::<FoundLog>::new();
    let mut index_by_id = BTreeMap::new();
    for log in logs {
        let origin = discover::identify(&log.path).1;
        let index = match origin.container {
            Some(_) => *index_by_id.entry(origin.id).or_insert(merged.len()),
            None => merged.len(),
        };
        match merged.get_mut(index) {
            Some(first) => {
                first.files.extend(log.files);
                first.is_named |= log.is_named;
                rotation::put_in_order(&mut first.files);
            }
            None => merged.push(log),
        }
    }
    merged
}

/// Keeps only the first name of a file that has several, since it would otherwise become two jobs.
fn remove_hard_links(logs: &mut Vec<FoundLog>) {
    let mut first_names: BTreeMap<FileId, PathBuf> = BTreeMap::new();
    for log in logs.iter_mut() {
        log.files.retain(|file| {
            let Ok(metadata) = file.metadata() else { return true };
            match first_names.entry(FileId::from_metadata(&metadata)) {
                Entry::Vacant(entry) => {
                    entry.insert(file.clone());
                    true
                }
                Entry::Occupied(first) => {
                    warn_of_copy(file, first.get());
                    false
                }
            }
        });
    }
    logs.retain(|log| !log.files.is_empty());
}

fn warn_of_copy(copy: &Path, original: &Path) {
    eprintln!(
        "goodput: skipped {}: all of it is also in {}",
        display_name(copy),
        display_name(original)
    );
}

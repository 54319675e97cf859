//! Finds the processes that write a plain log file. Nothing else ties such processes to the log's
//! job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::processes::{ProcessTable, numeric_entries};
use super::replica_index::KnownReplica;

/// Bounds the work for a process with very many open files. A log is usually among the first.
const MAX_DESCRIPTORS: usize = 256;
/// Bounds the search for an ancestor that writes a log.
const MAX_ANCESTORS: usize = 16;
/// How many pipes may lie between a process and its log. `train | ts | tee log` has two.
const MAX_PIPES: usize = 3;

type Logs = BTreeMap<PathBuf, Arc<KnownReplica>>;

/// Returns, by PID, the replica whose log each process writes: directly, through pipes, or by
/// having an ancestor in the same cgroup that does.
pub fn find(processes: &ProcessTable, logs: &Logs) -> BTreeMap<u32, Arc<KnownReplica>> {
    if logs.is_empty() {
        return BTreeMap::new();
    }
    let mut by_name: BTreeMap<&OsStr, Vec<&PathBuf>> = BTreeMap::new();
    for path in logs.keys() {
        by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
    }
    let mut writers = BTreeMap::new();
    let mut pipes = Vec::new();
    for &pid in processes.all.keys() {
        let directory = processes.directory(pid).join("fd");
        let mut written = Vec::new();
        for descriptor in numeric_entries(&directory).take(MAX_DESCRIPTORS) {
            let link = directory.join(descriptor.to_string());
            let Ok(target) = fs::read_link(&link) else { continue };
            if descriptor <= 2 && target.as_os_str().as_encoded_bytes().starts_with(b"pipe:") {
                pipes.push((pid, descriptor, target));
            } else if let Some(same_name) = target.file_name().and_then(|name| by_name.get(name)) {
                let log = written_through(&link, &target, same_name);
                written.extend(log.map(|log| (descriptor, &logs[log])));
            }
        }
        writers.extend(sole_log(&written).map(|replica| (pid, replica.clone())));
    }
    // A process whose output is a pipe writes the log of the process that reads that pipe.
    for _ in 0..MAX_PIPES {
        let stdins = pipes.iter().filter(|(_, descriptor, _)| *descriptor == 0);
        let replica_by_pipe: BTreeMap<_, _> =
            stdins.filter_map(|(pid, _, pipe)| Some((pipe, writers.get(pid)?.clone()))).collect();
        for (pid, _, pipe) in pipes.iter().filter(|(_, descriptor, _)| *descriptor != 0) {
            if let Some(replica) = replica_by_pipe.get(pipe) {
                writers.entry(*pid).or_insert_with(|| replica.clone());
            }
        }
    }
    let inherited = |pid: u32| {
        let group = |pid: &u32| processes.all.get(pid).map(|process| &process.membership.group);
        let ancestry = std::iter::successors(Some(pid), |pid| Some(processes.all.get(pid)?.parent));
        let mut ancestry =
            ancestry.take(MAX_ANCESTORS).take_while(|ancestor| group(ancestor) == group(&pid));
        ancestry.find_map(|ancestor| writers.get(&ancestor)).map(|replica| (pid, replica.clone()))
    };
    processes.all.keys().copied().filter_map(inherited).collect()
}

/// Returns the one of `logs` that the descriptor `link` has open for writing. All of them have the
/// same file name as `target`, to which the link points.
fn written_through<'a>(link: &Path, target: &Path, logs: &[&'a PathBuf]) -> Option<&'a PathBuf> {
    // The link's mode is the descriptor's, which tells a writer from a `tail -f`.
    fs::symlink_metadata(link).ok().filter(|link| link.mode() & 0o200 != 0)?;
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    // A file server may hang, so inodes are compared only if the paths differ, as they do across
    // mounts.
    logs.iter().copied().find(|log| *log == target).or_else(|| {
        let open_file = identity(link)?;
        logs.iter().copied().find(|log| identity(log) == Some(open_file))
    })
}

/// Returns the replica of the log that is a process's stdout or stderr, or else of its only log. A
/// launcher that has several jobs' logs open belongs to none of them.
fn sole_log<'a>(written: &[(u32, &'a Arc<KnownReplica>)]) -> Option<&'a Arc<KnownReplica>> {
    let standard = written.iter().find(|(descriptor, _)| matches!(descriptor, 1 | 2));
    let replicas: BTreeSet<_> = written.iter().map(|(_, replica)| *replica).collect();
    let only = if replicas.len() == 1 { replicas.first().copied() } else { None };
    standard.map(|(_, replica)| *replica).or(only)
}

//! Which processes write a plain log: nothing else ties them to its job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::processes::{Processes, numbered};
use super::replica_index::Member;

const MAX_DESCRIPTORS: usize = 256;
const MAX_ANCESTORS: usize = 16;
/// As in `train | ts | tee log`.
const MAX_PIPELINE: usize = 3;

type Logs = BTreeMap<PathBuf, Arc<Member>>;

/// By PID: the replica whose log it writes, itself, through a pipe or through an ancestor.
pub fn find(processes: &Processes, logs: &Logs) -> BTreeMap<u32, Arc<Member>> {
    if logs.is_empty() {
        return BTreeMap::new();
    }
    let mut by_name: BTreeMap<&OsStr, Vec<&PathBuf>> = BTreeMap::new();
    for path in logs.keys() {
        by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
    }
    let (mut writers, mut pipes) = (BTreeMap::new(), Vec::new());
    for &pid in processes.all.keys() {
        let (folder, mut written) = (processes.folder(pid).join("fd"), Vec::new());
        for descriptor in numbered(&folder).take(MAX_DESCRIPTORS) {
            let link = folder.join(descriptor.to_string());
            let Ok(target) = fs::read_link(&link) else { continue };
            if descriptor <= 2 && target.as_os_str().as_encoded_bytes().starts_with(b"pipe:") {
                pipes.push((pid, descriptor, target));
            } else if let Some(namesakes) = target.file_name().and_then(|name| by_name.get(name)) {
                let log = written_through(&link, &target, namesakes);
                written.extend(log.map(|log| (descriptor, &logs[log])));
            }
        }
        writers.extend(sole_log(&written).map(|member| (pid, member.clone())));
    }
    for _ in 0..MAX_PIPELINE {
        let read = pipes.iter().filter(|(_, descriptor, _)| *descriptor == 0);
        let logged: BTreeMap<_, _> =
            read.filter_map(|(pid, _, pipe)| Some((pipe, writers.get(pid)?.clone()))).collect();
        for (pid, _, pipe) in pipes.iter().filter(|(_, descriptor, _)| *descriptor != 0) {
            if let Some(member) = logged.get(pipe) {
                writers.entry(*pid).or_insert_with(|| member.clone());
            }
        }
    }
    let inherited = |pid: u32| {
        let group = |pid: &u32| processes.all.get(pid).map(|it| &it.membership.group);
        let line = std::iter::successors(Some(pid), |pid| Some(processes.all.get(pid)?.parent));
        let mut line = line.take(MAX_ANCESTORS).take_while(|each| group(each) == group(&pid));
        line.find_map(|each| writers.get(&each)).map(|member| (pid, member.clone()))
    };
    processes.all.keys().copied().filter_map(inherited).collect()
}

/// Which of the logs, all of the target's name, the descriptor is open on for writing.
fn written_through<'a>(link: &Path, target: &Path, logs: &[&'a PathBuf]) -> Option<&'a PathBuf> {
    // The link's mode is the descriptor's, which tells a writer from a `tail -f`.
    fs::symlink_metadata(link).ok().filter(|link| link.mode() & 0o200 != 0)?;
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    // A file server may hang, so files are asked only where paths differ, as across mounts.
    logs.iter().copied().find(|log| *log == target).or_else(|| {
        let own = identity(link)?;
        logs.iter().copied().find(|log| identity(log) == Some(own))
    })
}

/// Its stdout or stderr, or else its only log: a launcher that holds several is none of their jobs.
fn sole_log<'a>(written: &[(u32, &'a Arc<Member>)]) -> Option<&'a Arc<Member>> {
    let standard = written.iter().find(|(descriptor, _)| matches!(descriptor, 1 | 2));
    let all: BTreeSet<_> = written.iter().map(|(_, member)| *member).collect();
    standard.map(|(_, member)| *member).or(all.first().copied().filter(|_| all.len() == 1))
}

//! Finds the processes that write log files, directly or through pipes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Descriptor, ProcFs};

/// How many pipes may lie between a process and its log. `train | ts | tee log` has two.
const MAX_PIPES: usize = 3;

/// One way in which one process writes one log.
#[derive(Clone, Debug)]
pub struct Writer<'a> {
    pub pid: u32,
    pub log: &'a Path,
    /// The log itself, or the first pipe that leads to it.
    pub descriptor: Descriptor,
}

/// Returns those of `pids` that write one of `logs`. Direct writers come first.
pub fn find<'a>(
    procfs: &ProcFs,
    pids: impl Iterator<Item = u32>,
    logs: impl Iterator<Item = &'a Path>,
) -> Vec<Writer<'a>> {
    let mut by_name: BTreeMap<&OsStr, Vec<&Path>> = BTreeMap::new();
    for path in logs {
        by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
    }
    if by_name.is_empty() {
        return Vec::new();
    }
    let mut writers = Vec::new();
    let mut input_pipes = BTreeMap::new();
    let mut output_pipes: BTreeMap<PathBuf, Vec<(u32, Descriptor)>> = BTreeMap::new();
    for pid in pids {
        for descriptor in procfs.descriptors(pid) {
            if descriptor.is_pipe() {
                match descriptor.number {
                    0 => _ = input_pipes.insert(pid, descriptor.target),
                    1 | 2 => {
                        let pipe = descriptor.target.clone();
                        output_pipes.entry(pipe).or_default().push((pid, descriptor));
                    }
                    _ => {}
                }
            } else if let Some(logs) = descriptor.target.file_name().and_then(|n| by_name.get(n))
                && let Some(log) = written_through(&descriptor, logs)
            {
                writers.push(Writer { pid, log, descriptor });
            }
        }
    }
    // A process whose output is a pipe writes the log of the process that reads that pipe.
    let mut readers = 0..writers.len();
    for _ in 0..MAX_PIPES {
        let pipes: BTreeSet<_> = writers[readers.clone()]
            .iter()
            .filter_map(|reader| Some((input_pipes.get(&reader.pid)?, reader.log)))
            .collect();
        for (pipe, log) in pipes {
            let upstream = output_pipes.get(pipe).into_iter().flatten().cloned();
            writers.extend(upstream.map(|(pid, descriptor)| Writer { pid, log, descriptor }));
        }
        readers = readers.end..writers.len();
    }
    writers
}

/// Returns the one of `logs` that `descriptor` has open for writing. All of them have the same file
/// name as its target.
fn written_through<'a>(descriptor: &Descriptor, logs: &[&'a Path]) -> Option<&'a Path> {
    if !descriptor.is_for_writing() {
        return None;
    }
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    // A file server may hang, so inodes are compared only if the paths differ, as they do across
    // mounts.
    logs.iter().copied().find(|log| *log == descriptor.target).or_else(|| {
        let open_file = identity(&descriptor.link)?;
        logs.iter().copied().find(|log| identity(log) == Some(open_file))
    })
}

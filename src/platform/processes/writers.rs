//! Finds the processes that write log files, directly or through pipes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Descriptor, ProcFs};
use crate::platform::logfile::tail::FileId;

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

/// The logs that have one file name.
#[derive(Default)]
struct Namesakes<'a> {
    paths: BTreeSet<&'a Path>,
    by_id: BTreeMap<FileId, &'a Path>,
}

/// Returns those of `pids` that write one of `logs`. Direct writers come first.
///
/// Each log comes with the id that its reader last saw, so that no file server is asked here.
pub fn find<'a>(
    procfs: &ProcFs,
    pids: impl Iterator<Item = u32>,
    logs: impl Iterator<Item = (&'a Path, Option<FileId>)>,
) -> Vec<Writer<'a>> {
    let mut by_name: BTreeMap<&OsStr, Namesakes<'_>> = BTreeMap::new();
    for (path, id) in logs {
        let namesakes = by_name.entry(path.file_name().unwrap_or_default()).or_default();
        namesakes.paths.insert(path);
        namesakes.by_id.extend(id.map(|id| (id, path)));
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
                && descriptor.is_for_writing()
                && let Some(log) = logs.opened_by(procfs, pid, &descriptor)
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

impl<'a> Namesakes<'a> {
    /// The paths of one file differ across mounts, as between a container and its host.
    fn opened_by(&self, procfs: &ProcFs, pid: u32, descriptor: &Descriptor) -> Option<&'a Path> {
        let by_id = || self.by_id.get(&procfs.open_file(pid, descriptor.number).ok()?);
        self.paths.get(descriptor.target.as_path()).or_else(by_id).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_under_another_path_is_found_by_its_id_without_a_look_at_that_path() {
        let directory = tempfile::tempdir().unwrap();
        let file = std::fs::File::create(directory.path().join("namesake.log")).unwrap();
        let id = FileId::from_metadata(&file.metadata().unwrap());
        let [other, own] = ["/missing/a/namesake.log", "/missing/b/namesake.log"].map(Path::new);
        let logs = [(other, Some(FileId::default())), (own, Some(id))];
        let found = find(&ProcFs::default(), [std::process::id()].into_iter(), logs.into_iter());
        assert_eq!(found.first().map(|writer| writer.log), Some(own));
    }
}

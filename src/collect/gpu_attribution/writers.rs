//! Finds the processes that write a plain log file. Nothing else ties such processes to the log's
//! job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::processes::ProcessTable;
use super::replica_index::KnownReplica;
use crate::platform::logfile::tail::FileId;
use crate::platform::processes::{lineage, writers};

type Logs = BTreeMap<PathBuf, (Arc<KnownReplica>, Option<FileId>)>;

/// Returns, by PID, the replica whose log each process writes: directly, through pipes, or by
/// having an ancestor in the same cgroup that does.
pub fn find(processes: &ProcessTable, logs: &Logs) -> BTreeMap<u32, Arc<KnownReplica>> {
    if logs.is_empty() {
        return BTreeMap::new();
    }
    let files = logs.iter().map(|(path, (_, id))| (path.as_path(), *id));
    let mut written: BTreeMap<u32, Vec<_>> = BTreeMap::new();
    let mut piped = Vec::new();
    for writer in writers::find(&processes.procfs, processes.all.keys().copied(), files) {
        let (replica, _) = &logs[writer.log];
        if writer.descriptor.is_pipe() {
            piped.push((writer.pid, replica));
        } else {
            written.entry(writer.pid).or_default().push((writer.descriptor.number, replica));
        }
    }
    let direct = written.iter().filter_map(|(pid, written)| Some((*pid, sole_log(written)?)));
    let mut writers: BTreeMap<_, _> = direct.collect();
    for (pid, replica) in piped {
        writers.entry(pid).or_insert(replica);
    }
    let inherited = |pid: u32| {
        let group = |pid: &u32| processes.all.get(pid).map(|process| &process.membership.group);
        lineage(pid, |pid| Some(processes.all.get(pid)?.parent))
            .take_while(|ancestor| group(ancestor) == group(&pid))
            .find_map(|ancestor| writers.get(&ancestor))
            .map(|replica| (pid, Arc::clone(replica)))
    };
    processes.all.keys().copied().filter_map(inherited).collect()
}

/// Returns the replica of the log that is a process's stdout or stderr, or else of its only log. A
/// launcher that has several jobs' logs open belongs to none of them.
fn sole_log<'a>(written: &[(u32, &'a Arc<KnownReplica>)]) -> Option<&'a Arc<KnownReplica>> {
    let standard = written.iter().find(|(descriptor, _)| matches!(descriptor, 1 | 2));
    let replicas: BTreeSet<_> = written.iter().map(|(_, replica)| *replica).collect();
    let only = if replicas.len() == 1 { replicas.first().copied() } else { None };
    standard.map(|(_, replica)| *replica).or(only)
}

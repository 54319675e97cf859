//! Searches all processes for those that write the watched logs.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::Duration;

use super::watched_log::{Findings, FoundWriter, WatchedLog, is_writing};
use crate::model::digest::WriterKind;
use crate::model::event_file::EventFileName;
use crate::platform::logfile::tail::FileId;
use crate::platform::processes::roles::{self, Candidate};
use crate::platform::processes::{Descriptor, ProcFs, Process, ProcessId, lineage, writers};
use crate::state::source::WriterProcess;
use crate::util::host::{host_name, is_same_host};
use crate::util::sync::lock;
use crate::util::time::Time;

/// A new writer must still have its log open after this long. A job that opens and closes its log
/// for each line would otherwise seem to have ended whenever a scan had caught it in the act.
const CONFIRMATION_DELAY: Duration = Duration::from_millis(100);
/// Bounds the work for a log that very many processes write. The oldest are kept.
const MAX_WRITERS_PER_LOG: usize = 256;
/// An event file's name has its time rounded down to a second, and clocks drift a little.
const MAX_NAME_TIME_ERROR_SECS: f64 = 2.0;

/// Returns the findings for each of `logs` that has any, under the same key.
pub fn find_writers(
    procfs: &ProcFs,
    logs: &BTreeMap<usize, WatchedLog>,
) -> BTreeMap<usize, Findings> {
    let processes: BTreeMap<u32, Process> =
        procfs.processes().map(|process| (process.id.pid, process)).collect();
    let mut by_path: BTreeMap<&Path, Vec<(u32, Descriptor)>> = BTreeMap::new();
    let files = logs.values().map(WatchedLog::file);
    for writer in writers::find(procfs, processes.keys().copied(), files) {
        by_path.entry(writer.log).or_default().push((writer.pid, writer.descriptor));
    }

    let mut named = NamedProcesses::new(procfs, &processes);
    let mut all = BTreeMap::new();
    for (address, log) in logs {
        let mut findings = Findings::default();
        if let (path, Some(file)) = log.file()
            && let Some(descriptors) = by_path.get(path)
        {
            findings.writers = by_descriptor(procfs, &processes, file, descriptors.clone());
        }
        if findings.writers.is_empty() && log.may_have_named_writer() {
            findings = named.find(log).unwrap_or_default();
        }
        if !findings.writers.is_empty() || findings.is_named_writer_gone {
            all.insert(*address, findings);
        }
    }

    let has_new_writer = |(address, findings): (&usize, &Findings)| {
        findings.writers.iter().any(|writer| !logs[address].knows(writer.process.id))
    };
    if all.iter().any(has_new_writer) {
        thread::sleep(CONFIRMATION_DELAY);
        for findings in all.values_mut() {
            findings.writers.retain(|writer| is_writing(procfs, &writer.process));
        }
    }
    compare_logs_of_each_process(logs, &mut all);
    all
}

/// Returns the writers of the file `log`, given the processes whose descriptors lead to it.
fn by_descriptor(
    procfs: &ProcFs,
    processes: &BTreeMap<u32, Process>,
    log: FileId,
    mut descriptors: Vec<(u32, Descriptor)>,
) -> Vec<FoundWriter> {
    let identity = |pid: &u32, open: &Descriptor| procfs.open_file(*pid, open.number).ok();
    // Any user can give a file of their own the log's path, in a mount namespace of their own.
    descriptors.retain(|(pid, open)| open.is_pipe() || identity(pid, open) == Some(log));
    if descriptors.iter().all(|(_, open)| open.is_pipe()) {
        return Vec::new();
    }
    descriptors.extend(recorded_terminals(procfs, processes, &descriptors));
    descriptors.sort_by_key(|(pid, open)| (processes[pid].id.start_ticks, *pid, open.number != 1));
    descriptors.dedup_by_key(|(pid, _)| *pid);
    descriptors.truncate(MAX_WRITERS_PER_LOG);

    let candidates: Vec<Candidate> = (descriptors.iter())
        .map(|(pid, open)| Candidate {
            process: processes[pid].clone(),
            writes_stdout: open.number == 1,
        })
        .collect();
    let roles = roles::assign(procfs, &candidates);
    let writer = |(pid, open): &(u32, Descriptor)| {
        let id = processes[pid].id;
        let role = roles.get(&id)?;
        let descriptor = Some((open.number, identity(pid, open)?));
        Some(FoundWriter {
            process: WriterProcess { id, kind: role.kind, descriptor },
            had_other_work: role.is_interactive,
            has_moved_on: false,
        })
    };
    descriptors.iter().filter_map(writer).collect()
}

/// Returns the processes that print to a terminal which one of `writers` records, as `script` does.
fn recorded_terminals(
    procfs: &ProcFs,
    processes: &BTreeMap<u32, Process>,
    writers: &[(u32, Descriptor)],
) -> Vec<(u32, Descriptor)> {
    let recorders: Vec<u32> = writers
        .iter()
        .map(|(pid, _)| *pid)
        .filter(|pid| processes[pid].command == "script")
        .collect();
    if recorders.is_empty() {
        return Vec::new();
    }
    let is_recorded = |process: &&Process| {
        let mut lineage = lineage(*process, |child| processes.get(&child.parent));
        lineage.any(|process| recorders.contains(&process.parent))
    };
    let stdout = |process: &Process| Some((process.id.pid, procfs.descriptor(process.id.pid, 1)?));
    let outputs = processes.values().filter(is_recorded).filter_map(stdout);
    outputs.filter(|(_, output)| output.target.starts_with("/dev/pts")).collect()
}

/// Finds the process that an event file's name refers to. PyTorch opens and closes the file for each
/// record, so no descriptor shows its writer.
struct NamedProcesses<'a> {
    procfs: &'a ProcFs,
    processes: &'a BTreeMap<u32, Process>,
    /// Each process with its user, by the PID that it sees itself. Read on first use.
    by_own_pid: Option<BTreeMap<u32, Vec<(&'a Process, u32)>>>,
}

impl<'a> NamedProcesses<'a> {
    fn new(procfs: &'a ProcFs, processes: &'a BTreeMap<u32, Process>) -> Self {
        Self { procfs, processes, by_own_pid: None }
    }

    fn find(&mut self, log: &WatchedLog) -> Option<Findings> {
        let name = EventFileName::parse(log.path())?;
        let own_pid = name.pid?;
        let procfs = self.procfs;
        let by_own_pid = self.by_own_pid.get_or_insert_with(|| {
            let mut all: BTreeMap<u32, Vec<_>> = BTreeMap::new();
            for process in self.processes.values() {
                if let Some(credentials) = procfs.credentials(process.id.pid) {
                    all.entry(credentials.namespace_pid)
                        .or_default()
                        .push((process, credentials.uid));
                }
            }
            all
        });
        let is_this_host = is_same_host(name.host, &host_name());
        // A process that began later has only reused the PID.
        let mut old_enough = (by_own_pid.get(&own_pid).into_iter().flatten())
            .filter(|(process, _)| {
                process.id.started_at() < name.opened_at + MAX_NAME_TIME_ERROR_SECS
            })
            .peekable();
        if old_enough.peek().is_none() {
            let is_named_writer_gone = is_this_host && procfs.shows_all_processes();
            return Some(Findings { writers: Vec::new(), is_named_writer_gone });
        }
        let owner = lock(&log.source).event_file_uid()?;
        // Container runtimes put the host name in this variable.
        let is_in_named_container = |pid: u32| {
            procfs.variable(pid, "HOSTNAME").is_some_and(|host| is_same_host(name.host, &host))
        };
        let (process, _) = old_enough.find(|(process, uid)| {
            *uid == owner
                && ((is_this_host && process.id.pid == own_pid)
                    || is_in_named_container(process.id.pid))
        })?;
        let candidate = Candidate { process: (*process).clone(), writes_stdout: false };
        let role = roles::assign(procfs, &[candidate]).remove(&process.id)?;
        let writer = FoundWriter {
            process: WriterProcess { id: process.id, kind: WriterKind::Program, descriptor: None },
            had_other_work: role.is_interactive,
            has_moved_on: false,
        };
        Some(Findings { writers: vec![writer], is_named_writer_gone: false })
    }
}

/// Sets `had_other_work` and `has_moved_on` for the processes that have written several logs.
fn compare_logs_of_each_process(
    logs: &BTreeMap<usize, WatchedLog>,
    all: &mut BTreeMap<usize, Findings>,
) {
    /// The times of one log's first line, first step and last line.
    struct Activity {
        first_line: Time,
        first_step: Time,
        last_line: Time,
    }
    let mut logs_by_process: BTreeMap<ProcessId, Vec<usize>> = BTreeMap::new();
    for (address, log) in logs {
        let found = all.get(address).into_iter().flat_map(|findings| &findings.writers);
        for id in found.map(|writer| writer.process.id).chain(log.oldest_writers()) {
            let written = logs_by_process.entry(id).or_default();
            written.extend((written.last() != Some(address)).then_some(*address));
        }
    }
    let activity = |address: &usize| {
        let digest = lock(&logs[address].source).digest().clone();
        let identified =
            digest.series.iter().filter(|series| digest.profiles[series.profile].identified);
        Activity {
            first_line: digest.first_line_at().unwrap_or(f64::MAX),
            first_step: identified.filter_map(|series| series.start()).fold(f64::MAX, f64::min),
            last_line: digest.span.map_or(f64::MAX, |(_, last)| last),
        }
    };
    let mut activities = BTreeMap::new();
    for (address, findings) in all {
        for writer in &mut findings.writers {
            let written = &logs_by_process[&writer.process.id];
            let is_standard_stream =
                writer.process.descriptor.is_some_and(|(number, _)| number <= 2);
            if written.len() < 2 || (is_standard_stream && writer.process.kind != WriterKind::Shell)
            {
                continue;
            }
            for address in written {
                activities.entry(*address).or_insert_with(|| activity(address));
            }
            let (own, started) = (&activities[address], writer.process.id.started_at());
            for other in
                written.iter().filter(|other| *other != address).map(|other| &activities[other])
            {
                writer.had_other_work |= (started..own.first_line).contains(&other.first_step);
                writer.has_moved_on |= !is_standard_stream
                    && own.last_line < other.first_line
                    && other.first_step < f64::MAX;
            }
        }
    }
}

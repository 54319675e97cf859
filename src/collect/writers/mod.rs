//! The thread that finds the processes which write plain logs and event files, and records in each
//! source when they began and ended.
//!
//! | File | Holds |
//! |---|---|
//! | `helpers` | the programs that share a log and print none of its steps |
//! | `scan` | one search through all processes, for all logs at once |
//! | `watched_log` | one log's writers, and when it needs a scan |
//!
//! A scan reads every process's descriptors, so scans are rare. In between, the thread checks one
//! known process for each log, and looks only into processes that are new. A node that has only
//! containers' logs never reads `/proc` at all.
//!
//! One thread serves all logs, so it makes no call that may wait for a file server. It compares open
//! files with the ids that the logs' inputs have seen.

mod helpers;
mod scan;
mod watched_log;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::platform::processes::{ProcFs, roles, writers};
use crate::state::registry::Registry;
use crate::util::time::{self, thread_cpu_time};
use crate::util::worker::{Stop, Worker};
use watched_log::WatchedLog;

/// How often known writers are checked. Half of this is the error in the end of an attempt.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How often the thread looks for new logs, for logs that have grown, and at new processes.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// After each kind of work, this multiple of its CPU time passes before it is done again. That
/// keeps each below 1% of a core, however many processes and logs the node has.
const COOLDOWN_FACTOR: u32 = 100;
/// No cooldown is longer, so that the end of a job is recorded before it would count as stalled.
const MAX_COOLDOWN: Duration = Duration::from_secs(5);

/// Starts the thread. `procfs` must show the node's processes for it to find any.
pub fn start(registry: Arc<Registry>, procfs: ProcFs) -> io::Result<Worker> {
    Worker::start("writers", move |stop| {
        Watcher { registry, procfs, ..Watcher::default() }.run(&stop)
    })
}

#[derive(Default)]
struct Watcher {
    registry: Arc<Registry>,
    procfs: ProcFs,
    /// Keyed by the address of the source, which the entry keeps alive.
    logs: BTreeMap<usize, WatchedLog>,
    /// The registry's `last_source_number` when its sources were last listed.
    listed_until: Option<u64>,
    has_new_sources: bool,
    /// The PIDs at the last look at new processes, and those that were new then.
    known_pids: Option<BTreeSet<u32>>,
    new_pids: Vec<u32>,
}

/// Runs `work`, and returns when it may run again, no sooner than after `interval`.
fn paced(interval: Duration, work: impl FnOnce()) -> Instant {
    let cpu_before = thread_cpu_time();
    work();
    let cooldown = COOLDOWN_FACTOR * thread_cpu_time().saturating_sub(cpu_before);
    Instant::now() + cooldown.clamp(interval, MAX_COOLDOWN)
}

impl Watcher {
    fn run(&mut self, stop: &Stop) {
        let [mut survey_at, mut scan_at] = [Instant::now(); 2];
        while !stop.is_requested() {
            if Instant::now() >= survey_at {
                survey_at = paced(SURVEY_INTERVAL, || self.survey());
            }
            let check_at = paced(CHECK_INTERVAL, || self.check());
            if Instant::now() >= scan_at && self.logs.values().any(WatchedLog::needs_scan) {
                scan_at = paced(CHECK_INTERVAL, || self.scan());
            }
            let is_busy = self.logs.values().any(|log| log.has_writers() || log.needs_scan());
            let wake_at = if is_busy { check_at } else { survey_at };
            thread::park_timeout(wake_at.saturating_duration_since(Instant::now()));
        }
    }

    /// Takes up new logs, and notes which logs may have a new writer.
    fn survey(&mut self) {
        // A source gets its number just before it is listed, so each change is looked at twice.
        let newest = Some(self.registry.last_source_number());
        let has_changed = std::mem::replace(&mut self.listed_until, newest) != newest;
        let is_due = std::mem::replace(&mut self.has_new_sources, has_changed) || has_changed;
        for (_, source) in if is_due { self.registry.sources() } else { Vec::new() } {
            let address = Arc::as_ptr(&source).addr();
            if !self.logs.contains_key(&address) {
                self.logs.extend(WatchedLog::new(source).map(|log| (address, log)));
            }
        }
        self.logs.retain(|_, log| log.refresh());
        self.look_at_new_processes();
    }

    /// Asks for a scan if a new process writes a log that lacks a program. A job whose output is
    /// buffered may not make its log grow until it exits.
    fn look_at_new_processes(&mut self) {
        let waiting = || self.logs.values().filter(|log| log.awaits_program());
        if waiting().next().is_none() {
            self.known_pids = None;
            return;
        }
        let pids: BTreeSet<u32> = self.procfs.pids().collect();
        let known = self.known_pids.as_ref().unwrap_or(&pids);
        // Each process is looked at twice, since it may have been caught between fork and exec.
        let previous =
            std::mem::replace(&mut self.new_pids, pids.difference(known).copied().collect());
        self.known_pids = Some(pids);
        let recent = || previous.iter().chain(&self.new_pids).copied();
        if recent().next().is_none() {
            return;
        }
        let has_role =
            |pid: u32| self.procfs.process(pid).is_some_and(|p| roles::may_have_role(&p));
        let found = writers::find(&self.procfs, recent(), waiting().map(WatchedLog::file));
        let found = found.iter().filter(|writer| has_role(writer.pid));
        let written: BTreeSet<_> = found.map(|writer| writer.log.to_owned()).collect();
        let logs = self.logs.values_mut().filter(|log| written.contains(log.path()));
        logs.for_each(WatchedLog::request_scan);
    }

    fn check(&mut self) {
        for log in self.logs.values_mut() {
            log.check(&self.procfs);
        }
    }

    fn scan(&mut self) {
        let began = time::now();
        let mut found = scan::find_writers(&self.procfs, &self.logs);
        for (address, log) in &mut self.logs {
            if log.apply_scan(&self.procfs, found.remove(address).unwrap_or_default(), began) {
                self.registry.request_persist();
            }
        }
    }
}

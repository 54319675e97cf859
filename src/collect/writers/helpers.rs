//! Finds the programs that share a log with its trainer and print none of its steps, such as a
//! server that a script has left in the background. They must not keep a finished job running.

use std::collections::{BTreeMap, BTreeSet};

use crate::platform::event_files::ancestors;
use crate::platform::processes::{ProcFs, ProcessId, roles};
use crate::util::time::{self, Time};

/// A step line may have been written this long before it was read.
const MAX_READ_DELAY_SECS: f64 = 2.0;

/// The helpers of one log. A program is one if it wrote nothing at all while steps were printed.
#[derive(Default)]
pub struct Helpers {
    known: BTreeSet<ProcessId>,
    /// For each program, a time and how many bytes it had written by then, to any file.
    written: BTreeMap<ProcessId, (Time, u64)>,
}

impl Helpers {
    pub fn new(known: BTreeSet<ProcessId>) -> Self {
        Self { known, written: BTreeMap::new() }
    }

    pub fn ids(&self) -> &BTreeSet<ProcessId> {
        &self.known
    }

    /// Judges the log's running `programs`, given the time of its last step line.
    pub fn update(&mut self, procfs: &ProcFs, programs: &[ProcessId], last_step_at: Option<Time>) {
        self.known.retain(|id| programs.contains(id));
        self.written.retain(|id, _| programs.contains(id));
        if programs.len() < 2 && self.known.is_empty() {
            return;
        }
        let (mut silent, mut has_any_written) = (BTreeSet::new(), false);
        for &id in programs {
            let Some(bytes) = procfs.bytes_written(id.pid) else { continue };
            match self.written.get(&id) {
                Some((at, _)) if last_step_at <= Some(at + MAX_READ_DELAY_SECS) => continue,
                Some((_, before)) if *before == bytes => _ = silent.insert(id),
                Some(_) => {
                    has_any_written = true;
                    self.known.remove(&id);
                }
                None => {}
            }
            self.written.insert(id, (time::now(), bytes));
        }
        if !has_any_written || silent.is_subset(&self.known) {
            return;
        }
        // A trainer's launcher and its other ranks are silent too, and their hang is the job's.
        let (mut launchers, mut scripts) = (BTreeSet::new(), BTreeSet::new());
        for id in programs.iter().filter(|id| !silent.contains(id) && !self.known.contains(id)) {
            let Some(process) = procfs.process(id.pid) else { return };
            launchers.extend(ancestors(procfs, &process).map(|ancestor| ancestor.id));
            scripts.insert(roles::script(procfs, &process));
        }
        let runs_other_script = |id: &ProcessId| {
            let process = procfs.process(id.pid);
            process.is_some_and(|process| !scripts.contains(&roles::script(procfs, &process)))
        };
        self.known.extend(silent.difference(&launchers).copied().filter(runs_other_script));
    }
}

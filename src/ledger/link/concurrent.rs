//! Finds the runs that one launcher has trained side by side, as a script does that packs trials.
//!
//! The event files of a job's processes all begin in that job. The ledger takes files that grow at
//! the same time for those of ranks, and keeps the steps of one, so any other run must leave.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ordered_float::OrderedFloat;

use super::{Unlinked, matching, outline, runs};
use crate::ledger::Source;
use crate::model::event_file::EventFileName;
use crate::model::job_key::JobKey;
use crate::util::time::Time;

/// What is known of the process that writes an event file.
#[derive(Clone, Copy, Default)]
pub struct FileWriter {
    pub pid: Option<u32>,
    /// Its standard output does not go to the job's log.
    pub prints_elsewhere: bool,
}

/// A run that is a job of its own.
pub struct ConcurrentRun {
    pub directory: PathBuf,
    pub file_ids: Vec<String>,
}

/// All that the job's processes have written in one run's directory.
#[derive(Default)]
struct Run {
    file_ids: Vec<String>,
    pids: BTreeSet<u32>,
    /// The times of the first and the last step of each series.
    periods: Vec<(Time, Time)>,
    prints_elsewhere: bool,
    matches_log: bool,
}

/// Returns the runs among `files` that must leave the job of `log`. Each file's id is its path.
/// Leave out the files of a distributed job's ranks, other than the first.
///
/// Of runs that overlap, the one that the log shows stays, or else the earliest.
pub fn concurrent_runs(
    key: &JobKey,
    log: &Source,
    files: &[(Source, FileWriter)],
) -> Vec<ConcurrentRun> {
    let writers: BTreeMap<&str, FileWriter> =
        files.iter().map(|(file, writer)| (file.origin.id.as_str(), *writer)).collect();
    let sources = files.iter().map(|(file, _)| file).chain([log]).cloned().collect();
    let workloads = [Unlinked {
        key: key.clone(),
        sources,
        keeps_event_files: true,
        writer_pids: BTreeMap::new(),
    }];
    let processes = runs::find(&workloads);
    if processes.iter().all(|process| process.directory == processes[0].directory) {
        return Vec::new();
    }
    let matches = matching::choose(&workloads, &outline::of_all(&workloads), &processes, false);

    let mut by_directory: BTreeMap<PathBuf, Run> = BTreeMap::new();
    for (process, log) in processes.into_iter().zip(matches.logs) {
        let run = by_directory.entry(process.directory).or_default();
        for id in process.file_ids {
            let writer = writers.get(id.as_str()).copied().unwrap_or_default();
            run.pids.extend(writer.pid);
            run.pids.extend(EventFileName::parse(Path::new(&id)).and_then(|name| name.pid));
            run.prints_elsewhere |= writer.prints_elsewhere;
            run.file_ids.push(id);
        }
        let periods = process.series.iter().map(|steps| (steps.track.first.at, steps.last().at));
        run.periods.extend(periods);
        run.matches_log |= log.is_some();
    }
    let mut runs = Vec::from_iter(by_directory);
    runs.sort_by_key(|(_, run)| {
        let first_step_at = run.periods.first().map(|(first, _)| OrderedFloat(*first));
        (run.prints_elsewhere, !run.matches_log, first_step_at)
    });
    let (mut staying, mut leaving) = (Vec::new(), Vec::new());
    for (directory, run) in runs {
        if staying.iter().any(|other| run.trains_beside(other)) {
            leaving.push(ConcurrentRun { directory, file_ids: run.file_ids });
        } else {
            staying.push(run);
        }
    }
    leaving
}

impl Run {
    /// One process may have several writers, as for a generator and its discriminator.
    fn trains_beside(&self, other: &Self) -> bool {
        let overlaps = |(first, last): &(Time, Time)| {
            other.periods.iter().any(|period| *first < period.1 && period.0 < *last)
        };
        self.periods.iter().any(overlaps) && self.pids.is_disjoint(&other.pids)
    }
}

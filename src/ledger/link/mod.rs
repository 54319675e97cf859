//! Finds the workloads that are one job, although their paths gave them different keys.
//!
//! This comes before the ledger proper, and is as pure. `report` uses all of it. The agent only
//! places event files, because it must not rename a job that it has exported.
//!
//! | File | Does |
//! |---|---|
//! | `outline` | sums up a workload's logs: their attempts, first restore and checkpoints |
//! | `outline_cache` | keeps the outlines of logs that have not changed, for the agent |
//! | `restores` | finds the log whose checkpoint another log restores |
//! | `runs` | groups event files by process, and finds the process that each one follows |
//! | `evidence` | compares the event files of one process with one attempt of a log |
//! | `matching` | chooses a log for each process from that evidence |
//! | `concurrent` | does the opposite: finds the runs in one job that trained side by side |
//!
//! To count two jobs as one is worse than to list one job twice, so a tie joins nothing.
//! `docs/reference/one-job.md` states the rules.

mod concurrent;
mod evidence;
mod matching;
mod outline;
mod outline_cache;
mod restores;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Source;
use crate::model::digest::{Digest, EventKind, LifecycleEvent};
use crate::model::job_key::JobKey;
pub use concurrent::{FileWriter, concurrent_runs};
use outline::Outline;
pub use outline_cache::OutlineCache;
use runs::RunProcess;

/// The sources under one key. The results refer to a workload by its index.
pub struct Unlinked {
    pub key: JobKey,
    pub sources: Vec<Source>,
    /// Its event files are known to be its own, so they stay.
    pub keeps_event_files: bool,
    /// The PIDs of the programs that the agent has seen writing each source, by the id of its origin.
    pub writer_pids: BTreeMap<String, Vec<u32>>,
}

impl Unlinked {
    fn logs(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.digest.event_file.is_none())
    }
}

/// The workload in which each event file belongs, by the id of its origin. A file that is not
/// listed stays where it is.
pub type EventFilePlaces = BTreeMap<String, usize>;

pub struct Links {
    /// For each workload, the one that holds the beginning of its job. That may be itself.
    pub first_of_job: Vec<usize>,
    pub event_files: EventFilePlaces,
    /// Workloads that may be one job, which only the user can confirm. Each is a `first_of_job`,
    /// and each list is in the order of training.
    pub likely: Vec<Vec<usize>>,
}

/// Returns the workloads that each event file belongs in.
pub fn place_event_files(workloads: &[Unlinked], cache: &mut OutlineCache) -> EventFilePlaces {
    let processes = runs::find(workloads);
    let is_free = |process: &&RunProcess| !process.is_kept && !process.series.is_empty();
    let free: Vec<&RunProcess> = processes.iter().filter(is_free).collect();
    let outlines = cache.outlines(workloads, |workload| matching::may_attract(workload, &free));
    let matches = matching::choose(workloads, &outlines, &processes, false);
    file_places(&processes, &runs::place(&processes, &matches.logs))
}

/// Places the event files, and joins the logs that continue each other. The workloads must be in
/// the order of their keys, so that the order of the user's arguments does not matter.
pub fn link(workloads: &[Unlinked]) -> Links {
    let mut first_of_job: Vec<usize> = (0..workloads.len()).collect();
    let mut digests =
        workloads.iter().flat_map(|workload| &workload.sources).map(|source| &*source.digest);
    if workloads.len() < 2 || !digests.any(may_link) {
        return Links { first_of_job, event_files: EventFilePlaces::new(), likely: Vec::new() };
    }
    let outlines = outline::of_all(workloads);
    let processes = runs::find(workloads);
    let matches = matching::choose(workloads, &outlines, &processes, true);
    let places = runs::place(&processes, &matches.logs);
    let restores = restores::find(workloads, &outlines);

    let by_event_files = logs_of_one_run(&processes, &places, &outlines);
    for (earlier, later) in restores.certain.into_iter().chain(by_event_files) {
        join(&mut first_of_job, earlier, later);
    }
    for (one, copy) in matches.copies {
        join(&mut first_of_job, one, copy);
    }
    let first_of_job: Vec<usize> =
        (0..workloads.len()).map(|index| root(&mut first_of_job, index)).collect();

    let undecided = matches.undecided.into_iter().map(|(log, process)| (log, places[process]));
    let likely = restores.likely.into_iter().chain(undecided);
    let likely = likely.map(|(earlier, later)| (first_of_job[earlier], first_of_job[later]));
    Links { likely: chains(likely), event_files: file_places(&processes, &places), first_of_job }
}

/// Spares `report` a second run of the ledger if all its logs begin from scratch.
fn may_link(digest: &Digest) -> bool {
    let is_restore = |event: &LifecycleEvent| {
        event.kind == EventKind::Restore || (event.is_startup() && event.step > Some(0))
    };
    digest.event_file.is_some()
        || digest.events.iter().any(is_restore)
        || digest.series.iter().any(|series| series.first_step > series.stride)
}

fn file_places(processes: &[RunProcess], places: &[usize]) -> EventFilePlaces {
    let files = processes
        .iter()
        .zip(places)
        .flat_map(|(process, place)| process.file_ids.iter().map(move |id| (id.clone(), *place)));
    files.collect()
}

/// Returns the pairs of logs whose event files show that the second continues the steps of the
/// first.
fn logs_of_one_run(
    processes: &[RunProcess],
    places: &[usize],
    outlines: &[Option<Arc<Outline>>],
) -> Vec<(usize, usize)> {
    let pair = |(process, &later): (&RunProcess, &usize)| {
        let earlier = places[process.previous.filter(|_| process.continues_steps)?];
        let (old, new) = outlines[earlier].as_ref().zip(outlines[later].as_ref())?;
        (earlier != later && new.restore.is_some() && old.may_continue_in(new))
            .then_some((earlier, later))
    };
    processes.iter().zip(places).filter_map(pair).collect()
}

/// Makes `later`, and all that is joined to it, part of the job of `earlier`.
fn join(parents: &mut [usize], earlier: usize, later: usize) {
    let later = root(parents, later);
    parents[later] = root(parents, earlier);
}

fn root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

/// Strings pairs together, so that `(a, b)` and `(b, c)` give `[a, b, c]`. Where two workloads may
/// each follow a third, they are in separate lists.
fn chains(pairs: impl Iterator<Item = (usize, usize)>) -> Vec<Vec<usize>> {
    let mut seen = BTreeSet::new();
    let mut chains: Vec<Vec<usize>> = Vec::new();
    let mut chain_by_last = BTreeMap::new();
    for (earlier, later) in pairs.filter(|pair| pair.0 != pair.1 && seen.insert(*pair)) {
        let index = chain_by_last.remove(&earlier).unwrap_or_else(|| {
            chains.push(vec![earlier]);
            chains.len() - 1
        });
        chains[index].push(later);
        chain_by_last.insert(later, index);
    }
    chains
}

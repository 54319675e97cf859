//! Chooses the log of each process that wrote event files.
//!
//! Every process is compared with every log. The best candidates are then taken first, and those
//! that tie for one process, or for one attempt of a log, are all dropped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::Unlinked;
use super::evidence::{self, Agreement, Evidence};
use super::outline::Outline;
use super::runs::RunProcess;
use crate::model::event_run::{project_directory, run_name};

/// Each process is compared with the logs whose paths sort just before and just after its own. This
/// limits the comparisons on each side, over all processes.
const MAX_COMPARISONS: usize = 1_000_000;
/// A run's directory is at most this many levels below that of its checkpoints, as Trainer's
/// `OUTPUT/runs/Mar01_10-00-05_gpu-7` is.
const MAX_LEVELS_BELOW_CHECKPOINTS: usize = 2;

#[derive(Default)]
pub struct Matches {
    /// The workload of each process's log.
    pub logs: Vec<Option<usize>>,
    /// Pairs of logs that both show the same process.
    pub copies: Vec<(usize, usize)>,
    /// Logs and processes that may belong together.
    pub undecided: Vec<(usize, usize)>,
}

/// A greater score is a better reason to join.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    is_kept: bool,
    agreement: Agreement,
    begin_alike: bool,
    /// The log has the run's name, or saves its checkpoints beside the run.
    names_run: bool,
    /// How many leading directories the two paths share.
    shared_directories: usize,
}

struct Candidate {
    score: Score,
    process: usize,
    /// The workload, and the attempt in its outline.
    attempt: (usize, usize),
}

struct Log<'a> {
    index: usize,
    workload: &'a Unlinked,
    outline: &'a Outline,
    /// That of its first file. A container's log has none that means anything here.
    path: &'a Path,
    owner: &'a Option<String>,
    /// The PIDs of its writers, if those of each of its files are known.
    writer_pids: Option<BTreeSet<u32>>,
}

/// `are_given` says that the user gave just these files, so that one log and one run are likely a pair.
pub fn choose(
    workloads: &[Unlinked],
    outlines: &[Option<Arc<Outline>>],
    processes: &[RunProcess],
    are_given: bool,
) -> Matches {
    let mut logs: Vec<Log<'_>> = (workloads.iter().zip(outlines).enumerate())
        .filter_map(|(index, (workload, outline))| {
            let writer_pids = known_writers(workload, workload.logs().map(|log| &log.origin.id));
            let origin = workload.logs().map(|log| &log.origin).min_by_key(|origin| &origin.id)?;
            let (path, owner) = (Path::new(&origin.id), &origin.owner);
            Some(Log { index, workload, outline: outline.as_deref()?, path, owner, writer_pids })
        })
        .collect();
    logs.sort_by_key(|log| log.path);
    let with_steps =
        || processes.iter().enumerate().filter(|(_, process)| !process.series.is_empty());
    let runs: BTreeSet<usize> = with_steps().map(|(_, process)| process.run).collect();
    let are_given_together = are_given && runs.len() == 1 && logs.len() == 1;

    let attempts: usize = logs.iter().map(|log| log.outline.attempts.len().max(1)).sum();
    let logs_per_side = (MAX_COMPARISONS * logs.len() / (attempts * processes.len()).max(1)).max(1);
    let mut candidates = Vec::new();
    for (index, process) in with_steps() {
        let nearest = logs.partition_point(|log| log.path < process.directory);
        let near = nearest.saturating_sub(logs_per_side)..logs.len().min(nearest + logs_per_side);
        let pids = known_writers(&workloads[process.workload], process.file_ids.iter());
        let has_other_writers = |log: &Log<'_>| {
            let both = log.writer_pids.as_ref().zip(pids.as_ref());
            !process.is_kept && both.is_some_and(|(of_log, own)| of_log.is_disjoint(own))
        };
        for log in logs[near].iter().filter(|log| may_join(log, process) && !has_other_writers(log))
        {
            add_candidates(log, (index, process), are_given_together, &mut candidates);
        }
    }
    let mut matches = take_best(candidates, processes);
    if are_given_together && matches.logs.iter().all(Option::is_none) {
        matches.undecided.extend(with_steps().take(1).map(|(index, _)| (logs[0].index, index)));
    }
    matches
}

/// Returns the PIDs of the programs that wrote some sources, unless those of one are unknown.
fn known_writers<'a>(
    workload: &Unlinked,
    source_ids: impl Iterator<Item = &'a String>,
) -> Option<BTreeSet<u32>> {
    let mut all = BTreeSet::new();
    for id in source_ids {
        all.extend(workload.writer_pids.get(id).filter(|pids| !pids.is_empty())?);
    }
    Some(all)
}

/// Whether any of the `free` processes may join the workload, going by what takes no outline to see.
pub fn may_attract(workload: &Unlinked, free: &[&RunProcess]) -> bool {
    workload.logs().any(|log| {
        let period = evidence::widest_period(&log.digest);
        free.iter().any(|process| {
            process.opened_at < period.end
                && process.last_record_at > period.start
                && may_add_to(&log.origin.owner, process)
        })
    })
}

fn may_join(log: &Log<'_>, process: &RunProcess) -> bool {
    if process.is_kept { log.index == process.workload } else { may_add_to(log.owner, process) }
}

/// No user may add steps to another's job. A container's log has no owner, and only root is trusted
/// to add to that.
fn may_add_to(log_owner: &Option<String>, process: &RunProcess) -> bool {
    *log_owner == process.owner || (log_owner.is_none() && process.owner.as_deref() == Some("root"))
}

fn add_candidates(
    log: &Log<'_>,
    (index, process): (usize, &RunProcess),
    are_given_together: bool,
    candidates: &mut Vec<Candidate>,
) {
    let fitting = evidence::compare(log.outline, process);
    if fitting.is_empty() {
        return;
    }
    let names_run = names_run(log, &process.directory);
    let is_in_project = log.path.is_absolute()
        && log
            .path
            .parent()
            .is_some_and(|parent| process.directory.starts_with(project_directory(parent)));
    let do_paths_tie =
        are_given_together || (log.outline.has_trained && (names_run || is_in_project));
    let shared = log.path.iter().zip(&process.directory).take_while(|(one, other)| one == other);
    let shared_directories = shared.count();
    for (attempt, evidence) in fitting {
        if do_paths_tie || !evidence.needs_paths || process.is_kept {
            let Evidence { agreement, begin_alike, .. } = evidence;
            let score = Score {
                is_kept: process.is_kept,
                agreement,
                begin_alike,
                names_run,
                shared_directories,
            };
            candidates.push(Candidate { score, process: index, attempt: (log.index, attempt) });
        }
    }
}

fn names_run(log: &Log<'_>, run: &Path) -> bool {
    let checkpoints =
        log.outline.checkpoints.iter().rev().filter_map(|saved| saved.path.as_deref());
    let holds_run = |checkpoint: &Path| {
        let directory = checkpoint.parent().unwrap_or(checkpoint);
        let is_own_directory = directory.ends_with("checkpoints");
        let directory = directory.parent().filter(|_| is_own_directory).unwrap_or(directory);
        let directory = directory.strip_prefix(".").unwrap_or(directory);
        let mut above_run = run.ancestors().take(1 + MAX_LEVELS_BELOW_CHECKPOINTS);
        directory.file_name().is_some() && above_run.any(|ancestor| ancestor.ends_with(directory))
    };
    run_name(run) == log.workload.key.name || checkpoints.take(1).any(holds_run)
}

fn take_best(mut candidates: Vec<Candidate>, processes: &[RunProcess]) -> Matches {
    let mut matches = Matches { logs: vec![None; processes.len()], ..Matches::default() };
    let mut decided_processes = BTreeSet::new();
    // The run that has taken each attempt, or `None` after a tie. The ledger may miss a restart in
    // a log, so one attempt may take several processes of a run.
    let mut run_of_attempt: BTreeMap<(usize, usize), Option<usize>> = BTreeMap::new();
    candidates.sort_by_key(|candidate| Reverse(candidate.score));
    for equals in candidates.chunk_by(|one, next| one.score == next.score) {
        let run_of = |candidate: &Candidate| processes[candidate.process].run;
        let is_open = |candidate: &&Candidate| {
            !decided_processes.contains(&candidate.process)
                && run_of_attempt
                    .get(&candidate.attempt)
                    .is_none_or(|run| *run == Some(run_of(candidate)))
        };
        let open: Vec<&Candidate> = equals.iter().filter(is_open).collect();
        let mut logs_by_process: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        let mut runs_by_attempt: BTreeMap<(usize, usize), BTreeSet<usize>> = BTreeMap::new();
        for candidate in &open {
            logs_by_process.entry(candidate.process).or_default().insert(candidate.attempt.0);
            runs_by_attempt.entry(candidate.attempt).or_default().insert(run_of(candidate));
        }
        for candidate in open {
            let (process, log) = (candidate.process, candidate.attempt.0);
            // The same losses at the same times are one process, however many logs have them.
            let is_clear = runs_by_attempt[&candidate.attempt].len() == 1
                && (logs_by_process[&process].len() == 1
                    || candidate.score.agreement == Agreement::TimesAndLosses);
            decided_processes.insert(process);
            run_of_attempt.insert(candidate.attempt, is_clear.then(|| run_of(candidate)));
            match &mut matches.logs[process] {
                _ if !is_clear => matches.undecided.push((log, process)),
                Some(first) => matches.copies.push((*first, log)),
                none => *none = Some(log),
            }
        }
    }
    matches
}

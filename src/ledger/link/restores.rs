//! Finds the log that saved the checkpoint which another log opens by restoring.
//!
//! ```text
//! slurm-1.out   saved checkpoint to /runs/gpt/step_200.pt
//! slurm-2.out   resuming from /runs/gpt/step_200.pt
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ordered_float::OrderedFloat;

use super::Unlinked;
use super::outline::{Checkpoint, Outline};

/// A checkpoint or a restore whose line has no step is within this many reporting intervals of the
/// step that the step lines give it.
const MAX_STEP_ERROR_INTERVALS: f64 = 2.0;
/// How many of the logs before one are searched for its checkpoint. The limit keeps a directory of
/// very many logs linear.
const MAX_LOGS_SEARCHED: usize = 1000;

/// Pairs of an earlier and a later workload, in the order of training.
#[derive(Default)]
pub struct Restores {
    pub certain: Vec<(usize, usize)>,
    pub likely: Vec<(usize, usize)>,
}

/// How well a checkpoint fits a restore, from worse to better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// One of the lines has no path, and the steps agree.
    Step,
    /// The paths agree, but one is relative, so each job of a sweep may have its own such file.
    RelativePath,
    AbsolutePath,
}

#[derive(Clone, Copy)]
struct Log<'a> {
    index: usize,
    namespace: Option<&'a str>,
    outline: &'a Outline,
}

/// A log that opens on a restore, and whether only one log can have saved that checkpoint.
struct Successor<'a> {
    log: Log<'a>,
    is_saver_certain: bool,
}

pub fn find(workloads: &[Unlinked], outlines: &[Option<Arc<Outline>>]) -> Restores {
    let mut logs: Vec<Log<'_>> = (workloads.iter().zip(outlines).enumerate())
        .filter_map(|(index, (workload, outline))| {
            let namespace = workload.key.namespace.as_deref();
            Some(Log { index, namespace, outline: outline.as_deref()? })
        })
        .collect();
    // Logs with no dates follow each other in the order of their steps, as in the ledger.
    let are_all_dated = logs.iter().all(|log| log.outline.is_dated());
    logs.sort_by_key(|Log { outline, .. }| {
        let restored = outline.restore.as_ref().map(|restore| restore.step.unwrap_or(u64::MAX));
        let start = OrderedFloat(if outline.is_dated() { outline.start } else { 0.0 });
        (restored.filter(|_| !are_all_dated), start)
    });

    // By positions in `logs`.
    let mut successors: BTreeMap<usize, Vec<Successor<'_>>> = BTreeMap::new();
    let mut first_of_chain: Vec<usize> = (0..logs.len()).collect();
    for (position, &log) in logs.iter().enumerate() {
        if let Some((saver, is_saver_certain)) = find_saver(&logs[..position], &first_of_chain, log)
        {
            successors.entry(saver).or_default().push(Successor { log, is_saver_certain });
            if is_saver_certain {
                first_of_chain[position] = first_of_chain[saver];
            }
        }
    }

    let mut restores = Restores::default();
    for (saver, successors) in successors {
        restores.add(logs[saver], &successors);
    }
    restores
}

/// Returns the position of the log that most likely saved what `log` restores, and whether that is
/// certain.
fn find_saver(
    earlier: &[Log<'_>],
    first_of_chain: &[usize],
    log: Log<'_>,
) -> Option<(usize, bool)> {
    let restore = log.outline.restore.as_ref()?;
    let searched = earlier.iter().enumerate().rev().take(MAX_LOGS_SEARCHED);
    let mut savers: Vec<(usize, Fit)> = searched
        .filter(|(_, saver)| saver.namespace == log.namespace)
        .filter(|(_, saver)| saver.outline.shares_framework_with(log.outline))
        .filter_map(|(position, saver)| {
            Some((position, best_fit(saver.outline, log.outline, restore)?))
        })
        .collect();
    let best = savers.iter().map(|(_, fit)| *fit).max()?;
    savers.retain(|(_, fit)| *fit == best);
    let (latest, _) = savers[0];
    // A restart may write a checkpoint again that the attempt before it had begun.
    let is_one_run =
        savers.iter().all(|(saver, _)| first_of_chain[*saver] == first_of_chain[latest]);
    // Of logs that ran side by side, or in an unknown order, none is more likely than another.
    let is_latest_clear = savers.get(1).is_none_or(|(before, _)| {
        let [before, latest] = [*before, latest].map(|position| earlier[position].outline);
        before.is_dated() && latest.is_dated() && before.may_precede(latest)
    });
    (is_one_run || is_latest_clear).then_some((latest, is_one_run && best == Fit::AbsolutePath))
}

fn best_fit(saver: &Outline, next: &Outline, restore: &Checkpoint) -> Option<Fit> {
    let slack = step_slack(saver, next);
    let by_checkpoint =
        saver.checkpoints.iter().filter_map(|saved| fit(saved, restore, slack)).max();
    let fit = by_checkpoint.or_else(|| {
        // A log that shows no checkpoint may have saved any of its steps.
        let (first, last) = saver.attempts.first().zip(saver.attempts.last())?;
        let steps = first.steps.track.first_step..=last.steps.last().step + slack;
        let has_step = last.steps.track.numbered && steps.contains(&(restore.step? as f64));
        (saver.checkpoints.is_empty() && has_step).then_some(Fit::Step)
    })?;
    // Very many unrelated jobs save the same steps.
    (fit == Fit::AbsolutePath || saver.may_continue_in(next)).then_some(fit)
}

fn step_slack(saver: &Outline, next: &Outline) -> f64 {
    let attempts = saver.attempts.last().into_iter().chain(next.attempts.first());
    MAX_STEP_ERROR_INTERVALS
        * attempts.map(|attempt| attempt.steps.track.stride).fold(0.0, f64::max)
}

/// The steps may differ by `slack`.
fn fit(saved: &Checkpoint, restore: &Checkpoint, slack: f64) -> Option<Fit> {
    let distance = saved.step.zip(restore.step).map(|(saved, restored)| saved.abs_diff(restored));
    if distance.is_some_and(|distance| distance as f64 > slack) {
        return None;
    }
    let Some((saved, restored)) = saved.path.as_ref().zip(restore.path.as_ref()) else {
        return distance.map(|_| Fit::Step);
    };
    let [saved, restored] = [saved, restored].map(|path| path.strip_prefix(".").unwrap_or(path));
    // One line may name the checkpoint's directory, and the other a file in it.
    let names_part = distance == Some(0)
        && (saved.parent() == Some(restored) || restored.parent() == Some(saved));
    if saved.is_absolute() && restored.is_absolute() {
        (saved == restored || names_part).then_some(Fit::AbsolutePath)
    } else {
        let ends_alike = saved.ends_with(restored) || restored.ends_with(saved);
        (ends_alike || names_part).then_some(Fit::RelativePath)
    }
}

impl Restores {
    /// Adds the logs that restore a checkpoint of `saver`. Several are retries if each stopped before
    /// it saved anything, and otherwise branches, of which any may be the job's continuation.
    fn add(&mut self, saver: Log<'_>, successors: &[Successor<'_>]) {
        let logs = || successors.iter().map(|successor| successor.log);
        let are_retries = logs().zip(logs().skip(1)).all(|(one, next)| {
            !one.outline.checkpoints.iter().any(|checkpoint| checkpoint.is_complete)
                && one.outline.may_continue_in(next.outline)
        });
        let mut previous = saver;
        for &Successor { log, is_saver_certain } in successors {
            let is_certain = are_retries
                && is_saver_certain
                // The ledger could not put the two in order.
                && saver.outline.is_dated() == log.outline.is_dated()
                && saver.outline.may_continue_in(log.outline)
                && !branches_off(saver.outline, log.outline);
            let pairs = if is_certain { &mut self.certain } else { &mut self.likely };
            pairs.push((previous.index, log.index));
            if are_retries {
                previous = log;
            }
        }
    }
}

/// Whether `next` starts from an older checkpoint of `saver`, and is not known to replace the newer
/// ones. An ablation does that, whereas a rollback writes to the same directory.
fn branches_off(saver: &Outline, next: &Outline) -> bool {
    let Some(restore) = &next.restore else { return true };
    let last_complete = saver.checkpoints.iter().rposition(|checkpoint| checkpoint.is_complete);
    let newest = &saver.checkpoints[last_complete.unwrap_or(0)..];
    let slack = step_slack(saver, next);
    if newest.iter().any(|saved| fit(saved, restore, slack) == Some(Fit::AbsolutePath)) {
        return false;
    }
    let old = newest.iter().find(|checkpoint| checkpoint.path.is_some());
    let new = next.checkpoints.iter().find(|checkpoint| checkpoint.path.is_some());
    old.zip(new).is_none_or(|(old, new)| series_directory(old) != series_directory(new))
}

/// Returns the directory that holds all checkpoints of a run. Megatron-LM prints only that, and other
/// frameworks a path in it that has the step.
fn series_directory(checkpoint: &Checkpoint) -> Option<&Path> {
    let path = checkpoint.path.as_deref()?;
    let step = checkpoint.step.map(|step| step.to_string());
    let has_step = |part: &&Path| {
        let name = part.file_name().unwrap_or_default().to_string_lossy();
        step.as_ref().is_some_and(|step| name.contains(step))
    };
    path.ancestors().take(2).find(has_step).map_or(Some(path), Path::parent)
}

//! Works out the paths of checkpoints whose lines print none.
//!
//! Hugging Face's Trainer writes the checkpoint of step 500 to `OUTPUT_DIR/checkpoint-500`, and by
//! default does not say so. A script resumes from the path, so a checkpoint gets one only if both
//! the directory and the step are known. `docs/reference/evidence.md` states the rules.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::Source;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::normalize::alignment::is_companion;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::{EventKind, OutputDir};
use crate::model::event_run::trainer_output_directory;
use crate::model::snapshot::Checkpoint;
use crate::util::time::Time;

/// People choose a `save_steps` that is a multiple of this, and an epoch's length seldom comes close.
const ROUND_PERIOD_STEPS: u64 = 50;

/// The paths of the checkpoints of a job whose profile has a `checkpoint_prefix`.
pub struct CheckpointPaths<'a> {
    account: &'a Account<'a>,
    prefix: &'a str,
    /// The output directory of each attempt, if it is known.
    directories: Vec<Option<&'a str>>,
    /// The number of steps between two checkpoints, if the job's checkpoints prove it.
    period: Option<u64>,
}

impl<'a> CheckpointPaths<'a> {
    /// Returns `None` if the job's profile does not say how its checkpoints are named.
    pub fn new(account: &'a Account<'a>) -> Option<Self> {
        let prefix = account.profiles.first()?.checkpoint_prefix.as_deref()?;
        let period = find_period(account);
        let mut paths = Self { account, prefix, directories: Vec::new(), period };
        paths.directories = paths.find_directories();
        Some(paths)
    }

    /// Returns the path of a complete checkpoint of the attempt with this index.
    pub fn path_of(&self, index: usize, checkpoint: &Pause) -> Option<String> {
        if let Some(logged) = &checkpoint.path {
            // DeepSpeed logs a file inside the checkpoint, from which Trainer cannot resume.
            let whole = self.split(logged, checkpoint.step_number).map(|(_, whole)| whole);
            return Some(whole.unwrap_or(logged).to_owned());
        }
        let resolved = &self.account.attempts[index];
        let (directory, step) = self.directories[index].zip(checkpoint.step_number)?;
        let is_step_known = has_exact_step(resolved, checkpoint)
            || self.period.is_some_and(|period| step.is_multiple_of(period));
        (is_step_known && !is_final_model(resolved, checkpoint))
            .then(|| format!("{directory}/{}{step}", self.prefix))
    }

    /// Returns what each attempt shows. One that shows nothing gets the directory of the others, if
    /// they all agree.
    fn find_directories(&self) -> Vec<Option<&'a str>> {
        let restored = self.restored_directories();
        let event_files = self.event_file_directories();
        let in_companion = self.directory_in_companion();
        let of_attempt = |(index, resolved): (usize, &'a ResolvedAttempt<'a>)| {
            let in_save_line = completed(resolved)
                .filter_map(|pause| self.split(pause.path.as_ref()?, pause.step_number))
                .next_back();
            let of_event_file = || {
                let opened = event_files.partition_point(|(at, _)| *at <= resolved.attempt.end);
                let (_, (last_record_at, directory)) = event_files[..opened].last()?;
                (*last_record_at >= resolved.attempt.start).then_some(*directory)
            };
            let of_restore =
                || completed(resolved).find_map(|pause| restored.get(&pause.step_number?).copied());
            (in_save_line.map(|(directory, _)| directory))
                .or_else(|| self.printed_directory(index))
                .or(in_companion)
                .or_else(of_event_file)
                .or_else(of_restore)
        };
        let shown = Vec::from_iter(self.account.attempts.iter().enumerate().map(of_attempt));
        let compacted = compacted_checkpoints(self.account)
            .last()
            .and_then(|checkpoint| Some(self.split(checkpoint.path.as_ref()?, checkpoint.step)?.0));
        let distinct: BTreeSet<&str> = shown.iter().flatten().copied().chain(compacted).collect();
        let agreed = if distinct.len() == 1 { distinct.first().copied() } else { None };
        shown.into_iter().map(|directory| directory.or(agreed)).collect()
    }

    /// Returns the last directory that was printed before the attempt's first step, and after the
    /// steps of any earlier training in the same log.
    fn printed_directory(&self, index: usize) -> Option<&'a str> {
        let resolved = &self.account.attempts[index];
        // Compaction has dropped the steps that would show whether an earlier job printed it.
        if index == 0 && self.account.compacted.is_some() && self.account.starts_mid_source() {
            return None;
        }
        let first_step_at = resolved.track.as_ref()?.first.at;
        let in_each_source = resolved.attempt.sources.iter().flat_map(|events| {
            let digest = &events.source.digest;
            let earlier_steps_ended = digest.last_step_line_until(resolved.attempt.start);
            let from = earlier_steps_ended.filter(|at| *at < first_step_at).unwrap_or(f64::MIN);
            digest
                .profiles
                .iter()
                .filter_map(move |found| found.output_dir_in(from..=first_step_at))
        });
        usable(in_each_source.max_by(|a, b| a.at.total_cmp(&b.at))?)
    }

    /// Returns the directory that a `.out` file names, if the steps are in its `.err` file. Its lines
    /// cannot be lined up with those steps, so the logs must hold one job and name one directory.
    fn directory_in_companion(&self) -> Option<&'a str> {
        let sources = &self.account.workload.sources;
        let printed_in =
            |source: &'a Source| source.digest.profiles.iter().flat_map(|found| &found.output_dirs);
        let companions = sources
            .iter()
            .filter(|source| printed_in(source).next().is_some() && is_companion(source, sources));
        let mut printed = companions.flat_map(printed_in);
        let first = printed.next().filter(|_| self.account.is_first && self.account.is_last)?;
        usable(first).filter(|_| printed.all(|other| other.path == first.path))
    }

    /// Returns the directory that each restore line names, by the restored step. It counts only for
    /// the attempt that saved that step, since a job may start from another run's checkpoint.
    fn restored_directories(&self) -> BTreeMap<u64, &'a str> {
        let restores =
            self.account.attempts.iter().filter_map(|resolved| resolved.restored.as_ref());
        let entries = restores.filter_map(|restored| {
            let (directory, _) = self.split(restored.path.as_ref()?, restored.step_number)?;
            Some((restored.step_number?, directory))
        });
        entries.collect()
    }

    /// Returns, for each of Trainer's event files in its usual place, when it was opened, the time
    /// of its last record and its output directory. The oldest comes first.
    fn event_file_directories(&self) -> Vec<(Time, (Time, &'a str))> {
        let of_trainer = self.account.workload.sources.iter().filter(|source| {
            let mut identified = source.digest.profiles.iter().filter(|found| found.identified);
            source.digest.event_file.is_some()
                && identified.any(|found| found.traits.checkpoint_prefix.is_some())
        });
        let mut files = Vec::from_iter(of_trainer.filter_map(|source| {
            let directory = trainer_output_directory(source.origin.event_file_path()?)?;
            let (opened_at, last_record_at) = source.digest.span?;
            Some((opened_at, (last_record_at, directory.to_str()?)))
        }));
        files.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.1.cmp(b.1.1)));
        files
    }

    /// Returns the output directory and the checkpoint's own directory, for a path that is or lies
    /// in the checkpoint of `step`.
    fn split<'p>(&self, path: &'p str, step: Option<u64>) -> Option<(&'p str, &'p str)> {
        let name = format!("/{}{}", self.prefix, step?);
        let (directory, rest) = path.rsplit_once(&name)?;
        (rest.is_empty() || rest.starts_with('/'))
            .then(|| (directory, &path[..directory.len() + name.len()]))
    }
}

/// Returns the directory, unless it was too long to keep and so ends with an ellipsis.
fn usable(printed: &OutputDir) -> Option<&str> {
    (!printed.path.ends_with('…')).then(|| printed.path.trim_end_matches('/'))
}

fn completed<'a>(resolved: &'a ResolvedAttempt<'_>) -> impl DoubleEndedIterator<Item = &'a Pause> {
    resolved.pauses.iter().filter(|pause| pause.is_complete)
}

fn compacted_checkpoints<'a>(account: &Account<'a>) -> &'a [Checkpoint] {
    account.compacted.map_or(&[], |compacted| &compacted.job.checkpoints)
}

/// Returns the number of steps between the job's checkpoints.
///
/// With `save_steps=21` and a step line every ten steps, checkpoints seem to come at 20 and 40. So a
/// period counts only if it is a round number, or if one of its checkpoints has an exact step.
fn find_period(account: &Account<'_>) -> Option<u64> {
    // For each saved step, whether it is exact. The job's last step is saved whatever the period.
    let mut saved: BTreeMap<u64, bool> = (compacted_checkpoints(account).iter())
        .filter_map(|checkpoint| Some((checkpoint.step?, checkpoint.path.is_some())))
        .collect();
    for resolved in &account.attempts {
        for checkpoint in completed(resolved).filter(|pause| !follows_last_step(resolved, pause)) {
            if let Some(step) = checkpoint.step_number {
                *saved.entry(step).or_default() |= has_exact_step(resolved, checkpoint);
            }
        }
    }
    let gaps = saved.keys().zip(saved.keys().skip(1)).map(|(step, next)| next - step);
    let mut gaps = Vec::from_iter(gaps);
    gaps.sort_unstable();
    let period = *gaps.get(gaps.len() / 2)?;
    let fits_all = saved.iter().all(|(step, is_exact)| *is_exact || step.is_multiple_of(period));
    let is_confirmed = period.is_multiple_of(ROUND_PERIOD_STEPS)
        || saved.iter().any(|(step, is_exact)| *is_exact && step.is_multiple_of(period));
    (fits_all && is_confirmed).then_some(period)
}

/// Whether the checkpoint's line names its step, or no unprinted step can have come before it: the
/// next step was printed too, or there is none. A bar skips steps that are fast, and those that
/// follow a restore.
fn has_exact_step(resolved: &ResolvedAttempt<'_>, checkpoint: &Pause) -> bool {
    if checkpoint.names_step || follows_last_step(resolved, checkpoint) {
        return true;
    }
    let Some((track, step)) = resolved.track.as_ref().zip(checkpoint.step_number) else {
        return false;
    };
    let next = track.stretches.partition_point(|stretch| stretch.to.step <= step as f64);
    track.stretches.get(next).is_some_and(|stretch| stretch.steps() == stretch.intervals)
}

/// Whether the pause came after the last step of a training that is complete. Trainer always shows
/// that step.
fn follows_last_step(resolved: &ResolvedAttempt<'_>, pause: &Pause) -> bool {
    let is_complete = resolved.attempt.reached_total() || resolved.attempt.end_line_at().is_some();
    is_complete
        && resolved.track.as_ref().is_some_and(|track| pause.step >= Some(track.last().step))
}

/// Whether the pause came after the end of training. The script then saves the model to a place of
/// its own choice.
fn is_final_model(resolved: &ResolvedAttempt<'_>, checkpoint: &Pause) -> bool {
    follows_last_step(resolved, checkpoint)
        && checkpoint.events.is_some_and(|(first, _)| {
            resolved.attempt.events[..first].iter().any(|line| line.event.kind == EventKind::End)
        })
}

//! Works out the paths of checkpoints whose lines print none.
//!
//! Hugging Face's Trainer writes the checkpoint of step 500 to `OUTPUT_DIR/checkpoint-500`, and by
//! default does not say so. A script resumes from the path, so a checkpoint gets one only if both
//! the directory and the step are known. `docs/reference/evidence.md` states the rules.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::EventKind;
use crate::model::event_run::trainer_output_directory;
use crate::model::snapshot::Checkpoint;
use crate::util::time::Time;

/// The paths of the checkpoints of a job whose profile has a `checkpoint_prefix`.
pub struct CheckpointPaths<'a> {
    account: &'a Account<'a>,
    prefix: &'a str,
    /// The output directory of each attempt, if it is known.
    directories: Vec<Option<&'a str>>,
    /// The steps of all the job's complete checkpoints.
    saved_steps: BTreeSet<u64>,
}

impl<'a> CheckpointPaths<'a> {
    /// Returns `None` if the job's profile does not say how its checkpoints are named.
    pub fn new(account: &'a Account<'a>) -> Option<Self> {
        let prefix = account.profiles.first()?.checkpoint_prefix.as_deref()?;
        let compacted = compacted_checkpoints(account).iter().map(|checkpoint| checkpoint.step);
        let recent = account.attempts.iter().flat_map(completed).map(|pause| pause.step_number);
        let saved_steps = compacted.chain(recent).flatten().collect();
        let mut paths = Self { account, prefix, directories: Vec::new(), saved_steps };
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
        let is_step_known = checkpoint.names_step
            || is_between_consecutive_steps(resolved, step)
            || self.is_on_period(step);
        (is_step_known && !is_final_model(resolved, checkpoint))
            .then(|| format!("{directory}/{}{step}", self.prefix))
    }

    /// Returns what each attempt shows. One that shows nothing gets the directory of the others, if
    /// they all agree.
    fn find_directories(&self) -> Vec<Option<&'a str>> {
        let restored = self.restored_directories();
        let event_files = self.event_file_directories();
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
        let printed = in_each_source.max_by(|a, b| a.at.total_cmp(&b.at))?;
        // A path that was too long to keep ends with an ellipsis.
        (!printed.path.ends_with('…')).then(|| printed.path.trim_end_matches('/'))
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

    /// Whether the step and that of a neighbouring checkpoint are consecutive multiples of one
    /// number. Steps that a progress bar showed late would seldom be.
    fn is_on_period(&self, step: u64) -> bool {
        let earlier = self.saved_steps.range(..step).next_back();
        let later = self.saved_steps.range(step..).nth(1);
        earlier.into_iter().chain(later).any(|other| step.is_multiple_of(other.abs_diff(step)))
    }
}

fn completed<'a>(resolved: &'a ResolvedAttempt<'_>) -> impl DoubleEndedIterator<Item = &'a Pause> {
    resolved.pauses.iter().filter(|pause| pause.is_complete)
}

fn compacted_checkpoints<'a>(account: &Account<'a>) -> &'a [Checkpoint] {
    account.compacted.map_or(&[], |compacted| &compacted.job.checkpoints)
}

/// Whether no unprinted step can have come between the line of `step` and a pause after it: the
/// next step was printed too, or there is none. A bar skips steps that are fast, and those that
/// follow a restore.
fn is_between_consecutive_steps(resolved: &ResolvedAttempt<'_>, step: u64) -> bool {
    let Some(track) = &resolved.track else { return false };
    let next = track.stretches.partition_point(|stretch| stretch.to.step <= step as f64);
    match track.stretches.get(next) {
        Some(stretch) => stretch.steps() == stretch.intervals,
        None => track.total_steps == Some(step),
    }
}

/// Whether the pause came after the end of training. The script then saves the model to a place of
/// its own choice.
fn is_final_model(resolved: &ResolvedAttempt<'_>, checkpoint: &Pause) -> bool {
    let last_step = resolved.track.as_ref().map(|track| track.last().step);
    checkpoint.step >= last_step
        && checkpoint.events.is_some_and(|(first, _)| {
            resolved.attempt.events[..first].iter().any(|line| line.event.kind == EventKind::End)
        })
}

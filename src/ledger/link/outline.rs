//! Sums up the logs of one workload, as far as that can tie them to other logs or to event files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use super::Unlinked;
use crate::ledger::attempts::attempt::{Attempt, MAX_CLOCK_SKEW_SECS};
use crate::ledger::attempts::writers::WritersEnd;
use crate::ledger::event_files::steps::Steps;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::{LedgerInput, View, with_accounts};
use crate::model::digest::{EventKind, ProfileMatch, TimeBasis};
use crate::model::snapshot::Status;
use crate::util::time::Time;

/// The sampled losses of one process, by step.
pub type Losses = BTreeMap<u64, f64>;

/// What the ledger makes of a workload's logs, without its event files.
pub struct Outline {
    pub basis: TimeBasis,
    /// The timestamps lack a date or a year, which may have been guessed wrongly.
    pub has_guessed_date: bool,
    /// The times of the first and the last line.
    pub start: Time,
    pub end: Time,
    /// The attempts that printed steps, oldest first.
    pub attempts: Vec<LoggedAttempt>,
    /// The job trains, or may be training without printing steps.
    pub has_trained: bool,
    /// What the first attempt continued from, unless it began from scratch.
    pub restore: Option<Checkpoint>,
    /// The checkpoints of the workload's last job, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The last job has no steps left to do.
    pub is_finished: bool,
    /// The families of the profiles that identified the logs.
    pub frameworks: Vec<String>,
}

pub struct LoggedAttempt {
    pub steps: Steps,
    pub losses: Losses,
    /// The steps are those of a progress bar, or count the batches of epochs. Event files may then
    /// count optimizer steps or epochs instead, and the loss is often a running mean.
    pub counts_batches: bool,
    pub is_finished: bool,
    /// When its process was gone or had failed for good, if that is known.
    pub stopped_at: Option<Time>,
}

/// A checkpoint, as the line that saves or restores it describes it.
pub struct Checkpoint {
    pub step: Option<u64>,
    pub path: Option<PathBuf>,
    pub is_complete: bool,
}

/// Returns an outline for each workload that has a log with any lines.
pub fn of_all(workloads: &[Unlinked]) -> Vec<Option<Arc<Outline>>> {
    workloads.iter().map(of).collect()
}

pub fn of(workload: &Unlinked) -> Option<Arc<Outline>> {
    let input = LedgerInput::new(&workload.key, workload.logs().cloned().collect());
    with_accounts(&input, View::AsOfLastLine, |accounts, _| Outline::new(accounts)).map(Arc::new)
}

/// Returns the losses that `profiles` have sampled in a period.
pub fn losses<'a>(
    profiles: impl Iterator<Item = &'a ProfileMatch>,
    period: RangeInclusive<Time>,
) -> Losses {
    let samples = profiles.flat_map(|profile| &profile.samples);
    let losses = samples.filter(|sample| period.contains(&sample.at)).filter_map(|sample| {
        let (_, loss) = sample.values.iter().find(|(name, _)| &**name == "loss")?;
        Some((sample.step?, *loss)).filter(|_| loss.is_finite())
    });
    losses.collect()
}

impl Outline {
    fn new(accounts: &[Account<'_>]) -> Option<Self> {
        let (first, last) = accounts.first().zip(accounts.last())?;
        let digests = || last.sources().into_iter().map(|events| &events.source.digest);
        let attempts = || accounts.iter().flat_map(|account| &account.attempts);
        let pauses = last.attempts.iter().flat_map(|resolved| &resolved.pauses);
        let checkpoints = pauses.filter(|pause| pause.is_checkpoint() && !pause.is_copy);
        let last_attempt = last.last_attempt().attempt;
        // A planned exit, as before a time limit, succeeds with steps left.
        let has_succeeded = last.status == Status::Succeeded
            && last_attempt.steps_left().is_none_or(|left| left <= 0.0);
        Some(Self {
            basis: digests().map(|digest| digest.basis).max()?,
            has_guessed_date: digests().any(|digest| digest.date_guess.is_some()),
            start: first.start(),
            end: last_attempt.end,
            attempts: attempts().filter_map(|resolved| logged_attempt(resolved.attempt)).collect(),
            has_trained: last.hides_steps()
                || attempts().any(|resolved| resolved.attempt.began_training()),
            restore: first.opening_restore().and_then(restored_checkpoint),
            checkpoints: (checkpoints.map(|pause| Checkpoint {
                step: pause.step_number,
                path: pause.path.as_ref().map(PathBuf::from),
                is_complete: pause.is_complete,
            }))
            .collect(),
            is_finished: has_succeeded
                || (last_attempt.has_no_failure() && last_attempt.printed_last_step_line()),
            frameworks: last.profiles.iter().map(|profile| profile.family.clone()).collect(),
        })
    }

    pub fn is_dated(&self) -> bool {
        self.basis >= TimeBasis::Reading
    }

    /// Whether `next` may have begun after this log's last line. The two may be from different
    /// nodes, whose clocks differ, unless both printed steps in the time that they share.
    pub fn may_precede(&self, next: &Self) -> bool {
        let last_step_at = self.attempts.last().map_or(self.start, |last| last.steps.last().at);
        let next_step_at =
            next.attempts.first().map_or(next.end, |first| first.steps.track.first.at);
        !(self.is_dated() && next.is_dated())
            || (next.start > self.end - MAX_CLOCK_SKEW_SECS
                && next_step_at > last_step_at - MAX_DISORDER_SECS)
    }

    /// Whether nothing speaks against `next` being the next attempt of this log's job.
    pub fn may_continue_in(&self, next: &Self) -> bool {
        let total = |attempt: &LoggedAttempt| attempt.steps.track.total_steps;
        let totals =
            self.attempts.last().and_then(total).zip(next.attempts.first().and_then(total));
        !self.is_finished && self.may_precede(next) && totals.is_none_or(|(old, new)| old == new)
    }

    /// Whether both logs may be from one program. One that dies in its start-up shows few profiles.
    pub fn shares_framework_with(&self, other: &Self) -> bool {
        self.attempts.is_empty()
            || other.attempts.is_empty()
            || self.frameworks.first() == other.frameworks.first()
    }
}

fn logged_attempt(attempt: &Attempt<'_>) -> Option<LoggedAttempt> {
    let profiles = attempt.sources.iter().flat_map(|events| events.profile_matches());
    let track = attempt.track.clone()?;
    let mut numberings = attempt.series_parts.iter().filter_map(|part| part.series.epoch_numbering);
    let counts_in_epochs =
        numberings.any(|epochs| epochs.base_epoch.is_some() || epochs.restarts == Some(true));
    Some(LoggedAttempt {
        counts_batches: track.bar_appeared.is_some() || counts_in_epochs,
        steps: Steps { track },
        losses: losses(profiles, attempt.start..=attempt.end),
        is_finished: attempt.finished(),
        stopped_at: has_stopped(attempt).then_some(attempt.end),
    })
}

/// A failure line with no time of its own may be much later than the line before it.
fn has_stopped(attempt: &Attempt<'_>) -> bool {
    let has_fatal_line =
        attempt.events.iter().any(|line| line.event.is_fatal() && line.event.timed);
    matches!(attempt.writers_end, Some(WritersEnd::AllGone(_)))
        || (attempt.cause.is_some() && has_fatal_line)
}

/// Returns `None` for a process that loads a checkpoint and neither trains nor fails, as an
/// evaluation does.
fn restored_checkpoint(resolved: &ResolvedAttempt<'_>) -> Option<Checkpoint> {
    let attempt = resolved.attempt;
    if !attempt.began_training() && attempt.cause.is_none() {
        return None;
    }
    let restored = resolved.restored.as_ref();
    let logged_path =
        || attempt.events_of_kind(EventKind::Restore).rev().find_map(|line| line.path.as_ref());
    let path = restored.and_then(|restored| restored.path.as_ref()).or_else(logged_path);
    Some(Checkpoint {
        step: restored.and_then(|restored| restored.step_number),
        path: path.map(PathBuf::from),
        is_complete: true,
    })
}

//! How often a job writes checkpoints, and what each costs it.
//!
//! Only the latest checkpoints count, so advice goes away soon after it has been followed.

use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::evidence::CostRule;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::checkpoint_cost::CheckpointCost;
use crate::model::snapshot::Job;
use crate::util::statistics::median;
use crate::util::time::Time;

/// The share of a checkpoint's write that is assumed to block training even if the write is
/// asynchronous, while the state is copied to host memory.
pub const ASYNC_BLOCKING_SHARE: f64 = 0.1;
/// The cost is the mean of this many checkpoints, since it varies with the load on the storage.
const COST_WINDOW: usize = 16;
/// The interval and the kind of write are settings, so fewer checkpoints show them. A median of
/// five follows a change after three.
const SETTINGS_WINDOW: usize = 5;
/// With fewer known costs, a slow first checkpoint would dominate their mean.
const MIN_CHECKPOINTS: usize = 3;

/// A job's current way of checkpointing. The fields summarise those of `CheckpointCost`.
#[derive(Default)]
pub struct CheckpointCadence {
    pub interval_steps: f64,
    /// The training time between two checkpoints.
    pub interval_secs: f64,
    pub blocking_secs: f64,
    pub background_secs: f64,
    /// Training waited in full for each of the latest checkpoints.
    pub is_blocking: bool,
}

impl CheckpointCadence {
    /// Returns `None` if the job has too few checkpoints, if their cost or interval is unknown, or
    /// if their cost is a guess.
    pub fn for_job(job: &Job, account: &Account<'_>) -> Option<Self> {
        let recent = recent_checkpoints(account, f64::MAX);
        let latest = &recent[recent.len().saturating_sub(SETTINGS_WINDOW)..];
        let interval_steps =
            median(latest.iter().filter_map(|checkpoint| Some((checkpoint.interval_steps?, 1.0))))?;
        let step_time = job.usual_step_time.or(job.avg_step_time)?.0;

        // After a switch to asynchronous writes, the earlier costs no longer apply.
        let is_background = latest.iter().any(|checkpoint| checkpoint.is_background);
        let comparable =
            || recent.iter().filter(|checkpoint| checkpoint.is_background == is_background);
        let costs: Vec<f64> =
            comparable().filter_map(|checkpoint| checkpoint.blocking_secs).collect();
        let cadence = Self {
            interval_steps,
            interval_secs: interval_steps * step_time,
            blocking_secs: costs.iter().sum::<f64>() / costs.len() as f64,
            background_secs: median(
                comparable().map(|checkpoint| (checkpoint.background_secs, 1.0)),
            )?,
            is_blocking: latest.iter().all(|checkpoint| checkpoint.is_blocking),
        };
        let is_known = cadence.blocking_secs > 0.0
            && cadence.interval_secs > 0.0
            && !latest.iter().any(|checkpoint| checkpoint.is_guess);
        (costs.len() >= MIN_CHECKPOINTS && is_known).then_some(cadence)
    }
}

/// Returns the last `COST_WINDOW` checkpoints before a time, oldest first.
pub fn recent_checkpoints(account: &Account<'_>, before: Time) -> Vec<CheckpointCost> {
    let attempts_newest_first = (0..account.attempts.len()).rev();
    let since_cut = attempts_newest_first
        .flat_map(|index| checkpoint_costs(account, index).into_iter().rev())
        .filter(|checkpoint| checkpoint.at < before);
    let before_cut =
        account.compacted.iter().flat_map(|compacted| compacted.recent_checkpoints.iter().rev());
    let mut recent: Vec<_> = since_cut.chain(before_cut.cloned()).take(COST_WINDOW).collect();
    recent.reverse();
    recent
}

/// Returns the checkpoints of one attempt that were completed, and that more steps followed.
pub fn checkpoint_costs(account: &Account<'_>, attempt_index: usize) -> Vec<CheckpointCost> {
    let attempt = &account.attempts[attempt_index];
    let may_be_staged = account.profiles.iter().any(|profile| profile.staged_saves);
    let is_dated = attempt.attempt.sources.iter().any(|events| events.source.digest.is_dated());
    let mut previous_step = match account.compacted {
        Some(compacted) if attempt_index == 0 => compacted.last_checkpoint().step,
        _ => attempt.base_step().max(0.0),
    };
    let cost = |(index, pause): (usize, &Pause)| {
        if !pause.is_complete {
            return None;
        }
        let step = pause.saved_step()?;
        let interval_steps = step - previous_step;
        previous_step = step;
        let may_be_asynchronous = pause.is_background()
            || pause.is_inferred()
            || may_be_staged
            || pause.returned_without_done_line();
        Some(CheckpointCost {
            at: pause.first_line_at,
            interval_steps: (interval_steps > 0.0).then_some(interval_steps),
            blocking_secs: attempt.pause_cost(index),
            background_secs: background_secs(attempt, index),
            // With only a done line, the time since the last step may have gone to anything.
            is_blocking: !may_be_asynchronous
                && attempt.cost_rule(index) != CostRule::SincePreviousLine,
            is_background: pause.is_background(),
            // Without timestamps, a delay near the checkpoint's lines may have any cause.
            is_guess: attempt.cost_rule(index).is_guess()
                || (!is_dated && pause.duration.is_none()),
        })
    };
    attempt
        .pauses
        .iter()
        .enumerate()
        .take(attempt.timeline.first_trailing_pause)
        .filter_map(cost)
        .collect()
}

/// Returns how long a checkpoint was still being written after training had continued. That is
/// estimated from the blocking time if the log does not show the write's end.
fn background_secs(attempt: &ResolvedAttempt<'_>, pause_index: usize) -> f64 {
    let pause = &attempt.pauses[pause_index];
    let blocking_secs = attempt.timeline.pause_costs[pause_index];
    match pause.done_at {
        Some(done) if pause.is_background() => {
            (done - pause.first_line_at - blocking_secs).max(0.0)
        }
        None if pause.returned_without_done_line() => {
            blocking_secs / ASYNC_BLOCKING_SHARE - blocking_secs
        }
        _ => 0.0,
    }
}

//! Raises the alerts that follow from a job's logs and its status.
//!
//! Each alert has a function here that returns a `Finding` while its condition holds. `Alert` lists
//! the steps to add one. Read from the `Account`, because `raise` runs before the job has its
//! compacted history, its `last_checkpoint_*` fields, and derived values such as
//! `batches_per_second`.

use super::clock::JobClock;
use super::efficiency::slowdown::{Analysis, SlowSteps};
use crate::ledger::live_signals::{GpuActivity, GpuVerdict};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{Alert, FiringAlert, Job, Status, Timestamp};
use crate::util::time::Time;

/// A job is slow once its steps take this many times its best sustained pace. Smaller slowdowns are
/// listed in its `efficiency`, and are not worth a page.
const SLOW_FACTOR: f64 = 1.25;
/// The slowdown must last for this many step lines and this long, so that neither a few slow steps
/// nor a brief disturbance of very fast ones raises the alert.
const MIN_SLOW_STEP_LINES: f64 = 12.0;
const MIN_SLOW_SECS: f64 = 60.0;
/// This many attempts in a row must die with no new checkpoint. Two may be bad luck.
const MIN_CRASH_LOOP_ATTEMPTS: usize = 3;

/// Since when an alert's condition has held, and the sentence that explains it to users.
struct Finding {
    since: Time,
    evidence: String,
}

pub fn raise(job: &mut Job, account: &Account<'_>, pace: &Analysis, clock: JobClock) {
    let signals = &account.workload.live_signals;
    if !account.status.can_alert() || signals.is_half_read {
        return;
    }
    let from_logs = [
        (Alert::Stalled, stalled(account)),
        (Alert::Blind, log_abandoned(account)),
        (Alert::Slow, slow(account, pace)),
        (Alert::CrashLoop, crash_loop(&account.attempts)),
        (Alert::Nan, nan(account.last_attempt())),
    ];
    for (alert, finding) in from_logs {
        if let Some(Finding { since, evidence }) = finding {
            job.raise(FiringAlert { alert, since: clock.timestamp(since), evidence });
        }
    }

    // The agent's own observations have wall-clock times even if the log has none. They replace
    // the log's evidence for the same alert.
    let mut raise_observed = |alert, since, evidence: &String| {
        job.raise(FiringAlert { alert, since: Some(Timestamp(since)), evidence: evidence.clone() });
    };
    if account.status == Status::Stalled
        && let Some(GpuActivity { since, verdict: GpuVerdict::Hung { evidence } }) =
            account.gpu_activity()
    {
        raise_observed(Alert::Stalled, *since, evidence);
    }
    if let Some(log) = &signals.unreadable_log {
        raise_observed(Alert::Blind, log.since, &log.evidence);
    }
}

fn stalled(account: &Account<'_>) -> Option<Finding> {
    let deadline = account.stall_deadline.as_ref()?;
    (account.status == Status::Stalled)
        .then(|| Finding { since: deadline.due, evidence: deadline.evidence.clone() })
}

fn log_abandoned(account: &Account<'_>) -> Option<Finding> {
    let (cause, since) = account.last_attempt().attempt.abandoned()?;
    Some(Finding { since, evidence: cause.explanation().to_owned() })
}

fn slow(account: &Account<'_>, pace: &Analysis) -> Option<Finding> {
    let last = account.last_attempt();
    let is_training = matches!(account.status, Status::Training | Status::Stalled);
    if !is_training || last.track.is_none() {
        return None;
    }
    let SlowSteps { since, seconds, intervals, step_time, best_step_time } =
        pace.latest_slower_by(account, SLOW_FACTOR)?;
    (intervals >= MIN_SLOW_STEP_LINES && seconds >= MIN_SLOW_SECS).then(|| Finding {
        since,
        evidence: format!(
            "The last {intervals} step lines show {step_time:.3} s a step, against \
             {best_step_time:.3} s at the job's best pace."
        ),
    })
}

fn crash_loop(attempts: &[ResolvedAttempt<'_>]) -> Option<Finding> {
    let deaths_newest_first =
        attempts.iter().rev().filter_map(|attempt| Some((attempt, &attempt.rollback.as_ref()?.to)));
    let (_, checkpoint) = deaths_newest_first.clone().next()?;
    // An attempt that began at or after the checkpoint that the job still goes back to gained
    // nothing.
    let fruitless: Vec<&ResolvedAttempt<'_>> = deaths_newest_first
        .take_while(|(attempt, rolled_back_to)| {
            attempt.restored.as_ref().unwrap_or(rolled_back_to).step >= checkpoint.step
        })
        .map(|(attempt, _)| attempt)
        .collect();

    let furthest_step =
        fruitless.iter().map(|attempt| attempt.timeline.step).fold(checkpoint.step, f64::max);
    let last = attempts.last()?;
    let has_recovered = last.rollback.is_none()
        && (last.resume_point.step > checkpoint.step || last.timeline.step > furthest_step);
    if fruitless.len() < MIN_CRASH_LOOP_ATTEMPTS || has_recovered {
        return None;
    }
    let restart_point = match checkpoint.step_number {
        _ if checkpoint.step <= 0.0 => "the beginning".to_owned(),
        Some(step) if step > 0 => format!("step {step}"),
        _ => "the same checkpoint".to_owned(),
    };
    Some(Finding {
        since: fruitless.last()?.timeline.cursor,
        evidence: format!(
            "At least {} attempts in a row have died without writing a new checkpoint, so the job \
             keeps restarting from {restart_point}.",
            fruitless.len()
        ),
    })
}

fn nan(attempt: &ResolvedAttempt<'_>) -> Option<Finding> {
    let track = attempt.track.as_ref()?;
    let step = track.loss.non_finite?.shown_step;
    if !track.numbered {
        let evidence = "The loss is NaN or infinite.".to_owned();
        return Some(Finding { since: track.last().at, evidence });
    }
    let containing = track.stretches.iter().find(|stretch| stretch.to.step >= step);
    let since = containing.map_or(track.last().at, |stretch| {
        stretch.to.at - (stretch.to.step - step) * stretch.duration() / stretch.steps()
    });
    Some(Finding {
        since,
        evidence: format!("The loss has been NaN or infinite since step {step}."),
    })
}

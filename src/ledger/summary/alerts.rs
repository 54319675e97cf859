//! Raises the alerts that follow from a job's logs and its status.
//!
//! Each alert has a function here that returns a `Finding` while its condition holds. `Alert` lists
//! the steps to add one. Read from the `Account`, because `raise` runs before the job has its
//! compacted history, its `last_checkpoint_*` fields, and derived values such as
//! `batches_per_second`.

use super::clock::JobClock;
use crate::ledger::attempts::track::Stretch;
use crate::ledger::live_signals::{GpuActivity, GpuVerdict};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{Alert, FiringAlert, Job, Status, Timestamp};
use crate::util::statistics::median;
use crate::util::time::Time;

/// A job is slow once its steps take this many times their earlier median. A lower factor would
/// report smaller slowdowns, and more ordinary variation.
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

pub fn raise(job: &mut Job, account: &Account<'_>, clock: JobClock) {
    let signals = &account.workload.live_signals;
    if !account.status.can_alert() || signals.is_half_read {
        return;
    }
    let from_logs = [
        (Alert::Stalled, stalled(account)),
        (Alert::Blind, log_abandoned(account)),
        (Alert::Slow, slow(account)),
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

fn slow(account: &Account<'_>) -> Option<Finding> {
    let last = account.last_attempt();
    let track = last.track.as_ref().filter(|track| track.timed)?;
    let is_training = matches!(account.status, Status::Training | Status::Stalled);
    if !is_training || last.attempt.step_profile_has(|profile| profile.uneven_steps) {
        return None;
    }
    let current = last.timeline.baseline?.step_time;
    let normal = normal_step_time(account, track.numbered)?;

    let is_normal =
        |stretch: &Stretch| stretch.is_regular() && step_time(stretch) < SLOW_FACTOR * normal;
    let first_slow = track.stretches.iter().rposition(is_normal).map_or(0, |index| index + 1);
    let slow_stretches = &track.stretches[first_slow..];
    let since = slow_stretches.first()?.from.at;
    let step_lines: f64 = slow_stretches.iter().map(|stretch| stretch.intervals).sum();
    let is_lasting = step_lines >= MIN_SLOW_STEP_LINES && track.last().at - since >= MIN_SLOW_SECS;
    (is_lasting && current >= SLOW_FACTOR * normal).then(|| Finding {
        since,
        evidence: format!(
            "The last {step_lines} step lines show {current:.3} s a step, against {normal:.3} s \
             before."
        ),
    })
}

/// Returns the median step time of all attempts that had as many GPUs as the last one.
fn normal_step_time(account: &Account<'_>, is_numbered: bool) -> Option<f64> {
    let gpus = |index: usize| account.gpu_counts[index].as_ref().map(|count| count.gpus);
    let current_gpus = gpus(account.attempts.len() - 1);
    let stretches = (account.attempts.iter().enumerate())
        .filter(|(index, _)| gpus(*index) == current_gpus)
        .filter_map(|(_, attempt)| attempt.track.as_ref())
        .filter(|track| track.numbered == is_numbered)
        .flat_map(|track| &track.stretches)
        .filter(|stretch| stretch.is_regular());
    median(stretches.map(|stretch| (step_time(stretch), stretch.intervals)))
}

fn step_time(stretch: &Stretch) -> f64 {
    stretch.duration() / stretch.steps()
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

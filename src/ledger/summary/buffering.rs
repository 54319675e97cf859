//! Decides whether the flushes of a job with buffered output show enough to give it a goodput.

use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{Category, Times};

/// Steps that seem to have taken less than this in all were timed by nothing but one flush.
const MIN_SPREAD_SECS: f64 = 0.1;
/// Less lost time than this is no real start-up or pause, but the error of spreading the steps.
const MIN_SEEN_LOSS_SECS: f64 = 1.0;

/// Whether buffering leaves the job's durations unknown. Its goodput would then be 0% or 100%,
/// whatever the truth.
pub fn hides_durations(account: &Account<'_>) -> bool {
    account.attempts.iter().any(has_lone_flush) || shows_only_steps(account)
}

/// Whether the attempt's steps came in one flush, and nothing else shows their pace.
fn has_lone_flush(attempt: &ResolvedAttempt<'_>) -> bool {
    attempt.track.as_ref().filter(|track| track.is_buffered()).is_some_and(|track| {
        let step_time = attempt.timeline.baseline.map_or(0.0, |baseline| baseline.step_time);
        step_time * (track.last().step - track.first_step) < MIN_SPREAD_SECS
    })
}

/// Whether the job is buffered, and spreading its steps leaves neither a start-up nor any other
/// loss.
fn shows_only_steps(account: &Account<'_>) -> bool {
    if account.compacted.is_some_and(|compacted| compacted.job.goodput.is_some())
        || !account.tracks().any(|track| track.is_buffered())
    {
        return false;
    }
    let times = Times::between(&account.timeline, f64::MIN, f64::MAX);
    times.total() - times[Category::Productive] - times[Category::Shutdown] < MIN_SEEN_LOSS_SECS
}

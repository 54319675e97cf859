//! Collects a job's `FailureStats`, and decides which of its failures were random.
//!
//! The best interval between checkpoints depends on the rate of random failures per second of
//! training. A crash loop, a time limit or a bug at one step would distort that rate.

use super::advice::checkpoint_cadence::checkpoint_costs;
use super::advice::evaluation::evaluation_costs;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::checkpoint_cost::CheckpointCost;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::event::Reason;
use crate::model::snapshot::{Category, Times};

/// An attempt that dies within this much training time counts as part of a crash loop. The same
/// time is left out of every attempt's exposure, so that the rate of other failures stays unbiased.
const CRASH_LOOP_SECS: f64 = 120.0;
/// An attempt that stalled for longer than this before its time limit was ended by the hang. It
/// could not have written a last checkpoint.
const MIN_FATAL_HANG_SECS: f64 = 120.0;
/// Two attempts in a row that die for one reason within this many steps hit the same bug. Which
/// step was the last to be logged can differ by one.
const MAX_REPEAT_DISTANCE_STEPS: f64 = 1.0;
/// A failure that is logged this soon after a checkpoint's end is taken to have come during it,
/// since many logs have timestamps in whole seconds.
const CHECKPOINT_END_TOLERANCE_SECS: f64 = 1.0;
/// A checkpoint that comes before this share of the usual interval has passed is unscheduled. The
/// margin allows for intervals that are set in minutes, and so vary in steps.
const MIN_SCHEDULED_INTERVAL_SHARE: f64 = 0.95;

enum FailurePattern {
    Random,
    TimeLimit,
    /// It would have happened at the same step in any run.
    Repeatable,
    /// No interval between checkpoints would have changed what it cost.
    IndependentOfInterval,
}

/// Returns the statistics of the account's attempts, without those of its compacted history.
pub fn collect(account: &Account<'_>) -> FailureStats {
    let mut stats = FailureStats::default();
    for (index, attempt) in account.attempts.iter().enumerate() {
        let checkpoints = checkpoint_costs(account, index);
        let blocking = checkpoints.iter().filter(|checkpoint| checkpoint.is_blocking);
        for seconds in blocking.filter_map(|checkpoint| checkpoint.blocking_secs) {
            stats.blocking_checkpoints.add(seconds, 1.0);
        }
        for seconds in evaluation_costs(attempt).iter().filter_map(|evaluation| evaluation.seconds)
        {
            stats.evaluations.add(seconds, 1.0);
        }
        let times = Times::between(&attempt.timeline.segments, f64::MIN, f64::MAX);
        // A notebook may only have been idle before its training. A log with a single step line may
        // hold several launches, which nothing tells apart.
        let has_trained = attempt.track.as_ref().is_some_and(|track| track.step_lines > 1);
        if has_trained && !attempt.attempt.pods().any(|pod| pod.is_interactive) {
            stats.startup_secs += times[Category::Startup];
        }
        if let Some(previous) = account.attempts[..index].last() {
            stats.waits.add((attempt.start - previous.timeline.cursor).max(0.0));
            if attempt.track.is_some() {
                stats.resumes.add(times[Category::Resume]);
            }
        }
        add_pauses(&mut stats, attempt);
        let training_secs = times[Category::Productive] + times[Category::LostWork];
        add_exposure_and_failure(&mut stats, account, index, &checkpoints, training_secs);
    }
    stats
}

fn add_pauses(stats: &mut FailureStats, attempt: &ResolvedAttempt<'_>) {
    let mut paused_secs = 0.0;
    for segment in &attempt.timeline.segments {
        match segment.category {
            Category::Checkpoint | Category::Evaluation | Category::Stall => {
                paused_secs += segment.length();
            }
            Category::Productive if paused_secs > 0.0 => {
                stats.survived_pauses.add(paused_secs);
                paused_secs = 0.0;
            }
            _ => {}
        }
    }
    if let Some(seconds) = hang_secs(attempt) {
        stats.hangs.add(seconds);
    }
}

fn add_exposure_and_failure(
    stats: &mut FailureStats,
    account: &Account<'_>,
    index: usize,
    checkpoints: &[CheckpointCost],
    training_secs: f64,
) {
    let attempt = &account.attempts[index];
    let start_before_cut = match account.compacted {
        Some(compacted) if index == 0 => compacted.attempt_start,
        _ => None,
    };
    // An attempt that began before the cut has had its first minutes left out already.
    let left_out_secs = if start_before_cut.is_some() { 0.0 } else { CRASH_LOOP_SECS };
    let exposure_secs = (training_secs - left_out_secs).max(0.0);
    stats.exposure_secs += exposure_secs;

    let Some(rollback) = &attempt.rollback else { return };
    let pattern = classify_failure(account, index, checkpoints);
    let is_avoidable = !matches!(pattern, FailurePattern::IndependentOfInterval)
        && failure_reason(attempt) != Reason::Nan
        && attempt.divergence.is_none();
    if is_avoidable && exposure_secs > 0.0 {
        stats.avoidable_losses.add(rollback.lost_secs(), 1.0);
        if rollback.to.basis != RestoreBasis::Assumed && rollback.to.step <= 0.0 {
            stats.losses_from_scratch.add(rollback.lost_secs(), 1.0);
        }
    }
    match pattern {
        FailurePattern::Random if exposure_secs > 0.0 => {
            let lifetime = attempt.timeline.cursor - start_before_cut.unwrap_or(attempt.start);
            stats.lifetimes.add(lifetime, 1.0);
            stats.squared_lifetimes += lifetime * lifetime;
        }
        FailurePattern::TimeLimit => stats.time_limit_losses.add(rollback.lost_secs(), 1.0),
        FailurePattern::Repeatable if exposure_secs > 0.0 => stats.repeatable_failures += 1.0,
        _ => {}
    }
}

/// Returns how long an attempt stalled right before it died.
fn hang_secs(attempt: &ResolvedAttempt<'_>) -> Option<f64> {
    attempt.fatal_stall().map(|stall| stall.length())
}

fn failure_reason(attempt: &ResolvedAttempt<'_>) -> Reason {
    attempt.cause.as_ref().map_or(Reason::Unknown, |cause| cause.reason)
}

fn classify_failure(
    account: &Account<'_>,
    index: usize,
    checkpoints: &[CheckpointCost],
) -> FailurePattern {
    let resolved = &account.attempts[index];
    let reason = failure_reason(resolved);
    let had_finished = resolved.attempt.end_line_at().is_some();
    let was_cancelled = reason == Reason::Killed && index + 1 == account.attempts.len();
    if had_finished || was_cancelled || died_at_checkpoint(resolved, checkpoints) {
        return FailurePattern::IndependentOfInterval;
    }
    let is_repeat = account.attempts[..index].last().is_some_and(|previous| {
        previous.rollback.is_some()
            && failure_reason(previous) == reason
            && (previous.timeline.step - resolved.timeline.step).abs() <= MAX_REPEAT_DISTANCE_STEPS
    });
    let had_hung = hang_secs(resolved) > Some(MIN_FATAL_HANG_SECS);
    match reason {
        Reason::TimeLimit if !had_hung => FailurePattern::TimeLimit,
        Reason::Nan | Reason::Storage => FailurePattern::Repeatable,
        _ if is_repeat => FailurePattern::Repeatable,
        _ => FailurePattern::Random,
    }
}

/// Returns whether an attempt died while it wrote a checkpoint, or wrote one because it was about
/// to be stopped. Time in checkpoints is not exposure, so failures in them must not be counted
/// either.
fn died_at_checkpoint(attempt: &ResolvedAttempt<'_>, checkpoints: &[CheckpointCost]) -> bool {
    let mut after_last_step =
        attempt.pauses.iter().enumerate().skip(attempt.timeline.first_trailing_pause);
    let Some((index, last)) = after_last_step.rfind(|(_, pause)| pause.is_checkpoint()) else {
        return false;
    };
    let failed_before_its_end = match &attempt.cause {
        Some(cause) => {
            cause.at <= attempt.timeline.pause_ends[index] + CHECKPOINT_END_TOLERANCE_SECS
        }
        None => !last.is_complete,
    };
    if failed_before_its_end {
        return true;
    }

    // A signal handler may log nothing but its checkpoint, which then comes earlier than scheduled.
    let may_be_signalled = attempt.cause.as_ref().is_none_or(|cause| {
        matches!(cause.reason, Reason::Preempted | Reason::Killed | Reason::TimeLimit)
    });
    let Some(step) = last.saved_step() else { return false };
    let previous = attempt.pauses[..index].iter().rfind(|pause| pause.is_complete);
    let interval =
        step - previous.and_then(|pause| pause.saved_step()).unwrap_or(attempt.base_step());
    let usual_interval = checkpoints.last().and_then(|checkpoint| checkpoint.interval_steps);
    may_be_signalled
        && usual_interval.is_none_or(|usual| interval < MIN_SCHEDULED_INTERVAL_SHARE * usual)
}

//! Advice on how and when to write checkpoints, other than their interval.

use super::checkpoint_cadence::{ASYNC_BLOCKING_SHARE, CheckpointCadence};
use super::new_advice;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::snapshot::{Advice, AdviceKind};
use crate::util::text::format_duration;

/// A job that reached its time limit once may only have been given too little time.
const MIN_TIME_LIMITS: f64 = 2.0;

pub fn write_asynchronously(cadence: &CheckpointCadence, stats: &FailureStats) -> Option<Advice> {
    if !cadence.is_blocking {
        return None;
    }
    let count = stats.blocking_checkpoints.count().round();
    let blocking_secs = stats.blocking_checkpoints.get()?;
    // One write has to end before the next begins.
    let overlapped_secs = ((1.0 - ASYNC_BLOCKING_SHARE) * blocking_secs).min(cadence.interval_secs);
    let assumption = if overlapped_secs < cadence.interval_secs {
        "If training waits only a tenth as long, for the copy to host memory".to_owned()
    } else {
        let overlap = format_duration(overlapped_secs);
        format!("If each is written during the {overlap} of training before the next")
    };
    let saved_secs = count * overlapped_secs;
    let arithmetic = format!(
        "{count} checkpoints blocked training for {} each. {assumption}, that saves {count} × {} = {}.",
        format_duration(blocking_secs),
        format_duration(overlapped_secs),
        format_duration(saved_secs),
    );
    let title = "Write checkpoints asynchronously".to_owned();
    Some(new_advice(AdviceKind::AsyncSaves, title, arithmetic, saved_secs))
}

pub fn write_before_time_limit(
    cadence: &CheckpointCadence,
    stats: &FailureStats,
) -> Option<Advice> {
    let count = stats.time_limit_losses.count().round();
    if count < MIN_TIME_LIMITS {
        return None;
    }
    let lost_secs = stats.time_limit_losses.sum();
    let checkpoint_secs = cadence.blocking_secs + cadence.background_secs;
    let saved_secs = lost_secs - count * checkpoint_secs;
    let arithmetic = format!(
        "The time limit ended {count} attempts, and {lost} of their work was lost. A last checkpoint \
         in each saves {lost} − {count} × {} = {}.",
        format_duration(checkpoint_secs),
        format_duration(saved_secs),
        lost = format_duration(lost_secs),
    );
    let title = "Write a checkpoint just before the time limit".to_owned();
    Some(new_advice(AdviceKind::TimeLimit, title, arithmetic, saved_secs))
}

//! Advice for a job that has lost work because it never wrote a checkpoint.
//!
//! Many jobs save without a line, so a log with no checkpoint is not enough. Either it must show
//! that checkpoints would be logged, or the job must have started again from step 0.

use super::interval::round_steps;
use super::{describe_interval, new_advice};
use crate::ledger::summary::checkpoint_plan;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::event::Reason;
use crate::model::snapshot::{Advice, AdviceKind, Category, Job, Seconds};
use crate::util::text::format_duration;

/// The job has no checkpoint to measure. Most take less than this, and a tenfold error moves the
/// best interval only threefold.
const ASSUMED_CHECKPOINT_SECS: f64 = 60.0;

pub fn write_checkpoints(job: &Job, account: &Account<'_>, sums: &Sums) -> Option<Advice> {
    if sums.checkpoints_begun > 0.0 {
        return None;
    }
    let stats = &sums.failure_stats;
    let is_logged = checkpoint_plan::logs_checkpoints(account);
    let losses = if is_logged { stats.avoidable_losses } else { stats.losses_from_scratch };
    losses.get()?;
    let (count, lost_secs) = (losses.count().round(), losses.sum());
    let times = job.times.0?;
    let training_secs = times[Category::Productive] + times[Category::LostWork];
    let step_secs = super::step_secs(job, account)?;

    let mtbf_secs = training_secs / count;
    let young_secs = (2.0 * ASSUMED_CHECKPOINT_SECS * mtbf_secs).sqrt();
    let interval_steps = round_steps(young_secs / step_secs);
    let interval_secs = interval_steps * step_secs;
    let checkpoints = (training_secs / interval_secs).round();
    let checkpoint_secs = checkpoints * ASSUMED_CHECKPOINT_SECS;
    let still_lost_secs = count * interval_secs / 2.0;
    let saved_secs = lost_secs - checkpoint_secs - still_lost_secs;

    let is_numbered = job.current_step.is_some();
    let interval = describe_interval(is_numbered, interval_steps, interval_secs);
    let title = format!("Write a checkpoint every {interval}, and resume from it");
    let are_time_limits = job.causes.iter().all(|cause| cause.reason == Reason::TimeLimit);
    let failures = match (count, are_time_limits) {
        (1.0, true) => "the time limit".to_owned(),
        (1.0, false) => "a failure".to_owned(),
        (_, true) => format!("{count} time limits"),
        (_, false) => format!("{count} failures"),
    };
    let proof = if is_logged {
        format!("The job logged no checkpoint, so {failures} cost")
    } else {
        format!("The job started again from the beginning after {failures}, which cost")
    };
    let arithmetic = format!(
        "{proof} {lost} of work. If a checkpoint takes {cost}, the best interval for one failure in \
         {mtbf} of training is √(2 × {cost} × {mtbf}) = {} by Young's formula. Checkpoints then take \
         {checkpoints} × {cost} = {written}, and each failure loses half an interval. That saves \
         {lost} − {written} − {} = {}.",
        format_duration(young_secs),
        format_duration(still_lost_secs),
        format_duration(saved_secs),
        lost = format_duration(lost_secs),
        cost = format_duration(ASSUMED_CHECKPOINT_SECS),
        mtbf = format_duration(mtbf_secs),
        written = format_duration(checkpoint_secs),
    );
    Some(Advice {
        interval_seconds: Some(Seconds(interval_secs)),
        interval_steps: is_numbered.then_some(interval_steps as u64),
        ..new_advice(AdviceKind::NoCheckpoints, title, arithmetic, saved_secs)
    })
}

//! Raises the alert `no_checkpoint`: the job's time limit will come before its last step, and all
//! of its work would then be lost.

use super::checkpoint_plan;
use super::clock::JobClock;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Alert, Caveat, FiringAlert, Job, Seconds};
use crate::util::text::format_duration;
use crate::util::time::Time;

/// If the log does not say when the first checkpoint is due, the job gets this share of its time
/// limit to write one, but at most this long. Otherwise every long job would alert as it begins.
const GRACE_SHARE: f64 = 0.25;
const MAX_GRACE_SECS: f64 = 2.0 * 3600.0;

/// Raises the alert on a job that has its time left, its caveats and its compacted history.
pub fn raise(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    let has_checkpoint = sums.checkpoints_begun > 0.0 || !job.restores.is_empty();
    if !has_checkpoint && let Some((since, evidence)) = find(job, account) {
        let since = clock.timestamp(since);
        job.raise(FiringAlert { alert: Alert::NoCheckpoint, since, evidence });
    }
}

/// Returns since when the alert's condition has held, and its evidence.
fn find(job: &Job, account: &Account<'_>) -> Option<(Time, String)> {
    let Seconds(needed_secs) = job.time_left?;
    let deadline = deadline(account)?;
    let allowed_secs = deadline - account.now;
    // A job that outlives its deadline has been given more time.
    if !(0.0..needed_secs).contains(&allowed_secs)
        || !checkpoint_plan::logs_checkpoints(account)
        || saves_when_stopped(account)
        || job.caveats.iter().any(hides_pace_or_checkpoints)
    {
        return None;
    }

    let step = job.current_step? as f64;
    let steps_left = job.total_steps? as f64 - step;
    let compacted_start = account.compacted.and_then(|compacted| compacted.attempt_start);
    let compacted_start = compacted_start.filter(|_| account.attempts.len() == 1);
    let start = compacted_start.unwrap_or(account.last_attempt().start);
    let interval_steps = match checkpoint_plan::interval_epochs(account) {
        Some(epochs) => Some((epochs * steps_per_epoch(job, account)?).round()),
        None => checkpoint_plan::interval_steps(account),
    };
    let (since, plan) = match interval_steps {
        Some(0.0) => (start, "its settings ask for none during training".to_owned()),
        Some(first) => {
            // If that step has passed, the job's checkpoints are not in its log after all.
            let last_step_in_time = step + steps_left * allowed_secs / needed_secs;
            if first <= last_step_in_time {
                return None;
            }
            (start, format!("its settings put the first at step {first}"))
        }
        None => {
            let grace_secs = (GRACE_SHARE * (deadline - start)).min(MAX_GRACE_SECS);
            (start + grace_secs, "does not say when the first is due".to_owned())
        }
    };
    let evidence = format!(
        "The time limit ends the job in {}, but its remaining {steps_left} steps need about {}. Its \
         log shows no checkpoint, and {plan}. Unless it writes one in time, all of its work will be \
         lost. Have the limit raised, or restart the job with earlier checkpoints.",
        format_duration(allowed_secs),
        format_duration(needed_secs),
    );
    (since <= account.now).then_some((since, evidence))
}

/// Returns an epoch's length. An epoch that is printed as a fraction, as Trainer's is, gives it before
/// the first has ended.
fn steps_per_epoch(job: &Job, account: &Account<'_>) -> Option<f64> {
    let counted = account.tracks().next_back()?.epoch_length.map(|steps| steps as f64);
    let fraction = job.metrics.get("epoch").filter(|epoch| epoch.fract() > 0.0);
    counted.or_else(|| Some(job.current_step? as f64 / fraction?))
}

/// Returns the earliest limit that a scheduler reports. A printed one counts only if there is none,
/// since the scheduler knows of later changes.
fn deadline(account: &Account<'_>) -> Option<Time> {
    let attempt = account.last_attempt().attempt;
    let of_pods = attempt.pods().filter_map(|pod| pod.deadline);
    let of_batch_job = attempt.scheduled().and_then(|batch| batch.deadline);
    let of_sources = of_pods.chain(of_batch_job).map(|at| at as f64);
    let reported = of_sources.chain(account.workload.scheduler.deadline).reduce(f64::min);
    let is_batch_job = attempt.scheduled().is_some();
    reported.or_else(|| checkpoint_plan::printed_deadline(account).filter(|_| !is_batch_job))
}

fn saves_when_stopped(account: &Account<'_>) -> bool {
    let batch = account.last_attempt().attempt.scheduled();
    checkpoint_plan::checkpoints_on_exit(account) || batch.is_some_and(|batch| batch.is_signalled)
}

fn hides_pace_or_checkpoints(caveat: &Caveat) -> bool {
    super::advice::may_hide_lines(caveat)
        || matches!(caveat, Caveat::FewStepLines | Caveat::EarlierAttemptsMissing)
}

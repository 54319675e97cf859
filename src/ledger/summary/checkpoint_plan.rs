//! What a job's start-up lines say about its checkpoints and its time limit.
//!
//! The fragment `checkpoint-plan` captures these values, and any profile or script may too.

use super::values::START_TOLERANCE_SECS;
use crate::ledger::timeline::account::Account;
use crate::model::digest::ValueReading;
use crate::util::time::Time;

/// The values that this file reads. They are settings, so they are not among a job's metrics.
pub const VALUE_NAMES: [&str; 5] =
    [LOGS_CHECKPOINTS, INTERVAL_STEPS, INTERVAL_EPOCHS, CHECKPOINTS_ON_EXIT, TIME_LIMIT];
const LOGS_CHECKPOINTS: &str = "logs_checkpoints";
const INTERVAL_STEPS: &str = "checkpoint_interval_steps";
const INTERVAL_EPOCHS: &str = "checkpoint_interval_epochs";
const CHECKPOINTS_ON_EXIT: &str = "checkpoints_on_exit";
const TIME_LIMIT: &str = "time_limit_seconds";

/// Whether a checkpoint would have left a line, so that the lack of one proves something. Many
/// frameworks log checkpoints only on one rank, or at some log levels.
pub fn logs_checkpoints(account: &Account<'_>) -> bool {
    latest(account, LOGS_CHECKPOINTS).is_some_and(|value| value > 0.0)
}

/// Returns the steps between two checkpoints, which is 0 if the job writes none while it trains.
pub fn interval_steps(account: &Account<'_>) -> Option<f64> {
    latest(account, INTERVAL_STEPS).filter(|steps| *steps >= 0.0)
}

/// Returns the epochs between two checkpoints, if the job's settings count them in those.
pub fn interval_epochs(account: &Account<'_>) -> Option<f64> {
    latest(account, INTERVAL_EPOCHS).filter(|epochs| *epochs > 0.0)
}

/// Whether the job writes a checkpoint when it is told to stop, or stops by itself to write one.
pub fn checkpoints_on_exit(account: &Account<'_>) -> bool {
    latest(account, CHECKPOINTS_ON_EXIT).is_some_and(|value| value > 0.0)
}

/// Returns when the time limit that the log prints runs out. It is counted from that line, which
/// can only be later than the true start.
pub fn printed_deadline(account: &Account<'_>) -> Option<Time> {
    reading(account, TIME_LIMIT).map(|limit| limit.at + limit.value)
}

fn latest(account: &Account<'_>, name: &str) -> Option<f64> {
    let compacted = || account.compacted?.job.metrics.get(name).copied();
    let value = reading(account, name).map(|reading| reading.value).or_else(compacted);
    value.filter(|value| value.is_finite())
}

fn reading(account: &Account<'_>, name: &str) -> Option<ValueReading> {
    let lifetime = account.lifetime();
    let period = lifetime.start() - START_TOLERANCE_SECS..=*lifetime.end();
    let profiles = account.sources().into_iter().flat_map(|events| events.profile_matches());
    profiles
        .filter_map(|profile| profile.values.get(name).copied())
        .filter(|reading| period.contains(&reading.at))
        .max_by(|a, b| a.at.total_cmp(&b.at))
}

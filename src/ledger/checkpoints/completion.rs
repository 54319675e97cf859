//! Decides whether an attempt got past a checkpoint that prints no done line (rule 5).

use super::pause::{Pause, PauseKind};
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::track::Track;
use crate::model::event::Reason;
use crate::util::time::Time;

/// Output shows that a checkpoint is over if it comes this many times later than the step line
/// after the previous checkpoint did, plus these seconds. Earlier output may be the write's own.
const MAX_WRITE_TIME_FACTOR: f64 = 3.0;
const WRITE_TIME_MARGIN_SECS: f64 = 10.0;
/// The same limit for an attempt's first checkpoint. Large models take minutes to write.
const MAX_FIRST_WRITE_SECS: f64 = 600.0;

/// Decides which of the checkpoints are complete. The pauses are in the order of their first lines.
/// `may_be_writing` says that the attempt is being followed live, and has not ended.
pub fn confirm(
    pauses: &mut [Pause],
    attempt: &Attempt<'_>,
    track: Option<&Track>,
    may_be_writing: bool,
) {
    let reason = attempt.cause.as_ref().map(|cause| cause.reason);
    // If the framework prints no steps, no later step can confirm a checkpoint. Each one is then
    // trusted, unless the attempt died of a failed write.
    let trusts_all = track.is_none()
        && attempt.events.iter().any(|line| line.profile().silent_steps)
        && reason != Some(Reason::Storage);
    let last_step = track.map(|track| track.last().step);
    let latest_step =
        pauses.iter().filter_map(|pause| pause.step).chain(last_step).reduce(f64::max);
    let last_evaluation = pauses.iter().rposition(|pause| pause.kind == PauseKind::Evaluation);
    let end_line_at = attempt.end_line_at();

    let ended_without_failure = !may_be_writing && reason.is_none();
    let has_finished = attempt.reached_total() || attempt.exited_cleanly();
    let total_steps = track.and_then(|track| track.total_steps).map(|total| total as f64);
    // A time-out or a signal may come long after a write has hung, so it shows no activity.
    let active_until = match &attempt.cause {
        None => attempt.end,
        Some(cause) if matches!(cause.reason, Reason::Exception | Reason::Oom | Reason::Nan) => {
            cause.at
        }
        Some(_) => f64::MIN,
    };

    let mut max_write_secs = MAX_FIRST_WRITE_SECS;
    let mut last_saved_step = None;
    for (index, pause) in pauses.iter_mut().enumerate().filter(|(_, pause)| pause.is_checkpoint()) {
        let is_final = has_finished || (total_steps.is_some() && pause.saved_step() >= total_steps);
        let last_line_at = pause.blocked_until.unwrap_or(pause.first_line_at);
        let later_activity = latest_step > pause.step
            || last_evaluation > Some(index)
            || active_until - last_line_at > max_write_secs
            || (is_final && ended_without_failure);
        // In an attempt with no step line, one that names no step may be the untrained model.
        let follows_training = pause.step.is_some() || track.is_some();
        let was_outlived = trusts_all
            || (follows_training && later_activity)
            || end_line_at.is_some_and(|end| pause.first_line_at <= end);
        // The final model is often written once more after the end of training.
        pause.is_copy |= last_saved_step.is_some() && pause.saved_step() == last_saved_step;
        pause.finish(last_step, was_outlived);
        if pause.is_complete {
            last_saved_step = pause.saved_step();
        }

        if let Some(next_at) = track.and_then(|track| next_step_line_at(track, pause)) {
            let write_secs = (next_at - pause.first_line_at).max(0.0);
            max_write_secs = MAX_WRITE_TIME_FACTOR * write_secs + WRITE_TIME_MARGIN_SECS;
        }
    }
}

/// Returns a time by which the step line after the pause had come.
fn next_step_line_at(track: &Track, pause: &Pause) -> Option<Time> {
    let step = pause.step?;
    let stretches = &track.stretches;
    let stretch = stretches.get(stretches.partition_point(|stretch| stretch.to.step <= step))?;
    Some(
        stretch
            .to
            .at
            .min(pause.first_line_at + stretch.duration().min(2.0 * stretch.interval_secs())),
    )
}

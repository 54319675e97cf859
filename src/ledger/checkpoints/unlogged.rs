//! Infers checkpoints that a framework writes without logging them, from delays that recur at a
//! fixed number of steps (rule 5).
//!
//! Hugging Face's Trainer logs no checkpoints at its default log level. With `save_steps=30`, its
//! progress bar just stands still for a while after steps 30, 60 and 90. An evaluation, a data
//! loader or a rollout can look the same, so the period alone proves no checkpoint.

use super::delay_period::{self, AttemptDelays, DelayPeriod};
use super::pause::Pause;
use crate::ledger::attempts::track::Track;
use crate::util::time::Time;

/// A final checkpoint is inferred if this share of the usual cost passed after the last step.
const MIN_FINAL_COST_SHARE: f64 = 0.5;
/// Bounds the memory for one attempt's inferred checkpoints.
const MAX_CHECKPOINTS_PER_ATTEMPT: u64 = 1 << 20;
/// A restored step that was inferred from a step line may be off by one reporting interval. It
/// still counts as on the period, if it is off by no more than this share of the period.
const MAX_RESTORE_MISS_SHARE: f64 = 0.1;
/// A delay after every few steps is part of training, as gradient accumulation or a tiny epoch is.
const MIN_PERIOD_STEPS: f64 = 10.0;

/// The pattern of a job's unlogged checkpoints: one after every multiple of a number of steps.
#[derive(Clone, Copy)]
pub struct UnloggedCheckpoints {
    period: DelayPeriod,
}

impl UnloggedCheckpoints {
    /// Returns the pattern, if the job has periodic delays and two of these three hold:
    ///
    /// - `saves_periodically`: its framework is known to write such checkpoints.
    /// - One of the steps that its restarts have restored lies on the period.
    /// - Nothing else explains the delays.
    pub fn find(
        attempts: &[AttemptDelays<'_>],
        saves_periodically: bool,
        mut restored_steps: impl Iterator<Item = f64>,
    ) -> Option<Self> {
        let period = DelayPeriod::find(attempts)?;
        if period.steps < MIN_PERIOD_STEPS && attempts.iter().all(|attempt| attempt.track.numbered)
        {
            return None;
        }
        let stride = attempts.iter().map(|attempt| attempt.track.stride).fold(1.0, f64::max);
        let max_miss = stride.min(MAX_RESTORE_MISS_SHARE * period.steps);
        let was_restored = restored_steps.any(|step| {
            let nearest = (step / period.steps).round().max(1.0) * period.steps;
            (step - nearest).abs() <= max_miss
        });
        let signs = [saves_periodically, was_restored, !has_other_explanation(attempts, period)];
        (signs.into_iter().filter(|holds| *holds).count() >= 2).then_some(Self { period })
    }

    /// Returns the checkpoints of one attempt. There is also one after the last step, if the
    /// `logged` pauses leave time for it before the end-of-training line.
    pub fn checkpoints(
        self,
        track: &Track,
        logged: &[Pause],
        end_line_at: Option<Time>,
    ) -> Vec<Pause> {
        // A step number that leaps is no sign of a million checkpoints, so there is at most one for
        // each step line.
        let mut checkpoints: Vec<Pause> = delay_period::multiples(track, self.period.steps)
            .take(track.step_lines.min(MAX_CHECKPOINTS_PER_ATTEMPT) as usize)
            .map(|step| Pause::unlogged_checkpoint(step, track, f64::MAX))
            .collect();

        let last = track.last();
        let logged_secs: f64 = logged
            .iter()
            .filter(|pause| pause.step >= Some(last.step))
            .map(|pause| pause.known_cost(last.at))
            .sum();
        if let Some(end) = end_line_at
            && end - last.at - logged_secs >= MIN_FINAL_COST_SHARE * self.period.delay_secs
        {
            checkpoints.push(Pause::unlogged_checkpoint(last.step, track, end));
        }
        checkpoints
    }
}

/// Whether the delays come with every epoch, when the data loader starts again, or each with an
/// evaluation, whose lines may not cover all of it.
fn has_other_explanation(attempts: &[AttemptDelays<'_>], period: DelayPeriod) -> bool {
    let is_every_epoch = attempts.iter().any(|AttemptDelays { track, .. }| {
        track
            .epoch_length
            .is_some_and(|length| (length as f64 - period.steps).abs() <= track.stride)
    });
    let is_with_evaluations = attempts.iter().all(|attempt| {
        let stretches = attempt.slow_intervals.iter().map(|slow| &slow.stretch);
        stretches
            .filter(|stretch| period.is_due_in(stretch))
            .all(|stretch| !attempt.pauses_in(stretch.from.step, stretch.to.step).is_empty())
    });
    is_every_epoch || is_with_evaluations
}

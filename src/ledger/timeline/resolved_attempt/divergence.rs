//! Decides which attempts trained a model that had diverged.
//!
//! A divergence lasts until the job goes back to a checkpoint from before it. It is called off if
//! the loss turns out to be finite again, even in a later attempt.

use super::ResolvedAttempt;
use crate::ledger::attempts::track::NonFiniteLoss;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::totals::divergence::Divergence;
use crate::util::time::Time;

/// This many step lines in a row must have a loss that is not finite. Mixed precision skips a step
/// or two whenever its loss scale overflows, and a log may happen to end there.
const MIN_NON_FINITE_LINES: u64 = 3;

/// Sets `divergence` on the last of `attempts`, whose track and restore must be known. `at_cut` is
/// the divergence that the first attempt had when its beginning was compacted.
pub fn resolve_last(attempts: &mut [ResolvedAttempt<'_>], at_cut: Option<Divergence>) {
    let Some((attempt, earlier)) = attempts.split_last_mut() else { return };
    let loss = attempt.track.as_ref().map(|track| track.loss).unwrap_or_default();
    let inherited = match earlier.last() {
        Some(previous) => previous.divergence.filter(|divergence| {
            attempt.restored.as_ref().is_none_or(|restored| restored.step > divergence.healthy_step)
        }),
        None => at_cut,
    };
    if inherited.is_some() && !loss.was_healthy {
        // If the steps count from 0 again, all of them come after the divergence.
        let counts_anew = attempt.restored.as_ref().is_some_and(|restored| restored.counts_anew);
        let from_start = Divergence { healthy_step: 0.0, shown_step: 1.0 };
        attempt.divergence = if counts_anew { Some(from_start) } else { inherited };
        return;
    }
    if inherited.is_some() {
        // The restored model was healthy after all.
        let affected = earlier.iter_mut().rev().take_while(|other| other.divergence == inherited);
        affected.for_each(|other| other.divergence = None);
    }
    let lasting = loss.non_finite.filter(|non_finite| non_finite.lines >= MIN_NON_FINITE_LINES);
    attempt.divergence = lasting.map(|NonFiniteLoss { healthy_step, shown_step, .. }| Divergence {
        healthy_step,
        shown_step,
    });
}

impl ResolvedAttempt<'_> {
    /// Whether one of the attempt's checkpoints may hold a model that had diverged.
    pub fn is_after_divergence(&self, pause: &Pause) -> bool {
        self.divergence.is_some_and(|divergence| pause.saved_step() > Some(divergence.healthy_step))
    }

    /// Returns when the attempt's work on a diverged model began, if it did any.
    pub fn diverged_at(&self) -> Option<Time> {
        let kept_step = self.divergence?.kept_step();
        let segment = self.timeline.segments.iter().find(|segment| segment.steps.1 > kept_step)?;
        let (from_step, to_step) = segment.steps;
        let kept_share = if from_step < kept_step {
            (kept_step - from_step) / (to_step - from_step)
        } else {
            0.0
        };
        Some(segment.start + kept_share * segment.length())
    }
}

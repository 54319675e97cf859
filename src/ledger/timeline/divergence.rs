//! Decides which attempts trained a model that had diverged, and turns those steps into lost work.
//!
//! A divergence lasts until the job goes back to a checkpoint from before it. It is called off if
//! the loss turns out to be finite again, even in a later attempt.

use super::resolved_attempt::ResolvedAttempt;
use super::rollback::JoinedTimeline;
use crate::ledger::attempts::loss::NonFiniteLoss;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::totals::compacted::CompactedJob;
use crate::ledger::totals::divergence::Divergence;
use crate::model::snapshot::{Category, Segment};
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

/// Turns the diverged steps that no rollback has discarded into lost work, and returns their
/// seconds, including those in the compacted history.
pub fn discard_steps(
    joined: &mut JoinedTimeline,
    attempts: &[ResolvedAttempt<'_>],
    compacted: Option<&CompactedJob>,
) -> f64 {
    if attempts.iter().all(|attempt| attempt.divergence.is_none()) {
        return 0.0;
    }
    let diverged_at: Vec<Option<Time>> =
        attempts.iter().map(ResolvedAttempt::diverged_at).collect();
    let mut lost_secs = 0.0;
    for segment in std::mem::take(&mut joined.segments) {
        let from = diverged_at.get(segment.attempt).copied().flatten().unwrap_or(f64::MAX);
        if segment.category != Category::Productive || segment.end <= from {
            joined.segments.push(segment);
            continue;
        }
        let mut lost = Segment { category: Category::LostWork, ..segment };
        if let Some(divergence) = attempts[segment.attempt].divergence
            && segment.start < from
        {
            let step = divergence.kept_step();
            joined.segments.push(Segment { end: from, steps: (segment.steps.0, step), ..segment });
            lost = Segment { start: from, steps: (step, segment.steps.1), ..lost };
        }
        lost_secs += lost.length();
        joined.segments.push(lost);
    }

    if let Some((compacted, divergence)) = compacted.zip(attempts[0].divergence) {
        let discarded = compacted.work_between(divergence.kept_step(), joined.step_at_cut);
        let newly_lost = (discarded - joined.lost_before_cut).max(0.0);
        joined.lost_before_cut += newly_lost;
        lost_secs += newly_lost;
    }
    lost_secs
}

//! Turns the steps that trained a model after it had diverged into lost work.

use super::resolved_attempt::ResolvedAttempt;
use super::rollback::JoinedTimeline;
use crate::ledger::totals::compacted::CompactedJob;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// Turns the diverged steps that no rollback has discarded into lost work, and returns their
/// seconds, including those in the compacted history.
pub fn discard(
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

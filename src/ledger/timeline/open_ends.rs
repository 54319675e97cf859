//! Finds the cost of the pauses whose end is not logged, from the delay that they caused (rule 5).

use std::ops::Range;

use super::attempt_timeline::{AttemptTimeline, TimelineInputs};
use super::evidence::CostRule;
use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;

/// A pause whose end is not logged may cost up to this many times the typical one, plus the stall
/// threshold. A longer delay is a typical pause and a stall.
const MAX_TYPICAL_COST_FACTOR: f64 = 1.5;

/// Returns the most seconds that a pause with no logged end is believed to have cost.
pub fn max_plausible_cost(typical_cost: f64, stall_threshold: f64) -> f64 {
    MAX_TYPICAL_COST_FACTOR * typical_cost + stall_threshold
}

/// The pauses of a stretch, with what is needed to find the ends that their lines leave open.
pub struct OpenEnds<'a> {
    pub stretch: &'a Stretch,
    pub indexes: Range<usize>,
    pub step_time: f64,
    pub stall_threshold: f64,
}

impl TimelineInputs<'_> {
    /// Shares the excess among the pauses whose end is not logged, as far as that is plausible for
    /// each. Returns the seconds that remain.
    pub fn share_excess(
        &self,
        timeline: &mut AttemptTimeline,
        mut excess: f64,
        open: &OpenEnds<'_>,
        costs: &mut [f64],
    ) -> f64 {
        let first = open.indexes.start;
        let pauses = &self.pauses[open.indexes.clone()];
        let next_began = |index: usize| {
            let pause = &pauses[index];
            let next = pauses.get(index + 1).filter(|next| next.step == pause.step)?;
            // A duration with no timestamp is placed right after the step line. That is no sign
            // that an evaluation before it took no time.
            next.began().filter(|began| {
                pause.is_checkpoint() || *began > open.stretch.from.at + TIE_BREAK_SECS
            })
        };
        // Pauses that end where the next one begins take their time first. Checkpoints come next,
        // so that evaluations get all that remains.
        let mut order: Vec<usize> =
            (0..pauses.len()).filter(|index| pauses[*index].has_open_end()).collect();
        order.sort_by_key(|index| (next_began(*index).is_none(), !pauses[*index].is_checkpoint()));
        let unbounded = &order[order.partition_point(|index| next_began(*index).is_some())..];
        let is_shared = (unbounded.first().zip(unbounded.last()))
            .is_some_and(|(first, last)| pauses[*first].kind != pauses[*last].kind);

        for (done, &index) in order.iter().enumerate() {
            let (pause, known) = (&pauses[index], costs[index]);
            let typical = self.typical_costs.get(pause.kind);
            let (share, mut rule) = match next_began(index) {
                Some(end) => {
                    let began = pause.start.unwrap_or(open.stretch.from.at);
                    (end - began - known, Some(CostRule::UntilNextLine))
                }
                None if is_shared && pause.is_checkpoint() => {
                    (typical.unwrap_or(0.0) - known, Some(CostRule::SharedDelay))
                }
                None => {
                    let share = excess / (order.len() - done) as f64;
                    let share = self.within_its_time(pause, known + share, open) - known;
                    (share, is_shared.then_some(CostRule::SharedDelay))
                }
            };
            let mut extra = share.min(excess).max(0.0);
            if let Some(typical) = typical
                && known + extra > max_plausible_cost(typical, open.stall_threshold)
                && !self.is_long_evaluation(pause, open.stretch)
            {
                extra = (typical - known).max(0.0);
                rule = Some(CostRule::UsualCost);
            }
            if let Some(rule) = rule.filter(|_| !pause.is_inferred()) {
                timeline.cost_rules[first + index] = rule;
            }
            costs[index] += extra;
            excess -= extra;
        }
        excess
    }

    /// Limits a pause's cost to the time from its start line to the steps after it. A progress
    /// bar's clock may be offset from that of the start line, so it sets no limit.
    fn within_its_time(&self, pause: &Pause, cost: f64, open: &OpenEnds<'_>) -> f64 {
        let Some((start, track)) = pause.start.zip(self.track) else { return cost };
        let to = open.stretch.to;
        let steps_after = match pause.step {
            Some(step) if pause.follows_known_step(track) => to.step - step,
            _ => 0.0,
        };
        let limit = to.at - start - steps_after * open.step_time;
        if track.bar_appeared.is_none() && cost > limit + open.stall_threshold {
            limit
        } else {
            cost
        }
    }

    /// Whether the pause is an evaluation that is routinely longer than most, as a full benchmark
    /// after every tenth validation is.
    fn is_long_evaluation(&self, pause: &Pause, stretch: &Stretch) -> bool {
        !pause.is_checkpoint() && self.recurring.is_routine(self.attempt_index, stretch)
    }
}

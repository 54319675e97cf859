//! Explains a stretch's excess, the time that it took beyond its steps at the usual pace, as
//! pauses, a stall or chance (rules 5 and 6).

use super::attempt_timeline::{AttemptTimeline, Leftover, TimelineInputs};
use super::step_baseline::{NOISE_DEVIATIONS, StepBaseline, StretchTiming};
use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::pause::{Pause, PauseKind};
use crate::ledger::checkpoints::unlogged::SlowInterval;
use crate::model::snapshot::Category;

/// A digest keeps an interval in a steady stretch if it is off by up to this many ticks of the
/// clock, plus the larger of these shares of a step and of an interval. They mirror the tolerance
/// in `model::digest::steps`.
const STEADY_TOLERANCE_TICKS: f64 = 2.0;
const STEADY_TOLERANCE_STEP_SHARE: f64 = 0.05;
const STEADY_TOLERANCE_INTERVAL_SHARE: f64 = 0.002;
/// Pauses may claim this share of a step more than the excess and its noise, before they are taken
/// to have run beside the steps. It matters where steps are so even that the noise is 0.
const OVERCLAIM_MARGIN_STEP_SHARE: f64 = 0.05;
/// If a stretch is shorter than its steps should take by more than this share of its duration, the
/// baseline does not apply to it, and says nothing about its pauses.
const MAX_DEFICIT_SHARE: f64 = 0.1;
/// A pause whose end is not logged may cost up to this many times the typical one, plus the stall
/// threshold. A longer delay is a typical pause and a stall.
const MAX_TYPICAL_COST_FACTOR: f64 = 1.5;
/// A checkpoint in the background may slow an interval by this share of its typical cost, plus the
/// stall threshold.
const MAX_BACKGROUND_DELAY_SHARE: f64 = 0.5;
/// An interval counts as slow, and so as a possible unlogged checkpoint, if its unexplained time
/// exceeds the noise, these seconds and this share of a step. Lower limits would find quicker
/// checkpoints, but also more patterns that are chance.
const MIN_SLOW_SECS: f64 = 0.5;
const MIN_SLOW_STEP_SHARE: f64 = 0.2;

/// Returns the most seconds that a pause with no logged end is believed to have cost.
pub fn max_plausible_cost(typical_cost: f64, stall_threshold: f64) -> f64 {
    MAX_TYPICAL_COST_FACTOR * typical_cost + stall_threshold
}

impl TimelineInputs<'_> {
    /// Lays out a regular, undisturbed stretch. None of its intervals stood out, so no pause in it
    /// can have blocked for longer than the variation between them.
    pub fn lay_out_steady(&self, timeline: &mut AttemptTimeline, stretch: &Stretch) {
        let pauses = self.pauses_in(stretch.from.step, stretch.to.step);
        let max_cost = NOISE_DEVIATIONS * stretch.spread
            + STEADY_TOLERANCE_TICKS * self.resolution()
            + (STEADY_TOLERANCE_STEP_SHARE * stretch.step_secs())
                .max(STEADY_TOLERANCE_INTERVAL_SHARE * stretch.interval_secs());
        let mut costs = self.known_costs(stretch, pauses.clone(), stretch.step_secs());
        for (cost, pause) in costs.iter_mut().zip(&self.pauses[pauses.clone()]) {
            let estimate =
                if pause.is_measured() { None } else { self.typical_costs.get(pause.kind) };
            *cost = cost.max(estimate.unwrap_or(0.0)).min(max_cost);
        }
        timeline.undisturbed.seconds += stretch.duration() - costs.iter().sum::<f64>();
        timeline.undisturbed.steps += stretch.steps();
        self.lay_out_stretch(timeline, stretch, pauses, &costs, Leftover::NONE);
    }

    /// Lays out any other stretch. Its excess goes first to its pauses and to excused periods. What
    /// remains is warm-up, the cost of a background checkpoint, a stall, or chance.
    pub fn lay_out_irregular(
        &self,
        timeline: &mut AttemptTimeline,
        timing: &StretchTiming,
        baseline: Option<StepBaseline>,
    ) {
        let stretch = &timing.stretch;
        let baseline = baseline.unwrap_or(StepBaseline::assumed(stretch.step_secs()));
        let tolerance = Tolerance::new(&baseline, stretch, self.resolution());
        let pause_indexes = self.pauses_in(stretch.from.step, stretch.to.step);
        let pauses = &self.pauses[pause_indexes.clone()];
        let step_time = if stretch.is_regular() { stretch.step_secs() } else { baseline.step_time };
        let mut costs = self.known_costs(stretch, pause_indexes.clone(), step_time);

        // A pause that took longer than it delayed the steps must have run beside them.
        let excess = stretch.duration() - stretch.steps() * baseline.step_time;
        let claimed: f64 = costs.iter().sum();
        let margin = OVERCLAIM_MARGIN_STEP_SHARE * baseline.step_time;
        let baseline_applies = excess > -tolerance.noise - MAX_DEFICIT_SHARE * stretch.duration();
        if claimed > excess.max(0.0) + tolerance.noise + margin && baseline_applies {
            reduce_costs(claimed - excess.max(0.0), pauses, &mut costs);
        }

        let unclaimed = (excess - costs.iter().sum::<f64>()).max(0.0);
        let after_pauses = self.share_excess(unclaimed, pauses, &mut costs, tolerance.stall);
        let excused = if self.has_uneven_steps {
            after_pauses
        } else {
            self.excused_secs(stretch.from.at, stretch.to.at)
        };
        let unexplained = (after_pauses - excused).max(0.0);
        let leftover = self.attribute_unexplained(timeline, stretch, unexplained, &tolerance);

        let min_slow =
            tolerance.noise.max(MIN_SLOW_SECS).max(MIN_SLOW_STEP_SHARE * baseline.step_time);
        if !stretch.is_regular() && unexplained > min_slow {
            timeline
                .slow_intervals
                .push(SlowInterval { stretch: *stretch, excess_secs: unexplained });
        } else if !timing.is_disturbed {
            timeline.undisturbed.seconds += stretch.duration();
            timeline.undisturbed.steps += stretch.steps();
        }
        self.lay_out_stretch(timeline, stretch, pause_indexes, &costs, leftover);
    }

    /// Shares the excess equally among the pauses whose end is not logged, as far as that is
    /// plausible for each. Returns the seconds that remain.
    fn share_excess(
        &self,
        mut excess: f64,
        pauses: &[Pause],
        costs: &mut [f64],
        stall_threshold: f64,
    ) -> f64 {
        let mut unmeasured_left = pauses.iter().filter(|pause| !pause.is_measured()).count();
        for (pause, cost) in pauses.iter().zip(costs).filter(|(pause, _)| !pause.is_measured()) {
            let share = excess / unmeasured_left as f64;
            let extra = match self.typical_costs.get(pause.kind) {
                Some(typical) if *cost + share > max_plausible_cost(typical, stall_threshold) => {
                    (typical - *cost).max(0.0)
                }
                _ => share,
            };
            *cost += extra;
            excess -= extra;
            unmeasured_left -= 1;
        }
        excess
    }

    /// Chooses the category of the seconds that no pause in the stretch explains. If a background
    /// checkpoint caused them, they are also added to its cost.
    fn attribute_unexplained(
        &self,
        timeline: &mut AttemptTimeline,
        stretch: &Stretch,
        seconds: f64,
        tolerance: &Tolerance,
    ) -> Leftover {
        if self.is_warmup(stretch) {
            return Leftover { category: self.opening_category(), seconds };
        }
        let background_delay = self
            .typical_costs
            .checkpoint
            .map_or(0.0, |typical| MAX_BACKGROUND_DELAY_SHARE * typical);
        let may_be_background =
            stretch.is_regular() || seconds <= tolerance.stall + background_delay;
        if may_be_background && let Some(index) = self.background_checkpoint(stretch) {
            if seconds > tolerance.deviation {
                timeline.pause_costs[index] += seconds;
                return Leftover { category: Category::Checkpoint, seconds };
            }
        } else if seconds > tolerance.stall && !stretch.is_regular() {
            return Leftover { category: Category::Stall, seconds };
        }
        Leftover::NONE
    }
}

/// The seconds by which a whole stretch may miss the baseline. Chance errors partly cancel, so each
/// figure grows with the square root of the number of intervals.
struct Tolerance {
    /// The typical miss.
    deviation: f64,
    /// The largest miss that can be chance.
    noise: f64,
    /// A larger excess is a stall.
    stall: f64,
}

impl Tolerance {
    fn new(baseline: &StepBaseline, stretch: &Stretch, resolution: f64) -> Self {
        let stride = stretch.steps() / stretch.intervals;
        let growth = stretch.intervals.sqrt();
        Self {
            deviation: baseline.deviation * growth,
            noise: baseline.noise(stride, resolution) * growth,
            stall: baseline.stall_threshold(stride, resolution) * growth,
        }
    }
}

/// Takes `surplus` seconds off the costs. Checkpoints give first, since only they can run beside
/// steps.
fn reduce_costs(mut surplus: f64, pauses: &[Pause], costs: &mut [f64]) {
    for kind in PauseKind::ALL {
        for (cost, _) in costs.iter_mut().zip(pauses).filter(|(_, pause)| pause.kind == kind) {
            let claimed = *cost;
            *cost = (claimed - surplus).max(0.0);
            surplus = (surplus - claimed).max(0.0);
        }
    }
}

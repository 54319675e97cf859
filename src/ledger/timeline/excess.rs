//! Explains a stretch's excess, the time that it took beyond its steps at the usual pace, as
//! pauses, a stall or chance (rules 5 and 6).

use super::attempt_timeline::{AttemptTimeline, Leftover, TimelineInputs};
use super::open_ends::OpenEnds;
use super::step_baseline::{NOISE_DEVIATIONS, StepBaseline, StretchTiming};
use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::delay_period::SlowInterval;
use crate::ledger::checkpoints::pause::{Pause, PauseKind};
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
/// A checkpoint in the background may slow an interval by this share of its typical cost, plus the
/// stall threshold.
const MAX_BACKGROUND_DELAY_SHARE: f64 = 0.5;
/// An interval counts as slow, and so as a possible unlogged checkpoint, if its unexplained time
/// exceeds the noise, these seconds and this share of a step. Lower limits would find quicker
/// checkpoints, but also more patterns that are chance.
const MIN_SLOW_SECS: f64 = 0.5;
const MIN_SLOW_STEP_SHARE: f64 = 0.2;
/// Fewer intervals than this do not show how much a job's steps vary. A delay is then a stall only
/// if it is longer than the following number of reporting intervals.
const MIN_INTERVALS_FOR_VARIATION: f64 = 6.0;
const UNKNOWN_VARIATION_INTERVALS: f64 = 2.0;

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
                if pause.has_open_end() { self.typical_costs.get(pause.kind) } else { None };
            *cost = cost.max(estimate.unwrap_or(0.0)).min(max_cost);
        }
        timeline.undisturbed.seconds += stretch.duration() - costs.iter().sum::<f64>();
        timeline.undisturbed.steps += stretch.steps();
        self.lay_out_stretch(timeline, stretch, pauses, &costs, Leftover::NONE);
    }

    /// Lays out any other stretch. Its excess goes first to its pauses, to excused periods and to
    /// routine delays. What remains is warm-up, the cost of a background checkpoint, a stall, or
    /// chance.
    pub fn lay_out_irregular(
        &self,
        timeline: &mut AttemptTimeline,
        timing: &StretchTiming,
        baseline: Option<StepBaseline>,
    ) {
        let stretch = &timing.stretch;
        let baseline = baseline.unwrap_or(StepBaseline::assumed(stretch.step_secs()));
        let tolerance = Tolerance::new(&baseline, stretch, self);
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
        // A pause is not charged for a rollout or another periodic delay that falls on its step.
        let periodic = if self.recurring.is_routine(self.attempt_index, stretch) {
            0.0
        } else {
            self.recurring.periodic_secs(stretch).unwrap_or(0.0).min(unclaimed)
        };
        let open = OpenEnds {
            stretch,
            indexes: pause_indexes.clone(),
            step_time,
            stall_threshold: tolerance.stall,
        };
        let after_pauses =
            periodic + self.share_excess(timeline, unclaimed - periodic, &open, &mut costs);
        let excused = if self.has_uneven_steps || !self.shows_delays {
            after_pauses
        } else {
            self.excused_secs(stretch.from.at, stretch.to.at)
        };
        let unexplained = (after_pauses - excused).max(0.0);

        let routine = self.recurring.in_stretch(self.attempt_index, stretch);
        let routine_secs = routine.map_or(0.0, |routine| routine.seconds.min(unexplained));
        let mut leftover =
            self.attribute_unexplained(timeline, stretch, unexplained - routine_secs, &tolerance);
        if let Some(waits) = &self.data_waits
            && leftover.category == Category::Stall
            && leftover.seconds - waits.ordinary_delay_secs(stretch, baseline.step_time)
                <= tolerance.stall
        {
            leftover = Leftover::NONE;
        }
        if routine.is_some_and(|routine| routine.is_pause) && !self.is_warmup(stretch) {
            // No step ran between the last one and a pause's start line. What a job routinely does
            // there is an evaluation that has no lines, or the preparation of one that has.
            let waited = wait_before_pause(stretch, pauses, step_time).min(routine_secs);
            let mut as_work = routine_secs;
            if pauses.first().is_some_and(|pause| !pause.is_checkpoint()) {
                costs[0] += waited;
                as_work -= waited;
            } else if waited > tolerance.stall && leftover.seconds == 0.0 {
                leftover = Leftover { category: Category::Evaluation, seconds: waited };
                as_work -= waited;
            }
            timeline.unexplained_pause_secs += as_work;
        }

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
        } else if seconds > tolerance.stall.max(tolerance.unknown_variation)
            && !stretch.is_regular()
        {
            // Compilation and tuning may slow the steps that directly follow the first.
            let follows_first_step = stretch.from.step <= self.base_step + 1.0;
            let category =
                if follows_first_step { self.opening_category() } else { Category::Stall };
            return Leftover { category, seconds };
        }
        Leftover::NONE
    }
}

/// Returns the seconds from the end of its step to the start of a stretch's first pause, or 0 if
/// its lines do not show when it began.
fn wait_before_pause(stretch: &Stretch, pauses: &[Pause], step_time: f64) -> f64 {
    let wait = |pause: &Pause| {
        let step_end = stretch.from.at + (pause.step? - stretch.from.step) * step_time;
        Some(pause.began()? - step_end)
    };
    pauses.first().and_then(wait).unwrap_or(0.0).max(0.0)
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
    /// The variation that a job may have if too few intervals show it. Otherwise 0.
    unknown_variation: f64,
}

impl Tolerance {
    fn new(baseline: &StepBaseline, stretch: &Stretch, inputs: &TimelineInputs<'_>) -> Self {
        let resolution = inputs.resolution();
        let stride = stretch.steps() / stretch.intervals;
        let growth = stretch.intervals.sqrt();
        let usual_stride = inputs.track.map_or(stride, |track| track.stride.max(stride));
        Self {
            deviation: baseline.deviation * growth,
            noise: baseline.noise(stride, resolution) * growth,
            stall: baseline.stall_threshold(stride, resolution) * growth,
            unknown_variation: if baseline.intervals < MIN_INTERVALS_FOR_VARIATION {
                UNKNOWN_VARIATION_INTERVALS * usual_stride * baseline.step_time
            } else {
                0.0
            },
        }
    }
}

/// Takes `surplus` seconds off the costs. Checkpoints give first, since only they can run beside
/// steps. A printed duration stands, and shows that the steps were quicker than usual.
fn reduce_costs(mut surplus: f64, pauses: &[Pause], costs: &mut [f64]) {
    for kind in PauseKind::ALL {
        let can_give = |pause: &Pause| {
            pause.kind == kind && !(pause.is_measured() && pause.duration.is_some())
        };
        for (cost, _) in costs.iter_mut().zip(pauses).filter(|(_, pause)| can_give(pause)) {
            let claimed = *cost;
            *cost = (claimed - surplus).max(0.0);
            surplus = (surplus - claimed).max(0.0);
        }
    }
}

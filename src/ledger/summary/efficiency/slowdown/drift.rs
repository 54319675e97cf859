//! Finds the pace from which a gradual slowdown set out.
//!
//! The first steps of a drift are too little slower to stand out, so they count among the job's
//! normal steps and raise their mean. The drift's own slope shows by how much.

use std::ops::Range;

use super::blocks::Block;
use crate::ledger::totals::pace_history::StepRun;

/// The slope is taken from this share of a slowdown's work, at its mild end. A drift may level off.
const SLOPE_SHARE: f64 = 0.75;
/// The normal steps began with a level pace only if their mean shows that by this many standard errors.
const LEVEL_STANDARD_ERRORS: f64 = 2.0;
/// On a straight line, the foot lies twice as far below the mean as the nearer half lies above it.
/// This leaves room for chance.
const MAX_FALL_PER_RISE: f64 = 4.0;
/// A digest places each step to within one step and one tick. A drift that stays within that can save
/// this many times as long, if all its steps are priced at its foot.
const HIDDEN_SECS_PER_PLACEMENT_ERROR: f64 = 4.0;
/// Paces that differ by less than this share are equal.
const ROUNDING_SHARE: f64 = 1e-9;

/// The steps of a job that are not slow.
pub struct NormalSteps {
    pub sum: StepRun,
    /// The standard error of their pace, as a share of it.
    pub standard_error: f64,
    /// One tick of their clock, in seconds.
    pub resolution: f64,
}

impl NormalSteps {
    /// Returns the pace at the foot of a slowdown, if that begins or ends gradually.
    pub fn pace_at_foot(
        &self,
        blocks: &[Block],
        Range { start, end }: Range<usize>,
    ) -> Option<f64> {
        let runs = |range: Range<usize>| blocks[range].iter().map(|block| &block.run);
        let before = self.foot(runs(start..end).collect(), runs(0..start).rev().collect());
        let after = self.foot(runs(start..end).rev().collect(), runs(end..blocks.len()).collect());
        before.into_iter().chain(after).reduce(f64::min)
    }

    /// `slow` and `beside` lead away from one edge of the slowdown, in opposite directions.
    fn foot(&self, slow: Vec<&StepRun>, beside: Vec<&StepRun>) -> Option<f64> {
        let (mean_pace, work) = (self.sum.pace(), self.sum.work);
        let all_slow = StepRun::sum(slow.iter().copied())?;
        let (edge_pace, slope) =
            fit_line(first_work(&slow, SLOPE_SHARE * all_slow.work).collect())?;
        if slope <= 0.0 || edge_pace > mean_pace.midpoint(all_slow.pace()) {
            return None;
        }

        // The normal steps are taken to be level at first, and then to follow the line up to the
        // edge. Their mean then fixes the share of them that is level.
        let full_rise = slope * work;
        let level_squared = 1.0 - 2.0 * (edge_pace - mean_pace) / full_rise;
        let hidden_secs =
            HIDDEN_SECS_PER_PLACEMENT_ERROR * (self.sum.step_time() + self.resolution);
        let noise = LEVEL_STANDARD_ERRORS * self.standard_error * mean_pace;
        let by_chance = (2.0 * noise + hidden_secs / work) / full_rise;
        if level_squared < -1.0 - by_chance {
            // The line passes above all the normal steps.
            return None;
        }
        let level_share = if level_squared > by_chance { level_squared.sqrt() } else { 0.0 };
        let pace = mean_pace - (1.0 - level_share).powi(2) * full_rise / 2.0;

        // A jump that a drift follows has no foot, and the steps beside it show no rise.
        let rise = StepRun::sum(first_work(&beside, work / 2.0))?.pace() - mean_pace;
        let lowest = mean_pace - MAX_FALL_PER_RISE * rise - hidden_secs / work;
        Some(pace.max(lowest)).filter(|pace| *pace > mean_pace / 2.0)
    }
}

/// Returns the runs that begin within the first `work`.
fn first_work<'a>(runs: &[&'a StepRun], work: f64) -> impl Iterator<Item = &'a StepRun> {
    let mut work_so_far = 0.0;
    runs.iter().copied().take_while(move |run| {
        work_so_far += run.work;
        work_so_far - run.work < work
    })
}

/// Fits pace against work by least squares. Returns the pace at the start, and its rise for each unit
/// of work.
fn fit_line(runs: Vec<&StepRun>) -> Option<(f64, f64)> {
    let all = StepRun::sum(runs.iter().copied())?;
    let (mut work_before, mut covariance, mut variance) = (0.0, 0.0, 0.0);
    // The blocks of one stretch only seem to be level.
    let stretches = runs.chunk_by(|a, b| (a.pace() / b.pace() - 1.0).abs() < ROUNDING_SHARE);
    for run in stretches.filter_map(|blocks| StepRun::sum(blocks.iter().copied())) {
        let position = work_before + run.work / 2.0 - all.work / 2.0;
        covariance += position * run.seconds;
        variance += position * position * run.work;
        work_before += run.work;
    }
    let slope = covariance / variance;
    (variance > ROUNDING_SHARE * all.work.powi(3))
        .then(|| (all.pace() - slope * all.work / 2.0, slope))
}

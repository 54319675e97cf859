//! Finds a job's best sustained pace, and what its steps would have taken at that pace.

use std::collections::VecDeque;

use super::blocks::{Block, min_intervals, min_sparse_intervals};
use crate::ledger::totals::pace_history::{StepRun, Variation};

/// A pace is sustained once it has been held for this share of the job's steps and of their time,
/// within the limits below. Anything shorter may be skipped steps, or an epoch's small last batches.
const SUSTAINED_SHARE: f64 = 0.03;
const MIN_SUSTAINED_SECS: f64 = 5.0;
const MAX_SUSTAINED_SECS: f64 = 600.0;
const MAX_SUSTAINED_STEPS: f64 = 100.0;
/// A pace that is held for this share of the steps needs at most these seconds, and this share of the
/// time. A short job has no more time, and a severe slowdown takes up nearly all of it.
pub const LARGE_STEP_SHARE: f64 = 0.2;
const MAX_LARGE_SHARE_SECS: f64 = 60.0;
const MAX_LARGE_SHARE_TIME_SHARE: f64 = 0.1;
/// In either case it must be held for this many ticks of the clock.
const MIN_SUSTAINED_TICKS: f64 = 10.0;
/// Blocks are at the same pace if they differ by less than this share, or by this many standard
/// deviations.
const SAME_PACE_SHARE: f64 = 0.04;
const SAME_PACE_DEVIATIONS: f64 = 3.0;
/// This share of the steps at the best pace may be smaller than `BestPace::work_per_step`.
const SMALLER_STEPS_SHARE: f64 = 0.1;

/// The mean of a job's steps at their best.
#[derive(Clone, Copy)]
pub struct BestPace {
    /// Seconds for one unit of work.
    pub pace: f64,
    /// The size of the smallest steps that reached this pace.
    pub work_per_step: f64,
    pub data_wait_per_work: Option<f64>,
    /// How many reporting intervals the pace rests on.
    pub intervals: f64,
    /// Blocks with a lower pace than this are bursts, which say nothing about the job.
    pub burst_pace: f64,
}

impl BestPace {
    /// Returns the mean of the blocks at the lowest sustained pace, or `None` if none is sustained.
    pub fn find(blocks: &[Block], variation: Variation) -> Option<Self> {
        let lowest = lowest_sustained_pace(blocks, variation)?;
        let factor = 1.0 + SAME_PACE_SHARE.max(SAME_PACE_DEVIATIONS * variation.block_deviation);
        let alike = blocks.iter().filter(|block| block.usual_pace <= lowest * factor);
        Self::mean_of(alike, lowest / factor)
    }

    /// Returns the mean of the blocks that are no bursts.
    pub fn mean_of<'a>(blocks: impl Iterator<Item = &'a Block>, burst_pace: f64) -> Option<Self> {
        let mut runs: Vec<&StepRun> =
            blocks.filter(|block| block.usual_pace >= burst_pace).map(|block| &block.run).collect();
        let all = StepRun::sum(runs.iter().copied())?;
        runs.sort_by(|a, b| a.work_per_step().total_cmp(&b.work_per_step()));
        let mut smaller_steps = 0.0;
        let smallest = runs.iter().find(|run| {
            smaller_steps += run.steps;
            smaller_steps >= SMALLER_STEPS_SHARE * all.steps
        })?;
        all.pace().is_normal().then(|| Self {
            pace: all.pace(),
            work_per_step: smallest.work_per_step(),
            data_wait_per_work: all.data_wait.get().map(|wait| wait / all.work_per_step()),
            intervals: all.intervals,
            burst_pace,
        })
    }

    /// Returns how long the steps take at this pace. Smaller batches use a GPU less well, so smaller
    /// steps than those that reached it are allowed the same time.
    pub fn seconds_for(&self, run: &StepRun) -> f64 {
        self.pace * self.work_for(run)
    }

    /// Returns how long each of the steps waits for input at this pace.
    pub fn data_wait_for(&self, run: &StepRun) -> Option<f64> {
        Some(self.data_wait_per_work? * self.work_for(run) / run.steps)
    }

    fn work_for(&self, run: &StepRun) -> f64 {
        run.work.max(run.steps * self.work_per_step)
    }

    /// Returns the share of their time at this pace by which the steps exceeded it.
    pub fn excess_share(&self, run: &StepRun) -> f64 {
        run.seconds / self.seconds_for(run) - 1.0
    }

    /// Returns the productive time by which the runs exceeded this pace, less their added data wait.
    pub fn lost_secs<'a>(&self, runs: impl Iterator<Item = &'a StepRun>) -> f64 {
        let (mut excess_secs, mut added_wait_secs) = (0.0, 0.0);
        for run in runs {
            excess_secs += run.kept_share() * (run.seconds - self.seconds_for(run));
            let usual_wait_secs = self.data_wait_for(run).unwrap_or(0.0) * run.data_wait.count();
            added_wait_secs += run.kept_share() * (run.data_wait.sum() - usual_wait_secs);
        }
        (excess_secs - f64::max(added_wait_secs, 0.0)).max(0.0)
    }
}

/// Returns the lowest pace that no block exceeded for long enough.
fn lowest_sustained_pace(blocks: &[Block], variation: Variation) -> Option<f64> {
    let all = StepRun::sum(blocks.iter().map(|block| &block.run))?;
    let secs = (SUSTAINED_SHARE * all.seconds).clamp(MIN_SUSTAINED_SECS, MAX_SUSTAINED_SECS);
    let steps = (SUSTAINED_SHARE * all.steps).min(MAX_SUSTAINED_STEPS);
    let fewer_secs = secs.min(MAX_LARGE_SHARE_SECS).min(MAX_LARGE_SHARE_TIME_SHARE * all.seconds);
    let minimums = [
        [secs, steps, min_intervals(variation)],
        [fewer_secs, LARGE_STEP_SHARE * all.steps, min_sparse_intervals(&all, variation)],
    ];
    let paces = minimums.into_iter().flat_map(|[secs, steps, intervals]| {
        let secs = secs.max(MIN_SUSTAINED_TICKS * variation.resolution);
        highest_paces_of_windows(blocks, [secs, steps, intervals])
    });
    paces.filter(|pace| *pace > 0.0).reduce(f64::min)
}

/// Returns the highest usual pace in each shortest window of blocks that has these seconds, steps and
/// intervals.
fn highest_paces_of_windows(blocks: &[Block], minimums: [f64; 3]) -> impl Iterator<Item = f64> {
    let amounts = |block: &Block| [block.run.seconds, block.run.steps, block.run.intervals];
    let mut surpluses = minimums.map(|minimum| -minimum * (1.0 - 1e-9));
    let mut first = 0;
    // The indexes of the window's blocks that no later one exceeds, so the highest comes first.
    let mut highest: VecDeque<usize> = VecDeque::new();
    blocks.iter().enumerate().filter_map(move |(last, block)| {
        while highest.back().is_some_and(|index| blocks[*index].usual_pace <= block.usual_pace) {
            highest.pop_back();
        }
        highest.push_back(last);
        surpluses = std::array::from_fn(|index| surpluses[index] + amounts(block)[index]);
        let is_enough = |surpluses: [f64; 3]| surpluses.iter().all(|surplus| *surplus >= 0.0);
        while first < last {
            let left =
                std::array::from_fn(|index| surpluses[index] - amounts(&blocks[first])[index]);
            if !is_enough(left) {
                break;
            }
            if highest[0] == first {
                highest.pop_front();
            }
            (surpluses, first) = (left, first + 1);
        }
        is_enough(surpluses).then(|| blocks[highest[0]].usual_pace)
    })
}

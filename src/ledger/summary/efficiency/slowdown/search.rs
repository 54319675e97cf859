//! Finds the slowdowns among blocks of steps that can be compared with each other.
//!
//! The best pace and the slowdowns depend on each other. So a first search uses the pace of the
//! fastest blocks, and a second one the mean of all blocks that the first did not find slow.

use std::ops::Range;

use super::best_pace::{BestPace, LARGE_STEP_SHARE};
use super::blocks::{Block, MAX_BLOCKS_PER_STRETCH, min_intervals, min_sparse_intervals};
use super::drift::NormalSteps;
use crate::ledger::totals::pace_history::{StepRun, Variation};
use crate::util::statistics::median;

/// A slowdown reaches as far as steps take this share longer than the best pace, or a block's
/// standard deviation if that is more.
const EDGE_SHARE: f64 = 0.03;
/// It is over once the steps after it have made up this many blocks' worth of that share.
const RECOVERY_BLOCKS: f64 = 3.0;
/// A slowdown's steps take at least this share longer, and this many standard errors of its mean.
const MIN_EXCESS_SHARE: f64 = 0.05;
const MIN_STANDARD_ERRORS: f64 = 5.0;
/// Steps on a shared machine are often a quarter slower for half a minute. So beyond that least share,
/// a slowdown must cost these seconds, or make its steps longer by this share.
const ORDINARY_EXCESS_SECS: f64 = 10.0;
const ORDINARY_EXCESS_SHARE: f64 = 0.35;
/// In any case it costs these seconds or this share of all steps' time, plus this many ticks of the clock.
const MIN_EXCESS_SECS: f64 = 2.0;
const MIN_EXCESS_TIME_SHARE: f64 = 0.2;
const MIN_EXCESS_TICKS: f64 = 2.0;
/// Where the pace changes by this factor at once, one slowdown ends and another begins.
const SPLIT_FACTOR: f64 = 1.2;
/// A change is sudden if this share of it lies between neighbouring blocks. A digest stores a drift as
/// a staircase, whose steps are smaller.
const MIN_SUDDEN_SHARE: f64 = 0.85;
/// A slowdown is split at most this many times in turn, which keeps the search linear.
const MAX_SPLIT_DEPTH: usize = 4;
/// Slowdowns are the job's routine if at least this many, and most of them, follow the one before at
/// the same distance in steps, to within this share. Batches that are sorted by length look so.
const MIN_RECURRENCES: usize = 3;
const RECURRENCE_TOLERANCE_SHARE: f64 = 0.05;
/// The first steps of a drift are held so briefly that they may be this many times as fast as a burst.
const MAX_FOOT_FACTOR: f64 = 1.15;
/// Steps that are this many times as fast or as slow as the best pace are clearly at another.
const OTHER_PACE_FACTOR: f64 = 1.5;

pub struct Search<'a> {
    pub blocks: &'a [Block],
    pub variation: Variation,
}

impl Search<'_> {
    /// Returns the best pace, and each slowdown as a range of blocks, in order. It is `None` if the
    /// job has not sustained any pace, or if its steps show neither a slowdown nor that there was none.
    pub fn run(&self) -> Option<(BestPace, Vec<Range<usize>>)> {
        let fastest = BestPace::find(self.blocks, self.variation)?;
        let mut slow = self.slow_ranges(&fastest);
        let mut is_slow = vec![false; self.blocks.len()];
        slow.iter().for_each(|range| is_slow[range.clone()].fill(true));
        let others: Vec<&Block> = (self.blocks.iter().zip(is_slow))
            .filter(|(block, is_slow)| {
                !is_slow && block.usual_pace * MAX_FOOT_FACTOR >= fastest.burst_pace
            })
            // The first steps of a batch ramp-up are not slow, and yet are no sample of the pace.
            .filter(|(block, _)| {
                fastest.seconds_for(&block.run)
                    <= (1.0 + EDGE_SHARE) * fastest.pace * block.run.work
            })
            .map(|(block, _)| block)
            .collect();
        let mut best = BestPace::mean_of(others.iter().copied(), fastest.burst_pace)?;

        let lost_secs = |range: &&Range<usize>| self.excess_secs(&best, (*range).clone());
        let largest = slow.iter().max_by(|a, b| lost_secs(a).total_cmp(&lost_secs(b)));
        if let Some(largest) = largest {
            let normal = NormalSteps {
                sum: StepRun::sum(others.iter().map(|block| &block.run))?,
                standard_error: self.standard_error(best.intervals),
                resolution: self.variation.resolution,
            };
            let at_foot = normal.pace_at_foot(self.blocks, largest.clone());
            best.pace = at_foot.map_or(best.pace, |pace| pace.min(best.pace));
        }
        slow = self.slow_ranges(&best);
        let all = self.sum(0..self.blocks.len());
        slow.retain(|range| self.is_worth_listing(&best, range.clone(), all.seconds));
        let is_steady = || self.steps_at_other_paces(&best) < LARGE_STEP_SHARE * all.steps;
        (!slow.is_empty() || is_steady()).then_some((best, slow))
    }

    fn steps_at_other_paces(&self, best: &BestPace) -> f64 {
        let differs = |run: &&StepRun| {
            OTHER_PACE_FACTOR * run.pace() <= best.pace
                || run.seconds >= OTHER_PACE_FACTOR * best.seconds_for(run)
        };
        self.blocks.iter().map(|block| &block.run).filter(differs).map(|run| run.steps).sum()
    }

    /// Returns the sum of a range of blocks, which must not be empty.
    pub fn sum(&self, range: Range<usize>) -> StepRun {
        StepRun::sum(self.blocks[range].iter().map(|block| &block.run)).unwrap_or_default()
    }

    fn excess_secs(&self, best: &BestPace, range: Range<usize>) -> f64 {
        let runs = self.blocks[range].iter().map(|block| &block.run);
        runs.map(|run| run.seconds - best.seconds_for(run)).sum()
    }

    /// Returns the ranges that are slow neither by chance nor by routine.
    fn slow_ranges(&self, best: &BestPace) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for range in self.slower_by(best, EDGE_SHARE.max(self.variation.block_deviation)) {
            self.split_at_jumps(best, range, MAX_SPLIT_DEPTH, &mut ranges);
        }
        ranges.retain(|range| self.is_beyond_chance(best, range.clone()));
        self.without_routine(ranges)
    }

    /// Returns the ranges over which steps exceed the best pace by more than `share`, in order. Each
    /// ends where its running total of that surplus is highest.
    pub fn slower_by(&self, best: &BestPace, share: f64) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut open: Option<Range<usize>> = None;
        let (mut surplus_secs, mut shortfall_secs) = (0.0, 0.0);
        for (index, Block { run, .. }) in self.blocks.iter().enumerate() {
            let best_secs = best.seconds_for(run);
            shortfall_secs -= run.seconds - (1.0 + share) * best_secs;
            let block_secs = best_secs * self.variation.block_intervals / run.intervals;
            if shortfall_secs < 0.0 {
                surplus_secs -= std::mem::take(&mut shortfall_secs);
                open = Some(open.map_or(index, |open| open.start)..index + 1);
            } else if shortfall_secs >= surplus_secs.min(RECOVERY_BLOCKS * share * block_secs) {
                ranges.extend(open.take());
                (surplus_secs, shortfall_secs) = (0.0, 0.0);
            }
        }
        ranges.extend(open);
        ranges
    }

    /// Adds the parts of a range to `parts`, so that each is listed with the step at which it began.
    fn split_at_jumps(
        &self,
        best: &BestPace,
        range: Range<usize>,
        depth: usize,
        parts: &mut Vec<Range<usize>>,
    ) {
        match self.largest_jump(best, range.clone()).filter(|_| depth > 0) {
            Some(index) => {
                self.split_at_jumps(best, range.start..index, depth - 1, parts);
                self.split_at_jumps(best, index..range.end, depth - 1, parts);
            }
            None => parts.push(range),
        }
    }

    /// Returns the first block after the most significant sudden and lasting change of pace.
    fn largest_jump(&self, best: &BestPace, range: Range<usize>) -> Option<usize> {
        let all = self.sum(range.clone());
        let all_best_secs: f64 =
            self.blocks[range.clone()].iter().map(|block| best.seconds_for(&block.run)).sum();
        let min_jump = SPLIT_FACTOR.ln().max(MIN_STANDARD_ERRORS * self.variation.block_deviation);
        let (mut seconds, mut best_secs, mut intervals) = (0.0, 0.0, 0.0);
        let mut largest: Option<(usize, f64)> = None;
        for index in range.start + 1..range.end {
            let before = &self.blocks[index - 1];
            seconds += before.run.seconds;
            best_secs += best.seconds_for(&before.run);
            intervals += before.run.intervals;
            let later_factor = (all.seconds - seconds) / (all_best_secs - best_secs);
            let change = (later_factor / (seconds / best_secs)).ln();
            // The block on either side may hold steps of both paces.
            let [old, new] = [index.saturating_sub(2), index + 1]
                .map(|index| self.blocks[index.clamp(range.start, range.end - 1)].usual_pace);
            let at_once = (new / old).ln() * change.signum();
            let significance = change * change * intervals * (all.intervals - intervals);
            if change.abs() >= MIN_EXCESS_SHARE
                && at_once >= min_jump.max(MIN_SUDDEN_SHARE * change.abs())
                && intervals.min(all.intervals - intervals).round() >= min_intervals(self.variation)
                && largest.is_none_or(|(_, highest)| significance > highest)
            {
                largest = Some((index, significance));
            }
        }
        largest.map(|(index, _)| index)
    }

    /// Returns the share by which the mean pace of this many intervals is off by chance.
    fn standard_error(&self, intervals: f64) -> f64 {
        self.variation.block_deviation * (self.variation.block_intervals / intervals).sqrt()
    }

    fn is_beyond_chance(&self, best: &BestPace, range: Range<usize>) -> bool {
        let (all, excess_secs) = (self.sum(range.clone()), self.excess_secs(best, range));
        let standard_error =
            self.standard_error(all.intervals).hypot(self.standard_error(best.intervals));
        let min_share = MIN_EXCESS_SHARE.max(MIN_STANDARD_ERRORS * standard_error);
        all.intervals.round() >= min_sparse_intervals(&all, self.variation)
            && excess_secs >= min_share * (all.seconds - excess_secs)
    }

    fn is_worth_listing(&self, best: &BestPace, range: Range<usize>, all_secs: f64) -> bool {
        let min_secs = MIN_EXCESS_SECS.min(MIN_EXCESS_TIME_SHARE * all_secs);
        let excess_secs = self.excess_secs(best, range.clone());
        let best_secs = self.sum(range).seconds - excess_secs;
        let ordinary_secs = ORDINARY_EXCESS_SECS.min(ORDINARY_EXCESS_SHARE * best_secs);
        excess_secs >= MIN_EXCESS_SHARE * best_secs + ordinary_secs
            && excess_secs >= min_secs + MIN_EXCESS_TICKS * self.variation.resolution
    }

    /// Returns the productive time that one of the `slowdowns` lost.
    ///
    /// On a coarse clock, a digest notices a change of pace only once it has added up to a tick. So the
    /// stretch on either side may hold that much of the slowdown.
    pub fn lost_secs(&self, best: &BestPace, slowdowns: &[Range<usize>], index: usize) -> f64 {
        let lost_in = |blocks: &[Block]| best.lost_secs(blocks.iter().map(|block| &block.run));
        let Range { start, end } = slowdowns[index];
        let previous_end = index.checked_sub(1).map_or(0, |previous| slowdowns[previous].end);
        let next_start = slowdowns.get(index + 1).map_or(self.blocks.len(), |next| next.start);
        let before = previous_end.max(start.saturating_sub(MAX_BLOCKS_PER_STRETCH))..start;
        let after = end..next_start.min(end + MAX_BLOCKS_PER_STRETCH);
        let beside = [before, after].map(|range| lost_in(&self.blocks[range]));
        lost_in(&self.blocks[start..end])
            + beside.iter().map(|secs| secs.min(self.variation.resolution)).sum::<f64>()
    }

    fn without_routine(&self, ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
        // The first slowdown may have been cut short by the start, and the last by the end.
        let distance = |[a, b]: &[Range<usize>; 2]| {
            let between_starts = self.sum(a.start..b.start).steps;
            [between_starts, self.sum(a.end..b.end).steps]
        };
        let distances: Vec<[f64; 2]> = ranges.array_windows().map(distance).collect();
        let Some(period) = median(distances.iter().flatten().map(|steps| (*steps, 1.0))) else {
            return ranges;
        };
        let is_period = |steps: &f64| (steps / period - 1.0).abs() <= RECURRENCE_TOLERANCE_SHARE;
        let recurs: Vec<bool> = distances.iter().map(|both| both.iter().any(is_period)).collect();
        let count = recurs.iter().filter(|recurs| **recurs).count();
        if count < MIN_RECURRENCES || 2 * count <= recurs.len() {
            return ranges;
        }
        let is_routine = |index: usize, range: &Range<usize>| {
            recurs[index.saturating_sub(1)..recurs.len().min(index + 1)].contains(&true)
                && self.sum(range.clone()).steps <= period
        };
        let others = ranges.iter().enumerate().filter(|(index, range)| !is_routine(*index, range));
        others.map(|(_, range)| range.clone()).collect()
    }
}

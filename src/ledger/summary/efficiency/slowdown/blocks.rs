//! Averages a job's steps into *blocks*: the fewest reporting intervals whose mean pace is steady.
//!
//! A job with even steps has blocks of one interval. Jitter, frequent delays and a coarse clock make
//! them longer, so that the search for slowdowns need not know why steps vary.

use crate::ledger::totals::pace_history::{StepRun, Variation};

/// Blocks are steady if their pace has at most this standard deviation, as a share of itself.
const STEADY_DEVIATION: f64 = 0.03;
/// This deviation is enough if longer blocks vary more. The pace then changes often, and blocks that
/// were long enough to be steady would average those changes away.
const NEARLY_STEADY_DEVIATION: f64 = 0.06;
/// Fewer blocks than this do not show how much the pace varies.
const MIN_BLOCKS: f64 = 8.0;
/// Of the differences between neighbouring blocks, the largest may be changes of pace or lone
/// delays. This many are left out, or this share if that is more, but never more than the last share.
const IGNORED_DIFFERENCES: f64 = 8.0;
const IGNORED_DIFFERENCE_SHARE: f64 = 0.05;
const MAX_IGNORED_DIFFERENCE_SHARE: f64 = 0.25;
/// For normally distributed paces, the largest difference that remains is about this many standard
/// deviations of a block, when the smallest and the largest share is left out.
const DEVIATIONS_WITH_FEWEST_IGNORED: f64 = 2.8;
const DEVIATIONS_WITH_MOST_IGNORED: f64 = 1.6;
/// The standard deviation of normally distributed values, over their mean deviation.
const DEVIATION_PER_SPREAD: f64 = 1.25;
/// A block's usual pace is the median of its own, and those of this many blocks on each side.
const MEDIAN_REACH: usize = 2;
/// This many blocks decide that median, so a longer stretch of a digest needs no more.
pub const MAX_BLOCKS_PER_STRETCH: usize = MEDIAN_REACH + 1;
/// A block is a lone delay or burst if it misses its usual pace by this many standard deviations.
const OUTLIER_DEVIATIONS: f64 = 4.0;
/// A pace counts once it has lasted for this many blocks, and for this many intervals or steps.
const MIN_LASTING_BLOCKS: f64 = 3.0;
const MIN_LASTING_INTERVALS: f64 = 5.0;
const MIN_LASTING_STEPS: f64 = 15.0;

/// The steps between two points of a digest.
#[derive(Clone, Copy)]
pub struct Measured {
    pub run: StepRun,
    /// The mean seconds by which one of its intervals missed its pace.
    pub spread: f64,
    /// The index of its attempt.
    pub attempt: usize,
}

/// Some steps, and the pace of the steps around them.
#[derive(Clone, Copy)]
pub struct Block {
    pub run: StepRun,
    pub usual_pace: f64,
}

/// Returns for how many intervals a pace must last to be more than chance.
pub fn min_intervals(variation: Variation) -> f64 {
    MIN_LASTING_INTERVALS.max(MIN_LASTING_BLOCKS * variation.block_intervals)
}

/// Returns the same for a pace that stands out, and intervals like those of `run`. Intervals of many
/// steps are means already, so fewer will do.
pub fn min_sparse_intervals(run: &StepRun, variation: Variation) -> f64 {
    let for_steps = MIN_LASTING_STEPS * run.intervals / run.steps;
    MIN_LASTING_INTERVALS.min(for_steps).max(MIN_LASTING_BLOCKS * variation.block_intervals)
}

/// Whether the steps are uneven, and have too few lines to be averaged into longer blocks. A change of
/// pace then cannot be told from chance.
pub fn are_few_and_uneven(blocks: &[Block], variation: Variation) -> bool {
    let intervals: f64 = blocks.iter().map(|block| block.run.intervals).sum();
    intervals < 2.0 * MIN_BLOCKS && variation.block_deviation > NEARLY_STEADY_DEVIATION
}

/// Returns the shortest blocks that are steady, or else the steadiest. It is `None` if there are too
/// few step lines. Each size that is tried takes time in proportion to the length of `measured`.
pub fn measure_variation(measured: &[Measured], resolution: f64) -> Option<Variation> {
    let intervals: f64 = measured.iter().map(|part| part.run.intervals).sum();
    let sizes = std::iter::successors(Some(1.0), |size: &f64| Some((1.5 * size).ceil()));
    let mut steadiest: Option<Variation> = None;
    for block_intervals in sizes.take_while(|size| MIN_BLOCKS * size <= intervals) {
        let block_deviation = deviation(measured, block_intervals);
        if steadiest.is_none_or(|steadiest| block_deviation < steadiest.block_deviation) {
            steadiest = Some(Variation { block_intervals, block_deviation, resolution });
        } else if steadiest.is_some_and(|found| found.block_deviation <= NEARLY_STEADY_DEVIATION) {
            break;
        }
        if block_deviation <= STEADY_DEVIATION {
            break;
        }
    }
    steadiest
}

/// Estimates the standard deviation of a block's pace from the differences between neighbours, on
/// which a slowdown has almost no effect.
fn deviation(measured: &[Measured], block_intervals: f64) -> f64 {
    let total_blocks =
        measured.iter().map(|part| part.run.intervals).sum::<f64>() / block_intervals;
    let ignored_share = (IGNORED_DIFFERENCES / total_blocks)
        .clamp(IGNORED_DIFFERENCE_SHARE, MAX_IGNORED_DIFFERENCE_SHARE);
    let deviations_per_difference = DEVIATIONS_WITH_FEWEST_IGNORED
        + (DEVIATIONS_WITH_MOST_IGNORED - DEVIATIONS_WITH_FEWEST_IGNORED)
            * (ignored_share - IGNORED_DIFFERENCE_SHARE)
            / (MAX_IGNORED_DIFFERENCE_SHARE - IGNORED_DIFFERENCE_SHARE);

    let blocks = divide(measured, block_intervals);
    let mut deviations: Vec<f64> = (blocks.array_windows())
        .map(|[a, b]| (a.pace() / b.pace()).ln().abs() / deviations_per_difference)
        .map(|deviation| if deviation.is_nan() { f64::INFINITY } else { deviation })
        .collect();
    deviations.sort_by(|a, b| b.total_cmp(a));
    let between = deviations.get((ignored_share * total_blocks) as usize).copied().unwrap_or(0.0);

    // The blocks inside one stretch of a digest all seem alike, so its spread stands in for them.
    let (spread, seconds) = measured.iter().fold((0.0, 0.0), |(spread, seconds), part| {
        (spread + part.spread * part.run.intervals, seconds + part.run.seconds)
    });
    between.max(DEVIATION_PER_SPREAD * spread / seconds / block_intervals.sqrt())
}

/// Returns the blocks, in order. A lone delay or burst gets the pace of the blocks around it.
pub fn without_outliers(measured: &[Measured], variation: Variation) -> Vec<Block> {
    let runs = divide(measured, variation.block_intervals);
    let block = |(index, run): (usize, &StepRun)| {
        let reach = MEDIAN_REACH.min(index).min(runs.len() - 1 - index).max(1);
        let window_len = runs.len().min(2 * reach + 1);
        let first = index.saturating_sub(reach).min(runs.len() - window_len);
        let mut paces: Vec<f64> = runs[first..][..window_len].iter().map(StepRun::pace).collect();
        paces.sort_by(f64::total_cmp);
        let usual_pace = paces[(window_len - 1) / 2];
        let miss = (run.pace() / usual_pace).ln().abs();
        let is_outlier =
            miss > OUTLIER_DEVIATIONS * variation.block_deviation.max(STEADY_DEVIATION);
        Block { run: if is_outlier { run.at_pace(usual_pace) } else { *run }, usual_pace }
    };
    runs.iter().enumerate().map(block).collect()
}

/// Divides each attempt's steps into runs of at least `block_intervals`. Their number grows with that
/// of the stretches, and not with their length.
fn divide(measured: &[Measured], block_intervals: f64) -> Vec<StepRun> {
    let mut blocks: Vec<StepRun> = Vec::new();
    for attempt in measured.chunk_by(|a, b| a.attempt == b.attempt) {
        let earlier_blocks = blocks.len();
        let mut open: Option<StepRun> = None;
        for Measured { run, .. } in attempt {
            let mut used_intervals = 0.0;
            if let Some(begun) = open.take() {
                used_intervals = run.intervals.min(block_intervals - begun.intervals).round();
                let block = begun.followed_by(&run.part(0.0, used_intervals / run.intervals));
                if block.intervals.round() < block_intervals {
                    open = Some(block);
                } else {
                    blocks.push(block);
                }
            }
            let left_intervals = run.intervals - used_intervals;
            let left = run.part(used_intervals / run.intervals, 1.0);
            let count =
                (left_intervals / block_intervals).floor().min(MAX_BLOCKS_PER_STRETCH as f64);
            let parts = (0..count as u32).map(f64::from);
            blocks.extend(parts.map(|part| left.part(part / count, (part + 1.0) / count)));
            if count == 0.0 && left_intervals > 0.0 {
                open = Some(left);
            }
        }
        match (open, blocks[earlier_blocks..].last_mut()) {
            (Some(open), Some(last)) => *last = last.followed_by(&open),
            (open, _) => blocks.extend(open),
        }
    }
    blocks
}

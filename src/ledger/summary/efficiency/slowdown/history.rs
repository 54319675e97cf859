//! Reduces a job's steps before a cut to a `PaceHistory` of bounded size.

use std::ops::Range;

use super::analysis::{Analysis, Group};
use super::{MAX_LISTED, chart, steps};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::{PaceHistory, StepGroup, StepRun};
use crate::ledger::totals::sums::Sums;
use crate::util::time::Time;

/// How many setups keep their steps. The slowdown time of older ones can no longer change.
const MAX_GROUPS: usize = 4;
/// How many runs a setup keeps. Each listed slowdown needs one, and one for the steps after it.
const MAX_RUNS: usize = 3 * MAX_LISTED;
/// Neighbours whose pace and work differ by less than this share are merged even if there is room.
const NEGLIGIBLE_DIFFERENCE_SHARE: f64 = 0.005;

/// Returns what is kept of the job's steps before `cut`. `sums` are those of its whole life.
pub fn at_cut(account: &Account<'_>, sums: &Sums, cut: Time) -> PaceHistory {
    let analysis = Analysis::new(account, sums);
    let ended_stages =
        account.attempts.iter().filter(|one| one.attempt.ends_stage && one.attempt.end < cut);
    let mut history = PaceHistory {
        groups: Vec::new(),
        settled_secs: analysis.settled_secs,
        uncompared_secs: analysis.ungrouped_secs(account, cut),
        stage: steps::stage_at_cut(account) + ended_stages.count(),
        chart: chart::before(account, cut),
    };
    for group in analysis.groups.into_iter().rev().filter_map(|group| part_before(group, cut)) {
        if history.groups.len() < MAX_GROUPS {
            history.groups.insert(0, reduce(group));
        } else {
            history.settled_secs += group.slowdown_secs();
            history.uncompared_secs += group.uncompared_secs();
        }
    }
    history
}

fn part_before(mut group: Group, cut: Time) -> Option<Group> {
    let count = group.blocks.partition_point(|block| block.run.start < cut);
    group.blocks.truncate(count);
    let last = group.blocks.last_mut()?;
    last.run = last.run.before(cut)?;
    group.slowdowns.retain(|range| range.start < count);
    group.slowdowns.iter_mut().for_each(|range| range.end = range.end.min(count));
    Some(group)
}

/// A run, and the index of the slowdown that it is part of.
type LabelledRun = (StepRun, Option<usize>);

fn reduce(group: Group) -> StepGroup {
    let mut labels: Vec<Option<usize>> = vec![None; group.blocks.len()];
    let mut largest_first: Vec<(f64, &Range<usize>)> = group
        .slowdowns
        .iter()
        .enumerate()
        .map(|(index, range)| (size(&group, index), range))
        .collect();
    largest_first.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (rank, (_, range)) in largest_first.into_iter().enumerate() {
        labels[range.clone()].fill(Some(rank));
    }

    let burst_pace = group.best.map_or(0.0, |best| best.burst_pace);
    let (mut runs, mut unlisted): (Vec<LabelledRun>, _) = (Vec::new(), group.unlisted);
    for (block, label) in group.blocks.iter().zip(labels) {
        if label.is_some_and(|rank| rank >= MAX_LISTED) {
            unlisted = StepRun::sum(unlisted.iter().chain([&block.run]));
        } else if label.is_some() || block.usual_pace >= burst_pace {
            // A burst is dropped. Merged with other steps, it could pass for a sustained pace.
            runs.push((block.run, label));
        }
    }
    StepGroup { setup: group.setup, runs: merge(runs), unlisted, variation: group.variation }
}

/// A slowdown that reaches the cut may go on after it, so it is always kept.
fn size(group: &Group, index: usize) -> f64 {
    if group.slowdowns[index].end == group.blocks.len() { f64::MAX } else { group.lost_secs(index) }
}

/// Merges the neighbours that are most alike, until at most `MAX_RUNS` are left. A slowdown keeps its
/// first and last step.
fn merge(mut runs: Vec<LabelledRun>) -> Vec<StepRun> {
    loop {
        let pairs = runs.array_windows().enumerate().filter(|(_, [a, b])| a.1 == b.1);
        let mut pairs: Vec<(f64, f64, usize)> = pairs
            .map(|(index, [(a, _), (b, _)])| {
                let difference = difference(a, b);
                let weight = a.seconds * b.seconds / (a.seconds + b.seconds);
                (weight * difference * difference, difference, index)
            })
            .collect();
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Merging a quarter of the surplus in each round keeps the number of rounds logarithmic.
        let wanted = runs.len().saturating_sub(MAX_RUNS).div_ceil(4);
        let mut joins_previous = vec![false; runs.len() + 1];
        for (rank, (_, difference, index)) in pairs.into_iter().enumerate() {
            let is_free = !joins_previous[index] && !joins_previous[index + 2];
            joins_previous[index + 1] =
                is_free && (rank < wanted || difference < NEGLIGIBLE_DIFFERENCE_SHARE);
        }
        if !joins_previous.contains(&true) {
            return runs.into_iter().map(|(run, _)| run).collect();
        }
        let unmerged = std::mem::take(&mut runs).into_iter();
        for ((run, label), joins_previous) in unmerged.zip(joins_previous) {
            match runs.last_mut() {
                Some((previous, _)) if joins_previous => *previous = previous.followed_by(&run),
                _ => runs.push((run, label)),
            }
        }
    }
}

/// Returns the share by which two runs differ in their pace or in their work per step.
fn difference(a: &StepRun, b: &StepRun) -> f64 {
    let in_pace = (a.pace() / b.pace()).ln().abs();
    let in_work = (a.work_per_step() / b.work_per_step()).ln().abs();
    in_pace.max(in_work)
}

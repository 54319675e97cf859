//! Describes a job's largest slowdowns as users see them.

use std::ops::Range;

use super::analysis::{Analysis, Group};
use super::best_pace::BestPace;
use super::{MAX_LISTED, coincidences};
use crate::ledger::summary::clock::{JobClock, round_to_millis};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::StepRun;
use crate::model::snapshot::Slowdown;

/// A slowdown began with a restart if it began within this many blocks of the first step line.
const RESTART_REACH_BLOCKS: f64 = 3.0;
/// Up to this many reporting intervals at each end of a slowdown are not listed as part of it, if they
/// have less than this share of its mean excess. They are too few to be a slowdown of their own.
const MAX_MILD_END_INTERVALS: f64 = 4.0;
const MILD_EXCESS_SHARE: f64 = 0.4;
/// A block at an end was slow only in part if it has less than this share of its neighbour's excess.
const MAX_PARTLY_SLOW_SHARE: f64 = 0.9;

pub fn list(analysis: &Analysis, account: &Account<'_>, clock: JobClock) -> Vec<Slowdown> {
    let latest_end = analysis.current_group(account).map(|(group, _)| group.latest().end);
    let mut found = Vec::new();
    for group in &analysis.groups {
        let Some(best) = group.best else { continue };
        for (index, range) in group.slowdowns.iter().enumerate() {
            let steps = trimmed_sum(group, &best, range.clone());
            let is_ongoing =
                range.end == group.blocks.len() && Some(group.latest().end) == latest_end;
            let lost_secs = group.lost_secs(index);
            // Steps that a rollback discarded are lost work already.
            if steps.kept_secs > 0.0 {
                found.push(Found { group, best, steps, lost_secs, is_ongoing });
            }
        }
    }
    found.sort_by(|a, b| b.is_ongoing.cmp(&a.is_ongoing).then(b.lost_secs.total_cmp(&a.lost_secs)));
    found.truncate(MAX_LISTED);
    found.sort_by(|a, b| a.steps.start.total_cmp(&b.steps.start));
    found.iter().map(|found| found.describe(account, clock)).collect()
}

/// A slowdown on the ledger's own clock.
struct Found<'a> {
    group: &'a Group,
    best: BestPace,
    steps: StepRun,
    lost_secs: f64,
    is_ongoing: bool,
}

impl Found<'_> {
    fn describe(&self, account: &Account<'_>, clock: JobClock) -> Slowdown {
        let Self { group, best, steps, .. } = self;
        let number = |step: f64| group.setup.is_numbered.then(|| step.round() as u64);
        let block_secs = steps.seconds / steps.intervals * group.variation.block_intervals;
        let reach_secs = RESTART_REACH_BLOCKS * block_secs;
        let began = steps.start - reach_secs..steps.start + block_secs;
        Slowdown {
            from_step: number(steps.from_step + 1.0),
            to_step: number(steps.to_step.max(steps.from_step + 1.0)),
            start: clock.timestamp(steps.start),
            offset: clock.duration(round_to_millis(steps.start - account.start()).max(0.0)),
            duration: clock.duration(round_to_millis(steps.end - steps.start)),
            is_ongoing: self.is_ongoing,
            step_time: clock.duration(steps.step_time()),
            best_step_time: clock.duration(best.seconds_for(steps) / steps.steps),
            lost_time: clock.duration(self.lost_secs),
            coincided_with: coincidences::find(account, steps, began, best),
        }
    }
}

/// Returns the sum of a slowdown's steps, without those at its ends that lost next to nothing. A block
/// is longer than a step, so its first and last blocks may be slow only in part.
fn trimmed_sum(group: &Group, best: &BestPace, range: Range<usize>) -> StepRun {
    let all = group.search().sum(range.clone());
    let count_mild = |runs: &mut dyn Iterator<Item = &StepRun>| {
        let mut intervals = 0.0;
        let mild = runs.take_while(|run| {
            intervals += run.intervals;
            intervals <= MAX_MILD_END_INTERVALS.min(all.intervals / 3.0)
                && best.excess_share(run) < MILD_EXCESS_SHARE * best.excess_share(&all)
        });
        mild.count()
    };
    let is_latest = range.end == group.blocks.len();
    let mut runs: Vec<StepRun> = group.runs(range).copied().collect();
    if !is_latest {
        runs.truncate(runs.len() - count_mild(&mut runs.iter().rev()));
    }
    runs.drain(..count_mild(&mut runs.iter()));

    let slow_part = |edge: &StepRun, inner: &StepRun, is_first: bool| {
        let share = best.excess_share(edge) / best.excess_share(inner);
        let is_one_block = edge.intervals < 2.0 * group.variation.block_intervals;
        if !(0.0..MAX_PARTLY_SLOW_SHARE).contains(&share) || !is_one_block || edge.intervals < 2.0 {
            return *edge;
        }
        let share = share.max(1.0 / edge.intervals);
        let part = if is_first { edge.part(1.0 - share, 1.0) } else { edge.part(0.0, share) };
        part.at_pace(inner.pace())
    };
    if let [first, second, .., _] = &mut runs[..] {
        *first = slow_part(first, second, true);
    }
    if let [_, .., inner, last] = &mut runs[..]
        && !is_latest
    {
        *last = slow_part(last, inner, false);
    }
    StepRun::sum(&runs).unwrap_or_default()
}

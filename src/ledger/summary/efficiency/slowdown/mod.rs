//! Finds the steps that took longer than the job's own best sustained pace.
//!
//! `docs/reference/slowdowns.md` states the rules. The files apply them in this order:
//!
//! | File | Does |
//! |---|---|
//! | `steps` | takes the steps from the account, and groups the attempts that can be compared |
//! | `blocks` | averages steps until their pace is steady, and removes lone delays |
//! | `best_pace`, `search`, `drift` | find the best sustained pace, and the blocks that exceed it |
//! | `analysis` | runs all that on the compacted and the recent steps together |
//! | `coincidences` | says what changed when a slowdown began |
//! | `history` | reduces the steps before a cut, for compaction |
//! | `chart` | lists the step times for a job's detail |
//!
//! A *pace* is the seconds for one unit of work, so a lower pace is faster. The unit is a token, a
//! sample or a FLOP if the log shows one of those, and otherwise a step.

mod analysis;
mod best_pace;
mod blocks;
pub mod chart;
mod coincidences;
mod drift;
pub mod history;
mod search;
mod steps;

use std::ops::Range;

use crate::ledger::summary::clock::{JobClock, round_to_millis};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::StepRun;
use crate::model::snapshot::Slowdown;
use crate::model::snapshot::{Category, Job, Seconds};
use crate::util::time::Time;
pub use analysis::Analysis;
use analysis::Group;
use best_pace::BestPace;

/// How many slowdowns a job lists. The largest are kept, and one that is ongoing.
const MAX_LISTED: usize = 32;
/// The slowdown time is unknown if more than this share of the productive time could not be compared.
const MAX_UNCOMPARED_SHARE: f64 = 0.1;
/// A slowdown began with a restart if it began within this many blocks of the first step line.
const RESTART_REACH_BLOCKS: f64 = 3.0;

/// The latest steps of a job, if all of them were slow.
pub struct SlowSteps {
    pub since: Time,
    pub seconds: f64,
    pub intervals: f64,
    pub step_time: f64,
    pub best_step_time: f64,
}

impl Analysis {
    /// Sets the job's slowdown time, best step time and slowdowns. The job must have its times.
    pub fn add_to(&self, job: &mut Job, account: &Account<'_>, clock: JobClock) {
        let Some(productive_secs) = job.times.get(Category::Productive) else { return };
        let groups = || self.groups.iter();
        let uncompared_secs = self.ungrouped_secs(account, f64::MAX)
            + groups().map(Group::uncompared_secs).sum::<f64>();
        let is_known = groups().any(|group| group.best.is_some())
            && uncompared_secs <= MAX_UNCOMPARED_SHARE * productive_secs;
        let seconds = self.settled_secs + groups().map(Group::slowdown_secs).sum::<f64>();

        let efficiency = &mut job.efficiency;
        let data_wait_secs = efficiency.data_wait_time.map_or(0.0, |wait| wait.0);
        efficiency.slowdown_time =
            is_known.then(|| Seconds(seconds.min(productive_secs - data_wait_secs).max(0.0)));
        efficiency.best_step_time = self.current_group(account).map(|(group, best)| {
            let latest = group.latest();
            let is_smaller = latest.work_per_step() < best.work_per_step;
            let seconds = best.seconds_for(latest);
            Seconds(if is_smaller { seconds.min(latest.seconds) } else { seconds } / latest.steps)
        });
        efficiency.slowdowns = self.list(account, clock);
    }

    /// Returns the job's latest steps, for as far back as they took `factor` times the best pace.
    pub fn latest_slower_by(&self, account: &Account<'_>, factor: f64) -> Option<SlowSteps> {
        let (group, best) = self.current_group(account)?;
        let is_latest = |range: &&Range<usize>| range.end == group.blocks.len();
        group.slowdowns.last().filter(is_latest)?;
        let search = group.search();
        let range = search.slower_by(&best, factor - 1.0).last().filter(is_latest)?.clone();
        let slow = search.sum(range);
        Some(SlowSteps {
            since: slow.start,
            seconds: slow.seconds,
            intervals: slow.intervals.round(),
            step_time: slow.step_time(),
            best_step_time: best.seconds_for(&slow) / slow.steps,
        })
    }

    /// Returns the group of the latest attempt that shows a pace, if it has a best one.
    fn current_group(&self, account: &Account<'_>) -> Option<(&Group, BestPace)> {
        let group = self.groups.last()?;
        let is_outdated = (self.incomparable_attempts.last())
            .is_some_and(|index| account.attempts[*index].start >= group.latest().end);
        Some((group, group.best.filter(|_| !is_outdated)?))
    }

    fn list(&self, account: &Account<'_>, clock: JobClock) -> Vec<Slowdown> {
        let latest_end = self.current_group(account).map(|(group, _)| group.latest().end);
        let mut found = Vec::new();
        for group in &self.groups {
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
        found.sort_by(|a, b| {
            b.is_ongoing.cmp(&a.is_ongoing).then(b.lost_secs.total_cmp(&a.lost_secs))
        });
        found.truncate(MAX_LISTED);
        found.sort_by(|a, b| a.steps.start.total_cmp(&b.steps.start));
        found.iter().map(|found| found.describe(account, clock)).collect()
    }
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
    let mut runs: Vec<StepRun> = group.runs(range.clone()).copied().collect();
    let slow_part = |edge: &StepRun, inner: &StepRun, is_first: bool| {
        let share = best.excess_share(edge) / best.excess_share(inner);
        let is_one_block = edge.intervals < 2.0 * group.variation.block_intervals;
        if !(0.0..0.9).contains(&share) || !is_one_block || edge.intervals < 2.0 {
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
        && range.end < group.blocks.len()
    {
        *last = slow_part(last, inner, false);
    }
    StepRun::sum(&runs).unwrap_or_default()
}

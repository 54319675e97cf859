//! Finds the steps that took longer than the job's own best sustained pace.
//!
//! `docs/reference/slowdowns.md` states the rules. The files apply them in this order:
//!
//! | File | Does |
//! |---|---|
//! | `steps`, `coarse_clock` | take the steps from the account |
//! | `grouping` | groups the attempts that can be compared |
//! | `blocks` | averages steps until their pace is steady, and removes lone delays |
//! | `best_pace`, `search`, `drift` | find the best sustained pace, and the blocks that exceed it |
//! | `analysis` | runs all that on the compacted and the recent steps together |
//! | `listing`, `coincidences` | describe the largest slowdowns, and what changed when each began |
//! | `history` | reduces the steps before a cut, for compaction |
//! | `chart` | lists the step times for a job's detail |
//!
//! A *pace* is the seconds for one unit of work, so a lower pace is faster. The unit is a token, a
//! sample or a FLOP if the log shows one of those, and otherwise a step.

mod analysis;
mod best_pace;
mod blocks;
pub mod chart;
mod coarse_clock;
mod coincidences;
mod drift;
mod grouping;
pub mod history;
mod listing;
mod search;
mod steps;

use std::ops::Range;

use crate::ledger::summary::clock::JobClock;
use crate::ledger::timeline::account::Account;
use crate::model::snapshot::{Category, Job, Seconds};
use crate::util::time::Time;
pub use analysis::Analysis;
use analysis::Group;
use best_pace::BestPace;

/// How many slowdowns a job lists. The largest are kept, and one that is ongoing.
const MAX_LISTED: usize = 32;
/// The slowdown time is unknown if more than this share of the productive time could not be compared.
const MAX_UNCOMPARED_SHARE: f64 = 0.1;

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
        efficiency.slowdowns = listing::list(self, account, clock);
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
}

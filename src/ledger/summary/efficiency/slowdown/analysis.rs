//! Puts a job's compacted and recent steps together, and searches each setup for slowdowns.

use std::ops::Range;

use super::best_pace::BestPace;
use super::blocks::{self, Block, Measured};
use super::search::Search;
use super::steps::{self, RecentSteps};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::{PaceHistory, Setup, StepGroup, StepRun, Variation};
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Category, Times};
use crate::util::time::Time;

/// Steps whose longest blocks still vary by more than this share have no pace to speak of.
const MAX_BLOCK_DEVIATION: f64 = 0.25;
/// Work that is derived from a printed rate is noisy. It is taken to be constant if all steps, but for
/// this share at each end, lie within this factor.
const EXTREME_WORK_SHARE: f64 = 0.02;
const CONSTANT_WORK_FACTOR: f64 = 1.1;
/// A smaller fall of the compacted productive time is rounding, and no rollback.
const MIN_ROLLBACK_SECS: f64 = 0.1;

/// A job's steps over its whole life, and which of them were slow.
pub struct Analysis {
    /// The group with the latest step comes last.
    pub groups: Vec<Group>,
    /// The slowdown time of the groups that compaction has dropped.
    pub settled_secs: f64,
    /// The compacted productive time that is in no group.
    pub uncompared_compacted_secs: f64,
    /// The indexes of the attempts that are in no group.
    pub incomparable_attempts: Vec<usize>,
}

/// The steps of the attempts that share a setup.
pub struct Group {
    pub setup: Setup,
    pub variation: Variation,
    /// In order, and never empty.
    pub blocks: Vec<Block>,
    /// The compacted slowdowns that have no blocks.
    pub unlisted: Option<StepRun>,
    /// `None` if the steps are too few or too uneven.
    pub best: Option<BestPace>,
    /// Ranges of `blocks`, in order.
    pub slowdowns: Vec<Range<usize>>,
}

impl Analysis {
    pub fn new(account: &Account<'_>, sums: &Sums) -> Self {
        let history = compacted_history(account, sums);
        let mut recent = steps::by_setup(account);
        let mut groups = Vec::new();
        for stored in history.groups {
            let steps = recent.by_setup.remove(&stored.setup).unwrap_or_default();
            groups.extend(Group::new(stored, steps));
        }
        for (setup, steps) in recent.by_setup {
            groups.extend(Group::new(StepGroup { setup, ..StepGroup::default() }, steps));
        }
        groups.sort_by(|a, b| a.latest().end.total_cmp(&b.latest().end));
        Self {
            groups,
            settled_secs: history.settled_secs,
            uncompared_compacted_secs: history.uncompared_secs,
            incomparable_attempts: recent.incomparable_attempts,
        }
    }

    /// Returns the productive time before `until` that is in no group.
    pub fn ungrouped_secs(&self, account: &Account<'_>, until: Time) -> f64 {
        self.uncompared_compacted_secs
            + steps::productive_secs(account, &self.incomparable_attempts, until)
    }
}

impl Group {
    fn new(mut stored: StepGroup, mut recent: RecentSteps) -> Option<Self> {
        flatten_constant_work(&mut stored, &mut recent.measured);
        let measured = blocks::measure_variation(&recent.measured, recent.resolution);
        let known = measured.or(Some(stored.variation).filter(|old| old.block_intervals > 0.0));
        let variation = known.unwrap_or_default();
        let mut blocks: Vec<Block> =
            stored.runs.iter().map(|run| Block { run: *run, usual_pace: run.pace() }).collect();
        let block_intervals = variation.block_intervals.max(1.0);
        blocks.extend(blocks::without_outliers(
            &recent.measured,
            Variation { block_intervals, ..variation },
        ));

        let (best, slowdowns) = known
            .filter(|variation| variation.block_deviation <= MAX_BLOCK_DEVIATION)
            .and_then(|variation| Search { blocks: &blocks, variation }.run())
            .unzip();
        (!blocks.is_empty()).then(|| Self {
            setup: stored.setup,
            variation,
            blocks,
            unlisted: stored.unlisted,
            best,
            slowdowns: slowdowns.unwrap_or_default(),
        })
    }

    pub fn search(&self) -> Search<'_> {
        Search { blocks: &self.blocks, variation: self.variation }
    }

    pub fn runs(&self, range: Range<usize>) -> impl Iterator<Item = &StepRun> {
        self.blocks[range].iter().map(|block| &block.run)
    }

    pub fn latest(&self) -> &StepRun {
        &self.blocks[self.blocks.len() - 1].run
    }

    /// Returns the productive time that the slowdown with this index lost.
    pub fn lost_secs(&self, index: usize) -> f64 {
        self.best.map_or(0.0, |best| self.search().lost_secs(&best, &self.slowdowns, index))
    }

    /// Returns the group's part of the job's slowdown time.
    pub fn slowdown_secs(&self) -> f64 {
        let listed: f64 = (0..self.slowdowns.len()).map(|index| self.lost_secs(index)).sum();
        listed + self.best.map_or(0.0, |best| best.lost_secs(self.unlisted.iter()))
    }

    /// Returns the group's productive time if it has no best pace, and otherwise 0.
    pub fn uncompared_secs(&self) -> f64 {
        let kept_secs = self.runs(0..self.blocks.len()).map(|run| run.kept_secs);
        if self.best.is_some() { 0.0 } else { kept_secs.sum() }
    }
}

/// Returns the job's productive time before a cut, which must not be earlier than its own.
pub fn productive_secs_before(account: &Account<'_>, sums: &Sums, cut: Time) -> f64 {
    let later = Times::between(&account.timeline, cut, f64::MAX);
    (sums.times[Category::Productive] - later[Category::Productive]).max(0.0)
}

/// Returns the steps before the cut, with the rollbacks since then applied to them.
fn compacted_history(account: &Account<'_>, sums: &Sums) -> PaceHistory {
    let Some(compacted) = account.compacted else { return PaceHistory::default() };
    let productive_secs = productive_secs_before(account, sums, compacted.cut);
    let Some(mut history) = compacted.pace_history.clone() else {
        // An earlier version kept no step times.
        return PaceHistory { uncompared_secs: productive_secs, ..PaceHistory::default() };
    };
    let mut discarded_secs = history.productive_secs - productive_secs;
    if discarded_secs >= MIN_ROLLBACK_SECS {
        let groups = history.groups.iter_mut();
        let mut runs: Vec<&mut StepRun> =
            groups.flat_map(|group| group.runs.iter_mut().chain(&mut group.unlisted)).collect();
        runs.sort_by(|a, b| b.end.total_cmp(&a.end));
        for run in runs {
            let seconds = discarded_secs.min(run.kept_secs);
            run.kept_secs -= seconds;
            discarded_secs -= seconds;
        }
        history.settled_secs = history.settled_secs.min(productive_secs);
        history.uncompared_secs = history.uncompared_secs.min(productive_secs);
    }
    history
}

/// Gives every step the same work if the differences are only noise, which would pass for changes of
/// pace.
fn flatten_constant_work(stored: &mut StepGroup, recent: &mut [Measured]) {
    let recent = recent.iter_mut().map(|part| &mut part.run);
    let mut runs: Vec<&mut StepRun> =
        stored.runs.iter_mut().chain(&mut stored.unlisted).chain(recent).collect();
    runs.sort_by(|a, b| a.work_per_step().total_cmp(&b.work_per_step()));
    let steps: f64 = runs.iter().map(|run| run.steps).sum();
    let quantile = |share: f64| {
        let mut steps_so_far = 0.0;
        let run = runs.iter().find(|run| {
            steps_so_far += run.steps;
            steps_so_far >= share * steps
        });
        run.map(|run| run.work_per_step())
    };
    let quantiles = [EXTREME_WORK_SHARE, 0.5, 1.0 - EXTREME_WORK_SHARE].map(quantile);
    if let [Some(least), Some(usual), Some(most)] = quantiles
        && most <= CONSTANT_WORK_FACTOR * least
    {
        let is_noise = |run: &&mut StepRun| {
            (usual / CONSTANT_WORK_FACTOR..=usual * CONSTANT_WORK_FACTOR)
                .contains(&run.work_per_step())
        };
        runs.into_iter().filter(is_noise).for_each(|run| run.work = usual * run.steps);
    }
}

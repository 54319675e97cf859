//! Puts a job's compacted and recent steps together, and searches each setup for slowdowns.

use std::ops::Range;

use super::best_pace::BestPace;
use super::blocks::{self, Block};
use super::grouping::{self, ComparableSteps};
use super::search::Search;
use super::steps;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::{PaceHistory, Setup, StepRun, Variation};
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Category, Times};
use crate::util::time::Time;

/// Steps whose longest blocks still vary by more than this share have no pace to speak of.
const MAX_BLOCK_DEVIATION: f64 = 0.25;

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
        let recent = steps::by_attempt(account);
        let comparable = grouping::group(history.groups, recent.attempts);
        let mut groups: Vec<Group> = comparable.into_iter().filter_map(Group::new).collect();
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
    fn new(ComparableSteps { stored, recent, resolution }: ComparableSteps) -> Option<Self> {
        let measured = blocks::measure_variation(&recent, resolution);
        let known = measured.or(Some(stored.variation).filter(|old| old.block_intervals > 0.0));
        let variation = known.unwrap_or_default();
        let mut blocks: Vec<Block> =
            stored.runs.iter().map(|run| Block { run: *run, usual_pace: run.pace() }).collect();
        let block_intervals = variation.block_intervals.max(1.0);
        blocks
            .extend(blocks::without_outliers(&recent, Variation { block_intervals, ..variation }));

        let (best, slowdowns) = known
            .filter(|variation| variation.block_deviation <= MAX_BLOCK_DEVIATION)
            .filter(|variation| !blocks::are_few_and_uneven(&blocks, *variation))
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

/// Returns the steps before the cut, with the rollbacks since then applied to them.
fn compacted_history(account: &Account<'_>, sums: &Sums) -> PaceHistory {
    let Some(compacted) = account.compacted else { return PaceHistory::default() };
    let since_cut = Times::between(&account.timeline, f64::MIN, f64::MAX);
    let productive_secs =
        (sums.times[Category::Productive] - since_cut[Category::Productive]).max(0.0);
    let Some(mut history) = compacted.pace_history.clone() else {
        // An earlier version kept no step times.
        return PaceHistory { uncompared_secs: productive_secs, ..PaceHistory::default() };
    };
    if account.lost_before_cut > 0.0 {
        let kept_step = lowest_kept_step(account);
        for group in history.groups.iter_mut().filter(|group| group.setup.stage == history.stage) {
            for run in group.runs.iter_mut().chain(&mut group.unlisted) {
                let steps = (run.to_step - run.from_step).max(f64::MIN_POSITIVE);
                let kept_share = ((kept_step - run.from_step) / steps).clamp(0.0, 1.0);
                run.kept_secs = run.kept_secs.min(kept_share * run.seconds);
            }
        }
        history.settled_secs = history.settled_secs.min(productive_secs);
        history.uncompared_secs = history.uncompared_secs.min(productive_secs);
    }
    history
}

/// Returns the lowest step that the stage at the cut has gone back to since.
fn lowest_kept_step(account: &Account<'_>) -> f64 {
    let stage = account.attempts.iter().take_while(|attempt| !attempt.attempt.ends_stage);
    let restored = stage.filter_map(|attempt| Some(attempt.rollback.as_ref()?.to.step));
    let healthy = account.attempts[0].divergence.map(|divergence| divergence.kept_step());
    restored.chain(healthy).fold(f64::MAX, f64::min)
}

//! Groups the attempts whose steps can be compared, and puts their work into one unit.

use super::blocks::Measured;
use super::steps::AttemptSteps;
use crate::ledger::totals::pace_history::{Setup, StepGroup, StepRun};

/// An attempt is compared with only this many of the latest setups, which keeps the ledger linear.
const MAX_SEARCHED_GROUPS: usize = 8;
/// Work that is derived from a printed rate is noisy. It is taken to be constant if the reporting
/// intervals lie within this factor, but for this share or this many of them at each end.
const CONSTANT_WORK_FACTOR: f64 = 1.1;
const EXTREME_WORK_SHARE: f64 = 0.02;
const EXTREME_WORK_INTERVALS: f64 = 4.0;

/// Steps that can be compared with each other, from before the cut and since.
#[derive(Default)]
pub struct ComparableSteps {
    pub stored: StepGroup,
    pub recent: Vec<Measured>,
    /// One tick of the coarsest clock since the cut, in seconds.
    pub resolution: f64,
}

/// Both lists are oldest first.
pub fn group(stored: Vec<StepGroup>, attempts: Vec<AttemptSteps>) -> Vec<ComparableSteps> {
    let from_stored = |stored| ComparableSteps { stored, ..ComparableSteps::default() };
    let mut groups: Vec<ComparableSteps> = stored.into_iter().map(from_stored).collect();
    for attempt in attempts.into_iter().filter(|attempt| !attempt.measured.is_empty()) {
        let mut latest = (0..groups.len()).rev().take(MAX_SEARCHED_GROUPS);
        let found =
            latest.find(|index| is_comparable(&groups[*index].stored.setup, &attempt.setup));
        let mut group = found.map(|index| groups.remove(index)).unwrap_or_default();
        group.add(attempt);
        groups.push(group);
    }
    for group in groups.iter_mut().filter(|group| group.stored.setup.is_work_from_rate) {
        flatten_constant_work(group.runs_mut().collect());
    }
    groups
}

/// Where the work of either is unknown, another total is the only sign of another batch size.
fn is_comparable(old: &Setup, new: &Setup) -> bool {
    let shows_work = old.work_unit.is_some() && old.work_unit == new.work_unit;
    (old.stage, old.gpus, old.is_numbered) == (new.stage, new.gpus, new.is_numbered)
        && (shows_work || old.total_steps == new.total_steps)
}

impl ComparableSteps {
    /// Adds an attempt's steps. If their unit of work is not the group's, the steps on both sides of
    /// the change are taken to be of one size. Trainer, for one, prints its batch size only at its end.
    fn add(&mut self, AttemptSteps { mut setup, mut measured, resolution }: AttemptSteps) {
        let latest = self.recent.last().map(|part| &part.run).or(self.stored.runs.last());
        if let Some(latest) = latest.filter(|_| setup.work_unit != self.stored.setup.work_unit) {
            let factor = measured[0].run.work_per_step() / latest.work_per_step();
            if self.stored.setup.work_unit.is_none() {
                self.runs_mut().for_each(|run| run.work *= factor);
            } else {
                measured.iter_mut().for_each(|part| part.run.work /= factor);
                setup = Setup { total_steps: setup.total_steps, ..self.stored.setup.clone() };
            }
        }
        self.stored.setup = setup;
        self.recent.extend(measured);
        self.resolution = self.resolution.max(resolution);
    }

    fn runs_mut(&mut self) -> impl Iterator<Item = &mut StepRun> {
        let recent = self.recent.iter_mut().map(|part| &mut part.run);
        self.stored.runs.iter_mut().chain(&mut self.stored.unlisted).chain(recent)
    }
}

/// Gives every step the same work if the differences are only noise, which would pass for changes of
/// pace.
fn flatten_constant_work(mut runs: Vec<&mut StepRun>) {
    runs.sort_by(|a, b| a.work_per_step().total_cmp(&b.work_per_step()));
    let intervals: f64 = runs.iter().map(|run| run.intervals).sum();
    let at_rank = |rank: f64| {
        let mut intervals_so_far = 0.0;
        let run = runs.iter().find(|run| {
            intervals_so_far += run.intervals;
            intervals_so_far >= rank
        });
        run.map(|run| run.work_per_step())
    };
    let extreme = (EXTREME_WORK_SHARE * intervals).max(EXTREME_WORK_INTERVALS).min(intervals / 4.0);
    if let [Some(least), Some(usual), Some(most)] =
        [extreme, intervals / 2.0, intervals - extreme].map(at_rank)
        && most <= CONSTANT_WORK_FACTOR * least
    {
        let is_noise = |run: &&mut StepRun| {
            let factor = run.work_per_step() / usual;
            factor.max(factor.recip()) <= CONSTANT_WORK_FACTOR || run.intervals <= 1.0
        };
        runs.into_iter().filter(is_noise).for_each(|run| run.work = usual * run.steps);
    }
}

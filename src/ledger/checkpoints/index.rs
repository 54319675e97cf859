//! An index of a job's checkpoints, so that each restart finds the one that it restored without
//! scanning all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ordered_float::OrderedFloat;

use super::pause::Pause;

type StepKey = OrderedFloat<f64>;

/// Where to find a pause: the index of its attempt, and its index among that attempt's pauses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PauseLocation {
    pub attempt: usize,
    pub pause: usize,
}

/// The checkpoints of the attempts so far. The caller adds attempts in order, and queries between
/// two additions, so that an attempt finds only the checkpoints that existed when it started.
#[derive(Default)]
pub struct CheckpointIndex {
    by_step: BTreeMap<StepKey, CheckpointsAtStep>,
    /// The steps with a checkpoint that is complete, or that was never going to print a done line.
    restorable: BTreeSet<StepKey>,
    /// For each step number that the log gave, the step on the track of the latest such checkpoint.
    by_step_number: BTreeMap<Option<u64>, Option<f64>>,
    /// The latest checkpoint that was written to each path.
    by_path: BTreeMap<String, IndexedCheckpoint>,
}

/// The checkpoints of one step. A step has several if training went back and repeated it.
pub struct CheckpointsAtStep {
    pub first: IndexedCheckpoint,
    pub latest: IndexedCheckpoint,
    pub latest_complete: Option<PauseLocation>,
}

#[derive(Clone, Copy)]
pub struct IndexedCheckpoint {
    pub location: PauseLocation,
    /// The step on the track.
    pub step: f64,
    /// The step as the log numbers it.
    pub step_number: Option<u64>,
}

impl CheckpointIndex {
    /// Adds the checkpoints among the pauses of one attempt.
    pub fn add(&mut self, attempt: usize, pauses: &[Pause]) {
        let is_original = |pause: &Pause| pause.is_checkpoint() && !pause.is_copy;
        for (index, pause) in pauses.iter().enumerate().filter(|(_, pause)| is_original(pause)) {
            self.by_step_number.insert(pause.step_number, pause.saved_step());
            let Some(step) = pause.saved_step() else { continue };
            let location = PauseLocation { attempt, pause: index };
            let checkpoint = IndexedCheckpoint { location, step, step_number: pause.step_number };
            self.by_path.extend(pause.path.clone().map(|path| (path, checkpoint)));
            let at_step = self.by_step.entry(step.into()).or_insert(CheckpointsAtStep {
                first: checkpoint,
                latest: checkpoint,
                latest_complete: None,
            });
            at_step.latest = checkpoint;
            if pause.is_complete {
                at_step.latest_complete = Some(location);
            }
            if pause.is_complete || !pause.requires_done_line() {
                self.restorable.insert(step.into());
            }
        }
    }

    pub fn at_step(&self, step: f64) -> Option<&CheckpointsAtStep> {
        self.by_step.get(&step.into())
    }

    pub fn with_path(&self, path: &str) -> Option<IndexedCheckpoint> {
        self.by_path.get(path).copied()
    }

    /// Records that a checkpoint was complete after all, because a restore has loaded it.
    pub fn confirm(&mut self, step: f64, location: PauseLocation) {
        if let Some(at_step) = self.by_step.get_mut(&step.into()) {
            at_step.latest_complete = Some(location);
        }
    }

    pub fn highest_restorable(&self, steps: RangeInclusive<f64>) -> Option<f64> {
        let highest = self.restorable.range(..=StepKey::from(*steps.end())).next_back();
        highest.map(|step| step.0).filter(|step| steps.contains(step))
    }

    /// Returns the checkpoint nearest to a step. Of two that are equally near, the older one wins.
    pub fn nearest(&self, step: f64) -> Option<IndexedCheckpoint> {
        let below = self.by_step.range(..StepKey::from(step)).next_back();
        let above = self.by_step.range(StepKey::from(step)..).next();
        let neighbours = below.into_iter().chain(above).map(|(_, at_step)| at_step.first);
        neighbours.min_by_key(|found| (StepKey::from((found.step - step).abs()), found.location))
    }

    /// Returns the step on the track of the latest checkpoint that the log gave this number.
    pub fn step_for_number(&self, step_number: Option<u64>) -> Option<f64> {
        self.by_step_number.get(&step_number).copied().flatten()
    }
}

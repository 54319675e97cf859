//! A job's checkpoints by step and by label, so that a restart finds the one that it restored
//! without a pass over all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ordered_float::OrderedFloat;

use super::pause::Pause;

type Step = OrderedFloat<f64>;

/// The index of an attempt, and that of one of its pauses.
pub type Location = (usize, usize);

#[derive(Default)]
pub struct SaveIndex {
    by_step: BTreeMap<Step, AtStep>,
    /// Steps with a checkpoint that is complete, or whose framework never says so.
    restorable: BTreeSet<Step>,
    /// The step of the latest checkpoint with each label.
    by_label: BTreeMap<Option<u64>, Option<f64>>,
}

/// The checkpoints of one step. A step is saved again if training goes back and repeats it.
pub struct AtStep {
    pub first: Entry,
    pub latest: Entry,
    pub latest_complete: Option<Location>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub location: Location,
    pub step: f64,
    pub label: Option<u64>,
}

impl SaveIndex {
    /// Takes the pauses of one attempt. Attempts are added in order.
    pub fn add(&mut self, attempt: usize, pauses: &[Pause]) {
        for (index, save) in pauses.iter().enumerate().filter(|(_, pause)| pause.is_save) {
            self.by_label.insert(save.label, save.saved_step());
            let Some(step) = save.saved_step() else { continue };
            let entry = Entry { location: (attempt, index), step, label: save.label };
            let at_step = self.by_step.entry(step.into()).or_insert(AtStep {
                first: entry,
                latest: entry,
                latest_complete: None,
            });
            at_step.latest = entry;
            if save.complete {
                at_step.latest_complete = Some(entry.location);
            }
            if save.complete || !save.needs_done {
                self.restorable.insert(step.into());
            }
        }
    }

    pub fn at(&self, step: f64) -> Option<&AtStep> {
        self.by_step.get(&step.into())
    }

    /// Records that the checkpoint which a restore has loaded was complete after all.
    pub fn confirm(&mut self, step: f64, location: Location) {
        if let Some(at_step) = self.by_step.get_mut(&step.into()) {
            at_step.latest_complete = Some(location);
        }
    }

    pub fn highest_restorable(&self, steps: RangeInclusive<f64>) -> Option<f64> {
        let highest = self.restorable.range(..=Step::from(*steps.end())).next_back();
        highest.map(|step| step.0).filter(|step| steps.contains(step))
    }

    /// Of two that are equally near, the one that was written first.
    pub fn nearest(&self, step: f64) -> Option<Entry> {
        let below = self.by_step.range(..Step::from(step)).next_back();
        let above = self.by_step.range(Step::from(step)..).next();
        let neighbours = below.into_iter().chain(above).map(|(_, at_step)| at_step.first);
        neighbours.min_by_key(|entry| (Step::from((entry.step - step).abs()), entry.location))
    }

    pub fn step_of_label(&self, label: Option<u64>) -> Option<f64> {
        self.by_label.get(&label).copied().flatten()
    }
}

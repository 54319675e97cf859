//! What the scheduler knows of a whole job, and no single node can see.

use serde::{Deserialize, Serialize};

use super::digest::Failure;
use super::event::{Reason, Role};
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

const MAX_INCIDENTS: usize = 256;
const MAX_SIZES: usize = 512;
/// Pods that fail, or that come and go, this close together do so for one reason.
const TOGETHER: f64 = 20.0;
/// The longest that a pod is taken to need for leaving once it has been told to.
const GRACE: f64 = 600.0;
/// The scheduler's times are whole seconds, and by another clock.
pub const COARSE: f64 = 5.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerState {
    /// Of its workload, and the kind of what made that, where its pods do not tell.
    pub uid: Option<String>,
    pub kind: Option<String>,
    pub submitted: Option<Time>,
    pub is_suspended: bool,
    pub resumed: Option<Time>,
    pub outcome: Option<Outcome>,
    pub ended: Option<Time>,
    /// In order of time.
    pub incidents: Vec<Incident>,
    /// From each of those times on, its pods held that many GPUs.
    pub sizes: Vec<(Time, u32)>,
    /// Sorted.
    pub nodes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
}
enum_fallback!(Outcome::Failed);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub at: Time,
    /// It was only noticed then, and may have come at any time since the last line.
    #[serde(default)]
    pub is_late: bool,
    /// The pod that it ended. With none, it ended them all.
    pub unit: Option<String>,
    pub failure: Failure,
}

impl Incident {
    /// Whether that is the deletion of a pod, and came of this.
    pub fn explains(&self, at: Time, failure: &Failure) -> bool {
        (self.at - COARSE..self.at + GRACE).contains(&at)
            && (failure.reason, failure.role) == (Reason::Killed, Role::Scheduler)
    }
}

impl SchedulerState {
    pub fn end(&mut self, outcome: Outcome, at: Time) {
        (self.outcome, self.ended, self.is_suspended) = (Some(outcome), Some(at), false);
    }

    /// For a job whose last line came then. A run may go on in another workload.
    pub fn outcome_after(&self, last_line: Time, is_tied: bool) -> Option<Outcome> {
        self.outcome.filter(|_| !is_tied || self.ended.is_some_and(|at| last_line < at + TOGETHER))
    }

    /// Of many alike, two are kept: enough to show that no one node is to blame.
    pub fn add_incident(&mut self, new: Incident) {
        let kind = |own: &Incident| (own.failure.reason, own.failure.role, own.unit.is_some());
        let alike = || {
            let all = self.incidents.iter();
            all.filter(|old| kind(old) == kind(&new) && (old.at - new.at).abs() < TOGETHER)
        };
        let is_repeat = |old: &Incident| old.unit == new.unit && (old.at - new.at).abs() < 1.0;
        if alike().count() < 2 && !alike().any(is_repeat) {
            self.incidents.insert(self.incidents.partition_point(|old| old.at <= new.at), new);
            self.incidents.drain(..self.incidents.len().saturating_sub(MAX_INCIDENTS));
        }
    }

    pub fn set_size(&mut self, at: Time, gpus: u32) {
        match self.sizes.as_mut_slice() {
            [.., (_, last)] if *last == gpus => {}
            [.., (_, before), (since, last)]
                if at - *since < TOGETHER && (*before < *last) == (*last < gpus) =>
            {
                *last = gpus;
            }
            known => {
                let at = known.last().map_or(at, |(since, _)| since.max(at));
                self.sizes.push((at, gpus));
            }
        }
        self.sizes.drain(..self.sizes.len().saturating_sub(MAX_SIZES));
    }

    /// Each size between two instants, with the seconds for which it held.
    pub fn sizes_between(&self, from: Time, to: Time) -> impl Iterator<Item = (f64, f64)> {
        let ends = self.sizes.iter().skip(1).map(|(at, _)| *at).chain([f64::MAX]);
        let all = self.sizes.iter().zip(ends);
        all.map(move |((start, gpus), end)| (f64::from(*gpus), end.min(to) - start.max(from)))
            .filter(|(gpus, seconds)| *gpus > 0.0 && *seconds > 0.0)
    }
}

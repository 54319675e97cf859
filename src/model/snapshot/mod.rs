//! What goodput knows of each job. Every output reads this, and none does arithmetic of its own.
//! The JSON names are a promise to users: add to them, and never change one.

mod advice;
mod alert;
mod category;
mod caveat;
pub mod coarse_timeline;
pub mod detail;
mod events;
mod gpus;
mod job;
mod rollup;
pub mod start_reason;
mod suspects;
mod sweep;
mod times;
mod units;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

pub use advice::{Advice, AdviceKind};
pub use alert::{Alert, Firing};
pub use category::{Category, PerCategory};
pub use caveat::{Caveat, Remedy};
pub use events::{Blame, Checkpoint, Interruption, Phase, Restore};
pub use gpus::{Amounts, GpuSource};
pub use job::{Job, Period, Status};
pub use rollup::{By, Group, Rollup};
pub use suspects::{SuspectNode, suspect_nodes};
pub use sweep::SweepSums;
pub use times::{Segment, Times};
pub use units::{Seconds, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub jobs: Vec<Job>,
    /// The sweeps whose sums this agent exports.
    pub groups: Vec<SweepSums>,
}

impl Snapshot {
    pub fn of(jobs: Vec<Job>) -> Self {
        Self { jobs, groups: Vec::new() }
    }

    /// Across its jobs, so it stays true when they are narrowed down.
    pub fn suspect_nodes(&self) -> Vec<SuspectNode> {
        suspect_nodes(&self.jobs)
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self { jobs, .. }, mut fields) = (self, serializer.serialize_struct("Snapshot", 2)?);
        fields.serialize_field("jobs", jobs)?;
        fields.serialize_field("suspectNodes", &self.suspect_nodes())?;
        fields.end()
    }
}

//! The results: what goodput knows about each job. The ledger writes these types, and every output
//! reads them.
//!
//! - `Job` (`job`) is one job exactly as the JSON shows it. Its parts are in `times`, `gpus`,
//!   `bill`, `efficiency`, `events`, `alert`, `advice`, `caveat`, `confidence`, `detail` and
//!   `decision`.
//! - `AccountedJob` adds the timeline and the `coarse_timeline`, which spans and periods need.
//! - `rollup`, `sweep` and `suspects` combine several jobs. `missing` says which jobs a list lacks.
//!
//! The JSON names are a promise to users, and `Job` is also stored with compacted history. Add
//! fields and variants, and never rename one.

mod accounted_job;
mod advice;
mod alert;
mod bill;
mod category;
mod caveat;
pub mod coarse_timeline;
mod confidence;
mod decision;
pub mod detail;
mod efficiency;
mod events;
mod gpus;
mod job;
mod missing;
mod rollup;
pub mod start_reason;
mod suspects;
mod sweep;
mod times;
mod units;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

pub use accounted_job::AccountedJob;
pub use advice::{Advice, AdviceKind};
pub use alert::{Alert, FiringAlert};
pub use bill::{Bill, CurrencyCost};
pub use category::{Category, PerCategory};
pub use caveat::{Caveat, Remedy};
pub use confidence::Confidence;
pub use decision::{CitedLine, Decision, DecisionKind, LineRole};
pub use efficiency::{
    Coincidence, CoincidenceKind, Efficiency, MfuSource, Slowdown, Straggler, StragglerSource,
};
pub use events::{CauseCount, Checkpoint, Interruption, MissingRank, Phase, Restore};
pub use gpus::{Amounts, GpuSource, OtherCost};
pub use job::{Job, Period, Status};
pub use missing::{LatestEnds, MissingJobs, MissingReason, Partial};
pub use rollup::{GroupBy, Rollup, RollupGroup};
pub use suspects::{SuspectNode, suspect_nodes};
pub use sweep::SweepSums;
pub use times::{Segment, Times};
pub use units::{Seconds, Timestamp, rounded, rounded_hours};

/// Everything that one process has accounted for at one moment. Exporters read it as it is. Views
/// turn it into a `JobList`, possibly narrowed to a period.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub jobs: Vec<AccountedJob>,
    /// The sweeps whose sums this agent exports.
    pub sweeps: Vec<SweepSums>,
    /// The jobs that `jobs` may lack, whenever they ran.
    pub missing: Vec<MissingJobs>,
}

impl Snapshot {
    pub fn from_jobs(jobs: Vec<AccountedJob>) -> Self {
        Self { jobs, ..Self::default() }
    }
}

/// Jobs to be shown to a user. Its JSON also has the suspect nodes among them.
#[derive(Clone, Debug, Default)]
pub struct JobList {
    pub jobs: Vec<Job>,
}

impl JobList {
    pub fn new(jobs: Vec<Job>) -> Self {
        Self { jobs }
    }

    /// Computed on demand, so that it stays true when jobs are filtered out of the list.
    pub fn suspect_nodes(&self) -> Vec<SuspectNode> {
        suspect_nodes(&self.jobs)
    }
}

impl FromIterator<AccountedJob> for JobList {
    fn from_iter<I: IntoIterator<Item = AccountedJob>>(jobs: I) -> Self {
        Self::new(jobs.into_iter().map(|accounted| accounted.job).collect())
    }
}

impl From<Snapshot> for JobList {
    fn from(snapshot: Snapshot) -> Self {
        snapshot.jobs.into_iter().collect()
    }
}

impl Serialize for JobList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("JobList", 2)?;
        fields.serialize_field("jobs", &self.jobs)?;
        fields.serialize_field("suspectNodes", &self.suspect_nodes())?;
        fields.end()
    }
}

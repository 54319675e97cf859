//! A job's digests, turned into a timeline and totals by the rules in `docs/accounting.md`.
//!
//! It is a function of the digests and a given "now": it does no I/O and reads no clock.

mod account;
mod alignment;
mod attempt;
mod authority;
mod bars;
mod cause;
mod caveats;
mod chapter;
mod epochs;
mod evidence;
mod excess;
mod hints;
mod layout;
mod life;
mod pace;
mod pause;
mod readings;
mod restore;
mod rollback;
mod silent_saves;
mod summary;
mod tail;
#[cfg(test)]
pub mod tests;
mod track;

use std::sync::Arc;

use crate::digest::Digest;
use crate::snapshot::Job;
use crate::time::{DAY, Time};
use attempt::Attempt;

/// How long a job may be silent before it counts as over.
pub const DEFAULT_TIMEOUT: f64 = DAY;

/// The sources that go by one name. They may hold several jobs, one after another.
pub struct Workload {
    pub name: String,
    pub namespace: Option<String>,
    /// The user said that all of it is one run.
    pub tied: bool,
    pub sources: Vec<Source>,
}

#[derive(Clone)]
pub struct Source {
    pub origin: Arc<Origin>,
    pub digest: Arc<Digest>,
}

/// Where a source's log comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub id: String,
    /// Shared by the sources of one pod, and by a `.out` and its `.err`.
    pub unit: String,
    /// A pod's container. A file has none.
    pub container: Option<String>,
    /// The pod's place in its job, if its name tells: whichever pod takes it replaces this one.
    pub replica: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum View {
    /// The logs are all there is.
    AsOfLastLine,
    /// The job may go on. It is over once nothing has been learnt of it for too long.
    Live { now: Time, timed_out: bool, timeout: f64 },
}

/// The workload's jobs, oldest first. The order of its sources does not matter.
pub fn jobs(workload: &Workload, view: View) -> Vec<Job> {
    let mut sources = alignment::on_one_clock(&workload.sources);
    let authority = authority::Authority::of(&sources);
    epochs::renumber(&mut sources, &authority);
    hints::resolve(&mut sources, &authority);
    let evidence = evidence::gather(&sources, &authority);
    let attempts = attempt::split(&evidence);
    let timeout = if let View::Live { timeout, .. } = view { timeout } else { DEFAULT_TIMEOUT };
    let runs: Vec<&[Attempt<'_>]> = attempts
        .chunk_by(|before, after| workload.tied || after.goes_on_from(before, timeout))
        .collect();

    let mut jobs = Vec::new();
    for (index, attempts) in runs.iter().enumerate() {
        // A job that another has followed is over.
        let is_last = index + 1 == runs.len();
        let view = if is_last { view } else { View::Live { now: 0.0, timed_out: true, timeout } };
        if runs.len() == 1 || attempts.iter().any(Attempt::shows_training) {
            jobs.push(summary::of(workload, &account::settle(attempts, view), is_last));
        }
    }
    jobs
}

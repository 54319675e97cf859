//! A job's digests, turned into a timeline and totals by the rules in `docs/accounting.md`.
//!
//! It is a function of the digests and a given "now": it does no I/O and reads no clock.

mod attempts;
mod checkpoints;
mod compaction;
mod live_signals;
mod normalize;
mod period;
pub mod summary;
#[cfg(test)]
pub mod tests;
mod timeline;
mod totals;

use std::sync::Arc;

use crate::model::digest::Digest;
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::redact::HoldsLogText;
use crate::model::scheduler::SchedulerState;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::AccountedJob;
use crate::util::time::{DAY, Time};
use attempts::attempt::Attempt;
use attempts::{job_split, split};
pub use compaction::cuts::{MIN_WEIGHT_TO_COMPACT, weight_limit};
pub use compaction::{Compaction, NoCut, settle};
pub use live_signals::{GpuActivity, GpuVerdict, LiveSignals, UnreadableLog};
use normalize::epochs::{self, Numbering};
use normalize::{alignment, checkpoint_numbers, incidents, precedence};
pub use period::within;
use summary::detail;
use timeline::account::Account;
use timeline::passes;
pub use totals::compacted::CompactedHistory;

/// How long a job may be silent before it counts as over.
pub const DEFAULT_TIMEOUT: f64 = DAY;

/// The sources that go by one name. They may hold several jobs, one after another.
#[derive(Clone)]
pub struct LedgerInput {
    pub name: String,
    pub namespace: Option<String>,
    /// The user said that all of it is one run.
    pub tied: bool,
    pub sources: Vec<Source>,
    pub base: Option<Arc<CompactedHistory>>,
    pub setting: Arc<AccountingConfig>,
    pub hardware: Arc<GpuUsage>,
    pub schedule: Arc<SchedulerState>,
    /// How late its steps are heard of, where another node reads them.
    pub delay: f64,
    pub live_signals: LiveSignals,
}

impl LedgerInput {
    /// A workload with no compacted history, default settings and no GPU samples.
    pub fn new(key: &JobKey, sources: Vec<Source>) -> Self {
        Self {
            name: key.name.clone(),
            namespace: key.namespace.clone(),
            tied: key.is_tied(),
            sources,
            base: None,
            setting: Default::default(),
            hardware: Default::default(),
            schedule: Default::default(),
            delay: 0.0,
            live_signals: LiveSignals::default(),
        }
    }
}

#[derive(Clone)]
pub struct Source {
    pub origin: Arc<Origin>,
    pub digest: Arc<Digest>,
}

#[derive(Clone, Copy, Debug)]
pub enum View {
    /// The logs are all there is.
    AsOfLastLine,
    /// The job may go on. It is over once nothing has been learnt of it for too long.
    Live { now: Time, timed_out: bool, timeout: f64 },
}

/// The workload's jobs, oldest first. The order of its sources does not matter.
///
/// Every output gets its jobs from here, so this is where their log text passes the gate.
pub fn jobs(workload: &LedgerInput, view: View) -> Vec<AccountedJob> {
    let finished = workload.base.iter().flat_map(|base| base.finished_jobs());
    let finished = finished.map(|mut job| {
        job.detail = workload.setting.has_detail.then(|| detail::of_settled(&job).into());
        job
    });
    let mut jobs: Vec<AccountedJob> = with_accounts(workload, view, |accounts, _| {
        finished.chain(accounts.iter().map(|account| summary::of(workload, account))).collect()
    });
    jobs.iter_mut().for_each(|job| job.redact(&workload.setting.redaction));
    jobs
}

/// Gives `read` the account of each job that has not gone into the base whole.
fn with_accounts<T>(
    workload: &LedgerInput,
    view: View,
    read: impl FnOnce(&[Account<'_>], &Numbering) -> T,
) -> T {
    let base = workload.base.as_deref();
    let trimmed = base.map(|base| base.trim(&workload.sources));
    let mut sources = alignment::on_one_clock(trimmed.as_ref().unwrap_or(&workload.sources));
    incidents::explain_incidents(&workload.schedule, &mut sources);
    let authority = precedence::ProfilePrecedence::new(&sources);
    let numbering = epochs::renumber(&mut sources, &authority, base.map(|base| &base.epochs));
    checkpoint_numbers::resolve(&mut sources, &authority);
    let evidence = normalize::accepted_events(&sources, &authority);
    let attempts = split::into_attempts(&evidence);
    let timeout = if let View::Live { timeout, .. } = view { timeout } else { DEFAULT_TIMEOUT };
    let runs = job_split::into_jobs(&attempts, workload.tied, timeout);

    let mut accounts = Vec::new();
    for (index, job) in runs.iter().enumerate() {
        // A job that another has followed is over.
        let is_last = index + 1 == runs.len();
        let view = if is_last { view } else { View::Live { now: 0.0, timed_out: true, timeout } };
        let past = base.map(|base| &base.past).filter(|_| index == 0);
        if runs.len() == 1 || past.is_some() || job.attempts.iter().any(Attempt::shows_training) {
            let is_first = accounts.is_empty() && base.is_none_or(|base| base.finished.is_empty());
            accounts.push(Account {
                is_first,
                ..passes::account_for(workload, *job, view, is_last, past)
            });
        }
    }
    read(&accounts, &numbering)
}

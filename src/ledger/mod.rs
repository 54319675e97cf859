//! The ledger: computes jobs, with their timelines and totals, from the digests of their logs.
//!
//! `parse` turns each log into a digest, and `output` shows what the ledger returns. The ledger is
//! a pure function of a `LedgerInput` and a `View`: it does no I/O, reads no clock and keeps no
//! state. It starts from scratch every time, so a late line can correct what earlier lines
//! suggested. `docs/reference/accounting.md` states its rules.
//!
//! `jobs` runs these stages in order:
//!
//! - `normalize` puts all sources on one clock and one step numbering, and decides which profile to
//!   believe about each kind of event.
//! - `event_files` merges TensorBoard's event files into the logs, if the workload has any.
//! - `attempts` splits the events into attempts, and groups the attempts into jobs.
//! - `checkpoints` finds each attempt's checkpoints and evaluations, and the step that it resumed
//!   from.
//! - `timeline` assigns every second to a category, applies the rollbacks and decides the status.
//!   Its result is one `Account` for each job.
//! - `summary` turns each account into an `AccountedJob`, with costs, alerts, advice and caveats.
//!
//! `link` runs before all that, and decides which logs and event files are one workload. So does
//! `independence`, which decides whether a workload's pods are separate runs.
//!
//! Two more operations build on the stages. `compaction` replaces old history by the sums in `totals`,
//! so that a job of any length fits in bounded memory. `period` narrows a computed job to a period.
//! `usage` divides a node's GPU time among computed jobs.

mod attempts;
mod checkpoints;
mod compaction;
mod event_files;
pub mod independence;
pub mod link;
mod live_signals;
mod normalize;
mod period;
pub mod summary;
#[cfg(test)]
pub mod tests;
mod timeline;
mod totals;
pub mod usage;

use std::sync::Arc;

use crate::model::digest::Digest;
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::price_history::PriceHistory;
use crate::model::redact::HoldsLogText;
use crate::model::scheduler::SchedulerState;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::AccountedJob;
use crate::util::time::{SECS_PER_DAY, Time};
use attempts::{idle_runs, job_split, outlived, rollout, split};
pub use compaction::cuts::{MIN_WEIGHT_TO_COMPACT, weight_limit};
pub use compaction::{Compaction, NoCut, compact};
pub use live_signals::{GpuActivity, GpuVerdict, LiveSignals, UnreadableLog};
use normalize::epochs::{self, Renumbering};
use normalize::{alignment, checkpoint_numbers, flushes, incidents, precedence};
pub use period::narrow_to_period;
use summary::{checkpoint_plan, detail};
use timeline::account::Account;
use timeline::held_start::{self, Holdings};
use timeline::{held_gpus, passes, status};
pub use totals::compacted::CompactedHistory;

/// How long a job may be silent before it counts as over, unless the user sets another timeout. It
/// must outlast a wait in a busy queue, or a restart would be listed as a new job.
pub const DEFAULT_TIMEOUT_SECS: f64 = SECS_PER_DAY;

/// Everything that is known about one workload, which is the sources that share a job key. A
/// workload may hold several jobs, one after another.
///
/// The large parts are behind `Arc`s, so the agent can copy this under its locks and run the ledger
/// without them.
#[derive(Clone)]
pub struct LedgerInput {
    pub name: String,
    pub namespace: Option<String>,
    /// The user has said that all sources are one job, so the workload is never split into several.
    pub is_one_job: bool,
    pub sources: Vec<Source>,
    /// What is kept of the history that the digests have dropped.
    pub compacted: Option<Arc<CompactedHistory>>,
    pub config: Arc<AccountingConfig>,
    /// The prices over time. Without this, those in `config` apply to all of it.
    pub price_history: Option<Arc<PriceHistory>>,
    /// The GPUs that agents have seen the workload hold, and their faults.
    pub gpu_usage: Arc<GpuUsage>,
    /// What Kubernetes or Slurm says about the workload.
    pub scheduler: Arc<SchedulerState>,
    /// How late the workload's step lines arrive, if another node reads them. Otherwise 0.
    pub remote_lag_secs: f64,
    pub live_signals: LiveSignals,
}

impl LedgerInput {
    /// Returns a workload with no compacted history, default settings and no GPU samples.
    pub fn new(key: &JobKey, sources: Vec<Source>) -> Self {
        Self {
            name: key.name.clone(),
            namespace: key.namespace.clone(),
            is_one_job: key.is_tied(),
            sources,
            compacted: None,
            config: Default::default(),
            price_history: None,
            gpu_usage: Default::default(),
            scheduler: Default::default(),
            remote_lag_secs: 0.0,
            live_signals: LiveSignals::default(),
        }
    }
}

/// One log: where it comes from, and its events.
#[derive(Clone)]
pub struct Source {
    pub origin: Arc<Origin>,
    pub digest: Arc<Digest>,
}

/// The moment from which the ledger looks at a workload.
#[derive(Clone, Copy, Debug)]
pub enum View {
    /// The logs were read once, as by `goodput report`. Time stops at their last line.
    AsOfLastLine,
    /// The logs are being followed, so silence until `now` counts. `timed_out` says that nothing
    /// has been heard of the workload for `timeout` seconds, so that its last job is over.
    Live { now: Time, timed_out: bool, timeout: f64 },
}

/// Returns the workload's jobs, oldest first. The order of its sources does not matter.
///
/// Every output gets its jobs from here, so this is where their log text is redacted.
pub fn jobs(workload: &LedgerInput, view: View) -> Vec<AccountedJob> {
    let mut jobs: Vec<AccountedJob> =
        workload.compacted.iter().flat_map(|history| history.finished_jobs()).collect();
    if workload.config.has_detail {
        for job in &mut jobs {
            job.detail = Some(Box::new(detail::from_totals(job)));
        }
    }
    with_accounts(workload, view, |accounts, _| {
        jobs.extend(accounts.iter().map(summary::summarize))
    });
    for job in &mut jobs {
        // Compaction needs these among the metrics, so they are removed only here.
        job.metrics.retain(|name, _| !checkpoint_plan::VALUE_NAMES.contains(&name.as_str()));
        job.redact(&workload.config.redaction);
    }
    jobs
}

/// Whether a progress bar alone shows training in a log that no profile has identified.
pub fn shows_lone_bar(source: Source) -> bool {
    let mut sources = [source];
    normalize::bars::identify_by_lone_bar(&mut sources);
    sources[0].digest.is_training()
}

/// Runs every stage before `summary`, and calls `read` with the account of each job that has not
/// been compacted entirely. The accounts borrow from this function's locals, so they cannot be
/// returned.
fn with_accounts<T>(
    workload: &LedgerInput,
    view: View,
    read: impl FnOnce(&[Account<'_>], &Renumbering) -> T,
) -> T {
    let history = workload.compacted.as_deref();
    let trimmed = history.map(|history| history.trim(&workload.sources));
    let all_sources = trimmed.as_ref().unwrap_or(&workload.sources);
    let (files, logs): (Vec<Source>, Vec<Source>) =
        all_sources.iter().cloned().partition(|source| source.digest.event_file.is_some());
    let mut sources = alignment::on_one_clock(&alignment::without_sidecars(logs, &files));
    normalize::drop_detours(&mut sources);
    normalize::bars::identify_by_lone_bar(&mut sources);
    let mut precedence = if files.is_empty() {
        precedence::ProfilePrecedence::new(&sources)
    } else {
        precedence::ProfilePrecedence::beside_event_files(&sources)
    };
    let mut epoch_numbering =
        epochs::renumber(&mut sources, &precedence, history.map(|history| &history.epochs));
    flushes::mark_buffered(&mut sources, &precedence);
    if !files.is_empty() {
        let mut processes = event_files::process::join(&files);
        let offset_at_cut = history.map_or(0, |history| history.epochs.event_file_offset);
        epoch_numbering.event_file_offsets =
            event_files::resumed_count::continue_counts(&mut processes, offset_at_cut);
        sources = event_files::merge(&sources, &precedence, processes);
        precedence.add_event_files(&sources);
    }
    incidents::explain_incidents(&workload.scheduler, &mut sources);
    checkpoint_numbers::resolve(&mut sources, &precedence);
    let mut events = normalize::accepted_events(&sources, &precedence);

    idle_runs::drop_sources(&mut events);
    rollout::drop_waiting_sources(&mut events);
    let mut attempts = split::into_attempts(&events);
    outlived::end_with_training(&mut attempts, &workload.scheduler);
    idle_runs::drop_attempts(&mut attempts);
    if workload.is_one_job {
        job_split::mark_stages(&mut attempts);
    }
    let timeout =
        if let View::Live { timeout, .. } = view { timeout } else { DEFAULT_TIMEOUT_SECS };
    let jobs = job_split::into_jobs(&attempts, workload.is_one_job, timeout);

    let has_finished_jobs = history.is_some_and(|history| !history.finished.is_empty());
    let gpu_counts = held_gpus::for_workload(workload);
    let mut accounts: Vec<Account<'_>> = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let compacted = if index == 0 { history.map(|history| &history.job_at_cut) } else { None };
        let is_last = index + 1 == jobs.len();
        let may_be_starting = is_last && matches!(view, View::Live { timed_out: false, .. });
        // A stretch of log that shows no training is a job only if the workload has nothing else.
        if compacted.is_none() && jobs.len() > 1 && !job.shows_training(may_be_starting) {
            continue;
        }
        // A job that another has followed is over.
        let over = View::Live { now: 0.0, timed_out: true, timeout };
        let previous_job = index.checked_sub(1).and_then(|previous| jobs[previous].attempts.last());
        let previous_end = previous_job.map_or(f64::MIN, |attempt| attempt.end);
        let holdings = Holdings { gpu_counts: &gpu_counts, previous_end };
        let job = if compacted.is_some() { *job } else { held_start::without_idle_attempts(*job) };
        let account_as_of =
            |view| passes::account_for(workload, job, holdings, view, is_last, compacted);
        let mut account = account_as_of(if is_last { view } else { over });
        if status::has_ended_silently(&account) {
            account = account_as_of(over);
        }
        accounts.push(Account { is_first: accounts.is_empty() && !has_finished_jobs, ..account });
    }
    read(&accounts, &epoch_numbering)
}

//! A workload: the sources under one job key, and all else that their jobs are computed from.
//!
//! This file has the type, its set of sources, and the capture of the ledger's inputs.
//!
//! - `jobs` runs the ledger, caches its result, and lists the jobs.
//! - `compaction` moves old events into the compacted history, and `retention` bounds that history.
//! - `remote` holds what the exchange has from other nodes, and `sharing` is the interface for
//!   `cluster`. `copies` merges several nodes' copies of one file.
//! - `gpus` records the samples of its GPUs, and compares them with those on other nodes.
//! - `runs` finds out whether the workload's pods are independent runs.
//! - `idle_runs` recognises the restarts after a finished training, which need not be kept.
//! - `export_state` is what must be stored for jobs to keep their ids across a restart.
//! - `from_exchange` computes jobs from the exchange alone, for commands that run without an agent.

mod compaction;
mod copies;
mod export_state;
mod from_exchange;
mod gpus;
mod idle_runs;
mod jobs;
mod remote;
mod retention;
mod runs;
mod sharing;

use std::sync::Arc;

use super::gpu_health::GpuHealthWindow;
use super::gpu_sample::CurrentJob;
use super::gpu_window::OpenWindow;
use super::settings::JobSettings;
use super::source::{SourceHandle, SourceState};
use crate::ledger::{self, CompactedHistory, GpuVerdict, LiveSignals, Source, UnreadableLog, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::platform::exchange::Pin;
use crate::util::sync::lock;
use crate::util::time::Time;
pub use compaction::CompactionContext;
use compaction::FailedCompaction;
pub use export_state::{ExportState, ExportVersion};
pub use from_exchange::jobs_from_records;
use jobs::CachedLedger;
use remote::{RemoteLag, RemoteState};
pub use runs::Inheritance;

/// How long a source is kept after its log has gone, at the least. A log that shows no training may
/// belong to a job whose other logs have yet to show it.
const KEEP_GONE_SOURCE_SECS: f64 = 600.0;
/// A log that has been behind for this long raises the `blind` alert.
const BLIND_AFTER_SECS: f64 = 60.0;

/// The sources under one job key, with their compacted history, their GPU use, and what other nodes
/// have shared about them. The ledger turns these into one or more jobs.
///
/// A workload lives behind a mutex in the `Registry`, which adds and removes its sources. The
/// methods lock the sources one at a time, so the caller must hold no source's lock. Functions that
/// run the ledger take the mutex itself, and release it while they compute.
///
/// The history accounts for everything before its cut, and the sources for everything after. Both
/// change under one hold of the lock, so that no event is counted twice or lost.
#[derive(Default)]
pub struct Workload {
    /// Each source, with the number that it is stored under.
    sources: Vec<(u64, SourceHandle)>,
    /// `None` until the first compaction.
    history: Option<Arc<CompactedHistory>>,
    /// The GPUs that the workload has held on this node.
    gpu_usage: Arc<GpuUsage>,
    remote: RemoteState,
    gpu_health: GpuHealthWindow,
    gpu_window: OpenWindow,
    is_removed: bool,
    /// When a pod of the workload last held GPUs on this node and had no log here.
    held_without_log_at: Option<Time>,
    /// The jobs that are too old to be listed had all ended by this time.
    expired_until: Option<Time>,
    /// When the jobs were last listed, and the latest of those jobs.
    current: Option<(Time, CurrentJob)>,
    /// The last ledger that was computed. It may be outdated.
    ledger: Option<Arc<CachedLedger>>,
    /// Rises with each change to the ledger's inputs that no source's version shows.
    revision: u64,
    failed_compaction: FailedCompaction,
    /// A warning about the memory limit has been logged. Each workload gets only one.
    has_warned_of_limit: bool,
}

/// A source on its way to another workload, with what it takes along from the previous one.
pub struct DetachedSource {
    pub(super) number: u64,
    source: SourceHandle,
    history: Option<Arc<CompactedHistory>>,
    gpu_usage: Arc<GpuUsage>,
    pins: Vec<Pin>,
}

/// Identifies a ledger's inputs, except for the time and the GPUs held. Later inputs compare
/// greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InputVersion {
    revision: u64,
    /// The sum of the versions of the sources and of the exchange.
    contents: u64,
}

/// How much of a workload's logs has been read. A later variant is further behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadProgress {
    UpToDate,
    /// A log that had been read to its end has a backlog, or is being read again with new profiles.
    Behind,
    /// A log has not been read to its end since the agent found it, or since the agent started.
    HalfRead,
}

/// A copy of a workload's state at one moment, from which a ledger is computed without the lock.
struct WorkloadCopy {
    input: ledger::LedgerInput,
    view: View,
    version: InputVersion,
    last_activity_at: Time,
    progress: ReadProgress,
    /// The time of the last line read from a log that has a backlog. `f64::MAX` if none has.
    backlog_starts_at: Time,
    remote_lag: RemoteLag,
}

impl WorkloadCopy {
    /// Returns the size of the inputs, which predicts how long the ledger takes.
    fn weight(&self) -> usize {
        self.input.sources.iter().map(|source| source.digest.weight()).sum()
    }
}

impl Workload {
    /// Returns when a training log last had new lines on any node, or the scheduler last resumed or
    /// ended the job. `None` if no log shows training. A sidecar's lines do not keep a job alive.
    fn last_activity_at(&self) -> Option<Time> {
        let if_training =
            |source: &SourceState| source.is_training().then_some(source.meta().last_activity_at);
        let local = self.sources.iter().filter_map(|(_, source)| if_training(&lock(source)));
        let latest = local
            .chain(self.remote.training_sources().map(|shared| shared.last_activity_at))
            .reduce(f64::max)?;
        let schedule = &self.remote.schedule;
        Some([schedule.resumed, schedule.ended].into_iter().flatten().fold(latest, f64::max))
    }

    /// Returns a number that changes whenever one of this node's sources does.
    pub fn local_version(&self) -> u64 {
        self.sources.iter().map(|(_, source)| lock(source).version() + 1).sum()
    }

    /// Whether any log of the workload shows training, on any node.
    pub fn trains(&self) -> bool {
        self.last_activity_at().is_some()
    }

    /// Whether the workload's GPUs on this node have been doing real work up to `now`.
    pub fn are_gpus_working(&self, now: Time) -> bool {
        self.gpu_health.activity(now).is_some_and(|gpus| gpus.verdict == GpuVerdict::Working)
    }

    /// Copies the ledger's inputs. Call this only for a workload that trains.
    ///
    /// This also updates each source in two ways: it becomes part of a job, so that its input reads
    /// it promptly, and it gets back any published digest that this agent has lost. The latter must
    /// happen under the same lock as the copy, or the figures could briefly go backwards.
    fn capture(
        &self,
        key: &JobKey,
        last_activity_at: Time,
        mut now: Time,
        settings: &JobSettings,
    ) -> WorkloadCopy {
        let mut sources = Vec::new();
        let mut version = self.remote.version;
        let mut live_signals = LiveSignals {
            gpus: self.gpu_health.activity(now),
            unreadable_log: self.unreadable_log(now),
            ..LiveSignals::default()
        };
        let mut backlog_starts_at = f64::MAX;
        let mut progress = ReadProgress::UpToDate;
        for (_, source) in &self.sources {
            let mut source = lock(source);
            source.mark_part_of_job();
            self.remote.restore_published_digest(&mut source);
            let ledger_source = source.to_ledger_source();
            version += source.version();
            live_signals.has_unchecked_writer |= source.has_unchecked_writer();
            let has_backlog =
                source.is_training() && (source.is_half_read() || source.has_backlog());
            if source.is_half_read() {
                progress = ReadProgress::HalfRead;
                live_signals.is_half_read = true;
            } else if has_backlog || (source.is_training() && source.is_rereading()) {
                progress = progress.max(ReadProgress::Behind);
            }
            // While a log is re-read, its digest is still the complete one from before.
            if has_backlog
                && !source.is_rereading()
                && let Some((_, last_line)) = ledger_source.digest.span
            {
                backlog_starts_at = backlog_starts_at.min(last_line);
            }
            // Time whose lines are unread must not count as silence, so the ledger's clock stops
            // there.
            if (source.is_half_read() || source.is_training())
                && let Some(since) = source.behind_since()
            {
                now = now.min(since);
            }
            sources.push(ledger_source);
        }
        let remote_lag = self.remote.merge_sources(&mut sources, settings.node.as_deref(), now);
        let timeout = settings.timeout_secs;
        let delay = if let RemoteLag::Late(delay) = remote_lag { delay } else { 0.0 };
        let timed_out = now - last_activity_at > timeout && !self.remote.schedule.is_suspended;
        WorkloadCopy {
            input: ledger::LedgerInput {
                remote_lag_secs: delay,
                live_signals,
                ..self.ledger_input(key, sources, now, settings)
            },
            view: View::Live { now, timed_out, timeout },
            version: InputVersion { revision: self.revision, contents: version },
            last_activity_at,
            progress,
            backlog_starts_at,
            remote_lag,
        }
    }

    /// Returns the first training log that cannot be read, or that has been behind for long.
    fn unreadable_log(&self, now: Time) -> Option<UnreadableLog> {
        self.sources.iter().find_map(|(_, source)| {
            let source = lock(source);
            if !source.is_training() || source.is_half_read() {
                return None;
            }
            let since = source.behind_since()?;
            let evidence = match source.fault() {
                Some(fault) => fault,
                None if now - since > BLIND_AFTER_SECS => "The agent is behind with its log.",
                None => return None,
            };
            Some(UnreadableLog { since, evidence: evidence.to_owned() })
        })
    }

    fn ledger_input(
        &self,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        settings: &JobSettings,
    ) -> ledger::LedgerInput {
        let hardware = match settings.has_exchange {
            true => {
                self.remote.total_gpu_usage(&self.gpu_usage, settings.node.as_deref(), now).into()
            }
            false => self.gpu_usage.clone(),
        };
        ledger::LedgerInput {
            compacted: self.history.clone(),
            config: settings.accounting.clone(),
            price_history: self.remote.prices.clone().or_else(|| Some(settings.price_history())),
            gpu_usage: hardware,
            scheduler: self.remote.schedule.clone(),
            ..ledger::LedgerInput::new(key, copies::merge_copies(sources))
        }
    }

    /// Call this after changing the history, the GPU faults or the set of sources.
    fn invalidate_ledger(&mut self) {
        self.revision += 1;
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceHandle> {
        self.sources.iter().map(|(_, source)| source)
    }

    pub(super) fn has_source(&self, source: &SourceHandle) -> bool {
        self.sources().any(|own| Arc::ptr_eq(own, source))
    }

    /// Returns each source with the number that it is stored under.
    pub(super) fn numbered_sources(&self) -> &[(u64, SourceHandle)] {
        &self.sources
    }

    pub(super) fn history(&self) -> Option<&Arc<CompactedHistory>> {
        self.history.as_ref()
    }

    /// Returns the GPUs that the workload has held on this node.
    pub fn gpu_usage(&self) -> &Arc<GpuUsage> {
        &self.gpu_usage
    }

    /// Sets the stored history. The stored sources have been trimmed to it already.
    pub(super) fn restore_history(&mut self, history: Arc<CompactedHistory>) {
        self.history = Some(history);
        self.invalidate_ledger();
    }

    pub(super) fn restore_gpu_usage(&mut self, gpu_usage: Arc<GpuUsage>) {
        self.gpu_usage = gpu_usage;
        self.invalidate_ledger();
    }

    pub(super) fn add_source(&mut self, number: u64, source: SourceHandle) {
        self.sources.push((number, source));
        self.invalidate_ledger();
    }

    /// Takes `source` out of this workload. Returns `None` if it is not here.
    pub(super) fn detach_source(&mut self, source: &SourceHandle) -> Option<DetachedSource> {
        let index = self.sources().position(|candidate| Arc::ptr_eq(candidate, source))?;
        let (number, source) = self.sources.remove(index);
        self.invalidate_ledger();
        // A job's exported id moves along with the last of its training logs.
        let pins = if self.trains() { Vec::new() } else { self.remote.pins.take() };
        let history = self.history.clone();
        Some(DetachedSource { number, source, history, gpu_usage: self.gpu_usage.clone(), pins })
    }

    /// Adds a source from another workload. A new workload also takes over that one's history.
    pub(super) fn attach_source(&mut self, detached: DetachedSource) {
        if self.sources.is_empty() && self.history.is_none() {
            self.history = detached.history;
            self.gpu_usage = detached.gpu_usage;
        }
        self.remote.add_pins(detached.pins);
        self.add_source(detached.number, detached.source);
    }

    /// Removes the sources whose logs are gone and that no listed job needs. Returns how many.
    pub(super) fn forget_expired_sources(&mut self, now: Time, settings: &JobSettings) -> usize {
        let last_activity_at = self.last_activity_at();
        let is_over = last_activity_at
            .is_none_or(|at| now - at > settings.timeout_secs.max(settings.keep_finished_secs));
        let finished = self.finished_training();
        let count_before = self.sources.len();
        self.sources.retain(|(_, source)| {
            let mut source = lock(source);
            let is_expired =
                source.meta().gone_at.is_some_and(|at| now - at > KEEP_GONE_SOURCE_SECS)
                    && (is_over
                        || (source.meta().is_trimmed && source.digest().span.is_none())
                        || finished.is_some_and(|finished| finished.has_no_use_for(&source)));
            if is_expired {
                source.mark_removed();
            }
            !is_expired
        });
        let removed_count = count_before - self.sources.len();
        if removed_count > 0 {
            self.invalidate_ledger();
            if is_over {
                self.expired_until = last_activity_at.or(self.expired_until);
            }
        }
        removed_count
    }

    /// Returns a time by which all jobs that are no longer listed had ended, or `None` if there are
    /// no such jobs. Call this after listing the jobs.
    pub fn forgotten_until(&self) -> Option<Time> {
        let in_history = self.history.as_ref().and_then(|history| history.forgotten_until);
        self.expired_until.into_iter().chain(in_history).reduce(f64::max)
    }

    /// Whether the workload has left the registry's map, so that nothing may be added to it.
    pub(super) fn is_removed(&self) -> bool {
        self.is_removed
    }

    pub(super) fn note_pod_without_log(&mut self, now: Time) {
        self.held_without_log_at = Some(now);
    }

    /// Whether this node has no log of the workload, but needs its jobs to tell what a pod's GPUs
    /// were used for.
    pub fn is_followed_for_usage(&self, now: Time) -> bool {
        self.sources.is_empty()
            && self.held_without_log_at.is_some_and(|at| now - at < KEEP_GONE_SOURCE_SECS)
    }

    /// Whether this node reads the workload's jobs only for its usage records. It does so too seldom
    /// to answer for them.
    pub(super) fn is_only_for_usage(&self) -> bool {
        self.held_without_log_at.is_some() && self.sources.is_empty() && !self.remote.is_leader
    }

    /// Marks the workload as removed if this agent has no use for it. If this returns true, the
    /// caller must take it out of the map before releasing its lock.
    pub(super) fn mark_removed_if_unused(&mut self, now: Time) -> bool {
        let is_unused = self.sources.is_empty()
            && !(self.remote.is_leader || self.is_followed_for_usage(now) || self.is_removed);
        self.is_removed |= is_unused;
        is_unused
    }
}

//! The sources that go by one name, and the base that their old history has settled into.

mod compaction;
mod copies;
mod export_state;
mod jobs;
mod outside;
mod remote;
mod retention;
mod shared;

use std::sync::Arc;

use super::gpu_health::{GpuHealthWindow, Sample};
use super::gpu_sample::{Current, Held, Observation};
use super::settings::JobSettings;
use super::source::{SourceHandle, SourceState};
use crate::ledger::{self, CompactedHistory, LiveSignals, Source, UnreadableLog, View};
use crate::model::gpu_usage::{GpuFault, GpuUsage, Holding};
use crate::model::job_key::JobKey;
use crate::platform::exchange::Pin;
use crate::util::sync::lock;
use crate::util::time::Time;
pub use compaction::CompactionContext;
use compaction::FailedTry;
pub use export_state::{ExportState, ExportVersion};
use jobs::Ledger;
pub use outside::jobs_in;
use remote::{Remote, RemoteLag};

/// How long a vanished log that showed no training is kept, in case its job turns out to train.
const LINGER: f64 = 600.0;
/// A log that has been behind for this long raises the `blind` alert.
const BLIND_AFTER_SECS: f64 = 60.0;

#[derive(Default)]
pub struct Workload {
    /// Each with the number that it is stored under.
    sources: Vec<(u64, SourceHandle)>,
    base: Option<Arc<CompactedHistory>>,
    hardware: Arc<GpuUsage>,
    remote: Remote,
    witness: GpuHealthWindow,
    /// It is no longer in the registry's map, so nothing may be added to it.
    is_removed: bool,
    /// When its jobs were last listed, and the latest of them.
    current: Option<(Time, Current)>,
    /// The last one that was computed. It may be outdated.
    ledger: Option<Arc<Ledger>>,
    /// Rises with each change to the ledger's inputs that no source's version shows.
    revision: u64,
    failed_try: FailedTry,
    /// The agent has logged that it reached a limit on memory, which it does once.
    has_warned_of_limit: bool,
}

/// A source on its way to another workload, with what it takes along from the previous one.
pub struct DetachedSource {
    number: u64,
    source: SourceHandle,
    base: Option<Arc<CompactedHistory>>,
    hardware: Arc<GpuUsage>,
    pins: Vec<Pin>,
}

/// Identifies a ledger's inputs, except for the time and the GPUs held. A later one is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    revision: u64,
    /// The sum of the versions of the sources and of the exchange.
    contents: u64,
}

/// How much of a workload's logs has been read. A later variant is further behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    UpToDate,
    /// A log that had been read to its end has a backlog, or is being read again with new profiles.
    Behind,
    /// A log has not been read to its end since the agent found it, or since the agent started.
    HalfRead,
}

/// What its sources hold at one moment.
struct Reading {
    workload: ledger::LedgerInput,
    view: View,
    version: Version,
    learnt_at: Time,
    progress: Progress,
    /// The time of the last line read from a log that has a backlog. `f64::MAX` if none has.
    backlog_starts_at: Time,
    hearing: RemoteLag,
}

impl Reading {
    /// A measure of how long its ledger takes.
    fn weight(&self) -> usize {
        self.workload.sources.iter().map(|source| source.digest.weight()).sum()
    }
}

impl Workload {
    /// When a source that trains last had news. Sidecars do not keep a job alive.
    fn learnt_at(&self) -> Option<Time> {
        let if_training =
            |source: &SourceState| source.is_training().then_some(source.meta().last_activity_at);
        let here = self.sources.iter().filter_map(|(_, source)| if_training(&lock(source)));
        let latest =
            here.chain(self.remote.training().map(|part| part.learnt_at)).reduce(f64::max)?;
        let schedule = &self.remote.schedule;
        Some([schedule.resumed, schedule.ended].into_iter().flatten().fold(latest, f64::max))
    }

    /// Changes with what has been read here.
    pub fn local_version(&self) -> u64 {
        self.sources.iter().map(|(_, source)| lock(source).version() + 1).sum()
    }

    pub fn trains(&self) -> bool {
        self.learnt_at().is_some()
    }

    fn read(
        &self,
        key: &JobKey,
        learnt_at: Time,
        mut now: Time,
        settings: &JobSettings,
    ) -> Reading {
        let (mut sources, mut version) = (Vec::new(), self.remote.version);
        let mut live_signals = LiveSignals {
            gpus: self.witness.activity(now),
            unreadable_log: self.unreadable_log(now),
            is_half_read: false,
        };
        let mut backlog_starts_at = f64::MAX;
        let mut progress = Progress::UpToDate;
        for (_, source) in &self.sources {
            let mut source = lock(source);
            source.mark_part_of_job();
            self.remote.hand_down(&mut source);
            let own = source.to_ledger_source();
            version += source.version();
            let has_backlog =
                source.is_training() && (source.is_half_read() || source.has_backlog());
            if source.is_half_read() {
                progress = Progress::HalfRead;
                live_signals.is_half_read = true;
            } else if has_backlog || (source.is_training() && source.is_rereading()) {
                progress = progress.max(Progress::Behind);
            }
            // While a log is read again, its digest is still the complete one from before.
            if has_backlog
                && !source.is_rereading()
                && let Some((_, last_line)) = own.digest.span
            {
                backlog_starts_at = backlog_starts_at.min(last_line);
            }
            // What has not been read is no silence.
            if let Some(since) =
                source.behind_since().filter(|_| source.is_half_read() || source.is_training())
            {
                now = now.min(since);
            }
            sources.push(own);
        }
        let hearing = self.remote.join(&mut sources, settings.node.as_deref(), now);
        let (timeout, delay) =
            (settings.timeout_secs, if let RemoteLag::Late(delay) = hearing { delay } else { 0.0 });
        let timed_out = now - learnt_at > timeout && !self.remote.schedule.is_suspended;
        Reading {
            workload: ledger::LedgerInput {
                delay,
                live_signals,
                ..self.with(key, sources, now, settings)
            },
            view: View::Live { now, timed_out, timeout },
            version: Version { revision: self.revision, contents: version },
            learnt_at,
            progress,
            backlog_starts_at,
            hearing,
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

    fn with(
        &self,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        settings: &JobSettings,
    ) -> ledger::LedgerInput {
        let hardware = match settings.has_exchange {
            true => self.remote.hardware(&self.hardware, settings.node.as_deref(), now).into(),
            false => self.hardware.clone(),
        };
        let (base, schedule) = (self.base.clone(), self.remote.schedule.clone());
        ledger::LedgerInput {
            base,
            setting: settings.accounting.clone(),
            hardware,
            schedule,
            ..crate::ledger::LedgerInput::new(&key, copies::join(sources))
        }
    }

    /// Call this after changing the base, the GPU faults or the set of sources.
    fn invalidate_ledger(&mut self) {
        self.revision += 1;
    }

    /// Takes what it holds at one sampling of the GPUs. Returns whether a fault is news.
    pub fn record_gpu_observation(
        &mut self,
        observation: &Observation,
        held: &[Held],
        node: Option<&String>,
    ) -> bool {
        let Observation { at, interval, .. } = *observation;
        if let Some(first) = held.first() {
            Arc::make_mut(&mut self.hardware).add(Holding {
                from: at - interval,
                to: at,
                gpus: held.iter().map(|own| own.share).sum(),
                model: if held.iter().all(|own| own.model == first.model) {
                    first.model.clone().unwrap_or_default()
                } else {
                    "mixed".to_owned()
                },
                is_shared: held.iter().any(|own| own.is_shared),
                joules: held.iter().map(|own| own.joules).reduce(|a, b| Some(a? + b?)).flatten(),
            });
            let samples =
                held.iter().map(|own| Sample::new(own, self.role_of(&own.unit))).collect();
            self.witness.add(at, interval, samples);
        }
        let mut is_news = false;
        for fault in observation.faults.iter().filter(|fault| fault.can_end_a_job()) {
            if self.witness.held_around(&fault.uuid, fault.time.0) {
                let (uuid, evidence) = (fault.uuid.clone(), format!("The driver reported {fault}"));
                let fault = GpuFault { at: fault.time.0, uuid, node: node.cloned(), evidence };
                is_news |= Arc::make_mut(&mut self.hardware).add_fault(fault);
            }
        }
        // What it holds after its end changes no figure, so only a fault outdates its ledger.
        if is_news {
            self.invalidate_ledger();
        }
        is_news
    }

    /// A replica's name less its numbers: `worker` for `-worker-3`.
    fn role_of(&self, unit: &str) -> String {
        let origins = self.sources.iter().map(|(_, source)| lock(source).meta().origin.clone());
        let replica =
            origins.filter(|origin| origin.unit == unit).find_map(|origin| origin.replica.clone());
        replica.unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "")
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceHandle> {
        self.sources.iter().map(|(_, source)| source)
    }

    /// Returns each source with the number that it is stored under.
    pub(super) fn numbered_sources(&self) -> &[(u64, SourceHandle)] {
        &self.sources
    }

    pub(super) fn history(&self) -> Option<&Arc<CompactedHistory>> {
        self.base.as_ref()
    }

    /// Returns the GPUs that the workload has held on this node.
    pub fn gpu_usage(&self) -> &Arc<GpuUsage> {
        &self.hardware
    }

    /// Sets the stored history. The stored sources have been trimmed to it already.
    pub(super) fn restore_history(&mut self, history: Arc<CompactedHistory>) {
        self.base = Some(history);
        self.invalidate_ledger();
    }

    pub(super) fn restore_gpu_usage(&mut self, gpu_usage: Arc<GpuUsage>) {
        self.hardware = gpu_usage;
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
        let base = self.base.clone();
        Some(DetachedSource { number, source, base, hardware: self.hardware.clone(), pins })
    }

    /// Adds a source from another workload. A new workload also takes over that one's history.
    pub(super) fn attach_source(&mut self, detached: DetachedSource) {
        if self.sources.is_empty() && self.base.is_none() {
            self.base = detached.base;
            self.hardware = detached.hardware;
        }
        self.remote.add_pins(detached.pins);
        self.add_source(detached.number, detached.source);
    }

    /// Removes the sources whose logs are gone and that no listed job needs. Returns how many.
    pub(super) fn forget_expired_sources(&mut self, now: Time, settings: &JobSettings) -> usize {
        let is_over = self
            .learnt_at()
            .is_none_or(|at| now - at > settings.timeout_secs.max(settings.keep_finished_secs));
        let count_before = self.sources.len();
        self.sources.retain(|(_, source)| {
            let mut source = lock(source);
            let is_expired = source.meta().gone_at.is_some_and(|at| now - at > LINGER)
                && (is_over || (source.meta().is_trimmed && source.digest().span.is_none()));
            if is_expired {
                source.mark_removed();
            }
            !is_expired
        });
        let removed_count = count_before - self.sources.len();
        if removed_count > 0 {
            self.invalidate_ledger();
        }
        removed_count
    }

    /// Whether the workload has left the registry's map, so that nothing may be added to it.
    pub(super) fn is_removed(&self) -> bool {
        self.is_removed
    }

    /// Marks the workload as removed if it has no source and this agent is not its leader. If this
    /// returns true, the caller must take it out of the map before releasing its lock.
    pub(super) fn mark_removed_if_unused(&mut self) -> bool {
        let is_unused = self.sources.is_empty() && !self.remote.is_held && !self.is_removed;
        self.is_removed |= is_unused;
        is_unused
    }
}

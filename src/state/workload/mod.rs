//! The sources that go by one name, and the base that their old history has settled into.

mod compaction;
mod copies;
mod export_state;
mod jobs;
mod outside;
mod remote;
mod retention;
mod shared;

use std::sync::{Arc, Mutex};

use super::gpu_health::{GpuHealthWindow, Sample};
use super::gpu_sample::{Current, Held, Observation};
use super::source::SourceState;
use crate::ledger::{self, CompactedHistory, Source, View};
use crate::model::gpu_usage::{GpuFault, GpuUsage, Holding};
use crate::model::job_key::JobKey;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::Job;
use crate::util::sync::lock;
use crate::util::time::Time;
use compaction::FailedTry;
pub use export_state::{ExportState, ExportVersion};
use jobs::Ledger;
pub use outside::jobs_in;
use remote::{Remote, RemoteLag};

/// How long a vanished log that showed no training is kept, in case its job turns out to train.
const LINGER: f64 = 600.0;

pub type SourceHandle = Arc<Mutex<SourceState>>;

#[derive(Default)]
pub struct Workload {
    /// Each with the number that it is stored under.
    pub sources: Vec<(u64, SourceHandle)>,
    pub base: Option<Arc<CompactedHistory>>,
    pub hardware: Arc<GpuUsage>,
    pub remote: Remote,
    witness: GpuHealthWindow,
    /// It is no longer in the fleet's map, so nothing may be added to it.
    pub is_removed: bool,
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

/// What holds for all jobs.
#[derive(Clone)]
pub struct Terms {
    pub setting: Arc<AccountingConfig>,
    /// How long a job may be silent, and how long it is listed once it has finished.
    pub timeout: f64,
    pub keep: f64,
    pub node: Option<String>,
    /// There is an exchange, so only the holder of its lease exports a job.
    pub is_shared: bool,
    pub is_sums_only: bool,
}

impl Terms {
    /// Whether any agent does.
    pub fn exports(&self, job: &Job) -> bool {
        !self.is_sums_only || job.group.is_none()
    }

    pub fn with_detail(&self) -> Self {
        Self {
            setting: Arc::new(AccountingConfig { has_detail: true, ..(*self.setting).clone() }),
            ..self.clone()
        }
    }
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
    pub fn learnt_at(&self) -> Option<Time> {
        let if_training =
            |source: &SourceState| source.is_training().then_some(source.notes.learnt_at);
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

    fn read(&self, key: &JobKey, learnt_at: Time, mut now: Time, terms: &Terms) -> Reading {
        let (mut sources, mut version) = (Vec::new(), self.remote.version);
        let mut backlog_starts_at = f64::MAX;
        let mut progress = Progress::UpToDate;
        for (_, source) in &self.sources {
            let mut source = lock(source);
            source.is_of_job = true;
            self.remote.hand_down(&mut source);
            let own = source.source();
            version += source.version();
            let has_backlog = source.is_training() && (source.is_half_read || source.has_backlog);
            if source.is_half_read {
                progress = Progress::HalfRead;
            } else if has_backlog || (source.is_training() && source.is_read_again()) {
                progress = progress.max(Progress::Behind);
            }
            // While a log is read again, its digest is still the complete one from before.
            if has_backlog
                && !source.is_read_again()
                && let Some((_, last_line)) = own.digest.span
            {
                backlog_starts_at = backlog_starts_at.min(last_line);
            }
            // What has not been read is no silence.
            if let Some(since) =
                source.behind_since.filter(|_| source.is_half_read || source.is_training())
            {
                now = now.min(since);
            }
            sources.push(own);
        }
        let hearing = self.remote.join(&mut sources, terms.node.as_deref(), now);
        let (timeout, delay) =
            (terms.timeout, if let RemoteLag::Late(delay) = hearing { delay } else { 0.0 });
        let timed_out = now - learnt_at > timeout && !self.remote.schedule.is_suspended;
        Reading {
            workload: ledger::LedgerInput { delay, ..self.with(key, sources, now, terms) },
            view: View::Live { now, timed_out, timeout },
            version: Version { revision: self.revision, contents: version },
            learnt_at,
            progress,
            backlog_starts_at,
            hearing,
        }
    }

    fn with(
        &self,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        terms: &Terms,
    ) -> ledger::LedgerInput {
        let hardware = match terms.is_shared {
            true => self.remote.hardware(&self.hardware, terms.node.as_deref(), now).into(),
            false => self.hardware.clone(),
        };
        let (base, schedule) = (self.base.clone(), self.remote.schedule.clone());
        ledger::LedgerInput {
            base,
            setting: terms.setting.clone(),
            hardware,
            schedule,
            ..crate::ledger::LedgerInput::new(&key, copies::join(sources))
        }
    }

    /// Call this after changing the base, the GPU faults or the set of sources.
    pub fn invalidate_ledger(&mut self) {
        self.revision += 1;
    }

    /// Takes what it holds at one sampling of the GPUs. Returns whether a fault is news.
    pub fn observe(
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
        let origins = self.sources.iter().map(|(_, source)| lock(source).notes.origin.clone());
        let replica =
            origins.filter(|origin| origin.unit == unit).find_map(|origin| origin.replica.clone());
        replica.unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "")
    }

    pub fn add(&mut self, number: u64, source: SourceHandle) {
        self.sources.push((number, source));
        self.invalidate_ledger();
    }

    /// Returns the number that it is stored under.
    pub fn remove(&mut self, source: &SourceHandle) -> Option<u64> {
        let index = self.sources.iter().position(|(_, own)| Arc::ptr_eq(own, source))?;
        self.invalidate_ledger();
        Some(self.sources.remove(index).0)
    }

    /// Forgets sources that are gone and that no listed job can rest on.
    pub fn forget_old(&mut self, now: Time, terms: &Terms) {
        let is_over = self.learnt_at().is_none_or(|at| now - at > terms.timeout.max(terms.keep));
        let before = self.sources.len();
        self.sources.retain(|(_, source)| {
            let mut source = lock(source);
            let is_gone = source.notes.gone_at.is_some_and(|at| now - at > LINGER);
            !(is_gone
                && (is_over || (source.notes.is_trimmed && source.source().digest.span.is_none())))
        });
        if self.sources.len() < before {
            self.invalidate_ledger();
        }
    }
}

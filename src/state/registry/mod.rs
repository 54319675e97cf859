//! The sources that the agent knows, shared between the threads that read and those that ask.
//!
//! Locks are taken in this order: a workload's, then a source's or the map's. The map's lock is
//! never held while waiting for another, and no lock is held while a ledger is computed.

mod limits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tracing::warn;

use super::contain::contained;
use super::gpu_sample::{Current, Observation};
use super::slow_ledgers::SlowLedgers;
use super::snapshot_priority::SnapshotPriority;
use super::source::{SourceMeta, SourceState};
use super::workload::{SourceHandle, Terms, Workload};
use crate::commands::agent::config::Config;
use crate::commands::agent::config::exchange::Exchange;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::snapshot::{Job, Snapshot, SweepSums};
use crate::output::feed::{Freshness, Jobs};
use crate::output::metrics::jobs::FINISHED_SERIES_TTL_SECS;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::health::Health;
use crate::platform::kubernetes::Pods;
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::wakeup::Wakeup;
use limits::{MAX_LISTED_JOBS, SourceCounts};

/// That of all profiles, and those of one profile each that pods have asked for.
type Libraries = (Arc<Library>, BTreeMap<String, Arc<Library>>);

/// Copied when it changes, so that each pass over it need not copy it.
pub type Workloads = Arc<BTreeMap<JobKey, Arc<Mutex<Workload>>>>;

pub struct Registry {
    pub health: Arc<Health>,
    pub terms: Terms,
    /// Rung when there is something to store that should not wait.
    pub to_store: Wakeup,
    pub to_share: Wakeup,
    /// Rung when a source has paused for compaction.
    pub to_compact: Wakeup,
    /// When the pass over the exchange began that is under way.
    pub exchanging_since: Mutex<Option<Time>>,
    /// Those who wait for news from the exchange. Each is dropped once that has been read.
    pub askers: Mutex<Vec<oneshot::Sender<()>>>,
    /// The sweeps whose sums this agent exports, each with until when.
    pub groups: Mutex<BTreeMap<JobKey, (SweepSums, Time)>>,
    pub pods: Arc<Pods>,
    /// Lets the journal be read on from where all of its sources are.
    pub journal_cursor: Mutex<Option<super::position::Resume>>,
    library: Mutex<Libraries>,
    workloads: Mutex<Workloads>,
    slow_ledgers: SlowLedgers,
    snapshot_priority: SnapshotPriority,
    /// No other lock is taken while this one is held.
    source_counts: Mutex<SourceCounts>,
    last_number: AtomicU64,
}

impl Registry {
    pub fn new(config: &Config, library: Arc<Library>) -> Self {
        let (health, to_store, journal_cursor, workloads, source_counts, last_number) =
            Default::default();
        Self {
            terms: Terms {
                timeout: config.jobs.timeout_secs,
                keep: config.jobs.keep_finished_secs,
                node: Some(config.node.name.clone()),
                is_shared: config.exchange.storage != Exchange::None,
                is_sums_only: config.exchange.is_sums_only,
                setting: Arc::new(config.jobs.accounting.clone()),
            },
            library: Mutex::new((library, BTreeMap::new())),
            pods: Arc::new(Pods::new(config.kubernetes.clone())),
            to_share: Wakeup::default(),
            to_compact: Wakeup::default(),
            askers: Mutex::default(),
            exchanging_since: Mutex::default(),
            groups: Mutex::default(),
            slow_ledgers: SlowLedgers::default(),
            snapshot_priority: SnapshotPriority::default(),
            health,
            to_store,
            journal_cursor,
            workloads,
            source_counts,
            last_number,
        }
    }

    pub fn library(&self) -> Arc<Library> {
        lock(&self.library).0.clone()
    }

    /// Where there is no profile of that name, all are used.
    pub fn library_for(&self, profile: Option<&str>) -> Arc<Library> {
        let (all, single) = &mut *lock(&self.library);
        let is_known =
            |name: &&str| all.profiles.iter().any(|own| own.name == *name && !own.fragment);
        let Some(name) = profile.filter(is_known) else { return all.clone() };
        single
            .entry(name.to_owned())
            .or_insert_with(|| all.only(name).map_or(all.clone(), Arc::new))
            .clone()
    }

    /// Each input passes it on to its own sources.
    pub fn set_library(&self, library: Arc<Library>) {
        *lock(&self.library) = (library, BTreeMap::new());
    }

    pub fn workloads(&self) -> Workloads {
        lock(&self.workloads).clone()
    }

    pub fn sources(&self) -> Vec<(JobKey, SourceHandle)> {
        let mut sources = Vec::new();
        for (key, workload) in self.workloads().iter() {
            sources
                .extend(lock(workload).sources.iter().map(|(_, own)| (key.clone(), own.clone())));
        }
        sources
    }

    /// `None` if there are too many.
    pub fn add(
        &self,
        key: JobKey,
        origin: Origin,
        notes: SourceMeta,
        now: Time,
    ) -> Option<SourceHandle> {
        if !lock(&self.source_counts).has_room_for(&key.namespace) {
            return None;
        }
        let origin = Arc::new(Origin { node: self.terms.node.clone(), ..origin });
        let library = self.library_for(notes.profile.as_deref());
        let (notes, reader) = (
            SourceMeta { origin, learnt_at: now, found_at: now, ..notes },
            Reader::new(library, now),
        );
        let number = self.last_number.fetch_add(1, Relaxed) + 1;
        Some(self.restore(key, number, SourceState::new(notes, reader, 0.0)))
    }

    pub fn restore(&self, key: JobKey, number: u64, source: SourceState) -> SourceHandle {
        let source = Arc::new(Mutex::new(source));
        lock(&self.source_counts).add(&key.namespace);
        self.restore_into(key, |workload| workload.add(number, source.clone()));
        source
    }

    /// To another job, or with `None` out of the fleet.
    pub fn move_source(&self, source: &SourceHandle, to: Option<&JobKey>) {
        let found = self.workloads().iter().find_map(|(key, workload)| {
            let mut workload = lock(workload);
            let number = workload.remove(source)?;
            lock(&self.source_counts).remove(&key.namespace, 1);
            // A job's id goes with the last of its logs.
            let pins = if workload.trains() { Vec::new() } else { workload.remote.pins.take() };
            Some((number, workload.base.clone(), workload.hardware.clone(), pins))
        });
        if let Some(((number, base, hardware, pins), key)) = found.zip(to) {
            lock(&self.source_counts).add(&key.namespace);
            self.restore_into(key.clone(), |workload| {
                if workload.sources.is_empty() && workload.base.is_none() {
                    (workload.base, workload.hardware) = (base, hardware);
                }
                workload.remote.add_pins(pins);
                workload.add(number, source.clone());
            });
        }
    }

    /// Whether the exchange has had this source, under any name.
    pub fn has_shared(&self, origin: &Origin) -> bool {
        self.workloads().values().any(|workload| lock(workload).has_shared(origin))
    }

    pub fn workload(&self, key: &JobKey) -> Arc<Mutex<Workload>> {
        let mut workloads = lock(&self.workloads);
        let known = workloads.get(key).cloned();
        known.unwrap_or_else(|| {
            Arc::make_mut(&mut workloads).entry(key.clone()).or_default().clone()
        })
    }

    /// No new source gets a number up to `last`.
    pub fn reserve_numbers(&self, last: u64) {
        self.last_number.fetch_max(last, Relaxed);
    }

    /// Edits the workload of that key, which is created if there is none.
    pub fn restore_into(&self, key: JobKey, restore: impl FnOnce(&mut Workload)) {
        loop {
            let workload = self.workload(&key);
            let mut workload = lock(&workload);
            // `forget_old` may have removed it between the two locks.
            if !workload.is_removed {
                workload.invalidate_ledger();
                return restore(&mut workload);
            }
        }
    }

    pub fn observe(&self, observation: &Observation) {
        for (key, workload) in self.workloads().iter() {
            let held = observation.held.get(key).map_or(&[][..], Vec::as_slice);
            if lock(workload).observe(observation, held, self.terms.node.as_ref()) {
                self.to_store.ring();
            }
        }
    }

    /// `None` for a workload that shows no training. It is cheap, and may be some seconds old.
    pub fn current_job(&self, key: &JobKey) -> Option<Current> {
        let workload = lock(&self.workloads).get(key)?.clone();
        let now = time::now();
        let known = lock(&workload).current_job(now);
        known.or_else(|| self.recent_jobs(key, &workload, now).last().map(Current::of))
    }

    pub fn go_on_alone(&self, now: Time) {
        self.workloads().values().for_each(|workload| lock(workload).go_on_alone(&self.terms, now));
    }

    /// A mount that is away does not fail but hangs, so another thread must notice.
    pub fn mind_the_exchange(&self, now: Time) {
        const HUNG: f64 = 12.0;
        if lock(&self.exchanging_since).is_some_and(|since| now - since > HUNG) {
            let fault = "the exchange hangs; check the file system that holds it".to_owned();
            if lock(&self.health.exchange_fault).replace(fault.clone()).is_none() {
                warn!("{fault}");
            }
            self.go_on_alone(now);
        }
    }

    pub fn forget_old(&self, now: Time) {
        for (key, workload) in self.workloads().iter() {
            let mut workload = lock(workload);
            let before = workload.sources.len();
            workload.forget_old(now, &self.terms);
            lock(&self.source_counts).remove(&key.namespace, before - workload.sources.len());
            if workload.sources.is_empty() && !workload.remote.is_held && !workload.is_removed {
                workload.is_removed = true;
                Arc::make_mut(&mut lock(&self.workloads)).remove(key);
            }
        }
    }

    pub fn snapshot_at(&self, now: Time, freshness: Freshness) -> Snapshot {
        self.snapshot_with(now, |key, workload| match freshness {
            Freshness::Recent => self.recent_jobs(key, workload, now),
            Freshness::Exact => contained(key, || Workload::jobs(workload, key, now, &self.terms)),
        })
    }

    fn recent_jobs(&self, key: &JobKey, workload: &Arc<Mutex<Workload>>, now: Time) -> Vec<Job> {
        let recent = contained(key, || Workload::recent_jobs(workload, key, now, &self.terms));
        if recent.needs_refresh {
            self.slow_ledgers.refresh(key, workload, &self.terms);
        }
        recent.jobs
    }

    fn detailed_jobs(&self, key: &JobKey, workload: &Mutex<Workload>, now: Time) -> Vec<Job> {
        contained(key, || Workload::jobs(workload, key, now, &self.terms.with_detail()))
    }

    fn snapshot_with(
        &self,
        now: Time,
        jobs_of: impl Fn(&JobKey, &Arc<Mutex<Workload>>) -> Vec<Job>,
    ) -> Snapshot {
        let workloads = self.workloads();
        let jobs = workloads.iter().flat_map(|(key, workload)| jobs_of(key, workload));
        let mut jobs: Vec<Job> = jobs.collect();
        let mut groups = self.groups(&jobs, now);
        groups.iter_mut().for_each(|group| group.is_sums_only = self.terms.is_sums_only);
        let excess = limits::drop_excess_jobs(&mut jobs);
        if self.health.refused.jobs.swap(excess as u64, Relaxed) == 0 && excess > 0 {
            warn!(
                "there are over {MAX_LISTED_JOBS} jobs, so the oldest of the namespaces with the most are not listed; shorten --keep-finished"
            );
        }
        Snapshot { jobs, groups }
    }

    /// The sweeps that this agent exports.
    fn groups(&self, jobs: &[Job], now: Time) -> Vec<SweepSums> {
        if self.terms.is_shared {
            let held = lock(&self.groups);
            return held
                .values()
                .filter(|(_, until)| now < *until)
                .map(|(sums, _)| sums.clone())
                .collect();
        }
        let mut groups: BTreeMap<_, (SweepSums, bool)> = BTreeMap::new();
        for (job, trial) in jobs.iter().filter_map(|job| Some((job, SweepSums::of(job)?))) {
            let is_recent = trial.live > 0
                || job.last_updated.is_some_and(|at| now - at.0 < 2.0 * FINISHED_SERIES_TTL_SECS);
            let key = (trial.namespace.clone(), trial.name.clone());
            let (sums, was_recent) = groups
                .remove(&key)
                .map_or((trial.clone(), false), |(sums, was)| (sums.plus(&trial), was));
            groups.insert(key, (sums, is_recent || was_recent));
        }
        // Without the rest of a half-read trial, its sweep's totals would fall and rise again.
        for job in jobs.iter().filter(|job| job.is_half_read) {
            if let Some(sweep) = &job.group {
                groups.remove(&(job.namespace.clone(), sweep.clone()));
            }
        }
        groups.into_values().filter_map(|(sums, is_recent)| is_recent.then_some(sums)).collect()
    }
}

impl Jobs for Registry {
    fn snapshot(&self, freshness: Freshness) -> Snapshot {
        let _pause = self.snapshot_priority.pause_others();
        self.snapshot_at(time::now(), freshness)
    }

    fn detailed_snapshot(&self) -> Snapshot {
        /// So that a stream of snapshots cannot make the request time out.
        const MAX_PAUSE: Duration = Duration::from_secs(10);
        let (now, deadline) = (time::now(), Instant::now() + MAX_PAUSE);
        self.snapshot_with(now, |key, workload| {
            self.snapshot_priority.wait_for_snapshot(deadline);
            self.detailed_jobs(key, workload, now)
        })
    }

    fn detailed_job(&self, is_wanted: &dyn Fn(&Job) -> bool) -> Option<Job> {
        let (workloads, now) = (self.workloads(), time::now());
        let (key, workload) = workloads
            .iter()
            .find(|(key, workload)| self.recent_jobs(key, workload, now).iter().any(is_wanted))?;
        self.detailed_jobs(key, workload, time::now()).into_iter().find(is_wanted)
    }

    fn ask_others(&self) -> Option<oneshot::Receiver<()>> {
        let (asker, answer) = self.terms.is_shared.then(oneshot::channel)?;
        let mut askers = lock(&self.askers);
        askers.retain(|other| !other.is_closed());
        askers.push(asker);
        self.to_share.ring();
        Some(answer)
    }

    fn host(&self) -> (Option<String>, usize) {
        let running = self.sources().into_iter().filter_map(|(_, source)| {
            let notes = &lock(&source).notes;
            let is_live = notes.gone_at.is_none() && notes.exit.is_none();
            let is_unit = notes.origin.id.starts_with("journal/");
            let container = notes.origin.container.clone().filter(|_| is_live && !is_unit)?;
            Some((notes.origin.unit.clone(), container))
        });
        (self.terms.node.clone(), running.collect::<BTreeSet<_>>().len())
    }

    fn library(&self) -> Arc<Library> {
        Registry::library(self)
    }

    fn slurm_user(&self, uid: u32) -> Option<String> {
        self.sources().into_iter().find_map(|(_, source)| {
            lock(&source).notes.slurm.as_ref()?.user_if_uid_is(uid).map(str::to_owned)
        })
    }

    fn marks_moved(&self) {
        self.to_store.ring();
    }
}

//! The index of all workloads and sources on this node. `snapshot` lists their jobs, `limits` caps
//! how many there can be, and `event_files` moves event files to the workload of their log. `runs`
//! moves the logs of independent pods to workloads of their own. `missing` knows which jobs are no
//! longer listed.

mod event_files;
mod limits;
mod missing;
mod runs;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::gpu_sample::GpuObservation;
use super::settings::JobSettings;
use super::slow_ledgers::SlowLedgers;
use super::snapshot_priority::SnapshotPriority;
use super::source::{SourceHandle, SourceMeta, SourceState};
use super::workload::{DetachedSource, Workload};
use crate::ledger::usage::UsageRecords;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::pod_run::SeparationBasis;
use crate::parse::profile::Library;
use crate::parse::reader::Reader;
use crate::platform::health::Health;
use crate::util::sync::lock;
use crate::util::time::Time;
use crate::util::wakeup::Wakeup;
use event_files::EventFileMoves;
pub use event_files::Urgency;
use limits::SourceCounts;
pub use missing::Coverage;

/// All workloads at one moment. The map is copied when it changes, so a pass over it holds no lock.
pub type Workloads = Arc<BTreeMap<JobKey, Arc<Mutex<Workload>>>>;

/// This node's workloads, by job key.
///
/// An input calls `add_source` for each new log, and keeps the handle to push bytes into. It drops
/// the handle once `SourceState::is_removed`. The outputs take snapshots. The persister restores
/// everything before the inputs start, and later calls `forget_expired`.
///
/// A source belongs to one workload at a time. It has a number that is unique in the registry,
/// under which it is stored.
///
/// The methods lock workloads and sources, so the caller must hold neither. The exceptions are
/// `settings`, `health`, `usage` and the `request_*` methods.
#[derive(Default)]
pub struct Registry {
    settings: JobSettings,
    health: Arc<Health>,
    workloads: Mutex<Workloads>,
    source_counts: Mutex<SourceCounts>,
    coverage: Mutex<Coverage>,
    last_source_number: AtomicU64,
    event_file_moves: Mutex<EventFileMoves>,
    /// The workloads whose pods are known to be independent runs, while this node has one of them.
    separated: Mutex<BTreeMap<JobKey, SeparationBasis>>,
    usage: Mutex<UsageRecords>,
    persist_wakeup: Wakeup,
    compaction_wakeup: Wakeup,
    slow_ledgers: SlowLedgers,
    snapshot_priority: SnapshotPriority,
}

impl Registry {
    pub fn new(settings: JobSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn settings(&self) -> &JobSettings {
        &self.settings
    }

    pub fn health(&self) -> &Arc<Health> {
        &self.health
    }

    /// Returns the records of where this node's GPU time went.
    pub fn usage(&self) -> &Mutex<UsageRecords> {
        &self.usage
    }

    /// Wakes the persister, after a change that would be hard to recover after a crash.
    pub fn request_persist(&self) {
        self.persist_wakeup.notify();
    }

    /// Sleeps until `request_persist` or the timeout. Returns whether there was a request.
    pub(super) fn wait_for_persist_request(&self, timeout: Duration) -> bool {
        self.persist_wakeup.wait(timeout)
    }

    /// Wakes the compactor, after a source has paused to wait for it.
    pub fn request_compaction(&self) {
        self.compaction_wakeup.notify();
    }

    pub(super) fn wait_for_compaction_request(&self, timeout: Duration) {
        self.compaction_wakeup.wait(timeout);
    }

    pub fn workloads(&self) -> Workloads {
        lock(&self.workloads).clone()
    }

    /// Returns the workload with this key, and creates an empty one if there is none.
    pub fn get_or_create_workload(&self, key: &JobKey) -> Arc<Mutex<Workload>> {
        let mut workloads = lock(&self.workloads);
        let existing = workloads.get(key).cloned();
        existing.unwrap_or_else(|| {
            Arc::make_mut(&mut workloads).entry(key.clone()).or_default().clone()
        })
    }

    /// Runs `update` on the workload with this key, which is created if there is none.
    pub(super) fn update_workload(&self, key: &JobKey, update: impl FnOnce(&mut Workload)) {
        loop {
            let workload = self.get_or_create_workload(key);
            let mut workload = lock(&workload);
            // `forget_expired` may have removed the workload between the two locks.
            if !workload.is_removed() {
                return update(&mut workload);
            }
        }
    }

    /// Returns every source, with the key of its workload.
    pub fn sources(&self) -> Vec<(JobKey, SourceHandle)> {
        let mut sources = Vec::new();
        for (key, workload) in self.workloads().iter() {
            sources.extend(lock(workload).sources().map(|source| (key.clone(), source.clone())));
        }
        sources
    }

    /// Returns the key of the workload that has this source.
    pub fn key_of(&self, source: &SourceHandle) -> Option<JobKey> {
        let workloads = self.workloads();
        let (key, _) = workloads.iter().find(|(_, workload)| lock(workload).has_source(source))?;
        Some(key.clone())
    }

    /// Adds a log that has just been found, to be parsed with `library`. This sets the origin and
    /// the times in `meta`. Returns `None` if the limit on sources has been reached.
    pub fn add_source(
        &self,
        key: JobKey,
        origin: Origin,
        meta: SourceMeta,
        library: Arc<Library>,
        now: Time,
    ) -> Option<SourceHandle> {
        if !lock(&self.source_counts).has_room_for(&key.namespace) {
            return None;
        }
        let (key, origin) = self.place(key, origin);
        let origin = Arc::new(Origin { node: self.settings.node.clone(), ..origin });
        let meta = SourceMeta { origin, last_activity_at: now, found_at: now, ..meta };
        let source = SourceState::new(meta, Reader::new(library, now), 0.0);
        let number = self.last_source_number.fetch_add(1, Relaxed) + 1;
        Some(self.insert_source(key, number, source))
    }

    /// Adds a source that already has a number, such as a stored one, whatever the limits.
    pub fn insert_source(&self, key: JobKey, number: u64, source: SourceState) -> SourceHandle {
        source
            .meta()
            .origin
            .separation
            .iter()
            .for_each(|separation| self.record_separation(separation));
        let source = Arc::new(Mutex::new(source));
        lock(&self.source_counts).add(&key.namespace);
        self.update_workload(&key, |workload| workload.add_source(number, source.clone()));
        source
    }

    /// Returns a number that rises with each source that is added.
    pub fn last_source_number(&self) -> u64 {
        self.last_source_number.load(Relaxed)
    }

    /// Makes sure that no new source gets a number up to `last`.
    pub(super) fn reserve_source_numbers(&self, last: u64) {
        self.last_source_number.fetch_max(last, Relaxed);
    }

    /// Moves a source to another workload, as when Kubernetes reveals which job its pod is in.
    pub fn move_source(&self, source: &SourceHandle, to: &JobKey) {
        if let Some(detached) = self.detach_source(source) {
            lock(&self.source_counts).add(&to.namespace);
            self.update_workload(to, |workload| workload.attach_source(detached));
            lock(source).mark_moved();
        }
    }

    /// Forgets a source and everything that has been read from it.
    pub fn remove_source(&self, source: &SourceHandle) {
        if self.detach_source(source).is_some() {
            lock(source).mark_removed();
        }
    }

    fn detach_source(&self, source: &SourceHandle) -> Option<DetachedSource> {
        self.workloads().iter().find_map(|(key, workload)| {
            let detached = lock(workload).detach_source(source)?;
            lock(&self.source_counts).remove(&key.namespace, 1);
            Some(detached)
        })
    }

    /// Whether this source has been published in the exchange, under any job key.
    pub fn is_published(&self, origin: &Origin) -> bool {
        self.workloads().values().any(|workload| lock(workload).is_published(origin))
    }

    /// Gives each workload its part of one sampling of the node's GPUs.
    pub fn record_gpu_observation(&self, observation: &GpuObservation) {
        for (key, workload) in self.workloads().iter() {
            let held = observation.held.get(key).map_or(&[][..], Vec::as_slice);
            let has_new_fault =
                lock(workload).record_gpu_observation(observation, held, &self.settings);
            if has_new_fault {
                self.request_persist();
            }
        }
    }

    /// Has a workload's jobs read from the exchange for a while, because a pod of it holds GPUs on
    /// this node and has no log, as one that cannot pull its image does.
    pub fn note_pod_without_log(&self, key: &JobKey, now: Time) {
        self.update_workload(key, |workload| workload.note_pod_without_log(now));
    }

    /// Keeps this agent's jobs exported while the exchange cannot be reached to renew their leases.
    pub fn extend_exports_during_outage(&self, now: Time) {
        for workload in self.workloads().values() {
            lock(workload).extend_export_during_outage(&self.settings, now);
        }
    }

    /// Removes the sources that are no longer needed, and the workloads that this leaves unused.
    pub fn forget_expired(&self, now: Time) {
        self.forget_unused_separations();
        for (key, workload) in self.workloads().iter() {
            let mut workload = lock(workload);
            let removed_count = workload.forget_expired_sources(now, &self.settings);
            lock(&self.source_counts).remove(&key.namespace, removed_count);
            if removed_count > 0
                && let Some(end) = workload.forgotten_until()
            {
                lock(&self.coverage).forgotten.add(key.namespace.as_deref(), end);
            }
            if workload.mark_removed_if_unused(now) {
                Arc::make_mut(&mut lock(&self.workloads)).remove(key);
            }
        }
    }
}

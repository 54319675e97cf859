//! The methods through which `cluster` publishes a workload in the exchange, and gives it what
//! other nodes have published.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::Workload;
use super::remote::{MAX_HOLDING_AGE_SECS, RemoteLag};
use crate::ledger::{self, Source, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{LEASE_TERM_SECS, LeaderState, Pin, Pins, SharedJob, SharedSource};
use crate::platform::kubernetes::{Pods, WatchTarget};
use crate::state::settings::JobSettings;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Owners whose pods are services. Any other pod that logs no training may be a silent rank of a
/// job that trains on another node.
const SERVICE_OWNER_KINDS: [&str; 3] = ["Deployment", "ReplicaSet", "DaemonSet"];

impl Workload {
    /// Returns the job's records in the exchange, as last read or written.
    pub fn shared_job(&self) -> &Arc<SharedJob> {
        &self.remote.shared_job
    }

    /// Returns a number that rises with each change to what the exchange says about the workload.
    pub fn remote_version(&self) -> u64 {
        self.remote.version
    }

    /// Returns the ids under which the workload's jobs have been exported, by any node.
    pub fn pins(&self) -> &Pins {
        &self.remote.pins
    }

    pub fn add_pins(&mut self, pins: impl IntoIterator<Item = Pin>) {
        self.remote.add_pins(pins);
    }

    /// Records whether this agent holds the job's lease.
    pub fn set_leader(&mut self, is_leader: bool) {
        self.remote.is_leader = is_leader;
    }

    /// Lets this agent export the workload's jobs until `deadline`, when its lease may run out.
    pub fn export_until(&mut self, deadline: Time) {
        self.remote.exported_until = deadline;
    }

    /// Records that this agent neither leads nor exports the job any more.
    pub fn stop_leading(&mut self) {
        self.remote.is_leader = false;
        self.remote.exported_until = 0.0;
    }

    /// Whether compaction is waiting for the job's records to be read from the exchange.
    pub fn awaits_exchange_read(&self) -> bool {
        self.remote.is_read_awaited()
    }

    pub fn record_exchange_read(&mut self, now: Time) {
        self.remote.record_read(now);
    }

    /// Returns the names of the containers that train on any node, with `None` for a plain file.
    fn training_containers(&self) -> BTreeSet<Option<String>> {
        let local = self.sources.iter().filter_map(|(_, source)| {
            let source = lock(source);
            source.is_training().then(|| source.meta().origin.container.clone())
        });
        local
            .chain(self.remote.training_sources().map(|shared| shared.origin.container.clone()))
            .collect()
    }

    /// Returns the local sources that may be part of a job and are ready to be published. A source
    /// is not ready while it is half-read, or while Kubernetes may still move it to another job
    /// key.
    fn shareable(&self, pods: &Pods, now: Time) -> impl Iterator<Item = &SourceHandle> {
        let training_containers = self.training_containers();
        let finished = self.finished_training();
        self.sources.iter().map(|(_, source)| source).filter(move |source| {
            let source = lock(source);
            let origin = &source.meta().origin;
            let is_service = origin
                .pod
                .as_ref()
                .is_some_and(|pod| SERVICE_OWNER_KINDS.contains(&pod.owner.kind.as_str()));
            let awaits_pod_metadata = origin.is_from_pod()
                && origin.pod.is_none()
                && pods.may_yet_identify(source.meta().found_at, now);
            let is_in_job = if training_containers.is_empty() {
                !is_service
            } else {
                training_containers.contains(&origin.container)
            };
            let is_idle_run = || finished.is_some_and(|finished| finished.holds_back(&source, now));
            is_in_job && !awaits_pod_metadata && !source.is_half_read() && !is_idle_run()
        })
    }

    /// Returns two numbers with which to detect changes in the shareable sources. The first changes
    /// with any line, and is `None` if there are no such sources. The second changes only when a
    /// source begins, ends or logs a line that a rule matches.
    pub fn shareable_progress(&self, pods: &Pods, now: Time) -> (Option<u64>, u64) {
        let mut version = None;
        let mut event_count = 0;
        for source in self.shareable(pods, now) {
            let source = lock(source);
            *version.get_or_insert(self.gpu_usage.faults.len() as u64) += source.version() + 1;
            let has_begun = u64::from(
                source.reader().last_line_at().is_some() || source.meta().inherited.is_some(),
            );
            let has_ended =
                source.meta().exit.as_ref().map_or(0, |exit| 1 + u64::from(exit.is_final));
            let lives = source.meta().writers.lives.iter();
            let writer_changes: u64 = lives.map(|life| 1 + u64::from(life.ended.is_some())).sum();
            event_count += has_begun + source.reader().lines_matched() + has_ended + writer_changes;
        }
        (version, event_count)
    }

    /// Returns the local sources that can be published, in the form that the exchange holds.
    pub fn shareable_sources(&self, pods: &Pods, now: Time) -> Vec<SharedSource> {
        let to_shared = |source: &SourceHandle| {
            let mut source = lock(source);
            self.remote.restore_published_digest(&mut source);
            let Source { origin, digest } = source.to_ledger_source();
            let as_of = source.behind_since().unwrap_or(now);
            let meta = source.meta();
            SharedSource {
                origin,
                digest,
                as_of,
                last_activity_at: meta.last_activity_at,
                found_at: meta.found_at,
            }
        };
        self.shareable(pods, now)
            .map(to_shared)
            .filter(|shared| shared.digest.span.is_some())
            .collect()
    }

    /// Takes over the job's records after a read or a write, including any later compacted history.
    /// The leader keeps its own leader state, which is newer than the published one.
    pub fn set_shared_job(&mut self, shared_job: Arc<SharedJob>, is_leader: bool) {
        let is_later = |shared: &&Arc<ledger::CompactedHistory>| {
            self.history.as_ref().is_none_or(|local| local.is_before(shared))
        };
        if let Some(history) = shared_job.history.as_ref().filter(is_later) {
            self.set_history(history.clone());
        }
        self.remote.add_pins(shared_job.leader_state.pins.iter().cloned());
        if !is_leader {
            self.set_leader_state(&shared_job.leader_state);
        }
        self.remote.shared_job = shared_job;
        self.remote.version += 1;
    }

    /// Takes over what the leader has learned from the scheduler, and its prices.
    pub fn set_leader_state(&mut self, leader_state: &LeaderState) {
        let prices = leader_state.price_history();
        if self.remote.schedule != leader_state.scheduler_state || self.remote.prices != prices {
            self.remote.prices = prices;
            self.remote.schedule = leader_state.scheduler_state.clone();
            self.remote.version += 1;
        }
    }

    /// Whether this source has been published under the workload's key.
    pub fn is_published(&self, origin: &Origin) -> bool {
        self.remote.shared_job.sources.contains_key(&SharedSource::key_for(origin))
    }

    /// Returns the compacted history, if it is later than the one in the exchange.
    pub fn unpublished_history(&self) -> Option<&Arc<ledger::CompactedHistory>> {
        self.history.as_ref().filter(|local| {
            self.remote.shared_job.history.as_ref().is_none_or(|shared| shared.is_before(local))
        })
    }

    /// Returns the jobs that the ledger gives for `sources` in place of the workload's own. This
    /// shows whether publishing a source would change any figure.
    pub fn jobs_from_sources(
        workload: &Mutex<Self>,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let view = View::Live { now, timed_out: false, timeout: settings.timeout_secs };
        let inputs = lock(workload).ledger_input(key, sources, now, settings);
        ledger::jobs(&inputs, view)
    }

    /// Returns this node's GPU use, including what it published before it lost its state.
    pub fn gpu_usage_to_publish(&self, node: &str) -> Arc<GpuUsage> {
        let mut gpu_usage = GpuUsage::clone(&self.gpu_usage);
        gpu_usage.slow_periods = Default::default();
        if let Some((_, earlier)) = self.remote.shared_job.gpu_usage.get(node) {
            gpu_usage.inherit(earlier);
        }
        gpu_usage.into()
    }

    /// Whether the workload held a GPU on this node at a recent sampling.
    pub fn holds_gpus(&self, now: Time) -> bool {
        self.gpu_usage.holdings.last().is_some_and(|last| now - last.to < MAX_HOLDING_AGE_SECS)
    }

    /// Keeps exporting the jobs for another lease term, although the lease cannot be renewed. While
    /// the exchange is down, no other agent can take the lease either. The figures are only worth
    /// exporting if the job's steps are read on this node.
    pub fn extend_export_during_outage(&mut self, settings: &JobSettings, now: Time) {
        if now < self.remote.exported_until {
            let mut sources =
                self.sources.iter().map(|(_, source)| lock(source).to_ledger_source()).collect();
            if self.remote.merge_sources(&mut sources, settings.node.as_deref(), now)
                == RemoteLag::Direct
            {
                self.remote.exported_until = self.remote.exported_until.max(now + LEASE_TERM_SECS);
            }
        }
    }

    /// Returns the units of the pods on other nodes whose agents have not published their end.
    fn unfinished_remote_pods(&self) -> BTreeSet<String> {
        let mut units = BTreeSet::new();
        let mut known = BTreeSet::from_iter(
            self.sources().map(|source| lock(source).meta().origin.unit.clone()),
        );
        for SharedSource { origin, digest, .. } in self.remote.shared_job.sources.values() {
            match origin.pod_hold() {
                Some(hold) if hold.until().is_some() => _ = known.insert(origin.unit.clone()),
                None if digest.has_exited() => {}
                _ => _ = units.insert(origin.unit.clone()),
            }
        }
        &units - &known
    }

    /// Returns what to watch in Kubernetes for this job, based on its most recently started pod.
    /// `None` if the API has described none of its pods.
    pub fn kubernetes_subject(&self, key: &JobKey) -> Option<WatchTarget> {
        let training_containers = self.training_containers();
        let local = self.sources.iter().map(|(_, source)| lock(source).to_ledger_source());
        let all = local
            .chain(self.remote.shared_job.sources.values().map(SharedSource::to_ledger_source));
        let pods = all.filter(|source| {
            source.origin.pod.is_some() && training_containers.contains(&source.origin.container)
        });
        let start = |source: &Source| source.digest.span.map_or(f64::MIN, |(first, _)| first);
        let mut pods: Vec<Source> = pods.collect();
        pods.sort_by(|a, b| start(b).total_cmp(&start(a)));
        let mut pod = pods.first()?.origin.pod.clone()?;
        pod.owner = pod.owner.with_all_revisions();
        let mut owners = Vec::new();
        for other in pods.iter().filter(|source| key.is_tied() && !source.digest.has_exited()) {
            let owner = other.origin.pod.as_ref().map(|pod| pod.owner.with_all_revisions());
            owners.extend(owner.filter(|owner| *owner != pod.owner && !owners.contains(owner)));
        }
        let newest = &pods[0].origin;
        Some(WatchTarget {
            remote_pods: if pod.is_trial { self.unfinished_remote_pods() } else { BTreeSet::new() },
            has_only_ranks: newest.separation.is_some() && newest.is_rank_by_spec(),
            namespace: key.pod_namespace()?.to_owned(),
            pod,
            has_exited_cleanly: pods[0].digest.exited_cleanly,
            other_owners: owners,
            uid: self.remote.schedule.uid.clone(),
            containers: training_containers.into_iter().flatten().collect(),
        })
    }
}

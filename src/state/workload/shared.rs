//! What a workload gives to the exchange, and takes from it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::Workload;
use super::remote::RemoteLag;
use crate::ledger::{self, Source, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::snapshot::AccountedJob;
use crate::platform::exchange::{LeaderState, Pin, Pins, SharedJob, SharedSource, TERM};
use crate::platform::kubernetes::{Pods, Subject};
use crate::state::settings::JobSettings;
use crate::state::source::SourceHandle;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Their pods are no quiet ranks of a job that trains elsewhere.
const SERVICES: [&str; 2] = ["ReplicaSet", "DaemonSet"];

impl Workload {
    /// Returns the job's records in the exchange, as last read or written.
    pub fn shared_job(&self) -> &Arc<SharedJob> {
        &self.remote.contents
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
        self.remote.is_held = is_leader;
    }

    /// Lets this agent export the workload's jobs until `deadline`, when its lease may run out.
    pub fn export_until(&mut self, deadline: Time) {
        self.remote.exported_until = deadline;
    }

    /// Records that this agent neither leads nor exports the job any more.
    pub fn stop_leading(&mut self) {
        self.remote.is_held = false;
        self.remote.exported_until = 0.0;
    }

    /// Whether compaction is waiting for the job's records to be read from the exchange.
    pub fn awaits_exchange_read(&self) -> bool {
        self.remote.is_awaited()
    }

    pub fn record_exchange_read(&mut self, now: Time) {
        self.remote.note_read(now);
    }

    /// The containers that train on any node. A file has none.
    fn containers(&self) -> BTreeSet<Option<String>> {
        let here = self.sources.iter().filter_map(|(_, source)| {
            let source = lock(source);
            source.is_training().then(|| source.meta().origin.container.clone())
        });
        here.chain(self.remote.training().map(|part| part.origin.container.clone())).collect()
    }

    /// Those that may have a part in a job, and of which enough is known to say so.
    fn shareable(&self, pods: &Pods, now: Time) -> impl Iterator<Item = &SourceHandle> {
        let containers = self.containers();
        self.sources.iter().map(|(_, source)| source).filter(move |source| {
            let source = lock(source);
            let origin = &source.meta().origin;
            let is_service =
                origin.pod.as_ref().is_some_and(|pod| SERVICES.contains(&pod.owner.kind.as_str()));
            let is_unnamed = origin.is_of_pod()
                && origin.pod.is_none()
                && pods.may_yet_name(source.meta().found_at, now);
            let takes_part = if containers.is_empty() {
                !is_service
            } else {
                containers.contains(&origin.container)
            };
            takes_part && !is_unnamed && !source.is_half_read()
        })
    }

    /// Their version, or `None` if there are none, and their gist. That changes when one begins, ends or
    /// says something that a rule takes, but not with its chatter.
    pub fn shareable_progress(&self, pods: &Pods, now: Time) -> (Option<u64>, u64) {
        let (mut version, mut gist) = (None, 0);
        for source in self.shareable(pods, now) {
            let source = lock(source);
            *version.get_or_insert(self.hardware.faults.len() as u64) += source.version() + 1;
            let has_begun = u64::from(
                source.reader().last_line().is_some() || source.meta().inherited.is_some(),
            );
            let has_ended =
                source.meta().exit.as_ref().map_or(0, |exit| 1 + u64::from(exit.is_final));
            gist += has_begun + source.reader().lines_taken() + has_ended;
        }
        (version, gist)
    }

    pub fn shareable_sources(&self, pods: &Pods, now: Time) -> Vec<SharedSource> {
        let part = |source: &SourceHandle| {
            let mut source = lock(source);
            self.remote.hand_down(&mut source);
            let Source { origin, digest } = source.to_ledger_source();
            let (as_of, meta) = (source.behind_since().unwrap_or(now), source.meta());
            SharedSource {
                origin,
                digest,
                as_of,
                learnt_at: meta.last_activity_at,
                found_at: meta.found_at,
            }
        };
        self.shareable(pods, now).map(part).filter(|part| part.digest.span.is_some()).collect()
    }

    /// The holder of the lease keeps its own steward.
    pub fn set_shared_job(&mut self, contents: Arc<SharedJob>, is_holder: bool) {
        let is_later = |base: &&Arc<ledger::CompactedHistory>| {
            self.base.as_ref().is_none_or(|own| own.is_before(base))
        };
        if let Some(base) = contents.base.as_ref().filter(is_later) {
            self.set_base(base.clone());
        }
        self.remote.add_pins(contents.steward.pins.iter().cloned());
        if !is_holder {
            self.set_leader_state(&contents.steward);
        }
        (self.remote.contents, self.remote.version) = (contents, self.remote.version + 1);
    }

    pub fn set_leader_state(&mut self, steward: &LeaderState) {
        if self.remote.schedule != steward.schedule {
            (self.remote.schedule, self.remote.version) =
                (steward.schedule.clone(), self.remote.version + 1);
        }
    }

    /// Whether the exchange has had this source under the workload's name.
    pub fn is_published(&self, origin: &Origin) -> bool {
        self.remote.contents.parts.contains_key(&SharedSource::key_of(origin))
    }

    pub fn unpublished_history(&self) -> Option<&Arc<ledger::CompactedHistory>> {
        self.base.as_ref().filter(|own| {
            self.remote.contents.base.as_ref().is_none_or(|known| known.is_before(own))
        })
    }

    /// The jobs that those sources alone would give.
    pub fn jobs_from_sources(
        workload: &Mutex<Self>,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        settings: &JobSettings,
    ) -> Vec<AccountedJob> {
        let view = View::Live { now, timed_out: false, timeout: settings.timeout_secs };
        let inputs = lock(workload).with(key, sources, now, settings);
        ledger::jobs(&inputs, view)
    }

    /// With what this node held before it lost its state.
    pub fn gpu_usage_to_publish(&self, node: &str) -> Arc<GpuUsage> {
        let mut whole = self.hardware.clone();
        if let Some((_, earlier)) = self.remote.contents.hardware.get(node) {
            Arc::make_mut(&mut whole).inherit(earlier);
        }
        whole
    }

    pub fn holds_gpus(&self, now: Time) -> bool {
        self.hardware.holdings.last().is_some_and(|last| now - last.to < 30.0)
    }

    /// While the exchange is away nobody can take the job over. Its figures are worth exporting only
    /// if its steps are read here.
    pub fn extend_export_during_outage(&mut self, settings: &JobSettings, now: Time) {
        if now < self.remote.exported_until {
            let mut sources =
                self.sources.iter().map(|(_, source)| lock(source).to_ledger_source()).collect();
            if self.remote.join(&mut sources, settings.node.as_deref(), now) == RemoteLag::Direct {
                self.remote.exported_until = self.remote.exported_until.max(now + TERM);
            }
        }
    }

    /// What to ask Kubernetes about.
    pub fn subject(&self, key: &JobKey) -> Option<Subject> {
        let containers = self.containers();
        let here = self.sources.iter().map(|(_, source)| lock(source).to_ledger_source());
        let all = here.chain(self.remote.contents.parts.values().map(SharedSource::source));
        let pods = all
            .filter(|own| own.origin.pod.is_some() && containers.contains(&own.origin.container));
        let start = |source: &Source| source.digest.span.map_or(f64::MIN, |(first, _)| first);
        let mut pods: Vec<Source> = pods.collect();
        pods.sort_by(|a, b| start(b).total_cmp(&start(a)));
        let (pod, mut owners) = (pods.first()?.origin.pod.clone()?, Vec::new());
        for other in pods.iter().filter(|own| key.is_tied() && !own.digest.has_exited()) {
            let owner = other.origin.pod.as_ref().map(|pod| &pod.owner);
            owners
                .extend(owner.filter(|own| **own != pod.owner && !owners.contains(*own)).cloned());
        }
        Some(Subject {
            namespace: key.pod_namespace()?.to_owned(),
            pod,
            other_owners: owners,
            uid: self.remote.schedule.uid.clone(),
            containers: containers.into_iter().flatten().collect(),
        })
    }
}

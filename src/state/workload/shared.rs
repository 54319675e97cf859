//! What a workload gives to the exchange, and takes from it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::remote::RemoteLag;
use super::{SourceHandle, Terms, Workload};
use crate::ledger::{self, Source, View};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::snapshot::Job;
use crate::platform::exchange::{LeaderState, SharedJob, SharedSource, TERM};
use crate::platform::kubernetes::Subject;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Their pods are no quiet ranks of a job that trains elsewhere.
const SERVICES: [&str; 2] = ["ReplicaSet", "DaemonSet"];

impl Workload {
    /// The containers that train on any node. A file has none.
    fn containers(&self) -> BTreeSet<Option<String>> {
        let here = self.sources.iter().filter_map(|(_, source)| {
            let source = lock(source);
            source.is_training().then(|| source.notes.origin.container.clone())
        });
        here.chain(self.remote.training().map(|part| part.origin.container.clone())).collect()
    }

    /// Those that may have a part in a job, and of which enough is known to say so.
    fn shareable(&self, fleet: &Registry, now: Time) -> impl Iterator<Item = &SourceHandle> {
        let containers = self.containers();
        self.sources.iter().map(|(_, source)| source).filter(move |source| {
            let source = lock(source);
            let origin = &source.notes.origin;
            let is_service =
                origin.pod.as_ref().is_some_and(|pod| SERVICES.contains(&pod.owner.kind.as_str()));
            let is_unnamed = origin.is_of_pod()
                && origin.pod.is_none()
                && fleet.pods.may_yet_name(source.notes.found_at, now);
            let takes_part = if containers.is_empty() {
                !is_service
            } else {
                containers.contains(&origin.container)
            };
            takes_part && !is_unnamed && !source.is_half_read
        })
    }

    /// Their version, or `None` if there are none, and their gist. That changes when one begins, ends or
    /// says something that a rule takes, but not with its chatter.
    pub fn shared_progress(&self, fleet: &Registry, now: Time) -> (Option<u64>, u64) {
        let (mut version, mut gist) = (None, 0);
        for source in self.shareable(fleet, now) {
            let source = lock(source);
            *version.get_or_insert(self.hardware.faults.len() as u64) += source.version() + 1;
            let has_begun = u64::from(
                source.reader().last_line().is_some() || source.notes.inherited.is_some(),
            );
            let has_ended =
                source.notes.exit.as_ref().map_or(0, |exit| 1 + u64::from(exit.is_final));
            gist += has_begun + source.reader().lines_taken() + has_ended;
        }
        (version, gist)
    }

    pub fn parts(&self, fleet: &Registry, now: Time) -> Vec<SharedSource> {
        let part = |source: &SourceHandle| {
            let mut source = lock(source);
            self.remote.hand_down(&mut source);
            let Source { origin, digest } = source.source();
            let (as_of, notes) = (source.behind_since.unwrap_or(now), &source.notes);
            SharedSource {
                origin,
                digest,
                as_of,
                learnt_at: notes.learnt_at,
                found_at: notes.found_at,
            }
        };
        self.shareable(fleet, now).map(part).filter(|part| part.digest.span.is_some()).collect()
    }

    /// The holder of the lease keeps its own steward.
    pub fn take_in(&mut self, contents: Arc<SharedJob>, is_holder: bool) {
        let is_later = |base: &&Arc<ledger::CompactedHistory>| {
            self.base.as_ref().is_none_or(|own| own.is_before(base))
        };
        if let Some(base) = contents.base.as_ref().filter(is_later) {
            self.set_base(base.clone());
        }
        self.remote.add_pins(contents.steward.pins.iter().cloned());
        if !is_holder {
            self.set_steward(&contents.steward);
        }
        (self.remote.contents, self.remote.version) = (contents, self.remote.version + 1);
    }

    pub fn set_steward(&mut self, steward: &LeaderState) {
        if self.remote.schedule != steward.schedule {
            (self.remote.schedule, self.remote.version) =
                (steward.schedule.clone(), self.remote.version + 1);
        }
    }

    /// Whether the exchange has had this source under the workload's name.
    pub fn has_shared(&self, origin: &Origin) -> bool {
        self.remote.contents.parts.contains_key(&SharedSource::key_of(origin))
    }

    pub fn unshared_base(&self) -> Option<&Arc<ledger::CompactedHistory>> {
        self.base.as_ref().filter(|own| {
            self.remote.contents.base.as_ref().is_none_or(|known| known.is_before(own))
        })
    }

    /// The jobs that those sources alone would give.
    pub fn story(
        workload: &Mutex<Self>,
        key: &JobKey,
        sources: Vec<Source>,
        now: Time,
        terms: &Terms,
    ) -> Vec<Job> {
        let view = View::Live { now, timed_out: false, timeout: terms.timeout };
        let inputs = lock(workload).with(key, sources, now, terms);
        ledger::jobs(&inputs, view)
    }

    /// With what this node held before it lost its state.
    pub fn whole_hardware(&self, node: &str) -> Arc<GpuUsage> {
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
    pub fn go_on_alone(&mut self, terms: &Terms, now: Time) {
        if now < self.remote.exported_until {
            let mut sources =
                self.sources.iter().map(|(_, source)| lock(source).source()).collect();
            if self.remote.join(&mut sources, terms.node.as_deref(), now) == RemoteLag::Direct {
                self.remote.exported_until = self.remote.exported_until.max(now + TERM);
            }
        }
    }

    /// What to ask Kubernetes about.
    pub fn subject(&self, key: &JobKey) -> Option<Subject> {
        let containers = self.containers();
        let here = self.sources.iter().map(|(_, source)| lock(source).source());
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

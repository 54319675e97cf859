//! A simulated cluster of real agents, with simulated logs, clocks and exchange.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::memory_exchange::{BackendKind, MemoryBackend, MemoryExchange, Traffic};
use crate::cluster::{ClusterSync, Pass, SyncContext};
use crate::ledger::independence::tests::as_job_pod;
use crate::ledger::tests::script::{BUILT_IN, T0};
use crate::model::digest::Exit;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::pod_run::Coupling;
use crate::model::snapshot::{AccountedJob, Snapshot, Timestamp};
use crate::output::feed::Freshness;
use crate::output::progress::ExportTracker;
use crate::parse::frame::Scratch;
use crate::platform::logfile::discover;
use crate::platform::store::StoredRecord;
use crate::state::agent_state::AgentState;
use crate::state::gpu_sample::{GpuObservation, HeldGpu};
use crate::state::persist::records::{self, StoredVersions};
use crate::state::settings::JobSettings;
use crate::state::source::{SourceHandle, SourceMeta};
use crate::state::workload::{CompactionContext, Workload};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// The simulated cluster. Time passes only in `wait` and `run_until`, which tick each agent when it
/// is due. A run is determined by its seed.
pub struct World {
    pub exchange: Arc<Mutex<MemoryExchange>>,
    pub nodes: Vec<SimulatedNode>,
    /// Seconds since `T0`.
    pub clock: f64,
    pub rng: fastrand::Rng,
    /// If set, each log is that of a Job's pod, as the Kubernetes API describes it.
    pub job_coupling: Option<Coupling>,
    /// The settings of the agents that start from now on.
    pub settings: JobSettings,
    /// When each agent ticks next, in microseconds since `T0`, with its node.
    wakes: BTreeSet<(u64, usize)>,
    scratch: Scratch,
    /// `None` while the agents have no collector to push to.
    collector: Option<CollectorContents>,
}

/// Everything that the agents have pushed to the collector, in order.
#[derive(Default)]
pub struct CollectorContents {
    /// Each job once for every export that had its series.
    pub jobs: Vec<AccountedJob>,
    pub spans: Vec<String>,
}

#[derive(Default)]
pub struct SimulatedNode {
    /// How many seconds this node's clock is ahead.
    pub skew: f64,
    agent: Option<SimulatedAgent>,
    /// The logs on the node's disk by path, if it `keeps_files`. A restarted agent reads them
    /// again.
    pub files: BTreeMap<String, String>,
    pub keeps_files: bool,
    /// The agent's stored records by kind and key, if the node `keeps_state`.
    pub state: BTreeMap<(&'static str, String), Vec<u8>>,
    pub keeps_state: bool,
}

struct SimulatedAgent {
    state: AgentState,
    exported: Arc<ExportTracker>,
    cluster_sync: ClusterSync,
    sources: BTreeMap<String, SourceHandle>,
    compacted_at: Time,
    pushed_at: Time,
    stored: StoredVersions,
}

impl World {
    pub fn new(kind: BackendKind, nodes: usize, seed: u64) -> Self {
        Self::with_settings(kind, nodes, seed, JobSettings::default())
    }

    pub fn with_settings(
        kind: BackendKind,
        nodes: usize,
        seed: u64,
        settings: JobSettings,
    ) -> Self {
        let mut world = Self {
            exchange: Arc::default(),
            nodes: (0..nodes).map(|_| SimulatedNode::default()).collect(),
            clock: 0.0,
            rng: fastrand::Rng::with_seed(seed),
            job_coupling: None,
            settings,
            wakes: BTreeSet::new(),
            scratch: Scratch::default(),
            collector: None,
        };
        lock(&world.exchange).kind = kind;
        (0..nodes).for_each(|node| world.start(node));
        world
    }

    fn now_on(&self, node: usize) -> Time {
        T0 + self.clock + self.nodes[node].skew
    }

    pub fn cluster_link(&self, node: usize) -> &crate::state::cluster_link::ClusterLink {
        &self.nodes[node].agent.as_ref().unwrap().state.cluster_link
    }

    pub fn start_collector(&mut self) {
        self.collector = Some(CollectorContents::default());
    }

    pub fn received(&self) -> &CollectorContents {
        self.collector.as_ref().unwrap()
    }

    /// Starts the node's agent. It has no state, unless the node `keeps_state`.
    pub fn start(&mut self, node: usize) {
        let name = format!("node{node}");
        let settings = JobSettings {
            node: Some(name.clone()),
            has_exchange: true,
            started_at: self.now_on(node),
            ..self.settings.clone()
        };
        let state = AgentState::new(settings, BUILT_IN.clone());
        let exported = Arc::<ExportTracker>::default();
        let context = SyncContext {
            backend: Box::new(MemoryBackend::new(&self.exchange)),
            workload_watcher: None,
            registry: state.registry.clone(),
            cluster_link: state.cluster_link.clone(),
            pods: Arc::default(),
            export_tracker: exported.clone(),
            node: name,
            rng: self.rng.fork(),
        };
        let cluster_sync = ClusterSync::new(context, None);
        self.kill(node);
        let records = self.nodes[node].state.clone().into_iter();
        let records =
            records.map(|((kind, key), value)| StoredRecord { kind: kind.to_owned(), key, value });
        let stored = records::restore(records.collect(), &state, &exported).unwrap();
        let mut sources = BTreeMap::new();
        for (_, source) in state.registry.sources() {
            lock(&source).mark_caught_up();
            let id = lock(&source).meta().origin.id.clone();
            sources.insert(id, source);
        }
        let compacted_at = 0.0;
        let pushed_at = 0.0;
        self.nodes[node].agent = Some(SimulatedAgent {
            state,
            exported,
            cluster_sync,
            sources,
            compacted_at,
            pushed_at,
            stored,
        });
        self.wakes.insert((((self.clock + 2.0 * self.rng.f64()) * 1e6) as u64, node));
        for (path, text) in self.nodes[node].files.clone() {
            self.read(node, &path, &text);
        }
    }

    /// Ends the node's agent without letting it publish or release its leases.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].agent = None;
        self.wakes.retain(|(_, waking)| *waking != node);
    }

    /// Shuts the node's agent down in an orderly way.
    pub fn stop(&mut self, node: usize) {
        self.tick(node, Pass::Last);
        self.kill(node);
    }

    /// Ticks the node's agent, and returns the seconds until its next tick. `None` if it is down.
    fn tick(&mut self, node: usize, pass: Pass) -> Option<f64> {
        let now = self.now_on(node);
        lock(&self.exchange).now = T0 + self.clock;
        let SimulatedNode { agent, state, keeps_state, .. } = &mut self.nodes[node];
        let agent = agent.as_mut()?;
        let is_compaction_due = now - agent.compacted_at > 30.0;
        if is_compaction_due {
            let context = CompactionContext {
                settings: agent.state.registry.settings(),
                health: agent.state.registry.health(),
                cluster_link: &agent.state.cluster_link,
                unsent_from: &|_| None,
            };
            for (key, workload) in agent.state.registry.workloads().iter() {
                Workload::compact(workload, key, now, &context);
            }
            agent.state.registry.forget_expired(now);
            agent.compacted_at = now;
        }
        if now - agent.pushed_at > 5.0
            && let Some(received) = &mut self.collector
        {
            agent.push(received, now);
        }
        let next = agent.cluster_sync.tick(pass, now);
        if *keeps_state {
            agent.store(state, is_compaction_due || pass == Pass::Last);
        }
        Some(next - now)
    }

    pub fn run_until(&mut self, clock: f64) {
        while let Some((at, node)) =
            self.wakes.first().copied().filter(|(at, _)| *at as f64 <= clock * 1e6)
        {
            self.wakes.pop_first();
            self.clock = self.clock.max(at as f64 / 1e6);
            let delay = self.tick(node, Pass::Regular).unwrap().max(0.01);
            self.wakes.insert((((self.clock + delay) * 1e6) as u64, node));
        }
        self.clock = self.clock.max(clock);
    }

    pub fn wait(&mut self, seconds: f64) {
        self.run_until(self.clock + seconds);
    }

    /// Logs one line now. `path` is relative to the kubelet's log directory.
    pub fn say(&mut self, node: usize, path: &str, text: &str) {
        let record = format!("{:.6} stdout F {text}\n", time::to_timestamp(self.now_on(node)));
        if self.nodes[node].keeps_files {
            *self.nodes[node].files.entry(path.to_owned()).or_default() += &record;
        }
        self.read(node, path, &record);
    }

    /// Passes complete CRI log records to the node's agent, if it is running.
    pub fn read(&mut self, node: usize, path: &str, records: &str) {
        let now = self.now_on(node);
        let Some(SimulatedAgent { state, sources, .. }) = &mut self.nodes[node].agent else {
            return;
        };
        let (key, origin) =
            self.job_coupling.map_or_else(|| identify(path), |coupling| as_job_pod(path, coupling));
        let source = sources.entry(origin.id.clone()).or_insert_with(|| {
            state
                .registry
                .add_source(key, origin, SourceMeta::default(), BUILT_IN.clone(), now)
                .unwrap()
        });
        let mut source = lock(source);
        source.push(records.as_bytes(), &mut self.scratch, now);
        source.mark_caught_up();
    }

    /// Gives the node's agent one sampling of the GPUs that the pod with the log at `path` holds.
    pub fn sample_gpus(&mut self, node: usize, path: &str, interval: f64, mut gpus: Vec<HeldGpu>) {
        let at = self.now_on(node);
        let Some(agent) = &self.nodes[node].agent else { return };
        let (key, origin) = identify(path);
        for gpu in &mut gpus {
            gpu.unit.clone_from(&origin.unit);
            gpu.readings.sampled_at = Some(Timestamp(at));
        }
        let observation =
            GpuObservation { at, interval, held: [(key, gpus)].into(), faults: Vec::new() };
        agent.state.registry.record_gpu_observation(&observation);
    }

    pub fn exit(&mut self, node: usize, path: &str, exit: Exit) {
        let at = self.now_on(node);
        if let Some(source) = self.nodes[node]
            .agent
            .as_ref()
            .and_then(|agent| agent.sources.get(&identify(path).1.id))
        {
            lock(source).set_exit(Some(Exit { at, ..exit }));
        }
    }

    fn snapshot(&self, node: usize) -> Snapshot {
        let agent = self.nodes[node].agent.as_ref();
        agent
            .map(|agent| agent.state.snapshot_at(self.now_on(node), Freshness::Exact))
            .unwrap_or_default()
    }

    /// Returns the jobs that the node's API would list.
    pub fn query(&mut self, node: usize) -> Vec<AccountedJob> {
        self.tick(node, Pass::Queried);
        self.snapshot(node).jobs
    }

    /// Returns the exported jobs, each with the node that exports it.
    pub fn exported(&self) -> Vec<(usize, AccountedJob)> {
        let leaders: BTreeSet<String> =
            lock(&self.exchange).leases.values().map(|lease| lease.holder.clone()).collect();
        // In a large cluster, query only the leaders, or this would dominate the test's time.
        let nodes = (0..self.nodes.len())
            .filter(|node| self.nodes.len() < 50 || leaders.contains(&format!("node{node}")));
        let jobs =
            nodes.flat_map(|node| self.snapshot(node).jobs.into_iter().map(move |job| (node, job)));
        jobs.filter(|(_, job)| job.is_exportable()).collect()
    }

    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        (0..self.nodes.len()).map(|node| self.snapshot(node))
    }

    /// Returns the number of series that all nodes together export for jobs and sweeps.
    pub fn series(&self) -> usize {
        let count = |(node, snapshot): (usize, Snapshot)| {
            let agent = self.nodes[node].agent.as_ref();
            agent.map_or(0, |agent| agent.exported.count_series(&snapshot, self.now_on(node)))
        };
        self.snapshots().enumerate().map(count).sum()
    }

    /// Returns the exchange's traffic since the last call.
    pub fn traffic(&self) -> Traffic {
        std::mem::take(&mut lock(&self.exchange).traffic)
    }
}

impl SimulatedAgent {
    fn push(&mut self, received: &mut CollectorContents, now: Time) {
        let snapshot = self.state.snapshot_at(now, Freshness::Exact);
        let (ids, spans) = self.exported.simulate_export(&snapshot, now);
        let ids = BTreeSet::from_iter(ids);
        received.jobs.extend(snapshot.jobs.into_iter().filter(|job| ids.contains(&job.id)));
        received.spans.extend(spans);
        self.pushed_at = now;
    }

    fn store(&mut self, state: &mut BTreeMap<(&'static str, String), Vec<u8>>, is_all: bool) {
        let (changes, stored) = self.stored.changes(&self.state, &self.exported, is_all);
        for change in changes {
            match change.value {
                Some(value) => state.insert((change.kind, change.key), value),
                None => state.remove(&(change.kind, change.key)),
            };
        }
        self.stored = stored;
    }
}

/// Returns a log's job and origin. A pod whose name begins with `trial` belongs to a sweep.
fn identify(path: &str) -> (JobKey, Origin) {
    let (key, origin) = discover::identify(Path::new(path));
    let group = key.name.starts_with("trial").then(|| "search".to_owned());
    (key, Origin { group, ..origin })
}

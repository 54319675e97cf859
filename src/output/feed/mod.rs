//! The snapshot as metrics and traces. Each export states the whole truth again, so there is no
//! queue to lose.

mod snapshots;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;

use super::metrics::definitions::Point;
use super::metrics::hardware::Hardware;
use super::metrics::{agent, holdings};
use super::progress::ExportTracker;
use crate::model::gpu::tenancy::Usage;
use crate::model::node::{Node, Resident};
use crate::model::snapshot::{Job, Snapshot, Timestamp};
use crate::parse::profile::Library;
use crate::platform::health::Health;
use crate::util::sync::lock;
use crate::util::time;
pub use snapshots::Freshness;
use snapshots::Snapshots;

/// Whoever keeps the jobs. The first three methods compute ledgers, so they can take long.
pub trait Jobs: Send + Sync {
    fn snapshot(&self, freshness: Freshness) -> Snapshot;
    /// All jobs, each with its detail.
    fn detailed_snapshot(&self) -> Snapshot;
    /// The first job that is wanted, with its detail.
    fn detailed_job(&self, is_wanted: &dyn Fn(&Job) -> bool) -> Option<Job>;
    /// Has other nodes' news read. The answer comes once that is done.
    fn ask_others(&self) -> Option<oneshot::Receiver<()>> {
        None
    }
    /// This node's name, and how many running containers have their logs followed.
    fn host(&self) -> (Option<String>, usize) {
        (None, 0)
    }
    /// The profiles in use.
    fn library(&self) -> Arc<Library> {
        Arc::default()
    }
    /// The name of the user with this uid, if a Slurm job of theirs is known on this node.
    fn slurm_user(&self, _uid: u32) -> Option<String> {
        None
    }
    /// The feed's marks have moved, and are worth storing at once.
    fn marks_moved(&self);
}

/// What every output of the agent draws on.
pub struct Feed {
    pub health: Arc<Health>,
    pub hardware: Hardware,
    pub jobs: Arc<dyn Jobs>,
    pub snapshots: Snapshots,
    pub tags: BTreeMap<String, String>,
    pub exported: Arc<ExportTracker>,
}

impl Feed {
    pub fn new(
        jobs: Arc<dyn Jobs>,
        health: Arc<Health>,
        hardware: Hardware,
        tags: BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let source = jobs.clone();
        let snapshots = Snapshots::start(move |freshness| source.snapshot(freshness))?;
        Ok(Self { health, hardware, jobs, snapshots, tags, exported: Arc::default() })
    }

    /// Before a snapshot for somebody who asks. An exchange that is slow is not waited for.
    pub async fn refresh(&self) {
        if let Some(answer) = self.jobs.ask_others() {
            _ = tokio::time::timeout(Duration::from_secs(2), answer).await;
        }
    }

    /// It is made on another thread, and shared with all outputs that are waiting for one.
    pub async fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.get(Freshness::Recent).await
    }

    /// Blocks while it computes every ledger.
    pub fn detailed_snapshot(&self) -> Snapshot {
        self.jobs.detailed_snapshot()
    }

    /// Blocks while it computes that job's ledger.
    pub fn detailed_job(&self, is_wanted: &dyn Fn(&Job) -> bool) -> Option<Job> {
        self.jobs.detailed_job(is_wanted)
    }

    pub fn library(&self) -> Arc<Library> {
        self.jobs.library()
    }

    pub fn slurm_user(&self, uid: u32) -> Option<String> {
        self.jobs.slurm_user(uid)
    }

    /// Of the agent itself, and of the node's GPUs.
    pub fn node_points(&self) -> Vec<Point> {
        let of_gpus = holdings::tagged(self.hardware.points(), &self.tags);
        let points = agent::health_points(&self.health).into_iter().chain(of_gpus);
        points
            .map(|point| Point { start: point.start.or(Some(self.health.started())), ..point })
            .collect()
    }

    pub fn points_of(&self, snapshot: &Snapshot) -> Vec<Point> {
        let catching_up = snapshot.jobs.iter().filter(|job| job.catching_up).count();
        self.health.jobs_catching_up.store(catching_up as u64, Relaxed);
        let (points, refused) =
            lock(&self.exported.series).points(snapshot, &self.tags, time::now());
        if self.health.refused.series.swap(refused, Relaxed) == 0 && refused > 0 {
            tracing::warn!(
                "{refused} series are past a limit, and are not exported; see docs/reliability.md"
            );
        }
        points
    }
}

impl Feed {
    pub async fn node(&self) -> Node {
        let snapshot = self.snapshot().await;
        let ((name, containers), gpus) = (self.jobs.host(), self.hardware.inventory().gpus);
        let count = |usage| gpus.iter().filter(|gpu| gpu.tenancy.usage == Some(usage)).count();
        let mut gpu_models: Vec<String> = gpus.iter().filter_map(|gpu| gpu.model.clone()).collect();
        gpu_models.sort();
        gpu_models.dedup();
        let jobs = snapshot.jobs.iter().filter(|job| !job.has_finished()).map(|job| Resident {
            id: job.id.clone(),
            name: job.name.clone(),
            namespace: job.namespace.clone(),
        });
        let mut node = Node {
            name,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            since: Some(Timestamp(self.health.started())),
            now: Some(Timestamp(time::now())),
            gpus: gpus.len(),
            free_gpus: count(Usage::Free),
            unavailable_gpus: count(Usage::Unavailable),
            gpu_models,
            containers,
            jobs: jobs.collect(),
            ..Node::default()
        };
        node.add_labels(self.tags.clone());
        node
    }
}

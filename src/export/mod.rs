//! The snapshot as metrics and traces. Each export states the whole truth again, so there is no
//! queue to lose.

mod exported;
pub mod fair_share;
mod hardware;
mod health;
mod history;
mod holdings;
mod metrics;
mod node;
mod otlp;
mod outbox;
mod prometheus;
pub mod runtime;
mod series;
mod snapshots;
pub mod spans;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::oneshot;

use crate::profile::Library;
use crate::snapshot::{Job, Snapshot};
use crate::{lock, time};
pub use exported::{Exported, Marks};
pub use hardware::Hardware;
pub use health::{Health, Input};
pub use holdings::{Holdings, Load, Replica};
pub use metrics::Point;
pub use node::Node;
pub use otlp::{AgentIdentity, Otlp, Trial, Verdict};
pub use prometheus::{name as prometheus_name, text as prometheus_text};
pub use series::AFTERLIFE;
pub use snapshots::Freshness;
use snapshots::Snapshots;

type Labels = Vec<(String, String)>;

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
    jobs: Arc<dyn Jobs>,
    snapshots: Snapshots,
    tags: BTreeMap<String, String>,
    pub exported: Arc<Exported>,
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
        let points = self.health.points().into_iter().chain(of_gpus);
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

/// What every point and span of a job carries. None of it names the node that exports it.
fn identity(job: &Job, tags: &BTreeMap<String, String>) -> Labels {
    let own = [
        ("goodput.job.id", Some(&job.id)),
        ("goodput.job.name", Some(&job.name)),
        ("k8s.namespace.name", job.namespace.as_ref()),
        ("goodput.group.name", job.group.as_ref()),
    ];
    let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone())));
    own.chain(chosen(&job.labels, tags)).collect()
}

/// The operator's word beats a pod's.
fn chosen(labels: &BTreeMap<String, String>, tags: &BTreeMap<String, String>) -> Labels {
    let is_free =
        |name: &String| tags.keys().all(|tag| prometheus_name(tag) != prometheus_name(name));
    labels.clone().into_iter().filter(|(name, _)| is_free(name)).chain(tags.clone()).collect()
}

/// Checks a name that the operator has chosen for an attribute.
pub fn attribute_name(name: &str) -> Result<String> {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
    {
        bail!(
            "`{name}` is no name for an attribute; begin with a letter, and use only digits and ._-/ besides"
        );
    }
    // Prometheus would merge it with a label of ours or of its own.
    let label = prometheus_name(name);
    if label.starts_with("goodput_")
        || ["k8s_namespace_name", "job", "instance"].contains(&label.as_str())
    {
        bail!("the key `{name}` is taken; choose another");
    }
    Ok(name.to_owned())
}

//! How agents tell each other of a job: what is said, and the two ways that it travels.
//! `agent::sharing` decides who says what, and when.

mod directory_backend;
mod election;
mod job_records;
mod novelty;
mod pins;
mod rules;
mod shared_job;
mod sweep;

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::job_key::JobKey;
use crate::model::snapshot::{Status, Timestamp};
use crate::util::time::Time;
pub use directory_backend::DirectoryBackend;
pub use election::{LeaderElection, LeaseState, TERM};
pub use job_records::{JobRecords, Newer};
pub use novelty::{NoveltyCheck, Topic};
pub use pins::{Pin, Pins};
pub use rules::Rules;
pub use shared_job::{LeaderState, SharedJob, SharedSource};
pub use sweep::Sweep;

/// Something that the cluster already has, and that every agent can reach.
pub trait Backend: Send {
    /// The seconds between two writes of a job that does nothing but step.
    fn pace(&self) -> f64;

    /// `None` if it is as it was last read or written. One that does not exist is empty.
    fn read(&mut self, job: &Address) -> Result<Option<JobRecords>>;
    /// Returns `false`, and writes nothing, if that would undo what another has written since.
    /// Fails with `NamespaceGone` if the job's namespace takes no new object.
    fn write(
        &mut self,
        job: &Address,
        dossier: &JobRecords,
        face: Option<&JobStatusSummary>,
    ) -> Result<bool>;
    /// It will be read often from now on.
    fn follow(&mut self, _job: &Address) {}
    /// Undoes `follow`, and makes the next read a whole one.
    fn forget(&mut self, job: &Address);
    /// Each with when it was last written.
    fn list(&mut self) -> Result<Vec<(Address, Time)>>;
    fn remove(&mut self, job: &Address) -> Result<()>;

    fn lease(&mut self, job: &Address) -> Result<Option<Lease>>;
    /// Replaces `known`. Returns `None` if another was first.
    fn put_lease(
        &mut self,
        job: &Address,
        known: Option<&Lease>,
        holder: &str,
        seconds: f64,
    ) -> Result<Option<Lease>>;
    fn remove_lease(&mut self, job: &Address, known: &Lease) -> Result<()>;
    fn leases(&mut self) -> Result<Vec<(Address, Lease)>>;

    /// For those who cannot find the agents otherwise.
    fn introduce(&mut self, _agent: &AgentRegistration) -> Result<()> {
        Ok(())
    }
}

/// The carrier does not answer at all, so there is no use in asking it of other jobs.
#[derive(Debug)]
pub struct Unreachable(pub String);

impl fmt::Display for Unreachable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

/// An object cannot be created, because its Kubernetes namespace is missing or terminating.
#[derive(Debug)]
pub struct NamespaceGone(pub String);

impl fmt::Display for NamespaceGone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NamespaceGone {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// That of its pods. Other jobs have none.
    pub namespace: Option<String>,
    /// Fit for a file and for a Kubernetes object.
    pub name: String,
}

impl Address {
    pub fn of(job: &JobKey) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let slug: String = job.name.chars().map(plain).take(48).collect();
        let slug = Some(slug.trim_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or("job");
        Self {
            namespace: job.pod_namespace().map(|name| name.chars().map(plain).take(63).collect()),
            name: format!("{slug}-{}", &job.stable_name()[..10]),
        }
    }

    /// Where the job's object goes once its namespace has been deleted: into the agents' own.
    /// `None` for a job that has no namespace.
    pub fn fallback(&self) -> Option<Self> {
        let namespace = self.namespace.as_ref()?;
        // The length tells the job `b-c` of the namespace `a` from the job `c` of `a-b`.
        let name = format!("{namespace}-{}-{}", self.name, namespace.len());
        Some(Self { namespace: None, name })
    }

    /// Of the lease for what is done once in a cluster.
    pub fn of_janitor() -> Self {
        Self { namespace: None, name: "janitor".to_owned() }
    }

    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('.').unzip();
        Self { namespace: namespace.map(str::to_owned), name: name.unwrap_or(text).to_owned() }
    }
}

/// It spells out the namespace, so that no choice of a name reaches another namespace's job.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{namespace}.{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// A node's name. Empty once it has been given up.
    pub holder: String,
    pub seconds: f64,
    /// Changes with each renewal.
    pub version: String,
}

/// What `kubectl get` shows of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatusSummary {
    pub id: Option<String>,
    pub job: String,
    pub status: Status,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catching_up: bool,
    pub goodput: Option<f64>,
    pub percent: Option<String>,
    pub current_step: Option<u64>,
    pub interruption_count: usize,
    pub gpus: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    pub alerts: Option<String>,
    pub exporter: String,
    pub as_of: Option<Timestamp>,
}

impl JobStatusSummary {
    pub fn of(
        job: &str,
        goodput: Option<f64>,
        lost_gpu_hours: Option<f64>,
        exporter: &str,
    ) -> Self {
        Self {
            job: job.to_owned(),
            goodput: goodput.map(|ratio| (ratio * 1e4).round() / 1e4),
            percent: goodput.map(|ratio| format!("{:.1}%", 100.0 * ratio)),
            lost_gpu_hours: lost_gpu_hours.map(|hours| (hours * 100.0).round() / 100.0),
            exporter: exporter.to_owned(),
            ..Self::default()
        }
    }
}

/// One agent, and where to ask it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentRegistration {
    pub node: String,
    pub url: String,
    pub version: String,
    pub since: Option<Timestamp>,
    pub written: Option<Timestamp>,
}

//! The exchange: the storage through which agents share jobs that span nodes.
//!
//! This module defines what is stored and how to reach it. `crate::cluster` decides who writes what
//! and when, and describes the protocol.
//!
//! | File | Purpose |
//! |---|---|
//! | this file | the [`Backend`] trait, a job's address and its lease |
//! | `job_records` | a job's records as opaque bytes, and how two copies merge |
//! | `shared_job`, `sweep`, `unstarted` | those records decoded, for a job, a sweep and a namespace's unstarted workloads |
//! | `pins`, `rules` | the ids and the settings that a leader stores there |
//! | `coverage` | the janitor's record of which jobs the exchange may lack |
//! | `novelty` | whether a local source adds anything to the records |
//! | `election` | acquiring and renewing a lease |
//! | `directory_backend` | the backend on a shared file system |
//! | `usage_store`, `usage_files` | the nodes' daily GPU usage, which is kept apart from the jobs |
//!
//! The other backend is `kubernetes::CrdBackend`. Agents of different versions share one exchange,
//! so the serialised names of fields and the keys of records must never change.

mod coverage;
mod directory_backend;
mod election;
mod job_records;
mod novelty;
mod pins;
mod rules;
mod shared_job;
mod sweep;
mod unstarted;
mod usage_files;
mod usage_store;

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::job_key::JobKey;
use crate::model::snapshot::{Confidence, Status, Timestamp};
use crate::util::time::Time;
pub use coverage::{ExchangeCoverage, NamespaceActivity};
pub use directory_backend::DirectoryBackend;
pub use election::{LEASE_TERM_SECS, LeaderElection, LeaseState};
pub use job_records::{JobRecords, NewerFormat};
pub use novelty::{EventTopic, NoveltyCheck};
pub use pins::{Pin, Pins};
pub use rules::SharedSettings;
pub use shared_job::{LeaderState, SharedJob, SharedSlowPeriods, SharedSource};
pub use sweep::SweepRecords;
pub use unstarted::UNSTARTED_REFRESH_SECS;
pub use usage_store::{StoredUsage, UsageName, UsageStore};

/// Storage that every agent can reach, with one object and one lease for each job.
///
/// Calls block. A backend remembers what it last read or wrote for each job, so a caller reads a
/// job, merges its changes into the result, and then writes. Any call may fail with
/// [`Unreachable`]. The Kubernetes backend refuses a write that is based on an outdated read. The
/// directory backend accepts every write, and merges them when it reads.
pub trait Backend: Send {
    /// Returns the seconds between two writes of a job that only makes steps.
    fn write_interval(&self) -> f64;

    /// Returns the job's records, or `None` if they are unchanged since this backend last read or
    /// wrote them. A job that does not exist has empty records.
    fn read(&mut self, job: &JobAddress) -> Result<Option<JobRecords>>;
    /// Stores the job's records, and `summary` if the backend can display one.
    ///
    /// Returns `false`, and writes nothing, if the write would undo another agent's. Fails with
    /// [`NamespaceGone`] if the job's namespace accepts no new object.
    fn write(
        &mut self,
        job: &JobAddress,
        records: &JobRecords,
        summary: Option<&JobStatusSummary>,
    ) -> Result<bool>;
    /// Announces that the job will be read often, so that the backend can watch it instead of
    /// polling.
    fn follow(&mut self, _job: &JobAddress) {}
    /// Undoes `follow` and drops the cached copy, so that the next `read` returns the records.
    fn forget(&mut self, job: &JobAddress);
    /// Returns whether the job has an object. This has no effect on the next `read`.
    fn exists(&mut self, job: &JobAddress) -> Result<bool>;
    /// Returns every job in the exchange, with the time of its last write.
    fn list(&mut self) -> Result<Vec<(JobAddress, Time)>>;
    fn remove(&mut self, job: &JobAddress) -> Result<()>;

    fn lease(&mut self, job: &JobAddress) -> Result<Option<Lease>>;
    /// Replaces the lease `known`, or creates the lease if `known` is `None`. Returns the new
    /// lease, or `None` if another agent changed it first.
    fn put_lease(
        &mut self,
        job: &JobAddress,
        known: Option<&Lease>,
        holder: &str,
        seconds: f64,
    ) -> Result<Option<Lease>>;
    /// Removes the job's lease, unless it has changed since it was read as `known`.
    fn remove_lease(&mut self, job: &JobAddress, known: &Lease) -> Result<()>;
    fn leases(&mut self) -> Result<Vec<(JobAddress, Lease)>>;

    /// Publishes this agent's URL, for backends where commands have no other way to find agents.
    fn register(&mut self, _agent: &AgentRegistration) -> Result<()> {
        Ok(())
    }
}

/// The error for a backend that does not answer at all. Requests for other jobs would fail too.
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

/// Where a job's object and lease are in the exchange. Every node derives the same address from the
/// job's key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobAddress {
    /// The namespace of the job's pods. `None` for a job outside Kubernetes.
    pub namespace: Option<String>,
    /// A name that is valid both for a file and for a Kubernetes object.
    pub name: String,
}

impl JobAddress {
    /// Returns the job's address: its name, simplified, followed by ten hex digits of a hash of its
    /// key.
    pub fn for_job(job: &JobKey) -> Self {
        let sanitize =
            |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let slug: String = job.name.chars().map(sanitize).take(48).collect();
        let slug = Some(slug.trim_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or("job");
        Self {
            namespace: job
                .pod_namespace()
                .map(|name| name.chars().map(sanitize).take(63).collect()),
            name: format!("{slug}-{}", &job.stable_name()[..10]),
        }
    }

    /// Returns the address in the agents' namespace that is used once the job's namespace has been
    /// deleted. `None` for a job that has no namespace.
    pub fn fallback(&self) -> Option<Self> {
        let namespace = self.namespace.as_ref()?;
        // The length distinguishes job `b-c` in namespace `a` from job `c` in namespace `a-b`.
        let name = format!("{namespace}-{}-{}", self.name, namespace.len());
        Some(Self { namespace: None, name })
    }

    /// Returns the address of the lease that elects the cluster's janitor. Its object holds the
    /// `ExchangeCoverage`, and is no job.
    pub fn janitor() -> Self {
        Self { namespace: None, name: "janitor".to_owned() }
    }

    /// Parses the output of `Display`.
    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('.').unzip();
        Self { namespace: namespace.map(str::to_owned), name: name.unwrap_or(text).to_owned() }
    }
}

/// Writes `namespace.name`. The namespace is spelt out, so that no choice of job name can collide
/// with a job in another namespace.
impl fmt::Display for JobAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{namespace}.{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

/// A lease as the backend stores it. It has no expiry time: see [`LeaderElection`].
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// The name of the leader's node. Empty once the lease has been released.
    pub holder: String,
    /// How long the lease lasts without a renewal.
    pub seconds: f64,
    /// An opaque value that changes with each renewal.
    pub version: String,
}

/// The `.status` of a job's `Goodput` object, which `kubectl get` shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatusSummary {
    pub id: Option<String>,
    pub job: String,
    pub status: Status,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catching_up: bool,
    pub goodput: Option<f64>,
    /// `goodput` formatted for a column, such as `97.5%`, or `~97.5%` for an estimate.
    pub percent: Option<String>,
    pub confidence: Option<Confidence>,
    /// The text of the caveat that is the main reason for an estimate.
    pub estimate_reason: Option<String>,
    pub current_step: Option<u64>,
    pub interruption_count: usize,
    pub gpus: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    /// The names of the firing alerts, separated by commas.
    pub alerts: Option<String>,
    /// The leader's node.
    pub exporter: String,
    pub as_of: Option<Timestamp>,
}

impl JobStatusSummary {
    /// Returns a summary with these figures, rounded for display, and defaults for the rest.
    pub fn new(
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

/// An agent's entry in the exchange, from which commands learn where to query it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentRegistration {
    pub node: String,
    pub url: String,
    pub version: String,
    /// When the agent started.
    pub since: Option<Timestamp>,
    /// When the agent last refreshed this entry.
    pub written: Option<Timestamp>,
}

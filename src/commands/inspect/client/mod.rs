//! Fetches what the inspect commands show, from one agent or from a whole cluster.
//!
//! One agent answers over HTTP with finished figures. For a cluster, the client reads the jobs'
//! records from the exchange and runs the ledger on them itself, so that no agent has to be
//! reachable. GPUs and usage histories are not in the exchange, and for those it asks every agent.
//!
//! - [`options`] has the flags that choose where to connect, and [`local`] finds this machine's
//!   agent.
//! - [`agent`] sends a request to one agent, through an HTTP client from [`http`].
//! - [`from_exchange`] computes a cluster's jobs, and [`deleted_namespaces`] adds those that only
//!   agents still have.
//! - [`fan_out`] finds a cluster's agents and asks them all.
//! - [`usage`] adds up the agents' GPU time, and takes that of absent nodes from the exchange.

mod agent;
mod deleted_namespaces;
mod fan_out;
mod from_exchange;
mod http;
mod local;
mod options;
mod usage;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::http::HeaderValue;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::lookup;
use crate::model::snapshot::{Alert, Job, JobList, MissingJobs, Partial};
use crate::output::query::{JobQuery, QueryResult, RequestedPeriod};
use crate::output::terminal::cell::full_name;
use crate::output::terminal::text::sanitize;
use crate::platform::exchange::{DirectoryBackend, JobRecords};
use crate::platform::kubernetes::CliClient;
use crate::state::workload::jobs_from_records;
use crate::util::time;
pub use agent::{AgentClient, NoAgentError};
pub use fan_out::Unanswered;
use from_exchange::ExchangeContents;
use http::HttpClients;
use local::LocalAgent;
use options::ClientTarget;
pub use options::Options;

/// A command's connection to one agent or to a cluster.
///
/// List jobs first, with [`Client::jobs`] or [`Client::find_jobs`], and then pass one of them to
/// [`Client::detail`], which for a cluster reuses the records that the listing read. Warnings
/// collect as notes until [`Client::take_notes`]. All text in the results is safe to print on a
/// terminal. A client is used on one thread.
pub struct Client {
    endpoint: Endpoint,
    /// The value of `--namespace`. Jobs of other namespaces are left out.
    pub namespace: Option<String>,
    token: Option<HeaderValue>,
    http: HttpClients,
    /// What the latest listing read from the exchange. Empty for one agent.
    cached_records: RefCell<Vec<CachedRecords>>,
    notes: RefCell<Vec<String>>,
}

enum Endpoint {
    Agent(AgentClient),
    ExchangeDirectory(PathBuf),
    Kubernetes { api: CliClient, agent_namespace: String },
}

/// One workload's records from the exchange, with the keys of the jobs that the ledger finds in
/// them.
struct CachedRecords {
    job_keys: Vec<String>,
    records: JobRecords,
}

/// The body of `/api/v1/jobs`.
#[derive(Deserialize)]
struct JobsResponse {
    jobs: Vec<Job>,
    period: Option<RequestedPeriod>,
    #[serde(default)]
    partial: Partial,
}

impl Client {
    pub async fn connect(options: Options) -> Result<Self> {
        let target = options.target()?;
        // This machine's token is sent only to the agent or exchange that this machine's settings
        // name.
        let local = match (&target, LocalAgent::find()) {
            (ClientTarget::LocalAgent, local) => Some(local?),
            (ClientTarget::Agent(url), Ok(local)) => (local.url == *url).then_some(local),
            (ClientTarget::ExchangeDirectory(root), Ok(local)) => {
                (local.exchange_dir.as_ref() == Some(root)).then_some(local)
            }
            _ => None,
        };
        let mut token = None;
        let mut token_error = None;
        if let Some(path) = &options.token_file {
            let remedy = "give --token-file a file that holds the agent's token";
            token = Some(agent::read_token(path).context(remedy)?);
        } else if let Some(path) = local.as_ref().and_then(|local| local.token_file.as_deref()) {
            // The user did not ask for this file, so a failure matters only if the agent refuses.
            match agent::read_token(path) {
                Ok(local_token) => token = Some(local_token),
                Err(error) => token_error = Some(format!("{error:#}")),
            }
        }
        let http = HttpClients::new(
            options.ca_file.as_deref(),
            local.as_ref().and_then(|local| local.certificate.as_deref()),
        )?;
        let one_agent =
            |url| AgentClient::direct(&http, url, token.clone(), token_error).map(Endpoint::Agent);
        let endpoint = match target {
            ClientTarget::LocalAgent => {
                one_agent(local.context("no agent is set up on this machine")?.url)?
            }
            ClientTarget::Agent(url) => one_agent(url)?,
            ClientTarget::ExchangeDirectory(root) => Endpoint::ExchangeDirectory(root),
            ClientTarget::Kubernetes { kubeconfig } => Endpoint::Kubernetes {
                api: CliClient::connect(kubeconfig.as_deref()).await?,
                agent_namespace: options.agent_namespace,
            },
        };
        Ok(Self {
            endpoint,
            namespace: options.namespace,
            token,
            http,
            cached_records: RefCell::default(),
            notes: RefCell::default(),
        })
    }

    pub fn is_one_agent(&self) -> bool {
        matches!(self.endpoint, Endpoint::Agent(_))
    }

    /// Adds a warning that is printed on stderr, so that it accompanies any output format.
    pub fn note(&self, note: String) {
        self.notes.borrow_mut().push(sanitize(&note));
    }

    /// Adds a note that names the `jobs` that are catching up, if there are any.
    pub fn note_catching_up<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) {
        const MAX_NAMES: usize = 3;
        let names: BTreeSet<String> =
            jobs.into_iter().filter(|job| job.catching_up).map(full_name).collect();
        if names.is_empty() {
            return;
        }
        let mut listed =
            Vec::from_iter(names.iter().take(MAX_NAMES).map(String::as_str)).join(", ");
        if names.len() > MAX_NAMES {
            listed += &format!(" and {} more", names.len() - MAX_NAMES);
        }
        self.note(format!(
            "the agent is still catching up with the logs of {listed}, so the figures are \
             incomplete; try again shortly"
        ));
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }

    /// Lists the jobs in the scope's period, without a roll-up. With `is_brief`, an agent leaves
    /// out the lists that grow with a job's history.
    pub async fn jobs(&self, scope: &JobQuery, is_brief: bool) -> Result<QueryResult> {
        let JobsResponse { mut jobs, period, mut partial } = match &self.endpoint {
            Endpoint::Agent(agent) => {
                agent.get(&format!("/api/v1/jobs?brief={is_brief}&{scope}")).await?
            }
            Endpoint::ExchangeDirectory(root) => {
                self.compute_jobs(ExchangeContents::from_directory(root)?, scope).await?
            }
            Endpoint::Kubernetes { api, agent_namespace } => {
                self.compute_jobs(self.read_custom_resources(api, agent_namespace).await?, scope)
                    .await?
            }
        };
        jobs.retain(|job| self.namespace.is_none() || job.namespace == self.namespace);
        partial.missing_jobs.retain(|missing| self.may_be_in_namespace(missing));
        Ok(QueryResult { snapshot: JobList::new(jobs), period, rollup: None, partial })
    }

    /// Returns the brief form of the job that each query names. See [`lookup::find`].
    pub async fn find_jobs(&self, queries: &[String]) -> Result<Vec<Job>> {
        let all = self.jobs(&JobQuery::default(), true).await?.snapshot.jobs;
        let mut found = Vec::new();
        for query in queries {
            let (job, note) = lookup::find(&all, query)?;
            if let Some(note) = note {
                self.note(note);
            }
            found.push(job.clone());
        }
        Ok(found)
    }

    /// Returns a job from the latest listing with its full history.
    pub async fn detail(&self, job: &Job) -> Result<Job> {
        let listed = job;
        let mut job = self.fetch_detail(listed).await?;
        // The exchange has this alert apart from the job's records.
        let alerts =
            listed.alert_details.iter().filter(|firing| firing.alert == Alert::NotStarting);
        alerts.for_each(|firing| job.raise(firing.clone()));
        self.note_catching_up([&job]);
        Ok(job)
    }

    /// Returns the job that `query` names with its full history, for a command whose output a
    /// script acts on. If the job is catching up, this waits for a while and then fails.
    pub async fn caught_up_detail(&self, query: &str) -> Result<Job> {
        const MAX_WAIT: Duration = Duration::from_secs(30);
        const RETRY_INTERVAL: Duration = Duration::from_millis(500);
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            // The unread part of the logs may hold a later job of that name, so look it up again.
            let listed = self.jobs(&JobQuery::default(), true).await?.snapshot.jobs;
            let (job, note) = lookup::find(&listed, query)?;
            if !job.catching_up {
                let job = self.fetch_detail(job).await?;
                if !job.catching_up {
                    if let Some(note) = note {
                        self.note(note);
                    }
                    return Ok(job);
                }
            }
            if Instant::now() >= deadline {
                bail!(
                    "the agent is still catching up with the logs of {} after {MAX_WAIT:?}, so its history is incomplete; try again later",
                    full_name(job)
                );
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn fetch_detail(&self, job: &Job) -> Result<Job> {
        if job.has_not_started() {
            return Ok(job.clone());
        }
        let key = job.key();
        let is_same_job = |other: &Job| other.key() == key && other.name == job.name;
        let mut candidates = Vec::<Job>::new();
        if let Endpoint::Agent(agent) = &self.endpoint {
            let id = utf8_percent_encode(&job.id, NON_ALPHANUMERIC);
            candidates.push(agent.get(&format!("/api/v1/jobs/{id}")).await?);
            // A pod of another namespace may claim the same id.
            if !candidates.iter().any(is_same_job) {
                candidates = agent.get::<JobsResponse>("/api/v1/jobs?detail=true").await?.jobs;
            }
        }
        for cached in self.cached_records.borrow().iter() {
            if cached.job_keys.contains(&key) {
                let jobs =
                    JobList::from_iter(jobs_from_records(&cached.records, time::now(), true).jobs)
                        .jobs;
                candidates.extend(from_untrusted_json::<Vec<Job>>(serde_json::to_value(jobs)?)?);
            }
        }
        candidates.into_iter().find(is_same_job).with_context(|| {
            format!("{} is no longer listed; `goodput jobs --all` lists every job", job.name)
        })
    }

    /// Whether the missing jobs may be in the namespace that the user asked for.
    fn may_be_in_namespace(&self, missing: &MissingJobs) -> bool {
        self.namespace.is_none()
            || missing.namespace.is_none()
            || missing.namespace == self.namespace
    }
}

/// Opens an exchange directory for reading. Its subdirectories need not exist yet, but an
/// unreadable one is an error, so that it is not mistaken for an empty cluster.
fn open_directory(root: &Path) -> Result<DirectoryBackend> {
    for directory in [root.to_owned(), root.join("jobs"), root.join("nodes")] {
        if let Err(error) = std::fs::read_dir(&directory)
            && (directory == root || error.kind() != ErrorKind::NotFound)
        {
            bail!(
                "cannot read {directory:?}: {error}; give --exchange-dir the directory that the \
                 agents share, and run this as a member of their group"
            );
        }
    }
    Ok(DirectoryBackend::new(root, ""))
}

/// Deserializes `value` after sanitizing every string and key in it. All data from agents and the
/// exchange passes through here, so no command can print a terminal escape sequence from them.
fn from_untrusted_json<T: DeserializeOwned>(value: Value) -> Result<T> {
    fn sanitize_json(value: Value) -> Value {
        match value {
            Value::String(text) => Value::String(sanitize(&text)),
            Value::Array(items) => items.into_iter().map(sanitize_json).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, field)| (sanitize(&key), sanitize_json(field)))
                .collect(),
            other => other,
        }
    }
    Ok(serde_json::from_value(sanitize_json(value))?)
}

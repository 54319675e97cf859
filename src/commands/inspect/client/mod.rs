//! Where the views get their answers: from one agent, or from the whole cluster.

mod agent;
mod local;
mod options;
mod roll;
mod trust;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::http::HeaderValue;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::lookup;
use crate::model::snapshot::{Job, Snapshot};
use crate::output::query::{Asked, Scope, Selection};
use crate::output::terminal::cell::full_name;
use crate::output::terminal::text::sanitize;
use crate::platform::exchange::{Backend, DirectoryBackend, JobRecords};
use crate::platform::kubernetes::CliClient;
use crate::state::workload::jobs_in;
use crate::util::time;
pub use agent::Agent;
use local::Local;
pub use options::Options;
use options::Target;
pub use roll::{Answers, Silent};
use trust::Trust;

pub struct Source {
    place: Place,
    pub namespace: Option<String>,
    token: Option<HeaderValue>,
    trust: Trust,
    /// As last read, each with the keys of its jobs.
    dossiers: RefCell<Vec<(Vec<String>, JobRecords)>>,
    notes: RefCell<Vec<String>>,
}

enum Place {
    Agent(Agent),
    Folder(PathBuf),
    /// With the agents' namespace.
    Kubernetes(CliClient, String),
}

#[derive(Deserialize)]
struct Listed {
    jobs: Vec<Job>,
    period: Option<Asked>,
}

impl Source {
    pub async fn open(options: Options) -> Result<Self> {
        let target = options.target()?;
        // This machine's own token goes only where its own agent's settings point.
        let local = match (&target, Local::find()) {
            (Target::Local, local) => Some(local?),
            (Target::Agent(url), Ok(local)) => (local.url == *url).then_some(local),
            (Target::Folder(root), Ok(local)) => {
                (local.exchange_dir.as_ref() == Some(root)).then_some(local)
            }
            _ => None,
        };
        let own_token = local.as_ref().and_then(|local| local.token_file.as_deref());
        let (token, lack) = match (&options.token_file, own_token) {
            (Some(path), _) => (
                Some(
                    agent::read_token(path)
                        .context("give --token-file a file that holds the agent's token")?,
                ),
                None,
            ),
            (None, Some(path)) => match agent::read_token(path) {
                Ok(token) => (Some(token), None),
                Err(error) => (None, Some(format!("{error:#}"))),
            },
            (None, None) => (None, None),
        };
        let trust = Trust::new(
            options.ca_file.as_deref(),
            local.as_ref().and_then(|own| own.certificate.as_deref()),
        )?;
        let direct =
            |url| anyhow::Ok(Place::Agent(Agent::direct(&trust, url, token.clone(), lack)?));
        let place = match target {
            Target::Local => {
                direct(local.map(|local| local.url).context("no agent is set up here")?)?
            }
            Target::Agent(url) => direct(url)?,
            Target::Folder(root) => Place::Folder(root),
            Target::Kubernetes(file) => Place::Kubernetes(
                CliClient::connect(file.as_deref()).await?,
                options.agent_namespace,
            ),
        };
        let (dossiers, notes) = Default::default();
        Ok(Self { place, namespace: options.namespace, token, trust, dossiers, notes })
    }

    pub fn is_one_agent(&self) -> bool {
        matches!(self.place, Place::Agent(_))
    }

    /// Something to tell the user beside the result.
    pub fn note(&self, note: String) {
        self.notes.borrow_mut().push(sanitize(&note));
    }

    /// Warns of those among `jobs` that are catching up, in a way that shows beside any format.
    pub fn note_catching_up<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) {
        const MAX_NAMES: usize = 3;
        let names: BTreeSet<String> =
            jobs.into_iter().filter(|job| job.catching_up).map(full_name).collect();
        let mut listed =
            Vec::from_iter(names.iter().take(MAX_NAMES).map(String::as_str)).join(", ");
        if names.len() > MAX_NAMES {
            listed += &format!(" and {} more", names.len() - MAX_NAMES);
        }
        if !names.is_empty() {
            self.note(format!(
                "the agent is still catching up with the logs of {listed}, so the figures are incomplete"
            ));
        }
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }

    /// They are not rolled up. Brief ones lack the lists that grow with their history.
    pub async fn jobs(&self, scope: &Scope, is_brief: bool) -> Result<Selection> {
        let scope = Scope { by: None, ..scope.clone() };
        let Listed { mut jobs, period } = match &self.place {
            Place::Agent(agent) => {
                agent.get(&format!("/api/v1/jobs?brief={is_brief}&{scope}")).await?
            }
            Place::Folder(root) => self.account(read_folder(root)?, &scope)?,
            Place::Kubernetes(visitor, _) => {
                self.account(self.read_cluster(visitor).await?, &scope)?
            }
        };
        jobs.retain(|job| self.namespace.is_none() || job.namespace == self.namespace);
        Ok(Selection { snapshot: Snapshot::of(jobs), period, rollup: None })
    }

    /// The jobs that those words mean, in brief.
    pub async fn find(&self, words: &[String]) -> Result<Vec<Job>> {
        let all = self.jobs(&Scope::default(), true).await?.snapshot.jobs;
        let one = |word: &String| {
            let (job, note) = lookup::find(&all, word)?;
            note.into_iter().for_each(|note| self.note(note));
            Ok(job.clone())
        };
        words.iter().map(one).collect()
    }

    /// A job that has just been listed, with its history.
    pub async fn detail(&self, job: &Job) -> Result<Job> {
        let job = self.fetch_detail(job).await?;
        self.note_catching_up([&job]);
        Ok(job)
    }

    /// The job that `word` means, with its whole history, for a command whose output a script acts
    /// on. If the job is catching up, this waits a while, and then fails.
    pub async fn complete_detail(&self, word: &str) -> Result<Job> {
        const MAX_WAIT: Duration = Duration::from_secs(30);
        const RETRY_INTERVAL: Duration = Duration::from_millis(500);
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            // The rest of the logs may hold a later run of that name, so it is looked up again.
            let listed = self.jobs(&Scope::default(), true).await?.snapshot.jobs;
            let (job, note) = lookup::find(&listed, word)?;
            if !job.catching_up {
                let job = self.fetch_detail(job).await?;
                if !job.catching_up {
                    note.into_iter().for_each(|note| self.note(note));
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
        let (key, mut found) = (job.key(), Vec::<Job>::new());
        let is_it = |other: &Job| other.key() == key && other.name == job.name;
        if let Place::Agent(agent) = &self.place {
            let id = utf8_percent_encode(&job.id, NON_ALPHANUMERIC);
            found.push(agent.get(&format!("/api/v1/jobs/{id}")).await?);
            // A pod of another namespace may claim the same id.
            if !found.iter().any(is_it) {
                found = agent.get::<Listed>("/api/v1/jobs?detail=true").await?.jobs;
            }
        }
        for (_, dossier) in self.dossiers.borrow().iter().filter(|(keys, _)| keys.contains(&key)) {
            found.extend(typed::<Vec<Job>>(serde_json::to_value(jobs_in(
                dossier,
                time::now(),
                true,
            ))?)?);
        }
        found.into_iter().find(is_it).with_context(|| format!("{} is no longer listed", job.name))
    }

    async fn read_cluster(&self, visitor: &CliClient) -> Result<Vec<(String, Result<JobRecords>)>> {
        if let Some(all) = visitor.dossiers(self.namespace.as_deref()).await? {
            return Ok(all);
        }
        let own = self.namespace.as_deref().unwrap_or(visitor.namespace());
        if self.namespace.is_none()
            && let Some(all) = visitor.dossiers(Some(own)).await?
        {
            self.note(format!("you may not read every namespace, so these are the jobs of {own}"));
            return Ok(all);
        }
        bail!(
            "you may not list goodputs.goodput.dev in the namespace {own}; give --namespace one of yours"
        )
    }

    fn account(&self, read: Vec<(String, Result<JobRecords>)>, scope: &Scope) -> Result<Listed> {
        let (now, mut jobs, mut kept) = (time::now(), Vec::new(), Vec::new());
        for (name, dossier) in read {
            match dossier {
                Ok(dossier) => {
                    let own = jobs_in(&dossier, now, false);
                    kept.push((own.iter().map(|job| sanitize(&job.key())).collect(), dossier));
                    jobs.extend(own);
                }
                Err(error) => self.note(format!("{name} is left out: {error:#}")),
            }
        }
        self.dossiers.replace(kept);
        typed(serde_json::to_value(scope.select(Snapshot::of(jobs), now))?)
    }
}

fn open_folder(root: &Path) -> Result<DirectoryBackend> {
    for folder in [root.to_owned(), root.join("jobs"), root.join("nodes")] {
        match std::fs::read_dir(&folder) {
            Err(error) if folder == root || error.kind() != std::io::ErrorKind::NotFound => bail!(
                "cannot read {folder:?}: {error}; give --exchange-dir the agents' folder, as a user of their group"
            ),
            _ => {}
        }
    }
    Ok(DirectoryBackend::new(root, ""))
}

fn read_folder(root: &Path) -> Result<Vec<(String, Result<JobRecords>)>> {
    let mut folder = open_folder(root)?;
    let all = folder.list()?.into_iter().map(|(job, _)| {
        let dossier = folder.read(&job).map(Option::unwrap_or_default);
        folder.forget(&job);
        (job.to_string(), dossier)
    });
    Ok(all.collect())
}

/// All that comes from outside passes through here, so no view can print what a terminal acts on.
fn typed<T: DeserializeOwned>(value: Value) -> Result<T> {
    fn scrub(value: Value) -> Value {
        match value {
            Value::String(text) => Value::String(sanitize(&text)),
            Value::Array(items) => items.into_iter().map(scrub).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, own)| (sanitize(&key), scrub(own))).collect()
            }
            other => other,
        }
    }
    Ok(serde_json::from_value(scrub(value))?)
}

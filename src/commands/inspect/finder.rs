//! Finds the jobs that the arguments of `describe`, `checkpoints` and `compare` name: in logs, as
//! `report` does, or through an agent or the exchange.

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Result, anyhow, bail};

use super::client::{self, Client, NoAgentError};
use super::log_path::{Argument, LogPath};
use super::{lookup, note};
use crate::commands::report::{self, log_options::LogOptions};
use crate::model::redact::{HoldsLogText, Policy};
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{Job, JobList};
use crate::output::query::JobQuery;
use crate::platform::logfile::discover::has_log_name;

/// Connects only once an argument may be a job's name, so that a command on logs contacts nothing.
///
/// Call `logs_named_by` for each argument, and then `read` for logs or `fetch` for a job.
pub struct Finder {
    pub log_options: LogOptions,
    connection: client::Options,
    client: Option<Client>,
    /// The brief form of every job that the client knows, once it has been asked.
    listed: Option<Vec<Job>>,
    has_read_logs: bool,
}

impl Finder {
    pub fn new(log_options: LogOptions, connection: client::Options) -> Self {
        Self { log_options, connection, client: None, listed: None, has_read_logs: false }
    }

    /// Returns the logs that `argument` names, or `None` if it names a job.
    ///
    /// A name that is both means the job, as it did before these commands took paths. If an agent
    /// should know and cannot be asked, this fails: a script would otherwise resume from whatever
    /// old log the directory holds.
    pub async fn logs_named_by(&mut self, argument: &str) -> Result<Option<LogPath>> {
        let logs = match Argument::classify(argument) {
            Argument::Job => return Ok(None),
            Argument::Logs(logs) => return Ok(Some(logs)),
            Argument::Either(logs) => logs,
        };
        let is_agent_optional = self.connection.is_default();
        match self.list().await {
            Ok(jobs) => Ok(lookup::matches(jobs, argument).is_empty().then_some(logs)),
            Err(error) if error.is::<NoAgentError>() && is_agent_optional => Ok(Some(logs)),
            Err(error) => {
                Err(anyhow!("{error:#}\nTo read the logs in {argument}, write ./{argument}"))
            }
        }
    }

    /// Returns every job that the arguments name, with its history. Whole paths are read together,
    /// as by `report`, so that a `.out` and its `.err` are one job. Their jobs come last.
    pub async fn all(&mut self, arguments: &[String]) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        let mut whole_paths = Vec::new();
        for argument in arguments {
            match self.logs_named_by(argument).await? {
                None => jobs.push(self.fetch(argument).await?),
                Some(LogPath { path, job: None }) => whole_paths.push(path),
                Some(logs) => {
                    let read = self.read(slice::from_ref(&logs.path), self.detailed_config())?;
                    jobs.extend(logs.narrow(read)?);
                }
            }
        }
        if !whole_paths.is_empty() {
            jobs.extend(self.read(&whole_paths, self.detailed_config())?);
        }
        Ok(jobs)
    }

    /// Returns the jobs in the logs at `paths`, as of their last line. Fails if there is none.
    pub fn read(&mut self, paths: &[PathBuf], config: AccountingConfig) -> Result<Vec<Job>> {
        self.has_read_logs = true;
        let library = self.log_options.library()?;
        let snapshot = report::snapshot(&report::files::find(paths)?, library, None, config)?;
        let mut jobs = JobList::from(snapshot).jobs;
        // A plain file has no namespace, and GOODPUT_NAMESPACE must not hide it.
        let wanted = self.connection.namespace.as_ref();
        jobs.retain(|job| {
            job.namespace.as_ref().zip(wanted).is_none_or(|(its, wanted)| its == wanted)
        });
        if jobs.is_empty() {
            let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
            let of_namespace = wanted.map(|namespace| format!(" of the namespace {namespace}"));
            bail!("there is no job{} in {}", of_namespace.unwrap_or_default(), paths.join(" or "));
        }
        Ok(jobs)
    }

    /// Returns the settings with which `read` gives each job its history.
    pub fn detailed_config(&self) -> AccountingConfig {
        AccountingConfig { has_detail: true, ..self.log_options.config() }
    }

    /// Returns the job that `query` names, with its history.
    pub async fn fetch(&mut self, query: &str) -> Result<Job> {
        let found = self.list().await.and_then(|jobs| lookup::find(jobs, query));
        let (listed, remark) = found.map_err(|error| with_missing_path(error, query))?;
        if let Some(remark) = remark {
            note(&remark);
        }
        let listed = listed.clone();
        let job = self.client().await?.detail(&listed).await?;
        Ok(self.redacted(job))
    }

    /// Like `fetch`, but waits for a job that is catching up. See `Client::caught_up_detail`.
    pub async fn fetch_caught_up(&mut self, query: &str) -> Result<Job> {
        let found = self.client().await?.caught_up_detail(query).await;
        Ok(self.redacted(found.map_err(|error| with_missing_path(error, query))?))
    }

    /// Returns the warnings for stderr, once the command is done.
    pub fn into_notes(self) -> Vec<String> {
        let Some(client) = &self.client else { return Vec::new() };
        let mut notes = client.take_notes();
        let config = self.log_options.config();
        let has_gpu_flags =
            config.gpus.is_some() || config.gpu_model.is_some() || !config.prices.is_empty();
        if has_gpu_flags && !self.has_read_logs {
            notes.push(
                "the flags for GPUs and prices apply only to logs; a job has its agent's figures"
                    .to_owned(),
            );
        }
        notes
    }

    /// Applies `--no-evidence` to a job whose secrets its agent has already masked.
    fn redacted(&self, mut job: Job) -> Job {
        if self.log_options.config().redaction == Policy::NoEvidence {
            job.redact(&Policy::NoEvidence);
        }
        job
    }

    async fn client(&mut self) -> Result<&Client> {
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::connect(self.connection.clone()).await?,
        };
        Ok(self.client.insert(client))
    }

    async fn list(&mut self) -> Result<&[Job]> {
        let listed = match self.listed.take() {
            Some(listed) => listed,
            None => self.client().await?.jobs(&JobQuery::default(), true).await?.snapshot.jobs,
        };
        Ok(self.listed.insert(listed))
    }
}

/// Starts the error with the missing file, if the user may have meant one.
fn with_missing_path(error: anyhow::Error, query: &str) -> anyhow::Error {
    let path = Path::new(query);
    let is_in_directory = path.parent().is_some_and(Path::is_dir);
    if !path.exists() && (has_log_name(path) || is_in_directory) {
        error.context(format!("there is no file {query}, so it was taken for a job's name"))
    } else {
        error
    }
}

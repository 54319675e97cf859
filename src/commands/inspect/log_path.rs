//! An argument that names logs in place of a job: `PATH`, or `PATH::JOB` for one of the jobs there.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::lookup;
use crate::model::snapshot::Job;
use crate::output::terminal::cell::{Cell, full_name};
use crate::platform::logfile::discover::has_log_name;
use crate::util::text::shell_quoted;

const JOB_SEPARATOR: &str = "::";
const MAX_LISTED_CHOICES: usize = 20;

pub struct LogPath {
    /// A file, a directory, a glob, or `-` for standard input.
    pub path: PathBuf,
    /// The name or id of one of the jobs there.
    pub job: Option<String>,
}

/// What the form of an argument, and the files that exist, say about it.
pub enum Argument {
    Job,
    Logs(LogPath),
    /// A file or a directory, such as `llama` or `nlp/llama`, whose name a job could have too.
    Either(LogPath),
}

impl Argument {
    pub fn classify(text: &str) -> Self {
        let split = text.rsplit_once(JOB_SEPARATOR).filter(|_| !Path::new(text).exists());
        let (path, job) = split.map_or((text, None), |(path, job)| (path, Some(job.to_owned())));
        let is_written_as_path = matches!(path, "-" | "." | "..")
            || ["/", "./", "../"].iter().any(|start| path.starts_with(start))
            || path.ends_with('/')
            || path.contains('*');
        let logs = LogPath { path: path.into(), job };
        // A log's job is named without the extension.
        if is_written_as_path || (logs.path.is_file() && has_log_name(&logs.path)) {
            Self::Logs(logs)
        } else if !logs.path.exists() {
            Self::Job
        } else if logs.job.is_some() {
            Self::Logs(logs)
        } else {
            Self::Either(logs)
        }
    }
}

impl LogPath {
    /// Returns those of the path's `jobs` that the argument names. Fails if there is none.
    pub fn narrow(&self, jobs: Vec<Job>) -> Result<Vec<Job>> {
        let path = self.path.display();
        let Some(query) = &self.job else { return Ok(jobs) };
        let matches = lookup::matches(&jobs, query);
        if matches.is_empty() {
            bail!(
                "{path} holds no job called `{query}`; give one of these:{}",
                self.choices(&jobs)
            );
        }
        Ok(matches.into_iter().cloned().collect())
    }

    /// Returns the only one of `jobs`, or fails with the argument that picks each.
    pub fn only(&self, jobs: Vec<Job>) -> Result<Job> {
        match <[Job; 1]>::try_from(jobs) {
            Ok([job]) => Ok(job),
            Err(jobs) => {
                let called = self.job.as_ref().map(|query| format!(" that match `{query}`"));
                bail!(
                    "{} holds {} jobs{}; give one of these in its place:{}",
                    self.path.display(),
                    jobs.len(),
                    called.unwrap_or_default(),
                    self.choices(&jobs)
                )
            }
        }
    }

    /// Returns a line for each job, with the argument that picks it.
    fn choices(&self, jobs: &[Job]) -> String {
        let line = |job: &Job| {
            let name = full_name(job);
            let is_unique = lookup::matches(jobs, &name).len() == 1;
            let query = if is_unique { &name } else { &job.id };
            let argument = shell_quoted(&format!("{}{JOB_SEPARATOR}{query}", self.path.display()));
            let facts = [
                (!is_unique).then(|| name.clone()),
                Some(Cell::status(job).display),
                job.current_step.map(|step| format!("step {step}")),
                job.training_time
                    .map(|time| format!("ran for {}", Cell::duration(Some(time)).display)),
                job.training_start_time
                    .map(|at| format!("from {}", Cell::time_to_minute(Some(at)).display)),
            ];
            format!("\n  {argument}  ({})", Vec::from_iter(facts.into_iter().flatten()).join(", "))
        };
        let mut lines: String = jobs.iter().take(MAX_LISTED_CHOICES).map(line).collect();
        if jobs.len() > MAX_LISTED_CHOICES {
            lines += "\n  and more, which `goodput report --csv` lists";
        }
        lines
    }
}

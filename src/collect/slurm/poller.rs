//! Learns which jobs have this node as their batch host, and how they end.
//!
//! slurmd keeps a folder for each such job, so the controller is asked only when one comes or goes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};

use super::batch::{Batch, FIELDS};
use crate::util::host::host_name;
use crate::util::text::printable;
use crate::util::time::{self, Time};
use crate::util::worker::Stop;

const LOOK: Duration = Duration::from_millis(500);
/// After the controller has not answered.
const RETRY: Duration = Duration::from_secs(10);

pub enum News {
    Running(Batch),
    /// Its script has left this node, at that time if that was seen. Slurm may have forgotten it.
    Left(u64, Option<Time>, Option<Batch>),
    /// It was requeued, and has ended without starting again.
    Withdrawn(u64),
    /// Of the last look.
    Outcome(Result<(), String>),
}

pub struct SlurmPoller {
    news: Sender<News>,
    spool: Option<PathBuf>,
    node: String,
    jobs: BTreeMap<u64, Watched>,
}

#[derive(Default)]
struct Watched {
    /// Tells a requeued job's folder from the one before.
    folder: Option<(u64, i64)>,
    left_at: Option<Time>,
    ask_at: Time,
    asked: u32,
    is_requeued: bool,
}

impl Watched {
    /// After half a second, and then twice as long each time, for that many `doublings`.
    fn ask_again(&mut self, now: Time, doublings: u32) {
        self.ask_at = now + f64::from(1 << self.asked.min(doublings)) / 2.0;
        self.asked += 1;
    }
}

impl SlurmPoller {
    /// `unended` are the jobs that were when the agent stopped, each with whether it was requeued.
    pub fn new(news: Sender<News>, unended: BTreeMap<u64, bool>) -> Self {
        let watched = |(id, is_requeued)| (id, Watched { is_requeued, ..Watched::default() });
        Self {
            news,
            spool: None,
            node: String::new(),
            jobs: unended.into_iter().map(watched).collect(),
        }
    }

    pub fn run(mut self, stop: &Stop) {
        let mut told = None;
        while !stop.is_asked() {
            let outcome = self.look().map_err(|error| {
                format!("cannot ask Slurm: {error:#}; the agent needs scontrol and squeue, and to run as root on a compute node")
            });
            let wait = if outcome.is_ok() { LOOK } else { RETRY };
            if told.replace(outcome.clone()).as_ref() != Some(&outcome) {
                _ = self.news.send(News::Outcome(outcome));
            }
            thread::park_timeout(wait);
        }
    }

    fn look(&mut self) -> Result<()> {
        let spool = self.spool.clone().map_or_else(|| self.look_back(), Ok)?;
        let entries = fs::read_dir(self.spool.insert(spool.clone()));
        let here: BTreeMap<u64, (u64, i64)> = (entries
            .with_context(|| format!("cannot list {}", spool.display()))?)
        .flatten()
        .filter_map(|entry| {
            let id = entry.file_name().to_str()?.strip_prefix("job")?.parse().ok()?;
            let script = fs::metadata(entry.path().join("slurm_script")).ok()?;
            Some((id, (script.ino(), script.mtime())))
        })
        .collect();
        let now = time::now();
        for id in here.keys() {
            self.jobs.entry(*id).or_default();
        }
        for (_, job) in self.jobs.iter_mut().filter(|(id, _)| !here.contains_key(id)) {
            job.left_at = job.left_at.or(job.folder.map(|_| now));
        }
        // Ends come first, since the next job may go on in the same file.
        let mut due: Vec<u64> = (self.jobs.iter())
            .filter(|(id, job)| {
                (now >= job.ask_at || (job.is_requeued && here.contains_key(id)))
                    && (job.folder.is_none() || job.folder.as_ref() != here.get(id))
            })
            .map(|(id, _)| *id)
            .collect();
        due.sort_by_key(|id| here.contains_key(id));
        due.into_iter().try_for_each(|id| self.ask_about(id, here.get(&id).copied(), now))
    }

    fn ask_about(&mut self, id: u64, folder: Option<(u64, i64)>, now: Time) -> Result<()> {
        let batch = squeue(&format!("--jobs={id}"))?.into_iter().find(|batch| batch.id == id);
        let job = self.jobs.entry(id).or_default();
        let news = match (batch, folder) {
            (Some(batch), Some(_)) if batch.is_running() => {
                *job = Watched { folder, ..Watched::default() };
                News::Running(batch)
            }
            // Its epilog may take minutes, and a controller that was down hears of its end late.
            (Some(batch), _)
                if batch.is_ending() || (batch.is_running() && batch.host == self.node) =>
            {
                job.is_requeued &= folder.is_none();
                job.ask_again(now, 5);
                return Ok(());
            }
            (Some(batch), None) if batch.exit().is_none() && !batch.is_running() => {
                job.ask_again(now, 7);
                if std::mem::replace(&mut job.is_requeued, true) {
                    return Ok(());
                }
                News::Left(id, job.left_at, Some(batch))
            }
            (Some(batch), None) if job.is_requeued && batch.host != self.node => {
                self.jobs.remove(&id);
                // One that has started elsewhere is another agent's.
                if batch.is_running() || batch.has_run() {
                    return Ok(());
                }
                News::Withdrawn(id)
            }
            (batch, _) => {
                let news = News::Left(id, job.left_at, batch);
                // A folder that a crash of slurmd has left behind is asked about once.
                *job = Watched { folder, ..Watched::default() };
                self.jobs.retain(|own, _| *own != id || folder.is_some());
                news
            }
        };
        _ = self.news.send(news);
        Ok(())
    }

    /// Takes up the jobs that ended here while the agent was away, as far as Slurm remembers them.
    /// Returns slurmd's folder.
    fn look_back(&mut self) -> Result<PathBuf> {
        let text = |arguments: &[&str]| {
            run(Command::new("scontrol").args(arguments))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let host = host_name();
        let host = host.split('.').next().unwrap_or_default();
        let aliases = text(&["show", "aliases"])?;
        let node = aliases.split_whitespace().next().unwrap_or(host);
        node.clone_into(&mut self.node);
        let config = text(&["show", "config"])?;
        let spool =
            config.lines().find_map(|line| line.strip_prefix("SlurmdSpoolDir")?.split_once('='));
        let spool = spool.context("scontrol shows no SlurmdSpoolDir")?.1.trim();
        let mut ended = squeue(&format!("--nodelist={node}"))?;
        ended.retain(|batch| batch.host == node && batch.exit().is_some());
        ended.sort_by_key(|batch| batch.started.map(|at| at as u64));
        for batch in ended {
            self.jobs.remove(&batch.id);
            _ = self.news.send(News::Left(batch.id, None, Some(batch)));
        }
        Ok(spool.replace("%n", node).replace("%h", host).into())
    }
}

/// Looks once, as the agent does at its start. Returns this node's name and slurmd's folder.
pub fn survey() -> Result<(String, PathBuf)> {
    let mut scout = SlurmPoller::new(std::sync::mpsc::channel().0, BTreeMap::new());
    scout.look()?;
    Ok((scout.node, scout.spool.unwrap_or_default()))
}

fn squeue(filter: &str) -> Result<Vec<Batch>> {
    // Users choose names and paths, and must not be able to forge a field such as the owner.
    let separator = format!("|{:016x}|", RandomState::new().hash_one(0));
    let format = FIELDS.map(|field| format!("{field}:0{separator}")).join(",");
    let mut command = Command::new("squeue");
    command.args(["--noheader", "--all", "--states=all", filter, "--Format", &format]);
    let output = match run(command.env("SLURM_TIME_FORMAT", "%s")) {
        Err(error) if error.to_string().contains("Invalid job id") => return Ok(Vec::new()),
        output => output?,
    };
    let mut start = 0;
    let values = memchr::memmem::find_iter(&output, &separator)
        .map(|end| &output[std::mem::replace(&mut start, end + separator.len())..end]);
    Ok(values.collect::<Vec<_>>().chunks(FIELDS.len()).filter_map(Batch::parse).collect())
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!("{program} says: {}", printable(&output.stderr));
    }
    Ok(output.stdout)
}

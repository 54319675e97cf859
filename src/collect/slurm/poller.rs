//! Learns which Slurm jobs have this node as their batch host, and how they end.
//!
//! slurmd keeps the script of each such job in its spool directory, as `job<id>/slurm_script`. The
//! poller lists that directory, and queries the controller only when a script appears or
//! disappears. That keeps the load on the controller low however many nodes run an agent.
//! Between those queries, `step_finder` looks for the files of the running jobs' steps.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use super::batch::{BatchJob, FIELDS};
use super::client::{self, scontrol};
use super::step_finder::{StepFinder, StepOutput};
use crate::util::host::host_name;
use crate::util::time::{self, Time};
use crate::util::worker::Stop;

/// How often the spool directory is listed. It is local, so this is cheap.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long to wait after a failed poll, so that the agents do not add to a controller's overload.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// How often the delay between queries doubles for a job that is ending: up to 16 seconds.
const MAX_DOUBLINGS_WHILE_ENDING: u32 = 5;
/// The same for a requeued job, which may wait for hours: up to 64 seconds.
const MAX_DOUBLINGS_WHILE_QUEUED: u32 = 7;

/// What the poller sends to the thread that reads the jobs' output.
pub enum JobEvent {
    /// The job has started on this node, or was already running when the agent started.
    Running(BatchJob),
    /// The files that the running job's steps write have changed, and are these.
    StepOutputs { id: u64, outputs: Vec<StepOutput> },
    /// The job has ended or been requeued.
    Left {
        id: u64,
        /// When its script disappeared, if the poller saw that.
        left_at: Option<Time>,
        /// `None` if Slurm has already forgotten the job.
        batch: Option<BatchJob>,
    },
    /// The job with this id was requeued, and has ended without starting again.
    Withdrawn(u64),
    /// The result of the first poll, and of each poll whose result differs from the one before.
    PollResult(Result<(), String>),
}

/// The state of the `slurm-poller` thread. A job is in `jobs` from when its script appears until
/// it has ended, or has started again on another node.
pub struct SlurmPoller {
    events: Sender<JobEvent>,
    /// slurmd's spool directory. This and `node` are set by the first poll that reaches Slurm.
    spool_dir: Option<PathBuf>,
    node: String,
    jobs: BTreeMap<u64, TrackedJob>,
    steps: StepFinder,
}

/// Identifies one copy of a job's script. A requeued job keeps its id, but gets a new copy.
#[derive(Clone, Copy, PartialEq)]
struct ScriptId {
    inode: u64,
    modified_at: i64,
}

#[derive(Default)]
struct TrackedJob {
    /// The script for which an event has been sent. The job is not queried while that is in place.
    script: Option<ScriptId>,
    /// When the poller saw that script disappear.
    left_at: Option<Time>,
    /// The earliest time for the next query.
    query_at: Time,
    query_count: u32,
    is_requeued: bool,
}

impl TrackedJob {
    /// Schedules the next query: after half a second at first, and then twice as long each time.
    fn back_off(&mut self, now: Time, max_doublings: u32) {
        self.query_at = now + f64::from(1 << self.query_count.min(max_doublings)) / 2.0;
        self.query_count += 1;
    }
}

impl SlurmPoller {
    /// `unfinished` has the ids of the jobs that had not ended when the agent last stopped, each
    /// with whether it was waiting after a requeue.
    pub fn new(events: Sender<JobEvent>, unfinished: BTreeMap<u64, bool>) -> Self {
        let track = |(id, is_requeued)| (id, TrackedJob { is_requeued, ..TrackedJob::default() });
        Self {
            events,
            spool_dir: None,
            node: String::new(),
            jobs: unfinished.into_iter().map(track).collect(),
            steps: StepFinder::default(),
        }
    }

    pub fn run(mut self, stop: &Stop) {
        let mut last_sent = None;
        while !stop.is_requested() {
            let outcome = self.poll().map_err(|error| {
                format!("cannot ask Slurm: {error:#}; check that scontrol and squeue are installed, and that the agent runs as root on a compute node")
            });
            let wait = if outcome.is_ok() { POLL_INTERVAL } else { RETRY_INTERVAL };
            if last_sent.replace(outcome.clone()).as_ref() != Some(&outcome) {
                _ = self.events.send(JobEvent::PollResult(outcome));
            }
            for (id, outputs) in self.steps.scan() {
                _ = self.events.send(JobEvent::StepOutputs { id, outputs });
            }
            thread::park_timeout(wait);
        }
    }

    /// Lists the spool directory, and queries each job whose script has appeared, changed or gone.
    fn poll(&mut self) -> Result<()> {
        let spool_dir = self.spool_dir.clone().map_or_else(|| self.initialize(), Ok)?;
        let entries = fs::read_dir(self.spool_dir.insert(spool_dir.clone()));
        let scripts: BTreeMap<u64, ScriptId> = (entries
            .with_context(|| format!("cannot list {}", spool_dir.display()))?)
        .flatten()
        .filter_map(|entry| {
            let id = entry.file_name().to_str()?.strip_prefix("job")?.parse().ok()?;
            let script = fs::metadata(entry.path().join("slurm_script")).ok()?;
            Some((id, ScriptId { inode: script.ino(), modified_at: script.mtime() }))
        })
        .collect();
        let now = time::now();
        for id in scripts.keys() {
            self.jobs.entry(*id).or_default();
        }
        for (id, job) in self.jobs.iter_mut().filter(|(id, _)| !scripts.contains_key(id)) {
            // Tasks that ignore SIGTERM, as submitit's do, may outlive the script and `srun`. So
            // the steps' files stay as they are, until the controller says that the job has ended.
            self.steps.forget(*id);
            job.left_at = job.left_at.or(job.script.map(|_| now));
        }
        // Jobs that have ended come first, because a new job may continue in the same output file.
        let mut due: Vec<u64> = (self.jobs.iter())
            .filter(|(id, job)| {
                (now >= job.query_at || (job.is_requeued && scripts.contains_key(id)))
                    && (job.script.is_none() || job.script.as_ref() != scripts.get(id))
            })
            .map(|(id, _)| *id)
            .collect();
        due.sort_by_key(|id| scripts.contains_key(id));
        due.into_iter().try_for_each(|id| self.query_job(id, scripts.get(&id).copied(), now))
    }

    /// Queries one job, and sends an event if it has started or stopped. `script` is the job's
    /// script, if that is in the spool directory.
    fn query_job(&mut self, id: u64, script: Option<ScriptId>, now: Time) -> Result<()> {
        let batch = squeue(&format!("--jobs={id}"))?.into_iter().find(|batch| batch.id == id);
        let job = self.jobs.entry(id).or_default();
        let event = match (batch, script) {
            (Some(batch), Some(_)) if batch.is_running() => {
                *job = TrackedJob { script, ..TrackedJob::default() };
                JobEvent::Running(batch)
            }
            // Slurm does not know the outcome yet. An epilog may take minutes, and a controller
            // that was down learns of the end late.
            (Some(batch), _)
                if batch.is_ending() || (batch.is_running() && batch.host == self.node) =>
            {
                job.is_requeued &= script.is_none();
                job.back_off(now, MAX_DOUBLINGS_WHILE_ENDING);
                return Ok(());
            }
            // The job has been requeued. Report that once, and keep checking whether it is
            // cancelled.
            (Some(batch), None) if batch.exit().is_none() && !batch.is_running() => {
                job.back_off(now, MAX_DOUBLINGS_WHILE_QUEUED);
                if std::mem::replace(&mut job.is_requeued, true) {
                    return Ok(());
                }
                JobEvent::Left { id, left_at: job.left_at, batch: Some(batch) }
            }
            (Some(batch), None) if job.is_requeued && batch.host != self.node => {
                self.jobs.remove(&id);
                // A job that has started again elsewhere is followed by that node's agent.
                if batch.is_running() || batch.has_run() {
                    return Ok(());
                }
                JobEvent::Withdrawn(id)
            }
            (batch, _) => {
                let event = JobEvent::Left { id, left_at: job.left_at, batch };
                // Remember a script that a crash of slurmd has left behind, so that its job is
                // queried only once.
                *job = TrackedJob { script, ..TrackedJob::default() };
                self.jobs.retain(|other_id, _| *other_id != id || script.is_some());
                event
            }
        };
        match &event {
            JobEvent::Running(batch) => self.steps.watch(batch.clone()),
            _ => self.steps.forget(id),
        }
        _ = self.events.send(event);
        Ok(())
    }

    /// Finds this node's name in Slurm, and returns slurmd's spool directory. Also reports the jobs
    /// that ended here while the agent was down, as far as Slurm remembers them.
    fn initialize(&mut self) -> Result<PathBuf> {
        let host = host_name();
        let host = host.split('.').next().unwrap_or_default();
        let aliases = scontrol(&["show", "aliases"])?;
        let node = aliases.split_whitespace().next().unwrap_or(host);
        node.clone_into(&mut self.node);
        let config = scontrol(&["show", "config"])?;
        let spool_dir =
            config.lines().find_map(|line| line.strip_prefix("SlurmdSpoolDir")?.split_once('='));
        let spool_dir = spool_dir.context("scontrol shows no SlurmdSpoolDir")?.1.trim();
        let mut ended = squeue(&format!("--nodelist={node}"))?;
        ended.retain(|batch| batch.host == node && batch.exit().is_some());
        ended.sort_by_key(|batch| batch.started.map(|at| at as u64));
        for batch in ended {
            self.jobs.remove(&batch.id);
            _ = self.events.send(JobEvent::Left {
                id: batch.id,
                left_at: None,
                batch: Some(batch),
            });
        }
        Ok(spool_dir.replace("%n", node).replace("%h", host).into())
    }
}

/// Polls once, for `goodput doctor`. Returns this node's name and slurmd's spool directory.
pub fn survey() -> Result<(String, PathBuf)> {
    let mut poller = SlurmPoller::new(std::sync::mpsc::channel().0, BTreeMap::new());
    poller.poll()?;
    Ok((poller.node, poller.spool_dir.unwrap_or_default()))
}

/// Returns the jobs that match `filter`, which is an option of `squeue` such as `--jobs=12`.
fn squeue(filter: &str) -> Result<Vec<BatchJob>> {
    // The separator is random. Users choose names and paths, and could otherwise forge a field such
    // as the owner.
    let separator = format!("|{:016x}|", RandomState::new().hash_one(0));
    let format = FIELDS.map(|field| format!("{field}:0{separator}")).join(",");
    let arguments = ["--noheader", "--all", "--states=all", filter, "--Format", &format];
    let output = match client::run("squeue", &arguments) {
        Err(error) if error.to_string().contains("Invalid job id") => return Ok(Vec::new()),
        output => output?,
    };
    let mut start = 0;
    let values = memchr::memmem::find_iter(&output, &separator)
        .map(|end| &output[std::mem::replace(&mut start, end + separator.len())..end]);
    Ok(values.collect::<Vec<_>>().chunks(FIELDS.len()).filter_map(BatchJob::parse).collect())
}

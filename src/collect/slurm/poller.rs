//! Learns which Slurm jobs have this node as their batch host, and how they end.
//!
//! slurmd keeps the script of each such job in its spool directory, as `job<id>/slurm_script`. The
//! poller lists that directory, and queries the controller only when a script appears or
//! disappears, and a few times in between for a changed time limit. That keeps the load on the
//! controller low however many nodes run an agent.
//! Between those queries, `step_finder` looks for the files of the running jobs' steps.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};

use super::batch::BatchJob;
use super::client::scontrol;
use super::step_finder::{StepFinder, StepOutput};
use super::{squeue, time_limit};
use crate::util::backoff::{self, Backoff};
use crate::util::host::host_name;
use crate::util::time::{self, Time};
use crate::util::worker::Stop;

/// How often the spool directory is listed. It is local, so this is cheap.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The pauses after a failed query, which keep the agents from adding to a controller's overload.
/// The longest is well within Slurm's default `MinJobAge` of 300 s, so that no job's end is missed.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(10);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(120);
/// The longest pause between queries for a job that is ending.
const MAX_PAUSE_WHILE_ENDING: Duration = Duration::from_secs(20);
/// The same for a requeued job, which may wait for hours.
const MAX_PAUSE_WHILE_QUEUED: Duration = Duration::from_secs(90);

/// What the poller sends to the thread that reads the jobs' output.
pub enum JobEvent {
    /// The job has started on this node, or was already running when the agent started.
    Running(BatchJob),
    /// The running job has been queried again, since its time limit may have changed.
    TimeLimit(BatchJob),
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
    retries: Backoff,
    /// After a failure, the controller is not asked before this.
    retry_at: Instant,
}

/// Identifies one copy of a job's script. A requeued job keeps its id, but gets a new copy.
#[derive(Clone, Copy, PartialEq)]
struct ScriptId {
    inode: u64,
    modified_at: i64,
}

#[derive(Default)]
struct TrackedJob {
    /// The script for which an event has been sent. While that is in place, the job is queried only
    /// at `check_limit_at`.
    script: Option<ScriptId>,
    /// When the poller saw that script disappear.
    left_at: Option<Time>,
    /// The earliest time for the next query.
    query_at: Time,
    query_count: u32,
    is_requeued: bool,
    /// When to query the running job's time limit again, if it has one.
    check_limit_at: Option<Time>,
    is_signalled: bool,
}

impl TrackedJob {
    /// Schedules the next query: within half a second at first, and then twice as long each time.
    fn back_off(&mut self, now: Time, max: Duration) {
        self.query_at = now + backoff::pause(POLL_INTERVAL, max, self.query_count).as_secs_f64();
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
            retries: Backoff::new(FIRST_RETRY_PAUSE, MAX_RETRY_PAUSE),
            retry_at: Instant::now(),
        }
    }

    pub fn run(mut self, stop: &Stop) {
        let mut last_sent = None;
        while !stop.is_requested() {
            if let Some(outcome) = self.poll_unless_backing_off()
                && last_sent.replace(outcome.clone()).as_ref() != Some(&outcome)
            {
                _ = self.events.send(JobEvent::PollResult(outcome));
            }
            for (id, outputs) in self.steps.scan() {
                _ = self.events.send(JobEvent::StepOutputs { id, outputs });
            }
            thread::park_timeout(POLL_INTERVAL);
        }
    }

    /// Returns `None` during the pause after a failure.
    fn poll_unless_backing_off(&mut self) -> Option<Result<(), String>> {
        if Instant::now() < self.retry_at {
            // The listing still times each job's end. A new job shows that the controller is back.
            let tracked_before = self.jobs.len();
            self.list_scripts(&self.spool_dir.clone()?, time::now()).ok()?;
            if self.jobs.len() == tracked_before {
                return None;
            }
        }
        let outcome = self.poll();
        self.retry_at = Instant::now();
        match outcome {
            Ok(()) => self.retries.reset(),
            Err(_) => self.retry_at += self.retries.next_pause(),
        }
        Some(outcome.map_err(|error| {
            format!("cannot ask Slurm: {error:#}; check that scontrol and squeue are installed, and that the agent runs as root on a compute node")
        }))
    }

    /// Returns the scripts in the spool directory, and updates `jobs` from them.
    fn list_scripts(&mut self, spool_dir: &Path, now: Time) -> Result<BTreeMap<u64, ScriptId>> {
        let entries = fs::read_dir(spool_dir);
        let scripts: BTreeMap<u64, ScriptId> = (entries
            .with_context(|| format!("cannot list {}", spool_dir.display()))?)
        .flatten()
        .filter_map(|entry| {
            let id = entry.file_name().to_str()?.strip_prefix("job")?.parse().ok()?;
            let script = fs::metadata(entry.path().join("slurm_script")).ok()?;
            Some((id, ScriptId { inode: script.ino(), modified_at: script.mtime() }))
        })
        .collect();
        for id in scripts.keys() {
            self.jobs.entry(*id).or_default();
        }
        for (id, job) in self.jobs.iter_mut().filter(|(id, _)| !scripts.contains_key(id)) {
            // Tasks that ignore SIGTERM, as submitit's do, may outlive the script and `srun`. So
            // the steps' files stay as they are, until the controller says that the job has ended.
            self.steps.forget(*id);
            job.left_at = job.left_at.or(job.script.map(|_| now));
        }
        Ok(scripts)
    }

    /// Queries each job whose script has appeared, changed or gone.
    fn poll(&mut self) -> Result<()> {
        let spool_dir = self.spool_dir.clone().map_or_else(|| self.initialize(), Ok)?;
        self.spool_dir = Some(spool_dir.clone());
        let now = time::now();
        let scripts = self.list_scripts(&spool_dir, now)?;
        // Jobs that have ended come first, because a new job may continue in the same output file.
        // So a new job also ends the pause between the queries for one that is ending.
        let has_new_job = self.jobs.iter().any(|(id, job)| {
            scripts.contains_key(id) && job.script.is_none() && job.query_count == 0
        });
        let mut due: Vec<u64> = (self.jobs.iter())
            .filter(|(id, job)| {
                let skips_pause =
                    if job.is_requeued { scripts.contains_key(id) } else { has_new_job };
                (now >= job.query_at || skips_pause)
                    && (job.script.is_none() || job.script.as_ref() != scripts.get(id))
            })
            .map(|(id, _)| *id)
            .collect();
        due.sort_by_key(|id| scripts.contains_key(id));
        due.into_iter().try_for_each(|id| self.query_job(id, scripts.get(&id).copied(), now))?;
        self.check_a_time_limit(now)
    }

    /// Queries one of the running jobs whose time limit is due to be checked.
    fn check_a_time_limit(&mut self, now: Time) -> Result<()> {
        let is_due = |job: &TrackedJob| {
            job.left_at.is_none() && job.check_limit_at.is_some_and(|at| at <= now)
        };
        let Some((id, job)) = self.jobs.iter_mut().find(|(_, job)| is_due(job)) else {
            return Ok(());
        };
        let running = squeue::job(*id)?.filter(BatchJob::is_running);
        job.check_limit_at = running.as_ref().and_then(|batch| time_limit::next_check(batch, now));
        if let Some(mut batch) = running {
            batch.is_signalled = job.is_signalled;
            _ = self.events.send(JobEvent::TimeLimit(batch));
        }
        Ok(())
    }

    /// Queries one job, and sends an event if it has started or stopped. `script` is the job's
    /// script, if that is in the spool directory.
    fn query_job(&mut self, id: u64, script: Option<ScriptId>, now: Time) -> Result<()> {
        let batch = squeue::job(id)?;
        let job = self.jobs.entry(id).or_default();
        let event = match (batch, script) {
            (Some(mut batch), Some(_)) if batch.is_running() => {
                let path = self.spool_dir.as_ref().map(|spool_dir| script_path(spool_dir, id));
                batch.is_signalled = path.is_some_and(|path| time_limit::asks_for_signal(&path));
                *job = TrackedJob {
                    script,
                    check_limit_at: time_limit::next_check(&batch, now),
                    is_signalled: batch.is_signalled,
                    ..TrackedJob::default()
                };
                JobEvent::Running(batch)
            }
            // Slurm does not know the outcome yet. An epilog may take minutes, and a controller
            // that was down learns of the end late.
            (Some(batch), _)
                if batch.is_ending() || (batch.is_running() && batch.host == self.node) =>
            {
                job.is_requeued &= script.is_none();
                job.back_off(now, MAX_PAUSE_WHILE_ENDING);
                return Ok(());
            }
            // The job has been requeued. Report that once, and keep checking whether it is
            // cancelled.
            (Some(batch), None) if batch.exit().is_none() && !batch.is_running() => {
                job.back_off(now, MAX_PAUSE_WHILE_QUEUED);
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
        let setting = |name: &str| {
            config.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once('=')?.1.trim()))
        };
        let spool_dir = setting("SlurmdSpoolDir").context("scontrol shows no SlurmdSpoolDir")?;
        let spool_dir = PathBuf::from(spool_dir.replace("%n", node).replace("%h", host));
        if !may_remember_an_ended_job(&spool_dir, setting("MinJobAge")) {
            return Ok(spool_dir);
        }
        for batch in squeue::ended_jobs(node)? {
            self.jobs.remove(&batch.id);
            _ = self.events.send(JobEvent::Left {
                id: batch.id,
                left_at: None,
                batch: Some(batch),
            });
        }
        Ok(spool_dir)
    }
}

fn script_path(spool_dir: &Path, id: u64) -> PathBuf {
    spool_dir.join(format!("job{id:05}/slurm_script"))
}

/// Returns whether the controller may still know a job that has ended on this node. Asking is
/// costly, and all agents would do it at once after an upgrade.
///
/// A job's end removes its script, which changes the spool directory. The controller forgets the
/// job `min_job_age` later. That is as in `300 sec`, and 0 means never.
fn may_remember_an_ended_job(spool_dir: &Path, min_job_age: Option<&str>) -> bool {
    let kept_secs = min_job_age.and_then(|age| age.split(' ').next()?.parse::<u64>().ok());
    let unchanged_for = fs::metadata(spool_dir).and_then(|metadata| metadata.modified());
    match (kept_secs, unchanged_for.ok().and_then(|changed_at| changed_at.elapsed().ok())) {
        (Some(kept_secs @ 1..), Some(unchanged_for)) => unchanged_for.as_secs() <= kept_secs,
        _ => true,
    }
}

/// Polls once, for `goodput doctor`. Returns this node's name and slurmd's spool directory.
pub fn survey() -> Result<(String, PathBuf)> {
    let mut poller = SlurmPoller::new(std::sync::mpsc::channel().0, BTreeMap::new());
    poller.poll()?;
    // On an idle node, the poll has not run `squeue`.
    squeue::job(1)?;
    Ok((poller.node, poller.spool_dir.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn ended_jobs_are_asked_for_only_if_one_can_have_ended_within_min_job_age() {
        let spool = tempfile::tempdir().unwrap();
        let ten_minutes_ago = SystemTime::now() - Duration::from_secs(600);
        fs::File::open(spool.path()).unwrap().set_modified(ten_minutes_ago).unwrap();
        for (min_job_age, want) in [
            (Some("300 sec"), false),
            (Some("3600 sec"), true),
            (Some("0 sec"), true),
            (None, true),
        ] {
            assert_eq!(may_remember_an_ended_job(spool.path(), min_job_age), want);
        }
    }

    #[test]
    fn a_jobs_end_is_timed_while_the_poller_backs_off() {
        let spool = tempfile::tempdir().unwrap();
        let mut poller = SlurmPoller::new(std::sync::mpsc::channel().0, BTreeMap::new());
        let script = Some(ScriptId { inode: 1, modified_at: 0 });
        poller.jobs.insert(7, TrackedJob { script, ..TrackedJob::default() });
        poller.spool_dir = Some(spool.path().to_owned());
        poller.retry_at += Duration::from_secs(3600);
        assert_eq!(poller.poll_unless_backing_off(), None);
        assert!(poller.jobs[&7].left_at.is_some());
    }
}

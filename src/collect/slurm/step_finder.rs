//! Finds the files to which the running jobs' steps send their output.
//!
//! | Output | Opened by | Found as |
//! |---|---|---|
//! | `srun --output=train-%j.log` | `srun`, on the batch host | a file that `srun` has open |
//! | `srun --output=%j_%t.log` | slurmstepd, on each task's node | an expansion of the pattern (`srun`) |
//! | `python train.py >train.log` | the script or a task | a process's stdout or stderr |
//!
//! Other open files are data, and are left alone. Nothing here touches a job's file system, which
//! may hang.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tracing::warn;

use super::batch::BatchJob;
use super::srun::{Step, TaskPatterns};
use crate::platform::processes::slurm::SlurmProcesses;
use crate::platform::processes::{Descriptor, ProcFs, Process, ProcessId};
use crate::util::host::host_name;
use crate::util::time::{self, Time};

/// The most files of one job that are found through its processes, and again the most that are
/// found through patterns. Each is polled, often on a shared file system.
const MAX_FILES: usize = 128;
/// The wait after a scan for each process of a job. Looking at one takes about a hundredth of it.
const SCAN_INTERVAL_SECS_PER_PROCESS: f64 = 0.003;
/// The longest wait, within which a new file's lines can still be timed by when they are read.
const MAX_SCAN_INTERVAL_SECS: f64 = 3.0;
/// The wait between two queries for a job's steps is this at first. It doubles with each query, so
/// that a job with thousands of short steps adds little to the controller's load.
const MIN_QUERY_INTERVAL_SECS: f64 = 0.25;
const MAX_QUERY_INTERVAL_SECS: f64 = 16.0;

/// A file to which a running process of a job sends its output.
#[derive(Clone)]
pub struct StepOutput {
    pub path: PathBuf,
    /// The descriptor in `/proc`, if a process on this node has the file open.
    pub link: Option<PathBuf>,
    /// When the oldest process that writes the file began.
    pub writer_started: Time,
    /// The last time at which that process is known not to have written the file yet.
    pub unwritten_at: Time,
    /// The file is only a process's stdout, as in `zcat corpus.gz >corpus.txt`.
    pub may_be_data: bool,
}

/// The part of the `slurm-poller` thread that looks at the jobs' processes.
#[derive(Default)]
pub struct StepFinder {
    procfs: ProcFs,
    processes: SlurmProcesses,
    jobs: BTreeMap<u64, WatchedJob>,
    scan_at: Time,
}

#[derive(Default)]
struct WatchedJob {
    batch: BatchJob,
    sruns: BTreeMap<ProcessId, TaskFiles>,
    /// The paths that were last reported. `None` before the first scan.
    reported: Option<Vec<PathBuf>>,
    scanned_at: Time,
    queried_at: Time,
    query_interval_secs: f64,
    has_warned_of_limit: bool,
}

/// The files that one `srun` has its tasks write.
enum TaskFiles {
    /// The controller has yet to say which tasks there are.
    Unexpanded(TaskPatterns),
    Known(Vec<StepOutput>),
}

impl StepFinder {
    /// Starts to watch a start of a job, in place of any earlier one.
    pub fn watch(&mut self, batch: BatchJob) {
        self.jobs.insert(batch.id, WatchedJob { batch, ..WatchedJob::default() });
        self.scan_at = 0.0;
    }

    pub fn forget(&mut self, job: u64) {
        self.jobs.remove(&job);
    }

    /// Returns all outputs of each job whose outputs have changed since the last call.
    pub fn scan(&mut self) -> Vec<(u64, Vec<StepOutput>)> {
        let now = time::now();
        if (self.scan_at - MAX_SCAN_INTERVAL_SECS..self.scan_at).contains(&now) {
            return Vec::new();
        }
        let owners = self.jobs.iter().map(|(id, job)| (*id, job.batch.uid)).collect();
        let by_job = self.processes.scan(&self.procfs, &owners);
        let process_count = by_job.values().map(Vec::len).sum::<usize>() as f64;
        self.scan_at =
            now + (process_count * SCAN_INTERVAL_SECS_PER_PROCESS).min(MAX_SCAN_INTERVAL_SECS);
        let changed = self.jobs.iter_mut().filter_map(|(id, job)| {
            let outputs = job.outputs(&self.procfs, &by_job[id], now);
            let paths = Some(outputs.iter().map(|output| output.path.clone()).collect());
            (std::mem::replace(&mut job.reported, paths) != job.reported).then_some((*id, outputs))
        });
        changed.collect()
    }
}

impl WatchedJob {
    /// Returns the outputs of the job's `processes`, which are oldest first.
    fn outputs(&mut self, procfs: &ProcFs, processes: &[Process], now: Time) -> Vec<StepOutput> {
        let sruns = launching_sruns(processes);
        let mut outputs: Vec<StepOutput> = Vec::new();
        let mut is_over_limit = false;
        for process in processes {
            let is_srun = sruns.contains(&process.id);
            for file in output_descriptors(procfs, process.id.pid, is_srun) {
                let may_be_data = !is_srun && file.number == 1;
                if let Some(known) = outputs.iter_mut().find(|known| known.path == file.target) {
                    known.may_be_data &= may_be_data;
                } else if outputs.len() == MAX_FILES {
                    is_over_limit = true;
                } else if file.is_for_writing() {
                    let writer_started = process.id.started_at();
                    outputs.push(StepOutput {
                        path: file.target,
                        link: Some(file.link),
                        writer_started,
                        unwritten_at: writer_started.max(self.scanned_at),
                        may_be_data,
                    });
                }
            }
        }
        self.scanned_at = now;

        self.sruns.retain(|id, _| sruns.contains(id));
        for id in &sruns {
            self.sruns.entry(*id).or_insert_with(|| {
                let patterns = TaskPatterns::of_process(procfs, id.pid);
                patterns.map_or(TaskFiles::Known(Vec::new()), TaskFiles::Unexpanded)
            });
        }
        self.expand_patterns(now);
        let mut of_tasks = sruns.iter().flat_map(|id| match &self.sruns[id] {
            TaskFiles::Known(outputs) => outputs.as_slice(),
            TaskFiles::Unexpanded(_) => &[],
        });
        outputs.extend(of_tasks.by_ref().take(MAX_FILES).cloned());
        is_over_limit |= of_tasks.next().is_some();
        if is_over_limit && !std::mem::replace(&mut self.has_warned_of_limit, true) {
            warn!(
                "job {} writes over {MAX_FILES} output files, and not all are read; the first and the last tasks' come first",
                self.batch.id
            );
        }
        outputs
    }

    /// Asks the controller for the job's steps, if a pattern awaits them and a query is due.
    fn expand_patterns(&mut self, now: Time) {
        let waited_secs = (now - self.queried_at).abs();
        let is_awaited = self.sruns.values().any(|files| matches!(files, TaskFiles::Unexpanded(_)));
        if !is_awaited || waited_secs < self.query_interval_secs {
            return;
        }
        self.queried_at = now;
        self.query_interval_secs = if waited_secs > 2.0 * MAX_QUERY_INTERVAL_SECS {
            MIN_QUERY_INTERVAL_SECS
        } else {
            (2.0 * self.query_interval_secs).min(MAX_QUERY_INTERVAL_SECS)
        };
        // A failed query is tried again. The poller reports a controller that stays away.
        let steps = Step::query(self.batch.id).unwrap_or_default();
        let host = host_name();
        let is_here = |step: &Step| step.srun_host.split('.').next() == host.split('.').next();
        for (id, files) in &mut self.sruns {
            if let TaskFiles::Unexpanded(patterns) = files
                && let Some(step) =
                    steps.iter().find(|step| step.srun_pid == id.pid && is_here(step))
                && let Ok(nodes) = step.nodes()
            {
                let writer_started = id.started_at().max(step.started);
                let output = |path| StepOutput {
                    path,
                    link: None,
                    writer_started,
                    unwritten_at: writer_started,
                    may_be_data: false,
                };
                // One file more shows that the limit was reached.
                let paths = patterns.paths(&self.batch, step, &nodes, MAX_FILES + 1);
                *files = TaskFiles::Known(paths.into_iter().map(output).collect());
            }
        }
    }
}

/// Returns the `srun` processes, without the child that each forks to clean up after it.
fn launching_sruns(processes: &[Process]) -> Vec<ProcessId> {
    let sruns: BTreeMap<u32, &Process> = (processes.iter())
        .filter(|process| process.command == "srun")
        .map(|process| (process.id.pid, process))
        .collect();
    let is_launching = |process: &&Process| {
        sruns.contains_key(&process.id.pid) && !sruns.contains_key(&process.parent)
    };
    processes.iter().filter(is_launching).map(|process| process.id).collect()
}

fn output_descriptors(procfs: &ProcFs, pid: u32, is_srun: bool) -> Vec<Descriptor> {
    let mut files: Vec<Descriptor> = if is_srun {
        procfs.descriptors(pid).collect()
    } else {
        [1, 2].into_iter().filter_map(|number| procfs.descriptor(pid, number)).collect()
    };
    let is_device =
        |file: &Descriptor| file.target.starts_with("/dev") && !file.target.starts_with("/dev/shm");
    files.retain(|file| file.target.is_absolute() && !is_device(file));
    files
}

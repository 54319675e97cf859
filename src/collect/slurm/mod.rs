//! Reads the output of the Slurm jobs whose batch host is this node.
//!
//! Two threads do this, because Slurm's controller may be slow to answer and lines are timed by
//! when they are read. The `slurm-poller` thread (`poller`) learns which jobs start and end, and
//! sends that over a channel. The `slurm` thread (`outputs`) reads the jobs' files, with their
//! owners' permissions. `squeue` asks the controller about a job, and `batch` parses the answer.
//!
//! A job's output is its script's stdout and stderr, and the files of its steps, which the poller
//! finds (`step_finder`, `srun`). Only the batch host reads them, also those of tasks on other
//! nodes, so no line is counted twice. `shared_logs` sees to that for files that are under `--logs`
//! too. `client` runs Slurm's programs, and `time_limit` keeps track of when a job will be stopped.
//!
//! The files are polled, because a shared file system sends no notifications. Their directories are
//! never listed.

mod batch;
mod client;
mod outputs;
mod poller;
mod shared_logs;
mod squeue;
mod srun;
mod step_finder;
mod time_limit;

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tracing::{info, warn};

use super::file_source::{NextRead, PAUSE_POLL_INTERVAL};
use crate::platform::health::InputStatus;
use crate::platform::owner::JobOwner;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::util::time;
use crate::util::worker::{Stop, Worker};
use outputs::JobOutputs;
pub use poller::survey;
use poller::{JobEvent, SlurmPoller};
pub use shared_logs::SlurmFiles;

/// The input's name in health reports and messages.
const INPUT_NAME: &str = "the output of Slurm's jobs";
/// How often the files are checked. Most have no timestamps, so this is the precision of their
/// times.
const READ_INTERVAL: Duration = Duration::from_millis(250);
/// How often the thread checks for new jobs while it has no file to read.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// Starts the two threads.
pub fn start(registry: Arc<Registry>, profiles: Arc<ActiveProfiles>) -> io::Result<[Worker; 2]> {
    registry
        .health()
        .report(INPUT_NAME, InputStatus { last_pass: Some(time::now()), ..InputStatus::default() });
    let (sender, events) = mpsc::channel();
    let outputs = JobOutputs::new(registry.clone(), profiles);
    let poller = SlurmPoller::new(sender, outputs.unfinished_jobs());
    Ok([
        Worker::start("slurm-poller", |stop| poller.run(&stop))?,
        Worker::start("slurm", move |stop| read(outputs, &events, &registry, &stop))?,
    ])
}

/// Checks that this process may switch to another user, as it must to read a job's output.
pub fn try_another_user() -> io::Result<()> {
    JobOwner::new("nobody", 65534, 65534).run_as(|| ())
}

/// The loop of the `slurm` thread: applies the poller's events, and gives each file a turn.
fn read(
    mut outputs: JobOutputs,
    events: &mpsc::Receiver<JobEvent>,
    registry: &Registry,
    stop: &Stop,
) {
    let mut poll_result: Option<Result<(), String>> = None;
    loop {
        let is_last_pass = stop.is_requested();
        for event in events.try_iter() {
            match event {
                JobEvent::Running(batch) => {
                    // Read the last lines of ended jobs first, because the new job may continue in
                    // the same file.
                    if outputs.has_ended_jobs() {
                        outputs.read_turns();
                    }
                    outputs.begin(&batch);
                }
                JobEvent::TimeLimit(batch) => outputs.update_time_limit(&batch),
                JobEvent::StepOutputs { id, outputs: files } => outputs.set_step_outputs(id, files),
                JobEvent::Left { id, left_at, batch } => outputs.end(id, left_at, batch.as_ref()),
                JobEvent::Withdrawn(id) => outputs.withdraw(id),
                JobEvent::PollResult(outcome) => {
                    match &outcome {
                        Ok(()) => info!("following Slurm's jobs"),
                        Err(fault) => warn!("{fault}"),
                    }
                    poll_result = Some(outcome);
                }
            }
        }
        let (next_read, input) = outputs.read_turns();
        let has_caught_up = input.has_caught_up && poll_result.is_some();
        let fault = poll_result.clone().and_then(Result::err);
        registry.health().report(
            INPUT_NAME,
            InputStatus { has_caught_up, fault, last_pass: Some(time::now()), ..input },
        );
        match next_read {
            NextRead::Now => {}
            NextRead::AfterCompaction => thread::sleep(PAUSE_POLL_INTERVAL),
            _ if is_last_pass => return,
            _ => {
                thread::park_timeout(if outputs.is_empty() { IDLE_INTERVAL } else { READ_INTERVAL })
            }
        }
    }
}

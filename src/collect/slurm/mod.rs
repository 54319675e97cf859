//! The thread that reads the output of the Slurm jobs whose batch host this node is. It polls, since
//! a shared file system sends no notifications, and lists no folder.

mod batch;
mod owner;
mod poller;
mod runs;

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tracing::{info, warn};

use super::file_source::{More, PAUSE_POLL};
use crate::platform::health::Input;
use crate::state::profiles::ActiveProfiles;
use crate::state::registry::Registry;
use crate::util::time;
use crate::util::worker::{Stop, Worker};
pub use poller::survey;
use poller::{News, SlurmPoller};
use runs::Runs;

const NAME: &str = "the output of Slurm's jobs";
/// Most of these logs have no stamps, so this is how well their times are known.
const POLL: Duration = Duration::from_millis(250);

/// Asking Slurm may take long, and has a thread of its own so that no line is timed late.
pub fn start(registry: Arc<Registry>, profiles: Arc<ActiveProfiles>) -> io::Result<[Worker; 2]> {
    registry.health().report(NAME, Input { last_pass: Some(time::now()), ..Input::default() });
    let ((sender, news), runs) = (mpsc::channel(), Runs::new(registry.clone(), profiles));
    let scout = SlurmPoller::new(sender, runs.unended());
    Ok([
        Worker::start("slurm-scout", |stop| scout.run(&stop))?,
        Worker::start("slurm", move |stop| read(runs, &news, &registry, &stop))?,
    ])
}

/// Whether this process could read as a job's owner.
pub fn try_another_user() -> io::Result<()> {
    owner::Owner::new("nobody", 65534, 65534).act(|| ())
}

fn read(mut runs: Runs, news: &mpsc::Receiver<News>, registry: &Registry, stop: &Stop) {
    let mut asked: Option<Result<(), String>> = None;
    loop {
        let is_last = stop.is_asked();
        for news in news.try_iter() {
            match news {
                News::Running(batch) => {
                    // The job before it may have last words, and leave it its file.
                    if runs.has_ended_jobs() {
                        runs.read_turns();
                    }
                    runs.begin(&batch);
                }
                News::Left(id, at, batch) => runs.end(id, at, batch.as_ref()),
                News::Withdrawn(id) => runs.withdraw(id),
                News::Outcome(outcome) => {
                    match &outcome {
                        Ok(()) => info!("following Slurm's jobs"),
                        Err(fault) => warn!("{fault}"),
                    }
                    asked = Some(outcome);
                }
            }
        }
        let (more, input) = runs.read_turns();
        let (has_caught_up, fault) =
            (input.has_caught_up && asked.is_some(), asked.clone().and_then(Result::err));
        registry
            .health()
            .report(NAME, Input { has_caught_up, fault, last_pass: Some(time::now()), ..input });
        match more {
            More::Now => {}
            More::AfterCompaction => thread::sleep(PAUSE_POLL),
            _ if is_last => return,
            _ => thread::park_timeout(if runs.is_empty() { 2 * POLL } else { POLL }),
        }
    }
}

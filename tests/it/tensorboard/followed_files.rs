//! Compares the agent's jobs with what `report` says of the recordings, after the agent was killed
//! with SIGKILL while their files grew, and after it found them finished.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::recording::{LOG, Recording};
use crate::common::*;

const KILLS: usize = 8;
/// The recordings only get older, and the agent must still read them.
const ANY_AGE: [&str; 4] = ["--job-timeout", "36500d", "--keep-finished", "36500d"];
/// The fields that do not grow while the agent waits for a job with no end line.
const FIELDS: [&str; 13] = [
    "trainingStartTime",
    "attemptCount",
    "currentStep",
    "stepReports",
    "loss",
    "checkpointCount",
    "checkpointSaveTime",
    "avgStepTime",
    "lostWorkTime",
    "startupTime",
    "rescheduleTime",
    "resumeTime",
    "evaluationTime",
];

/// A copy of a recorded file, which is written piece by piece.
struct GrowingFile {
    path: PathBuf,
    content: Vec<u8>,
    /// The file's size at each time that it grew, oldest first.
    sizes: Vec<(f64, usize)>,
    written: usize,
}

impl GrowingFile {
    fn from_writes(recording: &Recording, name: &str, directory: &Path) -> Self {
        let writes = recording.writes.iter().filter(|write| write.file == name);
        Self {
            path: directory.join(name),
            content: fs::read(recording.file(name)).unwrap(),
            sizes: writes.map(|write| (write.at, write.size)).collect(),
            written: 0,
        }
    }

    fn from_container_log(path: PathBuf, content: Vec<u8>) -> Self {
        let mut size = 0;
        let time_and_size = |record: &[u8]| {
            let timestamp = record.split(|byte| *byte == b' ').next().unwrap();
            let at: jiff::Timestamp = str::from_utf8(timestamp).unwrap().parse().unwrap();
            size += record.len();
            (at.as_duration().as_secs_f64(), size)
        };
        let sizes = content.split_inclusive(|byte| *byte == b'\n').map(time_and_size).collect();
        Self { path, content, sizes, written: 0 }
    }

    /// Writes what the file held at this time, and `extra` bytes more, which cut a record in two.
    fn grow_until(&mut self, at: f64, extra: usize) {
        let Some(&(written_at, size)) = self.sizes.iter().rfind(|(since, _)| *since <= at) else {
            return;
        };
        let size = (size + extra).clamp(self.written, self.content.len());
        append(&self.path, &self.content[self.written..size]);
        self.written = size;
        // The agent learns a plain log's time zone from the time of its last write.
        if self.path.ends_with(LOG) {
            let modified = UNIX_EPOCH + Duration::from_secs_f64(written_at);
            File::open(&self.path).unwrap().set_modified(modified).unwrap();
        }
    }
}

/// Returns the recording's event files and one kind of its logs, and what `report` says of those.
fn files_and_job(name: &str, is_plain: bool, root: &Path) -> (Vec<GrowingFile>, Value) {
    let recording = Recording::load(name);
    let directory = root.join(name);
    let mut names: Vec<&str> = recording.writes.iter().map(|write| &*write.file).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| is_plain || *name != LOG);
    let mut files: Vec<GrowingFile> =
        names.iter().map(|name| GrowingFile::from_writes(&recording, name, &directory)).collect();
    if !is_plain {
        let logs = recorded_logs(&format!("tensorboard/{name}")).into_iter();
        files.extend(logs.map(|(path, log)| GrowingFile::from_container_log(root.join(path), log)));
    }
    let log = if is_plain { recording.log() } else { recording.pods() };
    let paths = log.into_iter().chain(recording.event_files());
    (files, jobs(goodput().args(["report", "--job", name]).args(paths)).remove(0))
}

/// The agent joins an event file to a container's log only if root owns it.
fn cases() -> Vec<(&'static str, bool)> {
    let plain = ["torch-kill", "torch-only-events"].map(|name| (name, true));
    let containers = ["hf-kill", "keras-batches-kill", "torch-late-flush-kill"];
    let containers = containers.into_iter().filter(|_| rustix::process::geteuid().is_root());
    plain.into_iter().chain(containers.map(|name| (name, false))).collect()
}

#[test]
fn an_agent_that_is_killed_again_and_again_agrees_with_report() {
    let [logs, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mut recordings, expected): (Vec<_>, Vec<_>) =
        cases().into_iter().map(|(name, plain)| files_and_job(name, plain, logs.path())).unzip();
    let start_agent = || Agent::start(Agent::with_state(logs.path(), state.path()).args(ANY_AGE));
    let last_commit_at =
        || fs::metadata(state.path().join("state.sqlite-wal")).ok()?.modified().ok();

    let mut rng = fastrand::Rng::with_seed(16);
    let mut shares: Vec<f64> = (0..KILLS).map(|_| rng.f64()).collect();
    shares.sort_by(f64::total_cmp);
    for (kill, share) in shares.into_iter().enumerate() {
        let agent = start_agent();
        let grown_at = SystemTime::now();
        for files in &mut recordings {
            let times = || files.iter().flat_map(|file| &file.sizes).map(|(at, _)| *at);
            let (first, last) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
            for file in files {
                file.grow_until(first + share * (last - first), rng.usize(..30));
            }
        }
        // Some agents die while they read, and some after they have stored a part.
        if kill % 2 == 1 {
            wait_for("a commit", || last_commit_at().filter(|at| *at > grown_at));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
        drop(agent);
    }
    recordings.iter_mut().flatten().for_each(|file| file.grow_until(f64::MAX, 0));

    assert_agent_agrees(&start_agent(), &expected);
}

/// The agent dates all lines of such a log by its last write.
#[test]
fn an_agent_that_finds_a_finished_log_with_no_times_agrees_with_report() {
    let logs = tempfile::tempdir().unwrap();
    let expected =
        ["lightning-defaults", "lightning-rich-kill", "torch-untimed-kill"].map(|name| {
            let (mut files, job) = files_and_job(name, true, logs.path());
            files.iter_mut().for_each(|file| file.grow_until(f64::MAX, 0));
            job
        });
    let agent = Agent::start(Agent::command(logs.path()).args(ANY_AGE));
    assert_agent_agrees(&agent, &expected);
}

/// Waits until the agent has read and joined all files, and so lists the `expected` jobs.
#[track_caller]
fn assert_agent_agrees(agent: &Agent, expected: &[Value]) {
    let figures = |jobs: &[Value]| {
        let mut jobs = jobs.to_vec();
        jobs.sort_by_key(|job| job["trainingStartTime"].to_string());
        let fields = |job: Value| FIELDS.map(|field| format!("{field}: {}", job[field]));
        jobs.into_iter().map(fields).collect::<Vec<_>>()
    };
    let give_up_at = SystemTime::now() + Duration::from_secs(45);
    while figures(&agent.jobs()) != figures(expected) && SystemTime::now() < give_up_at {
        std::thread::sleep(Duration::from_millis(200));
    }
    let (live, reported) = (figures(&agent.jobs()), figures(expected));
    assert_eq!(live.len(), reported.len(), "{live:#?}");
    for (live, reported) in live.iter().zip(&reported) {
        assert_eq!(live, reported);
    }
}

//! Follows real processes that repeat, in real time, what Lightning with its default bar and a
//! PyTorch loop that prints nothing wrote. The truth runs from the process's start to its exit.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::recording::{LOG, Recording, number};
use crate::common::*;

const RECORDINGS: [&str; 2] = ["lightning-short", "torch-only-events-short"];
const MAX_ERROR_POINTS: f64 = 2.0;
/// By now both jobs have shown their pace, and neither has finished.
const HANG_AFTER_SECS: f64 = 16.0;
/// Longer than the agent lets these jobs be silent, which is two intervals and ten seconds.
const SILENCE_SECS: f64 = 16.0;

/// Runs both scenarios for both recordings side by side, since they mostly wait.
fn for_each_recording(scenarios: [fn(&Recording, &Path); 2]) {
    std::thread::scope(|scope| {
        for (name, scenario) in RECORDINGS.iter().flat_map(|name| scenarios.map(|run| (name, run)))
        {
            scope.spawn(move || {
                scenario(&Recording::load(name), tempfile::tempdir().unwrap().path())
            });
        }
    });
}

/// Returns the command that replays a recording in `directory`, into the log there. `launcher` is
/// the command to run Python under.
fn replay(recording: &Recording, directory: &Path, mut launcher: Command) -> Command {
    launcher.env_clear().env("PATH", "/usr/bin:/bin:/usr/local/bin").current_dir(directory);
    launcher.arg("python3").arg(recorded("tensorboard/replay.py")).arg(&recording.directory);
    launcher.stdout(File::options().create(true).append(true).open(directory.join(LOG)).unwrap());
    launcher
}

/// Returns a launcher that sends stderr to stdout.
fn shell() -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "exec \"$@\" 2>&1", "sh"]);
    shell
}

fn goodput_run() -> Command {
    let mut run = goodput();
    run.args(["run", "--json", "report.json", "--"]);
    run
}

fn job_of_run(directory: &Path) -> Value {
    let report = fs::read(directory.join("report.json")).unwrap();
    only_job(serde_json::from_slice::<Value>(&report).unwrap()["jobs"].as_array().unwrap())
}

#[track_caller]
fn only_job(jobs: &[Value]) -> Value {
    let [job] = jobs else { panic!("not one job: {}", Value::from(jobs)) };
    job.clone()
}

/// The agent gets only the log, and has to find the event files through the process.
fn start_agent(directory: &Path) -> Agent {
    Agent::start(Agent::command(&directory.join("*.log")).arg("--no-state"))
}

fn is_stalled(job: &Value) -> bool {
    job["status"] == "Stalled" || job["alerts"].as_array().unwrap().contains(&"stalled".into())
}

#[track_caller]
fn assert_finished_as_recorded(job: &Value, recording: &Recording) {
    let name = &recording.name;
    assert_eq!((&job["status"], &job["attemptCount"]), (&"Succeeded".into(), &1.into()), "{name}");
    // Lightning counts from 0.
    let steps =
        number(&job["highestStep"]) + f64::from(recording.truth["framework"] == "lightning");
    assert_eq!(steps, number(&recording.truth["highest_step"]), "{name}");
    let points = 100.0 * (number(&job["goodput"]) - number(&recording.truth["goodput"]));
    println!("{name}: {points:+.1} points, {}", job["confidence"]);
    assert!(points.abs() <= MAX_ERROR_POINTS, "{name} is {points:.1} points off: {job}");
}

fn finish_under_the_agent(recording: &Recording, directory: &Path) {
    let agent = start_agent(directory);
    let _process = Process::start(&mut replay(recording, directory, shell()));
    let watched_secs = number(&recording.truth["wall_seconds"]) + SILENCE_SECS;
    let watch_until = Instant::now() + Duration::from_secs_f64(watched_secs);
    while Instant::now() < watch_until {
        assert!(!agent.jobs().iter().any(is_stalled), "{}", Value::from(agent.jobs()));
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_finished_as_recorded(&only_job(&agent.jobs()), recording);
}

fn finish_under_run(recording: &Recording, directory: &Path) {
    let output = replay(recording, directory, goodput_run()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_finished_as_recorded(&job_of_run(directory), recording);
}

fn hang_under_the_agent(recording: &Recording, directory: &Path) {
    let agent = start_agent(directory);
    let started = Instant::now();
    let mut command = replay(recording, directory, shell());
    let _process = Process::start(command.arg(HANG_AFTER_SECS.to_string()));
    let job = wait_for("the stall", || {
        std::thread::sleep(Duration::from_millis(500));
        agent.jobs().into_iter().find(is_stalled)
    });
    assert!(started.elapsed().as_secs_f64() > HANG_AFTER_SECS, "{job}");
    assert_eq!((&job["status"], &job["alerts"][0]), (&"Stalled".into(), &"stalled".into()));
}

fn hang_under_run(recording: &Recording, directory: &Path) {
    let mut command = replay(recording, directory, goodput_run());
    let mut run = Process::start(command.arg(HANG_AFTER_SECS.to_string()));
    std::thread::sleep(Duration::from_secs_f64(HANG_AFTER_SECS + SILENCE_SECS));
    run.terminate();
    let job = job_of_run(directory);
    assert_eq!(job["status"], "Failed", "{job}");
    // Up to one reporting interval before a death is lost work.
    assert!(number(&job["stallTime"]) > SILENCE_SECS - 4.0, "{job}");
}

#[test]
fn a_job_that_shows_its_steps_only_in_event_files_is_within_two_points_and_never_stalls() {
    for_each_recording([finish_under_the_agent, finish_under_run]);
}

#[test]
fn a_hang_of_such_a_job_is_a_stall() {
    for_each_recording([hang_under_the_agent, hang_under_run]);
}

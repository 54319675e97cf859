//! Compaction of long histories. The agent reads logs with far more events than it keeps in full;
//! its figures must still equal those of `goodput report`, and its memory must stay bounded.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::common::megatron::{DONE, Megatron, POD, START};
use crate::common::*;

/// Enough steps, each with a checkpoint, to exceed a job's memory limit if nothing is compacted.
const MANY_STEPS: u32 = 28_000;

/// Returns a log that ends now, in which each ten-second step is followed by a two-second
/// checkpoint. `format` adds the timestamp to each line.
fn checkpointing_log(steps: u32, format: impl Fn(jiff::Timestamp, String) -> String) -> String {
    let start = jiff::Timestamp::now() - Duration::from_secs(12 * u64::from(steps));
    let lines = (1..=steps).map(|step| {
        let saved_at = start + Duration::from_secs(12 * u64::from(step));
        format(saved_at - Duration::from_secs(2), format!("step {step} loss 2.5"))
            + &format(saved_at, format!("Saved checkpoint to /ckpt/step-{step}"))
    });
    lines.collect()
}

fn as_cri_record(at: jiff::Timestamp, line: String) -> String {
    format!("{at:.6} stdout F {line}\n")
}

/// Starts an agent and waits until it is ready. The wait has no overall limit: it fails only if the
/// agent stops making progress.
fn start_and_catch_up(command: &mut Command) -> Agent {
    let agent = Agent::listening(command);
    let mut bytes_read = None;
    let is_ready = || agent.get("/readyz").0 == 200;
    while !is_ready() {
        bytes_read = wait_for("more of the backlog", || {
            std::thread::sleep(Duration::from_millis(500));
            let now_read = agent.metric("goodput_agent_bytes_total");
            (now_read > bytes_read || is_ready()).then_some(now_read)
        });
    }
    agent
}

/// Returns the agent's peak resident memory, less the pages of its executable, which is large in a
/// debug build.
fn peak_memory_mib(agent: &Agent) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.process.id())).unwrap();
    let kib = |name: &str| -> u64 {
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    (kib("VmHWM:") - kib("RssFile:")) / 1024
}

fn seconds_ago(instant: &Value) -> f64 {
    let at: jiff::Timestamp = instant.as_str().unwrap().parse().unwrap();
    jiff::Timestamp::now().duration_since(at).as_secs_f64()
}

fn listed_checkpoints(job: &Value) -> usize {
    job["checkpoints"].as_array().unwrap().len()
}

#[track_caller]
fn assert_all_steps_counted(agent: &Agent, steps: u32) -> Value {
    let job = agent.wait_for_job("currentStep", steps);
    assert_eq!([&job["checkpointCount"], &job["stepReports"]], [steps, steps]);
    assert_eq!([&job["attemptCount"], &job["firstStep"]], [1, 1]);
    job
}

/// Returns `Some` once the job lists only a small part of its checkpoints. For use with `wait_for`.
fn is_compacted(agent: &Agent) -> Option<()> {
    (listed_checkpoints(&agent.jobs()[0]) < 750).then_some(())
}

#[test]
fn a_backlog_of_checkpoints_is_compacted_while_it_is_read_and_stays_small_after_a_restart() {
    let pods = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    append(&pods.path().join(POD), checkpointing_log(MANY_STEPS, as_cri_record));
    for _ in 0..2 {
        let mut agent = start_and_catch_up(&mut Agent::with_state(pods.path(), state.path()));
        let job = assert_all_steps_counted(&agent, MANY_STEPS);
        let productive = job["productiveTime"].as_f64().unwrap();
        assert!((productive - 10.0 * f64::from(MANY_STEPS)).abs() < 30.0, "{productive}");
        assert!(!has_caveat(&job, "memory limit"));
        wait_for("compaction", || is_compacted(&agent));
        assert!(peak_memory_mib(&agent) < 40, "{} MiB", peak_memory_mib(&agent));
        assert!(agent.process.terminate().success());
    }
}

#[test]
fn the_logs_of_two_attempts_are_compacted_in_order_and_lose_nothing() {
    let pods = tempfile::tempdir().unwrap();
    let whole = checkpointing_log(MANY_STEPS, as_cri_record);
    let second_starts = whole[..whole.find(" step 4001 ").unwrap()].rfind('\n').unwrap() + 1;
    let (first, second) = whole.split_at(second_starts);
    append(&pods.path().join(POD), first);
    append(&pods.path().join(POD).with_file_name("1.log"), second);
    let want = &report(pods.path())[0];
    let agent = start_and_catch_up(&mut Agent::command(pods.path()));
    let got = agent.wait_for_job("currentStep", MANY_STEPS);
    for field in ["id", "checkpointCount", "stepReports", "attemptCount", "trainingStartTime"] {
        assert_eq!(got[field], want[field], "{field}");
    }
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "old_events"), 0.0);
}

#[test]
fn a_backlog_without_timestamps_is_dated_by_its_mtime_despite_compaction() {
    const STEPS: u32 = 5000;
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("train.log");
    let lines = (1..=STEPS).map(|step| {
        let saved = format!("successfully saved checkpoint from iteration {step} to /c");
        format!("{}\n{saved}\n", crate::common::megatron::step(step))
    });
    append(&log, lines.collect::<String>());
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    File::options().append(true).open(&log).unwrap().set_modified(an_hour_ago).unwrap();

    let agent = start_and_catch_up(&mut Agent::command(directory.path()));
    wait_for("compaction", || is_compacted(&agent));
    let job = assert_all_steps_counted(&agent, STEPS);
    let started = seconds_ago(&job["trainingStartTime"]);
    assert!((started - 3600.0 - 10.0 * f64::from(STEPS)).abs() < 300.0, "{started}");
}

#[test]
fn a_backlog_in_local_time_gets_its_time_zone_despite_compaction() {
    const STEPS: u32 = 5000;
    let directory = tempfile::tempdir().unwrap();
    let two_hours_ahead = |at: jiff::Timestamp, line| {
        format!("{} {line}\n", (at + Duration::from_secs(7200)).strftime("%F %T"))
    };
    append(&directory.path().join("train.log"), checkpointing_log(STEPS, two_hours_ahead));
    let agent = start_and_catch_up(&mut Agent::command(directory.path()));
    wait_for("compaction", || is_compacted(&agent));
    let started = seconds_ago(&assert_all_steps_counted(&agent, STEPS)["trainingStartTime"]);
    assert!((started - 12.0 * f64::from(STEPS)).abs() < 300.0, "{started}");
}

#[test]
fn a_backlog_is_compacted_before_its_agent_becomes_the_jobs_leader() {
    let pods = tempfile::tempdir().unwrap();
    let exchange = tempfile::tempdir().unwrap();
    append(&pods.path().join(POD), checkpointing_log(MANY_STEPS, as_cri_record));
    let agent =
        start_and_catch_up(Agent::command(pods.path()).arg("--exchange-dir").arg(exchange.path()));
    assert_all_steps_counted(&agent, MANY_STEPS);
    wait_for("the export", || agent.metric("goodput_job_checkpoints{"));
    assert!(has_caveat(&agent.jobs()[0], "before its nodes had shared it"));
    wait_for("the leader's compaction", || is_compacted(&agent));
}

#[test]
fn events_that_cannot_be_compacted_are_dropped_with_a_caveat() {
    let pods = tempfile::tempdir().unwrap();
    let now = jiff::Timestamp::now();
    append(
        &pods.path().join(POD),
        checkpointing_log(MANY_STEPS, |_, line| as_cri_record(now, line)),
    );
    let agent = start_and_catch_up(&mut Agent::command(pods.path()));
    assert!(has_caveat(&agent.wait_for_job("currentStep", MANY_STEPS), "the oldest were dropped"));
    assert!(agent.metric_with_label("goodput_agent_drops_total", "old_events") > 0.0);
}

/// Writes one log in which `count` short jobs run one after another.
fn write_trainings(pods: &Path, count: u32) {
    let mut job = Megatron::starting(100 * u64::from(count));
    let training = |_| {
        job.step = 0;
        job.line(30, START) + &job.steps(5) + &job.line(1, DONE)
    };
    append(&pods.join(POD), (0..count).map(training).collect::<String>());
}

#[test]
fn a_thousand_jobs_in_one_log_are_all_listed_before_and_after_a_restart() {
    let [pods, state, exchange] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    write_trainings(pods.path(), 1000);
    let figures = |jobs: Vec<Value>| {
        let mut lines_per_job: Vec<String> =
            jobs.iter().map(|job| format!("{} {}", job["id"], job["productiveTime"])).collect();
        lines_per_job.sort();
        lines_per_job
    };
    let reported = report(pods.path());
    let first_id = reported[0]["id"].clone();
    let want = figures(reported);
    assert_eq!(want.len(), 1000);
    for _ in 0..2 {
        let mut command = Agent::with_state(pods.path(), state.path());
        let mut agent = start_and_catch_up(command.arg("--exchange-dir").arg(exchange.path()));
        // A compacted job has no step samples.
        wait_for("compaction", || {
            let route = format!("/api/v1/jobs/{}", first_id.as_str().unwrap());
            let job: Value = serde_json::from_str(&agent.get(&route).1).ok()?;
            job["detail"]["samples"].as_array()?.is_empty().then_some(())
        });
        assert_eq!(figures(agent.jobs()), want);
        assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "finished_job"), 0.0);
        assert!(agent.process.terminate().success());
    }
}

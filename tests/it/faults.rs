//! How the whole agent copes with faulty logs: split lines, gaps, links, missing permissions,
//! floods and system limits.
//!
//! Faults that concern only the reading of one file are tested in the unit tests of the file
//! follower.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::megatron::{DONE, Megatron, OOM, POD, START, step};
use crate::common::*;

const NOBODY: u32 = 65534;

#[test]
fn a_partial_record_is_joined_across_a_rotation() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    let log = pods.path().join(POD);
    let line = step(14);
    append(&log, job.steps(3) + &job.record(10, "stdout P", &line[..12]));
    let agent = Agent::start(&mut Agent::command(pods.path()));
    fs::rename(&log, log.with_extension("log.20260301-100000")).unwrap();
    append(&log, job.record(0, "stdout F", &line[12..]));
    assert_eq!(agent.wait_for_job("currentStep", 14)["stepReports"], 4);
}

#[test]
fn a_stderr_record_between_two_parts_of_a_stdout_line_stays_separate() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    let log = pods.path().join(POD);
    let line = step(14);
    append(&log, job.steps(3) + &job.record(10, "stdout P", &line[..12]));
    append(&log, job.record(0, "stderr F", "7 warnings") + &job.record(0, "stdout F", &line[12..]));
    assert_eq!(Agent::start(&mut Agent::command(pods.path())).jobs()[0]["currentStep"], 14);
}

#[test]
fn a_restart_with_half_a_line_buffered_counts_the_line_once_and_whole() {
    let [pods, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let mut job = Megatron::starting(900);
    let log = pods.path().join(POD);
    let text = job.steps(40);
    let (first, second) = text.split_at(text.rfind("0/ 9").unwrap());
    append(&log, first);
    assert!(
        Agent::start(&mut Agent::with_state(pods.path(), state.path()))
            .process
            .terminate()
            .success()
    );
    append(&log, second);
    let job = &Agent::start(&mut Agent::with_state(pods.path(), state.path())).jobs()[0];
    assert_eq!([&job["currentStep"], &job["stepReports"], &job["attemptCount"]], [40, 40, 1]);
}

#[test]
fn a_line_that_rotation_cuts_in_two_is_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let text: String = (1..=40).map(|number| step(number) + "\n").collect();
    let (first, second) = text.split_at(text.rfind("0/ 9").unwrap());
    append(&directory.path().join("a.log.1"), first);
    append(&directory.path().join("a.log"), second);
    for job in
        [report(directory.path()), Agent::start(&mut Agent::command(directory.path())).jobs()]
    {
        assert_eq!([&job[0]["currentStep"], &job[0]["attemptCount"]], [40, 1]);
    }
}

#[test]
fn a_gap_is_counted_and_gets_a_caveat_but_is_neither_a_stall_nor_a_restart() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(9000);
    let log = pods.path().join(POD);
    let already_read = job.line(0, START) + &job.steps(30);
    append(&log, &already_read);
    let agent = Agent::start(&mut Agent::command(pods.path()));
    // The log is truncated while its writer, which lacks `O_APPEND`, keeps its offset. The lost
    // part reads as zeros.
    let lost = job.steps(30) + &job.checkpoint(600) + &job.steps(30);
    agent.process.signal(Signal::SIGSTOP);
    fs::write(&log, vec![0; already_read.len() + lost.len()]).unwrap();
    append(&log, job.steps(30) + &job.line(0, DONE));
    agent.process.signal(Signal::SIGCONT);
    let job = agent.wait_for_job("status", "Succeeded");
    assert_eq!(
        [&job["stallTime"], &job["rescheduleTime"], &job["productiveTime"]],
        [0.0, 0.0, 1800.0]
    );
    assert!(
        job["attemptCount"] == 1 && has_caveat(&job, &format!("at least {} bytes", lost.len())),
        "{job}"
    );
    assert_eq!(agent.metric("goodput_agent_lost_bytes_total"), Some(lost.len() as f64));
}

#[test]
fn a_stalled_job_stays_stalled_when_its_log_is_removed() {
    let [pods, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let mut job = Megatron::starting(800);
    append(&pods.path().join(POD), job.line(0, START) + &job.steps(30));
    let start = || Agent::start(&mut Agent::with_state(pods.path(), state.path()));
    assert!(start().process.terminate().success());
    fs::remove_file(pods.path().join(POD)).unwrap();
    let job = start().wait_for_job("status", "Stalled");
    assert!(job["stallTime"].as_f64() > Some(450.0) && has_caveat(&job, "has a gap"), "{job}");
}

#[test]
fn a_hung_collector_neither_blocks_reading_nor_keeps_deleted_logs_open() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(9000);
    let log = pods.path().join(POD);
    let silent_collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = Agent::start(Agent::command(pods.path()).envs([
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            format!("http://{}", silent_collector.local_addr().unwrap()),
        ),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".to_owned()),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1".to_owned()),
    ]));
    let _never_answered = silent_collector.accept().unwrap();
    for _ in 0..3 {
        _ = fs::remove_file(&log);
        append(&log, job.steps(10));
        agent.wait_for_job("currentStep", job.step);
    }
    let open = fs::read_dir(format!("/proc/{}/fd", agent.process.id())).unwrap().flatten();
    let mut targets = open.filter_map(|entry| fs::read_link(entry.path()).ok());
    assert_eq!(targets.find(|target| target.to_string_lossy().ends_with("0.log (deleted)")), None);
}

/// Starts an agent under the limits that `setup` sets, rotates 300 logs, and asserts that every
/// step is read.
fn assert_follows_300_logs(unshare: &[&str], setup: &str) -> Agent {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    let logs: Vec<_> =
        (0..300).map(|pod| pods.path().join(format!("a_job{pod}_u/main/0.log"))).collect();
    let first = job.steps(2);
    logs.iter().for_each(|log| append(log, &first));
    let agent = Agent::start(&mut with_shell_setup(unshare, setup, &Agent::command(pods.path())));
    let [before, after] = [job.steps(1), job.steps(1)];
    for log in &logs {
        append(log, &before);
        fs::rename(log, log.with_extension("log.20260301-100000")).unwrap();
        append(log, &after);
    }
    wait_for("every step", || {
        (agent.jobs().iter().filter(|job| job["stepReports"] == 4).count() == 300).then_some(())
    });
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "read_error"), 0.0);
    agent
}

#[test]
fn under_a_low_descriptor_limit_every_log_is_still_followed() {
    let agent = assert_follows_300_logs(&[], "ulimit -n 64");
    assert!(agent.metric("goodput_agent_files") < Some(16.0));
}

#[test]
#[ignore = "needs root"]
fn past_the_inotify_limits_the_agent_falls_back_to_polling() {
    for limit in ["watches", "instances"] {
        let setup = format!("echo 0 >/proc/sys/user/max_inotify_{limit}");
        assert_follows_300_logs(&["--user", "--map-root-user"], &setup)
            .process
            .wait_for_stderr("each second instead");
    }
}

#[test]
fn a_log_without_read_permission_makes_the_agent_unready_and_is_named_with_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    let log = directory.path().join(POD);
    let binary = directory.path().join("goodput");
    let set_mode =
        |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    append(&log, job.steps(3));
    set_mode(log.as_path(), 0o000);
    let mut command = Agent::command(directory.path());
    if nix::unistd::geteuid().is_root() {
        // The user `nobody` may have no access to the build directory.
        copy_binary(&binary);
        set_mode(directory.path(), 0o755);
        let mut copy = Command::new(&binary);
        copy.args(command.get_args()).env_clear().uid(NOBODY).gid(NOBODY);
        command = copy;
    }
    let agent = Agent::listening(&mut command);
    let (status, words) = wait_for("the fault", || {
        Some(agent.get("/readyz")).filter(|(_, words)| words.contains(POD))
    });
    assert!(status == 503 && words.contains("run the agent as a user who may read it"), "{words}");
    set_mode(log.as_path(), 0o644);
    agent.wait_for_job("currentStep", 3);
    wait_for("readiness", || (agent.get("/readyz").0 == 200).then_some(()));
}

#[test]
fn links_pipes_and_devices_neither_hang_the_agent_nor_lead_it_out_of_the_directory() {
    let [logs, outside] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let mut job = Megatron::starting(100);
    let [inside, secret] = [&logs, &outside].map(|directory| directory.path().join("real/a.log"));
    append(&inside, job.steps(3));
    append(&secret, job.steps(4));
    symlink(&secret, logs.path().join("link.log")).unwrap();
    symlink(secret.parent().unwrap(), logs.path().join("directory")).unwrap();
    symlink(logs.path(), logs.path().join("loop")).unwrap();
    symlink("/dev/zero", logs.path().join("zero.log")).unwrap();
    symlink(&secret, logs.path().join("real/a.log.1")).unwrap();
    assert!(Command::new("mkfifo").arg(logs.path().join("pipe.log")).status().unwrap().success());
    let agent = Agent::start(&mut Agent::command(logs.path()));
    assert_eq!(agent.jobs().iter().map(|job| &job["highestStep"]).collect::<Vec<_>>(), [3]);

    let globs = ["*.log", "*/a.log"].map(|pattern| logs.path().join(pattern));
    let agent = Agent::start(Agent::command(&globs[0]).arg(&globs[1]));
    assert_eq!(agent.jobs().iter().map(|job| &job["highestStep"]).collect::<Vec<_>>(), [3]);
    assert_eq!(agent.metric_with_label("goodput_agent_refused", "links"), 3.0);
}

#[test]
#[ignore = "needs root"]
fn a_user_can_neither_link_to_another_users_log_nor_pose_as_a_pod() {
    let [logs, outside] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let mut job = Megatron::starting(100);
    let [secret, link, fake] =
        [outside.path().join("a.log"), logs.path().join("link.log"), logs.path().join(POD)];
    append(&fake, job.steps(3));
    append(&secret, job.steps(4));
    symlink(&secret, &link).unwrap();
    lchown(&link, Some(NOBODY), None).unwrap();
    chown(&fake, Some(NOBODY), None).unwrap();
    let jobs = Agent::start(Agent::command(logs.path()).arg(&link)).jobs();
    assert_eq!(
        (jobs.len(), &jobs[0]["namespace"], &jobs[0]["name"]),
        (1, &json!("nobody"), &json!("0"))
    );
}

#[test]
fn a_pod_that_floods_its_log_does_not_starve_other_pods() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    let flood = pods.path().join("a_flood_u/main/0.log");
    let log = pods.path().join(POD);
    // These files are small, but take minutes to read.
    let members = gzip(job.line(0, &step(1)).repeat(20_000).as_bytes()).repeat(400);
    (1..9)
        .for_each(|rotation| append(&flood.with_extension(format!("log.{rotation}.gz")), &members));
    let agent = Agent::listening(&mut Agent::command(pods.path()));
    for _ in 0..5 {
        append(&log, job.steps(1));
        let step = Some(f64::from(job.step));
        wait_for("the step", || (agent.metric("goodput_job_step") == step).then_some(()));
    }
    assert!(agent.metric("goodput_agent_lag_bytes") > Some(0.0));
}

#[test]
fn evidence_is_masked_and_can_be_switched_off() {
    let pods = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(100);
    append(
        &pods.path().join(POD),
        job.steps(3) + &job.line(1, &format!("{OOM} WANDB_API_KEY=0123abcd \x1b]0;x\x07")),
    );
    let evidence = |command: &mut Command| {
        Agent::start(command).jobs()[0]["interruptions"][0]["evidence"].clone()
    };
    assert!(
        evidence(&mut Agent::command(pods.path())).as_str().unwrap().ends_with("WANDB_API_KEY=***")
    );
    assert_eq!(evidence(Agent::command(pods.path()).arg("--no-evidence")), json!(null));
}

#[test]
fn docker_logs_are_named_after_their_container_through_rotation_and_replacement() {
    let containers = tempfile::tempdir().unwrap();
    let mut job = Megatron::starting(900);
    let as_docker = |records: String| -> String {
        let convert = |record: &str| {
            let (time, text) = record.split_once(" stdout F ").unwrap();
            format!(
                "{{\"log\":{},\"stream\":\"stdout\",\"time\":\"{time}\"}}\n",
                json!(format!("{text}\n"))
            )
        };
        records.lines().map(convert).collect()
    };
    let agent = Agent::start(&mut Agent::command(containers.path()));
    for digit in ["a", "b"] {
        let id = digit.repeat(64);
        let log = containers.path().join(format!("{id}/{id}-json.log"));
        append(
            &log.with_file_name("config.v2.json"),
            r#"{"Name":"/llama","Config":{"Labels":null}}"#,
        );
        let opening = if digit == "a" { job.line(0, START) } else { job.restore(60, 10) };
        append(&log, as_docker(opening + &job.steps(10) + &job.checkpoint(20)));
        agent.wait_for_job("lastCheckpointStep", job.step);
        fs::rename(&log, log.with_extension("log.1")).unwrap();
        append(&log, as_docker(job.steps(5) + &job.line(1, if digit == "a" { OOM } else { DONE })));
    }
    let job = agent.wait_for_job("status", "Succeeded");
    assert_eq!(
        (&job["name"], &job["lostWorkTime"], &job["timeBasis"]),
        (&json!("llama"), &json!(51.0), &json!("runtime"))
    );
    assert_eq!(without_nodes(job), report(containers.path())[0]);
}

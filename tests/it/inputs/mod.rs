//! Unusual inputs of the agent: logs that are rotated while their writer keeps them open, that look
//! binary or have no year, that are removed from `--logs`, or whose file system hangs.

pub mod event_files;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use crate::common::megatron::{DONE, Megatron, POD, START, step};
use crate::common::*;

#[track_caller]
fn wait_until_read(agent: &Agent, bytes: usize) {
    let is_read = || agent.metric("goodput_agent_bytes_total") == Some(bytes as f64);
    wait_for("the bytes to be read", || is_read().then_some(()));
}

#[test]
fn a_writer_that_keeps_its_renamed_log_is_followed_through_rotations_and_a_restart() {
    let [logs, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let path = |name: &str| logs.path().join(name);
    let mut job = Megatron::starting(9000);
    let mut writer = File::create(path("a.log")).unwrap();
    let start = || Agent::start(&mut Agent::with_state(logs.path(), state.path()));
    let mut text = job.line(0, START) + &job.steps(30) + &job.checkpoint(20) + &job.steps(50);
    text += &job.line(0, DONE);
    // A buffered writer's writes end in the middle of lines.
    let mut written = 0;
    let mut write_until = |marker: &str| {
        let end = text.find(marker).map_or(text.len(), |at| at + marker.len());
        writer.write_all(&text.as_bytes()[std::mem::replace(&mut written, end)..end]).unwrap();
        end
    };
    let rotate = |count: u32| {
        for number in (1..=count).rev() {
            let [from, to] = [number, number + 1].map(|suffix| path(&format!("a.log.{suffix}")));
            fs::rename(from, to).unwrap();
        }
        fs::rename(path("a.log"), path("a.log.1")).unwrap();
        append(&path("a.log"), "log rotated\n");
    };

    let length = write_until("iteration 21/ 900000 | elapsed");
    let mut agent = start();
    rotate(0);
    wait_until_read(&agent, length + "log rotated\n".len());
    write_until("iteration 41/");
    agent.wait_for_job("currentStep", 40);

    assert!(agent.process.terminate().success());
    rotate(1);
    write_until("iteration 61/");
    let agent = start();
    agent.wait_for_job("currentStep", 60);

    fs::remove_file(path("a.log.2")).unwrap();
    write_until("the end of the text");
    let job = agent.wait_for_job("status", "Succeeded");
    let fields = ["stepReports", "attemptCount", "checkpointCount", "productiveTime", "stallTime"];
    assert_eq!(json!(fields.map(|field| &job[field])), json!([80, 1, 1, 800.0, 0.0]));
    assert!(agent.jobs().len() == 1 && !has_caveat(&job, "gap"), "{job}");
}

#[test]
fn a_log_that_first_looks_binary_is_read_from_its_start_once_it_proves_to_be_text() {
    let logs = tempfile::tempdir().unwrap();
    let log = logs.path().join("a.log");
    append(&log, format!("{}{}", "\x01".repeat(3), &step(1)[..5]));
    let agent = Agent::start(&mut Agent::command(logs.path()));
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "binary_file"), 1.0);
    append(&log, format!("{}\n{}\n{}\n", &step(1)[5..], step(2), step(3)));
    let job = agent.wait_for_job("currentStep", 3);
    assert_eq!(job["stepReports"], report(&log)[0]["stepReports"]);
    wait_until_read(&agent, log.metadata().unwrap().len() as usize);
}

#[test]
fn the_agent_dates_an_old_log_with_no_year_as_report_does() {
    let logs = tempfile::tempdir().unwrap();
    let log = logs.path().join("a.log");
    (1..=3).for_each(|n| append(&log, format!("I0301 10:00:{n}0.000000 1 a.py:1] {}\n", step(n))));
    let written: jiff::Timestamp = "2021-03-05T00:07:00Z".parse().unwrap();
    let written = SystemTime::UNIX_EPOCH + Duration::from_secs(written.as_second() as u64);
    File::open(&log).unwrap().set_modified(written).unwrap();
    for jobs in [report(&log), Agent::start(&mut Agent::command(logs.path())).jobs()] {
        let start = jobs[0]["trainingStartTime"].as_str().unwrap();
        assert!(start.starts_with("2021-03-01T"), "{start}");
    }
}

#[test]
fn a_job_has_the_blind_alert_while_its_log_is_not_among_the_inputs() {
    let [logs, others, state] = [0; 3].map(|_| tempfile::tempdir().unwrap());
    let log = logs.path().join(POD);
    let mut job = Megatron::starting(9000);
    append(&log, job.line(0, START) + &job.steps(10));
    let job_when_following = |logs: &Path| {
        let mut agent = Agent::start(&mut Agent::with_state(logs, state.path()));
        let job = agent.jobs().remove(0);
        assert!(agent.process.terminate().success());
        (json!([job["currentStep"], job["alerts"]]), has_caveat(&job, "without the input"))
    };
    assert_eq!(job_when_following(logs.path()), (json!([10, ["stalled"]]), false));
    append(&log, job.steps(10));
    assert_eq!(job_when_following(others.path()), (json!([10, ["blind"]]), true));
    assert_eq!(job_when_following(logs.path()), (json!([20, ["stalled"]]), false));
}

/// Returns shell commands that cover `path` with a FUSE mount that no daemon serves. Every call on
/// the mount hangs for as long as the shell's descriptor 3 is open.
fn hanging_mount_script(path: &Path) -> String {
    let mode = if path.is_dir() { 40000 } else { 100_000 };
    format!(
        "exec 3<>/dev/fuse; mount -nic -t fuse -o fd=3,rootmode={mode},user_id=0,group_id=0 hung {path:?}"
    )
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_mount_that_hangs_during_a_profile_reload_does_not_block_the_api() {
    let [pods, profiles] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let log = pods.path().join(POD);
    let mut job = Megatron::starting(100);
    append(&log, job.steps(3));
    let mut command = Agent::command(pods.path());
    command.arg("--profiles").arg(profiles.path());
    let agent = Agent::start(&mut with_shell_setup(&["--mount"], "true", &command));
    // Container logs are not polled. Once the directory searches are over, only a profile reload
    // touches this log.
    let write_profile = |name: &str| {
        let profile = format!("{{name: a, rules: [{{event: end, contains: {name}}}]}}");
        fs::write(profiles.path().join("a.yaml"), profile).unwrap();
    };
    write_profile("first");
    agent.process.wait_for_stderr("reloaded the profiles");
    append(&log, job.steps(1));
    agent.wait_for_job("currentStep", 4);

    let mut mount = Command::new("nsenter");
    mount.args(["--mount", "--target", &agent.process.id().to_string(), "sh", "-ec"]);
    let mount = Process::start(
        mount.arg(hanging_mount_script(&log) + "; echo mounted >&2; exec sleep 600"),
    );
    mount.wait_for_stderr("mounted");
    write_profile("second");
    wait_for("a thread that hangs", || {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.process.id())).unwrap().flatten();
        let mut states =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.any(|state| state.contains("(files) D")).then_some(())
    });
    let since = Instant::now();
    // The agent caches its responses, so keep asking until the cached one has expired.
    while since.elapsed() < Duration::from_secs(3) {
        let address = agent.address.clone();
        let (sender, answer) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.write_all(b"GET /api/v1/jobs?detail=true HTTP/1.0\r\n\r\n").unwrap();
            _ = sender.send(std::io::read_to_string(stream).unwrap());
        });
        let answer = answer.recv_timeout(Duration::from_secs(30)).expect("the API hangs");
        assert!(answer.contains("\"gpt\""), "{answer}");
        std::thread::sleep(Duration::from_millis(500));
    }
}

#[test]
#[ignore = "needs root and /dev/fuse, and waits for two minutes"]
fn a_mount_that_hangs_from_the_start_makes_the_agent_unhealthy() {
    let logs = tempfile::tempdir().unwrap();
    let command = Agent::command(logs.path());
    let agent = Agent::listening(&mut with_shell_setup(
        &["--mount"],
        &hanging_mount_script(logs.path()),
        &command,
    ));
    assert_eq!(agent.get("/healthz").0, 200);
    std::thread::sleep(Duration::from_secs(115));
    let reason =
        wait_for("503", || Some(agent.get("/healthz")).filter(|response| response.0 == 503)).1;
    assert!(reason.contains("a read of the logs has hung"), "{reason}");
}

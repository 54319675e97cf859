//! `--journal`: jobs that run as systemd units.
//!
//! The tests write real journal files with `systemd-journal-remote`, from the Debian package of
//! that name, and the agent reads them with the real `journalctl`.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::megatron::{DONE, Megatron, OOM, START, step};
use crate::common::*;

/// A journal directory. Add entries, and then call `flush_to` to make them visible to the agent.
struct Journal {
    directory: tempfile::TempDir,
    job: Megatron,
    /// The invocation ID of new entries. systemd gives each start of a unit a new one.
    invocation: u32,
    /// The entries that are not flushed yet, in the journal export format.
    pending_entries: Vec<u8>,
}

impl Journal {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let job = Megatron::starting(9000);
        fs::create_dir(directory.path().join("journal")).unwrap();
        Self { directory, job, invocation: 1, pending_entries: Vec::new() }
    }

    fn add_entry(&mut self, at: jiff::Timestamp, fields: &str, message: &[u8]) {
        let micros = at.as_microsecond();
        let boot = "b".repeat(32);
        let head = format!(
            "__REALTIME_TIMESTAMP={micros}\n__MONOTONIC_TIMESTAMP={micros}\n_BOOT_ID={boot}\n{fields}\nMESSAGE\n"
        );
        self.pending_entries.extend(
            [head.as_bytes(), &(message.len() as u64).to_le_bytes(), message, b"\n\n"].concat(),
        );
    }

    fn unit_fields(&self, unit: &str) -> String {
        format!(
            "_PID=77\n_TRANSPORT=stdout\n_SYSTEMD_UNIT={unit}.service\n_SYSTEMD_INVOCATION_ID={:032x}",
            self.invocation
        )
    }

    /// Adds the lines that `write` returns, as the stdout of `unit`.
    fn add_output(&mut self, unit: &str, write: impl FnOnce(&mut Megatron) -> String) {
        for record in write(&mut self.job).lines() {
            let (at, text) = record.split_once(" stdout F ").unwrap();
            self.add_entry(at.parse().unwrap(), &self.unit_fields(unit), text.as_bytes());
        }
    }

    /// Appends the pending entries to the journal file named `file`.
    fn flush_to(&mut self, file: &str) {
        let mut remote = Command::new("/lib/systemd/systemd-journal-remote");
        remote
            .arg("--output")
            .arg(self.directory.path().join(format!("journal/{file}.journal")))
            .arg("-");
        let mut child = remote.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&std::mem::take(&mut self.pending_entries)).unwrap();
        assert!(child.wait().unwrap().success());
    }

    fn start_agent(&self, units: &[&str]) -> Agent {
        let mut command = Agent::without_input();
        command
            .arg("--journal")
            .args(units)
            .arg("--journal-dir")
            .arg(self.directory.path().join("journal"));
        Agent::start(command.arg("--state-dir").arg(self.directory.path().join("state")))
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_unit_is_followed_through_restarts_of_the_unit_and_of_the_agent() {
    let mut journal = Journal::new();
    journal.add_output("train", |job| {
        job.line(0, START) + &job.steps(10) + &job.checkpoint(20) + &job.steps(5)
    });
    journal.add_output("other", |job| job.line(0, &step(999)) + &job.line(0, OOM));
    journal.flush_to("a");
    let agent = journal.start_agent(&["train"]);
    assert_eq!(agent.jobs()[0]["currentStep"], 15);

    let failed = format!(
        "_PID=1\nUNIT=train.service\nINVOCATION_ID={:032x}\nMESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c\nUNIT_RESULT=oom-kill",
        1
    );
    journal.add_entry(
        journal.job.now + jiff::SignedDuration::from_secs(4),
        &failed,
        b"Failed with result 'oom-kill'.",
    );
    journal.flush_to("a");
    agent.wait_for_job("status", "PendingRestart");
    drop(agent);

    journal.invocation += 1;
    journal.add_output("train", |job| job.restore(64, 10) + &job.steps(9));
    journal.flush_to("b");
    assert!(journal.start_agent(&["train"]).process.terminate().success());
    // One line that journald split into two entries, with a colour code and a byte that is not
    // UTF-8.
    let at = journal.job.now + jiff::SignedDuration::from_secs(10);
    let fields = journal.unit_fields("train");
    journal.add_entry(at, &format!("{fields}\n_LINE_BREAK=line-max"), b"\x1b[1m\xff iteration 2");
    journal.add_entry(at, &fields, &step(20).as_bytes()[12..]);
    journal.add_output("train", |job| job.line(10, DONE));
    journal.flush_to("b");

    let mut agent = journal.start_agent(&["train"]);
    let job = agent.wait_for_job("status", "Succeeded");
    let want = json!({"name": "train", "stepReports": 25, "currentStep": 20, "lostWorkTime": 54.0, "rescheduleTime": 60.0, "productiveTime": 200.0, "caveats": []});
    want.as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&job[field], value, "{field}"));
    assert_eq!(
        (&job["interruptions"][0]["reason"], agent.metric("goodput_agent_lines_total")),
        (&json!("oom"), Some(2.0))
    );
    assert!(agent.process.terminate().success());

    // Adding units makes the agent read the journal from its start. No job may get a line twice.
    let jobs = journal.start_agent(&["tr*", "other"]).jobs();
    assert_eq!((jobs.len(), &jobs[1]), (2, &job));
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn vacuumed_or_suppressed_entries_are_a_gap_and_not_a_stall() {
    for is_vacuumed in [true, false] {
        let mut journal = Journal::new();
        journal.add_output("train", |job| job.line(0, START) + &job.steps(30));
        journal.flush_to("a");
        assert!(journal.start_agent(&["train"]).process.terminate().success());
        _ = journal.job.steps(30) + &journal.job.checkpoint(600);
        if is_vacuumed {
            fs::remove_file(journal.directory.path().join("journal/a.journal")).unwrap();
        } else {
            let fields = format!(
                "_UID=0\n_TRANSPORT=driver\nN_DROPPED=32\nOBJECT_SYSTEMD_UNIT=train.service\nOBJECT_SYSTEMD_INVOCATION_ID={:032x}",
                1
            );
            journal.add_entry(
                journal.job.now,
                &fields,
                b"Suppressed 32 messages from train.service",
            );
        }
        journal.add_output("train", |job| job.steps(30) + &job.line(0, DONE));
        journal.flush_to("b");
        let job = journal.start_agent(&["train"]).wait_for_job("status", "Succeeded");
        assert!(
            job["stallTime"] == 0.0 && job["attemptCount"] == 1 && has_caveat(&job, "has a gap"),
            "{job}"
        );
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_unit_that_has_not_logged_yet_is_waited_for() {
    for unit in ["train", "tr*"] {
        let mut journal = Journal::new();
        journal.add_output("other", |job| job.line(0, "hello"));
        journal.flush_to("a");
        let agent = journal.start_agent(&[unit]);
        journal.add_output("train", |job| job.steps(3));
        journal.flush_to("a");
        agent.wait_for_job("currentStep", 3);
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_second_unit_of_a_pattern_is_found_while_the_first_is_followed() {
    let mut journal = Journal::new();
    journal.add_output("train-a", |job| job.steps(3));
    journal.flush_to("a");
    let agent = journal.start_agent(&["train-*"]);
    journal.invocation += 1;
    journal.add_output("train-b", |job| job.steps(3));
    journal.add_output("train-a", |job| job.steps(3));
    journal.flush_to("a");
    assert_eq!(agent.wait_for_job("name", "train-b")["firstStep"], 4);
}

#[test]
fn without_journalctl_the_agent_is_not_ready_and_gives_the_reason() {
    let agent = Agent::listening(
        Agent::without_input().args(["--journal", "train"]).env("PATH", "/nowhere"),
    );
    let (status, _) = wait_for("the fault", || {
        Some(agent.get("/readyz")).filter(|(_, words)| words.contains("cannot run journalctl"))
    });
    assert_eq!(status, 503);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn doctor_distinguishes_an_empty_journal_from_a_unit_that_has_not_run() {
    let mut journal = Journal::new();
    let mut agent = Agent::without_input();
    agent.args(["--journal", "train", "tra*", "tarin", "x*", "--journal-dir"]);
    agent.arg(journal.directory.path().join("journal"));
    doctor::diagnose(&agent).has("journal", "failed", "--journal-dir");
    journal.add_output("train", |job| job.steps(2));
    journal.flush_to("a");
    doctor::diagnose(&agent)
        .has("journal", "ok", "\"train\"")
        .has("journal", "ok", "\"tra*\"")
        .has("journal", "warning", "\"tarin\"")
        .has("journal", "warning", "\"x*\"");
}

#[test]
#[cfg(debug_assertions)]
#[ignore = "needs systemd-journal-remote"]
fn a_parser_panic_in_one_unit_does_not_affect_another() {
    let mut journal = Journal::new();
    let profiles = panicking::profiles();
    journal
        .add_output("faulty", |job| job.steps(3) + &job.line(0, panicking::LINE) + &job.steps(3));
    journal.add_output("other", |job| job.steps(3));
    journal.flush_to("a");
    let mut command = Agent::without_input();
    command.args(["--journal", "faulty", "other", "--profiles"]).arg(profiles.path());
    let agent =
        Agent::start(command.arg("--journal-dir").arg(journal.directory.path().join("journal")));
    assert!(has_caveat(&agent.wait_for_job("currentStep", 3), panicking::CAVEAT));
    assert!(!has_caveat(&agent.wait_for_job("currentStep", 9), panicking::CAVEAT));
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "parser_panic"), 1.0);
}

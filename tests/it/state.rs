//! The state that the agent keeps under `--state-dir`. The tests stop or kill the agent, change or
//! damage the logs and the state, and check the figures after a restart.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

use crate::common::megatron::{self, DONE, Megatron, OOM, POD, START};
use crate::common::*;

/// A directory with a job's log under `pods` and the agent's `state`.
struct Node {
    directory: TempDir,
    job: Megatron,
}

impl Node {
    fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), job: Megatron::starting(9_000_000) }
    }

    /// Returns a node whose agent has read a job to its end and stopped, and that job's JSON.
    fn after_a_finished_job() -> (Self, Value) {
        let mut node = Self::new();
        let job = &mut node.job;
        let log = job.line(0, START)
            + &job.steps(20)
            + &job.checkpoint(30)
            + &job.steps(5)
            + &job.line(1, DONE);
        append(&node.log(), log);
        let mut agent = node.start_agent();
        let job = agent.wait_for_job("status", "Succeeded");
        assert!(agent.process.terminate().success());
        (node, job)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn log(&self) -> PathBuf {
        self.path("pods").join(POD)
    }

    fn command(&self) -> std::process::Command {
        Agent::with_state(&self.path("pods"), &self.path("state"))
    }

    fn start_agent(&self) -> Agent {
        Agent::start(&mut self.command())
    }

    fn state_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let files = fs::read_dir(self.path("state")).unwrap().flatten().map(|entry| entry.path());
        files.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }

    fn execute_sql(&self, statements: &str) {
        let connection = rusqlite::Connection::open(self.path("state/state.sqlite")).unwrap();
        connection.execute_batch(statements).unwrap();
    }

    /// Waits until the agent next writes to its database.
    fn wait_for_commit(&self) {
        let since = SystemTime::now();
        let written = || self.path("state/state.sqlite-wal").metadata().ok()?.modified().ok();
        wait_for("a commit", || written().filter(|at| *at > since));
    }
}

/// Rotates a log as the kubelet does: gzips the earlier rotations, and then renames the log.
/// Returns the rotations, oldest first.
fn rotate(log: &Path, turn: u32) -> Vec<PathBuf> {
    let matching =
        || glob::glob(&format!("{}.2*", log.display())).unwrap().flatten().collect::<Vec<_>>();
    for plain in matching().iter().filter(|path| path.extension().unwrap() != "gz") {
        let [temporary, gzipped] = ["tmp", "gz"].map(|end| format!("{}.{end}", plain.display()));
        fs::write(&temporary, gzip(&fs::read(plain).unwrap())).unwrap();
        fs::rename(temporary, gzipped).unwrap();
        fs::remove_file(plain).unwrap();
    }
    fs::rename(log, format!("{}.20260301-{turn:06}", log.display())).unwrap();
    matching()
}

#[test]
fn an_agent_killed_a_hundred_times_while_logs_grow_and_rotate_agrees_with_report() {
    let mut node = Node::new();
    let mut rng = fastrand::Rng::with_seed(4);
    let log = node.log();
    let whole = node.path("whole").join(POD);
    let write = |text: &[u8]| [&log, &whole].into_iter().for_each(|path| append(path, text));
    let mut checkpoint_step = 0;
    let mut rotations = Vec::new();
    let mut stored = Vec::new();
    let mut expired = 0;
    write(node.job.line(0, START).as_bytes());
    for kill in 0..100 {
        let process = match kill % 4 {
            0 => Process::start(&mut node.command()),
            _ => Agent::listening(&mut node.command()).process,
        };
        for turn in 0..rng.u32(1..6) {
            let job = &mut node.job;
            let mut text = job.steps(rng.u32(1..30));
            match rng.u8(..12) {
                0..4 => (text, checkpoint_step) = (text + &job.checkpoint(20), job.step),
                4 => text += &(job.line(3, OOM) + &job.restore(120, checkpoint_step)),
                5 => text += &job.line(400, "NCCL INFO retrying"),
                _ => {}
            }
            job.step += 1;
            let line = megatron::step(job.step);
            text += &job.record(10, "stdout P", &line[..13]);
            let (first, second) = text.as_bytes().split_at(rng.usize(..text.len()));
            write(first);
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
            write(second);
            if rng.u8(..4) == 0 {
                rotations = rotate(&log, 10 * kill + turn);
            }
            write(job.record(0, "stdout F", &line[13..]).as_bytes());
        }
        if kill % 20 == 19 {
            // Delete old rotations, so that only the state knows what they held.
            for path in std::mem::replace(&mut stored, rotations[..rotations.len() - 1].to_vec()) {
                expired += usize::from(fs::remove_file(path).is_ok());
            }
            drop(process);
            let agent = node.start_agent();
            write(node.job.steps(1).as_bytes());
            agent.wait_for_job("currentStep", node.job.step);
            write(node.job.steps(1).as_bytes());
            node.wait_for_commit();
        }
    }
    write(node.job.line(1, DONE).as_bytes());
    let got = node.start_agent().wait_for_job("status", "Succeeded");
    let want = &report(&node.path("whole"))[0];
    assert_eq!(&without_nodes(got), want);
    assert!(
        expired > 30 && want["interruptionCount"].as_u64() > Some(10) && want["stallTime"] != 0.0
    );
}

#[test]
fn a_job_outlives_its_logs_and_nothing_is_read_twice() {
    let (node, job) = Node::after_a_finished_job();
    let agent = node.start_agent();
    assert_eq!(
        (agent.jobs(), agent.metric("goodput_agent_bytes_total")),
        (vec![job.clone()], Some(0.0))
    );
    drop(agent);
    fs::remove_dir_all(node.path("pods/llm_gpt-x7k2p_u1")).unwrap();
    assert_eq!(node.start_agent().jobs(), [job]);
    assert_eq!(node.path("state/state.sqlite").metadata().unwrap().permissions().mode() & 0o77, 0);
}

#[test]
fn a_long_job_is_compacted_into_a_small_state_and_continues_from_it() {
    let mut node = Node::new();
    let mut log = node.job.line(0, START);
    for checkpoint in 1..=3000 {
        log += &(node.job.steps(10) + &node.job.checkpoint(20));
        if checkpoint % 100 == 50 {
            log += &(node.job.steps(3)
                + &node.job.line(1, OOM)
                + &node.job.restore(60, 10 * checkpoint));
        }
    }
    append(&node.log(), log);
    let mut agent = node.start_agent();
    wait_for("compaction", || {
        (agent.jobs()[0]["checkpoints"].as_array()?.len() < 1000).then_some(())
    });
    assert!(agent.process.terminate().success());
    assert!(node.state_files().values().map(Vec::len).sum::<usize>() < 128 * 1024);

    append(&node.log(), node.job.steps(10) + &node.job.line(1, DONE));
    let mut got = without_nodes(node.start_agent().wait_for_job("status", "Succeeded"));
    let mut want = report(&node.path("pods")).remove(0);
    let [newest, complete] = [&mut got, &mut want].map(|job| job["checkpoints"].take());
    assert!(complete.as_array().unwrap().ends_with(newest.as_array().unwrap()));
    for (field, value) in want.as_object().unwrap() {
        let is_near = |(a, b): (f64, f64)| (a - b).abs() < 1e-3;
        assert!(
            got[field] == *value || got[field].as_f64().zip(value.as_f64()).is_some_and(is_near),
            "{field}: {} {value}",
            got[field]
        );
    }
}

#[test]
fn a_second_agent_on_the_same_state_directory_is_refused() {
    let node = Node::new();
    let _first = node.start_agent();
    let second = node.command().output().unwrap();
    assert_eq!(second.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another agent is using"));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (node, _) = Node::after_a_finished_job();
    node.execute_sql("PRAGMA user_version = 2");
    let before = node.state_files();
    let refusal = node.command().output().unwrap();
    assert_eq!((refusal.status.code(), node.state_files() == before), (Some(1), true));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("has format 2"));
}

#[test]
fn tables_and_records_from_a_later_version_survive_a_rollback() {
    let (node, job) = Node::after_a_finished_job();
    node.execute_sql("CREATE TABLE later (a); INSERT INTO records VALUES ('later', 'x', x'00')");
    fs::remove_file(node.log()).unwrap();
    let mut agent = node.start_agent();
    assert_eq!(agent.jobs(), [job]);
    assert!(agent.process.terminate().success());
    // This fails unless the record is still there.
    node.execute_sql("CREATE TABLE kept (n CHECK (n = 1)); INSERT INTO kept SELECT count(*) FROM records WHERE kind = 'later'");
}

#[test]
fn a_damaged_file_is_set_aside_reported_and_rebuilt_from_the_logs() {
    let damages: [fn(&Node, &Path); 4] = [
        |_, file| {
            fs::write(file, "not a database at all, and long enough to have a header".repeat(9))
                .unwrap()
        },
        |_, file| fs::File::options().write(true).open(file).unwrap().set_len(5000).unwrap(),
        |node, _| {
            node.execute_sql("UPDATE records SET value = CAST(substr(value, 1, 99) || 'xy' || substr(value, 102) AS BLOB) WHERE kind = 'source'")
        },
        |node, _| node.execute_sql("DROP TABLE records"),
    ];
    for damage in damages {
        let (node, job) = Node::after_a_finished_job();
        damage(&node, &node.path("state/state.sqlite"));
        let mut agent = node.start_agent();
        assert!(
            agent.process.stderr().contains("is damaged")
                && node.path("state/state.damaged.sqlite").exists()
        );
        assert_eq!(
            (agent.jobs(), agent.metric("goodput_agent_state_resets_total")),
            (vec![job.clone()], Some(1.0))
        );
        assert!(agent.process.terminate().success());
        fs::remove_file(node.log()).unwrap();
        assert_eq!(node.start_agent().jobs(), [job]);
    }
}

#[test]
fn a_state_file_that_is_removed_under_the_agent_is_written_again() {
    let (node, job) = Node::after_a_finished_job();
    let mut agent = node.start_agent();
    fs::remove_file(node.log()).unwrap();
    node.state_files().keys().for_each(|file| fs::remove_file(file).unwrap());
    assert!(agent.process.terminate().success());
    assert_eq!(node.start_agent().jobs(), [job]);
}

#[test]
fn a_new_profile_applies_to_what_was_read_before_the_restart() {
    let node = Node::new();
    let log = node.path("pods/a.log");
    (1..=3).for_each(|n| append(&log, format!("2026-03-01 10:00:0{n} turn number {n}\n")));
    assert!(node.start_agent().process.terminate().success());
    let rule = "name: turns\nrules: [{event: step, match: 'turn number (?<step>\\d+)'}]";
    append(&node.path("profiles/turns.yaml"), rule);
    let agent = Agent::start(node.command().arg("--profiles").arg(node.path("profiles")));
    agent.wait_for_job("stepReports", 3);
}

#[test]
fn a_log_that_is_no_longer_among_the_inputs_is_not_followed() {
    let (mut node, job) = Node::after_a_finished_job();
    append(&node.log(), node.job.steps(5));
    let agent = Agent::start(&mut Agent::with_state(&node.path("other"), &node.path("state")));
    assert_eq!(agent.jobs(), [job]);
}

#[test]
fn a_renamed_log_is_still_one_job_after_a_restart() {
    let mut node = Node::new();
    let [old, new] = ["pods/a.log", "pods/a-old.log"].map(|name| node.path(name));
    append(&old, node.job.steps(3));
    assert!(node.start_agent().process.terminate().success());
    fs::rename(&old, &new).unwrap();
    append(&new, node.job.steps(2));
    for _ in 0..2 {
        append(&old, node.job.steps(2));
        let mut agent = node.start_agent();
        let job = agent.wait_for_job("currentStep", node.job.step);
        assert_eq!((agent.jobs().len(), &job["stepReports"]), (1, &node.job.step.into()));
        assert!(agent.process.terminate().success());
    }
}

#[test]
fn lines_without_timestamps_written_while_the_agent_was_stopped_are_not_a_stall() {
    let node = Node::new();
    let log = node.path("pods/a.log");
    let step = |number: u32| format!("step {number}/100 loss 0.5\n");
    append(&log, "");
    let mut agent = node.start_agent();
    for number in 1..=8 {
        append(&log, step(number));
        std::thread::sleep(Duration::from_millis(200));
    }
    agent.wait_for_job("currentStep", 8);
    assert!(agent.process.terminate().success());
    // The agent ignores downtime of up to five seconds.
    std::thread::sleep(Duration::from_millis(5500));
    append(&log, step(9) + &step(10) + &step(11));
    let job = node.start_agent().wait_for_job("currentStep", 11);
    assert!(
        job["stallTime"] == 0.0 && has_caveat(&job, "while the agent was not reading"),
        "{job}"
    );
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_the_agent_reports_that_its_state_is_in_memory_until_there_is_room() {
    for is_full_at_start in [true, false] {
        let mut node = Node::new();
        let state = node.path("state");
        let fill = if is_full_at_start {
            format!("cat /dev/zero >{}/full || true", state.display())
        } else {
            "true".into()
        };
        let setup =
            format!("mkdir {0}; mount -t tmpfs -o size=512k none {0}; {fill}", state.display());
        append(&node.log(), node.job.steps(5));
        let agent = Agent::start(&mut with_shell_setup(&["--mount"], &setup, &node.command()));
        let filler =
            PathBuf::from(format!("/proc/{}/root{}/full", agent.process.id(), state.display()));
        if !is_full_at_start {
            fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
        }
        let mut wait_until_stored = |is_stored: f64| {
            wait_for("the gauge", || {
                append(&node.log(), node.job.steps(1));
                (agent.metric("goodput_agent_state_stored") == Some(is_stored)).then_some(())
            });
            agent.wait_for_job("currentStep", node.job.step);
        };
        wait_until_stored(0.0);
        let (status, words) = agent.get("/readyz");
        assert!(
            status == 200
                && words.contains("only in memory")
                && agent.process.stderr().contains("full")
        );
        fs::remove_file(filler).unwrap();
        wait_until_stored(1.0);
    }
}

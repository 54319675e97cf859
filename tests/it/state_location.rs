//! Where the agent keeps its state when no `--state-dir` is given, and `--no-state`.
//!
//! Each test gives the agent a temporary `HOME`, and looks for the state files that appear.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use crate::common::doctor::diagnose;
use crate::common::*;

/// A home directory, and a log for each of the jobs `a` and `b`.
struct User(tempfile::TempDir);

impl User {
    fn new() -> Self {
        let user = Self(tempfile::tempdir().unwrap());
        for log in ["a.log", "b.log"] {
            append(&user.path(log), "step 1 loss 2.0\nstep 2 loss 1.9\nstep 3 loss 1.8\n");
        }
        fs::create_dir(user.path("home")).unwrap();
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn agent(&self, port: u16, flags: &str) -> Command {
        let mut command = goodput();
        command.current_dir(self.0.path()).env("HOME", self.path("home"));
        command.env("GOODPUT_NODE_NAME", "node-a").env("GOODPUT_LOGS", self.path("a.log"));
        command.args(["agent", &format!("--listen=127.0.0.1:{port}")]);
        command.args(flags.split_whitespace());
        command
    }

    /// Returns each directory that holds a state, relative to the test's directory.
    fn state_directories(&self) -> Vec<String> {
        let files = glob::glob(&format!("{}/**/state.sqlite", self.0.path().display())).unwrap();
        let relative = |file: PathBuf| {
            file.parent().unwrap().strip_prefix(self.0.path()).unwrap().display().to_string()
        };
        files.flatten().map(relative).collect()
    }
}

fn job_names(agent: &Agent) -> Vec<String> {
    let mut names: Vec<String> =
        agent.jobs().iter().map(|job| job["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

/// Starts the agent and stops it. Returns the jobs that it listed, and its log.
fn run_once(command: &mut Command) -> (Vec<String>, String) {
    let mut agent = Agent::start(command);
    let names = job_names(&agent);
    assert!(agent.process.terminate().success());
    (names, agent.process.stderr())
}

#[test]
fn a_restart_remembers_a_deleted_log_on_a_fixed_port_and_on_any_port() {
    for port in [reserve_port(), 0] {
        let user = User::new();
        run_once(&mut user.agent(port, ""));
        fs::remove_file(user.path("a.log")).unwrap();
        assert_eq!(run_once(&mut user.agent(port, "")).0, ["a"], "port {port}");
        assert_eq!(user.state_directories().len(), 1);
    }
}

#[test]
fn agents_that_share_a_home_have_separate_states() {
    let user = User::new();
    let port = reserve_port();
    let mut first = Agent::start(&mut user.agent(port, ""));
    let others = [(reserve_port(), ""), (0, ""), (0, "--logs b.log")];
    let _running = others.map(|(port, flags)| Agent::start(&mut user.agent(port, flags)));
    assert_eq!(user.state_directories().len(), 4);

    // This agent has the same settings as one that is running, so both choose the same directory.
    let (names, log) = run_once(&mut user.agent(0, ""));
    assert!(log.contains("keeping no state") && log.contains("another agent is using"), "{log}");
    assert_eq!(names, ["a"]);

    assert!(first.process.terminate().success());
    run_once(&mut user.agent(port, "--node-name ../node-b"));
    assert!(user.state_directories().contains(&format!("home/.local/state/goodput/node-a-{port}")));
    assert!(
        user.state_directories().contains(&format!("home/.local/state/goodput/..%2Fnode-b-{port}"))
    );
}

#[test]
fn state_directory_overrides_xdg_state_home_which_overrides_home() {
    let user = User::new();
    let port = reserve_port();
    let mut command = user.agent(port, "");
    run_once(command.env("XDG_STATE_HOME", "relative"));
    run_once(command.env("XDG_STATE_HOME", user.path("xdg")));
    run_once(command.env("STATE_DIRECTORY", format!("{}:/other", user.path("unit").display())));
    let bases = ["home/.local/state", "unit", "xdg"];
    assert_eq!(user.state_directories(), bases.map(|base| format!("{base}/goodput/node-a-{port}")));
}

#[test]
fn without_a_usable_home_the_agent_starts_and_warns_that_it_keeps_no_state() {
    let user = User::new();
    let mut no_home = user.agent(0, "");
    let mut unwritable = user.agent(0, "");
    no_home.env_remove("HOME");
    // Unlike permissions, a file in the way also stops root.
    unwritable.env("HOME", user.path("b.log"));
    for (mut command, cause) in [(no_home, "nor HOME is set"), (unwritable, "Not a directory")] {
        let (names, log) = run_once(&mut command);
        assert_eq!(names, ["a"]);
        let warning = log.lines().find(|line| line.contains("WARN keeping no state")).unwrap();
        assert!(warning.contains(cause) && warning.contains("--state-dir"), "{warning}");
        diagnose(&command).has("state", "warning", cause);
    }
    assert!(user.state_directories().is_empty());
}

#[test]
#[ignore = "needs root"]
fn root_writes_nothing_into_another_users_home() {
    let user = User::new();
    std::os::unix::fs::chown(user.path("home"), Some(12345), None).unwrap();
    assert!(run_once(&mut user.agent(0, "")).1.contains("belongs to another user"));
    assert_eq!(fs::read_dir(user.path("home")).unwrap().count(), 0);
}

#[test]
fn a_restart_with_other_logs_does_not_list_the_jobs_that_it_no_longer_follows() {
    let user = User::new();
    let port = reserve_port();
    assert_eq!(run_once(&mut user.agent(port, "--logs a.log b.log")).0, ["a", "b"]);
    assert_eq!(run_once(&mut user.agent(port, "--logs b.log")).0, ["b"]);
    fs::remove_file(user.path("b.log")).unwrap();
    assert_eq!(run_once(&mut user.agent(port, "--logs a.log")).0, ["a", "b"]);
}

#[test]
fn a_restart_waits_for_the_state_that_a_stopping_agent_still_holds() {
    let user = User::new();
    let port = reserve_port();
    run_once(&mut user.agent(port, ""));
    fs::remove_file(user.path("a.log")).unwrap();
    let held = File::open(user.path(&user.state_directories()[0])).unwrap();
    held.lock().unwrap();
    let process = Process::start(&mut user.agent(port, ""));
    process.wait_for_stderr("waiting for the previous agent");
    held.unlock().unwrap();
    process.wait_for_stderr("listening");
    Agent { process, address: format!("127.0.0.1:{port}") }.wait_for_job("name", "a");
}

#[test]
fn no_state_works_as_a_flag_variable_or_key_and_conflicts_with_state_dir() {
    let user = User::new();
    append(&user.path("off.yaml"), "no-state: true\n");
    append(&user.path("on.yaml"), "state-dir: given\n");
    append(&user.path("both.yaml"), "no-state: true\nstate-dir: given\n");
    for flags in ["--no-state", "--config off.yaml", "--config on.yaml --no-state"] {
        assert!(run_once(&mut user.agent(0, flags)).1.contains("keeping no state"), "{flags}");
    }
    run_once(user.agent(0, "").env("GOODPUT_NO_STATE", "1"));
    assert!(diagnose(&user.agent(0, "")).text().contains("home/.local/state/goodput/node-a-"));
    assert_eq!(fs::read_dir(user.path("home")).unwrap().count(), 0);
    assert!(user.state_directories().is_empty());

    for flags in ["--no-state --state-dir given", "--config both.yaml"] {
        let refusal = user.agent(0, flags).output().unwrap();
        assert_eq!(refusal.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("contradict each other"));
    }
    run_once(&mut user.agent(0, "--config off.yaml --state-dir given"));
    assert_eq!(user.state_directories(), ["given"]);
}

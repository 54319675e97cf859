//! Real Python processes under the agent and under `goodput run`: what their starts and exits add
//! to their logs, and what becomes of their buffered output.
//!
//! The jobs mostly sleep, so each test runs several at once.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::event_writer::{EventWriter, file_name};
use crate::common::{Agent, has_caveat, wait_for};

const TRAIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/writers/train.py");
const EVENT_TRAINER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/event_trainer.py");
/// 8 s of start-up and 12 s of steps, which is a goodput of 60%.
const SIXTY_PERCENT: &str = "--startup 8 --last 600";
/// A launcher that runs each of its arguments in turn with its own output, as `torchrun` does. Only
/// the first of two ranks prints.
const LAUNCHER: &str = "python3 -c 'import shlex, subprocess, sys, time
for line in sys.argv[1:]:
    ranks = [subprocess.Popen(shlex.split(line + quiet)) for quiet in (\"\", \" --append-to /dev/null\")]
    [rank.wait() for rank in ranks]
    time.sleep(1)'";

/// A working directory, with a directory `logs` for the agent to follow.
struct Node(TempDir);

/// A shell line and all that it has started, which are killed on drop.
struct Launch {
    shell: Child,
    started: Instant,
    is_reaped: bool,
}

impl Node {
    fn new() -> Self {
        let node = Self(TempDir::new().unwrap());
        fs::create_dir(node.path("logs")).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn agent(&self) -> Agent {
        Agent::start(&mut Agent::with_state(&self.path("logs"), &self.path("state")))
    }

    /// In `line`, `$TRAIN` is the loop with unbuffered output, and `$BUFFERED` that with Python's
    /// default.
    fn launch(&self, line: &str) -> Launch {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", format!("/usr/bin:/bin:{}", env!("PATH")));
        shell.env("GOODPUT", env!("CARGO_BIN_EXE_goodput"));
        shell
            .env("TRAIN", format!("python3 -u {TRAIN}"))
            .env("BUFFERED", format!("python3 {TRAIN}"));
        shell.args(["-c", line]).current_dir(self.path("")).process_group(0);
        shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let started = Instant::now();
        Launch { shell: shell.spawn().unwrap(), started, is_reaped: false }
    }

    /// Runs a line whose loop has `--truth NAME`, and returns its true goodput.
    fn true_goodput(&self, name: &str, line: &str) -> f64 {
        let mut launch = self.launch(line);
        assert!(launch.succeeds(), "{line}");
        self.step_secs(name) / launch.started.elapsed().as_secs_f64()
    }

    fn step_secs(&self, name: &str) -> f64 {
        fs::read_to_string(self.path(name)).unwrap().parse().unwrap()
    }

    /// Returns the only job in a report that `goodput run --json` has written.
    fn reported_job(&self, name: &str) -> Value {
        let report: Value = serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap();
        assert_eq!(report["jobs"].as_array().unwrap().len(), 1, "{report}");
        report["jobs"][0].clone()
    }
}

impl Launch {
    fn succeeds(&mut self) -> bool {
        self.is_reaped = true;
        self.shell.wait().unwrap().success()
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // The group's id is not reused until the shell is reaped, even if that has exited.
        if !self.is_reaped {
            _ = killpg(Pid::from_raw(self.shell.id() as i32), Signal::SIGKILL);
            _ = self.shell.wait();
        }
    }
}

/// Waits until the log `NAME.log` has one job, and that job is as wanted.
#[track_caller]
fn wait_until(agent: &Agent, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    wait_for(name, || {
        let jobs: Vec<Value> = agent.jobs().into_iter().filter(|job| job["name"] == name).collect();
        assert!(began.elapsed() < Duration::from_secs(55), "{name}: {}", Value::from(jobs));
        // Asking less often leaves the processor to the jobs.
        thread::sleep(Duration::from_millis(200));
        <[Value; 1]>::try_from(jobs).ok().map(|[job]| job).filter(&is_wanted)
    })
}

#[track_caller]
fn wait_for_status(agent: &Agent, name: &str, status: &str) -> Value {
    wait_until(agent, name, |job| job["status"] == status)
}

fn number(job: &Value, field: &str) -> f64 {
    job[field].as_f64().unwrap_or_else(|| panic!("no {field} in {job}"))
}

#[track_caller]
fn assert_near(job: &Value, field: &str, want: f64, tolerance: f64) {
    assert!((number(job, field) - want).abs() <= tolerance, "{field} is not {want}: {job}");
}

#[track_caller]
fn assert_blames_buffering(job: &Value) {
    assert!(job["caveats"][0].as_str().unwrap().contains("output is buffered"), "{job}");
}

#[test]
fn a_print_loop_under_run_is_measured_or_names_its_buffering() {
    let node = Node::new();
    let run = |name: &str, setting: &str, flags: &str| {
        let line = format!(
            "{setting} $GOODPUT run --json {name}.json $BUFFERED {flags} --truth {name} > {name}.log"
        );
        assert!(node.launch(&line).succeeds());
        node.reported_job(&format!("{name}.json"))
    };
    let [default, buffered, one_flush] = thread::scope(|scope| {
        let runs = [
            scope.spawn(|| run("default", "", SIXTY_PERCENT)),
            scope.spawn(|| run("buffered", "PYTHONUNBUFFERED=", SIXTY_PERCENT)),
            scope.spawn(|| run("one_flush", "PYTHONUNBUFFERED=", "--last 60")),
        ];
        runs.map(|run| run.join().unwrap())
    });
    for (name, job, tolerance) in [("default", &default, 0.02), ("buffered", &buffered, 0.05)] {
        assert!((20.0..30.0).contains(&number(job, "trainingTime")), "{job}");
        assert_near(job, "goodput", node.step_secs(name) / number(job, "trainingTime"), tolerance);
    }
    assert!(!has_caveat(&default, "output is buffered"), "{default}");
    assert_eq!(buffered["confidence"], "estimated");
    assert_blames_buffering(&buffered);
    assert_eq!((&one_flush["goodput"], &one_flush["currentStep"]), (&Value::Null, &60.into()));
    assert_blames_buffering(&one_flush);
}

#[test]
fn under_run_the_silent_start_of_a_restart_is_resume() {
    let node = Node::new();
    let attempts = "$TRAIN --total 300 --last 150 --then die; sleep 2; \
                    $TRAIN --total 300 --first 101 --last 300 --startup 5";
    let line = format!("$GOODPUT run --json report.json sh -c '{attempts}'");
    assert!(node.launch(&line).succeeds());
    let job = node.reported_job("report.json");
    assert_eq!((&job["attemptCount"], &job["status"]), (&2.into(), &"Succeeded".into()));
    assert!(number(&job, "resumeTime") > 4.5, "{job}");
    assert!(number(&job, "rescheduleTime") < 3.5, "{job}");
}

#[test]
fn the_agent_times_a_print_loop_from_its_start_to_its_exit() {
    let node = Node::new();
    let agent = node.agent();
    let follow = |name: &str, program: &str, flags: &str| {
        let line = format!("exec {program} {flags} --truth {name} > logs/{name}.log");
        let truth = node.true_goodput(name, &line);
        (wait_for_status(&agent, name, "Succeeded"), truth)
    };
    let [unbuffered, buffered, (one_flush, _)] = thread::scope(|scope| {
        let runs = [
            scope.spawn(|| follow("unbuffered", "$TRAIN", &format!("{SIXTY_PERCENT} --total 600"))),
            scope.spawn(|| follow("buffered", "$BUFFERED", SIXTY_PERCENT)),
            scope.spawn(|| follow("one_flush", "$BUFFERED", "--last 60 --startup 8")),
        ];
        runs.map(|run| run.join().unwrap())
    });
    assert_near(&unbuffered.0, "goodput", unbuffered.1, 0.02);
    assert_eq!(unbuffered.0["confidence"], "measured", "{}", unbuffered.0);
    assert_near(&buffered.0, "goodput", buffered.1, 0.05);
    assert_eq!(buffered.0["confidence"], "estimated");
    assert_blames_buffering(&buffered.0);
    assert_eq!(one_flush["goodput"], Value::Null);
    assert_blames_buffering(&one_flush);
}

#[test]
fn no_finished_job_is_stalled_and_each_hung_one_is() {
    let node = Node::new();
    let agent = node.agent();
    // `FLAGS` and `LOG` are filled in for the job that exits, and for the one that hangs.
    let launcher = format!("{LAUNCHER} \"$TRAIN FLAGS\" > LOG");
    let ways = [
        ("redirect", "$TRAIN FLAGS > LOG"),
        ("tee", "$TRAIN FLAGS 2>&1 | tee LOG"),
        ("nohup", "nohup $TRAIN FLAGS > LOG 2>&1 & wait"),
        ("buffered", "$BUFFERED FLAGS > LOG"),
        ("loaders", "$TRAIN FLAGS --loaders > LOG"),
        ("launcher", &launcher),
        ("lasting_shell", "exec > LOG; $TRAIN FLAGS; sleep 600; echo done"),
        ("then_upload", "exec > LOG; $TRAIN FLAGS; exec python3 -c 'import time; time.sleep(600)'"),
        ("helper", "exec > LOG; python3 -c 'import time; time.sleep(600)' & $TRAIN FLAGS; wait"),
        ("own_helper", "exec > LOG; python3 -c 'import time; time.sleep(600)' & exec $TRAIN FLAGS"),
        ("reader", "touch LOG; tail -f LOG & $TRAIN FLAGS >> LOG; wait"),
    ];
    let launch = |name: String, line: &str, then: &str| {
        let line = line.replace("FLAGS", &format!("--last 400 --then {then}"));
        node.launch(&line.replace("LOG", &format!("logs/{name}.log")))
    };
    let _finished = ways.map(|(name, line)| launch(name.to_owned(), line, "exit"));
    let _hung = ways.map(|(name, line)| launch(format!("hung_{name}"), line, "hang"));
    let _unseen = node.launch("$TRAIN --append-to logs/reopened.log --last 400 --then hang");

    let finished = ways.map(|(name, _)| wait_for_status(&agent, name, "Succeeded"));
    for name in ways.iter().map(|(name, _)| format!("hung_{name}")).chain(["reopened".into()]) {
        let job = wait_for_status(&agent, &name, "Stalled");
        assert_eq!(
            (&job["alerts"][0], &job["attemptCount"]),
            (&"stalled".into(), &1.into()),
            "{job}"
        );
    }
    for earlier in finished {
        let job = wait_for_status(&agent, earlier["name"].as_str().unwrap(), "Succeeded");
        assert_eq!((&job["alerts"], &job["attemptCount"]), (&Value::Array(Vec::new()), &1.into()));
        assert!((9.5..20.0).contains(&number(&job, "trainingTime")), "{job}");
        assert!(number(&job, "startupTime") > 1.0, "{job}");
    }
}

#[test]
fn a_new_writer_is_a_new_attempt_and_steps_that_are_left_are_an_interruption() {
    let node = Node::new();
    let agent = node.agent();
    let first = "$TRAIN --total 600 --last 300 --then die";
    let second = "$TRAIN --total 600 --first 301 --last 600 --startup 5";
    let ways = [
        ("retry_loop", format!("exec > logs/retry_loop.log; {first}; {second}; sleep 600")),
        (
            "appended",
            format!("{first} > logs/appended.log; sleep 2; {second} >> logs/appended.log"),
        ),
        ("emptied", format!("{first} > logs/emptied.log; sleep 2; {second} > logs/emptied.log")),
        ("launcher", format!("{LAUNCHER} \"{first}\" \"{second}\" > logs/launcher.log")),
    ];
    let _launches = ways.each_ref().map(|(_, line)| node.launch(line));
    let _killed = node.launch(&format!("{first} > logs/killed.log"));

    let killed = wait_for_status(&agent, "killed", "PendingRestart");
    for (name, _) in &ways {
        let job = wait_for_status(&agent, name, "Succeeded");
        assert_eq!(
            (&job["attemptCount"], &job["interruptionCount"]),
            (&2.into(), &1.into()),
            "{job}"
        );
        assert!(number(&job, "resumeTime") > 4.0, "{job}");
        assert_near(&job, "productiveTime", 12.0, 1.5);
    }
    let later = wait_for_status(&agent, "killed", "PendingRestart");
    assert_eq!(
        (&later["trainingTime"], &later["interruptionCount"]),
        (&killed["trainingTime"], &1.into())
    );
}

#[test]
fn a_second_run_into_the_same_log_is_another_job() {
    let node = Node::new();
    let agent = node.agent();
    let run = "$TRAIN --total 200 --startup 6 >> logs/twice.log";
    assert!(node.launch(&format!("{run}; sleep 2; {run}")).succeeds());
    let jobs = wait_for("both ends", || {
        Some(agent.jobs()).filter(|jobs| jobs.iter().all(|job| job["status"] == "Succeeded"))
    });
    assert_eq!(jobs.len(), 2, "{jobs:?}");
    for job in jobs {
        assert!(job["currentStep"] == 200 && number(&job, "startupTime") > 5.0, "{job}");
    }
}

#[test]
fn a_program_that_takes_the_place_of_its_shell_starts_when_it_does() {
    let node = Node::new();
    let agent = node.agent();
    let run = "$TRAIN --startup 6";
    let _launches = [("at_once", "true"), ("later", "sleep 7")].map(|(name, wait)| {
        node.launch(&format!("exec > logs/{name}.log; {run}; {wait}; exec {run}"))
    });
    let script = "$TRAIN --total 300 --last 150 --then die; \
                  exec $TRAIN --total 300 --first 151 --last 300 --startup 5";
    assert!(node.launch(&format!("$GOODPUT run --json run.json sh -c '{script}'")).succeeds());
    let job = node.reported_job("run.json");
    assert!(job["attemptCount"] == 2 && number(&job, "resumeTime") > 3.0, "{job}");

    let jobs = wait_for("four ends", || {
        let is_over = |job: &Value| job["status"] == "Succeeded";
        Some(agent.jobs()).filter(|jobs| jobs.len() == 4 && jobs.iter().all(is_over))
    });
    for job in jobs {
        assert!((4.0..11.0).contains(&number(&job, "startupTime")), "{job}");
    }
}

#[test]
fn a_silent_job_may_end_while_the_agent_is_down_or_before_it_starts() {
    let node = Node::new();
    let mut agent = node.agent();
    let mut launch = node.launch(&format!("exec python3 {EVENT_TRAINER} reopen > logs/silent.log"));
    wait_until(&agent, "silent", |job| job["currentStep"] == 20);
    assert!(agent.process.terminate().success());
    thread::sleep(Duration::from_secs(3));
    fs::write(node.path("go-on"), "").unwrap();
    assert!(launch.succeeds());

    // Only the name of this file, which is ten minutes old, tells its writer.
    let opened_at = jiff::Timestamp::now().as_second() as f64 - 600.0;
    let mut writer = EventWriter::open(opened_at);
    (1..=30).for_each(|step| _ = writer.scalar(opened_at + step as f64, step, "loss", 0.5));
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let name = file_name(opened_at, host.trim(), launch.shell.id());
    fs::create_dir(node.path("logs/old")).unwrap();
    fs::write(node.path("logs/old").join(name), writer.bytes).unwrap();

    let agent = node.agent();
    // Inside a container, a process that is not listed may still exist.
    if fs::read_to_string("/proc/2/comm").is_ok_and(|command| command == "kthreadd\n") {
        wait_until(&agent, "old", |job| {
            assert_ne!(job["status"], "Stalled");
            job["status"] == "Succeeded"
        });
    }
    assert_eq!(wait_for_status(&agent, "silent", "Succeeded")["currentStep"], 30);
}

#[test]
fn a_trainer_whose_losses_are_buffered_is_followed_by_its_bar() {
    let node = Node::new();
    let agent = node.agent();
    let line = "exec $BUFFERED --trainer --startup 5 --last 750 --truth truth > logs/sft.log 2>&1";
    let truth = thread::scope(|scope| {
        let run = scope.spawn(|| node.true_goodput("truth", line));
        let running = wait_for_status(&agent, "sft", "Training");
        assert!(running["loss"].is_null() && has_caveat(&running, "progress bar"), "{running}");
        run.join().unwrap()
    });
    let job =
        wait_until(&agent, "sft", |job| job["status"] == "Succeeded" && job["loss"].is_number());
    // A bar's clock has whole seconds.
    assert_near(&job, "goodput", truth, 0.05);
    assert_eq!((&job["currentStep"], &job["attemptCount"]), (&750.into(), &1.into()));
}

#[test]
fn jobs_may_end_and_restart_while_the_agent_is_down() {
    let node = Node::new();
    let mut agent = node.agent();
    // Each first process is killed by the test, once the agent is down.
    let names = ["ended", "restarted", "hung"];
    let [ended, restarted, _hung] = names.map(|name| {
        let total = if name == "restarted" { "--total 400" } else { "" };
        node.launch(&format!("exec $TRAIN {total} --then hang > logs/{name}.log"))
    });
    for name in names {
        wait_until(&agent, name, |job| {
            job["currentStep"] == 200 && number(job, "startupTime") > 1.0
        });
    }
    assert!(agent.process.terminate().success());
    drop((ended, restarted));
    let _second = node.launch(
        "exec $TRAIN --total 400 --first 201 --last 400 --startup 10 >> logs/restarted.log",
    );

    let agent = node.agent();
    assert!(number(&wait_for_status(&agent, "ended", "Succeeded"), "startupTime") > 1.0);
    let restarted = wait_for_status(&agent, "restarted", "Succeeded");
    assert!(
        restarted["attemptCount"] == 2 && number(&restarted, "resumeTime") > 9.0,
        "{restarted}"
    );
    assert_eq!(wait_for_status(&agent, "hung", "Stalled")["attemptCount"], 1);
}

#[test]
fn an_event_file_lasts_as_long_as_the_process_that_holds_it_or_that_it_names() {
    for mode in ["hold", "reopen"] {
        let node = Node::new();
        let agent = node.agent();
        let _launch =
            node.launch(&format!("sleep 3; exec python3 {EVENT_TRAINER} {mode} logs/run"));
        let has_started_up = |job: &Value| job["startupTime"].as_f64() > Some(2.9);
        let waiting = wait_for(mode, || agent.jobs().into_iter().find(has_started_up));
        assert_eq!(waiting["status"], "Training", "{waiting}");
        fs::write(node.path("go-on"), "").unwrap();
        let job = agent.wait_for_job("status", "Succeeded");
        assert!(job["stepReports"] == 30 && job["attemptCount"] == 1, "{job}");
    }
}

#[test]
fn where_the_writer_cannot_be_seen_the_log_alone_decides() {
    let node = Node::new();
    fs::create_dir(node.path("proc")).unwrap();
    let agent =
        Agent::start(Agent::command(&node.path("logs")).arg("--proc-root").arg(node.path("proc")));
    let _launch = node.launch("$TRAIN --last 100 > logs/elsewhere.log");
    let job = wait_for_status(&agent, "elsewhere", "Stalled");
    assert!(
        number(&job, "startupTime") < 1.0 && has_caveat(&job, "no end-of-training line"),
        "{job}"
    );
}

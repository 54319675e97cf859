//! How the agent and `goodput run` find and follow TensorBoard's event files. The tests of Slurm
//! jobs and of pods are with the other tests on those clusters.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::hanging_mount_script;
use crate::common::event_writer::{EventWriter, file_name};
use crate::common::*;

/// Takes 20 steps, waits for the file `go-on`, and takes 10 more. See the file for its arguments.
pub const TRAINER: &str = include_str!("../../cluster/event_trainer.py");
const NOBODY: u32 = 65534;
const DAY_SECS: f64 = 86_400.0;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Returns an event file with one step in each second after `opened_at`.
fn steps(opened_at: f64, steps: std::ops::RangeInclusive<i64>) -> Vec<u8> {
    let mut writer = EventWriter::open(opened_at);
    writer.train(opened_at, steps, 1.0);
    writer.bytes
}

/// Waits until the agent lists exactly one job, which has all fields of `want`.
#[track_caller]
fn wait_for_only_job(agent: &Agent, want: Value) -> Value {
    let mut last = Vec::new();
    let fields = want.as_object().unwrap();
    let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_for(&want.to_string(), || {
            last = agent.jobs();
            let [job] = &last[..] else { return None };
            fields.iter().all(|(field, value)| job[field] == *value).then(|| job.clone())
        })
    }));
    waited.unwrap_or_else(|_| panic!("the jobs are {}", json!(last)))
}

/// A job's working directory, which holds `trainer.py`, and its directory of logs.
struct Job(tempfile::TempDir);

impl Job {
    fn new() -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(job.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(job.path("trainer.py"), TRAINER).unwrap();
        fs::create_dir(job.path("logs")).unwrap();
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns a command that prints one line to `log`, and then runs the shell code `script`.
    fn command(&self, log: &Path, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("echo starting; {script}")]).current_dir(self.0.path());
        command.env("PATH", "/usr/bin:/bin:/usr/local/bin").stdout(File::create(log).unwrap());
        command
    }

    fn start(&self, script: &str) -> Process {
        Process::start(&mut self.command(&self.path("logs/wide.log"), script))
    }

    fn go_on(&self) {
        append(&self.path("go-on"), "");
    }
}

#[test]
fn under_logs_each_record_is_read_once_wherever_the_agent_is_killed() {
    fastrand::seed(16);
    let opened_at = now() - 400.0;
    let mut writer = EventWriter::open(opened_at);
    for hundred in 0..4 {
        let at = writer.train(
            opened_at + 100.0 * hundred as f64,
            (1..=100).map(|step| 100 * hundred + step),
            1.0,
        );
        // A log's follower would skip these NULs as a hole.
        writer.tensor(at, 100 * hundred + 100, "weights", 1, &[0; 6000]);
    }
    let name = file_name(opened_at, "gpu-7", 4242);
    for given in ["", "*/events.out.*", &format!("wide/{name}")] {
        let [logs, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
        let file = logs.path().join("wide").join(&name);
        let mut rest = &writer.bytes[..];
        let agent = loop {
            let (piece, after) = rest.split_at(fastrand::usize(1..30_000).min(rest.len()));
            append(&file, piece);
            // Nothing waits for NULs in a file that has been at rest.
            let at_rest = SystemTime::now() - Duration::from_secs(100);
            File::open(&file).unwrap().set_modified(at_rest).unwrap();
            rest = after;
            let mut agent =
                Agent::start(&mut Agent::with_state(&logs.path().join(given), state.path()));
            if rest.is_empty() {
                break agent;
            } else if fastrand::bool() {
                assert!(agent.process.terminate().success());
            }
        };
        let job = agent.jobs().remove(0);
        let reported = report(&file).remove(0);
        for field in ["name", "stepReports", "usualStepTime", "loss", "attemptCount"] {
            assert_eq!(job[field], reported[field], "{field} with --logs {given}");
        }
        assert!(job["stepReports"] == 400 && !has_caveat(&job, "gap"), "{job}");
    }
}

#[test]
fn a_run_that_ended_long_ago_is_read_only_as_an_earlier_attempt() {
    let logs = tempfile::tempdir().unwrap();
    let write = |run: &str, opened_at: f64, written_at: f64, bytes: &[u8]| {
        let path = logs.path().join(run).join(file_name(opened_at, "gpu-7", 1));
        append(&path, bytes);
        let modified = UNIX_EPOCH + Duration::from_secs_f64(written_at);
        File::open(path).unwrap().set_modified(modified).unwrap();
    };
    let long_ago = now() - 40.0 * DAY_SECS;
    write("old", long_ago, long_ago + 50.0, &steps(long_ago, 1..=50));
    write("long", long_ago, long_ago + 50.0, &steps(long_ago, 1..=50));
    let mut resumed = EventWriter::open(long_ago + 100.0);
    resumed.train(long_ago + 100.0, 41..=4040, DAY_SECS / 100.0 - 0.03);
    write("long", long_ago + 100.0, now(), &resumed.bytes);
    let agent = Agent::start(&mut Agent::command(logs.path()));
    wait_for_only_job(&agent, json!({"name": "long", "attemptCount": 2, "stepReports": 4050}));
    agent.process.wait_for_stderr("1 event file(s) are not read");
}

#[test]
fn the_wait_for_a_flush_is_no_stall_and_a_longer_silence_is_one() {
    for (silent_secs, status) in [(70.0, "Training"), (1000.0, "Stalled")] {
        let logs = tempfile::tempdir().unwrap();
        let opened_at = now() - silent_secs - 50.0;
        append(&logs.path().join(file_name(opened_at, "gpu-7", 1)), steps(opened_at, 1..=50));
        let agent = Agent::start(&mut Agent::command(logs.path()));
        assert_eq!(agent.jobs()[0]["status"], status, "after {silent_secs} s");
    }
}

#[test]
fn a_logs_job_gets_the_event_file_of_its_process_across_a_kill_of_the_agent() {
    // The last directory is neither an argument nor below the working directory.
    let elsewhere = tempfile::tempdir().unwrap();
    let hidden = format!("import trainer; trainer.train('hold', '{}')", elsewhere.path().display());
    for script in ["python3 trainer.py reopen".to_owned(), format!("python3 -Bc \"{hidden}\"")] {
        let job = Job::new();
        let start = || Agent::start(&mut Agent::with_state(&job.path("logs"), &job.path("state")));
        let agent = start();
        let _trainer = job.start(&format!("exec {script}"));
        wait_for_only_job(&agent, json!({"name": "wide", "currentStep": 20}));
        drop(agent);
        let agent = start();
        wait_for_only_job(&agent, json!({"stepReports": 20}));
        job.go_on();
        let want =
            json!({"name": "wide", "status": "Succeeded", "stepReports": 30, "attemptCount": 1});
        wait_for_only_job(&agent, want);
    }
}

#[test]
fn a_jobs_event_file_that_is_also_under_logs_is_counted_once() {
    let job = Job::new();
    let _trainer = job.start("exec python3 trainer.py reopen logs/elsewhere/tb");
    let agent = Agent::start(&mut Agent::command(&job.path("logs")));
    wait_for_only_job(&agent, json!({"name": "wide", "stepReports": 20}));
    job.go_on();
    wait_for_only_job(&agent, json!({"name": "wide", "status": "Succeeded", "stepReports": 30}));
}

#[test]
fn a_launchers_log_gets_the_event_file_of_a_child_unless_that_has_a_log_of_its_own() {
    let job = Job::new();
    let children = "python3 trainer.py reopen runs/own >logs/own.log 2>&1 &
        python3 trainer.py reopen runs/muted >/dev/null 2>&1; wait";
    let _launcher = job.start(children);
    let agent = Agent::start(&mut Agent::command(&job.path("logs")));
    for name in ["own", "wide"] {
        agent.wait_for_job("name", name);
    }
    job.go_on();
    wait_for("two finished jobs", || {
        let is_complete = |job: &Value| job["status"] == "Succeeded" && job["stepReports"] == 30;
        agent.jobs().iter().map(is_complete).eq([true, true]).then_some(())
    });
}

/// Returns each job's name and count of steps, sorted.
fn step_counts(jobs: &[Value]) -> Vec<String> {
    let describe =
        |job: &Value| format!("{}:{}", job["name"].as_str().unwrap(), job["stepReports"]);
    let mut counts: Vec<String> = jobs.iter().map(describe).collect();
    counts.sort();
    counts
}

/// Two muted runs beside one that has the launcher's output, and a second rank of that one.
const PACKED_RUNS: &str = "python3 trainer.py reopen runs/deep >/dev/null &
    python3 trainer.py hold runs/tall >/dev/null &
    RANK=1 python3 trainer.py reopen runs/gpu1 &
    RANK=0 python3 trainer.py reopen runs/gpu0; wait";

#[test]
fn each_run_that_a_launcher_trains_beside_another_is_a_job_unless_it_is_a_rank() {
    let job = Job::new();
    let start = || Agent::start(&mut Agent::with_state(&job.path("logs"), &job.path("state")));
    let wait_for_steps = |agent: &Agent, steps: u32| {
        let want = ["deep", "tall", "wide"].map(|name| format!("{name}:{steps}"));
        wait_for(&format!("{want:?}"), || (step_counts(&agent.jobs()) == want).then_some(()));
    };
    let mut agent = start();
    let _launcher = job.start(PACKED_RUNS);
    wait_for_steps(&agent, 20);
    assert!(agent.process.terminate().success());
    let agent = start();
    job.go_on();
    wait_for_steps(&agent, 30);
    let jobs = agent.jobs();
    assert!(jobs.iter().all(|job| job["namespace"] == jobs[0]["namespace"]), "{jobs:?}");
}

#[test]
fn the_writers_of_one_process_are_one_job() {
    let job = Job::new();
    let agent = Agent::start(&mut Agent::command(&job.path("logs")));
    let _trainer = job.start(
        "exec python3 -Bc 'import threading, trainer
for name in \"gd\": threading.Thread(target=trainer.train, args=(\"hold\", name)).start()'",
    );
    wait_for_only_job(&agent, json!({"name": "wide", "stepReports": 20}));
    job.go_on();
    wait_for_only_job(&agent, json!({"name": "wide", "stepReports": 30}));
}

#[test]
fn run_reports_each_run_that_its_command_trains_beside_another() {
    let job = Job::new();
    job.go_on();
    let mut command = goodput();
    command.env("PATH", std::env::var_os("PATH").unwrap()).current_dir(job.0.path());
    command.args(["run", "--json", "report.json", "--", "sh", "-c", PACKED_RUNS]);
    assert!(command.output().unwrap().status.success());
    let report: Value =
        serde_json::from_slice(&fs::read(job.path("report.json")).unwrap()).unwrap();
    let counts = step_counts(report["jobs"].as_array().unwrap());
    assert!(counts.len() == 3 && counts.iter().all(|job| job.ends_with(":30")), "{counts:?}");
}

#[test]
fn a_run_is_read_on_after_its_directory_has_been_renamed() {
    let [logs, state] = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let opened_at = now() - 100.0;
    let file = |run: &str| logs.path().join(run).join(file_name(opened_at, "gpu-7", 1));
    let grow = |run: &str, last: i64| {
        let written = fs::read(file(run)).map_or(0, |bytes| bytes.len());
        append(&file(run), &steps(opened_at, 1..=last)[written..]);
    };
    let rename = |from, to| fs::rename(logs.path().join(from), logs.path().join(to)).unwrap();
    let start = || Agent::start(&mut Agent::with_state(logs.path(), state.path()));
    grow("wide", 30);
    let mut agent = start();
    let id = wait_for_only_job(&agent, json!({"stepReports": 30}))["id"].clone();
    rename("wide", "wider");
    grow("wider", 60);
    wait_for_only_job(&agent, json!({"id": id, "stepReports": 60}));

    assert!(agent.process.terminate().success());
    rename("wider", "widest");
    grow("widest", 90);
    let job = wait_for_only_job(&start(), json!({"id": id, "name": "wide", "stepReports": 90}));
    assert!(!has_caveat(&job, "gap"), "{job}");
}

#[test]
fn run_reports_on_a_command_that_writes_only_an_event_file() {
    for mode in ["reopen", "hold"] {
        let job = Job::new();
        job.go_on();
        // A file of an earlier run in the same directory is not the command's.
        append(
            &job.path("runs/a").join(file_name(now() - 90.0, "gpu-7", 1)),
            steps(now() - 90.0, 1..=50),
        );
        let mut command = goodput();
        command.env("PATH", std::env::var_os("PATH").unwrap()).current_dir(job.0.path());
        command.args(["run", "--json", "report.json", "--", "sh", "-c"]);
        let output = command.arg(format!("sleep 1; python3 trainer.py {mode}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: Value =
            serde_json::from_slice(&fs::read(job.path("report.json")).unwrap()).unwrap();
        let job = &report["jobs"][0];
        assert_eq!(
            (&job["status"], &job["stepReports"]),
            (&json!("Succeeded"), &json!(30)),
            "{report}"
        );
        assert!(job["startupTime"].as_f64() >= Some(0.9), "{job}");
        assert!(job["productiveTime"].as_f64() >= Some(2.8) && job["goodput"].is_f64(), "{job}");
    }
}

#[test]
fn doctor_counts_event_files_apart_from_logs() {
    let logs = tempfile::tempdir().unwrap();
    append(&logs.path().join("a.log"), "starting\n");
    append(&logs.path().join(file_name(now(), "gpu-7", 1)), steps(now(), 1..=2));
    doctor::diagnose(&Agent::command(logs.path()))
        .has("logs", "ok", "read 1 log and 1 event file in")
        .has("event files", "ok", "processes");
}

#[test]
#[ignore = "needs root"]
fn a_users_job_gets_only_event_files_that_are_the_users_own_and_readable() {
    let job = Job::new();
    let mut command = job.command(&job.path("logs/wide.log"), "exec python3 trainer.py reopen");
    let _trainer = Process::start(command.uid(NOBODY).gid(NOBODY));
    // The command holds the log open, which would make this test one of its writers.
    drop(command);
    let own = wait_for("the event file", || fs::read_dir(job.path("runs/a")).ok()?.next()?.ok());
    // Each of these has the name of the process's own file, and steps that would show.
    let place = |directory: &str| {
        let path = job.path(directory).join(own.file_name());
        append(&path, steps(now() - 1.0, 1000..=1100));
        path
    };
    place("of-root");
    chown(place("closed/tb"), Some(NOBODY), None).unwrap();
    fs::set_permissions(job.path("closed"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink(job.path("closed/tb"), job.path("linked-directory")).unwrap();
    fs::create_dir(job.path("linked-file")).unwrap();
    symlink(
        job.path("closed/tb").join(own.file_name()),
        job.path("linked-file").join(own.file_name()),
    )
    .unwrap();

    let agent = Agent::start(&mut Agent::command(&job.path("logs")));
    wait_for_only_job(&agent, json!({"highestStep": 20}));
    job.go_on();
    wait_for_only_job(&agent, json!({"status": "Succeeded", "stepReports": 30, "highestStep": 30}));
    assert_eq!(agent.process.stderr().matches("found an event file").count(), 1);
}

#[test]
#[ignore = "needs root"]
fn the_last_records_of_a_container_are_read_although_its_files_vanish_with_it() {
    let job = Job::new();
    fs::create_dir(job.path("runs")).unwrap();
    let agent = Agent::start(&mut Agent::command(&job.path("logs")));
    let inside = "mount -t tmpfs none runs && exec python3 trainer.py reopen";
    let _trainer = job.start(&format!("exec unshare --mount --pid --kill-child sh -c '{inside}'"));
    wait_for_only_job(&agent, json!({"currentStep": 20}));
    job.go_on();
    let found = wait_for_only_job(&agent, json!({"status": "Succeeded", "stepReports": 30}));
    assert!(!has_caveat(&found, "gap"), "{found}");
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_hung_mount_of_one_job_holds_up_no_other_jobs_event_files() {
    let [hung, healthy] = [Job::new(), Job::new()];
    let agent = Agent::start(&mut Agent::command(&healthy.path("logs")));
    fs::create_dir(hung.path("data")).unwrap();
    let setup = hanging_mount_script(&hung.path("data"));
    fs::write(
        hung.path("job.sh"),
        format!("{setup}; exec python3 -Ic 'import time; time.sleep(600)' data"),
    )
    .unwrap();
    let script = "exec unshare --mount sh -e job.sh";
    let _sleeper = Process::start(&mut hung.command(&healthy.path("logs/hung.log"), script));
    wait_for("a thread that hangs", || {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.process.id())).unwrap().flatten();
        let mut states =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.any(|state| state.contains("(job-events) D")).then_some(())
    });
    let _trainer = healthy.start("exec python3 trainer.py reopen");
    wait_for_only_job(&agent, json!({"name": "wide", "currentStep": 20}));
    assert_eq!(agent.get("/readyz").0, 200);
    healthy.go_on();
}

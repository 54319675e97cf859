//! `--slurm`, on a real Slurm cluster. Each test submits a script that prints a training log, and
//! waits for the agent to show the job. The tests share the cluster, so each uses job names that no
//! other test does. `steps` has the tests of `srun`'s own output. Run them with:
//!
//!     tests/slurm/with-cluster cargo test --test it -- --ignored slurm::

mod steps;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;

/// A batch script that resumes from its last checkpoint, trains up to step `$1`, and then runs
/// `$2`.
const TRAIN_SCRIPT: &str = r#"#!/bin/bash
saved=saved-$SLURM_JOB_NAME-$SLURM_ARRAY_TASK_ID
step=$(cat "$saved" 2>/dev/null || echo 0)
sleep 1
echo "using world size: 1"
sleep 0.5
if ((step)); then echo "successfully loaded checkpoint from /c at iteration $step"; fi
echo "[before the start of training step]"
last=$(($1))
while ((step < last)); do
  sleep 0.5
  ((++step))
  echo " iteration $step/ 100 | elapsed time per iteration (ms): 500.0 | lm loss: 2.0E+00 |"
  if ((step % 4 == 0)); then
    echo "$step" >"$saved"
    echo "successfully saved checkpoint from iteration $step to /c"
  fi
done
eval "$2"
"#;

/// Later releases of Slurm refuse the name `nobody`, but take its number.
const AS_NOBODY: &str = "--uid=65534";

/// A test's working directory on the cluster.
struct Cluster(tempfile::TempDir);

impl Cluster {
    fn new() -> Self {
        let cluster = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(cluster.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        append(&cluster.path("train.sh"), TRAIN_SCRIPT);
        cluster
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn agent_command(&self) -> Command {
        let mut command = Agent::without_input();
        command
            .env("SLURM_CONF", std::env::var_os("SLURM_CONF").expect("run it under with-cluster"));
        command.args(["--slurm", "--state-dir"]).arg(self.path("state"));
        command
    }

    fn agent(&self) -> Agent {
        Agent::start(&mut self.agent_command())
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output =
            Command::new(program).args(arguments).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Submits `TRAIN_SCRIPT` as the user `nobody`, and returns the Slurm job ID.
    fn submit(&self, name: &str, options: &[&str], last_step: &str, final_command: &str) -> String {
        let fixed = ["--parsable", AS_NOBODY, "--gid=nogroup", "--job-name", name];
        self.run("sbatch", &[&fixed, options, &["train.sh", last_step, final_command]].concat())
    }

    /// Submits the shell code `script` as the user `nobody`, and returns the Slurm job ID.
    fn submit_script(&self, name: &str, options: &[&str], script: &str) -> String {
        let file = format!("{name}.sh");
        append(&self.path(&file), format!("#!/bin/bash\n{script}\n"));
        let fixed = ["--parsable", AS_NOBODY, "--gid=nogroup", "--job-name", name];
        self.run("sbatch", &[&fixed, options, &[&file]].concat())
    }

    fn wait_until_ended(&self, id: &str) {
        wait_for("the end", || {
            self.run("squeue", &["--noheader", "--jobs", id]).is_empty().then_some(())
        });
    }
}

/// Waits until the job `id` has all the fields in `want`, and returns it. The agent also lists the
/// jobs of other tests.
#[track_caller]
fn wait_for_fields(agent: &Agent, id: &str, want: Value) -> Value {
    let has_all_fields =
        |job: &Value| want.as_object().unwrap().iter().all(|(field, value)| job[field] == *value);
    let mut last = None;
    let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_for(&want.to_string(), || {
            last = agent.jobs().into_iter().find(|job| job["id"] == id);
            last.clone().filter(has_all_fields)
        })
    }));
    waited.unwrap_or_else(|_| panic!("job {id} is {}", json!(last)))
}

#[test]
#[ignore = "needs Slurm"]
fn a_jobs_paths_name_user_account_gpus_and_end_come_from_slurm() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let options =
        ["--account=physics", "--gres=gpu:2", "--output=%x-%5j-%u-%N.txt", "--error=%A.%a.e"];
    let id = cluster.submit("a b|UserId=root", &options, "6", "echo 'ValueError: no' >&2; exit 1");
    let want = json!({"name": "a b|UserId=root", "namespace": "nobody", "account": "physics", "gpus": 2, "gpuSource": "scheduler", "status": "Failed", "stepReports": 6, "timeBasis": "reading"});
    let job = wait_for_fields(&agent, &id, want);
    assert_eq!(job["interruptions"][0]["evidence"], "ValueError: no");
    let evidence_for = |uid| {
        let job = as_user(uid, || agent.jobs()).into_iter().find(|job| job["id"] == id);
        job.unwrap()["interruptions"][0]["evidence"].clone()
    };
    let owner = 65534;
    let other_user = 1234;
    assert_eq!([owner, other_user].map(evidence_for), [json!("ValueError: no"), Value::Null]);

    let id = cluster.submit("quiet", &[], "6", "exit 0");
    wait_for_fields(
        &agent,
        &id,
        json!({"status": "Succeeded", "interruptionCount": 0, "lostWorkTime": 0.0}),
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_will_reach_its_time_limit_with_no_checkpoint_has_an_alert() {
    let cluster = Cluster::new();
    let mut agent = cluster.agent();
    // 5,000 steps take over 40 minutes. The job saves once a file with its name exists.
    let script = r#"
        echo "  save_interval ................................... 4000"
        echo "[before the start of training step]"
        for step in {1..600}; do
          sleep 0.5
          echo " iteration $step/ 5000 | elapsed time per iteration (ms): 500.0 | lm loss: 2.0E+00 |"
          if rm "$SLURM_JOB_NAME" 2>/dev/null; then
            echo "successfully saved checkpoint from iteration $step to /c"
          fi
        done"#;
    let signalled = format!("#SBATCH --signal=B:USR1@60\n{script}");
    let saving = cluster.submit_script("saves-late", &["--time=10"], script);
    let extended = cluster.submit_script("extended", &["--time=10"], script);
    let quiet = [
        cluster.submit_script("signalled", &["--time=10"], &signalled),
        cluster.submit_script("unlimited", &[], script),
    ];
    let has_alert = |agent: &Agent, id: &str, want: bool| {
        wait_for(&format!("the alert of job {id} to be {want}"), || {
            let job = agent.jobs().into_iter().find(|job| job["id"] == id)?;
            let is_raised = job["alerts"].as_array()?.contains(&json!("no_checkpoint"));
            let is_paced = job["currentStep"].as_u64() > Some(8) && job["status"] == "Training";
            (is_paced && is_raised == want).then_some(())
        });
    };
    [&saving, &extended].iter().for_each(|id| has_alert(&agent, id, true));
    quiet.iter().for_each(|id| has_alert(&agent, id, false));

    append(&cluster.path("saves-late"), "");
    has_alert(&agent, &saving, false);

    // A running agent would ask for the limit again only after five minutes.
    cluster.run("scontrol", &["update", &format!("JobId={extended}"), "TimeLimit=600"]);
    assert!(agent.process.terminate().success());
    has_alert(&cluster.agent(), &extended, false);
    cluster.run("scancel", &[&saving, &extended, &quiet[0], &quiet[1]]);
}

#[test]
#[ignore = "needs Slurm"]
fn each_task_of_an_array_is_a_job() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let array = cluster.submit("sweep", &["--array=1-3%2"], "2 + SLURM_ARRAY_TASK_ID", "");
    for task in 1..=3 {
        wait_for_fields(
            &agent,
            &format!("{array}_{task}"),
            json!({"status": "Succeeded", "stepReports": 2 + task}),
        );
    }
}

/// `mode` is the value of `--open-mode`, and may be followed by other options.
fn assert_requeue_starts_an_attempt(mode: &str, agent_is_stopped: bool) {
    let cluster = Cluster::new();
    let name = format!("{mode}-{agent_is_stopped}").replace([' ', '%'], "");
    let mut agent = cluster.agent();
    let final_command = "((SLURM_RESTART_COUNT)) || sleep 600";
    let id = cluster.submit(
        &name,
        &format!("--open-mode={mode}").split(' ').collect::<Vec<_>>(),
        "SLURM_RESTART_COUNT ? 12 : 6",
        final_command,
    );
    wait_for_fields(&agent, &id, json!({"currentStep": 6}));
    if agent_is_stopped {
        assert!(agent.process.terminate().success());
    }
    cluster.run("scontrol", &["requeue", &id]);
    if agent_is_stopped {
        cluster.wait_until_ended(&id);
        agent = cluster.agent();
    } else {
        wait_for_fields(&agent, &id, json!({"status": "PendingRestart"}));
    }
    let job = wait_for_fields(
        &agent,
        &id,
        json!({"status": "Succeeded", "attemptCount": 2, "stepReports": 14, "currentStep": 12}),
    );
    let interruption = &job["interruptions"][0];
    assert_eq!([&interruption["lastStep"], &interruption["checkpointStep"]], [6, 4]);
    if !agent_is_stopped {
        assert!(
            interruption["reason"] == "preempted" && interruption["tRe"].as_f64() > Some(2.0),
            "{job}"
        );
    }
    assert_eq!(has_caveat(&job, "has a gap"), agent_is_stopped && mode == "truncate", "{job}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeue_that_truncates_the_log_starts_an_attempt() {
    assert_requeue_starts_an_attempt("truncate", false);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeue_that_appends_to_the_log_starts_an_attempt() {
    assert_requeue_starts_an_attempt("append", false);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeue_that_truncates_while_the_agent_is_stopped_starts_an_attempt() {
    assert_requeue_starts_an_attempt("truncate", true);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeue_that_appends_while_the_agent_is_stopped_starts_an_attempt() {
    assert_requeue_starts_an_attempt("append", true);
}

/// Slurm before 25.11 leaves both placeholders in the name.
#[test]
#[ignore = "needs Slurm"]
fn a_requeue_with_a_file_for_each_start_starts_an_attempt() {
    assert_requeue_starts_an_attempt("append --output=%j-%2r-%S.log", false);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeue_with_a_file_for_each_start_while_the_agent_is_stopped_starts_an_attempt() {
    assert_requeue_starts_an_attempt("append --output=%j-%r.log", true);
}

#[test]
#[ignore = "needs Slurm"]
fn a_script_that_is_killed_has_the_signal_in_its_exit_code() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let id = cluster.submit("killed", &[], "6", "kill -KILL $$");
    let job = wait_for_fields(&agent, &id, json!({"status": "Failed", "exitCode": 137}));
    assert_eq!(job["interruptions"][0]["reason"], "killed");
}

#[test]
#[ignore = "needs Slurm"]
fn a_heterogeneous_job_is_one_job_with_the_gpus_of_all_its_components() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let components = ["localhost --gres=gpu:1", "remote --gres=gpu:2"]
        .map(|node| format!("#SBATCH --partition=wide --nodelist={node}\n"))
        .join("#SBATCH hetjob\n");
    append(&cluster.path("mixed.sh"), format!("#!/bin/bash\n{components}bash train.sh 6\n"));
    let id = cluster.run("sbatch", &["--parsable", "--job-name=mixed", "mixed.sh"]);
    let want = json!({"status": "Succeeded", "gpus": 3, "stepReports": 6, "schedulerIds": [id]});
    wait_for_fields(&agent, &id, want.clone());
    // An agent that starts after the job's end finds the same.
    wait_for_fields(&Cluster::new().agent(), &id, want);
}

/// Two agents with different node names run on one node in turn.
#[test]
#[ignore = "needs Slurm"]
fn a_requeue_that_appends_on_another_batch_host_is_the_same_job() {
    let cluster = Cluster::new();
    let agent_on = |node: &str| {
        let mut command = goodput();
        command.env("SLURM_CONF", std::env::var_os("SLURM_CONF").unwrap());
        command.args(["agent", "--slurm", "--listen", "127.0.0.1:0", "--node-name", node]);
        Agent::start(command.arg("--exchange-dir").arg(cluster.path("exchange")))
    };
    let mut first = agent_on("first");
    let final_command = "((SLURM_RESTART_COUNT)) || sleep 600";
    let id = cluster.submit(
        "moved",
        &["--open-mode=append"],
        "SLURM_RESTART_COUNT ? 12 : 6",
        final_command,
    );
    wait_for_fields(&first, &id, json!({"currentStep": 6}));
    cluster.run("scontrol", &["requeuehold", &id]);
    wait_for_fields(&first, &id, json!({"status": "PendingRestart"}));
    wait_for("the requeue", || {
        cluster.run("squeue", &["-hj", &id, "-o%T"]).starts_with("PENDING").then_some(())
    });
    assert!(first.process.terminate().success());
    let second = agent_on("second");
    cluster.run("scontrol", &["release", &id]);
    let want = json!({"status": "Succeeded", "attemptCount": 2, "stepReports": 14, "nodes": ["first", "second"]});
    assert_eq!(wait_for_fields(&second, &id, want)["interruptions"][0]["checkpointStep"], 4);
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeued_job_that_is_cancelled_has_failed() {
    let cluster = Cluster::new();
    let mut agent = cluster.agent();
    let id = cluster.submit("withdrawn", &[], "6", "sleep 600");
    wait_for_fields(&agent, &id, json!({"currentStep": 6}));
    cluster.run("scontrol", &["requeuehold", &id]);
    wait_for("the requeue", || {
        let job = agent.jobs().into_iter().find(|job| job["id"] == id)?;
        (job["rescheduleTime"].as_f64() > Some(3.0)).then_some(())
    });
    assert!(agent.process.terminate().success());
    cluster.run("scancel", &[&id]);
    wait_for_fields(&cluster.agent(), &id, json!({"status": "Failed", "attemptCount": 1}));
}

#[test]
#[ignore = "needs Slurm"]
fn a_chain_of_slurm_jobs_is_one_job_and_a_rerun_from_scratch_is_another() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let options = ["--dependency=singleton", "--output=shared.log", "--open-mode=append"];
    let chain =
        [("6", "scancel $SLURM_JOB_ID; sleep 60"), ("8", ""), ("12", "rm saved-*"), ("3", "")];
    let ids = chain.map(|(last_step, final_command)| {
        cluster.submit("chain", &options, last_step, final_command)
    });
    wait_for_fields(&agent, &ids[3], json!({"status": "Succeeded", "stepReports": 3}));
    let want = json!({"schedulerIds": ids[..3], "status": "Succeeded", "attemptCount": 3, "stepReports": 14, "interruptionCount": 1});
    assert_eq!(wait_for_fields(&agent, &ids[0], want)["interruptions"][0]["reason"], "killed");
}

#[test]
#[ignore = "needs Slurm"]
fn a_comment_joins_slurm_jobs_of_any_name_into_one_job() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let first = cluster.submit("one", &["--comment=goodput.job=tied"], "4", "");
    let after = format!("--dependency=afterany:{first}");
    let second = cluster.submit("two", &["--comment=goodput.job=tied", &after], "4", "");
    wait_for_fields(
        &agent,
        &first,
        json!({"name": "tied", "schedulerIds": [first, second], "status": "Succeeded", "exitCode": 0, "description": "goodput.job=tied"}),
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_ran_while_the_agent_was_stopped_is_read_once() {
    let cluster = Cluster::new();
    let id = cluster.submit("missed", &[], "4", "");
    cluster.wait_until_ended(&id);
    for _ in 0..2 {
        let mut agent = cluster.agent();
        wait_for_fields(
            &agent,
            &id,
            json!({"status": "Succeeded", "stepReports": 4, "attemptCount": 1}),
        );
        assert!(agent.process.terminate().success());
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_file_that_the_owner_may_not_read_is_not_read() {
    let cluster = Cluster::new();
    let secret = cluster.path("secret.log");
    let output = cluster.path("own.log");
    append(&secret, megatron::step(77) + "\n" + &megatron::step(78) + "\n");
    fs::set_permissions(&secret, fs::Permissions::from_mode(0o640)).unwrap();
    let id = cluster.submit("sly", &["--output=own.log"], "0", "sleep 600");
    wait_for("the output", || fs::remove_file(&output).ok());
    symlink(&secret, &output).unwrap();
    let agent = cluster.agent();
    agent.process.wait_for_stderr("secret.log\": Permission denied");
    assert!(agent.jobs().iter().all(|job| job["id"] != id));
    cluster.run("scancel", &[&id]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_prints_nothing_gets_its_steps_from_its_event_file_and_its_end_from_slurm() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    fs::write(cluster.path("trainer.py"), crate::inputs::event_files::TRAINER).unwrap();
    let script = "sleep 2; srun /usr/bin/python3 trainer.py reopen; exit 3";
    let id = cluster.submit_script("silent", &[], script);
    wait_for_fields(
        &agent,
        &id,
        json!({"name": "silent", "status": "Training", "currentStep": 20}),
    );
    append(&cluster.path("go-on"), "");
    let want = json!({"status": "Failed", "exitCode": 3, "stepReports": 30, "attemptCount": 1});
    let job = wait_for_fields(&agent, &id, want);
    assert!(job["startupTime"].as_f64() > Some(2.0), "{job}");
}

#[test]
#[ignore = "needs Slurm"]
fn doctor_checks_the_controller_and_the_capability_to_switch_users() {
    let mut agent = Agent::without_input();
    agent.arg("--slurm");
    let mut confined = Command::new("setpriv");
    confined.arg("--bounding-set=-setuid").arg(agent.get_program()).args(agent.get_args());
    for (mut command, outcome, words) in
        [(agent, "ok", "the controller answers"), (confined, "failed", "CAP_SETUID")]
    {
        command.env("SLURM_CONF", std::env::var_os("SLURM_CONF").unwrap());
        doctor::diagnose(&command).has("Slurm", outcome, words);
    }
}

#[test]
#[cfg(debug_assertions)]
#[ignore = "needs Slurm"]
fn a_job_whose_line_makes_the_parser_panic_still_ends_and_the_next_is_read() {
    let cluster = Cluster::new();
    let profiles = panicking::profiles();
    let mut command = Agent::without_input();
    command.env("SLURM_CONF", std::env::var_os("SLURM_CONF").unwrap());
    let agent = Agent::start(command.args(["--slurm", "--profiles"]).arg(profiles.path()));
    let id = cluster.submit("panics", &[], "3", &format!("echo '{}'", panicking::LINE));
    let job = wait_for_fields(&agent, &id, json!({"status": "Succeeded", "stepReports": 3}));
    assert!(has_caveat(&job, panicking::CAVEAT), "{job}");
    let id = cluster.submit("after-panic", &[], "2", "");
    wait_for_fields(&agent, &id, json!({"status": "Succeeded", "stepReports": 2}));
    assert_eq!(agent.metric_with_label("goodput_agent_drops_total", "parser_panic"), 1.0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_running_job_is_blind_without_the_slurm_flag_and_is_followed_again_with_it() {
    let cluster = Cluster::new();
    let mut agent = cluster.agent();
    let final_command = "until [[ -e go-on ]]; do sleep 0.2; done; echo 'ValueError: no'; exit 1";
    let id = cluster.submit("unfollowed", &[], "3", final_command);
    wait_for_fields(&agent, &id, json!({"stepReports": 3}));
    assert!(agent.process.terminate().success());

    fs::create_dir(cluster.path("no-logs")).unwrap();
    let mut agent =
        Agent::start(&mut Agent::with_state(&cluster.path("no-logs"), &cluster.path("state")));
    wait_for_fields(&agent, &id, json!({"status": "Training", "alerts": ["blind"]}));
    assert!(agent.process.terminate().success());

    append(&cluster.path("go-on"), "");
    let job = wait_for_fields(&cluster.agent(), &id, json!({"status": "Failed", "stepReports": 3}));
    assert_eq!(job["interruptions"][0]["evidence"], "ValueError: no");
}

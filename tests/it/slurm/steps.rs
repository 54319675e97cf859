//! The files that a job's steps write, in the layouts of NeMo-Run and submitit.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{Cluster, wait_for_fields};
use crate::common::*;

/// A step that trains to step 6 and hangs, and to step 12 once its job has been requeued.
const REQUEUED_TRAINING: &str =
    "bash train.sh 'SLURM_RESTART_COUNT ? 12 : 6' '((SLURM_RESTART_COUNT)) || sleep 600'";

/// Requeues the job at step 6, and checks that it has two attempts with each step counted once.
fn assert_requeue_is_counted_once(cluster: &Cluster, agent: &Agent, id: &str) {
    wait_for_fields(agent, id, json!({"currentStep": 6, "attemptCount": 1}));
    cluster.run("scontrol", &["requeue", id]);
    let want = json!({"status": "Succeeded", "attemptCount": 2, "stepReports": 14, "currentStep": 12, "interruptionCount": 1});
    let job = wait_for_fields(agent, id, want);
    let interruption = &job["interruptions"][0];
    assert_eq!([&interruption["lastStep"], &interruption["checkpointStep"]], [6, 4], "{job}");
    assert_eq!(interruption["reason"], "preempted", "{job}");
}

#[test]
#[ignore = "needs Slurm"]
fn the_output_of_a_step_is_read_across_a_requeue_as_nemo_run_lays_it_out() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let script = format!(
        "set -x\nsrun --output log-%j_${{SLURM_RESTART_COUNT:-0}}.out --wait=60 {REQUEUED_TRAINING} &\nwait $!"
    );
    let id =
        cluster.submit_script("nemo", &["--output=sbatch_%j.out", "--open-mode=append"], &script);
    assert_requeue_is_counted_once(&cluster, &agent, &id);
}

/// The script's output is the file of task 0, and the task that prints the steps is on a node whose
/// processes the agent cannot see.
#[test]
#[ignore = "needs Slurm"]
fn the_output_of_each_task_is_read_across_a_requeue_as_submitit_lays_it_out() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let task = format!(
        "echo \"task $SLURM_PROCID is up\"\nif [[ $SLURMD_NODENAME == remote ]]; then {REQUEUED_TRAINING}; fi"
    );
    append(&cluster.path("task.sh"), task);
    let options = [
        "--partition=wide",
        "--nodes=2",
        "--ntasks-per-node=1",
        "--output=%j_0_log.out",
        "--error=%j_0_log.err",
        "--open-mode=append",
    ];
    let script = "srun --unbuffered --output %j_%t_log.out --error %j_%t_log.err bash task.sh";
    let id = cluster.submit_script("submitit", &options, script);
    assert_requeue_is_counted_once(&cluster, &agent, &id);
    assert!(fs::read_to_string(cluster.path(&format!("{id}_1_log.out"))).unwrap().contains("12/"));
}

#[test]
#[ignore = "needs Slurm"]
fn a_retry_loop_around_srun_has_an_attempt_for_each_try_and_none_for_a_later_copy() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let script = "srun -o try.log bash train.sh 6 'echo \"ValueError: no\"; exit 1'
        srun -o try.log --open-mode=append bash train.sh 12
        srun -o upload.log sh -c 'echo uploading; sleep 2'";
    let id = cluster.submit_script("retries", &[], script);
    let want =
        json!({"status": "Succeeded", "attemptCount": 2, "stepReports": 14, "currentStep": 12});
    let job = wait_for_fields(&agent, &id, want);
    assert_eq!(job["interruptions"][0]["evidence"], "ValueError: no", "{job}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_redirected_output_is_read_without_what_it_held_before() {
    let cluster = Cluster::new();
    let agent = cluster.agent();
    let log = cluster.path("train.log");
    append(&log, megatron::step(77) + "\n" + &megatron::step(78) + "\n");
    fs::set_permissions(&log, fs::Permissions::from_mode(0o666)).unwrap();
    let script = "sleep 2.5; bash train.sh 6 >>train.log";
    let id = cluster.submit_script("redirected", &[], script);
    wait_for_fields(
        &agent,
        &id,
        json!({"status": "Succeeded", "attemptCount": 1, "stepReports": 6}),
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_steps_output_is_counted_once_if_it_is_also_under_logs_and_the_agent_is_killed() {
    let cluster = Cluster::new();
    let start = || Agent::start(cluster.agent_command().arg("--logs").arg(cluster.0.path()));
    let agent = start();
    let training = "bash train.sh 6 'until [[ -e go-on ]]; do sleep 0.2; done; echo \"[after training is done]\"'";
    let id = cluster.submit_script("twice", &[], &format!("srun -o also-listed.log {training}"));
    wait_for_fields(&agent, &id, json!({"currentStep": 6}));
    drop(agent);
    let agent = start();
    wait_for_fields(&agent, &id, json!({"stepReports": 6}));
    append(&cluster.path("go-on"), "");
    wait_for_fields(
        &agent,
        &id,
        json!({"status": "Succeeded", "attemptCount": 1, "stepReports": 6}),
    );
    assert!(agent.jobs().iter().all(|job| job["name"] != "also-listed"), "{:?}", agent.jobs());
}

#[test]
#[ignore = "needs Slurm"]
fn a_steps_output_that_is_a_link_to_a_file_that_the_owner_may_not_read_is_not_read() {
    let cluster = Cluster::new();
    let secret = cluster.path("private.log");
    append(&secret, megatron::step(77) + "\n" + &megatron::step(78) + "\n");
    fs::set_permissions(&secret, fs::Permissions::from_mode(0o640)).unwrap();
    let script =
        "srun -n2 -o task-%t.log sh -c 'ln -sf private.log task-$SLURM_PROCID.log; sleep 600'";
    let id = cluster.submit_script("linked", &["--ntasks=2"], script);
    wait_for("the links", || {
        ["task-0.log", "task-1.log"]
            .iter()
            .all(|name| cluster.path(name).is_symlink())
            .then_some(())
    });
    let agent = cluster.agent();
    // The agent takes a file up only once it has text that is newer than the step.
    wait_for("the refusal", || {
        append(&secret, megatron::step(79) + "\n");
        agent.process.stderr().contains("private.log\": Permission denied").then_some(())
    });
    assert!(agent.jobs().iter().all(|job| job["id"] != id));
    cluster.run("scancel", &[&id]);
}

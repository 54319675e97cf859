//! Custom profiles: the `goodput profile` commands, extending built-in profiles, NVIDIA's
//! `LogProfile` manifests, and reloading in a running agent.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::*;

/// A log that no built-in profile understands.
const LOG: &str = "\
2026-03-01T10:00:00Z booting
2026-03-01T10:00:10Z tick 1 cost 3.5
2026-03-01T10:00:20Z tick 2 cost 2.5
2026-03-01T10:00:24Z stored tick 2 in /c/2 after 4000
2026-03-01T10:00:34Z tick 3 cost 1.5
";
/// A profile for the step lines of `LOG`.
const PROFILE: &str =
    "name: mine\nrules:\n- {event: step, match: '^tick (?<step>\\d+)', fields: {loss: cost}}\n";

fn stdout(directory: &Path, arguments: &str) -> String {
    let output = goodput().args(arguments.split(' ')).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn directory_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| append(&directory.path().join(name), text));
    directory
}

fn job(directory: &Path, arguments: &str) -> Value {
    jobs(goodput().args(arguments.split(' ')).current_dir(directory)).remove(0)
}

#[test]
fn profile_test_shows_the_lines_that_each_rule_matched_and_those_that_none_did() {
    let directory = directory_with(&[("own/mine.yaml", PROFILE), ("train.log", LOG)]);
    assert!(
        stdout(directory.path(), "profile check own/mine.yaml")
            .contains("mine is valid, with 1 rule(s)")
    );
    assert!(
        stdout(directory.path(), "profile list --profiles own").contains("profile   own/mine.yaml")
    );
    let output = stdout(directory.path(), "profile test own/mine.yaml train.log");
    for part in [
        "      3  tick 2 cost 2.5\n         mine rule 1 (step) step=2 loss=2.5\n",
        "Lines matched by each rule:\n      3  mine rule 1 (step)\n",
        "no rule matched:\n      1  like line 4: stored tick 2 in /c/2 after 4000\n",
    ] {
        assert!(output.contains(part), "{output}");
    }
}

#[test]
fn a_profile_extends_patches_or_replaces_a_built_in_one() {
    let log = " iteration 1/ 9 | elapsed time per iteration (ms): 10.0 |\nstored tick 1\n";
    let rules = "rules: [{event: save_done, match: 'stored tick (?<step>\\d+)'}]";
    for (head, want) in [
        ("name: ours\nextends: megatron-lm", json!(["ours", 1, 1])),
        ("name: megatron-lm\nextends: megatron-lm", json!(["megatron-lm", 1, 1])),
        ("name: megatron-lm", json!(["megatron-lm", 0, 1])),
        ("name: ours\nfragment: true", json!(["megatron-lm", 1, 1])),
    ] {
        let directory =
            directory_with(&[("own/a.yaml", &format!("{head}\n{rules}")), ("train.log", log)]);
        let job = job(directory.path(), "report train.log --profiles own");
        assert_eq!(
            json!([job["profile"], job["stepReports"], job["checkpointCount"]]),
            want,
            "{head}"
        );
    }
}

#[test]
fn a_log_profile_manifest_loads_unchanged_and_can_match_the_runtimes_timestamp() {
    let manifest = r"
apiVersion: cre.nvidia.com/v1alpha1
kind: LogProfile
metadata: {name: theirs, labels: {team: a}}
spec:
  timestamp: {layout: '2006-01-02T15:04:05Z07:00'}
  workerStrategy: {type: Single}
  patterns:
    applicationStart: {regex: '^\S+ \w+ing$'}
    trainingStep:
      regex: '^(?P<timestamp>\S+) tick (?P<iteration>\d+) cost (?P<loss>[\d.]+)'
      example: 2026-03-01T10:00:10Z tick 1 cost 3.5
    checkpointSave:
      regex: 'stored tick (?P<step>\d+) in (?P<path>\S+) after (?P<saveDuration>\d+)'
      units: {saveDuration: ms}
    bandwidthResult: {regex: busbw}
";
    let directory = directory_with(&[("own/theirs.yaml", manifest), ("train.log", LOG)]);
    for choice in ["--profiles own", "--profile own/theirs.yaml"] {
        let job = job(directory.path(), &format!("report train.log {choice}"));
        let checkpoint = &job["checkpoints"][0];
        assert_eq!(
            json!([
                job["profile"],
                job["currentStep"],
                job["loss"],
                job["checkpointCount"],
                checkpoint["path"],
                checkpoint["saveDuration"]
            ]),
            json!(["theirs", 3, 1.5, 1, "/c/2", 4.0])
        );
    }
}

/// Updates `mine.yaml` as the kubelet updates a mounted ConfigMap: each file is a link through the
/// link `..data`, which is swapped atomically.
fn update_config_map(directory: &Path, version: &str, text: &str) {
    append(&directory.join(version).join("mine.yaml"), text);
    std::os::unix::fs::symlink(version, directory.join("..next")).unwrap();
    fs::rename(directory.join("..next"), directory.join("..data")).unwrap();
    _ = std::os::unix::fs::symlink("..data/mine.yaml", directory.join("mine.yaml"));
}

#[test]
fn the_agent_loads_a_new_profile_and_keeps_it_after_a_broken_edit() {
    let logs = directory_with(&[("train.log", LOG)]);
    let profiles = directory_with(&[]);
    let log = logs.path().join("train.log");
    let agent = Agent::start(Agent::command(logs.path()).arg("--profiles").arg(profiles.path()));
    wait_for("the log to be read", || {
        (agent.metric("goodput_agent_lines_total") == Some(5.0)).then_some(())
    });
    assert!(agent.jobs().is_empty());

    update_config_map(profiles.path(), "..1", PROFILE);
    assert_eq!(agent.wait_for_job("currentStep", 3)["stepReports"], 3);

    update_config_map(profiles.path(), "..2", &PROFILE.replace("event", "evnt"));
    wait_for("the refusal", || {
        (agent.metric("goodput_agent_broken_profiles") == Some(1.0)).then_some(())
    });
    wait_for("the warning", || {
        agent.process.stderr().contains("unknown field `evnt`").then_some(())
    });
    // Replace the log, so that the next reload cannot read the earlier lines again.
    fs::remove_file(&log).unwrap();
    append(&log, "2026-03-01T10:00:44Z tick 4 cost 1.0\n");
    agent.wait_for_job("currentStep", 4);

    update_config_map(
        profiles.path(),
        "..3",
        &PROFILE.replace("loss: cost", "speed: pace, loss: cost"),
    );
    wait_for("the reload", || {
        (agent.metric("goodput_agent_broken_profiles") == Some(0.0)).then_some(())
    });
    append(&log, "2026-03-01T10:00:54Z tick 5 pace 7\n");
    let job = agent.wait_for_job("currentStep", 5);
    assert_eq!(
        json!([job["stepReports"], job["loss"], job["metrics"]["speed"]]),
        json!([5, 1.0, 7.0])
    );
}

#[test]
fn phases_become_metrics_with_their_site_and_the_tags() {
    let agent = Agent::start(
        Agent::command(Path::new("tests/samples/nvflare.log")).args(["--tag", "study=lung"]),
    );
    let id = agent.wait_for_job("currentStep", 2)["id"].clone();
    let (_, metrics) = agent.get("/metrics");
    let line = metrics
        .lines()
        .find(|line| {
            line.contains(r#"goodput_phase="round""#) && line.contains(r#"outcome="aborted""#)
        })
        .unwrap();
    for part in
        [&format!("goodput_job_id={id}"), r#"goodput_site="server""#, r#"study="lung""#, "} 1"]
    {
        assert!(line.contains(part), "{line}");
    }
}

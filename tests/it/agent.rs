//! The basics of `goodput agent`: following logs, serving jobs, and loading settings.
//!
//! Each test writes logs to a temporary directory and queries a real agent over HTTP. No collector
//! is involved.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::*;

/// Returns a Megatron-LM step line with no timestamp.
fn step(number: u32) -> String {
    format!(
        " iteration {number}/ 1000 | elapsed time per iteration (ms): 100.0 | lm loss: 2.0E+00 |\n"
    )
}

/// Wraps `text` in a CRI record whose timestamp lies `ago` in the past.
fn record(ago: Duration, text: &str) -> String {
    format!("{} stdout F {text}", jiff::Timestamp::now() - ago)
}

#[test]
fn pods_of_one_job_are_followed_through_rotation_and_other_pods_are_ignored() {
    let pods = tempfile::tempdir().unwrap();
    append(
        &pods.path().join("shop_web-x7k2p_u1/nginx/0.log"),
        record(Duration::ZERO, "ValueError: GET /\n"),
    );
    let mut agent = Agent::start(Agent::command(pods.path()).args(["--tag", "cluster=east"]));
    assert_eq!(
        (agent.jobs().len(), agent.get("/healthz").0, agent.get("/nothing").0),
        (0, 200, 404)
    );

    let master_log = pods.path().join("llm_gpt-master-0_u2/main/0.log");
    let worker_log = pods.path().join("llm_gpt-worker-3_u3/main/0.log");
    let ago = |number: u32| Duration::from_secs(600 - 10 * u64::from(number));
    append(&master_log, record(ago(0), "[before the start of training step]\n"));
    for number in 1..=60 {
        append(&worker_log, record(ago(number), &step(number)));
        if number % 15 == 0 {
            fs::rename(
                &worker_log,
                worker_log.with_extension(format!("log.20260301-1000{number}")),
            )
            .unwrap();
        }
        if number == 20 {
            append(
                &master_log,
                record(ago(number), "successfully saved checkpoint from iteration 20 to /c\n"),
            );
            agent.wait_for_job("currentStep", 20);
        }
    }
    append(&worker_log, record(Duration::ZERO, "still here\n"));
    let job = agent.wait_for_job("currentStep", 60);
    let want = json!({"name": "gpt", "namespace": "llm", "nodes": ["node-a"], "status": "Training", "stepReports": 60, "checkpointCount": 1});
    for (field, value) in want.as_object().unwrap() {
        assert_eq!(&job[field], value, "{field}");
    }
    assert_eq!(agent.jobs().len(), 1);
    let get = |route: &str| serde_json::from_str::<serde_json::Value>(&agent.get(route).1).unwrap();
    let detailed = get(&format!("/api/v1/jobs/{}", job["id"].as_str().unwrap()));
    assert_eq!(detailed["detail"]["attempts"][0]["lastStep"], 60);
    assert_eq!(get("/api/v1/jobs?detail=true")["jobs"][0]["detail"]["checkpoints"][0]["step"], 20);
    assert_eq!(get("/api/v1/jobs?brief=true")["jobs"][0]["checkpoints"], json!([]));
    assert_eq!((agent.jobs()[0].get("detail"), agent.get("/api/v1/jobs/other").0), (None, 404));
    let labels = format!(
        r#"goodput_job_id={},goodput_job_name="gpt",k8s_namespace_name="llm",cluster="east""#,
        job["id"]
    );
    assert_eq!(agent.metric(&format!("goodput_job_step{{{labels}}}")), Some(60.0));
    assert!(agent.process.terminate().success());
}

#[test]
fn lines_without_timestamps_get_the_read_time_and_a_partial_line_waits_for_its_end() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("train.log");
    let agent = Agent::start(&mut Agent::command(&log));
    wait_for("the warning", || {
        agent.process.stderr().contains("does not exist; waiting").then_some(())
    });
    let began = jiff::Timestamp::now();
    for number in 1..=3 {
        append(&log, step(number));
        agent.wait_for_job("currentStep", number);
    }
    let half_line = "| elapsed time per iteration (ms): 1.0 | iteration 4";
    append(&log, half_line);
    wait_for("the half line", || {
        (agent.metric("goodput_agent_bytes_total")? as usize == 3 * step(1).len() + half_line.len())
            .then_some(())
    });
    assert_eq!(agent.jobs()[0]["currentStep"], 3);
    append(&log, "0\n");
    let job = agent.wait_for_job("currentStep", 40);
    let updated: jiff::Timestamp = job["lastUpdated"].as_str().unwrap().parse().unwrap();
    assert!(
        job["timeBasis"] == "reading" && began < updated && updated < jiff::Timestamp::now(),
        "{job}"
    );
}

#[test]
fn a_log_with_timestamps_in_another_time_zone_is_not_reported_as_stalled() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("train.log");
    for number in 1..=5 {
        let at =
            jiff::Timestamp::now() - Duration::from_secs(8 * 3600 + 100 * u64::from(5 - number));
        append(&log, format!(" [{}]{}", at.strftime("%F %T%.6f"), step(number)));
    }
    let job = &Agent::start(&mut Agent::command(&log)).jobs()[0];
    assert_eq!((&job["status"], &job["stallTime"]), (&"Training".into(), &0.0.into()));
}

#[test]
fn a_silent_job_is_stalled() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("train.log");
    (1..=5).for_each(|number| {
        append(&log, record(Duration::from_secs(600 - u64::from(number)), &step(number)))
    });
    let agent = Agent::start(&mut Agent::command(&log));
    assert_eq!(agent.wait_for_job("status", "Stalled")["alerts"], json!(["stalled"]));
    assert_eq!(agent.metric("goodput_job_alert"), Some(1.0));
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("goodput.yaml");
    append(
        &config,
        format!(
            "listen: 127.0.0.1:0\nlogs: {}\nnode-name: file\ntag: {{rack: 7}}\n",
            recorded("hf-default-clean").display()
        ),
    );
    for (variable, flag, want) in [
        (None, None, "file"),
        (Some("variable"), None, "variable"),
        (Some("variable"), Some("flag"), "flag"),
    ] {
        let mut command = goodput();
        command
            .args(["agent", "--config"])
            .arg(&config)
            .envs(variable.map(|name| ("GOODPUT_NODE_NAME", name)));
        let agent = Agent::start(command.args(flag.map(|name| format!("--node-name={name}"))));
        assert_eq!(agent.jobs()[0]["nodes"], Value::from([want]));
        assert!(agent.get("/metrics").1.contains(r#"rack="7""#));
    }
}

#[test]
fn the_example_configuration_loads() {
    let directory = tempfile::tempdir().unwrap();
    let agent = Agent::start(
        Agent::command(directory.path())
            .args(["--config", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/goodput.yaml")]),
    );
    assert_eq!(agent.get("/readyz"), (200, "ok\n".to_owned()));
}

#[test]
fn wrong_otlp_settings_stop_startup_and_name_the_variable_and_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    for (name, value, words) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "use `grpc` or `http/protobuf`"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:1", "write it as in http://"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/nothing.pem", "give the path of a PEM file"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1m", "give a number of milliseconds"),
    ] {
        let output = Agent::command(directory.path())
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
            .env(name, value)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(name) && message.contains(words),
            "{message}"
        );
    }
}

#[test]
fn a_renamed_log_is_still_one_job_and_a_binary_file_is_read_once_it_is_text() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new, other] = ["a.log", "a-old.log", "b.log"].map(|name| directory.path().join(name));
    append(&old, step(1));
    append(&other, [1; 500]);
    let agent = Agent::start(Agent::command(directory.path()).env("GOODPUT_PROFILES", ""));
    fs::rename(&old, &new).unwrap();
    append(&new, step(2));
    fs::write(&other, step(7)).unwrap();
    append(&directory.path().join("c.log"), step(9));
    agent.wait_for_job("currentStep", 9);
    assert_eq!(
        agent.jobs().iter().map(|job| job["currentStep"].clone()).collect::<Vec<_>>(),
        [2, 7, 9]
    );
}

#[test]
fn among_many_busy_pods_no_line_is_lost_and_one_that_starts_training_is_found() {
    let pods = tempfile::tempdir().unwrap();
    let logs: Vec<_> =
        (0..200).map(|pod| pods.path().join(format!("a_web{pod}_u{pod}/main/0.log"))).collect();
    let log_to_all_pods =
        || logs.iter().for_each(|log| append(log, record(Duration::ZERO, "GET /\n")));
    log_to_all_pods();
    let agent = Agent::start(&mut Agent::command(pods.path()));
    for number in 1..=5 {
        log_to_all_pods();
        append(&logs[7], record(Duration::ZERO, &step(number)));
        std::thread::sleep(Duration::from_millis(150));
    }
    assert_eq!(agent.wait_for_job("currentStep", 5)["stepReports"], 5);
    let lines = || agent.metric("goodput_agent_lines_total");
    wait_for("every line", || (lines() == Some(6.0 * 200.0 + 5.0)).then_some(()));
}

//! `goodput demo --serve`, and where `--html` writes its page. The tests in `tests/page` open those
//! pages in a browser.

use std::fs;

use serde_json::{Value, json};

use crate::common::{Agent, Process, goodput, has_caveat, recorded, wait_for};

#[test]
fn the_demo_serves_jobs_that_keep_training_and_leaves_no_files_behind() {
    let temp_dir = tempfile::tempdir().unwrap();
    let mut command = goodput();
    command.args(["demo", "--serve", "--listen", "127.0.0.1:0"]).env("TMPDIR", temp_dir.path());
    command.env("HOME", temp_dir.path());
    // The demo must ignore the settings of a real agent, such as this state directory.
    let process = Process::start(command.env("GOODPUT_STATE_DIR", temp_dir.path().join("state")));
    let address = wait_for("the address", || {
        Some(process.stderr().split_once("http://")?.1.split_once('/')?.0.to_owned())
    });
    let mut demo = Agent { process, address };
    wait_for("its history", || (demo.get("/readyz").0 == 200).then_some(()));

    let jobs = demo.jobs();
    assert_eq!(jobs.len(), 5);
    assert!(jobs.iter().all(|job| job["gpuSource"] == "simulated" && has_caveat(job, "simulated")));
    let summary = |name: &str| {
        let job = jobs.iter().find(|job| job["name"] == name).unwrap();
        json!([job["status"], job["gpus"], job["interruptionCount"]])
    };
    assert_eq!(summary("pretrain-70b"), json!(["Training", 512, 3]));
    assert_eq!(summary("reward-model"), json!(["Stalled", 64, 0]));
    assert_eq!(summary("lr-sweep"), json!(["Succeeded", 8, 0]));

    let efficiency =
        |name: &str| &jobs.iter().find(|job| job["name"] == name).unwrap()["efficiency"];
    let pretrain = efficiency("pretrain-70b");
    assert!(pretrain["costPerMillionTokens"].as_f64() > Some(0.0), "{pretrain}");
    assert_eq!(pretrain["slowdowns"].as_array().unwrap().len(), 1, "{pretrain}");
    assert!(efficiency("vit-large")["dataWaitTime"].as_f64() > Some(3600.0));

    let get = |route: &str| serde_json::from_str::<Value>(&demo.get(route).1).unwrap();
    let id = demo.wait_for_job("name", "pretrain-70b")["id"].as_str().unwrap().to_owned();
    let step = || get(&format!("/api/v1/jobs/{id}?namespace=llm"))["currentStep"].as_u64().unwrap();
    let first = step();
    wait_for("a step", || (step() > first).then_some(()));
    assert_eq!(demo.get(&format!("/api/v1/jobs/{id}?namespace=other")).0, 404);
    let suspects = get("/api/v1/jobs?brief=true")["suspectNodes"].take();
    assert!(suspects[0]["lostSeconds"].as_f64() > Some(0.0), "{suspects}");

    wait_for("the GPUs' holders", || {
        (get("/api/v1/gpus")["gpus"][3]["jobs"] == json!([id])).then_some(())
    });
    wait_for("MFU from the GPUs' peak", || {
        let job = get(&format!("/api/v1/jobs/{id}?namespace=llm"));
        (job["efficiency"]["mfuSource"] == "tflops").then_some(())
    });
    assert_eq!(get("/api/v1/gpus")["gpus"][7]["usage"], "free");
    wait_for("a pod's CPU", || {
        demo.metric("goodput_replica_cpu_utilization").filter(|share| *share > 0.0)
    });

    wait_for("the usage of the busy, the hung and the free GPUs", || {
        let uses = get("/api/v1/usage")["total"]["uses"].take();
        let has_cost = |name: &&str| uses[*name]["cost"].as_f64() > Some(0.0);
        ["productive", "stall", "free"].iter().all(has_cost).then_some(())
    });

    assert!(demo.get("/metrics").1.contains(r#"simulated="true""#));

    assert!(demo.process.terminate().success());
    assert_eq!(fs::read_dir(temp_dir.path()).unwrap().count(), 0);
}

#[test]
fn the_slow_demo_reports_what_it_simulates() {
    let output = goodput().args(["demo", "--slow", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let efficiency = &report["jobs"][0]["efficiency"];
    // 2,400 steps of 7.5 s each wait 3 s for data. Those after three hours take a quarter longer.
    let slow_steps = 2400.0 - (3.0 * 3600.0 - 70.0 - 7.0 * 42.0) / 7.5;
    for (name, truth) in [("dataWaitTime", 2400.0 * 3.0), ("slowdownTime", slow_steps * 7.5 / 4.0)]
    {
        let found = efficiency[name].as_f64().unwrap();
        assert!((found / truth - 1.0).abs() < 0.05, "{name} is {found}, and not {truth}");
    }
}

#[test]
fn html_goes_to_a_file_or_to_stdout_and_a_bad_path_is_refused_with_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    let report = |file: &str, extra_flags: &[&str]| {
        let mut command = goodput();
        command
            .current_dir(directory.path())
            .arg("report")
            .arg(fs::canonicalize(recorded("hf-default-kill")).unwrap());
        command.args(["--html", file]).args(extra_flags).output().unwrap()
    };
    let to_file = report("page.html", &[]);
    let printed = report("-", &[]);
    assert!(to_file.status.success() && to_file.stdout.is_empty());
    assert_eq!(fs::read(directory.path().join("page.html")).unwrap(), printed.stdout);
    assert!(printed.stdout.starts_with(b"<!doctype html>"));

    let failed = report("missing/page.html", &[]);
    assert_eq!(failed.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&failed.stderr).contains("cannot write missing/page.html; give")
    );
    for other in [&["--json"][..], &["--since", "7d"]] {
        assert_eq!(report("page.html", other).status.code(), Some(2), "{other:?}");
    }
}

//! `goodput demo --serve`, and the files that `--html` writes. tests/page opens them in a browser.

use std::fs;

use serde_json::{Value, json};

use crate::common::{Agent, Process, goodput, recorded, wait_for};

#[test]
fn the_demo_stays_up_with_jobs_that_go_on_and_leaves_nothing_behind() {
    let temporary = tempfile::tempdir().unwrap();
    let mut command = goodput();
    command.args(["demo", "--serve", "--listen", "127.0.0.1:0"]).env("TMPDIR", temporary.path());
    command.env("HOME", temporary.path());
    // A real agent's settings are not the demo's.
    let process = Process::start(command.env("GOODPUT_STATE_DIR", temporary.path().join("state")));
    let address = wait_for("the address", || {
        Some(process.stderr().split_once("http://")?.1.split_once('/')?.0.to_owned())
    });
    let mut demo = Agent { process, address };
    wait_for("its history", || (demo.get("/readyz").0 == 200).then_some(()));

    let jobs = demo.jobs();
    assert_eq!(jobs.len(), 5);
    assert!(
        jobs.iter()
            .all(|job| job["gpuSource"] == "simulated"
                && crate::common::has_caveat(job, "simulated"))
    );
    let story = |name: &str| {
        let job = jobs.iter().find(|job| job["name"] == name).unwrap();
        json!([job["status"], job["gpus"], job["interruptionCount"]])
    };
    assert_eq!(story("pretrain-70b"), json!(["Training", 512, 3]));
    assert_eq!(story("reward-model"), json!(["Stalled", 64, 0]));
    assert_eq!(story("lr-sweep"), json!(["Succeeded", 8, 0]));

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
    assert_eq!(get("/api/v1/gpus")["gpus"][7]["usage"], "free");
    wait_for("a pod's CPU", || {
        demo.metric("goodput_replica_cpu_utilization").filter(|share| *share > 0.0)
    });

    assert!(demo.get("/metrics").1.contains(r#"simulated="true""#));

    assert!(demo.process.terminate().success());
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn html_goes_to_a_file_or_to_standard_output_and_a_bad_place_gets_a_remedy() {
    let directory = tempfile::tempdir().unwrap();
    let report = |file: &str, more: &[&str]| {
        let mut command = goodput();
        command
            .current_dir(directory.path())
            .arg("report")
            .arg(fs::canonicalize(recorded("hf-default-kill")).unwrap());
        command.args(["--html", file]).args(more).output().unwrap()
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

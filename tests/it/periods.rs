//! `--since`, `--until` and `--by`, and findings across jobs, in `goodput report` and in the
//! agent's API.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::megatron::{DONE, Megatron, START};
use crate::common::*;

const ECC: &str = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered";

/// Writes the log of a job that starts at 23:00 on 1 March 2026 and lasts two hours: first its
/// startup, and then steps.
fn write_job(pods: &Path, pod: &str, gpus: Option<u32>, startup_secs: u64, last_line: &str) {
    let mut job = Megatron { now: "2026-03-01T23:00:00Z".parse().unwrap(), step: 0 };
    let size = gpus.map_or("hello".to_owned(), |gpus| format!("using world size: {gpus}"));
    let log = job.line(0, &size)
        + &job.line(startup_secs, START)
        + &job.steps(720 - startup_secs as u32 / 10);
    append(&pods.join(pod).join("main/0.log"), log + &job.line(0, last_line));
}

/// Returns the pod logs of four finished jobs in two namespaces. One does not log its number of
/// GPUs.
fn four_jobs() -> tempfile::TempDir {
    let pods = tempfile::tempdir().unwrap();
    write_job(pods.path(), "llm_big-x7k2p_u1", Some(30), 1800, DONE);
    write_job(pods.path(), "llm_small-x7k2p_u2", Some(10), 360, DONE);
    write_job(pods.path(), "llm_vague-x7k2p_u3", None, 3600, DONE);
    write_job(pods.path(), "vision_vit-x7k2p_u4", Some(4), 720, DONE);
    pods
}

/// Runs `goodput report`, and returns its exit code, stdout and stderr.
fn run_report(path: &Path, flags: &str) -> (i32, String, String) {
    let output = goodput().arg("report").arg(path).args(flags.split(' ')).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_period_gives_each_job_its_figures_for_that_time() {
    let pods = four_jobs();
    let before = parse_json(&run_report(pods.path(), "--until 2026-03-02 --json").1);
    assert_eq!(
        before["period"],
        json!({"since": null, "until": "2026-03-02T00:00:00Z", "undatedJobs": []})
    );
    let big = &before["jobs"][0];
    assert_eq!(
        json!([big["goodput"], big["trainingTime"], big["gpuHours"]]),
        json!([0.5, 3600.0, 30.0])
    );
    let (_, table, _) =
        run_report(pods.path(), "--since 2026-03-02T00:15+01:00 --until 2026-03-02");
    let heading = "Goodput 66.7% of 45m 00s, from 2026-03-01 23:15:00 to 2026-03-02 00:00:00 UTC";
    assert!(table.contains(heading), "{table}");
}

#[test]
fn a_roll_up_is_weighted_by_gpu_time_and_keeps_jobs_of_unknown_size_apart() {
    let pods = four_jobs();
    let (_, table, _) = run_report(pods.path(), "--by namespace --until 2026-03-02 --gpu-price 2");
    assert!(
        include_str!("../../docs/reference/periods.md").contains(&table),
        "paste this into docs/reference/periods.md:\n{table}"
    );
    let rollup = &parse_json(&run_report(pods.path(), "--by namespace --json").1)["rollup"];
    let llm = &rollup["groups"][0];
    assert_eq!(
        json!([llm["key"], llm["jobCount"], llm["gpuHours"], llm["lostGpuHours"], llm["gpuCost"]]),
        json!(["llm", 3, 80.0, 16.0, null])
    );
    assert!((llm["goodput"].as_f64().unwrap() - 0.8).abs() < 1e-9);
    assert_eq!(
        json!([llm["unsizedJobCount"], llm["unsizedGoodput"], llm["unsizedTime"]]),
        json!([1, 0.5, 7200.0])
    );
    assert_eq!(rollup["total"]["gpuHours"], 88.0);
    assert!(
        run_report(pods.path(), "--by team")
            .1
            .contains("No job has the label `team`. Try: namespace.")
    );
}

#[test]
fn an_invalid_period_or_one_without_jobs_gets_an_explanation() {
    let pods = four_jobs();
    append(
        &pods.path().join("undated.log"),
        (1..9).map(|step| megatron::step(step) + "\n").collect::<String>(),
    );
    for (flags, code, words) in [
        ("--since soon", 2, "`soon` is not a time; write it as in"),
        ("--since 1d --until 2d", 2, "the period is empty"),
        ("--by=", 2, "the key of a label"),
        (
            "--until 2026-03-01",
            0,
            "the logs go from 2026-03-01 23:00:00 UTC to 2026-03-02 01:00:00 UTC",
        ),
        ("--until 2026-03-01", 0, "undated is left out, since its log has no dates"),
    ] {
        let (got, out, err) = run_report(pods.path(), flags);
        assert!(got == code && out.is_empty() && err.contains(words), "{flags}: {got} {out} {err}");
    }
}

#[test]
fn the_agent_agrees_with_report_on_a_period_and_accepts_relative_times() {
    let pods = four_jobs();
    let mut live = Megatron::starting(1010);
    append(
        &pods.path().join("new_live-x7k2p_u5/main/0.log"),
        live.line(0, START) + &live.steps(100),
    );
    let agent = Agent::start(&mut Agent::command(pods.path()));
    wait_for("all jobs", || (agent.jobs().len() == 5).then_some(()));

    let (status, body) = agent.get("/api/v1/jobs?until=2026-03-02T01:00+01:00&by=namespace");
    let want = parse_json(&run_report(pods.path(), "--until 2026-03-02 --by namespace --json").1);
    assert_eq!((status, &parse_json(&body)["rollup"]), (200, &want["rollup"]));
    let recent = parse_json(&agent.get("/api/v1/jobs?since=10m&until=5m").1);
    let [job] = &recent["jobs"].as_array().unwrap()[..] else { panic!("{recent}") };
    assert_eq!(json!([job["name"], job["trainingTime"]]), json!(["live", 300.0]));
    for query in ["since=soon", "since=1h&until=2h"] {
        let (status, body) = agent.get(&format!("/api/v1/jobs?{query}"));
        assert!(status == 400 && body.contains("since"), "{status} {body}");
    }
}

#[test]
fn a_node_on_which_several_jobs_fail_is_named_as_a_suspect() {
    let pods = tempfile::tempdir().unwrap();
    let summary = "Root Cause (first observed failure):";
    for pod in ["a_one-x7k2p_u1", "b_two-x7k2p_u2"] {
        write_job(pods.path(), pod, Some(8), 3600, ECC);
        let mut job = Megatron { now: "2026-03-02T01:00:00Z".parse().unwrap(), step: 0 };
        let lines = [summary, "  host      : gpu-17", "  rank      : 3 (local_rank: 3)"];
        append(
            &pods.path().join(pod).join("main/0.log"),
            lines.map(|line| job.line(0, line)).concat(),
        );
    }
    let suspects = &parse_json(&run_report(pods.path(), "--json").1)["suspectNodes"];
    assert_eq!(json!([suspects[0]["node"], suspects[0]["lostGpuHours"]]), json!(["gpu-17", 16.0]));
    for flags in ["--by namespace", "--since 2026-03-02"] {
        let table = run_report(pods.path(), flags).1;
        assert!(table.contains("gpu-17: 2 failures (hardware) in 2 jobs"), "{table}");
    }
    assert_eq!(
        parse_json(&run_report(pods.path(), "--until 2026-03-02 --json").1)["suspectNodes"],
        json!([])
    );
}

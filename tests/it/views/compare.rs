//! `goodput compare`, on logs and on an agent's jobs.

use std::path::Path;

use serde_json::{Value, json};

use super::{Outcome, agent_with_tuning_job, command};
use crate::common::{append, goodput, recorded};

/// Writes the log of 100 steps on 8 GPUs, after 60 s of start-up and with a checkpoint of 40 s.
/// Each step line also has the fields of `values`.
fn write_run(log: &Path, step_secs: f64, values: &Value) {
    let mut time = 1_772_359_200.0;
    let mut add = |after_secs: f64, event: &str, mut fields: Value| {
        time += after_secs;
        (fields["goodput_event"], fields["time"]) = (json!(event), json!(time));
        append(log, format!("{fields}\n"));
    };
    add(0.0, "start", json!({"total_steps": 100, "gpus": 8}));
    add(60.0, "train_start", json!({}));
    for step in 1..=100 {
        let mut fields = values.clone();
        fields["step"] = json!(step);
        add(step_secs, "step", fields);
        if step == 50 {
            add(0.0, "save_start", json!({"step": step}));
            add(40.0, "save_done", json!({"step": step}));
        }
    }
    add(0.0, "end", json!({}));
}

/// Compares two logs of the same file name, with these step times and values.
fn compare(a: (f64, Value), b: (f64, Value), flags: &str) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    write_run(&directory.path().join("a/train.log"), a.0, &a.1);
    write_run(&directory.path().join("b/train.log"), b.0, &b.1);
    let words = format!("compare a/train.log b/train.log {flags}");
    Outcome::run(command(words.trim()).current_dir(directory.path()))
}

#[track_caller]
fn assert_near(actual: &Value, want: f64) {
    assert!((actual.as_f64().unwrap() / want - 1.0).abs() < 1e-3, "{actual} is not {want}");
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_run_three_times_as_fast_wins_although_its_goodput_is_lower() {
    let run = |flags| compare((5.0, json!({})), (1.0, json!({})), flags);
    let comparison = run("--json").json();
    assert!(comparison["b"]["goodput"].as_f64() < comparison["a"]["goodput"].as_f64());
    assert_near(&comparison["speedup"], 3.0);
    assert_eq!([&comparison["unit"], &comparison["differences"][0]["name"]], ["steps"; 2]);
    assert_near(&comparison["differences"][0]["seconds"], -4.0);

    let text = one_line(&run("--gpu-price 2").text());
    let want = "A: a/train.log B: b/train.log B is 3.00× as fast as A, in steps per second. \
        - B is 67% cheaper for the same progress, and needs 67% fewer GPU-hours. \
        - The largest difference is in the steps, including any wait for data: 8m 20s in A and \
        1m 40s in B, for the same progress. - B is faster although its goodput is lower, 50% against 83%.";
    assert!(text.starts_with(want) && text.contains("same global batch size"), "{text}");
}

#[test]
fn slower_steps_of_more_tokens_win_and_the_data_wait_is_named() {
    let waiting = (4.0, json!({"tokens_per_step": 4_000_000, "data_time": 3.0}));
    let larger = (5.0, json!({"tokens_per_step": 16_000_000, "data_time": 0.5}));
    let comparison = compare(waiting, larger, "--json").json();
    assert_eq!(comparison["unit"], "tokens");
    assert_near(&comparison["speedup"], 4.0 * 500.0 / 600.0);
    let largest = &comparison["differences"][0];
    assert_eq!(largest["name"], "data_wait");
    assert_near(&largest["a"], 3.0 / 4e6);
    assert_near(&largest["b"], 0.5 / 16e6);
}

#[test]
fn a_largest_difference_that_favours_the_slower_run_is_followed_by_what_outweighs_it() {
    let waiting = (3.0, json!({"tokens_per_step": 2000, "data_time": 2.0}));
    let small_batches = (1.2, json!({"tokens_per_step": 1000, "data_time": 0.0}));
    let text = one_line(&compare(waiting, small_batches, "").text());
    let want = "in data wait: 3m 20s in A and 0s in B, for the same progress. A makes up for that, \
        most of all in the steps themselves.";
    assert!(text.contains("A is 1.10× as fast as B") && text.contains(want), "{text}");
}

#[test]
fn the_faster_run_may_be_the_dearer_one() {
    let run = |flags| one_line(&compare((5.0, json!({})), (1.0, json!({})), flags).text());
    let text = run("--gpus-b 32");
    assert!(text.contains("A is cheaper: it needs 25% fewer GPU-hours"), "{text}");
    assert!(text.contains("GPU counts differ, with 8 in A and 32 in B"), "{text}");
    let text = run("--gpu-price 1 --gpu-price-b 6");
    assert!(
        text.contains("A is 50% cheaper for the same progress, although B needs 67%"),
        "{text}"
    );
}

#[test]
fn an_agents_job_and_its_own_logs_are_equally_fast() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent_with_tuning_job(directory.path(), "/c".as_ref());
    let words = format!("compare tuning ./logs --json --agent {}", agent.address);
    let comparison = Outcome::run(command(&words).current_dir(directory.path())).json();
    assert_near(&comparison["speedup"], 1.0);
    assert_near(&comparison["progress"]["a"], 40.0);
    assert_eq!(comparison["a"]["interruptions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_run_with_no_rate_or_a_path_with_several_jobs_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    append(&directory.path().join("notes.log"), "nothing trains here\n");
    for name in ["runs/one.log", "runs/two.log"] {
        write_run(&directory.path().join(name), name.len() as f64, &json!({}));
    }
    let other = recorded("hf-default-clean").join("pods");
    let run = |words: &str| Outcome::run(command(words).arg(&other).current_dir(directory.path()));
    run("compare notes.log").assert_fails_with("notes.log has no known times");
    run("compare ./runs").assert_fails_with("./runs::two");
    assert_eq!(run("compare --json ./runs::two").json()["a"]["name"], "two");
}

#[test]
fn equal_runs_are_equally_fast_even_if_their_logs_open_with_different_steps() {
    let directory = tempfile::tempdir().unwrap();
    let [a, b] = [1, 50].map(|stride| {
        let path = directory.path().join(format!("every-{stride}.log"));
        for step in (stride..=200).step_by(stride) {
            let (minutes, seconds) = (step / 60, step % 60);
            append(
                &path,
                format!("2026-03-01 10:{minutes:02}:{seconds:02} step {step}/200 loss 2.5\n"),
            );
        }
        path
    });
    let output = goodput().arg("compare").args([a, b]).arg("--json").output().unwrap();
    let comparison: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_near(&comparison["speedup"], 1.0);
    assert_eq!(comparison["b"]["efficiency"]["untimedSteps"], 50.0);
}

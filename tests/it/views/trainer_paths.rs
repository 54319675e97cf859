//! The paths of the checkpoints of Hugging Face's Trainer, which by default logs none.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Outcome, command, run_against};
use crate::common::{Agent, append, recorded, recorded_logs, report};

/// Copies a recording into `pods`, with the given lines at the start of each attempt's log.
fn copy_with_lines(case: &str, pods: &Path, lines: &[&str]) {
    for (index, (path, log)) in recorded_logs(case).into_iter().enumerate() {
        let log = String::from_utf8(log).unwrap();
        let time = log.split(' ').next().unwrap();
        let added = lines.get(index).map(|line| format!("{time} stdout F {line}\n"));
        append(&pods.join(path), added.unwrap_or_default() + &log);
    }
}

/// Returns the paths of each job's checkpoints, with `-` for an unknown one.
fn paths(logs: &Path) -> String {
    let of_job = |job: &Value| {
        let checkpoints = job["checkpoints"].as_array().unwrap().iter();
        Vec::from_iter(checkpoints.map(|saved| saved["path"].as_str().unwrap_or("-"))).join(" ")
    };
    Vec::from_iter(report(logs).iter().map(of_job)).join(" | ")
}

fn paths_with_lines(case: &str, lines: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    copy_with_lines(case, directory.path(), lines);
    paths(directory.path())
}

fn latest(logs: &Path) -> Outcome {
    Outcome::run(command("checkpoints --latest --quiet").arg(logs))
}

/// Returns the output of a training of 60 steps of a second, whose bar shows every `stride`th step.
fn training(stride: usize, saved_steps: &[usize]) -> String {
    let mut log = String::new();
    for step in 0..=60 {
        if step % stride == 0 {
            let clock = format!("{:02}:{:02}", step / 60, step % 60);
            log += &format!(" 50%|#####     | {step}/60 [{clock}<00:30,  1.00it/s]\n");
        }
        if step % 10 == 0 && step > 0 {
            let (loss, epoch) = (100.0 / step as f64, step as f64 / 100.0);
            log += &format!("{{'loss': {loss:.4}, 'learning_rate': 0.001, 'epoch': {epoch}}}\n");
        }
        if saved_steps.contains(&step) {
            log += SAVE;
        }
    }
    log + "{'train_runtime': 60.0, 'train_loss': 3.0, 'epoch': 0.6}\n"
}

const SAVE: &str = "Writing model shards: 100%|##########| 1/1 [00:00<00:00,  9.00it/s]\n";

fn paths_in(log: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    append(&directory.path().join("train.log"), log);
    paths(directory.path())
}

#[test]
fn with_a_printed_directory_every_checkpoint_that_a_real_run_wrote_has_its_path() {
    for case in ["hf-default-kill", "hf-fast-steps", "hf-hang-kill", "hf-v4-silent-saves"] {
        let truth = fs::read(recorded(case).join("truth.json")).unwrap();
        let truth: Value = serde_json::from_slice(&truth).unwrap();
        let steps = truth["checkpoints"].as_array().unwrap().iter();
        let want = Vec::from_iter(steps.map(|step| format!("/out/checkpoint-{step}"))).join(" ");
        assert_eq!(paths_with_lines(case, &["output_dir=/out,"]), want, "{case}");
    }
}

#[test]
fn only_a_line_that_gives_the_directory_itself_counts() {
    for (line, want) in [
        ("output_dir=out/,", "out/checkpoint-25"),
        ("+ python train.py --output_dir=./out --bf16", "./out/checkpoint-25"),
        ("+ trl sft --output-dir 'Models/sft'", "Models/sft/checkpoint-25"),
        ("Namespace(lr=0.1, output_dir='/out', seed=1)", "/out/checkpoint-25"),
        ("    output_dir=args.output_dir,", "-"),
        ("usage: train.py [-h] --output_dir OUTPUT_DIR", "-"),
        ("python train.py --output_dir $SCRATCH/out", "-"),
        ("python train.py --output_dir out/${RUN}", "-"),
        ("python train.py --output_dir --bf16", "-"),
        ("profiler_output_dir=/traces,", "-"),
        ("output_dir: null", "-"),
    ] {
        assert_eq!(paths_in(&format!("{line}\n{}", training(1, &[25]))), want, "{line}");
    }
}

#[test]
fn a_checkpoint_has_no_path_unless_its_step_and_its_directory_are_certain() {
    let printed = "output_dir=out,\n";
    // The bar shows these checkpoints at steps 20 and 40.
    assert_eq!(paths_in(&(printed.to_owned() + &training(10, &[21, 42]))), "- -");
    // The script saves the final model to a place of its own.
    assert_eq!(paths_in(&(printed.to_owned() + &training(1, &[]) + SAVE)), "-");
    // A second training in the log does not inherit the first one's directory.
    let start = "***** Running training *****\n";
    let twice = [printed, start, &training(1, &[25]), start, &training(1, &[25])].concat();
    assert_eq!(paths_in(&twice), "out/checkpoint-25 | -");
    assert!(!paths_with_lines("hf-notqdm-kill", &["output_dir=/out,"]).contains("/out"));
}

#[test]
fn each_attempt_has_its_own_directory_and_a_restore_shows_that_of_the_job() {
    assert_eq!(
        paths_with_lines("hf-hang-kill", &["output_dir=a,", "output_dir=b,"]),
        "a/checkpoint-100 b/checkpoint-200 b/checkpoint-240"
    );
    assert_eq!(
        paths_with_lines("hf-hang-kill", &["", "Resuming from checkpoint: a/checkpoint-100"]),
        "a/checkpoint-100 a/checkpoint-200 a/checkpoint-240"
    );
    let from_other_run = "Resuming from checkpoint: base/checkpoint-1\n".to_owned();
    assert_eq!(paths_in(&(from_other_run + &training(1, &[25]))), "-");
}

#[test]
fn the_directory_may_be_in_stdout_and_the_bar_in_stderr() {
    let directory = tempfile::tempdir().unwrap();
    let log = format!("output_dir=out,\n{}", training(1, &[25, 50]));
    for line in log.split_inclusive('\n') {
        let stream = if line.contains("it/s") { "slurm-1.err" } else { "slurm-1.out" };
        append(&directory.path().join(stream), line);
    }
    assert_eq!(latest(directory.path()).text(), "out/checkpoint-50\n");
}

#[test]
fn event_files_in_their_usual_place_show_the_directory() {
    let files = recorded("tensorboard/hf-kill/files").canonicalize().unwrap();
    for logs in [files.clone(), files.join("out")] {
        assert_eq!(latest(&logs).text(), format!("{}/out/checkpoint-240\n", files.display()));
        assert_eq!(paths(&logs).matches("/out/checkpoint-").count(), 5);
    }
}

#[test]
fn the_recipe_skips_diverged_checkpoints_through_an_agent_too_and_refuses_a_masked_path() {
    let directory = tempfile::tempdir().unwrap();
    let [plain, secret] = ["plain", "secret"].map(|name| directory.path().join(name));
    copy_with_lines("hf-diverges", &plain, &["output_dir=/out,"]);
    assert_eq!(latest(&plain).text(), "/out/checkpoint-120\n");
    let agent = Agent::start(&mut Agent::command(&plain));
    agent.wait_for_job("status", "Succeeded");
    let through_agent = run_against(&agent.address, "checkpoints llama-diverges --latest --quiet");
    assert_eq!(through_agent.text(), "/out/checkpoint-120\n");

    copy_with_lines("hf-diverges", &secret, &["output_dir=s3://me:hunter2hunter2@bucket/out,"]);
    assert!(paths(&secret).contains("bucket/out") && !paths(&secret).contains("hunter2"));
    latest(&secret).assert_fails_with("is masked");
}

#[test]
fn a_checkpoint_beside_the_log_counts_only_if_its_state_is_that_of_the_logged_run() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("train.log");
    append(&log, training(1, &[25]));
    let checkpoint = directory.path().join("checkpoint-25");
    append(&checkpoint.join("model.safetensors"), "weights");
    latest(&log).assert_fails_with("print the TrainingArguments");
    let write_state = |first_loss: f64| {
        let history = json!([{"epoch": 0.1, "loss": first_loss}, {"epoch": 0.2, "loss": 5.0}]);
        let state = json!({"global_step": 25, "log_history": history});
        fs::write(checkpoint.join("trainer_state.json"), state.to_string()).unwrap();
    };
    write_state(9.5);
    latest(&log).assert_fails_with("is unknown");
    write_state(10.00001);
    assert_eq!(latest(&log).text(), format!("{}\n", checkpoint.display()));

    let after_overflow = r#"{"global_step": 25, "best_metric": -Infinity, "log_history": [
        {"epoch": 0.1, "loss": 10.0, "grad_norm": Infinity}, {"epoch": 0.2, "loss": NaN}]}"#;
    fs::write(checkpoint.join("trainer_state.json"), after_overflow).unwrap();
    assert_eq!(latest(&log).text(), format!("{}\n", checkpoint.display()));
}

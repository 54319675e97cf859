//! The commands that query agents: `jobs`, `describe`, `compare`, `checkpoints`, `gpus`, `nodes`,
//! `usage`, `metrics` and `watch`. Also what scripts do with logs and no agent.
//!
//! The tests run the real binary, against real agents or against the fixed responses of
//! `fake_agent`. This file has the helpers that they share.

mod catching_up;
mod checkpoints;
mod cluster;
mod compare;
mod connecting;
mod fake_agent;
mod golden;
mod logs;
mod min_goodput;
mod output;
mod trainer_paths;
mod usage;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Agent, append, goodput};

/// The exit code, stdout and stderr of a finished command.
struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Outcome {
    fn run(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    /// Asserts that the command succeeded, and returns its stdout.
    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Asserts exit code 1, an empty stdout, and `words` in stderr.
    #[track_caller]
    fn assert_fails_with(self, words: &str) {
        assert!(
            self.code == 1 && self.out.is_empty() && self.err.contains(words),
            "{}: {}",
            self.code,
            self.err
        );
    }
}

/// Returns a goodput command with these space-separated arguments.
fn command(words: &str) -> Command {
    let mut command = goodput();
    command.args(words.split(' '));
    command
}

/// Runs a goodput command against the agent at `address`.
fn run_against(address: &str, words: &str) -> Outcome {
    Outcome::run(command(words).args(["--agent", address]))
}

/// Parses CSV into one JSON object per row, keyed by the column headings.
fn csv_rows(text: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let keys = reader.headers().unwrap().clone();
    reader
        .records()
        .map(|row| {
            keys.iter().zip(&row.unwrap()).map(|(key, cell)| (key, cell.to_owned())).collect()
        })
        .collect()
}

/// Writes the log of the job `nlp/tuning`, which evaluates and writes a checkpoint every ten steps.
/// It fails at step 33 and restores step 20, which loses the first checkpoint of step 30. It ends
/// at step 40.
fn write_tuning_log(log: &Path, checkpoint_directory: &Path) {
    let mut time = 1_772_359_200;
    let mut lines = String::new();
    let mut add_event = |after_secs: u64, event: &str, mut fields: Value| {
        time += after_secs;
        (fields["goodput_event"], fields["time"]) = (json!(event), json!(time));
        lines += &format!("{fields}\n");
    };
    for (from, to, losses) in [(0, 33, [3.0, 1.5, 2.5]), (20, 40, [2.25, 2.0, 0.0])] {
        add_event(60, "start", json!({"total_steps": 40, "gpus": 8}));
        if from > 0 {
            add_event(5, "restore", json!({"step": from}));
        }
        add_event(10, "train_start", json!({}));
        for step in from + 1..=to {
            add_event(
                10,
                "step",
                json!({"step": step, "loss": 40.0 / (9.0 + step as f64), "learning_rate": 3e-4}),
            );
            if step % 10 == 0 {
                let loss = losses[(step - from) / 10 - 1];
                let path = checkpoint_directory.join(format!("step-{step}"));
                add_event(0, "eval_start", json!({"step": step}));
                add_event(6, "eval_done", json!({"step": step, "validation_loss": loss}));
                add_event(0, "save_start", json!({"step": step, "path": path}));
                add_event(4, "save_done", json!({"step": step, "path": path}));
            }
        }
        add_event(
            1,
            if from == 0 { "failure" } else { "end" },
            json!({"reason": "oom", "rank": 3}),
        );
    }
    let records = lines.lines().map(|line| {
        let at = serde_json::from_str::<Value>(line).unwrap()["time"].as_i64().unwrap();
        format!("{:.6} stdout F {line}\n", jiff::Timestamp::from_second(at).unwrap())
    });
    append(&log.join("nlp_tuning_u1/main/0.log"), records.collect::<String>());
}

/// Starts an agent on the log of `write_tuning_log`, and waits until the agent has read it.
fn agent_with_tuning_job(directory: &Path, checkpoint_directory: &Path) -> Agent {
    write_tuning_log(&directory.join("logs"), checkpoint_directory);
    let agent = Agent::start(&mut Agent::command(&directory.join("logs")));
    agent.wait_for_job("status", "Succeeded");
    agent
}

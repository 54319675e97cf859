//! The commands that show what agents know: the real binary, against real agents and against fixed answers.

mod catching_up;
mod checkpoints;
mod cluster;
mod connecting;
mod golden;
mod manners;
mod stage;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Agent, append, goodput};

struct Said {
    code: i32,
    out: String,
    err: String,
}

impl Said {
    fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|own| String::from_utf8(own).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    fn fails_with(self, words: &str) {
        assert!(
            self.code == 1 && self.out.is_empty() && self.err.contains(words),
            "{}: {}",
            self.code,
            self.err
        );
    }
}

fn command(words: &str) -> Command {
    let mut command = goodput();
    command.args(words.split(' '));
    command
}

fn ask(address: &str, words: &str) -> Said {
    Said::by(command(words).args(["--agent", address]))
}

/// Each row by its headings.
fn rows_of(text: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let keys = reader.headers().unwrap().clone();
    reader
        .records()
        .map(|row| keys.iter().zip(&row.unwrap()).map(|(key, own)| (key, own.to_owned())).collect())
        .collect()
}

/// A job that saves and evaluates every ten steps, loses the save of step 30, and ends at step 40.
fn write_tuning(log: &Path, saves: &Path) {
    let mut time = 1_772_359_200;
    let mut lines = String::new();
    let mut tell = |after: u64, event: &str, mut fields: Value| {
        time += after;
        (fields["goodput_event"], fields["time"]) = (json!(event), json!(time));
        lines += &format!("{fields}\n");
    };
    for (from, to, losses) in [(0, 33, [3.0, 1.5, 2.5]), (20, 40, [2.25, 2.0, 0.0])] {
        tell(60, "start", json!({"total_steps": 40, "gpus": 8}));
        if from > 0 {
            tell(5, "restore", json!({"step": from}));
        }
        tell(10, "train_start", json!({}));
        for step in from + 1..=to {
            tell(
                10,
                "step",
                json!({"step": step, "loss": 40.0 / (9.0 + step as f64), "learning_rate": 3e-4}),
            );
            if step % 10 == 0 {
                let loss = losses[(step - from) / 10 - 1];
                let path = saves.join(format!("step-{step}"));
                tell(0, "eval_start", json!({"step": step}));
                tell(6, "eval_done", json!({"step": step, "validation_loss": loss}));
                tell(0, "save_start", json!({"step": step, "path": path}));
                tell(4, "save_done", json!({"step": step, "path": path}));
            }
        }
        tell(1, if from == 0 { "failure" } else { "end" }, json!({"reason": "oom", "rank": 3}));
    }
    let stamped = lines.lines().map(|line| {
        let at = serde_json::from_str::<Value>(line).unwrap()["time"].as_i64().unwrap();
        format!("{:.6} stdout F {line}\n", jiff::Timestamp::from_second(at).unwrap())
    });
    append(&log.join("nlp_tuning_u1/main/0.log"), stamped.collect::<String>());
}

fn agent_with_tuning(directory: &Path, saves: &Path) -> Agent {
    write_tuning(&directory.join("logs"), saves);
    let agent = Agent::start(&mut Agent::command(&directory.join("logs")));
    agent.wait_for_job("status", "Succeeded");
    agent
}

//! A simulated job that writes `goodput_event` lines in real time, and records how it spent that
//! time. That record is the truth that the dashboards must show.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::append;

/// The part of each one-second step that waits for data.
pub const DATA_WAIT_SECS: f64 = 0.25;

/// Returns the MFU that a job prints. It depends on the job's size, so that a mean needs weights.
pub fn mfu_of(gpus: u32) -> f64 {
    if gpus < 256 { 0.2 } else { 0.5 }
}

/// Returns the Unix time in seconds.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_millisecond() as f64 / 1e3
}

pub struct Trainer {
    /// The container's directory in each of its pods.
    log_directories: Vec<PathBuf>,
    gpus: u32,
    /// The job's own time, in Unix seconds. Timestamps follow it, however late a busy machine
    /// writes the lines.
    clock: f64,
    attempt: u32,
    step: u32,
    /// The category, start and end of each period of the job's time.
    spent: Vec<(&'static str, f64, f64)>,
}

impl Trainer {
    pub fn start(log_directories: Vec<PathBuf>, gpus: u32, at: f64) -> Self {
        let mut job =
            Self { log_directories, gpus, clock: at, attempt: 0, step: 0, spent: Vec::new() };
        job.log_event("start", json!({"gpus": gpus}));
        job.spend("startup", 2.0);
        job.log_event("train_start", json!({}));
        job
    }

    pub fn steps(&mut self, count: u32) {
        for _ in 0..count {
            self.spend("productive", 1.0);
            self.step += 1;
            let fields = json!({
                "step": self.step, "loss": 9.0 / f64::from(self.step), "data_time": DATA_WAIT_SECS,
                "mfu": mfu_of(self.gpus), "tokens_per_step": 4096, "samples_per_step": 8,
            });
            self.log_event("step", fields);
        }
    }

    pub fn checkpoint(&mut self) {
        self.log_event("save_start", json!({"step": self.step}));
        self.spend("checkpoint", 1.0);
        self.log_event("save_done", json!({"step": self.step}));
    }

    /// Writes a checkpoint, trains for `steps` steps, fails, and restores the checkpoint.
    pub fn fail_and_roll_back(&mut self, steps: u32, failed_node: &str) {
        self.checkpoint();
        let kept = self.spent.len();
        self.steps(steps);
        self.spent[kept..].iter_mut().for_each(|period| period.0 = "lost_work");
        self.log_event("failure", json!({"reason": "hardware", "node": failed_node}));
        // The job holds no GPUs while it waits, so this time is in no category.
        self.clock += 2.0;
        self.attempt += 1;
        self.step -= steps;
        self.log_event("start", json!({"gpus": self.gpus}));
        self.log_event("restore", json!({"step": self.step}));
        self.spend("resume", 2.0);
        self.log_event("train_start", json!({}));
    }

    pub fn end(self) -> Self {
        self.log_event("end", json!({}));
        self
    }

    pub fn gpu_seconds_since(&self, since: f64) -> BTreeMap<&'static str, f64> {
        let mut sums = BTreeMap::new();
        for (category, start, end) in &self.spent {
            let seconds = (end - start.max(since)).max(0.0);
            *sums.entry(*category).or_default() += seconds * f64::from(self.gpus);
        }
        sums
    }

    fn spend(&mut self, category: &'static str, seconds: f64) {
        self.spent.push((category, self.clock, self.clock + seconds));
        self.clock += seconds;
    }

    fn log_event(&self, event: &str, mut fields: Value) {
        fields["goodput_event"] = event.into();
        self.print(&fields.to_string());
    }

    /// Waits until the real time reaches `clock`, and then writes the line to every pod's log.
    pub fn print(&self, line: &str) {
        sleep(Duration::from_secs_f64((self.clock - now()).max(0.0)));
        let timestamp =
            jiff::Timestamp::from_millisecond((self.clock * 1e3).round() as i64).unwrap();
        for directory in &self.log_directories {
            let log = directory.join(format!("{}.log", self.attempt));
            append(&log, format!("{timestamp:.6} stdout F {line}\n"));
        }
    }
}

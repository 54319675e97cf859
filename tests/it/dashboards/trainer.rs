//! A job that prints exact lines as their time comes, and keeps its own account of that time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::append;

pub fn now() -> f64 {
    jiff::Timestamp::now().as_millisecond() as f64 / 1e3
}

pub struct Trainer {
    /// The container's directory in each of its pods.
    folders: Vec<PathBuf>,
    gpus: u32,
    /// The lines' stamps follow this, however late a busy machine writes them.
    clock: f64,
    attempt: u32,
    step: u32,
    /// The category, start and end of each stretch.
    spent: Vec<(&'static str, f64, f64)>,
}

impl Trainer {
    pub fn start(folders: Vec<PathBuf>, gpus: u32, at: f64) -> Self {
        let mut job = Self { folders, gpus, clock: at, attempt: 0, step: 0, spent: Vec::new() };
        job.tell("start", json!({"gpus": gpus}));
        job.spend("startup", 2.0);
        job.tell("train_start", json!({}));
        job
    }

    pub fn steps(&mut self, count: u32) {
        for _ in 0..count {
            self.spend("productive", 1.0);
            self.step += 1;
            self.tell("step", json!({"step": self.step, "loss": 9.0 / f64::from(self.step)}));
        }
    }

    pub fn save(&mut self) {
        self.tell("save_start", json!({"step": self.step}));
        self.spend("checkpoint", 1.0);
        self.tell("save_done", json!({"step": self.step}));
    }

    /// Saves, takes these steps, dies, and goes back to the save.
    pub fn lose(&mut self, steps: u32, culprit: &str) {
        self.save();
        let kept = self.spent.len();
        self.steps(steps);
        self.spent[kept..].iter_mut().for_each(|stretch| stretch.0 = "lost_work");
        self.tell("failure", json!({"reason": "hardware", "node": culprit}));
        // It holds no GPUs while it waits.
        self.clock += 2.0;
        (self.attempt, self.step) = (self.attempt + 1, self.step - steps);
        self.tell("start", json!({"gpus": self.gpus}));
        self.tell("restore", json!({"step": self.step}));
        self.spend("resume", 2.0);
        self.tell("train_start", json!({}));
    }

    pub fn end(self) -> Self {
        self.tell("end", json!({}));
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

    fn tell(&self, event: &str, mut fields: Value) {
        sleep(Duration::from_secs_f64((self.clock - now()).max(0.0)));
        fields["goodput_event"] = event.into();
        let stamp = jiff::Timestamp::from_millisecond((self.clock * 1e3).round() as i64).unwrap();
        for directory in &self.folders {
            let log = directory.join(format!("{}.log", self.attempt));
            append(&log, format!("{stamp:.6} stdout F {fields}\n"));
        }
    }
}

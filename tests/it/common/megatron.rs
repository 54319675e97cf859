//! The log of a Megatron-LM job, as a container runtime writes it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{append, gzip};

pub const POD: &str = "llm_gpt-x7k2p_u1/main/0.log";
pub const OOM: &str = "[rank3]: torch.OutOfMemoryError: CUDA out of memory.";
pub const START: &str = "[before the start of training step]";
pub const DONE: &str = "[after training is done]";

pub fn step(number: u32) -> String {
    format!(
        " iteration {number}/ 900000 | elapsed time per iteration (ms): 10000.0 | lm loss: 2.0E+00 |"
    )
}

pub struct Megatron {
    pub now: jiff::Timestamp,
    pub step: u32,
}

impl Megatron {
    pub fn starting(seconds_ago: u64) -> Self {
        Self { now: jiff::Timestamp::now() - Duration::from_secs(seconds_ago), step: 0 }
    }

    /// `kind` is the stream, and whether the record ends its line.
    pub fn record(&mut self, after: u64, kind: &str, text: &str) -> String {
        self.now += Duration::from_secs(after);
        format!("{:.6} {kind} {text}\n", self.now)
    }

    pub fn say(&mut self, after: u64, text: &str) -> String {
        self.record(after, "stdout F", text)
    }

    /// Each takes ten seconds.
    pub fn steps(&mut self, count: u32) -> String {
        let numbers = self.step + 1..=self.step + count;
        self.step += count;
        numbers.map(|number| self.say(10, &step(number))).collect()
    }

    pub fn save(&mut self, seconds: u64) -> String {
        let step = self.step;
        self.say(0, &format!("saving checkpoint at iteration {step} to /c"))
            + &self
                .say(seconds, &format!("successfully saved checkpoint from iteration {step} to /c"))
    }

    pub fn restore(&mut self, after: u64, step: u32) -> String {
        self.step = step;
        self.say(after, &format!("successfully loaded checkpoint from /c at iteration {step}"))
            + &self.say(30, START)
    }
}

/// A log that the agent cannot finish reading within a test, until `end` cuts it short.
pub struct LongBacklog(PathBuf);

impl LongBacklog {
    /// Writes a rotation of `log`: `head`, and then a gigabyte of repeats of its last line.
    pub fn before(log: &Path, head: &str) -> Self {
        let line = format!("{}\n", head.lines().last().unwrap());
        let megabyte = gzip(line.repeat((1 << 20) / line.len()).as_bytes());
        let path = log.with_added_extension("20260301-100000.gz");
        append(&path, [gzip(head.as_bytes()), megabyte.repeat(1024)].concat());
        Self(path)
    }

    pub fn end(self) {
        File::create(self.0).unwrap();
    }
}

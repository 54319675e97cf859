//! Generates the log of a Megatron-LM job, in the CRI format that a container runtime writes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{append, gzip};

/// The path of a container's log below the kubelet's pod log directory.
pub const POD: &str = "llm_gpt-x7k2p_u1/main/0.log";
pub const OOM: &str = "[rank3]: torch.OutOfMemoryError: CUDA out of memory.";
pub const START: &str = "[before the start of training step]";
pub const DONE: &str = "[after training is done]";

/// Returns the step line for a step that took ten seconds, with no timestamp and no newline.
pub fn step(number: u32) -> String {
    format!(
        " iteration {number}/ 900000 | elapsed time per iteration (ms): 10000.0 | lm loss: 2.0E+00 |"
    )
}

/// A simulated job with a clock. Each method advances the clock and returns the new log records,
/// which the test then writes to a file. Nothing sleeps.
pub struct Megatron {
    /// The timestamp of the latest record.
    pub now: jiff::Timestamp,
    /// The latest step that was logged or restored.
    pub step: u32,
}

impl Megatron {
    pub fn starting(seconds_ago: u64) -> Self {
        Self { now: jiff::Timestamp::now() - Duration::from_secs(seconds_ago), step: 0 }
    }

    /// Returns one CRI record. `kind` is its stream and tag, such as `stdout F` for a full line or
    /// `stderr P` for a partial one.
    pub fn record(&mut self, after_secs: u64, kind: &str, text: &str) -> String {
        self.now += Duration::from_secs(after_secs);
        format!("{:.6} {kind} {text}\n", self.now)
    }

    /// Returns one full line on stdout.
    pub fn line(&mut self, after_secs: u64, text: &str) -> String {
        self.record(after_secs, "stdout F", text)
    }

    /// Returns the next `count` step lines, ten seconds apart.
    pub fn steps(&mut self, count: u32) -> String {
        let numbers = self.step + 1..=self.step + count;
        self.step += count;
        numbers.map(|number| self.line(10, &step(number))).collect()
    }

    /// Returns the start and the end of a checkpoint of the current step.
    pub fn checkpoint(&mut self, duration_secs: u64) -> String {
        let step = self.step;
        self.line(0, &format!("saving checkpoint at iteration {step} to /c"))
            + &self.line(
                duration_secs,
                &format!("successfully saved checkpoint from iteration {step} to /c"),
            )
    }

    /// Returns a restore of `step`, and the start of training 30 seconds later.
    pub fn restore(&mut self, after_secs: u64, step: u32) -> String {
        self.step = step;
        self.line(
            after_secs,
            &format!("successfully loaded checkpoint from /c at iteration {step}"),
        ) + &self.line(30, START)
    }
}

/// A log that is too long for the agent to finish within a test, which keeps the agent catching up
/// until `end` is called.
pub struct LongBacklog(PathBuf);

impl LongBacklog {
    /// Writes a gzipped rotation of `log` that holds `head` and then a gigabyte of repeats of its
    /// last line.
    pub fn before(log: &Path, head: &str) -> Self {
        let line = format!("{}\n", head.lines().last().unwrap());
        let megabyte = gzip(line.repeat((1 << 20) / line.len()).as_bytes());
        let path = log.with_added_extension("20260301-100000.gz");
        append(&path, [gzip(head.as_bytes()), megabyte.repeat(1024)].concat());
        Self(path)
    }

    /// Truncates the backlog, so that the agent reaches its end.
    pub fn end(self) {
        File::create(self.0).unwrap();
    }
}

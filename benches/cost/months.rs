//! The part `months`: checks that the agent's memory, file descriptors and storage level off over
//! ninety days of jobs that come and go. libfaketime moves the real agent's clock forward in ticks
//! of six hours.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::agent::Backend;
use crate::common::Agent;
use crate::logs::{self, Pod};
use crate::targets::Targets;
use crate::usage::{self, bytes_in};

const DAYS: usize = 90;
const TICKS_PER_DAY: usize = 4;
const TICK: Duration = Duration::from_secs(86_400 / TICKS_PER_DAY as u64);
/// The real time that the agent gets to read the logs of one tick.
const REAL_TIME_PER_TICK: Duration = Duration::from_millis(600);
/// The largest ratio of the third month's peak to the second month's that still counts as level.
const MAX_GROWTH: f64 = 1.1;

/// A pod that lives for a fixed number of ticks.
struct TimedPod {
    pod: Pod,
    path: PathBuf,
    trains: bool,
    ticks_left: usize,
}

impl TimedPod {
    fn new(pods: &Path, number: usize, now: Timestamp, trains: bool, ticks: usize) -> Self {
        let mut pod = Pod::new(number, now);
        pod.step_time = Duration::from_secs(60);
        pod.steps_between_checkpoints = 30;
        let path = logs::log_path(pods, &format!("pod{number}"));
        Self { pod, path, trains, ticks_left: ticks }
    }

    /// Writes the lines of one tick to a new file. Like the kubelet, it keeps one rotated file.
    fn write_tick(&mut self, until: Timestamp, is_failing: bool) -> Result<()> {
        _ = fs::rename(&self.path, self.path.with_extension("log.1"));
        let mut log: File = logs::create(&self.path)?;
        if !self.trains {
            (0..20).for_each(|_| self.pod.serve());
        } else if is_failing && self.pod.step > 0 {
            self.pod.restart();
        }
        while self.trains && self.pod.clock + 2 * self.pod.step_time < until {
            self.pod.train(1);
        }
        self.ticks_left -= 1;
        if self.trains && self.ticks_left == 0 {
            self.pod.print("[after training is done]");
        }
        self.pod.flush(&mut log)?;
        Ok(log.set_modified(UNIX_EPOCH + Duration::from_secs(self.pod.clock.as_second() as u64))?)
    }
}

/// The agent's resource use at the end of one tick.
struct Sample {
    resident_mib: f64,
    descriptors: f64,
    state_kib: f64,
    exchange_kib: f64,
}

pub fn run(targets: &mut Targets) -> Result<()> {
    let backend = Backend::start()?;
    let pods = tempfile::tempdir()?;
    let [clock, state, exchange] =
        ["clock", "state", "exchange"].map(|name| backend.directory.path().join(name));
    let library = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1")?.next();
    fs::write(&clock, "+0")?;
    let mut command = backend.agent(pods.path());
    command.arg("--exchange-dir").arg(&exchange).env("OTEL_METRIC_EXPORT_INTERVAL", "500");
    command.env("LD_PRELOAD", library.context("install faketime")??);
    command.env("FAKETIME_TIMESTAMP_FILE", &clock).env("FAKETIME_NO_CACHE", "1");
    let agent = Agent::start(command.env("DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1"));

    let ticks = DAYS * TICKS_PER_DAY;
    let mut live = vec![TimedPod::new(pods.path(), 0, Timestamp::now(), true, ticks + 1)];
    let mut ended = VecDeque::new();
    let mut started = 0;
    let mut samples = Vec::new();
    for tick in 0..ticks {
        let ahead = TICK * (tick as u32 + 1);
        let until = Timestamp::now() + ahead;
        // Each tick starts two training jobs and eight services.
        for (trains, lifetime) in
            [(true, 1), (true, 1 + tick % 8)].into_iter().chain([(false, 2); 8])
        {
            started += 1;
            live.push(TimedPod::new(pods.path(), started, until - TICK, trains, lifetime));
        }
        for pod in &mut live {
            pod.write_tick(until, tick % 3 == 0)?;
        }
        fs::write(clock.with_extension("next"), format!("+{}", ahead.as_secs()))?;
        fs::rename(clock.with_extension("next"), &clock)?;
        std::thread::sleep(REAL_TIME_PER_TICK);
        ended.push_back(Vec::from_iter(live.extract_if(.., |pod| pod.ticks_left == 0)));
        // The log of a pod that has ended is deleted two ticks later.
        for pod in ended.drain(..ended.len().saturating_sub(2)).flatten() {
            fs::remove_dir_all(
                pod.path.ancestors().nth(2).context("the log is not in a pod's directory")?,
            )?;
        }
        let pid = agent.process.id();
        samples.push(Sample {
            resident_mib: usage::proc_status(pid, "VmRSS")? / 1024.0,
            descriptors: usage::open_descriptors(pid)? as f64,
            state_kib: bytes_in(&state) as f64 / 1024.0,
            exchange_kib: bytes_in(&exchange) as f64 / 1024.0,
        });
    }
    // After a rotation, the agent waits briefly for late writes to the old file.
    std::thread::sleep(5 * REAL_TIME_PER_TICK);
    let longest_job = agent.jobs().into_iter().rfind(|job| job["name"] == "pod0");
    let reached = longest_job.and_then(|job| job["currentStep"].as_u64());
    let last = live[0].pod.step;
    ensure!(reached == Some(last), "the longest job is at step {reached:?} of {last}");
    ensure!(backend.has_received("goodput.job.id"), "nothing was exported");

    println!("{DAYS} days and {started} pods. Each month's peak, and month 3 / month 2:");
    type Figure = fn(&Sample) -> f64;
    let figures: [(&str, Figure); 4] = [
        ("MiB", |sample| sample.resident_mib),
        ("descriptors", |sample| sample.descriptors),
        ("KiB of state", |sample| sample.state_kib),
        ("KiB of exchange", |sample| sample.exchange_kib),
    ];
    for (name, figure) in figures {
        let peak = |month: &[Sample]| month.iter().map(figure).fold(0.0, f64::max);
        let months: Vec<f64> = samples.chunks(ticks / 3).map(peak).collect();
        targets.at_most(&format!("{name}: {months:.1?}"), months[2] / months[1], MAX_GROWTH);
    }
    Ok(())
}

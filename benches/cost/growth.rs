//! The part `growth`: checks that cost grows at most linearly. Each case multiplies one property of
//! the logs by ten, and measures both `goodput report` and an agent that reads them as a backlog.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::agent::Backend;
use crate::common::Agent;
use crate::logs::{self, NOISE_LINES, Pod};
use crate::targets::Targets;
use crate::usage::Usage;

const ROUNDS: usize = 5;
/// The largest growth in memory that still counts as constant.
const MAX_FLAT_GROWTH: f64 = 1.25;
/// The largest growth that still counts as linear in a tenfold input, with room for noise.
const MAX_LINEAR_GROWTH: f64 = 12.0;
const MAX_BACKLOG_MIB: f64 = 128.0;

/// The size of a set of generated logs.
#[derive(Clone, Copy)]
struct Shape {
    files: usize,
    /// Training runs that follow one another in each file.
    trainings: u64,
    /// Restarts in each training run.
    restarts: u64,
    /// Steps in each attempt.
    steps: u64,
    checkpoint_interval: u64,
    evaluation_interval: u64,
    /// Other lines for each step line.
    noise: u32,
}

const NEVER: u64 = u64::MAX;
const BASE: Shape = Shape {
    files: 1,
    trainings: 1,
    restarts: 0,
    steps: 10_000,
    checkpoint_interval: 1000,
    evaluation_interval: NEVER,
    noise: 0,
};

pub fn run(targets: &mut Targets) -> Result<()> {
    type Grow = fn(u64) -> Shape;
    let measures: [(&str, Grow); 8] = [
        ("bytes", |scale| Shape { noise: (NOISE_LINES + 1) * scale as u32 - 1, ..BASE }),
        ("steps", |scale| Shape {
            steps: 200_000 * scale,
            checkpoint_interval: 1000 * scale,
            ..BASE
        }),
        ("steps and checkpoints", |scale| Shape { steps: 200_000 * scale, ..BASE }),
        ("files", |scale| Shape { files: 200 * scale as usize, steps: 300, ..BASE }),
        ("restarts", |scale| Shape {
            restarts: 200 * scale,
            steps: 130,
            checkpoint_interval: 100,
            ..BASE
        }),
        ("evaluations", |scale| Shape { steps: 200_000 * scale, evaluation_interval: 4, ..BASE }),
        ("trainings", |scale| Shape {
            trainings: 400 * scale,
            steps: 50,
            checkpoint_interval: 20,
            ..BASE
        }),
        ("checkpoints at every step", |scale| Shape {
            steps: 100_000 * scale,
            checkpoint_interval: 1,
            ..BASE
        }),
    ];
    for (measure, grow) in measures {
        let small = measure_both(grow(1))?;
        let large = measure_both(grow(10))?;
        for (reader, small, large) in
            [("report", small.report, large.report), ("agent", small.agent, large.agent)]
        {
            let what = format!("10 x {measure}: {reader}'s");
            let (from, to) = (small.cpu_seconds, large.cpu_seconds);
            targets.at_most(
                &format!("{what} CPU, {to:.3} s / {from:.3} s"),
                to / from,
                MAX_LINEAR_GROWTH,
            );
            let (from, to) = (small.peak_mib, large.peak_mib);
            let what = format!("{what} memory, {to:.1} MiB / {from:.1} MiB");
            let limit = if ["bytes", "steps"].contains(&measure) {
                MAX_FLAT_GROWTH
            } else {
                MAX_LINEAR_GROWTH
            };
            targets.at_most(&what, to / from, limit);
        }
    }
    a_million_checkpoints(targets)
}

fn a_million_checkpoints(targets: &mut Targets) -> Result<()> {
    const CHECKPOINTS: u64 = 1_000_000;
    let pods = tempfile::tempdir()?;
    let backend = Backend::start()?;
    write_logs(pods.path(), Shape { steps: CHECKPOINTS, checkpoint_interval: 1, ..BASE })?;
    for when in ["as a backlog", "after a restart"] {
        let mut agent = Agent::start(&mut backend.agent(pods.path()));
        let found = agent.jobs()[0]["checkpointCount"].clone();
        ensure!(found == CHECKPOINTS, "the agent found {found} of {CHECKPOINTS} checkpoints");
        let what = format!("the agent's MiB with a million checkpoints {when}");
        let used = Usage::until_stopped(&mut agent.process)?;
        targets.at_most(&what, used.peak_mib, MAX_BACKLOG_MIB);
    }
    Ok(())
}

/// The median usage of the two ways to read the same logs.
struct Measured {
    report: Usage,
    agent: Usage,
}

fn measure_both(shape: Shape) -> Result<Measured> {
    let pods = tempfile::tempdir()?;
    let mut reports = Vec::new();
    let mut agents = Vec::new();
    let steps = write_logs(pods.path(), shape)?;
    for _ in 0..ROUNDS {
        reports.push(crate::report(pods.path(), steps)?);
        let backend = Backend::start()?;
        let mut agent = Agent::start(&mut backend.agent(pods.path()));
        let found = crate::total_steps(&agent.jobs());
        ensure!(found == steps, "the agent found {found} of {steps} steps");
        agents.push(Usage::until_stopped(&mut agent.process)?);
    }
    Ok(Measured { report: Usage::median(&reports), agent: Usage::median(&agents) })
}

/// Writes logs of the given shape under `pods`, and returns the number of step lines.
fn write_logs(pods: &Path, shape: Shape) -> Result<u64> {
    for number in 0..shape.files {
        let mut log =
            BufWriter::new(logs::create(&logs::log_path(pods, &format!("train{number}")))?);
        let mut pod = Pod::new(number, Timestamp::now() - Duration::from_secs(60 * 86_400));
        pod.steps_between_checkpoints = shape.checkpoint_interval;
        for training in 0..shape.trainings {
            if training > 0 {
                pod.start_next_training();
            }
            write_training(&mut pod, shape, &mut log)?;
        }
    }
    Ok(shape.files as u64 * shape.trainings * (shape.restarts + 1) * shape.steps)
}

fn write_training(pod: &mut Pod, shape: Shape, log: &mut impl Write) -> Result<()> {
    for attempt in 0..=shape.restarts {
        if attempt > 0 {
            pod.restart();
        }
        for _ in 0..shape.steps {
            pod.train(shape.noise);
            if pod.step.is_multiple_of(shape.evaluation_interval) {
                pod.evaluate();
            }
            pod.flush(log)?;
        }
    }
    Ok(())
}

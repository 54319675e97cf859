//! What ten times as much of one thing in the logs costs `report`, and the agent that finds them.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::agent::Backend;
use crate::common::Agent;
use crate::logs::{self, NOISE, Pod};
use crate::targets::Targets;
use crate::usage::Usage;

const ROUNDS: usize = 5;
/// How much more memory still counts as flat.
const FLAT: f64 = 1.25;
const MOST_MIB_FOR_A_BACKLOG: f64 = 128.0;

#[derive(Clone, Copy)]
struct Shape {
    files: usize,
    /// One after another, in each file.
    trainings: u64,
    /// Of each training.
    restarts: u64,
    /// Of each attempt.
    steps: u64,
    between_saves: u64,
    between_evaluations: u64,
    noise: u32,
}

const NEVER: u64 = u64::MAX;
const ONE: Shape = Shape {
    files: 1,
    trainings: 1,
    restarts: 0,
    steps: 10_000,
    between_saves: 1000,
    between_evaluations: NEVER,
    noise: 0,
};

pub fn run(targets: &mut Targets) -> Result<()> {
    type Grow = fn(u64) -> Shape;
    let measures: [(&str, Grow); 8] = [
        ("bytes", |by| Shape { noise: (NOISE + 1) * by as u32 - 1, ..ONE }),
        ("steps", |by| Shape { steps: 200_000 * by, between_saves: 1000 * by, ..ONE }),
        ("steps and saves", |by| Shape { steps: 200_000 * by, ..ONE }),
        ("files", |by| Shape { files: 200 * by as usize, steps: 300, ..ONE }),
        ("restarts", |by| Shape { restarts: 200 * by, steps: 130, between_saves: 100, ..ONE }),
        ("evaluations", |by| Shape { steps: 200_000 * by, between_evaluations: 4, ..ONE }),
        ("trainings", |by| Shape { trainings: 400 * by, steps: 50, between_saves: 20, ..ONE }),
        ("saves at every step", |by| Shape { steps: 100_000 * by, between_saves: 1, ..ONE }),
    ];
    for (measure, grow) in measures {
        let [small, large] = [measure_both(grow(1))?, measure_both(grow(10))?];
        for (reader, (small, large)) in ["report", "agent"].iter().zip(small.iter().zip(large)) {
            let what = format!("10 x {measure}: {reader}'s");
            let (from, to) = (small.cpu_seconds, large.cpu_seconds);
            targets.at_most(&format!("{what} CPU, {to:.3} s / {from:.3} s"), to / from, 12.0);
            let (from, to) = (small.peak_mib, large.peak_mib);
            let what = format!("{what} memory, {to:.1} MiB / {from:.1} MiB");
            let most = if ["bytes", "steps"].contains(&measure) { FLAT } else { 12.0 };
            targets.at_most(&what, to / from, most);
        }
    }
    a_million_checkpoints(targets)
}

fn a_million_checkpoints(targets: &mut Targets) -> Result<()> {
    const CHECKPOINTS: u64 = 1_000_000;
    let (pods, backend) = (tempfile::tempdir()?, Backend::start()?);
    write(pods.path(), Shape { steps: CHECKPOINTS, between_saves: 1, ..ONE })?;
    for when in ["as a backlog", "after a restart"] {
        let mut agent = Agent::start(&mut backend.agent(pods.path()));
        let found = agent.jobs()[0]["checkpointCount"].clone();
        ensure!(found == CHECKPOINTS, "the agent found {found} of {CHECKPOINTS} checkpoints");
        let what = format!("the agent's MiB with a million checkpoints {when}");
        let used = Usage::until_stopped(&mut agent.process)?;
        targets.at_most(&what, used.peak_mib, MOST_MIB_FOR_A_BACKLOG);
    }
    Ok(())
}

fn measure_both(shape: Shape) -> Result<[Usage; 2]> {
    let (pods, mut reports, mut agents) = (tempfile::tempdir()?, vec![], vec![]);
    let steps = write(pods.path(), shape)?;
    for _ in 0..ROUNDS {
        reports.push(crate::report(pods.path(), steps)?);
        let backend = Backend::start()?;
        let mut agent = Agent::start(&mut backend.agent(pods.path()));
        let found = crate::steps_of(&agent.jobs());
        ensure!(found == steps, "the agent found {found} of {steps} steps");
        agents.push(Usage::until_stopped(&mut agent.process)?);
    }
    Ok([reports, agents].map(|runs| Usage::median(&runs)))
}

/// Returns the steps.
fn write(pods: &Path, shape: Shape) -> Result<u64> {
    for number in 0..shape.files {
        let mut log = BufWriter::new(logs::create(&logs::log_of(pods, &format!("train{number}")))?);
        let mut pod = Pod::new(number, Timestamp::now() - Duration::from_secs(60 * 86_400));
        pod.steps_between_saves = shape.between_saves;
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
            if pod.step.is_multiple_of(shape.between_evaluations) {
                pod.evaluate();
            }
            pod.flush(log)?;
        }
    }
    Ok(())
}

//! Harmless noise in a good log must not change its ledger.
//!
//! Each seed writes the plain log of a custom loop with checkpoints and perhaps a crash, and then
//! the same log with noise added at random places.

use fastrand::Rng;

use super::script::{BUILT_IN, T0, account, only_job};
use crate::ledger::View;
use crate::model::snapshot::{AccountedJob, Category};
use crate::util::time::{Time, to_timestamp};

#[derive(Clone, Copy, Debug)]
enum Noise {
    /// A step number from somewhere else, below or far above the current one.
    StrayStep,
    /// A library's line in another time zone, a date in printed data, or one in the future.
    ForeignTimestamp,
    /// Another rank prints the latest step lines again, at once or from its buffer.
    RepeatedRank,
    Warning,
    /// A step line has lost its timestamp.
    UnstampedLine,
}

const ALL_NOISE: [Noise; 5] = [
    Noise::StrayStep,
    Noise::ForeignTimestamp,
    Noise::RepeatedRank,
    Noise::Warning,
    Noise::UnstampedLine,
];
const WARNINGS: [&str; 3] = [
    "UserWarning: Detected call of `lr_scheduler.step()` before `optimizer.step()`.",
    "[rank1]:[W301 ProcessGroupNCCL.cpp:1771] Failed to check the \"should dump\" flag on TCPStore",
    "Traceback (most recent call last):\n  File \"upload.py\", line 3\nConnectionError: retrying",
];
/// Noise is added only this many step lines away from any other kind of line, and from other noise.
const CLEAR_LINES: usize = 4;

#[derive(Clone)]
struct Line {
    /// `None` for a line with no timestamp.
    at: Option<Time>,
    text: String,
    step: Option<u64>,
}

impl Line {
    fn message(at: Option<Time>, text: impl Into<String>) -> Self {
        Self { at, text: text.into(), step: None }
    }

    fn step(at: Time, step: u64) -> Self {
        Self { at: Some(at), text: format!("step {step} loss 2.5"), step: Some(step) }
    }
}

fn good_log(rng: &mut Rng) -> Vec<Line> {
    let step_secs = [0.5, 2.0, 10.0][rng.usize(..3)];
    let stride = [1, 5, 20][rng.usize(..3)];
    let period = stride * rng.u64(20..40);
    let mut crash_at = rng.bool().then(|| period + stride * rng.u64(10..19));
    let mut now = T0;
    let mut lines = vec![Line::message(Some(now), "loading data")];
    now += 30.0;
    let mut step = 0;
    while step < 3 * period {
        step += stride;
        now += step_secs * stride as f64;
        lines.push(Line::step(now, step));
        if step % period == 0 {
            now += 15.0;
            lines.push(Line::message(Some(now), format!("saved checkpoint to /ckpt/step-{step}")));
        }
        if crash_at.take_if(|crash_step| *crash_step == step).is_some() {
            lines.push(Line::message(
                Some(now + 0.2),
                "torch.OutOfMemoryError: CUDA out of memory.",
            ));
            now += 200.0;
            step = period;
            lines.push(Line::message(Some(now), format!("resuming from /ckpt/step-{step}")));
            now += 20.0;
        }
    }
    lines.push(Line::message(Some(now + 1.0), "training finished"));
    lines
}

/// Returns the lines that take the place of the last of the `recent` step lines.
fn with_noise(noise: Noise, recent: &[Line], rng: &mut Rng) -> Vec<Line> {
    let line = recent[recent.len() - 1].clone();
    let (at, step) = line.at.zip(line.step).unwrap();
    let added = match noise {
        Noise::StrayStep => {
            let older = recent[0].step.unwrap();
            vec![Line::step(at, if rng.bool() { rng.u64(..=older) } else { step + 1_000_000 })]
        }
        Noise::ForeignTimestamp => {
            let offset_hours = [2.0, -7.0, 5.5, -24.0 * 900.0, 24.0 * 40.0][rng.usize(..5)];
            vec![Line::message(Some(at + 3600.0 * offset_hours), "prefetch done")]
        }
        Noise::RepeatedRank => recent[rng.usize(..recent.len())..].to_vec(),
        Noise::Warning => vec![Line::message(None, WARNINGS[rng.usize(..WARNINGS.len())])],
        Noise::UnstampedLine => return vec![Line { at: None, ..line }],
    };
    [vec![line], added].concat()
}

fn job(lines: &[Line]) -> (AccountedJob, String) {
    let render = |line: &Line| match line.at {
        Some(at) => {
            format!("{} INFO {}\n", to_timestamp(at).strftime("%Y-%m-%d %H:%M:%S%.3f"), line.text)
        }
        None => format!("{}\n", line.text),
    };
    let log: String = lines.iter().map(render).collect();
    let jobs = account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine);
    assert_eq!(jobs.len(), 1, "{log}");
    (only_job(jobs), log)
}

/// Returns what the ledger concluded, with times to a hundredth of a second.
fn conclusions(job: &AccountedJob) -> String {
    let times = Category::ALL.map(|category| job.times.get(category));
    let checkpoints: Vec<_> = job.checkpoints.iter().map(|checkpoint| checkpoint.step).collect();
    let interruptions: Vec<_> = (job.interruptions.iter())
        .map(|interruption| {
            (interruption.reason, interruption.last_step, interruption.checkpoint_step)
        })
        .collect();
    format!("{:?} {:?} {times:.2?} {checkpoints:?} {interruptions:?}", job.status, job.highest_step)
}

#[test]
fn harmless_noise_does_not_change_the_ledger() {
    let seeds = std::env::var("GOODPUT_TEST_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let mut counts = [0; ALL_NOISE.len()];
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let good = good_log(&mut rng);
        let (mut noisy, mut added, mut clear_from) = (Vec::new(), Vec::new(), CLEAR_LINES);
        for (index, line) in good.iter().enumerate() {
            let around =
                (index >= clear_from).then(|| good.get(index - CLEAR_LINES..=index + CLEAR_LINES));
            let is_clear =
                around.flatten().is_some_and(|lines| lines.iter().all(|line| line.step.is_some()));
            if is_clear && rng.usize(..8) == 0 {
                let kind = rng.usize(..ALL_NOISE.len());
                noisy.extend(with_noise(
                    ALL_NOISE[kind],
                    &good[index - CLEAR_LINES..=index],
                    &mut rng,
                ));
                added.push((ALL_NOISE[kind], line.step));
                counts[kind] += 1;
                clear_from = index + CLEAR_LINES;
            } else {
                noisy.push(line.clone());
            }
        }
        let ((want, _), (got, log)) = (job(&good), job(&noisy));
        assert_eq!(want.checkpoints.len(), 3, "seed {seed}");
        assert_eq!(conclusions(&got), conclusions(&want), "seed {seed}, with {added:?}:\n{log}");
    }
    assert!(counts.iter().all(|count| *count > 0), "some noise was never added: {counts:?}");
}

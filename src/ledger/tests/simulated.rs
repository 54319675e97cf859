//! Random jobs whose true figures are known, because the simulation records them as it writes the
//! logs.

use fastrand::Rng;

use super::script::{BUILT_IN, OOM, Rank, Script, WATCHDOG, only_job, parse_source};
use crate::ledger::{self, View, period};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{Category, Status};

#[derive(Clone, Copy, PartialEq)]
enum CheckpointMode {
    Blocking,
    /// `logs_release` is whether the log shows when the checkpoint stops blocking training.
    Background {
        logs_release: bool,
    },
}

/// One random job, with hangs, crashes and rollbacks. `run` writes its logs to `script`.
struct Simulation {
    rng: Rng,
    script: Script,
    checkpoint_mode: CheckpointMode,
    save_every: u64,
    save_time: f64,
    evaluate_every: u64,
    jitter: f64,
    /// The duration of each step that has not been rolled back.
    kept_step_secs: Vec<f64>,
    checkpoints: Vec<u64>,
    /// The checkpoint being written in the background: its step, and the step after which it is
    /// done.
    writing: Option<(u64, u64)>,
    restores: Vec<u64>,
    checkpoint_secs: f64,
    evaluation_secs: f64,
}

impl Simulation {
    fn run(seed: u64) -> Self {
        let (mut rng, mut script) = (Rng::with_seed(seed), Script::new());
        script.step_time = 0.5 + 15.0 * rng.f64();
        script.log_interval = [1, 1, 5, 10, 25][rng.usize(..5)];
        script.total_steps = 100 * rng.u64(8..16);
        script.two_pods = rng.bool();
        script.zone = 3600 * rng.i32(-8..9);
        let mut simulation = Self {
            checkpoint_mode: [
                CheckpointMode::Blocking,
                CheckpointMode::Background { logs_release: true },
                CheckpointMode::Background { logs_release: false },
            ][rng.usize(..3)],
            save_every: [100, 130, 200][rng.usize(..3)],
            save_time: script.step_time * (0.5 + 6.0 * rng.f64()),
            evaluate_every: [250, 400, u64::MAX][rng.usize(..3)],
            jitter: 0.06 * rng.f64(),
            kept_step_secs: Vec::new(),
            checkpoints: Vec::new(),
            writing: None,
            restores: Vec::new(),
            checkpoint_secs: 0.0,
            evaluation_secs: 0.0,
            rng,
            script,
        };
        simulation.train();
        simulation
    }

    fn random_between(&mut self, min: f64, max: f64) -> f64 {
        min + (max - min) * self.rng.f64()
    }

    fn train(&mut self) {
        let startup = self.random_between(20.0, 300.0);
        self.script.start(startup, 0);
        while self.script.step < self.script.total_steps {
            let took =
                self.script.step_time * self.random_between(1.0 - self.jitter, 1.0 + self.jitter);
            match self.rng.u32(..1500) {
                0..3 if self.restores.len() < 6 => {
                    self.die(took);
                    continue;
                }
                // A hang before an attempt's first step line would look the same as a slow
                // start-up.
                3..5 if self.script.step
                    > self.restores.last().unwrap_or(&0) + self.script.log_interval =>
                {
                    let hang = self.script.step_time * self.random_between(30.0, 200.0);
                    self.script.wait(hang);
                }
                _ => {}
            }
            self.script.one_step(took);
            self.kept_step_secs.push(took);
            self.pause();
        }
        self.script.finish_training();
        if let Some((step, _)) = self.writing {
            self.script.wait(1.0).finish_save(step);
        }
        self.script.wait(3.0).print_all("exiting");
    }

    /// Runs the evaluation and the checkpoint that are due after the current step.
    fn pause(&mut self) {
        let step = self.script.step;
        if let Some((saved, _)) = self.writing.take_if(|(_, until)| *until == step) {
            self.script.finish_save(saved);
            self.checkpoints.push(saved);
        }
        if step.is_multiple_of(self.evaluate_every) {
            let took = self.script.step_time * self.random_between(4.0, 5.0);
            self.script.evaluate(took);
            self.evaluation_secs += took;
        }
        if step.is_multiple_of(self.save_every) && step < self.script.total_steps {
            let took = self.save_time * self.random_between(0.9, 1.1);
            self.checkpoint_secs += took;
            self.script.begin_save().wait(took);
            match self.checkpoint_mode {
                CheckpointMode::Blocking => {
                    self.script.finish_save(step);
                    self.checkpoints.push(step);
                }
                CheckpointMode::Background { logs_release } => {
                    if logs_release {
                        self.script.release_save();
                    }
                    self.writing = Some((step, step + self.rng.u64(3..40)));
                }
            }
        }
    }

    /// Ends the attempt during a step, and starts the next one from the latest checkpoint or, now
    /// and then, from the one before.
    fn die(&mut self, step_time: f64) {
        let (into_step, downtime, resume) = (
            step_time * self.rng.f64(),
            self.random_between(30.0, 900.0),
            self.random_between(20.0, 200.0),
        );
        self.script.wait(into_step);
        let is_silent = match self.rng.u8(..4) {
            0 => true,
            1 => {
                self.script.wait(600.0).print_all(WATCHDOG);
                false
            }
            _ => {
                self.script
                    .print(Rank::Last, OOM)
                    .wait(1.0)
                    .print_all("Sending process 7 closing signal SIGTERM");
                false
            }
        };
        match self.rng.u8(..3) {
            0 if !is_silent => self.script.wait(downtime),
            1 => self.script.new_containers(downtime),
            _ => self.script.new_pods(downtime),
        };
        if self.rng.u8(..4) == 0 {
            self.checkpoints.pop();
        }
        let restored = self.checkpoints.last().copied().unwrap_or(0);
        self.kept_step_secs.truncate(restored as usize);
        self.restores.push(restored);
        self.writing = None;
        self.script.start(resume, restored);
    }
}

/// Returns the logs of the random job for `seed`.
pub fn script(seed: u64) -> Script {
    Simulation::run(seed).script
}

/// Returns the seeds to test: as many as `GOODPUT_TEST_SEEDS` says, or else `default`.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("GOODPUT_TEST_SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn goodput_is_within_a_fifth_of_a_point_and_the_categories_add_up() {
    let mut mismatches = Vec::new();
    for seed in seeds(300) {
        let truth = Simulation::run(seed);
        let (job, wall) = (truth.script.job(), truth.script.clock);
        let restores: Vec<u64> = job
            .interruptions
            .iter()
            .map(|interruption| interruption.checkpoint_step.unwrap())
            .collect();
        let points =
            |category, seconds: f64| 100.0 * (job.times.get(category).unwrap() - seconds) / wall;
        let errors = [
            points(Category::Productive, truth.kept_step_secs.iter().sum()),
            points(Category::Checkpoint, truth.checkpoint_secs),
            points(Category::Evaluation, truth.evaluation_secs),
        ];
        // Checkpoint time gets a wider margin. It is an estimate if a checkpoint does not log when
        // it stops blocking, and a hang or a kill follows.
        if errors[0].abs() > 0.2
            || errors.iter().any(|error| error.abs() > 1.0)
            || restores != truth.restores
        {
            mismatches.push(format!(
                "seed {seed}: points off {errors:.2?}, restores {restores:?} for {:?}",
                truth.restores
            ));
        }
        assert_eq!(job.status, Status::Succeeded, "seed {seed}");
        assert!((job.times.total().unwrap() - wall).abs() < 1e-3, "seed {seed}");
        assert!(
            job.timeline.array_windows().all(|[a, b]| a.end == b.start && a.start < a.end),
            "seed {seed}"
        );
        let lost: f64 =
            job.interruptions.iter().map(|interruption| interruption.t_ch.unwrap().0).sum();
        assert!((job.times.get(Category::LostWork).unwrap() - lost).abs() < 1e-3, "seed {seed}");
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn neither_the_order_of_files_nor_the_size_of_reads_changes_the_result() {
    for seed in seeds(100) {
        let Simulation { mut rng, script, .. } = Simulation::run(seed);
        let max_read_bytes = [3, 200, 20_000][rng.usize(..3)];
        let mut sources = Vec::new();
        for (path, log) in &script.logs {
            let mut rest = log.as_bytes();
            let reads = std::iter::from_fn(|| {
                rest.split_off(..rng.usize(1..=max_read_bytes).min(rest.len()))
                    .filter(|read| !read.is_empty())
            });
            sources.push(parse_source(&BUILT_IN, path, reads));
        }
        rng.shuffle(&mut sources);
        assert_eq!(
            only_job(ledger::jobs(
                &crate::ledger::LedgerInput::new(&JobKey::new("gpt"), sources),
                View::AsOfLastLine
            )),
            script.job(),
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_logs_never_panic_and_their_timelines_have_no_gap_or_overlap() {
    let recorded =
        crate::commands::demo::RECORDING.map(|(path, bytes)| (path.to_owned(), bytes.to_vec()));
    for seed in seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let logs: Vec<(String, Vec<u8>)> = if rng.bool() {
            recorded.to_vec()
        } else {
            Simulation::run(seed)
                .script
                .logs
                .into_iter()
                .map(|(path, log)| (path, log.into()))
                .collect()
        };
        let is_plain = rng.u8(..3) == 0;
        let damaged = |(path, log): &(String, Vec<u8>)| {
            let text = |record: &[u8]| {
                if is_plain {
                    record.splitn(4, |byte| *byte == b' ').last().unwrap().to_vec()
                } else {
                    record.to_vec()
                }
            };
            let mut lines: Vec<Vec<u8>> =
                log.split_inclusive(|byte| *byte == b'\n').map(text).collect();
            for _ in 0..rng.usize(..40) {
                let (a, b) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
                let at = rng.usize(..lines[a].len());
                match rng.u8(..5) {
                    0 => lines.swap(a, b),
                    1 => lines[a] = lines[b].clone(),
                    2 => lines[a][at] = rng.u8(..),
                    3 => lines[a][at..]
                        .iter_mut()
                        .filter(|byte| byte.is_ascii_digit())
                        .take(3)
                        .for_each(|byte| *byte = rng.u8(b'0'..=b'9')),
                    _ => lines[a].truncate(at + 1),
                }
            }
            parse_source(&BUILT_IN, path, lines.iter().map(Vec::as_slice))
        };
        for job in ledger::jobs(
            &crate::ledger::LedgerInput::new(
                &JobKey::new("gpt"),
                logs.iter().map(damaged).collect(),
            ),
            View::AsOfLastLine,
        ) {
            assert!(
                job.timeline
                    .array_windows()
                    .all(|[a, b]| (a.end - b.start).abs() < 1e-3 && a.start <= a.end),
                "seed {seed}"
            );
            assert!(
                job.goodput.is_none_or(|goodput| (0.0..=1.0).contains(&goodput)),
                "seed {seed}"
            );
            let promises = job.advice.iter().filter_map(|advice| advice.goodput);
            let middle = job.timeline.get(job.timeline.len() / 2).map_or(0.0, |part| part.start);
            let later = period::narrow_to_period(job.clone(), &(middle..f64::MAX));
            let mut ratios = promises.chain(later.and_then(|later| later.goodput));
            assert!(ratios.all(|goodput| (0.0..=1.0).contains(&goodput)), "seed {seed}");
        }
    }
}

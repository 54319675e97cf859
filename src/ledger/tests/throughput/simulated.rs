//! Random jobs whose waits for data are spiky, and that print their throughput in every form. Their
//! figures are compared with the truth, with and without compaction.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::ledger::tests::compaction::TwinReaders;
use crate::ledger::tests::script::{
    BUILT_IN, Script, T0, account_sources, event_source, only_job, parse_source,
};
use crate::ledger::tests::simulated::seeds;
use crate::ledger::{self, LedgerInput, View};
use crate::model::snapshot::AccountedJob;
use crate::parse::event_file::writer::{EventWriter, file_name};

const GPUS: u32 = 8;
const COMPUTE_SECS: f64 = 2.0;
const TOKEN_NAMES: [&str; 4] =
    ["tokens_per_step", "consumed_tokens", "tokens_per_second", "tokens_per_second_per_gpu"];

/// Where a job prints its readings.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    StepLines,
    OwnLines,
    EventFile,
    LogAndEventFile,
}

/// What some steps did.
#[derive(Clone, Copy, Default)]
struct Totals {
    steps: f64,
    tokens: f64,
    wait_secs: f64,
    secs: f64,
}

struct Simulation {
    script: Script,
    rng: Rng,
    place: Place,
    tokens_name: &'static str,
    prints_share: bool,
    /// The framework's timer runs on during a checkpoint.
    times_pauses: bool,
    /// The events of each attempt, by path.
    event_files: BTreeMap<String, EventWriter>,
    /// The truth: the totals up to each step that is kept, without start-up and stalls.
    kept: Vec<Totals>,
    /// What the framework has measured since its last step line.
    measured: Totals,
}

impl Simulation {
    fn new(seed: u64, places: &[Place]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut script = Script::new();
        script.log_interval = [1, 5, 20][rng.usize(..3)];
        let mut simulation = Self {
            script,
            place: places[rng.usize(..places.len())],
            tokens_name: TOKEN_NAMES[rng.usize(..TOKEN_NAMES.len())],
            prints_share: rng.bool(),
            times_pauses: rng.bool(),
            rng,
            event_files: BTreeMap::new(),
            kept: vec![Totals::default()],
            measured: Totals::default(),
        };
        simulation.start(0);
        simulation
    }

    fn start(&mut self, step: u64) {
        self.kept.truncate(step as usize + 1);
        self.script.launch(GPUS, step).event("values", r#""samples_per_step": 64"#);
        let now = T0 + self.script.clock;
        if matches!(self.place, Place::EventFile | Place::LogAndEventFile) {
            let path = format!("/runs/a/{}", file_name(now, "gpu-7", 42));
            self.event_files.insert(path, EventWriter::open(now));
        }
        self.measured = Totals::default();
        self.wait_for_data(40.0);
    }

    /// A wait that belongs to start-up or to a stall, and that the framework prints like any other.
    fn wait_for_data(&mut self, secs: f64) {
        self.script.wait(secs);
        self.measured.wait_secs += secs;
        self.measured.secs += secs;
    }

    fn train(&mut self, steps: u64) {
        for _ in 0..steps {
            let is_spike = self.rng.u32(..8) == 0;
            let wait_secs = if is_spike { 1.5 + self.rng.f64() } else { 0.02 * self.rng.f64() };
            let (secs, tokens) = (COMPUTE_SECS + wait_secs, f64::from(self.rng.u32(9500..10_500)));
            let mut kept = self.kept[self.kept.len() - 1];
            for totals in [&mut kept, &mut self.measured] {
                totals.steps += 1.0;
                totals.tokens += tokens;
                totals.wait_secs += wait_secs;
                totals.secs += secs;
            }
            self.kept.push(kept);
            self.script.wait(secs).step += 1;
            if self.script.step.is_multiple_of(self.script.log_interval) {
                self.print_step(kept.tokens);
            }
        }
    }

    fn print_step(&mut self, consumed_tokens: f64) {
        let Totals { steps, tokens, wait_secs, secs } = std::mem::take(&mut self.measured);
        let tokens = match self.tokens_name {
            "tokens_per_step" => tokens / steps,
            "consumed_tokens" => consumed_tokens,
            "tokens_per_second" => tokens / secs,
            _ => tokens / secs / f64::from(GPUS),
        };
        let wait = match self.prints_share {
            true => ("data_time_share", wait_secs / secs),
            false => ("data_time", wait_secs / steps),
        };
        let readings = [(self.tokens_name, tokens), wait];
        let fields = readings.map(|(name, value)| format!(r#""{name}": {value:.5}"#)).join(", ");
        let (step, now) = (self.script.step, T0 + self.script.clock);
        let number = format!(r#""step": {step}"#);
        match self.place {
            Place::StepLines | Place::LogAndEventFile => {
                self.script.event("step", &format!("{number}, {fields}"))
            }
            Place::OwnLines => self.script.event("step", &number).event("values", &fields),
            Place::EventFile => self.script.event("step", &number),
        };
        if let Some(events) = self.event_files.values_mut().next_back() {
            // One tag comes before the one that counts the steps, and one after it.
            for (tag, value) in [readings[1], ("loss", 2.5), readings[0]] {
                events.scalar(now, step as i64, tag, value as _);
            }
        }
    }

    /// Trains up to the next checkpoint. It may stall first, or crash and do some steps again.
    fn train_and_save(&mut self) {
        let saved_step = self.script.step;
        match self.rng.u32(..8) {
            0 => {
                self.train(100);
                let secs = 200.0 + 400.0 * self.rng.f64();
                self.wait_for_data(secs);
            }
            1 if saved_step > 0 => {
                let steps = self.rng.u64(60..200);
                self.train(steps);
                self.script.crash();
                self.start(saved_step);
            }
            _ => {}
        }
        self.train(saved_step + 200 - self.script.step);
        self.script.checkpoint(25.0);
        self.measured.secs += if self.times_pauses { 25.0 } else { 0.0 };
    }

    fn job(&self) -> AccountedJob {
        let logs = self.script.logs.iter();
        let logs =
            logs.map(|(path, log)| parse_source(&BUILT_IN, path, [log.as_bytes()].into_iter()));
        let files = self.event_files.iter().map(|(path, events)| event_source(path, &events.bytes));
        only_job(account_sources(logs.chain(files).collect(), View::AsOfLastLine))
    }

    /// Asserts that the job's figures are true, and returns the error of its data wait as a share.
    #[track_caller]
    fn assert_true(&self, job: &AccountedJob, seed: u64) -> f64 {
        let (truth, efficiency) = (self.kept[self.kept.len() - 1], &job.efficiency);
        let error = |name: &str, got: Option<f64>, want: f64, tolerance: f64| {
            let error = (got.unwrap_or(f64::NAN) / want - 1.0).abs();
            let form = (self.place, self.tokens_name, self.prints_share, self.script.log_interval);
            assert!(error <= tolerance, "seed {seed}, {form:?}: {name} is {got:?}, not {want}");
            error
        };
        error("steps", efficiency.steps, truth.steps, 0.0);
        error("samples", efficiency.samples, 64.0 * truth.steps, 0.0);
        error("tokens", efficiency.tokens, truth.tokens, 0.01);
        error("tokens a second", efficiency.tokens_per_second, truth.tokens / truth.secs, 0.02);
        error("data wait", super::data_wait(job), truth.wait_secs, 0.05)
    }
}

#[test]
fn random_jobs_have_their_true_work_and_data_wait() {
    let mut worst = 0.0_f64;
    for seed in seeds(24) {
        let places = [Place::StepLines, Place::OwnLines, Place::EventFile, Place::LogAndEventFile];
        let mut simulation = Simulation::new(seed, &places);
        (0..10).for_each(|_| simulation.train_and_save());
        worst = worst.max(simulation.assert_true(&simulation.job(), seed));
    }
    println!("the data wait was off by at most {:.2}%", 100.0 * worst);
}

fn job_of(input: &LedgerInput) -> AccountedJob {
    only_job(ledger::jobs(input, View::AsOfLastLine))
}

/// Runs a job until it has been compacted twice.
fn compacted_job(seed: u64) -> (Simulation, TwinReaders) {
    let mut simulation = Simulation::new(seed, &[Place::StepLines, Place::OwnLines]);
    let mut twins = TwinReaders::default();
    while twins.cuts < 2 {
        (0..20).for_each(|_| simulation.train_and_save());
        twins.read(&mut simulation.script.logs);
    }
    (simulation, twins)
}

#[test]
fn compaction_keeps_the_work_and_the_data_wait() {
    for seed in seeds(3) {
        let (mut simulation, mut twins) = compacted_job(seed);
        (0..3).for_each(|_| simulation.train_and_save());
        twins.read(&mut simulation.script.logs);
        let jobs = [twins.full_input(), twins.compacted_input()].map(|input| job_of(&input));
        simulation.assert_true(&jobs[1], seed);
        let [whole, compacted] = jobs.each_ref().map(|job| {
            [job.efficiency.tokens, job.efficiency.tokens_per_second, super::data_wait(job)]
        });
        for (whole, compacted) in whole.into_iter().zip(compacted) {
            let error = compacted.unwrap() / whole.unwrap() - 1.0;
            assert!(error.abs() < 1e-3, "seed {seed}: {compacted:?}, not {whole:?}");
        }
    }
}

#[test]
fn a_rollback_into_compacted_history_takes_its_share_of_the_work() {
    for restored_step in [2000, 0] {
        let (mut simulation, mut twins) = compacted_job(0);
        simulation.script.crash();
        simulation.start(restored_step);
        simulation.train(400);
        twins.read(&mut simulation.script.logs);
        let job = job_of(&twins.compacted_input());
        let truth = simulation.kept[simulation.kept.len() - 1];
        let figures = [
            (job.efficiency.steps, truth.steps, 1e-9),
            (job.efficiency.tokens, truth.tokens, 0.02),
            (super::data_wait(&job), truth.wait_secs, 0.1),
        ];
        for (got, want, tolerance) in figures {
            assert!((got.unwrap() / want - 1.0).abs() < tolerance, "{got:?}, not {want}");
        }
    }
}

#[test]
fn history_that_an_earlier_version_compacted_leaves_the_totals_unknown() {
    let (simulation, mut twins) = compacted_job(0);
    let compacted = &mut std::sync::Arc::make_mut(twins.history.as_mut().unwrap()).job_at_cut;
    (compacted.work, compacted.sums.work) = Default::default();
    let job = job_of(&twins.compacted_input());
    assert_eq!((job.efficiency.steps, job.efficiency.tokens), (None, None));
    let truth = simulation.kept[simulation.kept.len() - 1];
    assert!(
        (job.efficiency.tokens_per_second.unwrap() * truth.secs / truth.tokens - 1.0).abs() < 0.05
    );
    assert!(job.caveats.iter().any(|caveat| caveat.code() == "data_wait_partial"));
}

//! Slowdowns: what is charged and what is not, what coincided, and that compaction changes neither.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;

use super::compaction::TwinReaders;
use super::script::{BUILT_IN, OOM, Rank, Script, T0, account, only_job};
use super::simulated::{self, seeds};
use crate::ledger::{self, CompactedHistory, LedgerInput, View};
use crate::model::gpu::device::Throttle;
use crate::model::gpu_usage::{GpuUsage, Throttling};
use crate::model::origin::Origin;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::{AccountedJob, Alert, Category, CoincidenceKind, DecisionKind, Job};
use crate::util::codec;
use crate::util::time::to_timestamp;

/// By how much a step is slower, from the share of the job that is done.
type Shape = fn(f64) -> f64;
/// The time of a step as a share of the usual, from its number.
type Noise = fn(&mut Rng, u64) -> f64;

const SHAPES: [(&str, Shape); 5] = [
    ("doubles", |done| if done > 0.5 { 2.0 } else { 1.0 }),
    ("slow period", |done| if done > 0.4 && done <= 0.7 { 1.8 } else { 1.0 }),
    ("slow start", |done| if done <= 0.3 { 1.8 } else { 1.0 }),
    ("drifts from the start", |done| 1.0 + done),
    ("drifts later", |done| 1.0 + (done - 0.4).max(0.0) * 1.5),
];
const SLIGHT_JITTER: Noise = |rng, _| 0.97 + 0.06 * rng.f64();
const NOISES: [(&str, Noise); 6] = [
    ("slight", SLIGHT_JITTER),
    ("wide", |rng, _| 0.5 + rng.f64()),
    ("heavy tail", |rng, _| {
        0.97 + 0.06 * rng.f64() + if rng.f64() < 0.04 { rng.f64().powf(-0.5) } else { 0.0 }
    }),
    ("every fourth step waits", |rng, step| {
        SLIGHT_JITTER(rng, step) + if step % 4 == 0 { 1.5 } else { 0.0 }
    }),
    ("a delay every 50 steps", |rng, step| {
        SLIGHT_JITTER(rng, step) + if step % 50 == 0 { 10.0 } else { 0.0 }
    }),
    ("sorted by length", |rng, step| {
        SLIGHT_JITTER(rng, step) * (1.4 - 0.8 * (step % 50) as f64 / 50.0)
    }),
];

/// The length of a job.
#[derive(Clone, Copy, Debug)]
struct Size {
    steps: u64,
    step_secs: f64,
    log_interval: u64,
}

const TWO_MINUTES: Size = Size { steps: 400, step_secs: 0.25, log_interval: 1 };
const TWO_HOURS: Size = Size { steps: 2000, step_secs: 3.0, log_interval: 5 };
const TWO_MONTHS: Size = Size { steps: 100_000, step_secs: 50.0, log_interval: 100 };
const SIZES: [Size; 3] = [TWO_MINUTES, TWO_HOURS, TWO_MONTHS];

/// Returns a finished job, and the seconds by which its steps were made slower.
fn simulate(size: Size, shape: Shape, noise: Noise, seed: u64) -> (AccountedJob, f64) {
    let (mut script, mut rng, mut added_secs) = (Script::new(), Rng::with_seed(seed), 0.0);
    (script.step_time, script.log_interval) = (size.step_secs, size.log_interval);
    script.total_steps = size.steps;
    script.start(20.0, 0);
    for step in 1..=size.steps {
        let usual_secs = size.step_secs * noise(&mut rng, step);
        let seconds = usual_secs * shape(step as f64 / size.steps as f64);
        added_secs += seconds - usual_secs;
        script.one_step(seconds);
        if step % (size.steps / 4) == 0 {
            script.save(4.0 * size.step_secs);
        }
    }
    (script.finish_training().job(), added_secs)
}

fn slowdown_secs(job: &Job) -> f64 {
    job.efficiency.slowdown_time.expect("the job has a slowdown time").0
}

fn slowdown_share(job: &Job) -> f64 {
    slowdown_secs(job) / job.times.get(Category::Productive).unwrap().max(1.0)
}

#[track_caller]
fn assert_charged(job: &Job, want_secs: f64) {
    let got_secs = slowdown_secs(job);
    assert!((got_secs - want_secs).abs() <= 0.02 * want_secs, "{want_secs}: {:?}", job.efficiency);
}

fn slow_steps(job: &Job) -> Vec<(u64, u64)> {
    let slowdowns = job.efficiency.slowdowns.iter();
    slowdowns.map(|slowdown| (slowdown.from_step.unwrap(), slowdown.to_step.unwrap())).collect()
}

fn coincidences(job: &Job) -> Vec<CoincidenceKind> {
    let all = job.efficiency.slowdowns.iter().flat_map(|slowdown| &slowdown.coincided_with);
    all.map(|coincidence| coincidence.kind).collect()
}

/// Continues a script to `step`, at another step time.
fn train(script: &mut Script, step_secs: f64, step: u64) -> &mut Script {
    script.step_time = step_secs;
    script.train_to(step)
}

fn job_of(input: &LedgerInput) -> AccountedJob {
    only_job(ledger::jobs(input, View::AsOfLastLine))
}

/// Returns the job of a plain loop. `step` gives a step's seconds, and the end of its line.
fn plain_job(steps: u64, format: &str, mut step: impl FnMut(u64) -> (f64, String)) -> AccountedJob {
    let (mut log, mut now) = (String::new(), T0 + 0.4);
    for number in 1..=steps {
        let (seconds, fields) = step(number);
        now += seconds;
        let timestamp = to_timestamp(now).strftime(format);
        log += &format!("{timestamp} step {number}/{steps} loss 2.5 {fields}\n");
    }
    only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine))
}

const MILLISECONDS: &str = "%F %T%.3f";
const WHOLE_SECONDS: &str = "%F %T";

#[test]
fn every_shape_of_slowdown_is_charged_to_within_five_percent_in_jobs_of_any_length() {
    let mut worst_error: f64 = 0.0;
    for size in SIZES {
        for (name, shape) in SHAPES {
            let errors = seeds(4).map(|seed| {
                let (job, added_secs) = simulate(size, shape, SLIGHT_JITTER, seed);
                (slowdown_secs(&job) / added_secs - 1.0).abs()
            });
            let error = errors.fold(0.0, f64::max);
            println!("| {} steps | {name} | {:.1}% |", size.steps, 100.0 * error);
            worst_error = worst_error.max(error);
        }
    }
    assert!(worst_error < 0.05);
}

#[test]
fn a_doubled_step_time_is_found_through_any_noise() {
    let mut worst_error: f64 = 0.0;
    for (name, noise) in NOISES {
        let errors = seeds(4).map(|seed| {
            let (job, added_secs) = simulate(TWO_MONTHS, SHAPES[0].1, noise, seed);
            (slowdown_secs(&job) / added_secs - 1.0).abs()
        });
        let error = errors.fold(0.0, f64::max);
        println!("| {name} | {:.1}% |", 100.0 * error);
        worst_error = worst_error.max(error);
    }
    assert!(worst_error < 0.05);
}

#[test]
fn jitter_and_recurring_delays_are_no_slowdown() {
    let mut charged = Vec::new();
    for size in SIZES {
        for (name, noise) in NOISES {
            for seed in seeds(4) {
                let share = slowdown_share(&simulate(size, |_| 1.0, noise, seed).0);
                if share >= 0.01 {
                    charged.push(format!("{size:?}, {name}, seed {seed}: {share}"));
                }
            }
        }
    }
    assert!(charged.is_empty(), "{charged:#?}");
}

#[test]
fn hangs_checkpoints_and_restarts_are_no_slowdown() {
    for seed in seeds(100) {
        let job = simulated::script(seed).job();
        assert!(slowdown_share(&job) < 0.01, "seed {seed}: {:?}", job.efficiency);
    }
}

#[test]
fn a_clock_of_whole_seconds_shows_a_slowdown_and_invents_none() {
    for step_secs in [0.07, 0.3, 1.4] {
        let steps = (150.0 / step_secs) as u64 / 2 * 2;
        let job = |factor: f64| {
            plain_job(steps, WHOLE_SECONDS, |step| {
                (step_secs * if 2 * step > steps { factor } else { 1.0 }, String::new())
            })
        };
        assert_eq!(slowdown_secs(&job(1.0)), 0.0);
        let error = slowdown_secs(&job(2.0)) / (step_secs * steps as f64 / 2.0) - 1.0;
        assert!(error.abs() < 0.05, "{step_secs}: {error}");
    }
}

#[test]
fn buffered_output_shows_a_slowdown_and_invents_none() {
    let job = |factor: f64| {
        let (mut script, mut rng) = (Script::new(), Rng::with_seed(1));
        script.print(Rank::Last, "loading data").wait(20.0);
        for flush in 0..30 {
            let lines = flush * 100 + 1..=flush * 100 + 100;
            script.wait((99.0 + 2.0 * rng.f64()) * if flush >= 15 { factor } else { 1.0 });
            lines.for_each(|step| _ = script.print(Rank::Last, &format!("step {step} loss 2.5")));
        }
        script.job()
    };
    assert_eq!(slowdown_secs(&job(1.0)), 0.0);
    assert_charged(&job(2.0), 1500.0);
}

#[test]
fn a_slowdown_says_from_which_step_to_which_and_whether_it_goes_on() {
    let mut script = Script::new();
    train(script.start(60.0, 0).train_to(100), 15.0, 140).evaluate(300.0).train_to(150);
    train(train(&mut script, 10.0, 230), 13.0, 300);
    let job = train(&mut script, 30.0, 320).job();
    assert_eq!(slow_steps(&job), [(101, 150), (231, 300), (301, 320)]);
    assert_charged(&job, 250.0 + 210.0 + 400.0);
    let [first, second, third] = &job.efficiency.slowdowns[..] else { unreachable!() };
    let seconds = [first.offset, first.duration, first.step_time, first.best_step_time];
    assert_eq!(seconds.map(|seconds| seconds.unwrap().0.round()), [1060.0, 1050.0, 15.0, 10.0]);
    assert_eq!([first, second, third].map(|slowdown| slowdown.is_ongoing), [false, false, true]);
    assert_eq!(job.efficiency.best_step_time.unwrap().0.round(), 10.0);
    assert_eq!(coincidences(&job), []);
}

#[test]
fn steps_that_begin_to_wait_every_few_batches_are_a_slowdown() {
    let job = plain_job(1000, MILLISECONDS, |step| {
        (if step > 500 && step % 4 == 0 { 3.0 } else { 1.0 }, String::new())
    });
    assert_charged(&job, 250.0);
}

#[test]
fn a_burst_of_fast_steps_is_not_the_best_pace() {
    for (fast_steps, fast_secs) in [(1..=16, 4.0), (400..=420, 0.1), (990..=1000, 5.0)] {
        let job = plain_job(1000, MILLISECONDS, |step| {
            (if fast_steps.contains(&step) { fast_secs } else { 10.0 }, String::new())
        });
        assert_eq!(slowdown_secs(&job), 0.0, "{fast_steps:?}");
    }
}

#[test]
fn a_bar_that_runs_through_its_old_steps_has_not_reached_a_better_pace() {
    let mut script = Script::new();
    script.print(Rank::Last, "loading data").wait(20.0);
    let began = script.clock;
    for step in (0..1000).step_by(25).chain(1000..=1500) {
        script.wait(if step == 0 { 0.0 } else { 1.0 });
        let seconds = (script.clock - began) as u64;
        let elapsed = format!("{:02}:{:02}", seconds / 60, seconds % 60);
        let frame =
            format!("Training: 50%|#####     | {step}/1500 [{elapsed}<01:00,  1.00it/s, loss=2.5]");
        script.print(Rank::Last, &frame);
    }
    assert_eq!(slowdown_secs(&script.job()), 0.0);
}

#[test]
fn steps_that_become_twenty_times_as_slow_are_a_slowdown() {
    let job =
        plain_job(1500, MILLISECONDS, |step| (if step > 1000 { 2.0 } else { 0.1 }, String::new()));
    assert_charged(&job, 950.0);
}

/// Returns a loop that prints a line every `stride` steps. Steps in `slow` take `factor` times as long.
fn job_with_slow_steps(
    steps: u64,
    stride: u64,
    step_secs: f64,
    slow: RangeInclusive<u64>,
    factor: f64,
) -> AccountedJob {
    let (mut log, mut now) = (String::new(), T0);
    for step in 1..=steps {
        now += step_secs * if slow.contains(&step) { factor } else { 1.0 };
        if step % stride == 0 {
            log += &format!(
                "{} step {step}/{steps} loss 2.5\n",
                to_timestamp(now).strftime(MILLISECONDS)
            );
        }
    }
    only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine))
}

#[test]
fn a_severe_slowdown_does_not_become_the_best_pace_by_taking_up_the_time() {
    assert_charged(&job_with_slow_steps(2000, 1, 1.0, 501..=2000, 10.0), 13_500.0);
    assert_charged(&job_with_slow_steps(2000, 1, 1.0, 501..=2000, 50.0), 73_500.0);
    assert_charged(&job_with_slow_steps(200, 1, 2.0, 101..=120, 20.0), 760.0);
}

#[test]
fn sparse_and_short_logs_show_their_slowdowns() {
    for (steps, stride, step_secs, slow, factor, want_secs) in [
        (1000, 100, 1.0, 501..=1000, 2.0, 500.0),
        (200, 10, 1.0, 81..=120, 3.0, 80.0),
        (200, 10, 1.0, 81..=110, 2.0, 30.0),
        (100, 1, 0.05, 51..=100, 2.0, 2.5),
        (60, 1, 0.05, 31..=60, 2.0, 1.5),
    ] {
        let job = job_with_slow_steps(steps, stride, step_secs, slow, factor);
        assert_charged(&job, want_secs);
        assert!((job.efficiency.best_step_time.unwrap().0 / step_secs - 1.0).abs() < 0.01);
    }
}

#[test]
fn a_pace_that_too_few_lines_show_gives_no_figure() {
    let job = job_with_slow_steps(1000, 100, 1.0, 301..=1000, 2.0);
    assert_eq!((job.efficiency.slowdown_time, job.efficiency.best_step_time), (None, None));
}

#[test]
fn a_change_of_one_tick_is_placed_at_its_step() {
    for half in [30, 50] {
        let job = plain_job(2 * half, WHOLE_SECONDS, |step| {
            (if step > half { 2.0 } else { 1.0 }, String::new())
        });
        assert_charged(&job, half as f64);
        assert_eq!(slow_steps(&job), [(half + 1, 2 * half)]);
    }
}

#[test]
fn longer_sequences_are_no_slowdown_unless_the_flops_fall() {
    let job = |later_tflops: f64| {
        plain_job(200, MILLISECONDS, |step| {
            let (seconds, tflops) = if step > 100 { (4.0, later_tflops) } else { (2.0, 400.0) };
            (seconds, format!("| global batch size: 256 | tflops: {tflops}"))
        })
    };
    assert_eq!(slowdown_secs(&job(400.0)), 0.0);
    assert_charged(&job(300.0), 100.0);
    assert_charged(&job(200.0), 200.0);
}

#[test]
fn a_plain_batch_size_or_total_of_tokens_shows_that_steps_grew_and_gives_no_rate() {
    let job = |fields: fn(u64) -> String| {
        plain_job(200, MILLISECONDS, |step| (if step > 100 { 2.0 } else { 1.0 }, fields(step)))
    };
    for job in [
        job(|step| format!("batch_size {}", if step > 100 { 128 } else { 64 })),
        job(|step| format!("tokens {}", 1000 * (step + step.saturating_sub(100)))),
    ] {
        assert_eq!(slowdown_secs(&job), 0.0);
        assert_eq!(
            (job.efficiency.samples_per_second, job.efficiency.tokens_per_second),
            (None, None)
        );
    }
    assert_charged(&job(|_| "batch_size 64".to_owned()), 100.0);
    assert_charged(&job(|step| format!("tokens {}", 1000 * step)), 100.0);
    assert_charged(&job(|step| format!("tokens {}", 4000 + step * step % 97)), 100.0);
}

#[test]
fn metrics_keep_a_figure_as_it_was_printed() {
    let job = plain_job(20, MILLISECONDS, |_| (1.0, "mfu=41.5".to_owned()));
    assert_eq!(job.metrics["mfu"], 41.5);
    assert!((job.efficiency.mfu.unwrap() - 0.415).abs() < 1e-6);
}

#[test]
fn steps_that_grow_on_an_unprinted_schedule_give_no_figure() {
    let (mut log, mut millis) = (String::new(), 0);
    for step in 1..=900 {
        millis += 40 * (1 + step / 300);
        log += &format!("step:{step}/900 train_time:{millis}ms step_avg:{}.00ms\n", millis / step);
    }
    let job = only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine));
    assert!(job.goodput.is_some());
    assert_eq!((job.efficiency.slowdown_time, slow_steps(&job)), (None, Vec::new()));
}

#[test]
fn warm_up_is_no_slowdown() {
    let job =
        plain_job(300, MILLISECONDS, |step| (2.0 + 30.0 * 0.5f64.powi(step as i32), String::new()));
    assert!(slowdown_share(&job) < 0.01, "{:?}", job.efficiency);
}

#[test]
fn trials_and_rollouts_give_no_figure() {
    let mut search = Script::new();
    search.print(
        Rank::Last,
        "[I 2026-03-01 10:00:00,000] A new study created in memory with name: a",
    );
    let mut rollouts = Script::new();
    for step in 1..=60 {
        let seconds = 20.0 + f64::from(step);
        let trial = format!(
            "[I 2026-03-01 10:00:00,000] Trial {step} finished with value: 0.5 and parameters: {{'lr': 0.1}}. Best is trial 1 with value: 0.5."
        );
        search.wait(seconds).print(Rank::Last, &trial);
        let line = format!(
            "step:{step} - actor/pg_loss:0.1 - critic/score/mean:0.5 - response_length/mean:{step}00.0 - timing_s/step:{seconds:.1}"
        );
        rollouts.wait(seconds).print(Rank::Last, &line);
    }
    for job in [search.job(), rollouts.job()] {
        assert!(job.goodput.is_some() && job.step_reports == 60, "{:?}", job.profile);
        assert_eq!((job.efficiency.slowdown_time, &job.alerts[..]), (None, &[][..]));
    }
}

#[test]
fn steps_that_only_their_epochs_durations_place_give_no_figure() {
    let log = include_str!("../../../tests/cases/loop-steps-timed-by-epochs.log");
    let job = only_job(account(&BUILT_IN, [("train.log", log)], View::AsOfLastLine));
    assert!(job.goodput.is_some());
    assert_eq!((job.efficiency.slowdown_time, slow_steps(&job)), (None, Vec::new()));
}

#[test]
fn too_few_step_lines_give_no_figure() {
    let job = Script::new().start(60.0, 0).train_to(6).job();
    assert_eq!((job.efficiency.slowdown_time, job.efficiency.best_step_time), (None, None));
}

/// Returns a Megatron job that runs 100 steps with each of these step times and batch sizes.
fn job_with_batches(phases: &[(f64, u32)]) -> AccountedJob {
    let mut script = Script::new();
    script.start(60.0, 0);
    for (step, (seconds, batch)) in (1..).zip(phases.iter().flat_map(|phase| [*phase; 100])) {
        let milliseconds = 1e3 * seconds;
        let line = format!(
            " TS iteration {step:8}/  100000 | elapsed time per iteration (ms): {milliseconds:.1} | global batch size: {batch:5} | lm loss: 2.5E+00 |"
        );
        script.wait(seconds).print(Rank::Last, &line);
    }
    script.job()
}

#[test]
fn larger_batches_are_no_slowdown_unless_the_throughput_falls() {
    let same_throughput = job_with_batches(&[(2.0, 64), (4.0, 128), (8.0, 256)]);
    let ramp_up = job_with_batches(&[(2.0, 16), (2.4, 32), (3.2, 64), (4.8, 128), (4.8, 128)]);
    for (job, best_secs) in [(same_throughput, 8.0), (ramp_up, 4.8)] {
        assert_eq!((slowdown_secs(&job), &job.alerts[..]), (0.0, &[][..]));
        assert!((job.efficiency.best_step_time.unwrap().0 - best_secs).abs() < 0.01);
    }
    assert_charged(&job_with_batches(&[(2.0, 64), (6.0, 128)]), 200.0);
    assert_charged(&job_with_batches(&[(2.0, 64), (3.0, 64), (4.0, 128)]), 100.0);
}

#[test]
fn noise_in_a_printed_rate_is_no_slowdown() {
    for seed in seeds(10) {
        let mut rng = Rng::with_seed(seed);
        let job = plain_job(3000, MILLISECONDS, |step| {
            let seconds = if step > 1500 { 4.0 } else { 2.0 };
            let tokens = 8000.0 * seconds * (0.85 + 0.3 * rng.f64());
            (seconds, format!("tok/s {:.0}", tokens / seconds))
        });
        assert!(slowdown_share(&job) < 0.01, "seed {seed}: {:?}", job.efficiency);
    }
}

#[test]
fn data_wait_is_not_charged_twice_and_its_slowdown_is_still_listed() {
    let job = |wait_secs: f64, compute_secs: f64| {
        plain_job(400, MILLISECONDS, |step| {
            let (wait, compute) = if step > 200 { (wait_secs, compute_secs) } else { (0.2, 1.0) };
            (wait + compute, format!("data_time: {wait:.3}"))
        })
    };
    let only_data = job(1.2, 1.0);
    assert!(slowdown_secs(&only_data) < 2.0, "{:?}", only_data.efficiency);
    assert_eq!(slow_steps(&only_data), [(201, 400)]);
    assert_eq!(coincidences(&only_data), [CoincidenceKind::DataWait]);
    assert_charged(&job(1.2, 1.5), 100.0);
    assert_eq!(coincidences(&job(0.2, 1.5)), []);
}

/// Returns a job that comes back from a crash with this many GPUs in place of 8, and slower.
fn slower_after_restart(gpus: u32) -> Script {
    let mut script = Script::new();
    script.print(Rank::First, "using world size: 8").start(60.0, 0).train_to(100).save(5.0);
    script.train_to(120).print(Rank::Last, OOM).new_pods(60.0);
    train(
        script.print(Rank::First, &format!("using world size: {gpus}")).start(60.0, 100),
        14.0,
        200,
    );
    script
}

#[test]
fn a_restart_that_comes_back_slower_is_charged_unless_it_has_other_gpus() {
    let job = slower_after_restart(8).job();
    assert_charged(&job, 400.0);
    assert_eq!(slow_steps(&job), [(101, 200)]);
    assert_eq!(coincidences(&job), [CoincidenceKind::Restart]);

    let job = slower_after_restart(4).job();
    assert_eq!((slowdown_secs(&job), &job.alerts[..]), (0.0, &[][..]));
    assert_eq!(job.efficiency.best_step_time.unwrap().0.round(), 14.0);
}

#[test]
fn a_restart_on_other_nodes_names_them() {
    let mut input = slower_after_restart(8).ledger_input();
    for (source, node) in input.sources.iter_mut().zip(["gpu-1", "gpu-2"]) {
        source.origin =
            Arc::new(Origin { node: Some(node.to_owned()), ..(*source.origin).clone() });
    }
    let job = job_of(&input);
    assert_eq!(coincidences(&job), [CoincidenceKind::OtherNodes]);
    assert!(job.efficiency.slowdowns[0].coincided_with[0].evidence.ends_with("nodes: gpu-2."));
}

#[test]
fn throttling_coincides_only_if_it_came_with_the_slowdown() {
    let mut script = Script::new();
    train(script.start(60.0, 0).train_to(300), 14.0, 400);
    for (from, to, want) in [
        (3000.0, 4500.0, &[CoincidenceKind::Throttling][..]),
        (0.0, 4500.0, &[]),
        (600.0, 1800.0, &[]),
    ] {
        let throttling = Throttling {
            from: T0 + from,
            to: T0 + to,
            uuid: "GPU-1".to_owned(),
            node: Some("gpu-1".to_owned()),
            reason: Throttle::HardwareThermal,
        };
        let gpu_usage = Arc::new(GpuUsage::with_throttling(vec![throttling]));
        let job = job_of(&LedgerInput { gpu_usage, ..script.ledger_input() });
        assert_eq!(coincidences(&job), want, "{from} to {to}");
    }
}

#[test]
fn slow_steps_that_a_rollback_discards_are_lost_work_only() {
    let mut script = Script::new();
    train(script.start(60.0, 0).train_to(100), 20.0, 150).save(5.0).train_to(200);
    script.print(Rank::Last, OOM).new_pods(60.0).start(60.0, 150);
    assert_charged(&train(&mut script, 10.0, 300).job(), 500.0);
}

#[test]
fn the_slow_alert_lasts_as_long_as_the_slowdown() {
    let mut script = Script::new();
    train(script.start(60.0, 0).train_to(100), 14.0, 5000);
    assert_eq!(script.job().alerts, [Alert::Slow]);
    assert_eq!(train(&mut script, 11.0, 5020).job().alerts, []);
}

fn with_config(input: LedgerInput, change: impl FnOnce(&mut AccountingConfig)) -> AccountedJob {
    let mut config = AccountingConfig::default();
    change(&mut config);
    job_of(&LedgerInput { config: Arc::new(config), ..input })
}

#[test]
fn each_slowdown_is_a_decision() {
    let input = slower_after_restart(8).ledger_input();
    let job = with_config(input, |config| config.lists_decisions = true);
    let decisions = job.decisions.iter().flatten();
    let found: Vec<_> = decisions.filter(|one| one.kind == DecisionKind::Slowdown).collect();
    let [decision] = found[..] else { panic!("{found:?}") };
    assert_eq!((decision.attempt, decision.step), (2, Some(101)));
    assert_eq!(decision.seconds, job.efficiency.slowdown_time);
}

/// A long job that is read twice, with compaction and without.
struct LongJob {
    script: Script,
    twins: TwinReaders,
    rng: Rng,
}

impl LongJob {
    fn new() -> Self {
        let mut script = Script::new();
        script.total_steps = 900_000;
        script.print(Rank::First, "using world size: 8").start(60.0, 0);
        Self { script, twins: TwinReaders::default(), rng: Rng::with_seed(7) }
    }

    /// Runs this many times ten steps, with a checkpoint after each ten.
    fn train(&mut self, step_secs: f64, checkpoints: u64) -> &mut Self {
        for _ in 0..checkpoints {
            for _ in 0..10 {
                self.script.one_step(step_secs * SLIGHT_JITTER(&mut self.rng, 0));
            }
            if self.script.save(20.0).step.is_multiple_of(2000) {
                self.twins.read(&mut self.script.logs);
            }
        }
        self
    }

    fn restart(&mut self, gpus: u32, step: u64) -> &mut Self {
        self.script.print(Rank::Last, OOM).new_pods(60.0);
        self.script.print(Rank::First, &format!("using world size: {gpus}")).start(60.0, step);
        self
    }

    /// Returns the compacted job, after checking that it has the slowdown time of the whole one.
    #[track_caller]
    fn compacted(&mut self) -> AccountedJob {
        self.twins.read(&mut self.script.logs);
        assert!(self.twins.cuts > 0);
        let compacted =
            with_config(self.twins.compacted_input(), |config| config.has_detail = true);
        let want_secs = slowdown_secs(&job_of(&self.twins.full_input()));
        let error = slowdown_secs(&compacted) / want_secs - 1.0;
        assert!(error.abs() < 0.005, "{want_secs}: {:?}", compacted.efficiency);
        compacted
    }
}

#[test]
fn the_best_pace_and_what_coincided_outlive_compaction() {
    let job = LongJob::new().train(10.0, 100).restart(8, 1000).train(15.0, 2000).compacted();
    assert_charged(&job, 100_000.0);
    assert_eq!(slow_steps(&job), [(1001, 21_000)]);
    assert_eq!(coincidences(&job), [CoincidenceKind::Restart]);
    assert_eq!(job.alerts, [Alert::Slow]);

    let chart = &job.detail.as_ref().unwrap().step_times;
    assert!(chart.len() <= 1000 && chart[0].from_step <= 1);
    assert!(chart.array_windows().all(|[a, b]| a.offset.0 + a.duration.0 <= b.offset.0 + 0.01));
    assert_eq!(chart[chart.len() - 1].to_step, 21_000);
    for run in chart.iter().filter(|run| run.to_step <= 1000 || run.from_step >= 1000) {
        let want_secs = if run.to_step <= 1000 { 10.0 } else { 15.0 };
        assert!((run.step_time.0 / want_secs - 1.0).abs() < 0.05, "{run:?}");
    }
}

#[test]
fn a_better_pace_after_the_cut_prices_the_compacted_steps_again() {
    let mut long = LongJob::new();
    assert_charged(&long.train(12.0, 500).train(18.0, 200).train(12.0, 1000).compacted(), 12_000.0);
    assert_charged(&long.train(10.0, 100).compacted(), 30_000.0 + 16_000.0);
}

#[test]
fn a_batch_size_that_is_printed_only_later_leaves_the_earlier_steps_comparable() {
    let mut long = LongJob::new();
    long.train(10.0, 1200).restart(8, 12_000);
    for step in 12_001..=12_200 {
        let line = format!(
            " TS iteration {step:8}/  900000 | elapsed time per iteration (ms): 15000.0 | global batch size:    64 | lm loss: 2.5E+00 |"
        );
        long.script.wait(15.0).print(Rank::Last, &line);
    }
    assert_charged(&long.compacted(), 1000.0);
}

#[test]
fn a_rollback_to_before_the_cut_takes_its_slowdown_back() {
    let mut long = LongJob::new();
    long.train(10.0, 200).train(15.0, 1500).restart(8, 4000).train(10.0, 20);
    assert_charged(&long.compacted(), 10_000.0);
}

#[test]
fn hundreds_of_slowdowns_and_setups_keep_their_total_in_a_small_record() {
    let (mut long, mut rng) = (LongJob::new(), Rng::with_seed(2));
    long.train(10.0, 30).train(40.0, 30);
    for _ in 0..200 {
        long.train(10.0, rng.u64(3..12)).train(12.0 + 8.0 * rng.f64(), rng.u64(2..6));
    }
    let job = long.train(10.0, 10).compacted();
    let listed = slow_steps(&job);
    assert!(
        listed.len() == 32 && listed[0].0 == 301 && listed[0].1.abs_diff(600) <= 1,
        "{listed:?}"
    );

    for gpus in 1..8 {
        let step = long.script.step;
        long.restart(gpus, step).train(80.0 / f64::from(gpus), 200).train(100.0, 20);
    }
    long.compacted();
    let stored = codec::encode(&long.twins.history.as_ref().unwrap().job_at_cut.pace_history);
    assert!(stored.len() < 24 * 1024, "{} bytes", stored.len());
}

#[test]
fn history_that_an_earlier_version_compacted_gives_no_total() {
    let mut long = LongJob::new();
    long.train(10.0, 1500).train(15.0, 50).compacted();
    let mut history: CompactedHistory = (**long.twins.history.as_ref().unwrap()).clone();
    history.job_at_cut.pace_history = None;
    long.twins.history = Some(Arc::new(history));
    let job = job_of(&long.twins.compacted_input());
    assert_eq!(job.efficiency.slowdown_time, None);
    assert_eq!(slow_steps(&job), [(15_001, 15_500)]);
}

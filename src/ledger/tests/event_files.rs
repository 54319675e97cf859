//! Random jobs that write both a log and event files, and are killed and resumed. Each kind of log
//! is merged with the event files, and compared with the truth.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::compaction::TwinReaders;
use super::script::{BUILT_IN, T0, account_sources, event_source, only_job, parse_source};
use super::simulated::seeds;
use crate::ledger::{Source, View};
use crate::model::event::Reason;
use crate::model::snapshot::{AccountedJob, Confidence};
use crate::parse::event_file::writer::{EventWriter, file_name};
use crate::util::time::{self, Time};

/// How far a measured goodput may be from the truth.
const MAX_ERROR: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stamps {
    Runtime,
    /// The job's own, in a zone this many hours east of UTC.
    Printed(f64),
    None,
}

struct Line {
    at: Time,
    attempt: usize,
    is_step: bool,
    text: String,
}

/// A job that has run to its end.
struct Run {
    lines: Vec<Line>,
    event_files: Vec<Source>,
    attempts: usize,
    total_steps: u64,
    goodput: f64,
}

impl Run {
    /// With `loses_unflushed`, a kill costs an event file up to its last two minutes.
    fn new(seed: u64, loses_unflushed: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |choices: &[u64]| choices[rng.usize(..choices.len())];
        let (log_every, write_every, save_every) =
            (pick(&[1, 10, 20]), pick(&[1, 5, 20]), pick(&[100, 200]));
        let (step_secs, save_secs) = (pick(&[2, 5, 9]) as f64, pick(&[20, 60]) as f64);
        let (total_steps, attempts) = (pick(&[1200, 2000]), pick(&[1, 2, 3, 5]) as usize);
        let (mut lines, mut event_files) = (Vec::new(), Vec::new());
        let (mut now, mut saved_step) = (T0, 0);
        for attempt in 0..attempts {
            let mut print = |at: Time, text: String| {
                lines.push(Line { at, attempt, is_step: text.starts_with("step"), text });
            };
            print(now, "loading the data".to_owned());
            now += 1.0 + 5.0 * rng.f64();
            let opened_at = now;
            now += 20.0 + 60.0 * rng.f64();
            if saved_step > 0 {
                print(now, format!("Resumed from checkpoint ckpt/step-{saved_step}"));
            }
            let is_killed = attempt + 1 < attempts;
            let last_step = if is_killed { saved_step + rng.u64(210..250) } else { total_steps };
            let mut scalars = Vec::new();
            for step in saved_step + 1..=last_step {
                now += step_secs * (0.98 + 0.04 * rng.f64());
                if step % write_every == 0 {
                    scalars.push((now, step));
                }
                if step % log_every == 0 {
                    print(now, format!("step {step}/{total_steps} loss 2.5"));
                }
                if step % save_every == 0 {
                    print(now, format!("Saving checkpoint to ckpt/step-{step}"));
                    now += save_secs;
                    print(now, format!("Saved checkpoint to ckpt/step-{step}"));
                    saved_step = step;
                }
            }
            let is_out_of_memory = is_killed && attempt % 2 == 0;
            if is_out_of_memory {
                print(now + 0.5, "torch.OutOfMemoryError: CUDA out of memory.".to_owned());
            }
            let unflushed_secs = 120.0 * rng.f64();
            if is_killed && loses_unflushed {
                scalars.retain(|(at, _)| *at < now - unflushed_secs);
            }
            let mut events = EventWriter::open(opened_at);
            for (at, step) in scalars {
                events.scalar(at, step as i64, "loss", 2.5);
            }
            let path = format!("/runs/a/{}", file_name(opened_at, "gpu-7", 42));
            event_files.push(event_source(&path, &events.bytes));
            if is_killed {
                now += 10.0 + 300.0 * rng.f64();
            }
        }
        let goodput = total_steps as f64 * step_secs / (now - T0);
        Self { lines, event_files, attempts, total_steps, goodput }
    }

    fn log(&self, stamps: Stamps, is_kept: impl Fn(&Line) -> bool) -> Source {
        let format = |Line { at, text, .. }: &Line| match stamps {
            Stamps::Runtime => format!("{} stdout F {text}\n", time::to_timestamp(*at)),
            Stamps::Printed(hours) => {
                let local = time::to_civil(at + 3600.0 * hours);
                format!("{} INFO {text}\n", local.strftime("%F %T"))
            }
            Stamps::None => format!("{text}\n"),
        };
        let text: String = self.lines.iter().filter(|line| is_kept(line)).map(format).collect();
        parse_source(&BUILT_IN, "/runs/a/train.log", [text.as_bytes()].into_iter())
    }

    fn job_with(&self, log: Option<Source>) -> AccountedJob {
        let sources = self.event_files.iter().cloned().chain(log).collect();
        only_job(account_sources(sources, View::AsOfLastLine))
    }

    /// An unknown goodput is as wrong as any can be.
    fn error(&self, job: &AccountedJob) -> f64 {
        job.goodput.map_or(1.0, |goodput| (goodput - self.goodput).abs())
    }
}

/// Merges the log that `write_log` gives with the event files of each random job, and returns the
/// jobs. Each has all attempts and steps, and is right, or else an estimate that is no worse than
/// the log or the event files alone.
fn merge_random_jobs(write_log: impl Fn(&Run) -> Source) -> Vec<(Run, AccountedJob)> {
    let mut faults = Vec::new();
    let mut merge = |seed: u64| {
        let run = Run::new(seed, seed % 2 == 1);
        let log = write_log(&run);
        let both = run.job_with(Some(log.clone()));
        let by_log = account_sources(vec![log], View::AsOfLastLine);
        let errors = [&both, &by_log[0], &run.job_with(None)].map(|job| run.error(job));
        let is_right = errors[0] <= MAX_ERROR || both.confidence == Some(Confidence::Estimated);
        if (both.attempt_count, both.current_step) != (run.attempts, Some(run.total_steps))
            || !is_right
            || errors[0] > errors[1].min(errors[2]).max(MAX_ERROR)
        {
            faults.push(format!(
                "seed {seed}: {} of {} attempts, step {:?}, {:?}, errors of both, the log and the event files {errors:.4?}",
                both.attempt_count, run.attempts, both.current_step, both.confidence
            ));
        }
        (run, both)
    };
    let jobs = seeds(24).map(&mut merge).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    jobs
}

#[track_caller]
fn assert_log_gives_causes_and_checkpoints(jobs: &[(Run, AccountedJob)]) {
    for (run, job) in jobs {
        let causes: Vec<bool> =
            job.interruptions.iter().map(|one| one.reason == Reason::Oom).collect();
        assert_eq!(causes, Vec::from_iter((1..run.attempts).map(|attempt| attempt % 2 == 1)));
        let saves = run.lines.iter().filter(|line| line.text.starts_with("Saved")).count();
        assert_eq!(job.checkpoints.len(), saves);
    }
}

#[test]
fn event_files_alone_show_each_attempt_and_are_right_or_an_estimate() {
    for seed in seeds(24) {
        let run = Run::new(seed, seed % 2 == 1);
        let job = run.job_with(None);
        assert_eq!(job.attempt_count, run.attempts, "seed {seed}");
        assert!(
            run.error(&job) <= MAX_ERROR || job.confidence == Some(Confidence::Estimated),
            "seed {seed}: {:?} for {}",
            job.goodput,
            run.goodput
        );
    }
}

#[test]
fn a_container_log_and_its_event_files_count_each_step_once() {
    assert_log_gives_causes_and_checkpoints(&merge_random_jobs(|run| {
        run.log(Stamps::Runtime, |_| true)
    }));
}

#[test]
fn event_files_give_a_log_in_local_time_its_zone() {
    for hours in [5.5, -8.0] {
        let jobs = merge_random_jobs(|run| run.log(Stamps::Printed(hours), |_| true));
        assert_log_gives_causes_and_checkpoints(&jobs);
        for (_, job) in jobs {
            assert!((job.training_start_time.unwrap().0 - T0).abs() < 2.0);
        }
    }
}

#[test]
fn event_files_time_a_log_that_has_no_times() {
    assert_log_gives_causes_and_checkpoints(&merge_random_jobs(|run| {
        run.log(Stamps::None, |_| true)
    }));
}

#[test]
fn event_files_give_steps_to_a_log_that_has_none() {
    for stamps in [Stamps::Runtime, Stamps::Printed(2.0)] {
        let jobs = merge_random_jobs(|run| run.log(stamps, |line| !line.is_step));
        assert_log_gives_causes_and_checkpoints(&jobs);
    }
}

#[test]
fn event_files_give_steps_and_times_to_a_log_that_has_neither() {
    let jobs = merge_random_jobs(|run| run.log(Stamps::None, |line| !line.is_step));
    assert_log_gives_causes_and_checkpoints(&jobs);
}

#[test]
fn event_files_show_the_attempts_that_an_overwritten_log_lacks() {
    for stamps in [Stamps::Runtime, Stamps::Printed(-5.0), Stamps::None] {
        merge_random_jobs(|run| run.log(stamps, |line| line.attempt + 1 == run.attempts));
    }
}

#[test]
fn a_log_shows_the_attempts_whose_event_files_are_gone() {
    for stamps in [Stamps::Runtime, Stamps::Printed(9.0)] {
        for seed in seeds(24) {
            let mut run = Run::new(seed, false);
            run.event_files.remove(seed as usize % run.attempts);
            let job = run.job_with(Some(run.log(stamps, |_| true)));
            assert_eq!(job.attempt_count, run.attempts, "seed {seed}, {stamps:?}");
            assert!(run.error(&job) < MAX_ERROR, "seed {seed}, {stamps:?}");
        }
    }
}

#[test]
fn a_copy_of_the_event_files_from_another_rank_changes_nothing() {
    for seed in seeds(12) {
        let mut run = Run::new(seed, false);
        let alone = run.job_with(None);
        for file in run.event_files.clone() {
            let origin = crate::model::origin::Origin {
                id: file.origin.id.replace("gpu-7", "gpu-8"),
                ..(*file.origin).clone()
            };
            run.event_files.insert(0, Source { origin: origin.into(), ..file });
        }
        let job = run.job_with(None);
        assert_eq!((job.goodput, job.attempt_count), (alone.goodput, alone.attempt_count));
    }
}

#[test]
fn event_files_give_a_log_the_year_that_its_timestamps_lack() {
    let opened_at = T0 - 800.0 * time::SECS_PER_DAY;
    let mut events = EventWriter::open(opened_at);
    events.train(opened_at + 10.0, 1..=200, 2.0);
    let line = |step: u32| {
        let local = time::to_civil(opened_at + 7210.0 + 2.0 * f64::from(step));
        format!("I{} 1 train.py:9] step {step} loss 2.5\n", local.strftime("%m%d %T.000000"))
    };
    let log: String = (1..=200).map(line).collect();
    let sources = vec![
        parse_source(&BUILT_IN, "/runs/a/train.log", [log.as_bytes()].into_iter()),
        event_source(&format!("/runs/a/{}", file_name(opened_at, "gpu-7", 42)), &events.bytes),
    ];
    let job = only_job(account_sources(sources, View::AsOfLastLine));
    assert_eq!((job.attempt_count, job.training_start_time.unwrap().0), (1, opened_at));
}

#[test]
fn an_earlier_attempt_at_another_pace_keeps_its_step_numbers() {
    let file = |opened_at: Time, steps, step_secs| {
        let mut events = EventWriter::open(opened_at);
        events.train(opened_at + 10.0, steps, step_secs);
        event_source(&format!("/runs/a/{}", file_name(opened_at, "gpu-7", 42)), &events.bytes)
    };
    let line = |step: u32| {
        let at = time::to_timestamp(T0 + 5010.0 + f64::from(step - 400));
        format!("{at} stdout F step {step} loss 2.5\n")
    };
    let log: String = (401..=500).map(line).collect();
    let sources = vec![
        file(T0, 1..=420, 10.0),
        file(T0 + 5000.0, 401..=500, 1.0),
        parse_source(&BUILT_IN, "/runs/a/train.log", [log.as_bytes()].into_iter()),
    ];
    let job = only_job(account_sources(sources, View::AsOfLastLine));
    assert_eq!((job.current_step, job.interruptions[0].last_step), (Some(500), Some(420)));
}

#[test]
fn an_evaluators_event_file_is_no_attempt() {
    let mut run = Run::new(0, false);
    let mut events = EventWriter::open(T0 + 900.0);
    events.scalar(T0 + 901.0, 100, "loss", 9.0).scalar(T0 + 5000.0, 600, "loss", 9.0);
    let path = format!("/runs/a/eval_test/{}", file_name(T0 + 900.0, "cpu-1", 7));
    run.event_files.push(event_source(&path, &events.bytes));
    let job = run.job_with(None);
    assert_eq!((job.attempt_count, job.loss), (run.attempts, Some(2.5)));
    assert_eq!(job.profile.as_deref(), Some("tensorboard"));
}

#[test]
fn compaction_changes_no_figure_of_a_job_with_event_files() {
    for (has_log, logs_steps) in [(false, false), (true, false), (true, true)] {
        let (mut twins, mut now, mut step) = (TwinReaders::default(), T0, 0);
        for attempt in 0..4 {
            let path = format!("/runs/a/{}", file_name(now, "gpu-7", 42));
            let (mut events, mut log) = (EventWriter::open(now), String::new());
            let line =
                |at: Time, text: &str| format!("{} stdout F {text}\n", time::to_timestamp(at));
            now += 60.0;
            if attempt > 0 {
                log += &line(now, &format!("Resumed from checkpoint ckpt/step-{step}"));
            }
            for _ in 0..4030 {
                (now, step) = (now + 2.0, step + 1);
                events.scalar(now, step, "loss", 2.5);
                if logs_steps && step % 10 == 0 {
                    log += &line(now, &format!("step {step} loss 2.5"));
                }
                if step % 20 == 0 {
                    now += 9.0;
                    events.scalar(now, step, "val_loss", 2.5);
                }
                if step % 200 == 0 {
                    log += &line(now, &format!("Saving checkpoint to ckpt/step-{step}"));
                    now += 30.0;
                    log += &line(now, &format!("Saved checkpoint to ckpt/step-{step}"));
                }
                if step % 10 == 0 {
                    let mut files =
                        BTreeMap::from([(path.clone(), std::mem::take(&mut events.bytes))]);
                    let text = std::mem::take(&mut log).into_bytes();
                    files.extend(has_log.then(|| ("/runs/a/train.log".to_owned(), text)));
                    twins.read(&mut files);
                }
            }
            (now, step) = (now + 300.0, step - 30);
        }
        assert!(twins.cuts > 1, "{} compactions", twins.cuts);
        assert_eq!(twins.assert_same_jobs(1.0)[0].attempt_count, 4);
    }
}

#[test]
fn a_count_that_began_again_after_a_restart_keeps_its_offset_across_compactions() {
    let (mut twins, mut now) = (TwinReaders::default(), T0);
    for epochs in [0..20, 20..900] {
        let path = format!("/runs/a/train/{}", file_name(now, "gpu-7", 42));
        let (mut events, mut batch) = (EventWriter::open(now), 0);
        for epoch in epochs {
            for _ in 0..20 {
                (now, batch) = (now + 2.0, batch + 1);
                events.scalar(now, batch, "batch_loss", 2.5);
            }
            now += 9.0;
            events.scalar(now, epoch, "val_loss", 2.5).scalar(now, epoch, "epoch_loss", 2.5);
            twins.read(&mut BTreeMap::from([(path.clone(), std::mem::take(&mut events.bytes))]));
        }
        now += 300.0;
    }
    assert!(twins.cuts > 0);
    assert_eq!(twins.assert_same_jobs(1.0)[0].current_step, Some(18_000));
}

#[test]
fn an_event_file_is_no_restart_after_a_traceback_with_no_time_in_stderr() {
    let out = "[2026-03-01 10:00:00] using world size: 8\n\
               [before the start of training step] datetime: 2026-03-01 10:01:00\n";
    let err = "[2026-03-01 10:00:00] launching\n\
               Traceback (most recent call last):\n\
               torch.OutOfMemoryError: CUDA out of memory.\n\
               srun: error: n1: task 3: Killed\n\
               [2026-03-01 10:01:30] done\n";
    let log = |path, text: &str| parse_source(&BUILT_IN, path, [text.as_bytes()].into_iter());
    let opened = EventWriter::open(T0 + 50.0);
    let file = event_source(&file_name(T0 + 50.0, "gpu-7", 42), &opened.bytes);
    let sources = vec![log("a.out", out), log("a.err", err), file];
    assert_eq!(only_job(account_sources(sources, View::AsOfLastLine)).attempt_count, 1);
}

//! Jobs whose step lines print no times, and reach a container's log only when a buffer is full.

use std::ops::RangeInclusive;

use super::script::{BUILT_IN, T0, account, assert_times, only_job};
use crate::ledger::{DEFAULT_TIMEOUT_SECS, View};
use crate::model::snapshot::Category::*;
use crate::model::snapshot::{AccountedJob, Confidence, Status};
use crate::util::time;

/// Returns the records of lines that arrive on `stream` from `at` on, microseconds apart.
fn arrive(at: f64, stream: &str, text: &str) -> String {
    let record = |(index, line): (usize, &str)| {
        format!("{} {stream} F {line}\n", time::to_timestamp(T0 + at + index as f64 * 1e-6))
    };
    text.lines().enumerate().map(record).collect()
}

fn steps(steps: RangeInclusive<u32>) -> String {
    steps.map(|step| format!("step {step}/1000 loss 0.5\n")).collect()
}

/// Returns the flushes, of 200 steps each, of a process that does a step a second from `at` on.
fn flushes(at: f64, opening: &str, all: RangeInclusive<u32>) -> String {
    let flush = |first: u32| {
        let opening = if first == *all.start() { opening } else { "" };
        let at = at + f64::from(first + 200 - all.start());
        arrive(at, "stdout", &(opening.to_owned() + &steps(first..=first + 199)))
    };
    all.clone().step_by(200).map(flush).collect()
}

/// Returns a line on stderr, which is not buffered and so shows when the process began.
fn warning(at: f64) -> String {
    arrive(at, "stderr", "UserWarning: no GPU was found")
}

fn job(log: &str, view: View) -> AccountedJob {
    only_job(account(&BUILT_IN, [("ml_train_uid/main/0.log", log)], view))
}

fn job_at(log: &str, now: f64) -> AccountedJob {
    job(log, View::Live { now: T0 + now, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS })
}

#[test]
fn steps_are_spread_over_the_time_since_the_last_flush() {
    let log = warning(0.0) + &flushes(500.0, "Starting training\n", 1..=1000);
    let job = job(&log, View::AsOfLastLine);
    assert_times(&job, &[(Startup, 500.0), (Productive, 1000.0)]);
    assert_eq!(
        (job.confidence, job.caveats[0].code()),
        (Some(Confidence::Estimated), "buffered_steps")
    );
}

#[test]
fn goodput_is_unknown_if_the_flushes_show_no_pace_or_no_loss() {
    let all_at_exit = "Starting training\n".to_owned() + &steps(1..=1000);
    for (case, log) in [
        ("one flush", warning(0.0) + &arrive(1500.0, "stdout", &all_at_exit)),
        ("one flush and nothing else", arrive(1500.0, "stdout", &all_at_exit)),
        ("no start", flushes(500.0, "", 1..=1000)),
    ] {
        let job = job(&log, View::AsOfLastLine);
        assert_eq!((job.goodput, job.caveats[0].code()), (None, "buffered_steps"), "{case}");
        assert_eq!((job.status, job.current_step), (Status::Succeeded, Some(1000)), "{case}");
    }
}

#[test]
fn the_wait_for_a_flush_is_no_stall_but_a_hang_is() {
    for (last_step, due_at) in [(200, 500.0), (400, 700.0), (800, 1100.0)] {
        let log = warning(0.0) + &flushes(100.0, "", 1..=last_step);
        let waiting = job_at(&log, due_at + 50.0);
        assert_eq!((waiting.status, waiting.alerts.len()), (Status::Training, 0), "{last_step}");
        assert_eq!(waiting.times.get(Stall).unwrap_or(0.0), 0.0, "{last_step}");
        assert_eq!(job_at(&log, due_at + 1000.0).status, Status::Stalled, "{last_step}");
    }
}

#[test]
fn a_checkpoint_in_a_flush_keeps_its_step_and_costs_the_delay() {
    let with_checkpoint =
        steps(601..=700) + "saved checkpoint to out/step-700\n" + &steps(701..=800);
    let log = warning(0.0)
        + &flushes(100.0, "", 1..=600)
        + &arrive(960.0, "stdout", &with_checkpoint)
        + &flushes(960.0, "", 801..=1000);
    let job = job(&log, View::AsOfLastLine);
    assert_times(&job, &[(Startup, 100.0), (Productive, 1000.0), (Checkpoint, 60.0)]);
    assert_eq!(job.checkpoints[0].step, Some(700));
}

#[test]
fn the_steps_of_a_restart_begin_before_its_first_flush() {
    let log = warning(0.0)
        + &flushes(100.0, "", 1..=600)
        + &arrive(700.1, "stderr", "torch.OutOfMemoryError: CUDA out of memory.")
        + &flushes(800.0, "resuming from step 400\n", 401..=1000);
    let job = job(&log, View::AsOfLastLine);
    let seconds = |category| job.times.get(category).unwrap().round();
    assert_eq!([Productive, LostWork].map(seconds), [1000.0, 200.0]);
    assert_eq!((job.attempt_count, job.interruptions[0].reason.name()), (2, "oom"));
}

#[test]
fn fast_steps_that_arrive_together_are_not_buffered() {
    let step_line =
        |step: u32| arrive(9.0 + f64::from(step) / 100.0, "stdout", &steps(step..=step));
    let job =
        job(&(warning(0.0) + &(1..=1000).map(step_line).collect::<String>()), View::AsOfLastLine);
    assert_eq!((job.confidence, job.caveats.len()), (Some(Confidence::Measured), 0));
}

#[test]
fn lines_that_print_how_long_they_took_are_not_buffered() {
    let frame = |step: u32| format!("{step}/40 ━━━━━━━━━━ 9s 500ms/step - loss: 0.9\n");
    let epoch = |epoch: u32| {
        let frames =
            (1..40).map(frame).collect::<String>() + "40/40 ━━━━━━━━━━ 20s 500ms/step - loss: 0.9";
        let at = 20.0 * f64::from(epoch);
        arrive(at + 0.01, "stdout", &format!("Epoch {epoch}/4"))
            + &arrive(at + 20.0, "stdout", &frames)
    };
    let job = job(&(warning(0.0) + &(1..=4).map(epoch).collect::<String>()), View::AsOfLastLine);
    assert_eq!((job.profile.as_deref(), job.current_step), (Some("keras"), Some(160)));
    assert!(
        job.caveats.iter().all(|caveat| caveat.code() != "buffered_steps"),
        "{:?}",
        job.caveats
    );
}

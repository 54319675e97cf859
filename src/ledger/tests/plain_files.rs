//! Plain files as Slurm writes them: only some lines have timestamps, and stderr may be a separate
//! file.

use super::script::{BUILT_IN, OOM, Rank, Script, account, assert_times, only_job};
use crate::ledger::View;
use crate::model::event::Reason;
use crate::model::snapshot::Category::*;
use crate::model::snapshot::{AccountedJob, Status};

/// Returns the job whose stdout is the script's text without the runtime's timestamps, and whose
/// stderr is `err`.
fn job_with_stderr(script: &Script, err: &str) -> AccountedJob {
    let out: String = script
        .logs
        .values()
        .flat_map(|log| log.lines())
        .map(|record| record.split_once(" F ").unwrap().1.to_owned() + "\n")
        .collect();
    only_job(account(&BUILT_IN, [("job.out", out.as_str()), ("job.err", err)], View::AsOfLastLine))
}

fn start(script: &mut Script, step: u64) -> &mut Script {
    script
        .print(Rank::First, "using world size: 8")
        .print(Rank::First, "TS building the model")
        .start(60.0, step)
}

#[test]
fn a_failure_with_no_timestamp_explains_the_restart_and_does_not_fail_a_finished_job() {
    let mut script = Script::new();
    start(&mut script, 0).train_to(20).save(20.0).train_to(30).wait(120.0);
    let job = job_with_stderr(start(&mut script, 20).train_to(40).finish_training(), OOM);
    assert_times(
        &job,
        &[
            (Startup, 60.0),
            (Checkpoint, 20.0),
            (LostWork, 100.0),
            (Reschedule, 120.0),
            (Resume, 60.0),
            (Productive, 400.0),
        ],
    );
    assert_eq!(
        (job.status, job.interruption_count, job.interruptions[0].reason),
        (Status::Succeeded, 1, Reason::Oom)
    );
}

#[test]
fn a_traceback_with_no_timestamp_is_harmless_only_if_the_job_finished() {
    let mut script = Script::new();
    assert_eq!(
        job_with_stderr(start(&mut script, 0).train_to(20), "ValueError: x").status,
        Status::Failed
    );
    assert_eq!(
        job_with_stderr(script.finish_training(), "ValueError: x").status,
        Status::Succeeded
    );
}

#[test]
fn a_traceback_takes_the_time_of_the_launchers_line_after_it() {
    let mut script = Script::new();
    let err = format!(
        "W0301 10:00:01.000000 1 x.py:1] hello\n{OOM}\nE0301 10:04:25.000000 1 api.py:1] failed (exitcode: 1)\n"
    );
    let job = job_with_stderr(start(&mut script, 0).train_to(20), &err);
    assert_times(&job, &[(Startup, 60.0), (LostWork, 205.0)]);
    assert_eq!(job.interruptions[0].reason, Reason::Oom);
}

#[test]
fn an_evaluation_in_every_interval_is_measured_by_the_printed_step_time() {
    let mut script = Script::new();
    script.log_interval = 10;
    start(&mut script, 0);
    (1..10).for_each(|round| _ = script.train_to(10 * round).evaluate(50.0));
    assert_times(
        &job_with_stderr(script.train_to(100), ""),
        &[(Startup, 60.0), (Evaluation, 450.0), (Productive, 1000.0)],
    );
}

#[test]
fn each_job_of_a_log_with_no_times_keeps_its_own_loss() {
    let run = |loss: f64| -> String {
        (1..=20).map(|step| format!("step {step} loss {loss}\n")).collect::<String>()
            + "Training finished\n"
    };
    let log = run(0.5) + &run(2.5);
    let jobs = account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine);
    assert_eq!(jobs.iter().map(|job| job.loss).collect::<Vec<_>>(), [Some(0.5), Some(2.5)]);
}

#[test]
fn the_last_lines_of_a_lagging_rank_are_no_restart() {
    let mut lines: Vec<(u32, u32)> =
        (1..=120).flat_map(|step| [(100 * step, step), (100 * step + 410, step)]).collect();
    lines.sort_unstable();
    let line = |&(millis, step): &(u32, u32)| {
        format!("2026-03-01 10:00:{:06.3} step {step}/120 loss 2.5\n", f64::from(millis) / 1e3)
    };
    let log: String = lines.iter().map(line).collect();
    let job = only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine));
    assert_eq!((job.attempt_count, job.current_step), (1, Some(120)));
}

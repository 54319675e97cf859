//! The numbered rules in the manual's page on accounting, beyond what the worked example covers.

use super::script::{BUILT_IN, OOM, Rank, Script, WATCHDOG, account, assert_times, only_job};
use crate::ledger::View;
use crate::model::digest::TimeBasis;
use crate::model::event::Reason;
use crate::model::snapshot::Category::*;
use crate::model::snapshot::{AccountedJob, Caveat, Seconds, Status};

/// Returns the job of a plain file, whose lines `edit` makes from the runtime's timestamp and the
/// text of each of the script's records.
fn rewritten(script: &Script, mut edit: impl FnMut(&str, &str) -> Option<String>) -> AccountedJob {
    let records = script
        .logs
        .values()
        .flat_map(|log| log.lines())
        .map(|record| record.split_once(" stdout F ").unwrap());
    let log: String =
        records.filter_map(|(timestamp, text)| Some(edit(timestamp, text)? + "\n")).collect();
    only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine))
}

fn without_framework_timestamp(text: &str) -> &str {
    text.split_once("[2026").map_or(text, |(_, rest)| rest.split_once(']').unwrap().1)
}

#[test]
fn lines_that_are_flushed_together_are_timed_by_the_frameworks_timestamps() {
    let mut script = Script::new();
    script.zone = 7200;
    script.start(60.0, 0).train_to(23).one_step(110.0).train_to(60);
    let log = script.logs.values_mut().next().unwrap();
    let records: Vec<(&str, &str)> =
        log.lines().map(|record| record.split_once(' ').unwrap()).collect();
    let batches = records[..2].chunks(1).chain(records[2..].chunks(10));
    *log = batches
        .flat_map(|batch| {
            batch.iter().map(|(_, rest)| format!("{} {rest}\n", batch[batch.len() - 1].0))
        })
        .collect();
    assert_times(&script.job(), &[(Startup, 60.0), (Stall, 100.0), (Productive, 600.0)]);
}

#[test]
fn each_kind_of_timestamp_gives_the_same_steps_and_reports_its_time_basis() {
    let mut script = Script::new();
    script.start(0.0, 0).train_to(20);
    let kubectl = rewritten(&script, |timestamp, text| Some(format!("{timestamp} {text}")));
    let framework = rewritten(&script, |_, text| Some(text.replace("now", "2026-03-01 10:00:00")));
    let none = rewritten(&script, |_, text| Some(without_framework_timestamp(text).to_owned()));
    for (job, basis) in [
        (&kubectl, TimeBasis::Runtime),
        (&framework, TimeBasis::Framework),
        (&none, TimeBasis::Elapsed),
    ] {
        assert_times(job, &[(Productive, 200.0)]);
        assert_eq!(
            (job.time_basis, job.training_start_time.is_some()),
            (basis, basis != TimeBasis::Elapsed)
        );
    }
}

#[test]
fn steps_with_no_times_give_null_and_not_zero() {
    let log = "{'loss': 2.0, 'epoch': 0.1}\n{'loss': 1.5, 'epoch': 0.2}\n";
    let job = only_job(account(&BUILT_IN, [("train.log", log)], View::AsOfLastLine));
    assert_eq!(
        (job.goodput, job.training_time, job.times.0, job.current_step),
        (None, None, None, None)
    );
    assert_eq!((job.loss, job.step_reports), (Some(1.5), 2));
    assert!(job.caveats[0].to_string().contains("kubectl logs --timestamps"));
}

#[test]
fn the_end_of_summer_time_in_a_plain_log_loses_nothing() {
    let mut script = Script::new();
    script.zone = 7200;
    script.train_to(20).zone = 3600;
    assert_times(
        &rewritten(script.train_to(41), |_, text| Some(text.to_owned())),
        &[(Productive, 400.0)],
    );
}

#[test]
fn a_step_that_several_ranks_print_counts_once() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20);
    let mut previous = String::new();
    let job = rewritten(&script, |timestamp, text| {
        let late = std::mem::replace(&mut previous, text.to_owned());
        Some(format!("{timestamp} 0: {text}\n{timestamp} 1: {text}\n{timestamp} 2: {late}"))
    });
    assert_times(&job, &[(Startup, 60.0), (Productive, 200.0)]);
    assert_eq!((job.step_reports, job.attempt_count), (20, 1));
}

#[test]
fn steps_that_a_checkpoint_proves_count_though_no_step_line_shows_them() {
    let mut script = Script::new();
    script.log_interval = 10;
    let job = script.start(60.0, 0).train_to(47).save(20.0).print(Rank::Last, OOM).job();
    assert_times(&job, &[(Startup, 60.0), (Checkpoint, 20.0), (Productive, 470.0)]);
    assert_eq!((job.current_step, job.interruptions[0].checkpoint_step), (Some(40), Some(47)));
}

#[test]
fn a_restore_that_is_not_logged_is_inferred_from_the_first_step_line() {
    let mut script = Script::new();
    script.log_interval = 10;
    script
        .start(60.0, 0)
        .train_to(45)
        .save(20.0)
        .train_to(70)
        .print(Rank::Last, OOM)
        .new_pods(100.0)
        .start(60.0, 0)
        .step = 45;
    let job = script.train_to(100).job();
    assert_times(
        &job,
        &[
            (Startup, 60.0),
            (Checkpoint, 20.0),
            (LostWork, 250.0),
            (Reschedule, 100.0),
            (Resume, 60.0),
            (Productive, 1000.0),
        ],
    );
    assert_eq!((job.restores[0].step, job.restores[0].inferred), (Some(45), true));
}

#[test]
fn loading_pretrained_weights_is_not_a_restore() {
    let mut script = Script::new();
    script.start(60.0, 5000).step = 0;
    let job = script.train_to(20).job();
    assert_eq!(job.restores, []);
    assert_times(&job, &[(Startup, 60.0), (Productive, 200.0)]);
}

#[test]
fn work_comes_back_when_a_later_attempt_restores_it_after_all() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(50).save(20.0).print(Rank::Last, OOM);
    script.new_pods(100.0).start(60.0, 0).train_to(10).print(Rank::Last, OOM);
    let job = script.new_pods(100.0).start(60.0, 50).train_to(60).job();
    assert_times(
        &job,
        &[
            (Startup, 60.0),
            (Checkpoint, 20.0),
            (LostWork, 100.0),
            (Reschedule, 200.0),
            (Resume, 120.0),
            (Productive, 600.0),
        ],
    );
}

#[test]
fn an_interruption_is_pending_until_the_restore_is_seen() {
    let mut script = Script::new();
    script
        .start(60.0, 0)
        .train_to(20)
        .save(20.0)
        .train_to(30)
        .begin_save()
        .wait(5.0)
        .print(Rank::Last, OOM);
    let waiting = script.job_after(100.0);
    assert_times(
        &waiting,
        &[
            (Startup, 60.0),
            (Checkpoint, 25.0),
            (LostWork, 100.0),
            (Reschedule, 100.0),
            (Productive, 200.0),
        ],
    );
    assert_eq!((waiting.status, waiting.checkpoint_count), (Status::PendingRestart, 1));
    assert_eq!(waiting.job.pending_interruption.unwrap().checkpoint_step, Some(20));
    assert_eq!(
        (script.job().status, script.job().job.pending_interruption),
        (Status::Failed, None)
    );
    assert_eq!(script.job_after(1e6), script.job());

    let starting = script.new_pods(100.0).print(Rank::First, "hello").job_after(5.0);
    assert_eq!(
        (starting.status, starting.pending_interruption.is_some()),
        (Status::Initializing, true)
    );
    assert_eq!(script.start(60.0, 20).job_after(1.0).pending_interruption, None);
}

#[test]
fn an_evaluation_that_prints_only_its_end_runs_from_the_step_before() {
    let job =
        Script::new().start(60.0, 0).train_to(20).evaluate(35.0).save(20.0).train_to(40).job();
    assert_times(
        &job,
        &[(Startup, 60.0), (Evaluation, 35.0), (Checkpoint, 20.0), (Productive, 400.0)],
    );
}

/// Returns the job of a Hugging Face Trainer's log from `kubectl logs --timestamps`. Its steps take
/// two seconds. `pause` returns the line to print after a step, and the seconds to wait.
fn trainer_job(pause: impl Fn(u64) -> (&'static str, u64)) -> AccountedJob {
    let (mut log, mut clock) = (String::new(), 0);
    for step in 0..=100 {
        let timestamp = format!("2026-03-01T10:{:02}:{:02}Z", clock / 60, clock % 60);
        log += &format!(
            "{timestamp} \r {step}%|#| {step}/100 [{:02}:{:02}<00:00, 2.0s/it]\n",
            clock / 60,
            clock % 60
        );
        if step > 0 {
            log += &format!(
                "{timestamp} {{'loss': 1.0, 'learning_rate': 0.1, 'epoch': {step}}}\n{timestamp} {}\n",
                pause(step).0
            );
        }
        clock += 2 + if step > 0 { pause(step).1 } else { 0 };
    }
    only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine))
}

#[test]
fn a_checkpoint_that_logs_only_its_start_costs_the_usual_time_and_the_rest_is_a_stall() {
    let job = trainer_job(|step| match step {
        20 | 40 | 80 => ("Saving model checkpoint to out", 10),
        60 => ("Saving model checkpoint to out", 310),
        _ => ("", 0),
    });
    assert_times(&job, &[(Checkpoint, 40.0), (Stall, 300.0), (Productive, 200.0)]);
    assert_eq!(
        job.checkpoints.iter().map(|checkpoint| checkpoint.step.unwrap()).collect::<Vec<_>>(),
        [20, 40, 60, 80]
    );
}

#[test]
fn periodic_unlogged_pauses_are_inferred_checkpoints_and_others_are_stalls() {
    let job =
        trainer_job(|step| ("", if step % 30 == 0 { 10 } else { 50 * u64::from(step == 47) }));
    assert_times(&job, &[(Checkpoint, 30.0), (Stall, 50.0), (Productive, 200.0)]);
    assert_eq!(
        job.checkpoints
            .iter()
            .map(|checkpoint| (checkpoint.step.unwrap(), checkpoint.inferred))
            .collect::<Vec<_>>(),
        [(30, true), (60, true), (90, true)]
    );
    assert_times(
        &trainer_job(|step| ("", 10 * u64::from([13, 47, 58].contains(&step)))),
        &[(Stall, 30.0), (Productive, 200.0)],
    );
}

#[test]
fn a_lasting_slowdown_is_productive() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(50).step_time = 35.0;
    assert_times(&script.train_to(100).job(), &[(Startup, 60.0), (Productive, 2250.0)]);
}

#[test]
fn in_an_attempt_that_dies_one_interval_is_lost_work_and_the_rest_a_stall() {
    let job = Script::new()
        .start(60.0, 0)
        .train_to(20)
        .save(20.0)
        .wait(600.0)
        .print(Rank::Last, WATCHDOG)
        .job();
    assert_times(
        &job,
        &[
            (Startup, 60.0),
            (Checkpoint, 20.0),
            (LostWork, 10.0),
            (Stall, 590.0),
            (Productive, 200.0),
        ],
    );
    assert_eq!((job.interruptions[0].reason, &job.interruptions[0].node), (Reason::Hang, &None));
}

#[test]
fn the_cause_is_the_earliest_root_and_names_a_node_only_if_one_is_to_blame() {
    let sigterm = "Received 15 death signal, shutting down workers";
    let traceback = "Traceback (most recent call last):";
    let cancelled =
        "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:10:00 DUE TO TIME LIMIT ***";
    for (first_rank, last_rank, reason, node) in [
        (WATCHDOG, OOM, Reason::Oom, Some("node-1")),
        (OOM, WATCHDOG, Reason::Oom, Some("node-0")),
        (OOM, OOM, Reason::Oom, None),
        (traceback, WATCHDOG, Reason::Hang, None),
        (WATCHDOG, sigterm, Reason::Hang, None),
        (sigterm, WATCHDOG, Reason::Preempted, None),
        (sigterm, cancelled, Reason::TimeLimit, None),
        ("KeyError: 'text'", "failed (exitcode: -9)", Reason::Exception, Some("node-0")),
    ] {
        let job = Script::two_pods()
            .start(60.0, 0)
            .train_to(20)
            .print(Rank::First, first_rank)
            .wait(5.0)
            .print(Rank::Last, last_rank)
            .job();
        assert_eq!(
            (job.interruptions[0].reason, job.interruptions[0].node.as_deref()),
            (reason, node),
            "{first_rank} / {last_rank}"
        );
    }
}

#[test]
fn tracebacks_that_the_job_survives_are_not_failures() {
    let mut script = Script::two_pods();
    script
        .print_all("ModuleNotFoundError: No module named 'apex'")
        .start(60.0, 0)
        .train_to(10)
        .print(Rank::First, "OSError: retrying");
    script
        .train_to(20)
        .finish_training()
        .print_all("Exception ignored in: <function f>")
        .print_all("AttributeError: x")
        .print_all(WATCHDOG);
    let job = script.job();
    assert_eq!((job.status, job.attempt_count, job.interruption_count), (Status::Succeeded, 1, 0));
}

#[test]
fn a_signal_is_the_cause_though_a_step_and_a_checkpoint_follow_it() {
    let job = Script::new()
        .start(60.0, 0)
        .train_to(20)
        .print(Rank::First, "got signal: 15")
        .train_to(21)
        .save(20.0)
        .job();
    assert_eq!(
        (job.interruptions[0].reason, job.interruptions[0].checkpoint_step),
        (Reason::Preempted, Some(21))
    );
}

#[test]
fn a_failed_checkpoint_after_the_end_of_training_fails_the_job() {
    let mut script = Script::new();
    script
        .start(60.0, 0)
        .train_to(20)
        .save(20.0)
        .train_to(30)
        .finish_training()
        .begin_save()
        .wait(8.0);
    let job = script.print(Rank::First, "OSError: [Errno 28] No space left on device").job();
    assert_times(
        &job,
        &[(Startup, 60.0), (Checkpoint, 28.0), (LostWork, 100.0), (Productive, 200.0)],
    );
    assert_eq!((job.status, job.interruptions[0].reason), (Status::Failed, Reason::Storage));
}

#[test]
fn silence_is_a_stall_until_the_time_out_and_then_the_ledger_stops_at_the_last_line() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20).save(20.0).train_to(30);
    assert_eq!(script.job_after(15.0).status, Status::Training);
    let stalled = script.job_after(500.0);
    assert_times(
        &stalled,
        &[(Startup, 60.0), (Checkpoint, 20.0), (Stall, 490.0), (Productive, 310.0)],
    );
    assert_eq!(
        (stalled.status, stalled.interruption_count, stalled.progress_age),
        (Status::Stalled, 0, Some(Seconds(500.0)))
    );
    let over = script.job_after(1e6);
    assert_times(
        &over,
        &[(Startup, 60.0), (Checkpoint, 20.0), (LostWork, 100.0), (Productive, 200.0)],
    );
    assert_eq!((over.status, over.interruptions[0].reason), (Status::Failed, Reason::Unknown));
}

#[test]
fn a_later_job_of_the_same_name_is_another_job() {
    for in_new_pod in [false, true] {
        let mut script = Script::new();
        let first = script.start(60.0, 0).train_to(20).finish_training().job();
        if in_new_pod {
            script.new_pods(0.0);
        }
        let jobs = script.wait(500.0).start(40.0, 0).train_to(10).jobs(View::AsOfLastLine);
        assert_eq!((jobs.len(), &jobs[0]), (2, &first));
        assert_times(&jobs[1], &[(Startup, 40.0), (Productive, 100.0)]);
        assert_ne!(jobs[0].id, jobs[1].id);
    }
}

#[test]
fn clock_skew_between_nodes_does_not_move_a_checkpoint() {
    for skew in [-4.0, 4.0] {
        let mut script = Script::two_pods();
        script.skew = skew;
        script.step_time = 1.0;
        let job = script.start(60.0, 0).train_to(100).save(20.0).train_to(200).job();
        assert_eq!(
            [Checkpoint, Stall].map(|category| Seconds(job.times.get(category).unwrap()).rounded()),
            [20.0, 0.0]
        );
    }
}

#[test]
fn a_sidecar_changes_nothing() {
    let mut script = Script::new();
    let alone = script.start(60.0, 0).train_to(20).job();
    let sidecar = script.logs.keys().next().unwrap().replace("/main/", "/proxy/");
    script.logs.insert(
        sidecar,
        "2026-03-01T09:00:00Z stderr F up\n2026-03-01T11:00:00Z stderr F ValueError: x\n"
            .to_owned(),
    );
    assert_eq!(script.job(), alone);
}

#[test]
fn step_lines_that_are_flushed_after_a_traceback_do_not_erase_it() {
    for delay in ["00.001", "03"] {
        let mut script = Script::new();
        script.start(60.0, 0).train_to(30).print(Rank::Last, OOM);
        let log = script.logs.values_mut().next().unwrap();
        let mut records: Vec<String> = log.lines().map(str::to_owned).collect();
        let held: Vec<String> = records.drain(27..32).collect();
        records.extend(held.iter().map(|record| {
            format!("2026-03-01T10:06:{delay}Z stdout F {}", without_framework_timestamp(record))
        }));
        *log = records.join("\n");
        assert_eq!(script.job().interruptions[0].reason, Reason::Oom, "{delay}");
    }
}

#[test]
fn the_end_line_that_a_caveat_recommends_finishes_the_job() {
    let mut script = Script::new();
    for step in 1..=30 {
        script.wait(10.0).print(Rank::First, &format!("step {step} loss 2.5"));
    }
    let end_line = r#"{"goodput_event": "end"}"#;
    assert!(script.job().caveats.contains(&Caveat::NoEndLine));
    assert!(Caveat::NoEndLine.to_string().contains(end_line));

    let job = script.print(Rank::First, end_line).job();
    assert_eq!((job.status, job.current_step), (Status::Succeeded, Some(30)));
}

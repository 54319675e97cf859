//! A log for each reason why an attempt or a job can begin (rules 2 and 10).

use std::sync::Arc;

use super::script::{BUILT_IN, OOM, Rank, Script, T0, event_source, parse_source};
use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, LedgerInput, View};
use crate::model::job_key::JobKey;
use crate::model::origin::{BatchJobInfo, Origin, PodMembership};
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::start_reason::StartReason::{self, *};
use crate::parse::event_file::writer::{EventWriter, file_name};

/// Returns the start reason of each attempt of each job.
fn start_reasons(workload: LedgerInput) -> Vec<Vec<Option<StartReason>>> {
    let setting = Arc::new(AccountingConfig { has_detail: true, ..AccountingConfig::default() });
    let jobs = ledger::jobs(&LedgerInput { config: setting, ..workload }, View::AsOfLastLine);
    let details = jobs.iter().map(|job| job.detail.as_ref().unwrap());
    details
        .map(|detail| detail.attempts.iter().map(|attempt| attempt.start_reason).collect())
        .collect()
}

#[track_caller]
fn assert_second_attempt(workload: LedgerInput, reason: StartReason) {
    assert_eq!(start_reasons(workload), [[Some(FirstLogLine), Some(reason)]]);
}

#[track_caller]
fn assert_second_job(workload: LedgerInput, reason: StartReason) {
    assert_eq!(start_reasons(workload), [[Some(FirstLogLine)], [Some(reason)]]);
}

/// Returns a job that has trained to step 20 and has a checkpoint there.
fn trained() -> Script {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20).save(20.0);
    script
}

/// Returns a workload of unrelated plain files.
fn plain_files<'a>(logs: impl IntoIterator<Item = &'a String>) -> LedgerInput {
    let sources = logs.into_iter().enumerate().map(|(index, log)| {
        parse_source(&BUILT_IN, &format!("run-{index}.log"), [log.as_bytes()].into_iter())
    });
    LedgerInput::new(&JobKey::new("gpt"), sources.collect())
}

/// Calls `edit` with the index and the origin of each source.
fn with_origins(mut workload: LedgerInput, edit: impl Fn(u32, &mut Origin)) -> LedgerInput {
    for (index, source) in (0..).zip(&mut workload.sources) {
        edit(index, Arc::make_mut(&mut source.origin));
    }
    workload
}

#[test]
fn a_start_up_line_after_a_failure_is_a_restart() {
    let mut script = trained();
    script.train_to(30).print(Rank::Last, OOM).wait(100.0).start(60.0, 20).train_to(40);
    assert_second_attempt(script.ledger_input(), StartAfterFailure);
}

#[test]
fn a_start_up_line_that_repeats_after_a_traceback_is_a_restart() {
    let mut script = Script::new();
    for _ in 0..2 {
        script.print(Rank::First, "using world size: 8").wait(30.0);
        script.print(Rank::First, "FileNotFoundError: data").wait(20.0);
    }
    assert_second_attempt(script.ledger_input(), StartLineRepeated);
}

#[test]
fn a_restore_of_the_last_step_is_a_restart() {
    let workload = trained().wait(100.0).start(60.0, 20).train_to(40).ledger_input();
    assert_second_attempt(workload, CheckpointRestored);
}

#[test]
fn a_second_start_of_training_is_a_restart_if_no_higher_step_follows() {
    let workload = trained().wait(100.0).start(60.0, 0).train_to(10).ledger_input();
    assert_second_attempt(workload, TrainingBeganAgain);
}

#[test]
fn a_second_training_bar_is_a_restart() {
    let mut log = String::new();
    for minute in [0, 5] {
        for step in 0..=20 {
            let timestamp = format!("2026-03-01T10:{minute:02}:{:02}Z", 2 * step);
            let bar = format!("{step}%|#| {step}/100 [00:{:02}<00:00, 2.0s/it]", 2 * step);
            log += &format!("{timestamp} \r {bar}\n");
            if step > 0 {
                let values = format!("{{'loss': 1.0, 'learning_rate': 0.1, 'epoch': {step}}}");
                log += &format!("{timestamp} {values}\n");
            }
        }
    }
    assert_second_attempt(plain_files([&log]), NewProgressBar);
}

#[test]
fn steps_that_go_back_are_a_restart() {
    let mut script = trained();
    script.train_to(30).wait(300.0).step = 20;
    assert_second_attempt(script.train_to(40).ledger_input(), StepsWentBack);
}

#[test]
fn higher_steps_after_a_fatal_failure_and_a_wait_are_a_restart() {
    let workload = trained().print(Rank::Last, OOM).wait(300.0).train_to(40).ledger_input();
    assert_second_attempt(workload, StepsAfterFailure);
}

#[test]
fn steps_that_leap_after_a_long_silence_are_a_restart() {
    let log = |hour: u32, first_step: u32| -> String {
        let line = |n| format!("2026-03-01 {hour}:00:{n:02} step {} loss 1.5\n", first_step + n);
        (1..=20).map(line).collect()
    };
    assert_second_attempt(plain_files([&(log(10, 200) + &log(15, 900))]), StepsLeapt);
    let only_stalled = plain_files([&(log(10, 200) + &log(15, 220))]);
    assert_eq!(start_reasons(only_stalled), [[Some(FirstLogLine)]]);
}

#[test]
fn higher_steps_after_the_end_of_training_are_a_restart() {
    let mut script = trained();
    script.finish_training().wait(300.0).start(60.0, 0).step = 20;
    assert_second_attempt(script.train_to(40).ledger_input(), StepsAfterEnd);
}

#[test]
fn a_restarted_container_begins_an_attempt() {
    let workload = trained().new_containers(100.0).start(60.0, 20).train_to(40).ledger_input();
    assert_second_attempt(workload, ContainerRestarted);
}

#[test]
fn a_pod_in_the_place_of_another_begins_an_attempt() {
    // With a negative wait, the old pod's last line comes after the new pod's first.
    for wait in [100.0, -5.0] {
        let workload = trained().new_pods(wait).start(60.0, 20).train_to(40).ledger_input();
        assert_second_attempt(workload, ReplicaReplaced);
    }
}

#[test]
fn a_higher_restart_count_of_the_pods_owner_begins_an_attempt() {
    let workload = trained().new_pods(100.0).start(60.0, 20).train_to(40).ledger_input();
    let workload = with_origins(workload, |index, origin| {
        origin.pod = Some(PodMembership { attempt: Some(index), ..PodMembership::default() });
    });
    assert_second_attempt(workload, WorkloadRestarted);
}

#[test]
fn a_new_file_after_a_failure_in_start_up_begins_an_attempt() {
    let mut script = Script::new();
    script.start(60.0, 0).print(Rank::Last, OOM).new_pods(10.0).start(60.0, 0).train_to(20);
    assert_second_attempt(plain_files(script.logs.values()), NewLogAfterFailure);
}

#[test]
fn a_new_file_with_start_up_lines_begins_an_attempt() {
    let mut without_steps = Script::new();
    without_steps.start(60.0, 0);
    for mut script in [trained(), without_steps] {
        script.new_pods(100.0).start(60.0, 0).train_to(20);
        assert_second_attempt(plain_files(script.logs.values()), NewLogWithStartLine);
    }
}

#[test]
fn a_new_file_of_steps_after_the_last_line_begins_an_attempt() {
    let mut script = trained();
    script.new_pods(100.0).train_to(40);
    assert_second_attempt(plain_files(script.logs.values()), NewLogAfterLastLine);
}

#[test]
fn training_from_scratch_after_a_success_begins_a_job() {
    let workload =
        trained().finish_training().new_pods(100.0).start(60.0, 0).train_to(10).ledger_input();
    assert_second_job(workload, PreviousJobFinished);
}

#[test]
fn training_from_scratch_after_the_last_step_begins_a_job() {
    let mut script = Script::new();
    script.total_steps = 20;
    script.start(60.0, 0).train_to(20).new_pods(100.0).start(60.0, 0).train_to(10);
    assert_second_job(script.ledger_input(), PreviousJobReachedTotal);
}

#[test]
fn a_new_pod_after_the_time_out_begins_a_job_unless_it_restores_the_last_one() {
    let restoring = |step: u64| {
        trained().new_pods(DEFAULT_TIMEOUT_SECS + 1.0).start(60.0, step).train_to(40).ledger_input()
    };
    assert_second_job(restoring(0), PreviousJobTimedOut);
    assert_second_attempt(restoring(20), ReplicaReplaced);
}

/// Returns a custom loop's lines for `steps`, one a second from the start of `minute`.
fn loop_lines(minute: u32, steps: std::ops::RangeInclusive<u32>, total: &str) -> String {
    let first = *steps.start();
    let line = |step: u32| {
        format!("2026-03-01 10:{minute:02}:{:02} step {step}{total} loss 2.5\n", step - first)
    };
    steps.map(line).collect()
}

#[test]
fn training_from_scratch_in_one_log_is_a_restart_only_if_the_same_run_fell_short() {
    let runs = |first: &str, second: &str| {
        plain_files([&(loop_lines(0, 1..=20, first) + &loop_lines(5, 1..=20, second))])
    };
    assert_second_attempt(runs("/50", "/50"), StepsWentBack);
    assert_second_job(runs("/50", "/80"), OtherExperiment);
    assert_second_job(runs("", ""), CountBeganAgain);
}

#[test]
fn a_launch_line_that_comes_again_is_a_restart() {
    let mut script = trained();
    script.wait(100.0).print(Rank::First, "[after megatron is initialized] datetime: now");
    assert_second_attempt(script.wait(30.0).train_to(40).ledger_input(), Relaunched);
}

#[test]
fn another_slurm_job_begins_a_job_unless_it_continues_the_steps() {
    let restoring = |step: u64| {
        let mut script = trained();
        script.new_pods(100.0).start(60.0, step).train_to(40);
        with_origins(plain_files(script.logs.values()), |index, origin| {
            origin.scheduled =
                Some(BatchJobInfo { id: index.to_string(), ..BatchJobInfo::default() });
        })
    };
    assert_second_job(restoring(0), NewSchedulerJob);
    assert_second_attempt(restoring(20), NewLogWithStartLine);
}

#[test]
fn the_attempt_that_a_compaction_cuts_has_no_start_reason() {
    let mut script = Script::new();
    for round in 0..120 {
        script.start(30.0, 5 * round).train_to(5 * round + 5).save(10.0).new_containers(40.0);
    }
    let workload = script.ledger_input();
    let compaction = ledger::compact(&workload, View::AsOfLastLine, f64::MAX, &|_| None).unwrap();
    let jobs =
        start_reasons(LedgerInput { compacted: Some(Arc::new(compaction.history)), ..workload });
    assert_eq!(jobs[0][..2], [None, Some(ContainerRestarted)]);
}

#[test]
fn a_start_reason_is_a_snake_case_code_and_an_unknown_one_still_decodes() {
    assert_eq!(StepsWentBack.code(), "steps_went_back");
    assert_eq!(serde_json::from_str::<StartReason>(r#""from_a_newer_agent""#).unwrap(), Other);
}

#[test]
fn the_event_file_of_another_process_is_a_restart_even_if_its_steps_go_on() {
    let file = |opened_at: f64, steps| {
        let mut events = EventWriter::open(opened_at);
        events.train(opened_at + 10.0, steps, 1.0);
        event_source(&file_name(opened_at, "gpu-7", 42), &events.bytes)
    };
    let sources = vec![file(T0, 1..=50), file(T0 + 100.0, 51..=100)];
    assert_second_attempt(LedgerInput::new(&JobKey::new("gpt"), sources), NewEventFile);
}

//! What the processes that wrote a log make of its attempts and its end.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::script::{BUILT_IN, T0, assert_times, event_source, only_job, parse_source};
use crate::ledger::link::{self, Unlinked};
use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, LedgerInput, Source, View};
use crate::model::digest::WriterKind::{self, Program, Shell, Worker};
use crate::model::digest::{Digest, TimeBasis, WriterLife};
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::Category::*;
use crate::model::snapshot::start_reason::StartReason;
use crate::model::snapshot::{AccountedJob, Status};
use crate::parse::event_file::writer::{EventWriter, file_name};
use crate::util::time;

/// A life's kind, start and end, in seconds since `T0`.
type Life = (WriterKind, f64, Option<f64>);

fn line(at: f64, text: &str) -> String {
    format!("{} {text}\n", time::to_timestamp(T0 + at))
}

/// Returns the lines of steps that take 10 s each, the first of which begins `at` this time.
fn steps(at: f64, steps: RangeInclusive<u32>, total: &str) -> String {
    let ended_at = |step: u32| at + 10.0 * f64::from(step + 1 - steps.start());
    steps
        .clone()
        .map(|step| line(ended_at(step), &format!("step {step}{total} loss 0.5")))
        .collect()
}

fn workload(log: &str, lives: &[Life]) -> LedgerInput {
    let mut source = parse_source(&BUILT_IN, "train.log", [log.as_bytes()].into_iter());
    for &(kind, started, ended) in lives {
        let ended = ended.map(|at| T0 + at);
        let life = WriterLife { kind, started: T0 + started, ended, shows_start: true };
        life.add_to(&mut Arc::make_mut(&mut source.digest).writers);
    }
    let config = Arc::new(AccountingConfig { has_detail: true, ..AccountingConfig::default() });
    LedgerInput { config, ..LedgerInput::new(&JobKey::new("train"), vec![source]) }
}

fn live_at(now: f64) -> View {
    View::Live { now: T0 + now, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS }
}

/// Returns the jobs as they are listed long after the last line.
fn jobs(log: &str, lives: &[Life]) -> Vec<AccountedJob> {
    ledger::jobs(&workload(log, lives), live_at(5000.0))
}

fn start_reasons(job: &AccountedJob) -> Vec<StartReason> {
    job.detail.iter().flat_map(|detail| &detail.attempts).filter_map(|a| a.start_reason).collect()
}

#[test]
fn a_job_lasts_as_long_as_its_writer() {
    let job = only_job(jobs(&steps(60.0, 1..=20, ""), &[(Program, 0.0, Some(265.0))]));
    assert_times(&job, &[(Startup, 60.0), (Productive, 200.0), (Shutdown, 5.0)]);
    assert_eq!((job.status, job.alerts.len()), (Status::Succeeded, 0));
}

#[test]
fn steps_that_are_left_make_the_end_an_interruption_and_stop_the_clock() {
    let job = only_job(jobs(&steps(60.0, 1..=20, "/50"), &[(Program, 0.0, Some(265.0))]));
    assert_times(&job, &[(Startup, 60.0), (LostWork, 205.0)]);
    assert_eq!(
        (job.status, job.interruption_count, job.alerts.len()),
        (Status::PendingRestart, 1, 0)
    );
}

#[test]
fn a_silent_job_is_stalled_unless_what_trained_is_gone() {
    let cases: [(&str, &[Life], Status); 7] = [
        ("a hang", &[(Program, 0.0, None)], Status::Stalled),
        ("another host went on", &[(Program, 0.0, Some(100.0))], Status::Stalled),
        (
            "a launcher stays",
            &[(Program, 0.0, None), (Worker, 5.0, Some(262.0))],
            Status::Succeeded,
        ),
        ("a helper ended", &[(Program, 0.0, None), (Worker, 200.0, Some(262.0))], Status::Stalled),
        ("a script hangs", &[(Shell, 0.0, None), (Program, 1.0, Some(30.0))], Status::Stalled),
        ("a script ends", &[(Shell, 0.0, Some(262.0))], Status::Succeeded),
        ("a shell stays", &[(Shell, 0.0, None), (Program, 1.0, Some(262.0))], Status::Succeeded),
    ];
    for (case, lives, status) in cases {
        assert_eq!(only_job(jobs(&steps(60.0, 1..=20, ""), lives)).status, status, "{case}");
    }
}

#[test]
fn a_new_writer_is_a_new_attempt_although_the_steps_only_pause() {
    let log = steps(60.0, 1..=20, "/40") + &steps(400.0, 21..=40, "/40");
    let relaunches: [&[Life]; 3] = [
        &[(Program, 0.0, Some(260.0)), (Program, 300.0, Some(600.0))],
        &[(Shell, 0.0, None), (Program, 1.0, Some(260.0)), (Program, 300.0, Some(600.0))],
        &[(Program, 0.0, Some(600.0)), (Worker, 5.0, Some(260.0)), (Worker, 300.0, Some(599.0))],
    ];
    for lives in relaunches {
        let job = only_job(jobs(&log, lives));
        assert_times(
            &job,
            &[(Startup, 60.0), (Productive, 400.0), (Reschedule, 40.0), (Resume, 100.0)],
        );
        assert_eq!(start_reasons(&job), [StartReason::FirstLogLine, StartReason::NewWriter]);
        assert_eq!((job.status, job.interruption_count), (Status::Succeeded, 1));
    }
}

#[test]
fn with_no_total_the_next_writer_shows_whether_the_job_had_finished() {
    let lives = [(Program, 0.0, Some(260.0)), (Program, 300.0, Some(600.0))];
    let after = |first_step: u32| {
        let log = steps(60.0, 1..=20, "") + &steps(400.0, first_step..=first_step + 19, "");
        let jobs = jobs(&log, &lives);
        jobs.iter().map(|job| (job.status, job.interruption_count)).collect::<Vec<_>>()
    };
    assert_eq!(after(1), [(Status::Succeeded, 0); 2]);
    assert_eq!(after(16), [(Status::Succeeded, 1)]);
}

#[test]
fn the_other_commands_of_a_script_are_no_attempts() {
    let log = line(1.0, "installing") + &steps(60.0, 1..=20, "") + &line(900.0, "uploaded");
    let before = [(Shell, 0.0, None), (Program, 0.5, Some(20.0)), (Program, 21.0, Some(260.0))];
    for upload_end in [None, Some(900.0)] {
        let job = only_job(jobs(&log, &[&before[..], &[(Program, 261.0, upload_end)]].concat()));
        assert_times(&job, &[(Startup, 60.0), (Productive, 200.0)]);
        assert_eq!((job.status, job.attempt_count), (Status::Succeeded, 1));
    }
}

#[test]
fn a_last_step_that_is_read_late_does_not_make_the_next_command_a_trainer() {
    let lives =
        [(Shell, 0.0, Some(900.0)), (Program, 0.0, Some(259.8)), (Program, 259.8, Some(900.0))];
    let job = only_job(jobs(&steps(60.0, 1..=20, ""), &lives));
    assert_times(&job, &[(Startup, 60.0), (Productive, 200.0)]);
}

#[test]
fn a_helper_that_comes_and_goes_is_no_restart() {
    let log = steps(60.0, 1..=20, "/40") + &steps(300.0, 21..=40, "/40");
    let lives =
        [(Program, 0.0, Some(500.0)), (Worker, 200.0, Some(261.0)), (Worker, 270.0, Some(400.0))];
    assert_eq!(only_job(jobs(&log, &lives)).attempt_count, 1);
}

#[test]
fn lines_from_before_the_training_process_are_not_start_up() {
    let log = line(0.0, "Script started") + &steps(2060.0, 1..=20, "");
    let job = only_job(jobs(&log, &[(Program, 2000.0, Some(2260.0))]));
    assert_times(&job, &[(Startup, 60.0), (Productive, 200.0)]);
}

#[test]
fn an_old_job_keeps_its_times_when_a_new_writer_appends_to_its_log() {
    let old = steps(60.0, 1..=20, "");
    let both =
        jobs(&(old.clone() + &steps(3060.0, 1..=20, "")), &[(Program, 3000.0, Some(3260.0))]);
    // The old job begins at its first line, so its first step has no time.
    assert_times(&both[0], &[(Productive, 190.0)]);
    assert_times(&both[1], &[(Startup, 60.0), (Productive, 200.0)]);
    assert_eq!(both[0].id, only_job(jobs(&old, &[])).id);
}

#[test]
fn a_traceback_that_is_read_after_the_restart_stays_with_its_process() {
    let log = steps(60.0, 1..=20, "/40")
        + &line(262.3, "RuntimeError: CUDA error: uncorrectable ECC error encountered");
    let log = log + &steps(300.0, 21..=40, "/40");
    let job = only_job(jobs(&log, &[(Program, 0.0, Some(262.0)), (Program, 262.1, Some(500.0))]));
    assert_eq!((job.attempt_count, job.interruptions[0].reason.name()), (2, "hardware"));
}

#[test]
fn a_last_step_that_is_read_after_the_restart_stays_with_its_process() {
    let log = steps(60.0, 1..=20, "/40") + &steps(300.0, 21..=40, "/40");
    let job = only_job(jobs(&log, &[(Program, 0.0, Some(259.8)), (Program, 259.8, Some(500.0))]));
    assert_times(&job, &[(Startup, 60.0), (Productive, 400.0), (Resume, 40.0)]);
}

fn loss(step: u32) -> f32 {
    3.0 - step as f32 / 64.0
}

/// Returns an event file that is opened `at` this time, and then gets a step every 10 s.
fn event_file(at: f64, steps: RangeInclusive<u32>) -> Source {
    let mut writer = EventWriter::open(T0 + at);
    for (done, step) in (1..).zip(steps) {
        writer.scalar(T0 + at + 10.0 * f64::from(done), step.into(), "loss", loss(step));
    }
    event_source(&format!("/gpt/runs/b/{}", file_name(T0 + at, "gpu-1", at as u32)), &writer.bytes)
}

#[test]
fn an_empty_log_lends_its_writers_to_each_of_its_event_files() {
    let jobs_if_second_starts_at = |first_step: u32| {
        let lives =
            [(Shell, 0.0, Some(600.0)), (Program, 0.0, Some(260.0)), (Program, 300.0, Some(600.0))];
        let mut input = workload("", &lives);
        let log = Arc::make_mut(&mut input.sources[0].digest);
        *log = Digest { basis: TimeBasis::Reading, span: Some((T0, T0)), ..log.clone() };
        let second = event_file(400.0, first_step..=first_step + 19);
        input.sources.extend([event_file(60.0, 1..=20), second]);
        ledger::jobs(&input, live_at(5000.0))
    };
    let resumed = only_job(jobs_if_second_starts_at(21));
    assert_eq!((resumed.status, resumed.attempt_count), (Status::Succeeded, 2));
    assert_times(
        &resumed,
        &[(Startup, 60.0), (Productive, 400.0), (Reschedule, 40.0), (Resume, 100.0)],
    );
    let in_turn = jobs_if_second_starts_at(1);
    assert_eq!(in_turn.iter().map(|job| job.status).collect::<Vec<_>>(), [Status::Succeeded; 2]);
    assert_times(&in_turn[1], &[(Startup, 100.0), (Productive, 200.0)]);
}

#[test]
fn event_files_with_a_logs_losses_are_not_its_own_if_another_process_wrote_them() {
    let step_line = |step: u32| {
        line(60.0 + 10.0 * f64::from(step), &format!("step {step} loss {}", loss(step)))
    };
    let log: String = (1..=20).map(step_line).collect();
    let is_joined = |log: &str, ended: Option<f64>, pids: [&[u32]; 2]| {
        let log = workload(log, &[(Program, 0.0, ended)]).sources.remove(0);
        let sources = [("a", log), ("b", event_file(61.0, 1..=40))];
        let unlinked = sources.into_iter().zip(pids).map(|((name, source), pids)| Unlinked {
            key: JobKey::new(name),
            keeps_event_files: name == "a",
            writer_pids: [(source.origin.id.clone(), pids.to_vec())].into(),
            sources: vec![Source {
                origin: Arc::new(Origin { owner: None, ..Origin::clone(&source.origin) }),
                ..source
            }],
        });
        let (unlinked, mut cache) = (unlinked.collect::<Vec<_>>(), link::OutlineCache::default());
        link::place_event_files(&unlinked, &mut cache).into_values().eq([0])
    };
    assert!(is_joined(&log, None, [&[7, 8], &[8]]));
    assert!(is_joined(&log, None, [&[7], &[]]));
    assert!(!is_joined(&log, None, [&[7], &[8]]));
    assert!(!is_joined(&log, Some(261.0), [&[], &[]]), "steps after the writer's exit");
    let failed = log + &line(261.0, "torch.OutOfMemoryError: CUDA out of memory.");
    assert!(!is_joined(&failed, None, [&[], &[]]), "steps after a fatal failure");
}

#[test]
fn compaction_changes_no_figure() {
    let starts = (0..400).map(|round| (round, 200.0 * f64::from(round)));
    let log: String =
        starts.clone().map(|(n, at)| steps(at + 50.0, 10 * n + 1..=10 * n + 10, "/9000")).collect();
    let lives: Vec<Life> = starts.map(|(_, at)| (Program, at, Some(at + 155.0))).collect();
    let (whole, view) = (workload(&log, &lives), live_at(90_000.0));
    let history = ledger::compact(&whole, view, f64::MAX, &|_| None).unwrap().history;
    let compacted = LedgerInput { compacted: Some(Arc::new(history)), ..whole.clone() };
    let [whole, compacted] = [whole, compacted].map(|input| only_job(ledger::jobs(&input, view)));
    assert_eq!((compacted.id.as_str(), compacted.attempt_count), (whole.id.as_str(), 400));
    let seconds = |category| (category, whole.times.get(category).unwrap().round());
    assert_times(&compacted, &[Startup, Productive, Reschedule, Resume, LostWork].map(seconds));
}

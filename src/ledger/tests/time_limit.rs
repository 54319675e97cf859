//! The alert `no_checkpoint`: when it fires, when it must not, and that it clears.

use std::sync::Arc;

use super::script::{Rank, Script, T0, only_job};
use crate::ledger::{self, DEFAULT_TIMEOUT_SECS, LedgerInput, View};
use crate::model::origin::{BatchJobInfo, PodMembership};
use crate::model::snapshot::{AccountedJob, Alert};

const HOUR: f64 = 3600.0;
const DEADLINE: f64 = T0 + 4.0 * HOUR;

/// Starts a job of 2,000 steps of 10 s, after it has printed these of Megatron's arguments.
fn started(arguments: &[(&str, &str)]) -> Script {
    let mut script = Script::new();
    script.total_steps = 2000;
    for (name, value) in arguments {
        script.print(Rank::First, &format!("  {name} ........................ {value}"));
    }
    script.start(60.0, 0);
    script
}

fn live_job(script: &Script, add_limit: impl Fn(&mut LedgerInput)) -> AccountedJob {
    let mut input = script.ledger_input();
    add_limit(&mut input);
    let now = T0 + script.clock;
    only_job(ledger::jobs(
        &input,
        View::Live { now, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS },
    ))
}

fn limit_workload(input: &mut LedgerInput) {
    Arc::make_mut(&mut input.scheduler).deadline = Some(DEADLINE);
}

fn fires(script: &Script) -> bool {
    live_job(script, limit_workload).alerts == [Alert::NoCheckpoint]
}

#[test]
fn a_job_with_no_known_interval_gets_a_quarter_of_its_limit_to_write_a_checkpoint() {
    let mut script = started(&[]);
    assert!(!fires(script.train_to(350)));
    let job = live_job(script.train_to(360), limit_workload);
    assert_eq!(
        job.alert_details[0].evidence,
        "The time limit ends the job in 2h 59m, but its remaining 1640 steps need about 4h 33m. Its \
         log shows no checkpoint, and does not say when the first is due. Unless it writes one in \
         time, all of its work will be lost. Have the limit raised, or restart the job with earlier \
         checkpoints."
    );
    assert_eq!(job.alert_details[0].since.unwrap().0, T0 + HOUR);
    assert!(!fires(script.save(20.0).train_to(900)));
}

#[test]
fn a_jobs_settings_decide_at_once_whether_a_checkpoint_will_come_in_time() {
    let late = ("save_interval", "1500");
    for (arguments, want) in [
        (&[late][..], true),
        (&[("save", "None"), ("save_interval", "100")], true),
        (&[("exit_signal_handler", "True"), ("save", "None"), ("save_interval", "None")], true),
        (&[("exit_signal_handler", "False"), ("exit_interval", "None"), late], true),
        (&[("save_interval", "1400")], false),
        // That checkpoint is overdue, so its lines must be elsewhere.
        (&[("save_interval", "10")], false),
        (&[("non_persistent_save_interval", "700"), late], false),
        (&[("exit_signal_handler", "True"), late], false),
        (&[("exit_duration_in_mins", "230"), late], false),
    ] {
        let mut script = started(arguments);
        let found = [20, 600].map(|step| fires(script.train_to(step)));
        assert_eq!(found, [want; 2], "{arguments:?}");
    }
}

#[test]
fn a_trainer_that_saves_each_epoch_alerts_only_if_its_first_epoch_ends_too_late() {
    for (steps_per_epoch, want) in [(1000.0, false), (2000.0, true)] {
        let mut script = Script::new();
        script.print_all("save_strategy=epoch,");
        script.print_all("[INFO|trainer.py:2528] >>   Number of trainable parameters = 1,000");
        for step in (10..=600).step_by(10) {
            let (minutes, seconds, epoch) =
                (step / 6, step % 6 * 10, f64::from(step) / steps_per_epoch);
            let elapsed = format!("{}:{:02}:{seconds:02}", minutes / 60, minutes % 60);
            script.wait(100.0);
            script.print_all(&format!(" 10%|#  | {step}/2000 [{elapsed}<1:00:00, 10.00s/it]"));
            script.print_all(&format!("{{'loss': 0.5, 'learning_rate': 0.1, 'epoch': {epoch}}}"));
        }
        assert_eq!(fires(&script), want, "{steps_per_epoch}");
        assert!(!script.job().metrics.contains_key("checkpoint_interval_epochs"));
    }
}

#[test]
fn a_job_that_finishes_in_time_or_may_have_a_checkpoint_has_no_alert() {
    let mut short = started(&[]);
    short.total_steps = 1400;
    assert!(!fires(short.train_to(600)));
    // Evaluations make the same job too long.
    assert!(fires(short.evaluate(600.0).train_to(610)));

    let mut resumed = Script::new();
    assert!(!fires(resumed.start(60.0, 500).train_to(1100)));
    // Only the last rank's log is there, and rank 0 prints the checkpoints.
    assert!(!fires(Script::new().train_to(600)));
    // The limit has evidently been raised.
    assert!(!fires(started(&[]).train_to(1500)));
}

#[test]
fn the_limit_may_come_from_slurm_a_pod_or_the_log() {
    let mut script = started(&[]);
    script.train_to(600);
    let deadline = Some(DEADLINE as u64);
    let fires_with = |script: &Script, scheduled: Option<BatchJobInfo>, pod| {
        let pod: &Option<PodMembership> = &pod;
        let job = live_job(script, |input| {
            let origin = Arc::make_mut(&mut input.sources[0].origin);
            (origin.scheduled, origin.pod) = (scheduled.clone(), pod.clone());
        });
        job.alerts == [Alert::NoCheckpoint]
    };
    let batch = BatchJobInfo { deadline, ..BatchJobInfo::default() };
    assert!(!fires_with(&script, None, None));
    assert!(fires_with(&script, None, Some(PodMembership { deadline, ..Default::default() })));
    assert!(fires_with(&script, Some(batch.clone()), None));
    assert!(!fires_with(&script, Some(BatchJobInfo { is_signalled: true, ..batch }), None));

    let mut script = Script::new();
    script.print_all("   RunTime=00:00:01 TimeLimit=04:00:00 TimeMin=N/A").start(60.0, 0);
    assert!(fires_with(script.train_to(600), None, None));
    // Slurm says that the limit has since been removed.
    assert!(!fires_with(&script, Some(BatchJobInfo::default()), None));
}

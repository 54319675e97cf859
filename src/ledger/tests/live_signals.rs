//! The agent's observations decide a job's status together with its log, and every field that
//! depends on the status agrees with it.

use super::script::{Rank, Script, T0, only_job};
use crate::ledger::{
    self, DEFAULT_TIMEOUT_SECS, GpuActivity, GpuVerdict, LedgerInput, LiveSignals, UnreadableLog,
    View,
};
use crate::model::snapshot::{Alert, Job, Status};

const SILENCE_SECS: f64 = 600.0;

fn job_after_silence(script: &Script, live_signals: LiveSignals) -> Job {
    let now = T0 + script.clock + SILENCE_SECS;
    let view = View::Live { now, timed_out: false, timeout: DEFAULT_TIMEOUT_SECS };
    only_job(ledger::jobs(&LedgerInput { live_signals, ..script.ledger_input() }, view)).job
}

fn with_step_lines() -> Script {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(10);
    script
}

/// Lightning may train without printing any step.
fn without_step_lines() -> Script {
    let mut script = Script::new();
    script.print(Rank::First, "GPU available: True (cuda), used: True");
    script.print(Rank::First, "0.005     Total estimated model params size (MB)");
    script
}

fn hung_gpus(since: f64) -> LiveSignals {
    let verdict = GpuVerdict::Hung { evidence: "They spin.".to_owned() };
    LiveSignals { gpus: Some(GpuActivity { since, verdict }), ..LiveSignals::default() }
}

fn unreadable_log() -> Option<UnreadableLog> {
    Some(UnreadableLog { since: T0, evidence: "Permission denied.".to_owned() })
}

#[test]
fn a_job_whose_log_cannot_be_read_is_not_stalled_and_keeps_its_time_left() {
    let script = with_step_lines();
    let readable = job_after_silence(&script, LiveSignals::default());
    assert_eq!((readable.status, readable.time_left), (Status::Stalled, None));

    let signals = LiveSignals { unreadable_log: unreadable_log(), ..LiveSignals::default() };
    let unreadable = job_after_silence(&script, signals);
    assert_eq!((unreadable.status, unreadable.alerts), (Status::Training, vec![Alert::Blind]));
    assert!(unreadable.time_left.is_some());
}

#[test]
fn half_a_log_makes_no_claim_about_the_present() {
    let signals = LiveSignals { is_half_read: true, ..LiveSignals::default() };
    let job = job_after_silence(&with_step_lines(), signals);
    assert_eq!((job.status, job.alerts), (Status::Training, vec![]));
    assert_eq!((job.progress_age, job.time_left), (None, None));
}

#[test]
fn hung_gpus_stall_a_job_whose_log_hides_its_steps() {
    let script = without_step_lines();
    assert_eq!(job_after_silence(&script, LiveSignals::default()).status, Status::Initializing);

    let job = job_after_silence(&script, hung_gpus(T0 + 100.0));
    assert_eq!((job.status, job.alerts), (Status::Stalled, vec![Alert::Stalled]));
    assert_eq!(job.alert_details[0].evidence, "They spin.");

    let before_last_progress = job_after_silence(&script, hung_gpus(T0 - 100.0));
    assert_eq!(before_last_progress.status, Status::Initializing);
    let unreadable = LiveSignals { unreadable_log: unreadable_log(), ..hung_gpus(T0 + 100.0) };
    assert_eq!(job_after_silence(&script, unreadable).alerts, [Alert::Blind]);
}

#[test]
fn busy_gpus_do_not_excuse_a_job_whose_step_lines_arrive_promptly() {
    let script = with_step_lines();
    let gpus = Some(GpuActivity { since: T0 + script.clock + 1.0, verdict: GpuVerdict::Working });
    let job = job_after_silence(&script, LiveSignals { gpus, ..LiveSignals::default() });
    assert_eq!(job.status, Status::Stalled);
}

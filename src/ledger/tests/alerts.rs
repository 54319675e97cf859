//! The alerts that come from logs: when each fires, and that it clears.

use super::script::{OOM, Rank, Script};
use crate::model::snapshot::{Alert, Status};

const HOUR: f64 = 3600.0;

/// Asserts that the job has no alert after `not_yet` seconds of silence, and is stalled after `by`.
#[track_caller]
fn assert_stalled_between(script: &Script, not_yet: f64, by: f64) {
    assert_eq!(script.job_after(not_yet).alerts, []);
    let job = script.job_after(by);
    assert_eq!((job.status, job.alerts.clone()), (Status::Stalled, vec![Alert::Stalled]));
}

#[test]
fn silence_is_a_stall_within_two_reporting_intervals_and_thirty_seconds() {
    for (step_time, log_interval) in [(0.2, 1), (0.2, 100), (10.0, 1), (10.0, 10), (300.0, 1)] {
        let mut script = Script::new();
        script.step_time = step_time;
        script.log_interval = log_interval;
        let interval = step_time * log_interval as f64;
        script.start(60.0, 0).train_to(10 * log_interval);
        assert_stalled_between(&script, 2.0 * interval, 2.0 * interval + 30.0);
        assert_eq!(script.wait(HOUR).train_to(11 * log_interval).job_after(0.0).alerts, []);
    }
}

#[test]
fn start_up_restores_and_checkpoints_have_deadlines() {
    let mut script = Script::new();
    assert_stalled_between(script.start(60.0, 0), 0.9 * HOUR, HOUR);
    script.train_to(20).save(20.0).train_to(40).begin_save();
    assert_stalled_between(&script, 0.49 * HOUR, 0.51 * HOUR);
    assert!(script.job_after(HOUR).alert_details[0].evidence.starts_with("A checkpoint"));
    assert_stalled_between(script.new_pods(60.0).start(60.0, 20), 0.9 * HOUR, HOUR);
    assert_stalled_between(
        script.train_to(50).finish_training().begin_save(),
        0.49 * HOUR,
        0.51 * HOUR,
    );
}

#[test]
fn an_evaluation_that_prints_only_its_end_is_expected_at_its_period() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(50).evaluate(400.0).train_to(90);
    assert_stalled_between(&script, 20.0, 50.0);
    assert_stalled_between(script.train_to(100), 1000.0, 1300.0);
    assert_stalled_between(script.evaluate(400.0), 20.0, 50.0);
}

#[test]
fn a_recurring_pause_that_is_not_logged_is_expected_too() {
    let mut script = Script::new();
    script.start(60.0, 0);
    (1..=4).for_each(|turn| _ = script.train_to(50 * turn).wait(120.0));
    assert_stalled_between(script.train_to(220), 20.0, 50.0);
    assert_stalled_between(script.train_to(250), 300.0, 400.0);
}

#[test]
fn a_first_step_line_or_a_slower_pace_does_not_cause_an_early_stall() {
    let mut script = Script::new();
    assert_stalled_between(script.start(60.0, 0).train_to(1), 0.9 * HOUR, 1.1 * HOUR);
    script.train_to(100).step_time = 50.0;
    assert_stalled_between(script.train_to(104), 100.0, 130.0);
}

#[test]
fn a_count_of_nan_iterations_in_place_of_the_loss_fires_the_nan_alert() {
    let line = " iteration 21/ 900 | elapsed time per iteration (ms): 10000.0 | number of nan iterations: 1 |";
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20).wait(10.0).print(Rank::Last, line);
    assert_eq!(script.job().alerts, [Alert::Nan]);
}

#[test]
fn the_slow_alert_fires_on_a_lasting_slowdown_until_the_pace_recovers() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(200).one_step(500.0).train_to(205).step_time = 14.0;
    assert_eq!(script.train_to(210).job().alerts, []);
    let job = script.train_to(240).job();
    assert_eq!(job.alerts, [Alert::Slow]);
    assert!(job.alert_details[0].evidence.contains("14.000 s a step, against 10.000 s"));
    script.step_time = 10.0;
    assert_eq!(script.train_to(245).job().alerts, []);
}

#[test]
fn three_restarts_with_no_net_progress_are_a_crash_loop_until_it_gets_further() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(50).save(5.0).train_to(60);
    for fruitless in 0..=3 {
        let job = script.print(Rank::Last, OOM).new_pods(60.0).start(60.0, 50).train_to(60).job();
        assert_eq!(job.alerts.contains(&Alert::CrashLoop), fruitless == 3, "{fruitless}");
    }
    assert_eq!(script.train_to(70).job().alerts, []);
}

#[test]
fn the_nan_alert_fires_until_the_loss_is_finite_again() {
    let mut script = Script::new();
    let line = " iteration 21/ 900 | elapsed time per iteration (ms): 10000.0 | lm loss: nan |";
    script.start(60.0, 0).train_to(20).wait(10.0).print(Rank::Last, line).step = 21;
    assert_eq!(
        script.job().alert_details[0].evidence,
        "The loss has been NaN or infinite since step 21."
    );
    assert_eq!(script.train_to(22).job().alerts, []);
}

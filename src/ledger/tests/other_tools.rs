//! Cases that other goodput tools get wrong, with one test for each.

use super::script::{OOM, Rank, Script, assert_times};
use crate::model::snapshot::Category::*;
use crate::model::snapshot::Seconds;

#[test]
fn a_crash_before_the_first_checkpoint_loses_all_the_work() {
    let mut script = Script::new();
    script
        .start(60.0, 0)
        .train_to(30)
        .print(Rank::Last, OOM)
        .new_pods(100.0)
        .start(60.0, 0)
        .train_to(40);
    let job = script.job();
    assert_times(
        &job,
        &[
            (Startup, 60.0),
            (LostWork, 300.0),
            (Reschedule, 100.0),
            (Resume, 60.0),
            (Productive, 400.0),
        ],
    );
    assert_eq!(
        (job.interruptions[0].checkpoint_step, job.interruptions[0].t_checkpoint),
        (Some(0), None)
    );
}

#[test]
fn falling_back_to_an_older_checkpoint_loses_the_work_since_that_one() {
    let mut script = Script::new();
    script
        .start(60.0, 0)
        .train_to(20)
        .save(10.0)
        .train_to(40)
        .save(10.0)
        .train_to(45)
        .print(Rank::Last, OOM);
    script.new_pods(100.0).start(60.0, 40).train_to(43).print(Rank::Last, OOM);
    script.new_pods(100.0).start(60.0, 20).train_to(50);
    let job = script.job();
    let want = [
        (Startup, 60.0),
        (Checkpoint, 20.0),
        (LostWork, 280.0),
        (Reschedule, 200.0),
        (Resume, 120.0),
        (Productive, 500.0),
    ];
    assert_times(&job, &want);
    assert_eq!(
        job.interruptions
            .iter()
            .map(|interruption| interruption.t_ch.unwrap().rounded())
            .collect::<Vec<_>>(),
        [50.0, 230.0]
    );
}

#[test]
fn an_async_checkpoint_costs_only_the_time_that_it_blocks() {
    for (logs_release, log_interval) in [(true, 1), (false, 1), (true, 10), (false, 10)] {
        let mut script = Script::new();
        script.log_interval = log_interval;
        script.start(60.0, 0).train_to(100).begin_save().wait(4.0);
        if logs_release {
            script.release_save();
        }
        let job = script.train_to(106).finish_save(100).train_to(200).job();
        assert_times(&job, &[(Startup, 60.0), (Checkpoint, 4.0), (Productive, 2000.0)]);
        assert_eq!(job.last_checkpoint_duration.map(Seconds::rounded), Some(4.0));
    }
}

#[test]
fn a_hang_that_recovers_is_a_stall() {
    let job = Script::new().start(60.0, 0).train_to(20).one_step(610.0).train_to(40).job();
    assert_times(&job, &[(Startup, 60.0), (Stall, 600.0), (Productive, 400.0)]);
    assert_eq!(job.interruption_count, 0);
}

#[test]
fn a_restart_inside_the_container_is_an_interruption() {
    for last_line in
        [OOM, "E api.py:869] failed (exitcode: -9) local_rank: 1", "a line that says nothing"]
    {
        let mut script = Script::new();
        script.start(20.0, 0).train_to(20).save(10.0).train_to(30).print(Rank::Last, last_line);
        let job = script.wait(45.0).start(20.0, 20).train_to(40).job();
        let want = [
            (Startup, 20.0),
            (Checkpoint, 10.0),
            (LostWork, 100.0),
            (Reschedule, 45.0),
            (Resume, 20.0),
            (Productive, 400.0),
        ];
        assert_times(&job, &want);
        assert_eq!(job.interruption_count, 1);
    }
}

#[test]
fn logging_every_tenth_step_gives_the_same_goodput() {
    for log_interval in [1, 10] {
        let mut script = Script::new();
        script.log_interval = log_interval;
        let job = script.start(60.0, 0).train_to(55).save(20.0).train_to(100).job();
        assert_times(&job, &[(Startup, 60.0), (Checkpoint, 20.0), (Productive, 1000.0)]);
        assert_eq!(job.step_reports, 100 / log_interval);
    }
}

#[test]
fn the_wall_clock_runs_across_restarts() {
    let mut script = Script::new();
    for round in 0..5 {
        script
            .start(30.0, 10 * round)
            .train_to(10 * round + 10)
            .save(10.0)
            .train_to(10 * round + 15)
            .print(Rank::Last, OOM)
            .new_containers(40.0);
    }
    let job = script.start(30.0, 50).train_to(60).job();
    assert_eq!(job.training_time.map(Seconds::rounded), Some(script.clock));
    let want = [
        (Startup, 30.0),
        (Checkpoint, 50.0),
        (LostWork, 250.0),
        (Reschedule, 200.0),
        (Resume, 150.0),
        (Productive, 600.0),
    ];
    assert_times(&job, &want);
}

#[test]
fn a_finished_jobs_ratio_does_not_drift() {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20).finish_training();
    for silence in [0.0, 3600.0, 1e7] {
        assert_eq!(script.job_after(silence), script.job());
    }
}

#[test]
fn a_node_that_is_not_on_utc_changes_nothing() {
    let in_zone = |zone| {
        let mut script = Script::new();
        script.zone = zone;
        script
            .start(60.0, 0)
            .train_to(20)
            .save(20.0)
            .train_to(30)
            .print(Rank::Last, OOM)
            .new_pods(50.0)
            .start(60.0, 20)
            .train_to(40)
            .job()
    };
    for zone in [-8 * 3600, 5 * 3600 + 2700, 14 * 3600] {
        assert_eq!(in_zone(zone), in_zone(0));
    }
}

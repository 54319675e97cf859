//! A job's goodput is measured, an estimate or unknown, by what its log shows.

use super::script::{BUILT_IN, OOM, Rank, Script, account, only_job};
use crate::ledger::View;
use crate::model::snapshot::{Category, Caveat, Confidence, GroupBy, Job, Rollup, Status};

/// Returns a job of 8 GPUs that has been starting for a minute.
fn starting() -> Script {
    let mut script = Script::new();
    script.print(Rank::First, "using world size: 8").wait(60.0).print(Rank::First, "building");
    script
}

/// Returns a home-made loop that has done `steps` steps of 10 s.
fn plain_loop(steps: u64) -> Script {
    let mut script = Script::new();
    for step in 1..=steps {
        script.wait(10.0).print(Rank::First, &format!("step {step} loss 0.5"));
    }
    script
}

fn codes(job: &Job) -> Vec<&str> {
    job.caveats.iter().map(Caveat::code).collect()
}

#[test]
fn a_job_that_is_still_starting_has_times_but_no_goodput_and_no_losses() {
    let job = starting().job_after(30.0).job;
    assert_eq!((job.status, job.times.get(Category::Startup)), (Status::Initializing, Some(90.0)));
    assert_eq!((job.goodput, job.confidence, job.lost_gpu_hours), (None, None, None));
    assert_eq!(job.gpu_hours, Some(0.2));
    let total = Rollup::new(&[job], GroupBy::Namespace).total;
    assert_eq!((total.job_count, total.goodput, total.lost_gpu_hours), (1, None, None));
}

#[test]
fn a_job_that_ends_without_a_step_has_no_goodput_and_no_losses() {
    let job = starting().finish_training().job();
    assert_eq!((job.status, job.goodput, job.gpu_hours), (Status::Succeeded, None, None));
    assert_eq!(codes(&job), ["no_steps"]);
}

#[test]
fn a_failure_before_the_first_step_is_zero_goodput_only_inside_the_training_loop() {
    let before_loop = starting().print(Rank::First, OOM).job();
    assert!(before_loop.goodput.is_none() && before_loop.lost_gpu_hours > Some(0.1));
    let in_loop = starting().start(60.0, 0).wait(5.0).print(Rank::First, OOM).job();
    assert_eq!(in_loop.goodput, Some(0.0));
}

#[test]
fn a_failure_makes_an_estimate_of_a_job_whose_checkpoints_may_be_unlogged() {
    let healthy = plain_loop(50).job_after(1.0);
    assert_eq!((healthy.confidence, codes(&healthy)), (Some(Confidence::Measured), vec![]));

    let failed = plain_loop(50).print(Rank::First, OOM).job();
    assert_eq!(failed.estimate_reason().map(Caveat::code), Some("no_checkpoints"));

    // Megatron-LM logs every checkpoint, so it really had none.
    let failed = Script::new().start(60.0, 0).train_to(50).print(Rank::Last, OOM).job();
    assert_eq!((failed.goodput, failed.confidence), (Some(0.0), Some(Confidence::Measured)));
}

#[test]
fn a_doubt_matters_by_its_share_of_the_jobs_time() {
    let with_three_stalls = |steps| {
        let mut script = Script::new();
        script.start(60.0, 0);
        for (step, seconds) in [(13, 50.0), (31, 110.0), (74, 70.0)] {
            script.train_to(step).one_step(seconds);
        }
        let job = script.train_to(steps).job();
        (job.is_estimate(), codes(&job).join(" "))
    };
    assert_eq!(with_three_stalls(100), (true, "recurring_stalls".to_owned()));
    assert_eq!(with_three_stalls(2000), (false, "recurring_stalls".to_owned()));
    assert_eq!(with_three_stalls(5000), (false, String::new()));
}

#[test]
fn a_log_with_only_printed_durations_is_an_estimate_that_marks_its_roll_up() {
    let line = |step| {
        format!(" iteration {step}/ 90 | elapsed time per iteration (ms): 900.0 | lm loss: 2.5 |\n")
    };
    let log: String = (1..=20).map(line).collect();
    let job = only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine)).job;
    assert_eq!(job.estimate_reason(), Some(&Caveat::ElapsedTimeOnly));
    let total = Rollup::new(&[job], GroupBy::Namespace).total;
    assert_eq!(total.estimated_job_count, 1);
    assert_eq!(total.unsized_confidence, Some(Confidence::Estimated));
}

//! Advice on evaluation, missing checkpoints, start-up and pace, and the jobs that must not get it.

use fastrand::Rng;

use super::compaction::TwinReaders;
use super::script::{OOM, Rank, Script};
use crate::model::snapshot::AdviceKind::{self, *};
use crate::model::snapshot::{Caveat, Job};

const TIME_LIMIT_LINE: &str =
    "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT now DUE TO TIME LIMIT ***";

fn kinds(job: &Job) -> Vec<AdviceKind> {
    job.advice.iter().map(|advice| advice.kind).collect()
}

fn started(startup_secs: f64) -> Script {
    let mut script = Script::new();
    script.print(Rank::First, "using world size: 4").start(startup_secs, 0);
    script
}

/// Trains and evaluates `count` times, and then does a few more steps.
fn evaluating(script: &mut Script, count: u64, every: u64, seconds: f64) -> &mut Script {
    for _ in 0..count {
        script.train_to((script.step / every + 1) * every).evaluate(seconds);
    }
    script.train_to(script.step + 4)
}

/// Prints the steps of a Trainer, which take 100 s each.
fn trainer(script: &mut Script, is_verbose: bool, steps: u64) -> &mut Script {
    script.print_all("Loading checkpoint shards:   0%|          | 0/2 [00:00<?, ?it/s]").wait(30.0);
    if is_verbose {
        script.print_all("[INFO|trainer.py:2528] >>   Number of trainable parameters = 1,000");
    }
    for step in 1..=steps {
        let epoch = step as f64 / 1000.0;
        script.wait(100.0);
        script.print_all(&format!("{{'loss': 0.5, 'learning_rate': 0.1, 'epoch': {epoch}}}"));
    }
    script
}

#[test]
fn frequent_evaluations_give_an_interval_with_its_arithmetic() {
    let job = evaluating(&mut started(60.0), 30, 20, 100.0).job();
    let [advice] = &job.advice[..] else { panic!("{:#?}", job.advice) };
    assert_eq!(
        advice.title,
        "Evaluate every 100 steps (16m 40s), not every 20 steps (3m 20s), or on less data"
    );
    assert_eq!(
        advice.arithmetic,
        "30 evaluations between steps took 1m 40s each, or 50m 00s in all, for 1h 40m of training. \
         One every 16m 40s of training leaves 6, which saves (30 − 6) × 1m 40s = 40m 00s."
    );
    assert_eq!(advice.saved_gpu_hours, Some(2.666667));
    assert_eq!(kinds(&evaluating(&mut started(60.0), 2, 20, 900.0).job()), [EvaluateLess]);
}

#[test]
fn evaluations_that_are_cheap_few_final_or_already_rarer_get_no_advice() {
    let often = || evaluating(&mut started(60.0), 30, 20, 100.0).clone();
    let on_three_sets = |script: &mut Script| {
        script.evaluate(2000.0).evaluate(2000.0).evaluate(2000.0);
    };
    let mut once = started(60.0);
    on_three_sets(once.train_to(50));
    let mut at_the_end = started(60.0);
    on_three_sets(at_the_end.train_to(50));
    for (case, script) in [
        ("cheap", evaluating(&mut started(60.0), 30, 20, 40.0)),
        ("once, on three data sets", once.train_to(60)),
        ("at the end", at_the_end.finish_training()),
        ("made rarer", evaluating(&mut often(), 4, 100, 100.0)),
        ("made shorter", evaluating(&mut often(), 4, 20, 10.0)),
        ("turned off", often().train_to(700)),
    ] {
        assert_eq!(kinds(&script.job()), [], "{case}");
    }
}

#[test]
fn work_lost_with_no_checkpoint_gives_an_interval_with_its_arithmetic() {
    let job = started(60.0).train_to(8640).print_all(TIME_LIMIT_LINE).job();
    let [advice] = &job.advice[..] else { panic!("{:#?}", job.advice) };
    assert_eq!(advice.title, "Write a checkpoint every 320 steps (53m 20s), and resume from it");
    assert_eq!(
        advice.arithmetic,
        "The job logged no checkpoint, so the time limit cost 1d 00h of work. If a checkpoint takes \
         1m 00s, the best interval for one failure in 1d 00h of training is √(2 × 1m 00s × 1d 00h) = \
         53m 40s by Young's formula. Checkpoints then take 27 × 1m 00s = 27m 00s, and each failure \
         loses half an interval. That saves 1d 00h − 27m 00s − 26m 40s = 23h 06m."
    );
    assert!((0.96..0.97).contains(&advice.goodput.unwrap()));
}

#[test]
fn a_framework_that_may_save_silently_needs_proof_that_it_did_not() {
    let timed_out =
        |is_verbose| trainer(&mut Script::new(), is_verbose, 200).print_all(TIME_LIMIT_LINE).job();
    let may_have_saved = |job: &Job| job.has_caveat(&Caveat::NoCheckpoints(None));
    let (silent, verbose) = (timed_out(false), timed_out(true));
    assert_eq!((kinds(&silent), may_have_saved(&silent)), (vec![], true));
    assert_eq!((kinds(&verbose), may_have_saved(&verbose)), (vec![NoCheckpoints], false));

    let restarted_at = |step: u64| {
        let mut script = Script::new();
        for steps in [1..=200, step + 1..=step + 20] {
            for step in steps {
                script.wait(100.0).print_all(&format!("step {step}/1000 loss 0.5"));
            }
            script.print_all(OOM).new_pods(60.0);
        }
        script.job()
    };
    let job = restarted_at(0);
    assert_eq!(kinds(&job), [NoCheckpoints]);
    assert!(
        job.advice[0].arithmetic.contains("beginning after a failure, which cost 5h 3"),
        "{:?}",
        job.advice
    );
    assert_eq!(kinds(&restarted_at(100)), []);
}

#[test]
fn other_losses_do_not_call_for_a_first_checkpoint() {
    let cancelled = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT now ***";
    for (case, script) in [
        ("cancelled", started(60.0).train_to(900).print_all(cancelled)),
        ("brief", started(60.0).train_to(30).print_all(OOM)),
        ("without rank 0", Script::new().train_to(900).print_all(OOM)),
        ("saved once", started(60.0).train_to(9).save(5.0).train_to(900).print_all(OOM)),
        ("died saving", started(60.0).train_to(900).begin_save().print_all(OOM)),
        ("never failed", started(60.0).train_to(900).finish_training()),
    ] {
        assert_eq!(kinds(&script.job()), [], "{case}");
    }
}

#[test]
fn a_start_up_is_slow_only_if_it_is_long_and_steps_followed_it() {
    let job = started(1500.0).train_to(500).job();
    assert_eq!(
        job.advice[0].arithmetic,
        "The job took 25m 00s to reach its first step. If that can be brought down to 5m 00s, it \
         saves 25m 00s − 5m 00s = 20m 00s, and as much at each later launch."
    );
    for (case, script) in [
        ("a smoke test", started(110.0).train_to(5)),
        ("a long job", started(1500.0).train_to(5000)),
        ("one step line", started(1500.0).train_to(1)),
        ("no steps", started(1500.0).print_all(OOM)),
        ("hung", started(1500.0).print_all(OOM).new_pods(9.0).start(60.0, 0).train_to(50)),
    ] {
        assert_eq!(kinds(&script.job()), [], "{case}");
    }
}

#[test]
fn a_job_that_got_faster_is_not_told_that_it_slowed_down() {
    let with_paces = |first: f64, second: f64| {
        let mut script = started(60.0);
        script.step_time = first;
        script.train_to(300).step_time = second;
        script.train_to(600).job()
    };
    assert_eq!(kinds(&with_paces(15.0, 10.0)), []);
    assert_eq!(
        with_paces(10.0, 15.0).advice[0].arithmetic,
        "300 steps from step 301 took 15.00s each instead of 10.00s, which cost 300 × (15.00s − \
         10.00s) = 25m 00s. Keeping the job's best pace saves 25m 00s."
    );
}

#[test]
fn compaction_changes_none_of_this_advice() {
    let (mut script, mut twins) = (started(20_000.0), TwinReaders::default());
    let mut rng = Rng::with_seed(5);
    for (index, evaluations) in [900, 900, 0].into_iter().enumerate() {
        if index > 0 {
            script.print_all(OOM).new_pods(60.0).start(60.0, 0);
        }
        for _ in 0..evaluations {
            script.train_to(script.step + 8).evaluate(60.0 + 60.0 * rng.f64());
        }
        script.train_to(script.step + 4);
        twins.read(&mut script.logs);
        let jobs = twins.assert_same_jobs(0.05);
        let found = kinds(&jobs[0]);
        assert!(found.contains(&EvaluateLess) && found.contains(&SlowStartup), "{found:?}");
        assert_eq!(found.contains(&NoCheckpoints), index > 0);
    }
    assert!(twins.cuts > 0);
}

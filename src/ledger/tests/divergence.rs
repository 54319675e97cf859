//! Steps after the loss stays NaN are lost work, and their checkpoints are unusable.

use super::compaction::TwinReaders;
use super::script::{BUILT_IN, OOM, Rank, Script, account, assert_times, only_job};
use crate::ledger::{self, View};
use crate::model::snapshot::Category::{
    Checkpoint, LostWork, Productive, Reschedule, Resume, Startup,
};
use crate::model::snapshot::{AccountedJob, Alert, Caveat, Job, Seconds};

impl Script {
    /// Trains up to `step` with a loss of NaN.
    fn train_with_nan_to(&mut self, step: u64) -> &mut Self {
        while self.step < step {
            self.step += 1;
            let line = format!(
                " iteration {}/{} | elapsed time per iteration (ms): 10000.0 | lm loss: nan |",
                self.step, self.total_steps
            );
            self.wait(self.step_time).print(Rank::Last, &line);
        }
        self
    }
}

/// Returns a job that saves step 20, diverges at step 31, saves step 40 and gets to step 50.
fn diverged() -> Script {
    let mut script = Script::new();
    script.start(60.0, 0).train_to(20).save(20.0).train_to(30);
    script.train_with_nan_to(40).save(20.0).train_with_nan_to(50);
    script
}

fn marks(job: &Job) -> Vec<bool> {
    job.checkpoints.iter().map(|checkpoint| checkpoint.diverged).collect()
}

#[test]
fn steps_after_a_divergence_are_lost_whether_the_job_runs_on_or_finishes() {
    for job in [diverged().job(), diverged().finish_training().job()] {
        let want = [(Startup, 60.0), (Productive, 300.0), (LostWork, 200.0), (Checkpoint, 40.0)];
        assert_times(&job, &want);
        assert_eq!((job.diverged, job.diverged_step, job.interruption_count), (true, Some(31), 0));
        assert_eq!(marks(&job), [false, true]);
    }
}

#[test]
fn two_last_lines_or_a_loss_that_recovers_are_no_divergence() {
    let two_lines = Script::new().start(60.0, 0).train_to(30).train_with_nan_to(32).job();
    for job in [two_lines, diverged().train_to(51).job()] {
        assert_eq!((job.diverged, job.times.get(LostWork)), (false, Some(0.0)));
        assert!(!marks(&job).contains(&true));
    }
}

#[test]
fn a_diverged_checkpoint_is_not_assumed_as_the_resume_point() {
    let job = diverged().print(Rank::Last, OOM).job();
    assert_eq!((job.diverged, job.interruptions[0].checkpoint_step), (true, Some(20)));
}

#[test]
fn a_restart_from_before_the_divergence_ends_it() {
    let job = diverged().print(Rank::Last, OOM).new_pods(100.0).start(50.0, 20).train_to(60).job();
    assert_eq!((job.diverged, job.interruptions[0].t_ch), (false, Some(Seconds(300.0))));
    assert_eq!((job.times.get(Productive), marks(&job)), (Some(600.0), vec![false, true]));
}

#[test]
fn a_restart_from_after_the_divergence_continues_it_unless_the_loss_is_finite() {
    let mut script = diverged();
    script.print(Rank::Last, OOM).new_pods(100.0).start(50.0, 40);
    let job = script.clone().train_with_nan_to(42).job();
    assert_eq!(job.diverged_step, Some(31));
    let pauses = [(Startup, 60.0), (Checkpoint, 40.0), (Reschedule, 100.0), (Resume, 50.0)];
    assert_times(&job, &[&pauses[..], &[(Productive, 300.0), (LostWork, 220.0)]].concat());

    let job = script.train_to(42).job();
    assert_eq!((job.diverged, marks(&job)), (false, vec![false, false]));
    assert_times(&job, &[&pauses[..], &[(Productive, 420.0), (LostWork, 100.0)]].concat());
}

#[test]
fn compaction_changes_neither_a_divergence_nor_the_rollback_that_ends_it() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    let mut check = |script: &mut Script| {
        twins.read(&mut script.logs);
        let [whole, compacted] = [twins.full_input(), twins.compacted_input()]
            .map(|input| only_job(ledger::jobs(&input, View::AsOfLastLine)));
        assert_eq!(whole.diverged_step, compacted.diverged_step);
        for category in [Productive, LostWork] {
            let error = whole.times.get(category).unwrap() - compacted.times.get(category).unwrap();
            assert!(error.abs() < 1.0, "{category:?} is off by {error} at step {}", script.step);
        }
        (twins.cuts, compacted.diverged)
    };
    let run_with_nan = |script: &mut Script| {
        for _ in 0..700 {
            let step = script.step + 5;
            script.train_with_nan_to(step).save(20.0);
        }
    };
    script.start(60.0, 0).train_to(100).save(20.0);
    run_with_nan(&mut script);
    assert_eq!(check(&mut script), (1, true));

    let step = script.step;
    run_with_nan(script.print(Rank::Last, OOM).new_pods(100.0).start(50.0, step));
    assert_eq!(check(&mut script), (2, true));

    script.print(Rank::Last, OOM).new_pods(100.0).start(50.0, 100).train_to(150);
    assert!(!check(&mut script).1);
}

/// Returns a Trainer job at step 200, whose dictionaries have all just arrived. `values` gives the
/// loss and the gradient norm of a step.
fn buffered_trainer(epochs: f64, values: fn(u64) -> (&'static str, &'static str)) -> AccountedJob {
    let record = |second: u64, stream: &str, text: String| {
        format!("2026-03-01T10:{:02}:{:02}Z {stream} F {text}\n", second / 60, second % 60)
    };
    let frames = (0..=200).map(|step| {
        let (minutes, seconds) = (step / 60, step % 60);
        let bar =
            format!("{:3}%|##| {step}/400 [{minutes:02}:{seconds:02}<00:10,  1.00it/s]", step / 4);
        record(step, "stderr", bar)
    });
    let dictionaries = (10..=200).step_by(10).map(|step| {
        let (loss, norm) = values(step);
        let epoch = epochs * step as f64 / 200.0;
        let rest = format!("'learning_rate': {step}e-06, 'epoch': {epoch:.2}");
        record(200, "stdout", format!("{{'loss': {loss}, 'grad_norm': {norm}, {rest}}}"))
    });
    let log: String = frames.chain(dictionaries).collect();
    only_job(account(&BUILT_IN, [("llm_sft_uid/main/0.log", log.as_str())], View::AsOfLastLine))
}

#[test]
fn trainers_buffered_dictionaries_are_placed_on_its_bar_by_their_epoch_or_their_count() {
    for epochs in [2.0, 0.03] {
        let job = buffered_trainer(epochs, |step| match step {
            ..80 => ("1.5", "0.7"),
            80 => ("1.4", "nan"),
            _ => ("0.0", "nan"),
        });
        assert_eq!((job.diverged_step, &job.alerts[..]), (Some(80), &[Alert::Nan][..]), "{epochs}");
        assert_eq!(job.metrics["nan_detected"], 12.0);
        assert!((job.times.get(LostWork).unwrap() - 125.0).abs() < 2.0, "{:?}", job.times);
        assert_eq!(job.estimate_reason(), Some(&Caveat::DivergenceApproximate));
    }
}

#[test]
fn a_nan_gradient_norm_beside_a_finite_loss_is_no_divergence() {
    let job = buffered_trainer(2.0, |step| ("1.5", if step < 80 { "0.7" } else { "nan" }));
    assert!(!job.diverged && job.alerts.is_empty());
}

//! What proves a checkpoint, an evaluation or a stall, as the manual's page on evidence states it.

use super::script::{BUILT_IN, OOM, Rank, Script, WATCHDOG, account, assert_times, only_job};
use crate::ledger::View;
use crate::model::snapshot::Category::*;
use crate::model::snapshot::{AccountedJob, Seconds, Status};

const SAVING: &str = "Saving checkpoint to out/last.pt";
const RESULT: &str = "val_loss 0.4100";

/// Runs a home-made loop up to `last_step`. Each step takes a second, and prints a line. `after`
/// acts after each step, whose number it gets.
fn run_loop(script: &mut Script, last_step: u64, after: impl Fn(&mut Script, u64)) {
    for step in script.step + 1..=last_step {
        script.step = step;
        script.wait(1.0).print(Rank::First, &format!("step {step} loss 0.5"));
        after(script, step);
    }
}

fn loop_job(last_step: u64, after: impl Fn(&mut Script, u64)) -> AccountedJob {
    let mut script = Script::new();
    run_loop(script.print(Rank::First, "starting"), last_step, after);
    script.job()
}

/// Waits `seconds`, and prints a result that differs from the previous one.
fn evaluate(script: &mut Script, seconds: f64) {
    let line = format!("{RESULT}{}1", script.step);
    script.wait(seconds).print(Rank::First, &line);
}

fn checkpoint_steps(job: &AccountedJob) -> Vec<u64> {
    job.checkpoints.iter().filter_map(|checkpoint| checkpoint.step).collect()
}

#[test]
fn a_delay_that_no_line_divides_goes_to_the_evaluation() {
    let job = loop_job(110, |script, step| {
        if step % 50 == 0 {
            evaluate(script.print(Rank::First, SAVING), 65.0);
        }
    });
    assert_times(&job, &[(Productive, 110.0), (Evaluation, 130.0)]);
    assert_eq!((checkpoint_steps(&job), job.advice.len()), (vec![50, 100], 0));
}

#[test]
fn pauses_that_come_alone_show_how_to_divide_a_shared_delay() {
    for (save_every, evaluate_every, want) in [(25, 50, (20.0, 120.0)), (50, 25, (10.0, 240.0))] {
        let job = loop_job(110, |script, step| {
            if step % save_every == 0 {
                script.print(Rank::First, SAVING).wait(5.0);
            }
            if step % evaluate_every == 0 {
                evaluate(script, 60.0);
            }
        });
        assert_times(&job, &[(Productive, 110.0), (Checkpoint, want.0), (Evaluation, want.1)]);
    }
}

#[test]
fn a_copy_after_the_evaluation_is_the_same_checkpoint() {
    let job = loop_job(110, |script, step| {
        if step % 50 == 0 {
            evaluate(script.wait(4.0).print(Rank::First, "saved checkpoint to out/last.pt"), 60.0);
            script.wait(3.0).print(Rank::First, "saved checkpoint to out/best.pt");
        }
    });
    assert_times(&job, &[(Productive, 110.0), (Checkpoint, 14.0), (Evaluation, 120.0)]);
    assert_eq!(checkpoint_steps(&job), [50, 100]);
}

#[test]
fn a_routine_wait_before_a_checkpoints_start_line_is_an_evaluation() {
    let job = loop_job(160, |script, step| {
        if step % 50 == 0 {
            script.wait(30.0).print(Rank::First, SAVING).wait(4.0);
        }
    });
    assert_times(&job, &[(Productive, 160.0), (Checkpoint, 12.0), (Evaluation, 90.0)]);
}

#[test]
fn later_activity_confirms_the_last_checkpoint_and_a_death_in_the_write_does_not() {
    let confirmed = |ending: &dyn Fn(&mut Script)| {
        let job = loop_job(100, |script, step| match step {
            50 => _ = script.print(Rank::First, SAVING).wait(5.0),
            100 => ending(script.print(Rank::First, SAVING)),
            _ => {}
        });
        checkpoint_steps(&job) == [50, 100]
    };
    assert!(confirmed(&|script| evaluate(script, 6.0)));
    assert!(confirmed(&|script| _ = script.wait(90.0).print(Rank::First, "uploading")));
    assert!(!confirmed(&|script| _ = script.wait(3.0).print(Rank::First, OOM)));
    assert!(!confirmed(&|script| _ = script.wait(600.0).print(Rank::First, WATCHDOG)));
}

/// Returns a loop that has printed the last of its 100 steps, and begun its only checkpoint.
fn saving_at_the_end() -> Script {
    let mut script = Script::new();
    script.print(Rank::First, "starting");
    for step in 1..=100 {
        script.wait(1.0).print(Rank::First, &format!("step {step}/100 loss 0.5"));
    }
    script.print(Rank::First, SAVING);
    script
}

#[test]
fn the_checkpoint_of_the_last_step_counts_once_the_job_is_over() {
    let script = saving_at_the_end();
    assert_eq!(checkpoint_steps(&script.job()), [100]);
    assert_eq!(script.job_after(5.0).checkpoint_count, 0);
}

#[test]
fn the_final_model_is_a_copy_of_the_last_steps_checkpoint() {
    let mut script = saving_at_the_end();
    script.wait(5.0).print(Rank::First, "training finished");
    let job = script.wait(2.0).print(Rank::First, "saved model to out/final.pt").job();
    assert_eq!(checkpoint_steps(&job), [100]);
}

#[test]
fn the_last_checkpoint_does_not_absorb_a_long_tail() {
    let job = saving_at_the_end().wait(900.0).print(Rank::First, "benchmark over").job();
    assert_times(&job, &[(Productive, 100.0), (Shutdown, 900.0)]);
}

#[test]
fn a_checkpoint_after_an_epochs_last_step_line_is_of_the_epochs_last_step() {
    for line in ["Saving checkpoint to out/last.pt", "Saving checkpoint to out/epoch_EPOCH.pt"] {
        let mut script = Script::new();
        for epoch in 1..=3 {
            script.step = 57 * epoch;
            for step in (10..=50).step_by(10) {
                let text = format!("Epoch [{epoch}/4], Step [{step}/57], Loss: 0.5000");
                script.wait(10.0).print(Rank::First, &text);
            }
            script.wait(7.0).print(Rank::First, &line.replace("EPOCH", &epoch.to_string()));
            evaluate(&mut script, 20.0);
        }
        assert_eq!(checkpoint_steps(&script.job()), [57, 114, 171], "{line}");
    }
}

#[test]
fn a_result_just_before_each_step_line_does_not_take_the_steps_time() {
    let mut script = Script::new();
    for step in 1..=10 {
        script.step = step;
        evaluate(&mut script, 298.0);
        script.wait(2.0).print(Rank::First, &format!("step {step} loss 0.5"));
    }
    assert!(script.job().goodput > Some(0.85));
}

#[test]
fn a_loops_periodic_pauses_are_work_until_a_restore_lands_on_their_period() {
    let pause =
        |script: &mut Script, step: u64| _ = script.wait(f64::from(step.is_multiple_of(30)) * 8.0);
    let mut script = Script::new();
    run_loop(script.print(Rank::First, "starting"), 100, pause);
    assert_times(&script.job(), &[(Productive, 124.0)]);

    script.print(Rank::First, OOM).new_pods(50.0).print(Rank::First, "resuming from step 90");
    script.step = 90;
    run_loop(&mut script, 110, pause);
    let job = script.job();
    assert_eq!(checkpoint_steps(&job), [30, 60, 90]);
    assert_eq!(job.times.get(Checkpoint).map(|seconds| Seconds(seconds).rounded()), Some(24.0));
}

#[test]
fn delays_that_are_frequent_or_evenly_spaced_are_work_and_a_far_longer_one_is_a_stall() {
    let frequent = [7, 12, 31, 38, 59, 83, 88, 121, 140, 173];
    let evenly_spaced = [13, 44, 73, 105, 135, 164];
    for slow_steps in [&frequent[..], &evenly_spaced] {
        let job = loop_job(200, |script, step| match step {
            150 => _ = script.wait(300.0),
            _ if slow_steps.contains(&step) => _ = script.wait(6.0),
            _ => {}
        });
        let work_secs = 200.0 + 6.0 * slow_steps.len() as f64;
        assert_times(&job, &[(Productive, work_secs), (Stall, 300.0)]);
    }
}

#[test]
fn an_evaluation_that_is_routinely_longer_than_most_is_no_stall() {
    let job = loop_job(250, |script, step| {
        if step % 20 == 0 {
            let seconds = if step % 80 == 0 { 100.0 } else { 10.0 };
            script.print(Rank::First, "start validation").wait(seconds);
        }
    });
    assert_times(&job, &[(Productive, 250.0), (Evaluation, 390.0)]);
}

#[test]
fn a_slow_second_step_is_start_up() {
    let job = loop_job(50, |script, step| _ = script.wait(f64::from(step == 1) * 40.0));
    assert_times(&job, &[(Productive, 50.0), (Startup, 40.0)]);
}

#[test]
fn rollouts_are_work_beside_a_checkpoint_and_a_hang() {
    let (mut log, mut clock) = (String::new(), 0);
    for step in 0..=64 {
        let elapsed = format!("{:02}:{:02}", clock / 60, clock % 60);
        let mut print = |text: &str| log += &format!("2026-03-01T10:{elapsed}Z {text}\n");
        print(&format!("\r {step}%|#| {step}/64 [{elapsed}<00:00, 2.0s/it]"));
        if step > 0 {
            print(&format!(
                "{{'loss': 0.1, 'learning_rate': 0.1, 'reward_std': 0.2, 'epoch': {step}}}"
            ));
        }
        if step == 32 {
            print("Saving model checkpoint to out/checkpoint-32");
            clock += 10;
        }
        clock += 2 + if step % 8 == 0 { 20 } else { 300 * u64::from(step == 43) };
    }
    let job = only_job(account(&BUILT_IN, [("train.log", log.as_str())], View::AsOfLastLine));
    assert_times(&job, &[(Productive, 288.0), (Checkpoint, 10.0), (Stall, 300.0)]);
    assert_eq!((checkpoint_steps(&job), job.status), (vec![32], Status::Succeeded));
}

//! Tests that following the advice gains the goodput that it promises. A simulated job that fails
//! at random is run once to get the advice, and again with the advice applied.

use fastrand::Rng;

use super::script::{OOM, Rank, Script};
use crate::model::snapshot::{AccountedJob, Advice, AdviceKind};

const HOUR: f64 = 3600.0;
const STEP_TIME: f64 = 30.0;
const STEPS: u64 = 8000;

/// How a simulated job checkpoints, and how often it fails.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    save_every: u64,
    /// How long a checkpoint blocks training.
    blocking_secs: f64,
    /// How long a checkpoint is then written in the background. 0 for a synchronous checkpoint.
    background_secs: f64,
    mean_secs_between_failures: f64,
}

impl Scenario {
    fn blocking(save_every: u64, blocking_secs: f64, mean_secs_between_failures: f64) -> Self {
        Self { save_every, blocking_secs, background_secs: 0.0, mean_secs_between_failures }
    }

    fn run(self, seed: u64) -> AccountedJob {
        let mut rng = Rng::with_seed(seed);
        let mut script = Script::new();
        script.step_time = STEP_TIME;
        script.log_interval = 2;
        script.total_steps = STEPS;
        let mut saved = 0;
        loop {
            script.start(90.0, saved);
            let dies_at = script.clock - self.mean_secs_between_failures * (1.0 - rng.f64()).ln();
            if self.attempt(&mut script, &mut rng, dies_at, &mut saved).is_some() {
                return script.finish_training().job();
            }
            script.print(Rank::Last, OOM).new_pods(60.0);
        }
    }

    /// Trains to the last step, keeping the latest complete checkpoint in `saved`. Returns `None`
    /// if the clock reaches `dies_at` first.
    fn attempt(
        self,
        script: &mut Script,
        rng: &mut Rng,
        dies_at: f64,
        saved: &mut u64,
    ) -> Option<()> {
        let mut writing: Option<(u64, f64)> = None;
        // Advances the clock to `time`. Returns `None` if the attempt dies first.
        let mut advance_to = |script: &mut Script, writing: &mut Option<(u64, f64)>, time: f64| {
            let until = time.min(dies_at);
            if let Some((step, done)) = writing.take_if(|(_, done)| *done <= until) {
                script.wait(done - script.clock).finish_save(step);
                *saved = step;
            }
            script.wait(until - script.clock);
            (time < dies_at).then_some(())
        };
        while script.step < STEPS {
            let ends = script.clock + STEP_TIME * (0.99 + 0.02 * rng.f64());
            advance_to(script, &mut writing, ends)?;
            let step = script.one_step(0.0).step;
            if step.is_multiple_of(self.save_every) && step < STEPS {
                // A checkpoint waits for the previous one to be written.
                let writer_free_at = writing.map_or(script.clock, |(_, done)| done);
                let released = writer_free_at + self.blocking_secs * (0.9 + 0.2 * rng.f64());
                advance_to(script.begin_save(), &mut writing, released)?;
                if self.background_secs > 0.0 {
                    script.release_save();
                }
                writing = Some((step, released + self.background_secs));
                advance_to(script, &mut writing, released)?;
            }
        }
        if let Some((step, done)) = writing {
            script.wait(done - script.clock).finish_save(step);
        }
        Some(())
    }
}

/// Asserts that the scenario that `follow` derives from the advice gains about the promised
/// goodput. The second run fails at other times than the first, so only the means over all seeds
/// can agree.
#[track_caller]
fn assert_promise_kept(scenario: Scenario, kind: AdviceKind, follow: impl Fn(&Advice) -> Scenario) {
    let seeds = std::env::var("GOODPUT_TEST_SEEDS").map_or(8, |count| count.parse().unwrap());
    let [mut before, mut promised, mut after] = [0.0; 3];
    let mut advised_again = 0;
    for seed in 0..seeds {
        let job = scenario.run(seed);
        let advice = job.advice.iter().find(|advice| advice.kind == kind);
        let advice = advice.unwrap_or_else(|| panic!("seed {seed}: {:#?}", job.advice));
        let followed = follow(advice).run(seed + 1_000_000);
        let points = |goodput: Option<f64>| 100.0 * goodput.unwrap() / seeds as f64;
        before += points(job.goodput);
        promised += points(advice.goodput);
        after += points(followed.goodput);
        advised_again += u64::from(followed.advice.iter().any(|advice| advice.kind == kind));
    }
    println!(
        "{scenario:?}: {before:.1}, promised {promised:.1}, got {after:.1}; advised again {advised_again}"
    );
    let kept = (after - before) / (promised - before);
    assert!(promised - before > 5.0 && (0.85..1.2).contains(&kept), "{kept}");
    assert!(advised_again <= seeds / 4);
}

#[track_caller]
fn assert_interval_promise_kept(scenario: Scenario) {
    let follow =
        |advice: &Advice| Scenario { save_every: advice.interval_steps.unwrap(), ..scenario };
    assert_promise_kept(scenario, AdviceKind::CheckpointInterval, follow);
}

#[test]
fn a_job_that_checkpoints_too_rarely_gains_what_the_advice_promised() {
    assert_interval_promise_kept(Scenario::blocking(250, 40.0, 3.0 * HOUR));
}

#[test]
fn a_job_that_checkpoints_too_often_gains_what_the_advice_promised() {
    assert_interval_promise_kept(Scenario::blocking(10, 120.0, 8.0 * HOUR));
}

#[test]
fn a_job_with_too_few_async_checkpoints_gains_what_the_advice_promised() {
    assert_interval_promise_kept(Scenario {
        background_secs: 400.0,
        ..Scenario::blocking(250, 5.0, 3.0 * HOUR)
    });
}

#[test]
fn async_checkpoints_gain_what_the_advice_promised() {
    let scenario = Scenario::blocking(50, 200.0, 4.0 * HOUR);
    assert_promise_kept(scenario, AdviceKind::AsyncSaves, |_| Scenario {
        blocking_secs: 20.0,
        background_secs: 180.0,
        ..scenario
    });
}

#[test]
fn async_checkpoints_that_wait_for_each_other_gain_what_the_advice_promised() {
    let scenario = Scenario::blocking(10, 500.0, 12.0 * HOUR);
    assert_promise_kept(scenario, AdviceKind::AsyncSaves, |_| Scenario {
        blocking_secs: 50.0,
        background_secs: 450.0,
        ..scenario
    });
}

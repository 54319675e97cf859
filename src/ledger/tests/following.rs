//! Tests that following the advice gains the goodput that it promises. A simulated job that fails
//! at random is run once to get the advice, and again with the advice applied.

use fastrand::Rng;

use super::script::{OOM, Rank, Script};
use super::simulated::seeds;
use crate::model::snapshot::{AccountedJob, Advice, AdviceKind, Category};

const HOUR: f64 = 3600.0;
const STEP_TIME: f64 = 30.0;
const STEPS: u64 = 8000;

/// How a simulated job spends its time, and how often it fails.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    save_every: u64,
    /// How long a checkpoint blocks training.
    blocking_secs: f64,
    /// How long a checkpoint is then written in the background. 0 for a synchronous checkpoint.
    background_secs: f64,
    mean_secs_between_failures: f64,
    steps: u64,
    startup_secs: f64,
    evaluate_every: u64,
    evaluation_secs: f64,
    /// How long each step waits for its input, on top of `STEP_TIME`.
    data_wait_secs: f64,
    /// How much longer each step takes in the second half of the job.
    slowdown_secs: f64,
}

impl Scenario {
    fn blocking(save_every: u64, blocking_secs: f64, mean_secs_between_failures: f64) -> Self {
        Self {
            save_every,
            blocking_secs,
            background_secs: 0.0,
            mean_secs_between_failures,
            steps: STEPS,
            startup_secs: 90.0,
            evaluate_every: u64::MAX,
            evaluation_secs: 0.0,
            data_wait_secs: 0.0,
            slowdown_secs: 0.0,
        }
    }

    /// Returns a job of eight hours with nothing much to improve.
    fn healthy() -> Self {
        Self { steps: 1000, ..Self::blocking(20, 2.0, 24.0 * HOUR) }
    }

    fn run(self, seed: u64) -> AccountedJob {
        let mut rng = Rng::with_seed(seed);
        let mut script = Script::new();
        script.step_time = STEP_TIME;
        script.log_interval = 2;
        script.total_steps = self.steps;
        let mut saved = 0;
        loop {
            script.start(if script.logs.is_empty() { self.startup_secs } else { 90.0 }, saved);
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
        while script.step < self.steps {
            let slowdown_secs =
                if 2 * script.step >= self.steps { self.slowdown_secs } else { 0.0 };
            script.step_time = STEP_TIME + self.data_wait_secs + slowdown_secs;
            let ends = script.clock + script.step_time * (0.99 + 0.02 * rng.f64());
            advance_to(script, &mut writing, ends)?;
            let step = script.one_step(0.0).step;
            if self.data_wait_secs > 0.0 && step.is_multiple_of(script.log_interval) {
                let milliseconds = 1e3 * self.data_wait_secs;
                script.print(
                    Rank::Last,
                    &format!("    batch-generator .....: (0.50, {milliseconds:.2})"),
                );
            }
            if step.is_multiple_of(self.evaluate_every) {
                let ends = script.clock + self.evaluation_secs * (0.9 + 0.2 * rng.f64());
                advance_to(script, &mut writing, ends)?;
                script.evaluate(0.0);
            }
            if step.is_multiple_of(self.save_every) && step < self.steps {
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
    let seeds = seeds(8).end;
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

/// Asserts that following the advice shortens the job by about the promised time, and gives about
/// the promised goodput. A job that happens to lose little work needs no checkpoints, and is left out.
#[track_caller]
fn assert_saving_kept(scenario: Scenario, kind: AdviceKind, follow: impl Fn(&Advice) -> Scenario) {
    let mut runs = Vec::new();
    for seed in seeds(8) {
        let job = scenario.run(seed);
        if kind == AdviceKind::NoCheckpoints && job.times.get(Category::LostWork) < Some(HOUR) {
            continue;
        }
        let advice = job.advice.iter().find(|advice| advice.kind == kind);
        let advice = advice.unwrap_or_else(|| panic!("seed {seed}: {:#?}", job.advice));
        let followed = follow(advice).run(seed + 1_000_000);
        assert!(followed.advice.iter().all(|advice| advice.kind != kind), "seed {seed}");
        let hours = |job: &AccountedJob| job.training_time.unwrap().0 / HOUR;
        let promised_hours = hours(&job) - advice.saved_seconds.unwrap().0 / HOUR;
        let goodputs = [job.goodput, advice.goodput, followed.goodput];
        runs.push([
            [hours(&job), promised_hours, hours(&followed)],
            goodputs.map(|goodput| 100.0 * goodput.unwrap()),
        ]);
    }
    let [hours, goodputs] = [0, 1].map(|figure| {
        [0, 1, 2]
            .map(|run| runs.iter().map(|one| one[figure][run]).sum::<f64>() / runs.len() as f64)
    });
    println!("{kind:?}, before, promised and after: {hours:.2?} h, {goodputs:.1?}%");
    let kept = (hours[0] - hours[2]) / (hours[0] - hours[1]);
    assert!((0.85..1.2).contains(&kept) && (goodputs[1] - goodputs[2]).abs() < 3.0, "{kept}");
}

#[test]
fn evaluating_less_saves_what_the_advice_promised() {
    let scenario = Scenario { evaluate_every: 15, evaluation_secs: 300.0, ..Scenario::healthy() };
    assert_saving_kept(scenario, AdviceKind::EvaluateLess, |advice| Scenario {
        evaluate_every: advice.interval_steps.unwrap(),
        ..scenario
    });
}

#[test]
fn writing_checkpoints_at_all_saves_what_the_advice_promised() {
    let scenario = Scenario { steps: 2000, ..Scenario::blocking(u64::MAX, 60.0, 10.0 * HOUR) };
    assert_saving_kept(scenario, AdviceKind::NoCheckpoints, |advice| Scenario {
        save_every: advice.interval_steps.unwrap(),
        ..scenario
    });
}

#[test]
fn starting_faster_saves_what_the_advice_promised() {
    let scenario = Scenario { startup_secs: 1.5 * HOUR, ..Scenario::healthy() };
    assert_saving_kept(scenario, AdviceKind::SlowStartup, |_| Scenario {
        startup_secs: 300.0,
        ..scenario
    });
}

#[test]
fn loading_data_in_time_saves_what_the_advice_promised() {
    let scenario = Scenario { data_wait_secs: 20.0, ..Scenario::healthy() };
    assert_saving_kept(scenario, AdviceKind::DataLoading, |_| Scenario::healthy());
}

#[test]
fn keeping_the_best_pace_saves_what_the_advice_promised() {
    let scenario = Scenario { slowdown_secs: 20.0, ..Scenario::healthy() };
    assert_saving_kept(scenario, AdviceKind::Slowdown, |_| Scenario::healthy());
}

#[test]
fn data_loading_and_a_slowdown_save_separate_parts_of_the_steps() {
    let never = 1e12;
    let scenario = Scenario { mean_secs_between_failures: never, ..Scenario::healthy() };
    let job = Scenario { data_wait_secs: 10.0, slowdown_secs: 30.0, ..scenario }.run(0);
    let [slowdown, data] = &job.advice[..] else { panic!("{:#?}", job.advice) };
    assert_eq!([slowdown.kind, data.kind], [AdviceKind::Slowdown, AdviceKind::DataLoading]);
    assert!(slowdown.title.contains("from step 501") && data.arithmetic.contains("upper bound"));
    for (advice, want_secs) in [(slowdown, 500.0 * 30.0), (data, 1000.0 * 10.0)] {
        assert!((advice.saved_seconds.unwrap().0 / want_secs - 1.0).abs() < 0.02, "{advice:#?}");
        assert!(advice.overlaps.is_empty() && advice.goodput < job.goodput, "{advice:#?}");
    }
}

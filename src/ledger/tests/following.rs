//! Simulated jobs that fail at random, run once to get advice and again to follow it.

use fastrand::Rng;

use super::script::{OOM, Rank, Script};
use crate::model::snapshot::{AccountedJob, Advice, AdviceKind};

const HOUR: f64 = 3600.0;
const STEP_TIME: f64 = 30.0;
const STEPS: u64 = 8000;

#[derive(Clone, Copy, Debug)]
struct Plan {
    save_every: u64,
    blocks: f64,
    /// For how long a save is written after that, beside the steps.
    writes: f64,
    between_failures: f64,
}

impl Plan {
    fn blocking(save_every: u64, blocks: f64, between_failures: f64) -> Self {
        Self { save_every, blocks, writes: 0.0, between_failures }
    }

    fn run(self, seed: u64) -> AccountedJob {
        let (mut rng, mut script) = (Rng::with_seed(seed), Script::new());
        (script.step_time, script.log_interval, script.total_steps) = (STEP_TIME, 2, STEPS);
        let mut saved = 0;
        loop {
            script.start(90.0, saved);
            let dies_at = script.clock - self.between_failures * (1.0 - rng.f64()).ln();
            if self.attempt(&mut script, &mut rng, dies_at, &mut saved).is_some() {
                return script.done().job();
            }
            script.say(Rank::Last, OOM).new_pods(60.0);
        }
    }

    /// `None` if it dies.
    fn attempt(
        self,
        script: &mut Script,
        rng: &mut Rng,
        dies_at: f64,
        saved: &mut u64,
    ) -> Option<()> {
        let mut writing: Option<(u64, f64)> = None;
        // Goes on to a time, unless it dies first.
        let mut reach = |script: &mut Script, writing: &mut Option<(u64, f64)>, time: f64| {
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
            reach(script, &mut writing, ends)?;
            let step = script.one_step(0.0).step;
            if step.is_multiple_of(self.save_every) && step < STEPS {
                // It waits for the write before it.
                let free = writing.map_or(script.clock, |(_, done)| done);
                let released = free + self.blocks * (0.9 + 0.2 * rng.f64());
                reach(script.begin_save(), &mut writing, released)?;
                if self.writes > 0.0 {
                    script.release_save();
                }
                writing = Some((step, released + self.writes));
                reach(script, &mut writing, released)?;
            }
        }
        if let Some((step, done)) = writing {
            script.wait(done - script.clock).finish_save(step);
        }
        Some(())
    }
}

/// Each job is run again with failures at other times, so only the means can agree.
#[track_caller]
fn assert_kept(plan: Plan, kind: AdviceKind, follow: impl Fn(&Advice) -> Plan) {
    let seeds = std::env::var("GOODPUT_TEST_SEEDS").map_or(8, |count| count.parse().unwrap());
    let [mut before, mut promised, mut after] = [0.0; 3];
    let mut advised_again = 0;
    for seed in 0..seeds {
        let job = plan.run(seed);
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
        "{plan:?}: {before:.1}, promised {promised:.1}, got {after:.1}; advised again {advised_again}"
    );
    let kept = (after - before) / (promised - before);
    assert!(promised - before > 5.0 && (0.85..1.2).contains(&kept), "{kept}");
    assert!(advised_again <= seeds / 4);
}

#[track_caller]
fn assert_interval_kept(plan: Plan) {
    let follow = |advice: &Advice| Plan { save_every: advice.interval_steps.unwrap(), ..plan };
    assert_kept(plan, AdviceKind::CheckpointInterval, follow);
}

#[test]
fn a_job_that_saves_too_seldom_gains_what_it_was_promised() {
    assert_interval_kept(Plan::blocking(250, 40.0, 3.0 * HOUR));
}

#[test]
fn a_job_that_saves_too_often_gains_what_it_was_promised() {
    assert_interval_kept(Plan::blocking(10, 120.0, 8.0 * HOUR));
}

#[test]
fn a_job_that_saves_asynchronously_and_too_seldom_gains_what_it_was_promised() {
    assert_interval_kept(Plan { writes: 400.0, ..Plan::blocking(250, 5.0, 3.0 * HOUR) });
}

#[test]
fn asynchronous_saves_gain_what_they_were_promised() {
    let plan = Plan::blocking(50, 200.0, 4.0 * HOUR);
    assert_kept(plan, AdviceKind::AsyncSaves, |_| Plan { blocks: 20.0, writes: 180.0, ..plan });
}

#[test]
fn asynchronous_saves_that_wait_for_each_other_gain_what_they_were_promised() {
    let plan = Plan::blocking(10, 500.0, 12.0 * HOUR);
    assert_kept(plan, AdviceKind::AsyncSaves, |_| Plan { blocks: 50.0, writes: 450.0, ..plan });
}

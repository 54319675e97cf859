//! Which advice a job gets, and above all which it does not.

use super::script::{BUILT_IN, OOM, Rank, Script, WATCHDOG, account, only};
use crate::ledger::View;
use crate::model::snapshot::AdviceKind::{self, *};
use crate::model::snapshot::{AccountedJob, Advice, Blame, Job, JobList};

const ECC: &str = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered";
const LIMIT: &str = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT now DUE TO TIME LIMIT ***";
const SIGTERM: &str = "[rank: 0] Received SIGTERM: 15";
/// The steps that each attempt lives for. With saves every 500, each loses hundreds.
const LIVES: [u64; 6] = [760, 1340, 290, 2210, 930, 1780];

/// A job on 8 GPUs whose steps take 10 s.
struct Story {
    script: Script,
    save_every: u64,
    save_time: f64,
    saved: u64,
}

impl Story {
    fn new(save_every: u64, save_time: f64) -> Self {
        let mut script = Script::new();
        script.log_interval = 2;
        script.say(Rank::First, "using world size: 8").start(60.0, 0);
        Self { script, save_every, save_time, saved: 0 }
    }

    fn train(&mut self, steps: u64) -> &mut Script {
        for _ in 0..steps {
            if self.script.one_step(10.0).step.is_multiple_of(self.save_every) {
                self.save();
            }
        }
        &mut self.script
    }

    fn save(&mut self) -> &mut Script {
        self.saved = self.script.step;
        self.script.save(self.save_time)
    }

    fn restart(&mut self, wait: f64, resume: f64) {
        self.script.new_pods(wait).start(resume, self.saved);
    }

    /// `die` ends each life.
    fn live(mut self, lives: &[u64], die: impl Fn(&mut Self)) -> Self {
        for steps in lives {
            self.train(*steps).wait(3.0);
            die(&mut self);
            self.restart(30.0, 60.0);
        }
        self
    }

    fn job(mut self) -> AccountedJob {
        self.train(3 * self.save_every + 10).job()
    }
}

fn saying(words: &str) -> impl Fn(&mut Story) {
    move |story| _ = story.script.say(Rank::Last, words)
}

fn kinds(job: &Job) -> Vec<AdviceKind> {
    job.advice.iter().map(|advice| advice.kind).collect()
}

#[track_caller]
fn of_kind(job: &Job, kind: AdviceKind) -> &Advice {
    let advice = job.advice.iter().find(|advice| advice.kind == kind);
    advice.unwrap_or_else(|| panic!("{:#?}", job.advice))
}

fn saved(advice: &Advice) -> f64 {
    advice.saved_seconds.unwrap().0.round()
}

#[test]
fn random_failures_give_dalys_interval_with_its_arithmetic() {
    let job = Story::new(500, 20.0).live(&LIVES, saying(OOM)).job();
    let advice = of_kind(&job, CheckpointInterval);
    assert_eq!(advice.title, "Save every 75 steps (12m 30s), not every 500 steps (1h 23m)");
    assert_eq!(
        advice.arithmetic,
        "A save blocks for 20.0s. 6 failures came in 1d 00h of steps: one in 4h 02m. Young's interval \
         is √(2 × 20.0s × 4h 02m) = 12m 43s, and Daly's is 12m 30s. Saves and lost work then take \
         1h 03m in place of 3h 52m, which saves 2h 48m."
    );
    assert!((advice.saved_gpu_hours.unwrap() - 8.0 * saved(advice) / 3600.0).abs() < 0.01);
}

#[test]
fn failures_that_are_few_or_not_random_are_no_reason_to_save_more_often() {
    let story = || Story::new(500, 20.0);
    let on_signal = |story: &mut Story| {
        story.script.say_all(SIGTERM);
        story.save();
    };
    let mut at_one_step = story().live(&[1900], saying(OOM));
    at_one_step = at_one_step.live(&[400; 8], saying(OOM));
    // Random failures that lose this much would call for it.
    let losing = |story: Story| story.live(&[1990, 490], saying(OOM));
    for (case, story) in [
        ("two", losing(story())),
        ("time limits", story().live(&LIVES, saying(LIMIT))),
        ("like clockwork", story().live(&[1400, 1420, 1380, 1410, 1390], saying(OOM))),
        ("at one step", at_one_step),
        ("a crash loop", losing(story()).live(&[2, 8, 0, 4, 10, 0, 6], saying(OOM))),
        ("saved on the signal", losing(story()).live(&LIVES, on_signal)),
        ("saved with no word", losing(story()).live(&LIVES, |story| _ = story.save())),
        ("planned exits", losing(story()).live(&LIVES, |story| _ = story.save().done())),
        (
            "in saves",
            story().live(&[500, 1500, 1000, 2500, 1000], |story| {
                story.script.train_to(story.saved + 500).begin_save().wait(9.0).say_all(OOM);
            }),
        ),
    ] {
        let job = story.job();
        assert!(
            job.attempt_count > 2 && !kinds(&job).contains(&CheckpointInterval),
            "{case}: {:#?}",
            job.advice
        );
    }
}

#[test]
fn with_no_failure_saves_can_still_be_too_frequent() {
    let mut story = Story::new(10, 30.0);
    story.train(4000);
    let job = story.job();
    let advice = of_kind(&job, CheckpointInterval);
    assert!(advice.arithmetic.contains("No failure came in 11h 11m of steps; to be safe, take 3"));
    assert_eq!(advice.interval_steps, Some(88));
    assert_eq!(kinds(&job), [AsyncSaves, CheckpointInterval]);
    assert_eq!((&advice.overlaps[..], saved(&job.advice[0])), (&[AsyncSaves][..], 403.0 * 27.0));
}

#[test]
fn advice_that_has_been_followed_goes_away() {
    let mut story = Story::new(500, 20.0).live(&LIVES, saying(OOM));
    story.save_every = 75;
    story.train(300);
    assert!(!kinds(&story.job()).contains(&CheckpointInterval));

    let mut story = Story::new(10, 30.0);
    let script = story.train(400);
    assert!(kinds(&script.job()).contains(&AsyncSaves));
    let step = script.train_to(410).begin_save().wait(3.0).release_save().step;
    assert!(!kinds(&script.train_to(414).finish_save(step).job()).contains(&AsyncSaves));
}

#[test]
fn saves_that_may_be_asynchronous_already_are_not_advised_to_be() {
    let advised = |line: &dyn Fn(u64) -> String, save: Option<[&str; 2]>| {
        let mut script = Script::new();
        for step in 1..=205 {
            script.wait(10.0).say(Rank::First, &line(step));
            match save {
                _ if step % 20 > 0 => {}
                Some([start, end]) => _ = script.say_all(start).wait(40.0).say_all(end),
                None => _ = script.wait(40.0),
            }
        }
        let logs = script.logs.iter().map(|(path, log)| (path.as_str(), log.as_str()));
        let job = only(account(&BUILT_IN, logs, View::AsOfLastLine));
        assert_eq!(job.checkpoint_count, 10);
        kinds(&job).contains(&AsyncSaves)
    };
    let titan = |step| {
        format!(
            "[titan] step: {step}  loss:  6.4000  grad_norm: 1.0  memory: 70.1GiB(88.5%)  tps: 9,000  tflops: 400.1  mfu: 40.0%"
        )
    };
    let staged = "Finished saving the checkpoint (or staging if async is enabled)in 40.00 seconds.";
    assert!(!advised(
        &titan,
        Some(["Saving the checkpoint (or staging if async is enabled).", staged])
    ));
    let plain = |step| format!("step {step} loss 0.5");
    assert!(!advised(&plain, None));
    assert!(advised(&plain, Some(["", "saved checkpoint to /c/last.pt"])));
}

#[test]
fn time_limits_call_for_a_last_save_unless_there_is_one() {
    let job = Story::new(500, 20.0).live(&[1400; 3], saying(LIMIT)).job();
    assert_eq!(saved(of_kind(&job, TimeLimit)), 3.0 * (4003.0 - 20.0));
    let job = Story::new(500, 20.0)
        .live(&[1400; 3], |story| _ = story.save().wait(5.0).say_all(LIMIT))
        .job();
    assert_eq!(kinds(&job), []);
}

#[test]
fn slow_restarts_are_held_to_the_quick_ones_and_ranked_by_gpu_time() {
    let restarting = |restarts: &[(f64, f64)]| {
        let mut story = Story::new(100, 1.0);
        for (wait, resume) in restarts {
            story.train(100).one_step(10.0).one_step(10.0).say_all(OOM);
            story.restart(*wait, *resume);
        }
        story.job()
    };
    let job = restarting(&[(3000.0, 60.0), (3000.0, 400.0), (3000.0, 60.0), (3000.0, 600.0)]);
    let got = job.advice.iter().map(|own| (own.kind, saved(own), own.saved_gpu_hours.unwrap()));
    assert_eq!(
        got.collect::<Vec<_>>(),
        [(SlowResume, 880.0, 1.955556), (SlowReschedule, 4.0 * 2700.0, 0.0)]
    );
    assert!(job.advice.iter().all(|advice| advice.overlaps.is_empty()));
    assert_eq!(kinds(&restarting(&[(200.0, 100.0), (260.0, 130.0), (220.0, 90.0)])), []);
    assert_eq!(kinds(&restarting(&[(30.0, 60.0), (3000.0, 900.0)])), []);
}

#[test]
fn a_shorter_time_out_must_outlast_the_pauses_that_the_job_got_over() {
    let hanging = |evaluation: f64| {
        let mut story = Story::new(100, 1.0);
        story.train(50).evaluate(evaluation);
        story.live(&[60, 110], |story| _ = story.script.wait(1817.0).say_all(WATCHDOG)).job()
    };
    let job = hanging(100.0);
    let advice = of_kind(&job, HangTimeout);
    assert_eq!((advice.timeout_seconds.unwrap().0, saved(advice)), (240.0, 2.0 * (1800.0 - 240.0)));
    assert_eq!(kinds(&hanging(1000.0)), []);
}

#[test]
fn a_node_is_suspect_for_faults_of_its_own_and_not_for_the_jobs() {
    let job = |words| Story::new(100, 1.0).live(&[150; 3], saying(words)).job();
    let faulty = job(ECC);
    let advice = of_kind(&faulty, SuspectNode);
    assert_eq!((advice.node.as_ref(), saved(advice)), (faulty.nodes.first(), 2.0 * 593.0));
    assert!(!kinds(&job(OOM)).contains(&SuspectNode));
}

#[test]
fn a_node_is_suspect_across_jobs_unless_all_nodes_fail_as_often() {
    let once = Story::new(100, 1.0).live(&[150], saying(ECC)).job();
    assert_eq!(kinds(&once), []);
    let of_no_size =
        only(Script::new().start(60.0, 0).train_to(9).say_all(ECC).jobs(View::AsOfLastLine));
    let mut snapshot =
        JobList::new(vec![once.job.clone(), Job { id: "b".into(), ..of_no_size.job }]);
    let [suspect] = &snapshot.suspect_nodes()[..] else { panic!() };
    assert_eq!((suspect.failures, suspect.jobs.len(), suspect.is_partial), (2, 2, true));
    assert_eq!(suspect.lost_seconds.unwrap().0.round(), 593.0 + 90.0);

    let blame =
        |index: u64, count| Blame { node: Some(format!("n{index}")), count, ..once.causes[0] };
    let causes = (0..100).map(|index| blame(index, 1 + index % 7)).chain([blame(100, 20)]);
    snapshot.jobs.push(Job { causes: causes.collect(), ..Job::default() });
    let suspects = snapshot.suspect_nodes();
    assert_eq!(suspects.iter().map(|own| &own.node).collect::<Vec<_>>(), ["n100"]);
}

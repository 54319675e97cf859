//! Which advice a job gets, and above all which advice it must not get.

use super::script::{BUILT_IN, OOM, Rank, Script, WATCHDOG, account, only_job};
use crate::ledger::View;
use crate::model::snapshot::AdviceKind::{self, *};
use crate::model::snapshot::{AccountedJob, Advice, CauseCount, Job, JobList};

const ECC: &str = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered";
const TIME_LIMIT_LINE: &str =
    "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT now DUE TO TIME LIMIT ***";
const SIGTERM: &str = "[rank: 0] Received SIGTERM: 15";
/// How many steps each attempt runs. With a checkpoint every 500 steps, most lose hundreds.
const ATTEMPT_STEPS: [u64; 6] = [760, 1340, 290, 2210, 930, 1780];

/// Scripts a job on 8 GPUs whose steps take 10 s, and which saves a checkpoint periodically.
struct CheckpointingJob {
    script: Script,
    save_every: u64,
    save_time: f64,
    /// The step of the latest checkpoint.
    saved: u64,
}

impl CheckpointingJob {
    fn new(save_every: u64, save_time: f64) -> Self {
        let mut script = Script::new();
        script.log_interval = 2;
        script.print(Rank::First, "using world size: 8").start(60.0, 0);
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

    /// Runs one attempt for each number of steps, calls `end_attempt`, and restarts the job.
    fn run_attempts(mut self, attempt_steps: &[u64], end_attempt: impl Fn(&mut Self)) -> Self {
        for steps in attempt_steps {
            self.train(*steps).wait(3.0);
            end_attempt(&mut self);
            self.restart(30.0, 60.0);
        }
        self
    }

    /// Trains for three more checkpoint intervals, and returns the job.
    fn job(mut self) -> AccountedJob {
        self.train(3 * self.save_every + 10).job()
    }
}

fn dies_printing(line: &str) -> impl Fn(&mut CheckpointingJob) {
    move |builder| _ = builder.script.print(Rank::Last, line)
}

fn kinds(job: &Job) -> Vec<AdviceKind> {
    job.advice.iter().map(|advice| advice.kind).collect()
}

#[track_caller]
fn find_advice(job: &Job, kind: AdviceKind) -> &Advice {
    let advice = job.advice.iter().find(|advice| advice.kind == kind);
    advice.unwrap_or_else(|| panic!("{:#?}", job.advice))
}

fn saved(advice: &Advice) -> f64 {
    advice.saved_seconds.unwrap().0.round()
}

#[test]
fn random_failures_give_dalys_interval_with_its_arithmetic() {
    let job =
        CheckpointingJob::new(500, 20.0).run_attempts(&ATTEMPT_STEPS, dies_printing(OOM)).job();
    let advice = find_advice(&job, CheckpointInterval);
    assert_eq!(advice.title, "Checkpoint every 75 steps (12m 30s), not every 500 steps (1h 23m)");
    assert_eq!(
        advice.arithmetic,
        "A checkpoint blocks training for 20.0s. The job had 6 failures in 1d 00h of training, or one \
         every 4h 02m. The best interval is √(2 × 20.0s × 4h 02m) = 12m 43s by Young's formula, and \
         12m 30s by Daly's more exact one. Checkpoints and lost work then take 1h 03m instead of \
         3h 52m, which saves 2h 48m."
    );
    assert!((advice.saved_gpu_hours.unwrap() - 8.0 * saved(advice) / 3600.0).abs() < 0.01);
}

#[test]
fn failures_that_are_few_or_not_random_do_not_call_for_more_checkpoints() {
    let builder = || CheckpointingJob::new(500, 20.0);
    let on_signal = |builder: &mut CheckpointingJob| {
        builder.script.print_all(SIGTERM);
        builder.save();
    };
    let mut at_one_step = builder().run_attempts(&[1900], dies_printing(OOM));
    at_one_step = at_one_step.run_attempts(&[400; 8], dies_printing(OOM));
    // Two random failures. They lose enough work to call for the advice, but are too few.
    let losing = |builder: CheckpointingJob| builder.run_attempts(&[1990, 490], dies_printing(OOM));
    for (case, builder) in [
        ("two", losing(builder())),
        ("time limits", builder().run_attempts(&ATTEMPT_STEPS, dies_printing(TIME_LIMIT_LINE))),
        (
            "like clockwork",
            builder().run_attempts(&[1400, 1420, 1380, 1410, 1390], dies_printing(OOM)),
        ),
        ("at one step", at_one_step),
        (
            "a crash loop",
            losing(builder()).run_attempts(&[2, 8, 0, 4, 10, 0, 6], dies_printing(OOM)),
        ),
        ("saved on the signal", losing(builder()).run_attempts(&ATTEMPT_STEPS, on_signal)),
        (
            "saved before a silent exit",
            losing(builder()).run_attempts(&ATTEMPT_STEPS, |builder| _ = builder.save()),
        ),
        (
            "planned exits",
            losing(builder())
                .run_attempts(&ATTEMPT_STEPS, |builder| _ = builder.save().finish_training()),
        ),
        (
            "in saves",
            builder().run_attempts(&[500, 1500, 1000, 2500, 1000], |builder| {
                builder.script.train_to(builder.saved + 500).begin_save().wait(9.0).print_all(OOM);
            }),
        ),
    ] {
        let job = builder.job();
        assert!(
            job.attempt_count > 2 && !kinds(&job).contains(&CheckpointInterval),
            "{case}: {:#?}",
            job.advice
        );
    }
}

#[test]
fn checkpoints_can_be_too_frequent_even_with_no_failure() {
    let mut builder = CheckpointingJob::new(10, 30.0);
    builder.train(4000);
    let job = builder.job();
    let advice = find_advice(&job, CheckpointInterval);
    assert!(advice.arithmetic.contains("no failure in 11h 11m of training; to be safe, assume 3"));
    assert_eq!(advice.interval_steps, Some(88));
    assert_eq!(kinds(&job), [AsyncSaves, CheckpointInterval]);
    assert_eq!((&advice.overlaps[..], saved(&job.advice[0])), (&[AsyncSaves][..], 403.0 * 27.0));
}

#[test]
fn advice_that_has_been_followed_goes_away() {
    let mut builder =
        CheckpointingJob::new(500, 20.0).run_attempts(&ATTEMPT_STEPS, dies_printing(OOM));
    builder.save_every = 75;
    builder.train(300);
    assert!(!kinds(&builder.job()).contains(&CheckpointInterval));

    let mut builder = CheckpointingJob::new(10, 30.0);
    let script = builder.train(400);
    assert!(kinds(&script.job()).contains(&AsyncSaves));
    let step = script.train_to(410).begin_save().wait(3.0).release_save().step;
    assert!(!kinds(&script.train_to(414).finish_save(step).job()).contains(&AsyncSaves));
}

#[test]
fn async_checkpoints_are_not_advised_if_they_may_be_in_use_already() {
    let advised = |line: &dyn Fn(u64) -> String, save: Option<[&str; 2]>| {
        let mut script = Script::new();
        for step in 1..=205 {
            script.wait(10.0).print(Rank::First, &line(step));
            match save {
                _ if step % 20 > 0 => {}
                Some([start, end]) => _ = script.print_all(start).wait(40.0).print_all(end),
                None => _ = script.wait(40.0),
            }
        }
        let logs = script.logs.iter().map(|(path, log)| (path.as_str(), log.as_str()));
        let job = only_job(account(&BUILT_IN, logs, View::AsOfLastLine));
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
    let trainer = |step| format!("{{'loss': 0.5, 'learning_rate': 0.1, 'epoch': {step}}}");
    assert!(!advised(&trainer, None));
    let saved = "saved checkpoint to /c/last.pt";
    assert!(advised(&plain, Some(["saving checkpoint to /c/last.pt", saved])));
    // With no start line, the pause may have been an evaluation.
    assert!(!advised(&plain, Some(["", saved])));
}

#[test]
fn time_limits_call_for_a_final_checkpoint_unless_there_is_one() {
    let job = CheckpointingJob::new(500, 20.0)
        .run_attempts(&[1400; 3], dies_printing(TIME_LIMIT_LINE))
        .job();
    assert_eq!(saved(find_advice(&job, TimeLimit)), 3.0 * (4003.0 - 20.0));
    let job = CheckpointingJob::new(500, 20.0)
        .run_attempts(&[1400; 3], |builder| _ = builder.save().wait(5.0).print_all(TIME_LIMIT_LINE))
        .job();
    assert_eq!(kinds(&job), []);
}

#[test]
fn slow_restarts_are_compared_with_quick_ones_and_ranked_by_gpu_time() {
    let restarting = |restarts: &[(f64, f64)]| {
        let mut builder = CheckpointingJob::new(100, 1.0);
        for (wait, resume) in restarts {
            builder.train(100).one_step(10.0).one_step(10.0).print_all(OOM);
            builder.restart(*wait, *resume);
        }
        builder.job()
    };
    let job = restarting(&[(3000.0, 60.0), (3000.0, 400.0), (3000.0, 60.0), (3000.0, 600.0)]);
    let got = job
        .advice
        .iter()
        .map(|advice| (advice.kind, saved(advice), advice.saved_gpu_hours.unwrap()));
    assert_eq!(
        got.collect::<Vec<_>>(),
        [(SlowResume, 880.0, 1.955556), (SlowReschedule, 4.0 * 2700.0, 0.0)]
    );
    assert!(job.advice.iter().all(|advice| advice.overlaps.is_empty()));
    assert_eq!(kinds(&restarting(&[(200.0, 100.0), (260.0, 130.0), (220.0, 90.0)])), []);
    assert_eq!(kinds(&restarting(&[(30.0, 60.0), (3000.0, 900.0)])), []);
}

#[test]
fn an_advised_timeout_must_exceed_the_pauses_that_the_job_recovered_from() {
    let hanging = |evaluation: f64| {
        let mut builder = CheckpointingJob::new(100, 1.0);
        builder.train(50).evaluate(evaluation);
        builder
            .run_attempts(&[60, 110], |builder| _ = builder.script.wait(1817.0).print_all(WATCHDOG))
            .job()
    };
    let job = hanging(100.0);
    let advice = find_advice(&job, HangTimeout);
    assert_eq!((advice.timeout_seconds.unwrap().0, saved(advice)), (240.0, 2.0 * (1800.0 - 240.0)));
    assert_eq!(kinds(&hanging(1000.0)), []);
}

#[test]
fn a_node_is_suspect_for_hardware_faults_and_not_for_the_jobs_errors() {
    let job =
        |line| CheckpointingJob::new(100, 1.0).run_attempts(&[150; 3], dies_printing(line)).job();
    let faulty = job(ECC);
    let advice = find_advice(&faulty, SuspectNode);
    assert_eq!((advice.node.as_ref(), saved(advice)), (faulty.nodes.first(), 2.0 * 593.0));
    assert!(!kinds(&job(OOM)).contains(&SuspectNode));
}

#[test]
fn a_node_is_suspect_across_jobs_unless_all_nodes_fail_as_often() {
    let once = CheckpointingJob::new(100, 1.0).run_attempts(&[150], dies_printing(ECC)).job();
    assert_eq!(kinds(&once), []);
    let without_gpu_count =
        only_job(Script::new().start(60.0, 0).train_to(9).print_all(ECC).jobs(View::AsOfLastLine));
    let mut snapshot =
        JobList::new(vec![once.job.clone(), Job { id: "b".into(), ..without_gpu_count.job }]);
    let [suspect] = &snapshot.suspect_nodes()[..] else { panic!() };
    assert_eq!((suspect.failures, suspect.jobs.len(), suspect.is_partial), (2, 2, true));
    assert_eq!(suspect.lost_seconds.unwrap().0.round(), 593.0 + 90.0);

    let blame =
        |index: u64, count| CauseCount { node: Some(format!("n{index}")), count, ..once.causes[0] };
    let causes = (0..100).map(|index| blame(index, 1 + index % 7)).chain([blame(100, 20)]);
    snapshot.jobs.push(Job { causes: causes.collect(), ..Job::default() });
    let suspects = snapshot.suspect_nodes();
    assert_eq!(suspects.iter().map(|suspect| &suspect.node).collect::<Vec<_>>(), ["n100"]);
}

//! Stragglers that logs show, through per-rank timers and frameworks' own reports.

use std::sync::Arc;

use super::script::{Rank, Script, T0, account, only_job};
use crate::ledger::{self, LedgerInput, View};
use crate::model::snapshot::{Alert, Job, StragglerSource};
use crate::parse::profile::{Library, Profile};

/// Starts a job of two pods, of which only the first prints how its ranks are laid out.
fn job_of(ranks: u32, stages: u32) -> Script {
    let mut script = Script::two_pods();
    let line = format!("using world size: {ranks}, pipeline-model-parallel size: {stages}");
    script.print(Rank::First, &line).start(60.0, 0);
    script
}

/// Trains for some steps of 10 s, and prints `timer` for each of `ranks` after each.
fn train(script: &mut Script, steps: u64, timer: &str, ranks: u32, millis: impl Fn(u32) -> f64) {
    for _ in 0..steps {
        script.one_step(10.0).print(Rank::Last, "times across ranks (ms):");
        script.print(Rank::Last, &format!("  {timer}:"));
        for rank in 0..ranks {
            script.print(Rank::Last, &format!("     rank {rank:2}: {:.2}", millis(rank)));
        }
    }
}

/// Returns a time of 3 s, or of 4.5 s for `slow_rank`.
fn slow_on(slow_rank: u32) -> impl Fn(u32) -> f64 {
    move |rank| if rank == slow_rank { 4500.0 } else { 3000.0 }
}

fn named(job: &Job) -> Vec<(Option<u32>, Option<&str>)> {
    job.efficiency.stragglers.iter().map(|slow| (slow.rank, slow.node.as_deref())).collect()
}

fn alerts(script: &Script) -> bool {
    script.job_after(1.0).alerts.contains(&Alert::Straggler)
}

#[test]
fn a_rank_that_stays_slow_raises_the_alert_until_it_recovers() {
    let mut script = job_of(8, 1);
    script.print(
        Rank::First,
        "pod-0:7:9 [2] NCCL INFO comm 0x1 rank 2 nranks 8 cudaDev 2 - Init START",
    );
    train(&mut script, 4, "forward-compute", 8, slow_on(2));
    assert!(named(&script.job()).is_empty() && !alerts(&script));

    train(&mut script, 6, "forward-compute", 8, slow_on(2));
    let job = script.job();
    assert_eq!(named(&job), [(Some(2), Some("node-0"))]);
    assert_eq!(job.efficiency.stragglers[0].source, StragglerSource::Timers);
    assert_eq!(
        job.efficiency.stragglers[0].evidence,
        "Rank 2 took 4500 ms a step for forward-compute, against 3000 ms for other ranks, in 10 \
         reports over 1m 30s."
    );
    assert!(alerts(&script));

    train(&mut script, 2, "forward-compute", 8, |_| 3000.0);
    assert!(named(&script.job()).len() == 1 && !alerts(&script));
}

#[test]
fn a_restart_clears_the_alert() {
    let mut script = job_of(8, 1);
    train(&mut script, 10, "backward-compute", 8, slow_on(2));
    assert!(alerts(&script));
    script.new_pods(100.0).start(60.0, 0).train_to(3);
    assert!(named(&script.job()).len() == 1 && !alerts(&script));
}

#[test]
fn differences_that_are_no_stragglers_name_nobody() {
    let nobody = |case: &str, mut script: Script, timer, millis: &dyn Fn(u32) -> f64| {
        train(&mut script, 20, timer, 8, millis);
        assert_eq!(named(&script.job()), [], "{case}");
    };
    let last_stage = |rank| if rank >= 6 { 5000.0 } else { 3000.0 };
    nobody("the last stage has the loss", job_of(8, 4), "forward-compute", &last_stage);
    nobody("one rank to a stage", job_of(8, 8), "forward-compute", &slow_on(7));
    nobody("a waiter", job_of(8, 1), "all-grads-sync", &slow_on(3));
    nobody("too short to matter", job_of(8, 1), "batch-generator", &|rank| {
        slow_on(3)(rank) / 100.0
    });
    let mut unknown_stages = Script::new();
    unknown_stages.start(60.0, 0);
    nobody("unknown stages", unknown_stages, "forward-compute", &last_stage);
    let mut interleaved = job_of(8, 2);
    interleaved.wait(1.0).print(Rank::First, "  use_tp_pp_dp_mapping ........ True");
    nobody("stages interleave", interleaved, "forward-compute", &|rank| slow_on(1)(rank % 2));

    let mut script = job_of(8, 1);
    (0..30).for_each(|step| train(&mut script, 1, "forward-compute", 8, slow_on(step * 3 % 8)));
    assert_eq!(named(&script.job()), [], "another rank each time");
}

#[test]
fn a_rank_is_compared_with_its_own_stage_even_among_thousands() {
    let by_design = |rank| if rank >= 768 { 5000.0 } else { 3000.0 };
    let mut script = job_of(1024, 4);
    train(&mut script, 2, "forward-compute", 1024, by_design);
    let slow_node = |rank| by_design(rank) * if (800..808).contains(&rank) { 1.4 } else { 1.0 };
    train(&mut script, 8, "forward-compute", 1024, slow_node);
    let job = script.job();
    assert_eq!(named(&job), [(None, None)]);
    let want =
        "Ranks 800-807 took 7000 ms a step for forward-compute, against 5000 ms for others of";
    assert!(job.efficiency.stragglers[0].evidence.starts_with(want));
    let sources = script.ledger_input().sources;
    assert!(rmp_serde::to_vec_named(&sources[1].digest.ranks).unwrap().len() < 2048);
}

#[test]
fn megatrons_slowest_rank_counts_only_if_it_is_always_the_same_and_far_behind() {
    let named_by = |stages, slowest: &dyn Fn(u32) -> (u32, u32)| {
        let mut script = job_of(8, stages);
        for report in 0..10 {
            let (rank, millis) = slowest(report);
            let line = format!(
                "TS | MnRtt/Rnk: 3000.00ms/0 | MxRtt/Rnk: {millis}.00ms/{rank} | MnDRtt/Rnk: \
                 1.00ms/2 | MxDRtt/Rnk: 90.00ms/3 | MnEtpt/Rnk: 200.00TF/{rank}"
            );
            script.one_step(10.0).print(Rank::First, &line);
        }
        let stragglers = script.job().job.efficiency.stragglers;
        for slow in &stragglers {
            assert!(slow.evidence.contains("against 3000 ms for the fastest rank"), "{slow:?}");
        }
        Vec::from_iter(stragglers.iter().map(|slow| (slow.source, slow.rank)))
    };
    assert_eq!(named_by(1, &|_| (5, 4800)), [(StragglerSource::Report, Some(5))]);
    assert_eq!(named_by(1, &|_| (5, 4200)), []);
    assert_eq!(named_by(1, &|report| (1 + report % 3, 4800)), []);
    assert_eq!(named_by(2, &|_| (5, 4800)), []);
}

#[test]
fn a_warning_of_nvrx_counts_at_once_and_ends_with_a_report_that_lacks_it() {
    let mut script = job_of(8, 2);
    let report = |script: &mut Script, score: f64| {
        script.train_to(script.step + 30);
        if score < 0.7 {
            script.print(Rank::First, "STRAGGLER DETECTION WARNING: Some GPUs have worse relative performance. Affected ranks: {StragglerId(rank=6, node='gpu-9')}");
        }
        script.print(Rank::First, "GPU relative performance:");
        for (rank, score) in [(6, score), (1, 0.98), (0, 1.0)] {
            script.print(
                Rank::First,
                &format!("  Rank={rank} Node=gpu-{} Score={score:.2}", rank + 3),
            );
        }
        script.print(Rank::First, "Straggler report processing time: 0.020 sec.");
    };
    report(&mut script, 0.95);
    assert!(!alerts(&script));
    report(&mut script, 0.6);
    assert!(alerts(&script));
    report(&mut script, 0.6);
    let job = script.job();
    assert_eq!(named(&job), [(Some(6), Some("gpu-9"))]);
    assert!(job.efficiency.stragglers[0].evidence.starts_with("Rank 6 scored 0.60 for GPU speed"));

    let mut switched_off = script.clone();
    assert!(!alerts(switched_off.train_to(300)));
    (0..2).for_each(|_| report(&mut script, 0.97));
    assert!(!alerts(&script));
}

#[test]
fn a_profile_can_read_a_timer_that_each_rank_prints_for_itself() {
    let yaml = r"
name: mine
rules:
  - {event: step, match: 'step (?<step>\d+)$'}
  - {event: rank_timer, timer: loading, match: 'loaded in (?<duration>\S+) ms', units: {duration: ms}}";
    let library = Library::new(vec![Profile::parse("mine.yaml", yaml).unwrap()], None).unwrap();
    let mut log = String::new();
    for step in 1..=20 {
        let at = crate::util::time::to_timestamp(T0 + 10.0 * f64::from(step));
        for (rank, millis) in ["20", "nan", "2500", "-5", "1e300", "30"].iter().enumerate() {
            log += &format!("{at} stdout F [rank{rank}]: loaded in {millis} ms\n");
        }
        log += &format!("{at} stdout F step {step}\n");
    }
    let job = only_job(account(&Arc::new(library), [("a.log", &*log)], View::AsOfLastLine));
    assert_eq!(named(&job), [(Some(2), None)]);
}

#[test]
fn a_straggler_outlives_the_compaction_of_its_attempt() {
    let mut script = job_of(8, 1);
    train(&mut script, 10, "forward-compute", 8, slow_on(2));
    script.new_pods(100.0).start(60.0, 0);
    for _ in 0..700 {
        script.train_to(script.step + 2).save(3.0);
    }
    let whole = script.ledger_input();
    let compaction = ledger::compact(&whole, View::AsOfLastLine, f64::MAX, &|_| None).ok().unwrap();
    assert!(compaction.history.cut() > T0 + 1000.0);
    let compacted = LedgerInput { compacted: Some(Arc::new(compaction.history)), ..whole };
    let job = only_job(ledger::jobs(&compacted, View::AsOfLastLine));
    assert_eq!(named(&job), [(Some(2), None)]);
    assert_eq!(job.efficiency.stragglers, script.job().efficiency.stragglers);
}

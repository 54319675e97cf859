//! Collectives that time out: who is named, who never is, and what the hang costs.

use std::ops::Range;
use std::sync::Arc;

use super::script::BUILT_IN;
use super::script::{OOM, Rank, Script, account, assert_times, only_job};
use crate::ledger::{self, View};
use crate::model::event::Reason;
use crate::model::settings::AccountingConfig;
use crate::model::snapshot::Category::{Checkpoint, LostWork, Productive, Stall, Startup};
use crate::model::snapshot::{GpuSource, Interruption, Seconds, suspect_nodes};

const STOPPED: &str = "W0301 1 api.py:9] Sending process 42 closing signal SIGTERM";

fn watchdog(rank: u32, group_rank: u32, operation: &str) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:694] [Rank {group_rank}] Watchdog caught collective \
         operation timeout: WorkNCCL(SeqNum=77, OpType={operation}, NumelIn=1, NumelOut=1, \
         Timeout(ms)=600000) ran for 600000 milliseconds before timing out."
    )
}

fn in_default_group(rank: u32) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:2290] [PG ID 0 PG GUID 0(default_pg) Rank {rank}]  \
         failure detected by watchdog at work sequence id: 77 PG status: last enqueued work: 77, \
         last completed work: 76"
    )
}

fn dump_signal(rank: u32, last_joined: u32) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:1903] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] \
         Received a dump signal due to a collective timeout from  rank 1 and we will try our best \
         to dump the debug info. Last enqueued NCCL work: {last_joined}, last completed NCCL work: 76."
    )
}

/// A job of two pods with four ranks each, which began to hang 4 s after step 20, 600 s ago.
fn hung_job() -> Script {
    let mut script = Script::two_pods();
    script.print(Rank::First, "using world size: 8, pipeline-model-parallel size: 1");
    script.start(60.0, 0).train_to(20).wait(604.0);
    script
}

fn print_as(script: &mut Script, rank: u32, line: &str) {
    script.print(if rank < 4 { Rank::First } else { Rank::Last }, line);
}

fn time_out(script: &mut Script, ranks: impl IntoIterator<Item = u32>) {
    for rank in ranks {
        print_as(script, rank, &watchdog(rank, rank, "ALLREDUCE"));
        print_as(script, rank, &in_default_group(rank));
    }
}

fn stop_after(script: &mut Script, seconds: f64) -> Interruption {
    script.wait(seconds).print_all(STOPPED).job().job.interruptions.remove(0)
}

fn missing(interruption: &Interruption) -> Vec<(u32, Option<&str>)> {
    let ranks = interruption.missing_ranks.iter();
    ranks.map(|missing| (missing.rank, missing.node.as_deref())).collect()
}

#[track_caller]
fn assert_nobody_is_blamed(hang: &Interruption, case: &str) {
    let blame = (hang.reason, hang.rank, hang.node.as_deref(), missing(hang));
    assert_eq!(blame, (Reason::Hang, None, None, Vec::new()), "{case}");
}

#[test]
fn a_rank_whose_counter_is_behind_is_named_with_its_node() {
    let mut script = hung_job();
    time_out(&mut script, [1, 0, 3]);
    for rank in [2, 4, 5, 6, 7] {
        print_as(&mut script, rank, &dump_signal(rank, if rank == 6 { 76 } else { 77 }));
    }
    let hang = stop_after(&mut script, 1.0);
    assert_eq!(missing(&hang), [(6, Some("node-1"))]);
    assert_eq!((hang.rank, hang.node.as_deref()), (Some(6), Some("node-1")));
    assert_eq!(
        hang.missing_ranks_evidence.unwrap(),
        "Rank 6 reported not having reached collective 77, which timed out."
    );
}

#[test]
fn the_default_groups_counters_say_nothing_about_another_group() {
    let mut script = hung_job();
    for rank in 0..8 {
        if rank % 2 == 1 {
            print_as(&mut script, rank, &watchdog(rank, 1, "BROADCAST"));
        }
        print_as(&mut script, rank, &dump_signal(rank, 12));
    }
    assert_nobody_is_blamed(&stop_after(&mut script, 60.0), "tensor-parallel groups");
}

#[test]
fn a_rank_that_is_behind_because_it_waits_in_another_group_is_not_named() {
    let mut script = hung_job();
    time_out(&mut script, 0..6);
    print_as(&mut script, 7, &watchdog(7, 1, "ALLGATHER"));
    [6, 7].into_iter().for_each(|rank| print_as(&mut script, rank, &dump_signal(rank, 76)));
    assert_eq!(missing(&stop_after(&mut script, 60.0)), [(6, Some("node-1"))]);
}

#[test]
fn a_silent_rank_is_named_only_if_its_log_is_at_hand_and_it_had_time_to_print() {
    let hang_of = |waiters: &[u32], seconds| {
        let mut script = hung_job();
        time_out(&mut script, waiters.iter().copied());
        stop_after(&mut script, seconds)
    };
    let hang = hang_of(&[0, 1, 2, 3, 4, 6, 7], 60.0);
    assert_eq!(missing(&hang), [(5, Some("node-1"))]);
    assert_eq!(
        hang.missing_ranks_evidence.unwrap(),
        "Rank 5 printed no time-out in the 1m 00s before the job was stopped, while 7 other ranks did."
    );
    assert_eq!(missing(&hang_of(&[0, 1, 2, 3, 4, 5, 6], 60.0)), [(7, None)]);

    for (case, waiters, seconds) in [
        ("stopped at once", &[0, 1, 2, 3, 4, 6, 7][..], 2.0),
        ("all waited", &[0, 1, 2, 3, 4, 5, 6, 7], 60.0),
        ("one pod's lines are missing", &[0, 1, 2, 3], 60.0),
        ("only each pod's first rank prints", &[0, 4], 60.0),
    ] {
        assert_nobody_is_blamed(&hang_of(waiters, seconds), case);
    }
}

#[test]
fn two_ranks_reports_on_one_line_blame_neither() {
    let [first, second] = [2, 3].map(|rank| watchdog(rank, rank, "ALLREDUCE"));
    for (case, line) in [
        ("one after the other", format!("{first}{second}")),
        ("only one prefix", first.clone() + second.trim_start_matches("[rank3]:")),
        ("only the prefix of the second", format!("{first}[rank3]:")),
        ("counters", dump_signal(2, 77) + &dump_signal(3, 76)),
    ] {
        let mut script = hung_job();
        time_out(&mut script, [0, 1, 4, 5, 6, 7]);
        script.print(Rank::First, &line);
        assert_nobody_is_blamed(&stop_after(&mut script, 60.0), case);
    }
    let mut script = hung_job();
    time_out(&mut script, [0, 1, 2, 4, 5, 6, 7]);
    script.print(Rank::First, &first.replace("[Rank 2]", "[PG ID 0 Rank 2] terminated: [Rank 2]"));
    assert_eq!(stop_after(&mut script, 60.0).rank, Some(3), "one rank that names itself twice");
}

#[test]
fn different_operations_point_to_the_program() {
    let mut script = hung_job();
    time_out(&mut script, [0, 1, 2, 4, 5, 7]);
    print_as(&mut script, 3, &watchdog(3, 3, "BROADCAST"));
    let hang = stop_after(&mut script, 60.0);
    assert_nobody_is_blamed(&hang, "mismatch");
    assert!(hang.missing_ranks_evidence.unwrap().contains("points to the program"));
}

#[test]
fn sends_and_receives_name_nobody() {
    let mut script = hung_job();
    print_as(&mut script, 1, &watchdog(1, 1, "RECV"));
    print_as(&mut script, 1, &in_default_group(1));
    print_as(&mut script, 2, &dump_signal(2, 12));
    assert_nobody_is_blamed(&stop_after(&mut script, 60.0), "point to point");
}

#[test]
fn a_launchers_local_rank_is_not_taken_for_a_global_one() {
    let mut script = hung_job();
    for rank in [0, 1, 3, 4, 5, 6, 7] {
        script.print(Rank::Last, &watchdog(rank, rank, "ALLREDUCE").replace("[rank", "[default"));
    }
    assert_nobody_is_blamed(&stop_after(&mut script, 60.0), "local ranks");
}

#[test]
fn the_new_backend_aborts_at_once_so_silence_names_nobody_but_a_desync_report_does() {
    let mut script = hung_job();
    for rank in [0, 1, 3, 4, 5, 6, 7] {
        let line = format!(
            "[rank{rank}]:[E Work.cpp:90] [TC][rank={rank}][name=0] Operation timed out after 600000 ms"
        );
        print_as(&mut script, rank, &line);
    }
    let hang = stop_after(&mut script.clone(), 1.0);
    assert_nobody_is_blamed(&hang, "new backend");
    assert_eq!(hang.t_stall, Some(Seconds(601.0)));

    script.print(Rank::First, "\t     [2] finished collective #76, but didn't join collective #77");
    assert_eq!(missing(&stop_after(&mut script, 1.0)), [(2, Some("node-0"))]);
}

#[test]
fn an_earlier_failure_wins_and_a_waiters_later_one_does_not() {
    let mut script = hung_job();
    script.wait(-600.0).print(Rank::First, OOM).wait(600.0);
    time_out(&mut script, [0, 1, 2, 4, 5, 6, 7]);
    let first = stop_after(&mut script, 60.0);
    assert_eq!((first.reason, first.rank, missing(&first)), (Reason::Oom, Some(3), Vec::new()));

    for later in [
        "[rank1]: RuntimeError: Storage size calculation overflowed",
        "[rank1]: AssertionError: Rank 1: found NaN in local grad norm",
        "ray.exceptions.ActorDiedError: The actor died",
        "E0301 1 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 31)",
    ] {
        let mut script = hung_job();
        time_out(&mut script, 0..8);
        script.wait(60.0).print(Rank::First, later);
        assert_nobody_is_blamed(&stop_after(&mut script, 1.0), later);
    }

    // At once, an error with no rank may be the cause as well as a waiter's.
    let mut script = hung_job();
    time_out(&mut script, 0..8);
    let unclear = stop_after(script.print(Rank::First, "RuntimeError: worker died"), 1.0);
    assert_eq!((unclear.reason, unclear.rank, unclear.node), (Reason::Exception, None, None));
}

#[test]
fn thousands_of_ranks_in_any_order_leave_a_small_digest_and_the_dead_node() {
    const DEAD: Range<u32> = 1000..1008;
    let mut ranks = Vec::from_iter(0..2048);
    fastrand::Rng::with_seed(3).shuffle(&mut ranks);
    let mut script = Script::new();
    for rank in &ranks {
        let host = rank / 8;
        let line = format!(
            "h{host}:7:9 [0] NCCL INFO comm 0x1 rank {rank} nranks 2048 cudaDev 0 - Init START"
        );
        script.print(Rank::First, &line);
        script.print(
            Rank::First,
            &format!(
                "h{host}:7:9 [0] NCCL INFO comm 0x2 rank {} nranks 8 cudaDev 0 - Init START",
                rank % 8
            ),
        );
    }
    script.start(60.0, 0).train_to(20).wait(604.0);
    time_out(&mut script, ranks.into_iter().filter(|rank| !DEAD.contains(rank)));
    let hang = stop_after(&mut script, 60.0);
    assert_eq!(missing(&hang), Vec::from_iter(DEAD.map(|rank| (rank, Some("h125")))));
    assert_eq!((hang.rank, hang.node.as_deref()), (None, Some("h125")));
    let stored = rmp_serde::to_vec_named(&*script.ledger_input().sources[0].digest).unwrap();
    assert!(stored.len() < 24 * 1024, "{} bytes", stored.len());
}

#[test]
fn a_hangs_cost_includes_its_stall() {
    let mut script = Script::two_pods();
    for _ in 0..3 {
        script.start(60.0, 0).train_to(20).wait(604.0);
        time_out(&mut script, [0, 1, 2, 3, 4, 6, 7]);
        script.wait(60.0).print_all(STOPPED).new_pods(100.0);
    }
    script.start(60.0, 0).train_to(20).finish_training();
    let mut input = script.ledger_input();
    input.config =
        Arc::new(AccountingConfig { gpus: Some((8, GpuSource::Log)), ..Default::default() });
    let job = only_job(ledger::jobs(&input, View::AsOfLastLine)).job;

    let hang = &job.interruptions[0];
    let parts = [hang.t_ch, hang.t_stall, hang.t_re, hang.t_rm, hang.cost, hang.gpu_seconds];
    let parts = parts.map(|seconds| seconds.unwrap().rounded());
    assert_eq!(parts, [204.0, 660.0, 100.0, 60.0, 1024.0, 8.0 * 924.0]);
    assert_eq!(job.times.get(Stall), Some(3.0 * 660.0));
    let suspect = suspect_nodes(std::slice::from_ref(&job)).remove(0);
    assert_eq!((&*suspect.node, suspect.lost_seconds), ("node-1", Some(Seconds(3.0 * 1024.0))));
    let advice = job.advice.iter().find(|advice| advice.node.is_some()).unwrap();
    assert_eq!(advice.saved_seconds, Some(Seconds(2.0 * 1024.0)));
}

#[test]
fn a_time_out_dates_a_hang_that_steps_cannot() {
    let timeout = watchdog(1, 1, "ALLREDUCE");
    let mut before_any_step = Script::new();
    before_any_step.start(60.0, 0).wait(630.0).print(Rank::Last, &timeout);
    assert_times(&before_any_step.job(), &[(Startup, 90.0), (Stall, 600.0)]);

    let mut in_a_checkpoint = Script::new();
    in_a_checkpoint
        .start(60.0, 0)
        .train_to(20)
        .begin_save()
        .wait(615.0)
        .print(Rank::Last, &timeout);
    assert_times(
        &in_a_checkpoint.job(),
        &[(Startup, 60.0), (LostWork, 200.0), (Checkpoint, 15.0), (Stall, 600.0)],
    );

    let mut sparse = Script::new();
    sparse.log_interval = 100;
    sparse.start(60.0, 0).train_to(300).save(0.0).train_to(305).wait(600.0);
    assert_times(
        &sparse.print(Rank::Last, &timeout).job(),
        &[(Startup, 60.0), (Productive, 3000.0), (LostWork, 50.0), (Stall, 600.0)],
    );
}

#[test]
fn a_time_out_with_no_timestamp_adds_its_wait_once() {
    let step = |step| {
        format!(
            " iteration {step}/100 | elapsed time per iteration (ms): 1000.0 | lm loss: 2.5E+00 |\n"
        )
    };
    let timeouts = [0, 1, 2, 4].map(|rank| watchdog(rank, rank, "ALLREDUCE") + "\n").concat();
    let log = String::from_iter((1..=20).map(step)) + &timeouts;
    let job = only_job(account(&BUILT_IN, [("train.log", &*log)], View::AsOfLastLine));
    let hang = &job.interruptions[0];
    assert_eq!(hang.t_stall.unwrap().0.round(), 600.0);
    assert_nobody_is_blamed(hang, "no timestamps");
}

/// The logs are of real runs of four processes. `tests/recorded/hangs/README.md` describes them.
#[test]
fn real_hangs_under_gloo_name_the_ranks_that_slept_or_nobody() {
    for (name, slept, waited_secs) in [
        ("barrier", &[2][..], 20.0),
        ("barrier-all-ranks", &[1, 3], 20.0),
        ("barrier-without-rank-0", &[], 120.0),
        ("barrier-in-subgroup", &[], 10.0),
        ("all-reduce", &[], 20.0),
    ] {
        let path = format!("{}/tests/recorded/hangs/{name}.log", env!("CARGO_MANIFEST_DIR"));
        let log = std::fs::read_to_string(path).unwrap();
        let job = only_job(account(&BUILT_IN, [("train.log", &*log)], View::AsOfLastLine));
        let [hang] = job.interruptions.as_slice() else {
            panic!("{name}: {:?}", job.interruptions)
        };
        assert_eq!(hang.reason, Reason::Hang, "{name}");
        let want = Vec::from_iter(slept.iter().map(|rank| (*rank, Some("localhost"))));
        assert_eq!(missing(hang), want, "{name}");
        assert_eq!(hang.rank, slept.first().copied().filter(|_| slept.len() == 1), "{name}");
        // torchrun takes up to two seconds to stop the job.
        let excess_secs = hang.t_stall.unwrap().0 - waited_secs;
        assert!((0.0..3.0).contains(&excess_secs), "{name}: {excess_secs}");
    }
}

//! Adds up a job's `Sums` from its account and its compacted history.

use super::{cost, doubts, efficiency, failure_stats, values};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::Missing;
use crate::model::event::Reason;
use crate::model::snapshot::{Category, Times};

/// Returns the totals over the job's whole life, including its compacted history.
pub fn add_up(account: &Account<'_>) -> Sums {
    let mut sums = Sums {
        times: Times::between(&account.timeline, f64::MIN, f64::MAX),
        counters: values::counters(account),
        phases: values::phase_totals(account),
        peaks: efficiency::peak::add_up(account),
        work: efficiency::work::add_up(account),
        failure_stats: failure_stats::collect(account),
        ..Sums::default()
    };
    sums.times[Category::Productive] -= account.lost_before_cut;
    sums.times[Category::LostWork] += account.lost_before_cut;
    for attempt in &account.attempts {
        add_attempt(&mut sums, attempt);
    }
    cost::add_gpu_times(&mut sums, account);
    for gap in account.gaps() {
        if let Missing::Bytes(bytes) = gap.missing {
            sums.gaps += 1.0;
            sums.bytes_lost += bytes as f64;
        }
    }
    for doubt in doubts::find(account) {
        *sums.doubts.entry(doubt.caveat.code().to_owned()).or_default() += doubt.seconds;
    }
    if let Some(compacted) = account.compacted {
        sums.add(&compacted.sums);
    }
    sums
}

fn add_attempt(sums: &mut Sums, attempt: &ResolvedAttempt<'_>) {
    sums.attempts += 1.0;
    sums.survived_stalls += doubts::survived_stalls(attempt).count() as f64;
    if let Some(track) = &attempt.track {
        sums.step_lines += track.step_lines as f64;
        let (tflops_sum, tflops_count) = track.tflops;
        sums.tflops.add(tflops_sum, tflops_count as f64);
        if track.shows_pace() {
            sums.step_time
                .add(attempt.timeline.undisturbed.seconds, attempt.timeline.undisturbed.steps);
        }
    }
    let has_died = attempt.rollback.is_some();
    for (index, pause) in attempt.pauses.iter().enumerate() {
        if !pause.is_checkpoint() || pause.is_copy {
            continue;
        }
        sums.checkpoints_begun += 1.0;
        if pause.is_complete {
            sums.checkpoints += 1.0;
            if let Some(seconds) = attempt.pause_cost(index) {
                sums.checkpoint_time.add(seconds, 1.0);
            }
        } else if has_died {
            sums.checkpoints_interrupted += 1.0;
        }
    }
    if has_died {
        let cause = attempt.cause.as_ref();
        let key = cause.map_or((Reason::Unknown, None), |cause| (cause.reason, cause.node.clone()));
        *sums.causes.entry(key).or_default() += 1.0;
    }
}

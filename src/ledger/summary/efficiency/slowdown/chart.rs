//! Lists a job's step times over its whole life, in a bounded number of runs.

use super::steps;
use crate::ledger::summary::clock::{JobClock, round_to_millis};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::pace_history::StepRun;
use crate::model::snapshot::Seconds;
use crate::model::snapshot::detail::StepTime;
use crate::util::time::Time;

/// The most runs since the cut, and before it. A chart has about as many pixels as both together.
const MAX_RECENT_RUNS: usize = 872;
const MAX_COMPACTED_RUNS: usize = 128;
/// A run lasts for this many ticks of its clock, or its step time would mostly be rounding.
const MIN_RUN_TICKS: f64 = 10.0;

pub fn list(account: &Account<'_>, clock: JobClock) -> Vec<StepTime> {
    if !clock.has_durations {
        return Vec::new();
    }
    let runs = compacted(account).iter().copied().chain(thin(recent(account), MAX_RECENT_RUNS));
    let offset = |at: Time| round_to_millis(at - account.start()).max(0.0);
    let entry = |run: StepRun| StepTime {
        offset: Seconds(offset(run.start)),
        duration: Seconds(round_to_millis(offset(run.end) - offset(run.start))),
        from_step: run.from_step.round() as u64,
        to_step: run.to_step.round() as u64,
        step_time: Seconds(run.step_time()),
        data_wait: run.data_wait.get().map(|wait| Seconds(wait.min(run.step_time()))),
    };
    runs.map(entry).collect()
}

/// Returns the runs to keep when the job is compacted up to `cut`.
pub fn before(account: &Account<'_>, cut: Time) -> Vec<StepRun> {
    let newly_compacted = recent(account).into_iter().filter_map(|run| run.before(cut));
    thin(compacted(account).iter().copied().chain(newly_compacted).collect(), MAX_COMPACTED_RUNS)
}

fn compacted<'a>(account: &Account<'a>) -> &'a [StepRun] {
    let history = account.compacted.and_then(|compacted| compacted.pace_history.as_ref());
    history.map_or(&[], |history| &history.chart)
}

fn recent(account: &Account<'_>) -> Vec<StepRun> {
    let mut runs: Vec<StepRun> = Vec::new();
    for attempt in steps::all(account).chunk_by(|a, b| a.0.attempt == b.0.attempt) {
        let earlier_runs = runs.len();
        for (measured, resolution) in attempt {
            let is_short = |run: &StepRun| run.seconds < MIN_RUN_TICKS * resolution;
            match runs[earlier_runs..].last_mut() {
                Some(last) if is_short(last) => *last = last.followed_by(&measured.run),
                _ => runs.push(measured.run),
            }
        }
    }
    runs.retain(|run| run.seconds > 0.0);
    runs
}

/// Merges runs until at most `max` are left. The time is divided into equal slots, and the runs that
/// lie within one are merged. A slot's length is a power of two, so that later rounds agree with this.
fn thin(runs: Vec<StepRun>, max: usize) -> Vec<StepRun> {
    let Some(all) = StepRun::sum(&runs).filter(|_| runs.len() > max) else { return runs };
    // Each slot gives at most one run inside it, and one that begins in it and ends in a later one.
    let slot_secs = ((all.end - all.start) / (max / 2 - 1) as f64).log2().ceil().exp2();
    let slots =
        |run: &StepRun| [run.start, run.end].map(|at| ((at - all.start) / slot_secs) as u64);
    runs.chunk_by(|a, b| slots(a) == slots(b)).filter_map(StepRun::sum).collect()
}

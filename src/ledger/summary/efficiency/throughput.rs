//! Fills in how much work a job has kept, how fast its steps were, and how long they waited for data.

use crate::ledger::summary::clock::JobClock;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::ledger::totals::work::{MIN_STEPS, Quantity, Work, WorkSums};
use crate::model::snapshot::{Category, Caveat, Job, Seconds};

/// Readings give a total only if they cover this share of the kept steps. The other steps are taken
/// to be like those.
const MIN_COVERED_SHARE: f64 = 0.9;
const TOKENS_PER_PRICE: f64 = 1e6;

pub fn add(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    let WorkSums { kept, lost } = sums.work;
    let has_kept_steps = kept.steps >= MIN_STEPS;
    // An earlier version kept no work in the history that it compacted.
    let is_complete = account.compacted.is_none_or(|compacted| compacted.work.is_some());
    let total = |quantity_in: fn(&Work) -> Quantity| {
        let known = quantity_in(if has_kept_steps { &kept } else { &lost }).per_step;
        let is_covered = is_complete && known.count() >= MIN_COVERED_SHARE * kept.steps;
        let steps = if has_kept_steps { kept.steps } else { 0.0 };
        known.get().filter(|_| is_covered).map(|per_step| (per_step * steps).round().max(0.0))
    };

    let efficiency = &mut job.efficiency;
    efficiency.tflops_per_gpu = sums.work.rate(|work| work.tflops);
    efficiency.tokens_per_second = sums.work.rate(|work| work.tokens);
    efficiency.samples_per_second = sums.work.rate(|work| work.samples);
    efficiency.tokens = total(|work| work.tokens);
    efficiency.samples = total(|work| work.samples);
    let are_steps_numbered = job.current_step.is_some() && kept.unnumbered_steps < MIN_STEPS;
    efficiency.steps = (are_steps_numbered && is_complete).then(|| kept.steps.round().max(0.0));
    efficiency.untimed_steps = efficiency.steps.map(|_| kept.untimed_steps.round().max(0.0));

    let whole_cost = job.gpu_cost.filter(|_| !job.is_cost_partial);
    let tokens = efficiency.with_known_time(efficiency.tokens).filter(|tokens| *tokens > 0.0);
    efficiency.cost_per_million_tokens =
        whole_cost.zip(tokens).map(|(cost, tokens)| cost / tokens * TOKENS_PER_PRICE);

    let waited = kept.data_wait.per_step;
    let has_waits =
        waited.get().or(lost.data_wait.per_step.get().filter(|_| !has_kept_steps)).is_some();
    if has_waits && clock.has_durations {
        let productive_secs = sums.times[Category::Productive];
        efficiency.data_wait_time = Some(Seconds(waited.sum().min(productive_secs).max(0.0)));
        if !is_complete || waited.count() < MIN_COVERED_SHARE * kept.steps {
            job.caveats.push(Caveat::DataWaitPartial);
        }
    }
    // The plain mean has only the `tflops` of the series that count the job's steps.
    job.avg_tflops_per_gpu = job.avg_tflops_per_gpu.or(job.efficiency.tflops_per_gpu);
}

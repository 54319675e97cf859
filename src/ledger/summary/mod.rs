//! The ledger's last stage: turns a job's `Account` into the `AccountedJob` that outputs read.
//!
//! `summarize` calls the other files in order. Each fills in one group of the job's fields:
//!
//! | File | Fills in |
//! |---|---|
//! | `sums`, `failure_stats` | nothing directly: the totals, including compacted history, that the others read |
//! | `identity` | id, name, nodes, labels |
//! | `progress` | steps, step times, time left, exit code |
//! | `events`, `checkpoint_paths` | checkpoints, restores, interruptions |
//! | `values` | captured values and phases |
//! | `caveats`, `doubts` | what the logs hide, and how much time that could move |
//! | `confidence` | whether goodput is measured or an estimate |
//! | `cost`, `billing` | GPU time and energy; money |
//! | `efficiency` | throughput, MFU, data wait and slowdowns |
//! | `alerts` | the alerts that follow from the logs and the status |
//! | `log_stragglers`, `gpu_stragglers` | the ranks, GPUs and nodes that were slow, and their alert |
//! | `time_limit`, `checkpoint_plan` | the alert for a job that will run out of time with no checkpoint |
//! | `advice`, `detail`, `decisions`, `coarse_timeline` | what needs all of the above |
//!
//! Every time and duration goes through a `JobClock`, which drops those that the logs cannot
//! support. `buffering` tells it when flushes show too little.

pub mod advice;
mod alerts;
mod billing;
mod buffering;
mod caveats;
mod checkpoint_paths;
pub mod checkpoint_plan;
mod clock;
mod coarse_timeline;
mod confidence;
mod cost;
mod decisions;
pub mod detail;
mod doubts;
pub mod efficiency;
mod events;
mod failure_stats;
mod gpu_stragglers;
mod identity;
mod log_stragglers;
mod progress;
pub mod sums;
mod time_limit;
mod values;

use std::sync::Arc;

use super::timeline::account::Account;
use super::totals::sums::Sums;
use crate::model::snapshot::{AccountedJob, Job, Remedy, Seconds, Status, Times};
use crate::util::time::Time;
use billing::JobPrices;
use clock::JobClock;
use efficiency::slowdown::Analysis;

pub fn summarize(account: &Account<'_>) -> AccountedJob {
    let sums = sums::add_up(account);
    let clock = JobClock::for_account(account);
    let mut timeline = if clock.has_durations { account.timeline.clone() } else { Vec::new() };

    // What the remaining digests show, with totals over the job's whole life.
    let mut job = identity::identify(account);
    job.status = account.status;
    add_times(&mut job, account, &sums, clock);
    progress::add_steps(&mut job, account, &sums, clock);
    events::add_lists(&mut job, account, &sums, clock);
    values::add_captured(&mut job, account, &sums, clock);
    job.caveats = caveats::find(account, &sums, clock);
    cost::add_gpu_figures(&mut job, account, &sums);
    let pace = Analysis::new(account, &sums);
    alerts::raise(&mut job, account, &pace, clock);

    let recent_interruptions = job.interruptions.len();
    if let Some(compacted) = account.compacted {
        compacted.merge_into(&mut job, &mut timeline);
    }
    let compacted_interruptions = job.interruptions.len() - recent_interruptions;

    let prices = JobPrices::new(account, &job);
    let coarse_timeline = coarse_timeline::build(account, &job, prices.for_slices(&sums));
    prices.add_cost(&mut job, account, &sums, &coarse_timeline, &timeline);
    prices.add_interruption_costs(&mut job, account, compacted_interruptions);

    // These need the job's whole lists and its latest values, which may have been compacted.
    events::add_latest(&mut job, account);
    progress::add_outlook(&mut job, account, clock);
    values::add_derived(&mut job, account, &sums);
    confidence::judge(&mut job, &sums, clock);
    log_stragglers::add(&mut job, account, clock);
    gpu_stragglers::add(&mut job, account);
    time_limit::raise(&mut job, account, &sums, clock);
    efficiency::add(&mut job, account, &sums, clock);
    pace.add_to(&mut job, account, clock);
    job.advice = advice::advise(&job, account, &sums);
    if account.workload.config.has_detail {
        job.detail = Some(Box::new(detail::from_account(account, &job, clock)));
    }
    if account.workload.config.lists_decisions {
        job.decisions = Some(decisions::list(account, &job, clock));
    }
    AccountedJob {
        timeline,
        certain_until: certain_until(account),
        cut_attempt_start: account.compacted.and_then(|compacted| compacted.attempt_start),
        phase_spans: if clock.has_durations { values::phase_spans(account) } else { Vec::new() },
        coarse_timeline: Arc::new(coarse_timeline),
        job,
        is_half_read: false,
        is_exported_elsewhere: false,
    }
}

fn add_times(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    job.time_basis = clock.basis;
    // Adding compacted history can leave a category slightly below zero.
    let times = Times(clock.has_durations.then(|| sums.times.map(|seconds| seconds.max(0.0))));
    job.set_times(times, !account.has_trained());
    let wall_time = clock.has_times().then_some(account.now - account.start());
    job.training_time = times.total().or(wall_time).map(Seconds);
    job.training_start_time = clock.timestamp(account.start());
    job.last_updated = clock.timestamp(account.last_attempt().attempt.end);
}

/// Returns the time after which the timeline is a guess. The time since a running job's last step
/// line may yet turn out to be a step, a stall or lost work.
fn certain_until(account: &Account<'_>) -> Time {
    let last = account.last_attempt();
    match account.status {
        Status::Succeeded | Status::Failed | Status::PendingRestart => last.timeline.cursor,
        Status::Queued if last.rollback.is_some() => last.timeline.cursor,
        _ => last.timeline.last_step_at.unwrap_or(last.start),
    }
}

/// Returns a profile's advice as a caveat shows it.
fn remedy(advice: &Option<String>) -> Remedy {
    advice.as_ref().map(|text| text.trim().to_owned())
}

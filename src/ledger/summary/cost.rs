//! What a job's time cost in GPU-seconds and energy. `billing` turns that into money.
//!
//! An attempt's time is charged for the GPUs held in it, or else at its GPU count. A wait between attempts is charged
//! only for the GPUs that the job is known to have kept. An empty model name means an unknown
//! model.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::gpu_count::device_share;
use crate::ledger::totals::sums::Sums;
use crate::model::gpu_counts;
use crate::model::gpu_usage::GpuUsage;
use crate::model::snapshot::{
    Amounts, Category, Caveat, GpuSource, Interruption, Job, PerCategory, Seconds, Segment,
};
use crate::util::time::Time;

/// A job's energy gets a caveat if agents measured less than this share of its GPU time. The margin
/// covers the time before the job's processes open their GPUs.
const MIN_MEASURED_SHARE: f64 = 0.9;

/// Some GPU time on one model.
pub struct Charge<'a> {
    pub model: &'a str,
    pub gpu_seconds: f64,
}

/// Returns the GPU time of one segment of the job's timeline. It is empty if the number of GPUs is
/// unknown, and may have one model more than once.
pub fn charges<'a>(account: &'a Account<'_>, segment: &Segment) -> Vec<Charge<'a>> {
    let Segment { start, end, attempt, .. } = *segment;
    if segment.category == Category::Reschedule {
        // The wait may be for an attempt that has not started yet.
        return held_while_waiting(account, attempt.min(account.gpu_counts.len() - 1), start, end);
    }
    let Some(count) = &account.gpu_counts[attempt] else { return Vec::new() };
    let usage = &*account.workload.gpu_usage;
    let mut charges = Vec::new();
    let mut unobserved_secs = segment.length();
    // A job's share of a GPU can change within an attempt, so observed time is charged as observed.
    if count.source == GpuSource::Node {
        unobserved_secs -= usage.holdings.iter().map(|held| held.overlap(start, end)).sum::<f64>();
        charges.extend(observed_between(usage, start, end));
    } else if count.source == GpuSource::Scheduler {
        // A gang's pods come and go one by one. Where no pod is known, the attempt's size is used.
        let held = gpu_counts::between(account.held_gpus, start, end);
        unobserved_secs -= held.map(|(_, seconds)| seconds).sum::<f64>();
        charges.push(held_by_pods(account, attempt, &count.model, start..end));
    }
    charges.push(Charge { model: &count.model, gpu_seconds: unobserved_secs * count.gpus });
    charges
}

pub fn total_gpu_seconds<'a>(charges: impl IntoIterator<Item = Charge<'a>>) -> f64 {
    charges.into_iter().map(|charge| charge.gpu_seconds).sum()
}

/// Returns the GPU time that the job kept between two attempts.
fn held_while_waiting<'a>(
    account: &'a Account<'_>,
    attempt: usize,
    from: Time,
    to: Time,
) -> Vec<Charge<'a>> {
    match &account.gpu_counts[attempt] {
        Some(count) if count.source == GpuSource::Scheduler && !account.held_gpus.is_empty() => {
            vec![held_by_pods(account, attempt, &count.model, from..to)]
        }
        _ => observed_between(&account.workload.gpu_usage, from, to).collect(),
    }
}

/// Returns the GPU time that the workload's pods held, whose devices are like those of `attempt`.
fn held_by_pods<'a>(
    account: &Account<'_>,
    attempt: usize,
    model: &'a str,
    period: Range<Time>,
) -> Charge<'a> {
    let held = gpu_counts::between(account.held_gpus, period.start, period.end);
    let device_seconds: f64 = held.map(|(devices, seconds)| devices * seconds).sum();
    Charge { model, gpu_seconds: device_seconds * device_share(account.attempts[attempt].attempt) }
}

/// Returns the GPU time that agents saw the job hold.
fn observed_between(usage: &GpuUsage, from: Time, to: Time) -> impl Iterator<Item = Charge<'_>> {
    let charges = usage.holdings.iter().map(move |held| Charge {
        model: &held.model,
        gpu_seconds: held.gpus * held.overlap(from, to),
    });
    charges.filter(|charge| charge.gpu_seconds > 0.0)
}

/// Adds the account's GPU-seconds by model, and the seconds in which its GPU count is unknown.
pub fn add_gpu_times(sums: &mut Sums, account: &Account<'_>) {
    // Compacted work that a rollback has discarded is valued at the first remaining attempt's GPUs.
    let (times, gpus) = match &account.gpu_counts[0] {
        Some(count) => (sums.gpu_times.entry(count.model.clone()).or_default(), count.gpus),
        None => (&mut sums.times_without_gpu_count, 1.0),
    };
    times[Category::Productive] -= account.lost_before_cut * gpus;
    times[Category::LostWork] += account.lost_before_cut * gpus;

    for segment in &account.timeline {
        if segment.category != Category::Reschedule && account.gpu_counts[segment.attempt].is_none()
        {
            sums.times_without_gpu_count[segment.category] += segment.length();
        }
        for Charge { model, gpu_seconds } in charges(account, segment) {
            sums.gpu_times.entry(model.to_owned()).or_default()[segment.category] += gpu_seconds;
        }
    }
}

/// Adds the GPU figures of the job and of its interruptions, and the caveats about them. The job
/// must already have its times, its status and its interruptions.
pub fn add_gpu_figures(job: &mut Job, account: &Account<'_>, sums: &Sums) {
    let Some(Some(latest)) = account.gpu_counts.last() else { return };
    job.gpus = Some(latest.gpus);
    job.gpu_source = Some(latest.source);
    job.gpus_shared = latest.is_shared;
    job.gpu_model = Some(latest.model.clone()).filter(|model| !model.is_empty());
    job.energy_joules = energy_joules(job, account);
    if job.goodput.is_none() && !job.is_only_starting() {
        return;
    }

    let mut gpu_seconds = PerCategory::ZERO;
    for times in gpu_times_by_model(account, sums).into_values() {
        gpu_seconds += times.map(|seconds| seconds.max(0.0));
    }
    job.set_gpu_time(Some(Amounts(gpu_seconds)));
    for interruption in &mut job.interruptions {
        let gpu_seconds = gpu_seconds_lost(account, interruption);
        interruption.gpu_seconds = Some(Seconds(gpu_seconds));
    }

    let start = *account.lifetime().start();
    let measured =
        total_gpu_seconds(observed_between(&account.workload.gpu_usage, start, account.now));
    let charged = gpu_seconds.total();
    if job.energy_joules.is_some() && measured < MIN_MEASURED_SHARE * charged {
        job.caveats.push(Caveat::EnergyPartlySampled);
    }
    if latest.is_partial {
        job.caveats.push(Caveat::GpusOnOtherNodes);
    }
}

/// Returns the energy from the job's start to its end. `JobBoundaries` keeps the energy between
/// those two times from changing once the job has finished.
fn energy_joules(job: &Job, account: &Account<'_>) -> Option<f64> {
    let end = if job.status.is_final() { job.last_updated?.0 } else { account.now };
    account.workload.gpu_usage.joules_between(job.training_start_time?.0, end).map(f64::round)
}

/// Time with an unknown GPU count is assumed to have had the GPUs of the latest attempt.
pub fn gpu_times_by_model<'a>(
    account: &'a Account<'_>,
    sums: &'a Sums,
) -> BTreeMap<&'a str, PerCategory> {
    let mut by_model: BTreeMap<&str, PerCategory> =
        sums.gpu_times.iter().map(|(model, times)| (model.as_str(), *times)).collect();
    if let Some(Some(latest)) = account.gpu_counts.last() {
        *by_model.entry(&latest.model).or_default() +=
            sums.times_without_gpu_count.map(|seconds| seconds * latest.gpus);
    }
    by_model
}

/// Returns the GPU time of an interruption's lost work, its stall, its wait, and the resume after it.
fn gpu_seconds_lost(account: &Account<'_>, interruption: &Interruption) -> f64 {
    let gpus = |attempt: usize| {
        account.gpu_counts.get(attempt).and_then(Option::as_ref).map_or(0.0, |count| count.gpus)
    };
    let index = interruption.attempt;
    let attempt = &account.attempts[index];
    let lost_work = attempt.rollback.iter().flat_map(|rollback| &rollback.lost_by_attempt);
    let in_lost_work: f64 = lost_work.map(|(attempt, seconds)| seconds * gpus(*attempt)).sum();

    let died_at = attempt.timeline.cursor;
    let wait_secs = interruption.t_re.map_or(0.0, |seconds| seconds.0);
    let in_wait =
        total_gpu_seconds(held_while_waiting(account, index, died_at, died_at + wait_secs));
    let next = account.attempts.get(index + 1).filter(|_| interruption.t_rm.is_some());
    let segments = next.into_iter().flat_map(|next| &next.timeline.segments);
    let resume = segments.filter(|segment| segment.category == Category::Resume);
    let stall_and_resume = attempt.fatal_stall().into_iter().chain(resume);
    let held = stall_and_resume.flat_map(|segment| charges(account, segment));
    in_lost_work + in_wait + total_gpu_seconds(held)
}

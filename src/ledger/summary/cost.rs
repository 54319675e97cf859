//! What a job's time cost: GPU-seconds by its size in each attempt, energy and money.

use std::collections::BTreeMap;

use crate::ledger::LedgerInput;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::sums::Sums;
use crate::model::gpu_usage::GpuUsage;
use crate::model::snapshot::{
    Amounts, Category, Caveat, GpuSource, Job, PerCategory, Seconds, Segment,
};
use crate::util::time::Time;

/// The GPU-seconds that it went on holding between attempts, by model.
fn held_in_wait<'a>(
    account: &'a Account<'_>,
    attempt: usize,
    from: Time,
    to: Time,
) -> Vec<(&'a str, f64)> {
    let LedgerInput { schedule, hardware, .. } = account.workload;
    match &account.sizes[attempt] {
        Some(size) if size.source == GpuSource::Scheduler && !schedule.sizes.is_empty() => {
            let sizes = schedule.sizes_between(from, to);
            sizes.map(|(gpus, seconds)| (size.model.as_str(), gpus * seconds)).collect()
        }
        _ => held_between(hardware, from, to).collect(),
    }
}

/// Adds the account's GPU-seconds by model, and the seconds for which its size is unknown.
pub fn add_to(sums: &mut Sums, account: &Account<'_>) {
    let mut charge = |attempt: usize, category: Category, seconds: f64| {
        let (all, gpus) = match &account.sizes[attempt] {
            Some(size) => (sums.gpu_times.entry(size.model.clone()).or_default(), size.gpus),
            None => (&mut sums.unsized_times, 1.0),
        };
        all[category] += seconds * gpus;
    };
    charge(0, Category::Productive, -account.lost_in_past);
    charge(0, Category::LostWork, account.lost_in_past);
    for part in &account.timeline {
        if part.category != Category::Reschedule && account.sizes[part.attempt].is_none() {
            sums.unsized_times[part.category] += part.length();
        }
        for (model, seconds) in charges(account, part) {
            sums.gpu_times.entry(model.to_owned()).or_default()[part.category] += seconds;
        }
    }
}

/// The GPU-seconds of a part of its timeline, by model.
pub fn charges<'a>(account: &'a Account<'_>, part: &Segment) -> Vec<(&'a str, f64)> {
    let (hardware, Segment { start, end, attempt, .. }) = (&*account.workload.hardware, *part);
    if part.category == Category::Reschedule {
        return held_in_wait(account, attempt.min(account.sizes.len() - 1), start, end);
    }
    let Some(size) = &account.sizes[attempt] else { return Vec::new() };
    let (mut charges, mut unseen) = (Vec::new(), part.length());
    // A share can change in the middle of an attempt, so what was seen is taken as it was.
    if size.source == GpuSource::Node {
        unseen -= hardware.holdings.iter().map(|own| own.overlap(start, end)).sum::<f64>();
        charges.extend(held_between(hardware, start, end));
    }
    charges.push((&size.model, unseen * size.gpus));
    charges
}

/// The GPU-seconds that the node saw held, by model.
fn held_between(hardware: &GpuUsage, from: Time, to: Time) -> impl Iterator<Item = (&str, f64)> {
    let all = hardware
        .holdings
        .iter()
        .map(move |own| (own.model.as_str(), own.gpus * own.overlap(from, to)));
    all.filter(|(_, seconds)| *seconds > 0.0)
}

/// A finished job's energy lies between the same two times that `JobBoundaries` protects.
fn energy_joules(job: &Job, hardware: &GpuUsage, now: Time) -> Option<f64> {
    let end = if job.status.is_final() { job.last_updated?.0 } else { now };
    hardware.joules_between(job.training_start_time?.0, end).map(f64::round)
}

/// Fills in the job and the interruptions of its account.
pub fn add(job: &mut Job, account: &Account<'_>, sums: &Sums) {
    let Some(Some(size)) = account.sizes.last() else { return };
    let (prices, hardware) = (&account.workload.setting.prices, &*account.workload.hardware);
    (job.gpus, job.gpu_source, job.gpus_shared) =
        (Some(size.gpus), Some(size.source), size.is_shared);
    job.gpu_model = Some(size.model.clone()).filter(|model| !model.is_empty());
    let start = *account.lifetime().start();
    job.energy_joules = energy_joules(job, hardware, account.now);
    if job.goodput.is_none() {
        return;
    }

    let mut by_model: BTreeMap<&str, PerCategory> =
        sums.gpu_times.iter().map(|(model, own)| (model.as_str(), *own)).collect();
    *by_model.entry(&size.model).or_default() +=
        sums.unsized_times.map(|seconds| seconds * size.gpus);
    // Attempts from before the agent's time are taken to have had the same kind.
    let price = |model: &str| prices.per_second(if model.is_empty() { &size.model } else { model });
    let total = |worth: &dyn Fn(&str) -> Option<f64>| {
        by_model.iter().try_fold(PerCategory::ZERO, |sum, (model, own)| {
            let worth = worth(model)?;
            Some(sum + own.map(|seconds| seconds.max(0.0) * worth))
        })
    };
    let (seconds, money) = (total(&|_| Some(1.0)).map(Amounts), total(&price).map(Amounts));
    job.set_spending(seconds, money);
    job.currency = money.map(|_| prices.currency.clone());

    let sampled: f64 = held_between(hardware, start, account.now).map(|(_, seconds)| seconds).sum();
    if job.energy_joules.is_some() && sampled < 0.9 * seconds.map_or(0.0, |own| own.total()) {
        job.caveats.push(Caveat::EnergyPartlySampled);
    }
    if size.is_partial {
        job.caveats.push(Caveat::GpusOnOtherNodes);
    }
    if money.is_none() && !prices.is_empty() {
        job.caveats.push(Caveat::NoMatchingPrice);
    }
    for each in &mut job.interruptions {
        let gpus = |attempt: usize| {
            account.sizes.get(attempt).and_then(|own| Some(own.as_ref()?.gpus)).unwrap_or(0.0)
        };
        let [waited, resuming] = [each.t_re, each.t_rm].map(|own| own.map_or(0.0, |own| own.0));
        let ResolvedAttempt { layout, rollback, .. } = &account.chapters[each.attempt];
        let shares = rollback.iter().flat_map(|rollback| &rollback.lost_by_attempt);
        let (died, lost) =
            (layout.cursor, shares.map(|(attempt, seconds)| seconds * gpus(*attempt)).sum::<f64>());
        let held: f64 =
            held_in_wait(account, each.attempt, died, died + waited).iter().map(|own| own.1).sum();
        let seconds = lost + held + resuming * gpus(each.attempt + 1);
        let model = account.sizes[each.attempt].as_ref().map_or("", |own| &own.model);
        each.gpu_seconds = Some(Seconds(seconds));
        each.gpu_cost = price(model).map(|price| Seconds(seconds * price).rounded());
    }
}

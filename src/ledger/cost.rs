//! What a job's time cost: GPU-seconds by its size in each attempt, energy and money.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::attempt::Attempt;
use super::chapter::Chapter;
use super::pace::median;
use super::sums::Sums;
use super::{Hardware, Workload};
use crate::snapshot::{Amounts, Category, GpuSource, Job, Seconds, Segment};
use crate::time::Time;

/// What an attempt ran on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Size {
    pub gpus: f64,
    source: GpuSource,
    /// Empty if unknown.
    model: String,
    is_shared: bool,
    /// Its log names more GPUs than the node has seen it hold.
    is_partial: bool,
}

/// For each attempt. One that shows nothing is as large as the one before it, or else the one after.
pub fn sizes(
    attempts: &[Attempt<'_>],
    workload: &Workload,
    settled: Option<&Size>,
    now: Time,
) -> Vec<Option<Size>> {
    let ends = attempts.iter().skip(1).map(|next| next.start).chain([f64::MAX]);
    let mut sizes: Vec<Option<Size>> = attempts
        .iter()
        .zip(ends)
        .map(|(attempt, next)| size(attempt, next, workload, now))
        .collect();
    // Each node counts its own, so the whole job's size would count the others' twice.
    if !workload.hardware.is_for_all
        && sizes.iter().flatten().any(|own| own.source == GpuSource::Node)
    {
        sizes.iter_mut().for_each(|size| _ = size.take_if(|own| own.source == GpuSource::Log));
    }
    // After a cut, a log may name only some group of its ranks.
    if sizes[0].as_ref().is_none_or(|own| own.source == GpuSource::Log) {
        sizes[0] = settled.cloned().or(sizes[0].take());
    }
    let mut known = sizes.iter().flatten().next().cloned();
    for size in &mut sizes {
        known = size.take().or(known);
        size.clone_from(&known);
    }
    sizes
}

fn size(attempt: &Attempt<'_>, next: Time, workload: &Workload, now: Time) -> Option<Size> {
    let end = if next == f64::MAX && attempt.cause.is_none() { now } else { attempt.end };
    let overlaps =
        workload.hardware.holdings.iter().map(|own| (own, own.overlap(attempt.start, end)));
    let held: Vec<_> = overlaps.filter(|(_, seconds)| *seconds > 0.0).collect();
    let sampled = median(held.iter().map(|(own, seconds)| (own.gpus, *seconds)));
    let told = attempt.sources.iter().flat_map(|each| &each.source.digest.sizes);
    // The line may be the one that shows the attempt's start.
    let logged =
        told.filter(|(at, _)| (attempt.start..next).contains(&(at + 1e-3))).map(|own| own.1).max();
    let longest = held.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(own, _)| *own);
    let (model, is_shared) =
        longest.map(|own| (own.model.clone(), own.is_shared)).unwrap_or_default();
    let lacks_some = logged.zip(sampled).is_some_and(|(all, here)| f64::from(all) > here.ceil());
    let allotted = median(workload.schedule.sizes_between(attempt.start, end)).or_else(|| {
        requested(attempt).filter(|known| {
            !workload.hardware.is_for_all || logged.is_none_or(|all| f64::from(all) <= *known)
        })
    });
    let known = [
        workload.setting.gpus.map(|(gpus, source)| (gpus.into(), source)),
        logged
            .filter(|_| workload.setting.is_simulated)
            .map(|gpus| (gpus.into(), GpuSource::Simulated)),
        attempt.scheduled().and_then(|job| Some((job.gpus?.into(), GpuSource::Scheduler))),
        // Kubernetes counts a time slice as a whole GPU.
        allotted.filter(|_| !is_shared).map(|gpus| (gpus, GpuSource::Scheduler)),
        sampled
            .filter(|_| !(lacks_some && workload.hardware.is_for_all))
            .map(|gpus| (gpus, GpuSource::Node)),
        logged.map(|gpus| (gpus.into(), GpuSource::Log)),
    ];
    let (gpus, source) = known.into_iter().flatten().next()?;
    let is_partial = source == GpuSource::Node && lacks_some;
    Some(Size { gpus, source, model, is_shared, is_partial })
}

/// By those of its pods whose logs are known.
fn requested(attempt: &Attempt<'_>) -> Option<f64> {
    let origins = attempt.sources.iter().map(|each| &each.source.origin);
    let by_place: BTreeMap<&String, u32> = origins
        .filter_map(|own| Some((own.replica.as_ref().unwrap_or(&own.unit), own.pod.as_ref()?.gpus)))
        .collect();
    Some(by_place.into_values().map(f64::from).sum()).filter(|gpus| *gpus > 0.0)
}

/// The GPU-seconds that it went on holding between attempts, by model.
fn held_in_wait<'a>(
    account: &'a Account<'_>,
    attempt: usize,
    from: Time,
    to: Time,
) -> Vec<(&'a str, f64)> {
    let Workload { schedule, hardware, .. } = account.workload;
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
        all[category as usize] += seconds * gpus;
    };
    charge(0, Category::Productive, -account.lost_in_past);
    charge(0, Category::LostWork, account.lost_in_past);
    for part in &account.timeline {
        if part.category != Category::Reschedule && account.sizes[part.attempt].is_none() {
            sums.unsized_times[part.category as usize] += part.length();
        }
        for (model, seconds) in charges(account, part) {
            sums.gpu_times.entry(model.to_owned()).or_default()[part.category as usize] += seconds;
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
fn held_between(hardware: &Hardware, from: Time, to: Time) -> impl Iterator<Item = (&str, f64)> {
    let all = hardware
        .holdings
        .iter()
        .map(move |own| (own.model.as_str(), own.gpus * own.overlap(from, to)));
    all.filter(|(_, seconds)| *seconds > 0.0)
}

/// A finished job's energy lies between the same two times that `JobBoundaries` protects.
fn energy_joules(job: &Job, hardware: &Hardware, now: Time) -> Option<f64> {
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

    let mut by_model: BTreeMap<&str, [f64; 9]> =
        sums.gpu_times.iter().map(|(model, own)| (model.as_str(), *own)).collect();
    let own = by_model.entry(&size.model).or_default();
    own.iter_mut().zip(sums.unsized_times).for_each(|(own, seconds)| *own += seconds * size.gpus);
    // Attempts from before the agent's time are taken to have had the same kind.
    let price = |model: &str| prices.per_second(if model.is_empty() { &size.model } else { model });
    let total = |worth: &dyn Fn(&str) -> Option<f64>| {
        by_model.iter().try_fold([0.0; 9], |sum, (model, own)| {
            let worth = worth(model)?;
            Some(std::array::from_fn(|at| sum[at] + own[at].max(0.0) * worth))
        })
    };
    let (seconds, money) = (total(&|_| Some(1.0)).map(Amounts), total(&price).map(Amounts));
    job.set_spending(seconds, money);
    job.currency = money.map(|_| prices.currency.clone());

    let sampled: f64 = held_between(hardware, start, account.now).map(|(_, seconds)| seconds).sum();
    if job.energy_joules.is_some() && sampled < 0.9 * seconds.map_or(0.0, |own| own.total()) {
        job.caveats.push(
            "Energy covers only the GPUs and the time that were sampled, which for a large job are those of a few nodes."
                .to_owned(),
        );
    }
    if size.is_partial {
        job.caveats.push(
            "The job has more GPUs than it holds on this node, and only those here are counted."
                .to_owned(),
        );
    }
    if money.is_none() && !prices.is_empty() {
        job.caveats.push(
            "No price fits its GPUs. Give --gpu-price their model, or a price with none."
                .to_owned(),
        );
    }
    for each in &mut job.interruptions {
        let gpus = |attempt: usize| {
            account.sizes.get(attempt).and_then(|own| Some(own.as_ref()?.gpus)).unwrap_or(0.0)
        };
        let [waited, resuming] = [each.t_re, each.t_rm].map(|own| own.map_or(0.0, |own| own.0));
        let Chapter { layout, rollback, .. } = &account.chapters[each.attempt];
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

//! Decides how many GPUs each attempt had, from the best of the sources that say so.

use std::collections::BTreeMap;

use crate::ledger::LedgerInput;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::totals::gpu_count::GpuCount;
use crate::model::origin::PodMembership;
use crate::model::snapshot::GpuSource;
use crate::util::statistics::median;
use crate::util::time::Time;

/// Returns the GPU count of each attempt. An attempt that shows none gets that of the attempt
/// before it, or else of the one after it. `compacted` is the count at the cut of the job's
/// history.
pub fn per_attempt(
    attempts: &[Attempt<'_>],
    workload: &LedgerInput,
    compacted: Option<&GpuCount>,
    now: Time,
) -> Vec<Option<GpuCount>> {
    let mut counts: Vec<Option<GpuCount>> = attempts
        .iter()
        .enumerate()
        .map(|(index, attempt)| {
            for_attempt(attempt, attempts.get(index + 1).map(|next| next.start), workload, now)
        })
        .collect();

    // If each node counts only its own GPUs, the count in the log would add the others' twice.
    let is_per_node = !workload.gpu_usage.covers_all_nodes
        && counts.iter().flatten().any(|count| count.source == GpuSource::Node);
    if is_per_node {
        for count in &mut counts {
            count.take_if(|count| count.source == GpuSource::Log);
        }
    }
    // After a cut, what is left of a log may give the size of only some group of its ranks.
    if compacted.is_some() && counts[0].as_ref().is_none_or(|count| count.source == GpuSource::Log)
    {
        counts[0] = compacted.cloned();
    }

    let mut last_known = counts.iter().flatten().next().cloned();
    for count in &mut counts {
        last_known = count.take().or(last_known);
        count.clone_from(&last_known);
    }
    counts
}

fn for_attempt(
    attempt: &Attempt<'_>,
    next_start: Option<Time>,
    workload: &LedgerInput,
    now: Time,
) -> Option<GpuCount> {
    let end = if next_start.is_none() && attempt.cause.is_none() { now } else { attempt.end };
    let covers_all_nodes = workload.gpu_usage.covers_all_nodes;

    // The GPUs that the job was seen to hold, each time with the seconds that fall in this attempt.
    let held: Vec<_> = (workload.gpu_usage.holdings.iter())
        .map(|holding| (holding, holding.overlap(attempt.start, end)))
        .filter(|(_, seconds)| *seconds > 0.0)
        .collect();
    let sampled = median(held.iter().map(|(holding, seconds)| (holding.gpus, *seconds)));
    let longest_held = held.iter().max_by(|(_, a), (_, b)| a.total_cmp(b));
    let model = longest_held.map_or_else(|| model_of_pods(attempt), |(held, _)| held.model.clone());
    let device_share = device_share(attempt);
    let is_shared = longest_held.is_some_and(|(holding, _)| holding.is_shared);

    let logged = attempt.logged_gpus_until(next_start.unwrap_or(f64::MAX)).map(f64::from);
    let samples_miss_some = logged.zip(sampled).is_some_and(|(all, seen)| all > seen.ceil());
    // The pods of a gang may be placed one by one, so only the steps show the attempt's size.
    let scheduled_from = |from: Time| workload.scheduler.gpu_counts_between(from, end);
    let scheduled = (attempt.track.as_ref())
        .and_then(|track| median(scheduled_from(track.first.at)))
        .or_else(|| scheduled_from(attempt.start).map(|(gpus, _)| gpus).reduce(f64::max));
    let allocated = scheduled.or_else(|| {
        // Requests that fall short of the logged count leave out pods whose logs are not known.
        let is_whole_job = |gpus: &f64| !covers_all_nodes || logged.is_none_or(|all| all <= *gpus);
        requested_by_pods(attempt).filter(is_whole_job)
    });

    let (gpus, source) = if let Some((gpus, source)) = workload.config.gpus {
        (gpus.into(), source)
    } else if workload.config.is_simulated
        && let Some(gpus) = logged
    {
        (gpus, GpuSource::Simulated)
    } else if let Some(gpus) = attempt.scheduled().and_then(|job| job.gpus) {
        (gpus.into(), GpuSource::Scheduler)
    } else if !is_shared
        && (device_share == 1.0 || sampled.is_none())
        && let Some(devices) = allocated
    {
        // For a part of a GPU, what the node measured comes first: a pod that has the only time
        // slice in use holds all of the GPU.
        (devices * device_share, GpuSource::Scheduler)
    } else if !(samples_miss_some && covers_all_nodes)
        && let Some(gpus) = sampled
    {
        (gpus, GpuSource::Node)
    } else {
        (logged?, GpuSource::Log)
    };
    let is_partial = source == GpuSource::Node && samples_miss_some;
    Some(GpuCount { gpus, source, model, is_shared, is_partial })
}

/// Returns how much of a GPU each of the scheduler's devices is, going by the pods whose logs are
/// known.
pub fn device_share(attempt: &Attempt<'_>) -> f64 {
    let devices: f64 = attempt.pods().map(|pod| f64::from(pod.gpus)).sum();
    let physical: f64 = attempt.pods().map(PodMembership::physical_gpus).sum();
    if devices > 0.0 { physical / devices } else { 1.0 }
}

/// Returns the GPU model that the pods' nodes are labelled with. Empty if unknown.
fn model_of_pods(attempt: &Attempt<'_>) -> String {
    let mut models = attempt.pods().filter_map(|pod| pod.gpu_model.as_deref());
    let first = models.next().unwrap_or_default();
    if models.all(|model| model == first) { first } else { "mixed" }.to_owned()
}

/// Returns the GPUs that the attempt's pods requested, for the pods whose logs are known.
fn requested_by_pods(attempt: &Attempt<'_>) -> Option<f64> {
    let mut by_replica: BTreeMap<&String, u32> = BTreeMap::new();
    for origin in attempt.sources.iter().map(|events| &events.source.origin) {
        if let Some(pod) = &origin.pod {
            by_replica.insert(origin.replica.as_ref().unwrap_or(&origin.unit), pod.gpus);
        }
    }
    let total: f64 = by_replica.into_values().map(f64::from).sum();
    (total > 0.0).then_some(total)
}

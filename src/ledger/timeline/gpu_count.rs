use std::collections::BTreeMap;

use crate::ledger::LedgerInput;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::totals::gpu_count::GpuCount;
use crate::model::snapshot::GpuSource;
use crate::util::statistics::median;
use crate::util::time::Time;

/// For each attempt. One that shows nothing is as large as the one before it, or else the one after.
pub fn sizes(
    attempts: &[Attempt<'_>],
    workload: &LedgerInput,
    settled: Option<&GpuCount>,
    now: Time,
) -> Vec<Option<GpuCount>> {
    let ends = attempts.iter().skip(1).map(|next| next.start).chain([f64::MAX]);
    let mut sizes: Vec<Option<GpuCount>> = attempts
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

pub fn size(
    attempt: &Attempt<'_>,
    next: Time,
    workload: &LedgerInput,
    now: Time,
) -> Option<GpuCount> {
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
    Some(GpuCount { gpus, source, model, is_shared, is_partial })
}

/// By those of its pods whose logs are known.
fn requested(attempt: &Attempt<'_>) -> Option<f64> {
    let origins = attempt.sources.iter().map(|each| &each.source.origin);
    let by_place: BTreeMap<&String, u32> = origins
        .filter_map(|own| Some((own.replica.as_ref().unwrap_or(&own.unit), own.pod.as_ref()?.gpus)))
        .collect();
    Some(by_place.into_values().map(f64::from).sum()).filter(|gpus| *gpus > 0.0)
}

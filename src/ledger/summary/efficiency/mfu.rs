//! Fills in a job's MFU from the best source that it has. `docs/reference/mfu.md` states the rules.

use super::peak::{self, Gpus, JobPeak};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Caveat, Job, MfuSource};

/// The estimate from counters needs this many samples during steps. Fewer may all be of one part of
/// a step, or of the warm-up.
const MIN_COUNTER_SAMPLES: f64 = 12.0;
/// The mean peak of several models is that of all kept steps, so TFLOP/s must cover nearly all too.
const MIN_COVERED_SHARE: f64 = 0.9;

/// The job must have its goodput and its `tflops_per_gpu`.
pub fn add(job: &mut Job, account: &Account<'_>, sums: &Sums) {
    let config = &account.workload.config;
    let attempts: Vec<Gpus<'_>> = peak::per_attempt(account).collect();
    let from_flag = config.gpu_peaks.for_every_gpu();
    let peak = (from_flag.map(|tflops| JobPeak { tflops, has_several_models: false }))
        .or_else(|| peak::of_job(&attempts, &sums.peaks));
    // The name in the log is log text, and that of its entry is not.
    let entry =
        attempts.iter().rev().find(|gpus| **gpus != Gpus::Unnamed).and_then(|gpus| gpus.peak());
    job.gpu_model =
        (config.gpu_model.clone().or(job.gpu_model.take())).or_else(|| Some(entry?.model.clone()));

    let tflops = job.efficiency.tflops_per_gpu;
    let kept = &sums.work.kept;
    let is_covered = kept.tflops.per_step.count() >= MIN_COVERED_SHARE * kept.steps;
    let usable_peak = peak.as_ref().filter(|peak| is_covered || !peak.has_several_models);
    let printed = sums.work.rate(|work| work.mfu);
    let from_log = (tflops.zip(usable_peak))
        .map(|(tflops, peak)| (tflops / peak.tflops, MfuSource::Tflops))
        .or(printed.map(|mfu| (mfu, MfuSource::Printed)));
    let best = (from_log.filter(|(mfu, _)| *mfu <= 1.0))
        .or_else(|| Some((from_counters(job, account)?, MfuSource::Counters)));

    let efficiency = &mut job.efficiency;
    (efficiency.mfu, efficiency.mfu_source) = best.unzip();
    efficiency.overall = efficiency.mfu.zip(job.goodput).map(|(mfu, goodput)| mfu * goodput);
    efficiency.peak_tflops_per_gpu = peak.as_ref().map(|peak| peak.tflops);

    // Compacted history may have brought these along, and they are about the whole job.
    job.caveats.retain(|caveat| !matches!(caveat, Caveat::MfuAbovePeak | Caveat::GpuPeakUnknown));
    if from_log.is_some_and(|(mfu, _)| mfu > 1.0) {
        job.caveats.push(Caveat::MfuAbovePeak);
    }
    let is_peak_wanted = tflops.is_some() || config.gpu_model.is_some();
    if peak.is_none() && is_peak_wanted && attempts.contains(&Gpus::Unknown) {
        job.caveats.push(Caveat::GpuPeakUnknown);
    }
}

/// Returns the tensor cores' share of their rated peak, over the samples that lie in steps.
fn from_counters(job: &Job, account: &Account<'_>) -> Option<f64> {
    let usage = &account.workload.gpu_usage;
    if job.goodput.is_none() || job.gpus_shared {
        return None;
    }
    let work = usage.tensor.during_steps(account.lifetime(), &account.timeline);
    // A GPU that runs above its rated clock can exceed its peak by a few percent.
    (work.samples >= MIN_COUNTER_SAMPLES && work.gpu_secs > 0.0)
        .then(|| (work.peak_gpu_secs / work.gpu_secs).min(1.0))
}

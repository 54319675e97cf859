//! Finds the peak TFLOP/s of a job's GPUs, whose model may differ from one attempt to the next.

use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::gpu_count::device_share;
use crate::ledger::totals::peak_sums::PeakSums;
use crate::model::gpu::peaks::Peak;
use crate::model::snapshot::{Category, GpuSource, rounded};

/// GPUs with no known peak may have this share of the productive time. They could move MFU only
/// by about as much.
const MAX_UNKNOWN_SHARE: f64 = 0.01;
/// With less productive time than this, a job has kept no work, or its log has no times.
const MIN_PRODUCTIVE_SECS: f64 = 0.1;

/// What is known of one attempt's GPUs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gpus<'a> {
    Known(&'a Peak),
    /// They have no entry among the peaks, are of several models, or are parts of GPUs.
    Unknown,
    Unnamed,
}

/// The peak that a job's TFLOP/s is measured against.
pub(super) struct JobPeak {
    /// For one GPU. With several models, the mean over the job's productive time.
    pub tflops: f64,
    pub has_several_models: bool,
}

/// Returns the productive time in the account's digests, by its GPUs.
pub fn add_up(account: &Account<'_>) -> PeakSums {
    let mut productive_secs = vec![0.0; account.attempts.len()];
    // Compacted work that a rollback has discarded is taken to be like the first remaining attempt's.
    productive_secs[0] -= account.lost_before_cut;
    for segment in
        account.timeline.iter().filter(|segment| segment.category == Category::Productive)
    {
        productive_secs[segment.attempt] += segment.length();
    }
    let mut sums = PeakSums::default();
    for (gpus, seconds) in per_attempt(account).zip(productive_secs) {
        match gpus {
            Gpus::Known(peak) => sums.known.add(peak.tflops * seconds, seconds),
            Gpus::Unknown => sums.unknown_secs += seconds,
            Gpus::Unnamed => sums.unnamed_secs += seconds,
        }
    }
    sums
}

/// `attempts` are the results of `per_attempt`, and `sums` include compacted history.
pub(super) fn of_job(attempts: &[Gpus<'_>], sums: &PeakSums) -> Option<JobPeak> {
    let named = attempts.iter().filter(|gpus| **gpus != Gpus::Unnamed);
    let peaks: Vec<Option<f64>> = named.map(|gpus| Some(gpus.peak()?.tflops)).collect();
    let known_secs = sums.known.count();
    if known_secs + sums.unknown_secs < MIN_PRODUCTIVE_SECS {
        let tflops = (*peaks.first()?)?;
        let is_one_model = peaks.iter().all(|peak| *peak == Some(tflops));
        return is_one_model.then_some(JobPeak { tflops, has_several_models: false });
    }
    let tflops = rounded(sums.known.get()?);
    let has_several_models = peaks.iter().flatten().any(|peak| (peak - tflops).abs() > 0.01);
    // Attempts whose GPUs nothing names are taken to be like the others, if those are all alike.
    let unknown_secs = sums.unknown_secs + if has_several_models { sums.unnamed_secs } else { 0.0 };
    (unknown_secs <= MAX_UNKNOWN_SHARE * known_secs)
        .then_some(JobPeak { tflops, has_several_models })
}

pub(super) fn per_attempt<'a>(account: &Account<'a>) -> impl Iterator<Item = Gpus<'a>> {
    (0..account.attempts.len()).map(|index| in_attempt(account, index))
}

impl<'a> Gpus<'a> {
    pub fn peak(self) -> Option<&'a Peak> {
        if let Self::Known(peak) = self { Some(peak) } else { None }
    }
}

/// The user's word comes first, then that of the driver or the node's label, and then the log's.
fn in_attempt<'a>(account: &Account<'a>, index: usize) -> Gpus<'a> {
    let config = &account.workload.config;
    let named = |name: &str| config.gpu_peaks.find(name).map_or(Gpus::Unknown, Gpus::Known);
    if let Some(name) = &config.gpu_model {
        return named(name);
    }
    if let Some(count) = &account.gpu_counts[index] {
        let has_slices =
            count.source != GpuSource::Node && device_share(account.attempts[index].attempt) < 1.0;
        if count.is_shared || has_slices || count.gpus.fract() != 0.0 {
            return Gpus::Unknown;
        } else if !count.model.is_empty() {
            return named(&count.model);
        }
    }
    let printed = printed_models(account, index).into_iter().map(named);
    printed.reduce(|a, b| if a == b { a } else { Gpus::Unknown }).unwrap_or(Gpus::Unnamed)
}

fn printed_models<'a>(account: &Account<'a>, index: usize) -> Vec<&'a str> {
    let attempt = account.attempts[index].attempt;
    // Compaction has moved the start of the attempt that the cut goes through.
    let cut_start = account.compacted.filter(|_| index == 0).and_then(|past| past.attempt_start);
    let start = cut_start.unwrap_or(attempt.start);
    // A line may be the one that starts an attempt, and then belongs to that attempt.
    let next_start = account.attempts.get(index + 1).map(|next| next.attempt.start);
    let period = start - TIE_BREAK_SECS..next_start.map_or(attempt.end, |at| at - TIE_BREAK_SECS);
    let profiles = attempt.sources.iter().flat_map(|events| events.profile_matches());
    (profiles.flat_map(|profile| &profile.gpu_models))
        .filter(|printed| printed.to >= period.start && printed.from < period.end)
        .map(|printed| printed.name.as_str())
        .collect()
}

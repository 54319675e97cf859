//! Works out what a job should change first, and what that would have saved it so far.
//!
//! `interval` advises on how often to checkpoint, `checkpoints` on how and when, and `restarts` on
//! hangs, slow restarts and bad nodes. Each says how many seconds its advice saves, and this file
//! turns those into GPU-hours, money and goodput. `docs/reference/advice.md` has the formulas.
//!
//! Advice depends only on the job's sums, its caveats and its latest checkpoints
//! (`checkpoint_cadence`), so compaction does not change it.

pub mod checkpoint_cadence;
mod checkpoints;
mod interval;
mod restarts;

use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{
    Advice, AdviceKind, Amounts, Category, Caveat, Job, Seconds, rounded, rounded_hours,
};
use checkpoint_cadence::CheckpointCadence;

/// Advice is left out unless it saves this share of the job's time, and at least this long. Smaller
/// savings would distract from the advice that matters.
const MIN_SAVED_SHARE: f64 = 0.005;
const MIN_SAVED_SECS: f64 = 1.0;

/// Returns the advice for a job that has all its other figures, with the most GPU time saved first.
pub fn advise(job: &Job, account: &Account<'_>, sums: &Sums) -> Vec<Advice> {
    let Some(total_secs) = job.goodput.and(job.times.total()) else { return Vec::new() };
    let stats = &sums.failure_stats;
    let mut candidates = Vec::new();
    if let Some(cadence) = CheckpointCadence::for_job(job, account) {
        candidates.extend(interval::change_interval(job, &cadence, stats));
        candidates.extend(checkpoints::write_asynchronously(&cadence, stats));
        candidates.extend(checkpoints::write_before_time_limit(&cadence, stats));
    }
    candidates.extend(restarts::slow_resume(stats));
    candidates.extend(restarts::slow_reschedule(stats));
    candidates.extend(restarts::hang_timeout(job, stats));
    candidates.extend(restarts::suspect_nodes(job));

    let mut list: Vec<Advice> = candidates
        .into_iter()
        .filter(|advice| !job.caveats.iter().any(|caveat| rests_on(advice.kind, caveat)))
        .filter(|advice| saved_secs(advice) >= (MIN_SAVED_SHARE * total_secs).max(MIN_SAVED_SECS))
        .map(|advice| with_value(advice, job, total_secs))
        .collect();
    let gpu_hours = |advice: &Advice| advice.saved_gpu_hours.unwrap_or(0.0);
    list.sort_by(|a, b| {
        gpu_hours(b).total_cmp(&gpu_hours(a)).then(saved_secs(b).total_cmp(&saved_secs(a)))
    });
    mark_overlaps(&mut list);
    list
}

/// Returns whether a caveat says that an input of this kind of advice is inferred or assumed.
fn rests_on(kind: AdviceKind, caveat: &Caveat) -> bool {
    let saves = |category: Category| kind.categories().contains(&category);
    match caveat {
        Caveat::NoSteps(_)
        | Caveat::FewStepLines
        | Caveat::BufferedSteps(_)
        | Caveat::HiddenPauses(_)
        | Caveat::InterpolatedTimes
        | Caveat::LoneProgressBar
        | Caveat::UndatedEvents
        | Caveat::EventsDropped
        | Caveat::ExportLimit => true,
        Caveat::CheckpointsFromPauses(_) | Caveat::CheckpointEndUnknown => {
            saves(Category::Checkpoint) || kind == AdviceKind::TimeLimit
        }
        Caveat::NoCheckpoints(_) | Caveat::RestoreAssumed(_) => saves(Category::LostWork),
        Caveat::ElapsedTimeOnly | Caveat::PrintedTimestamps => {
            saves(Category::Resume) || saves(Category::Reschedule) || saves(Category::Stall)
        }
        _ => false,
    }
}

fn new_advice(kind: AdviceKind, title: String, arithmetic: String, saved_secs: f64) -> Advice {
    Advice {
        kind,
        title,
        arithmetic,
        saved_seconds: Some(Seconds(saved_secs)),
        ..Advice::default()
    }
}

fn saved_secs(advice: &Advice) -> f64 {
    advice.saved_seconds.map_or(0.0, |seconds| seconds.0)
}

/// Values each saved second at what the job paid for a second in the same categories.
fn with_value(advice: Advice, job: &Job, total_secs: f64) -> Advice {
    let categories = || advice.kind.categories().iter().copied();
    let spent_secs: f64 = categories().filter_map(|category| job.times.get(category)).sum();
    let share = (saved_secs(&advice) / spent_secs).min(1.0);
    let saved =
        |spent: Amounts| share * categories().map(|category| spent.get(category)).sum::<f64>();
    let shorter_total_secs = total_secs - share * spent_secs;
    Advice {
        saved_gpu_hours: job.gpu_seconds.map(|spent| rounded_hours(saved(spent))),
        saved_cost: job.gpu_costs.map(|spent| rounded(saved(spent))),
        goodput: job.goodput.map(|goodput| rounded(goodput * total_secs / shorter_total_secs)),
        ..advice
    }
}

/// Lists with each advice the other kinds that save time in one of the same categories.
fn mark_overlaps(list: &mut [Advice]) {
    let mut kinds: Vec<AdviceKind> = list.iter().map(|advice| advice.kind).collect();
    kinds.sort_by_key(|kind| *kind as u8);
    kinds.dedup();
    for Advice { kind, overlaps, .. } in list {
        let shares_category = |other: &AdviceKind| {
            other.categories().iter().any(|category| kind.categories().contains(category))
        };
        overlaps.extend(kinds.iter().filter(|other| *other != kind && shares_category(other)));
    }
}

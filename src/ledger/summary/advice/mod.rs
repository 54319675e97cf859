//! Works out what a job should change first, and what that would have saved it so far.
//!
//! | File | Advises on |
//! |---|---|
//! | `no_checkpoints` | writing checkpoints at all |
//! | `interval`, `checkpoints` | how often to checkpoint; how and when |
//! | `restarts` | slow starts and restarts, hangs and bad nodes |
//! | `evaluation` | how often to evaluate |
//! | `steps` | data loading and slowdowns |
//!
//! Each says how many seconds its advice saves, and this file turns those into GPU-hours, money and
//! goodput. `docs/reference/advice.md` has the formulas.
//!
//! Advice depends only on the job's totals, its caveats, and its latest checkpoints
//! (`checkpoint_cadence`) and evaluations, so compaction does not change it.

pub mod checkpoint_cadence;
mod checkpoints;
pub mod evaluation;
mod interval;
mod no_checkpoints;
mod restarts;
mod steps;

use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{
    Advice, AdviceKind, Amounts, Category, Caveat, Job, Seconds, rounded, rounded_hours,
};
use crate::util::text::format_duration;
use checkpoint_cadence::CheckpointCadence;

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
    candidates.extend(no_checkpoints::write_checkpoints(job, account, sums));
    candidates.extend(evaluation::evaluate_less(job, account, stats));
    candidates.extend(steps::load_data_faster(job));
    candidates.extend(steps::regain_pace(job));
    candidates.extend(restarts::slow_startup(stats));
    candidates.extend(restarts::slow_resume(stats));
    candidates.extend(restarts::slow_reschedule(stats));
    candidates.extend(restarts::hang_timeout(job, stats));
    candidates.extend(restarts::suspect_nodes(job));

    let mut list: Vec<Advice> = candidates
        .into_iter()
        .filter(|advice| !job.caveats.iter().any(|caveat| rests_on(advice.kind, caveat)))
        .filter(|advice| saved_secs(advice) >= min_saved_secs(advice.kind, total_secs))
        .map(|advice| with_value(advice, job, total_secs))
        .collect();
    let gpu_hours = |advice: &Advice| advice.saved_gpu_hours.unwrap_or(0.0);
    list.sort_by(|a, b| {
        gpu_hours(b).total_cmp(&gpu_hours(a)).then(saved_secs(b).total_cmp(&saved_secs(a)))
    });
    mark_overlaps(&mut list);
    list
}

/// Returns the smallest saving that is shown. Smaller ones would distract from the advice that
/// matters. Advice that takes more than a changed setting, or that rests on an assumed cost, must
/// save more.
fn min_saved_secs(kind: AdviceKind, total_secs: f64) -> f64 {
    let (share, seconds): (f64, f64) = match kind {
        AdviceKind::NoCheckpoints => (0.005, 300.0),
        AdviceKind::SlowStartup => (0.03, 300.0),
        AdviceKind::EvaluateLess => (0.03, 60.0),
        AdviceKind::DataLoading | AdviceKind::Slowdown => (0.03, 5.0),
        _ => (0.005, 1.0),
    };
    (share * total_secs).max(seconds)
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
        _ if may_hide_lines(caveat) => {
            matches!(kind, AdviceKind::NoCheckpoints | AdviceKind::SlowStartup)
        }
        Caveat::CheckpointEndUnknown if kind == AdviceKind::EvaluateLess => true,
        Caveat::CheckpointsFromPauses(_) | Caveat::CheckpointEndUnknown => {
            saves(Category::Checkpoint) || kind == AdviceKind::TimeLimit
        }
        // That advice counts only the losses that the log proves.
        Caveat::NoCheckpoints(_) if kind == AdviceKind::NoCheckpoints => false,
        Caveat::NoCheckpoints(_) | Caveat::RestoreAssumed(_) => saves(Category::LostWork),
        // Printed timestamps can only make a start-up seem shorter than it was.
        Caveat::ElapsedTimeOnly if kind == AdviceKind::SlowStartup => true,
        Caveat::ElapsedTimeOnly | Caveat::PrintedTimestamps => {
            saves(Category::Resume) || saves(Category::Reschedule) || saves(Category::Stall)
        }
        _ => false,
    }
}

/// Returns whether a caveat says that some of the job's lines were not read, or not kept.
pub fn may_hide_lines(caveat: &Caveat) -> bool {
    matches!(
        caveat,
        Caveat::LogGap { .. }
            | Caveat::OutputSkipped { .. }
            | Caveat::Abandoned(_)
            | Caveat::EventsDropped
            | Caveat::CompactedBeforeSync
    )
}

/// Returns the job's usual seconds per step. Without step numbers, each step line is one step.
fn step_secs(job: &Job, account: &Account<'_>) -> Option<f64> {
    let per_line = || account.attempts.iter().rev().find_map(|attempt| attempt.timeline.baseline);
    let seconds = job.usual_step_time.or(job.avg_step_time).map(|time| time.0);
    seconds.or_else(|| Some(per_line()?.step_time)).filter(|seconds| *seconds > 0.0)
}

/// Completes "every …" with a number of steps and their time.
fn describe_interval(is_numbered: bool, steps: f64, seconds: f64) -> String {
    match steps.round() {
        _ if !is_numbered => format_duration(seconds),
        1.0 => format!("step ({})", format_duration(seconds)),
        steps => format!("{steps} steps ({})", format_duration(seconds)),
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
    let saved_share = share * spent_secs / total_secs;
    let improved = |goodput: f64| match advice.kind {
        // The job keeps the work that it lost, which it may never have done again.
        AdviceKind::NoCheckpoints => goodput + saved_share,
        // The saved time was productive, so goodput falls a little while the job gets shorter.
        AdviceKind::DataLoading | AdviceKind::Slowdown => {
            (goodput - saved_share) / (1.0 - saved_share)
        }
        _ => goodput / (1.0 - saved_share),
    };
    Advice {
        saved_gpu_hours: job.gpu_seconds.map(|spent| rounded_hours(saved(spent))),
        saved_cost: job.gpu_costs.map(|spent| rounded(saved(spent))),
        goodput: job
            .goodput
            .map(improved)
            .filter(|goodput| goodput.is_finite())
            .map(|goodput| rounded(goodput.clamp(0.0, 1.0))),
        ..advice
    }
}

/// Lists with each advice the other kinds that save time in one of the same categories. Those in
/// productive time save different parts of it.
fn mark_overlaps(list: &mut [Advice]) {
    let mut kinds: Vec<AdviceKind> = list.iter().map(|advice| advice.kind).collect();
    kinds.sort_by_key(|kind| *kind as u8);
    kinds.dedup();
    for Advice { kind, overlaps, .. } in list {
        let shares_category = |other: &AdviceKind| {
            let mut categories = other.categories().iter();
            categories.any(|category| {
                *category != Category::Productive && kind.categories().contains(category)
            })
        };
        overlaps.extend(kinds.iter().filter(|other| *other != kind && shares_category(other)));
    }
}

//! Advice for a job that spends much of its time on evaluations between its steps.
//!
//! The interval and the cost come from the latest evaluations, so the advice goes away soon after
//! it has been followed.

use super::{describe_interval, new_advice};
use crate::ledger::checkpoints::pause::PauseKind;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::evaluation_cost::EvaluationCost;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::snapshot::{Advice, AdviceKind, Category, Job, Seconds};
use crate::util::statistics::median;
use crate::util::text::format_duration;
use crate::util::time::Time;

/// These have five intervals between them, whose median follows a change after three.
const WINDOW: usize = 6;
/// A single evaluation shows no interval.
const MIN_EVALUATIONS: f64 = 2.0;
/// Evaluation is advised against once it takes this long for each second of training. Less is an
/// ordinary price for watching a model.
const MIN_SECS_PER_TRAINING_SEC: f64 = 0.25;
/// The advised interval is this many times as long as one evaluation.
const TARGET_INTERVAL_FACTOR: f64 = 10.0;

pub fn evaluate_less(job: &Job, account: &Account<'_>, stats: &FailureStats) -> Option<Advice> {
    let count = stats.evaluations.count().round();
    if count < MIN_EVALUATIONS {
        return None;
    }
    let recent = recent_evaluations(account, f64::MAX);
    let gaps = recent.array_windows().map(|[earlier, later]| later.step - earlier.step);
    let interval_steps = median(gaps.filter(|steps| *steps > 0.0).map(|steps| (steps, 1.0)))?;
    let cost_secs = median(recent.iter().filter_map(|cost| Some((cost.seconds?, 1.0))))?;
    let step_secs = super::step_secs(job, account)?;
    let steps_since = account.tracks().next_back()?.last().step - recent.last()?.step;
    let current_secs = interval_steps.max(steps_since) * step_secs;
    if cost_secs < MIN_SECS_PER_TRAINING_SEC * current_secs {
        return None;
    }

    // A multiple of the current interval also suits a job that evaluates after whole epochs.
    let factor = round_up(TARGET_INTERVAL_FACTOR * cost_secs / (interval_steps * step_secs));
    let total_steps = job.current_step.and(job.total_steps).map_or(f64::MAX, |total| total as f64);
    let advised_steps = (factor * interval_steps).min(total_steps).round();
    let advised_secs = advised_steps * step_secs;
    let times = job.times.0?;
    let training_secs = times[Category::Productive] + times[Category::LostWork];
    let remaining = (training_secs / advised_secs).floor().max(1.0);
    let mean_secs = stats.evaluations.get()?;
    let saved_secs = (count - remaining) * mean_secs;

    let is_numbered = job.current_step.is_some();
    let title = format!(
        "Evaluate every {}, not every {}, or on less data",
        describe_interval(is_numbered, advised_steps, advised_secs),
        describe_interval(is_numbered, interval_steps, interval_steps * step_secs),
    );
    let arithmetic = format!(
        "{count} evaluations between steps took {mean} each, or {} in all, for {} of training. One \
         every {} of training leaves {remaining}, which saves ({count} − {remaining}) × {mean} = {}.",
        format_duration(stats.evaluations.sum()),
        format_duration(training_secs),
        format_duration(advised_secs),
        format_duration(saved_secs),
        mean = format_duration(mean_secs),
    );
    Some(Advice {
        interval_seconds: Some(Seconds(advised_secs)),
        interval_steps: is_numbered.then_some(advised_steps as u64),
        ..new_advice(AdviceKind::EvaluateLess, title, arithmetic, saved_secs)
    })
}

/// Rounds up to a whole number with at most two significant digits.
fn round_up(number: f64) -> f64 {
    let unit = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    (number / unit).ceil() * unit
}

/// Returns the last `WINDOW` evaluations before a time, oldest first.
pub fn recent_evaluations(account: &Account<'_>, before: Time) -> Vec<EvaluationCost> {
    let since_cut = (account.attempts.iter().rev())
        .flat_map(|attempt| evaluation_costs(attempt).into_iter().rev())
        .filter(|evaluation| evaluation.at < before);
    let before_cut =
        account.compacted.iter().flat_map(|compacted| compacted.recent_evaluations.iter().rev());
    let mut recent: Vec<_> = since_cut.chain(before_cut.cloned()).take(WINDOW).collect();
    recent.reverse();
    recent
}

/// Returns the evaluations that lie between two of an attempt's steps.
pub fn evaluation_costs(attempt: &ResolvedAttempt<'_>) -> Vec<EvaluationCost> {
    let is_dated = attempt.attempt.sources.iter().any(|events| events.source.digest.is_dated());
    let followed_by_steps =
        attempt.pauses.iter().enumerate().take(attempt.timeline.first_trailing_pause);
    let mut costs: Vec<EvaluationCost> = Vec::new();
    for (index, pause) in followed_by_steps.filter(|(_, pause)| pause.kind == PauseKind::Evaluation)
    {
        let Some(step) = pause.saved_step().filter(|step| *step > attempt.base_step()) else {
            continue;
        };
        // Without timestamps, a delay near the evaluation's lines may have any cause.
        let is_guess =
            attempt.cost_rule(index).is_guess() || (!is_dated && pause.duration.is_none());
        let seconds = if is_guess { None } else { attempt.pause_cost(index) };
        match costs.last_mut() {
            Some(last) if last.step == step => {
                last.seconds = last.seconds.into_iter().chain(seconds).reduce(|a, b| a + b);
            }
            _ => costs.push(EvaluationCost { at: pause.first_line_at, step, seconds }),
        }
    }
    costs
}

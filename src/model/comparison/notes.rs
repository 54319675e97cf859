//! What a reader must know before acting on a comparison.

use serde::Serialize;

use super::parts::{HIDEABLE, OUTSIDE_TRAINING, Part};
use super::{Pair, Run, Unit, describe_speedup, smaller_side};
use crate::model::snapshot::{Category, Job};
use crate::util::text::format_duration;

/// One run is much the longer if it made this many times the other's progress.
const MIN_LENGTH_RATIO: f64 = 1.5;
/// A hidden part under this share of its run's time would change no conclusion.
const MIN_NOTED_SHARE: f64 = 0.01;

/// A remark on a comparison. Its text may change between versions, and its code does not. It never
/// quotes a log, so it needs no redaction.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub text: String,
}

/// Returns the notes that apply. Those that can overturn the result come first.
pub(super) fn list(runs: Pair<Run<'_>>, unit: Unit) -> Vec<Note> {
    let jobs = runs.map(|run| run.job);
    let mut notes = Vec::new();
    let mut add = |code, text: Option<String>| notes.extend(text.map(|text| Note { code, text }));
    add("progress_in_steps", (unit == Unit::Steps).then(|| on_batch_sizes(jobs)));
    add("different_lengths", on_lengths(runs));
    for (side, run) in runs.named() {
        add("time_not_shown", on_missing_time(side, run, runs));
        let reason = run.job.estimate_reason();
        add("estimate", reason.map(|why| format!("{side}'s times are an estimate. {why}")));
        add(
            "older_agent",
            unit.kept_by(run.job).is_none().then(|| {
                format!(
                    "{side} has no count of its progress, so its steps are estimated from their \
                     mean time. If it comes from an agent, upgrade that."
                )
            }),
        );
        add(
            "catching_up",
            run.job.catching_up.then(|| format!("{side}'s logs are not fully read yet.")),
        );
    }
    for part in HIDEABLE {
        add("part_in_one_run", on_part_in_one_run(part, runs));
    }
    add("cost_not_compared", on_cost(jobs));
    notes
}

fn on_batch_sizes(jobs: Pair<&Job>) -> String {
    let warning = "Steps are comparable only if both runs have the same global batch size";
    match jobs.map(|job| job.gpus).both() {
        Some(Pair { a, b }) if a != b => format!(
            "{warning}, and these may well not: their GPU counts differ, with {a} in A and {b} in \
             B. Have both log tokens or samples per second."
        ),
        _ => format!("{warning}. Have both log tokens or samples per second to be sure."),
    }
}

fn on_lengths(runs: Pair<Run<'_>>) -> Option<String> {
    let (shorter, longer, ratio) = smaller_side(runs.map(|run| run.progress))?;
    let speedup = speedup_without(runs, &[Category::Startup, Category::Shutdown]);
    let changes_result = smaller_side(Pair { a: speedup, b: runs.speedup_over(&Category::ALL) });
    (ratio >= MIN_LENGTH_RATIO && changes_result.is_some()).then(|| {
        format!(
            "{longer} made {ratio:.1}× the progress of {shorter}, and start-up and shutdown weigh \
             more on a short run. Without them, {}.",
            describe_speedup(speedup)
        )
    })
}

/// Says if this run's wall time lacks what the other run's includes.
fn on_missing_time(side: &str, run: Run<'_>, runs: Pair<Run<'_>>) -> Option<String> {
    let is_only_in_other = |category: &Category| {
        run.seconds_in(Part::Other(*category)).is_none()
            && runs.a.times[*category] + runs.b.times[*category] > 0.0
    };
    OUTSIDE_TRAINING.iter().any(is_only_in_other).then(|| {
        format!(
            "{side}'s log has no timestamps, so its time lacks start-up, restarts and shutdown, \
             which favours it. Without those in either run, {}.",
            describe_speedup(speedup_without(runs, &OUTSIDE_TRAINING))
        )
    })
}

fn speedup_without(runs: Pair<Run<'_>>, left_out: &[Category]) -> f64 {
    let counted = Category::ALL.into_iter().filter(|category| !left_out.contains(category));
    runs.speedup_over(&Vec::from_iter(counted))
}

fn on_part_in_one_run(part: Part, runs: Pair<Run<'_>>) -> Option<String> {
    let (side, run, seconds) = match runs.map(|run| run.seconds_in(part)) {
        Pair { a: Some(seconds), b: None } => ("A", runs.a, seconds),
        Pair { a: None, b: Some(seconds) } => ("B", runs.b, seconds),
        _ => return None,
    };
    let share = seconds / run.times.total();
    (share >= MIN_NOTED_SHARE).then(|| {
        format!(
            "Only {side} shows its {} time, which is {} or {:.0}% of its wall time. It is counted \
             among the steps of both runs.",
            part.name().replace('_', " "),
            format_duration(seconds),
            100.0 * share
        )
    })
}

/// Says why money is not compared, although some run has a price.
fn on_cost(jobs: Pair<&Job>) -> Option<String> {
    let why = match jobs.map(|job| job.gpu_cost.and(job.currency.as_ref())) {
        Pair { a: None, b: None } => return None,
        Pair { a: None, .. } => "only B has a cost",
        Pair { b: None, .. } => "only A has a cost",
        Pair { a, b } if a != b => "the runs are priced in different currencies",
        _ if jobs.a.is_cost_partial || jobs.b.is_cost_partial => "some GPU time had no price",
        _ => return None,
    };
    Some(format!("Money is not compared, since {why}."))
}

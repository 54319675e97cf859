//! Advice on a slow start-up, and on what failures cost besides lost work: hangs, waits, slow
//! resumes and bad nodes.

use super::new_advice;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::ledger::totals::histogram::Histogram;
use crate::model::snapshot::{self, Advice, AdviceKind, Job, Seconds};
use crate::util::text::format_duration;

/// Fewer restarts than this do not show what is typical for the job.
const MIN_RESTARTS: f64 = 3.0;
/// The target for a wait or a resume is the job's own fast ones, but never more than this.
/// Otherwise a job whose restarts are all slow would get no advice. It is also a start-up's target.
const MAX_TARGET_SECS: f64 = 300.0;
/// Restarts must take this many times the target on average. Less is ordinary variation.
const MIN_SLOWNESS_FACTOR: f64 = 1.5;
/// A recommended hang timeout is this many times the longest gap between steps so far, and at least
/// this long. A timeout that kills a healthy job costs more than one that is a little late.
const TIMEOUT_SAFETY_FACTOR: f64 = 2.0;
const MIN_TIMEOUT_MINUTES: f64 = 2.0;
/// Keeps many bad nodes from crowding out the other advice. `suspectNodes` lists them all.
const MAX_ADVISED_NODES: usize = 3;

pub fn slow_startup(stats: &FailureStats) -> Option<Advice> {
    let startup_secs = stats.startup_secs;
    let saved_secs = startup_secs - MAX_TARGET_SECS;
    if saved_secs <= 0.0 {
        return None;
    }
    let arithmetic = format!(
        "The job took {startup} to reach its first step. If that can be brought down to {target}, it \
         saves {startup} − {target} = {}, and as much at each later launch.",
        format_duration(saved_secs),
        startup = format_duration(startup_secs),
        target = format_duration(MAX_TARGET_SECS),
    );
    let title = "Start faster: download and tokenize beforehand, and cache what is compiled";
    Some(new_advice(AdviceKind::SlowStartup, title.to_owned(), arithmetic, saved_secs))
}

pub fn slow_resume(stats: &FailureStats) -> Option<Advice> {
    speed_up(
        AdviceKind::SlowResume,
        "Resume faster: check checkpoint loading, compilation and data skipping",
        &stats.resumes,
        "from their first log line to their first step",
    )
}

pub fn slow_reschedule(stats: &FailureStats) -> Option<Advice> {
    speed_up(
        AdviceKind::SlowReschedule,
        "Restart sooner: requeue at once, and keep the job's nodes or have spare ones",
        &stats.waits,
        "to start after the previous attempt had ended",
    )
}

/// Returns what is saved if no restart takes longer than the job's own fast ones. `measured`
/// completes the sentence "3 restarts took 9m on average …".
fn speed_up(
    kind: AdviceKind,
    title: &str,
    durations: &Histogram,
    measured: &str,
) -> Option<Advice> {
    let restarts = durations.all().count().round();
    let mean_secs = durations.all().get()?;
    let fast_secs = durations.lower_quartile()?;
    let target_secs = fast_secs.min(MAX_TARGET_SECS);
    if restarts < MIN_RESTARTS || mean_secs < MIN_SLOWNESS_FACTOR * target_secs {
        return None;
    }
    let slow = durations.above(target_secs);
    let slow_count = slow.count().round();
    let slow_mean_secs = slow.get()?;
    let saved_secs = slow_count * (slow_mean_secs - target_secs);

    let target = format_duration(target_secs);
    let assumption = if fast_secs <= MAX_TARGET_SECS {
        format!("The fastest quarter took up to about {target}. If none takes longer")
    } else {
        format!("If they can be brought down to {target}")
    };
    let arithmetic = format!(
        "{restarts} restarts took {} on average {measured}. {assumption}, that saves {slow_count} × \
         ({} − {target}) = {}.",
        format_duration(mean_secs),
        format_duration(slow_mean_secs),
        format_duration(saved_secs),
    );
    Some(new_advice(kind, title.to_owned(), arithmetic, saved_secs))
}

pub fn hang_timeout(job: &Job, stats: &FailureStats) -> Option<Advice> {
    let longest_gap_secs = job.avg_step_time?.0 + stats.survived_pauses.longest().unwrap_or(0.0);
    let minutes = (TIMEOUT_SAFETY_FACTOR * longest_gap_secs / 60.0).ceil().max(MIN_TIMEOUT_MINUTES);
    let timeout_secs = 60.0 * minutes;
    let hangs = stats.hangs.above(timeout_secs);
    let count = hangs.count().round();
    let mean_secs = hangs.get()?;
    let saved_secs = count * (mean_secs - timeout_secs);

    let attempts =
        if count == 1.0 { "1 attempt".to_owned() } else { format!("{count} attempts each") };
    let arithmetic = format!(
        "{attempts} hung for {hang} before being stopped. Otherwise the job never went more than about \
         {} between two steps, including checkpoints and evaluation, so a timeout of {minutes}m is safe. \
         That saves {count} × ({hang} − {minutes}m) = {}.",
        format_duration(longest_gap_secs),
        format_duration(saved_secs),
        hang = format_duration(mean_secs),
    );
    let title = format!("Time out hangs after {minutes}m without a step");
    Some(Advice {
        timeout_seconds: Some(Seconds(timeout_secs)),
        ..new_advice(AdviceKind::HangTimeout, title, arithmetic, saved_secs)
    })
}

pub fn suspect_nodes(job: &Job) -> impl Iterator<Item = Advice> {
    let suspects = snapshot::suspect_nodes(std::slice::from_ref(job));
    suspects.into_iter().take(MAX_ADVISED_NODES).filter_map(|suspect| {
        let node = suspect.node;
        let mean_cost_secs = suspect.lost_seconds?.0 / suspect.failures as f64;
        // Nobody could have known about the node before its first failure.
        let avoidable = suspect.failures - 1;
        let saved_secs = mean_cost_secs * avoidable as f64;
        let arithmetic = format!(
            "{node} caused {} failures, and all other nodes together caused {}. Each cost about \
             {cost}. Excluding the node after its first failure saves {avoidable} × {cost} = {}.",
            suspect.failures,
            suspect.failures_elsewhere,
            format_duration(saved_secs),
            cost = format_duration(mean_cost_secs),
        );
        let title = format!("Exclude the node {node}");
        let advice = new_advice(AdviceKind::SuspectNode, title, arithmetic, saved_secs);
        Some(Advice { node: Some(node), ..advice })
    })
}

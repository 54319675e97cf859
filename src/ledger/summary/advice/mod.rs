//! What to fix first, by the rules in `docs/advice.md`.
//!
//! It rests on sums and on the latest saves, so settling a job's history does not change it.

pub mod checkpoint_cadence;
mod interval;
mod restarts;

use crate::ledger::timeline::account::Account;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::{Advice, AdviceKind, Amounts, Job, Seconds, suspect_nodes};
use crate::util::text::duration;
use checkpoint_cadence::CheckpointCadence;
pub use checkpoint_cadence::recent_saves;

/// Advice that saves less of the job's time than this is left out.
const WORTH_TELLING: f64 = 0.005;
/// An asynchronous save still blocks while the state is copied to host memory.
const STILL_BLOCKING: f64 = 0.1;
const MAX_NODES: usize = 3;

/// For a job that has all its other figures. The most GPU time saved comes first.
pub fn of(job: &Job, account: &Account<'_>, sums: &Sums) -> Vec<Advice> {
    let Some(total) = job.times.total() else { return Vec::new() };
    let (record, habit) = (&sums.record, CheckpointCadence::of(job, account));
    let habit = habit.as_ref();
    let found = [
        habit.and_then(|habit| interval::advise(job, habit, record)),
        habit.and_then(|habit| async_saves(habit, record)),
        habit.and_then(|habit| time_limit(habit, record)),
        restarts::slow_resume(record),
        restarts::slow_reschedule(record),
        restarts::hang_timeout(job, record),
    ];
    let mut all: Vec<Advice> = (found.into_iter().flatten().chain(nodes(job)))
        .filter(|advice| saved(advice) >= (WORTH_TELLING * total).max(1.0))
        .map(|advice| valued(advice, job, total))
        .collect();
    let gpu_hours = |advice: &Advice| advice.saved_gpu_hours.unwrap_or(0.0);
    all.sort_by(|a, b| gpu_hours(b).total_cmp(&gpu_hours(a)).then(saved(b).total_cmp(&saved(a))));

    let mut kinds: Vec<AdviceKind> = all.iter().map(|advice| advice.kind).collect();
    kinds.sort_by_key(|kind| *kind as u8);
    kinds.dedup();
    for Advice { kind, overlaps, .. } in &mut all {
        let shares_time = |other: &&AdviceKind| {
            *other != kind && other.categories().iter().any(|own| kind.categories().contains(own))
        };
        overlaps.extend(kinds.iter().filter(shares_time));
    }
    all
}

fn advice(kind: AdviceKind, title: String, arithmetic: String, saved: f64) -> Advice {
    Advice { kind, title, arithmetic, saved_seconds: Some(Seconds(saved)), ..Advice::default() }
}

fn saved(advice: &Advice) -> f64 {
    advice.saved_seconds.map_or(0.0, |seconds| seconds.0)
}

/// A second that is saved is worth what the job paid for a second in the same categories.
fn valued(advice: Advice, job: &Job, total: f64) -> Advice {
    let categories = || advice.kind.categories().iter().copied();
    let spent: f64 = categories().filter_map(|category| job.times.get(category)).sum();
    let share = (saved(&advice) / spent).min(1.0);
    let part = |all: Amounts| share * categories().map(|category| all.get(category)).sum::<f64>();
    Advice {
        saved_gpu_hours: job.gpu_seconds.map(|all| Seconds(part(all) / 3600.0).rounded()),
        saved_cost: job.gpu_costs.map(|all| Seconds(part(all)).rounded()),
        goodput: job.goodput.map(|now| Seconds(now * total / (total - share * spent)).rounded()),
        ..advice
    }
}

fn async_saves(habit: &CheckpointCadence, record: &FailureStats) -> Option<Advice> {
    let (count, cost) = (record.blocking.1.round(), record.blocking.get()?);
    // A write has to end before the next begins.
    let hidden = ((1.0 - STILL_BLOCKING) * cost).min(habit.interval);
    let how = if hidden < habit.interval {
        "If only a tenth of that blocks, to copy the state to host memory".to_owned()
    } else {
        format!("If each is written during the {} of steps before the next", duration(hidden))
    };
    let arithmetic = format!(
        "{count} saves blocked training for {} each. {how}, that saves {count} × {} = {}.",
        duration(cost),
        duration(hidden),
        duration(count * hidden),
    );
    let title = "Save asynchronously".to_owned();
    habit.is_blocking.then(|| advice(AdviceKind::AsyncSaves, title, arithmetic, count * hidden))
}

fn time_limit(habit: &CheckpointCadence, record: &FailureStats) -> Option<Advice> {
    let (lost, count) = (record.limits.0, record.limits.1.round());
    let save = habit.cost + habit.write_time;
    let (saved, lost) = (lost - count * save, duration(lost));
    let arithmetic = format!(
        "The time limit ended {count} attempts, and {lost} of their work was thrown away. A last \
         save in each saves {lost} − {count} × {} = {}.",
        duration(save),
        duration(saved),
    );
    let title = "Save just before the time limit".to_owned();
    (count >= 2.0).then(|| advice(AdviceKind::TimeLimit, title, arithmetic, saved))
}

fn nodes(job: &Job) -> impl Iterator<Item = Advice> {
    let suspects = suspect_nodes(std::slice::from_ref(job)).into_iter().take(MAX_NODES);
    suspects.filter_map(|suspect| {
        let (count, node) = (suspect.failures, suspect.node);
        let each = suspect.lost_seconds?.0 / count as f64;
        let (saved, each) = (each * (count - 1) as f64, duration(each));
        let arithmetic = format!(
            "{node} is to blame for {count} failures, and all other nodes for {}. Each cost about \
             {each}. Leaving it out after the first saves {} × {each} = {}.",
            suspect.failures_elsewhere,
            count - 1,
            duration(saved),
        );
        let advice = advice(AdviceKind::SuspectNode, format!("Keep off {node}"), arithmetic, saved);
        Some(Advice { node: Some(node), ..advice })
    })
}

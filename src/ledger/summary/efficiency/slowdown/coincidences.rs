//! Says what changed when a slowdown began.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::best_pace::BestPace;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::pace_history::StepRun;
use crate::model::gpu_usage::Throttling;
use crate::model::snapshot::{Coincidence, CoincidenceKind};
use crate::util::time::Time;

/// A GPU's throttling coincides if it covers this share more of the slowdown than of as long a time
/// before it.
const MIN_ADDED_THROTTLED_SHARE: f64 = 0.3;
/// Data wait coincides if its rise is at least this share of what the steps gained.
const MIN_DATA_WAIT_SHARE: f64 = 0.25;
/// A sentence names at most this many nodes.
const MAX_NAMED_NODES: usize = 3;

/// `slow` is the sum of the slowdown's steps. It began at some time within `began`.
pub fn find(
    account: &Account<'_>,
    slow: &StepRun,
    began: Range<Time>,
    best: &BestPace,
) -> Vec<Coincidence> {
    let mut found = from_before_cut(account, slow);
    let recent = [throttling(account, slow), restart(account, began), data_wait(slow, best)];
    for coincidence in recent.into_iter().flatten() {
        found.retain(|earlier| earlier.kind != coincidence.kind);
        found.push(coincidence);
    }
    found.sort_by_key(|coincidence| coincidence.kind as u8);
    found
}

/// Returns what was found about the slowdown before compaction dropped its beginning.
fn from_before_cut(account: &Account<'_>, slow: &StepRun) -> Vec<Coincidence> {
    let Some(compacted) = account.compacted.filter(|compacted| slow.start < compacted.cut) else {
        return Vec::new();
    };
    let stored = compacted.job.efficiency.slowdowns.iter().find(|stored| {
        stored.offset.zip(stored.duration).is_some_and(|(offset, duration)| {
            let start = account.start() + offset.0;
            start < slow.end && (start - slow.start).abs() < duration.0 / 2.0
        })
    });
    let all = stored.iter().flat_map(|stored| &stored.coincided_with);
    all.filter(|coincidence| coincidence.kind != CoincidenceKind::DataWait).cloned().collect()
}

fn throttling(account: &Account<'_>, slow: &StepRun) -> Option<Coincidence> {
    let earlier = account.start().max(slow.start - (slow.end - slow.start));
    let share = |period: &Throttling, from: Time, to: Time| {
        let seconds = period.to.min(to) - period.from.max(from);
        if seconds > 0.0 { seconds / (to - from) } else { 0.0 }
    };
    let mut by_gpu: BTreeMap<String, (f64, Throttling)> = BTreeMap::new();
    for period in account.workload.gpu_usage.throttling_between(earlier, slow.end) {
        let added = share(&period, slow.start, slow.end) - share(&period, earlier, slow.start);
        by_gpu.entry(period.uuid.clone()).or_insert((0.0, period)).0 += added;
    }
    by_gpu.retain(|_, (added_share, _)| *added_share >= MIN_ADDED_THROTTLED_SHARE);
    let (_, worst) = by_gpu.values().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let node = worst.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let others = match by_gpu.len() - 1 {
        0 => String::new(),
        count => format!(", as well as {count} more"),
    };
    Some(Coincidence {
        kind: CoincidenceKind::Throttling,
        evidence: format!("{}{node} was throttled ({}){others}.", worst.uuid, worst.reason.name()),
    })
}

/// Finds an attempt whose first step line lies in `began`, and that follows another with steps.
fn restart(account: &Account<'_>, began: Range<Time>) -> Option<Coincidence> {
    let started = account.attempts.partition_point(|attempt| attempt.start <= began.end);
    let mut newest_first =
        account.attempts[..started].iter().rev().filter(|attempt| attempt.track.is_some());
    let (new, old) = newest_first.next().zip(newest_first.next())?;
    if new.track.as_ref()?.first.at < began.start {
        return None;
    }
    let old_nodes = nodes(old);
    let new_nodes: Vec<&str> = nodes(new).difference(&old_nodes).copied().collect();
    if old_nodes.is_empty() || new_nodes.is_empty() {
        let evidence = "It began with a restart.".to_owned();
        return Some(Coincidence { kind: CoincidenceKind::Restart, evidence });
    }
    let named = new_nodes[..new_nodes.len().min(MAX_NAMED_NODES)].join(", ");
    let others = match new_nodes.len().saturating_sub(MAX_NAMED_NODES) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(Coincidence {
        kind: CoincidenceKind::OtherNodes,
        evidence: format!("It began with a restart on other nodes: {named}{others}."),
    })
}

fn nodes<'a>(attempt: &ResolvedAttempt<'a>) -> BTreeSet<&'a str> {
    let sources = attempt.attempt.sources.iter();
    sources.filter_map(|events| events.source.origin.node.as_deref()).collect()
}

fn data_wait(slow: &StepRun, best: &BestPace) -> Option<Coincidence> {
    let (wait, usual_wait) = slow.data_wait.get().zip(best.data_wait_for(slow))?;
    let excess = (slow.seconds - best.seconds_for(slow)) / slow.steps;
    (wait - usual_wait >= MIN_DATA_WAIT_SHARE * excess).then(|| Coincidence {
        kind: CoincidenceKind::DataWait,
        evidence: format!(
            "A step waited {wait:.3} s for data, against {usual_wait:.3} s at the best pace."
        ),
    })
}

//! Lists the stragglers that a job's logs show, and raises the alert while one of them is slow.
//!
//! The reader has already found the slow ranks: see `model::digest::ranks`. This file keeps those
//! that fit the job's pipeline stages, and finds their nodes.

use super::clock::JobClock;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::rank_nodes::RankNodes;
use crate::ledger::timeline::account::Account;
use crate::model::digest::{Measure, SlowRanks};
use crate::model::snapshot::{Alert, FiringAlert, Job, Status, Straggler, StragglerSource};
use crate::util::text::format_duration;

const MAX_LISTED: usize = 16;
/// A detector can be switched off. Its last finding then stops counting as current once steps have
/// gone on for this many of its intervals, and for this long.
const STALE_AFTER_REPORTS: f64 = 3.0;
const MIN_STALE_SECS: f64 = 900.0;

struct Found<'a> {
    slow: &'a SlowRanks,
    attempt_index: usize,
    is_ongoing: bool,
}

pub fn add(job: &mut Job, account: &Account<'_>, clock: JobClock) {
    let mut found = find(account);
    let slowness = |found: &Found<'_>| found.slow.value / found.slow.peer_value;
    found.sort_by(|a, b| b.is_ongoing.cmp(&a.is_ongoing).then(slowness(b).total_cmp(&slowness(a))));

    // One slow rank shows in several timers and attempts, and is listed once.
    let mut listed: Vec<(&Found<'_>, Straggler)> = Vec::new();
    for found in found.iter().take(4 * MAX_LISTED) {
        let straggler = describe(found.slow, account.attempts[found.attempt_index].attempt);
        let is_repeat = listed.iter().any(|(other, described)| {
            let (node, other_node) = (straggler.node.as_ref(), described.node.as_ref());
            other.slow.shares_a_rank_with(found.slow) && (node.is_none() || node == other_node)
        });
        if !is_repeat {
            listed.push((found, straggler));
        }
    }
    if let Some((worst, straggler)) = listed.first().filter(|(worst, _)| worst.is_ongoing)
        && account.status == Status::Training
        && !account.workload.live_signals.is_half_read
    {
        // An alert is not redacted, so it names only a node that an agent has named.
        let evidence = match straggler.node.as_ref().filter(|node| job.nodes.contains(node)) {
            Some(node) => format!("{} The node is {node}.", straggler.evidence),
            None => straggler.evidence.clone(),
        };
        let since = clock.timestamp(worst.slow.since);
        job.raise(FiringAlert { alert: Alert::Straggler, since, evidence });
    }

    let mut stragglers = Vec::from_iter(listed.into_iter().map(|(_, straggler)| straggler));
    let compacted = account.compacted.iter().flat_map(|at_cut| &at_cut.job.efficiency.stragglers);
    for earlier in compacted.filter(|earlier| earlier.source != StragglerSource::Gpus) {
        let is_same = |other: &Straggler| {
            other.rank == earlier.rank && (other.node.is_none() || other.node == earlier.node)
        };
        if !stragglers.iter().any(is_same) {
            stragglers.push(earlier.clone());
        }
    }
    job.efficiency.stragglers.extend(stragglers.into_iter().take(MAX_LISTED));
}

fn find<'a>(account: &Account<'a>) -> Vec<Found<'a>> {
    let (attempts, lifetime) = (&account.attempts, account.lifetime());
    let all = account.sources().into_iter().flat_map(|events| &events.source.digest.ranks.slow);
    let mut found = Vec::new();
    for slow in all.filter(|slow| lifetime.contains(&slow.until)) {
        let started = attempts.partition_point(|resolved| resolved.attempt.start <= slow.until);
        // What ended before the cut is in the compacted job, with the node that it had then.
        let Some(attempt_index) = started.checked_sub(1) else { continue };
        let attempt = attempts[attempt_index].attempt;
        let interval_secs = (slow.until - slow.since) / f64::from(slow.reports.max(2) - 1);
        let stale_at = slow.until + MIN_STALE_SECS.max(STALE_AFTER_REPORTS * interval_secs);
        let is_ongoing = started == attempts.len()
            && !slow.has_recovered()
            && attempt.last_step_at().is_none_or(|at| at < stale_at);
        if fits_stages(slow, attempt) {
            found.push(Found { slow, attempt_index, is_ongoing });
        }
    }
    found
}

/// Whether the ranks were compared with those of their own pipeline stage, if that was needed.
fn fits_stages(slow: &SlowRanks, attempt: &Attempt<'_>) -> bool {
    let Some(stages) = slow.stages else { return true };
    let layouts = attempt.sources.iter().flat_map(|events| &events.source.digest.ranks.layouts);
    let earlier = layouts.filter(|layout| layout.at <= slow.until);
    earlier.max_by(|a, b| a.at.total_cmp(&b.at)).is_some_and(|layout| {
        let had_every_rank = layout.world_size.is_none_or(|size| size == slow.rank_count);
        layout.stages == stages && (stages == 1 || had_every_rank)
    })
}

fn describe(slow: &SlowRanks, attempt: &Attempt<'_>) -> Straggler {
    let SlowRanks { timer, ranks: (first, last), value, peer_value, reports, .. } = slow;
    let nodes = RankNodes::new(attempt);
    let placed = nodes.node_of(*first).filter(|node| nodes.node_of(*last) == Some(node));
    let ranks =
        if first == last { format!("Rank {first}") } else { format!("Ranks {first}-{last}") };
    let peers = match (slow.rank_count, slow.stages) {
        (2, _) => "the fastest rank",
        (_, Some(2..)) => "others of that pipeline stage",
        _ => "other ranks",
    };
    let finding = match slow.measure {
        Measure::Duration => format!(
            "{ranks} took {:.0} ms a step for {timer}, against {:.0} ms for {peers}",
            1e3 * value,
            1e3 * peer_value
        ),
        Measure::InverseScore => format!(
            "{ranks} scored {:.2} for {timer}, against {:.2} for {peers}",
            value.recip(),
            peer_value.recip()
        ),
        Measure::Warning => format!("{ranks} got the straggler detector's warning for {timer}"),
    };
    let evidence = if *reports > 1 {
        format!(
            "{finding}, in {reports} reports over {}.",
            format_duration(slow.until - slow.since)
        )
    } else {
        format!("{finding}.")
    };
    Straggler {
        source: if slow.is_from_detector {
            StragglerSource::Report
        } else {
            StragglerSource::Timers
        },
        rank: (first == last).then_some(*first),
        node: placed.or(slow.node.as_ref()).cloned(),
        gpu: None,
        evidence,
    }
}

//! Finds when a hang began, and which ranks never joined the collective that timed out.
//!
//! The rank that prints a time-out was waiting, so it is never named. Three things can show who it
//! waited for: the framework's own report, a rank's counter, and a rank's silence.
//! `docs/reference/stragglers.md` gives the conditions of each.

use std::collections::BTreeMap;

use super::attempt::{Attempt, Hang, SourcedEvent};
use super::rank_nodes::RankNodes;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::model::digest::{MAX_RANKS, RankSet, Waits};
use crate::model::event::Role;
use crate::model::snapshot::MissingRank;
use crate::util::text::format_duration;
use crate::util::time::Time;

/// Ranks enter a collective seconds apart, and time out as far apart. Silence proves something only
/// if the ranks lived this long after the first time-out. PyTorch waits a minute before it aborts.
const MIN_TIME_TO_PRINT_SECS: f64 = 30.0;
/// A log with fewer waiters may show only some of its ranks. Ray, for one, prints only the first and
/// the last of many similar lines.
const MIN_WAITERS_IN_LOG: usize = 3;
/// More missing ranks than this are counted, and not listed.
const MAX_LISTED_RANKS: usize = 64;

impl Hang {
    /// `failures` are the failure lines that ended the attempt, in order of time.
    pub fn find(attempt: &Attempt<'_>, failures: &[SourcedEvent<'_>]) -> Self {
        let mut by_source: BTreeMap<&String, Waits> = BTreeMap::new();
        for line in failures {
            if let Some(waits) = line.event.failure().and_then(|failure| failure.waits.as_ref()) {
                by_source.entry(&line.source_events.source.origin.id).or_default().add_all(waits);
            }
        }
        let mut all = Waits::default();
        by_source.values().for_each(|waits| all.add_all(waits));
        if let Some(collective) = mismatched_collective(&all) {
            let evidence = format!(
                "Ranks waited in different operations as collective {collective}, which points to \
                 the program and not to a rank."
            );
            return Self { evidence: Some(evidence), ..Self::default() };
        }

        let world_size = attempt.logged_world_size();
        let fewest_waiters = by_source.values().map(|waits| waits.waiters.len());
        let fewest_waiters = fewest_waiters.filter(|count| *count > 0).min().unwrap_or(0);
        let silent = secs_to_print(attempt, failures)
            .and_then(|secs| silent_members(&all, world_size, fewest_waiters, secs));
        let mut missing = RankSet::default();
        let mut sentences = Vec::new();
        for (ranks, why) in
            [reported(&all, world_size), lagging(&all), silent].into_iter().flatten()
        {
            let is_new = |rank: &u32| !all.waiters.contains(*rank) && !missing.contains(*rank);
            let new = RankSet::from_iter(ranks.iter().filter(is_new));
            if !new.is_empty() {
                sentences.push(format!("{} {why}.", name_ranks(&new)));
                missing.add_all(&new);
            }
        }
        if missing.is_empty() {
            return Self::default();
        }
        let nodes = RankNodes::new(attempt);
        let listed = missing.iter().filter(|_| missing.len() <= MAX_LISTED_RANKS);
        Self {
            missing_ranks: listed
                .map(|rank| MissingRank { rank, node: nodes.node_of(rank).cloned() })
                .collect(),
            evidence: Some(sentences.join(" ")),
            are_few_missing: missing.len() <= all.waiters.len(),
        }
    }

    /// Returns the rank to blame, if only one is missing.
    pub fn rank(&self) -> Option<u32> {
        let [only] = self.missing_ranks.as_slice() else { return None };
        Some(only.rank)
    }

    /// Returns the node to blame, if all missing ranks are on it.
    pub fn node(&self) -> Option<String> {
        let (first, others) = self.missing_ranks.split_first()?;
        let is_on_one_node = others.iter().all(|other| other.node == first.node);
        first.node.clone().filter(|_| is_on_one_node && self.are_few_missing)
    }
}

/// Returns when the hang that ended an attempt began, if a time-out says for how long it waited, and
/// nothing shows progress after that.
pub fn began_at(attempt: &Attempt<'_>) -> Option<Time> {
    /// Times this close are the same, apart from what keeps lines without a timestamp in order.
    const SAME_TIME_SECS: f64 = 1e-3;
    let failed_at = attempt.cause.as_ref()?.at;
    let events = || attempt.events.iter().map(|line| line.event);
    let others = events().filter(|event| event.failure().is_none()).map(|event| event.until);
    let progress_at = others.chain(attempt.last_step_at()).fold(attempt.start, f64::max);
    let timeouts = events().filter(|event| event.is_timeout() && event.at >= failed_at);
    let starts = timeouts.filter_map(|timeout| {
        let waited_secs = timeout.duration?;
        // A line with no timestamp is placed as early as it can be, and may have come much later.
        let is_placed = (timeout.at - waited_secs - progress_at).abs() < SAME_TIME_SECS;
        Some(if timeout.timed && !is_placed { timeout.at } else { attempt.end } - waited_secs)
    });
    starts.filter(|at| *at > progress_at - MAX_DISORDER_SECS).reduce(f64::min)
}

/// Some ranks, and the rest of a sentence that starts with their names.
type Finding = (RankSet, String);

/// Returns the number of a collective that the ranks of one group entered as different operations.
fn mismatched_collective(waits: &Waits) -> Option<u64> {
    if waits.has_other_numbering || waits.has_point_to_point {
        return None;
    }
    let numbers = || waits.operations.iter().map(|(number, _)| *number);
    numbers().zip(numbers().skip(1)).find(|(one, next)| one == next).map(|(number, _)| number)
}

/// Returns the ranks that the framework named, if their numbers within the group are global ranks.
fn reported(waits: &Waits, world_size: Option<u32>) -> Option<Finding> {
    let last = waits.reported_missing.iter().next_back()?;
    // Rank 0 is the first member of many groups, so it shows nothing of their numbering.
    let is_global = (!waits.has_other_numbering && waits.highest_member > Some(0))
        || world_size == Some(last + 1);
    let why = "had not joined when the others gave up, according to the framework's own check";
    is_global.then(|| (waits.reported_missing.clone(), why.to_owned()))
}

/// Returns the ranks whose own counters show that they never got as far as the collective.
fn lagging(waits: &Waits) -> Option<Finding> {
    let collective = waits.world_collective.filter(|_| !waits.has_point_to_point)?;
    let mut ranks = RankSet::default();
    waits.joined.range(..collective).for_each(|(_, lagging)| ranks.add_all(lagging));
    Some((ranks, format!("reported not having reached collective {collective}, which timed out")))
}

/// Returns the members of the collective's group that printed nothing about it.
///
/// A missing log, or a launcher's filter, hides at least as many ranks as one log shows. So the
/// silent ranks must be fewer than the `fewest_waiters` in any log.
fn silent_members(
    waits: &Waits,
    world_size: Option<u32>,
    fewest_waiters: usize,
    secs_to_print: f64,
) -> Option<Finding> {
    if waits.has_other_numbering || waits.has_point_to_point || waits.is_incomplete {
        return None;
    }
    let whole_job = world_size.filter(|_| waits.world_collective.is_some()).unwrap_or(0);
    let members = 0..whole_job.max(waits.highest_member?).min(MAX_RANKS);
    let heard_from = waits.heard_from();
    let silent = RankSet::from_iter(members.filter(|rank| !heard_from.contains(*rank)));
    let why = format!(
        "printed no time-out in the {} before the job was stopped, while {} other ranks did",
        format_duration(secs_to_print),
        waits.waiters.len()
    );
    (fewest_waiters >= MIN_WAITERS_IN_LOG && silent.len() < fewest_waiters).then_some((silent, why))
}

/// Returns how long the ranks lived after the first time-out, if that was long enough for each to
/// print its own, and no line of that time is lost.
fn secs_to_print(attempt: &Attempt<'_>, failures: &[SourcedEvent<'_>]) -> Option<f64> {
    let first = failures.iter().position(|line| line.event.is_timeout())?;
    let timeout = failures[first].event;
    let is_stop = |line: &&SourcedEvent<'_>| {
        line.event.failure().is_some_and(|failure| failure.role != Role::Echo)
    };
    let stopped_at =
        failures[first..].iter().find(is_stop).map_or(attempt.end, |line| line.event.at);
    // Another agent's copy of a log may end before the rest of its ranks have printed.
    let with_timeouts = failures.iter().filter(|line| line.event.is_timeout());
    let stopped_at = with_timeouts.map(|line| line.source_events.span.1).fold(stopped_at, f64::min);
    let mut gaps = attempt.sources.iter().flat_map(|events| &events.source.digest.gaps);
    let has_gap = gaps.any(|gap| gap.to >= timeout.at && gap.from <= stopped_at);
    let secs = stopped_at - timeout.at;
    (!has_gap && secs >= MIN_TIME_TO_PRINT_SECS).then_some(secs)
}

/// Returns `Rank 3`, `Ranks 1, 8-15`, or only their number if they are too many to list.
fn name_ranks(ranks: &RankSet) -> String {
    let ranks = Vec::from_iter(ranks.iter());
    if ranks.len() > MAX_LISTED_RANKS {
        return format!("{} ranks", ranks.len());
    }
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "Rank" } else { "Ranks" };
    format!("{noun} {}", Vec::from_iter(runs).join(", "))
}

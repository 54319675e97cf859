//! Chooses where a workload's history may be cut for compaction.

use crate::ledger::LedgerInput;
use crate::ledger::attempts::track::Stretch;
use crate::ledger::timeline::account::Account;
use crate::model::digest::newest_beyond;
use crate::util::time::Time;

/// A workload whose digests weigh less than this has too little history to compact.
pub const MIN_WEIGHT_TO_COMPACT: usize = 2048;
/// The memory limit of one workload, in the units of `Digest::weight`. Above it, history is
/// compacted even if its spans are unsent, or if no cut leaves the later figures as they were.
const MAX_WEIGHT: usize = 80 * 1024;

/// How much history stays whole, in the ledger's own units: see `places`.
const KEPT: usize = 768;
const ATTEMPT_WEIGHT: usize = 16;
/// The steps after a cut must show a pace, so this many stretches stay, or this many intervals.
const STRETCHES_KEPT: usize = 3;
const INTERVALS_KEPT: f64 = 64.0;
/// How many cuts to try for one that leaves the later history reading as it did.
const TRIES: usize = 4;
/// Tries lie this many places apart. It is a prime, so that in a loop they fall on different events.
const BETWEEN_TRIES: usize = 23;
/// A cut lies this many seconds before a report or a start.
pub const JUST_BEFORE: f64 = 1e-4;

/// Each source may keep some recent history, so a job with many ranks has a higher limit.
pub fn weight_limit(sources: usize) -> usize {
    MAX_WEIGHT + sources * MIN_WEIGHT_TO_COMPACT
}

/// The report or the start that a cut lies just before.
#[derive(Clone, Copy)]
pub struct Place {
    pub at: Time,
    /// The index of the account that the cut goes through.
    pub account: usize,
}

impl Place {
    pub fn cut(self) -> Time {
        self.at - JUST_BEFORE
    }
}

/// The places that leave the usual amount of history after them, oldest first.
pub fn old_places(accounts: &[Account<'_>]) -> Vec<Place> {
    let mut places = places(accounts);
    let old = places.len().saturating_sub(KEPT);
    places.truncate(if old >= KEPT { old } else { 0 });
    places
}

/// The cuts to try, best first. None is later than `limit`, and each frees enough to be worth it.
pub fn usual(old_places: &[Place], limit: Time) -> Vec<Place> {
    let allowed = &old_places[..old_places.partition_point(|place| place.at <= limit)];
    tries(allowed.get(KEPT / 2..).unwrap_or_default())
}

/// The cuts to try for a workload that is over its memory limit, or `None` if it is not. They aim
/// to bring it to half of the limit, whatever the ledger makes of its events.
pub fn forced(workload: &LedgerInput, accounts: &[Account<'_>], limit: Time) -> Option<Vec<Place>> {
    // Other nodes' digests may still hold what the base has taken over.
    let last_cut = workload.base.as_ref().map_or(f64::MIN, |base| base.cut());
    let events = || {
        let all = workload.sources.iter().flat_map(|source| source.digest.weighted_events());
        all.filter(|(at, _)| *at >= last_cut)
    };
    let max_weight = weight_limit(workload.sources.len());
    if events().map(|(_, weight)| weight).sum::<usize>() <= max_weight {
        return None;
    }
    let target = newest_beyond(events(), max_weight / 2)?.min(limit);
    let earliest = newest_beyond(events(), 3 * max_weight / 4)?;

    let mut places = places(accounts);
    places.retain(|place| place.at <= target && (place.at >= earliest || target < earliest));
    let mut cuts = tries(&places);
    // A log may have no report for very long, as when it only evaluates.
    let begun = accounts.partition_point(|account| account.chapters[0].attempt.start <= target);
    cuts.push(Place { at: target, account: begun.saturating_sub(1) });
    Some(cuts)
}

fn tries(places: &[Place]) -> Vec<Place> {
    let mut tries: Vec<Place> =
        places.iter().rev().step_by(BETWEEN_TRIES).take(TRIES).copied().collect();
    tries.dedup_by_key(|place| place.at);
    tries
}

/// Where a cut may be, in order. Each place is listed once for each unit of history that it stands
/// for: a change of pace is 1, a checkpoint or an evaluation is 3, and an attempt is 16.
fn places(accounts: &[Account<'_>]) -> Vec<Place> {
    let mut places = Vec::new();
    for (index, account) in accounts.iter().enumerate() {
        let mut add = |at: Time, weight: usize| {
            places.extend(std::iter::repeat_n(Place { at, account: index }, weight));
        };
        for chapter in &account.chapters {
            let attempt = chapter.attempt;
            add(attempt.start, ATTEMPT_WEIGHT);
            let stretches = chapter.track.as_ref().map_or(&[][..], |track| &track.stretches);
            let latest = latest_place(stretches);
            // A mark belongs to the report before it, so the cut must not part them.
            let place_of = |at: Time| {
                if stretches.is_empty() {
                    return at;
                }
                let report = latest.and_then(|latest| report_before(stretches, at.min(latest)));
                report.unwrap_or(attempt.start)
            };
            stretches.iter().for_each(|stretch| add(place_of(stretch.to.at), 1));
            // A checkpoint that is inferred from a pause has no line, so only its stretches count.
            let logged = chapter.pauses.iter().filter(|pause| pause.seen < f64::MAX);
            for at in logged.map(|pause| pause.seen.min(attempt.end)) {
                // A pause that delays one report has made two stretches, which are counted above.
                let around = stretches.get(stretches.partition_point(|part| part.to.at <= at));
                let has_stretches = around.is_some_and(|stretch| stretch.intervals == 1.0);
                add(place_of(at), if has_stretches { 1 } else { 3 });
            }
        }
    }
    places.sort_by(|a, b| a.at.total_cmp(&b.at));
    places
}

/// The last report that has enough steps after it to show a pace.
fn latest_place(stretches: &[Stretch]) -> Option<Time> {
    let mut intervals_wanted = INTERVALS_KEPT;
    let mut newest_first = stretches.iter().rev();
    for stretch in newest_first.by_ref().take(STRETCHES_KEPT) {
        if stretch.intervals > intervals_wanted {
            return Some(time_of_report(stretch, stretch.intervals - intervals_wanted));
        }
        intervals_wanted -= stretch.intervals;
    }
    newest_first.next().map(|stretch| stretch.to.at)
}

/// The last report that is no later than `at`, unless that is the attempt's first.
fn report_before(stretches: &[Stretch], at: Time) -> Option<Time> {
    let (ended, later) = stretches.split_at(stretches.partition_point(|part| part.to.at <= at));
    let inside = later.first().and_then(|stretch| {
        let passed = ((at - stretch.from.at) / stretch.length() * stretch.intervals).floor();
        (passed >= 1.0).then(|| time_of_report(stretch, passed))
    });
    inside.or(ended.last().map(|stretch| stretch.to.at))
}

fn time_of_report(stretch: &Stretch, intervals: f64) -> Time {
    stretch.from.at + stretch.length() * intervals / stretch.intervals
}

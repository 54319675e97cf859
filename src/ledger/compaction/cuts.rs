//! Proposes the times at which a workload's history may be cut for compaction.
//!
//! A cut lies just before a step line or an attempt's start, so that it never separates a
//! checkpoint or an evaluation from the step line before it. Enough recent history always stays
//! exact for the ledger to learn the job's step time and the cost of its pauses.

use crate::ledger::LedgerInput;
use crate::ledger::attempts::track::Stretch;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::newest_to_drop;
use crate::util::time::Time;

/// A workload whose digests weigh less than this has too little history to compact.
pub const MIN_WEIGHT_TO_COMPACT: usize = 2048;
/// The memory limit of one workload, in the units of `Digest::weight`. Above it, history is
/// compacted even if its spans are unsent, or if every cut changes the later figures.
const MAX_WEIGHT: usize = 80 * 1024;

/// How many units of recent history stay exact. More would cost memory and time in every run of the
/// ledger. A stretch of steps at one pace is one unit, and the constants below give the others.
const KEPT_UNITS: usize = 768;
const ATTEMPT_UNITS: usize = 16;
/// For a checkpoint or an evaluation, including the two stretches that it usually creates.
const PAUSE_UNITS: usize = 3;

/// An attempt's steps after a cut must show its pace. So this many of its stretches stay, or this
/// many intervals between step lines, whichever is reached first.
const KEPT_STRETCHES: usize = 3;
const KEPT_INTERVALS: f64 = 64.0;

/// How many cuts are tried. Each try costs one more run of the ledger.
const MAX_CANDIDATES: usize = 4;
/// Candidates lie this many units apart. It is a prime, so that in a job that repeats one pattern
/// they fall on different kinds of event.
const CANDIDATE_SPACING_UNITS: usize = 23;
/// How far a cut lies before its step line or start, so that rounding cannot put that line before
/// it.
pub const CUT_MARGIN_SECS: f64 = 1e-4;

/// Returns a workload's memory limit. Each source may keep some recent history, so a job with many
/// ranks has a higher limit.
pub fn weight_limit(sources: usize) -> usize {
    MAX_WEIGHT + sources * MIN_WEIGHT_TO_COMPACT
}

/// A step line or an attempt's start, just before which a cut may lie.
#[derive(Clone, Copy)]
pub struct CutPoint {
    pub at: Time,
    /// The index, among the workload's accounts, of the job that the cut goes through.
    pub job_index: usize,
}

impl CutPoint {
    pub fn cut(self) -> Time {
        self.at - CUT_MARGIN_SECS
    }
}

/// Returns the points that leave `KEPT_UNITS` after them, oldest first. It returns none until there
/// are as many units again to compact, so that compaction is rare.
pub fn old_points(accounts: &[Account<'_>]) -> Vec<CutPoint> {
    let mut points = all_points(accounts);
    let old = points.len().saturating_sub(KEPT_UNITS);
    points.truncate(if old >= KEPT_UNITS { old } else { 0 });
    points
}

/// Returns the cuts to try, best first. None is later than `limit`, and each compacts at least half
/// of `KEPT_UNITS`.
pub fn candidates(old_points: &[CutPoint], limit: Time) -> Vec<CutPoint> {
    let allowed = &old_points[..old_points.partition_point(|point| point.at <= limit)];
    spaced_from_newest(allowed.get(KEPT_UNITS / 2..).unwrap_or_default())
}

/// Returns the cuts to try for a workload that is over its memory limit, or `None` if it is not.
///
/// They aim to bring the workload down to between a half and three quarters of the limit, whatever
/// the ledger makes of its events. None is later than `limit`.
pub fn forced_candidates(
    workload: &LedgerInput,
    accounts: &[Account<'_>],
    limit: Time,
) -> Option<Vec<CutPoint>> {
    // Other nodes' digests may still hold events that have been compacted already.
    let previous_cut = workload.compacted.as_ref().map_or(f64::MIN, |history| history.cut());
    let events = || {
        let all = workload.sources.iter().flat_map(|source| source.digest.weighted_events());
        all.filter(|(at, _)| *at >= previous_cut)
    };
    let max_weight = weight_limit(workload.sources.len());
    if events().map(|(_, weight)| weight).sum::<usize>() <= max_weight {
        return None;
    }
    let latest = newest_to_drop(events(), max_weight / 2)?.min(limit);
    let earliest = newest_to_drop(events(), 3 * max_weight / 4)?;

    let mut points = all_points(accounts);
    points.retain(|point| point.at <= latest && (point.at >= earliest || latest < earliest));
    let mut candidates = spaced_from_newest(&points);
    // As a last resort, cut anywhere. A job that only evaluates may have no step line for very
    // long.
    let started = accounts.partition_point(|account| account.attempts[0].attempt.start <= latest);
    candidates.push(CutPoint { at: latest, job_index: started.saturating_sub(1) });
    Some(candidates)
}

fn spaced_from_newest(points: &[CutPoint]) -> Vec<CutPoint> {
    let spaced = points.iter().rev().step_by(CANDIDATE_SPACING_UNITS);
    let mut candidates: Vec<CutPoint> = spaced.take(MAX_CANDIDATES).copied().collect();
    candidates.dedup_by_key(|point| point.at);
    candidates
}

/// Returns every possible point in order. Each is repeated once for every unit of history that it
/// stands for, so that an index into the list measures history. A stretch of steps is one unit, and
/// `for_each_point` weighs attempts and pauses.
fn all_points(accounts: &[Account<'_>]) -> Vec<CutPoint> {
    let mut points = Vec::new();
    for (job_index, account) in accounts.iter().enumerate() {
        for attempt in &account.attempts {
            for_each_point(attempt, |at, units| {
                points.extend(std::iter::repeat_n(CutPoint { at, job_index }, units));
            });
        }
    }
    points.sort_by(|a, b| a.at.total_cmp(&b.at));
    points
}

/// Calls `add` with the time and the units of each point in one attempt.
fn for_each_point(resolved: &ResolvedAttempt<'_>, mut add: impl FnMut(Time, usize)) {
    let attempt = resolved.attempt;
    add(attempt.start, ATTEMPT_UNITS);
    let stretches = resolved.track.as_ref().map_or(&[][..], |track| &track.stretches);
    let latest = latest_allowed_step_line(stretches);
    let point_before = |at: Time| {
        if stretches.is_empty() {
            return at;
        }
        let step_line = latest.and_then(|latest| step_line_before(stretches, at.min(latest)));
        step_line.unwrap_or(attempt.start)
    };
    for stretch in stretches {
        add(point_before(stretch.to.at), 1);
    }
    // A checkpoint that is inferred from a pause has no line, so only its stretches count.
    let logged_pauses = resolved.pauses.iter().filter(|pause| pause.first_line_at < f64::MAX);
    for at in logged_pauses.map(|pause| pause.first_line_at.min(attempt.end)) {
        // A pause that delays one step line has created two stretches, which are counted above.
        let around = stretches.get(stretches.partition_point(|stretch| stretch.to.at <= at));
        let has_own_stretch = around.is_some_and(|stretch| stretch.intervals == 1.0);
        add(point_before(at), if has_own_stretch { 1 } else { PAUSE_UNITS });
    }
}

/// Returns the last step line that has enough steps after it to show the attempt's pace.
fn latest_allowed_step_line(stretches: &[Stretch]) -> Option<Time> {
    let mut intervals_wanted = KEPT_INTERVALS;
    let mut newest_first = stretches.iter().rev();
    for stretch in newest_first.by_ref().take(KEPT_STRETCHES) {
        if stretch.intervals > intervals_wanted {
            return Some(time_after_intervals(stretch, stretch.intervals - intervals_wanted));
        }
        intervals_wanted -= stretch.intervals;
    }
    newest_first.next().map(|stretch| stretch.to.at)
}

/// Returns the last step line that is no later than `at`, unless that is the attempt's first.
fn step_line_before(stretches: &[Stretch], at: Time) -> Option<Time> {
    let (ended, later) =
        stretches.split_at(stretches.partition_point(|stretch| stretch.to.at <= at));
    let inside = later.first().and_then(|stretch| {
        let intervals = ((at - stretch.from.at) / stretch.duration() * stretch.intervals).floor();
        (intervals >= 1.0).then(|| time_after_intervals(stretch, intervals))
    });
    inside.or(ended.last().map(|stretch| stretch.to.at))
}

fn time_after_intervals(stretch: &Stretch, intervals: f64) -> Time {
    stretch.from.at + stretch.duration() * intervals / stretch.intervals
}

//! Compaction: replaces a workload's history before a cut by totals, so that memory stays bounded.
//!
//! `compact` is pure. It returns a new `CompactedHistory`, and the agent then stores that and drops
//! the events before the cut from its digests. For each cut that `cuts` proposes:
//!
//! 1. `state_at_cut` records what the ledger will need of the time before the cut, such as the last
//!    checkpoint.
//! 2. `balance` runs the ledger again on the trimmed digests. It stores the difference between the
//!    whole job's sums and the trimmed job's, and checks that the rest of the job reads as before.
//!
//! The first cut that passes the check is used. If none does, a workload that is over its memory
//! limit is cut anyway, and its job gets a caveat.

pub mod cuts;

use std::sync::Arc;

use super::checkpoints::restore::{RestoreBasis, Restored};
use super::summary::advice::checkpoint_cadence::recent_checkpoints;
use super::summary::advice::evaluation::recent_evaluations;
use super::summary::{efficiency, summarize, sums};
use super::timeline::account::Account;
use super::totals::compacted::{CompactedHistory, CompactedJob};
use super::totals::sums::Sums;
use super::{LedgerInput, View, with_accounts};
use crate::model::snapshot::coarse_timeline::CoarseTimeline;
use crate::model::snapshot::{AccountedJob, Category, Caveat, Job, Times};
use crate::util::time::Time;
use cuts::CUT_MARGIN_SECS;

/// How many compacted entries each of a job's lists keeps, and how many slices its timeline keeps.
/// Both trade the size of the stored record against the detail of old history.
const MAX_LISTED: usize = 128;
const MAX_SLICES: usize = 128;
/// The same limits for all finished jobs of a workload together. Each job keeps its totals and at
/// least one slice.
const MAX_FINISHED_LISTED: usize = 32 * 1024;
const MAX_FINISHED_SLICES: usize = 1024;

/// The result of a successful compaction.
pub struct Compaction {
    pub history: CompactedHistory,
    /// The workload was over its memory limit, so history that was still needed has been compacted.
    pub drops_needed_history: bool,
}

/// Why a workload was not compacted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoCut {
    /// There is no point in trying again until the workload's logs have grown.
    TooLittleHistory,
    /// The workload has old history, but it is still needed or no cut passed the check.
    HeldBack,
}

/// Compacts a workload's old history, together with what was compacted before.
///
/// The cut is never after `read_until`. `needed_from` returns the time from which a job's exact
/// timeline is still needed, as for unsent spans. The cut is not after that either, unless the
/// workload is over its memory limit.
pub fn compact(
    workload: &LedgerInput,
    view: View,
    read_until: Time,
    needed_from: &dyn Fn(&AccountedJob) -> Option<Time>,
) -> Result<Compaction, NoCut> {
    with_accounts(workload, view, |accounts, epoch_numbering| {
        let forced = cuts::forced_candidates(workload, accounts, read_until);
        let is_forced = forced.is_some();
        let old_points = if is_forced { Vec::new() } else { cuts::old_points(accounts) };
        if accounts.is_empty() || (old_points.is_empty() && !is_forced) {
            return Err(NoCut::TooLittleHistory);
        }
        let jobs: Vec<AccountedJob> = accounts.iter().map(summarize).collect();
        let needed_at = jobs.iter().filter_map(needed_from).fold(f64::MAX, f64::min);
        let candidates =
            forced.unwrap_or_else(|| cuts::candidates(&old_points, read_until.min(needed_at)));
        let previous_cut = workload.compacted.as_ref().map_or(f64::MIN, |history| history.cut());
        let earliest_event = previous_cut.max(accounts[0].attempts[0].attempt.start);

        let mut chosen = None;
        for point in candidates.into_iter().filter(|point| point.cut() > earliest_event) {
            let index = point.job_index;
            let mut history = state_at_cut(&accounts[index], &jobs[index], point.cut());
            history.epochs = epoch_numbering.at_cut(point.cut());
            // The finished jobs may be many, so they are added only once a cut has been chosen.
            match balance(history, workload, view, &accounts[index..], &jobs[index]) {
                Some(Balanced { history, is_exact: true }) => {
                    chosen = Some((history, point));
                    break;
                }
                Some(Balanced { mut history, .. }) if is_forced && chosen.is_none() => {
                    history.add_caveat(Caveat::InexactCompaction);
                    chosen = Some((history, point));
                }
                _ => {}
            }
        }
        let (mut history, point) = chosen.ok_or(NoCut::HeldBack)?;
        let finished_earlier =
            workload.compacted.iter().flat_map(|previous| previous.finished_jobs());
        let finished = finished_earlier.chain(jobs.into_iter().take(point.job_index)).collect();
        add_finished_jobs(&mut history, finished);
        history.forgotten_until =
            workload.compacted.as_ref().and_then(|previous| previous.forgotten_until);
        history.job_at_cut.limit_names();
        Ok(Compaction { history, drops_needed_history: point.at > needed_at })
    })
}

/// Returns the parts of a compacted history that do not depend on what is left after the cut.
fn state_at_cut(account: &Account<'_>, job: &AccountedJob, cut: Time) -> CompactedHistory {
    let previous = account.compacted.cloned().unwrap_or_default();
    let attempts = &account.attempts;
    // A cut just before an attempt's start belongs to that attempt.
    let started = attempts.partition_point(|resolved| resolved.attempt.start <= just_after(cut));
    let index = started.max(1) - 1;

    let before_cut = || account.timeline.iter().take_while(|segment| segment.start < cut);
    let mut step_time = previous.step_time;
    for segment in before_cut().filter(|segment| segment.category == Category::Productive) {
        let (from_step, to_step) = segment.steps;
        step_time.add(segment.length(), to_step - from_step);
    }
    let earlier_start = if index == 0 { previous.attempt_start } else { None };
    let first_segment = before_cut().find(|segment| segment.attempt == index);
    let earlier_tracks = attempts[..index].iter().filter_map(|attempt| attempt.track.as_ref());
    let last_numbered = earlier_tracks.rev().find(|track| track.numbered);
    let checkpoint = checkpoint_at_cut(account, index, cut);
    let whole_sums = sums::add_up(account);

    let job_at_cut = CompactedJob {
        cut,
        start: account.start(),
        starts_mid_source: account.starts_mid_source(),
        attempt_start: earlier_start.or(first_segment.map(|segment| segment.start)),
        sums: Sums::default(),
        productive_secs: productive_secs_at_cut(account, &whole_sums, index, cut),
        step_time,
        work: efficiency::work::at_cut(account, index, cut),
        checkpoint: (checkpoint.step, checkpoint.step_number),
        divergence: attempts[index].divergence,
        last_step: last_numbered.map(|track| track.last().step as u64).or(previous.last_step),
        gpu_count: account.gpu_counts[index].clone(),
        pace_history: Some(efficiency::slowdown::history::at_cut(account, &whole_sums, cut)),
        recent_checkpoints: recent_checkpoints(account, cut),
        recent_evaluations: recent_evaluations(account, cut),
        timeline: job.coarse_timeline.merged_slices(job, &job.timeline, cut, MAX_SLICES),
        job: Job::default(),
    };
    let sources = attempts[index].attempt.sources.iter();
    let live_sources = sources.map(|events| events.source.origin.id.clone()).collect();
    CompactedHistory { job_at_cut, live_sources, ..CompactedHistory::default() }
}

/// Returns a time just after the step line or the start that a cut lies before.
fn just_after(cut: Time) -> Time {
    cut + 2.0 * CUT_MARGIN_SECS
}

/// Returns the checkpoint that the job would go back to if it died at the cut.
fn checkpoint_at_cut(account: &Account<'_>, attempt_index: usize, cut: Time) -> Restored {
    let attempt = &account.attempts[attempt_index];
    let written = attempt.pauses.iter().rfind(|pause| {
        pause.is_complete
            && pause.step.is_some()
            && !attempt.is_after_divergence(pause)
            && pause.done_at.unwrap_or(pause.first_line_at) < cut
    });
    // An attempt whose beginning is compacted seems to have restored the step at the previous cut.
    let is_beginning_compacted = attempt_index == 0 && account.compacted.is_some();
    let restored = (attempt.restored.clone())
        .filter(|restored| !is_beginning_compacted || restored.basis == RestoreBasis::Logged)
        .filter(|restored| {
            attempt.divergence.is_none_or(|divergence| restored.step <= divergence.healthy_step)
        });
    (written.map(|pause| Restored::from_checkpoint(pause, RestoreBasis::Assumed)))
        .or(restored)
        .or(account.attempts[..attempt_index].last().map(|previous| previous.resume_point.clone()))
        .or(account.compacted.map(CompactedJob::last_checkpoint))
        .unwrap_or_else(|| Restored::from_scratch(RestoreBasis::Assumed))
}

/// Returns the job's productive time as it was at the cut. That includes work which a failure after
/// the cut has since discarded, and diverged steps, which each run of the ledger discards anew.
fn productive_secs_at_cut(
    account: &Account<'_>,
    whole_sums: &Sums,
    attempt_index: usize,
    cut: Time,
) -> f64 {
    let after_cut = Times::between(&account.timeline, cut, f64::MAX);
    let later_attempts = account.attempts[attempt_index..].iter();
    let later_rollbacks = later_attempts.filter_map(|attempt| attempt.rollback.as_ref());
    let seconds = whole_sums.times[Category::Productive]
        + later_rollbacks.map(|rollback| rollback.lost_secs()).sum::<f64>()
        + account.diverged_secs
        - after_cut[Category::Productive]
        - after_cut[Category::LostWork];
    seconds.max(0.0)
}

struct Balanced {
    history: CompactedHistory,
    /// The trimmed digests give the same jobs and attempts after the cut as the whole ones.
    is_exact: bool,
}

/// Adds to `history` whatever the trimmed digests lack. `whole_accounts` starts with the job that
/// the cut goes through, and `whole_job` is that job's summary.
fn balance(
    mut history: CompactedHistory,
    workload: &LedgerInput,
    view: View,
    whole_accounts: &[Account<'_>],
    whole_job: &Job,
) -> Option<Balanced> {
    let cut = history.cut();
    let trimmed = LedgerInput { compacted: Some(Arc::new(history.clone())), ..workload.clone() };
    let (trimmed_sums, trimmed_job, has_same_outline) =
        with_accounts(&trimmed, view, |accounts, _| {
            let outline = |account: &Account<'_>| outline_after(account, cut);
            let has_same_outline =
                accounts.iter().map(outline).eq(whole_accounts.iter().map(outline));
            let first = accounts.first()?;
            Some((sums::add_up(first), summarize(first).job, has_same_outline))
        })?;

    let mut job = whole_job.clone();
    // An inferred restore has no time, so restores are split at the cut by their number.
    job.restores.truncate(job.restores.len().saturating_sub(trimmed_job.restores.len()));
    job.metrics.retain(|name, _| !trimmed_job.metrics.contains_key(name));
    // These caveats are rebuilt from the sums, which keep growing.
    job.caveats.retain(|caveat| {
        !matches!(caveat, Caveat::LogGap { .. } | Caveat::DataWaitPartial)
            && !trimmed_job.has_caveat(caveat)
    });
    history.job_at_cut.job = for_storage(job, cut, MAX_LISTED);
    history.job_at_cut.sums = sums::add_up(&whole_accounts[0]).minus(&trimmed_sums);

    let is_exact = has_same_outline && trimmed_job.goodput.is_some() == whole_job.goodput.is_some();
    Some(Balanced { history, is_exact })
}

/// Returns what a cut must not change: the job's status, and for each attempt after the cut whether
/// it died and which step it reached.
fn outline_after(account: &Account<'_>, cut: Time) -> impl PartialEq + use<> {
    let attempts = account.attempts.iter().filter(|resolved| resolved.attempt.end > cut);
    let ends = attempts.map(|attempt| {
        let track = attempt.track.as_ref().filter(|track| track.numbered);
        (attempt.rollback.is_some(), track.map(|track| track.last().step))
    });
    (account.status, ends.collect::<Vec<_>>())
}

/// Stores the jobs that ended before the cut. They share the limits on slices and list entries.
fn add_finished_jobs(history: &mut CompactedHistory, jobs: Vec<AccountedJob>) {
    let slices_per_job = (MAX_FINISHED_SLICES / jobs.len().max(1)).clamp(1, MAX_SLICES);
    for job in jobs.iter().filter(|job| job.times.0.is_some()) {
        let whole = &job.coarse_timeline;
        let merged = CoarseTimeline {
            start: whole.start,
            compacted: whole.merged_slices(job, &job.timeline, f64::MAX, slices_per_job),
            price_periods: whole.price_periods.clone(),
            prices: whole.prices.clone(),
            allocations: Vec::new(),
        };
        history.finished_timelines.insert(job.id.clone(), Arc::new(merged));
    }

    let total_entries = |max_listed: usize| -> usize {
        let lengths = jobs
            .iter()
            .flat_map(|job| [job.checkpoints.len(), job.interruptions.len(), job.restores.len()]);
        lengths.map(|length| length.min(max_listed)).sum()
    };
    let mut max_listed = MAX_LISTED;
    while total_entries(max_listed) > MAX_FINISHED_LISTED {
        max_listed /= 2;
    }
    history.finished = jobs
        .into_iter()
        .map(|accounted| for_storage(accounted.job, f64::MAX, max_listed))
        .collect();
}

/// Returns a job without its alerts and detail, and with only the newest entries before `cut` in
/// each of its lists.
fn for_storage(mut job: Job, cut: Time, max_listed: usize) -> Job {
    job.checkpoints.retain(|checkpoint| checkpoint.timestamp.is_some_and(|at| at.0 < cut));
    // An attempt may die at the very time when the next one, which the cut lies before, starts.
    job.interruptions
        .retain(|interruption| interruption.t_interrupt.is_some_and(|at| at.0 < just_after(cut)));
    keep_newest(&mut job.checkpoints, max_listed);
    keep_newest(&mut job.interruptions, max_listed);
    keep_newest(&mut job.restores, max_listed);
    keep_newest(&mut job.scheduler_ids, MAX_LISTED);
    Job { alerts: Vec::new(), alert_details: Vec::new(), detail: None, ..job }
}

fn keep_newest<T>(list: &mut Vec<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
    list.shrink_to_fit();
}

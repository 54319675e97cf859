//! Compaction: folds all of a workload's history before a cut into a base.

pub mod cuts;

use std::sync::Arc;

use super::checkpoints::restore::{Proof, Restored};
use super::summary::sums::sums_of;
use super::summary::{self, advice};
use super::timeline::account::Account;
use super::totals::compacted::{CompactedHistory, CompactedJob};
use super::totals::sums::Sums;
use super::{LedgerInput, View, with_accounts};
use crate::model::snapshot::coarse_timeline::CoarseTimeline;
use crate::model::snapshot::{AccountedJob, Category, Caveat, Job, Times, Timestamp};
use crate::util::time::Time;
use cuts::JUST_BEFORE;

/// How many entries from before the cut each of a job's lists keeps.
const MAX_LISTED: usize = 128;
const MAX_SLICES: usize = 128;
/// For all finished jobs of a workload together. Each job keeps its totals, and at least one slice.
const MAX_FINISHED_LISTED: usize = 32 * 1024;
const MAX_FINISHED_SLICES: usize = 1024;

/// A later base for a workload.
pub struct Compaction {
    pub base: CompactedHistory,
    /// The workload was over its memory limit, so history that was still needed went into the base.
    pub drops_needed_history: bool,
}

/// Why a workload's base stays where it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoCut {
    /// Nothing will change that until its logs grow.
    TooLittleHistory,
    /// It has old history, but no cut is possible now.
    HeldBack,
}

/// No cut is made after `read_until`. None is made after what `needed_from` gives for a job either,
/// unless the workload is over its memory limit.
pub fn settle(
    workload: &LedgerInput,
    view: View,
    read_until: Time,
    needed_from: &dyn Fn(&AccountedJob) -> Option<Time>,
) -> Result<Compaction, NoCut> {
    with_accounts(workload, view, |accounts, numbering| {
        let forced = cuts::forced(workload, accounts, read_until);
        let is_forced = forced.is_some();
        let old_places = if is_forced { Vec::new() } else { cuts::old_places(accounts) };
        if accounts.is_empty() || (old_places.is_empty() && !is_forced) {
            return Err(NoCut::TooLittleHistory);
        }
        let jobs: Vec<AccountedJob> =
            accounts.iter().map(|each| summary::of(workload, each)).collect();
        let needed = jobs.iter().filter_map(needed_from).fold(f64::MAX, f64::min);
        let places = forced.unwrap_or_else(|| cuts::usual(&old_places, read_until.min(needed)));
        let history_starts = workload.base.as_ref().map_or(f64::MIN, |base| base.cut());
        let history_starts = history_starts.max(accounts[0].chapters[0].attempt.start);

        let mut chosen = None;
        for place in places.into_iter().filter(|place| place.cut() > history_starts) {
            let (cut, index) = (place.cut(), place.account);
            let mut base = fold(&accounts[index], &jobs[index], cut);
            base.epochs = numbering.at(cut);
            // The ledger of the trimmed digests does not need the finished jobs, which may be many.
            match balance(base, workload, view, &accounts[index..], &jobs[index..]) {
                Some((base, true)) => {
                    chosen = Some((base, place));
                    break;
                }
                Some((mut base, false)) if is_forced && chosen.is_none() => {
                    base.add_caveat(Caveat::InexactCompaction);
                    chosen = Some((base, place));
                }
                _ => {}
            }
        }
        let (mut base, place) = chosen.ok_or(NoCut::HeldBack)?;
        let earlier = workload.base.iter().flat_map(|old| old.finished_jobs());
        keep_finished(&mut base, earlier.chain(jobs.into_iter().take(place.account)).collect());
        base.past.limit_names();
        Ok(Compaction { base, drops_needed_history: place.at > needed })
    })
}

fn keep_finished(base: &mut CompactedHistory, jobs: Vec<AccountedJob>) {
    let slices_each = (MAX_FINISHED_SLICES / jobs.len().max(1)).clamp(1, MAX_SLICES);
    let coarse_timeline = |job: &AccountedJob| {
        let whole = &job.coarse_timeline;
        let compacted = whole.merged_slices(job, &job.timeline, f64::MAX, slices_each);
        let merged = CoarseTimeline {
            start: whole.start,
            compacted,
            prices: whole.prices.clone(),
            allocations: Vec::new(),
        };
        (job.id.clone(), Arc::new(merged))
    };
    base.courses = jobs.iter().filter(|job| job.times.0.is_some()).map(coarse_timeline).collect();

    let listed_in_all = |listed_each: usize| -> usize {
        let lengths = jobs
            .iter()
            .flat_map(|job| [job.checkpoints.len(), job.interruptions.len(), job.restores.len()]);
        lengths.map(|length| length.min(listed_each)).sum()
    };
    let mut listed_each = MAX_LISTED;
    while listed_in_all(listed_each) > MAX_FINISHED_LISTED {
        listed_each /= 2;
    }
    base.finished = jobs.into_iter().map(|job| abridged(job.job, f64::MAX, listed_each)).collect();
}

/// All of a base that does not depend on what is left after the cut.
fn fold(account: &Account<'_>, job: &AccountedJob, cut: Time) -> CompactedHistory {
    let (chapters, old) = (&account.chapters, account.past.cloned().unwrap_or_default());
    let index =
        chapters.partition_point(|each| each.attempt.start <= cut + 2.0 * JUST_BEFORE).max(1) - 1;
    let chapter = &chapters[index];
    let saved = chapter
        .pauses
        .iter()
        .rfind(|save| save.complete && save.step.is_some() && save.done.unwrap_or(save.seen) < cut);
    let is_trusted =
        |own: &Restored| index > 0 || account.past.is_none() || own.proof == Proof::Logged;
    let checkpoint = (saved.map(|save| Restored::at_save(save, Proof::Assumed)))
        .or(chapter.restored.clone().filter(is_trusted))
        .or(index.checked_sub(1).map(|before| chapters[before].safe.clone()))
        .or(account.past.map(CompactedJob::last_checkpoint))
        .unwrap_or_else(|| Restored::scratch(Proof::Assumed));

    // Work that a death after the cut has thrown away still stood at the cut.
    let later = Times::between(&account.timeline, cut, f64::MAX);
    let lost_later = chapters[index..].iter().filter_map(|each| each.rollback.as_ref());
    let work = sums_of(account).times[Category::Productive]
        + lost_later.map(|rollback| rollback.lost()).sum::<f64>()
        - later[Category::Productive]
        - later[Category::LostWork];
    let before = || account.timeline.iter().take_while(|part| part.start < cut);
    let mut pace = old.pace;
    for part in before().filter(|part| part.category == Category::Productive) {
        pace.add(part.length(), part.steps.1 - part.steps.0);
    }
    let attempt_start = before().find(|part| part.attempt == index).map(|part| part.start);
    let reported = chapters[..index]
        .iter()
        .rev()
        .find_map(|each| each.track.as_ref().filter(|track| track.numbered));
    let past = CompactedJob {
        cut,
        start: account.past.map_or(chapters[0].start, |past| past.start),
        is_inner: account.is_inner(),
        attempt_start: old.attempt_start.filter(|_| index == 0).or(attempt_start),
        sums: Sums::default(),
        work: work.max(0.0),
        pace,
        checkpoint: (checkpoint.step, checkpoint.label),
        last_step: reported.map(|track| track.last().step as u64).or(old.last_step),
        size: account.sizes[index].clone(),
        saves: advice::recent_saves(account, cut),
        timeline: job.coarse_timeline.merged_slices(job, &job.timeline, cut, MAX_SLICES),
        job: Job::default(),
    };
    let alive = chapter.attempt.sources.iter().map(|each| each.source.origin.id.clone()).collect();
    CompactedHistory { past, alive, ..CompactedHistory::default() }
}

/// Gives the base the sums that the trimmed digests lack, and says whether they tell the story
/// after the cut as the whole ones do.
fn balance(
    mut base: CompactedHistory,
    workload: &LedgerInput,
    view: View,
    whole: &[Account<'_>],
    jobs: &[AccountedJob],
) -> Option<(CompactedHistory, bool)> {
    let trimmed = LedgerInput { base: Some(Arc::new(base.clone())), ..workload.clone() };
    let (sums, rest, is_alike) = with_accounts(&trimmed, view, |accounts, _| {
        let story = |account: &Account<'_>| {
            let own = account.chapters.iter().filter(|each| each.attempt.end > base.cut());
            let ends = own.map(|each| {
                let track = each.track.as_ref().filter(|track| track.numbered);
                (each.rollback.is_some(), track.map(|track| track.last().step))
            });
            (account.status, ends.collect::<Vec<_>>())
        };
        let (first, is_alike) =
            (accounts.first()?, accounts.iter().map(story).eq(whole.iter().map(story)));
        Some((sums_of(first), summary::of(&trimmed, first), is_alike))
    })?;
    let past = &mut base.past;
    past.sums = sums_of(&whole[0]).minus(&sums);
    past.job = jobs[0].job.clone();
    // An inferred restore has no time to go by.
    past.job.restores.truncate(past.job.restores.len().saturating_sub(rest.restores.len()));
    past.job = abridged(std::mem::take(&mut past.job), past.cut, MAX_LISTED);
    past.job.metrics.retain(|name, _| !rest.metrics.contains_key(name));
    // The caveat about gaps is rebuilt from the sums, since its numbers keep growing.
    past.job
        .caveats
        .retain(|caveat| !matches!(caveat, Caveat::LogGap { .. }) && !rest.has_caveat(caveat));
    let is_as_timed = rest.goodput.is_some() == jobs[0].goodput.is_some();
    Some((base, is_alike && is_as_timed))
}

/// With only the newest entries of its lists that came before `cut`.
fn abridged(mut job: Job, cut: Time, most_listed: usize) -> Job {
    let is_before = |at: Option<Timestamp>| at.is_some_and(|at| at.0 < cut);
    job.checkpoints.retain(|each| is_before(each.timestamp));
    job.interruptions
        .retain(|each| each.t_interrupt.is_some_and(|at| at.0 < cut + 2.0 * JUST_BEFORE));
    keep_newest(&mut job.checkpoints, most_listed);
    keep_newest(&mut job.interruptions, most_listed);
    keep_newest(&mut job.restores, most_listed);
    keep_newest(&mut job.scheduler_ids, MAX_LISTED);
    Job { alerts: Vec::new(), alert_details: Vec::new(), detail: None, ..job }
}

fn keep_newest<T>(list: &mut Vec<T>, most: usize) {
    list.drain(..list.len().saturating_sub(most));
    list.shrink_to_fit();
}

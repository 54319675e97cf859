//! Adds up what the kept and the lost steps of a job's attempts did.

use std::ops::Range;

use super::amounts::{AttemptHistories, Figure};
use super::pieces::length;
use super::step_clock::step_at;
use crate::ledger::summary::clock::JobClock;
use crate::ledger::timeline::MIN_STARTUP_SECS;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::rollback;
use crate::ledger::totals::work::{Quantity, Work, WorkSums};
use crate::model::digest::ReadingKind;
use crate::model::snapshot::Category;
use crate::util::time::Time;

/// Returns the work in the account's digests, and what its rollbacks did to the compacted work.
pub fn add_up(account: &Account<'_>) -> WorkSums {
    let mut sums = WorkSums::default();
    per_attempt(account).for_each(|attempt| sums.add_scaled(&attempt, 1.0));
    if let Some(work) = account.compacted.and_then(|compacted| compacted.work) {
        let share = share_lost_before_cut(account);
        sums.kept.add_scaled(&work, -share);
        sums.lost.add_scaled(&work, share);
    }
    sums
}

/// Returns the work of each of the account's attempts, without compacted work.
pub fn per_attempt(account: &Account<'_>) -> impl Iterator<Item = WorkSums> {
    let has_durations = JobClock::for_account(account).has_durations;
    last_kept_steps(account).into_iter().enumerate().map(move |(index, kept_step)| {
        let steps = attempt_steps(account, index);
        let parts = [steps.start..kept_step, kept_step..steps.end];
        let [kept, lost] = in_attempt(account, index, parts, has_durations);
        WorkSums { kept, lost }
    })
}

/// Returns the work that the job had kept when it reached `cut`, in the attempt with this index.
/// `None` if some of it is unknown, because an earlier version compacted it.
pub fn at_cut(account: &Account<'_>, attempt_index: usize, cut: Time) -> Option<Work> {
    let has_durations = JobClock::for_account(account).has_durations;
    let mut total = Work::default();
    if let Some(compacted) = account.compacted {
        total.add_scaled(&compacted.work?, 1.0 - share_lost_before_cut(account));
    }
    let mut last_steps = last_kept_steps(account);
    last_steps[attempt_index] = step_at(&account.attempts[attempt_index].timeline.segments, cut);
    for (index, last_step) in last_steps.into_iter().enumerate().take(attempt_index + 1) {
        let steps = attempt_steps(account, index).start..last_step;
        let [work] = in_attempt(account, index, [steps], has_durations);
        total.add_scaled(&work, 1.0);
    }
    Some(total)
}

/// Returns the share of the compacted steps that rollbacks have discarded.
fn share_lost_before_cut(account: &Account<'_>) -> f64 {
    let Some(compacted) = account.compacted.filter(|_| account.lost_before_cut > 0.0) else {
        return 0.0;
    };
    // This undoes `CompactedJob::work_between`, which knew the steps and estimated their seconds.
    match compacted.step_time.get().zip(compacted.work) {
        Some((step_time, work)) if account.lost_before_cut < compacted.productive_secs => {
            (account.lost_before_cut / step_time / work.steps).min(1.0)
        }
        _ => 1.0,
    }
}

/// Returns the steps that the attempt with this index did, apart from compacted ones.
pub(super) fn attempt_steps(account: &Account<'_>, index: usize) -> Range<f64> {
    let resolved = &account.attempts[index];
    let timeline = &resolved.timeline;
    let start = if index == 0 && account.compacted.is_some() {
        rollback::step_at_cut(timeline)
    } else if let Some(track) = &resolved.track {
        // A fork of a framework that counts from 0 may count from 1.
        let base_step = if track.first_step == 1.0 { 0.0 } else { resolved.base_step() };
        base_step.min(track.first.step - 1.0)
    } else {
        timeline.segments.first().map_or(timeline.step, |first| first.steps.0)
    };
    start..timeline.step.max(start)
}

/// Returns the step at which an attempt's time begins, if its log opens with a step line. The steps
/// up to that line ran before the log did.
fn first_timed_step(account: &Account<'_>, index: usize, base_step: f64) -> Option<f64> {
    let resolved = &account.attempts[index];
    let track = resolved.track.as_ref().filter(|_| index > 0 || account.compacted.is_none())?;
    let secs_before_line = track.first.at - resolved.timeline.segments.first()?.start;
    let timed_steps = secs_before_line / track.stretches.first()?.step_secs();
    (secs_before_line < MIN_STARTUP_SECS && timed_steps.is_finite())
        .then(|| (track.first.step - timed_steps.max(0.0)).max(base_step))
}

/// Returns the GPUs that figures per GPU are multiplied by. A share of a GPU, or the GPUs of only
/// some nodes, do not say how many ranks there are.
pub(super) fn whole_gpus(account: &Account<'_>, index: usize) -> Option<f64> {
    let count = account.gpu_counts[index].as_ref()?;
    (!count.is_partial && count.gpus >= 1.0 && count.gpus.fract() == 0.0).then_some(count.gpus)
}

/// Returns the last step that each attempt has kept. Whatever is lost of an attempt is its end.
fn last_kept_steps(account: &Account<'_>) -> Vec<f64> {
    let mut has_productive_time = vec![false; account.attempts.len()];
    let mut kept = vec![f64::MAX; account.attempts.len()];
    for segment in
        account.timeline.iter().filter(|segment| segment.attempt < account.attempts.len())
    {
        match segment.category {
            Category::Productive => has_productive_time[segment.attempt] = true,
            Category::LostWork => {
                kept[segment.attempt] = kept[segment.attempt].min(segment.steps.0)
            }
            _ => {}
        }
    }
    for (index, resolved) in account.attempts.iter().enumerate() {
        // The steps up to the first step line may have no time, and so no segment.
        if let Some(rollback) = resolved.rollback.as_ref().filter(|_| !has_productive_time[index]) {
            let to_step = if rollback.to.step > 0.0 { rollback.to.step } else { f64::MIN };
            kept[index] = kept[index].min(to_step);
        }
        let steps = attempt_steps(account, index);
        kept[index] = kept[index].clamp(steps.start, steps.end);
    }
    kept
}

/// Returns the work of each of some `parts` of the steps of the attempt with this index.
fn in_attempt<const N: usize>(
    account: &Account<'_>,
    index: usize,
    parts: [Range<f64>; N],
    has_durations: bool,
) -> [Work; N] {
    let is_unnumbered = account.attempts[index].track.as_ref().is_some_and(|track| !track.numbered);
    let steps = attempt_steps(account, index);
    let first_timed_step = first_timed_step(account, index, steps.start).filter(|_| has_durations);
    let mut work = parts.each_ref().map(|part| {
        let steps = length(part).max(0.0);
        Work {
            steps,
            unnumbered_steps: if is_unnumbered { steps } else { 0.0 },
            untimed_steps: first_timed_step
                .map_or(0.0, |step| (step - part.start).clamp(0.0, steps)),
            ..Work::default()
        }
    });
    let Some(histories) = AttemptHistories::find(account, index, steps, has_durations) else {
        return work;
    };
    let gpus = whole_gpus(account, index);
    // The time of the steps up to the first step line is only inferred, and may be cut short.
    let track = histories.track;
    let measured_from = if track.stretches.is_empty() { f64::MIN } else { track.first.step };

    let mut add = |figure: Figure, quantity_in: fn(&mut Work) -> &mut Quantity| {
        let (for_total, for_rate);
        let for_rate = if has_durations {
            for_total = histories.amounts(figure, gpus, |_| true);
            &for_total
        } else {
            // Without durations, a rate gives no total, and a size gives no rate.
            for_total = histories.amounts(figure, gpus, ReadingKind::is_per_step);
            for_rate = histories.amounts(figure, gpus, |kind| !kind.is_per_step());
            &for_rate
        };
        for (part, work) in parts.iter().zip(&mut work) {
            let all = for_total.between(part);
            let measured = for_rate.between(&(part.start.max(measured_from)..part.end));
            let quantity = quantity_in(work);
            quantity.per_step.add(all.amount, all.steps);
            quantity.per_second.add(measured.amount, measured.secs);
        }
    };
    add(Figure::Tokens, |work| &mut work.tokens);
    add(Figure::Samples, |work| &mut work.samples);
    add(Figure::Tflops, |work| &mut work.tflops);
    add(Figure::Mfu, |work| &mut work.mfu);
    add(Figure::DataWait, |work| &mut work.data_wait);
    work
}

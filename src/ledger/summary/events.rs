//! Lists a job's checkpoints, restores and interruptions.

use super::checkpoint_paths::CheckpointPaths;
use super::clock::JobClock;
use crate::ledger::attempts::track::{Stretch, Track};
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::checkpoints::restore::RestoreBasis;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::sums::Sums;
use crate::model::event::Reason;
use crate::model::snapshot::{Category, CauseCount, Checkpoint, Interruption, Job, Restore, Times};
use crate::util::time::Time;

/// A resumed bar shows its first step within this time, which allows for warming up.
const MAX_LEAP_SECS: f64 = 60.0;
/// Steps that a bar shows in less than this share of their usual time were restored, and not run.
const MAX_LEAP_TIME_SHARE: f64 = 0.5;
/// A first attempt did not run the steps before its first step line if that came in less than this
/// share of their usual time.
const MAX_SKIPPED_TIME_SHARE: f64 = 0.25;

/// Adds the events since the last compaction, and the counts over the job's whole life.
pub fn add_lists(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    let mut latest_track = None;
    let paths = CheckpointPaths::new(account);
    for (index, attempt) in account.attempts.iter().enumerate() {
        latest_track = attempt.track.as_ref().or(latest_track);
        let path_of = |pause: &Pause| match &paths {
            Some(paths) => paths.path_of(index, pause),
            None => pause.path.clone(),
        };
        job.checkpoints.extend(checkpoints(attempt, path_of, clock));
        job.restores.extend(restore(attempt, account.compacted.is_some(), clock));
        job.interruptions.extend(interruption(account, index, latest_track, clock));
    }
    job.attempt_count = sums.attempts as usize;
    job.checkpoint_count = sums.checkpoints as usize;
    job.avg_checkpoint_duration = sums.checkpoint_time.get().and_then(|mean| clock.duration(mean));
    for ((reason, node), count) in sums.causes.iter().filter(|(_, count)| **count > 0.0) {
        job.causes.push(CauseCount { reason: *reason, node: node.clone(), count: *count as u64 });
    }
    job.interruption_count = job.causes.iter().map(|cause| cause.count as usize).sum();
}

/// Adds the fields that repeat the last entry of a list.
pub fn add_latest(job: &mut Job, account: &Account<'_>) {
    if let Some(last) = job.checkpoints.last() {
        job.last_checkpoint_step = last.step;
        job.last_checkpoint_time = last.timestamp;
        job.last_checkpoint_duration = last.save_duration;
    }
    if is_waiting_to_resume(account) {
        job.pending_interruption = job.interruptions.last().cloned();
    }
}

/// Returns whether an attempt has died, and no later one has resumed training yet.
fn is_waiting_to_resume(account: &Account<'_>) -> bool {
    let attempts = &account.attempts;
    let Some(died) = attempts.iter().rposition(|attempt| attempt.rollback.is_some()) else {
        return false;
    };
    !account.status.is_final() && attempts[died + 1..].iter().all(|later| later.restored.is_none())
}

/// Returns when the checkpoint that is the attempt's pause number `pause_index` was completed.
pub fn completed_at(attempt: &ResolvedAttempt<'_>, pause_index: usize) -> Time {
    attempt.pauses[pause_index].done_at.unwrap_or(attempt.timeline.pause_ends[pause_index])
}

fn checkpoints(
    attempt: &ResolvedAttempt<'_>,
    path_of: impl Fn(&Pause) -> Option<String>,
    clock: JobClock,
) -> impl Iterator<Item = Checkpoint> {
    let completed = attempt.pauses.iter().enumerate().filter(|(_, pause)| pause.is_complete);
    completed.map(move |(index, pause)| Checkpoint {
        step: pause.step_number,
        timestamp: clock.timestamp(completed_at(attempt, index)),
        path: path_of(pause),
        save_duration: attempt.pause_cost(index).and_then(|seconds| clock.duration(seconds)),
        inferred: pause.is_inferred(),
        diverged: attempt.is_after_divergence(pause),
    })
}

/// Whether the job is known to have begun from a checkpoint that none of its attempts wrote.
pub fn lacks_earlier_attempts(account: &Account<'_>, clock: JobClock) -> bool {
    // A log that starts at step 5000 may only have lost its head, but not if it shows a start-up
    // that left no time for those steps.
    let skips_steps = |first: &ResolvedAttempt<'_>| {
        let Some(track) = first.track.as_ref().filter(|track| !track.starts_from_scratch()) else {
            return false;
        };
        let start_line = first.attempt.events.iter().rfind(|line| line.event.is_startup());
        let began_at = track.bar_appeared.or(start_line.map(|line| line.event.at));
        let step_secs = Stretch::single(track.first, track.last()).step_secs();
        let allowed_secs = MAX_SKIPPED_TIME_SHARE * step_secs * track.first.step;
        began_at.is_some_and(|at| track.timed && track.first.at - at < allowed_secs)
    };
    let first = account.opening_restore().filter(|_| account.is_first);
    first.is_some_and(|first| restore(first, false, clock).is_some() || skips_steps(first))
}

/// `is_compacted` says that the first attempt's bar may begin at the cut, and not where it leapt.
fn restore(attempt: &ResolvedAttempt<'_>, is_compacted: bool, clock: JobClock) -> Option<Restore> {
    let restored = attempt.restored.as_ref()?;
    let is_logged = restored.basis == RestoreBasis::Logged;
    // A first attempt that starts at step 5000 may only have lost the head of its log.
    let is_evident = restored.basis == RestoreBasis::Inferred
        && (attempt.timeline.attempt_index > 0
            || (!is_compacted && attempt.track.as_ref().is_some_and(bar_leapt)));
    ((is_logged || is_evident) && restored.is_from_checkpoint()).then(|| Restore {
        step: restored.step_number,
        timestamp: restored.at.and_then(|at| clock.timestamp(at)),
        path: restored.path.clone(),
        inferred: !is_logged,
    })
}

/// Whether a bar that counts all the job's steps showed the first of them when its clock had only
/// just begun. A log that has lost its head would show the time that the earlier steps took.
fn bar_leapt(track: &Track) -> bool {
    let Some(appeared) = track.bar_appeared else { return false };
    let step_secs = (track.last().at - track.first.at) / (track.last().step - track.first.step);
    let elapsed_secs = track.first.at - appeared;
    track.epoch_length.is_none()
        && elapsed_secs < MAX_LEAP_SECS + step_secs
        && elapsed_secs + MAX_LEAP_SECS < MAX_LEAP_TIME_SHARE * step_secs * track.first.step
}

/// Returns the interruption that ended the attempt with this index, if it died. `latest_track` has
/// the steps of that attempt, or of the last earlier one that has any. `cost` adds the GPU figures.
fn interruption(
    account: &Account<'_>,
    index: usize,
    latest_track: Option<&Track>,
    clock: JobClock,
) -> Option<Interruption> {
    let attempt = &account.attempts[index];
    let rollback = attempt.rollback.as_ref()?;
    let cause = attempt.cause.as_ref();
    let next = account.attempts.get(index + 1);

    let died_at = attempt.timeline.cursor;
    let wait_secs = match next {
        Some(next) => Some(next.start - died_at),
        None if account.status.is_final() => None,
        None => Some(account.now - died_at),
    };
    let resume_secs =
        next.and_then(|next| Times::from_segments(&next.timeline.segments).get(Category::Resume));
    let first_steps = next.and_then(|next| {
        next.timeline.segments.iter().find(|segment| segment.category == Category::Productive)
    });
    let stall_secs = attempt.fatal_stall().map_or(0.0, |stall| stall.length());
    let total_secs =
        rollback.lost_secs() + stall_secs + wait_secs.unwrap_or(0.0) + resume_secs.unwrap_or(0.0);
    Some(Interruption {
        t_checkpoint: rollback.checkpoint.and_then(|location| {
            clock.timestamp(completed_at(&account.attempts[location.attempt], location.pause))
        }),
        t_interrupt: clock.timestamp(died_at),
        t_scheduled: next.and_then(|next| clock.timestamp(next.start)),
        t_resumed: first_steps.and_then(|segment| clock.timestamp(segment.start)),
        t_ch: clock.duration(rollback.lost_secs()),
        t_stall: clock.duration(stall_secs),
        t_re: wait_secs.and_then(|seconds| clock.duration(seconds)),
        t_rm: resume_secs.and_then(|seconds| clock.duration(seconds)),
        cost: clock.duration(total_secs),
        reason: cause.map_or(Reason::Unknown, |cause| cause.reason),
        checkpoint_step: rollback.to.step_number,
        last_step: latest_track
            .filter(|track| track.numbered)
            .map(|track| track.last().step as u64),
        node: cause.and_then(|cause| cause.node.clone()),
        rank: cause.and_then(|cause| cause.rank),
        evidence: cause.map(|cause| cause.evidence.clone()).filter(|line| !line.is_empty()),
        gpu: cause.and_then(|cause| cause.gpu.clone()),
        missing_ranks: cause.map(|cause| cause.hang.missing_ranks.clone()).unwrap_or_default(),
        missing_ranks_evidence: cause.and_then(|cause| cause.hang.evidence.clone()),
        gpu_seconds: None,
        gpu_cost: None,
        attempt: index,
    })
}

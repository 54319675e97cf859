//! Divides a workload's attempts into jobs, since several jobs may use one name in turn (rule 10).

use super::attempt::Attempt;
use super::track::Track;
use crate::model::digest::{EventKind, LifecycleEvent};
use crate::model::snapshot::start_reason::StartReason;

/// The next job of a chain may start this many reporting intervals past the last step line of the
/// chain. Up to one interval ran before the last checkpoint without being printed, and another runs
/// before the next job's first step line.
const MAX_CHAIN_GAP_INTERVALS: f64 = 2.0;

/// Why an attempt begins a new job, and does not continue the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStart {
    /// No attempt came before it.
    FirstLine,
    /// The previous attempt succeeded. The new one trains from scratch, or it runs in another pod
    /// or file and does not resume a planned exit that left steps to do.
    PreviousSucceeded,
    /// The previous attempt printed its last step, though no end-of-training line, and the new one
    /// trains from scratch.
    PreviousReachedTotal,
    /// The new attempt runs in another pod or file, after a silence of at least the job time-out.
    PreviousTimedOut,
    /// The batch scheduler gave the new attempt another job id, and its steps do not continue those
    /// of the earlier attempts.
    OtherSchedulerJob,
}

impl From<JobStart> for StartReason {
    fn from(start: JobStart) -> Self {
        match start {
            JobStart::FirstLine => Self::FirstLogLine,
            JobStart::PreviousSucceeded => Self::PreviousJobFinished,
            JobStart::PreviousReachedTotal => Self::PreviousJobReachedTotal,
            JobStart::PreviousTimedOut => Self::PreviousJobTimedOut,
            JobStart::OtherSchedulerJob => Self::NewSchedulerJob,
        }
    }
}

/// The attempts of one job, oldest first. There is at least one.
#[derive(Clone, Copy)]
pub struct JobAttempts<'a> {
    pub attempts: &'a [Attempt<'a>],
    pub start_reason: JobStart,
}

/// Returns the jobs that the attempts form, oldest first. If `is_tied`, the user has said that all
/// of them are one job.
pub fn into_jobs<'a>(
    attempts: &'a [Attempt<'a>],
    is_tied: bool,
    timeout_secs: f64,
) -> Vec<JobAttempts<'a>> {
    let mut jobs = Vec::new();
    let mut first = 0;
    let mut start_reason = JobStart::FirstLine;
    for index in 1..attempts.len() {
        let so_far = &attempts[first..index];
        if !is_tied && let Some(reason) = opens_job(so_far, &attempts[index..], timeout_secs) {
            jobs.push(JobAttempts { attempts: so_far, start_reason });
            first = index;
            start_reason = reason;
        }
    }
    if first < attempts.len() {
        jobs.push(JobAttempts { attempts: &attempts[first..], start_reason });
    }
    jobs
}

/// Returns why the first of the `later` attempts begins a new job, or `None` if it continues `job`.
/// Neither list is empty.
fn opens_job(job: &[Attempt<'_>], later: &[Attempt<'_>], timeout_secs: f64) -> Option<JobStart> {
    let previous = &job[job.len() - 1];
    let next = &later[0];
    let scheduler_jobs = previous.scheduled().zip(next.scheduled());
    if scheduler_jobs.is_some_and(|(old, new)| old.id != new.id) {
        return (!continues_chain(job, later)).then_some(JobStart::OtherSchedulerJob);
    }

    let is_same_pod_or_file = next.sources.iter().any(|new| {
        previous.sources.iter().any(|old| new.source.origin.unit == old.source.origin.unit)
    });
    // A suspended Kubernetes workload keeps its UID, and is the same job however long it waits.
    let is_in_time = next.start - previous.end < timeout_secs
        || previous.pods().zip(next.pods()).any(|(pod, _)| pod.owner.uid.is_some());

    if previous.succeeded() {
        // A planned exit leaves steps to do, as in `[exiting program after 9.3 minutes]`.
        let resumes_planned_exit =
            previous.steps_left() > Some(0.0) && last_restore(next).is_some() && is_in_time;
        let continues = !is_from_scratch(next) && (is_same_pod_or_file || resumes_planned_exit);
        (!continues).then_some(JobStart::PreviousSucceeded)
    } else if previous.has_no_failure() && previous.reached_total() && next.track.is_some() {
        is_from_scratch(next).then_some(JobStart::PreviousReachedTotal)
    } else {
        // A requeued job keeps its id, and is the same job however long it waits.
        let continues = is_same_pod_or_file || is_in_time || scheduler_jobs.is_some();
        (!continues).then_some(JobStart::PreviousTimedOut)
    }
}

/// Returns the attempt's last restore line, unless that restores step 0.
fn last_restore<'a>(attempt: &Attempt<'a>) -> Option<&'a LifecycleEvent> {
    attempt.events_of_kind(EventKind::Restore).next_back().filter(|event| event.step != Some(0))
}

fn is_from_scratch(attempt: &Attempt<'_>) -> bool {
    last_restore(attempt).is_none() && attempt.track.as_ref().is_none_or(Track::starts_from_scratch)
}

/// Whether the `later` attempts take up the steps where the `chain` of scheduler jobs left them.
/// An attempt that died in start-up shows nothing, so the nearest ones that show steps decide.
fn continues_chain(chain: &[Attempt<'_>], later: &[Attempt<'_>]) -> bool {
    let Some((last, last_track)) =
        chain.iter().rev().find_map(|attempt| Some((attempt, attempt.track.as_ref()?)))
    else {
        return false;
    };
    let Some(next) =
        later.iter().find(|attempt| attempt.track.is_some() || last_restore(attempt).is_some())
    else {
        return false;
    };
    if is_from_scratch(next) || last.reached_total() {
        return false;
    }

    let restored_step = last_restore(next).and_then(|event| event.step).map(|step| step as f64);
    let first_printed_step =
        next.track.as_ref().filter(|track| track.numbered).map(|track| track.first_step);
    match restored_step.or(first_printed_step) {
        Some(step) if last_track.numbered => {
            // The trials of a sweep may all start from one checkpoint that none of them wrote, so
            // the step must lie beyond the chain's first.
            let first_track =
                chain.iter().find_map(|attempt| attempt.track.as_ref()).unwrap_or(last_track);
            step > first_track.first_step
                && step <= last_track.last().step + MAX_CHAIN_GAP_INTERVALS * last_track.stride
        }
        // Without step numbers on both sides, nothing speaks against the chain.
        _ => true,
    }
}

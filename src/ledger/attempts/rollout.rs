//! Puts the pods of a Deployment that replace each other into successive attempts (rule 2).
//!
//! A rolling update starts the new pod first, and stops the old one only once that is ready. So
//! both may log at once, and even train at once, and yet they are no replicas.

use super::attempt::{Attempt, Cause, CauseBasis};
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::event::{Reason, Role};
use crate::model::origin::PodOwner;
use crate::util::time::Time;

/// A deleted pod that exits within this time of another's first line was replaced by it. The default
/// grace period is 30 s, and jobs that write a checkpoint first ask for more.
const MAX_TERMINATION_SECS: f64 = 120.0;

/// Whether `new` is a Deployment's pod that takes the place of `old`: it is of another revision, or
/// it started as `old` was being deleted.
pub fn replaces(new: &SourceEvents<'_>, old: &SourceEvents<'_>) -> bool {
    let Some((new_owner, old_owner)) = deployment(new).zip(deployment(old)) else { return false };
    let was_being_deleted = old.source.digest.failed_exit().is_some_and(|(at, failure)| {
        failure.role == Role::Scheduler
            && (new.span.0..new.span.0 + MAX_TERMINATION_SECS).contains(&at)
            && has_stepped_by(old, new.span.0)
            && !new.source.digest.failed_exit().is_some_and(|(new_at, _)| new_at <= at + 1.0)
    });
    old.span.0 < new.span.0
        && new.source.origin.unit != old.source.origin.unit
        && (new_owner.selector != old_owner.selector || was_being_deleted)
}

/// Drops the runs of a new revision that print no step while an older one trains on. The update
/// may never finish, as when the new image crashes, and until then the job is not interrupted.
pub fn drop_waiting_sources(sources: &mut Vec<SourceEvents<'_>>) {
    let end = |events: &SourceEvents<'_>| {
        if events.source.digest.has_exited() { events.span.1 } else { f64::MAX }
    };
    let stepping = sources.iter().filter(|old| deployment(old).is_some() && !old.series.is_empty());
    let stepping: Vec<&SourceEvents<'_>> = stepping.collect();
    if stepping.is_empty() {
        return;
    }
    let is_waiting = |new: &SourceEvents<'_>| {
        let trains_on = |old: &&SourceEvents<'_>| {
            end(old) >= end(new)
                && deployment(old) != deployment(new)
                && replaces(new, old)
                && old.source.digest.last_step_line_at() > Some(new.span.0)
        };
        new.series.is_empty() && stepping.iter().any(trains_on)
    };
    let is_waiting: Vec<bool> = sources.iter().map(is_waiting).collect();
    let mut is_waiting = is_waiting.into_iter();
    sources.retain(|_| is_waiting.next() == Some(false));
}

/// Gives the time in which two attempts overlap to the old one, until the new one begins to step.
pub fn divide_overlaps(attempts: &mut [Attempt<'_>]) {
    for index in 1..attempts.len() {
        let [.., old, new] = &mut attempts[..=index] else { continue };
        let replaced = old.sources.iter().filter(|source| replaces(new.sources[0], source));
        let Some(old_end) = replaced.map(|source| source.span.1).reduce(f64::max) else { continue };
        if old_end <= new.start {
            continue;
        }
        let steps_began_at = new.track.as_ref().map_or(f64::MAX, |track| {
            track.first.at - track.stretches.first().map_or(0.0, |first| first.interval_secs())
        });
        let at = old_end.min(steps_began_at).max(new.start);
        old.track.iter_mut().for_each(|track| track.end_at(at));
        old.events.retain(|line| line.event.at <= at || line.event.failure().is_some());
        old.end = at;
        (new.start, new.earliest, new.end) = (at, at, new.end.max(at));
        if old.cause.is_none() && !old.finished() {
            old.cause = Some(replaced_at(at));
        }
    }
}

fn replaced_at(at: Time) -> Cause {
    Cause {
        reason: Reason::Killed,
        at,
        node: None,
        rank: None,
        gpu: None,
        evidence: "The Deployment rolled out a new pod.".to_owned(),
        hang: Default::default(),
        basis: CauseBasis::Line(Role::Scheduler),
        quote: None,
    }
}

fn deployment<'a>(events: &SourceEvents<'a>) -> Option<&'a PodOwner> {
    let pod = events.source.origin.pod.as_ref()?;
    Some(&pod.owner).filter(|owner| owner.is_deployment())
}

fn has_stepped_by(events: &SourceEvents<'_>, at: Time) -> bool {
    events.source.digest.last_step_line_until(at).is_some()
}

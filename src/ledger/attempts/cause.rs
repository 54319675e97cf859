//! Why an attempt died: the earliest root cause, not the echoes that it set off (rule 8).

use super::attempt::{Attempt, Cause, Sourced};
use crate::ledger::normalize::lookup::DISORDER;
use crate::model::digest::{EventKind, Failure};
use crate::model::event::{Reason, Role};
use crate::model::gpu_usage::GpuFault;
use crate::util::time::Time;

/// A process that logs for longer than this after a traceback has survived it.
const DYING: f64 = 60.0;
/// How long a cause takes to be named by whoever noticed it: Python, or the scheduler.
const CHAINED: f64 = 2.0;
const EXPLAINED: f64 = 60.0;

#[derive(Clone, Copy)]
struct Told<'a> {
    failure: &'a Failure,
    line: Sourced<'a>,
}

impl<'a> Told<'a> {
    fn of(line: Sourced<'a>) -> Option<Self> {
        Some(Self { failure: line.mark.failure()?, line })
    }

    fn at(&self) -> Time {
        self.line.mark.at
    }

    fn node(&self) -> Option<&String> {
        self.failure.node.as_ref().or(self.line.from.source.origin.node.as_ref())
    }
}

/// `None` if nothing shows that it died. `replaced` says that another attempt followed.
pub fn of(attempt: &Attempt<'_>, replaced: bool) -> Option<Cause> {
    let told = as_told(attempt, replaced);
    // A script that gives up on a loss which is not finite says so in words of its own, or in none.
    let is_vague = told
        .as_ref()
        .map_or(replaced && attempt.ended_at().is_none() && !attempt.reached_total(), |cause| {
            matches!(cause.reason, Reason::Exception | Reason::Unknown)
        });
    let Some(track) = attempt.track.as_ref().filter(|track| is_vague && track.diverged.is_some())
    else {
        return told;
    };
    let evidence = match track.diverged.filter(|_| track.numbered) {
        Some(step) => format!("The loss was not finite from step {step} on."),
        None => "The last loss was not finite.".to_owned(),
    };
    let silent =
        Cause { reason: Reason::Nan, at: attempt.end, node: None, rank: None, gpu: None, evidence };
    Some(told.map_or(silent, |cause| Cause { reason: Reason::Nan, node: None, ..cause }))
}

/// For an attempt that has died. A fault of one of its GPUs is the cause if no progress followed it,
/// and no other failure came clearly before it.
pub fn with_hardware(attempt: &Attempt<'_>, faults: &[GpuFault]) -> Option<Cause> {
    /// An ECC error is seen only at the next sampling.
    const NOTICED: f64 = 15.0;
    let told = attempt.cause.clone();
    let saved =
        attempt.marks_of(EventKind::SaveDone).next_back().map_or(attempt.start, |mark| mark.at);
    let from = survived_until(attempt).max(saved) - DISORDER;
    // A process that a fault kills outright may have been silent since its last report.
    let last_stretch = attempt.track.as_ref().and_then(|track| track.stretches.last());
    let silent_until =
        attempt.end + last_stretch.map_or(0.0, |last| last.length() / last.intervals);
    let until = told.as_ref().map_or(silent_until, |cause| cause.at) + NOTICED;
    let Some(fault) = faults.iter().find(|fault| (from..=until).contains(&fault.at)) else {
        return told;
    };
    let is_same_node = |cause: &&Cause| cause.node.is_some() && cause.node == fault.node;
    Some(Cause {
        reason: Reason::Hardware,
        at: told.as_ref().map_or(attempt.end, |cause| cause.at),
        node: fault.node.clone(),
        rank: told.as_ref().filter(is_same_node).and_then(|cause| cause.rank),
        gpu: Some(fault.uuid.clone()),
        evidence: fault.evidence.clone(),
    })
}

fn as_told(attempt: &Attempt<'_>, replaced: bool) -> Option<Cause> {
    let survived_until = survived_until(attempt);
    let all = attempt.marks.iter().copied().filter_map(Told::of);
    let mut told: Vec<Told<'_>> =
        all.filter(|told| told.line.mark.until > survived_until).collect();
    if let Some(ended) = attempt.ended_at().filter(|_| !attempt.save_is_unfinished()) {
        // Tearing down is noisy. After the end, only a root cause is a failure.
        if !told.iter().any(|told| told.at() >= ended && told.failure.role == Role::Root) {
            return None;
        }
        told.retain(|told| told.at() >= ended);
    }
    if !replaced
        && !told
            .iter()
            .any(|told| told.line.mark.is_fatal() || told.line.mark.until > attempt.end - DYING)
    {
        return None;
    }
    blame(told)
}

/// The cause that these failure lines, in order, point to.
pub fn among<'a>(lines: impl Iterator<Item = Sourced<'a>>) -> Option<Cause> {
    blame(lines.filter_map(Told::of).collect())
}

fn blame(mut told: Vec<Told<'_>>) -> Option<Cause> {
    // Wrapper scripts raise exceptions of their own, and have no rank.
    if told.iter().any(|told| told.failure.role == Role::Root && told.failure.rank.is_some()) {
        told.retain(|told| told.failure.rank.is_some() || told.failure.reason != Reason::Exception);
    }
    let chosen = choose(&told)?;
    let is_shared = told.iter().any(|other| {
        let is_alike =
            (other.failure.reason, other.failure.role) == (chosen.failure.reason, Role::Root);
        is_alike && other.node() != chosen.node() && other.at() - chosen.at() < EXPLAINED
    });
    let is_to_blame = chosen.failure.role == Role::Root;
    // A launcher's summary names the first of its workers to fail, who may only have heard an echo.
    let has_echoes = told.iter().any(|told| told.failure.role == Role::Echo);
    let summary = told.iter().find(|other| {
        let is_same =
            chosen.failure.rank.map_or(!has_echoes, |rank| other.failure.rank == Some(rank));
        is_same
            && other.failure.role == Role::Hint
            && other.failure.node.is_some()
            && other.line.from.source.origin.unit == chosen.line.from.source.origin.unit
    });
    Some(Cause {
        reason: chosen.failure.reason,
        at: told[0].at(),
        node: chosen
            .node()
            .or(summary.and_then(Told::node))
            .filter(|_| is_to_blame && !is_shared)
            .cloned(),
        rank: chosen
            .failure
            .rank
            .or(summary.and_then(|summary| summary.failure.rank))
            .filter(|_| is_to_blame),
        gpu: None,
        evidence: chosen.failure.evidence.clone(),
    })
}

/// A failure before this time was harmless, since training got further.
fn survived_until(attempt: &Attempt<'_>) -> Time {
    let stepped = attempt.track.as_ref().map(|track| {
        match (track.timed, track.lag > DISORDER && track.bar_appeared.is_none()) {
            (false, _) => track.last().at,
            // Buffered reports come out when the process exits, after its traceback.
            (true, true) => track.last().at - DYING / 2.0,
            (true, false) => track.last().at - DISORDER,
        }
    });
    let began = attempt.marks_of(EventKind::TrainStart).next().map(|mark| mark.at);
    let loaded = attempt.marks_of(EventKind::Restore).next().map(|mark| mark.at);
    // A signal is handled at the end of the step under way, so one more step may follow it.
    let signalled = attempt.marks.iter().rfind(|line| {
        line.mark
            .failure()
            .is_some_and(|failure| matches!(failure.role, Role::Signal | Role::Scheduler))
    });
    let interval = attempt
        .track
        .as_ref()
        .and_then(|track| track.stretches.last())
        .map_or(0.0, |last| last.length() / last.intervals);
    let stepped = stepped.map(|at| {
        signalled
            .map(|line| line.mark.at - 1e-3)
            .filter(|signal| *signal > at - interval - DYING)
            .map_or(at, |signal| signal.min(at))
    });
    [stepped, began, loaded].into_iter().flatten().fold(f64::MIN, f64::max)
}

fn choose<'a>(told: &[Told<'a>]) -> Option<Told<'a>> {
    let with_role = |role: Role| told.iter().filter(move |told| told.failure.role == role);
    let first_echo = with_role(Role::Echo).next().map_or(f64::MAX, Told::at);
    let is_cause = |told: &&Told<'_>| match told.failure.role {
        Role::Root | Role::Scheduler => true,
        Role::Signal => told.at() <= first_echo + DISORDER,
        Role::Echo | Role::Hint => false,
    };
    let Some(first) = told.iter().find(is_cause) else {
        let named_first =
            |role: Role| with_role(role).min_by_key(|told| told.failure.reason == Reason::Unknown);
        return named_first(Role::Echo)
            .or_else(|| with_role(Role::Signal).next())
            .or_else(|| named_first(Role::Hint))
            .copied();
    };
    // A bare exception, kill or signal gives way to a line soon after that explains it.
    let window = match (first.failure.reason, first.failure.role) {
        (_, Role::Signal) | (Reason::Killed, Role::Root) => EXPLAINED,
        (Reason::Exception, _) => CHAINED,
        _ => return Some(*first),
    };
    let explains = |told: &&Told<'_>| {
        let is_specific = match told.failure.role {
            Role::Root => !matches!(told.failure.reason, Reason::Exception | Reason::Killed),
            Role::Scheduler => {
                told.failure.reason != Reason::Killed || first.failure.role == Role::Signal
            }
            _ => false,
        };
        is_specific && told.at() - first.at() <= window
    };
    Some(*told.iter().find(explains).unwrap_or(first))
}

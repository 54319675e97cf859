//! Finds why an attempt died: the earliest root cause, and not the errors that it set off (rule 8).
//!
//! When one rank fails, the others and the launcher print errors too:
//!
//! ```text
//! [rank3]: torch.OutOfMemoryError: CUDA out of memory.                  the root cause
//! [rank1]: Watchdog caught collective operation timeout                 an echo
//! E0301 10:04:25.000000 1 api.py:1] failed (exitcode: 1)                a hint
//! ```

use std::collections::{HashMap, HashSet};

use super::attempt::{Attempt, Cause, CauseBasis, Hang, SourcedEvent};
use super::track::{LossTrend, Track};
use crate::ledger::normalize::lookup::{MAX_DISORDER_SECS, TIE_BREAK_SECS};
use crate::model::digest::{EventKind, Failure, LifecycleEvent, RankSet};
use crate::model::event::{Reason, Role};
use crate::model::gpu_usage::GpuFault;
use crate::util::time::Time;

/// A process that still logs this long after a traceback or a signal has survived it.
const MAX_DYING_SECS: f64 = 60.0;
/// Buffered step lines come out when the process exits, up to this long after its traceback.
const MAX_FLUSH_AT_EXIT_SECS: f64 = 30.0;
/// Python prints a chain of exceptions at once, so a specific error that explains a bare exception
/// follows it within this time.
const MAX_EXCEPTION_CHAIN_SECS: f64 = 2.0;
/// A scheduler or a launcher says within this time why it sent a signal or a kill.
const MAX_EXPLANATION_DELAY_SECS: f64 = 60.0;
/// A worker's death may be reported this long after a barrier has failed for it. A later error is part
/// of stopping the job.
const MAX_DEATH_REPORT_SECS: f64 = 10.0;
/// Two nodes that fail for the same reason within this time share a cause, so neither is blamed.
const SHARED_FAILURE_SECS: f64 = 60.0;
/// A GPU's fault may be seen this long after the failure, since an ECC error shows only in the next
/// sample.
const MAX_FAULT_DELAY_SECS: f64 = 15.0;
/// Two exceptions are the same if this many letters of their messages are. The rest often quotes
/// the data that caused them.
const EXCEPTION_WORDING_LETTERS: usize = 28;

/// Why a failure line is not the cause of its attempt's death.
#[derive(Clone, Copy)]
pub enum Dismissal {
    /// A step, a restore or the start of training followed it.
    Survived,
    /// The end-of-training line followed it.
    BeforeEnd,
    /// It follows the end-of-training line, and no line there states a root cause.
    DuringShutdown,
    /// It is a bare exception, long before the last line of an attempt that none replaced.
    LogWentOn,
    /// It is a bare exception that the attempt has survived before, and nothing confirms a death.
    SurvivedBefore,
    /// The attempt died, and another line is blamed.
    NotFirstCause,
}

/// An event that is a failure.
#[derive(Clone, Copy)]
struct FailureLine<'a> {
    failure: &'a Failure,
    line: SourcedEvent<'a>,
    /// It follows a time-out, and may come from a rank that waited. Its rank and node are not blamed.
    may_be_a_waiters: bool,
}

impl<'a> FailureLine<'a> {
    fn new(line: SourcedEvent<'a>) -> Option<Self> {
        Some(Self { failure: line.event.failure()?, line, may_be_a_waiters: false })
    }

    fn at(&self) -> Time {
        self.line.event.at
    }

    fn role(&self) -> Role {
        self.failure.role
    }

    /// Returns the first letters of a bare exception's message, without its numbers.
    fn exception_wording(&self) -> Option<String> {
        if self.role() != Role::Root || self.failure.reason != Reason::Exception {
            return None;
        }
        let line = &self.failure.evidence;
        let message = &line[line.find("Error").or_else(|| line.find("Exception"))?..];
        Some(
            message.chars().filter(|c| c.is_alphabetic()).take(EXCEPTION_WORDING_LETTERS).collect(),
        )
    }

    /// Returns the node that the line names, or else the node that logged it.
    fn node(&self) -> Option<&'a String> {
        self.failure.node.as_ref().or(self.line.source_events.source.origin.node.as_ref())
    }
}

/// Returns why the attempt died, or `None` if its logs do not show that it did. `was_replaced` says
/// that another attempt followed.
pub fn from_logs(attempt: &Attempt<'_>, was_replaced: bool) -> Option<Cause> {
    let logged = logged_cause(attempt, was_replaced);
    let Some(Track { loss: LossTrend { non_finite: Some(non_finite), .. }, numbered, .. }) =
        attempt.track
    else {
        return logged;
    };
    // A script that gives up on a non-finite loss raises an exception of its own, or just exits.
    match logged {
        Some(cause) if matches!(cause.reason, Reason::Exception | Reason::Unknown) => Some(Cause {
            reason: Reason::Nan,
            node: None,
            basis: CauseBasis::NonFiniteLoss,
            ..cause
        }),
        None if was_replaced && attempt.end_line_at().is_none() && !attempt.reached_total() => {
            let evidence = if numbered {
                format!("The loss was not finite from step {} on.", non_finite.shown_step)
            } else {
                "The last loss was not finite.".to_owned()
            };
            let at = attempt.end;
            Some(Cause {
                reason: Reason::Nan,
                at,
                node: None,
                rank: None,
                gpu: None,
                evidence,
                hang: Hang::default(),
                basis: CauseBasis::NonFiniteLoss,
                quote: None,
            })
        }
        logged => logged,
    }
}

/// Returns the cause of an attempt that died, taking its GPUs into account. A GPU's fault is the
/// cause if no progress followed it, and no other failure came clearly before it.
pub fn with_gpu_faults(attempt: &Attempt<'_>, faults: &[GpuFault]) -> Option<Cause> {
    let logged = attempt.cause.as_ref();
    let last_checkpoint_at = attempt
        .events_of_kind(EventKind::SaveDone)
        .next_back()
        .map_or(attempt.start, |event| event.at);
    let earliest = survived_until(attempt).max(last_checkpoint_at) - MAX_DISORDER_SECS;
    // A process that a fault kills outright may have run for another interval after its last line.
    let silent_until = attempt.end + attempt.track.as_ref().map_or(0.0, Track::last_interval_secs);
    let latest = logged.map_or(silent_until, |cause| cause.at) + MAX_FAULT_DELAY_SECS;
    let Some(fault) = faults.iter().find(|fault| (earliest..=latest).contains(&fault.at)) else {
        return logged.cloned();
    };
    let on_same_node = logged.filter(|cause| cause.node.is_some() && cause.node == fault.node);
    Some(Cause {
        reason: Reason::Hardware,
        at: logged.map_or(attempt.end, |cause| cause.at),
        node: fault.node.clone(),
        rank: on_same_node.and_then(|cause| cause.rank),
        gpu: Some(fault.uuid.clone()),
        evidence: fault.evidence.clone(),
        hang: Hang::default(),
        basis: CauseBasis::GpuFault,
        quote: None,
    })
}

/// Returns the cause that the failures among these lines point to. The lines are in order of time.
pub fn from_lines<'a>(
    attempt: &Attempt<'_>,
    lines: impl Iterator<Item = SourcedEvent<'a>>,
) -> Option<Cause> {
    blame(attempt, lines.filter_map(FailureLine::new).collect())
}

/// Returns the cause that the attempt's failure lines point to, leaving out the harmless ones.
fn logged_cause(attempt: &Attempt<'_>, was_replaced: bool) -> Option<Cause> {
    blame(attempt, deadly_failures(attempt, was_replaced, |_, _| {}))
}

/// Returns every failure line of the attempt but the one that is blamed, each with the reason. The
/// lines must have been quoted.
pub fn dismissed_failures<'a>(
    attempt: &Attempt<'a>,
    was_replaced: bool,
) -> Vec<(&'a LifecycleEvent, Dismissal)> {
    let mut dismissed = Vec::new();
    let deadly = deadly_failures(attempt, was_replaced, |event, why| dismissed.push((event, why)));
    let blamed = attempt.cause.as_ref().map(|cause| &cause.quote);
    let others = deadly
        .iter()
        .map(|failure| failure.line.event)
        .filter(|event| Some(&event.quote) != blamed);
    dismissed.extend(others.map(|event| (event, Dismissal::NotFirstCause)));
    dismissed
}

/// Returns the failure lines that ended the attempt, and passes each of the others to `dismiss`.
fn deadly_failures<'a>(
    attempt: &Attempt<'a>,
    was_replaced: bool,
    mut dismiss: impl FnMut(&'a LifecycleEvent, Dismissal),
) -> Vec<FailureLine<'a>> {
    let mut remove = |failures: &mut Vec<FailureLine<'a>>,
                      why,
                      is_harmless: &dyn Fn(&LifecycleEvent) -> bool| {
        let harmless = failures.extract_if(.., |failure| is_harmless(failure.line.event));
        harmless.for_each(|failure| dismiss(failure.line.event, why));
    };
    let mut failures = attempt.events.iter().copied().filter_map(FailureLine::new).collect();
    let survived_until = survived_until(attempt);
    remove(&mut failures, Dismissal::Survived, &|event| event.until <= survived_until);
    if let Some(ended_at) = attempt.end_line_at()
        && !attempt.has_unfinished_checkpoint()
    {
        // Shutting down prints errors, such as `Exception ignored in: <function f>`. After the end
        // of training, only a root cause is a failure.
        remove(&mut failures, Dismissal::BeforeEnd, &|event| event.at < ended_at);
        if !failures.iter().any(|failure| failure.role() == Role::Root) {
            remove(&mut failures, Dismissal::DuringShutdown, &|_| true);
        }
    }
    let ended_attempt = |failure: &FailureLine<'_>| {
        let event = failure.line.event;
        event.is_fatal() || event.until > attempt.end - MAX_DYING_SECS
    };
    if !was_replaced && !failures.iter().any(ended_attempt) {
        remove(&mut failures, Dismissal::LogWentOn, &|_| true);
    }
    if !was_replaced && were_survived_before(&failures, attempt, survived_until) {
        remove(&mut failures, Dismissal::SurvivedBefore, &|_| true);
    }
    failures
}

/// Whether the `trailing` failures only repeat exceptions that came between the attempt's steps, as
/// in a job that prints a traceback for each sample that it skips. Any sign of a death from a
/// launcher, a scheduler or an exit status rules that out.
fn were_survived_before(
    trailing: &[FailureLine<'_>],
    attempt: &Attempt<'_>,
    survived_until: Time,
) -> bool {
    let Some(track) = &attempt.track else { return false };
    let mut roots = trailing.iter().filter(|line| line.role() == Role::Root).peekable();
    if roots.peek().is_none()
        || trailing.iter().any(|line| line.line.event.is_fatal())
        || attempt.sources.iter().any(|events| events.source.digest.failed_exit().is_some())
    {
        return false;
    }
    let survived: HashSet<String> = (attempt.events.iter().copied())
        .filter(|line| line.event.at >= track.first.at && line.event.until <= survived_until)
        .filter_map(|line| FailureLine::new(line)?.exception_wording())
        .collect();
    roots.all(|line| line.exception_wording().is_some_and(|wording| survived.contains(&wording)))
}

/// Returns the time up to which failures were harmless, because the attempt got further afterwards.
fn survived_until(attempt: &Attempt<'_>) -> Time {
    let stepped = attempt.track.as_ref().map(|track| stepped_until(attempt, track));
    let loop_began = attempt.events_of_kind(EventKind::TrainStart).next().map(|event| event.at);
    let restored = attempt.events_of_kind(EventKind::Restore).next().map(|event| event.at);
    [stepped, loop_began, restored].into_iter().flatten().fold(f64::MIN, f64::max)
}

/// Returns the time up to which the step lines prove that the attempt was healthy.
fn stepped_until(attempt: &Attempt<'_>, track: &Track) -> Time {
    let is_buffered =
        track.is_buffered() || (track.lag > MAX_DISORDER_SECS && track.bar_appeared.is_none());
    let stepped_until = if !track.timed {
        track.last().at
    } else if is_buffered {
        track.last().at - MAX_FLUSH_AT_EXIT_SECS
    } else {
        track.last().at - MAX_DISORDER_SECS - track.resolution
    };

    // A signal is handled at the end of the current step, so a step line may still follow it.
    let last_signal = attempt.events.iter().rfind(|line| {
        let role = line.event.failure().map(|failure| failure.role);
        matches!(role, Some(Role::Signal | Role::Scheduler))
    });
    let earliest_fatal_signal = stepped_until - track.last_interval_secs() - MAX_DYING_SECS;
    match last_signal.map(|line| line.event.at - TIE_BREAK_SECS) {
        Some(before_signal) if before_signal > earliest_fatal_signal => {
            before_signal.min(stepped_until)
        }
        _ => stepped_until,
    }
}

/// Chooses the line to blame among failures in order of time, and the node and rank if it is their
/// fault.
fn blame(attempt: &Attempt<'_>, mut failures: Vec<FailureLine<'_>>) -> Option<Cause> {
    let all_lines = Vec::from_iter(failures.iter().map(|failure| failure.line));
    drop_waiters_errors(&mut failures);
    // A wrapper script raises an exception when its workers fail. Unlike theirs, it has no rank.
    if failures.iter().any(|line| line.role() == Role::Root && line.failure.rank.is_some()) {
        failures
            .retain(|line| line.failure.rank.is_some() || line.failure.reason != Reason::Exception);
    }
    let blamed = choose_line(&failures)?;
    let mut cause = Cause {
        reason: blamed.failure.reason,
        at: failures[0].at(),
        node: None,
        rank: None,
        gpu: None,
        evidence: blamed.failure.evidence.clone(),
        hang: Hang::default(),
        basis: CauseBasis::Line(blamed.role()),
        quote: blamed.line.event.quote.clone(),
    };
    if blamed.role() == Role::Root && !blamed.may_be_a_waiters {
        let summary = launcher_summary(blamed, &failures);
        cause.rank = blamed.failure.rank.or(summary.and_then(|summary| summary.failure.rank));
        if !is_shared_by_nodes(blamed, &failures) {
            cause.node = blamed.node().or(summary.and_then(|summary| summary.node())).cloned();
        }
    } else if blamed.line.event.is_timeout() {
        cause.hang = Hang::find(attempt, &all_lines);
        (cause.rank, cause.node) = (cause.hang.rank(), cause.hang.node());
    }
    Some(cause)
}

/// Removes the exceptions and kills that only follow from a time-out in the same pod or job's output.
/// An aborted collective leaves garbage in its tensors, so a waiter may then raise any error.
fn drop_waiters_errors(failures: &mut Vec<FailureLine<'_>>) {
    let mut waiters = RankSet::default();
    let all_waits = failures.iter().flat_map(|line| &line.failure.waits);
    all_waits.for_each(|waits| waiters.add_all(&waits.waiters));
    let mut first_timeouts: HashMap<&String, Time> = HashMap::new();
    failures.retain_mut(|line| {
        let unit = &line.line.source_events.source.origin.unit;
        if line.line.event.is_timeout() {
            first_timeouts.entry(unit).or_insert(line.at());
        }
        let can_follow = line.role() == Role::Root
            && matches!(line.failure.reason, Reason::Exception | Reason::Nan | Reason::Killed);
        let Some(&timeout_at) = first_timeouts.get(unit).filter(|_| can_follow) else {
            return true;
        };
        match line.failure.rank.filter(|_| !waiters.is_empty()) {
            Some(rank) => !waiters.contains(rank),
            None => {
                line.may_be_a_waiters = true;
                line.at() - timeout_at <= MAX_DEATH_REPORT_SECS
            }
        }
    });
}

/// Whether another node failed for the same reason at about the same time.
fn is_shared_by_nodes(blamed: FailureLine<'_>, failures: &[FailureLine<'_>]) -> bool {
    failures.iter().any(|other| {
        other.role() == Role::Root
            && other.failure.reason == blamed.failure.reason
            && other.node() != blamed.node()
            && other.at() - blamed.at() < SHARED_FAILURE_SECS
    })
}

/// Returns the launcher's summary of the blamed failure, which names a host and a rank.
///
/// A launcher names the first of its workers to exit, and that worker may only have printed an
/// echo. So the summary must name the blamed rank or, if that is unknown, there must be no echo.
fn launcher_summary<'a>(
    blamed: FailureLine<'_>,
    failures: &[FailureLine<'a>],
) -> Option<FailureLine<'a>> {
    let has_echoes = failures.iter().any(|line| line.role() == Role::Echo);
    failures.iter().copied().find(|other| {
        let is_same_worker =
            blamed.failure.rank.map_or(!has_echoes, |rank| other.failure.rank == Some(rank));
        is_same_worker
            && other.role() == Role::Hint
            && other.failure.node.is_some()
            && other.line.source_events.source.origin.unit
                == blamed.line.source_events.source.origin.unit
    })
}

/// Returns the first line that can be a cause, or the line that explains it. If there is none, it
/// returns the most telling symptom.
fn choose_line<'a>(failures: &[FailureLine<'a>]) -> Option<FailureLine<'a>> {
    let with_role = |role: Role| failures.iter().copied().filter(move |line| line.role() == role);
    let first_echo_at = with_role(Role::Echo).next().map_or(f64::MAX, |line| line.at());
    let can_be_cause = |line: &FailureLine<'_>| match line.role() {
        Role::Root | Role::Scheduler => true,
        // A signal after an echo is the launcher stopping the ranks that are left.
        Role::Signal => line.at() <= first_echo_at + MAX_DISORDER_SECS,
        Role::Echo | Role::Hint => false,
    };
    if let Some(first) = failures.iter().copied().find(can_be_cause) {
        return Some(explanation(first, failures).unwrap_or(first));
    }
    let first_with_known_reason =
        |role: Role| with_role(role).min_by_key(|line| line.failure.reason == Reason::Unknown);
    first_with_known_reason(Role::Echo)
        .or_else(|| with_role(Role::Signal).next())
        .or_else(|| first_with_known_reason(Role::Hint))
}

/// Returns the line that explains a bare exception, kill or signal, if one follows soon enough:
///
/// ```text
/// Received 15 death signal, shutting down workers
/// slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:10:00 DUE TO TIME LIMIT ***
/// ```
fn explanation<'a>(
    first: FailureLine<'_>,
    failures: &[FailureLine<'a>],
) -> Option<FailureLine<'a>> {
    let max_delay = match (first.failure.reason, first.role()) {
        (_, Role::Signal) | (Reason::Killed, Role::Root) => MAX_EXPLANATION_DELAY_SECS,
        (Reason::Exception, _) => MAX_EXCEPTION_CHAIN_SECS,
        _ => return None,
    };
    failures.iter().copied().find(|line| {
        let is_specific = match line.role() {
            Role::Root => !matches!(line.failure.reason, Reason::Exception | Reason::Killed),
            Role::Scheduler => {
                line.failure.reason != Reason::Killed || first.role() == Role::Signal
            }
            _ => false,
        };
        is_specific && line.at() - first.at() <= max_delay
    })
}

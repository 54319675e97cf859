//! Groups the process spans of all sources into attempts (rule 2).
//!
//! Spans are taken in the order of their starts. Each one either opens a new attempt, or joins the
//! current attempt as a replica. Events and steps are then assigned to the attempts by their times.

use std::collections::HashMap;

use super::attempt::{Attempt, AttemptStart, Cause, MAX_CLOCK_SKEW_SECS, SourcedEvent};
use super::cause;
use super::process_span::{self, ProcessSpan};
use super::rollout;
use super::track::{SeriesPart, Track};
use super::writers_end;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::EventKind;
use crate::model::event::{Reason, Role};
use crate::util::time::Time;

/// A failure line within this time of a span's first or last line is taken to be that first or last
/// output. The lines of one traceback are printed together.
const TRACEBACK_SECS: f64 = 1.0;

/// An attempt while it is being put together.
struct Draft<'a> {
    start_reason: AttemptStart,
    /// Sorted by their starts. The first span opened the attempt.
    spans: Vec<ProcessSpan<'a>>,
    events: Vec<SourcedEvent<'a>>,
    series_parts: Vec<SeriesPart<'a>>,
}

/// Returns the attempts of a workload, oldest first.
pub fn into_attempts<'a>(sources: &'a [SourceEvents<'a>]) -> Vec<Attempt<'a>> {
    let mut drafts = group_spans(sources);
    let starts: Vec<Time> = drafts.iter().map(|draft| draft.spans[0].start).collect();
    assign_events(sources, &starts, &mut drafts);

    let mut attempts: Vec<Attempt<'a>> = Vec::with_capacity(drafts.len());
    for (index, draft) in drafts.into_iter().enumerate() {
        let mut attempt = draft.finish(starts.get(index + 1).copied());
        if let Some(previous) = attempts.last()
            && attempt.starts_mid_source
        {
            attempt.earliest = previous.end;
        }
        attempts.push(attempt);
    }
    for source in sources.iter().filter(|source| !source.undated_failures.is_empty()) {
        explain_with_undated_failures(&mut attempts, source);
    }
    rollout::divide_overlaps(&mut attempts);
    attempts
}

fn group_spans<'a>(sources: &'a [SourceEvents<'a>]) -> Vec<Draft<'a>> {
    let mut spans: Vec<ProcessSpan<'a>> =
        sources.iter().flat_map(process_span::split_at_restarts).collect();
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));

    let mut drafts: Vec<Draft<'a>> = Vec::new();
    for span in spans {
        let start_reason = match drafts.last_mut() {
            None => AttemptStart::FirstLine,
            Some(current) => match opens_attempt(&span, &current.spans) {
                // For a span in the middle of a log, the lines that showed the restart say most.
                Some(reason) => span.restart.map_or(reason, AttemptStart::RestartInLog),
                None => {
                    current.spans.push(span);
                    continue;
                }
            },
        };
        let spans = vec![span];
        drafts.push(Draft { start_reason, spans, events: Vec::new(), series_parts: Vec::new() });
    }
    drafts
}

/// Returns why `span` opens a new attempt, or `None` if it is a replica of the `current` one. The
/// rules are tried in order, from the strongest evidence to the weakest.
fn opens_attempt(span: &ProcessSpan<'_>, current: &[ProcessSpan<'_>]) -> Option<AttemptStart> {
    let owner_restarts = |span: &ProcessSpan<'_>| span.origin().pod.as_ref()?.attempt;
    let restarts_so_far = current.iter().filter_map(owner_restarts).max();
    if restarts_so_far.is_some() && owner_restarts(span) > restarts_so_far {
        return Some(AttemptStart::OwnerRestarted);
    }
    if current.iter().any(|other| rollout::replaces(span.source_events, other.source_events)) {
        return Some(AttemptStart::ReplicaReplaced);
    }

    let has_ended = |other: &ProcessSpan<'_>| other.end <= span.start;
    let stepping =
        || current.iter().filter(|other| other.first_step_at.is_some_and(|at| at < span.start));
    let keeps_stepping = |other: &ProcessSpan<'_>| {
        let steady = &other.source_events.index.steady_stretches;
        !has_ended(other) && steady.any_encloses(span.start, span.start + MAX_CLOCK_SKEW_SECS)
    };
    if stepping().any(keeps_stepping) {
        return None;
    }

    let mut ended = current.iter().filter(|other| has_ended(other));
    if let Some(reason) = ended.find_map(|other| succeeds_ended_span(span, other)) {
        return Some(reason);
    }
    if current.iter().any(|other| replaces_pod(span, other.source_events)) {
        return Some(AttemptStart::ReplicaReplaced);
    }
    // The event files of replicas have been joined, so each further one is another process's.
    if span.opens_event_file() && current.iter().any(ProcessSpan::opens_event_file) {
        return Some(AttemptStart::NewEventFile);
    }
    if current.iter().any(|other| is_later_slurm_launch(span, other)) {
        return Some(if span.shows_process_starting() {
            AttemptStart::NewLogWithStartLine
        } else {
            AttemptStart::NewLogAfterLastLine
        });
    }
    // A `.err` and its `.out` are one process, and a pod's containers run side by side.
    if current.iter().any(|other| other.origin().is_in_same_unit(span.origin())) {
        return None;
    }

    if stepping().next().is_none() {
        opens_attempt_before_any_step(span, current)
    } else if span.shows_process_starting() {
        Some(AttemptStart::NewLogWithStartLine)
    } else if stepping().all(has_ended) && !is_quiet_replica(span, current) {
        Some(AttemptStart::NewLogAfterLastLine)
    } else {
        None
    }
}

/// Returns how `span` follows on from a span that has ended, if it runs in the same place.
fn succeeds_ended_span(span: &ProcessSpan<'_>, ended: &ProcessSpan<'_>) -> Option<AttemptStart> {
    let (new, old) = (span.origin(), ended.origin());
    if new.id == old.id && new.is_in_same_unit(old) {
        return Some(
            span.restart.map_or(AttemptStart::ReplicaReplaced, AttemptStart::RestartInLog),
        );
    }
    let is_same_container = new.container.is_some()
        && new.container == old.container
        && new.is_in_volume == old.is_in_volume;
    if is_same_container && new.unit == old.unit {
        Some(AttemptStart::ContainerRestarted)
    } else if is_same_container && new.replica.is_some() && new.replica == old.replica {
        Some(AttemptStart::ReplicaReplaced)
    } else {
        None
    }
}

/// Whether `span` trains in a step that its Slurm job launched after the training of `earlier` had
/// ended. A step that shows no training, such as one that copies results, starts no attempt.
fn is_later_slurm_launch(span: &ProcessSpan<'_>, earlier: &ProcessSpan<'_>) -> bool {
    let launch = |span: &ProcessSpan<'_>| span.origin().slurm_launch().unwrap_or(0);
    let trains =
        |span: &ProcessSpan<'_>| span.first_step_at.is_some() || span.shows_process_starting();
    launch(span) > launch(earlier)
        && span.origin().is_in_same_unit(earlier.origin())
        && earlier.end <= span.start
        && trains(span)
        && trains(earlier)
}

/// Whether `span` is a new pod in the place of the pod of `old`. The old pod may seem to outlast
/// the start of the new one by as much as their clocks can differ.
fn replaces_pod(span: &ProcessSpan<'_>, old: &SourceEvents<'_>) -> bool {
    let (new_origin, old_origin) = (span.origin(), &old.source.origin);
    new_origin.is_from_pod()
        && new_origin.replica.is_some()
        && new_origin.container == old_origin.container
        && new_origin.replica == old_origin.replica
        && new_origin.unit != old_origin.unit
        && old.span.1 < span.start + MAX_CLOCK_SKEW_SECS
}

/// Decides for a new log while the `current` attempt has printed no step. Replicas come up one by
/// one and may be silent for minutes, so it is not enough that the other logs have ended.
fn opens_attempt_before_any_step(
    span: &ProcessSpan<'_>,
    current: &[ProcessSpan<'_>],
) -> Option<AttemptStart> {
    if !current.iter().all(|other| other.end <= span.start) {
        return None;
    }
    let died = |other: &ProcessSpan<'_>| {
        other.events.iter().any(|event| {
            event.is_fatal()
                || (event.failure().is_some() && event.until > other.end - TRACEBACK_SECS)
        })
    };
    if current.iter().any(died) {
        return Some(AttemptStart::NewLogAfterFailure);
    }
    // Replicas enter the training loop together, so a much later entry is another attempt's.
    let began_loop_earlier = |other: &ProcessSpan<'_>| {
        other.begins_training_loop() && span.start > other.end + MAX_CLOCK_SKEW_SECS
    };
    (span.begins_training_loop() && current.iter().any(began_loop_earlier))
        .then_some(AttemptStart::NewLogWithStartLine)
}

/// Whether `span` is a replica whose log starts late, because it prints only its checkpoints or
/// only its failure. The log of such a rank may consist of one line:
///
/// ```text
/// [rank1]:[E ProcessGroupNCCL.cpp:694] Watchdog caught collective operation timeout
/// ```
fn is_quiet_replica(span: &ProcessSpan<'_>, current: &[ProcessSpan<'_>]) -> bool {
    let Some(first_event) = span.events.first() else { return false };
    if span.first_step_at.is_some() {
        return false;
    }
    let Some(failure) = first_event.failure() else { return !first_event.is_startup() };
    let fails_with_the_others = first_event.at - span.start < TRACEBACK_SECS
        && current.iter().any(|other| span.start - other.end < MAX_DISORDER_SECS);
    failure.role == Role::Echo || fails_with_the_others
}

/// Gives each event and step to the attempt in which its time falls. They cannot simply go with
/// their span, because the span of a quiet replica may last through several attempts.
fn assign_events<'a>(sources: &'a [SourceEvents<'a>], starts: &[Time], drafts: &mut [Draft<'a>]) {
    let mut last_attempt_of: HashMap<*const SourceEvents<'a>, usize> = HashMap::new();
    for (index, draft) in drafts.iter().enumerate() {
        let members = draft.spans.iter().map(|span| std::ptr::from_ref(span.source_events));
        last_attempt_of.extend(members.map(|source| (source, index)));
    }

    for (source_index, source) in sources.iter().enumerate() {
        // A replaced pod's last lines may come after its successor's first, because it is slow to
        // exit or their clocks differ. Those lines stay in the replaced pod's attempt.
        let is_replaced_after = |index: &usize| {
            let next_spans = drafts.get(index + 1).map_or(&[][..], |next| &next.spans);
            next_spans.iter().any(|span| {
                replaces_pod(span, source) || rollout::replaces(span.source_events, source)
            })
        };
        let last_attempt = last_attempt_of.get(&std::ptr::from_ref(source)).copied();
        let max_index = last_attempt.filter(is_replaced_after).unwrap_or(usize::MAX);
        let attempt_at = |at: Time| {
            starts.partition_point(|start| *start <= at).saturating_sub(1).min(max_index)
        };

        for &event in &source.events {
            let mut index = attempt_at(event.at);
            // One line may end a training and begin the next. The end belongs to the earlier one.
            if event.kind == EventKind::End && starts[index] == event.at {
                index = index.saturating_sub(1);
            }
            drafts[index].events.push(SourcedEvent { event, source_events: source });
        }
        for series in &source.series {
            // Steps at an even pace did not restart. If they cross the start of an attempt, the
            // clocks differ, so they are kept together.
            let parts = series
                .points
                .chunk_by(|a, b| b.intervals > 1 || attempt_at(a.at) == attempt_at(b.at));
            for points in parts {
                let part = SeriesPart { source_index, series, points };
                drafts[attempt_at(points[0].at)].series_parts.push(part);
            }
        }
    }
}

impl<'a> Draft<'a> {
    /// Builds the attempt. `next_start` is the start of the attempt that follows it, if one does.
    fn finish(self, next_start: Option<Time>) -> Attempt<'a> {
        let Self { start_reason, spans, mut events, series_parts } = self;
        events.sort_by(|a, b| a.event.at.total_cmp(&b.event.at));

        let mut track = Track::merge(&series_parts);
        if let Some(track) = &mut track
            && track.numbered
            && track.total_steps.is_none()
        {
            let declared =
                spans.iter().find_map(|span| span.source_events.declared_total(track.last().at));
            track.total_steps = declared.filter(|total| track.last().step <= *total as f64);
        }

        let start = spans[0].start;
        let latest_end = next_start.unwrap_or(f64::MAX);
        let span_ends = spans.iter().map(|span| span.end).filter(|end| *end <= latest_end);
        let event_ends = events.iter().map(|line| line.event.until);
        let last_step_at = track.as_ref().map(|track| track.last().at);
        let end = span_ends.chain(event_ends).chain(last_step_at).fold(start, f64::max);

        let mut sources: Vec<&SourceEvents<'a>> =
            spans.iter().map(|span| span.source_events).collect();
        sources.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let last_unnumbered_step_at = series_parts
            .iter()
            .filter(|part| !part.series.numbered && part.series.timed)
            .filter_map(|part| Some(part.points.last()?.at))
            .reduce(f64::max);

        let is_later_launch = spans[0].origin().slurm_launch() > Some(0);

        let mut attempt = Attempt {
            start,
            start_reason,
            restart_line: spans[0].restart_line,
            earliest: start,
            end: end.min(latest_end),
            starts_mid_source: (spans[0].restart.is_some() && start > sources[0].span.0)
                || is_later_launch,
            sources,
            events,
            series_parts,
            track,
            last_unnumbered_step_at,
            cause: None,
            writers_end: None,
            is_outlived: false,
            ends_stage: false,
        };
        attempt.cause = cause::from_logs(&attempt, next_start.is_some());
        // This comes after the cause, since a process that is slow to exit has not survived its error.
        attempt.writers_end = writers_end::find(&attempt, next_start);
        if let Some(writers_end) = attempt.writers_end {
            attempt.end = writers_end.end_of(&attempt).min(latest_end);
        }
        attempt
    }
}

/// Blames the source's undated failures for one attempt of the same process: the last one that was
/// replaced for no known reason, or else the final one, unless that succeeded (rule 8).
fn explain_with_undated_failures(attempts: &mut [Attempt<'_>], source: &SourceEvents<'_>) {
    let unit = &source.source.origin.unit;
    let is_unexplained = |attempt: &Attempt<'_>| {
        attempt.cause.as_ref().is_none_or(|cause| cause.reason == Reason::Unknown)
            && !attempt.succeeded()
            && attempt.sources.iter().any(|other| other.source.origin.unit == *unit)
    };
    let Some((last, replaced)) = attempts.split_last_mut() else { return };
    let mut candidates = replaced.iter_mut().rev().chain([last]);
    if let Some(attempt) = candidates.find(|attempt| is_unexplained(attempt)) {
        let lines = source
            .undated_failures
            .iter()
            .map(|event| SourcedEvent { event, source_events: source });
        attempt.cause =
            cause::from_lines(attempt, lines).map(|cause| Cause { at: attempt.end, ..cause });
    }
}

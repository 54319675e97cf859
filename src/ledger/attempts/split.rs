use std::collections::HashMap;

use super::attempt::{Attempt, Cause, SKEW, Sourced};
use super::cause;
use super::process_span::{self, ProcessSpan};
use super::track::{Piece, Track};
use crate::ledger::normalize::lookup;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{EventKind, LifecycleEvent};
use crate::model::event::{Reason, Role};
use crate::util::time::Time;

pub fn split<'a>(evidence: &'a [SourceEvents<'a>]) -> Vec<Attempt<'a>> {
    let mut lives: Vec<ProcessSpan<'a>> = evidence.iter().flat_map(process_span::lives).collect();
    lives.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut groups: Vec<Vec<ProcessSpan<'a>>> = Vec::new();
    for life in lives {
        match groups.last_mut() {
            Some(group) if !opens_attempt(&life, group) => group.push(life),
            _ => groups.push(vec![life]),
        }
    }

    // A quiet replica's life may span several attempts, so events go by their time.
    let starts: Vec<Time> = groups.iter().map(|group| group[0].start).collect();
    let index_at = |at: Time| starts.partition_point(|start| *start <= at).saturating_sub(1);
    let mut marks: Vec<Vec<Sourced<'a>>> = groups.iter().map(|_| Vec::new()).collect();
    let mut pieces: Vec<Vec<Piece<'a>>> = groups.iter().map(|_| Vec::new()).collect();
    let mut last_group_of: HashMap<*const SourceEvents<'a>, usize> = HashMap::new();
    for (index, group) in groups.iter().enumerate() {
        last_group_of.extend(group.iter().map(|life| (std::ptr::from_ref(life.evidence), index)));
    }
    for (source, from) in evidence.iter().enumerate() {
        // Its last lines may come after its successor's first: it is slow to leave, or their clocks differ.
        let own = last_group_of.get(&std::ptr::from_ref(from)).copied();
        let is_outlived = |own: &usize| {
            groups.get(own + 1).into_iter().flatten().any(|next| takes_place_of(next, from))
        };
        let last = own.filter(is_outlived).unwrap_or(usize::MAX);
        let index_at = |at: Time| index_at(at).min(last);
        for &mark in &from.marks {
            // One line may end a training and begin the next.
            let index = index_at(mark.at);
            let is_shared = mark.what == EventKind::End && starts[index] == mark.at;
            marks[index.saturating_sub(usize::from(is_shared))].push(Sourced { mark, from });
        }
        for run in &from.runs {
            // A stretch is not cut: if it crosses a boundary, the clocks differ.
            for knots in
                run.knots.chunk_by(|a, b| b.intervals > 1 || index_at(a.at) == index_at(b.at))
            {
                pieces[index_at(knots[0].at)].push(Piece { source, run, knots });
            }
        }
    }
    let next_starts = starts.iter().skip(1).copied().chain([f64::MAX]);
    let mut attempts: Vec<_> = (groups.iter().zip(marks).zip(pieces).zip(next_starts))
        .map(|(((group, marks), pieces), next_start)| assemble(group, marks, &pieces, next_start))
        .collect();
    for index in 1..attempts.len() {
        if attempts[index].is_inner {
            attempts[index].earliest = attempts[index - 1].end;
        }
    }
    evidence.iter().for_each(|each| explain_with_undated(&mut attempts, each));
    attempts
}

/// Failures with no time explain the last attempt of their files that was replaced for no known
/// reason, or else the last one, unless that succeeded.
fn explain_with_undated(attempts: &mut [Attempt<'_>], from: &SourceEvents<'_>) {
    let unit = &from.source.origin.unit;
    let is_unexplained = |attempt: &Attempt<'_>| {
        let is_vague = attempt.cause.as_ref().is_none_or(|cause| cause.reason == Reason::Unknown);
        is_vague
            && !attempt.succeeded()
            && attempt.sources.iter().any(|each| each.source.origin.unit == *unit)
    };
    let Some(last) = attempts.len().checked_sub(1).filter(|_| !from.undated_failures.is_empty())
    else {
        return;
    };
    let index = attempts[..last]
        .iter()
        .rposition(is_unexplained)
        .or(is_unexplained(&attempts[last]).then_some(last));
    if let Some(attempt) = index.map(|index| &mut attempts[index]) {
        let lines = from.undated_failures.iter().map(|mark| Sourced { mark, from });
        attempt.cause = cause::among(lines).map(|cause| Cause { at: attempt.end, ..cause });
    }
}

fn assemble<'a>(
    group: &[ProcessSpan<'a>],
    mut marks: Vec<Sourced<'a>>,
    pieces: &[Piece<'a>],
    next_start: Time,
) -> Attempt<'a> {
    marks.sort_by(|a, b| a.mark.at.total_cmp(&b.mark.at));
    let mut track = Track::merge(pieces);
    if let Some(track) = &mut track {
        let declared = group.iter().find_map(|life| life.evidence.declared_total());
        track.total_steps = track
            .total_steps
            .or(declared.filter(|total| track.numbered && track.last().step <= *total as f64));
    }
    let start = group[0].start;
    let last_lines = group.iter().map(|life| life.end).filter(|end| *end <= next_start);
    let last_events =
        marks.iter().map(|each| each.mark.until).chain(track.iter().map(|track| track.last().at));
    let mut sources: Vec<&SourceEvents<'a>> = group.iter().map(|life| life.evidence).collect();
    sources.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let unnumbered = pieces.iter().filter(|piece| !piece.run.numbered && piece.run.timed);
    let mut attempt = Attempt {
        start,
        earliest: start,
        end: last_lines.chain(last_events).fold(start, f64::max).min(next_start),
        is_inner: start > group[0].evidence.span.0,
        sources,
        marks,
        track,
        last_unnumbered: unnumbered
            .filter_map(|piece| piece.knots.last())
            .map(|knot| knot.at)
            .reduce(f64::max),
        cause: None,
    };
    attempt.cause = cause::of(&attempt, next_start < f64::MAX);
    attempt
}

/// Whether it is a new pod in the place of one that ends at about that time, or earlier.
fn takes_place_of(life: &ProcessSpan<'_>, old: &SourceEvents<'_>) -> bool {
    let (own, theirs) = (&life.evidence.source.origin, &old.source.origin);
    own.is_of_pod()
        && own.replica.is_some()
        && (&own.container, &own.replica) == (&theirs.container, &theirs.replica)
        && own.unit != theirs.unit
        && old.span.1 < life.start + SKEW
}

fn opens_attempt(life: &ProcessSpan<'_>, group: &[ProcessSpan<'_>]) -> bool {
    let origin = &life.evidence.source.origin;
    let round = |life: &ProcessSpan<'_>| life.evidence.source.origin.pod.as_ref()?.attempt;
    if group.iter().map(round).max().flatten().is_some_and(|latest| round(life) > Some(latest)) {
        return true;
    }
    let is_over = |other: &&ProcessSpan<'_>| other.end <= life.start;
    let steps_go_on = |other: &ProcessSpan<'_>| {
        other.evidence.index.steady_stretches.any_encloses(life.start, life.start + SKEW)
    };
    let stepping =
        || group.iter().filter(|other| other.first_report.is_some_and(|at| at < life.start));
    if stepping().any(|other| !is_over(&other) && steps_go_on(other)) {
        return false;
    }
    let replaces = |other: &ProcessSpan<'_>| {
        let theirs = &other.evidence.source.origin;
        let same_container = origin.container.is_some()
            && (&origin.container, origin.is_in_volume) == (&theirs.container, theirs.is_in_volume);
        (origin.id == theirs.id && origin.is_beside(theirs))
            || (same_container
                && (origin.unit == theirs.unit
                    || (origin.replica.is_some() && origin.replica == theirs.replica)))
    };
    if group.iter().filter(is_over).any(replaces)
        || group.iter().any(|other| takes_place_of(life, other.evidence))
    {
        return true;
    }
    // A `.err` and its `.out` are one process, and a pod's containers run side by side.
    if group.iter().any(|other| other.evidence.source.origin.is_beside(origin)) {
        return false;
    }
    let all_over = group.iter().all(|other| is_over(&other));
    let died = |other: &ProcessSpan<'_>| {
        other.marks.iter().any(|mark| {
            mark.is_fatal() || (mark.failure().is_some() && mark.until > other.end - 1.0)
        })
    };
    if stepping().next().is_none() {
        let both_lead = |other: &ProcessSpan<'_>| {
            [life, other]
                .iter()
                .all(|each| each.marks.iter().any(|mark| mark.what == EventKind::TrainStart))
        };
        return all_over
            && group
                .iter()
                .any(|other| died(other) || (both_lead(other) && life.start > other.end + SKEW));
    }
    // A replica that prints only saves, or only its last words, may start its log late.
    let is_last_words = |mark: &LifecycleEvent, role: Role| {
        role == Role::Echo
            || (mark.at - life.start < 1.0
                && group.iter().any(|other| life.start - other.end < lookup::DISORDER))
    };
    let is_bystander = life.first_report.is_none()
        && life.marks.first().is_some_and(|mark| {
            mark.failure().map_or(!mark.begins(), |failure| is_last_words(mark, failure.role))
        });
    life.begins() || (stepping().all(|other| is_over(&other)) && !is_bystander)
}

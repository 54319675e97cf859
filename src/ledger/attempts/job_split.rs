//! Which attempts are one job, where several jobs go by one name (rule 10).

use super::attempt::Attempt;
use super::track::Track;
use crate::model::digest::{EventKind, LifecycleEvent};

pub fn into_jobs<'a, 'b>(
    attempts: &'a [Attempt<'b>],
    tied: bool,
    timeout: f64,
) -> Vec<&'a [Attempt<'b>]> {
    let (mut jobs, mut first) = (Vec::new(), 0);
    for index in 1..attempts.len() {
        let (before, after) = (&attempts[index - 1], &attempts[index]);
        let goes_on = match before.scheduled().zip(after.scheduled()) {
            _ if tied => true,
            Some((one, other)) if one.id != other.id => {
                is_chained(&attempts[first..index], &attempts[index..])
            }
            _ => goes_on_from(after, before, timeout),
        };
        if !goes_on {
            jobs.push(&attempts[first..index]);
            first = index;
        }
    }
    jobs.extend(Some(&attempts[first..]).filter(|rest| !rest.is_empty()));
    jobs
}

fn restore<'a>(attempt: &Attempt<'a>) -> Option<&'a LifecycleEvent> {
    attempt.marks_of(EventKind::Restore).next_back().filter(|mark| mark.step != Some(0))
}

fn is_from_scratch(attempt: &Attempt<'_>) -> bool {
    restore(attempt).is_none() && attempt.track.as_ref().is_none_or(Track::starts_from_scratch)
}

fn goes_on_from(after: &Attempt<'_>, before: &Attempt<'_>, timeout: f64) -> bool {
    let same_unit = after.sources.iter().any(|own| {
        before.sources.iter().any(|other| own.source.origin.unit == other.source.origin.unit)
    });
    // A suspended workload is the same one, however long it waits.
    let is_soon = after.start - before.end < timeout
        || before.pods().zip(after.pods()).any(|(pod, _)| pod.owner.uid.is_some());
    if before.succeeded() {
        // A planned exit leaves steps to do, and whoever restores its checkpoint does them.
        let has_more = before.steps_left() > Some(0.0);
        !is_from_scratch(after) && (same_unit || (has_more && restore(after).is_some() && is_soon))
    } else if before.is_unharmed() && before.reached_total() && after.track.is_some() {
        !is_from_scratch(after)
    } else {
        // A requeued job is the same one, however long it waits.
        same_unit || is_soon || before.scheduled().zip(after.scheduled()).is_some()
    }
}

/// A scheduler's next job is part of the run if it takes up the steps where the run has left them.
/// Links that die in start-up show nothing, so those around them decide.
fn is_chained(run: &[Attempt<'_>], rest: &[Attempt<'_>]) -> bool {
    let shows = |next: &&Attempt<'_>| next.track.is_some() || restore(next).is_some();
    let last = run.iter().rev().find_map(|attempt| Some((attempt, attempt.track.as_ref()?)));
    let Some(((last, track), next)) = last.zip(rest.iter().find(shows)) else { return false };
    let first_report = next.track.as_ref().filter(|own| own.numbered).map(|own| own.first_step);
    let from = restore(next).and_then(|mark| mark.step).map(|step| step as f64).or(first_report);
    // Each trial of a sweep may start from the same checkpoint, which none of them wrote.
    let began = run.iter().find_map(|attempt| attempt.track.as_ref()).unwrap_or(track).first_step;
    let fits = |from: f64| from > began && from <= track.last().step + 2.0 * track.stride;
    !is_from_scratch(next)
        && !last.reached_total()
        && from.filter(|_| track.numbered).is_none_or(fits)
}

//! The trials of a search: its phases of that name.

use super::{Teller, to_the_millisecond};
use crate::model::digest::{PhaseSpan, TRIAL};
use crate::model::snapshot::detail::Trial;

pub fn of(teller: Teller<'_>) -> Vec<Trial> {
    let (account, life) = (teller.account, teller.account.lifetime());
    let phases =
        account.sources().into_iter().flat_map(|each| each.voices()).map(|own| &own.phases);
    let mut spans: Vec<(&PhaseSpan, bool)> = Vec::new();
    for phases in phases {
        spans.extend(phases.ended.iter().map(|span| (span, false)));
        spans.extend(phases.open().map(|span| (span, true)));
    }
    spans.retain(|(span, _)| span.name == TRIAL && life.contains(&span.end));
    spans.sort_by(|a, b| a.1.cmp(&b.1).then(a.0.end.total_cmp(&b.0.end)));

    // A log that tells only of their ends tells of their starts too, if they ran one at a time.
    let number = |span: &PhaseSpan| span.key.as_ref()?.parse::<u64>().ok();
    let is_serial = spans.array_windows().all(|[a, b]| number(a.0) < number(b.0))
        && account.chapters.iter().all(|chapter| chapter.attempt.sources.len() <= 2);
    let (mut trials, mut before) = (Vec::new(), None);
    for (span, is_open) in spans {
        let index = account.chapters.partition_point(|each| each.attempt.start <= span.end);
        let chapter = &account.chapters[index.saturating_sub(1)];
        let is_first = trials.is_empty() && number(span) > Some(0);
        let began = chapter.attempt.loop_began().filter(|at| *at <= span.end && !is_first);
        let follows = before.filter(|at| *at >= chapter.attempt.start).or(began);
        let start = if span.timed { Some(span.start) } else { follows.filter(|_| is_serial) };
        let is_running = index == account.chapters.len() && chapter.rollback.is_none();
        let state = match &span.outcome {
            _ if is_open && is_running && !account.status.is_final() => "running",
            _ if is_open => "interrupted",
            outcome => outcome.as_deref().unwrap_or("complete"),
        };
        let (result, end) = (
            span.trial.as_deref().cloned().unwrap_or_default(),
            Some(span.end).filter(|_| !is_open),
        );
        trials.push(Trial {
            id: span.key.clone(),
            state: state.to_owned(),
            hyperparameters: result.parameters.into_iter().collect(),
            start: start.and_then(|at| teller.known.instant(at)),
            end: end.and_then(|at| teller.known.instant(at)),
            duration: start
                .zip(end)
                .and_then(|(start, end)| teller.known.seconds(to_the_millisecond(end - start))),
            steps: result.steps,
            value: result.value.filter(|value| value.is_finite()),
        });
        before = Some(span.end);
    }
    trials
}

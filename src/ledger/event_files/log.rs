//! Cuts a log into parts, one for each process that it shows, to be paired with event files.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::steps::Steps;
use crate::ledger::attempts::process_span;
use crate::ledger::normalize::lookup::between;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{Digest, EventKind, LifecycleEvent, StepSeries};
use crate::util::time::Time;

pub struct Log<'a> {
    pub events: &'a SourceEvents<'a>,
    /// Oldest first. There is at least one.
    pub parts: Vec<LogPart<'a>>,
}

/// The lines of one process. All times are on the log's own clock.
pub struct LogPart<'a> {
    pub start: Time,
    pub end: Time,
    pub events: &'a [&'a LifecycleEvent],
    pub series: Vec<Cow<'a, StepSeries>>,
    pub steps: Option<Steps>,
}

impl<'a> Log<'a> {
    pub fn new(events: &'a SourceEvents<'a>) -> Self {
        let periods = if events.series.is_empty() && !events.source.digest.is_dated() {
            periods_between_launches(events)
        } else {
            let spans = process_span::split_at_restarts(events);
            spans.iter().map(|span| (span.start, span.end)).collect()
        };
        // A bar may seem to appear before its process did, so a series goes by its last line.
        let last_line_at =
            |series: &Cow<'_, StepSeries>| series.points.last().map_or(f64::MIN, |p| p.at);
        let mut all_series: Vec<Cow<'_, StepSeries>> =
            events.series.iter().flat_map(|series| split_at_restarts(series, &periods)).collect();
        all_series.sort_by(|a, b| last_line_at(a).total_cmp(&last_line_at(b)));

        let part = |(index, &(start, end)): (usize, &(Time, Time))| {
            let next_start = periods.get(index + 1).map_or(f64::MAX, |(next, _)| *next);
            let period = if index == 0 { f64::MIN } else { start }..next_start;
            let series = between(&all_series, period.clone(), last_line_at).to_vec();
            LogPart {
                start,
                end,
                events: between(&events.events, period, |event| event.at),
                steps: Steps::from_series(series.iter().map(Cow::as_ref)),
                series,
            }
        };
        Self { events, parts: periods.iter().enumerate().map(part).collect() }
    }

    pub fn digest(&self) -> &'a Digest {
        &self.events.source.digest
    }

    pub fn all_steps(&self) -> impl DoubleEndedIterator<Item = &Steps> + Clone {
        self.parts.iter().filter_map(|part| part.steps.as_ref())
    }

    pub fn step_lines(&self) -> u64 {
        self.all_steps().map(|steps| steps.track.step_lines).sum()
    }
}

impl LogPart<'_> {
    pub fn numbered_steps(&self) -> Option<&Steps> {
        self.steps.as_ref().filter(|steps| steps.track.numbered)
    }

    pub fn restore(&self) -> Option<&LifecycleEvent> {
        self.events.iter().copied().rfind(|event| event.kind == EventKind::Restore)
    }
}

/// Cuts a series wherever it runs from one period into another. The steps do not go back at a
/// restart from the last printed step, as when a kill has lost the lines in Python's buffer.
fn split_at_restarts<'a>(
    series: &'a StepSeries,
    periods: &[(Time, Time)],
) -> Vec<Cow<'a, StepSeries>> {
    let period_at = |at: Time| periods.partition_point(|(start, _)| *start <= at).max(1);
    let mut rest = Cow::Borrowed(series);
    let mut parts = Vec::new();
    // Steps at an even pace did not restart.
    let runs = series.points.chunk_by(|a, b| b.intervals > 1 || period_at(a.at) == period_at(b.at));
    for points in runs {
        if series.numbered && series.bar.is_none() && points.len() < rest.points.len() {
            parts.push(Cow::Owned(rest.to_mut().split_off_before(points.len())));
        }
    }
    parts.push(rest);
    parts
}

/// Divides a log with neither steps nor times, such as Lightning's with its default bar. A process
/// begins with each start-up line that was printed before, or that follows a failure or an end, and
/// with each restore that follows a checkpoint.
fn periods_between_launches(log: &SourceEvents<'_>) -> Vec<(Time, Time)> {
    let mut periods = Vec::new();
    let (mut start, mut end) = (log.span.0, log.span.0);
    let mut startup_rules = BTreeSet::new();
    let (mut has_stopped, mut has_saved) = (false, false);
    for event in &log.events {
        let rule = (event.profile, event.rule);
        let is_new_process = has_stopped
            || startup_rules.contains(&rule)
            || (has_saved && event.kind == EventKind::Restore);
        if event.is_startup() && is_new_process && event.at > end {
            periods.push((start, end));
            (start, has_stopped, has_saved) = (event.at, false, false);
            startup_rules.clear();
        }
        if event.is_startup() {
            startup_rules.insert(rule);
        }
        has_stopped |= event.failure().is_some() || event.kind == EventKind::End;
        has_saved |= matches!(event.kind, EventKind::SaveStart | EventKind::SaveDone);
        end = event.at;
    }
    periods.push((start, log.span.1));
    periods
}

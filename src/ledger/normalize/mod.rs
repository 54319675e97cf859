//! The ledger's first stage: makes the digests of one workload comparable with each other.
//!
//! Each digest was read alone, so it has its own clock and step numbering, and it holds the events
//! of every profile that matched a line. The ledger applies these steps in order, to copies of the
//! digests:
//!
//! 1. `alignment` drops sidecars and puts the sources on one clock.
//!    [`drop_detours`] removes step numbers that are out of place, and `bars` lets a lone progress
//!    bar identify a log.
//! 2. `precedence` chooses the profile to trust for each kind of event.
//! 3. `epochs` turns step counts that restart every epoch into steps of the job, and `flushes`
//!    marks the step lines that were buffered. Any event files are merged in after this step, by
//!    `ledger::event_files`.
//! 4. `incidents` adds the failures that only the scheduler saw.
//! 5. `checkpoint_numbers` decides which numbers in checkpoint names are steps.
//! 6. [`accepted_events`] keeps what the trusted profiles matched, and `bars` drops the progress
//!    bars that do not count training steps.
//!
//! The result is one [`SourceEvents`] for each source, which `attempts` reads next. `lookup` has
//! the sorted indexes that all stages use.

pub mod alignment;
pub mod bars;
pub mod checkpoint_numbers;
pub mod epochs;
pub mod flushes;
pub mod incidents;
pub mod lookup;
pub mod precedence;
pub mod source_events;

use std::sync::{Arc, OnceLock};

use super::Source;
use crate::model::digest::{EventKind, LifecycleEvent, StepSeries, StrayStep};
use lookup::MIN_RESTART_SECS;
use precedence::ProfilePrecedence;
use source_events::{EventIndex, SourceEvents};

/// Removes each step series that may yet turn out to be a detour, such as another rank's buffered
/// lines or a stray number. If it is a restart after all, it comes back once it is long enough.
pub fn drop_detours(sources: &mut [Source]) {
    for source in sources {
        if source.digest.series.iter().any(|series| series.unexplained_fall.is_some()) {
            let is_dated = source.digest.is_dated();
            let kept = &mut Arc::make_mut(&mut source.digest).series;
            for series in std::mem::take(kept) {
                let is_lagging = is_dated && is_lagging_rank(&series, kept);
                if !series.is_likely_detour() && !is_lagging {
                    kept.push(series);
                } else if let Some(opening) = series.opening_line()
                    && let Some(before) =
                        kept.iter_mut().rfind(|other| other.lane() == series.lane())
                {
                    before.quote_stray(StrayStep::LikelyDetour, Some(opening));
                }
            }
        }
    }
}

/// Whether `series` is the last lines of a rank that has lagged behind the latest series of its
/// lane in `earlier`. It gets no further than that, and ends too soon for a restart.
fn is_lagging_rank(series: &StepSeries, earlier: &[StepSeries]) -> bool {
    let trails = |before: &StepSeries| {
        let last_points = series.points.last().zip(before.points.last());
        series.last_step() <= before.last_step()
            && last_points.is_some_and(|(last, other)| last.at - other.at < MIN_RESTART_SECS)
    };
    series.unexplained_fall.is_some()
        && series.timed
        && series.first_step > series.stride
        && earlier.iter().rfind(|other| other.lane() == series.lane()).is_some_and(trails)
}

/// Returns the events that the ledger accepts from each source, in the order of `sources`.
pub fn accepted_events<'a>(
    sources: &'a [Source],
    precedence: &'a ProfilePrecedence,
) -> Vec<SourceEvents<'a>> {
    let mut accepted = Vec::new();
    for source in sources {
        let digest = &source.digest;
        let mut events: Vec<&LifecycleEvent> = digest
            .events
            .iter()
            .filter(|event| event.kind != EventKind::Unknown)
            .filter(|event| precedence.accepts(&event.kind, &digest.profiles[event.profile].traits))
            .collect();
        events.sort_by(|a, b| a.at.total_cmp(&b.at));
        let step_series: Vec<&StepSeries> = digest
            .series
            .iter()
            .filter(|series| precedence.counts_steps(series.lane(), digest))
            .collect();
        let mut source_events = SourceEvents {
            source,
            precedence,
            span: digest.span.unwrap_or_default(),
            events,
            undated_failures: Vec::new(),
            has_unplaced_events: false,
            series: step_series,
            stale_bar_total: None,
            index: EventIndex::default(),
            digest_index: OnceLock::new(),
        };
        if alignment::is_companion(source, sources) {
            drop_unplaceable_events(&mut source_events);
        }
        accepted.push(source_events);
    }
    bars::keep_training_bars(&mut accepted);
    for source in &mut accepted {
        source.index = EventIndex::new(&source.events, &source.series);
    }
    accepted
}

/// Drops the events of a companion file that cannot be placed among the steps of the other file.
/// The failures after its last timestamp are set aside, since they can still explain a restart.
fn drop_unplaceable_events(companion: &mut SourceEvents<'_>) {
    let events = &mut companion.events;
    let first_undated = events.iter().rposition(|event| event.timed).map_or(0, |last| last + 1);
    companion.undated_failures =
        events.extract_if(first_undated.., |event| event.failure().is_some()).collect();

    let is_placeable = |event: &&LifecycleEvent| {
        event.timed
            || event.step.is_some()
            || event.kind == EventKind::End
            || event.failure().is_some()
    };
    companion.has_unplaced_events =
        events.iter().any(|event| !is_placeable(event) && event.kind != EventKind::Start);
    events.retain(is_placeable);
    companion.series.clear();
}

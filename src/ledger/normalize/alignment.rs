//! Puts a job's sources on one clock, by moving those with no dates to where they most likely
//! belong.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::lookup::TIE_BREAK_SECS;
use crate::ledger::Source;
use crate::model::digest::{Digest, TimeBasis};
use crate::util::time::Time;

/// Returns the sources on one clock, sorted by their first lines. The result does not depend on the
/// order of `sources`.
pub fn on_one_clock(sources: &[Source]) -> Vec<Source> {
    let (mut placed, mut undated): (Vec<Source>, Vec<Source>) =
        sources.iter().cloned().partition(|source| source.digest.basis >= TimeBasis::Reading);
    for source in placed.iter_mut().filter(|source| is_companion(source, sources)) {
        date_failures(Arc::make_mut(&mut source.digest));
    }

    // A companion is placed after the file that it belongs to. The other files follow each other
    // in the order of their steps, those with the better clocks first.
    undated.sort_by_cached_key(|source| {
        (
            is_companion(source, sources),
            Reverse(source.digest.basis),
            first_numbered_step(&source.digest).unwrap_or(u64::MAX),
            source.origin.id.clone(),
        )
    });
    for mut source in undated {
        if let Some(shift) = shift_for_undated(&source, &placed) {
            Arc::make_mut(&mut source.digest).shift(shift);
        }
        placed.push(source);
    }
    placed.sort_by(|a, b| {
        first_line(a).total_cmp(&first_line(b)).then_with(|| a.origin.id.cmp(&b.origin.id))
    });
    placed
}

/// Leaves out empty sources, and sidecars: containers that show training in none of the job's pods.
/// If no source shows training, none counts as a sidecar.
pub fn without_sidecars(mut logs: Vec<Source>, event_files: &[Source]) -> Vec<Source> {
    let of_containers = event_files.iter().filter(|file| file.origin.container.is_some());
    let training_containers: BTreeSet<Option<String>> = (logs.iter().chain(of_containers))
        .filter(|source| shows_training(source))
        .map(|source| source.origin.container.clone())
        .collect();
    logs.retain(|log| {
        log.digest.span.is_some()
            && (training_containers.is_empty()
                || training_containers.contains(&log.origin.container))
    });
    logs
}

/// Whether a profile identified the source. A profile that names a container counts only there.
fn shows_training(source: &Source) -> bool {
    let is_in_container = |wanted: &Option<String>| {
        wanted
            .as_ref()
            .zip(source.origin.container.as_ref())
            .is_none_or(|(wanted, actual)| wanted == actual)
    };
    let mut matches = source.digest.profiles.iter();
    matches.any(|matched| matched.identified && is_in_container(&matched.traits.container))
}

fn first_numbered_step(digest: &Digest) -> Option<u64> {
    let series =
        digest.series.iter().find(|series| series.numbered && !series.points.is_empty())?;
    Some(series.first_step)
}

/// Returns the seconds by which to move a source with no dates. It ends together with the other
/// files of its process, if any is placed, and otherwise starts after all placed sources.
fn shift_for_undated(source: &Source, placed: &[Source]) -> Option<f64> {
    let siblings = placed.iter().filter(|other| other.origin.unit == source.origin.unit);
    if let Some(siblings_end) = siblings.map(last_line).reduce(f64::max) {
        return Some(siblings_end - last_line(source));
    }
    let latest_end = placed.iter().map(last_line).reduce(f64::max)?;
    Some(latest_end + TIE_BREAK_SECS - first_line(source))
}

/// Whether the source is a companion: the one of a `.out` and a `.err` file that shows less about
/// the steps. It has no steps where the other has some, or no step times where the other has them,
/// so its lines cannot be lined up with the steps.
pub fn is_companion(source: &Source, sources: &[Source]) -> bool {
    // `None` (no steps) < `Some(false)` (steps with no times) < `Some(true)` (timed steps).
    let step_detail = |source: &Source| {
        source.digest.series.iter().map(|series| series.timed && !series.points.is_empty()).max()
    };
    source.origin.container.is_none()
        && !matches!(source.digest.basis, TimeBasis::Runtime | TimeBasis::Reading)
        && sources.iter().any(|other| {
            other.origin.unit == source.origin.unit && step_detail(other) > step_detail(source)
        })
}

/// Gives a failure with no timestamp the time of the timestamped failure line that follows it:
///
/// ```text
/// [rank3]: torch.OutOfMemoryError: CUDA out of memory.
/// E0301 10:04:25.000000 1 api.py:1] failed (exitcode: 1)
/// ```
fn date_failures(digest: &mut Digest) {
    let mut next_failure_at = None;
    for event in digest.events.iter_mut().rev() {
        if event.failure().is_none() {
            next_failure_at = None;
        } else if event.timed {
            next_failure_at = Some(event.at);
        } else if let Some(at) = next_failure_at {
            event.at = at;
            event.until = at;
        }
    }
}

fn first_line(source: &Source) -> Time {
    source.digest.span.map_or(0.0, |(first, _)| first)
}

fn last_line(source: &Source) -> Time {
    source.digest.span.map_or(0.0, |(_, last)| last)
}

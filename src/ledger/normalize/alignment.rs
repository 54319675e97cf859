//! Puts a job's sources on one clock, moving those that have no dates to where they most likely belong.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::ledger::Source;
use crate::model::digest::{Digest, TimeBasis};
use crate::util::time::Time;

/// The sources that take part, in an order that depends only on what they hold.
pub fn on_one_clock(all: &[Source]) -> Vec<Source> {
    // A container that trains in no pod is a sidecar.
    let mut trains: Vec<_> = all
        .iter()
        .filter(|source| trains_there(source))
        .map(|source| &source.origin.container)
        .collect();
    trains.dedup();
    let takes_part = |source: &&Source| {
        source.digest.span.is_some()
            && (trains.is_empty() || trains.contains(&&source.origin.container))
    };
    let (mut placed, mut undated): (Vec<Source>, Vec<Source>) = all
        .iter()
        .filter(takes_part)
        .cloned()
        .partition(|source| source.digest.basis >= TimeBasis::Reading);
    for source in placed.iter_mut().filter(|source| is_companion(source, all)) {
        date_failures(Arc::make_mut(&mut source.digest));
    }

    let first_step = |digest: &Digest| {
        digest
            .runs
            .iter()
            .find(|run| run.numbered && !run.knots.is_empty())
            .map(|run| run.first_step)
    };
    undated.sort_by_cached_key(|source| {
        let rank = (
            is_companion(source, all),
            Reverse(source.digest.basis),
            first_step(&source.digest).unwrap_or(u64::MAX),
        );
        (rank, source.origin.id.clone())
    });
    for mut source in undated {
        let (first, last) = span(&source);
        let end_of = |belongs: &dyn Fn(&&Source) -> bool| {
            placed.iter().filter(belongs).map(|other| span(other).1).reduce(f64::max)
        };
        let own_end = end_of(&|other| other.origin.unit == source.origin.unit);
        let shift = own_end
            .map(|end| end - last)
            .or_else(|| end_of(&|_| true).map(|end| end + 1e-3 - first));
        if let Some(shift) = shift {
            Arc::make_mut(&mut source.digest).shift(shift);
        }
        placed.push(source);
    }
    placed.sort_by(|a, b| {
        span(a).0.total_cmp(&span(b).0).then_with(|| a.origin.id.cmp(&b.origin.id))
    });
    placed
}

/// A profile may name the one container to look in.
fn trains_there(source: &Source) -> bool {
    let is_meant = |wanted: &Option<String>| {
        wanted
            .as_ref()
            .zip(source.origin.container.as_ref())
            .is_none_or(|(wanted, own)| wanted == own)
    };
    source.digest.voices.iter().any(|voice| voice.identified && is_meant(&voice.traits.container))
}

/// Whether it is the one of a `.out` and a `.err` that has no times for steps, while the other shows
/// more of them. Its lines then cannot be lined up with the steps.
pub fn is_companion(source: &Source, all: &[Source]) -> bool {
    let shows = |source: &Source| {
        source.digest.runs.iter().map(|run| run.timed && !run.knots.is_empty()).max()
    };
    source.origin.container.is_none()
        && !matches!(source.digest.basis, TimeBasis::Runtime | TimeBasis::Reading)
        && all
            .iter()
            .any(|other| other.origin.unit == source.origin.unit && shows(other) > shows(source))
}

/// A traceback has no stamp, but the launcher's line that follows it has.
fn date_failures(digest: &mut Digest) {
    let mut next_told = None;
    for mark in digest.marks.iter_mut().rev() {
        match (mark.failure().is_some(), mark.timed, next_told) {
            (true, false, Some(at)) => (mark.at, mark.until) = (at, at),
            (true, false, None) => {}
            (is_failure, ..) => next_told = is_failure.then_some(mark.at),
        }
    }
}

fn span(source: &Source) -> (Time, Time) {
    source.digest.span.unwrap_or_default()
}

//! Chooses what to believe: which sources belong to the job, and whose word counts for each kind
//! of event where several profiles read the same log.

use std::sync::Arc;

use super::{Source, bars};
use crate::digest::{Basis, Digest, Mark, Run, What};
use crate::profile::Traits;
use crate::time::Time;

/// One source's share of the story.
pub struct Evidence<'a> {
    pub source: &'a Source,
    pub span: (Time, Time),
    /// In order of time.
    pub marks: Vec<&'a Mark>,
    pub runs: Vec<&'a Run>,
}

impl<'a> Evidence<'a> {
    pub fn traits(&self, voice: usize) -> &'a Traits {
        &self.source.digest.voices[voice].traits
    }
}

/// The sources that take part, in an order that depends only on what they hold. Those with no dates
/// are moved to where they most likely belong.
pub fn on_one_clock(all: &[Source]) -> Vec<Source> {
    // A container that trains in no pod is a sidecar.
    let trains: Vec<_> = all
        .iter()
        .filter(|source| source.digest.is_training())
        .map(|source| &source.origin.container)
        .collect();
    let takes_part = |source: &&Source| {
        source.digest.span.is_some()
            && (trains.is_empty() || trains.contains(&&source.origin.container))
    };
    let (mut placed, mut undated): (Vec<Source>, Vec<Source>) = all
        .iter()
        .filter(takes_part)
        .cloned()
        .partition(|source| source.digest.basis >= Basis::Reading);

    let first_step = |digest: &Digest| {
        digest
            .runs
            .iter()
            .find(|run| run.numbered && !run.knots.is_empty())
            .map(|run| run.first_step)
    };
    undated.sort_by_cached_key(|source| {
        (
            std::cmp::Reverse(source.digest.basis),
            first_step(&source.digest).unwrap_or(u64::MAX),
            source.origin.id.clone(),
        )
    });
    for mut source in undated {
        let (first, last) = span(&source);
        let end_of = |belongs: &dyn Fn(&&Source) -> bool| {
            placed.iter().filter(belongs).map(|other| span(other).1).reduce(f64::max)
        };
        let companions_end = end_of(&|other| other.origin.unit == source.origin.unit);
        let shift = companions_end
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

fn span(source: &Source) -> (Time, Time) {
    source.digest.span.unwrap_or_default()
}

#[derive(Clone, Copy)]
enum Family {
    Steps,
    Saves,
    Evaluations,
    Restores,
    Ends,
}

/// Anyone may tell of starts and failures.
fn family(what: &What) -> Option<Family> {
    match what {
        What::SaveStart | What::SaveProgress | What::SaveReturned | What::SaveDone => {
            Some(Family::Saves)
        }
        What::EvalStart | What::EvalDone => Some(Family::Evaluations),
        What::Restore => Some(Family::Restores),
        What::End => Some(Family::Ends),
        What::Start | What::TrainStart | What::Failure(_) => None,
    }
}

pub fn gather(sources: &[Source]) -> Vec<Evidence<'_>> {
    let voices = || sources.iter().flat_map(|source| &source.digest.voices);
    let mut identified: Vec<&str> =
        voices().filter(|voice| voice.identified).map(|voice| voice.traits.name.as_str()).collect();
    identified.sort_unstable();
    identified.dedup();

    let mut best: [Option<(i32, &str)>; 5] = [None; 5];
    for digest in sources.iter().map(|source| &source.digest) {
        let steps = digest.runs.iter().map(|run| (Family::Steps, run.voice));
        for (family, voice) in steps
            .chain(digest.marks.iter().filter_map(|mark| Some((family(&mark.what)?, mark.voice))))
        {
            let traits = &digest.voices[voice].traits;
            if identified.contains(&traits.name.as_str()) {
                best[family as usize] =
                    best[family as usize].max(Some((traits.priority, &traits.name)));
            }
        }
    }

    let mut evidence = Vec::new();
    for source in sources {
        let counts = |voice: usize, family: Option<Family>| {
            let traits = &source.digest.voices[voice].traits;
            traits.fragment
                || family.map_or(identified.contains(&traits.name.as_str()), |family| {
                    best[family as usize].is_some_and(|(_, name)| name == traits.name)
                })
        };
        let mut marks: Vec<&Mark> = source
            .digest
            .marks
            .iter()
            .filter(|mark| counts(mark.voice, family(&mark.what)))
            .collect();
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        let runs = source
            .digest
            .runs
            .iter()
            .filter(|run| counts(run.voice, Some(Family::Steps)))
            .collect();
        evidence.push(Evidence { source, span: span(source), marks, runs });
    }
    bars::keep_training_bars(&mut evidence);
    evidence
}

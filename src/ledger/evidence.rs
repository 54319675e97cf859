//! What is believed of each source.

use super::authority::Authority;
use super::lookup::{Intervals, Positions};
use super::{Source, alignment, bars};
use crate::digest::{Mark, Run, Voice, What};
use crate::profile::Traits;
use crate::time::Time;

/// One source's share of the story.
pub struct Evidence<'a> {
    pub source: &'a Source,
    pub authority: &'a Authority,
    pub span: (Time, Time),
    /// In order of time.
    pub marks: Vec<&'a Mark>,
    /// Failures in a `.err` with no stamps, which may be any attempt's.
    pub undated_failures: Vec<&'a Mark>,
    /// Such a file told of saves, evaluations or restores, which are left out.
    pub has_unplaced: bool,
    pub runs: Vec<&'a Run>,
    pub index: Index,
}

/// What the ledger looks up in a source for each attempt or job.
#[derive(Default)]
pub struct Index {
    /// Of the end markers.
    pub ends: Positions,
    /// When each run of numbered steps began, in order.
    pub numbered_starts: Vec<Time>,
    /// The stretches that hold several reports.
    pub steady_stretches: Intervals,
    pub has_timed_numbered_steps: bool,
    pub has_timed_unnumbered_steps: bool,
    pub counts_within_epochs: bool,
}

impl Index {
    fn of(marks: &[&Mark], runs: &[&Run]) -> Self {
        let numbered = runs.iter().filter(|run| run.numbered);
        let mut numbered_starts: Vec<Time> = numbered.filter_map(|run| run.start()).collect();
        numbered_starts.sort_by(f64::total_cmp);
        let stretches = runs.iter().flat_map(|run| run.knots.array_windows());
        let steady = stretches.filter(|[_, to]| to.intervals > 1);
        Self {
            ends: Positions::of(marks, |mark| mark.what == What::End),
            numbered_starts,
            steady_stretches: Intervals::new(steady.map(|[from, to]| (from.at, to.at))),
            has_timed_numbered_steps: runs.iter().any(|run| run.timed && run.numbered),
            has_timed_unnumbered_steps: runs.iter().any(|run| run.timed && !run.numbered),
            counts_within_epochs: runs.iter().any(|run| run.cycle.is_some()),
        }
    }
}

impl<'a> Evidence<'a> {
    pub fn traits(&self, voice: usize) -> &'a Traits {
        &self.source.digest.voices[voice].traits
    }

    /// Those that have a part in the job.
    pub fn voices(&self) -> impl Iterator<Item = &'a Voice> + use<'a> {
        let authority = self.authority;
        self.source.digest.voices.iter().filter(|voice| authority.hears(&voice.traits))
    }

    /// How many of its marks came before `at`.
    pub fn marks_before(&self, at: Time) -> usize {
        self.marks.partition_point(|mark| mark.at < at)
    }

    /// The total that a line other than a step report gave.
    pub fn declared_total(&self) -> Option<u64> {
        self.voices()
            .filter_map(|voice| Some((voice.traits.priority, voice.total_steps?)))
            .max()
            .map(|(_, total)| total)
    }
}

pub fn gather<'a>(sources: &'a [Source], authority: &'a Authority) -> Vec<Evidence<'a>> {
    let mut evidence = Vec::new();
    for source in sources {
        let digest = &source.digest;
        let mut marks: Vec<&Mark> = digest
            .marks
            .iter()
            .filter(|mark| authority.believes(&mark.what, &digest.voices[mark.voice].traits))
            .collect();
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut runs: Vec<&Run> =
            digest.runs.iter().filter(|run| authority.counts_steps(run.lane(), digest)).collect();
        let (mut undated_failures, mut has_unplaced) = (Vec::new(), false);
        if alignment::is_companion(source, sources) {
            let stamped = marks.iter().rposition(|mark| mark.timed).map_or(0, |last| last + 1);
            undated_failures.extend(marks.extract_if(stamped.., |mark| mark.failure().is_some()));
            // With neither a time nor a step, a line has no place among the other file's steps.
            let has_place = |mark: &&Mark| {
                mark.timed
                    || mark.step.is_some()
                    || mark.what == What::End
                    || mark.failure().is_some()
            };
            has_unplaced = marks.iter().any(|mark| !has_place(mark) && mark.what != What::Start);
            marks.retain(has_place);
            runs.clear();
        }
        evidence.push(Evidence {
            source,
            authority,
            span: source.digest.span.unwrap_or_default(),
            marks,
            undated_failures,
            has_unplaced,
            runs,
            index: Index::default(),
        });
    }
    bars::keep_training_bars(&mut evidence);
    for source in &mut evidence {
        source.index = Index::of(&source.marks, &source.runs);
    }
    evidence
}

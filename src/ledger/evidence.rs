//! What is believed of each source.

use super::authority::Authority;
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
        });
    }
    bars::keep_training_bars(&mut evidence);
    evidence
}

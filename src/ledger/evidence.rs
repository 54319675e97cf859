//! Chooses what to believe: whose word counts for each kind of event, where several profiles read
//! the same log.

use super::{Source, alignment, bars};
use crate::digest::{Mark, Run, What};
use crate::profile::Traits;
use crate::time::Time;

/// One source's share of the story.
pub struct Evidence<'a> {
    pub source: &'a Source,
    pub span: (Time, Time),
    /// In order of time.
    pub marks: Vec<&'a Mark>,
    /// Failures in a `.err` with no stamps, which may be any attempt's.
    pub undated_failures: Vec<&'a Mark>,
    pub runs: Vec<&'a Run>,
}

impl<'a> Evidence<'a> {
    pub fn traits(&self, voice: usize) -> &'a Traits {
        &self.source.digest.voices[voice].traits
    }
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
        let (mut runs, mut undated_failures) =
            (source.digest.runs.iter().collect::<Vec<_>>(), Vec::new());
        runs.retain(|run| counts(run.voice, Some(Family::Steps)));
        if alignment::is_companion(source, sources) {
            let stamped = marks.iter().rposition(|mark| mark.timed).map_or(0, |last| last + 1);
            undated_failures.extend(marks.extract_if(stamped.., |mark| mark.failure().is_some()));
            marks.retain(|mark| mark.timed || mark.what != What::Start);
            runs.clear();
        }
        evidence.push(Evidence {
            source,
            span: source.digest.span.unwrap_or_default(),
            marks,
            undated_failures,
            runs,
        });
    }
    bars::keep_training_bars(&mut evidence);
    evidence
}

pub mod alignment;
mod bars;
pub mod checkpoint_numbers;
pub mod epochs;
pub mod incidents;
pub mod lookup;
pub mod precedence;
pub mod source_events;

use super::Source;
use crate::model::digest::{EventKind, LifecycleEvent, StepSeries};
use precedence::ProfilePrecedence;
use source_events::{Index, SourceEvents};

pub fn gather<'a>(
    sources: &'a [Source],
    authority: &'a ProfilePrecedence,
) -> Vec<SourceEvents<'a>> {
    let mut evidence = Vec::new();
    for source in sources {
        let digest = &source.digest;
        let mut marks: Vec<&LifecycleEvent> = digest
            .marks
            .iter()
            .filter(|mark| authority.believes(&mark.what, &digest.voices[mark.voice].traits))
            .collect();
        marks.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut runs: Vec<&StepSeries> =
            digest.runs.iter().filter(|run| authority.counts_steps(run.lane(), digest)).collect();
        let (mut undated_failures, mut has_unplaced) = (Vec::new(), false);
        if alignment::is_companion(source, sources) {
            let stamped = marks.iter().rposition(|mark| mark.timed).map_or(0, |last| last + 1);
            undated_failures.extend(marks.extract_if(stamped.., |mark| mark.failure().is_some()));
            // With neither a time nor a step, a line has no place among the other file's steps.
            let has_place = |mark: &&LifecycleEvent| {
                mark.timed
                    || mark.step.is_some()
                    || mark.what == EventKind::End
                    || mark.failure().is_some()
            };
            has_unplaced =
                marks.iter().any(|mark| !has_place(mark) && mark.what != EventKind::Start);
            marks.retain(has_place);
            runs.clear();
        }
        evidence.push(SourceEvents {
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

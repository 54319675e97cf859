//! What is believed of each source.

use super::lookup::{Intervals, Positions};
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{EventKind, LifecycleEvent, ProfileMatch, StepSeries};
use crate::model::event::ProfileFlags;
use crate::util::time::Time;

/// One source's share of the story.
pub struct SourceEvents<'a> {
    pub source: &'a Source,
    pub authority: &'a ProfilePrecedence,
    pub span: (Time, Time),
    /// In order of time.
    pub marks: Vec<&'a LifecycleEvent>,
    /// Failures in a `.err` with no stamps, which may be any attempt's.
    pub undated_failures: Vec<&'a LifecycleEvent>,
    /// Such a file told of saves, evaluations or restores, which are left out.
    pub has_unplaced: bool,
    pub runs: Vec<&'a StepSeries>,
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
    pub fn of(marks: &[&LifecycleEvent], runs: &[&StepSeries]) -> Self {
        let numbered = runs.iter().filter(|run| run.numbered);
        let mut numbered_starts: Vec<Time> = numbered.filter_map(|run| run.start()).collect();
        numbered_starts.sort_by(f64::total_cmp);
        let stretches = runs.iter().flat_map(|run| run.knots.array_windows());
        let steady = stretches.filter(|[_, to]| to.intervals > 1);
        Self {
            ends: Positions::of(marks, |mark| mark.what == EventKind::End),
            numbered_starts,
            steady_stretches: Intervals::new(steady.map(|[from, to]| (from.at, to.at))),
            has_timed_numbered_steps: runs.iter().any(|run| run.timed && run.numbered),
            has_timed_unnumbered_steps: runs.iter().any(|run| run.timed && !run.numbered),
            counts_within_epochs: runs.iter().any(|run| run.cycle.is_some()),
        }
    }
}

impl<'a> SourceEvents<'a> {
    pub fn traits(&self, voice: usize) -> &'a ProfileFlags {
        &self.source.digest.voices[voice].traits
    }

    /// Those that have a part in the job.
    pub fn voices(&self) -> impl Iterator<Item = &'a ProfileMatch> + use<'a> {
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

//! The events that the ledger accepts from one source, with indexes over them.

use std::sync::OnceLock;

use super::lookup::{Intervals, Positions};
use super::precedence::ProfilePrecedence;
use crate::ledger::Source;
use crate::model::digest::{EventKind, LifecycleEvent, ProfileMatch, StepSeries};
use crate::model::event::ProfileFlags;
use crate::util::time::Time;

/// The accepted events of one source, on the job's clock and with the job's step numbers.
///
/// `normalize::accepted_events` builds it, and it does not change afterwards. Later stages take
/// events and steps from here and not from the digest, which also holds the rejected ones.
pub struct SourceEvents<'a> {
    pub source: &'a Source,
    pub precedence: &'a ProfilePrecedence,
    /// The times of the source's first and last line.
    pub span: (Time, Time),
    /// The lifecycle events, sorted by time.
    pub events: Vec<&'a LifecycleEvent>,
    /// The failures after the last timestamp of a companion file, such as a `.err`. They may belong
    /// to any attempt, so they are not in `events`.
    pub undated_failures: Vec<&'a LifecycleEvent>,
    /// A companion file logged checkpoints, evaluations or restores with neither a time nor a step.
    /// They are not in `events`.
    pub has_unplaced_events: bool,
    /// The step series that count training steps.
    pub series: Vec<&'a StepSeries>,
    /// The total of a training bar that is not in `series`, because the log kept only early frames.
    pub stale_bar_total: Option<u64>,
    pub index: EventIndex,
    /// Only `report --explain` needs this, and builds it on first use.
    pub digest_index: OnceLock<DigestIndex>,
}

/// Lets each job of a source find its part of the digest without scanning all of it.
pub struct DigestIndex {
    /// The time and position of each of the digest's events, sorted by time.
    pub events: Vec<(Time, usize)>,
    /// The digest's series that do not count training steps, sorted by their starts.
    pub uncounted_series: Vec<UncountedSeries>,
}

pub struct UncountedSeries {
    pub start: Time,
    /// An index into `Digest::series`.
    pub position: usize,
    /// Its first line is also the first of a series that counts.
    pub opens_with_counted_line: bool,
}

/// Answers to the questions that the ledger asks of a source once for each attempt or job.
#[derive(Default)]
pub struct EventIndex {
    /// The positions of the end-of-training lines among the source's events.
    pub ends: Positions,
    /// When each series of numbered steps began, sorted.
    pub numbered_starts: Vec<Time>,
    /// The periods in which step lines came at an even pace, for two intervals or more.
    pub steady_stretches: Intervals,
    pub has_timed_numbered_steps: bool,
    pub has_timed_unnumbered_steps: bool,
    pub counts_within_epochs: bool,
}

impl EventIndex {
    pub fn new(events: &[&LifecycleEvent], all_series: &[&StepSeries]) -> Self {
        let numbered = all_series.iter().filter(|series| series.numbered);
        let mut numbered_starts: Vec<Time> = numbered.filter_map(|series| series.start()).collect();
        numbered_starts.sort_by(f64::total_cmp);
        let stretches = all_series.iter().flat_map(|series| series.points.array_windows());
        let steady = stretches.filter(|[_, to]| to.intervals > 1);
        let timed = || all_series.iter().filter(|series| series.timed);
        Self {
            ends: Positions::matching(events, |event| event.kind == EventKind::End),
            numbered_starts,
            steady_stretches: Intervals::new(steady.map(|[from, to]| (from.at, to.at))),
            has_timed_numbered_steps: timed().any(|series| series.numbered),
            has_timed_unnumbered_steps: timed().any(|series| !series.numbered),
            counts_within_epochs: all_series.iter().any(|series| series.epoch_numbering.is_some()),
        }
    }
}

impl<'a> SourceEvents<'a> {
    /// Returns the flags of the profile that an event or a series refers to by this index.
    pub fn profile(&self, profile_index: usize) -> &'a ProfileFlags {
        &self.source.digest.profiles[profile_index].traits
    }

    /// Returns what each profile matched in the source, for the profiles that take part in the job.
    pub fn profile_matches(&self) -> impl Iterator<Item = &'a ProfileMatch> + use<'a> {
        let precedence = self.precedence;
        self.source.digest.profiles.iter().filter(|matched| precedence.takes_part(&matched.traits))
    }

    /// Whether the event is that a process opened its first event file.
    pub fn is_event_file_opening(&self, event: &LifecycleEvent) -> bool {
        event.kind == EventKind::Start && self.profile(event.profile).reads_event_files
    }

    /// Returns how many of the source's events came before `at`.
    pub fn count_events_before(&self, at: Time) -> usize {
        self.events.partition_point(|event| event.at < at)
    }

    /// Returns the total steps of the job that was training `at` this time, if a line other than a
    /// step line gave them.
    pub fn declared_total(&self, at: Time) -> Option<u64> {
        self.profile_matches()
            .filter_map(|matched| Some((matched.traits.priority, matched.total_at(at)?)))
            .max()
            .map(|(_, total)| total)
            .or(self.stale_bar_total)
    }
}

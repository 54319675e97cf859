//! Chooses the profile to trust for each kind of event, where several profiles match the same logs.
//!
//! The `generic` profile matches many lines that a framework's own profile matches too. Using the
//! events of both would count each step and each checkpoint twice.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::digest::{Digest, EventKind, LifecycleEvent, StepLane, StepSeries};
use crate::model::event::ProfileFlags;

/// A profile's numbered step lines replace its progress bar once it has this many. With fewer, the
/// bar shows the pace better than the lines do.
const MIN_LINES_TO_REPLACE_BAR: u64 = 3;

/// Which profiles count for one workload.
///
/// It is decided once, from all of the workload's logs. Apart from those of event files, steps
/// come from exactly one profile. Checkpoints, evaluations, restores and ends each come from one
/// family of profiles, plus the fragments. Starts and failures come from every profile that takes
/// part.
pub struct ProfilePrecedence {
    /// The families of the identified profiles. If a framework wraps others, only its family is
    /// here.
    families: Vec<String>,
    step_source: Option<StepSource>,
    event_sources: EventSources,
    /// Some checkpoint of the job printed a done line, so the others are expected to print one too.
    pub logs_checkpoint_done: bool,
}

/// The profile whose steps count.
struct StepSource {
    profile: Arc<ProfileFlags>,
    lanes: CountedLanes,
}

/// Which of a profile's step reports count.
#[derive(Clone, Copy)]
enum CountedLanes {
    /// Numbered lines would compete with the bar, and there are enough of them to replace it.
    Lines,
    /// There is a bar, and too few numbered lines to replace it.
    Bars,
    /// The two do not compete. Either there is no bar, or the lines have no numbers and add to it.
    LinesAndBars,
}

/// A group of events that must all come from one family of profiles.
#[derive(Clone, Copy, PartialEq)]
enum Topic {
    Checkpoint,
    Evaluation,
    Restore,
    End,
}

impl Topic {
    /// Returns `None` for starts and failures, which any profile may report.
    fn for_event(kind: &EventKind) -> Option<Self> {
        match kind {
            EventKind::SaveStart
            | EventKind::SaveProgress
            | EventKind::SaveReturned
            | EventKind::SaveDone => Some(Self::Checkpoint),
            EventKind::EvalStart | EventKind::EvalDone => Some(Self::Evaluation),
            EventKind::Restore => Some(Self::Restore),
            EventKind::End => Some(Self::End),
            EventKind::Start
            | EventKind::TrainStart
            | EventKind::Failure(_)
            | EventKind::Unknown => None,
        }
    }
}

/// For each topic, the profile or fragment of the highest priority that matched a line of it.
#[derive(Default)]
struct EventSources {
    checkpoint: Option<Arc<ProfileFlags>>,
    evaluation: Option<Arc<ProfileFlags>>,
    restore: Option<Arc<ProfileFlags>>,
    end: Option<Arc<ProfileFlags>>,
}

impl EventSources {
    fn get(&self, topic: Topic) -> Option<&ProfileFlags> {
        match topic {
            Topic::Checkpoint => self.checkpoint.as_deref(),
            Topic::Evaluation => self.evaluation.as_deref(),
            Topic::Restore => self.restore.as_deref(),
            Topic::End => self.end.as_deref(),
        }
    }
}

impl ProfilePrecedence {
    pub fn new(sources: &[Source]) -> Self {
        Self::among(identified_families(sources), sources)
    }

    /// Like `new`, for the logs of a job that its event files show to train. A loop that prints no
    /// steps is not identified, but its checkpoints count: those that the most general profile read.
    pub fn beside_event_files(logs: &[Source]) -> Self {
        let identified = Self::new(logs);
        let profiles = events_with_profiles(logs).map(|(_, profile)| profile);
        match profiles.filter(|profile| !profile.fragment).min_by_key(|profile| profile.priority) {
            Some(general) if identified.families.is_empty() => {
                Self { step_source: None, ..Self::among(vec![general.family.clone()], logs) }
            }
            _ => identified,
        }
    }

    fn among(families: Vec<String>, sources: &[Source]) -> Self {
        let mut precedence = Self {
            families,
            step_source: None,
            event_sources: EventSources::default(),
            logs_checkpoint_done: false,
        };
        precedence.event_sources = EventSources {
            checkpoint: precedence.choose_event_source(sources, Topic::Checkpoint),
            evaluation: precedence.choose_event_source(sources, Topic::Evaluation),
            restore: precedence.choose_event_source(sources, Topic::Restore),
            end: precedence.choose_event_source(sources, Topic::End),
        };
        precedence.logs_checkpoint_done = events_with_profiles(sources).any(|(event, profile)| {
            event.kind == EventKind::SaveDone && precedence.accepts(&event.kind, profile)
        });
        precedence.step_source =
            Self::choose_step_source(sources, |profile| precedence.takes_part(profile));
        precedence
    }

    /// Takes the profile of the event files in `sources` for that of the steps, if no log has any.
    pub fn add_event_files(&mut self, sources: &[Source]) {
        if self.step_source.is_none() {
            self.step_source =
                Self::choose_step_source(sources, |profile| profile.reads_event_files);
        }
    }

    fn choose_event_source(&self, sources: &[Source], topic: Topic) -> Option<Arc<ProfileFlags>> {
        events_with_profiles(sources)
            .filter(|(event, profile)| {
                Topic::for_event(&event.kind) == Some(topic) && self.takes_part(profile)
            })
            .map(|(_, profile)| profile)
            .max_by_key(|profile| (profile.priority, &profile.name))
            .cloned()
    }

    /// Prefers a profile whose step lines no other program prints, then one whose step lines have
    /// numbers, and then the one of the highest priority.
    fn choose_step_source(
        sources: &[Source],
        is_candidate: impl Fn(&ProfileFlags) -> bool,
    ) -> Option<StepSource> {
        let all_series: Vec<(&StepSeries, &Arc<ProfileFlags>)> = sources
            .iter()
            .flat_map(|Source { digest, .. }| {
                digest.series.iter().map(|series| (series, &digest.profiles[series.profile].traits))
            })
            .filter(|(_, profile)| is_candidate(profile))
            .collect();
        let series_of = |wanted: &ProfileFlags| -> Vec<&StepSeries> {
            all_series
                .iter()
                .filter(|(series, profile)| {
                    profile.name == wanted.name && !series.points.is_empty()
                })
                .map(|(series, _)| *series)
                .collect()
        };

        let mut candidates: Vec<&Arc<ProfileFlags>> =
            all_series.iter().map(|(_, profile)| *profile).collect();
        candidates.sort_by_key(|profile| &profile.name);
        candidates.dedup_by_key(|profile| &profile.name);
        let best = candidates.into_iter().max_by_key(|profile| {
            let matched = series_of(profile);
            let is_distinctive = matched.iter().any(|series| !series.weak);
            let is_numbered =
                matched.iter().any(|series| series.numbered && series.step_line_count() > 1);
            (is_distinctive, is_numbered, profile.priority)
        })?;
        Some(StepSource { profile: best.clone(), lanes: CountedLanes::choose(&series_of(best)) })
    }

    /// Whether the profile has any part in this job.
    pub fn takes_part(&self, profile: &ProfileFlags) -> bool {
        profile.fragment || profile.reads_event_files || self.families.contains(&profile.family)
    }

    /// Whether events of this kind count if this profile matched them. A fragment's events always
    /// count. They add to those of a profile of higher priority, and replace those of a lower one.
    pub fn accepts(&self, kind: &EventKind, profile: &ProfileFlags) -> bool {
        let is_source_of = |topic: Topic| {
            self.event_sources.get(topic).is_some_and(|best| best.family == profile.family)
        };
        self.takes_part(profile)
            && (profile.fragment
                || profile.reads_event_files
                || Topic::for_event(kind).is_none_or(is_source_of))
    }

    /// Returns the profile whose steps count, or `None` if no source has a step line.
    pub fn step_profile(&self) -> Option<&ProfileFlags> {
        self.step_source.as_ref().map(|source| &*source.profile)
    }

    /// Returns the last step that was printed before the event, on the same stream.
    pub fn step_before(&self, event: &LifecycleEvent, digest: &Digest) -> Option<u64> {
        event
            .previous_steps
            .iter()
            .find(|(lane, _)| self.counts_steps(*lane, digest))
            .map(|(_, step)| *step)
    }

    /// Whether the step reports of this lane of the digest are the job's steps.
    pub fn counts_steps(&self, lane: StepLane, digest: &Digest) -> bool {
        let profile = &digest.profiles[lane.profile].traits;
        profile.reads_event_files
            || (self.step_source.as_ref()).is_some_and(|source| {
                profile.name == source.profile.name && source.lanes.includes(lane)
            })
    }
}

impl CountedLanes {
    fn choose(all_series: &[&StepSeries]) -> Self {
        let numbered_lines: u64 = all_series
            .iter()
            .filter(|series| series.numbered && series.bar.is_none())
            .map(|series| series.step_line_count())
            .sum();
        if numbered_lines >= MIN_LINES_TO_REPLACE_BAR {
            Self::Lines
        } else if numbered_lines > 0 && all_series.iter().any(|series| series.bar.is_some()) {
            Self::Bars
        } else {
            Self::LinesAndBars
        }
    }

    fn includes(self, lane: StepLane) -> bool {
        match self {
            Self::Lines => !lane.is_bar,
            Self::Bars => lane.is_bar,
            Self::LinesAndBars => true,
        }
    }
}

fn identified_families(sources: &[Source]) -> Vec<String> {
    let identified = || {
        let matches = sources.iter().flat_map(|source| &source.digest.profiles);
        matches.filter(|matched| matched.identified).map(|matched| &matched.traits)
    };
    let has_wrapper = identified().any(|profile| profile.wraps);
    let mut families: Vec<String> = identified()
        .filter(|profile| profile.wraps == has_wrapper)
        .map(|profile| profile.family.clone())
        .collect();
    families.sort_unstable();
    families.dedup();
    families
}

/// Returns every lifecycle event of the sources, with the profile that matched it.
fn events_with_profiles(
    sources: &[Source],
) -> impl Iterator<Item = (&LifecycleEvent, &Arc<ProfileFlags>)> {
    sources.iter().flat_map(|Source { digest, .. }| {
        digest.events.iter().map(|event| (event, &digest.profiles[event.profile].traits))
    })
}

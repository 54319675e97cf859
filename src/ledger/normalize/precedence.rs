//! Whose word counts for each kind of event, where several profiles read the same logs.

use std::sync::Arc;

use crate::ledger::Source;
use crate::model::digest::{Digest, EventKind, Lane, LifecycleEvent, StepSeries};
use crate::model::event::ProfileFlags;

/// With fewer reports than this, a profile's lines do not displace its bar.
const MIN_LINES: u64 = 3;

pub struct ProfilePrecedence {
    /// The families of the identified profiles.
    families: Vec<String>,
    /// The one profile whose steps count, and whether its lines and its bars do.
    stepper: Option<(Arc<ProfileFlags>, [bool; 2])>,
    /// By topic, the most specific profile or fragment that tells of it.
    tellers: [Option<Arc<ProfileFlags>>; 4],
    /// Some save of the job printed a done line.
    pub confirms_saves: bool,
}

/// Saves, evaluations, restores and ends. Anyone may tell of starts and failures.
fn topic(what: &EventKind) -> Option<usize> {
    match what {
        EventKind::SaveStart
        | EventKind::SaveProgress
        | EventKind::SaveReturned
        | EventKind::SaveDone => Some(0),
        EventKind::EvalStart | EventKind::EvalDone => Some(1),
        EventKind::Restore => Some(2),
        EventKind::End => Some(3),
        EventKind::Start | EventKind::TrainStart | EventKind::Failure(_) => None,
    }
}

impl ProfilePrecedence {
    pub fn of(sources: &[Source]) -> Self {
        let digests = || sources.iter().map(|source| &*source.digest);
        let identified = || {
            digests()
                .flat_map(|digest| &digest.voices)
                .filter(|voice| voice.identified)
                .map(|voice| &voice.traits)
        };
        let is_wrapped = identified().any(|traits| traits.wraps);
        let mut families: Vec<_> = identified()
            .filter(|traits| traits.wraps == is_wrapped)
            .map(|traits| traits.family.clone())
            .collect();
        families.sort_unstable();
        families.dedup();
        let mut authority =
            Self { families, stepper: None, tellers: Default::default(), confirms_saves: false };

        let marks = || {
            digests().flat_map(|digest| {
                digest.marks.iter().map(|mark| (mark, &digest.voices[mark.voice].traits))
            })
        };
        authority.tellers = std::array::from_fn(|wanted| {
            let telling = marks().filter(|(mark, traits)| {
                topic(&mark.what) == Some(wanted) && authority.hears(traits)
            });
            telling
                .map(|(_, traits)| traits)
                .max_by_key(|traits| (traits.priority, &traits.name))
                .cloned()
        });
        authority.confirms_saves = marks().any(|(mark, traits)| {
            mark.what == EventKind::SaveDone && authority.believes(&mark.what, traits)
        });

        let runs: Vec<(&StepSeries, &Arc<ProfileFlags>)> = digests()
            .flat_map(|digest| {
                digest.runs.iter().map(|run| (run, &digest.voices[run.voice].traits))
            })
            .filter(|(_, traits)| authority.hears(traits))
            .collect();
        let mut steppers: Vec<&Arc<ProfileFlags>> =
            runs.iter().map(|(_, traits)| *traits).collect();
        steppers.sort_by_key(|traits| &traits.name);
        steppers.dedup_by_key(|traits| &traits.name);
        let own = |of: &ProfileFlags| {
            let told =
                runs.iter().filter(|(run, traits)| traits.name == of.name && !run.knots.is_empty());
            told.map(|(run, _)| *run).collect::<Vec<_>>()
        };
        let best = steppers.into_iter().max_by_key(|traits| {
            let runs = own(traits);
            (
                runs.iter().any(|run| !run.weak),
                runs.iter().any(|run| run.numbered && run.reports() > 1),
                traits.priority,
            )
        });
        authority.stepper = best.map(|traits| {
            let lines: u64 = own(traits)
                .iter()
                .filter(|run| run.numbered && run.bar.is_none())
                .map(|run| run.reports())
                .sum();
            let has_bars = own(traits).iter().any(|run| run.bar.is_some());
            // Lines with no numbers go with a bar. Numbered ones would vie with it.
            (traits.clone(), [!has_bars || !(1..MIN_LINES).contains(&lines), lines < MIN_LINES])
        });
        authority
    }

    /// Whether the profile has any part in this job.
    pub fn hears(&self, traits: &ProfileFlags) -> bool {
        traits.fragment || self.families.contains(&traits.family)
    }

    /// A fragment adds to a more specific profile, and silences a vaguer one.
    pub fn believes(&self, what: &EventKind, traits: &ProfileFlags) -> bool {
        let is_teller = |topic: usize| {
            self.tellers[topic].as_ref().is_some_and(|best| best.family == traits.family)
        };
        self.hears(traits) && (traits.fragment || topic(what).is_none_or(is_teller))
    }

    pub fn stepper(&self) -> Option<&ProfileFlags> {
        self.stepper.as_ref().map(|(traits, _)| &**traits)
    }

    /// The last step before the mark on its own stream.
    pub fn step_before(&self, mark: &LifecycleEvent, digest: &Digest) -> Option<u64> {
        mark.after.iter().find(|(lane, _)| self.counts_steps(*lane, digest)).map(|(_, step)| *step)
    }

    pub fn counts_steps(&self, lane: Lane, digest: &Digest) -> bool {
        self.stepper.as_ref().is_some_and(|(traits, lanes)| {
            digest.voices[lane.voice].traits.name == traits.name && lanes[usize::from(lane.is_bar)]
        })
    }
}

//! Joins the lives of all sources into attempts: lives side by side are replicas (rule 2).

use super::track::Track;
use crate::ledger::Source;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{Abandoned, EventKind, LifecycleEvent};
use crate::model::event::{Confirmed, ProfileFlags, Reason};
use crate::model::origin::{Membership, Scheduled};
use crate::util::time::Time;

/// The clocks of two nodes are taken to be closer than this.
pub const SKEW: f64 = 30.0;

pub struct Attempt<'a> {
    pub start: Time,
    /// The end of the attempt before it, if that was in the same source; else its start.
    pub earliest: Time,
    /// Its last line.
    pub end: Time,
    pub sources: Vec<&'a SourceEvents<'a>>,
    /// Whether it starts in the middle of its first source.
    pub is_inner: bool,
    /// In order of time.
    pub marks: Vec<Sourced<'a>>,
    pub track: Option<Track>,
    /// The latest report with no step number, which may be later than the track's last.
    pub last_unnumbered: Option<Time>,
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy)]
pub struct Sourced<'a> {
    pub mark: &'a LifecycleEvent,
    pub from: &'a SourceEvents<'a>,
}

impl<'a> Sourced<'a> {
    pub fn traits(&self) -> &'a ProfileFlags {
        self.from.traits(self.mark.voice)
    }

    /// Whether it starts a save that must print a done line.
    pub fn needs_done(&self) -> bool {
        match self.mark.confirmed {
            Confirmed::Always => true,
            Confirmed::Sometimes => self.from.authority.confirms_saves,
            Confirmed::Never => false,
        }
    }

    pub fn precedes_report(&self) -> bool {
        self.mark
            .just_before
            .iter()
            .any(|lane| self.from.authority.counts_steps(*lane, &self.from.source.digest))
    }

    pub fn after_step(&self) -> Option<u64> {
        self.from.authority.step_before(self.mark, &self.from.source.digest)
    }
}

impl<'a> Attempt<'a> {
    pub fn marks_of(&self, what: EventKind) -> impl DoubleEndedIterator<Item = &'a LifecycleEvent> {
        self.marks.iter().map(|each| each.mark).filter(move |mark| mark.what == what)
    }

    /// Whether the profile that counts the job's steps has this trait.
    pub fn steps_are(&self, has: impl Fn(&ProfileFlags) -> bool) -> bool {
        self.sources[0].authority.stepper().is_some_and(has)
    }

    pub fn shows_training(&self) -> bool {
        self.track.is_some() || self.marks.iter().any(|each| !each.traits().fragment)
    }

    /// When a line with a time said that its training loop was starting.
    pub fn loop_began(&self) -> Option<Time> {
        self.marks_of(EventKind::TrainStart).find(|mark| mark.timed).map(|mark| mark.at)
    }

    /// The end marker, unless training went on after it.
    pub fn ended_at(&self) -> Option<Time> {
        let last_report = self
            .track
            .as_ref()
            .filter(|track| track.numbered)
            .map_or(f64::MIN, |track| track.last().at);
        self.marks_of(EventKind::End).map(|mark| mark.at).find(|at| *at > last_report - SKEW)
    }

    /// As `ended_at`, but its last line where the marker has no time of its own.
    pub fn ended_by(&self) -> Option<Time> {
        let at = self.ended_at()?;
        Some(if self.marks_of(EventKind::End).any(|mark| mark.at == at && mark.timed) {
            at
        } else {
            self.end
        })
    }

    pub fn succeeded(&self) -> bool {
        self.is_unharmed() && (self.ended_at().is_some() || self.exited_cleanly())
    }

    /// Whoever ran it says that it exited with success. One pod of several does not speak for all.
    pub fn exited_cleanly(&self) -> bool {
        let mut pods =
            self.ending_here().filter(|own| own.origin.pod.is_some() && !own.origin.is_in_volume);
        self.ending_here().any(|own| own.digest.exited_cleanly)
            && pods.all(|own| own.digest.exited_cleanly)
    }

    /// Whoever ran it says that it will not be started again.
    pub fn is_over(&self) -> bool {
        self.ending_here().any(|own| own.digest.is_over)
    }

    /// Why, and from when, a log that shows its training is no longer read, if steps remain.
    pub fn abandoned(&self) -> Option<(Abandoned, Time)> {
        let mut training = self.ending_here().filter(|source| source.digest.is_training());
        let found = training.find_map(|it| Some((it.digest.abandoned?, it.digest.span?.1)));
        found.filter(|_| !self.reached_total())
    }

    /// The sources whose last life this is.
    fn ending_here(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|each| each.span.1 <= self.end).map(|each| each.source)
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Membership> {
        self.sources.iter().filter_map(|each| each.source.origin.pod.as_ref())
    }

    pub fn scheduled(&self) -> Option<&'a Scheduled> {
        self.sources.iter().find_map(|each| each.source.origin.scheduled.as_ref())
    }

    pub fn is_unharmed(&self) -> bool {
        self.cause.is_none() && !self.save_is_unfinished()
    }

    pub fn reached_total(&self) -> bool {
        self.steps_left().is_some_and(|left| left <= 0.0)
    }

    pub fn steps_left(&self) -> Option<f64> {
        let track = self.track.as_ref().filter(|track| track.numbered)?;
        Some(
            track.total_steps? as f64
                - track.last().step
                - f64::from(self.steps_are(|traits| traits.zero_based)),
        )
    }

    /// Whether the last save that must print a done line has not.
    pub fn save_is_unfinished(&self) -> bool {
        let started = self.marks.iter().rfind(|each| each.mark.what == EventKind::SaveStart);
        started.filter(|start| start.needs_done()).is_some_and(|start| {
            !self.marks_of(EventKind::SaveDone).any(|done| {
                done.at >= start.mark.at && (done.step.is_none() || done.step >= start.mark.step)
            })
        })
    }
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: Reason,
    pub at: Time,
    pub node: Option<String>,
    pub rank: Option<u32>,
    pub gpu: Option<String>,
    pub evidence: String,
}

//! Decides where the processes that wrote a log start its attempts. `writers_end` finds their ends.
//!
//! The log has the last word: a new writer is no restart if the steps keep their pace through its
//! start.

use std::ops::Range;

use crate::ledger::normalize::lookup::between;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::WriterKind::{Program, Shell, Worker};
use crate::model::digest::{EventKind, LifecycleEvent, StepPoint, WriterKind, WriterLife};
use crate::util::time::Time;

/// A line may seem to come this long before its writer began, since many timestamps are rounded
/// down to a second.
const MAX_EARLY_LINE_SECS: f64 = 1.0;
/// A line may seem to come this long after its writer ended, since many are timed by when they are
/// read.
pub(super) const MAX_LATE_LINE_SECS: f64 = 2.0;
/// Puts the start of a process after the last line of the one before it.
const MIN_SEPARATION_SECS: f64 = 1e-3;

/// Whether the life can have written a line that has the time `at`.
pub(super) fn covers(life: &WriterLife, at: Time) -> bool {
    life.started <= at + MAX_EARLY_LINE_SECS && at - MAX_LATE_LINE_SECS <= life.until()
}

/// The writers of one source, with the step points that `process_span` cuts it by, sorted by time.
pub struct SourceWriters<'a, 'p> {
    pub source: &'a SourceEvents<'a>,
    pub points: &'p [&'a StepPoint],
}

impl<'a> SourceWriters<'a, '_> {
    fn lives(&self) -> impl Iterator<Item = &'a WriterLife> + use<'a> {
        self.source.source.digest.writers.iter().filter(|life| life.kind != WriterKind::Unknown)
    }

    fn events_in(&self, period: Range<Time>) -> &[&'a LifecycleEvent] {
        between(&self.source.events, period, |event| event.at)
    }

    fn points_in(&self, period: Range<Time>) -> &[&'a StepPoint] {
        between(self.points, period, |point| point.at)
    }

    /// Returns when the source's first attempt began: with the process that wrote its first line,
    /// if that is known, so that silent imports count as start-up.
    ///
    /// Lines that precede both the training and its process are not the job's. `script` writes
    /// those of a terminal, perhaps for days.
    pub fn first_start(&self) -> Time {
        let (first_line, digest) = (self.source.span.0, &self.source.source.digest);
        if self.lives().next().is_none() {
            return first_line;
        }
        let start_of_writer = |at: Time| {
            let lives = self.lives().filter(|life| life.shows_start && covers(life, at));
            lives.map(|life| life.started).reduce(f64::min)
        };
        if let Some(started) = start_of_writer(first_line) {
            return started.min(first_line);
        }
        let first_event = self.source.events.first().map(|event| event.at);
        let first_sign = first_event.into_iter().chain(self.points.first().map(|point| point.at));
        // The start of a compacted source is settled, and `goodput run` knows its command's.
        let may_move =
            digest.is_training() && digest.original_start.is_none() && !digest.has_exited();
        match first_sign.reduce(f64::min) {
            Some(at) if may_move => {
                start_of_writer(at).map_or(first_line, |started| started.min(at))
            }
            _ => first_line,
        }
    }

    /// Returns the lives that may be restarts, each with the time at which its lines begin. One that
    /// has ended without a sign of training is some other command of a script.
    pub fn launches(&self) -> impl Iterator<Item = (Time, &'a WriterLife)> {
        let shows_training = |life: &WriterLife| {
            let period = life.started - MAX_EARLY_LINE_SECS..life.until() + MAX_LATE_LINE_SECS;
            let own_steps =
                life.started + MAX_LATE_LINE_SECS.min((life.until() - life.started) / 2.0);
            !self.points_in(own_steps..period.end).is_empty()
                || (self.events_in(period).iter()).any(|event| {
                    event.is_startup() || (event.failure().is_some() && event.at >= own_steps)
                })
        };
        self.lives()
            .filter(move |life| life.shows_start && (life.ended.is_none() || shows_training(life)))
            .map(|life| (self.boundary(life), life))
    }

    /// Returns the time that divides the lines of `life` from those before it. That is its start,
    /// unless lines that clearly belong on one side have a time just on the other.
    fn boundary(&self, life: &WriterLife) -> Time {
        let around = life.started - MAX_EARLY_LINE_SECS..life.started + MAX_LATE_LINE_SECS;
        let start_lines = self.events_in(around.clone()).iter().filter(|event| event.is_startup());
        let first_steps = self.source.series.iter().filter_map(|series| series.start());
        let own_first_line = (start_lines.map(|event| event.at))
            .chain(first_steps.filter(|at| around.contains(at)))
            .fold(f64::MAX, f64::min);

        let earlier_end = (self.lives())
            .filter(|other| other.kind == life.kind && other.started < life.started)
            .filter_map(|other| other.ended)
            .fold(f64::MIN, f64::max);
        let late =
            life.started..own_first_line.min(around.end).min(earlier_end + MAX_LATE_LINE_SECS);
        let failures =
            self.events_in(late.clone()).iter().filter(|event| event.failure().is_some());
        // Step lines that a pause follows are the old process's last, and were only read late.
        let has_paused =
            self.points_in(late.end..f64::MAX).first().is_none_or(|next| next.intervals <= 1);
        let last_step = self.points_in(late).last().filter(|_| has_paused);
        let late_lines = failures.map(|event| event.at).chain(last_step.map(|point| point.at));
        late_lines
            .map(|at| at + MIN_SEPARATION_SECS)
            .fold(life.started, f64::max)
            .min(own_first_line)
    }

    /// Whether `life`, whose lines begin `at` this time, takes the place of the process that has
    /// been writing since `span_start`.
    pub fn is_restart(&self, life: &WriterLife, at: Time, span_start: Time) -> bool {
        let steps = self.points_in(span_start..at);
        let events = self.events_in(span_start..at);
        let earlier = || self.lives().filter(|other| other.started < life.started);
        let runs_on = |kind: WriterKind| {
            earlier().any(|other| other.kind == kind && other.until() > at + MAX_LATE_LINE_SECS)
        };
        let is_subcommand = match life.kind {
            Worker => true,
            _ if runs_on(Program) => return false,
            _ => runs_on(Shell),
        };
        let mut predecessors = earlier().filter(|other| other.kind == life.kind);
        let Some((first, last)) = steps.first().zip(steps.last()) else {
            // A script may well run other programs before it trains.
            let has_failed = events.iter().any(|event| event.failure().is_some());
            let began_loop = events.iter().any(|event| event.kind == EventKind::TrainStart);
            return if is_subcommand {
                (has_failed || (began_loop && life.kind == Program))
                    && predecessors.any(|other| other.until() > span_start)
            } else {
                !events.is_empty()
            };
        };
        let next = self.points_in(at..f64::MAX).first();
        if next.is_some_and(|next| next.step > last.step && next.intervals > 1) {
            return false;
        }
        // A script or a trainer may print the steps itself, and run helpers on the side.
        !is_subcommand
            || predecessors.any(|other| {
                covers(other, last.at) && (life.kind != Worker || covers(other, first.at))
            })
    }
}

/// How the processes of an attempt have ended.
#[derive(Clone, Copy)]
pub enum WritersEnd {
    /// All of them were gone at this time.
    AllGone(Time),
    /// The workers that ran throughout its steps were gone at this time, and their launcher was not.
    WorkersGone(Time),
}

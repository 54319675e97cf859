//! Gives each event a time (rule 1 of the accounting) and hands it to the digest's writer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::flush_batch::FlushBatch;
use super::pending_event::{Body, PendingEvent, StepEvent, Timing};
use super::profile_state::ProfileStates;
use super::writer::Writer;
use super::{trial, values};
use crate::model::digest::{Digest, EventKind, Loss, TRIAL, TimeBasis};
use crate::model::event::{Reason, Role};
use crate::parse::frame::{Arrival, Line, SILENCE, Stream};
use crate::parse::profile::{Event, GPUS, Kind, Library, Rule, Slot, Text};
use crate::parse::timestamp::loggers;
use crate::util::time::{Stamp, Time};

/// How long after a write the agent may take to read it.
const READING_RESOLUTION: f64 = 0.25;
/// Failures of one sort this close together are one failure, as many ranks tell it.
const BURST: f64 = 60.0;

/// What is known of a line apart from its text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Context {
    pub stream: Stream,
    pub rank: Option<u32>,
    arrival: Arrival,
    stamp: Option<Stamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Recorder {
    #[serde(skip)]
    library: Arc<Library>,
    clock: Clock,
    lump: FlushBatch,
    writer: Writer,
    voices: ProfileStates,
    /// Where a log with no stamps has got to: a step, and the time that training went on from it.
    reckoned: Option<(Option<u64>, Time)>,
    /// The sorts of failure seen since the last other event, and when each was last kept.
    bursts: Vec<((Reason, Role, bool), Time)>,
}

impl Recorder {
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        let (lump, writer, voices) = Default::default();
        Self {
            library,
            clock: Clock::new(written),
            lump,
            writer,
            voices,
            reckoned: None,
            bursts: Vec::new(),
        }
    }

    pub fn is_training(&self) -> bool {
        self.writer.digest.is_training()
    }

    /// About when the line being read was written.
    pub fn near(&self) -> Time {
        self.clock.near()
    }

    pub fn set_written(&mut self, written: Time) {
        self.clock.set_written(written);
    }

    pub fn own_clock(&self) -> Option<Time> {
        (self.clock.basis == TimeBasis::Framework).then_some(self.clock.now)
    }

    pub fn into_digest(mut self) -> Digest {
        self.end_lump();
        let mut digest = Digest { basis: self.clock.basis, ..self.writer.digest };
        for (voice, memory) in digest.voices.iter_mut().zip(self.voices.all) {
            voice.values = memory.values.all_latest(&self.library.value_names);
            (voice.samples, voice.earlier_values) = (memory.values.samples, memory.values.earlier);
        }
        digest
    }

    pub fn basis(&self) -> TimeBasis {
        self.clock.basis
    }

    pub fn weight(&self) -> usize {
        self.writer.digest.weight()
    }

    pub fn last_line(&self) -> Option<Time> {
        self.writer.digest.span.map(|(_, last)| last)
    }

    pub fn has_voices(&self) -> bool {
        !self.voices.all.is_empty()
    }

    pub fn names_refused(&self) -> u64 {
        self.voices.all.iter().map(|memory| memory.values.refused).sum()
    }

    pub fn is_sound(&self) -> bool {
        self.voices.all.len() == self.writer.digest.voices.len() && self.writer.is_sound()
    }

    pub fn gap(&mut self, loss: Loss, watched_until: Time, noticed: Time) {
        self.end_lump();
        let (now, is_dated) = (self.clock.now, self.clock.basis >= TimeBasis::Reading);
        let [from, to] =
            [watched_until, noticed].map(|at| if is_dated { at.max(now) } else { now });
        self.writer.open_gap(loss, now, from, to.max(from));
        self.lump.began_by = (loss == Loss::Times).then_some(from);
    }

    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        self.writer.drop_before(cut, is_alive);
        if self.writer.digest.span.is_none() {
            (self.voices, self.lump) = Default::default();
        }
    }

    pub fn drop_oldest(&mut self, room: usize) {
        self.writer.drop_oldest(room);
    }

    pub fn change_library(&mut self, old_names: &[String], library: Arc<Library>) {
        self.voices.change_library(old_names, &library, &mut self.writer.digest);
        self.library = library;
    }

    pub fn has_identified(&self, rule: &Rule) -> bool {
        self.voices.find(rule).is_some_and(|voice| self.writer.digest.voices[voice].identified)
    }

    /// Whether the rule's condition holds.
    pub fn applies(&self, rule: &Rule, event: &Event) -> bool {
        rule.applies(event, |slot| self.latest(self.voices.find(rule), slot, event))
    }

    /// What a name in a formula stands for, where the line itself does not give it.
    fn latest(&self, voice: Option<usize>, slot: Slot, event: &Event) -> Option<f64> {
        match slot {
            Slot::Time => Some(event.stamp.map_or(self.clock.now, |stamp| stamp.time))
                .filter(|_| event.stamp.is_some() || self.clock.basis >= TimeBasis::Reading),
            _ => self.voices.latest(voice, slot, &self.library.value_names),
        }
    }

    pub fn caught_up(&mut self, written: Time) {
        self.end_lump();
        let shift = self.clock.caught_up(written);
        self.shift(shift);
    }

    pub fn date_like(&mut self, finished: &Self) {
        let first_lines = self.writer.digest.first_line().zip(finished.writer.digest.first_line());
        if let Some((undated, dated)) = first_lines {
            self.caught_up(self.clock.now + dated - undated);
        }
    }

    pub fn reading_live(&mut self, now: Time) {
        self.clock.reading_live(now);
    }

    pub fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        if self.clock.basis != TimeBasis::Runtime {
            self.end_lump();
        }
        let shift = self.clock.runtime(at);
        self.shift(shift);
        self.alive(at, silent_since);
    }

    /// Moves the clock by a line that no runtime stamped.
    pub fn see(&mut self, line: &Line<'_>) -> Context {
        let mut context =
            Context { stream: line.stream, rank: line.rank, arrival: line.arrival, stamp: None };
        context.stamp = match line.arrival {
            Arrival::At(_) | Arrival::After(_) => return context,
            Arrival::Printed(stamp) => Some(stamp),
            Arrival::Unknown => loggers::in_line_head(line.text, self.clock.near())
                .filter(|stamp| self.clock.believes(stamp)),
        };
        let before = self.clock.now;
        if let Some(stamp) = context.stamp {
            self.take_printed(stamp);
        } else if let Some(at) = self.clock.read_at() {
            context.arrival = Arrival::At(at);
            self.alive(at, Some(before).filter(|before| at - before >= SILENCE));
        } else if self.writer.digest.span.is_none() {
            self.writer.digest.cover(before);
        }
        context
    }

    fn take_printed(&mut self, stamp: Stamp) {
        self.end_lump();
        let before = self.clock.now;
        let shift = self.clock.printed(stamp, self.is_training());
        self.shift(shift);
        let (before, now) = (before + shift, self.clock.now);
        // A framework may say later when its start-up began.
        if let Some(at) = self
            .clock
            .of(stamp)
            .filter(|at| now - at < 3600.0 && self.writer.digest.runs.is_empty())
        {
            self.writer.digest.cover(at);
        }
        self.alive(now, Some(before).filter(|before| now - before >= SILENCE));
        self.writer.date_start(now);
    }

    fn alive(&mut self, at: Time, silent_since: Option<Time>) {
        self.writer.digest.cover(at);
        self.writer.close_gap(at);
        if let Some(since) = silent_since {
            self.end_lump();
            self.writer.silence(since, at);
        }
    }

    #[inline(always)]
    fn shift(&mut self, by: f64) {
        if by != 0.0 {
            self.writer.shift(by);
            self.voices.all.iter_mut().for_each(|memory| memory.values.shift(by));
            self.reckoned.iter_mut().for_each(|(_, at)| *at += by);
        }
    }

    fn end_lump(&mut self) {
        for sighting in self.lump.settle() {
            self.writer.write(sighting);
        }
    }

    pub fn record(&mut self, rule: &Rule, event: &mut Event, line: &[u8], context: Context) {
        if rule.kind == Kind::Ignore {
            return;
        }
        let voice = self.voices.hear(rule, &self.library, &mut self.writer.digest);
        // No input is known to make the parser panic, so tests install a profile of this name.
        debug_assert_ne!(self.library.profiles[rule.profile].name, "panics-in-debug-builds");
        rule.derive(event, |slot, event| self.latest(Some(voice), slot, event));
        event.rank = event.rank.or(context.rank);
        let arrived = match context.arrival {
            Arrival::At(at) | Arrival::After(at) => Some(at),
            Arrival::Printed(_) | Arrival::Unknown => None,
        };
        let tells_no_time = event.stamp.or(context.stamp).is_none()
            && event.bar.is_none()
            && event.step_time.or(event.elapsed).is_none();
        let arrived = arrived.or_else(|| {
            (rule.kind == Kind::Step && tells_no_time).then(|| self.clock.live()).flatten()
        });
        if let (None, Some(stamp)) = (arrived, event.stamp) {
            self.take_printed(stamp);
        }

        if let Some(body) = self.body(rule, voice, event, line) {
            let stamp = event.stamp.or(context.stamp);
            let resolution =
                f64::from(event.elapsed.is_some() && !self.voices.all[voice].prints_fractions);
            let (at, timing, lag) = (self.clock.now, Timing::Known, 0.0);
            let sighting =
                PendingEvent { body, at, timing, lag, resolution, stamp, stream: context.stream };
            match arrived {
                Some(at) => self.hold(PendingEvent { at, ..sighting }, line, context),
                None => self.place(sighting, rule, event),
            }
        }
        self.keep_values(rule, voice, event);
    }

    fn keep_values(&mut self, rule: &Rule, voice: usize, event: &Event) {
        let (values, told) =
            (&mut self.voices.all[voice].values, &mut self.writer.digest.voices[voice]);
        values.update(event, self.clock.now);
        if let Some(model) = event.text(Text::Model) {
            told.model = Some(crate::util::text::printable(model));
        }
        if let Some(fold) = event.text(Text::Fold) {
            told.fold = Some(crate::util::text::printable(fold));
        } else if told.fold.is_some() && event.has_numbered_fold() {
            told.fold = None;
        }
        if rule.kind != Kind::Step {
            told.total_steps = event.total_steps.or(told.total_steps);
        } else if !event.values.is_empty() {
            values.report(event, self.clock.now, &self.library.value_names);
        }
        if rule.kind != Kind::Step
            && let Some(gpus) =
                event.number(Slot::Value(GPUS)).filter(|gpus| (1.0..1e7).contains(gpus))
        {
            self.writer.digest.add_size(self.clock.now, gpus as u32);
        }
    }

    fn body(&mut self, rule: &Rule, voice: usize, event: &Event, line: &[u8]) -> Option<Body> {
        if self.voices.is_wrapped(voice, &self.writer.digest) {
            if let Some(step) = event.step.filter(|_| rule.kind == Kind::Step) {
                self.voices.inner_steps.reach(step);
            }
            return None;
        }
        match rule.kind {
            Kind::Failure if self.repeats_failure(rule, event) => return None,
            Kind::Failure | Kind::Values => {}
            _ => self.bursts.clear(),
        }
        let (mut body, names) = (Body::of(rule, voice, event, line)?, &self.library.value_names);
        let memory = &mut self.voices.all[voice];
        match &mut body {
            Body::Step(report) => {
                report.weak &= !self.writer.digest.voices[voice].identified;
                if rule.per_epoch && !memory.number(report, event) {
                    return None;
                }
                report.step.inspect(|step| memory.values.reach(*step, names));
                if let (Some(step), Some(count), Some(elapsed)) =
                    (report.step, event.step, event.elapsed)
                {
                    report.step_time = report.step_time.or(memory.step_time(step, count, elapsed));
                }
            }
            Body::Mark(mark) => match mark.what {
                EventKind::EvalDone => mark.values = values::all_of(event, names),
                // The next job in this log will overwrite them.
                EventKind::End => mark.values = self.voices.all_latest(names, &self.writer.digest),
                _ if mark.begins() || mark.failure().is_some() => self.voices.disturb(),
                _ => {}
            },
            Body::Unknown => {}
            Body::PhaseStart(_, span) | Body::PhaseEnd(_, span, _) => {
                memory.site = span.site.take().or(memory.site.take());
                span.site.clone_from(&memory.site);
                if span.name == TRIAL {
                    let steps =
                        self.voices.inner_steps.take().filter(|_| rule.kind != Kind::PhaseStart);
                    span.trial = Some(trial::result(event, names, event.step.or(steps)).into());
                }
            }
        }
        Some(body)
    }

    fn repeats_failure(&mut self, rule: &Rule, event: &Event) -> bool {
        let (sort, now) = ((rule.reason, rule.role, event.rank.is_some()), self.clock.now);
        self.bursts.retain(|(_, kept)| (now - kept).abs() < BURST);
        let repeats = self.bursts.iter().any(|(known, _)| *known == sort);
        if repeats {
            self.end_lump();
            self.writer.failure_goes_on(now);
        } else {
            self.bursts.push((sort, now));
        }
        repeats
    }

    /// Keeps an event that has a time of arrival until it is known what arrived with it.
    #[inline(always)]
    fn hold(&mut self, mut sighting: PendingEvent, line: &[u8], context: Context) {
        let at = sighting.at;
        if self.lump.is_over(at) {
            self.end_lump();
        }
        sighting.stamp = sighting.stamp.or_else(|| loggers::in_line_head(line, at));
        if self.clock.basis != TimeBasis::Runtime {
            sighting.resolution = sighting.resolution.max(READING_RESOLUTION);
        }
        if let Some(bar) = sighting.report().and_then(|report| report.bar.as_mut()) {
            (bar.appeared_by, bar.bounded) =
                (at - bar.frame.at_least(), matches!(context.arrival, Arrival::At(_)));
        }
        self.lump.push(sighting);
    }

    /// Places an event by what the job printed: its stamp, or else its durations.
    fn place(&mut self, mut sighting: PendingEvent, rule: &Rule, event: &Event) {
        self.end_lump();
        let resumed = self.reckoned.map_or(self.clock.now, |(_, at)| at);
        let step = sighting.report().and_then(|report| report.step);
        let printed = match (&mut sighting.body, sighting.stamp) {
            (Body::Step(_), Some(stamp)) => {
                self.clock.keep_up_with(stamp);
                Some(self.clock.now)
            }
            (_, Some(_)) => Some(self.clock.now),
            (_, None) if rule.stamped_above && self.clock.basis == TimeBasis::Framework => {
                Some(self.clock.now)
            }
            (Body::Step(StepEvent { bar: Some(bar), .. }), None) => {
                bar.appeared_by = self.clock.now - bar.frame.at_least();
                let is_redrawn = self.reckoned.is_some_and(|(known, _)| known == step);
                if let Some(at) = self
                    .writer
                    .write(sighting)
                    .map(|at| self.clock.reckon(at))
                    .filter(|_| !is_redrawn)
                {
                    self.reckoned = Some((step, at));
                }
                return;
            }
            (Body::Step(report), None) => report.step_time.map(|step_time| {
                let before = self.reckoned.and_then(|(step, _)| step);
                let steps = report.step.map_or(Some(1), |step| step.checked_sub(before?));
                // A printed clock tells how long all the steps of a first report took.
                let first = event.elapsed.unwrap_or(step_time);
                self.clock.reckon(
                    resumed
                        + steps
                            .filter(|_| !report.is_anew)
                            .map_or(first, |steps| step_time * steps as f64),
                )
            }),
            (_, None) => {
                let took = event.duration.or(event.bar.map(|frame| frame.elapsed));
                took.filter(|_| self.reckoned.is_some())
                    .map(|took| self.clock.reckon(resumed + took))
            }
        };
        let (at, known) = printed.map_or_else(|| self.clock.unstamped(), |at| (at, true));
        self.reckoned = match &sighting.body {
            Body::Step(report) if known => Some((report.step, at)),
            Body::Mark(mark) => match (&mark.what, self.reckoned) {
                (EventKind::Start, _) if self.writer.has_failed() => None,
                (EventKind::Restore, _) => Some((mark.step, at)),
                (EventKind::TrainStart, None) => Some((Some(0), at)),
                (EventKind::TrainStart, Some((step, _))) => Some((step, at)),
                // Printed step times leave pauses out. A bar's clock runs through them.
                (EventKind::SaveReturned | EventKind::EvalDone, Some((step, _)))
                    if known && !self.writer.follows_a_bar() =>
                {
                    Some((step, at))
                }
                (_, reckoned) => reckoned,
            },
            _ => self.reckoned,
        };
        let resolution = if sighting.stamp.is_some_and(|stamp| stamp.whole_seconds) {
            1.0
        } else {
            sighting.resolution
        };
        let timing = match known {
            true => Timing::Known,
            false
                if rule.kind == Kind::Step && self.library.profiles[rule.profile].tells_elapsed =>
            {
                Timing::Lumped
            }
            false => Timing::Unknown,
        };
        self.writer.write(PendingEvent { at, timing, resolution, ..sighting });
    }
}

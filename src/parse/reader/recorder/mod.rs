//! Gives each event that a rule has read a time, and hands it to the digest's writer.
//!
//! This implements accounting rule 1, "times come from the log". An event takes one of two paths:
//!
//! - If its line has a time of *arrival*, from the container runtime or from being read live, the
//!   event waits in a `FlushBatch`, because the line may have been buffered.
//! - Otherwise it is placed at once, by a timestamp or by the durations that the job printed. That
//!   path is in `printed_times`, which fits events between two timestamps with `interpolation`.
//!
//! `readings` has values such as the throughput follow their step line on either path.

mod interpolation;
mod printed_times;
mod ranks;
mod readings;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::{Clock, Correction};
use super::flush_batch::FlushBatch;
use super::pending_event::{EventBody, PendingEvent, Timing};
use super::profile_state::ProfileStates;
use super::writer::Writer;
use super::{trial, values};
use crate::model::digest::{
    Digest, EventKind, Missing, OutputDir, PrintedGpuModel, Quote, Retiming, SlowRanks, TRIAL,
    TimeBasis,
};
use crate::model::event::{Reason, Role};
use crate::model::redact::mask_captured_path;
use crate::parse::frame::{Arrival, Line, MIN_SILENCE_SECS, Stream};
use crate::parse::profile::{Event, GPUS, Library, Rule, RuleKind, Slot, TextSlot};
use crate::parse::timestamp::loggers;
use crate::util::text::printable;
use crate::util::time::{LogTimestamp, Time};
use printed_times::{Anchor, Placement};
use ranks::OpenReports;
use readings::WaitingReading;

/// How long after a write the agent may take to read it.
const READING_RESOLUTION_SECS: f64 = 0.25;
/// Failures of one sort within this time are one failure that many ranks print.
const REPEATED_FAILURE_SECS: f64 = 60.0;
/// More GPUs than any job has, so such a number was misread.
const MAX_GPUS: f64 = 1e7;

/// What is known of a line apart from its text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LineContext {
    pub stream: Stream,
    pub rank: Option<u32>,
    arrival: Arrival,
    /// The timestamp at the start of the line. It is looked for only if no runtime gave one.
    #[serde(rename = "stamp")]
    timestamp: Option<LogTimestamp>,
}

/// The sort of a failure: its reason, its role, and whether it names a rank.
type FailureSort = (Reason, Role, bool);

/// Times the events of one source, and owns everything that is recorded about it.
///
/// The matcher calls `tick` for a runtime's timestamps, `observe_line` for each framed line, and
/// then `record` for each event in that line. The batch is written before any event that bypasses
/// it, so the writer gets events in the order of the log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recorder {
    #[serde(skip)]
    library: Arc<Library>,
    clock: Clock,
    #[serde(rename = "lump")]
    batch: FlushBatch,
    /// In the order of the log. Empty if `batch` is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waiting_readings: Vec<WaitingReading>,
    writer: Writer,
    #[serde(rename = "voices")]
    profiles: ProfileStates,
    /// What printed durations are added to, in a log with no times of arrival.
    #[serde(rename = "reckoned")]
    anchor: Option<Anchor>,
    #[serde(default)]
    placement: Placement,
    /// The sorts of failure seen since the last other event, and when each was last recorded.
    #[serde(rename = "bursts")]
    recent_failures: Vec<(FailureSort, Time)>,
    #[serde(default, skip_serializing_if = "OpenReports::is_empty")]
    open_reports: OpenReports,
}

impl Recorder {
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            library,
            clock: Clock::new(written),
            batch: FlushBatch::default(),
            waiting_readings: Vec::new(),
            writer: Writer::default(),
            profiles: ProfileStates::default(),
            anchor: None,
            placement: Placement::default(),
            recent_failures: Vec::new(),
            open_reports: OpenReports::new(),
        }
    }

    pub fn is_training(&self) -> bool {
        self.writer.digest.is_training()
    }

    /// About when the current line was written.
    pub fn approximate_date(&self) -> Time {
        self.clock.approximate_date()
    }

    pub fn set_written(&mut self, written: Time) {
        self.clock.set_written(written);
    }

    pub fn framework_time(&self) -> Option<Time> {
        (self.clock.basis == TimeBasis::Framework).then_some(self.clock.now)
    }

    /// Writes the last batch, and adds the profiles' values to the digest.
    pub fn into_digest(mut self) -> Digest {
        self.write_batch();
        self.finish_placing();
        self.writer.digest.ranks.slow.retain(SlowRanks::is_lasting);
        let mut digest = Digest {
            basis: self.clock.basis,
            date_guess: self.clock.date_guess(),
            ..self.writer.digest
        };
        for (profile, state) in digest.profiles.iter_mut().zip(self.profiles.all) {
            profile.values = state.values.all_latest(&self.library.value_names);
            profile.samples = state.values.samples;
            profile.earlier_values = state.values.earlier;
        }
        digest
    }

    pub fn basis(&self) -> TimeBasis {
        self.clock.basis
    }

    pub fn weight(&self) -> usize {
        self.writer.digest.weight()
    }

    pub fn last_line_at(&self) -> Option<Time> {
        self.writer.digest.span.map(|(_, last)| last)
    }

    pub fn has_matched_a_profile(&self) -> bool {
        !self.profiles.all.is_empty()
    }

    pub fn names_refused(&self) -> u64 {
        self.profiles.all.iter().map(|state| state.values.refused).sum()
    }

    /// Whether the invariants hold that later calls rely on.
    pub fn is_valid(&self) -> bool {
        self.profiles.all.len() == self.writer.digest.profiles.len()
            && self.writer.is_valid()
            && self.has_valid_waiting_readings()
    }

    /// See `Reader::add_gap`.
    pub fn add_gap(&mut self, missing: Missing, watched_until: Time, noticed: Time) {
        self.write_batch();
        let now = self.clock.now;
        let is_dated = self.clock.basis >= TimeBasis::Reading;
        let on_log_clock = |at: Time| if is_dated { at.max(now) } else { now };
        let from = on_log_clock(watched_until);
        self.writer.open_gap(missing, now, from, on_log_clock(noticed).max(from));
        self.batch.backlog_since = (missing == Missing::Times).then_some(from);
    }

    pub fn note_process_end(&mut self) {
        self.profiles.note_possible_restart();
    }

    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        self.clock.confirm_jumps();
        self.writer.drop_before(cut, is_alive);
        if self.writer.digest.span.is_none() {
            self.profiles = ProfileStates::default();
            self.batch = FlushBatch::default();
            self.waiting_readings.clear();
        }
    }

    pub fn drop_oldest(&mut self, max_weight: usize) {
        self.writer.drop_oldest(max_weight);
    }

    pub fn change_library(&mut self, old_names: &[String], library: Arc<Library>) {
        self.profiles.change_library(old_names, &library, &mut self.writer.digest);
        self.library = library;
    }

    /// Whether the rule's profile has been identified in this source.
    pub fn has_identified(&self, rule: &Rule) -> bool {
        self.profiles
            .find(rule)
            .is_some_and(|profile| self.writer.digest.profiles[profile].identified)
    }

    /// Whether the rule's `when` condition holds.
    pub fn applies(&self, rule: &Rule, event: &Event) -> bool {
        rule.applies(event, |slot| self.latest(self.profiles.find(rule), slot, event))
    }

    /// The value of a name in a formula, where the line itself does not give it.
    fn latest(&self, profile: Option<usize>, slot: Slot, event: &Event) -> Option<f64> {
        match (slot, event.timestamp) {
            (Slot::Time, Some(timestamp)) => Some(timestamp.time),
            (Slot::Time, None) => {
                (self.clock.basis >= TimeBasis::Reading).then_some(self.clock.now)
            }
            _ => self.profiles.latest(profile, slot, &self.library.value_names),
        }
    }

    pub fn caught_up(&mut self, written: Time) {
        self.write_batch();
        self.extrapolate_untimed_steps();
        let correction = self.clock.caught_up(written);
        self.correct(correction);
    }

    /// See `Clock::settle_guessed_date`.
    pub fn settle_guessed_date(&mut self) {
        if self.clock.date_guess().is_some() {
            self.write_batch();
            let correction = self.clock.settle_guessed_date();
            self.correct(correction);
        }
    }

    /// Shifts an undated log so that its first line has the time that it has in `finished`.
    pub fn take_dates_from(&mut self, finished: &Self) {
        let first_lines =
            self.writer.digest.first_line_at().zip(finished.writer.digest.first_line_at());
        if let Some((undated, dated)) = first_lines {
            self.caught_up(self.clock.now + dated - undated);
        }
    }

    pub fn reading_live(&mut self, now: Time) {
        self.clock.reading_live(now);
    }

    /// Moves the clock to a runtime's timestamp. See `Sink::tick`.
    pub fn tick(&mut self, at: Time, silent_since: Option<Time>) {
        if self.clock.basis != TimeBasis::Runtime {
            self.write_batch();
        }
        let correction = self.clock.set_by_runtime(at);
        self.correct(correction);
        self.note_line_at(at, silent_since);
    }

    /// Returns a line's context. If no runtime timed the line, moves the clock to the timestamp
    /// that it starts with, or else to the time of the read.
    pub fn observe_line(&mut self, line: &Line<'_>) -> LineContext {
        let mut context = LineContext {
            stream: line.stream,
            rank: line.rank,
            arrival: line.arrival,
            timestamp: None,
        };
        context.timestamp = match line.arrival {
            Arrival::At(_) | Arrival::After(_) => return context,
            Arrival::Printed(timestamp) => Some(timestamp),
            Arrival::Unknown => loggers::in_line_head(line.text, self.clock.approximate_date())
                .filter(|timestamp| self.clock.accepts(timestamp)),
        };
        let before = self.clock.now;
        if let Some(timestamp) = context.timestamp {
            self.advance_by_timestamp(timestamp);
        } else if let Some(correction) = self.clock.set_by_read_time() {
            self.correct(correction);
            let at = self.clock.now;
            context.arrival = Arrival::At(at);
            self.note_line_at(at, (at - before >= MIN_SILENCE_SECS).then_some(before));
        } else if self.writer.digest.span.is_none() {
            self.writer.digest.extend_span(before);
        }
        context
    }

    /// Notes that the source printed some line at `at`, which ends any gap or silence.
    fn note_line_at(&mut self, at: Time, silent_since: Option<Time>) {
        self.writer.digest.extend_span(at);
        self.writer.close_gap(at);
        if let Some(since) = silent_since {
            self.write_batch();
            self.writer.add_silence(since, at);
        }
    }

    /// Applies a correction that the clock returned to everything that has been recorded.
    #[inline(always)]
    fn correct(&mut self, correction: Correction) {
        if let Some(retiming) = correction.retiming {
            self.retime(&retiming);
        }
        let by = correction.shift;
        if by != 0.0 {
            self.writer.shift(by);
            self.profiles.all.iter_mut().for_each(|state| state.values.shift(by));
            self.placement_times().for_each(|at| *at += by);
        }
    }

    #[cold]
    fn retime(&mut self, retiming: &Retiming) {
        self.write_batch();
        self.writer.retime(retiming);
        self.profiles.all.iter_mut().for_each(|state| state.values.retime(retiming));
        self.placement_times().for_each(|at| retiming.apply(at));
    }

    /// Records the `event` that `rule` read from `line`, after completing it with the rule's
    /// formulas.
    pub fn record(
        &mut self,
        rule: &Rule,
        event: &mut Event,
        line: &[u8],
        context: LineContext,
        quote: Quote,
    ) {
        if rule.kind == RuleKind::Ignore {
            // A framework's own `ignore` rules only keep lines from its other rules.
            if let Some(line) = quote
                && self.library.profiles[rule.profile].fragment
            {
                self.writer.quote_ignored(&line);
            }
            if line.trim_ascii_start().starts_with(b"File \"") {
                self.withdraw_traceback();
            }
            return;
        }
        if rule.kind.is_about_ranks() {
            return self.record_ranks(rule, event, line, context);
        }
        let profile = self.profiles.count_match(rule, &self.library, &mut self.writer.digest);
        // No input is known to make the parser panic, so tests install a profile of this name.
        debug_assert_ne!(self.library.profiles[rule.profile].name, "panics-in-debug-builds");
        rule.derive(event, |slot, event| self.latest(Some(profile), slot, event));
        event.rank = event.rank.or(context.rank);
        if rule.kind == RuleKind::Step
            && context.arrival == Arrival::Unknown
            && event.timestamp.or(context.timestamp).is_none()
            && event.bar.is_none()
        {
            event.timestamp = self.timestamp_within(line);
        }
        let prints_no_time = event.timestamp.or(context.timestamp).is_none()
            && event.bar.is_none()
            && event.step_time.or(event.elapsed).is_none();
        let arrived_at = match context.arrival {
            Arrival::At(at) | Arrival::After(at) => Some(at),
            _ if rule.kind == RuleKind::Step && prints_no_time => self.clock.advance_by_live_time(),
            Arrival::Printed(_) | Arrival::Unknown => None,
        };
        if let (None, Some(timestamp)) = (arrived_at, event.timestamp) {
            self.advance_by_timestamp(timestamp);
        }

        if let Some(body) = self.event_body(rule, profile, event, line) {
            let has_whole_seconds =
                event.elapsed.is_some() && !self.profiles.all[profile].prints_fractions;
            let mut pending = PendingEvent {
                body,
                at: self.clock.now,
                timing: Timing::Known,
                lag: 0.0,
                resolution: f64::from(has_whole_seconds),
                timestamp: event.timestamp.or(context.timestamp),
                stream: context.stream,
                quote,
            };
            match arrived_at {
                Some(at) => {
                    if rule.single_step_time {
                        self.average_single_step_time(&mut pending);
                    }
                    self.add_to_batch(PendingEvent { at, ..pending }, line, context);
                }
                None => self.place_by_printed_times(pending, rule, event),
            }
            self.record_readings(rule, profile, event);
        } else if rule.kind == RuleKind::Values {
            self.record_readings(rule, profile, event);
        }
        if let Some(path) = event.text(TextSlot::OutputDir) {
            let printed = OutputDir { at: self.clock.now, path: mask_captured_path(line, path) };
            self.writer.digest.profiles[profile].add_output_dir(printed);
        }
        self.record_values(rule, profile, event);
    }

    /// Keeps the event's values, and what it says about the job, such as its model and its GPUs.
    fn record_values(&mut self, rule: &Rule, profile: usize, event: &Event) {
        let values = &mut self.profiles.all[profile].values;
        let matched = &mut self.writer.digest.profiles[profile];
        values.update(event, self.clock.now);
        if let Some(model) = event.text(TextSlot::Model) {
            matched.model = Some(printable(model));
        }
        if let Some(fold) = event.text(TextSlot::Fold) {
            matched.fold = Some(printable(fold));
        } else if matched.fold.is_some() && event.has_numbered_fold() {
            matched.fold = None;
        }
        if rule.kind != RuleKind::Step {
            if let Some(name) = event.text(TextSlot::GpuModel).map(printable) {
                let now = self.clock.now;
                matched.add_gpu_model(PrintedGpuModel { from: now, to: now, name });
            }
            if let Some(total) = event.total_steps {
                matched.declare_total(total, self.clock.now);
            }
        } else if !event.values.is_empty() {
            values.add_step_line(event, self.clock.now, &self.library.value_names);
        }
        if rule.kind != RuleKind::Step
            && let Some(gpus) =
                event.number(Slot::Value(GPUS)).filter(|gpus| (1.0..MAX_GPUS).contains(gpus))
        {
            self.writer.digest.add_gpu_count(self.clock.now, gpus as u32);
        }
    }

    /// Builds what the writer needs of an event. `None` if only its values count: it has nothing
    /// else, repeats a failure, belongs to another loop, or is part of a wrapped training.
    fn event_body(
        &mut self,
        rule: &Rule,
        profile: usize,
        event: &Event,
        line: &[u8],
    ) -> Option<EventBody> {
        if self.profiles.is_wrapped(profile, &self.writer.digest) {
            if rule.kind == RuleKind::Step
                && let Some(step) = event.step
            {
                self.profiles.inner_steps.observe(step);
            }
            return None;
        }
        match rule.kind {
            RuleKind::Failure if self.merge_repeated_failure(rule, event) => return None,
            RuleKind::Failure | RuleKind::Values => {}
            _ => self.recent_failures.clear(),
        }
        let mut body = EventBody::from_event(rule, profile, event, line)?;
        let names = &self.library.value_names;
        let state = &mut self.profiles.all[profile];
        let at = (self.clock.basis >= TimeBasis::Reading).then_some(self.clock.now);
        match &mut body {
            EventBody::Step(step_line) => {
                step_line.weak &= !self.writer.digest.profiles[profile].identified;
                if rule.per_epoch && !state.number_across_epochs(step_line, event, at) {
                    return None;
                }
                if let Some(step) = step_line.step {
                    state.values.archive_if_restarted(step, names);
                }
                if let (Some(step), Some(count), Some(elapsed)) =
                    (step_line.step, event.step, event.elapsed)
                {
                    let derived = state.step_time_from_elapsed(step, count, elapsed);
                    step_line.step_time = step_line.step_time.or(derived);
                }
            }
            EventBody::Lifecycle(lifecycle) => match lifecycle.kind {
                EventKind::EvalStart => self.profiles.note_pause(None),
                EventKind::EvalDone => {
                    lifecycle.values = values::visible_values(event, names);
                    self.profiles.note_pause(at);
                }
                // A later job in the same log would overwrite this job's final values.
                EventKind::End => {
                    lifecycle.values = self.profiles.all_latest(names, &self.writer.digest);
                    self.profiles.note_possible_restart();
                }
                _ if lifecycle.is_startup() || lifecycle.failure().is_some() => {
                    self.profiles.note_possible_restart();
                }
                _ => self.profiles.note_pause(at),
            },
            EventBody::Unknown => {}
            EventBody::PhaseStart(_, span) | EventBody::PhaseEnd(_, span, _) => {
                state.site = span.site.take().or(state.site.take());
                span.site.clone_from(&state.site);
                if span.name == TRIAL {
                    let inner_steps = self.profiles.inner_steps.take();
                    let steps = if rule.kind == RuleKind::PhaseStart { None } else { inner_steps };
                    span.trial = Some(trial::result(event, names, event.step.or(steps)).into());
                }
            }
        }
        Some(body)
    }

    /// If a failure of the same sort has just been recorded, extends the last failure and returns
    /// true.
    fn merge_repeated_failure(&mut self, rule: &Rule, event: &Event) -> bool {
        let sort = (rule.reason, rule.role, event.rank.is_some());
        let now = self.clock.now;
        self.recent_failures.retain(|(_, at)| (now - at).abs() < REPEATED_FAILURE_SECS);
        let is_repeat = self.recent_failures.iter().any(|(recent, _)| *recent == sort);
        if is_repeat {
            self.write_batch();
            self.writer.extend_last_failure(now);
            if let Some(timeout) = self.last_echo().filter(|echo| echo.is_timeout()) {
                timeout.duration = timeout.duration.or(event.duration);
            }
        } else {
            self.recent_failures.push((sort, now));
        }
        is_repeat
    }

    /// Takes back the first line of a traceback, after one of its frames has shown it to be harmless.
    #[cold]
    fn withdraw_traceback(&mut self) {
        self.write_batch();
        if self.writer.withdraw_traceback() {
            // The next traceback must not be merged into the one that is gone.
            self.recent_failures.pop();
        }
    }

    /// Keeps an event that has a time of arrival until it is known what arrived with it.
    #[inline(always)]
    fn add_to_batch(&mut self, mut pending: PendingEvent, line: &[u8], context: LineContext) {
        let at = pending.at;
        if self.batch.excludes(at) {
            self.write_batch();
        }
        pending.timestamp = pending.timestamp.or_else(|| loggers::in_line_head(line, at));
        if self.clock.basis != TimeBasis::Runtime {
            pending.resolution = pending.resolution.max(READING_RESOLUTION_SECS);
            self.placement.note_measured_time();
        }
        if let Some(bar) = pending.step_mut().and_then(|step_line| step_line.bar.as_mut()) {
            bar.appeared_by = at - bar.frame.min_elapsed();
            bar.has_arrival_time = matches!(context.arrival, Arrival::At(_));
        }
        self.batch.push(pending);
    }
}

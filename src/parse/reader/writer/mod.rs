//! Writes timed events into a digest, in the order of the log.
//!
//! The writer drops the steps that several ranks print, merges repeated lifecycle events, and
//! bounds what a source that shows no training can accumulate. `restart` decides when a step line
//! starts a new series, `detours` takes that back if the old series goes on, `bars` times the frames of progress bars, and `history` handles gaps and
//! compaction.

mod bars;
mod detours;
mod history;
mod restart;

use serde::{Deserialize, Serialize};

use super::pending_event::{EventBody, PendingEvent, StepEvent, Timing};
use crate::model::digest::{
    Digest, EventKind, LifecycleEvent, LossLine, PhaseSpan, ProgressBar, Reading, ReadingKind,
    Retiming, StepLane, StepSeries,
};
use crate::model::event::Role;
use crate::parse::frame::{MIN_SILENCE_SECS, Stream};
use crate::util::time::Time;

/// The most failures kept of one attempt. A job may survive any number, and only the last ones can
/// explain its end.
const MAX_FAILURES: usize = 1024;
/// The most silences kept since the last step, as candidates for the wait before a restart.
const MAX_SILENCES: usize = 8;
/// The limits for an *unidentified* source: one that shows no training so far. It may draw bars and
/// raise exceptions for ever, but may also turn out to be a job, so its latest events are kept.
const MAX_UNIDENTIFIED_FAILURES: usize = 32;
const MAX_UNIDENTIFIED_EVENTS: usize = 2048;
const MAX_UNIDENTIFIED_SERIES: usize = 64;
/// How many events such a source drops at once, so that it does not shift the rest for each line.
const EVENTS_DROPPED_AT_ONCE: usize = MAX_UNIDENTIFIED_EVENTS / 4;
/// The most series that step lines can extend at one time. The oldest is closed for another.
const MAX_OPEN_SERIES: usize = 8;

/// Less time than any step takes. A step line this soon after an event is for a step that ran
/// before it.
const MIN_STEP_SECS: f64 = 0.005;
/// An equal event within this time is the same event, printed by another rank.
const REPEAT_SECS: f64 = 1.0;
/// The same for the line that each rank prints as it is launched.
const LAUNCH_REPEAT_SECS: f64 = 10.0;
/// A repeat this close to an untimed event confirms that event's time.
const SAME_INSTANT_SECS: f64 = 1e-3;

/// The digest under construction, and what is needed to extend it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Writer {
    pub digest: Digest,
    /// Oldest first. No two have the same kind of step line: see `StepEvent::is_same_kind`.
    open: Vec<OpenSeries>,
    /// The silences since the last step. They move to the digest if something starts after them.
    silences: Vec<(Time, Time)>,
    /// A failure has come, and no step or start-up event since.
    failed: bool,
    /// The time of the last failure that is a root cause. A process does no more work after one,
    /// whereas it may after a signal.
    #[serde(rename = "failed_at")]
    root_failure_at: Option<Time>,
    /// The index of the event that a repeat would extend: the last, unless it is a failure or a
    /// step has followed it.
    repeatable: Option<usize>,
    /// How many of the latest failures count towards their limit.
    #[serde(rename = "failures")]
    failure_count: usize,
    /// The latest step of each lane and its stream, since training last started or was restored.
    last_steps: Vec<(StepLane, u64, Stream)>,
    /// The times of the first and the last unnumbered step line since a bar was last drawn.
    unnumbered_since_bar: Option<(Time, Time)>,
    /// The time of the line before the last gap, until another line closes that gap.
    gap_after: Option<Time>,
    /// The index in `open` of the series whose last step is that of the latest step line. That
    /// line's readings follow it at once.
    #[serde(skip)]
    latest_slot: Option<usize>,
}

/// A series that further step lines may extend.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenSeries {
    /// An index into `Digest::series`.
    index: usize,
    /// The latest step line that extended the series, with the latest frame of its bar.
    last: StepEvent,
    /// The time of the latest step line, even one that repeated a step.
    last_at: Time,
    /// A start-up event, a failure or an end line has come since `last`.
    #[serde(rename = "disturbed")]
    may_have_restarted: bool,
    /// A failure that processes do not survive has come since `last`. Implies `may_have_restarted`.
    #[serde(rename = "died")]
    has_died: bool,
    /// When the bar's elapsed time was 0. It moves with each epoch, if the bar restarts then.
    #[serde(rename = "bar_zero")]
    bar_start: Time,
    /// The most step lines that a detour from this series, or from those before it, has had.
    #[serde(default)]
    longest_detour: u64,
    /// The step of the previous line, if that was ignored because it was implausibly far ahead.
    #[serde(default)]
    leap: Option<u64>,
}

impl Writer {
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Whether this profile's latest step lines, other than a bar's frames, print their step time.
    pub fn follows_step_times(&self, profile: usize) -> bool {
        self.open.iter().any(|OpenSeries { last, .. }| {
            last.profile == profile && last.bar.is_none() && last.step_time.is_some()
        })
    }

    pub fn follows_a_bar(&self) -> bool {
        self.open.iter().any(|open| open.last.bar.is_some())
    }

    /// Whether an identified profile is printing steps that have times.
    pub fn follows_timed_steps(&self) -> bool {
        self.open.iter().map(|open| &self.digest.series[open.index]).any(|series| {
            series.timed
                && !series.points.is_empty()
                && self.digest.profiles[series.profile].identified
        })
    }

    /// Adds `by` seconds to every time.
    pub fn shift(&mut self, by: f64) {
        self.digest.shift(by);
        for (from, to) in &mut self.silences {
            *from += by;
            *to += by;
        }
        for open in &mut self.open {
            open.last_at += by;
            open.bar_start += by;
        }
        self.unnumbered_since_bar = None;
        self.root_failure_at = None;
    }

    /// Corrects the latest times.
    pub fn retime(&mut self, retiming: &Retiming) {
        self.digest.retime_events(retiming);
        let series = &mut self.digest.series;
        let is_over = |series: &StepSeries| {
            series.points.last().is_some_and(|last| last.at <= retiming.since)
        };
        let first_recent = series.iter().rposition(is_over).map_or(0, |index| index + 1);
        let older_open =
            self.open.iter().map(|open| open.index).filter(|index| *index < first_recent);
        older_open
            .chain(first_recent..series.len())
            .for_each(|index| series[index].retime(retiming));

        let periods = self.silences.iter_mut().chain(&mut self.unnumbered_since_bar);
        let open = self.open.iter_mut().flat_map(|open| [&mut open.last_at, &mut open.bar_start]);
        let times = periods.flat_map(|(from, to)| [from, to]).chain(open);
        times.chain(&mut self.root_failure_at).for_each(|time| retiming.apply(time));
        self.silences.retain(|(from, to)| to - from >= MIN_SILENCE_SECS);
    }

    /// Notes a silence. At the limit, the first, the latest and the longest ones are kept.
    pub fn add_silence(&mut self, from: Time, to: Time) {
        if self.silences.len() == MAX_SILENCES {
            let length = |index: &usize| {
                let (from, to) = self.silences[*index];
                to - from
            };
            let shortest = (1..MAX_SILENCES).min_by(|a, b| length(a).total_cmp(&length(b)));
            self.silences.remove(shortest.unwrap_or(1));
        }
        self.silences.push((from, to));
    }

    /// Moves the last event to `at`, if it is a start with no time. A process's first lines often
    /// have no timestamp, and are closer to the next timestamp than to the previous process's last.
    pub fn date_untimed_start(&mut self, at: Time) {
        if let Some(event) = self.digest.events.last_mut()
            && event.kind == EventKind::Start
            && !event.timed
            && self.repeatable.is_some()
        {
            event.at = at;
            event.until = at;
            event.timed = true;
            self.keep_silences();
        }
    }

    /// Extends the last event to `at`, if it is a failure.
    pub fn extend_last_failure(&mut self, at: Time) {
        if let Some(event) = self.digest.events.last_mut().filter(|event| event.failure().is_some())
        {
            event.until = event.until.max(at);
        }
    }

    /// Removes the last event if it is the first line of a traceback, and returns whether it was.
    pub fn withdraw_traceback(&mut self) -> bool {
        let is_traceback = |event: &mut LifecycleEvent| {
            event.failure().is_some_and(|failure| {
                failure.role == Role::Hint && failure.evidence.contains("Traceback (most recent")
            })
        };
        if self.digest.events.pop_if(is_traceback).is_none() {
            return false;
        }
        self.failure_count = self.failure_count.saturating_sub(1);
        self.failed = self.digest.events.last().is_some_and(|event| event.failure().is_some());
        true
    }

    /// Writes an event, and returns its final time. `None` for a text line that repeated a step.
    pub fn write(&mut self, pending: PendingEvent) -> Option<Time> {
        let at = pending.at;
        let timed = pending.timing == Timing::Known;
        match pending.body {
            EventBody::Step(ref line) => return self.write_step(line, &pending),
            EventBody::Lifecycle(event) => {
                let on_stream =
                    self.last_steps.iter().filter(|(.., stream)| *stream == pending.stream);
                let steps = on_stream.map(|&(lane, step, _)| (lane, step)).collect();
                let is_done_line = matches!(event.kind, EventKind::SaveDone | EventKind::EvalDone);
                let step_line_at =
                    (timed && is_done_line).then(|| self.last_timed_step_line_at()).flatten();
                self.write_lifecycle(LifecycleEvent {
                    secs_since_step_line: step_line_at.map(|since| at - since),
                    at,
                    until: at,
                    timed,
                    previous_steps: steps,
                    quote: pending.quote,
                    ..*event
                });
            }
            EventBody::PhaseStart(profile, span) => {
                let span = PhaseSpan { start: at, end: at, timed, ..*span };
                self.digest.profiles[profile].phases.start(span);
            }
            EventBody::PhaseEnd(profile, span, duration) => {
                let span = PhaseSpan { start: at, end: at, timed, ..*span };
                self.digest.profiles[profile].phases.end(span, duration);
            }
            EventBody::Unknown => return None,
        }
        self.digest.extend_span(at);
        Some(at)
    }

    /// Notes a step line that is not written, so that its readings go nowhere.
    pub fn skip_step_line(&mut self) {
        self.latest_slot = None;
    }

    /// Adds a reading to the step line that has just been written. A reading from a line of its own
    /// goes to every series that is under way, because only the ledger knows which of them counts.
    pub fn write_reading(&mut self, reading: Reading, profile: usize, is_on_step_line: bool) {
        let flags = &self.digest.profiles[profile].traits;
        // Another framework's step need not be this one's, as with DeepSpeed's and Lightning's.
        let fits_any_steps =
            flags.fragment || !reading.kind.is_per_step() || reading.kind.is_running_total();
        for (slot, open) in self.open.iter().enumerate() {
            let is_described = if is_on_step_line {
                self.latest_slot == Some(slot)
            } else {
                let counter = &self.digest.profiles[self.digest.series[open.index].profile].traits;
                !open.may_have_restarted && (fits_any_steps || counter.family == flags.family)
            };
            if is_described {
                self.digest.series[open.index].add_reading(reading);
            }
        }
    }

    /// Returns the time of the latest step line that is no progress bar and has a time of its own.
    fn last_timed_step_line_at(&self) -> Option<Time> {
        let is_timed_line = |open: &&OpenSeries| {
            let series = &self.digest.series[open.index];
            series.timed && !series.interpolated && !series.weak && series.bar.is_none()
        };
        self.open.iter().filter(is_timed_line).map(|open| open.last_at).reduce(f64::max)
    }

    fn write_lifecycle(&mut self, event: LifecycleEvent) {
        let is_failure = event.failure().is_some();
        let is_startup = event.is_startup();
        if event.quote.is_some() {
            self.open.iter().for_each(|open| self.digest.series[open.index].pin_quotes());
        }
        if is_startup {
            self.note_possible_restart();
        } else if !is_failure {
            self.open.iter().for_each(|open| self.digest.series[open.index].note_pause());
        }
        if is_startup || is_failure || event.kind == EventKind::End {
            let is_fatal = event.is_fatal();
            for open in &mut self.open {
                open.may_have_restarted = true;
                open.has_died |= is_fatal;
            }
        }
        if is_startup || event.kind == EventKind::End {
            self.unnumbered_since_bar = None;
        }
        if matches!(event.kind, EventKind::TrainStart | EventKind::Restore) {
            // Later steps start new series, except in a bar that has appeared and has no steps yet.
            self.last_steps.clear();
            let series = &self.digest.series;
            self.open.retain(|open| series[open.index].points.is_empty());
        }
        self.failed = is_failure || (self.failed && !is_startup);
        if event.failure().is_some_and(|failure| failure.role == Role::Root) {
            self.root_failure_at = Some(event.at);
        }
        if is_failure {
            self.make_room_for_failure();
        }
        if !self.digest.is_training() && self.digest.events.len() >= MAX_UNIDENTIFIED_EVENTS {
            self.digest.events.drain(..EVENTS_DROPPED_AT_ONCE);
            self.failure_count =
                self.digest.events.iter().filter(|kept| kept.failure().is_some()).count()
                    + usize::from(is_failure);
            self.repeatable = None;
        }
        match self.repeatable.and_then(|index| self.digest.events.get_mut(index)) {
            Some(last) if is_repeat(last, &event) => {
                last.until = last.until.max(event.at);
                last.timed |= event.timed && event.at - last.at < SAME_INSTANT_SECS;
                last.path = last.path.take().or(event.path);
            }
            _ => {
                self.repeatable = (!is_failure).then_some(self.digest.events.len());
                self.digest.events.push(event);
            }
        }
    }

    /// Training may have restarted here, so the silences and failures before this point may explain
    /// an interruption, and are kept for good.
    fn note_possible_restart(&mut self) {
        self.keep_silences();
        if self.digest.is_training() {
            self.failure_count = 0;
        }
    }

    /// Moves the silences since the last step into the digest.
    fn keep_silences(&mut self) {
        self.digest.silences.append(&mut self.silences);
        if !self.digest.is_training() {
            let limit = MAX_UNIDENTIFIED_SERIES * MAX_SILENCES;
            self.digest.silences.drain(..self.digest.silences.len().saturating_sub(limit));
        }
    }

    /// Counts one more failure or, at the limit, removes the oldest of those that count.
    fn make_room_for_failure(&mut self) {
        let limit =
            if self.digest.is_training() { MAX_FAILURES } else { MAX_UNIDENTIFIED_FAILURES };
        if self.failure_count < limit {
            self.failure_count += 1;
            return;
        }
        let newest_first = self.digest.events.iter().enumerate().rev();
        let mut failures = newest_first.filter(|(_, event)| event.failure().is_some());
        if let Some((oldest, _)) = failures.nth(limit - 1) {
            self.digest.events.remove(oldest);
        }
    }

    /// Adds a step line to its series. `line` is the body of `pending`.
    fn write_step(&mut self, line: &StepEvent, pending: &PendingEvent) -> Option<Time> {
        self.latest_slot = None;
        let known = self.open.iter().position(|open| open.last.is_same_kind(line));
        let slot = match known {
            Some(slot) if self.end_detour(slot, line, pending.at) => slot,
            Some(slot) if self.restart_reason(&self.open[slot], line, pending).is_none() => {
                if self.is_out_of_place(slot, line, pending) {
                    return None;
                }
                slot
            }
            _ => {
                let slot = self.open_series(known, *line, pending.at);
                if let Some(quote) = &pending.quote {
                    self.digest.series[self.open[slot].index].quote_opening(quote);
                }
                slot
            }
        };
        let PendingEvent { mut at, mut lag, mut resolution, .. } = *pending;
        if let Some(bar) = line.bar {
            at = self.time_bar_frame(slot, line, &bar, pending.at);
            lag = pending.at - at;
            resolution = bar.frame.resolution();
            self.unnumbered_since_bar = None;
        } else if line.step.is_none() {
            let (_, last) = self.unnumbered_since_bar.get_or_insert((at, at));
            *last = at;
        }
        self.digest.extend_span(at);

        let open = &mut self.open[slot];
        let series = &mut self.digest.series[open.index];
        let step = line.step.unwrap_or(series.last_step().unwrap_or(0) + 1);
        let is_duplicate_line = line.step.is_none()
            && series.last_step().is_some()
            && line.fingerprint == open.last.fingerprint;
        if pending.timing == Timing::Batched {
            lag = series.points.last().map_or(0.0, |last| at - last.at);
        }
        open.last_at = at;
        self.latest_slot = (series.last_step() <= Some(step)).then_some(slot);
        // Another rank's copy, a redraw or an empty bar shows no new step.
        if is_duplicate_line
            || series.last_step() >= Some(step)
            || line.bar.is_some_and(|bar| bar.frame.count == 0)
        {
            open.last.bar = line.bar;
            return line.bar.map(|_| at);
        }
        open.last = *line;
        open.may_have_restarted = false;
        open.has_died = false;
        // A line from a gap was late because the log was not read, and not because it was buffered.
        if self.digest.gaps.last().is_some_and(|gap| at - lag <= gap.to) {
            lag = 0.0;
        }
        series.lag = series.lag.max(lag);
        series.resolution = series.resolution.max(resolution);
        series.timed &= pending.timing != Timing::Unknown;
        series.step_time = line.step_time.or(series.step_time);
        series.total_steps = line.total_steps.or(series.total_steps);
        series.epoch_numbering = line.epoch_numbering.or(series.epoch_numbering);
        series.weak &= line.weak;
        if let Some(is_finite) = line.loss_is_finite {
            series.diverged_at_step =
                if is_finite { None } else { series.diverged_at_step.or(Some(step)) };
            series.loss.push(
                LossLine { step, epoch: line.epoch },
                is_finite,
                line.has_nan_gradient,
            );
        }
        if let Some(epoch) = line.epoch {
            series.epochs = Some((series.epochs.map_or(epoch, |(first, _)| first), epoch));
        }
        if pending.timing == Timing::Known && resolution == 0.0 {
            let newest_first = self.digest.events.iter_mut().rev();
            let just_now = newest_first
                .take_while(|event| event.timed && (0.0..MIN_STEP_SECS).contains(&(at - event.at)));
            for event in
                just_now.take_while(|event| !event.lanes_right_after.contains(&line.lane()))
            {
                event.lanes_right_after.push(line.lane());
            }
        }
        if pending.timing == Timing::Batched {
            series.has_flushes |= pending.timestamp.is_none();
            series.push_untimed(step);
        } else {
            series.push(step, at);
        }
        if let Some(value) = line.tflops {
            let priority = self.digest.profiles[line.profile].traits.priority;
            series.add_reading(Reading { kind: ReadingKind::TflopsPerGpu, value, priority });
        }
        if let Some(quote) = &pending.quote {
            if series.loss.first_unhealthy.is_some_and(|first| first.step == step) {
                series.pin_quotes();
            }
            series.quote_latest(quote);
        }
        if line.step.is_some() {
            let lane = line.lane();
            let latest = (lane, step, pending.stream);
            match self.last_steps.iter_mut().find(|(known, ..)| *known == lane) {
                Some(known) => *known = latest,
                None => self.last_steps.push(latest),
            }
        }
        self.failed = false;
        self.repeatable = None;
        self.silences.retain(|&(_, to)| to > at);
        Some(at)
    }

    /// Starts a series for `line`, closing the one that it `replaces`. Returns its index in `open`.
    fn open_series(&mut self, replaces: Option<usize>, line: StepEvent, at: Time) -> usize {
        let replaced = replaces.map(|slot| self.open[slot]);
        let longest_detour = replaced.map_or(0, |replaced| replaced.longest_detour);
        let is_unexplained = replaced.is_some_and(|replaced| !replaced.may_have_restarted);
        if let Some(slot) = replaces.or((self.open.len() == MAX_OPEN_SERIES).then_some(0)) {
            self.open.remove(slot);
        }
        if !self.digest.is_training() && self.digest.series.len() >= MAX_UNIDENTIFIED_SERIES {
            self.drop_shortest_closed_series();
        }
        self.note_possible_restart();
        let bar_start = line.bar.map_or(at, |bar| self.start_of_new_bar(&bar, at));
        // If this frame is the bar's first step, or a whole epoch, the source's time starts no
        // later than the bar does.
        if line.bar.is_some_and(|bar| {
            bar.frame.count == 1
                || (line.epoch_numbering.is_some() && Some(bar.frame.count) == bar.frame.total)
        }) {
            self.digest.extend_span(bar_start);
        }
        let bar = line.bar.map(|bar| ProgressBar { total: bar.fixed_total(), appeared: bar_start });
        self.open.push(OpenSeries {
            index: self.digest.series.len(),
            last: line,
            last_at: at,
            may_have_restarted: false,
            has_died: false,
            bar_start,
            longest_detour,
            leap: None,
        });
        let mut series = StepSeries::new(line.profile, line.step.is_some(), bar);
        series.unexplained_fall = (is_unexplained && series.numbered).then_some(longest_detour);
        self.digest.series.push(series);
        self.open.len() - 1
    }

    fn drop_shortest_closed_series(&mut self) {
        let series = &self.digest.series;
        let closed =
            (0..series.len()).filter(|index| self.open.iter().all(|open| open.index != *index));
        if let Some(shortest) = closed.min_by_key(|&index| series[index].step_line_count()) {
            self.remove_series(shortest);
        }
    }

    /// Removes a series that is not open.
    fn remove_series(&mut self, index: usize) {
        self.digest.series.remove(index);
        self.open.iter_mut().filter(|open| open.index > index).for_each(|open| open.index -= 1);
    }
}

/// Whether `event` only repeats the `last` one, with no step between them. The lines of a start, of
/// a checkpoint in progress or of an evaluation may repeat for as long as that goes on.
fn is_repeat(last: &LifecycleEvent, event: &LifecycleEvent) -> bool {
    if last.is_launch || event.is_launch {
        let is_same_rule = (last.profile, last.rule) == (event.profile, event.rule);
        return is_same_rule && event.at - last.until < LAUNCH_REPEAT_SECS;
    }
    let is_ongoing =
        matches!(event.kind, EventKind::Start | EventKind::SaveProgress | EventKind::EvalStart);
    let is_equal = (&last.kind, last.profile, last.step, last.step_hint, &last.values)
        == (&event.kind, event.profile, event.step, event.step_hint, &event.values)
        && last.confirmed == event.confirmed;
    is_equal && (is_ongoing || event.at - last.until < REPEAT_SECS)
}

//! Places the events of a log that has no times of arrival, by the times that the job printed.
//!
//! In order of preference, a step line gets the time of:
//!
//! 1. its own timestamp;
//! 2. its progress bar's clock;
//! 3. the previous step line, plus its printed step time;
//! 4. the previous step line, plus the usual step time, if most lines have a time;
//! 5. its place between the times of other lines, once the next of those has been read.

use serde::{Deserialize, Serialize};

use super::Recorder;
use super::interpolation::Interpolator;
use crate::model::digest::{EventKind, LifecycleEvent, Retiming, TimeBasis};
use crate::parse::frame::MIN_SILENCE_SECS;
use crate::parse::profile::{Event, Rule, RuleKind};
use crate::parse::reader::jumps::MIN_JUMP_SECS;
use crate::parse::reader::pending_event::{EventBody, PendingEvent, StepEvent, Timing};
use crate::parse::timestamp::loggers;
use crate::util::time::{LogTimestamp, Time};

/// A framework may print only later when its start-up began. An earlier timestamp moves the
/// source's start back by less than this, so that an unrelated date or another zone cannot.
const MAX_BACKDATING_SECS: f64 = 3000.0;

/// Jobs print a step line at least this often, so a higher first step shows a restore.
const MAX_FIRST_STEP: u64 = 1000;

/// A step, and the time at which training continued from it.
pub type Anchor = (Option<u64>, Time);

/// What is remembered of earlier lines to place the next.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The time of the timestamp that was read last, which may be before the clock's.
    timestamp_at: Time,
    last_event_at: Time,
    /// The anchor before the current one, if both are step lines that were placed by step times.
    previous_anchor: Option<Anchor>,
    /// The anchor is step 0 only because training started, and nothing said from which step.
    is_anchor_assumed: bool,
    /// The latest date from the middle of a step line, as printed, and whether it has ever changed.
    inner_timestamp: Option<(Time, bool)>,
    /// When the bars began that have moved the clock, although no profile knows them for training's.
    unknown_bars_since: Option<Time>,
    interpolator: Interpolator,
}

impl Placement {
    pub fn note_measured_time(&mut self) {
        self.interpolator.note_measured_time();
    }
}

impl Recorder {
    /// The times that a correction of the clock must also change.
    pub(super) fn placement_times(&mut self) -> impl Iterator<Item = &mut Time> {
        let Placement {
            timestamp_at,
            last_event_at,
            previous_anchor,
            unknown_bars_since,
            interpolator,
            ..
        } = &mut self.placement;
        let anchors = self.anchor.iter_mut().chain(previous_anchor);
        anchors
            .map(|(_, at)| at)
            .chain([timestamp_at, last_event_at])
            .chain(unknown_bars_since)
            .chain(interpolator.times())
    }

    /// Returns the timestamp in the middle of a step line. A date that stays the same from line to
    /// line is part of a name.
    pub(super) fn timestamp_within(&mut self, line: &[u8]) -> Option<LogTimestamp> {
        let timestamp = loggers::within_line(line, self.clock.approximate_date())?;
        let previous = self.placement.inner_timestamp;
        let changes = previous.is_some_and(|(time, changed)| changed || time != timestamp.time);
        self.placement.inner_timestamp = Some((timestamp.time, changes));
        let is_plausible = self.clock.basis < TimeBasis::Framework
            || (timestamp.time - self.clock.now).abs() < MIN_JUMP_SECS;
        (changes || (previous.is_none() && is_plausible)).then_some(timestamp)
    }

    /// Moves the clock to a timestamp that the job printed.
    pub(super) fn advance_by_timestamp(&mut self, timestamp: LogTimestamp) {
        self.write_batch();
        let (previous, before) = (self.clock.last_printed(), self.clock.now);
        let (at, correction) = self.clock.advance_by_timestamp(timestamp, self.is_training());
        self.correct(correction);
        let mut before = correction.apply(before);
        if self.placement.interpolator.has_events() {
            match previous.map(|previous| correction.apply(previous)) {
                Some(since) if at >= since => before = self.fit_events(since, before, at),
                Some(_) => {}
                None => self.placement.interpolator.start_over(),
            }
        }
        self.placement.timestamp_at = at;
        self.placement.unknown_bars_since = None;
        let now = self.clock.now;
        if now - at < MAX_BACKDATING_SECS && self.writer.digest.series.is_empty() {
            self.writer.digest.extend_span(at);
        }
        self.note_line_at(now, (now - before >= MIN_SILENCE_SECS).then_some(before));
        self.writer.date_untimed_start(now);
    }

    /// Fits the events between the timestamp at `since` and the time `end` before the `next`
    /// timestamp. Returns when they now end.
    #[cold]
    fn fit_events(&mut self, since: Time, mut end: Time, next: Time) -> Time {
        // A lone line with no timestamp goes halfway to the next, which is probably a step's too.
        let is_lone =
            self.profiles.all.iter().any(|state| state.step_times.lacks_only_the_latest());
        let spare = if is_lone { (next - end) / 2.0 } else { next - end };
        let has_one_step_line =
            matches!(self.writer.digest.series.as_slice(), [only] if only.points.len() == 1);
        let retiming = self.stretch_untimed_steps(spare).or_else(|| {
            self.placement.interpolator.shrink_durations(since, end, next, has_one_step_line)
        });
        self.placement.interpolator.start_over();
        if let Some(retiming) = retiming {
            self.retime(&retiming);
            retiming.apply(&mut end);
            self.clock.note_fitted_events(end);
        }
        end
    }

    /// Returns the correction that spreads the latest untimed steps over `spare` more seconds.
    fn stretch_untimed_steps(&mut self, spare: f64) -> Option<Retiming> {
        let retiming = self.placement.interpolator.stretch_untimed_steps(Some(spare))?;
        self.profiles.all.iter_mut().for_each(|state| state.step_times.note_interpolation());
        Some(retiming)
    }

    /// Spreads the step lines over the time that an end-of-training line gives for all of them, if
    /// they have no other times. Without a timestamp before them, the job's length stays unknown.
    #[cold]
    fn spread_steps_over(&mut self, training_secs: f64, rule: &Rule) {
        if self.clock.basis == TimeBasis::Framework
            && !self.writer.follows_a_bar()
            && let Some(profile) = self.profiles.find(rule)
            && self.profiles.all[profile].step_times.are_all_untimed()
            && let Some(secs) = self.placement.interpolator.untimed_secs()
            && let Some(retiming) = self.stretch_untimed_steps(training_secs - secs)
        {
            self.profiles.all[profile].step_times.note_total_time();
            self.retime(&retiming);
            retiming.apply(&mut self.clock.now);
            self.placement.interpolator.start_over();
        }
    }

    /// Gives the untimed steps after the last timestamp as much time as earlier ones took.
    pub(super) fn extrapolate_untimed_steps(&mut self) {
        if let Some(retiming) = self.placement.interpolator.stretch_untimed_steps(None) {
            self.retime(&retiming);
            retiming.apply(&mut self.clock.now);
        }
        self.placement.interpolator.start_over();
    }

    /// Settles what only later lines could have settled, as if the log ended here.
    pub(super) fn finish_placing(&mut self) {
        let correction = self.clock.undo_lone_jump(self.placement.last_event_at);
        self.correct(correction);
        let placed = |profile: usize| {
            let step_times = &self.profiles.all[profile].step_times;
            step_times.are_all_placed().then(|| step_times.are_interpolated())
        };
        let mut has_placed_any = false;
        let all_series = self.writer.digest.series.iter_mut();
        for series in all_series.filter(|series| !series.timed && series.bar.is_none()) {
            if let Some(is_interpolated) = placed(series.profile) {
                series.timed = true;
                series.interpolated = is_interpolated;
                has_placed_any = true;
            }
        }
        if has_placed_any {
            self.extrapolate_untimed_steps();
        }
    }

    /// Replaces the time of a single step by the mean since the previous line, in a line that has a
    /// time of arrival.
    pub(super) fn average_single_step_time(&mut self, pending: &mut PendingEvent) {
        if let Some(line) = pending.step_mut()
            && let Some(printed) = line.step_time
        {
            let step_times = &mut self.profiles.all[line.profile].step_times;
            line.step_time = Some(step_times.mean_step_time(line.step, printed, true));
            step_times.add_timed_line(line.step, None);
        }
    }

    /// Writes an event that has no time of arrival.
    pub(super) fn place_by_printed_times(
        &mut self,
        mut pending: PendingEvent,
        rule: &Rule,
        event: &Event,
    ) {
        self.write_batch();
        if let Some(line) = pending.step_mut().filter(|line| line.bar.is_none()) {
            let step_times = &mut self.profiles.all[line.profile].step_times;
            line.step_time = (line.step_time).map(|printed| {
                step_times.mean_step_time(line.step, printed, rule.single_step_time)
            });
        }
        if let (RuleKind::End, Some(secs), None) = (rule.kind, event.duration, pending.timestamp) {
            self.spread_steps_over(secs, rule);
        }
        let prints_elapsed = self.library.profiles[rule.profile].prints_elapsed;
        // A profile that is not identified may have misread a line, or may repeat a duration.
        let is_foreign = |recorder: &Self| {
            !recorder.library.profiles[rule.profile].fragment
                && !recorder.has_identified(rule)
                && recorder.writer.follows_timed_steps()
        };
        let printed = match (&mut pending.body, pending.timestamp) {
            (EventBody::Step(line), Some(timestamp)) => {
                Some(self.time_by_timestamp(line, timestamp))
            }
            (EventBody::Step(StepEvent { bar: Some(_), .. }), None) => {
                return self.write_bar_frame(pending);
            }
            (EventBody::Step(_), None) if is_foreign(self) => {
                self.writer.write(pending);
                return;
            }
            (EventBody::Step(line), None) if line.step_time.is_none() && prints_elapsed => None,
            (EventBody::Step(line), None) => self.time_by_step_time(line, rule, event),
            (_, Some(_)) => Some(self.time_of_last_timestamp()),
            (_, None) if rule.stamped_above && self.clock.basis == TimeBasis::Framework => {
                Some(self.clock.now)
            }
            (_, None) if is_foreign(self) || rule.kind == RuleKind::End => None,
            (_, None) => self.time_by_duration(event),
        };
        let before = self.clock.now;
        let (at, is_timed) =
            printed.map_or_else(|| self.clock.advance_for_untimed_event(), |at| (at, true));
        if is_timed && printed.is_none() {
            self.placement.note_measured_time();
        }
        let mut timing = if is_timed { Timing::Known } else { Timing::Unknown };
        match &pending.body {
            EventBody::Step(line) if is_timed => {
                self.anchor = Some((line.step, at));
                self.placement.is_anchor_assumed = false;
            }
            // A later step line will print an elapsed time, which covers this step too.
            EventBody::Step(_) if prints_elapsed => timing = Timing::Batched,
            EventBody::Step(_) => self.placement.interpolator.note_untimed_step(before, at),
            EventBody::Lifecycle(lifecycle) => {
                // A step line may print the durations of its own pauses. If timestamps during those
                // have already moved the clock, the durations must not be added after them.
                let summed = (self.anchor.zip(lifecycle.duration))
                    .filter(|_| lifecycle.step.is_some() && pending.timestamp.is_none())
                    .map_or(at, |((_, anchor_at), duration)| at.min(anchor_at + duration));
                self.note_lifecycle(lifecycle, summed, is_timed);
            }
            _ => {}
        }
        let resolution = if pending.timestamp.is_some_and(|timestamp| timestamp.whole_seconds) {
            1.0
        } else {
            pending.resolution
        };
        self.placement.last_event_at = at;
        self.writer.write(PendingEvent { at, timing, resolution, ..pending });
    }

    /// The time of an event other than a step, whose line had the last timestamp. Another rank's
    /// clock may have put `now` slightly later.
    fn time_of_last_timestamp(&self) -> Time {
        let Placement { timestamp_at, last_event_at, .. } = self.placement;
        let now = self.clock.now;
        if now - timestamp_at < MIN_JUMP_SECS {
            timestamp_at.max(last_event_at).min(now)
        } else {
            now
        }
    }

    fn time_by_timestamp(&mut self, line: &mut StepEvent, timestamp: LogTimestamp) -> Time {
        let before = self.clock.now;
        let step_times = &self.profiles.all[line.profile].step_times;
        let usual_interval = || step_times.usual_interval(line.step);
        let Some((at, correction)) =
            self.clock.advance_by_step(timestamp, line.step, usual_interval)
        else {
            return date_bar(line, before);
        };
        self.correct(correction);
        let last_event = self.writer.digest.events.last();
        let last_event_until = last_event.map_or(at, |event| event.until);
        // A restarted job may be on a node whose clock is slightly behind.
        let at = last_event.filter(|event| event.is_startup()).map_or(at, |event| at.max(event.at));
        if self.clock.now < before && !self.writer.follows_a_bar() {
            // An earlier line's timestamp was ahead, and must not end the log.
            let end = self.clock.now.max(last_event_until);
            self.writer.digest.span.iter_mut().for_each(|(first, last)| *last = end.max(*first));
        }
        if line.bar.is_none() {
            let interval = self.anchor.map(|(_, anchor_at)| at - anchor_at);
            self.profiles.all[line.profile].step_times.add_timed_line(line.step, interval);
        }
        date_bar(line, at)
    }

    /// The writer times a frame by its bar's elapsed time, and the clock follows that.
    fn write_bar_frame(&mut self, mut pending: PendingEvent) {
        let Some(StepEvent { step, weak, bar: Some(bar), .. }) = pending.step_mut() else { return };
        let step = *step;
        // Any program may draw a bar, so it is not followed where the framework's steps have times.
        if *weak && self.writer.follows_timed_steps() {
            return self.writer.skip_step_line();
        }
        let since = self.placement.unknown_bars_since.unwrap_or(self.clock.now);
        self.placement.unknown_bars_since = weak.then_some(since);
        bar.appeared_by = self.clock.now - bar.frame.min_elapsed();
        self.placement.note_measured_time();
        if let Some(at) = self.writer.write(pending) {
            let at = self.clock.advance_by_durations(at);
            self.placement.last_event_at = at;
            let is_redrawn = self.anchor.is_some_and(|(anchor_step, _)| anchor_step == step);
            if !is_redrawn {
                self.anchor = Some((step, at));
            }
        }
    }

    /// Adds the line's step time, or else the usual one, for each step since the anchor.
    fn time_by_step_time(&mut self, line: &StepEvent, rule: &Rule, event: &Event) -> Option<Time> {
        let step_times = &mut self.profiles.all[line.profile].step_times;
        let stride = step_times.stride();
        let untimed = step_times.untimed_lines_before(line.step);
        let step_time = match line.step_time {
            Some(step_time) => {
                step_times.add_timed_line(line.step, None);
                step_time
            }
            None => step_times.add_untimed_line(line.step)?,
        };
        self.forget_stray_anchor(line.step);
        self.placement.previous_anchor = self.anchor;
        let (anchor_step, anchor_at) = self.anchor.unwrap_or((None, self.clock.now));
        let mut steps = line.step.map_or(Some(1), |step| step.checked_sub(anchor_step?));
        if self.placement.is_anchor_assumed {
            // The job may have been restored silently, and a single first step is a slow one.
            let max_steps =
                if rule.single_step_time { 1 } else { stride.unwrap_or(MAX_FIRST_STEP) };
            steps = steps.filter(|steps| *steps <= max_steps);
        }
        let interval = match (steps, untimed) {
            (Some(steps), _) if !line.is_renumbered => step_time * steps as f64,
            // On a first step line, a printed elapsed time covers all the steps so far.
            (_, None) => event.elapsed.unwrap_or(step_time),
            (_, Some(untimed)) => step_time * untimed.stride as f64 * (untimed.lines + 1) as f64,
        };
        // The bars before a first step line probably counted its batches, so its time covers theirs.
        let since = self.placement.unknown_bars_since.take().unwrap_or(anchor_at);
        let at = (since + interval).max(anchor_at);
        if self.placement.interpolator.has_untimed_steps() {
            // The interval covers them. Those of another profile may fill all of it, as iterations
            // fill an epoch.
            let share =
                untimed.map_or(1.0, |untimed| untimed.lines as f64 / (untimed.lines + 1) as f64);
            if let Some(retiming) = self.stretch_untimed_steps(share * (at - self.clock.now)) {
                self.retime(&retiming);
            }
            self.placement.interpolator.start_over();
        }
        self.placement.interpolator.note_duration();
        Some(self.clock.advance_by_durations(at))
    }

    /// If `step` continues from the anchor before the current one, the current one was a stray
    /// number or another rank's late line. This takes back the time that it added.
    fn forget_stray_anchor(&mut self, step: Option<u64>) {
        if let Some(((Some(earlier), since), (Some(latest), old_end))) =
            self.placement.previous_anchor.zip(self.anchor)
            && let Some(step) = step
            && step > earlier
            && !(earlier..=step).contains(&latest)
            && self.clock.last_printed().is_none_or(|printed| printed <= since)
            && since <= old_end
        {
            let retiming = Retiming { since, old_end, new_end: since };
            self.retime(&retiming);
            retiming.apply(&mut self.clock.now);
            self.anchor = Some((Some(earlier), since));
        }
    }

    /// Adds the duration of a checkpoint, an evaluation, a phase or a hang to the anchor.
    fn time_by_duration(&mut self, event: &Event) -> Option<Time> {
        let (_, anchor_at) = self.anchor?;
        let duration = event.duration.or(event.bar.map(|frame| frame.elapsed))?;
        self.placement.interpolator.note_duration();
        Some(self.clock.advance_by_durations(anchor_at + duration))
    }

    /// Updates the anchor and the clock for an event that is placed `at` this time.
    fn note_lifecycle(&mut self, event: &LifecycleEvent, at: Time, is_timed: bool) {
        self.placement.previous_anchor = None;
        match event.kind {
            EventKind::TrainStart if self.anchor.is_none() => {
                self.placement.is_anchor_assumed = event.step.is_none()
            }
            EventKind::Restore => self.placement.is_anchor_assumed = false,
            _ => {}
        }
        // A checkpoint that is done may have been written in the background, unless its line says for
        // how long it blocked.
        let ends_pause = matches!(event.kind, EventKind::SaveReturned | EventKind::EvalDone)
            || (event.kind == EventKind::SaveDone && event.duration.is_some());
        // Printed step times leave pauses out, whereas a bar's elapsed time includes them.
        let adds_to_steps =
            !self.writer.follows_a_bar() || self.writer.follows_step_times(event.profile);
        self.anchor = match (&event.kind, self.anchor) {
            (EventKind::Start, _) if self.writer.has_failed() => None,
            (EventKind::Restore, _) => Some((event.step, at)),
            (EventKind::TrainStart, None) => Some((event.step.or(Some(0)), at)),
            (EventKind::TrainStart, Some((step, _))) => Some((step, at)),
            (_, Some((step, _))) if ends_pause && is_timed && adds_to_steps => Some((step, at)),
            (_, anchor) => anchor,
        };
        if event.is_startup() {
            self.clock.note_possible_restart();
        } else if event.failure().is_some() {
            self.clock.note_failure(event.is_fatal());
        }
        if matches!(
            event.kind,
            EventKind::Start | EventKind::Restore | EventKind::End | EventKind::Failure(_)
        ) {
            self.placement.interpolator.note_interruption();
        }
    }
}

/// Notes that a line's progress bar, if it has one, had been drawn by `at`, and returns that.
fn date_bar(line: &mut StepEvent, at: Time) -> Time {
    if let Some(bar) = &mut line.bar {
        bar.appeared_by = at - bar.frame.min_elapsed();
        bar.has_arrival_time = true;
    }
    at
}

//! Adds entries to the digest, once the file's profile and its clock tag have been chosen.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clock::{Clock, MAX_LAST_SILENCE_SECS, MAX_SETBACK_SECS, StepRecord, TimeQuality};
use super::clock_choice::ClockChoice;
use super::entry::{Content, Entry};
use super::tags::{TagId, Tags};
use super::values::{ValueHistory, reported_name};
use crate::model::digest::{
    Digest, EventKind, LifecycleEvent, ProfileMatch, Quote, Reading, ReadingKind, StepLane,
    StepSeries,
};
use crate::model::event::{Confirmed, ProfileFlags};
use crate::model::event_file::EpochEnd;
use crate::parse::profile::RuleKind;
use crate::util::time::{SECS_PER_DAY, Time};

/// An event file's digest has one profile, and no progress bars.
const LANE: StepLane = StepLane { profile: 0, is_bar: false };
/// Another tag takes over from the clock tag after this many steps of its own in which the clock
/// tag had none, as when `pretrain/loss` is followed by `finetune/loss`.
const STEPS_TO_TAKE_OVER: u64 = 10;
/// Bounds the clocks of a file whose tags keep changing.
const MAX_CLOCKS: usize = 16;
/// Records this close were written together, with no step or evaluation between them.
const WRITTEN_TOGETHER_SECS: f64 = 0.02;
/// The most results kept of one evaluation, which may have one for each class.
const MAX_RESULTS: usize = 16;
/// A longer duration is taken for a misread number.
const MAX_DURATION_SECS: f64 = 30.0 * SECS_PER_DAY;
/// Above any number of steps or of GPUs that a job has.
const MAX_COUNT: f64 = 1e15;
const MAX_GPUS: f64 = 1e7;

/// The digest under construction, and what is needed to extend it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorder {
    /// Has its one profile from `begin` on, and a span only once it has been trimmed.
    pub digest: Digest,
    /// The file's clock, and then each that has taken over. Only the last has a step held back. If
    /// an earlier one goes on, the later ones were no steps after all, and are dropped.
    clocks: Vec<Clock>,
    /// By `TagId`: how the tags that could be the clock have advanced since the clock's last step.
    advances: Vec<Advance>,
    /// How many records of clock tags there have been.
    ticks: u64,
    values: ValueHistory,
    /// The clock's latest step, as the file numbers it.
    own_step: Option<u64>,
    /// The readings that have come for another step than that one, and wait for the clock's next.
    early_readings: Vec<Reading>,
    /// The time of the latest entry that had one.
    last_entry_at: Option<Time>,
    /// A writer has opened the file, or training has ended, since the last step.
    may_have_restarted: bool,
    /// The last event is one that further tags may add to, and this was its step in the file.
    open_event: Option<OpenEvent>,
    /// How many evaluations were written together with a step.
    evaluations_within_steps: u64,
    /// The first tag that counted epochs beside the clock, with its first and its latest record.
    epoch_ends: Option<(TagId, [EpochEnd; 2])>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Advance {
    last_step: Option<u64>,
    /// The value of `Recorder::ticks` for which `steps` counts.
    since_tick: u64,
    steps: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct OpenEvent {
    own_step: Option<u64>,
}

impl Recorder {
    pub fn begin(&mut self, flags: Arc<ProfileFlags>, clock: Option<ClockChoice>) {
        self.digest.profiles =
            vec![ProfileMatch { traits: flags, identified: true, ..ProfileMatch::default() }];
        self.clocks = Vec::from_iter(clock.map(|choice| Clock::new(choice, 0, 0)));
    }

    pub fn has_begun(&self) -> bool {
        !self.digest.profiles.is_empty()
    }

    pub fn clock_tags(&self) -> impl Iterator<Item = TagId> {
        self.clocks.iter().map(|clock| clock.tag)
    }

    pub fn last_step_at(&self) -> Option<Time> {
        self.clocks.iter().rev().find_map(Clock::last_step_at)
    }

    /// See `EventFile::epoch_ends`.
    pub fn epoch_ends(&self) -> Option<[EpochEnd; 2]> {
        self.epoch_ends.map(|(_, ends)| ends)
    }

    /// Whether the invariants hold that later calls rely on, for a file with this many tags.
    pub fn is_valid(&self, tag_count: usize) -> bool {
        self.digest.is_valid()
            && self.values.is_valid(tag_count)
            && self.clock_tags().all(|tag| tag < tag_count)
    }

    pub fn record(&mut self, entry: &Entry, tags: &Tags, quote: Quote) {
        let has_steps = self.clocks.iter().any(|clock| clock.last_step().is_some());
        match &entry.content {
            &Content::Scalar(tag, value) => self.record_scalar(entry, tag, value, tags, quote),
            Content::Opened if has_steps && !self.may_have_restarted => {
                self.may_have_restarted = true;
                self.clocks.iter_mut().for_each(Clock::restart_numbering);
                self.add_event(EventKind::Start, entry, quote);
            }
            Content::Checkpoint(path) => {
                let event = self.add_event(EventKind::SaveDone, entry, quote);
                event.step = entry.step;
                event.path = (!path.is_empty()).then(|| path.clone());
            }
            Content::Opened | Content::Unknown => {}
        }
        self.last_entry_at = entry.at.or(self.last_entry_at);
    }

    fn record_scalar(&mut self, entry: &Entry, tag: TagId, raw: f64, tags: &Tags, quote: Quote) {
        let meaning = tags.meaning(tag);
        let value = raw * meaning.rule.as_ref().map_or(1.0, |(_, rule)| rule.scale);
        let kind = match meaning.kind() {
            RuleKind::Ignore => return,
            RuleKind::EvalDone => Some(EventKind::EvalDone),
            RuleKind::SaveDone => Some(EventKind::SaveDone),
            RuleKind::End => Some(EventKind::End),
            _ => None,
        };
        if let Some(step) = entry.step.filter(|_| meaning.kind() == RuleKind::Step) {
            self.record_step(entry, tag, step, tags, quote.clone());
            if meaning.rule.as_ref().is_some_and(|(_, rule)| rule.counts_epochs) {
                self.note_epoch_end(tag, step);
            }
        }
        let at = self.believed_time(entry).or(self.last_step_at()).unwrap_or(0.0);
        self.values.update(tag, value, entry.step, at);
        match kind {
            Some(kind) => self.record_event(kind, entry, (tag, value), tags, quote),
            None => {
                let name = meaning.name.as_deref().unwrap_or("");
                match ReadingKind::from_name(name) {
                    Some(kind) => self.record_reading(kind, value, entry.step),
                    None => self.apply_special_value(name, value, at),
                }
            }
        }
    }

    /// Gives a reading to its step, whose clock tag may come before or after it.
    fn record_reading(&mut self, kind: ReadingKind, value: f64, step: Option<u64>) {
        let priority = self.digest.profiles.first().map_or(0, |profile| profile.traits.priority);
        let readings = match self.clocks.last_mut().and_then(Clock::held_mut) {
            Some(held) if step == self.own_step => &mut held.readings,
            _ => &mut self.early_readings,
        };
        readings.retain(|reading| reading.kind != kind);
        readings.push(Reading { kind, value, priority });
    }

    fn note_epoch_end(&mut self, tag: TagId, epoch: u64) {
        let clock = self.clocks.last().filter(|clock| clock.tag != tag && clock.is_numbered());
        let Some(step) = clock.and_then(Clock::last_step) else { return };
        let end = EpochEnd { epoch, step };
        let (epoch_tag, [_, latest]) = self.epoch_ends.get_or_insert((tag, [end; 2]));
        if *epoch_tag == tag {
            *latest = end;
        }
    }

    /// Handles a record of a tag that is the clock, or could become it.
    fn record_step(&mut self, entry: &Entry, tag: TagId, step: u64, tags: &Tags, quote: Quote) {
        let series = &mut self.digest.series;
        if let Some(level) = self.clocks.iter().position(|clock| clock.tag == tag) {
            if let Some(successor) = self.clocks.get(level + 1) {
                series.truncate(successor.first_series);
            }
            self.clocks.truncate(level + 1);
        } else if !self.take_over(tag, step, tags) {
            return;
        }
        // Trainer writes its epoch once more with its final results.
        if let Some(end) = self.digest.events.last()
            && end.kind == EventKind::End
            && is_written_together(Some(end.at), entry.at)
        {
            return;
        }
        let silence = entry.at.zip(self.last_entry_at);
        let record = StepRecord {
            step,
            at: entry.at,
            record: entry.record,
            silence_secs: silence.map_or(0.0, |(at, since)| at - since),
            follows_start: std::mem::take(&mut self.may_have_restarted),
            readings: std::mem::take(&mut self.early_readings),
            quote,
            ..StepRecord::default()
        };
        let Some(clock) = self.clocks.last_mut() else { return };
        self.ticks += 1;
        self.own_step = Some(step);
        if clock.tick(record, &mut self.digest.series) {
            let numbered_step = clock.last_step().filter(|_| clock.is_numbered());
            let at = clock.last_step_at().unwrap_or(0.0);
            self.values.begin_step(numbered_step, step, at, tags);
            let has_step_of_event =
                self.open_event.take().is_some_and(|open| open.own_step == entry.step);
            self.note_step_right_after_event(entry, has_step_of_event);
        }
    }

    /// Makes `tag` the clock if it has advanced for long enough without one, and returns whether it
    /// has.
    fn take_over(&mut self, tag: TagId, step: u64, tags: &Tags) -> bool {
        if self.advances.len() <= tag {
            self.advances.resize(tag + 1, Advance::default());
        }
        let advance = &mut self.advances[tag];
        let earlier_steps = if advance.since_tick == self.ticks { advance.steps } else { 0 };
        let stride = step.saturating_sub(advance.last_step.unwrap_or(step));
        let steps = earlier_steps + u64::from(stride > 0);
        *advance = Advance { last_step: Some(step), since_tick: self.ticks, steps };
        let is_due = if self.clocks.is_empty() {
            steps > 0 || tags.meaning(tag).is("loss")
        } else {
            steps >= STEPS_TO_TAKE_OVER && self.clocks.len() < MAX_CLOCKS
        };
        if !is_due {
            return false;
        }
        let mut offset = 0;
        if let Some(previous) = self.clocks.last_mut() {
            previous.flush(&mut self.digest.series);
            let last_step = previous.last_step().unwrap_or(0);
            if step <= last_step {
                offset = last_step;
            }
        }
        let choice = ClockChoice { tag, numbered: true };
        self.clocks.push(Clock::new(choice, self.digest.series.len(), offset));
        true
    }

    /// Notes whether the step was done before the last event, and only written after it.
    fn note_step_right_after_event(&mut self, step: &Entry, has_step_of_event: bool) {
        if let Some(event) = self.digest.events.last_mut()
            && event.lanes_right_after.is_empty()
            && (has_step_of_event || is_written_together(Some(event.at), step.at))
            && event.secs_since_step_line.is_none_or(|secs| secs >= WRITTEN_TOGETHER_SECS)
        {
            event.lanes_right_after.push(LANE);
            let has_own_numbers = self.clocks.last().is_some_and(Clock::has_own_numbers);
            event.step = event.step.or(step.step.filter(|_| has_step_of_event && has_own_numbers));
            self.evaluations_within_steps +=
                u64::from(event.kind == EventKind::EvalDone && event.duration.is_none());
        }
    }

    /// Handles the values that say something about the current step or the job.
    fn apply_special_value(&mut self, name: &str, value: f64, at: Time) {
        let held = self.clocks.last_mut().and_then(Clock::held_mut);
        match (name, held) {
            ("loss", Some(step)) => step.loss = Some(value),
            ("gradient_norm", Some(step)) => step.has_nan_gradient = value.is_nan(),
            ("total_steps", _) if (1.0..MAX_COUNT).contains(&value) => {
                self.digest.profiles[0].declare_total(value as u64, at);
            }
            ("gpus", _) if (1.0..MAX_GPUS).contains(&value) => {
                let known = self.digest.gpu_counts.last().map(|(_, gpus)| *gpus);
                if known != Some(value as u32) {
                    self.digest.add_gpu_count(at, value as u32);
                }
            }
            _ => {}
        }
    }

    /// Adds a scalar to the evaluation, the checkpoint or the end that it reports.
    fn record_event(
        &mut self,
        kind: EventKind,
        entry: &Entry,
        (tag, value): (TagId, f64),
        tags: &Tags,
        quote: Quote,
    ) {
        let at = self.believed_time(entry);
        if !self.continues_open_event(&kind, entry) {
            let step = entry.step.filter(|step| self.is_current_step(*step));
            let is_within_step = is_written_together(self.last_step_at(), at);
            self.evaluations_within_steps +=
                u64::from(is_within_step && kind == EventKind::EvalDone);
            self.may_have_restarted |= kind == EventKind::End;
            let final_values = (kind == EventKind::End).then(|| self.values.all_latest(tags));
            let event = self.add_event(kind, entry, quote);
            event.step = step;
            event.rule = tags.meaning(tag).rule.as_ref().map_or(0, |(_, rule)| rule.number);
            event.values.extend(
                final_values.into_iter().flatten().map(|(name, latest)| (name, latest.value)),
            );
        }
        self.open_event = Some(OpenEvent { own_step: entry.step });
        let Some(event) = self.digest.events.last_mut() else { return };
        if let Some(at) = at.filter(|at| *at > event.at) {
            event.secs_since_step_line =
                event.secs_since_step_line.map(|secs| secs + at - event.at);
            (event.at, event.until) = (at, at);
        }
        if tags.meaning(tag).is("duration") {
            event.duration = (0.0..MAX_DURATION_SECS).contains(&value).then_some(value);
        } else if let Some(name) = reported_name(tags, tag) {
            let has_room = event.values.len() < MAX_RESULTS;
            match event.values.iter_mut().find(|(known, _)| **known == **name) {
                Some((_, known)) => *known = value,
                None if has_room => event.values.push((name.to_string(), value)),
                None => {}
            }
        }
    }

    /// Whether an entry belongs to the last event. An evaluation has many tags, and may have a
    /// record for each of its batches, with a count of its own.
    fn continues_open_event(&self, kind: &EventKind, entry: &Entry) -> bool {
        let Some((open, event)) = self.open_event.zip(self.digest.events.last()) else {
            return false;
        };
        let is_next_batch = !self.clocks.is_empty()
            && entry.step.zip(open.own_step).is_some_and(|(step, last)| step <= last + 1);
        event.kind == *kind
            && (entry.step == open.own_step
                || is_next_batch
                || is_written_together(Some(event.at), entry.at))
    }

    /// Whether `step` lies between the clock's last step and its next. If not, it counts something
    /// else.
    fn is_current_step(&self, step: u64) -> bool {
        let Some(clock) = self.clocks.last().filter(|clock| clock.has_own_numbers()) else {
            return false;
        };
        let stride = clock.stride(&self.digest.series);
        clock.last_step().is_some_and(|last| (last..=last + stride).contains(&step))
    }

    /// Returns the entry's time, unless it lies before the last step or implausibly long after it.
    fn believed_time(&self, entry: &Entry) -> Option<Time> {
        let last_step_at = self.last_step_at();
        entry.at.filter(|at| {
            last_step_at.is_none_or(|last| {
                (-MAX_SETBACK_SECS..MAX_LAST_SILENCE_SECS).contains(&(at - last))
            })
        })
    }

    fn add_event(&mut self, kind: EventKind, entry: &Entry, quote: Quote) -> &mut LifecycleEvent {
        let (believed_at, last_step_at) = (self.believed_time(entry), self.last_step_at());
        let at = believed_at.or(last_step_at).or(self.last_entry_at).unwrap_or(0.0);
        let is_done = matches!(kind, EventKind::EvalDone | EventKind::SaveDone);
        let clock = self.clocks.last().filter(|clock| clock.is_numbered());
        if let Some(series) = self.digest.series.last_mut() {
            series.pin_quotes();
        }
        self.open_event = None;
        self.digest.events.push_mut(LifecycleEvent {
            kind,
            profile: 0,
            rule: 0,
            at,
            until: at,
            timed: believed_at.is_some(),
            step: None,
            step_hint: None,
            previous_steps: Vec::from_iter(
                clock.and_then(|clock| Some((LANE, clock.last_step()?))),
            ),
            lanes_right_after: Vec::new(),
            secs_since_step_line: (believed_at.zip(last_step_at))
                .filter(|_| is_done)
                .map(|(at, since)| at - since),
            arrived_with_steps: false,
            is_launch: false,
            confirmed: Confirmed::Never,
            duration: None,
            path: None,
            values: Vec::new(),
            quote,
        })
    }

    /// Drops the history before `cut` from a digest whose span is `span`. See `Digest::drop_before`.
    pub fn drop_before(&mut self, cut: Time, is_alive: bool, span: (Time, Time)) {
        if let Some(clock) = self.clocks.last_mut()
            && clock.held().is_some_and(|held| held.at < Some(cut))
        {
            clock.flush(&mut self.digest.series);
        }
        self.digest.span = Some(span);
        let kept = self.digest.drop_before(cut, is_alive);
        if self.digest.span.is_none() {
            *self = Self { digest: std::mem::take(&mut self.digest), ..Self::default() };
        }
        for clock in &mut self.clocks {
            let before = kept.iter().take(clock.first_series);
            clock.first_series = before.filter(|is_kept| **is_kept).count();
        }
    }

    /// Writes what is held back, and returns the digest without its span.
    pub fn finish(mut self, tags: &Tags) -> Digest {
        let series = &mut self.digest.series;
        if let Some(clock) = self.clocks.last_mut() {
            clock.flush(series);
        }
        let step_time = self.values.latest_of("step_time", tags);
        let step_time = step_time.filter(|secs| (0.0..MAX_DURATION_SECS).contains(secs));
        for clock in &self.clocks {
            for series in series.iter_mut().skip(clock.first_series) {
                series.timed &= clock.time_quality() != TimeQuality::Unknown;
                series.interpolated = clock.time_quality() == TimeQuality::Interpolated;
                series.step_time = step_time;
            }
        }
        series.retain(|series: &StepSeries| !series.points.is_empty());
        let flags = self.flags_for_clock(tags);
        if let Some(profile) = self.digest.profiles.first_mut() {
            profile.traits = flags.map_or(profile.traits.clone(), Arc::new);
            profile.values = self.values.all_latest(tags);
            profile.samples = self.values.into_samples(tags);
        }
        self.digest
    }

    /// Returns the profile's flags, with those that only the clock tag can decide.
    fn flags_for_clock(&self, tags: &Tags) -> Option<ProfileFlags> {
        let (flags, clock) = (&self.digest.profiles.first()?.traits, self.clocks.first()?);
        let rule = tags.meaning(clock.tag).rule.as_ref();
        // A loop that writes a step and its evaluation together does not show where one ends.
        let hides_evaluations = 2 * self.evaluations_within_steps > clock.step_count();
        // Keras counts its epochs from 0, but writes every fifth batch as 5, 10 and so on.
        let first_series = self.digest.series.first();
        let starts_at_one = first_series
            .is_some_and(|series| series.stride > 1 && series.first_step == series.stride);
        Some(ProfileFlags {
            zero_based: (flags.zero_based && !starts_at_one) || clock.starts_at_zero(),
            hidden_pauses: flags.hidden_pauses
                || hides_evaluations
                || rule.is_some_and(|(_, rule)| rule.counts_epochs),
            ..ProfileFlags::clone(flags)
        })
    }
}

fn is_written_together(one: Option<Time>, other: Option<Time>) -> bool {
    one.zip(other).is_some_and(|(one, other)| (one - other).abs() < WRITTEN_TOGETHER_SECS)
}

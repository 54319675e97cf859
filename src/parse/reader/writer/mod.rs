//! Writes events, in order and with their times settled, into a digest.

mod bars;
mod history;

use serde::{Deserialize, Serialize};

use super::pending_event::{Body, PendingEvent, StepEvent, Timing};
use crate::model::digest::{Bar, Digest, EventKind, Lane, LifecycleEvent, PhaseSpan, StepSeries};
use crate::model::event::Role;
use crate::parse::frame::Stream;
use crate::util::time::Time;

/// Of one attempt. Only its last failures can explain its end, and a job may survive any number.
const MAX_FAILURES: usize = 1024;
const MAX_SILENCES: usize = 8;
/// For sources that are not known to train, and may draw bars and raise exceptions for ever.
const MAX_IDLE_FAILURES: usize = 32;
const MAX_IDLE_MARKS: usize = 2048;
const MAX_IDLE_RUNS: usize = 64;
const MAX_OPEN_RUNS: usize = 8;

/// Too short for a step.
const INSTANT: f64 = 0.005;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Writer {
    pub digest: Digest,
    open: Vec<OpenRun>,
    /// Since the last step.
    silences: Vec<(Time, Time)>,
    failed: bool,
    /// The last failure that a process does not work on after, as it may after a signal.
    failed_at: Option<Time>,
    /// The mark that a repeat would extend.
    repeatable: Option<usize>,
    /// How many of the latest failure marks count towards the limit.
    failures: usize,
    last_steps: Vec<(Lane, u64, Stream)>,
    /// The first and the last report with no number since a bar was last drawn.
    unnumbered_since_bar: Option<(Time, Time)>,
    /// The time of the line before the last gap, while none has come since.
    gap_after: Option<Time>,
}

/// A run that further reports may extend.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenRun {
    index: usize,
    last: StepEvent,
    last_at: Time,
    /// A start, a restore or a failure has come since its last report.
    disturbed: bool,
    /// So has a failure of a kind that processes do not survive.
    died: bool,
    /// Where the bar's own clock started. It starts again each epoch, if the bar does.
    bar_zero: Time,
}

impl Writer {
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn follows_a_bar(&self) -> bool {
        self.open.iter().any(|open| open.last.bar.is_some())
    }

    pub fn shift(&mut self, by: f64) {
        self.digest.shift(by);
        self.silences.iter_mut().for_each(|(from, to)| (*from, *to) = (*from + by, *to + by));
        self.open.iter_mut().for_each(|open| {
            (open.last_at, open.bar_zero) = (open.last_at + by, open.bar_zero + by)
        });
        (self.unnumbered_since_bar, self.failed_at) = (None, None);
    }

    /// Keeps the first silence, the latest and the longest.
    pub fn silence(&mut self, from: Time, to: Time) {
        if self.silences.len() == MAX_SILENCES {
            let length = |index: &usize| self.silences[*index].1 - self.silences[*index].0;
            let shortest = (1..MAX_SILENCES).min_by(|a, b| length(a).total_cmp(&length(b)));
            self.silences.remove(shortest.unwrap_or(1));
        }
        self.silences.push((from, to));
    }

    /// A process's first lines often have no stamp, and are nearer the next than the one before.
    pub fn date_start(&mut self, at: Time) {
        if let Some(mark) = self.digest.marks.last_mut().filter(|mark| {
            mark.what == EventKind::Start && !mark.timed && self.repeatable.is_some()
        }) {
            (mark.at, mark.until, mark.timed) = (at, at, true);
            self.keep_silences();
        }
    }

    pub fn failure_goes_on(&mut self, at: Time) {
        if let Some(mark) = self.digest.marks.last_mut().filter(|mark| mark.failure().is_some()) {
            mark.until = mark.until.max(at);
        }
    }

    /// Returns the time that it was given, unless it only repeated a step.
    pub fn write(&mut self, sighting: PendingEvent) -> Option<Time> {
        let (at, timed) = (sighting.at, sighting.timing == Timing::Known);
        match sighting.body {
            Body::Step(ref report) => return self.step(report, &sighting),
            Body::Mark(mark) => {
                let on_stream =
                    self.last_steps.iter().filter(|(.., stream)| *stream == sighting.stream);
                let after = on_stream.map(|&(lane, step, _)| (lane, step)).collect();
                self.mark(LifecycleEvent { at, until: at, timed, after, ..*mark });
            }
            Body::Unknown => return None,
            Body::PhaseStart(voice, span) => self.digest.voices[voice].phases.start(PhaseSpan {
                start: at,
                end: at,
                timed,
                ..*span
            }),
            Body::PhaseEnd(voice, span, duration) => self.digest.voices[voice]
                .phases
                .end(PhaseSpan { start: at, end: at, timed, ..*span }, duration),
        }
        self.digest.cover(at);
        Some(at)
    }

    fn mark(&mut self, mark: LifecycleEvent) {
        let is_failure = mark.failure().is_some();
        let begins = mark.begins();
        if begins {
            self.note_beginning();
        }
        if begins || is_failure {
            let is_fatal = mark.is_fatal();
            self.open
                .iter_mut()
                .for_each(|open| (open.disturbed, open.died) = (true, open.died || is_fatal));
        }
        if begins || mark.what == EventKind::End {
            self.unnumbered_since_bar = None;
        }
        if matches!(mark.what, EventKind::TrainStart | EventKind::Restore) {
            self.last_steps.clear();
            let runs = &self.digest.runs;
            self.open.retain(|open| runs[open.index].knots.is_empty());
        }
        self.failed = is_failure || (self.failed && !begins);
        if mark.failure().is_some_and(|failure| failure.role == Role::Root) {
            self.failed_at = Some(mark.at);
        }
        if is_failure {
            self.make_room_for_failure();
        }
        if !self.digest.is_training() && self.digest.marks.len() >= MAX_IDLE_MARKS {
            self.digest.marks.drain(..MAX_IDLE_MARKS / 4);
            self.failures =
                self.digest.marks.iter().filter(|mark| mark.failure().is_some()).count()
                    + usize::from(is_failure);
            self.repeatable = None;
        }
        let repeated =
            self.repeatable.and_then(|index| self.digest.marks.get_mut(index)).filter(|last| {
                let is_ongoing = matches!(
                    mark.what,
                    EventKind::Start | EventKind::SaveProgress | EventKind::EvalStart
                );
                let is_same = (&last.what, last.voice, last.step, last.step_hint, &last.values)
                    == (&mark.what, mark.voice, mark.step, mark.step_hint, &mark.values)
                    && last.confirmed == mark.confirmed;
                is_same && (is_ongoing || mark.at - last.until < 1.0)
            });
        match repeated {
            Some(last) => {
                (last.until, last.timed) = (
                    last.until.max(mark.at),
                    last.timed || (mark.timed && mark.at - last.at < 1e-3),
                );
                last.path = last.path.take().or(mark.path);
            }
            None => {
                self.repeatable = (!is_failure).then_some(self.digest.marks.len());
                self.digest.marks.push(mark);
            }
        }
    }

    /// Training may have begun again, so what came before may explain an interruption.
    fn note_beginning(&mut self) {
        self.keep_silences();
        if self.digest.is_training() {
            self.failures = 0;
        }
    }

    /// Something has begun, perhaps after one of them.
    fn keep_silences(&mut self) {
        self.digest.silences.append(&mut self.silences);
        if !self.digest.is_training() {
            self.digest
                .silences
                .drain(..self.digest.silences.len().saturating_sub(MAX_IDLE_RUNS * MAX_SILENCES));
        }
    }

    fn make_room_for_failure(&mut self) {
        let most = if self.digest.is_training() { MAX_FAILURES } else { MAX_IDLE_FAILURES };
        if self.failures < most {
            self.failures += 1;
            return;
        }
        let newest_first = self.digest.marks.iter().enumerate().rev();
        let mut failures = newest_first.filter(|(_, mark)| mark.failure().is_some());
        if let Some((oldest, _)) = failures.nth(most - 1) {
            self.digest.marks.remove(oldest);
        }
    }

    fn step(&mut self, report: &StepEvent, sighting: &PendingEvent) -> Option<Time> {
        let track = |report: &StepEvent| {
            (
                report.voice,
                report.step.is_some(),
                report.bar.map(|bar| bar.frame.total.filter(|_| !bar.per_epoch)),
            )
        };
        let known = self.open.iter().position(|open| track(&open.last) == track(report));
        let slot = match known {
            Some(slot)
                if !report.is_anew && !self.starts_anew(&self.open[slot], report, sighting) =>
            {
                slot
            }
            _ => self.open_run(known, *report, sighting.at),
        };
        let (mut at, mut lag, mut resolution) = (sighting.at, sighting.lag, sighting.resolution);
        if let Some(bar) = report.bar {
            at = self.time_by_bar(slot, report, &bar, sighting.at);
            (lag, resolution, self.unnumbered_since_bar) =
                (sighting.at - at, bar.frame.resolution(), None);
        } else if report.step.is_none() {
            self.unnumbered_since_bar.get_or_insert((at, at)).1 = at;
        }
        self.digest.cover(at);

        let open = &mut self.open[slot];
        let run = &mut self.digest.runs[open.index];
        let step = report.step.unwrap_or(run.last_step().unwrap_or(0) + 1);
        let is_echo = report.step.is_none()
            && run.last_step().is_some()
            && report.fingerprint == open.last.fingerprint;
        if sighting.timing == Timing::Lumped {
            lag = run.knots.last().map_or(0.0, |last| at - last.at);
        }
        if is_echo
            || run.last_step() >= Some(step)
            || report.bar.is_some_and(|bar| bar.frame.count == 0)
        {
            (open.last.bar, open.last_at) = (report.bar, at);
            return report.bar.map(|_| at);
        }
        open.last = *report;
        (open.last_at, open.disturbed, open.died) = (at, false, false);
        // Such a report was late through no habit of the job's.
        if self.digest.gaps.last().is_some_and(|gap| at - lag <= gap.to) {
            lag = 0.0;
        }
        (run.lag, run.resolution) = (run.lag.max(lag), run.resolution.max(resolution));
        (run.timed, run.step_time) =
            (run.timed && sighting.timing != Timing::Unknown, report.step_time.or(run.step_time));
        (run.total_steps, run.cycle) =
            (report.total_steps.or(run.total_steps), report.cycle.or(run.cycle));
        run.weak &= report.weak;
        if let Some(is_finite) = report.loss_is_finite {
            run.diverged = run.diverged.or(Some(step)).filter(|_| !is_finite);
        }
        if let Some(tflops) = report.tflops.filter(|_| run.last_step().is_some()) {
            run.tflops = (run.tflops.0 + tflops, run.tflops.1 + 1);
        }
        if let Some(epoch) = report.epoch {
            run.epochs = Some((run.epochs.map_or(epoch, |(first, _)| first), epoch));
        }
        if sighting.timing == Timing::Known && resolution == 0.0 {
            let just_before = self
                .digest
                .marks
                .iter_mut()
                .rev()
                .take_while(|mark| mark.timed && (0.0..INSTANT).contains(&(at - mark.at)));
            for mark in just_before.take_while(|mark| !mark.just_before.contains(&report.lane())) {
                mark.just_before.push(report.lane());
            }
        }
        if sighting.timing == Timing::Lumped {
            run.count(step);
        } else {
            run.push(step, at);
        }
        if report.step.is_some() {
            let latest = (report.lane(), step, sighting.stream);
            match self.last_steps.iter_mut().find(|(lane, ..)| *lane == latest.0) {
                Some(known) => *known = latest,
                None => self.last_steps.push(latest),
            }
        }
        (self.failed, self.repeatable) = (false, None);
        self.silences.retain(|&(_, to)| to > at);
        Some(at)
    }

    /// Whether the report shows that training began again, rather than a rank being late with it.
    fn starts_anew(&self, open: &OpenRun, report: &StepEvent, sighting: &PendingEvent) -> bool {
        let run = &self.digest.runs[open.index];
        let Some((step, last_step)) = report.step.zip(run.last_step()) else {
            let epoch_fell =
                report.epoch.zip(open.last.epoch).is_some_and(|(epoch, last)| epoch < last);
            let bar_reappeared =
                report.bar.is_some_and(|bar| bar.frame.count == 0) && open.disturbed;
            return if report.step.is_some() {
                bar_reappeared
            } else {
                epoch_fell && report.rank == open.last.rank
            };
        };
        if let Some((bar, last)) = report.bar.zip(open.last.bar) {
            let clock_fell = bar.frame.elapsed + 1.0 < last.frame.elapsed && !bar.per_epoch;
            return report.rank == open.last.rank && (step < last_step || clock_fell);
        }
        if step > last_step && !open.died {
            return false;
        }
        let waited = sighting.at - open.last_at;
        let long_enough = sighting.timing == Timing::Unknown
            || (sighting.timing == Timing::Lumped && (open.disturbed || report.cycle.is_some()))
            || waited > 0.5 * run.pace().or(run.step_time).unwrap_or(0.0).min(10.0);
        let is_redone = step < last_step && report.rank == open.last.rank && long_enough;
        // Sparse reports may go on from a checkpoint with no step repeated.
        let is_long_after =
            |pace: f64| waited > 10.0 + 2.0 * pace * step.saturating_sub(last_step) as f64;
        is_redone
            || (step <= last_step && open.disturbed && long_enough)
            || (open.died && run.pace().is_some_and(is_long_after))
    }

    fn open_run(&mut self, replaces: Option<usize>, report: StepEvent, at: Time) -> usize {
        if let Some(slot) = replaces.or((self.open.len() == MAX_OPEN_RUNS).then_some(0)) {
            self.open.remove(slot);
        }
        if !self.digest.is_training() && self.digest.runs.len() >= MAX_IDLE_RUNS {
            self.forget_shortest_run();
        }
        self.note_beginning();
        let bar_zero = report.bar.map_or(at, |bar| self.first_zero(&bar, at));
        if report.bar.is_some_and(|bar| {
            bar.frame.count == 1
                || (report.cycle.is_some() && Some(bar.frame.count) == bar.frame.total)
        }) {
            self.digest.cover(bar_zero);
        }
        let bar = report.bar.map(|bar| Bar {
            total: bar.frame.total.filter(|_| !bar.per_epoch),
            appeared: bar_zero,
        });
        self.open.push(OpenRun {
            index: self.digest.runs.len(),
            last: report,
            last_at: at,
            disturbed: false,
            died: false,
            bar_zero,
        });
        self.digest.runs.push(StepSeries::new(report.voice, report.step.is_some(), bar));
        self.open.len() - 1
    }

    fn forget_shortest_run(&mut self) {
        let runs = &self.digest.runs;
        let closed =
            (0..runs.len()).filter(|index| self.open.iter().all(|open| open.index != *index));
        if let Some(shortest) = closed.min_by_key(|&index| runs[index].reports()) {
            self.digest.runs.remove(shortest);
            self.open
                .iter_mut()
                .filter(|open| open.index > shortest)
                .for_each(|open| open.index -= 1);
        }
    }
}

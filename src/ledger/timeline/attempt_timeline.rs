//! Gives each second of one attempt a category, up to its last step (rule 3).
//!
//! All steps count as productive here. `rollback` later turns the discarded ones into lost work.

use std::ops::Range;

use super::data_waits::DataWaits;
use super::evidence::{CostRule, Stall, StallRule};
use super::recurring::RecurringDelays;
use super::step_baseline::{BaselineEstimator, StepBaseline, StretchTiming};
use crate::ledger::attempts::track::{Stretch, Track, TrackPoint};
use crate::ledger::checkpoints::delay_period::SlowInterval;
use crate::ledger::checkpoints::pause::{Pause, PauseKind};
use crate::ledger::normalize::lookup::Positions;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// A regular stretch shows the job's pace only if it has fewer pauses per interval than this. With
/// more, its even pace includes the pauses.
const MAX_PAUSES_PER_INTERVAL: f64 = 0.5;
/// A regular stretch is slowed by a background checkpoint only if that overlaps more than this
/// share of it.
const MIN_BACKGROUND_OVERLAP_SHARE: f64 = 0.5;
/// If an attempt's first step line comes within this time of its start, its log has no start-up,
/// and the steps of that line ran before the start.
pub const MIN_STARTUP_SECS: f64 = 1.0;
/// A pause less than this many steps past the restored step came before the attempt's first step.
const BEFORE_FIRST_STEP_STEPS: f64 = 0.5;
/// A pause's own start time is used if it is within this many steps of where the steps put it. A
/// larger difference means that it was logged on a node with another clock.
const MAX_PAUSE_DRIFT_STEPS: f64 = 0.5;

/// The median seconds that a job's pauses of each kind cost, once that is known.
#[derive(Clone, Copy, Default)]
pub struct TypicalCosts {
    pub checkpoint: Option<f64>,
    pub evaluation: Option<f64>,
}

impl TypicalCosts {
    pub fn get(&self, kind: PauseKind) -> Option<f64> {
        match kind {
            PauseKind::Checkpoint => self.checkpoint,
            PauseKind::Evaluation => self.evaluation,
        }
    }

    /// Returns one pause's part of the `seconds` that a checkpoint and an evaluation took together.
    /// The evaluation gets all that the checkpoint is not known to need.
    pub fn part_of(&self, kind: PauseKind, seconds: f64) -> f64 {
        let checkpoint_secs = self.checkpoint.unwrap_or(0.0).min(seconds);
        match kind {
            PauseKind::Checkpoint => checkpoint_secs,
            PauseKind::Evaluation => seconds - checkpoint_secs,
        }
    }
}

/// Everything that laying out one attempt depends on.
///
/// The caller calls `lay_out` for the time up to the last step, and then
/// `after_last_step::lay_out` for the rest. Neither changes the inputs.
pub struct TimelineInputs<'a> {
    /// The attempt's index in its job's account.
    pub attempt_index: usize,
    pub start: Time,
    /// How far back the first steps may reach, if the attempt's log begins with a step line.
    pub earliest: Time,
    /// When the training loop began, if the log shows that.
    pub loop_began: Option<Time>,
    /// The last step done before the attempt.
    pub base_step: f64,
    pub track: Option<&'a Track>,
    /// In the order of training.
    pub pauses: &'a [Pause],
    /// Which of the pauses are checkpoints.
    pub checkpoint_positions: Positions,
    /// Slowness in this many first steps is start-up, such as compilation.
    pub warmup_steps: f64,
    /// A step may take any time, so none is late.
    pub has_uneven_steps: bool,
    /// Some steps generate training data, and take far longer than the others.
    pub has_rollouts: bool,
    /// The step lines have times of their own, so that a late one shows a delay.
    pub shows_delays: bool,
    pub recurring: &'a RecurringDelays,
    pub data_waits: Option<DataWaits<'a>>,
    /// The periods that are never a stall: productive phases, and gaps in the log.
    pub excused_periods: &'a [Range<Time>],
    pub typical_costs: TypicalCosts,
    /// The pace of another attempt, for an attempt that is too short to show its own.
    pub fallback_baseline: Option<StepBaseline>,
}

/// A number of steps, and the time that they took.
#[derive(Clone, Copy, Default)]
pub struct StepTotals {
    pub seconds: f64,
    pub steps: f64,
}

/// How long a running attempt may stay silent before the silence is charged as a stall.
#[derive(Clone, Copy)]
pub struct AllowedSilence {
    pub since: Time,
    /// Infinite if the attempt's pace is unknown or uneven.
    pub seconds: f64,
    /// The part of those seconds that is for a delay which recurs in this job.
    pub routine_secs: f64,
}

/// The timeline of one attempt, which is built from its start forwards.
///
/// The segments are in order, with no gap or overlap, and end at `cursor`. Charging time moves the
/// cursor, and never backwards. Once the attempt is laid out, `cursor` and `step` are its end.
#[derive(Default)]
pub struct AttemptTimeline {
    pub segments: Vec<Segment>,
    /// For each pause, the seconds that were charged to it.
    pub pause_costs: Vec<f64>,
    /// For each pause, the rule that decided those seconds.
    pub cost_rules: Vec<CostRule>,
    /// In order.
    pub stalls: Vec<Stall>,
    /// The periods that were charged to evaluations with no lines.
    pub unlogged_evaluations: Vec<Range<Time>>,
    /// The seconds of recurring delays that no line explains, and that count as work.
    pub unexplained_pause_secs: f64,
    /// For each pause, the time at which it stopped blocking.
    pub pause_ends: Vec<Time>,
    /// In order. Unlogged checkpoints are inferred from these.
    pub slow_intervals: Vec<SlowInterval>,
    /// The steps of the stretches that nothing disturbed, from which the mean step time comes.
    pub undisturbed: StepTotals,
    /// The usual step time at the end of the attempt.
    pub baseline: Option<StepBaseline>,
    pub last_step_at: Option<Time>,
    /// Set only for an attempt that is still running.
    pub allowed_silence: Option<AllowedSilence>,
    /// The attempt's index in its job's account.
    pub attempt_index: usize,
    /// The time up to which the attempt is laid out.
    pub cursor: Time,
    /// The last step done at the cursor.
    pub step: f64,
    /// The index of the first pause after the last step. A step followed each earlier pause.
    pub first_trailing_pause: usize,
}

impl AttemptTimeline {
    /// Gives the time from the cursor to `until` to a category, and records that `step` is done.
    pub fn charge_steps(&mut self, category: Category, until: Time, step: f64) {
        if until > self.cursor {
            self.segments.push(Segment {
                category,
                start: self.cursor,
                end: until,
                attempt: self.attempt_index,
                steps: (self.step, step),
            });
            self.cursor = until;
        }
        self.step = step;
    }

    /// Gives the time from the cursor to `until` to a category, with no step completed in it.
    pub fn charge(&mut self, category: Category, until: Time) {
        self.charge_steps(category, until, self.step);
    }

    /// Charges the time from the cursor to `until` as a stall.
    pub fn charge_stall(&mut self, rule: StallRule, until: Time) {
        if until > self.cursor {
            self.stalls.push(Stall { start: self.cursor, end: until, step: self.step, rule });
            self.charge(Category::Stall, until);
        }
    }

    /// Gives the next `cost` seconds to the pause with this index, but none after `limit`.
    pub fn charge_pause(&mut self, index: usize, pause: &Pause, cost: f64, limit: Time) {
        let from = self.cursor;
        self.charge(pause.category(), (from + cost).min(limit));
        self.pause_costs[index] += self.cursor - from;
        self.pause_ends[index] = self.cursor;
    }
}

/// The time in a stretch that goes neither to its steps nor to its pauses.
#[derive(Clone, Copy)]
pub struct Leftover {
    pub category: Category,
    pub seconds: f64,
}

impl Leftover {
    pub const NONE: Self = Self { category: Category::Stall, seconds: 0.0 };
}

impl TimelineInputs<'_> {
    /// Returns the category of the time before the attempt's first step.
    pub fn opening_category(&self) -> Category {
        if self.attempt_index == 0 { Category::Startup } else { Category::Resume }
    }

    /// Returns one tick of the clock of the step lines, in seconds.
    pub fn resolution(&self) -> f64 {
        self.track.map_or(0.0, |track| track.resolution)
    }

    /// Returns how many of the seconds from `from` to `to` lie in an excused period.
    pub fn excused_secs(&self, from: Time, to: Time) -> f64 {
        let overlap = |period: &Range<Time>| (period.end.min(to) - period.start.max(from)).max(0.0);
        self.excused_periods.iter().map(overlap).sum::<f64>().min(to - from)
    }

    /// Returns the indexes of the pauses from `from_step` up to, but not including, `to_step`.
    pub fn pauses_in(&self, from_step: f64, to_step: f64) -> Range<usize> {
        let count_before = |limit: f64| {
            self.pauses.partition_point(|pause| pause.step.is_none_or(|step| step < limit))
        };
        let first = count_before(from_step);
        first..count_before(to_step).max(first)
    }

    /// Lays out the attempt up to its last step. `restored_later` is the step that the next attempt
    /// restored, with that attempt's start. It proves that this attempt got that far by then.
    pub fn lay_out(&self, restored_later: Option<TrackPoint>) -> AttemptTimeline {
        let mut timeline = AttemptTimeline {
            pause_costs: vec![0.0; self.pauses.len()],
            cost_rules: CostRule::for_all(self.pauses),
            pause_ends: self.pauses.iter().map(|pause| pause.first_line_at).collect(),
            attempt_index: self.attempt_index,
            cursor: self.start,
            step: self.base_step,
            ..AttemptTimeline::default()
        };
        let mut stretches = self.track.map_or_else(Vec::new, |track| track.stretches.clone());
        let printed_pace = self.baseline_estimator(&stretches);
        let printed_baseline = printed_pace.at_end();

        let mut first = self.track.map(|track| track.first);
        for point in self.unprinted_steps(printed_baseline, restored_later) {
            match stretches.last().map(|last| last.to).or(first) {
                Some(last) => stretches.push(Stretch::single(last, point)),
                None => first = Some(point),
            }
        }
        let pace = self.baseline_estimator(&stretches);
        timeline.baseline = printed_baseline.or_else(|| pace.at_end());
        let Some(first) = first else { return timeline };

        let first_baseline = printed_pace.at_start().or(timeline.baseline);
        self.lay_out_beginning(&mut timeline, first, first_baseline);
        for (index, timing) in pace.timings.iter().enumerate() {
            if timing.stretch.is_regular() && !timing.is_disturbed {
                self.lay_out_steady(&mut timeline, &timing.stretch);
            } else {
                self.lay_out_irregular(&mut timeline, timing, pace.around(index));
            }
        }
        timeline
    }

    /// Returns the steps after the last step line that a checkpoint, an evaluation or a later
    /// restore proves were done, in order.
    fn unprinted_steps(
        &self,
        baseline: Option<StepBaseline>,
        restored_later: Option<TrackPoint>,
    ) -> Vec<TrackPoint> {
        // When a step should have ended, going by the last known one and the pauses since.
        let expected_at = |last: TrackPoint, step: f64, paused_secs: f64| match baseline {
            Some(baseline) if last.at > f64::MIN => {
                Some(last.at + paused_secs + (step - last.step) * baseline.step_time)
            }
            _ => None,
        };
        let mut last =
            self.track.map_or(TrackPoint { step: self.base_step, at: f64::MIN }, Track::last);
        let mut paused_secs = 0.0;
        let mut points = Vec::new();
        for pause in &self.pauses[self.pauses_in(last.step, f64::MAX)] {
            if let Some(step) = pause.step.filter(|step| *step > last.step) {
                let at = pause.began().unwrap_or_else(|| {
                    pause
                        .first_line_at
                        .min(expected_at(last, step, paused_secs).unwrap_or(f64::MAX))
                });
                last = TrackPoint { step, at: at.max(last.at) };
                paused_secs = 0.0;
                points.push(last);
            }
            paused_secs += pause.known_cost(last.at.max(self.start) + paused_secs);
        }
        if let Some(restored) = restored_later
            && restored.step > last.step
            && let Some(expected) = expected_at(last, restored.step, paused_secs)
        {
            points.push(TrackPoint { step: restored.step, at: restored.at.min(expected) });
        }
        points
    }

    fn baseline_estimator(&self, stretches: &[Stretch]) -> BaselineEstimator {
        BaselineEstimator {
            timings: stretches.iter().map(|stretch| self.timing(stretch)).collect(),
            resolution: self.resolution(),
            max_step_time: self.track.and_then(|track| self.max_step_time(track)),
            fallback: self.fallback_baseline,
        }
    }

    fn timing(&self, stretch: &Stretch) -> StretchTiming {
        let pauses = self.pauses_in(stretch.from.step, stretch.to.step);
        let pauses_skew_pace = !pauses.is_empty()
            && (!stretch.is_regular()
                || pauses.len() as f64 >= MAX_PAUSES_PER_INTERVAL * stretch.intervals);
        let paused_secs = if pauses_skew_pace {
            let costs = self.known_costs(stretch, pauses, stretch.step_secs());
            costs.iter().sum::<f64>().min(stretch.duration())
        } else {
            0.0
        };
        let is_disturbed = pauses_skew_pace
            || self.is_warmup(stretch)
            || self.background_checkpoint(stretch).is_some();
        StretchTiming { stretch: *stretch, paused_secs, is_disturbed }
    }

    /// Returns an upper bound on the step time that does not come from intervals. A printed step
    /// time leaves pauses out, and the steps up to the first step line fit in the loop's time.
    fn max_step_time(&self, track: &Track) -> Option<f64> {
        let from_loop_start = self
            .loop_began
            .map(|at| {
                (track.first.at - at + track.resolution) / (track.first.step - self.base_step)
            })
            .filter(|step_time| *step_time > 0.0 && track.numbered);
        track.step_time.into_iter().chain(from_loop_start).reduce(f64::min)
    }

    pub fn is_warmup(&self, stretch: &Stretch) -> bool {
        stretch.to.step <= self.base_step + self.warmup_steps
    }

    /// Returns the index of the checkpoint that was being written in the background during most of
    /// a regular stretch, or during any part of an irregular one.
    pub fn background_checkpoint(&self, stretch: &Stretch) -> Option<usize> {
        let pauses_so_far = self.pauses_in(f64::MIN, stretch.to.step);
        let index = self.checkpoint_positions.last_before(pauses_so_far.end)?;
        let checkpoint = &self.pauses[index];
        if !checkpoint.is_background() {
            return None;
        }
        let overlap =
            checkpoint.done_at?.min(stretch.to.at) - checkpoint.first_line_at.max(stretch.from.at);
        let min_overlap = if stretch.is_regular() {
            MIN_BACKGROUND_OVERLAP_SHARE * stretch.duration()
        } else {
            0.0
        };
        (overlap > min_overlap).then_some(index)
    }

    /// Returns what the lines of each of a stretch's pauses show that it cost. A pause with no
    /// start line begins once its step, at `step_time` seconds each, and the pause before it have
    /// ended.
    pub fn known_costs(&self, stretch: &Stretch, pauses: Range<usize>, step_time: f64) -> Vec<f64> {
        let mut previous_end = stretch.from.at;
        let mut costs = Vec::with_capacity(pauses.len());
        for pause in &self.pauses[pauses] {
            let step_end =
                stretch.from.at + (pause.step.unwrap_or(0.0) - stretch.from.step) * step_time;
            // Inside a stretch of several intervals, `step_end` is only interpolated.
            let step_line_at = pause.step_line_at.filter(|_| stretch.intervals > 1.0);
            let assumed_start = previous_end.max(step_end).max(step_line_at.unwrap_or(f64::MIN));
            let cost = self.cost_from_lines(pause, assumed_start);
            previous_end = previous_end.max(pause.began().unwrap_or(assumed_start) + cost);
            costs.push(cost);
        }
        costs
    }

    /// Returns what the lines show that a pause cost, or its part of the time that it shares with
    /// the next one. With no start line, it is taken to have begun at `assumed_start`.
    pub fn cost_from_lines(&self, pause: &Pause, assumed_start: Time) -> f64 {
        let known = pause.known_cost(assumed_start);
        pause.shared_until().map_or(known, |end| {
            let shared_secs = end - pause.start.unwrap_or(assumed_start);
            self.typical_costs.part_of(pause.kind, shared_secs).max(known)
        })
    }

    /// Lays out the time up to the `first` step line. Its steps are credited at the usual step
    /// time, and what comes before them is start-up (rule 3).
    fn lay_out_beginning(
        &self,
        timeline: &mut AttemptTimeline,
        first: TrackPoint,
        baseline: Option<StepBaseline>,
    ) {
        let base_step = self.base_step.min(first.step - 1.0);
        let pauses = self.pauses_in(base_step + BEFORE_FIRST_STEP_STEPS, first.step);
        let paused_secs: f64 = self.pauses[pauses.clone()]
            .iter()
            .map(|pause| pause.known_cost(pause.first_line_at))
            .sum();
        // With uneven steps, the start of the loop is better evidence than the usual step time.
        let is_uneven = self.has_uneven_steps || self.has_rollouts;
        let by_baseline = if is_uneven && self.loop_began.is_some() {
            None
        } else {
            baseline
                .map(|usual| first.at - paused_secs - (first.step - base_step) * usual.step_time)
        };
        let loop_began =
            self.loop_began.filter(|at| *at <= first.at).map(|at| at - self.resolution());
        let earliest =
            if first.at - self.start < MIN_STARTUP_SECS { self.earliest } else { self.start };
        let steps_began = by_baseline
            .or(loop_began)
            .unwrap_or(first.at)
            .max(loop_began.unwrap_or(f64::MIN))
            .max(earliest)
            .min(first.at);

        timeline.cursor = self.start.min(steps_began).max(earliest);
        timeline.step = base_step;
        for (index, pause) in self.pauses[..pauses.start].iter().enumerate() {
            self.lay_out_opening_pause(timeline, index, pause, steps_began);
        }
        timeline.charge(self.opening_category(), steps_began);

        let first_steps = Stretch::single(TrackPoint { step: base_step, at: steps_began }, first);
        let step_time = baseline.map_or(0.0, |usual| usual.step_time);
        let costs = self.known_costs(&first_steps, pauses.clone(), step_time);
        self.lay_out_stretch(timeline, &first_steps, pauses, &costs, Leftover::NONE);
    }

    /// Lays out a pause that came before the first step, but not beyond `limit`. Only its own lines
    /// can separate it from start-up, so it costs nothing if they do not show when it began.
    pub fn lay_out_opening_pause(
        &self,
        timeline: &mut AttemptTimeline,
        index: usize,
        pause: &Pause,
        limit: Time,
    ) {
        if let Some(began) = pause.began() {
            timeline.charge(self.opening_category(), began.min(limit));
            timeline.charge_pause(index, pause, pause.known_cost(began), limit);
        }
    }

    /// Lays a stretch's steps, its pauses and its leftover end to end. `costs` has one entry for
    /// each pause, and they are scaled down if they do not fit. The steps get the time that
    /// remains.
    pub fn lay_out_stretch(
        &self,
        timeline: &mut AttemptTimeline,
        stretch: &Stretch,
        pauses: Range<usize>,
        costs: &[f64],
        mut leftover: Leftover,
    ) {
        let total_cost: f64 = costs.iter().sum();
        let scale = (stretch.duration() / total_cost).min(1.0);
        // The seconds that are kept free for the pauses still to come, and for the leftover.
        let mut reserved = (total_cost * scale + leftover.seconds).min(stretch.duration());
        let step_time = (stretch.duration() - reserved) / stretch.steps();
        for (index, cost) in pauses.clone().zip(costs) {
            let pause = &self.pauses[index];
            let cost = cost * scale;
            let step = pause.step.unwrap_or(timeline.step);
            let expected_at = timeline.cursor + (step - timeline.step) * step_time;
            let began = pause
                .began()
                .filter(|began| (began - expected_at).abs() < MAX_PAUSE_DRIFT_STEPS * step_time)
                .unwrap_or(expected_at);
            timeline.charge_steps(Category::Productive, began.min(stretch.to.at - reserved), step);
            // An evaluation that has no lines comes before the checkpoint that gave it away.
            if leftover.category == Category::Evaluation {
                let seconds = std::mem::take(&mut leftover.seconds);
                let period = timeline.cursor..(timeline.cursor + seconds).min(stretch.to.at);
                if !period.is_empty() {
                    timeline.charge(Category::Evaluation, period.end);
                    timeline.unlogged_evaluations.push(period);
                }
                reserved -= seconds;
            }
            timeline.charge_pause(index, pause, cost, stretch.to.at);
            reserved -= cost;
        }
        let leftover_end = (timeline.cursor + leftover.seconds).min(stretch.to.at);
        match leftover.category {
            Category::Stall => timeline.charge_stall(StallRule::LateStepLine, leftover_end),
            category => timeline.charge(category, leftover_end),
        }
        timeline.charge_steps(Category::Productive, stretch.to.at, stretch.to.step);
        timeline.first_trailing_pause = pauses.end;
        timeline.last_step_at = Some(timeline.cursor);
    }
}

//! Lays out the time after an attempt's last step, which depends on how the attempt ends (rules 7
//! and 9).

use super::attempt_timeline::{AllowedSilence, AttemptTimeline, TimelineInputs};
use super::evidence::{CostRule, StallRule};
use super::flush_wait::flush_wait_secs;
use super::open_ends::max_plausible_cost;
use super::step_baseline::StepBaseline;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::hang;
use crate::ledger::checkpoints::delay_period::SIMILAR_DELAY_FACTOR;
use crate::ledger::checkpoints::pause::Pause;
use crate::model::snapshot::Category;
use crate::util::time::Time;

/// Output that was buffered before may be buffered now, and somewhat longer. A running attempt may
/// be silent for this many times the longest such delay.
const BUFFER_LAG_FACTOR: f64 = 1.5;
/// If no other checkpoint shows what one costs, a finished job's last may go on for this long after
/// its own lines. A longer tail is more likely something else, such as a benchmark.
const MAX_FINAL_CHECKPOINT_TAIL_SECS: f64 = 120.0;

/// How an attempt ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptEnd {
    Finished {
        /// `None` if the attempt printed no end-of-training line.
        end_line_at: Option<Time>,
    },
    Died {
        /// The time of the first failure line, if there is one and it has a time of its own.
        failure_at: Option<Time>,
        /// The time of the end-of-training line, if the attempt died only after training.
        end_line_at: Option<Time>,
        /// When the attempt began to hang, if a time-out says so.
        hung_from: Option<Time>,
    },
    Running {
        /// The time of the last step line with no number, which may be past the end of the track.
        stepping_until: Option<Time>,
    },
}

impl AttemptEnd {
    pub fn finished(attempt: &Attempt<'_>) -> Self {
        Self::Finished { end_line_at: attempt.ended_by() }
    }

    pub fn died(attempt: &Attempt<'_>) -> Self {
        let failure_at = attempt.cause.as_ref().map(|cause| cause.at);
        let end_line_at = attempt.end_line_at().filter(|at| Some(*at) <= failure_at);
        // A traceback with no timestamp has the time of the line before it, however late it came.
        let is_undated = attempt.events.iter().any(|line| {
            line.event.failure().is_some() && !line.event.timed && Some(line.event.at) == failure_at
        });
        let hung_from = hang::began_at(attempt).filter(|_| end_line_at.is_none());
        Self::Died { failure_at: failure_at.filter(|_| !is_undated), end_line_at, hung_from }
    }
}

/// Lays out the attempt from the timeline's cursor up to `end`. The attempt's steps may
/// arrive here up to `arrival_delay_secs` late.
pub fn lay_out(
    inputs: &TimelineInputs<'_>,
    timeline: &mut AttemptTimeline,
    ending: AttemptEnd,
    end: Time,
    arrival_delay_secs: f64,
) {
    // Neither a step nor a pause lasts into a hang.
    let active_until = match ending {
        AttemptEnd::Died { hung_from: Some(at), .. } => at.max(timeline.cursor).min(end),
        _ => end,
    };
    let trailing_pauses = inputs.pauses.iter().enumerate().skip(timeline.first_trailing_pause);
    if inputs.track.is_none() && timeline.segments.is_empty() {
        // The attempt never got to a step, so all of it up to any hang is start-up.
        for (index, pause) in trailing_pauses {
            inputs.lay_out_opening_pause(timeline, index, pause, active_until);
        }
        timeline.charge(inputs.opening_category(), active_until);
        timeline.charge_stall(StallRule::SilenceBeforeFailure, end);
        return;
    }

    let tail = Tail::new(inputs, timeline, ending, active_until);
    for (index, pause) in trailing_pauses {
        tail.lay_out_pause(timeline, index, pause);
    }
    match ending {
        AttemptEnd::Finished { end_line_at } => tail.lay_out_shutdown(timeline, end_line_at),
        AttemptEnd::Died { end_line_at: Some(at), .. } => tail.lay_out_shutdown(timeline, Some(at)),
        AttemptEnd::Died { .. } => tail.lay_out_death(timeline, end),
        AttemptEnd::Running { stepping_until } => {
            tail.lay_out_running(timeline, stepping_until, arrival_delay_secs);
        }
    }
}

/// What the time after the last step is judged by.
struct Tail<'a> {
    inputs: &'a TimelineInputs<'a>,
    ending: AttemptEnd,
    /// The attempt's end, or the start of the hang that ended it.
    end: Time,
    step_time: f64,
    /// The steps from one step line to the next.
    stride: f64,
    /// The usual time between two step lines, or between two flushes of buffered ones. Infinite if
    /// the pace is unknown or uneven.
    interval_secs: f64,
    stall_threshold: f64,
    /// The routine delay that may come before the next step line.
    routine_secs: f64,
}

impl<'a> Tail<'a> {
    fn new(
        inputs: &'a TimelineInputs<'a>,
        timeline: &AttemptTimeline,
        ending: AttemptEnd,
        end: Time,
    ) -> Self {
        let baseline = timeline.baseline.unwrap_or(StepBaseline::assumed(0.0));
        let stride = match inputs.track {
            Some(track) => track.stride,
            // With no step lines, only checkpoints show progress, so their distance is the stride.
            None => {
                let steps =
                    timeline.segments.iter().map(|segment| segment.steps.1 - segment.steps.0);
                steps.fold(1.0, f64::max)
            }
        };
        let has_pace = timeline.baseline.is_some() && !inputs.has_uneven_steps;
        let line_secs = if has_pace { stride * baseline.step_time } else { f64::INFINITY };
        let flush_secs = (inputs.track.filter(|_| !inputs.has_uneven_steps))
            .and_then(|track| flush_wait_secs(track, inputs.start, timeline.baseline));
        Self {
            inputs,
            ending,
            end,
            step_time: baseline.step_time,
            stride,
            interval_secs: flush_secs.unwrap_or(line_secs),
            stall_threshold: baseline.stall_threshold(stride, inputs.resolution()),
            routine_secs: inputs.recurring.expected_secs(timeline.step, stride),
        }
    }

    /// Lays out the time up to a pause that no step followed, and then the pause.
    fn lay_out_pause(&self, timeline: &mut AttemptTimeline, index: usize, pause: &Pause) {
        let end_line_at = match self.ending {
            AttemptEnd::Finished { end_line_at } | AttemptEnd::Died { end_line_at, .. } => {
                end_line_at
            }
            AttemptEnd::Running { .. } => None,
        };
        let began = pause.began().unwrap_or(timeline.cursor).min(self.end);
        let is_overdue = began - timeline.cursor > self.interval_secs + self.stall_threshold;
        if is_overdue || end_line_at.is_some_and(|at| at < began) {
            let steps_until = end_line_at.unwrap_or(began).min(began);
            self.credit_unprinted_steps(timeline, steps_until, self.interval_secs);
            if matches!(self.ending, AttemptEnd::Finished { .. }) || end_line_at.is_some() {
                timeline.charge(Category::Shutdown, began);
            } else if began - timeline.cursor > SIMILAR_DELAY_FACTOR * self.routine_secs {
                timeline.charge_stall(StallRule::LatePause, began);
            }
        }
        timeline.charge(Category::Productive, began);

        let mut cost = self.inputs.cost_from_lines(pause, timeline.cursor);
        if pause.has_open_end() {
            let (estimate, rule) = self.estimate_cost(index, pause, timeline.cursor, cost);
            cost = cost.max(estimate);
            if !pause.is_inferred() {
                timeline.cost_rules[index] = rule;
            }
        }
        timeline.charge_pause(index, pause, cost, self.end);
    }

    /// Estimates the cost of a pause that starts at `from`, and whose lines show only `known`
    /// seconds of it. It may fill the time up to the next thing that the log shows.
    fn estimate_cost(
        &self,
        index: usize,
        pause: &Pause,
        from: Time,
        known: f64,
    ) -> (f64, CostRule) {
        let next_pause_at = self
            .inputs
            .pauses
            .get(index + 1)
            .map(|next| next.began().unwrap_or(next.first_line_at));
        let stopped_at = match self.ending {
            AttemptEnd::Finished { end_line_at: at } | AttemptEnd::Died { failure_at: at, .. } => {
                at
            }
            AttemptEnd::Running { .. } => None,
        };
        let limits = [next_pause_at, stopped_at.filter(|at| *at >= pause.first_line_at)];
        let next_line_at = limits.into_iter().flatten().reduce(f64::min);
        let available = next_line_at.map_or(self.end, |at| at.min(self.end)) - from;
        let has_finished = matches!(self.ending, AttemptEnd::Finished { .. });
        // Earlier checkpoints that have no typical cost were too quick to show one.
        let is_first_checkpoint = self.inputs.checkpoint_positions.last_before(index).is_none();
        let has_unrelated_tail = has_finished
            && (next_line_at.is_none() || !is_first_checkpoint)
            && pause.is_checkpoint()
            && !pause.requires_done_line()
            && available > known + MAX_FINAL_CHECKPOINT_TAIL_SECS;

        // Otherwise steps that no line has shown yet may have followed the pause.
        let fills_time = pause.requires_done_line() || has_finished;
        let steps_followed = matches!(
            self.ending,
            AttemptEnd::Running { stepping_until: Some(at) } if at > pause.first_line_at + self.stall_threshold
        );
        let until_next_line = (available, CostRule::UntilNextLine);
        match self.inputs.typical_costs.get(pause.kind) {
            Some(typical) if available <= typical => until_next_line,
            Some(typical)
                if fills_time && available <= max_plausible_cost(typical, self.stall_threshold) =>
            {
                until_next_line
            }
            Some(typical) => (typical, CostRule::UsualCost),
            None if steps_followed || has_unrelated_tail => (known, CostRule::UsualCost),
            None => until_next_line,
        }
    }

    /// Credits the steps that remained after the last step line, and charges the rest as shutdown.
    fn lay_out_shutdown(&self, timeline: &mut AttemptTimeline, end_line_at: Option<Time>) {
        let unprinted_steps = match self.inputs.track {
            Some(track) if track.numbered => {
                let steps_left =
                    track.total_steps.map_or(0.0, |total| total as f64 - timeline.step);
                // If a whole interval was left, the job stopped early and did not do those steps.
                if steps_left < self.stride { steps_left.max(0.0) } else { 0.0 }
            }
            // Without numbers, up to one more interval may have run, unless a pause came first.
            Some(_) if timeline.first_trailing_pause == self.inputs.pauses.len() => self.stride,
            _ => 0.0,
        };
        let steps_until = end_line_at.unwrap_or(self.end).min(self.end);
        self.credit_unprinted_steps(timeline, steps_until, unprinted_steps * self.step_time);
        timeline.charge(Category::Shutdown, self.end);
    }

    /// Charges up to one reporting interval as lost work, and the rest as a stall (rule 7).
    fn lay_out_death(&self, timeline: &mut AttemptTimeline, died_at: Time) {
        let working_secs = self.interval_secs.max(self.excused_secs(timeline, self.end));
        let worked_until = timeline.cursor + working_secs + self.inputs.resolution();
        timeline.charge(Category::LostWork, self.end.min(worked_until));
        timeline.charge_stall(StallRule::SilenceBeforeFailure, died_at);
    }

    /// Counts the silence of a running attempt as productive until its next step line is overdue.
    /// From then on, all of the silence beyond one reporting interval is a stall (rule 9).
    fn lay_out_running(
        &self,
        timeline: &mut AttemptTimeline,
        stepping_until: Option<Time>,
        arrival_delay_secs: f64,
    ) {
        let excused_secs = self.excused_secs(timeline, self.end) + self.routine_secs;
        if let Some(at) = stepping_until {
            timeline.charge(Category::Productive, at.min(self.end));
        }
        let track = self.inputs.track;
        // A regular last stretch is the current pace, even while the baseline is still faster.
        let last_stretch = track.and_then(|track| track.stretches.last());
        let current_interval_secs = match last_stretch {
            Some(last) if last.is_regular() => last.interval_secs(),
            _ => 0.0,
        };
        let interval_secs = self.interval_secs.max(current_interval_secs);
        // The interval between flushes already holds the usual lag of their lines.
        let lag_secs = track.map_or(0.0, |track| {
            if track.is_buffered() { (track.lag - interval_secs).max(0.0) } else { track.lag }
        });
        let allowed_secs = excused_secs
            + interval_secs
            + interval_secs.max(self.stall_threshold)
            + BUFFER_LAG_FACTOR * lag_secs
            + arrival_delay_secs;

        let since = timeline.cursor;
        timeline.allowed_silence =
            Some(AllowedSilence { since, seconds: allowed_secs, routine_secs: self.routine_secs });
        let is_overdue = self.end - since > allowed_secs;
        let stall_from =
            if is_overdue { since + interval_secs.max(excused_secs) } else { self.end };
        timeline.charge(Category::Productive, stall_from);
        timeline.charge_stall(StallRule::OverdueStepLine, self.end);
    }

    /// Credits `seconds` to steps after the last step line, or the excused time if that is more,
    /// but nothing after `until`.
    fn credit_unprinted_steps(&self, timeline: &mut AttemptTimeline, until: Time, seconds: f64) {
        let seconds = seconds.max(self.excused_secs(timeline, until));
        timeline.charge(Category::Productive, until.min(timeline.cursor + seconds));
    }

    /// Returns the excused seconds from the cursor to `until`.
    fn excused_secs(&self, timeline: &AttemptTimeline, until: Time) -> f64 {
        self.inputs.excused_secs(timeline.cursor, until.max(timeline.cursor))
    }
}

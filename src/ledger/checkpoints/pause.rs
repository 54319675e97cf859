//! One checkpoint or evaluation, and what its lines say about its cost (rule 5).
//!
//! A framework prints any subset of a pause's lines. An asynchronous checkpoint in Megatron-LM has:
//!
//! ```text
//! saving checkpoint at iteration 100 to /ckpt                     start
//! scheduled an async checkpoint save at iteration 100 to /ckpt    return: training continues
//! successfully saved checkpoint from iteration 100 to /ckpt       done
//! ```

use crate::ledger::attempts::attempt::SourcedEvent;
use crate::ledger::attempts::track::Track;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::model::digest::{EventKind, LifecycleEvent};
use crate::model::event::Confirmed;
use crate::model::snapshot::Category;
use crate::util::time::Time;

/// A checkpoint ran in the background if it delayed the steps by less than this share of its own
/// duration, less a margin in seconds. Both allow for the error of the usual step time.
const MIN_BLOCKING_SHARE: f64 = 0.8;
const BLOCKING_MARGIN_SECS: f64 = 1.0;
/// A step line shows that steps ran during a checkpoint only if it came at least this long before
/// the done line. One that is printed together with the done line may have waited for it.
const MIN_STEP_BEFORE_DONE_SECS: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseKind {
    Checkpoint,
    Evaluation,
}

impl PauseKind {
    /// Both kinds, with checkpoints first.
    pub const ALL: [Self; 2] = [Self::Checkpoint, Self::Evaluation];

    /// Returns the kind of pause that an event is a line of, if any.
    pub fn for_event(kind: &EventKind) -> Option<Self> {
        match kind {
            EventKind::SaveStart
            | EventKind::SaveProgress
            | EventKind::SaveReturned
            | EventKind::SaveDone => Some(Self::Checkpoint),
            EventKind::EvalStart | EventKind::EvalDone => Some(Self::Evaluation),
            _ => None,
        }
    }
}

/// How much of a pause's beginning the log has shown. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Announcement {
    /// Neither a start line nor a progress line.
    Unannounced,
    /// A start line.
    Started,
    /// A progress line, such as one for each shard that is written.
    InProgress,
}

/// Whether a checkpoint must print a done line to count as complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DoneLine {
    /// None of its lines promises one.
    NotRequired,
    Required,
    /// One of its start lines is never followed by a done line. That overrides its other ones.
    Waived,
    /// A return line promised a done line after a waiver. Another start line waives it again.
    RequiredAfterWaiver,
}

/// Where the cost of a pause comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CostBasis {
    /// The log does not show when training continued. `known_cost` is only a lower bound, and the
    /// rest comes from the delay to the next step line.
    Delay,
    /// The log shows when training continued, so `known_cost` is the whole cost.
    Measured,
    /// The log shows neither when this pause ended nor when the next one began, but it does show
    /// that the next one ended at this time.
    SharedUntil(Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WriteMode {
    /// Nothing shows that steps ran before the pause was done.
    Blocking,
    /// Steps ran while the checkpoint was being written.
    Background,
}

/// A checkpoint or an evaluation: something that training waits for.
///
/// `collect` creates a pause at its first line, passes each of its lines to `record_line` in order,
/// and then calls `finish`. Two later stages amend it with what the rest of the job shows:
/// `learn_from_other_checkpoints` may move it to the background or give it a duration, and
/// `rollback` marks it complete if a restore loads it.
///
/// A pause holds what its lines say. What it was charged in the end is in `AttemptTimeline`.
#[derive(Clone, Debug)]
pub struct Pause {
    pub kind: PauseKind,
    /// Where on the track the pause lies, or `None` if it came before the first step line. It is
    /// just below a whole step if that step's line was printed only after the pause.
    pub step: Option<f64>,
    /// The step that the pause followed, if that step's line was printed only after the pause.
    pub(super) late_step: Option<f64>,
    /// The step of the last step line before the pause.
    pub(super) previous_line_step: Option<f64>,
    /// The step as the log numbers it, if the pause's lines or the step lines have numbers.
    pub step_number: Option<u64>,
    /// One of the pause's own lines gave `step_number`.
    pub names_step: bool,
    /// The time of the pause's first line. An unlogged checkpoint has none, and holds `f64::MAX`,
    /// or the time of the end-of-training line if it came after the last step.
    pub first_line_at: Time,
    /// The time of the step line before its first done line, if the log shows it.
    pub step_line_at: Option<Time>,
    /// The time of its start line, if that has a timestamp.
    pub start: Option<Time>,
    /// The latest time at which training is known to have been blocked.
    pub blocked_until: Option<Time>,
    /// The seconds that one of its lines printed, or an estimate from the job's other checkpoints.
    pub duration: Option<f64>,
    /// The time of its done line.
    pub done_at: Option<Time>,
    pub path: Option<String>,
    /// The pause is a checkpoint that can be restored. Never true for an evaluation.
    pub is_complete: bool,
    /// The pause writes more of a checkpoint that was begun before an evaluation or the end of
    /// training, such as its copy as the best model. It takes time, but is not another checkpoint.
    pub is_copy: bool,
    /// The positions of its first and last line among the attempt's events, if it has any.
    pub events: Option<(usize, usize)>,
    /// For an evaluation, the positions of its first and last result among the attempt's events.
    pub result_events: Option<(usize, usize)>,
    pub(super) announcement: Announcement,
    done_line: DoneLine,
    cost_basis: CostBasis,
    write_mode: WriteMode,
    /// A return line has said that training continues.
    has_returned: bool,
}

impl Pause {
    /// Returns a pause of which no line has been recorded.
    pub(super) fn new(kind: PauseKind, first_line_at: Time) -> Self {
        Self {
            kind,
            step: None,
            late_step: None,
            previous_line_step: None,
            step_number: None,
            names_step: false,
            first_line_at,
            step_line_at: None,
            start: None,
            blocked_until: None,
            duration: None,
            done_at: None,
            path: None,
            is_complete: false,
            is_copy: false,
            events: None,
            result_events: None,
            announcement: Announcement::Unannounced,
            done_line: DoneLine::NotRequired,
            cost_basis: CostBasis::Delay,
            write_mode: WriteMode::Blocking,
            has_returned: false,
        }
    }

    /// Returns a checkpoint that has no line, and is known only by the delay that it caused.
    pub fn unlogged_checkpoint(step: f64, track: &Track, ended_by: Time) -> Self {
        Self {
            step: Some(step),
            step_number: track.numbered.then_some(step as u64),
            is_complete: true,
            ..Self::new(PauseKind::Checkpoint, ended_by)
        }
    }

    pub fn is_checkpoint(&self) -> bool {
        self.kind == PauseKind::Checkpoint
    }

    /// Whether the log shows when training continued, so that `known_cost` is the whole cost.
    pub fn is_measured(&self) -> bool {
        self.cost_basis == CostBasis::Measured
    }

    /// Whether the pause's cost has to come from the delay to the next step line.
    pub fn has_open_end(&self) -> bool {
        self.cost_basis == CostBasis::Delay
    }

    /// Returns when the next pause ended, if no line divides the time until then between the two.
    pub fn shared_until(&self) -> Option<Time> {
        match self.cost_basis {
            CostBasis::SharedUntil(end) => Some(end),
            CostBasis::Delay | CostBasis::Measured => None,
        }
    }

    /// Whether a line of the checkpoint may still come, however much else happens first.
    pub(super) fn awaits_done_line(&self) -> bool {
        self.done_at.is_none() && (self.requires_done_line() || self.has_returned)
    }

    /// Limits a pause with an open end, given that `next` follows it with no step line between.
    pub(super) fn end_before(&mut self, next: &Self) {
        if !self.has_open_end() || self.is_background() || self.awaits_done_line() {
            return;
        }
        if self.is_checkpoint()
            && self.blocked_until.is_some()
            && self.blocked_until == self.done_at
        {
            // Its done line may not cover the whole write, but the rest cannot be told from `next`.
            self.cost_basis = CostBasis::Measured;
        } else if next.is_measured()
            && next.began().is_none()
            && let Some(end) = next.blocked_until
        {
            self.cost_basis = CostBasis::SharedUntil(end);
        }
    }

    /// Whether steps ran while the checkpoint was being written.
    pub fn is_background(&self) -> bool {
        self.write_mode == WriteMode::Background
    }

    /// Whether the pause is a checkpoint with no start, progress or done line. It is known only by
    /// the delay that it caused, or by a timer that another rank printed.
    pub fn is_inferred(&self) -> bool {
        self.is_checkpoint() && self.done_at.is_none() && !self.is_announced()
    }

    /// Whether the pause is a checkpoint that is complete only once it prints a done line.
    pub fn requires_done_line(&self) -> bool {
        matches!(self.done_line, DoneLine::Required | DoneLine::RequiredAfterWaiver)
    }

    /// Whether a line said that training continues, but none said that the checkpoint is written.
    pub fn returned_without_done_line(&self) -> bool {
        self.has_returned && self.done_at.is_none()
    }

    fn is_announced(&self) -> bool {
        self.announcement != Announcement::Unannounced
    }

    /// Returns the last step before the pause, whose work a checkpoint holds.
    pub fn saved_step(&self) -> Option<f64> {
        self.late_step.or(self.step)
    }

    /// Whether no unprinted steps can lie between `step` and the pause.
    pub fn follows_known_step(&self, track: &Track) -> bool {
        let ends_epoch = (self.step.zip(track.epoch_length))
            .is_some_and(|(step, length)| step % length as f64 == 0.0);
        track.numbered
            && (self.names_step || self.late_step.is_some() || track.stride == 1.0 || ends_epoch)
    }

    pub fn category(&self) -> Category {
        match self.kind {
            PauseKind::Checkpoint => Category::Checkpoint,
            PauseKind::Evaluation => Category::Evaluation,
        }
    }

    /// Returns the seconds for which the pause's lines show that it blocked training. With no start
    /// line, it is taken to have begun at `assumed_start`.
    pub fn known_cost(&self, assumed_start: Time) -> f64 {
        let between_lines =
            self.blocked_until.map(|until| until - self.start.unwrap_or(assumed_start));
        match self.duration {
            // An evaluation of several data sets prints a duration for each, so one may be too low.
            Some(duration) if self.kind == PauseKind::Evaluation && self.start.is_some() => {
                duration.max(between_lines.unwrap_or(0.0))
            }
            duration => duration.or(between_lines).unwrap_or(0.0).max(0.0),
        }
    }

    /// Returns when the pause began, if its own lines show that.
    pub fn began(&self) -> Option<Time> {
        self.start.or_else(|| Some(self.blocked_until? - self.duration?))
    }

    /// Whether the pause is a checkpoint that ran in the background without a return line. `delay`
    /// is the seconds by which it turned out to delay the steps.
    pub fn ran_in_background_silently(&self, delay: f64) -> bool {
        self.has_only_start_and_done()
            && (self.is_background()
                || delay
                    < MIN_BLOCKING_SHARE * self.known_cost(self.first_line_at)
                        - BLOCKING_MARGIN_SECS)
    }

    /// Stops taking the time from the start line to the done line as the cost, if the checkpoint
    /// has only those two. Its cost is then the delay to the steps.
    pub fn move_to_background(&mut self) {
        if self.has_only_start_and_done() {
            self.write_mode = WriteMode::Background;
            self.leave_to_delay();
        }
    }

    /// Whether the pause printed only its end, so that its cost rests on when the steps ended.
    pub fn is_timed_by_end_alone(&self) -> bool {
        self.is_measured() && self.began().is_none() && self.duration.is_none()
    }

    /// Stops taking the time before the pause's end as its cost, which is then the delay to the
    /// steps.
    pub fn leave_to_delay(&mut self) {
        self.cost_basis = CostBasis::Delay;
        self.blocked_until = None;
    }

    fn has_only_start_and_done(&self) -> bool {
        self.requires_done_line()
            && self.start.is_some()
            && self.done_at.is_some()
            && !self.has_returned
            && self.duration.is_none()
    }

    /// Updates the pause with one of its lines.
    pub(super) fn record_line(&mut self, line: &SourcedEvent<'_>, track: Option<&Track>) {
        let event = line.event;
        if self.path.is_none() {
            self.path.clone_from(&event.path);
        }
        let step_line_at = event.secs_since_step_line.map(|secs| event.at - secs);
        self.step_line_at = self.step_line_at.or(step_line_at);
        if event.step.is_some() {
            self.step_number = event.step;
            self.names_step = true;
        }
        match event.kind {
            EventKind::SaveStart | EventKind::EvalStart => self.record_start(line),
            EventKind::SaveProgress => self.record_progress(event),
            EventKind::SaveReturned => self.record_return(line),
            _ => self.record_done(line, track),
        }
    }

    fn record_start(&mut self, line: &SourcedEvent<'_>) {
        let event = line.event;
        self.start = self.start.or(event.timed.then_some(event.at));
        self.announcement = self.announcement.max(Announcement::Started);
        self.done_line = match self.done_line {
            DoneLine::Waived | DoneLine::RequiredAfterWaiver => DoneLine::Waived,
            _ if event.confirmed == Confirmed::Never => DoneLine::Waived,
            _ if self.is_checkpoint() && line.requires_done_line() => DoneLine::Required,
            unchanged => unchanged,
        };
        // A start line that is repeated, as each redraw of a bar is, shows the pause going on.
        if event.until > event.at {
            self.extend_blocking(event);
        }
    }

    fn record_progress(&mut self, event: &LifecycleEvent) {
        self.announcement = Announcement::InProgress;
        self.extend_blocking(event);
    }

    fn extend_blocking(&mut self, event: &LifecycleEvent) {
        if event.timed && !self.has_returned && !self.is_measured() {
            self.blocked_until = Some(event.until);
        }
    }

    fn record_return(&mut self, line: &SourcedEvent<'_>) {
        let event = line.event;
        if line.requires_done_line() {
            self.done_line = match self.done_line {
                DoneLine::NotRequired | DoneLine::Required => DoneLine::Required,
                DoneLine::Waived | DoneLine::RequiredAfterWaiver => DoneLine::RequiredAfterWaiver,
            };
        }
        self.duration = event.duration.or(self.duration);
        if event.timed && !self.has_returned {
            self.blocked_until = Some(event.at);
        }
        self.has_returned = true;
        if event.timed || event.duration.is_some() {
            self.cost_basis = CostBasis::Measured;
        }
        // A line with a duration is a timer, which blocking checkpoints print too.
        if event.duration.is_none() && self.done_at.is_none() {
            self.write_mode = WriteMode::Background;
        }
    }

    fn record_done(&mut self, line: &SourcedEvent<'_>, track: Option<&Track>) {
        let event = line.event;
        self.done_at = Some(event.at);
        let step_before_done = track.and_then(|track| step_before_done_line(line, track));
        if self.is_checkpoint() && step_before_done > self.step {
            self.write_mode = WriteMode::Background;
        }
        if self.has_returned || self.is_background() {
            return;
        }

        self.duration = event.duration.or(self.duration);
        // An evaluation's first line may be a progress line, which comes after some batches.
        if !self.is_checkpoint()
            && event.timed
            && let Some(duration) = event.duration
        {
            self.start = self.start.map(|start| start.min(event.at - duration));
        }
        // An evaluation's result may be buffered long after its bar has ended, so the time of that
        // line counts only if the start or the duration is unknown.
        if event.timed && (self.is_checkpoint() || self.start.is_none() || self.duration.is_none())
        {
            self.blocked_until = Some(event.at);
        }
        // After a start line that promises no done line, this one may cover only part of the work.
        // If the start line has no time, though, a printed duration is the best measure there is.
        let ends_pause = !self.is_checkpoint()
            || self.requires_done_line()
            || !self.is_announced()
            || (self.start.is_none() && event.duration.is_some());
        let has_length = self.duration.is_some()
            || (event.timed && (self.start.is_some() || !self.is_announced()));
        self.cost_basis =
            if ends_pause && has_length { CostBasis::Measured } else { CostBasis::Delay };
    }

    /// Decides whether a checkpoint is complete, once all lines are recorded. `last_step` is the
    /// attempt's last, and `was_outlived` says that the attempt got past the checkpoint.
    pub(super) fn finish(&mut self, last_step: Option<f64>, was_outlived: bool) {
        if !self.is_checkpoint() {
            return;
        }
        if self.requires_done_line() && self.done_at.is_none() && last_step > self.step {
            self.write_mode = WriteMode::Background;
        }
        let is_written = self.done_at.is_some() || (!self.requires_done_line() && was_outlived);
        self.is_complete = is_written && !self.is_copy;
    }
}

/// Returns the last step that is known to have ended before a done line was printed.
fn step_before_done_line(line: &SourcedEvent<'_>, track: &Track) -> Option<f64> {
    let by_time = track.step_at(line.event.at - MIN_STEP_BEFORE_DONE_SECS - track.resolution)?;
    // The track only interpolates the times of most step lines. The order of the lines is exact,
    // unless step lines were buffered.
    let by_order = line.previous_step().filter(|_| track.numbered && track.lag == 0.0);
    Some(by_order.map_or(by_time, |step| by_time.min(step as f64)))
}

/// Sorts pauses into the order of training: by step, and then by time.
pub fn sort(pauses: &mut [Pause]) {
    let step = |pause: &Pause| pause.step.unwrap_or(f64::MIN);
    // The line that ends one pause and the line that starts the next may have the same time, so a
    // pause with a start line is sorted by its middle.
    let time = |pause: &Pause| {
        let to_middle = |start: Time| (pause.known_cost(start) / 2.0).max(TIE_BREAK_SECS);
        pause.first_line_at + pause.start.map_or(0.0, to_middle)
    };
    pauses.sort_by(|a, b| step(a).total_cmp(&step(b)).then_with(|| time(a).total_cmp(&time(b))));
}

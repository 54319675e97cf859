//! Groups the checkpoint and evaluation lines of an attempt into pauses (rule 5).
//!
//! For each line, it finds the step that the line followed, and then the earlier pause that the
//! line belongs to. If there is none, the line begins a new pause.

use super::completion;
use super::pause::{self, Announcement, Pause, PauseKind};
use crate::ledger::attempts::attempt::{Attempt, SourcedEvent};
use crate::ledger::attempts::track::{Stretch, Track};
use crate::model::digest::{EventKind, LifecycleEvent};
use crate::util::time::Time;

/// A line may belong to any of this many latest pauses of its kind. Asynchronous checkpoints
/// overlap, but only by a few, and the limit keeps the search from growing with the job.
const MAX_OVERLAPPING_PAUSES: usize = 16;
/// Two lines this close together were printed for the same pause, even if a step line came between.
const SAME_PAUSE_SECS: f64 = 1.0;
/// An evaluation's bar that was drawn this recently is still running.
const BAR_REDRAW_SECS: f64 = 0.1;
/// A pause that came before its step's line lies this many steps before that line on the track.
const BEFORE_STEP_LINE_STEPS: f64 = 0.001;
/// Steps that no line shows can have run in a period only if it is at least this share of their
/// usual time. It is low, because the usual time includes pauses.
const MIN_UNPRINTED_TIME_SHARE: f64 = 0.3;

/// Returns the attempt's pauses, in the order of training. `may_be_writing` says that the attempt
/// is being followed live, and has not ended.
pub fn pauses(attempt: &Attempt<'_>, track: Option<&Track>, may_be_writing: bool) -> Vec<Pause> {
    let mut collector = Collector {
        track,
        is_numbered: track.is_none_or(|track| track.numbered),
        end_line_at: attempt.end_line_at(),
        pauses: Vec::new(),
        oldest_open_evaluation: 0,
    };
    for (position, line) in attempt.events.iter().enumerate() {
        if let Some(kind) = PauseKind::for_event(&line.event.kind) {
            collector.add_line(kind, line, position);
        }
    }
    let mut pauses = collector.pauses;
    completion::confirm(&mut pauses, attempt, track, may_be_writing);
    move_up_to_named_steps(&mut pauses, track);
    pause::sort(&mut pauses);
    for index in 1..pauses.len() {
        if let [pause, next] = &mut pauses[index - 1..=index]
            && pause.step.is_some()
            && pause.step == next.step
            && pause.kind != next.kind
        {
            pause.end_before(next);
        }
    }
    pauses
}

/// Moves each evaluation that names no step to the step of the checkpoint that directly follows it,
/// if that is ahead of the step line before both. The pauses are in the order of their first lines.
fn move_up_to_named_steps(pauses: &mut [Pause], track: Option<&Track>) {
    let Some(track) = track else { return };
    let step_secs = Stretch::single(track.first, track.last()).step_secs();
    for index in (1..pauses.len()).rev() {
        if let [pause, next] = &mut pauses[index - 1..=index]
            && !pause.is_checkpoint()
            && !pause.names_step
            && pause.previous_line_step == next.previous_line_step
            && let Some((step, next_step)) = pause.step.zip(next.step)
            && next_step > step
        {
            // If there was time for the steps between the two, they are where their lines put them.
            let ended_at = pause.done_at.or(pause.blocked_until).unwrap_or(pause.first_line_at);
            let min_secs = MIN_UNPRINTED_TIME_SHARE * (next_step - step) * step_secs;
            if next.first_line_at - ended_at < min_secs {
                pause.step = next.step;
                pause.late_step = next.late_step;
                pause.step_number = next.step_number;
            }
        }
    }
}

struct Collector<'a> {
    track: Option<&'a Track>,
    /// A step number in a line is a position on the track.
    is_numbered: bool,
    end_line_at: Option<Time>,
    /// In the order of their first lines.
    pauses: Vec<Pause>,
    /// Where the search for an evaluation that awaits its result starts.
    oldest_open_evaluation: usize,
}

/// Where a line lies among the steps.
#[derive(Clone, Copy)]
struct Placement {
    /// The last step done before the line, or `None` before the first step line.
    step: Option<f64>,
    /// The line's position on the track, if that step's line was printed only after this one.
    before_step_line: Option<f64>,
    /// The step of the last step line before the line.
    last_printed: Option<f64>,
}

impl Collector<'_> {
    /// `position` is that of the line among the attempt's events.
    fn add_line(&mut self, kind: PauseKind, line: &SourcedEvent<'_>, position: usize) {
        let event = line.event;
        let placement = self.after_latest_pause(event, self.place(line));
        let existing = if event.kind == EventKind::EvalDone {
            self.evaluation_for_result(event, placement)
        } else {
            self.recent_pause_for(kind, event, placement)
        };
        let index = match existing {
            Some(index) if self.follows_evaluation(index, event) => self.begin_copy(index, event),
            Some(index) => index,
            None => self.begin_pause(kind, event, placement),
        };

        let pause = &mut self.pauses[index];
        // A step that the line names is better than one that was worked out for an earlier line.
        if self.is_numbered && event.step.is_some() {
            if pause.late_step.is_some() {
                pause.late_step = placement.step;
            } else if placement.before_step_line.is_some() && !pause.names_step {
                (pause.step, pause.late_step) = (placement.before_step_line, placement.step);
            } else {
                pause.step = placement.step;
            }
        }
        if event.kind == EventKind::EvalDone {
            let first = pause.result_events.map_or(position, |(first, _)| first);
            pause.result_events = Some((first, position));
        }
        pause.events = Some((pause.events.map_or(position, |(first, _)| first), position));
        pause.record_line(line, self.track);
    }

    /// Adds a pause whose first line is `event`, and returns its index.
    fn begin_pause(
        &mut self,
        kind: PauseKind,
        event: &LifecycleEvent,
        placement: Placement,
    ) -> usize {
        let mut pause = Pause::new(kind, event.at);
        pause.step = placement.before_step_line.or(placement.step);
        pause.previous_line_step = placement.last_printed;
        if placement.before_step_line.is_some() {
            pause.late_step = placement.step;
        }
        if self.is_numbered {
            pause.step_number = placement.step.map(|step| step as u64);
        }
        self.pauses.push(pause);
        self.pauses.len() - 1
    }

    /// Whether an evaluation has come between the checkpoint with this index and another start or
    /// done line of it.
    fn follows_evaluation(&self, index: usize, event: &LifecycleEvent) -> bool {
        let checkpoint = &self.pauses[index];
        let is_its_evaluation =
            |pause: &Pause| pause.kind == PauseKind::Evaluation && pause.step == checkpoint.step;
        // A step line may report how long the step's evaluation and its checkpoint took, in any order.
        let is_its_timer =
            event.duration.is_some() && event.step.is_some() && checkpoint.done_at.is_none();
        matches!(event.kind, EventKind::SaveStart | EventKind::SaveDone)
            && !is_its_timer
            && !checkpoint.awaits_done_line()
            && self.pauses[index..].last().is_some_and(is_its_evaluation)
    }

    /// Adds a pause for more of the checkpoint with this index, and returns its index.
    fn begin_copy(&mut self, index: usize, event: &LifecycleEvent) -> usize {
        let original = &self.pauses[index];
        let mut copy = Pause::new(PauseKind::Checkpoint, event.at);
        copy.step = original.step;
        copy.late_step = original.late_step;
        copy.previous_line_step = original.previous_line_step;
        copy.step_number = original.step_number;
        copy.is_copy = true;
        self.pauses.push(copy);
        self.pauses.len() - 1
    }

    /// Moves a line that names no step up to the latest pause, if that is ahead of the step line
    /// before both. An evaluation after `Saving checkpoint to model_0000999.pth` is of step 999,
    /// although the last step line was of step 979.
    fn after_latest_pause(&self, event: &LifecycleEvent, placement: Placement) -> Placement {
        match self.pauses.last() {
            Some(latest)
                if event.step.is_none()
                    && placement.last_printed.is_some()
                    && latest.previous_line_step == placement.last_printed
                    && latest.saved_step() > placement.step =>
            {
                let before_step_line = latest.late_step.and(latest.step);
                Placement { step: latest.saved_step(), before_step_line, ..placement }
            }
            _ => placement,
        }
    }

    /// Places a line by the step that it names, or else by the step line before it on its stream,
    /// or else by its time.
    fn place(&self, line: &SourcedEvent<'_>) -> Placement {
        let event = line.event;
        let on_track =
            |step: Option<u64>| if self.is_numbered { step.map(|step| step as f64) } else { None };
        let Some(track) = self.track else {
            return Placement {
                step: on_track(event.step),
                before_step_line: None,
                last_printed: None,
            };
        };
        let ends_pause = is_done_line(event) && !line.precedes_step_line();
        let by_time = if ends_pause && track.bar_appeared.is_some() {
            track.step_before_pause(event.at)
        } else {
            track.step_at(event.at)
        };
        let last_printed = by_time.map(|step| on_track(line.previous_step()).unwrap_or(step));
        let before_step_line = position_before_step_line(line, track, last_printed);
        if let Some(end) = last_printed.and_then(|step| unprinted_epoch_end(event, track, step)) {
            // If the count starts from 0, the next step line has the number of the epoch's end.
            let before_step_line = Some(end - BEFORE_STEP_LINE_STEPS);
            return Placement { step: Some(end), before_step_line, last_printed };
        }
        Placement {
            step: on_track(event.step).or(before_step_line.map(f64::ceil)).or(last_printed),
            before_step_line,
            last_printed,
        }
    }

    /// Returns the evaluation that a result line belongs to. Results may be buffered, so that is
    /// the oldest one with no result. If all have one, the line may add to the latest.
    fn evaluation_for_result(
        &mut self,
        result: &LifecycleEvent,
        placement: Placement,
    ) -> Option<usize> {
        let awaits_result = |pause: &Pause| {
            pause.kind == PauseKind::Evaluation
                && pause.done_at.is_none()
                && (result.step.is_none() || pause.step <= placement.step)
        };
        let open = (self.oldest_open_evaluation..self.pauses.len())
            .find(|index| awaits_result(&self.pauses[*index]));
        self.oldest_open_evaluation = open.unwrap_or(self.pauses.len());
        if open.is_some() {
            return open;
        }

        let index = self.pauses.iter().rposition(|pause| pause.kind == PauseKind::Evaluation)?;
        let latest = &self.pauses[index];
        if placement.before_step_line.is_some() && latest.late_step != placement.step {
            return None;
        }
        let is_same_step = result.step.is_some() && result.step == latest.step_number;
        let just_ended = latest.done_at > Some(result.at - SAME_PAUSE_SECS);
        let adds_to_latest = (is_same_step && latest.start.is_some())
            || (just_ended && (is_same_step || result.duration == latest.duration));
        adds_to_latest.then_some(index)
    }

    /// Returns the latest pause that the line belongs to.
    fn recent_pause_for(
        &self,
        kind: PauseKind,
        event: &LifecycleEvent,
        placement: Placement,
    ) -> Option<usize> {
        // The final checkpoint after the end of training is a new one, even at the same step. Only
        // a line that finishes an earlier checkpoint belongs to one from before the end.
        let end = self.end_line_at.unwrap_or(f64::MAX);
        let may_cross_end = event.kind == EventKind::SaveDone
            || (event.kind == EventKind::SaveProgress && event.at == end);
        let is_on_same_side = |pause: &Pause| (pause.first_line_at < end) == (event.at < end);

        let newest_first = self.pauses.iter().enumerate().rev();
        newest_first
            .filter(|(_, pause)| pause.kind == kind)
            .take(MAX_OVERLAPPING_PAUSES)
            .find(|(_, pause)| {
                (may_cross_end || is_on_same_side(pause)) && belongs_to(event, placement, pause)
            })
            .map(|(index, _)| index)
    }
}

fn is_done_line(event: &LifecycleEvent) -> bool {
    matches!(event.kind, EventKind::SaveDone | EventKind::EvalDone)
}

/// Returns the last step of the epoch, if a line came after the epoch's last step line and after
/// the steps that no line shows. The checkpoint below is of step 7330:
///
/// ```text
/// Epoch [1][7300/7330] loss: 0.91
/// Saving checkpoint at 1 epochs
/// ```
fn unprinted_epoch_end(event: &LifecycleEvent, track: &Track, last_printed: f64) -> Option<f64> {
    let length = track.epoch_length? as f64;
    if !track.numbered || track.bar_appeared.is_some() || track.stride >= length {
        return None;
    }
    let counts_from_zero = track.first_step % length == 0.0;
    let end = ((last_printed / length).floor() + 1.0) * length - f64::from(counts_from_zero);
    let steps_left = end - last_printed;
    if steps_left <= 0.0 || steps_left >= track.stride {
        return None;
    }
    let is_at_end = match event.step {
        Some(named) => (named as f64 - end).abs() <= 1.0,
        None if event.timed && track.timed => {
            let whole = Stretch::single(track.first, track.last());
            let min_secs = MIN_UNPRINTED_TIME_SHARE * steps_left * whole.step_secs();
            track.step_at(event.at - min_secs) >= Some(last_printed)
        }
        // With no time to go by, the length must be known to be an epoch's, and not the job's.
        None => track.last().step > length,
    };
    is_at_end.then_some(end)
}

/// Returns a line's position on the track if the line of its step was printed only after it, as in
/// a loop that checkpoints first and logs afterwards:
///
/// ```text
/// step 90 loss 2.1
/// saved checkpoint to out/step-100
/// step 100 loss 2.0
/// ```
///
/// `last_printed` is the last step that seems to have been printed before the line.
fn position_before_step_line(
    line: &SourcedEvent<'_>,
    track: &Track,
    last_printed: Option<f64>,
) -> Option<f64> {
    let event = line.event;
    // A line that was placed by its time seems to follow a step line of the same instant.
    let is_one_line_ahead =
        line.precedes_step_line() && (!track.numbered || line.previous_step().is_none());
    let last_printed = last_printed
        .map(|step| if is_one_line_ahead { step - track.stride } else { step })
        .filter(|step| *step >= track.first.step);
    let next_printed = last_printed.map_or(track.first.step, |step| step + track.stride);

    let precedes_its_step = match event.step.map(|step| step as f64) {
        Some(_) if !track.numbered => false,
        Some(named) => {
            last_printed.map_or(named >= next_printed, |printed| named > printed)
                && line.source_events.precedence.step_profile()?.late_reports
        }
        // A pause that prints only its end runs from the step line before it. If that were the
        // step line of the same instant, the pause would have taken no time.
        None => line.precedes_step_line() && is_done_line(event) && event.duration.is_none(),
    };
    let step = event.step.map_or(next_printed, |named| next_printed.min(named as f64));
    (precedes_its_step && step <= track.last().step).then_some(step - BEFORE_STEP_LINE_STEPS)
}

/// Whether a line is part of an earlier pause of its kind.
fn belongs_to(event: &LifecycleEvent, placement: Placement, pause: &Pause) -> bool {
    let step = placement.step;
    // Only one of a checkpoint's lines may name its step, which can be past the last step line.
    let is_same_place = pause.saved_step() == step
        || (placement.last_printed.is_some() && pause.previous_line_step == placement.last_printed);
    match (&event.kind, event.step) {
        // An evaluation's bar is drawn once more after its result is printed.
        (EventKind::EvalStart, _) if pause.done_at.is_some() => {
            is_same_place && pause.done_at > Some(event.at - SAME_PAUSE_SECS)
        }
        // Redrawing the training bar may reveal one more step in the middle of an evaluation.
        (EventKind::EvalStart, _) => {
            is_same_place || pause.blocked_until > Some(event.at - BAR_REDRAW_SECS)
        }
        (_, Some(_)) if pause.names_step => pause.step_number == event.step,
        (EventKind::SaveDone, None) => pause.done_at.is_none() || is_same_place,
        // Buffered step lines may come out between a checkpoint's first two lines.
        (EventKind::SaveProgress, None)
            if pause.announcement == Announcement::Started
                && event.at - pause.first_line_at < SAME_PAUSE_SECS =>
        {
            true
        }
        // With sparse step lines, the step that the start line named is ahead of the last one.
        (EventKind::SaveProgress | EventKind::SaveReturned, None) => pause.saved_step() >= step,
        _ => is_same_place,
    }
}

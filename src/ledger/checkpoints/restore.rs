//! Decides which step an attempt continued from (rule 4).
//!
//! The best evidence is a restore line. Next comes the step that a checkpoint or an evaluation
//! names before the first step line, and last the first step line itself.

use super::index::{CheckpointIndex, IndexedCheckpoint};
use super::pause::Pause;
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::track::Track;
use crate::model::digest::EventKind;
use crate::util::time::Time;

/// A new progress bar may leave the steps of this many seconds undrawn. It is twice the shortest
/// time between two redraws in tqdm's default settings.
const MAX_UNDRAWN_SECS: f64 = 0.2;
/// A job's first steps may have been this much faster than its later ones, as a share of their time.
const MIN_FIRST_STEPS_TIME_SHARE: f64 = 0.7;
/// A bar's only frame shows no pace to compare with. Steps that seem to have taken at least this
/// long are believed to have run.
const MIN_LONE_FRAME_STEP_SECS: f64 = 0.1;

/// The state that an attempt continued from, or that the next attempt would continue from.
#[derive(Clone, Debug, Default)]
pub struct Restored {
    /// The step on the track. 0 means from scratch.
    pub step: f64,
    /// The step as the log numbers it. It differs from `step` if the step lines have no numbers.
    pub step_number: Option<u64>,
    /// The time of the restore line.
    pub at: Option<Time>,
    pub path: Option<String>,
    pub basis: RestoreBasis,
    /// The attempt counts its steps from the beginning again, although it keeps the work up to
    /// `step`.
    pub counts_anew: bool,
}

/// How the ledger knows a restored step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RestoreBasis {
    /// The attempt printed a restore line.
    Logged,
    /// The attempt's first step line, checkpoint or evaluation implies the step.
    Inferred,
    /// Nothing shows the step, so the last complete checkpoint is assumed.
    #[default]
    Assumed,
}

impl Restored {
    pub fn from_checkpoint(checkpoint: &Pause, basis: RestoreBasis) -> Self {
        let step = checkpoint.saved_step().unwrap_or(0.0);
        Self { step, step_number: checkpoint.step_number, basis, ..Self::default() }
    }

    pub fn from_scratch(basis: RestoreBasis) -> Self {
        Self { step_number: Some(0), basis, ..Self::default() }
    }

    pub fn is_from_checkpoint(&self) -> bool {
        self.step > 0.0 || self.step_number > Some(0)
    }

    fn inferred_from(checkpoint: IndexedCheckpoint) -> Self {
        let IndexedCheckpoint { step, step_number, .. } = checkpoint;
        Self { step, step_number, basis: RestoreBasis::Inferred, ..Self::default() }
    }
}

/// What the rest of the job contributes to the decision for one attempt.
pub struct RestoreContext<'a> {
    /// The checkpoints of the earlier attempts.
    pub checkpoints: &'a CheckpointIndex,
    /// Where training continues if nothing says otherwise.
    pub assumed: &'a Restored,
    /// The last step that an earlier attempt printed, or the assumed step if that is higher.
    pub reached: f64,
    /// The job's tracks are in step numbers, and do not merely count step lines.
    pub has_step_numbers: bool,
    /// The epochs from one step line to the next, where step lines have no numbers.
    pub epochs_per_line: Option<f64>,
}

/// Returns what an attempt continued from, if its step lines have numbers or it has printed none.
/// The result is `None` until its log shows that.
pub fn for_numbered_steps(
    attempt: &Attempt<'_>,
    track: Option<&Track>,
    pauses: &[Pause],
    context: &RestoreContext<'_>,
) -> Option<Restored> {
    let logged = logged_restore(attempt);
    if let Some((logged, track)) = logged.as_ref().zip(track)
        && let Some(restored) = restore_with_new_count(logged, track, context)
    {
        return Some(restored);
    }
    // Loading another run's step 5000 and then printing step 1 is pretrained weights, not a
    // restore.
    if let Some(logged) = &logged
        && logged.step_number.is_some()
        && track.is_none_or(|track| logged.step <= track.first_step)
    {
        let logged = logged.clone();
        return Some(if context.has_step_numbers {
            logged
        } else {
            place_by_number(logged, context.checkpoints, context.assumed)
        });
    }

    let named_step = pauses
        .iter()
        .find(|pause| {
            pause.names_step && track.is_none_or(|track| pause.first_line_at < track.first.at)
        })
        .and_then(Pause::saved_step);
    let Some(track) = track else {
        return Some(Restored::inferred_from(context.checkpoints.at_step(named_step?)?.latest));
    };
    let step = infer_step(attempt, track, named_step, context);
    if step > context.reached + track.stride
        && context.assumed.step > 0.0
        && !attempt.events.iter().any(|line| line.event.is_startup())
    {
        // No earlier attempt got that far, and the log has no start-up lines. Its beginning was
        // rotated away, so its first step line says nothing about the restore.
        return Some(Restored { at: None, path: None, ..context.assumed.clone() });
    }

    let step = step.max(0.0);
    let inferred = Restored {
        step,
        step_number: Some(step as u64),
        ..Restored::from_scratch(RestoreBasis::Inferred)
    };
    Some(match logged {
        // The restore line has no step, but it does confirm that there was a restore.
        Some(Restored { step_number: None, at, path, .. }) => {
            Restored { at, path, basis: RestoreBasis::Logged, ..inferred }
        }
        _ => inferred,
    })
}

/// Returns what an attempt continued from, if its step lines have no numbers. Steps then count step
/// lines, unless another attempt of the job has numbers.
pub fn for_unnumbered_steps(
    attempt: &Attempt<'_>,
    track: &Track,
    context: &RestoreContext<'_>,
) -> Restored {
    let by_epoch = infer_from_epoch(track, context);
    match logged_restore(attempt).filter(|logged| logged.step_number.is_some()) {
        Some(logged) if context.has_step_numbers => logged,
        Some(logged) => {
            let fallback = by_epoch.as_ref().unwrap_or(context.assumed);
            place_by_number(logged, context.checkpoints, fallback)
        }
        None => by_epoch.unwrap_or_else(|| Restored {
            basis: RestoreBasis::Assumed,
            at: None,
            path: None,
            ..context.assumed.clone()
        }),
    }
}

/// Returns what the attempt's restore lines say. A start-of-training line that names a step counts
/// as one. If there are several, the last one wins.
fn logged_restore(attempt: &Attempt<'_>) -> Option<Restored> {
    let events = || {
        let all = attempt.events.iter().map(|line| line.event);
        all.filter(|event| matches!(event.kind, EventKind::Restore | EventKind::TrainStart))
    };
    let at = events().rfind(|event| event.kind == EventKind::Restore || event.step.is_some())?.at;
    let step_number = events().filter_map(|event| event.step).next_back();
    let path = events()
        .filter(|event| event.step.is_none() || event.step == step_number)
        .filter_map(|event| event.path.clone())
        .next_back();
    Some(Restored {
        step: step_number.unwrap_or(0) as f64,
        step_number,
        at: Some(at),
        path,
        basis: RestoreBasis::Logged,
        counts_anew: false,
    })
}

/// Returns the restore of an attempt that loaded one of the job's own checkpoints by its path, and
/// then counted from the beginning, as a script does that does not store its step counter.
fn restore_with_new_count(
    logged: &Restored,
    track: &Track,
    context: &RestoreContext<'_>,
) -> Option<Restored> {
    let checkpoint = context.checkpoints.with_path(logged.path.as_ref()?)?;
    (track.first_step <= track.stride && checkpoint.step >= track.first_step).then(|| Restored {
        step: checkpoint.step,
        step_number: checkpoint.step_number,
        counts_anew: true,
        ..logged.clone()
    })
}

/// Infers the restored step from the first step line. `named_step` is that of a checkpoint or an
/// evaluation before that line. The result may be below 0.
fn infer_step(
    attempt: &Attempt<'_>,
    track: &Track,
    named_step: Option<f64>,
    context: &RestoreContext<'_>,
) -> f64 {
    let Track { first_step, stride, .. } = *track;
    let has_bar = track.bar_appeared.is_some();
    let named_step = named_step.filter(|named| *named < first_step);

    // Prefer a known checkpoint from the reporting interval before the first step line. The search
    // goes further back if the stride is unknown, or if a bar may have skipped its first steps.
    let lowest = if track.stretches.is_empty() || has_bar {
        context.assumed.step.min(first_step - stride)
    } else {
        first_step - stride
    };
    let highest = named_step.unwrap_or(first_step - 1.0);
    if let Some(saved) = context.checkpoints.highest_restorable(lowest..=highest)
        && (!has_bar || first_step - saved <= max_undrawn_steps(track))
    {
        return saved;
    }

    let count_in_epoch = track.epoch_length.map(|length| first_step % length as f64);
    let lines_per_epoch = track.epoch_length.map_or(0.0, |length| length as f64 / stride);
    if let Some(named) = named_step
        && first_step > stride
    {
        named
    } else if bar_ran_from_zero(track)
        || lone_line_ran_from_zero(attempt, track, context)
        // Event files may have their records at uneven steps, such as at the end of each episode.
        || (attempt.opened_event_file_at().is_some() && first_step <= stride)
    {
        0.0
    } else if count_in_epoch == Some(0.0) && lines_per_epoch > 1.0 {
        // The line is that of an epoch's first step, which is printed as 0.
        first_step - 1.0
    } else if count_in_epoch == Some(stride) {
        first_step - stride
    } else if (first_step + 1.0) % stride == 0.0
        && (stride > 2.0 || attempt.step_profile_has(|profile| profile.zero_based))
    {
        // A count from 0 that prints every twentieth step prints 19, 39 and so on.
        first_step - stride
    } else if first_step % stride != 0.0 {
        // A step line off the usual stride is printed for the attempt's very first step.
        first_step - 1.0
    } else if has_bar && first_step <= max_undrawn_steps(track) {
        0.0
    } else {
        first_step - stride
    }
}

/// Whether a bar had been drawn for long enough to have done all the steps that it first shows. Some
/// logs keep only a few frames, whereas a resumed bar leaps to the restored step at once.
fn bar_ran_from_zero(track: &Track) -> bool {
    let Some(appeared) = track.bar_appeared else { return false };
    let last = track.last();
    let step_time = (last.at - track.first.at) / (last.step - track.first.step);
    track.first.at - appeared >= MIN_FIRST_STEPS_TIME_SHARE * step_time * track.first.step
}

/// Whether the only step line of a job follows a start from scratch. One line shows no reporting
/// interval, so a restore is believed only if the job had no time to do all of those steps.
fn lone_line_ran_from_zero(
    attempt: &Attempt<'_>,
    track: &Track,
    context: &RestoreContext<'_>,
) -> bool {
    let has_restore_line = attempt.events_of_kind(EventKind::Restore).next().is_some();
    if track.step_lines > 1 || context.reached > 0.0 || has_restore_line {
        return false;
    }
    let secs =
        track.first.at - track.bar_appeared.or(attempt.loop_began()).unwrap_or(attempt.start);
    match track.step_time {
        Some(step_time) => secs >= MIN_FIRST_STEPS_TIME_SHARE * step_time * track.first.step,
        // A bar whose count leapt to a restored step shows next to no time for each step.
        None => {
            track.bar_appeared.or(attempt.opened_event_file_at()).is_some()
                && secs >= MIN_LONE_FRAME_STEP_SECS * track.first.step
        }
    }
}

/// Returns the most steps that a progress bar can have done when it first shows progress.
fn max_undrawn_steps(track: &Track) -> f64 {
    let steps = track.last().step - track.first.step;
    let seconds = track.last().at - track.first.at;
    let too_fast_to_draw =
        if seconds > 0.0 { (MAX_UNDRAWN_SECS * steps / seconds).floor() } else { 0.0 };
    track.stride.max(1.0) + too_fast_to_draw
}

/// Infers the restore from the fractional epoch of the first step line. If lines come 0.1 epochs
/// apart, an attempt that begins with `{'loss': 1.5, 'epoch': 0.6}` had five lines before it.
fn infer_from_epoch(track: &Track, context: &RestoreContext<'_>) -> Option<Restored> {
    let lines_before = (track.epochs?.first / context.epochs_per_line? - 1.0).round().max(0.0);
    if lines_before == 0.0 {
        return Some(Restored::from_scratch(RestoreBasis::Inferred));
    }
    if context.has_step_numbers {
        // A count of lines is no position on a track of step numbers.
        return None;
    }
    // The nearest checkpoint was restored, unless a start from scratch is nearer still.
    Some(match context.checkpoints.nearest(lines_before) {
        Some(checkpoint) if (checkpoint.step - lines_before).abs() < lines_before => {
            Restored::inferred_from(checkpoint)
        }
        _ => Restored { step: lines_before, basis: RestoreBasis::Inferred, ..Restored::default() },
    })
}

/// Places a restore that names a step number on a track that only counts step lines, by finding the
/// checkpoint with that number. If there is none, the step of `fallback` is used.
fn place_by_number(
    logged: Restored,
    checkpoints: &CheckpointIndex,
    fallback: &Restored,
) -> Restored {
    let step = if logged.step_number == Some(0) {
        0.0
    } else {
        checkpoints.step_for_number(logged.step_number).unwrap_or(fallback.step)
    };
    Restored { step, ..logged }
}

//! Turns one history of readings into values for ranges of an attempt's steps, without what warm-up,
//! pauses and stalls did to them.

use std::ops::Range;

use super::histories::PlacedHistory;
use super::step_clock::{Interruptions, StepClock};
use crate::ledger::attempts::track::Track;
use crate::model::digest::ReadingKind;

/// The first and the last reading also stand for the steps within this many times their spacing.
const MAX_REACH_SPACINGS: f64 = 2.0;
/// A run is disturbed if it has at least this many interruptions for each of its readings. A digest
/// keeps a reading that an interruption changed apart from the others, so with fewer, none was.
const MIN_INTERRUPTIONS_PER_READING: f64 = 0.5;
/// A digest places a step to within one step and one tick of the clock. That applies at both ends of
/// a range of steps.
const TIME_ERRORS_PER_RANGE: f64 = 2.0;

/// Some steps, and their value: for each step if the kind `is_per_step`, and otherwise each second.
#[derive(Clone)]
pub struct Piece {
    pub steps: Range<f64>,
    pub value: f64,
}

/// The attempt that readings are placed on.
#[derive(Clone, Copy)]
pub struct AttemptSteps<'a> {
    pub track: &'a Track,
    pub clock: &'a StepClock,
    pub steps: &'a Range<f64>,
    /// The last step whose rates and waits are those of warm-up.
    pub warm_up_end: f64,
}

impl AttemptSteps<'_> {
    /// Returns the pieces of a history in order, with no gaps between them. A size holds until the
    /// step `held_until`.
    pub fn pieces(self, placed: &PlacedHistory<'_>, held_until: f64) -> Vec<Piece> {
        let (kind, all_runs) = (placed.history.kind, &placed.history.runs);
        let unit = if kind.is_per_step() { placed.steps_per_value } else { 1.0 };
        let spacing = placed.history.spacing as f64 * placed.scale;
        // One series may run through many attempts.
        let first = all_runs.partition_point(|run| placed.step(run.step) <= self.steps.start);
        let end = all_runs.partition_point(|run| placed.step(run.step) < self.steps.end);
        let runs = &all_runs[first.saturating_sub(1)..all_runs.len().min(end.max(first) + 1)];
        let (first_step, first_value) = (placed.step(runs[0].step), runs[0].mean / unit);
        let mut pieces: Vec<Piece> = (runs.array_windows())
            .map(|[from, to]| Piece {
                steps: placed.step(from.step)..placed.step(to.step),
                value: to.mean / unit,
            })
            .collect();
        if !kind.is_size() && !kind.is_running_total() {
            let warm_up = pieces.partition_point(|piece| piece.steps.end <= self.warm_up_end);
            pieces.drain(..warm_up.min(pieces.len().saturating_sub(1)));
            self.remove_interruptions(&mut pieces, kind, spacing);
        }
        if kind == ReadingKind::DataTime {
            self.limit_waits(&mut pieces);
        }

        // The first reading has the warm-up in it, so the next one stands for its steps.
        let next_value = pieces.first().map(|piece| piece.value);
        let opening_steps =
            self.steps.start..pieces.first().map_or(first_step, |piece| piece.steps.start);
        let opening_value = match kind {
            _ if kind.is_size() => Some(first_value),
            ReadingKind::DataTime => next_value.map(|next| {
                let step_secs = self.clock.secs(&opening_steps) / length(&opening_steps);
                next.min(first_value).min(step_secs)
            }),
            ReadingKind::DataTimeShare => next_value.map(|next| next.min(first_value)),
            _ => next_value,
        };
        let reach = MAX_REACH_SPACINGS * spacing.max(self.track.stride);
        let last = pieces.last().map(|piece| (piece.steps.end, piece.value));
        if let Some((step, value)) = last.or(kind.is_size().then_some((first_step, first_value))) {
            let until = if kind.is_size() { held_until } else { step + reach };
            pieces.push(Piece { steps: step..until.max(step), value });
        }
        if let Some(value) = opening_value.filter(|_| first_step <= self.track.first.step + reach) {
            pieces.insert(0, Piece { steps: opening_steps, value });
        }
        pieces
    }

    /// Corrects each reading whose interval was interrupted, with the help of the nearest undisturbed
    /// ones on either side.
    fn remove_interruptions(self, pieces: &mut [Piece], kind: ReadingKind, spacing: f64) {
        let disturbance = |piece: &Piece| {
            let found = self.clock.interruptions(&piece.steps);
            let readings = length(&piece.steps) / spacing.max(self.track.stride);
            (found.count as f64 >= MIN_INTERRUPTIONS_PER_READING * readings).then_some(found)
        };
        let disturbances: Vec<Option<Interruptions>> = pieces.iter().map(disturbance).collect();
        let mut first = 0;
        for group in disturbances.chunk_by(|a, b| a.is_some() == b.is_some()) {
            let end = first + group.len();
            let before = pieces[..first].last().map(|piece| piece.value);
            let after = pieces.get(end).map(|piece| piece.value);
            if let Some(usual) = before.into_iter().chain(after).reduce(f64::midpoint) {
                for (piece, found) in pieces[first..end].iter_mut().zip(group.iter().flatten()) {
                    piece.value = self.without_interruptions(piece, kind, found, usual);
                }
            }
            first = end;
        }
    }

    /// A framework's timer may or may not have run during an interruption, which leaves several
    /// possible values. Returns the one that is nearest to the `usual` value.
    fn without_interruptions(
        self,
        piece: &Piece,
        kind: ReadingKind,
        found: &Interruptions,
        usual: f64,
    ) -> f64 {
        let printed = piece.value;
        let excess = found.secs / self.clock.secs(&piece.steps).max(f64::EPSILON);
        let stretched = printed * (1.0 + excess);
        // Waits are spiky, so moving each towards the usual one would cut off only the long ones.
        let nearest = |values: &[f64]| {
            let distance = |value: &f64| (value - usual).abs();
            let best = values.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
            best.map_or(printed, |value| value.max(0.0))
        };
        match kind {
            // MMEngine's `data_time` includes its checkpoints, and nothing else says how long they took.
            ReadingKind::DataTime | ReadingKind::DataTimeShare if found.has_open_end => {
                printed.min(usual)
            }
            ReadingKind::DataTime => {
                nearest(&[printed, printed - found.secs / length(&piece.steps)])
            }
            ReadingKind::DataTimeShare => {
                nearest(&[printed, stretched, stretched - excess]).min(1.0)
            }
            // Megatron stops its timer for a checkpoint, and the step after one really is slower.
            _ if usual / printed < stretched / usual => printed,
            // The timer may have run during only some of the interruptions.
            _ => usual.min(stretched),
        }
    }

    /// Keeps each wait within the time of its steps, where that is measured. A line may print the
    /// wait of only its last step, or a moving average that still holds an earlier wait.
    fn limit_waits(self, pieces: &mut [Piece]) {
        if self.track.is_buffered() || self.track.interpolated {
            return;
        }
        let mean_step_secs = self.clock.secs(self.steps) / length(self.steps);
        let error_secs = TIME_ERRORS_PER_RANGE * (mean_step_secs + self.track.resolution);
        let is_inside = |piece: &&mut Piece| {
            piece.steps.start >= self.steps.start && piece.steps.end <= self.steps.end
        };
        for piece in pieces.iter_mut().filter(is_inside) {
            let max_secs = self.clock.secs(&piece.steps) + error_secs;
            piece.value = piece.value.min(max_secs / length(&piece.steps));
        }
    }
}

pub fn length(steps: &Range<f64>) -> f64 {
    steps.end - steps.start
}

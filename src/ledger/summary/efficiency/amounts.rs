//! Chooses the best readings of a figure for each of an attempt's steps, and sums them over any
//! range of steps.
//!
//! Each step takes its value from exactly one history. Replicas, and a log and its event file, thus
//! fill each other's gaps, and are never added.

use std::cmp::Reverse;
use std::ops::Range;

use super::histories::{self, PlacedHistory, StandingSize};
use super::pieces::{AttemptSteps, Piece, length};
use super::step_clock::StepClock;
use crate::ledger::attempts::track::Track;
use crate::ledger::timeline::account::Account;
use crate::model::digest::ReadingKind;

/// Megatron's line for its second step still has the timers of the first in it.
const MIN_WARM_UP_STEPS: u32 = 2;

/// What `Amounts` can sum.
#[derive(Clone, Copy)]
pub enum Figure {
    Tokens,
    Samples,
    /// Of one GPU or of the whole job, so only their changes mean anything.
    UnscopedTokens,
    UnscopedSamples,
    /// Of one GPU.
    Tflops,
    Mfu,
    DataWait,
}

impl Figure {
    /// Returns the kinds that give the figure, with the best first. Sizes and totals come before
    /// rates, because no framework's timer has a part in them.
    pub fn kinds(self) -> &'static [ReadingKind] {
        use ReadingKind::*;
        match self {
            Self::Tokens => {
                &[TokensPerStep, ConsumedTokens, TokensPerSecond, TokensPerSecondPerGpu]
            }
            Self::Samples => &[
                SamplesPerStep,
                ConsumedSamples,
                SamplesPerStepPerGpu,
                SamplesPerSecond,
                SamplesPerSecondPerGpu,
            ],
            Self::UnscopedTokens => &[UnscopedTokens],
            Self::UnscopedSamples => &[UnscopedSamplesPerStep],
            Self::Tflops => &[TflopsPerGpu, TotalTflops],
            Self::Mfu => &[ReadingKind::Mfu],
            Self::DataWait => &[DataTime, DataTimeShare],
        }
    }
}

/// Returns what turns a reading into its figure, or `None` if that takes an unknown number of GPUs.
fn factor(kind: ReadingKind, gpus: Option<f64>) -> Option<f64> {
    match kind {
        ReadingKind::TokensPerSecondPerGpu
        | ReadingKind::SamplesPerSecondPerGpu
        | ReadingKind::SamplesPerStepPerGpu => gpus,
        ReadingKind::TotalTflops => gpus.map(f64::recip),
        _ => Some(1.0),
    }
}

/// All readings of one attempt.
pub struct AttemptHistories<'a> {
    pub track: &'a Track,
    clock: StepClock,
    steps: Range<f64>,
    warm_up_end: f64,
    /// Sorted by their first steps.
    histories: Vec<PlacedHistory<'a>>,
    sizes: Vec<StandingSize>,
}

/// Where some of a figure's values may come from.
struct Candidate<'a> {
    kind: ReadingKind,
    priority: i32,
    /// Turns a value into the figure.
    factor: f64,
    values: Values<'a>,
}

enum Values<'a> {
    History { placed: &'a PlacedHistory<'a>, held_until: f64 },
    Size(f64),
}

impl<'a> AttemptHistories<'a> {
    /// Returns `None` if the attempt with this index has no readings. It did these `steps`.
    pub fn find(
        account: &'a Account<'_>,
        index: usize,
        steps: Range<f64>,
        has_durations: bool,
    ) -> Option<Self> {
        let resolved = &account.attempts[index];
        let track = resolved.track.as_ref().filter(|_| !steps.is_empty())?;
        let mut histories = histories::find(resolved, track, &steps);
        histories.sort_by(|a, b| first_step(a).total_cmp(&first_step(b)));
        let sizes = histories::standing_sizes(account, index);
        if histories.is_empty() && sizes.is_empty() {
            return None;
        }
        let clock =
            if has_durations { StepClock::new(resolved, &steps) } else { StepClock::even(&steps) };
        let profile = resolved.attempt.sources[0].precedence.step_profile();
        let warm_up_steps =
            profile.map_or(0, |profile| profile.warmup_steps).max(MIN_WARM_UP_STEPS);
        let warm_up_end = resolved.base_step() + f64::from(warm_up_steps);
        Some(Self { track, clock, steps, warm_up_end, histories, sizes })
    }

    /// Sums a figure for a job with `gpus`, from the kinds of readings that are `usable`.
    pub fn amounts(
        &self,
        figure: Figure,
        gpus: Option<f64>,
        usable: fn(ReadingKind) -> bool,
    ) -> Amounts {
        let mut kinds: Vec<(ReadingKind, f64)> =
            figure.kinds().iter().map(|kind| (*kind, 1.0)).collect();
        let lengths = self.sizes.iter().filter(|size| size.kind == ReadingKind::SequenceLength);
        if let (Figure::Tokens, Some(length)) = (figure, lengths.max_by_key(|size| size.priority)) {
            kinds.extend(Figure::Samples.kinds().iter().map(|kind| (*kind, length.value)));
        }
        let factors = (kinds.into_iter().filter(|(kind, _)| usable(*kind)))
            .filter_map(|(kind, unit)| Some((kind, factor(kind, gpus)? * unit)));

        let attempt = AttemptSteps {
            track: self.track,
            clock: &self.clock,
            steps: &self.steps,
            warm_up_end: self.warm_up_end,
        };
        let mut gaps = vec![self.steps.clone()];
        let mut chosen: Vec<(Piece, ReadingKind)> = Vec::new();
        for Candidate { kind, factor, values, .. } in self.candidates(factors) {
            if gaps.is_empty() {
                break;
            }
            let pieces = match values {
                Values::History { placed, held_until } => attempt.pieces(placed, held_until),
                Values::Size(value) => vec![Piece { steps: self.steps.clone(), value }],
            };
            let Some((first, last)) = pieces.first().zip(pieces.last()) else { continue };
            for gap in std::mem::take(&mut gaps) {
                let within =
                    |steps: &Range<f64>| steps.start.max(gap.start)..steps.end.min(gap.end);
                let parts = pieces.iter().map(|piece| Piece {
                    steps: within(&piece.steps),
                    value: piece.value * factor,
                });
                chosen.extend(parts.filter(|part| !part.steps.is_empty()).map(|part| (part, kind)));
                let left = [f64::MIN..first.steps.start, last.steps.end..f64::MAX];
                gaps.extend(left.iter().map(within).filter(|gap| !gap.is_empty()));
            }
        }
        chosen.sort_by(|(a, _), (b, _)| a.steps.start.total_cmp(&b.steps.start));
        Amounts::new(&chosen, &self.clock)
    }

    /// Returns the candidates of some kinds, each with its factor, with the best first: by their
    /// profile's priority, and then by kind. A size from start-up comes after those from step lines,
    /// since batches may grow. Step lines that lost to another profile's come last.
    fn candidates(&self, kinds: impl Iterator<Item = (ReadingKind, f64)>) -> Vec<Candidate<'_>> {
        let mut found = Vec::new();
        for (kind, factor) in kinds {
            let mut add =
                |priority, values| found.push(Candidate { kind, priority, factor, values });
            let histories: Vec<_> =
                self.histories.iter().filter(|placed| placed.history.kind == kind).collect();
            for (index, placed) in histories.iter().enumerate() {
                let priority = placed.history.priority;
                let next =
                    histories[index + 1..].iter().find(|next| next.history.priority == priority);
                let held_until = next.map_or(self.steps.end, |next| first_step(next));
                add(priority, Values::History { placed, held_until });
            }
            for size in self.sizes.iter().filter(|size| size.kind == kind) {
                add(size.priority, Values::Size(size.value));
            }
        }
        found.sort_by_key(|Candidate { kind, priority, values, .. }| {
            let is_uncounted =
                matches!(values, Values::History { placed, .. } if !placed.is_counted);
            (
                is_uncounted,
                Reverse(*priority),
                !kind.is_per_step(),
                matches!(values, Values::Size(_)),
            )
        });
        found
    }
}

fn first_step(placed: &PlacedHistory<'_>) -> f64 {
    placed.step(placed.history.runs[0].step)
}

/// The sum of a figure, with the number and the seconds of the steps for which it is known.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub amount: f64,
    pub steps: f64,
    pub secs: f64,
}

impl Sum {
    fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            amount: self.amount + factor * other.amount,
            steps: self.steps + factor * other.steps,
            secs: self.secs + factor * other.secs,
        }
    }
}

/// Some steps with one value and one pace.
struct Span {
    steps: Range<f64>,
    own: Sum,
    /// The sum of all earlier spans.
    earlier: Sum,
}

/// One figure over the steps of one attempt.
#[derive(Default)]
pub struct Amounts {
    /// In order. The figure is unknown between them.
    spans: Vec<Span>,
}

impl Amounts {
    fn new(pieces: &[(Piece, ReadingKind)], clock: &StepClock) -> Self {
        let mut spans = Vec::new();
        let mut earlier = Sum::default();
        for (piece, kind) in pieces {
            for steps in clock.split(&piece.steps) {
                let (count, secs) = (length(&steps), clock.secs(&steps));
                let amount = piece.value * if kind.is_per_step() { count } else { secs };
                let own = Sum { amount, steps: count, secs };
                spans.push(Span { steps, own, earlier });
                earlier = earlier.plus(own, 1.0);
            }
        }
        Self { spans }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn between(&self, steps: &Range<f64>) -> Sum {
        self.until(steps.end.max(steps.start)).plus(self.until(steps.start), -1.0)
    }

    fn until(&self, step: f64) -> Sum {
        let begun = &self.spans[..self.spans.partition_point(|span| span.steps.start < step)];
        begun.last().map_or_else(Sum::default, |span| {
            let share = (step - span.steps.start) / length(&span.steps);
            span.earlier.plus(span.own, share.min(1.0))
        })
    }
}

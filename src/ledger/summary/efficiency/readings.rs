//! Gives the data wait and the work of an attempt's steps, for any period of it.

use std::ops::Range;

use super::amounts::{Amounts, AttemptHistories, Figure};
use super::step_clock::step_at;
use super::work::{attempt_steps, whole_gpus};
use crate::ledger::timeline::account::Account;
use crate::model::digest::ReadingKind;
use crate::model::snapshot::Segment;
use crate::util::time::Time;

/// A period has a figure only if readings cover at least this share of its steps.
const MIN_COVERED_SHARE: f64 = 0.5;

/// What the work of a step is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkUnit {
    Tokens,
    Samples,
    /// A number in proportion to the FLOPs.
    Flops,
}

/// The readings of one attempt of a job that has durations. Lost work is included.
///
/// Building it takes time in proportion to the attempt, and each query is a binary search.
pub struct AttemptReadings<'a> {
    segments: &'a [Segment],
    data_wait: Amounts,
    work: Amounts,
    work_unit: Option<WorkUnit>,
    /// What `work` is multiplied by.
    work_factor: f64,
    /// The work is a printed rate times the step time, and so has the noise of both.
    pub is_work_from_rate: bool,
}

impl<'a> AttemptReadings<'a> {
    pub fn new(account: &'a Account<'_>, attempt_index: usize) -> Self {
        let mut readings = Self {
            segments: &account.attempts[attempt_index].timeline.segments,
            data_wait: Amounts::default(),
            work: Amounts::default(),
            work_unit: None,
            work_factor: 1.0,
            is_work_from_rate: false,
        };
        let steps = attempt_steps(account, attempt_index);
        let Some(histories) = AttemptHistories::find(account, attempt_index, steps, true) else {
            return readings;
        };
        readings.data_wait = histories.amounts(Figure::DataWait, None, |_| true);
        // Work is only compared within a job, so that of one GPU does if their number is unknown.
        let gpus = whole_gpus(account, attempt_index).unwrap_or(1.0);
        // Samples do not show that sequences have grown, even times a length from start-up.
        let tokens = (Figure::Tokens, WorkUnit::Tokens, 1.0);
        let printed_tokens = histories.amounts(Figure::Tokens, Some(gpus), is_about_tokens);
        let first_choice = (!printed_tokens.is_empty()).then_some(tokens);
        for (figure, unit, factor) in first_choice.into_iter().chain([
            (Figure::Tflops, WorkUnit::Flops, gpus),
            (Figure::Mfu, WorkUnit::Flops, gpus),
            (Figure::UnscopedTokens, WorkUnit::Tokens, 1.0),
            tokens,
            (Figure::Samples, WorkUnit::Samples, 1.0),
            (Figure::UnscopedSamples, WorkUnit::Samples, 1.0),
        ]) {
            let work = histories.amounts(figure, Some(gpus), |_| true);
            if !work.is_empty() {
                let counts = histories.amounts(figure, Some(gpus), ReadingKind::is_per_step);
                readings.is_work_from_rate = counts.is_empty();
                return Self { work, work_unit: Some(unit), work_factor: factor, ..readings };
            }
        }
        readings
    }

    pub fn work_unit(&self) -> Option<WorkUnit> {
        self.work_unit
    }

    /// Returns the mean seconds for which the period's steps waited for input. A wait that is
    /// charged as a stall or as start-up is left out.
    pub fn data_wait_per_step(&self, period: Range<Time>) -> Option<f64> {
        self.per_step(&self.data_wait, period)
    }

    /// Returns the mean work of the period's steps, in `work_unit`.
    pub fn work_per_step(&self, period: Range<Time>) -> Option<f64> {
        self.per_step(&self.work, period).map(|work| work * self.work_factor)
    }

    fn per_step(&self, amounts: &Amounts, period: Range<Time>) -> Option<f64> {
        let steps = step_at(self.segments, period.start)..step_at(self.segments, period.end);
        let sum = amounts.between(&steps);
        (sum.steps > 0.0 && sum.steps >= MIN_COVERED_SHARE * (steps.end - steps.start))
            .then(|| sum.amount / sum.steps)
    }
}

fn is_about_tokens(kind: ReadingKind) -> bool {
    Figure::Tokens.kinds().contains(&kind)
}

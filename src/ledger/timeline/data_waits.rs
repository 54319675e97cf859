//! Finds the delays that a job's own log reports as an ordinary wait for data, and so are no stalls
//! (rule 6).
//!
//! A loader's workers deliver their batches in bursts. In a job that data holds back, a few steps
//! therefore wait for all the others.

use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::track::Stretch;
use crate::model::digest::{ReadingHistory, ReadingKind};
use crate::util::statistics::median;

/// A stretch's wait is ordinary up to the mean wait of this many steps, which is as many workers as
/// a loader has at most. For a longer stretch, it is up to the following multiple of its mean wait.
const MAX_BURST_STEPS: f64 = 32.0;
const MAX_ORDINARY_FACTOR: f64 = 2.0;

/// The waits for data that one attempt printed with its numbered steps.
pub struct DataWaits<'a> {
    history: &'a ReadingHistory,
    median: f64,
    sum: f64,
    steps: f64,
}

impl<'a> DataWaits<'a> {
    pub fn find(attempt: &Attempt<'a>) -> Option<Self> {
        let (history, own_steps) = (attempt.series_parts.iter())
            .filter(|part| part.series.numbered)
            .flat_map(|part| {
                let steps = part.points[0].step..part.points[part.points.len() - 1].step;
                part.series.readings.iter().map(move |history| (history, steps.clone()))
            })
            .filter(|(history, _)| {
                matches!(history.kind, ReadingKind::DataTime | ReadingKind::DataTimeShare)
            })
            .max_by_key(|(history, steps)| (history.priority, steps.end - steps.start))?;
        let runs = || runs_between(history, own_steps.start as f64, own_steps.end as f64);
        Some(Self {
            history,
            median: median(runs())?,
            sum: runs().map(|(mean, steps)| mean * steps).sum(),
            steps: runs().map(|(_, steps)| steps).sum(),
        })
    }

    /// Returns the seconds by which a stretch waited longer than usual, or 0 if its wait is more than
    /// a burst. `step_time` is that of the steps around it.
    pub fn ordinary_delay_secs(&self, stretch: &Stretch, step_time: f64) -> f64 {
        let runs = runs_between(self.history, stretch.from.step, stretch.to.step);
        let own_sum: f64 = runs.map(|(mean, steps)| mean * steps).sum();
        let mean_of_others = (self.sum - own_sum) / (self.steps - stretch.steps()).max(1.0);
        // What turns a reading into seconds, in this stretch and in the others.
        let (own_unit, usual_unit) = match self.history.kind {
            ReadingKind::DataTimeShare => (stretch.step_secs(), step_time),
            _ => (1.0, 1.0),
        };
        let waited_secs = own_sum * own_unit;
        let burst_steps = MAX_BURST_STEPS.max(MAX_ORDINARY_FACTOR * stretch.steps());
        if waited_secs > burst_steps * mean_of_others * usual_unit {
            return 0.0;
        }
        (waited_secs - stretch.steps() * self.median * usual_unit).max(0.0)
    }
}

/// Returns the mean and the number of steps of each run, for the steps after `from` up to `to`.
fn runs_between(history: &ReadingHistory, from: f64, to: f64) -> impl Iterator<Item = (f64, f64)> {
    let first = history.runs.partition_point(|run| run.step as f64 <= from).saturating_sub(1);
    let pairs = history.runs[first..].array_windows();
    (pairs.take_while(move |[previous, _]| (previous.step as f64) < to)).map(
        move |[previous, run]| (run.mean, to.min(run.step as f64) - from.max(previous.step as f64)),
    )
}

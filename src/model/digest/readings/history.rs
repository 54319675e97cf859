//! The readings of one kind in one step series, compacted into *runs* that each keep a mean.
//!
//! The sum over a whole run is exact, however spiky its readings were. A run ends in two cases:
//!
//! - The series' pace changes or a pause is logged, and the reading changes too. A long wait for
//!   data, or the low throughput of an interval with a checkpoint, thus has a run to itself. The
//!   digest has a point or an event for each.
//! - The mean would misplace too much of the sum. That limit is a share of the whole history, so the
//!   number of such runs grows only with the logarithm of the number of lines.

use serde::{Deserialize, Serialize};

use super::{MAX_READING, Reading, ReadingKind};
use crate::util::time::Time;

/// Where the pace changes, a reading starts a new run if it differs from the mean by this share.
const MIN_CHANGE_SHARE: f64 = 0.05;
/// The sum up to any step is right to within this share of the history's, or else one reading.
const MAX_MISPLACED_SHARE: f64 = 0.005;
/// A rate is weighted by at most this many times the seconds that it should have taken. The log's
/// clock may have been corrected since the previous reading.
const MAX_WEIGHT_FACTOR: f64 = 10.0;
/// Keeps the weight of a run above 0 on a clock with whole seconds.
const MIN_WEIGHT_SECS: f64 = 1e-6;

/// The readings of one kind that profiles of one priority read.
///
/// A reading describes the steps since the previous one. So `runs` starts with the first reading
/// alone, whose steps are unknown and usually include warm-up. It is never empty, and its steps rise
/// strictly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadingHistory {
    pub kind: ReadingKind,
    pub priority: i32,
    pub runs: Vec<ReadingRun>,
    /// The steps between the latest two readings.
    pub spacing: u64,
    fit: RunFit,
}

/// The mean reading of the steps after the previous run, up to `step`. It is stored as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, f64)", into = "(u64, f64)")]
pub struct ReadingRun {
    pub step: u64,
    /// Weighted by steps if the kind `is_per_step`, and otherwise by time.
    pub mean: f64,
}

impl From<(u64, f64)> for ReadingRun {
    fn from((step, mean): (u64, f64)) -> Self {
        Self { step, mean }
    }
}

impl From<ReadingRun> for (u64, f64) {
    fn from(run: ReadingRun) -> Self {
        (run.step, run.mean)
    }
}

/// The state that decides whether the next reading extends the last run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RunFit {
    /// The latest value of a running total.
    total: f64,
    /// The time of the latest reading, if that was measured.
    at: Option<Time>,
    /// The seconds of the last run, by which a rate is weighted.
    secs: f64,
    /// The sum over the steps of all runs.
    sum: f64,
    /// The lowest and the highest mean of the last run that misplace little enough.
    means: (f64, f64),
    /// A pause has been logged since the latest reading.
    follows_pause: bool,
    /// The last run is one reading that followed a pause, and takes no other.
    is_closed: bool,
}

/// What the series knows of the step line that a reading belongs to.
pub struct StepLineFacts {
    pub step: u64,
    /// The step of the line before it.
    pub previous_step: u64,
    /// Set if the line's time is measured.
    pub at: Option<Time>,
    /// The step at which the series' last stretch began, and that stretch's seconds per step.
    pub stretch_start: u64,
    pub pace: f64,
}

impl ReadingHistory {
    pub(in crate::model::digest) fn new(reading: Reading, line: &StepLineFacts) -> Self {
        let Reading { kind, value, priority } = reading;
        let (mean, total) = if kind.is_running_total() { (0.0, value) } else { (value, 0.0) };
        Self {
            kind,
            priority,
            runs: vec![ReadingRun { step: line.step, mean }],
            spacing: 1,
            fit: RunFit { total, at: line.at, ..RunFit::default() },
        }
    }

    pub(in crate::model::digest) fn takes(&self, reading: Reading) -> bool {
        self.kind == reading.kind && self.priority == reading.priority
    }

    pub(in crate::model::digest) fn last(&self) -> ReadingRun {
        self.runs[self.runs.len() - 1]
    }

    /// Adds a reading. Its step must be above those of all earlier ones.
    pub(in crate::model::digest) fn push(&mut self, mut value: f64, line: &StepLineFacts) {
        if self.kind == ReadingKind::UnscopedTokens && value <= self.fit.total {
            // A count that once fails to rise is one batch's, and no total. No later one exceeds this.
            self.fit.total = MAX_READING;
            self.runs = vec![ReadingRun { step: line.step, mean: 0.0 }];
            return;
        }
        let last = self.last();
        if self.kind.is_running_total() {
            let increase = value - std::mem::replace(&mut self.fit.total, value);
            // A rounded total, such as `1.2B`, stays the same for many lines.
            if increase == 0.0 {
                return;
            }
            // A total that starts again with each epoch says nothing of the steps in between.
            if increase < 0.0 && self.runs.len() == 1 {
                self.runs[0].step = line.step;
                return;
            }
            value =
                if increase < 0.0 { last.mean } else { increase / (line.step - last.step) as f64 };
        } else if self.kind.is_size() && line.previous_step > last.step {
            // The earlier size held for the step lines that printed none.
            self.extend_to(line.previous_step, last.mean, line);
        }
        self.spacing = line.step - last.step;
        self.extend_to(line.step, value, line);
    }

    pub(in crate::model::digest) fn note_pause(&mut self) {
        self.fit.follows_pause = true;
    }

    /// Takes another reading for the latest step. Most are other ranks' copies. A higher running total
    /// shows that the lines were buffered, so that only the last of them is up to date.
    pub(in crate::model::digest) fn repeat(&mut self, value: f64) {
        if self.kind.is_running_total() && value > self.fit.total {
            let increase = value - std::mem::replace(&mut self.fit.total, value);
            if let [.., from, last] = self.runs.as_mut_slice() {
                last.mean =
                    (last.mean + increase / (last.step - from.step) as f64).min(MAX_READING);
            }
        }
    }

    /// Gives the steps up to `step` a value, in the last run or in a new one.
    fn extend_to(&mut self, step: u64, value: f64, line: &StepLineFacts) {
        let steps = (step - self.last().step) as f64;
        let previous_at = std::mem::replace(&mut self.fit.at, line.at);
        let measured_secs = line.at.zip(previous_at).map(|(at, previous)| at - previous);
        let weight = |expected_secs: f64| {
            let max_secs = MAX_WEIGHT_FACTOR * expected_secs.max(steps * line.pace);
            measured_secs.map_or(expected_secs, |secs| secs.min(max_secs)).max(MIN_WEIGHT_SECS)
        };
        self.fit.sum += value * steps;
        let follows_pause = std::mem::take(&mut self.fit.follows_pause);

        if let [.., from, last] = self.runs.as_mut_slice() {
            let run_steps = (last.step - from.step) as f64;
            // A wait matters in proportion to the step, however it compares with other waits.
            let scale = match self.kind {
                ReadingKind::DataTime => last.mean.max(line.pace),
                ReadingKind::DataTimeShare => 1.0,
                _ => last.mean,
            };
            let has_changed = (follows_pause || line.stretch_start >= last.step)
                && (value - last.mean).abs() > MIN_CHANGE_SHARE * scale;

            // Without a clock, a step is taken to be as much slower as its rate is lower.
            let slowness =
                if self.kind == ReadingKind::DataTimeShare { 1.0 } else { last.mean / value };
            let (secs, share) = if self.kind.is_per_step() {
                (0.0, steps / (run_steps + steps))
            } else {
                let secs = weight(self.fit.secs / run_steps * steps * slowness);
                (secs, secs / (self.fit.secs + secs))
            };
            let mean = last.mean + share * (value - last.mean);

            let slack = (scale * steps).max(MAX_MISPLACED_SHARE * self.fit.sum) / run_steps;
            let (lowest, highest) = &mut self.fit.means;
            *lowest = lowest.max(last.mean - slack);
            *highest = highest.min(last.mean + slack);
            if !has_changed && !self.fit.is_closed && (*lowest..=*highest).contains(&mean) {
                *last = ReadingRun { step, mean };
                self.fit.secs += secs;
                return;
            }
        }
        self.fit.secs = weight(steps * line.pace);
        self.fit.means = (0.0, MAX_READING);
        self.fit.is_closed = follows_pause;
        self.runs.push(ReadingRun { step, mean: value });
    }

    /// Drops the readings of the steps up to `step`. The last reading stays in any case.
    pub(in crate::model::digest) fn drop_until(&mut self, step: u64) {
        let ended = self.runs.partition_point(|run| run.step <= step);
        self.runs.drain(..ended.saturating_sub(1));
        if let [first, next, later @ ..] = self.runs.as_mut_slice()
            && first.step < step
        {
            if later.is_empty() {
                self.fit.secs *= (next.step - step) as f64 / (next.step - first.step) as f64;
            }
            *first = ReadingRun { step, mean: next.mean };
        }
        let sums =
            self.runs.array_windows().map(|[from, to]| to.mean * (to.step - from.step) as f64);
        self.fit.sum = sums.sum();
    }

    /// Drops the readings of the steps after `step`, and returns whether any is left.
    pub(in crate::model::digest) fn drop_after(&mut self, step: u64) -> bool {
        if self.runs[0].step > step {
            return false;
        }
        let reaching = self.runs.partition_point(|run| run.step < step);
        self.runs.truncate(reaching + 1);
        self.runs.iter_mut().skip(reaching).for_each(|run| run.step = step);
        true
    }

    /// Appends the runs of `later` that come after this history's last.
    pub(in crate::model::digest) fn extend_from(&mut self, later: Self) {
        let end = self.last().step;
        if later.last().step > end {
            // The first run stands for no steps, so the next one also covers any gap.
            self.runs.extend(later.runs.into_iter().skip(1).filter(|run| run.step > end));
            (self.spacing, self.fit) = (later.spacing, later.fit);
        }
    }

    /// Gives each step another number. `change` must not reverse their order.
    pub(in crate::model::digest) fn change_steps(&mut self, change: impl Fn(u64) -> u64) {
        self.runs.iter_mut().for_each(|run| run.step = change(run.step));
        self.runs.dedup_by_key(|run| run.step);
    }

    /// Gives step numbers to the history of lines that have none, and that are `stride` steps apart.
    pub fn number_lines(&mut self, step_of_line: impl Fn(u64) -> u64, stride: f64) {
        self.change_steps(step_of_line);
        self.spacing = ((self.spacing as f64 * stride) as u64).max(1);
        if self.kind.is_running_total() {
            self.runs.iter_mut().for_each(|run| run.mean /= stride);
        }
    }

    /// Notes that each of the old steps has become `scale` new ones.
    pub(in crate::model::digest) fn rescale(&mut self, scale: f64) {
        self.spacing = ((self.spacing as f64 * scale).round() as u64).max(1);
        if self.kind.is_per_step() {
            self.runs.iter_mut().for_each(|run| run.mean /= scale);
        }
    }

    pub(in crate::model::digest) fn is_valid(&self) -> bool {
        let is_in_range = |run: &ReadingRun| (0.0..=MAX_READING).contains(&run.mean);
        !self.runs.is_empty()
            && self.runs.is_sorted_by(|a, b| a.step < b.step)
            && self.runs.iter().all(is_in_range)
    }
}

//! What compaction keeps of a job's step times, so that its slowdowns can still be found and priced.
//!
//! It keeps runs of steps and not their lost time, because a better pace after the cut changes what
//! every earlier step lost. `summary::efficiency::slowdown` writes and reads it.

use serde::{Deserialize, Serialize};

use super::mean::Mean;
use crate::util::time::Time;

/// The steps of a job before the cut.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PaceHistory {
    /// The setups that the job has used most recently, oldest first.
    pub groups: Vec<StepGroup>,
    /// The slowdown time of the setups that are no longer kept.
    pub settled_secs: f64,
    /// The productive time whose steps could not be compared with any others.
    pub uncompared_secs: f64,
    /// How many of the job's stages had ended at the cut.
    pub stage: usize,
    /// All steps, in order, for the chart of step time.
    pub chart: Vec<StepRun>,
}

/// Steps that can be compared with each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepGroup {
    pub setup: Setup,
    /// In order, with lone delays removed.
    pub runs: Vec<StepRun>,
    /// The sum of the slowdowns that were too small to keep their own runs.
    pub unlisted: Option<StepRun>,
    pub variation: Variation,
}

/// What decides whether the step times of two attempts can be compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub stage: usize,
    /// Rounded up.
    pub gpus: Option<u32>,
    /// The step lines have numbers.
    pub is_numbered: bool,
    /// The name of the unit of `StepRun::work`. `None` if that counts steps.
    pub work_unit: Option<String>,
    /// The work is a printed rate times the step time.
    pub is_work_from_rate: bool,
    pub total_steps: Option<u64>,
}

/// How much a group's pace varies by chance.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Variation {
    /// The reporting intervals in a block. A block is the fewest that have a steady mean pace.
    pub block_intervals: f64,
    /// The standard deviation of a block's pace, as a share of that pace.
    pub block_deviation: f64,
    /// One tick of the coarsest clock, in seconds.
    pub resolution: f64,
}

/// Consecutive steps, and the time that they took without pauses and stalls.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRun {
    pub start: Time,
    pub end: Time,
    /// The steps done at `start` and at `end`.
    pub from_step: f64,
    pub to_step: f64,
    /// Above 0. It differs from `to_step - from_step` if the run holds a restart.
    pub steps: f64,
    /// The number of reporting intervals.
    pub intervals: f64,
    pub seconds: f64,
    /// The part of `seconds` that is productive, and not lost work.
    pub kept_secs: f64,
    /// The tokens, samples or FLOPs of all the steps, or else their number. Above 0.
    pub work: f64,
    /// The seconds that a step waited for its input.
    pub data_wait: Mean,
}

impl StepRun {
    /// Returns the sum of runs that are in order, or `None` if there are none.
    pub fn sum<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        runs.into_iter().copied().reduce(|sum, run| sum.followed_by(&run))
    }

    pub fn followed_by(mut self, later: &Self) -> Self {
        self.data_wait.add_signed(later.data_wait, 1.0);
        Self {
            end: later.end,
            to_step: later.to_step,
            steps: self.steps + later.steps,
            intervals: self.intervals + later.intervals,
            seconds: self.seconds + later.seconds,
            kept_secs: self.kept_secs + later.kept_secs,
            work: self.work + later.work,
            ..self
        }
    }

    /// Returns the part between two shares of the run, as if its steps were all alike.
    pub fn part(&self, from_share: f64, to_share: f64) -> Self {
        let between = |first: f64, last: f64, share: f64| first + share * (last - first);
        let share = to_share - from_share;
        let mut data_wait = Mean::default();
        data_wait.add(share * self.data_wait.sum(), share * self.data_wait.count());
        Self {
            start: between(self.start, self.end, from_share),
            end: between(self.start, self.end, to_share),
            from_step: between(self.from_step, self.to_step, from_share),
            to_step: between(self.from_step, self.to_step, to_share),
            steps: share * self.steps,
            intervals: share * self.intervals,
            seconds: share * self.seconds,
            kept_secs: share * self.kept_secs,
            work: share * self.work,
            data_wait,
        }
    }

    /// Returns the part that lies before a time, if there is one.
    pub fn before(&self, at: Time) -> Option<Self> {
        if self.end <= at {
            Some(*self)
        } else {
            (self.start < at).then(|| self.part(0.0, (at - self.start) / (self.end - self.start)))
        }
    }

    /// Returns the same steps at another pace.
    pub fn at_pace(&self, pace: f64) -> Self {
        let seconds = pace * self.work;
        Self { seconds, kept_secs: self.kept_share() * seconds, ..*self }
    }

    /// Returns the seconds for one unit of work.
    pub fn pace(&self) -> f64 {
        self.seconds / self.work
    }

    pub fn step_time(&self) -> f64 {
        self.seconds / self.steps
    }

    pub fn work_per_step(&self) -> f64 {
        self.work / self.steps
    }

    pub fn kept_share(&self) -> f64 {
        if self.seconds > 0.0 { self.kept_secs / self.seconds } else { 1.0 }
    }
}

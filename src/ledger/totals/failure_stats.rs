//! The sums that advice needs besides the categories, above all how often the job fails at random.

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::mean::Mean;

/// The lifetimes of attempts that die at random have a standard deviation about equal to their
/// mean. Below this fraction of the mean, the failures are regular.
const MAX_REGULAR_DEVIATION: f64 = 0.1;

/// All durations are in seconds. `summary::failure_stats` says which failures count as random.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureStats {
    /// The training time in which a random failure would have been counted.
    #[serde(rename = "exposure")]
    pub exposure_secs: f64,
    /// The lifetimes of the attempts that a random failure ended.
    #[serde(rename = "lives")]
    pub lifetimes: Mean,
    /// The sum of the squares of those lifetimes.
    #[serde(rename = "squared_lives")]
    pub squared_lifetimes: f64,
    /// The work lost by each attempt that ran into its time limit.
    #[serde(rename = "limits")]
    pub time_limit_losses: Mean,
    /// The number of failures that would have happened at the same step in any run.
    #[serde(rename = "others")]
    pub repeatable_failures: f64,
    /// The durations of the checkpoints that training waited for in full.
    #[serde(rename = "blocking")]
    pub blocking_checkpoints: Mean,
    /// From the end of each attempt to the start of the next.
    pub waits: Histogram,
    /// From the start of each later attempt to its first step.
    pub resumes: Histogram,
    /// The stalls that ended with the attempt's death.
    pub hangs: Histogram,
    /// The checkpoints, evaluations and stalls after which training continued.
    #[serde(rename = "survived")]
    pub survived_pauses: Histogram,
    /// The work lost to each failure, other than a divergence or a cancellation.
    pub avoidable_losses: Mean,
    /// Those of them after which the log shows that the job began again at step 0.
    pub losses_from_scratch: Mean,
    /// The durations of the evaluations between steps, without those that are guessed.
    pub evaluations: Mean,
    /// The first attempt's start-up, if steps followed it.
    pub startup_secs: f64,
}

impl FailureStats {
    /// Adds `other` if `sign` is 1, and subtracts it if it is -1.
    pub fn add_signed(&mut self, other: &Self, sign: f64) {
        self.exposure_secs += sign * other.exposure_secs;
        self.lifetimes.add_signed(other.lifetimes, sign);
        self.squared_lifetimes += sign * other.squared_lifetimes;
        self.time_limit_losses.add_signed(other.time_limit_losses, sign);
        self.repeatable_failures += sign * other.repeatable_failures;
        self.blocking_checkpoints.add_signed(other.blocking_checkpoints, sign);
        self.waits.add_signed(&other.waits, sign);
        self.resumes.add_signed(&other.resumes, sign);
        self.hangs.add_signed(&other.hangs, sign);
        self.survived_pauses.add_signed(&other.survived_pauses, sign);
        self.avoidable_losses.add_signed(other.avoidable_losses, sign);
        self.losses_from_scratch.add_signed(other.losses_from_scratch, sign);
        self.evaluations.add_signed(other.evaluations, sign);
        self.startup_secs += sign * other.startup_secs;
    }

    /// Returns whether attempts die after nearly the same time, as with a memory leak or with a
    /// time limit that no line names.
    pub fn fails_regularly(&self) -> bool {
        self.lifetimes.get().is_some_and(|mean| {
            let variance = self.squared_lifetimes / self.lifetimes.count() - mean * mean;
            variance < (MAX_REGULAR_DEVIATION * mean).powi(2)
        })
    }
}

//! Compares two jobs by the time, GPU time and money that each needs for the same progress.
//!
//! Goodput cannot rank two runs, because it is a share of each run's own time: faster steps with
//! the same pauses lower it. `docs/reference/compare.md` defines every figure here.
//!
//! `parts` divides the wall time, and `notes` says what the comparison cannot show.

mod notes;
mod parts;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

use super::snapshot::{Category, Confidence, Job, PerCategory};
use crate::util::time::SECS_PER_HOUR;
pub use notes::Note;
pub use parts::{Difference, Part};

/// Two runs, A and B, exactly as `goodput compare --json` shows them.
///
/// Figures for one unit of progress are plain numbers and not `Seconds`, whose JSON is rounded to
/// microseconds: a token takes less than that.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// B's progress per wall second over A's.
    pub speedup: f64,
    /// The same over the productive time alone.
    pub speedup_during_steps: f64,
    /// `Measured` only if both runs' times and progress are.
    pub confidence: Confidence,
    pub unit: Unit,
    /// The work that each run has kept, in `unit`. Both are positive.
    pub progress: Pair<f64>,
    pub seconds_per_unit: Pair<f64>,
    pub gpu_hours_per_unit: Pair<Option<f64>>,
    /// Set only if both runs are fully priced, in `currency`.
    pub cost_per_unit: Option<Pair<f64>>,
    pub currency: Option<String>,
    /// The largest comes first. Each side adds up to its `seconds_per_unit`.
    pub differences: Vec<Difference>,
    pub notes: Vec<Note>,
    #[serde(flatten)]
    pub jobs: Pair<Job>,
}

/// One value for each of the two runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Pair<T> {
    pub a: T,
    pub b: T,
}

/// What progress is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Tokens,
    Samples,
    Steps,
}

/// Why a run has no rate of progress. It displays as the rest of a sentence about that run.
#[derive(Debug, PartialEq)]
pub struct NoRate {
    pub side: &'static str,
    reason: String,
}

/// A job with the figures that every comparison needs.
#[derive(Clone, Copy)]
struct Run<'a> {
    job: &'a Job,
    times: PerCategory,
    progress: f64,
}

impl Comparison {
    pub fn new(jobs: Pair<Job>) -> Result<Self, NoRate> {
        let times = jobs.as_ref().try_map(times_with_progress)?;
        let counted = [Unit::Tokens, Unit::Samples]
            .into_iter()
            .find_map(|unit| Some((unit, jobs.as_ref().map(|job| unit.kept_by(job)).both()?)));
        let (unit, progress) = match counted {
            Some(counted) => counted,
            None => (Unit::Steps, jobs.as_ref().try_map(kept_steps)?),
        };
        let runs = Pair {
            a: Run { job: &jobs.a, times: times.a, progress: progress.a },
            b: Run { job: &jobs.b, times: times.b, progress: progress.b },
        };
        let is_priced_alike = jobs.a.currency == jobs.b.currency;
        let cost_per_unit = runs
            .map(|run| Some(run.job.gpu_cost.filter(|_| !run.job.is_cost_partial)? / run.progress))
            .both()
            .filter(|_| is_priced_alike);
        let is_measured =
            |job: &Job| job.confidence == Some(Confidence::Measured) && unit.kept_by(job).is_some();
        Ok(Self {
            speedup: runs.speedup_over(&Category::ALL),
            speedup_during_steps: runs.speedup_over(&[Category::Productive]),
            confidence: if is_measured(&jobs.a) && is_measured(&jobs.b) {
                Confidence::Measured
            } else {
                Confidence::Estimated
            },
            unit,
            progress,
            seconds_per_unit: runs.map(|run| run.times.total() / run.progress),
            gpu_hours_per_unit: runs
                .map(|run| Some(run.job.gpu_seconds?.total() / SECS_PER_HOUR / run.progress)),
            cost_per_unit,
            currency: cost_per_unit.and(jobs.a.currency.clone()),
            differences: parts::differences(runs),
            notes: notes::list(runs, unit),
            jobs,
        })
    }
}

/// Returns the job's times, if it has any productive time.
fn times_with_progress(job: &Job) -> Result<PerCategory, String> {
    match job.times.0 {
        _ if job.has_not_started() => Err("has not started".to_owned()),
        _ if job.is_only_starting() => Err("has logged no step".to_owned()),
        Some(times) if times[Category::Productive] > 0.0 => Ok(times),
        Some(times) if times[Category::LostWork] > 0.0 => {
            Err("has kept no progress, since all its steps were lost".to_owned())
        }
        Some(_) => Err("has spent no time on steps".to_owned()),
        None => Err(match job.caveats.first() {
            Some(why) => format!("has no known times. {why}"),
            None => "has no known times".to_owned(),
        }),
    }
}

/// Returns the steps that the job has kept. An agent of an earlier version does not count them, so
/// they are then estimated from its mean step time.
fn kept_steps(job: &Job) -> Result<f64, String> {
    let estimated = || {
        let productive = job.times.get(Category::Productive).filter(|_| job.current_step.is_some());
        Some(productive? / job.avg_step_time?.0).filter(is_positive)
    };
    Unit::Steps.kept_by(job).or_else(estimated).ok_or_else(|| {
        "does not number its steps, and the two runs count neither tokens nor samples. Print the \
         step number on each step line"
            .to_owned()
    })
}

fn is_positive(amount: &f64) -> bool {
    amount.is_normal() && *amount > 0.0
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Samples => "samples",
            Self::Steps => "steps",
        }
    }

    fn kept_by(self, job: &Job) -> Option<f64> {
        let kept = match self {
            Self::Tokens => job.efficiency.tokens,
            Self::Samples => job.efficiency.samples,
            Self::Steps => job.efficiency.steps,
        };
        job.efficiency.with_known_time(kept).filter(is_positive)
    }
}

impl<T> Pair<T> {
    pub fn as_ref(&self) -> Pair<&T> {
        Pair { a: &self.a, b: &self.b }
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Pair<U> {
        Pair { a: convert(self.a), b: convert(self.b) }
    }

    /// Returns each value with the name of its side.
    pub fn named(self) -> [(&'static str, T); 2] {
        [("A", self.a), ("B", self.b)]
    }

    fn try_map<U>(self, convert: impl Fn(T) -> Result<U, String>) -> Result<Pair<U>, NoRate> {
        let [a, b] = (self.named())
            .map(|(side, value)| convert(value).map_err(|reason| NoRate { side, reason }));
        Ok(Pair { a: a?, b: b? })
    }
}

impl<T> Pair<Option<T>> {
    /// Returns the two values if both are known.
    pub fn both(self) -> Option<Pair<T>> {
        Some(Pair { a: self.a?, b: self.b? })
    }
}

impl Pair<Run<'_>> {
    /// Returns B's progress per second over A's, counting only the time in these categories. They
    /// must include the productive time.
    fn speedup_over(self, categories: &[Category]) -> f64 {
        let seconds = self.map(|run| {
            categories.iter().map(|category| run.times[*category]).sum::<f64>() / run.progress
        });
        seconds.a / seconds.b
    }
}

impl fmt::Display for NoRate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

/// Two amounts whose ratio is below this count as the same. Times from logs are off by about a
/// percent.
const MIN_RATIO_TO_DIFFER: f64 = 1.015;

/// Returns the side with the smaller amount, the other side, and how many times larger the other's
/// amount is. `None` if the two are about the same.
pub fn smaller_side(amounts: Pair<f64>) -> Option<(&'static str, &'static str, f64)> {
    let [a, b] = amounts.named();
    let (smaller, larger) = if a.1 < b.1 { (a, b) } else { (b, a) };
    let ratio = larger.1 / smaller.1;
    (ratio >= MIN_RATIO_TO_DIFFER).then_some((smaller.0, larger.0, ratio))
}

/// Puts a speed-up into words that start with the faster run, as in `B is 3.02× as fast as A`.
pub fn describe_speedup(speedup: f64) -> String {
    match smaller_side(Pair { a: speedup, b: 1.0 }) {
        Some((faster, slower, ratio)) => {
            let decimals = if ratio < 10.0 { 2 } else { 0 };
            format!("{faster} is {ratio:.decimals$}× as fast as {slower}")
        }
        None => "A and B are about equally fast".to_owned(),
    }
}

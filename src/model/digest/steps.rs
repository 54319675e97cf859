//! Step reports as a polyline of step against time, with a knot only where the pace changes.

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// An interval is odd when it misses its stretch's pace by this many times the job's jitter.
/// The jitter is the lower third of misses, so this is about four standard deviations.
const ODD: f64 = 9.0;

/// Step reports whose numbers rise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepSeries {
    pub voice: usize,
    /// Otherwise the lines hold no step number, and steps here count the reports.
    pub numbered: bool,
    /// Set for a progress bar, which may turn out to count something other than training.
    pub bar: Option<Bar>,
    /// Other programs print such reports too.
    pub weak: bool,
    /// Set where the printed count starts again each epoch. Steps then count from the first epoch seen.
    pub cycle: Option<Cycle>,
    /// The step from which on every loss was not finite.
    pub diverged: Option<u64>,
    pub first_step: u64,
    /// Steps between reports.
    pub stride: u64,
    /// Otherwise the reports had no time.
    pub timed: bool,
    /// How coarse the clock is, in seconds.
    pub resolution: f64,
    /// The longest that a report was held back before it could be read.
    pub lag: f64,
    /// The latest printed step time.
    pub step_time: Option<f64>,
    /// At the first and the last report.
    pub epochs: Option<(f64, f64)>,
    pub total_steps: Option<u64>,
    /// The sum and the count of readings, less the first report's.
    pub tflops: (f64, u64),
    pub knots: Vec<StepPoint>,
    /// A base has taken over its first reports.
    pub is_trimmed: bool,
    fit: Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    pub total: Option<u64>,
    pub appeared: Time,
}

/// Reports that share a numbering: a profile's lines, or its bars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    pub voice: usize,
    pub is_bar: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cycle {
    /// The epoch that the steps count from, as the log numbers it.
    pub base_epoch: Option<i64>,
    /// Steps in an epoch.
    pub length: Option<u64>,
    pub total_epochs: Option<u64>,
    /// Whether the count began again when an epoch ended, once one has.
    pub restarts: Option<bool>,
}

/// A report, and the stretch of like intervals that it ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepPoint {
    pub step: u64,
    pub at: Time,
    pub intervals: u64,
    /// More than `intervals` where reports arrived in lumps.
    pub reports: u64,
    /// The mean seconds by which an interval missed the stretch's pace, beyond the clock's resolution.
    pub spread: f64,
}

/// What is needed to go on with the last stretch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Fit {
    last_step: Option<u64>,
    last_stride: u64,
    unplaced: u64,
    jitter: f64,
    /// How many intervals the jitter rests on.
    tried: u32,
    /// The paces that keep every report inside the stretch within a step of its true time.
    paces: (f64, f64),
}

impl StepSeries {
    pub fn new(voice: usize, numbered: bool, bar: Option<Bar>) -> Self {
        Self { voice, numbered, bar, stride: 1, timed: true, weak: true, ..Self::default() }
    }

    pub fn last_step(&self) -> Option<u64> {
        self.fit.last_step
    }

    pub fn lane(&self) -> Lane {
        Lane { voice: self.voice, is_bar: self.bar.is_some() }
    }

    /// Raises every step's number.
    pub fn renumber(&mut self, by: u64) {
        let knots = self.knots.iter_mut().map(|knot| &mut knot.step);
        knots
            .chain([&mut self.first_step])
            .chain(&mut self.fit.last_step)
            .chain(&mut self.diverged)
            .for_each(|step| *step += by);
    }

    pub fn reports(&self) -> u64 {
        self.knots.iter().map(|knot| knot.reports).sum()
    }

    /// When it showed itself first.
    pub fn start(&self) -> Option<Time> {
        self.bar.map(|bar| bar.appeared).or(self.knots.first().map(|knot| knot.at))
    }

    /// Seconds per step in the last stretch.
    pub fn pace(&self) -> Option<f64> {
        let [.., from, to] = self.knots.as_slice() else { return None };
        Some((to.at - from.at) / (to.step - from.step) as f64)
    }

    pub(super) fn reported_by(&self, at: Time) -> Option<Time> {
        let (before, after) = self.knots.split_at(self.knots.partition_point(|knot| knot.at <= at));
        let from = before.last()?.at;
        let interval = after.first().map(|to| (to.at - from) / to.intervals.max(1) as f64);
        Some(interval.map_or(from, |interval| from + ((at - from) / interval).floor() * interval))
    }

    /// Goes on with those reports of another reading of the same run that lie beyond its own.
    pub(super) fn absorb(&mut self, later: &Self) {
        for (index, knot) in later.knots.iter().enumerate() {
            let Some(&last) = self.knots.last() else { return };
            let from = later.knots[index.saturating_sub(1)];
            // Reports with no numbers are counted from wherever a reading began.
            let share = match self.numbered {
                true => (knot.step as f64 - last.step as f64) / (knot.step - from.step) as f64,
                false => (knot.at - last.at - 1e-3) / (knot.at - from.at),
            };
            if share > 0.0 {
                let part = |whole: u64| ((whole as f64 * share.min(1.0)).round() as u64).max(1);
                let step =
                    if self.numbered { knot.step } else { last.step + part(knot.step - from.step) };
                let (intervals, reports) = (part(knot.intervals), part(knot.reports));
                self.knots.push(StepPoint {
                    step,
                    at: knot.at.max(last.at),
                    intervals,
                    reports,
                    ..*knot
                });
                self.fit.last_step = self.fit.last_step.max(Some(step));
            }
        }
        (self.diverged, self.step_time) = (later.diverged, later.step_time.or(self.step_time));
        self.epochs = self.epochs.zip(later.epochs).map(|(own, later)| (own.0, later.1));
    }

    pub fn shift(&mut self, by: f64) {
        self.knots.iter_mut().for_each(|knot| knot.at += by);
        self.bar.iter_mut().for_each(|bar| bar.appeared += by);
    }

    /// Takes a report whose time is unknown, because a later one arrived with it.
    /// `step` is above every earlier one.
    pub fn count(&mut self, step: u64) {
        match self.fit.last_step.replace(step) {
            None => self.first_step = step,
            Some(last) => {
                // The first interval may be short, and so may one that a save ends.
                let stride = step - last;
                if stride == self.fit.last_stride
                    || last == self.first_step
                    || self.bar.is_none() && stride > self.stride
                {
                    self.stride = stride;
                }
                self.fit.last_stride = stride;
            }
        }
        self.fit.unplaced += 1;
    }

    /// Takes a report. `step` is above every earlier one.
    pub fn push(&mut self, step: u64, at: Time) {
        self.count(step);
        let reports = std::mem::take(&mut self.fit.unplaced);
        let at = self.knots.last().map_or(at, |last| at.max(last.at));
        if let [.., from, last] = self.knots.as_mut_slice()
            && let Some(miss) = self.fit.admits(from, last, step, at, self.resolution)
        {
            let spread = last.spread + (miss - last.spread) / last.intervals as f64;
            *last = StepPoint {
                step,
                at,
                intervals: last.intervals + 1,
                reports: last.reports + reports,
                spread,
            };
        } else {
            self.fit.paces = (0.0, f64::MAX);
            self.knots.push(StepPoint {
                step,
                at,
                intervals: u64::from(!self.knots.is_empty()),
                reports,
                spread: 0.0,
            });
        }
    }
}

impl Fit {
    /// By how much the new interval misses the stretch's pace, if it belongs to the stretch.
    fn admits(
        &mut self,
        from: &StepPoint,
        last: &StepPoint,
        step: u64,
        at: Time,
        resolution: f64,
    ) -> Option<f64> {
        let (steps_so_far, time_so_far) = ((last.step - from.step) as f64, last.at - from.at);
        let (steps, time) = ((step - last.step) as f64, at - last.at);
        let pace = time_so_far / steps_so_far;
        let miss = (time - steps * pace).abs();

        // A running quantile: unlike a mean, it is not raised by the pauses that it must expose.
        let shorter = time.min(steps * pace);
        let least = (0.05 * shorter / steps).max(0.002 * shorter).max(1e-4) / ODD;
        self.jitter = self.jitter.max(least);
        let tolerance = ODD * self.jitter + resolution * (1.0 + steps / steps_so_far);
        self.tried = self.tried.saturating_add(1);
        let nudge = 1.0 + (2.0 / f64::from(self.tried)).clamp(0.04, 0.4);
        self.jitter *= if miss > self.jitter + resolution { nudge } else { 1.0 / (nudge * nudge) };

        let slack = pace + resolution;
        self.paces.0 = self.paces.0.max((time_so_far - slack) / steps_so_far);
        self.paces.1 = self.paces.1.min((time_so_far + slack) / steps_so_far);
        let new_pace = (time_so_far + time) / (steps_so_far + steps);
        // A bar may skip hundreds of steps and then one. So short an interval vouches for no long one.
        let is_comparable =
            steps <= 4.0 * steps_so_far && (last.intervals > 1 || 4.0 * steps >= steps_so_far);
        (is_comparable && miss <= tolerance && (self.paces.0..=self.paces.1).contains(&new_pace))
            .then_some((miss - resolution).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_of(intervals: impl Iterator<Item = f64>) -> (StepSeries, Vec<Time>) {
        let (mut run, mut times) = (StepSeries::new(0, true, None), vec![0.0]);
        run.push(0, 0.0);
        for (step, interval) in (1..).zip(intervals) {
            times.push(times[times.len() - 1] + interval);
            run.push(step, times[step as usize]);
        }
        (run, times)
    }

    #[test]
    fn an_odd_interval_stands_alone() {
        let (run, _) = run_of((1..=100).map(|step| if step == 70 { 310.0 } else { 10.0 }));
        assert_eq!(run.knots.iter().map(|knot| knot.step).collect::<Vec<_>>(), [0, 69, 70, 100]);
    }

    #[test]
    fn jittery_steps_shrink_a_hundredfold_and_none_is_placed_a_step_wrong() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (run, times) = run_of((0..100_000).map(|_| 0.95 + 0.1 * rng.f64()));
        assert!(run.knots.len() < 1000, "{} knots", run.knots.len());
        assert_eq!(run.reports(), 100_001);
        for [from, to] in run.knots.array_windows() {
            for step in from.step..to.step {
                let placed = from.at
                    + (to.at - from.at) * (step - from.step) as f64 / (to.step - from.step) as f64;
                assert!((placed - times[step as usize]).abs() < 1.05, "step {step}");
            }
        }
    }
}

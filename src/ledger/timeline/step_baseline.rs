//! Estimates how long steps should take, from the undisturbed intervals around them (rules 3 and
//! 6).

use crate::ledger::attempts::track::Stretch;
use crate::util::statistics::median;

/// How many intervals on each side make up a baseline. More would be steadier, but slower to follow
/// a change of pace.
const WINDOW_INTERVALS: f64 = 24.0;
/// How many stretches on each side are searched for those intervals. The limit keeps the ledger
/// linear for a job in which nearly every stretch is disturbed.
const MAX_SEARCHED_STRETCHES: usize = 200;
/// With this many intervals, a single odd one cannot move the median.
const MIN_RELIABLE_INTERVALS: f64 = 3.0;
/// An interval may miss the baseline by this many median deviations by chance. For normally
/// distributed step times, that is about four standard deviations.
pub const NOISE_DEVIATIONS: f64 = 6.0;
/// Fewer intervals than this show too little of the spread, so the noise is taken to be at least
/// the following share of an interval.
const MIN_INTERVALS_FOR_SPREAD: f64 = 4.0;
const ASSUMED_NOISE_SHARE: f64 = 0.25;
/// A shorter delay is never a stall, however fast and even the steps are.
const MIN_STALL_SECS: f64 = 1.0;
/// If the step times on the two sides of a stretch differ by more than this factor, the pace has
/// changed for good there.
const PACE_CHANGE_FACTOR: f64 = 1.2;
/// The mean step time leaves out intervals that miss the median by more than this many median
/// deviations, plus this share of a step. The share matters where the deviation is 0.
const OUTLIER_DEVIATIONS: f64 = 4.0;
const OUTLIER_STEP_SHARE: f64 = 0.02;

/// The usual step time at some point of an attempt, and how much it varies.
#[derive(Clone, Copy, Debug)]
pub struct StepBaseline {
    /// Seconds per step.
    pub step_time: f64,
    /// The median seconds by which an interval misses that pace.
    pub deviation: f64,
    /// How many intervals the estimate rests on.
    pub intervals: f64,
}

impl StepBaseline {
    /// Returns a baseline that rests on no interval, for an attempt that has nothing better.
    pub fn assumed(step_time: f64) -> Self {
        Self { step_time, deviation: 0.0, intervals: 0.0 }
    }

    pub fn is_reliable(&self) -> bool {
        self.intervals >= MIN_RELIABLE_INTERVALS
    }

    /// Returns the seconds by which an interval of this many steps can be off by chance.
    pub fn noise(&self, steps: f64, resolution: f64) -> f64 {
        let min_noise = if self.intervals < MIN_INTERVALS_FOR_SPREAD {
            ASSUMED_NOISE_SHARE * steps * self.step_time
        } else {
            0.0
        };
        (NOISE_DEVIATIONS * self.deviation).max(min_noise) + resolution
    }

    /// Returns the delay in seconds beyond which an interval of this many steps holds a stall.
    pub fn stall_threshold(&self, steps: f64, resolution: f64) -> f64 {
        self.noise(steps, 0.0).max(self.step_time).max(MIN_STALL_SECS) + resolution
    }
}

/// A stretch, with what is known to have slowed it.
#[derive(Clone, Copy)]
pub struct StretchTiming {
    pub stretch: Stretch,
    /// The seconds in it that pauses are known to have taken.
    pub paused_secs: f64,
    /// Pauses, warm-up or a background checkpoint make its pace a poor sample of the job's.
    pub is_disturbed: bool,
}

/// Which stretches a baseline is taken from.
#[derive(Clone, Copy)]
enum Using {
    Undisturbed,
    All,
}

/// One stretch's contribution to a baseline.
#[derive(Clone, Copy)]
struct PaceSample {
    step_time: f64,
    steps_per_interval: f64,
    spread: f64,
    /// How many of the stretch's intervals lie in the window.
    intervals: f64,
}

/// Gives the baseline at any point of one attempt.
pub struct BaselineEstimator {
    /// One for each of the attempt's stretches, in order.
    pub timings: Vec<StretchTiming>,
    /// One tick of the clock, in seconds.
    pub resolution: f64,
    /// An upper bound on the step time that does not come from intervals.
    pub max_step_time: Option<f64>,
    /// The baseline of another attempt, for an attempt that is too short to have its own.
    pub fallback: Option<StepBaseline>,
}

impl BaselineEstimator {
    pub fn at_start(&self) -> Option<StepBaseline> {
        let from_start = |using: Using| self.estimate(&window(self.timings.iter(), using));
        self.choose(from_start(Using::Undisturbed), || from_start(Using::All))
    }

    pub fn at_end(&self) -> Option<StepBaseline> {
        self.around(self.timings.len())
    }

    /// Returns the baseline for the stretch at `index`. That stretch is being judged, so it is used
    /// only if there is no other.
    pub fn around(&self, index: usize) -> Option<StepBaseline> {
        let from_itself =
            || self.estimate(&window(self.timings.get(index).into_iter(), Using::All));
        self.choose(self.estimate_from_neighbours(index, Using::Undisturbed), || {
            self.estimate_from_neighbours(index, Using::All).or_else(from_itself)
        })
    }

    fn estimate_from_neighbours(&self, index: usize, using: Using) -> Option<StepBaseline> {
        let earlier = &self.timings[..index.min(self.timings.len())];
        let later = self.timings.get(index + 1..).unwrap_or_default();
        let before = window(earlier.iter().rev(), using);
        let after = window(later.iter(), using);
        // Where the pace changes for good, the slower side applies, so the change is not a stall.
        if let Some((old, new)) = self.estimate(&before).zip(self.estimate(&after))
            && old.is_reliable()
            && new.is_reliable()
        {
            if old.step_time > PACE_CHANGE_FACTOR * new.step_time {
                return Some(old);
            }
            if new.step_time > PACE_CHANGE_FACTOR * old.step_time {
                return Some(new);
            }
        }
        self.estimate(&[before, after].concat())
    }

    /// Prefers a reliable baseline, this attempt's or else the fallback. Next comes any from
    /// undisturbed stretches, and last one from all stretches.
    fn choose(
        &self,
        undisturbed: Option<StepBaseline>,
        from_all: impl FnOnce() -> Option<StepBaseline>,
    ) -> Option<StepBaseline> {
        let last_resort = || match (from_all(), self.max_step_time) {
            // Disturbed stretches may hold pause time that no line shows, so they only err long.
            (Some(estimate), Some(max)) => {
                Some(StepBaseline { step_time: estimate.step_time.min(max), ..estimate })
            }
            (estimate, max) => estimate.or(self.fallback).or(max.map(|step_time| StepBaseline {
                step_time,
                deviation: 0.0,
                intervals: 1.0,
            })),
        };
        undisturbed
            .filter(StepBaseline::is_reliable)
            .or(self.fallback.filter(StepBaseline::is_reliable))
            .or(undisturbed)
            .or_else(last_resort)
    }

    /// Returns the mean step time of the samples that lie near their median. A mean is exact even
    /// on a coarse clock, where the median would be a rounded value.
    fn estimate(&self, samples: &[PaceSample]) -> Option<StepBaseline> {
        let median_step_time = median(
            samples
                .iter()
                .map(|sample| (sample.step_time, sample.intervals * sample.steps_per_interval)),
        )?;
        let miss = |sample: &PaceSample| {
            let per_interval =
                (sample.step_time - median_step_time).abs() * sample.steps_per_interval;
            (per_interval - self.resolution).max(0.0)
        };
        let deviation = median(
            samples.iter().map(|sample| (miss(sample).max(sample.spread), sample.intervals)),
        )?;

        let max_miss = OUTLIER_DEVIATIONS * deviation + OUTLIER_STEP_SHARE * median_step_time;
        let mut seconds = 0.0;
        let mut steps = 0.0;
        for sample in samples.iter().filter(|sample| miss(sample) <= max_miss) {
            seconds += sample.step_time * sample.steps_per_interval * sample.intervals;
            steps += sample.steps_per_interval * sample.intervals;
        }
        Some(StepBaseline {
            step_time: seconds / steps,
            deviation,
            intervals: samples.iter().map(|sample| sample.intervals).sum(),
        })
    }
}

/// Returns samples for the first `WINDOW_INTERVALS` intervals of the stretches.
fn window<'a>(timings: impl Iterator<Item = &'a StretchTiming>, using: Using) -> Vec<PaceSample> {
    let mut samples = Vec::new();
    let mut intervals_wanted = WINDOW_INTERVALS;
    for StretchTiming { stretch, paused_secs, is_disturbed } in timings.take(MAX_SEARCHED_STRETCHES)
    {
        if *is_disturbed && matches!(using, Using::Undisturbed) {
            continue;
        }
        let intervals = stretch.intervals.min(intervals_wanted);
        samples.push(PaceSample {
            step_time: (stretch.duration() - paused_secs).max(0.0) / stretch.steps(),
            steps_per_interval: stretch.steps() / stretch.intervals,
            spread: stretch.spread,
            intervals,
        });
        intervals_wanted -= intervals;
        if intervals_wanted <= 0.0 {
            break;
        }
    }
    samples
}

//! What steps should take, going by the undisturbed intervals around them (rules 3 and 6).

use crate::ledger::attempts::track::Stretch;
use crate::util::statistics::median;

/// Intervals looked at on each side.
const WINDOW: f64 = 24.0;
/// Stretches looked through to find them.
const REACH: usize = 200;

#[derive(Clone, Copy, Debug)]
pub struct StepBaseline {
    pub step_time: f64,
    /// The median seconds by which an interval misses it.
    pub deviation: f64,
    /// How many intervals it rests on.
    pub intervals: f64,
}

impl StepBaseline {
    /// Whether it rests on enough intervals for one odd one not to sway it.
    pub fn is_sound(&self) -> bool {
        self.intervals >= 3.0
    }

    /// How far an interval of `steps` can be off by chance.
    pub fn noise(&self, steps: f64, resolution: f64) -> f64 {
        // A few intervals show little of the spread.
        let floor = if self.intervals < 4.0 { 0.25 * steps * self.step_time } else { 0.0 };
        (6.0 * self.deviation).max(floor) + resolution
    }

    /// The excess beyond which an interval holds a stall.
    pub fn stall_threshold(&self, steps: f64, resolution: f64) -> f64 {
        self.noise(steps, 0.0).max(self.step_time).max(1.0) + resolution
    }
}

/// A stretch, and the time in it that pauses are known to have taken.
#[derive(Clone, Copy)]
pub struct Timing {
    pub stretch: Stretch,
    pub paused: f64,
    pub disturbed: bool,
}

#[derive(Clone, Copy)]
struct Sample {
    step_time: f64,
    steps: f64,
    spread: f64,
    weight: f64,
}

pub struct Pace {
    pub timings: Vec<Timing>,
    pub resolution: f64,
    /// A bound on the step time from other evidence than intervals.
    pub at_most: Option<f64>,
    /// That of other attempts, for one too short to have its own.
    pub fallback: Option<StepBaseline>,
}

impl Pace {
    /// Around the stretch at `index`, which itself has no say unless there is no other.
    pub fn around(&self, index: usize) -> Option<StepBaseline> {
        let (before, after) = (
            &self.timings[..index.min(self.timings.len())],
            self.timings.get(index + 1..).unwrap_or_default(),
        );
        let with = |disturbed_too: bool| {
            let (before, after) =
                (samples(before.iter().rev(), disturbed_too), samples(after.iter(), disturbed_too));
            // Where the pace changes for good, the slower side sets the standard.
            match self
                .usual(&before)
                .zip(self.usual(&after))
                .filter(|(a, b)| a.is_sound() && b.is_sound())
            {
                Some((a, b)) if a.step_time > 1.2 * b.step_time => Some(a),
                Some((a, b)) if b.step_time > 1.2 * a.step_time => Some(b),
                _ => self.usual(&[before, after].concat()),
            }
        };
        let alone = || self.usual(&samples(self.timings.get(index).into_iter(), true));
        self.best(with(false), || with(true).or_else(alone))
    }

    pub fn at_start(&self) -> Option<StepBaseline> {
        let with = |disturbed_too: bool| self.usual(&samples(self.timings.iter(), disturbed_too));
        self.best(with(false), || with(true))
    }

    fn best(
        &self,
        undisturbed: Option<StepBaseline>,
        any: impl FnOnce() -> Option<StepBaseline>,
    ) -> Option<StepBaseline> {
        let bound = self.at_most.map(|step_time| StepBaseline {
            step_time,
            deviation: 0.0,
            intervals: 1.0,
        });
        // Where every interval holds a pause, part of which may be unknown, it can only be too long.
        let shortest = || match (any(), bound) {
            (Some(any), Some(bound)) => {
                Some(StepBaseline { step_time: any.step_time.min(bound.step_time), ..any })
            }
            (any, bound) => any.or(self.fallback).or(bound),
        };
        undisturbed
            .filter(StepBaseline::is_sound)
            .or(self.fallback.filter(StepBaseline::is_sound))
            .or(undisturbed)
            .or_else(shortest)
    }

    /// Time over steps, across the samples that lie near their median.
    fn usual(&self, samples: &[Sample]) -> Option<StepBaseline> {
        let middle =
            median(samples.iter().map(|sample| (sample.step_time, sample.weight * sample.steps)))?;
        let miss = |sample: &Sample| {
            ((sample.step_time - middle).abs() * sample.steps - self.resolution).max(0.0)
        };
        let deviation =
            median(samples.iter().map(|sample| (miss(sample).max(sample.spread), sample.weight)))?;
        let near = samples.iter().filter(|sample| miss(sample) <= 4.0 * deviation + 0.02 * middle);
        let (time, steps) = near.fold((0.0, 0.0), |(time, steps), sample| {
            (
                time + sample.step_time * sample.steps * sample.weight,
                steps + sample.steps * sample.weight,
            )
        });
        Some(StepBaseline {
            step_time: time / steps,
            deviation,
            intervals: samples.iter().map(|sample| sample.weight).sum(),
        })
    }

    pub fn at_end(&self) -> Option<StepBaseline> {
        self.around(self.timings.len())
    }
}

fn samples<'a>(timings: impl Iterator<Item = &'a Timing>, disturbed_too: bool) -> Vec<Sample> {
    let (mut samples, mut room) = (Vec::new(), WINDOW);
    for Timing { stretch, paused, .. } in
        timings.take(REACH).filter(|timing| disturbed_too || !timing.disturbed)
    {
        let (step_time, weight) =
            ((stretch.length() - paused).max(0.0) / stretch.steps(), stretch.intervals.min(room));
        samples.push(Sample {
            step_time,
            steps: stretch.steps() / stretch.intervals,
            spread: stretch.spread,
            weight,
        });
        room -= weight;
        if room <= 0.0 {
            break;
        }
    }
    samples
}

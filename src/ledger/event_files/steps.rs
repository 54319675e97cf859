//! Compares the steps of a log with those of event files.

use crate::ledger::attempts::track::{SeriesPart, Stretch, Track, TrackPoint};
use crate::model::digest::StepSeries;
use crate::util::statistics::median;
use crate::util::time::Time;

/// Two clocks agree on a step if they are within this of each other, plus the shorter reporting
/// interval. A printed timestamp has whole seconds, and so has a bar's clock.
pub const CLOCK_TOLERANCE_SECS: f64 = 2.0;
/// How many steps are compared, at most, to find how far two clocks are apart.
const MAX_COMPARED_STEPS: usize = 16;

/// The steps of one process, in a log or in event files.
pub struct Steps {
    pub track: Track,
}

/// By how much the clock of event files is ahead of a log's, at the steps that both have.
#[derive(Clone, Copy)]
pub struct ClockOffset {
    pub secs: f64,
    /// How far a single step may be from `secs`.
    pub tolerance_secs: f64,
    /// Every compared step is within the tolerance.
    pub is_constant: bool,
}

impl Steps {
    pub fn from_series<'a>(all_series: impl IntoIterator<Item = &'a StepSeries>) -> Option<Self> {
        let with_points = all_series.into_iter().filter(|series| !series.points.is_empty());
        let parts: Vec<SeriesPart<'_>> = with_points
            .map(|series| SeriesPart { source_index: 0, series, points: &series.points })
            .collect();
        Some(Self { track: Track::merge(&parts)? })
    }

    pub fn last(&self) -> TrackPoint {
        self.track.last()
    }

    /// Returns the mean seconds per step, pauses included, or 0 if there is only one step.
    pub fn step_secs(&self) -> f64 {
        let secs = Stretch::single(self.track.first, self.last()).step_secs();
        if secs.is_finite() { secs } else { 0.0 }
    }

    pub fn interval_secs(&self) -> f64 {
        self.track.stride * self.step_secs()
    }

    /// Returns when a step ended. Beyond either end, the steps are taken to go on at the mean pace.
    pub fn time_of(&self, step: f64) -> Time {
        let stretches = &self.track.stretches;
        match stretches.get(stretches.partition_point(|stretch| stretch.to.step < step)) {
            Some(stretch) if step >= stretch.from.step => {
                stretch.from.at + (step - stretch.from.step) * stretch.step_secs()
            }
            Some(first) => first.from.at - (first.from.step - step) * self.step_secs(),
            None => self.last().at + (step - self.last().step) * self.step_secs(),
        }
    }

    /// Compares these steps of a log with those of an event file. Returns `None` if they have none
    /// in common, or if the log lacks their numbers or times.
    pub fn clock_offset(&self, file: &Self) -> Option<ClockOffset> {
        let first = self.track.first.step.max(file.track.first.step);
        let last = self.last().step.min(file.last().step);
        if !self.track.numbered || !self.track.timed || first > last {
            return None;
        }
        // Between two step lines a time is interpolated, so compare at the sparser lines.
        let sparser = if self.track.stride > file.track.stride { self } else { file };
        let ends = sparser.track.stretches.iter().map(|stretch| stretch.to.step);
        let mut steps: Vec<f64> = ends.chain([sparser.track.first.step]).collect();
        steps.retain(|step| (first..=last).contains(step));
        if steps.len() < 2 {
            steps.extend([first, last]);
        }
        let compared = steps.iter().step_by(steps.len().div_ceil(MAX_COMPARED_STEPS));
        let offsets: Vec<f64> = compared.map(|at| file.time_of(*at) - self.time_of(*at)).collect();
        let secs = median(offsets.iter().map(|offset| (*offset, 1.0)))?;
        let tolerance_secs = CLOCK_TOLERANCE_SECS + self.interval_secs().min(file.interval_secs());
        let is_constant = offsets.iter().all(|offset| (offset - secs).abs() <= tolerance_secs);
        Some(ClockOffset { secs, tolerance_secs, is_constant })
    }
}

//! Compares the steps of a log with those of event files, and converts between their numberings.

use super::log::Log;
use super::process::Process;
use crate::ledger::attempts::track::{SeriesPart, Stretch, Track, TrackPoint};
use crate::model::digest::StepSeries;
use crate::util::statistics::median;
use crate::util::time::Time;

/// Two clocks agree on a step if they are within this of each other, plus the shorter reporting
/// interval. A printed timestamp has whole seconds, and so has a bar's clock.
const CLOCK_TOLERANCE_SECS: f64 = 2.0;
/// How many steps are compared, at most, to find how far two clocks are apart.
const MAX_COMPARED_STEPS: usize = 16;
/// Two sources count the same steps if their paces, or their last steps, are within this factor.
/// Gradient accumulation makes a difference of at least two.
const MAX_SAME_COUNT_FACTOR: f64 = 1.6;

/// Two sources begin or end at the same step if they are within this many reporting intervals.
const MAX_SAME_STEP_INTERVALS: f64 = 2.0;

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

/// How to turn the step of an event file into the log's number for it.
///
/// Lightning's bar counts batches from 1, and its event files count optimizer steps from 0. Keras's
/// bar counts batches, and its event files count epochs.
#[derive(Clone, Copy)]
pub struct Numbering {
    /// The log's steps for each step of an event file.
    pub scale: f64,
    offset: f64,
    /// The job's total, which only a log gives.
    pub total_steps: Option<u64>,
}

impl Numbering {
    /// Adds this many steps, and changes nothing else.
    pub fn shifted_by(offset: f64) -> Self {
        Self { scale: 1.0, offset, total_steps: None }
    }

    /// `log` has most step lines. Each restart of a container has a log of its own, so the last
    /// step may be in another of the `logs`.
    pub fn find(log: &Log<'_>, logs: &[Log<'_>], processes: &[Process]) -> Self {
        let mut files: Vec<Steps> = Vec::new();
        let mut is_file_zero_based = false;
        for Process { digest, .. } in processes {
            for series in &digest.series {
                is_file_zero_based = digest.profiles[series.profile].traits.zero_based;
                files.extend(Steps::from_series([series]));
            }
        }
        let mut logged: Vec<&Steps> = log.all_steps().collect();
        if log.digest().is_dated() {
            let dated = logs.iter().filter(|log| log.digest().is_dated());
            logged = dated.flat_map(Log::all_steps).collect();
            logged.sort_by(|a, b| a.last().at.total_cmp(&b.last().at));
        }
        logged.retain(|steps| steps.track.numbered);
        let declared = log.events.declared_total(log.events.span.1);
        let total_steps = logged.last().and_then(|steps| steps.track.total_steps).or(declared);
        let files: Vec<&Steps> = files.iter().collect();
        let Some((in_log, in_file)) = fullest(&logged).zip(fullest(&files)) else {
            return Self { scale: 1.0, offset: 0.0, total_steps };
        };

        let scale = find_scale(&logged, &files, &in_log.track, &in_file.track);
        let profile = log.events.precedence.step_profile();
        let is_log_zero_based = profile.is_some_and(|profile| profile.zero_based);
        let by_profiles = f64::from(is_file_zero_based) * scale - f64::from(is_log_zero_based);
        // A custom loop gives its line and its scalar the same number, whatever it counts from.
        let starts_alike = scale == 1.0
            && in_log.track.bar_appeared.is_none()
            && files.iter().any(|file| file.track.first_step == in_log.track.first_step);
        Self { scale, offset: if starts_alike { 0.0 } else { by_profiles }, total_steps }
    }

    pub fn to_log_step(self, file_step: f64) -> f64 {
        file_step * self.scale + self.offset
    }
}

fn fullest<'a>(all: &[&'a Steps]) -> Option<&'a Steps> {
    all.iter().copied().max_by_key(|steps| steps.track.step_lines)
}

/// Returns the log's steps for each step of an event file. That is 1 unless the two clearly differ:
/// in their paces if the log has times, and otherwise in their last steps.
fn find_scale(logged: &[&Steps], files: &[&Steps], in_log: &Track, in_file: &Track) -> f64 {
    // Other attempts may have had another pace, so one that plainly has the log's steps decides.
    let has_same_steps = |logged: &Steps, file: &Steps| {
        let (one, other) = (&logged.track, &file.track);
        let reach = MAX_SAME_STEP_INTERVALS * one.stride.max(other.stride);
        (one.first_step - other.first_step).abs() <= reach
            && (one.last().step - other.last().step).abs() <= reach
            && one.last().step - one.first_step > 2.0 * reach
    };
    if logged.last().is_some_and(|last| files.iter().any(|file| has_same_steps(last, file))) {
        return 1.0;
    }
    let last_step = |all: &[&Steps]| all.last().map_or(0.0, |steps| steps.last().step) + 1.0;
    let by_last_steps = last_step(logged) / last_step(files);
    let by_paces = Some(mean_step_secs(files) / mean_step_secs(logged)).filter(|ratio| {
        ratio.is_normal() && in_log.timed && in_log.lag == 0.0 && !in_log.is_buffered()
    });
    let ratio = by_paces.unwrap_or(by_last_steps);
    let misfit = |scale: f64| (scale / ratio).max(ratio / scale);

    let to_whole =
        |ratio: f64| if ratio >= 1.0 { ratio.round() } else { ratio.recip().round().recip() };
    let candidates = [
        Some(1.0),
        in_log.epoch_length.filter(|_| in_file.stride == 1.0).map(|length| length as f64),
        in_log.bar_appeared.is_none().then(|| in_log.stride / in_file.stride),
        // A log may simply be shorter than the event files, so the paces must bear this out.
        by_paces.map(|_| to_whole(by_last_steps)),
        by_paces.map(to_whole),
    ];
    let mut candidates = candidates.into_iter().flatten();
    candidates.find(|scale| misfit(*scale) <= MAX_SAME_COUNT_FACTOR).unwrap_or(1.0)
}

fn mean_step_secs(all: &[&Steps]) -> f64 {
    let wholes = || all.iter().map(|steps| Stretch::single(steps.track.first, steps.last()));
    wholes().map(|whole| whole.duration()).sum::<f64>()
        / wholes().map(|whole| whole.steps()).sum::<f64>()
}

//! Converts the steps of event files to the numbers that a log has for them.

use super::log::Log;
use super::process::Process;
use super::steps::Steps;
use crate::ledger::attempts::track::{Stretch, Track};

/// Two sources count the same steps if their paces, or their last steps, are within this factor.
/// Gradient accumulation makes a difference of at least two.
const MAX_SAME_COUNT_FACTOR: f64 = 1.6;
/// Two sources begin or end at the same step if they are within this many reporting intervals.
const MAX_SAME_STEP_INTERVALS: f64 = 2.0;

/// How to turn the step of an event file into the log's number for it.
///
/// Lightning's bar counts batches from 1, and its event files count optimizer steps from 0. Keras's
/// bar counts batches, and its event files count epochs.
#[derive(Clone, Copy)]
pub struct Numbering {
    /// The log's steps for each step of an event file.
    scale: f64,
    offset: f64,
    /// The job's total, which only a log gives.
    total_steps: Option<u64>,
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

    /// Gives the process's steps their new numbers.
    pub fn apply(self, process: &mut Process) {
        let convert = |step: u64| (step as f64 * self.scale + self.offset).round().max(0.0) as u64;
        for series in &mut process.digest.series {
            series.convert_steps(convert, self.scale);
            let total = self.total_steps.filter(|total| series.last_step() <= Some(*total));
            series.total_steps = total;
        }
        for event in &mut process.digest.events {
            event.step = event.step.map(convert);
            event.previous_steps.iter_mut().for_each(|(_, step)| *step = convert(*step));
        }
        for sample in process.digest.profiles.iter_mut().flat_map(|profile| &mut profile.samples) {
            sample.step = sample.step.map(convert);
        }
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

//! Decides, for each part of a log, whether it or the event files supply the steps, and converts its
//! times. The source that times the steps better supplies them, and the other adds any later ones.

use std::borrow::Cow;

use super::log::{Log, LogPart};
use super::pairing::Pairs;
use super::process::FilePart;
use super::steps::Steps;
use crate::ledger::normalize::checkpoint_numbers::unchecked_number;
use crate::ledger::normalize::lookup::MAX_DISORDER_SECS;
use crate::model::digest::{Digest, ReadingHistory, StepSeries, TimeBasis};
use crate::model::event_file::MAX_FLUSH_DELAY_SECS;
use crate::util::time::Time;

/// Fewer step lines than this show no pace.
const MIN_STEP_LINES: u64 = 3;
/// A log lacks its beginning if event files start this many of its reporting intervals before it.
const MAX_UNLOGGED_INTERVALS: f64 = 2.0;
/// Keeps lines that are placed at one step in the order of the log.
pub const LINE_SEPARATION_SECS: f64 = 1e-5;

/// How one part of a log is merged with its parts of event files.
pub struct Plan<'a> {
    pub part: &'a LogPart<'a>,
    pub files: &'a [&'a FilePart],
    /// The log's steps, and those in the event file that has most of them.
    pub steps: Option<(&'a Steps, &'a Steps)>,
    /// The log's steps count, and not those of the event files.
    pub keeps_log_steps: bool,
    /// The log's step lines have true times.
    pub has_prompt_steps: bool,
    /// The log's clock is a real one, apart from its zone.
    pub is_dated: bool,
    /// The numbers in the part's lines are high enough to be steps, and not epochs.
    pub numbers_count_steps: bool,
    /// The seconds to add to the log's times.
    pub shift_secs: f64,
    /// Where the part must lie if the log has no dates.
    pub earliest: Time,
    latest: Time,
}

/// Returns the plan for each part of the log.
pub fn plan<'a>(log: &'a Log<'a>, pairs: &'a Pairs<'a>, zone_secs: f64) -> Vec<Plan<'a>> {
    let mut plans: Vec<Plan<'a>> = (log.parts.iter().zip(pairs))
        .map(|(part, files)| Plan::new(log, part, files, zone_secs))
        .collect();
    // With no dates, a part that no event file shows ends just before the next one that some does,
    // or else it follows the last one.
    let mut next_start = f64::MAX;
    for plan in plans.iter_mut().rev() {
        if !plan.is_dated && plan.files.is_empty() && next_start < f64::MAX {
            plan.shift_secs = next_start - MAX_DISORDER_SECS - plan.part.end;
        }
        plan.latest = next_start;
        if !plan.files.is_empty() || next_start < f64::MAX {
            next_start = plan.new_time(plan.part.start);
        }
    }
    let mut previous_end = f64::MIN;
    for plan in &mut plans {
        if !plan.is_dated && plan.files.is_empty() && plan.latest == f64::MAX {
            plan.shift_secs = previous_end + MAX_DISORDER_SECS - plan.part.start;
        }
        plan.earliest = previous_end;
        let file_end = plan.files.last().map_or(f64::MIN, |file| file.end);
        previous_end = plan.new_time(plan.part.end).max(file_end) + LINE_SEPARATION_SECS;
    }
    plans
}

impl<'a> Plan<'a> {
    fn new(
        log: &Log<'_>,
        part: &'a LogPart<'a>,
        files: &'a [&'a FilePart],
        zone_secs: f64,
    ) -> Self {
        let basis = log.digest().basis;
        let step_profile = log.events.precedence.step_profile();
        let in_files = files.iter().filter_map(|file| file.steps.as_ref());
        let steps = part.steps.as_ref().zip(in_files.max_by_key(|steps| steps.track.step_lines));
        let offset = steps.and_then(|(logged, in_file)| logged.clock_offset(in_file));
        let clocks_agree = offset.is_some_and(|offset| {
            offset.is_constant
                && (basis < TimeBasis::Reading
                    || (offset.secs - zone_secs).abs() <= offset.tolerance_secs)
        });
        let is_prompt = part.numbered_steps().is_some_and(|logged| {
            let track = &logged.track;
            // A bar has its own clock, however late its frames arrive.
            let was_buffered = track.lag > MAX_DISORDER_SECS && track.bar_appeared.is_none();
            track.timed && !track.interpolated && !track.is_buffered() && !was_buffered
        });
        let has_prompt_steps = is_prompt && (clocks_agree || basis >= TimeBasis::Framework);
        let keeps_log_steps = steps.is_none_or(|(logged, in_file)| {
            let (logged, in_file) = (&logged.track, &in_file.track);
            let has_beginning =
                logged.first_step - in_file.first_step <= MAX_UNLOGGED_INTERVALS * logged.stride;
            let is_file_better = clocks_agree
                && (in_file.stride < logged.stride
                    || (in_file.stride == logged.stride && basis != TimeBasis::Runtime));
            // A bar's clock starts again with each epoch, and leaves out the time between two.
            // Keras's bar, even if it is timed, shows an epoch's last step only after validation.
            let hides_epoch_gaps = basis < TimeBasis::Framework
                || step_profile.is_some_and(|profile| profile.hidden_pauses);
            let shows_epoch_gaps = hides_epoch_gaps
                && logged.epoch_length.is_some_and(|steps| steps as f64 >= 2.0 * in_file.stride);
            has_prompt_steps
                && !shows_epoch_gaps
                && has_beginning
                && logged.step_lines >= MIN_STEP_LINES
                && !is_file_better
        });
        // The agent's dates for a backlog are no better than none, if the event files contradict them.
        let is_contradicted = basis == TimeBasis::Reading && is_prompt && !clocks_agree;
        let is_dated = basis >= TimeBasis::Reading && !(is_contradicted && steps.is_some());
        let shift_secs = match (offset, files.first()) {
            _ if is_dated => zone_secs,
            (Some(offset), _) if keeps_log_steps => offset.secs,
            (_, first) => first.map_or(0.0, |file| file.start - part.start),
        };
        let highest_number = part.events.iter().filter_map(|event| unchecked_number(event)).max();
        let last_step = files.iter().rev().find_map(|file| Some(file.steps.as_ref()?.last().step));
        Self {
            part,
            files,
            steps,
            keeps_log_steps,
            has_prompt_steps,
            is_dated,
            numbers_count_steps: 2.0 * highest_number.unwrap_or(0) as f64
                > last_step.unwrap_or(0.0),
            shift_secs,
            earliest: f64::MIN,
            latest: f64::MAX,
        }
    }

    /// Whether the log shows each step as it is done, however late the event files do.
    pub fn is_log_up_to_date(&self) -> bool {
        let is_ahead = |(logged, in_file): (&Steps, &Steps)| {
            logged.last().step + logged.track.stride > in_file.last().step
        };
        self.has_prompt_steps && self.is_dated && self.steps.is_none_or(is_ahead)
    }

    /// Returns the event files' time for a time in this part of the log.
    pub fn new_time(&self, at: Time) -> Time {
        if self.is_dated {
            return at + self.shift_secs;
        }
        let by_step = self.steps.filter(|_| !self.keeps_log_steps).map(|(logged, _)| {
            let step = logged.track.step_at(at);
            step.map_or(self.files[0].start, |step| self.time_of_log_step(step))
        });
        by_step.unwrap_or(at + self.shift_secs).min(self.latest).max(self.earliest)
    }

    /// Returns when a step of the log ended. Without step numbers, `step` counts its lines from 1.
    pub fn time_of_log_step(&self, step: f64) -> Time {
        let Some((logged, in_file)) = self.steps else { return self.files[0].start };
        let file_track = &in_file.track;
        let step = match logged.track.numbered {
            true => step,
            false => file_track.first_step + (step - 1.0) * file_track.stride,
        };
        let last = in_file.last();
        let at = if self.has_prompt_steps && step > last.step {
            // Between two lines the log's times are interpolated, so go from one that both have.
            let lines_back = ((logged.last().step - last.step) / logged.track.stride).ceil();
            let shared_step = logged.last().step - lines_back * logged.track.stride;
            let at =
                in_file.time_of(shared_step) + logged.time_of(step) - logged.time_of(shared_step);
            at.max(last.at)
        } else {
            in_file.time_of(step)
        };
        // Only the last flush can be missing from an event file.
        let max_unwritten_secs = MAX_FLUSH_DELAY_SECS + in_file.interval_secs();
        let latest = if self.has_prompt_steps { f64::MAX } else { last.at + max_unwritten_secs };
        at.min(latest).min(self.latest).max(self.files[0].start)
    }

    /// Returns the log's series that count, on the event files' clock.
    pub fn log_series(&self) -> Vec<StepSeries> {
        let is_kept = |series: &&StepSeries| {
            self.keeps_log_steps && !series.points.is_empty() && (self.is_dated || series.timed)
        };
        let mut kept: Vec<StepSeries> =
            self.part.series.iter().map(Cow::as_ref).filter(is_kept).cloned().collect();
        kept.iter_mut().for_each(|series| series.change_times(|at| *at = self.new_time(*at)));
        kept
    }

    /// Returns the readings of the log's step lines, with the step numbers of the event files.
    fn logged_readings(&self) -> Vec<ReadingHistory> {
        let mut all = Vec::new();
        for series in &self.part.series {
            let mut readings = series.readings.clone();
            if !series.numbered {
                let Some((_, in_file)) = self.steps else { continue };
                // As in `time_of_log_step`, each line is taken for one record of the event file.
                let (first_step, stride) = (in_file.track.first_step, in_file.track.stride);
                let convert = |line: u64| {
                    (first_step + line.saturating_sub(series.first_step) as f64 * stride) as u64
                };
                readings.iter_mut().for_each(|history| history.number_lines(convert, stride));
            }
            all.append(&mut readings);
        }
        all
    }

    /// Returns the series of the event file at this position, unless the log's series stand for it.
    /// Whichever has fewer steps gets the other's later ones.
    pub fn file_series(
        &self,
        position: usize,
        process: &Digest,
        from_log: &mut [StepSeries],
    ) -> Option<StepSeries> {
        let file = self.files[position];
        let mut series = process.series.get(file.series)?.clone();
        let Some(logged) = &self.part.steps else { return Some(series) };
        if self.keeps_log_steps {
            let last_logged_at = self.new_time(logged.last().at);
            if file.start > last_logged_at {
                return Some(series);
            }
            let numbered = from_log.iter_mut().filter(|series| series.numbered);
            let furthest = numbered.max_by_key(|series| series.last_step())?;
            let in_file = file.steps.as_ref()?;
            // If the clocks disagree, the two may not count the same steps.
            if logged.clock_offset(in_file).is_some_and(|offset| offset.is_constant) {
                furthest.extend_from(&series);
            }
            return None;
        }

        series.total_steps = logged.track.total_steps.or(series.total_steps);
        if logged.track.tflops.1 > 0 {
            series.tflops = logged.track.tflops;
        }
        series.readings.extend(self.logged_readings());
        let is_last = self.files[position + 1..].iter().all(|later| later.steps.is_none());
        if is_last && logged.track.numbered {
            let stride = series.stride;
            let ends = logged.track.stretches.iter().map(|stretch| stretch.to.step);
            let last_written = series.last_step()? as f64;
            for step in ends.filter(|step| *step > last_written) {
                series.push(step as u64, self.time_of_log_step(step));
            }
            series.stride = stride;
        }
        Some(series)
    }
}

//! Writes the digest of a log together with the event files that it is paired with.
//!
//! For each part of the log, the source that times the steps better supplies them, and the other
//! adds any that came later. Lines with no time of their own get that of the step before them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::log::{Log, LogPart};
use super::pairing::Pairs;
use super::process::{FilePart, Process};
use super::steps::Steps;
use crate::ledger::normalize::checkpoint_numbers::unchecked_number;
use crate::ledger::normalize::lookup::{MAX_DISORDER_SECS, between};
use crate::model::digest::{Digest, EventKind, LifecycleEvent, StepSeries, TimeBasis};
use crate::model::event_file::MAX_FLUSH_DELAY_SECS;
use crate::util::time::Time;

/// Fewer step lines than this show no pace.
const MIN_STEP_LINES: u64 = 3;
/// A log lacks its beginning if event files start this many of its reporting intervals before it.
const MAX_UNLOGGED_INTERVALS: f64 = 2.0;
/// Keeps lines that are placed at one step in the order of the log.
const LINE_SEPARATION_SECS: f64 = 1e-5;

/// Returns the merged digest. A process that is not yet `taken` by another log also brings its
/// start, its evaluations and its values, and is then added to that set.
pub fn combine(
    log: &Log<'_>,
    pairs: &Pairs<'_>,
    processes: &[Process],
    zone_secs: f64,
    taken: &mut BTreeSet<usize>,
) -> Digest {
    let mut digest = log.digest().clone();
    if pairs.iter().all(Vec::is_empty) {
        digest.shift(zone_secs);
        return digest;
    }
    let plans = plan(log, pairs, zone_secs);
    digest.series.clear();
    digest.events.clear();
    digest.change_times(|at| {
        let index = plans.partition_point(|plan| plan.part.start <= *at).saturating_sub(1);
        *at = plans[index].new_time(*at);
    });
    if !digest.is_dated() {
        digest.basis = TimeBasis::Framework;
        digest.silences.clear();
    }

    let mut previous_end: Option<Time> = None;
    // Where the profiles of each process begin among those of the digest.
    let mut first_profiles: BTreeMap<usize, usize> = BTreeMap::new();
    for plan in &plans {
        let mut events = plan.placed_events();
        // The steps that event files add to the previous part could hide this part's restart.
        if let Some(first) = events.first().filter(|first| first.is_startup())
            && plan.files.is_empty()
            && previous_end.is_some()
        {
            events.insert(
                0,
                LifecycleEvent { kind: EventKind::Start, is_launch: true, ..first.clone() },
            );
        }
        let mut from_log = plan.log_series();
        for (position, file) in plan.files.iter().enumerate() {
            let process = &processes[file.process].digest;
            let first_profile = *first_profiles.entry(file.process).or_insert_with(|| {
                let mut added = Digest { series: Vec::new(), ..process.clone() };
                if taken.insert(file.process) {
                    plan.choose_events(&mut added, &mut events, file);
                } else {
                    added.events.clear();
                    added.event_file.iter_mut().for_each(|file| file.damaged_records = 0);
                }
                digest.add_concurrent(added)
            });
            // The log may add steps that the process did not live to flush.
            let mut end = file.end;
            if let Some(mut series) = plan.file_series(position, process, &mut from_log) {
                series.profile += first_profile;
                end = series.points.last().map_or(end, |point| point.at.max(end));
                digest.series.push(series);
            }
            if let Some(end) = previous_end.replace(end).filter(|_| file.series == 0) {
                digest.silences.extend(wait_for_restart(end, file.start, &events));
            }
        }
        let last_logged = from_log.iter().filter_map(|series| series.points.last());
        let last_logged_at = last_logged.map(|point| point.at).reduce(f64::max);
        digest.series.append(&mut from_log);
        events.iter().for_each(|event| digest.extend_span(event.until));
        let last_stop = events.iter().rfind(|event| !event.is_startup());
        previous_end = [previous_end, last_logged_at, last_stop.map(|event| event.until)]
            .into_iter()
            .flatten()
            .reduce(f64::max);
        digest.events.append(&mut events);
    }

    digest.series.sort_by(|a, b| a.points[0].at.total_cmp(&b.points[0].at));
    digest.events.sort_by(|a, b| a.at.total_cmp(&b.at));
    let last_steps = digest.series.iter().filter_map(|series| series.points.last());
    let last_step_at = last_steps.map(|point| point.at).reduce(f64::max);
    last_step_at.into_iter().for_each(|at| digest.extend_span(at));
    if let Some(event_file) = &mut digest.event_file {
        let first = &plans[0];
        event_file.log_began_at = first.is_dated.then(|| first.new_time(first.part.start));
        if plans.last().is_some_and(Plan::is_log_up_to_date) {
            event_file.flush_delay_secs = Some(0.0);
        }
    }
    digest
}

/// Returns the period with no process: from the end of one, or a later line of its, to the first
/// start-up line of the next, or else to when that opened its event file.
fn wait_for_restart(end: Time, opened_at: Time, lines: &[LifecycleEvent]) -> Option<(Time, Time)> {
    let lines = between(lines, end..opened_at, |line| line.at);
    let from = lines.iter().rfind(|line| !line.is_startup()).map_or(end, |line| line.until);
    let to = lines.iter().find(|line| line.at > from).map_or(opened_at, |line| line.at);
    (from < to).then_some((from, to))
}

/// How one part of a log is merged with its parts of event files.
struct Plan<'a> {
    part: &'a LogPart<'a>,
    files: &'a [&'a FilePart],
    /// The log's steps, and those in the event file that has most of them.
    steps: Option<(&'a Steps, &'a Steps)>,
    /// The log's steps count, and not those of the event files.
    keeps_log_steps: bool,
    /// The log's step lines have true times.
    has_prompt_steps: bool,
    /// The log's clock is a real one, apart from its zone.
    is_dated: bool,
    /// The numbers in the part's lines are high enough to be steps, and not epochs.
    numbers_count_steps: bool,
    /// The seconds to add to the log's times.
    shift_secs: f64,
    /// Where the part must lie if the log has no dates.
    earliest: Time,
    latest: Time,
}

fn plan<'a>(log: &'a Log<'a>, pairs: &'a Pairs<'a>, zone_secs: f64) -> Vec<Plan<'a>> {
    let mut plans: Vec<Plan<'a>> = (log.parts.iter().zip(pairs))
        .map(|(part, files)| Plan::new(part, files, log.digest().basis, zone_secs))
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
        part: &'a LogPart<'a>,
        files: &'a [&'a FilePart],
        basis: TimeBasis,
        zone_secs: f64,
    ) -> Self {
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
            let shows_epoch_gaps = basis < TimeBasis::Framework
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
    fn is_log_up_to_date(&self) -> bool {
        let is_ahead = |(logged, in_file): (&Steps, &Steps)| {
            logged.last().step + logged.track.stride > in_file.last().step
        };
        self.has_prompt_steps && self.is_dated && self.steps.is_none_or(is_ahead)
    }

    /// Returns the event files' time for a time in this part of the log.
    fn new_time(&self, at: Time) -> Time {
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
    fn time_of_log_step(&self, step: f64) -> Time {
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
    fn log_series(&self) -> Vec<StepSeries> {
        let is_kept = |series: &&StepSeries| {
            self.keeps_log_steps && !series.points.is_empty() && (self.is_dated || series.timed)
        };
        let mut kept: Vec<StepSeries> =
            self.part.series.iter().map(Cow::as_ref).filter(is_kept).cloned().collect();
        kept.iter_mut().for_each(|series| series.change_times(|at| *at = self.new_time(*at)));
        kept
    }

    /// Returns the series of the event file at this position, unless the log's series stand for it.
    /// Whichever has fewer steps gets the other's later ones.
    fn file_series(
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
        series.tflops = logged.track.tflops;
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

    /// Returns the part's events, on the event files' clock.
    fn placed_events(&self) -> Vec<LifecycleEvent> {
        let mut placed: Vec<LifecycleEvent> = Vec::new();
        let has_file_steps = self.files.iter().any(|file| file.steps.is_some());
        let has_own_steps = self.keeps_log_steps && self.part.steps.is_some();
        for &event in self.part.events {
            let mut event = event.clone();
            if has_own_steps || !has_file_steps || (self.is_dated && event.timed) {
                (event.at, event.until) = (self.new_time(event.at), self.new_time(event.until));
                if let Some(at) = self.step_within_timestamp(&event).filter(|_| !has_own_steps) {
                    event.at = at + LINE_SEPARATION_SECS;
                    event.until = event.until.max(event.at);
                }
                if !has_own_steps && !self.has_prompt_steps {
                    event.previous_steps.clear();
                }
            } else if let Some(at) = self.time_by_steps(&event) {
                let earliest = placed.last().map_or(self.earliest, |previous| previous.at);
                event.at = at.max(earliest) + LINE_SEPARATION_SECS;
                (event.until, event.timed, event.secs_since_step_line) = (event.at, false, None);
                if self.part.numbered_steps().is_none() {
                    event.previous_steps.clear();
                }
            } else {
                continue;
            }
            placed.push(event);
        }
        placed
    }

    /// Returns the time of the step after which a pause began, if the pause's timestamp has whole
    /// seconds and so seems to lie before that step.
    fn step_within_timestamp(&self, event: &LifecycleEvent) -> Option<Time> {
        let begins_pause = matches!(event.kind, EventKind::SaveStart | EventKind::EvalStart);
        let in_file = self.files.iter().rfind(|file| file.start <= event.at)?.steps.as_ref()?;
        let ends =
            between(&in_file.track.stretches, event.at..event.at + 1.0, |stretch| stretch.to.at);
        ends.last().filter(|_| begins_pause && event.at.fract() == 0.0).map(|stretch| stretch.to.at)
    }

    /// Places an event whose line has no true time, or returns `None` if nothing shows its step.
    fn time_by_steps(&self, event: &LifecycleEvent) -> Option<Time> {
        let with_steps = || self.files.iter().filter(|file| file.steps.is_some());
        let (first, last) = (with_steps().next()?, with_steps().next_back()?);
        let first_line_at = self.part.steps.as_ref().map(|logged| logged.track.first.at);
        let is_before_steps = match self.part.steps.as_ref().map(|logged| &logged.track) {
            None => event.is_startup(),
            // The lines of a flush have one time, so only their order shows which came first.
            Some(track) if track.is_buffered() => {
                event.previous_steps.is_empty() && event.at <= track.first.at + MAX_DISORDER_SECS
            }
            Some(track) => event.at < track.first.at,
        };
        let own_time = self.is_dated.then_some(event.at + self.shift_secs);
        if is_before_steps && event.is_startup() {
            // The line's time is that of an earlier line, which may still tell the process.
            let mut not_ended = with_steps().filter(|file| Some(file.end) >= own_time);
            let opened_at = not_ended.next().unwrap_or(last).start;
            return Some(own_time.filter(|at| *at < opened_at).unwrap_or(opened_at));
        }
        let last_logged_at = self.part.numbered_steps().map(|logged| logged.last().step);
        let end = last_logged_at.map_or(last.end, |step| self.time_of_log_step(step).max(last.end));
        let is_after_steps =
            self.part.steps.as_ref().is_none_or(|logged| event.at >= logged.last().at);
        if is_after_steps && (event.kind == EventKind::End || event.failure().is_some()) {
            // With no steps in the log, its own time is all that tells which process printed it.
            let mut not_ended = with_steps().filter(|file| Some(file.end) >= own_time);
            return Some(
                not_ended.next().filter(|_| first_line_at.is_none()).map_or(end, |file| file.end),
            );
        }
        let in_file = last.steps.as_ref()?;
        let named_step = event.step.map(|step| step as f64).filter(|step| {
            (in_file.track.first_step..=in_file.last().step + in_file.track.stride).contains(step)
        });
        let Some(logged) = &self.part.steps else {
            let number = unchecked_number(event).filter(|_| self.numbers_count_steps);
            let step = named_step.or(number.map(|number| number as f64))?;
            return Some(in_file.time_of(step).clamp(first.start, last.end));
        };
        if is_before_steps && named_step.is_none() {
            return Some(first.start);
        }
        let previous_step = self.part.series.iter().find_map(|series| {
            let (_, step) = event.previous_steps.iter().find(|(lane, _)| *lane == series.lane())?;
            let lines_before =
                if series.numbered { 0 } else { series.first_step.saturating_sub(1) };
            (series.numbered == logged.track.numbered).then(|| step.saturating_sub(lines_before))
        });
        let step = previous_step.map(|step| step as f64).or(logged.track.step_at(event.at));
        Some(match named_step.filter(|_| !logged.track.numbered || step.is_none()) {
            Some(step) => in_file.time_of(step),
            None => self.time_of_log_step(step?),
        })
    }

    /// Drops what the log and a process would both show. `added` is the process's digest.
    fn choose_events(&self, added: &mut Digest, logged: &mut Vec<LifecycleEvent>, file: &FilePart) {
        let is_evaluation = |event: &LifecycleEvent| {
            matches!(event.kind, EventKind::EvalStart | EventKind::EvalDone)
        };
        let log_times_evaluations = logged.iter().any(|event| {
            is_evaluation(event)
                && (event.duration.is_some() || self.keeps_log_steps || event.timed)
        });
        if log_times_evaluations {
            added.events.retain(|event| !is_evaluation(event));
        } else if added.events.iter().any(is_evaluation) {
            logged.retain(|event| !is_evaluation(event));
        }
        for kind in [EventKind::SaveDone, EventKind::End] {
            if logged.iter().any(|event| event.kind == kind) {
                added.events.retain(|event| event.kind != kind);
            }
        }
        // A file that was opened while the log's steps went on shows no restart.
        let is_among_log_steps = self.has_prompt_steps
            && self.part.steps.as_ref().is_some_and(|logged| {
                let steps = self.new_time(logged.track.first.at)..self.new_time(logged.last().at);
                steps.contains(&file.start) && file.steps.is_none()
            });
        if is_among_log_steps {
            added.events.retain(|event| event.kind != EventKind::Start);
        }
    }
}

//! Places the events of one part of a log among the steps of its event files. A line with no time of
//! its own gets that of the step before it.

use super::plan::{LINE_SEPARATION_SECS, Plan};
use super::process::FilePart;
use crate::ledger::normalize::checkpoint_numbers::unchecked_number;
use crate::ledger::normalize::lookup::{MAX_DISORDER_SECS, between};
use crate::model::digest::{Digest, EventKind, LifecycleEvent};
use crate::util::time::Time;

impl Plan<'_> {
    /// Returns the part's events, on the event files' clock.
    pub fn placed_events(&self) -> Vec<LifecycleEvent> {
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
    pub fn choose_events(
        &self,
        added: &mut Digest,
        logged: &mut Vec<LifecycleEvent>,
        file: &FilePart,
    ) {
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

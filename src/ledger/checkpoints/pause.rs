//! Saves and evaluations, pieced together from whichever of their lines the log has (rule 5).

use crate::ledger::attempts::attempt::{Attempt, Sourced};
use crate::ledger::attempts::track::Track;
use crate::model::digest::{EventKind, LifecycleEvent};
use crate::model::event::{Confirmed, Reason};
use crate::model::snapshot::Category;
use crate::util::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Pause {
    pub is_save: bool,
    /// Where on the track it lies. `None` is before the first report.
    pub step: Option<f64>,
    /// The step that it followed, where the report of that step came only after it.
    pub late_step: Option<f64>,
    /// The step's number, if the log gives it or the track is numbered.
    pub label: Option<u64>,
    /// Its own line gave the number.
    pub named: bool,
    /// When its first line came.
    pub seen: Time,
    pub start: Option<Time>,
    /// The latest that training is known to have been blocked.
    pub through: Option<Time>,
    pub duration: Option<f64>,
    /// Training is known to have gone on at `through`, or after `duration`.
    pub closed: bool,
    pub done: Option<Time>,
    /// Its framework prints a done line for a save that worked.
    pub needs_done: bool,
    /// Steps went on while it was being written.
    pub background: bool,
    pub path: Option<String>,
    pub inferred: bool,
    /// It is a checkpoint.
    pub complete: bool,
    /// Of an evaluation: the first and the last of its attempt's marks that give its results.
    pub results: Option<(usize, usize)>,
    announced: bool,
    progressed: bool,
    returned: bool,
    /// One of its lines says that no done line will come.
    waived: bool,
}

impl Pause {
    pub fn inferred_save(step: f64, numbered: bool, seen: Time) -> Self {
        let label = numbered.then_some(step as u64);
        Self {
            is_save: true,
            step: Some(step),
            label,
            seen,
            inferred: true,
            complete: true,
            ..Self::default()
        }
    }

    pub fn is_checkpoint(&self) -> bool {
        self.is_save
    }

    pub fn is_measured(&self) -> bool {
        self.closed
    }

    pub fn is_background(&self) -> bool {
        self.background
    }

    pub fn is_inferred(&self) -> bool {
        self.inferred
    }

    /// The step whose work it holds.
    pub fn saved_step(&self) -> Option<f64> {
        self.late_step.or(self.step)
    }

    pub fn category(&self) -> Category {
        if self.is_save { Category::Checkpoint } else { Category::Evaluation }
    }

    /// For how long it certainly blocked, if it began no earlier than `earliest`.
    pub fn known_cost(&self, earliest: Time) -> f64 {
        let seen_for = self.through.map(|through| through - self.start.unwrap_or(earliest));
        match self.duration {
            // An evaluation of several sets prints a duration for each.
            Some(duration) if !self.is_save && self.start.is_some() => {
                duration.max(seen_for.unwrap_or(0.0))
            }
            duration => duration.or(seen_for).unwrap_or(0.0).max(0.0),
        }
    }

    /// When it began, as far as its own lines tell.
    pub fn began(&self) -> Option<Time> {
        self.start.or(self.through.zip(self.duration).map(|(through, duration)| through - duration))
    }

    /// Whether it is a save that ran beside the steps and never said when it let them go on.
    /// `cost` is the delay that it turned out to cause.
    pub fn let_go_silently(&self, cost: f64) -> bool {
        self.is_bracketed() && (self.background || cost < 0.8 * self.known_cost(self.seen) - 1.0)
    }

    /// Takes the time from its start to its done line as an upper bound, and no longer as its cost.
    pub fn move_to_background(&mut self) {
        if self.is_bracketed() {
            (self.background, self.closed, self.through) = (true, false, None);
        }
    }

    /// Whether it said that training goes on, and never that it was durable.
    pub fn returned_unconfirmed(&self) -> bool {
        self.returned && self.done.is_none()
    }

    fn is_bracketed(&self) -> bool {
        self.needs_done
            && self.done.is_some()
            && self.start.is_some()
            && !self.returned
            && self.duration.is_none()
    }

    fn take(&mut self, line: &Sourced<'_>, track: Option<&Track>) {
        let mark = line.mark;
        let (at, until) = (mark.timed.then_some(mark.at), mark.timed.then_some(mark.until));
        self.path = self.path.take().or_else(|| mark.path.clone());
        if mark.step.is_some() {
            (self.label, self.named) = (mark.step, true);
        }
        match mark.what {
            EventKind::SaveStart | EventKind::EvalStart | EventKind::SaveProgress => {
                if mark.what != EventKind::SaveProgress {
                    self.start = self.start.or(at);
                    self.waived |= mark.confirmed == Confirmed::Never;
                    self.needs_done =
                        self.is_save && !self.waived && (self.needs_done || line.needs_done());
                }
                (self.announced, self.progressed) =
                    (true, self.progressed || mark.what == EventKind::SaveProgress);
                if !self.returned
                    && !self.closed
                    && (mark.what == EventKind::SaveProgress || mark.until > mark.at)
                {
                    self.through = until.or(self.through);
                }
            }
            EventKind::SaveReturned => {
                self.needs_done |= line.needs_done();
                self.duration = mark.duration.or(self.duration);
                if !self.returned {
                    self.through = at.or(self.through);
                }
                (self.returned, self.closed) =
                    (true, self.closed || at.is_some() || mark.duration.is_some());
                self.background |= mark.duration.is_none() && self.done.is_none();
            }
            _ => {
                self.done = Some(mark.at);
                let step_then =
                    track.and_then(|track| track.step_at(mark.at - 0.1 - track.resolution));
                self.background |= self.is_save && step_then > self.step;
                if self.returned || self.background {
                    return;
                }
                self.duration = mark.duration.or(self.duration);
                // An evaluation's result may be buffered long after its bar has ended.
                if self.is_save || self.start.is_none() || self.duration.is_none() {
                    self.through = at.or(self.through);
                }
                let ends_it = !self.is_save || self.needs_done || !self.announced;
                let is_measured = self.duration.is_some()
                    || (at.is_some() && (self.start.is_some() || !self.announced));
                self.closed = ends_it && is_measured;
            }
        }
    }
}

/// The attempt's pauses, in the order of training.
pub fn collect(attempt: &Attempt<'_>, track: Option<&Track>) -> Vec<Pause> {
    let numbered = track.is_none_or(|track| track.numbered);
    let ended_at = attempt.ended_at().unwrap_or(f64::MAX);
    let mut pauses: Vec<Pause> = Vec::new();
    let mut oldest_open_eval = 0;
    for (place, line) in attempt.marks.iter().enumerate() {
        let mark = line.mark;
        let is_save = match mark.what {
            EventKind::SaveStart
            | EventKind::SaveProgress
            | EventKind::SaveReturned
            | EventKind::SaveDone => true,
            EventKind::EvalStart | EventKind::EvalDone => false,
            _ => continue,
        };
        let is_done = matches!(mark.what, EventKind::SaveDone | EventKind::EvalDone)
            && !line.precedes_report();
        let by_time = track.and_then(|track| {
            if is_done && track.bar_appeared.is_some() {
                track.step_before_pause(mark.at)
            } else {
                track.step_at(mark.at)
            }
        });
        let after = line.after_step().filter(|_| by_time.is_some());
        let on_track = |step: Option<u64>| step.filter(|_| numbered).map(|step| step as f64);
        let reported = on_track(after).or(by_time);
        let late = track.and_then(|track| before_its_report(line, track, reported));
        let step = on_track(mark.step).or(late.map(f64::ceil)).or(reported);
        let known = if mark.what == EventKind::EvalDone {
            let is_open = |pause: &Pause| {
                !pause.is_save
                    && pause.done.is_none()
                    && (mark.step.is_none() || pause.step <= step)
            };
            let open = pauses[oldest_open_eval..]
                .iter()
                .position(is_open)
                .map(|index| oldest_open_eval + index);
            oldest_open_eval = open.unwrap_or(pauses.len());
            open.or_else(|| {
                pauses.iter().rposition(|pause| !pause.is_save).filter(|&last| {
                    if late.is_some() && pauses[last].late_step != step {
                        return false;
                    }
                    let is_same_step = mark.step.is_some() && mark.step == pauses[last].label;
                    (is_same_step && pauses[last].start.is_some())
                        || (pauses[last].done > Some(mark.at - 1.0)
                            && (is_same_step || mark.duration == pauses[last].duration))
                })
            })
        } else {
            // Asynchronous saves overlap, but never by many.
            let mut recent = pauses
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, pause)| pause.is_save == is_save)
                .take(16);
            let same_side = |pause: &Pause| {
                let ends_with_it = mark.what == EventKind::SaveProgress && mark.at == ended_at;
                mark.what == EventKind::SaveDone
                    || ends_with_it
                    || (pause.seen < ended_at) == (mark.at < ended_at)
            };
            recent
                .find(|(_, pause)| same_side(pause) && belongs_to(mark, step, pause))
                .map(|(index, _)| index)
        };
        let index = known.unwrap_or_else(|| {
            let (label, late_step) =
                (step.filter(|_| numbered).map(|step| step as u64), late.and(step));
            pauses.push(Pause {
                is_save,
                step: late.or(step),
                late_step,
                label,
                seen: mark.at,
                ..Pause::default()
            });
            pauses.len() - 1
        });
        let pause = &mut pauses[index];
        if numbered && mark.step.is_some() {
            *if pause.late_step.is_some() { &mut pause.late_step } else { &mut pause.step } = step;
        }
        if mark.what == EventKind::EvalDone {
            pause.results = Some((pause.results.map_or(place, |(first, _)| first), place));
        }
        pause.take(line, track);
    }

    let last_step = track.map(|track| track.last().step);
    // Where no step is ever shown, none can be waited for.
    let is_unseen = track.is_none()
        && attempt.marks.iter().any(|line| line.traits().silent_steps)
        && attempt.cause.as_ref().is_none_or(|cause| cause.reason != Reason::Storage);
    for pause in pauses.iter_mut().filter(|pause| pause.is_save) {
        let is_followed = is_unseen
            || (pause.step.is_some() && last_step > pause.step)
            || (pause.seen <= ended_at && ended_at < f64::MAX);
        pause.background |= pause.needs_done && pause.done.is_none() && last_step > pause.step;
        pause.complete = pause.done.is_some() || (!pause.needs_done && is_followed);
        // The line that would confirm it is in a log that was not read.
        pause.inferred = pause.done.is_none() && !pause.announced;
    }
    sort(&mut pauses);
    pauses
}

/// Where on the track a pause lies whose first line came just before a report, and not after one.
/// `reported` is the last step before that line.
fn before_its_report(line: &Sourced<'_>, track: &Track, reported: Option<f64>) -> Option<f64> {
    const JUST: f64 = 0.001;
    let mark = line.mark;
    // By its time alone, such a line would seem to follow that report.
    let is_by_time = line.precedes_report() && (!track.numbered || line.after_step().is_none());
    let reported = reported
        .map(|step| if is_by_time { step - track.stride } else { step })
        .filter(|step| *step >= track.first.step);
    let next = reported.map_or(track.first.step, |step| step + track.stride);
    let is_late = match mark.step {
        Some(_) if !track.numbered => false,
        Some(step) => {
            reported.map_or(step as f64 >= next, |reported| step as f64 > reported)
                && line.from.authority.stepper()?.late_reports
        }
        // Printing only its end, it would seem to leave the steps of that report no time at all.
        None => {
            line.precedes_report()
                && matches!(mark.what, EventKind::SaveDone | EventKind::EvalDone)
                && mark.duration.is_none()
        }
    };
    let next = mark.step.map_or(next, |step| next.min(step as f64));
    (is_late && next <= track.last().step).then_some(next - JUST)
}

pub fn sort(pauses: &mut [Pause]) {
    // A line that ends one pause and a line that starts the next are written together.
    let order = |pause: &Pause| {
        let into_it = pause.start.map_or(0.0, |start| (pause.known_cost(start) / 2.0).max(1e-3));
        (pause.step.unwrap_or(f64::MIN), pause.seen + into_it)
    };
    pauses
        .sort_by(|a, b| order(a).0.total_cmp(&order(b).0).then(order(a).1.total_cmp(&order(b).1)));
}

fn belongs_to(mark: &LifecycleEvent, step: Option<f64>, pause: &Pause) -> bool {
    match (&mark.what, mark.step) {
        // A bar is drawn once more after its result is printed.
        (EventKind::EvalStart, _) if pause.done.is_some() => {
            pause.step == step && pause.done > Some(mark.at - 1.0)
        }
        // Redrawing the training bar may reveal one more step in the middle of an evaluation.
        (EventKind::EvalStart, _) => pause.step == step || pause.through > Some(mark.at - 0.1),
        (_, Some(_)) if pause.named => pause.label == mark.step,
        (EventKind::SaveDone, None) => pause.done.is_none() || pause.saved_step() == step,
        // Buffered reports may come out between a save's first two lines.
        (EventKind::SaveProgress, None)
            if pause.announced && !pause.progressed && mark.at - pause.seen < 1.0 =>
        {
            true
        }
        // With sparse reports, the save's own number is ahead of the last one.
        (EventKind::SaveProgress | EventKind::SaveReturned, None) => pause.step >= step,
        _ => pause.saved_step() == step,
    }
}

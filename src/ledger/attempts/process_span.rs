//! Cuts one source into lives of the training process, at each restart inside it (rule 2).

use std::collections::BTreeMap;
use std::ops::Range;

use crate::ledger::normalize::lookup::{DISORDER, Positions, between};
use crate::ledger::normalize::source_events::SourceEvents;
use crate::model::digest::{EventKind, LifecycleEvent, StepPoint, StepSeries};
use crate::util::time::Time;

pub struct ProcessSpan<'a> {
    pub evidence: &'a SourceEvents<'a>,
    pub start: Time,
    pub end: Time,
    pub marks: &'a [&'a LifecycleEvent],
    pub first_report: Option<Time>,
}

impl ProcessSpan<'_> {
    /// Whether it shows a process starting.
    pub fn begins(&self) -> bool {
        self.marks.iter().any(|mark| mark.begins())
    }
}

/// Something that a new life would show.
#[derive(Clone, Copy)]
enum Sign<'a> {
    Line(&'a LifecycleEvent),
    Bar,
    /// `redone` says that they begin at a step that was reported before.
    Reports {
        redone: bool,
    },
}

/// A source's marks and silences, arranged for the questions that each sign raises. A source may
/// hold any number of signs that are no restart, so no question may scan the marks before it.
struct Clues<'a> {
    marks: &'a [&'a LifecycleEvent],
    /// In order of their starts.
    silences: Vec<(Time, Time)>,
    failures: Positions,
    fatal_failures: Positions,
    failures_before_silence: Positions,
    loop_starts: Positions,
    ends: &'a Positions,
    checkpoints_and_ends: Positions,
    /// By the profile and the rule that matched them.
    start_lines: BTreeMap<(usize, usize), Positions>,
}

impl<'a> Clues<'a> {
    fn of(evidence: &'a SourceEvents<'a>) -> Self {
        let marks = evidence.marks.as_slice();
        let mut silences = evidence.source.digest.silences.clone();
        silences.sort_by(|a, b| a.0.total_cmp(&b.0));
        let falls_silent = |mark: &LifecycleEvent| {
            let around = (mark.until - DISORDER).next_up()..mark.until + DISORDER;
            !between(&silences, around, |silence| silence.0).is_empty()
        };
        let mut start_lines: BTreeMap<_, Positions> = BTreeMap::new();
        for (position, mark) in marks.iter().enumerate() {
            if mark.what == EventKind::Start {
                start_lines.entry((mark.voice, mark.rule)).or_default().push(position);
            }
        }
        Self {
            marks,
            failures: Positions::of(marks, |mark| mark.failure().is_some()),
            fatal_failures: Positions::of(marks, |mark| mark.is_fatal()),
            failures_before_silence: Positions::of(marks, |mark| {
                mark.failure().is_some() && falls_silent(mark)
            }),
            loop_starts: Positions::of(marks, |mark| mark.what == EventKind::TrainStart),
            ends: &evidence.index.ends,
            checkpoints_and_ends: Positions::of(marks, |mark| {
                matches!(mark.what, EventKind::SaveStart | EventKind::SaveDone | EventKind::End)
            }),
            start_lines,
            silences,
        }
    }
}

pub fn lives<'a>(evidence: &'a SourceEvents<'a>) -> Vec<ProcessSpan<'a>> {
    let runs = telling_runs(evidence);
    let mut knots: Vec<&StepPoint> = runs.iter().flat_map(|run| &run.knots).collect();
    knots.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut signs: Vec<(Time, Sign<'_>)> = evidence
        .marks
        .iter()
        .filter(|mark| mark.begins())
        .map(|mark| (mark.at, Sign::Line(mark)))
        .collect();
    let mut drawn_until = f64::MIN;
    for run in runs.iter().filter(|run| run.bar.is_some()) {
        // A bar's time is good to a second, but it did come after the one before.
        signs.extend(run.start().map(|at| (at.max(drawn_until + 1e-6), Sign::Bar)));
        drawn_until = run.knots.last().map_or(drawn_until, |knot| knot.at);
    }
    let mut reached = None;
    for run in runs.iter().filter(|run| run.bar.is_none()) {
        let redone = run.numbered
            && Some(run.first_step) <= std::mem::replace(&mut reached, run.last_step());
        signs.extend(run.start().map(|at| (at, Sign::Reports { redone })));
    }
    signs.sort_by(|a, b| a.0.total_cmp(&b.0));

    let clues = Clues::of(evidence);
    let marks_in = |from: Time, to: Time| {
        let first = evidence.marks_before(from);
        first..evidence.marks_before(to).max(first)
    };
    let life = |start: Time, end: Time, next: Time| {
        let first_report = knots
            .get(knots.partition_point(|knot| knot.at < start))
            .map(|knot| knot.at)
            .filter(|at| *at < next);
        ProcessSpan {
            evidence,
            start,
            end,
            marks: &evidence.marks[marks_in(start, next)],
            first_report,
        }
    };
    let (mut lives, mut start) = (Vec::new(), evidence.span.0);
    for (at, sign) in signs {
        let (earlier, later) = knots.split_at(knots.partition_point(|knot| knot.at < at));
        let last_report = earlier.last().copied().filter(|knot| knot.at >= start);
        let since = marks_in(last_report.map_or(start, |knot| start.max(knot.at - DISORDER)), at);
        let is_restart = match last_report {
            Some(last) => restarts_steps(sign, last, later.first().copied(), &since, &clues),
            None => restarts_without_steps(sign, &since, &clues),
        };
        if is_restart {
            let (end, next) = gap(&clues, last_report.map_or(start, |knot| knot.at), since, at);
            lives.push(life(start, end, next));
            start = next;
        }
    }
    lives.push(life(start, evidence.span.1, f64::MAX));
    lives
}

/// Reports with no number may arrive long after a bar has told the same, and then show nothing.
fn telling_runs<'a>(evidence: &SourceEvents<'a>) -> Vec<&'a StepSeries> {
    let last_numbered = evidence
        .runs
        .iter()
        .filter(|run| run.numbered)
        .filter_map(|run| run.knots.last())
        .map(|knot| knot.at)
        .reduce(f64::max);
    let unnumbered = evidence.runs.iter().filter(|run| !run.numbered).enumerate();
    let telling = unnumbered.filter(|(index, run)| {
        last_numbered.is_none() || (*index > 0 && run.start() > last_numbered.map(|at| at + 60.0))
    });
    evidence
        .runs
        .iter()
        .filter(|run| run.numbered)
        .chain(telling.map(|(_, run)| run))
        .copied()
        .collect()
}

/// `since` holds the marks between the `last` report and the sign.
fn restarts_steps(
    sign: Sign<'_>,
    last: &StepPoint,
    next: Option<&StepPoint>,
    since: &Range<usize>,
    clues: &Clues<'_>,
) -> bool {
    let failed = clues.failures.any_in(since);
    let steps_go_on = next.is_some_and(|next| next.step > last.step);
    let mid_stretch = steps_go_on && next.is_some_and(|next| next.intervals > 1);
    match sign {
        Sign::Line(LifecycleEvent { what: EventKind::Start, .. }) => failed && !mid_stretch,
        Sign::Line(LifecycleEvent { what: EventKind::Restore, step: Some(step), .. })
            if *step >= last.step =>
        {
            true
        }
        // A rank's buffered output can bring these late.
        Sign::Line(_) => failed || !steps_go_on,
        Sign::Bar => true,
        Sign::Reports { redone } => redone || failed || !steps_go_on || clues.ends.any_in(since),
    }
}

/// For a life that died in start-up, or a rank that prints no steps. `so_far` holds its marks.
fn restarts_without_steps(sign: Sign<'_>, so_far: &Range<usize>, clues: &Clues<'_>) -> bool {
    /// Ranks that share a log say within this long of each other that they have begun.
    const TOGETHER: f64 = 60.0;
    let loop_start = clues.loop_starts.first_in(so_far);
    let died = clues.fatal_failures.any_in(so_far)
        || loop_start.is_some_and(|start| clues.failures.any_in(&(start..so_far.end)));
    match sign {
        Sign::Line(line @ LifecycleEvent { what: EventKind::Start, .. }) => {
            let same_lines = clues.start_lines.get(&(line.voice, line.rule));
            let same_line = same_lines.and_then(|lines| lines.first_in(so_far));
            died || same_line
                .is_some_and(|start| clues.failures_before_silence.any_in(&(start..so_far.end)))
        }
        Sign::Line(line) => {
            let trained = clues.checkpoints_and_ends.any_in(so_far);
            let looped_before =
                loop_start.is_some_and(|start| line.at - clues.marks[start].at > TOGETHER);
            died || looped_before
                || (trained && (line.what == EventKind::Restore || loop_start.is_some()))
        }
        Sign::Bar | Sign::Reports { .. } => {
            died && clues.marks[so_far.clone()].last().is_some_and(|mark| mark.is_fatal())
        }
    }
}

/// The old life's last line and the new one's first, given a sign of the new one `at`.
fn gap(clues: &Clues<'_>, last_report: Time, since: Range<usize>, at: Time) -> (Time, Time) {
    let since = &clues.marks[since];
    let old_until = since
        .iter()
        .filter(|mark| !matches!(mark.what, EventKind::Start | EventKind::Restore))
        .map(|mark| mark.until)
        .fold(last_report, f64::max)
        .min(at);
    let new_by = since
        .iter()
        .find(|mark| mark.begins() && mark.timed && mark.at > old_until)
        .map_or(at, |mark| mark.at);
    let mut silences = between(&clues.silences, old_until - DISORDER..new_by, |silence| silence.0)
        .iter()
        .filter(|(_, to)| *to > old_until + DISORDER)
        .map(|&(from, to)| (from.max(old_until), to.min(new_by)));
    // Once a failure has been told the process is gone, whatever slow work its successor does in silence.
    let silence = if since.iter().any(|mark| mark.failure().is_some()) {
        silences.next()
    } else {
        silences.max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)))
    };
    silence.unwrap_or((old_until, new_by.min(old_until + 1e-6)))
}

//! Cuts one source into lives of the training process, at each restart inside it (rule 2).

use super::evidence::Evidence;
use crate::digest::{Knot, Mark, Run, What};
use crate::time::Time;

/// Lines of two streams, or of a bar and a log, may seem this far out of order.
pub const DISORDER: f64 = 1.5;

pub struct Life<'a> {
    pub evidence: &'a Evidence<'a>,
    pub start: Time,
    pub end: Time,
    pub marks: &'a [&'a Mark],
    pub first_report: Option<Time>,
}

impl Life<'_> {
    /// Whether it shows a process starting.
    pub fn begins(&self) -> bool {
        self.marks.iter().any(|mark| mark.begins())
    }
}

/// Something that a new life would show.
#[derive(Clone, Copy)]
enum Sign<'a> {
    Line(&'a Mark),
    Bar,
    /// `redone` says that they begin at a step that was reported before.
    Reports {
        redone: bool,
    },
}

pub fn lives<'a>(evidence: &'a Evidence<'a>) -> Vec<Life<'a>> {
    let runs = telling_runs(evidence);
    let mut knots: Vec<&Knot> = runs.iter().flat_map(|run| &run.knots).collect();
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

    let marks_in = |from: Time, to: Time| {
        let before = |at: Time| evidence.marks.partition_point(|mark| mark.at < at);
        &evidence.marks[before(from)..before(to).max(before(from))]
    };
    let life = |start: Time, end: Time, next: Time| {
        let first_report = knots
            .get(knots.partition_point(|knot| knot.at < start))
            .map(|knot| knot.at)
            .filter(|at| *at < next);
        Life { evidence, start, end, marks: marks_in(start, next), first_report }
    };
    let (mut lives, mut start) = (Vec::new(), evidence.span.0);
    for (at, sign) in signs {
        let (earlier, later) = knots.split_at(knots.partition_point(|knot| knot.at < at));
        let last_report = earlier.last().copied().filter(|knot| knot.at >= start);
        let since = marks_in(last_report.map_or(start, |knot| start.max(knot.at - DISORDER)), at);
        let is_restart = match last_report {
            Some(last) => restarts_steps(sign, last, later.first().copied(), since),
            None => restarts_without_steps(sign, since, evidence),
        };
        if is_restart {
            let (end, next) = gap(evidence, last_report.map_or(start, |knot| knot.at), since, at);
            lives.push(life(start, end, next));
            start = next;
        }
    }
    lives.push(life(start, evidence.span.1, f64::MAX));
    lives
}

/// Reports with no number may arrive long after a bar has told the same, and then show nothing.
fn telling_runs<'a>(evidence: &Evidence<'a>) -> Vec<&'a Run> {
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
fn restarts_steps(sign: Sign<'_>, last: &Knot, next: Option<&Knot>, since: &[&Mark]) -> bool {
    let failed = since.iter().any(|mark| mark.failure().is_some());
    let steps_go_on = next.is_some_and(|next| next.step > last.step);
    let mid_stretch = steps_go_on && next.is_some_and(|next| next.intervals > 1);
    match sign {
        Sign::Line(Mark { what: What::Start, .. }) => failed && !mid_stretch,
        Sign::Line(Mark { what: What::Restore, step: Some(step), .. }) if *step >= last.step => {
            true
        }
        // A rank's buffered output can bring these late.
        Sign::Line(_) => failed || !steps_go_on,
        Sign::Bar => true,
        Sign::Reports { redone } => {
            redone || failed || !steps_go_on || since.iter().any(|mark| mark.what == What::End)
        }
    }
}

/// For a life that died in start-up, or a rank that prints no steps. `so_far` holds its marks.
fn restarts_without_steps(sign: Sign<'_>, so_far: &[&Mark], evidence: &Evidence<'_>) -> bool {
    /// Ranks that share a log say within this long of each other that they have begun.
    const TOGETHER: f64 = 60.0;
    let after = |is_first: &dyn Fn(&Mark) -> bool| {
        so_far.iter().position(|mark| is_first(mark)).map_or(&[][..], |at| &so_far[at..])
    };
    let in_loop = after(&|mark| mark.what == What::TrainStart);
    let died = so_far.iter().any(|mark| mark.is_fatal())
        || in_loop.iter().any(|mark| mark.failure().is_some());
    match sign {
        Sign::Line(line @ Mark { what: What::Start, .. }) => {
            let falls_silent = |mark: &&Mark| {
                evidence
                    .source
                    .digest
                    .silences
                    .iter()
                    .any(|(from, _)| (from - mark.until).abs() < DISORDER)
            };
            let since_same_line = after(&|mark| (mark.voice, mark.rule) == (line.voice, line.rule));
            died || since_same_line.iter().filter(|mark| mark.failure().is_some()).any(falls_silent)
        }
        Sign::Line(line) => {
            let trained = so_far
                .iter()
                .any(|mark| matches!(mark.what, What::SaveStart | What::SaveDone | What::End));
            let looped_before = in_loop.first().is_some_and(|mark| line.at - mark.at > TOGETHER);
            died || looped_before
                || (trained && (line.what == What::Restore || !in_loop.is_empty()))
        }
        Sign::Bar | Sign::Reports { .. } => {
            died && so_far.last().is_some_and(|mark| mark.is_fatal())
        }
    }
}

/// The old life's last line and the new one's first, given a sign of the new one `at`.
fn gap(evidence: &Evidence<'_>, last_report: Time, since: &[&Mark], at: Time) -> (Time, Time) {
    let old_until = since
        .iter()
        .filter(|mark| !matches!(mark.what, What::Start | What::Restore))
        .map(|mark| mark.until)
        .fold(last_report, f64::max)
        .min(at);
    let new_by = since
        .iter()
        .find(|mark| mark.begins() && mark.timed && mark.at > old_until)
        .map_or(at, |mark| mark.at);
    let mut silences = (evidence.source.digest.silences.iter())
        .filter(|(from, to)| {
            *from >= old_until - DISORDER && *from < new_by && *to > old_until + DISORDER
        })
        .map(|&(from, to)| (from.max(old_until), to.min(new_by)));
    // Once a failure has been told the process is gone, whatever slow work its successor does in silence.
    let silence = if since.iter().any(|mark| mark.failure().is_some()) {
        silences.next()
    } else {
        silences.max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)))
    };
    silence.unwrap_or((old_until, new_by.min(old_until + 1e-6)))
}

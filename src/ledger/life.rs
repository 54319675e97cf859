//! Cuts one source into lives of the training process, at each restart inside it (rule 2).

use super::evidence::Evidence;
use crate::digest::{Knot, Mark, Run, What};
use crate::profile::Reason;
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
        self.marks.iter().any(|mark| begins(mark))
    }
}

pub fn begins(mark: &Mark) -> bool {
    matches!(mark.what, What::Start | What::TrainStart | What::Restore)
}

/// Start-up is full of harmless tracebacks. Other failures are not survived.
pub fn is_fatal(mark: &Mark) -> bool {
    mark.failure().is_some_and(|failure| failure.reason != Reason::Exception)
}

pub fn lives<'a>(evidence: &'a Evidence<'a>) -> Vec<Life<'a>> {
    let runs = telling_runs(evidence);
    let mut knots: Vec<&Knot> = runs.iter().flat_map(|run| &run.knots).collect();
    knots.sort_by(|a, b| a.at.total_cmp(&b.at));
    let marks =
        evidence.marks.iter().filter(|mark| begins(mark)).map(|mark| (mark.at, Some(*mark)));
    let mut signs: Vec<(Time, Option<&Mark>)> =
        marks.chain(runs.iter().filter_map(|run| Some((run.start()?, None)))).collect();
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
        if is_restart(sign, last_report, later.first().copied(), since) {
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

/// `sign` is a line that a process prints as it starts, or else a new run of steps.
/// `since` holds the marks between the last report and it.
fn is_restart(
    sign: Option<&Mark>,
    last_report: Option<&Knot>,
    next_report: Option<&Knot>,
    since: &[&Mark],
) -> bool {
    let failed = since.iter().any(|mark| mark.failure().is_some());
    let Some(last) = last_report else {
        let looped = since.iter().position(|mark| mark.what == What::TrainStart);
        let failed_in_loop =
            looped.is_some_and(|at| since[at..].iter().any(|mark| mark.failure().is_some()));
        let is_failures_tail = sign.is_none() && since.last().is_some_and(|mark| !is_fatal(mark));
        return !is_failures_tail && (failed_in_loop || since.iter().any(|mark| is_fatal(mark)));
    };
    let steps_go_on = next_report.is_some_and(|next| next.step > last.step);
    let mid_stretch = steps_go_on && next_report.is_some_and(|next| next.intervals > 1);
    match sign {
        Some(Mark { what: What::Start, .. }) => failed && !mid_stretch,
        Some(Mark { what: What::Restore, step: Some(step), .. }) if *step >= last.step => true,
        // A rank's buffered output can bring these late.
        Some(_) => failed || !steps_go_on,
        None => failed || !steps_go_on || since.iter().any(|mark| mark.what == What::End),
    }
}

/// The old life's last line and the new one's first, given a sign of the new one `at`.
fn gap(evidence: &Evidence<'_>, last_report: Time, since: &[&Mark], at: Time) -> (Time, Time) {
    let old_until = since
        .iter()
        .filter(|mark| !begins(mark))
        .map(|mark| mark.until)
        .fold(last_report, f64::max)
        .min(at);
    let new_by =
        since.iter().find(|mark| begins(mark) && mark.at > old_until).map_or(at, |mark| mark.at);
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

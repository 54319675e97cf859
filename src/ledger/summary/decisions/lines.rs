//! Cites quoted lines, and finds the step lines around a time.

use std::sync::Arc;

use crate::ledger::attempts::attempt::Attempt;
use crate::model::digest::{LossLine, QuotedLine, StepLine};
use crate::model::redact::{TextForm, mask_bytes};
use crate::model::snapshot::{CitedLine, LineRole};
use crate::util::time::Time;

/// Returns the lines as users see them, with their secrets masked. A line that is given twice in a
/// row is cited once.
pub fn cite<'a>(
    role: LineRole,
    lines: impl IntoIterator<Item = Option<&'a Arc<QuotedLine>>>,
) -> Vec<CitedLine> {
    let mut lines: Vec<&Arc<QuotedLine>> = lines.into_iter().flatten().collect();
    lines.dedup_by_key(|line| (&line.file, line.number, &line.text));
    let cited = |line: &Arc<QuotedLine>| CitedLine {
        role,
        file: line.file.to_string(),
        line: line.number,
        text: (!line.text.is_empty()).then(|| mask_bytes(TextForm::Line, &line.text)),
        profile: line.profile.to_string(),
        profile_rule: line.rule + 1,
    };
    lines.into_iter().map(cited).collect()
}

/// Cites one line as evidence, if there is one.
pub fn evidence(line: Option<&Arc<QuotedLine>>) -> Vec<CitedLine> {
    cite(LineRole::Evidence, [line])
}

/// Cites the line from which the attempt's loss was not finite, and the last healthy one before it.
pub fn around_first_bad_loss(attempt: &Attempt<'_>) -> Vec<CitedLine> {
    let mut all_series = attempt.series_parts.iter().rev().map(|part| part.series);
    let Some(series) = all_series.find(|series| series.diverged_at_step.is_some()) else {
        return Vec::new();
    };
    let quoted = |wanted: Option<LossLine>| {
        let step = wanted?.step;
        series.quoted_lines().find(|quoted| quoted.step == step).map(|quoted| quoted.line)
    };
    let healthy = cite(LineRole::Before, [quoted(series.loss.last_healthy)]);
    [healthy, evidence(quoted(series.loss.first_unhealthy))].concat()
}

/// The quoted lines of the steps on an attempt's track, in order of time.
pub struct StepLines<'a>(Vec<StepLine<'a>>);

impl<'a> StepLines<'a> {
    pub fn new(attempt: &Attempt<'a>) -> Self {
        let is_numbered = attempt.track.as_ref().is_some_and(|track| track.numbered);
        let parts = attempt.series_parts.iter().filter(|part| part.series.numbered == is_numbered);
        let mut lines: Vec<StepLine<'a>> = parts.flat_map(|part| part.quoted_lines()).collect();
        lines.sort_by(|a, b| a.at.total_cmp(&b.at));
        if is_numbered {
            // Several replicas may print each step.
            lines.dedup_by(|later, earlier| later.step <= earlier.step);
        }
        Self(lines)
    }

    pub fn first(&self) -> Option<&'a Arc<QuotedLine>> {
        self.0.first().map(|step_line| step_line.line)
    }

    pub fn last(&self) -> Option<&'a Arc<QuotedLine>> {
        self.0.last().map(|step_line| step_line.line)
    }

    /// Returns the last line up to `at`, and the line after it.
    pub fn around_time(&self, at: Time) -> Neighbours<'a> {
        self.split_where(|step_line| step_line.at <= at)
    }

    /// Returns the last line up to `step`, and the line after it. The lines must have numbers.
    pub fn around_step(&self, step: f64) -> Neighbours<'a> {
        self.split_where(|step_line| step_line.step as f64 <= step)
    }

    fn split_where(&self, is_before: impl FnMut(&StepLine<'a>) -> bool) -> Neighbours<'a> {
        let (before, after) = self.0.split_at(self.0.partition_point(is_before));
        let [before, after] = [before.last(), after.first()].map(|step_line| Some(step_line?.line));
        Neighbours { before, after }
    }
}

/// The lines on either side of something.
pub struct Neighbours<'a> {
    pub before: Option<&'a Arc<QuotedLine>>,
    pub after: Option<&'a Arc<QuotedLine>>,
}

impl Neighbours<'_> {
    /// Cites the two lines, with the `evidence` between them.
    pub fn cite(self, evidence: Vec<CitedLine>) -> Vec<CitedLine> {
        [cite(LineRole::Before, [self.before]), evidence, cite(LineRole::After, [self.after])]
            .concat()
    }
}

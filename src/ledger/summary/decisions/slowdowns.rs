//! Lists the slowdowns that began in an attempt.

use super::{AttemptView, Draft, rules};
use crate::model::snapshot::{Category, DecisionKind, Job};

/// An offset is rounded to milliseconds, so it may lie just before its attempt's first step.
const ROUNDING_SECS: f64 = 1e-3;

pub fn list(view: &AttemptView<'_>, job: &Job) -> Vec<Draft> {
    let period = view.resolved.start..view.resolved.timeline.cursor;
    let drafts = job.efficiency.slowdowns.iter().filter_map(|slowdown| {
        let at = view.account.start() + slowdown.offset?.0 + ROUNDING_SECS;
        period.contains(&at).then(|| Draft {
            step: slowdown.from_step,
            charge: slowdown.lost_time.map(|lost| (Category::Productive, lost.0)),
            lines: view.step_lines.around_time(at).cite(Vec::new()),
            ..Draft::new(DecisionKind::Slowdown, "Slowdown", at, rules::slowdown())
        })
    });
    drafts.collect()
}

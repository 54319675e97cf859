//! Lists what the ledger decided about a job, for `goodput report --explain`.
//!
//! Nothing is decided here. Each stage of the ledger records which of its rules applied, as an enum.
//! This module only puts those rules into words, and cites the lines that the reader has quoted.
//!
//! | File | Lists or holds |
//! |---|---|
//! | `attempts` | how each attempt began and ended: start, restore, interruption, rollback, divergence |
//! | `pauses` | checkpoints, evaluations and stalls |
//! | `slowdowns` | the steps that exceeded the job's best pace |
//! | `set_aside` | the lines that looked like an event or a step, and were not counted |
//! | `rules` | the code and the sentence of every rule |
//! | `lines` | the citing of lines, and the search for the step lines around a time |

mod attempts;
mod lines;
mod pauses;
mod rules;
mod set_aside;
mod slowdowns;

use super::clock::{JobClock, round_to_millis};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{
    Category, CitedLine, Confidence, Decision, DecisionKind, Job, PerCategory, Seconds,
};
use crate::util::time::Time;
use lines::StepLines;
use rules::Rule;

/// A decision on the ledger's own clock.
struct Draft {
    kind: DecisionKind,
    summary: String,
    at: Time,
    rule: Rule,
    step: Option<u64>,
    charge: Option<(Category, f64)>,
    lines: Vec<CitedLine>,
}

impl Draft {
    fn new(kind: DecisionKind, summary: impl Into<String>, at: Time, rule: Rule) -> Self {
        Self {
            kind,
            summary: summary.into(),
            at,
            rule,
            step: None,
            charge: None,
            lines: Vec::new(),
        }
    }

    fn finish(self, attempt_index: usize, job_start: Time, clock: JobClock) -> Decision {
        let charge = self.charge.filter(|_| clock.has_durations);
        let offset_secs = round_to_millis((self.at - job_start).max(0.0));
        Decision {
            kind: self.kind,
            summary: self.summary,
            timestamp: clock.timestamp(self.at),
            offset: clock.has_times().then_some(Seconds(offset_secs)),
            attempt: attempt_index + 1,
            step: self.step,
            category: charge.map(|(category, _)| category.name().to_owned()),
            seconds: charge.map(|(_, seconds)| Seconds(seconds)),
            rule: self.rule.code,
            explanation: self.rule.explanation,
            lines: self.lines,
        }
    }
}

/// One attempt, with what is needed to list its decisions.
struct AttemptView<'a> {
    account: &'a Account<'a>,
    index: usize,
    resolved: &'a ResolvedAttempt<'a>,
    step_lines: StepLines<'a>,
    /// The seconds of the job's timeline that belong to the attempt, including the wait for it.
    times: PerCategory,
}

impl AttemptView<'_> {
    fn is_last(&self) -> bool {
        self.index + 1 == self.account.attempts.len()
    }

    /// Returns a step on the attempt's track as the log numbers it, if it does.
    fn step_number(&self, step: f64) -> Option<u64> {
        let is_numbered = self.resolved.track.as_ref()?.numbered;
        (is_numbered && step >= 0.0).then_some(step as u64)
    }

    fn last_step_number(&self) -> Option<u64> {
        self.step_number(self.resolved.track.as_ref()?.last().step)
    }

    /// Returns the attempt's seconds in a category, if it has any.
    fn charge(&self, category: Category) -> Option<(Category, f64)> {
        (self.times[category] > 0.0).then_some((category, self.times[category]))
    }
}

/// Returns the job's decisions in order of time. `job` must have its confidence.
pub fn list(account: &Account<'_>, job: &Job, clock: JobClock) -> Vec<Decision> {
    let views = attempt_views(account);
    let mut uncounted = set_aside::uncounted_lines(account);
    let mut decisions = Vec::new();
    for view in &views {
        let mut drafts = attempts::list(view, &views);
        drafts.extend(pauses::list(view));
        drafts.extend(slowdowns::list(view, job));
        drafts.extend(set_aside::within_attempt(view));
        drafts.append(&mut uncounted[view.index]);

        // A line's own time may lie just outside the timeline, as that of an untimed line does.
        let (start, end) = (view.resolved.start, view.resolved.timeline.cursor);
        drafts.iter_mut().for_each(|draft| draft.at = draft.at.min(end).max(start));
        drafts.sort_by(|a, b| a.at.total_cmp(&b.at).then(a.kind.cmp(&b.kind)));
        if view.is_last() {
            drafts.extend([attempts::job_end(view), confidence(job, account.now)]);
        }
        decisions.extend(
            drafts.into_iter().map(|draft| draft.finish(view.index, account.start(), clock)),
        );
    }
    decisions
}

fn attempt_views<'a>(account: &'a Account<'a>) -> Vec<AttemptView<'a>> {
    let view = |(index, resolved): (usize, &'a ResolvedAttempt<'a>)| AttemptView {
        account,
        index,
        resolved,
        step_lines: StepLines::new(resolved.attempt),
        times: PerCategory::default(),
    };
    let mut views: Vec<_> = account.attempts.iter().enumerate().map(view).collect();
    for segment in &account.timeline {
        if let Some(view) = views.get_mut(segment.attempt) {
            view.times[segment.category] += segment.length();
        }
    }
    views
}

fn confidence(job: &Job, at: Time) -> Draft {
    let (summary, rule) = match job.confidence {
        Some(Confidence::Measured) => ("Goodput is measured", rules::measured()),
        Some(Confidence::Estimated) => {
            ("Goodput is an estimate", rules::caveat(job.estimate_reason()))
        }
        None => ("Goodput is unknown", rules::caveat(job.caveats.first())),
    };
    Draft::new(DecisionKind::Confidence, summary, at, rule)
}

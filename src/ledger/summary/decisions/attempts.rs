//! Lists how each attempt began and ended, and how the job ended.

use std::sync::Arc;

use super::lines::{self, Neighbours, cite, evidence};
use super::{AttemptView, Draft, pauses, rules};
use crate::ledger::checkpoints::restore::{RestoreBasis, Restored};
use crate::ledger::timeline::evidence::EndRule;
use crate::ledger::timeline::resolved_attempt::Rollback;
use crate::model::digest::{EventKind, QuotedLine};
use crate::model::event::Reason;
use crate::model::snapshot::start_reason::StartReason;
use crate::model::snapshot::{Category, CitedLine, DecisionKind, LineRole};

/// `all` are the views of all of the job's attempts.
pub fn list(view: &AttemptView<'_>, all: &[AttemptView<'_>]) -> Vec<Draft> {
    let mut drafts = vec![start(view, all), startup(view)];
    drafts.extend(restore(view, all));
    drafts.extend(divergence(view, all));
    if !view.is_last() && view.resolved.attempt.finished() {
        drafts.push(planned_exit(view));
    }
    if let Some(rolled_back) = &view.resolved.rollback {
        drafts.extend([interruption(view, all), rollback(view, rolled_back, all)]);
    }
    drafts
}

fn start(view: &AttemptView<'_>, all: &[AttemptView<'_>]) -> Draft {
    let attempt = view.resolved.attempt;
    let reason = view.account.attempt_start_reason(view.index).unwrap_or(StartReason::Other);
    let (kind, summary) = match view.index {
        0 => (DecisionKind::Job, "Job began".to_owned()),
        index => (DecisionKind::Attempt, format!("Attempt {} began", index + 1)),
    };
    let previous = view.index.checked_sub(1).and_then(|index| all[index].step_lines.last());
    let first_line = || {
        let startup = attempt.events.iter().find(|line| line.event.is_startup());
        startup.and_then(|line| line.event.quote.as_ref()).or(view.step_lines.first())
    };
    let shown_by = match reason {
        StartReason::FirstLogLine => None,
        _ => attempt.restart_line.or_else(first_line),
    };
    Draft {
        charge: view.charge(Category::Reschedule),
        lines: [cite(LineRole::Before, [previous]), evidence(shown_by)].concat(),
        ..Draft::new(kind, summary, view.resolved.start, rules::start(reason))
    }
}

fn startup(view: &AttemptView<'_>) -> Draft {
    let track = view.resolved.track.as_ref();
    let summary = if track.is_some() { "Start-up, until the first step" } else { "No step line" };
    let rule = rules::startup(track.is_some());
    Draft {
        step: track.and_then(|track| view.step_number(track.first_step)),
        charge: view.charge(Category::Startup).or(view.charge(Category::Resume)),
        lines: evidence(view.step_lines.first()),
        ..Draft::new(DecisionKind::Startup, summary, view.resolved.start, rule)
    }
}

/// Returns the decision on a restore that no rollback describes, as that of a job's first attempt.
fn restore(view: &AttemptView<'_>, all: &[AttemptView<'_>]) -> Option<Draft> {
    let restored = view.resolved.restored.as_ref().filter(|restored| restored.step > 0.0)?;
    if all[..view.index].last().is_some_and(|previous| previous.resolved.rollback.is_some()) {
        return None;
    }
    let at = restored.at.unwrap_or(view.resolved.start);
    Some(Draft {
        step: restored.step_number,
        lines: restore_lines(view, restored),
        ..Draft::new(
            DecisionKind::Restore,
            "Continued earlier work",
            at,
            rules::restore(restored.basis),
        )
    })
}

/// Cites what the attempt's log shows of the step that it restored.
fn restore_lines(view: &AttemptView<'_>, restored: &Restored) -> Vec<CitedLine> {
    let first_step_line = view.step_lines.first();
    match restored.basis {
        RestoreBasis::Logged => {
            let mut events = view.resolved.attempt.events.iter().map(|line| line.event);
            let line = events.rfind(|event| {
                matches!(event.kind, EventKind::Restore | EventKind::TrainStart)
                    && Some(event.at) == restored.at
            });
            // The first step line gives the step if the restore line does not.
            let unnamed = first_step_line.filter(|_| line.is_none_or(|event| event.step.is_none()));
            [
                evidence(line.and_then(|event| event.quote.as_ref())),
                cite(LineRole::After, [unnamed]),
            ]
            .concat()
        }
        RestoreBasis::Inferred => evidence(first_step_line),
        RestoreBasis::Assumed => cite(LineRole::After, [first_step_line]),
    }
}

/// Returns the decision on a divergence that began in the attempt.
fn divergence(view: &AttemptView<'_>, all: &[AttemptView<'_>]) -> Option<Draft> {
    let resolved = view.resolved;
    let divergence = resolved.divergence?;
    if all[..view.index]
        .last()
        .is_some_and(|previous| previous.resolved.divergence == Some(divergence))
    {
        return None;
    }
    // The job has one sum for the work that no rollback discarded, which goes to its last divergence.
    let mut later = all[view.index..].iter().filter_map(|later| later.resolved.divergence);
    let is_last = later.all(|other| other == divergence);
    let at = resolved.diverged_at().unwrap_or(resolved.timeline.cursor);
    Some(Draft {
        step: view.step_number(divergence.kept_step() + 1.0),
        charge: is_last.then_some((Category::LostWork, view.account.diverged_secs)),
        lines: lines::around_first_bad_loss(resolved.attempt),
        ..Draft::new(DecisionKind::Divergence, "Diverged", at, rules::divergence())
    })
}

fn interruption(view: &AttemptView<'_>, all: &[AttemptView<'_>]) -> Draft {
    let resolved = view.resolved;
    let cause = resolved.cause.as_ref();
    let reason = cause.map_or(Reason::Unknown, |cause| cause.reason);
    let rule = match cause {
        Some(cause) => rules::cause(cause.basis),
        None => rules::no_cause(resolved.attempt.finished(), view.is_last()),
    };
    let lines = match cause.and_then(|cause| cause.quote.as_ref()) {
        Some(line) => evidence(Some(line)),
        None => {
            let next = all.get(view.index + 1);
            let after = next
                .and_then(|next| next.resolved.attempt.restart_line.or(next.step_lines.first()));
            Neighbours { before: view.step_lines.last(), after }.cite(Vec::new())
        }
    };
    let summary = format!("Interrupted, cause {}", reason.name());
    Draft {
        step: view.last_step_number(),
        lines,
        ..Draft::new(DecisionKind::Interruption, summary, resolved.timeline.cursor, rule)
    }
}

fn rollback(view: &AttemptView<'_>, rollback: &Rollback, all: &[AttemptView<'_>]) -> Draft {
    let to = &rollback.to;
    let checkpoint = rollback.checkpoint.and_then(|location| {
        let saver = all[location.attempt].resolved;
        pauses::own_lines(saver.attempt, &saver.pauses[location.pause])[1]
    });
    let mut lines = cite(LineRole::Before, [checkpoint, view.step_lines.last()]);
    if let [checkpoint, last_step] = lines.as_mut_slice()
        && checkpoint.file == last_step.file
        && checkpoint.line > last_step.line
    {
        std::mem::swap(checkpoint, last_step);
    }
    if let Some(restorer) = rollback.restored_by {
        lines.extend(restore_lines(&all[restorer], to));
    }
    let is_to_start = to.step <= 0.0 && rollback.checkpoint.is_none();
    let summary = if is_to_start { "Rollback to the start" } else { "Rollback to a checkpoint" };
    let at = view.resolved.timeline.cursor;
    Draft {
        step: to.step_number.filter(|_| !is_to_start),
        charge: Some((Category::LostWork, rollback.lost_secs())),
        lines,
        ..Draft::new(DecisionKind::Rollback, summary, at, rules::restore(to.basis))
    }
}

/// Returns the decision on an attempt that finished, although the job went on.
fn planned_exit(view: &AttemptView<'_>) -> Draft {
    let at = view.resolved.timeline.cursor;
    Draft {
        step: view.last_step_number(),
        charge: view.charge(Category::Shutdown),
        lines: evidence(end_line(view).or(view.step_lines.last())),
        ..Draft::new(DecisionKind::End, "Attempt finished", at, rules::planned_exit())
    }
}

/// `view` is that of the job's last attempt.
pub fn job_end(view: &AttemptView<'_>) -> Draft {
    let account = view.account;
    let last_step_line = view.step_lines.last();
    let lines = match account.end_rule {
        EndRule::Failure => {
            evidence(view.resolved.cause.as_ref().and_then(|cause| cause.quote.as_ref()))
        }
        EndRule::EndLine | EndRule::WritingLastCheckpoint => evidence(end_line(view)),
        EndRule::ReachedTotal | EndRule::DidUnprintedLastSteps | EndRule::WrappingUp => {
            evidence(last_step_line)
        }
        _ => cite(LineRole::Before, [last_step_line]),
    };
    let summary = format!("Status {:?}", account.status);
    Draft {
        step: view.last_step_number(),
        charge: view.charge(Category::Shutdown),
        lines,
        ..Draft::new(DecisionKind::End, summary, account.now, rules::end(account.end_rule))
    }
}

fn end_line<'a>(view: &AttemptView<'a>) -> Option<&'a Arc<QuotedLine>> {
    let (event, _) = view.resolved.attempt.end_lines().find(|(_, doubt)| doubt.is_none())?;
    event.quote.as_ref()
}

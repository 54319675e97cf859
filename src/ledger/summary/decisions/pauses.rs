//! Lists an attempt's checkpoints, evaluations and stalls.

use std::ops::Range;
use std::sync::Arc;

use super::lines::cite;
use super::{AttemptView, Draft, rules};
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::checkpoints::pause::{Pause, PauseKind};
use crate::ledger::timeline::evidence::{CostRule, Stall};
use crate::model::digest::QuotedLine;
use crate::model::snapshot::{Category, DecisionKind, LineRole};
use crate::util::time::Time;

pub fn list(view: &AttemptView<'_>) -> Vec<Draft> {
    let resolved = view.resolved;
    let pauses = (0..resolved.pauses.len()).map(|index| pause(view, index));
    let stalls = resolved.timeline.stalls.iter().map(|found| stall(view, found));
    let unlogged = resolved
        .timeline
        .unlogged_evaluations
        .iter()
        .map(|period| unlogged_evaluation(view, period));
    pauses.chain(stalls).chain(unlogged).chain(recurring_delays(view)).collect()
}

/// Returns the first and the last line of one of the attempt's pauses.
pub fn own_lines<'a>(attempt: &Attempt<'a>, pause: &Pause) -> [Option<&'a Arc<QuotedLine>>; 2] {
    let Some((first, last)) = pause.events else { return [None; 2] };
    [first, last].map(|position| attempt.events[position].event.quote.as_ref())
}

fn pause(view: &AttemptView<'_>, index: usize) -> Draft {
    let resolved = view.resolved;
    let (pause, rule) = (&resolved.pauses[index], resolved.cost_rule(index));
    let (cost_secs, end) =
        (resolved.timeline.pause_costs[index], resolved.timeline.pause_ends[index]);
    let (kind, summary) = match pause.kind {
        PauseKind::Evaluation => (DecisionKind::Evaluation, "Evaluation"),
        PauseKind::Checkpoint => (DecisionKind::Checkpoint, checkpoint_summary(view, pause)),
    };
    let mut lines = cite(LineRole::Evidence, own_lines(resolved.attempt, pause));
    if !matches!(rule, CostRule::PrintedDuration | CostRule::BetweenOwnLines) {
        // The cost comes from the step lines, so a user needs those to check it.
        let is_numbered = resolved.track.as_ref().is_some_and(|track| track.numbered);
        let neighbours = match pause.step {
            Some(step) if is_numbered => view.step_lines.around_step(step),
            _ if pause.events.is_some() => view.step_lines.around_time(pause.first_line_at),
            _ => view.step_lines.around_time(end - cost_secs / 2.0),
        };
        lines = neighbours.cite(lines);
    }
    // The cost of a checkpoint in the background includes delays to the steps after it.
    let began = if pause.is_background() { pause.first_line_at } else { end - cost_secs };
    Draft {
        step: pause.step_number,
        charge: Some((pause.category(), cost_secs)),
        lines,
        ..Draft::new(kind, summary, began, rules::cost(rule))
    }
}

fn checkpoint_summary(view: &AttemptView<'_>, checkpoint: &Pause) -> &'static str {
    if checkpoint.is_copy {
        "Copy of a checkpoint"
    } else if !checkpoint.is_complete {
        "Checkpoint that is not known to be complete"
    } else if view.resolved.is_after_divergence(checkpoint) {
        "Checkpoint of a diverged model"
    } else if checkpoint.is_inferred() {
        "Inferred checkpoint"
    } else if checkpoint.is_background() {
        "Checkpoint in the background"
    } else {
        "Checkpoint"
    }
}

fn stall(view: &AttemptView<'_>, stall: &Stall) -> Draft {
    let middle = stall.start.midpoint(stall.end);
    let mut neighbours = view.step_lines.around_time(middle);
    // After the last step line, the next event is what ended the silence.
    neighbours.after = neighbours.after.or_else(|| {
        let events = &view.resolved.attempt.events;
        events.get(events.partition_point(|line| line.event.at <= middle))?.event.quote.as_ref()
    });
    Draft {
        step: view.step_number(stall.step),
        charge: Some((Category::Stall, stall.end - stall.start)),
        lines: neighbours.cite(Vec::new()),
        ..Draft::new(DecisionKind::Stall, "Stall", stall.start, rules::stall(stall.rule))
    }
}

fn unlogged_evaluation(view: &AttemptView<'_>, period: &Range<Time>) -> Draft {
    let rule = rules::unlogged_evaluation();
    Draft {
        charge: Some((Category::Evaluation, period.end - period.start)),
        lines: view.step_lines.around_time(period.start.midpoint(period.end)).cite(Vec::new()),
        ..Draft::new(DecisionKind::Evaluation, "Inferred evaluation", period.start, rule)
    }
}

/// Returns one decision for all delays that count as work, since the timeline keeps only their sum.
fn recurring_delays(view: &AttemptView<'_>) -> Option<Draft> {
    let timeline = &view.resolved.timeline;
    let at = timeline.last_step_at.unwrap_or(timeline.cursor);
    (timeline.unexplained_pause_secs > 0.0).then(|| Draft {
        charge: Some((Category::Productive, timeline.unexplained_pause_secs)),
        ..Draft::new(
            DecisionKind::RecurringDelays,
            "Recurring delays, in all",
            at,
            rules::recurring_delays(),
        )
    })
}

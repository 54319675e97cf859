//! Lists the lines that looked like an event or a step and were not counted, which answers
//! questions such as "why was this no interruption?".

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::lines::{around_first_bad_loss, evidence};
use super::rules::{self, Rule, Uncounted};
use super::{AttemptView, Draft};
use crate::ledger::attempts::cause;
use crate::ledger::checkpoints::pause::PauseKind;
use crate::ledger::normalize::lookup::between;
use crate::ledger::normalize::source_events::{DigestIndex, SourceEvents, UncountedSeries};
use crate::ledger::timeline::account::Account;
use crate::model::digest::{EventKind, LifecycleEvent, QuotedLine, StepSeries};
use crate::model::snapshot::DecisionKind;
use crate::util::time::Time;

fn set_aside(subject: &str, at: Time, rule: Rule, line: Option<&Arc<QuotedLine>>) -> Draft {
    let summary = format!("Set aside: {subject}");
    Draft { lines: evidence(line), ..Draft::new(DecisionKind::SetAside, summary, at, rule) }
}

fn set_aside_event(event: &LifecycleEvent, rule: Rule) -> Draft {
    let subject = match (&event.kind, PauseKind::for_event(&event.kind)) {
        (_, Some(PauseKind::Checkpoint)) => "a checkpoint line",
        (_, Some(PauseKind::Evaluation)) => "an evaluation line",
        (EventKind::Failure(_), _) => "a failure line",
        (EventKind::Restore, _) => "a restore line",
        (EventKind::End, _) => "an end-of-training line",
        _ => "a start-up line",
    };
    set_aside(subject, event.at, rule, event.quote.as_ref())
}

/// Returns the attempt's own failures, starts, ends and step lines that changed nothing.
pub fn within_attempt(view: &AttemptView<'_>) -> Vec<Draft> {
    let attempt = view.resolved.attempt;
    let was_replaced = !(view.is_last() && view.account.is_last);
    let mut drafts: Vec<Draft> = cause::dismissed_failures(attempt, was_replaced)
        .into_iter()
        .map(|(event, why)| set_aside_event(event, rules::dismissal(why)))
        .collect();

    let first_step_at = attempt.track.as_ref().map_or(f64::MAX, |track| track.first.at);
    for event in attempt.events.iter().map(|line| line.event) {
        if event.is_startup() && event.at > first_step_at {
            drafts.push(set_aside_event(event, rules::uncounted(Uncounted::StartWithoutRestart)));
        }
    }
    for (event, doubt) in attempt.end_lines() {
        drafts.extend(doubt.map(|why| set_aside_event(event, rules::false_end(why))));
    }
    if let Some(track) = &attempt.track
        && track.loss.non_finite.is_some()
        && view.resolved.divergence.is_none()
    {
        let rule = rules::uncounted(Uncounted::NoDivergence);
        let draft = set_aside("a loss that is not finite", track.last().at, rule, None);
        drafts.push(Draft { lines: around_first_bad_loss(attempt), ..draft });
    }
    let mut seen = HashSet::new();
    for part in &attempt.series_parts {
        for ignored in part.series.ignored_lines() {
            if part.holds(ignored.step) && seen.insert(position(Some(ignored.line))) {
                let rule = rules::uncounted(Uncounted::HarmlessError);
                drafts.push(set_aside(
                    "an error or a warning",
                    ignored.at,
                    rule,
                    Some(ignored.line),
                ));
            }
        }
        for (why, stray) in part.series.stray_lines().filter(|(_, stray)| part.holds(stray.step)) {
            let rule = rules::stray_step(why);
            drafts.push(set_aside("a step number out of place", stray.at, rule, Some(stray.line)));
        }
    }
    drafts
}

/// Returns, for each attempt, the events and series of its time that are in a digest and that the
/// ledger did not accept.
pub fn uncounted_lines(account: &Account<'_>) -> Vec<Vec<Draft>> {
    let attempts = &account.attempts;
    let mut by_attempt: Vec<Vec<Draft>> = attempts.iter().map(|_| Vec::new()).collect();
    let has_steps = account.tracks().next().is_some();
    let from = if account.is_first { f64::MIN } else { attempts[0].start };
    let until = if account.is_last { f64::MAX } else { *account.lifetime().end() };
    let period = from..until.next_up();
    for source in account.sources() {
        let events = uncounted_events(source, &period);
        for draft in events.into_iter().chain(uncounted_series(source, has_steps, &period)) {
            let begun = attempts.partition_point(|resolved| resolved.start <= draft.at);
            by_attempt[begun.saturating_sub(1)].push(draft);
        }
    }
    by_attempt
}

/// Identifies a line, which several profiles may have matched.
fn position(line: Option<&Arc<QuotedLine>>) -> Option<(&str, u32)> {
    line.map(|line| (&*line.file, line.number))
}

fn digest_index<'a>(source: &'a SourceEvents<'_>) -> &'a DigestIndex {
    source.digest_index.get_or_init(|| {
        let digest = &source.source.digest;
        let mut events: Vec<_> = digest.events.iter().map(|event| event.at).zip(0..).collect();
        events.sort_by(|a, b| a.0.total_cmp(&b.0));

        let counted: HashSet<*const StepSeries> =
            source.series.iter().map(|series| std::ptr::from_ref(*series)).collect();
        let counted_lines: HashSet<_> =
            source.series.iter().map(|series| position(series.opening_line())).collect();
        let mut uncounted_series: Vec<_> = (digest.series.iter().enumerate())
            .filter(|(_, series)| !counted.contains(&std::ptr::from_ref(*series)))
            .filter_map(|(index, series)| {
                let line = position(series.opening_line());
                Some(UncountedSeries {
                    start: series.start()?,
                    position: index,
                    opens_with_counted_line: counted_lines.contains(&line),
                })
            })
            .collect();
        uncounted_series.sort_by(|a, b| a.start.total_cmp(&b.start));
        DigestIndex { events, uncounted_series }
    })
}

/// Leaves out the lines that another profile's event accounts for, and the profiles that have no
/// part in the job. Those match a few lines of most logs, which would bury the rest.
fn uncounted_events(source: &SourceEvents<'_>, period: &Range<Time>) -> Vec<Draft> {
    let mut seen: HashSet<_> = [&source.events, &source.undated_failures]
        .into_iter()
        .flat_map(|accepted| between(accepted, period.clone(), |event| event.at))
        .map(|event| position(event.quote.as_ref()))
        .collect();
    let mut drafts = Vec::new();
    for (_, index) in between(&digest_index(source).events, period.clone(), |(at, _)| *at) {
        let event = &source.source.digest.events[*index];
        let profile = source.profile(event.profile);
        if source.precedence.takes_part(profile) && seen.insert(position(event.quote.as_ref())) {
            let is_accepted = source.precedence.accepts(&event.kind, profile);
            let why = if is_accepted { Uncounted::Undated } else { Uncounted::OtherProfile };
            drafts.push(set_aside_event(event, rules::uncounted(why)));
        }
    }
    drafts
}

/// Profiles that have no part in the job are listed only if it has no steps, since their step lines
/// may then be the ones that the user misses.
fn uncounted_series(
    source: &SourceEvents<'_>,
    has_steps: bool,
    period: &Range<Time>,
) -> Vec<Draft> {
    let digest = &source.source.digest;
    let all_uncounted = &digest_index(source).uncounted_series;
    let mut seen = HashSet::new();
    let mut drafts = Vec::new();
    for uncounted in between(all_uncounted, period.clone(), |uncounted| uncounted.start) {
        let (series, at) = (&digest.series[uncounted.position], uncounted.start);
        let total = series.bar.and_then(|bar| bar.total);
        let is_stale_bar = total.is_some() && total == source.stale_bar_total;
        let is_counted_lane = source.precedence.counts_steps(series.lane(), digest);
        let why =
            match (source.precedence.takes_part(source.profile(series.profile)), is_counted_lane) {
                (false, _) if has_steps => continue,
                (false, _) => Uncounted::UnidentifiedProfile,
                (true, true) if is_stale_bar => Uncounted::StaleBar,
                (true, true) if series.bar.is_some() => Uncounted::BarNotTraining,
                (true, _) => Uncounted::OtherStepLines,
            };
        let is_new_line =
            !uncounted.opens_with_counted_line && seen.insert(position(series.opening_line()));
        // One line of the file may hold several bars, so a bar is listed whatever else is there.
        if is_new_line || (is_counted_lane && series.bar.is_some()) {
            let subject = if series.bar.is_some() { "a progress bar" } else { "step lines" };
            drafts.push(set_aside(subject, at, rules::uncounted(why), series.opening_line()));
        }
    }
    drafts
}

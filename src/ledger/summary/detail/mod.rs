//! Builds a job's `Detail`: its history as lists, for the views that show one job.
//!
//! This file lists the attempts, evaluations and checkpoints. `timeline`, `samples` and `trials`
//! build the lists of the same names. Nothing here affects the job's figures.

mod samples;
mod timeline;
mod trials;

use std::collections::{BTreeMap, BTreeSet};

use super::clock::{JobClock, round_to_millis};
use super::efficiency::slowdown;
use super::events::completed_at;
use crate::ledger::normalize::lookup::Intervals;
use crate::ledger::timeline::account::Account;
use crate::model::digest::EventKind;
use crate::model::snapshot::detail::{
    AttemptDetail, AttemptOutcome, CheckpointDetail, Detail, ValueSample, Values,
};
use crate::model::snapshot::{Category, Checkpoint, Job, Seconds, Status};
use crate::util::time::Time;

/// Bounds each list, and with that the size of a job's JSON. A chart has about this many pixels.
const MAX_LISTED: usize = 1024;

/// An account, with what is needed to show its times and its attempts as users see them.
struct Context<'a> {
    account: &'a Account<'a>,
    clock: JobClock,
    /// The number of attempts that lie entirely in compacted history.
    compacted_attempts: usize,
    /// For each attempt, the ranges of steps that a rollback discarded.
    lost_steps: Vec<Intervals>,
}

impl<'a> Context<'a> {
    fn new(account: &'a Account<'a>, clock: JobClock) -> Self {
        let mut lost_steps = vec![Vec::new(); account.attempts.len()];
        for segment in
            account.timeline.iter().filter(|segment| segment.category == Category::LostWork)
        {
            lost_steps[segment.attempt].push(segment.steps);
        }
        Self {
            account,
            clock,
            compacted_attempts: account
                .compacted
                .map_or(0, |compacted| compacted.sums.attempts as usize),
            lost_steps: lost_steps
                .into_iter()
                .map(|lost| Intervals::new(lost.into_iter()))
                .collect(),
        }
    }

    /// Returns the seconds from the job's first line.
    fn offset(&self, at: Time) -> Option<Seconds> {
        self.clock.duration(round_to_millis(at - self.account.start()).max(0.0))
    }

    /// Converts an index into the account's attempts to a number that counts from 1 over the job's
    /// whole life.
    fn attempt_number(&self, index: usize) -> usize {
        self.compacted_attempts + index + 1
    }

    /// Returns whether a rollback discarded what an attempt did at a step.
    fn is_lost(&self, attempt_index: usize, step: f64) -> bool {
        self.lost_steps[attempt_index].any_encloses(step, step.next_down())
    }
}

/// `job` is the summary of `account`, and must be complete apart from its detail.
pub fn from_account(account: &Account<'_>, job: &Job, clock: JobClock) -> Detail {
    let context = &Context::new(account, clock);
    let attempt_count = account.attempts.len();
    let listed_attempts = attempt_count.saturating_sub(MAX_LISTED)..attempt_count;
    let evaluations: Vec<ValueSample> =
        (0..attempt_count).flat_map(|index| evaluations(context, index)).collect();
    Detail {
        timeline: timeline::from_account(context, job),
        attempts: listed_attempts.map(|index| attempt(context, index, job)).collect(),
        step_times: slowdown::chart::list(account, clock),
        samples: samples::list(context),
        checkpoints: checkpoints(context, job, &evaluations),
        evaluations: keep_newest(evaluations),
        trials: keep_newest(trials::list(context)),
    }
}

/// Returns the detail of a job that has been compacted entirely, of which little more than the
/// totals is left.
pub fn from_totals(job: &Job) -> Detail {
    Detail {
        timeline: timeline::from_totals(job),
        checkpoints: checkpoints_without_history(job),
        ..Detail::default()
    }
}

fn attempt(context: &Context<'_>, index: usize, job: &Job) -> AttemptDetail {
    let Context { account, clock, compacted_attempts, .. } = *context;
    let resolved = &account.attempts[index];
    let is_last = index + 1 == account.attempts.len();
    let outcome = match resolved.rollback {
        Some(_) => AttemptOutcome::Interrupted,
        None if is_last && account.status != Status::Succeeded => AttemptOutcome::Running,
        None => AttemptOutcome::Finished,
    };
    // The cut goes through the first remaining attempt, so that one's beginning is compacted.
    let compacted = if index == 0 { account.compacted } else { None };
    let start = compacted.and_then(|compacted| compacted.attempt_start).unwrap_or(resolved.start);
    let end = resolved.timeline.cursor;
    let track = resolved.track.as_ref().filter(|track| track.numbered);
    let first_step = match compacted {
        None => track.map(|track| track.first_step as u64),
        Some(_) if compacted_attempts == 0 => job.first_step,
        Some(_) => None,
    };
    let sources = resolved.attempt.sources.iter();
    let nodes: BTreeSet<_> =
        sources.filter_map(|events| events.source.origin.node.clone()).collect();
    // Compacted interruptions come first and all claim attempt 0, so the search is from the end.
    let interruption = resolved.rollback.as_ref().and_then(|_| {
        job.interruptions.iter().rposition(|listed| listed.attempt == compacted_attempts + index)
    });
    AttemptDetail {
        number: context.attempt_number(index),
        start_reason: account.attempt_start_reason(index),
        start: clock.timestamp(start),
        end: if outcome == AttemptOutcome::Running { None } else { clock.timestamp(end) },
        offset: context.offset(start),
        duration: clock.duration(round_to_millis(end - start)),
        first_step,
        last_step: track.map(|track| track.last().step as u64),
        nodes: nodes.into_iter().collect(),
        outcome,
        reason: interruption.map(|position| job.interruptions[position].reason),
        interruption,
    }
}

/// Returns the results of one attempt's evaluations.
fn evaluations(context: &Context<'_>, attempt_index: usize) -> impl Iterator<Item = ValueSample> {
    let resolved = &context.account.attempts[attempt_index];
    let pauses = resolved.pauses.iter().enumerate().filter(|(_, pause)| !pause.is_checkpoint());
    pauses.filter_map(move |(index, pause)| {
        let (first, last) = pause.result_events?;
        let events = resolved.attempt.events[first..=last].iter().map(|sourced| sourced.event);
        let results = events.filter(|event| event.kind == EventKind::EvalDone);
        let end = resolved.timeline.pause_ends[index].max(resolved.start);
        Some(ValueSample {
            step: pause.step_number,
            timestamp: context.clock.timestamp(end),
            offset: context.offset(end),
            attempt: Some(context.attempt_number(attempt_index)),
            lost: pause.saved_step().is_some_and(|step| context.is_lost(attempt_index, step)),
            values: finite_values(results.flat_map(|event| &event.values)),
        })
    })
}

/// Returns an entry for each of the job's checkpoints. Those since the cut also get their attempt,
/// whether they were lost, and the results of the evaluation at their step.
fn checkpoints(
    context: &Context<'_>,
    job: &Job,
    evaluations: &[ValueSample],
) -> Vec<CheckpointDetail> {
    let cut = context.account.compacted.map_or(f64::MIN, |compacted| compacted.cut);
    let mut since_cut = Vec::new();
    for (attempt_index, attempt) in context.account.attempts.iter().enumerate() {
        for (index, pause) in
            attempt.pauses.iter().enumerate().filter(|(_, pause)| pause.is_complete)
        {
            let at = completed_at(attempt, index);
            if at >= cut {
                since_cut.push((attempt_index, at, pause.saved_step()));
            }
        }
    }
    let by_step_and_attempt: BTreeMap<_, _> = evaluations
        .iter()
        .filter_map(|evaluation| Some(((evaluation.step?, evaluation.attempt?), evaluation)))
        .collect();

    let mut entries = checkpoints_without_history(job);
    // The job's list begins with its compacted checkpoints, so the two lists are aligned at the
    // end.
    for (entry, &(attempt_index, at, step)) in entries.iter_mut().rev().zip(since_cut.iter().rev())
    {
        let number = context.attempt_number(attempt_index);
        entry.offset = context.offset(at);
        entry.attempt = Some(number);
        entry.lost = step.is_some_and(|step| context.is_lost(attempt_index, step));
        // A later attempt that restored the checkpoint may be the one that evaluated it.
        let evaluation = entry.checkpoint.step.and_then(|step| {
            let last_attempt = if entry.lost { number } else { usize::MAX };
            by_step_and_attempt
                .range((step, number)..=(step, last_attempt))
                .map(|(_, evaluation)| evaluation)
                .find(|evaluation| evaluation.attempt == entry.attempt || !evaluation.lost)
        });
        entry.values = evaluation.map(|evaluation| evaluation.values.clone()).unwrap_or_default();
    }
    entries
}

fn checkpoints_without_history(job: &Job) -> Vec<CheckpointDetail> {
    let entry = |checkpoint: &Checkpoint| CheckpointDetail {
        checkpoint: checkpoint.clone(),
        id: checkpoint.path.as_deref().and_then(checkpoint_uuid).map(str::to_owned),
        offset: (checkpoint.timestamp.zip(job.training_start_time))
            .map(|(at, start)| Seconds(round_to_millis(at.0 - start.0))),
        attempt: None,
        lost: false,
        values: Values::new(),
    };
    job.checkpoints.iter().map(entry).collect()
}

/// Returns the last part of a path if that is a UUID. A UUID earlier in the path identifies the
/// job, and all of its checkpoints share it.
fn checkpoint_uuid(path: &str) -> Option<&str> {
    let name = path.trim_end_matches('/').rsplit('/').next()?;
    let is_uuid = name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_uuid.then_some(name)
}

fn finite_values<'a, Name: ToString + 'a>(
    values: impl IntoIterator<Item = &'a (Name, f64)>,
) -> Values {
    let entry =
        |(name, value): &(Name, f64)| (name.to_string(), value.is_finite().then_some(*value));
    values.into_iter().map(entry).collect()
}

fn keep_newest<T>(mut list: Vec<T>) -> Vec<T> {
    list.drain(..list.len().saturating_sub(MAX_LISTED));
    list
}

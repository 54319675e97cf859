//! Merges TensorBoard's event files with the logs of their workload, so that each step counts once.
//!
//! An event file has exact times, and outlives a log that a restart overwrites. A log has the
//! checkpoints, restores and failures. The later stages understand restarts within one log best, so
//! an event file is copied into the log of its process, as if that log had printed its steps. Only
//! a process that no log shows stays a source of its own.
//!
//! | File | Does |
//! |---|---|
//! | `process` | joins the files that one process wrote |
//! | `resumed_count` | continues the steps of a process that counts from the beginning again |
//! | `log` | cuts a log into parts, one for each process |
//! | `steps` | compares two sequences of steps |
//! | `numbering` | gives the steps of event files the log's numbers |
//! | `zone` | finds the time zone of a log's timestamps |
//! | `pairing` | finds the steps in event files that each part of a log shows too |
//! | `plan` | decides whose steps count in each part of a log, and puts them on one clock |
//! | `placement` | places the part's events among those steps |
//! | `combine` | writes the digest of a log with its processes |
//!
//! `docs/reference/event-files.md` states the rules.

mod combine;
mod log;
mod numbering;
mod pairing;
mod placement;
mod plan;
pub(super) mod process;
pub(super) mod resumed_count;
pub(super) mod steps;
pub(super) mod zone;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::Source;
use super::normalize::precedence::ProfilePrecedence;
use super::normalize::{self, alignment, checkpoint_numbers};
use crate::model::digest::{Digest, TimeBasis};
use log::Log;
use numbering::Numbering;
use process::Process;

/// Returns the workload's sources with the event files of `processes` merged in, on one clock. The
/// `logs` have been normalised, and `precedence` is theirs.
pub fn merge(
    logs: &[Source],
    precedence: &ProfilePrecedence,
    mut processes: Vec<Process>,
) -> Vec<Source> {
    let mut logs = logs.to_vec();
    for log in logs.iter_mut().filter(|log| is_only_backlog(&log.digest)) {
        Arc::make_mut(&mut log.digest).basis = TimeBasis::None;
    }
    // A restore's step may be all that shows a restart in a log. Where the log has no steps to check
    // a checkpoint's number against, those of the event files do that later.
    if logs.iter().flat_map(|log| &log.digest.series).any(|series| series.numbered) {
        checkpoint_numbers::resolve(&mut logs, precedence);
    }
    let accepted = normalize::accepted_events(&logs, precedence);
    let mut logs: Vec<Log<'_>> = accepted.iter().map(Log::new).collect();
    // The log that shows most training comes first, and takes a process's start, its evaluations and
    // its values. Among the tracebacks of stderr, that start would pass for a restart.
    logs.sort_by_key(|log| {
        let not_failures = log.events.events.iter().filter(|event| event.failure().is_none());
        Reverse((log.step_lines(), not_failures.count()))
    });
    let step_log = logs.first().filter(|log| log.step_lines() > 0);

    if let Some(log) = step_log {
        let numbering = Numbering::find(log, &logs, &processes);
        processes.iter_mut().for_each(|process| numbering.apply(process));
    }
    let file_parts = process::parts(&processes);
    let found_zone_secs = logs.iter().find_map(|log| zone::offset_secs(log, &file_parts));

    let mut merged = Vec::new();
    let mut taken = BTreeSet::new();
    for log in &logs {
        let zone_secs = match log.digest().basis {
            TimeBasis::Framework => found_zone_secs.unwrap_or(0.0),
            _ => 0.0,
        };
        let pairs = pairing::pair(log, &file_parts, zone_secs, step_log.is_some());
        // Nothing places such a log, and it would pass for an attempt of its own.
        let shows_nothing = !log.digest().is_dated()
            && log.events.events.is_empty()
            && log.events.series.is_empty();
        if !shows_nothing {
            let mut digest = combine::combine(log, &pairs, &processes, zone_secs, &mut taken);
            digest.date_guess = digest.date_guess.filter(|_| found_zone_secs.is_none());
            merged.push(Source { digest: Arc::new(digest), ..log.events.source.clone() });
        }
    }

    // After the last steps, an empty file is as likely an evaluation's as a restart's, unless the
    // agent has seen its process.
    let shows_attempt =
        |Process { digest, .. }: &Process| !digest.series.is_empty() || !digest.writers.is_empty();
    let without_steps = if merged.is_empty() { processes.len() } else { 0 };
    let kept = processes.iter().rposition(shows_attempt).map_or(without_steps, |last| last + 1);
    let unpaired = processes.into_iter().enumerate().take(kept);
    merged.extend(
        unpaired.filter(|(index, _)| !taken.contains(index)).map(|(_, alone)| alone.into_source()),
    );
    alignment::on_one_clock(&merged)
}

/// Whether the agent has seen neither a line nor a writer of the log live, and no line has a time.
/// It has then dated every line by the log's last write, which says less than the steps do.
fn is_only_backlog(log: &Digest) -> bool {
    log.basis == TimeBasis::Reading
        && log.writers.is_empty()
        && !log.events.is_empty()
        && log.events.iter().all(|event| !event.timed)
        && log.series.iter().all(|series| !series.timed)
}

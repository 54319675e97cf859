//! Writes the digest of a log together with the event files that it is paired with.

use std::collections::{BTreeMap, BTreeSet};

use super::log::Log;
use super::pairing::Pairs;
use super::plan::{Plan, plan};
use super::process::Process;
use crate::ledger::normalize::lookup::between;
use crate::model::digest::{Digest, EventKind, LifecycleEvent, TimeBasis};
use crate::util::time::Time;

/// Returns the merged digest. A process that is not yet `taken` by another log also brings its
/// start, its evaluations and its values, and is then added to that set.
pub fn combine(
    log: &Log<'_>,
    pairs: &Pairs<'_>,
    processes: &[Process],
    zone_secs: f64,
    taken: &mut BTreeSet<usize>,
) -> Digest {
    let mut digest = log.digest().clone();
    if pairs.iter().all(Vec::is_empty) {
        digest.shift(zone_secs);
        return digest;
    }
    let plans = plan(log, pairs, zone_secs);
    digest.series.clear();
    digest.events.clear();
    digest.change_times(|at| {
        let index = plans.partition_point(|plan| plan.part.start <= *at).saturating_sub(1);
        *at = plans[index].new_time(*at);
    });
    if !digest.is_dated() {
        digest.basis = TimeBasis::Framework;
        digest.silences.clear();
    }

    let mut previous_end: Option<Time> = None;
    // Where the profiles of each process begin among those of the digest.
    let mut first_profiles: BTreeMap<usize, usize> = BTreeMap::new();
    for plan in &plans {
        let mut events = plan.placed_events();
        // The steps that event files add to the previous part could hide this part's restart.
        if let Some(first) = events.first().filter(|first| first.is_startup())
            && plan.files.is_empty()
            && previous_end.is_some()
        {
            events.insert(
                0,
                LifecycleEvent { kind: EventKind::Start, is_launch: true, ..first.clone() },
            );
        }
        let mut from_log = plan.log_series();
        for (position, file) in plan.files.iter().enumerate() {
            let process = &processes[file.process].digest;
            let first_profile = *first_profiles.entry(file.process).or_insert_with(|| {
                let mut added = Digest { series: Vec::new(), ..process.clone() };
                if taken.insert(file.process) {
                    plan.choose_events(&mut added, &mut events, file);
                } else {
                    added.events.clear();
                    added.event_file.iter_mut().for_each(|file| file.damaged_records = 0);
                }
                digest.add_concurrent(added)
            });
            // The log may add steps that the process did not live to flush.
            let mut end = file.end;
            if let Some(mut series) = plan.file_series(position, process, &mut from_log) {
                series.profile += first_profile;
                end = series.points.last().map_or(end, |point| point.at.max(end));
                digest.series.push(series);
            }
            if let Some(end) = previous_end.replace(end).filter(|_| file.series == 0) {
                digest.silences.extend(wait_for_restart(end, file.start, &events));
            }
        }
        let last_logged = from_log.iter().filter_map(|series| series.points.last());
        let last_logged_at = last_logged.map(|point| point.at).reduce(f64::max);
        digest.series.append(&mut from_log);
        events.iter().for_each(|event| digest.extend_span(event.until));
        let last_stop = events.iter().rfind(|event| !event.is_startup());
        previous_end = [previous_end, last_logged_at, last_stop.map(|event| event.until)]
            .into_iter()
            .flatten()
            .reduce(f64::max);
        digest.events.append(&mut events);
    }

    digest.series.sort_by(|a, b| a.points[0].at.total_cmp(&b.points[0].at));
    digest.events.sort_by(|a, b| a.at.total_cmp(&b.at));
    let last_steps = digest.series.iter().filter_map(|series| series.points.last());
    let last_step_at = last_steps.map(|point| point.at).reduce(f64::max);
    last_step_at.into_iter().for_each(|at| digest.extend_span(at));
    if let Some(event_file) = &mut digest.event_file {
        let first = &plans[0];
        event_file.log_began_at = first.is_dated.then(|| first.new_time(first.part.start));
        if plans.last().is_some_and(Plan::is_log_up_to_date) {
            event_file.flush_delay_secs = Some(0.0);
        }
    }
    digest
}

/// Returns the period with no process: from the end of one, or a later line of its, to the first
/// start-up line of the next, or else to when that opened its event file.
fn wait_for_restart(end: Time, opened_at: Time, lines: &[LifecycleEvent]) -> Option<(Time, Time)> {
    let lines = between(lines, end..opened_at, |line| line.at);
    let from = lines.iter().rfind(|line| !line.is_startup()).map_or(end, |line| line.until);
    let to = lines.iter().find(|line| line.at > from).map_or(opened_at, |line| line.at);
    (from < to).then_some((from, to))
}

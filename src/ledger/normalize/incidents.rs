//! Adds the scheduler's incidents to the digests, as failures.
//!
//! A log cannot show that its node died, and a deleted pod is not told that it was preempted. The
//! scheduler knows both. Once an incident is an event of some source, the rules for causes treat it
//! like any failure line.

use std::cmp::Ordering;
use std::sync::Arc;

use super::lookup::TIE_BREAK_SECS;
use crate::ledger::Source;
use crate::model::event::Role;
use crate::model::scheduler::{CLOCK_TOLERANCE_SECS, Incident, SchedulerState};
use crate::util::time::Time;

/// The scheduler rounds times down to whole seconds, so an incident may be this much later than
/// its time says.
const INCIDENT_ROUNDING_SECS: f64 = 1.0;

/// Records each incident in the sources. An incident that ended all pods replaces the reason of the
/// exits that it caused. Any other incident is added to one source as a new failure.
pub fn explain_incidents(scheduler: &SchedulerState, sources: &mut [Source]) {
    for incident in &scheduler.incidents {
        if follows_from_job_wide_incident(incident, scheduler) {
            continue;
        }
        if incident.unit.is_none() && explain_exits(incident, sources) {
            continue;
        }
        if let Some((index, at)) = choose_source(incident, sources) {
            Arc::make_mut(&mut sources[index].digest).add_failure(at, incident.failure.clone());
        }
    }
}

/// Whether the incident is only the deletion of one pod after the whole job was stopped.
fn follows_from_job_wide_incident(incident: &Incident, scheduler: &SchedulerState) -> bool {
    let is_job_wide = |other: &Incident| other.unit.is_none() && other.failure.role != Role::Hint;
    let mut all = scheduler.incidents.iter();
    incident.unit.is_some()
        && all.any(|other| is_job_wide(other) && other.explains(incident.at, &incident.failure))
}

/// Gives the incident's reason to the exits that it caused. Returns whether there were any.
fn explain_exits(incident: &Incident, sources: &mut [Source]) -> bool {
    let mut caused_any = false;
    for source in sources {
        if had_begun(source, incident)
            && source
                .digest
                .failed_exit()
                .is_some_and(|(at, failure)| incident.explains(at, failure))
        {
            caused_any = true;
            if incident.failure.role != Role::Hint {
                Arc::make_mut(&mut source.digest).set_exit_failure(incident.failure.clone());
            }
        }
    }
    caused_any
}

fn had_begun(source: &Source, incident: &Incident) -> bool {
    source.digest.span.is_some_and(|(first, _)| first < incident.at + INCIDENT_ROUNDING_SECS)
}

/// Returns the index of the source that gets the incident as a failure, and the time of that
/// failure. The source is that of the incident's pod, or else the newest one that had begun.
fn choose_source(incident: &Incident, sources: &[Source]) -> Option<(usize, Time)> {
    let is_its_pod = |source: &Source| incident.unit.as_ref() == Some(&source.origin.unit);
    let preference = |source: &Source| {
        let first_line = source.digest.span.map(|(first, _)| first);
        (is_its_pod(source), first_line, source.origin.id.clone())
    };
    let begun = sources.iter().enumerate().filter(|(_, source)| had_begun(source, incident));
    let (index, source) = begun.max_by(|(_, a), (_, b)| {
        preference(a).partial_cmp(&preference(b)).unwrap_or(Ordering::Equal)
    })?;
    let (first_line, last_line) = source.digest.span?;

    if source.digest.has_exited() {
        // The exit is already recorded. The incident adds something only if it hit another pod
        // before that exit.
        let is_new_fact = incident.unit.is_some()
            && !is_its_pod(source)
            && incident.at < last_line + CLOCK_TOLERANCE_SECS;
        return is_new_fact.then_some((index, incident.at.min(last_line)));
    }
    // A node may be found dead long after another pod has taken over. The failure still has to
    // fall before that pod's first line, or it would be blamed on the next attempt.
    let starts = sources.iter().filter_map(|other| Some(other.digest.span?.0));
    let next_start = starts.filter(|start| *start > last_line).fold(f64::MAX, f64::min);
    let at =
        if incident.is_late { last_line } else { incident.at.min(next_start - TIE_BREAK_SECS) };
    Some((index, at.max(first_line)))
}

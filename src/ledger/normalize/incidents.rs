use std::sync::Arc;

use crate::ledger::Source;
use crate::model::digest::{Digest, Failure};
use crate::model::event::Role;
use crate::model::scheduler::{COARSE, Incident, SchedulerState};
use crate::util::time::Time;

/// A pod that is deleted is not told why. Returns whether any was.
fn reword_exits(incident: &Incident, sources: &mut [Source]) -> bool {
    let mut has_any = false;
    for source in sources {
        let is_its_doing = |(at, failure): (Time, &Failure)| incident.explains(at, failure);
        let began = source.digest.span.map_or(f64::MAX, |(first, _)| first);
        if began < incident.at + 1.0 && source.digest.exit().is_some_and(is_its_doing) {
            has_any = true;
            if incident.failure.role != Role::Hint {
                Arc::make_mut(&mut source.digest).reword_exit(incident.failure.clone());
            }
        }
    }
    has_any
}

/// The source to tell of an incident, and at what time: its pod's, or another that was then alive.
fn bearer(incident: &Incident, sources: &[Source]) -> Option<(usize, Time)> {
    let spans = sources.iter().enumerate().filter(|(_, own)| own.digest.span.is_some());
    let span = |digest: &Digest| digest.span.unwrap_or_default();
    let is_its_pod = |source: &Source| incident.unit.as_ref() == Some(&source.origin.unit);
    let begun = spans.filter(|(_, own)| span(&own.digest).0 < incident.at + 1.0);
    let (index, source) = begun.max_by(|(_, a), (_, b)| {
        let rank = |own: &Source| (is_its_pod(own), span(&own.digest).0, own.origin.id.clone());
        rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal)
    })?;
    let last = span(&source.digest).1;
    if source.digest.has_exited() {
        let is_news = incident.unit.is_some() && !is_its_pod(source) && incident.at < last + COARSE;
        return is_news.then_some((index, incident.at.min(last)));
    }
    // Its node may be found dead long after another pod has taken its place.
    let starts = sources.iter().filter_map(|own| Some(own.digest.span?.0));
    let next = starts.filter(|start| *start > last).fold(f64::MAX, f64::min);
    let at = if incident.is_late { last } else { incident.at.min(next - 1e-3) };
    Some((index, at.max(span(&source.digest).0)))
}

/// Tells the sources of the ends that their nodes did not see, or did not see the reason for.
pub fn explain_incidents(schedule: &SchedulerState, sources: &mut [Source]) {
    let is_dismissal = |own: &&Incident| own.unit.is_none() && own.failure.role != Role::Hint;
    let follows_from_one = |own: &&Incident| {
        let mut dismissals = schedule.incidents.iter().filter(is_dismissal);
        own.unit.is_some() && dismissals.any(|all| all.explains(own.at, &own.failure))
    };
    for incident in schedule.incidents.iter().filter(|own| !follows_from_one(own)) {
        let is_explained = incident.unit.is_none() && reword_exits(incident, sources);
        if let Some((index, at)) = bearer(incident, sources).filter(|_| !is_explained) {
            Arc::make_mut(&mut sources[index].digest).add_failure(at, incident.failure.clone());
        }
    }
}

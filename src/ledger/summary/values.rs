//! Combines the values and phases that profiles captured in all of a job's sources.
//!
//! The sources of one attempt are replicas, which print the same things, so they are not added up.
//! Counters and phases are added up across attempts. Any other value, such as the loss, is the
//! latest reading of the profile with the highest priority.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::clock::JobClock;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::{
    EventKind, PhaseSpan, PhaseTotals, ProfileMatch, TimeBasis, ValueReading,
};
use crate::model::snapshot::{Job, Phase, Seconds, rounded};
use crate::util::time::Time;

/// A value this long before the job's first line still belongs to the job. Its time may come from a
/// timestamp that has only whole seconds.
pub const START_TOLERANCE_SECS: f64 = 1.0;
/// The share of a lifetime's margin that is taken off in a log with no times. The rest allows for
/// rounding.
const UNTIMED_MARGIN_SHARE: f64 = 0.999;

/// A value that one profile last read in one source.
struct LatestValue<'a> {
    name: &'a String,
    reading: ValueReading,
    /// The priority of that profile.
    priority: i32,
}

/// Adds what the logs print: the model's name, the latest values and the phases.
pub fn add_captured(job: &mut Job, account: &Account<'_>, sums: &Sums, clock: JobClock) {
    job.model = most_specific(account, |profile| profile.model.as_ref());
    job.metrics = latest_values(account, sums);
    // The latest such line may count only a group of ranks. `Job::gpus` has the job's number.
    job.metrics.remove("gpus");
    job.loss = job.metrics.remove("loss");
    job.phases = phases(sums, clock.has_times());
}

/// Adds the values that the ledger can work out itself, where no line gave them.
pub fn add_derived(job: &mut Job, account: &Account<'_>, sums: &Sums) {
    let printed_step_time = account.tracks().next_back().and_then(|track| track.step_time);
    let step_time = (job.usual_step_time.map(|seconds| seconds.0))
        .or(printed_step_time)
        .filter(|seconds| *seconds > 0.0);
    let has_checkpoints = sums.checkpoints_begun > 0.0;
    let is_search = job.metrics.keys().any(|name| name.starts_with("hyperopt_"));
    let derived = [
        ("batches_processed", job.current_step.map(|step| step as f64)),
        ("iteration_seconds", step_time.map(rounded)),
        ("batches_per_second", step_time.map(|seconds| rounded(1.0 / seconds))),
        ("current_epoch", job.metrics.get("epoch").copied()),
        ("is_hyperopt", is_search.then_some(1.0)),
        ("checkpoint_saves", has_checkpoints.then_some(job.checkpoint_count as f64)),
    ];
    for (name, value) in derived {
        if let Some(value) = value {
            job.metrics.entry(name.to_owned()).or_insert(value);
        }
    }
    job.fold = most_specific(account, |profile| profile.fold.as_ref())
        .or(job.metrics.get("fold").map(f64::to_string));
    if has_checkpoints {
        // A logged checkpoint failure may be one of the interrupted ones, so they are not added.
        let failures = job.metrics.entry("checkpoint_failures".to_owned()).or_default();
        *failures = failures.max(sums.checkpoints_interrupted);
    }
}

/// Groups the job's sources by the first attempt that each is part of.
fn replicas_by_attempt<'a>(account: &Account<'a>) -> Vec<Vec<&'a SourceEvents<'a>>> {
    let mut seen = BTreeSet::new();
    let mut is_new = |events: &&'a SourceEvents<'a>| seen.insert(&events.source.origin.id);
    let attempts = account.attempts.iter().map(|resolved| resolved.attempt);
    attempts.map(|attempt| attempt.sources.iter().copied().filter(&mut is_new).collect()).collect()
}

/// Returns each of the job's sources once, in the order of their attempts.
fn sources_in_order<'a>(account: &Account<'a>) -> impl Iterator<Item = &'a SourceEvents<'a>> {
    replicas_by_attempt(account).into_iter().flatten()
}

/// Returns a text from the profile with the highest priority that captured it.
fn most_specific(
    account: &Account<'_>,
    text: fn(&ProfileMatch) -> Option<&String>,
) -> Option<String> {
    let profiles = sources_in_order(account).flat_map(SourceEvents::profile_matches);
    let with_text = profiles.filter(|profile| text(profile).is_some());
    text(with_text.max_by_key(|profile| profile.traits.priority)?).cloned()
}

/// Returns the values that were captured in one source during the job's lifetime.
fn captured_in<'a>(
    events: &'a SourceEvents<'a>,
    lifetime: RangeInclusive<Time>,
) -> impl Iterator<Item = LatestValue<'a>> {
    // Lines with no time are only microseconds apart, so the next job's lie within any margin.
    let is_untimed = events.source.digest.basis == TimeBasis::None;
    let end = lifetime.end() - if is_untimed { UNTIMED_MARGIN_SHARE * TIE_BREAK_SECS } else { 0.0 };
    let period = lifetime.start() - START_TOLERANCE_SECS..=end;
    (events.source.digest.profiles.iter())
        .filter(|profile| profile.identified || events.precedence.takes_part(&profile.traits))
        .flat_map(|profile| {
            let priority = profile.traits.priority;
            let earlier = profile.earlier_values.iter().map(|(name, reading)| (name, reading));
            let readings = earlier.chain(&profile.values);
            readings.map(move |(name, &reading)| LatestValue { name, reading, priority })
        })
        .filter(move |captured| period.contains(&captured.reading.at))
}

/// Returns the totals of the profiles' counters, such as the number of skipped batches.
pub fn counters(account: &Account<'_>) -> BTreeMap<String, f64> {
    let lifetime = account.lifetime();
    let mut totals = BTreeMap::new();
    for replicas in replicas_by_attempt(account) {
        let mut highest: BTreeMap<&String, f64> = BTreeMap::new();
        for events in replicas {
            // A counter runs on through all jobs of a log. An earlier job's end line has its share.
            let earlier_end =
                events.index.ends.last_before(events.count_events_before(*lifetime.start()));
            let earlier_values = earlier_end.map_or(&[][..], |index| &events.events[index].values);
            let captured = captured_in(events, lifetime.clone());
            for LatestValue { name, reading, .. } in
                captured.filter(|value| value.reading.is_counter)
            {
                let earlier = earlier_values.iter().rfind(|(earlier, _)| earlier == name);
                let count = highest.entry(name).or_default();
                *count = count.max(reading.value - earlier.map_or(0.0, |(_, count)| *count));
            }
        }
        for (name, count) in highest {
            *totals.entry(name.clone()).or_default() += count;
        }
    }
    totals
}

/// Returns each value as the profile with the highest priority last read it, and the counters.
fn latest_values(account: &Account<'_>, sums: &Sums) -> BTreeMap<String, f64> {
    let last = account.last_attempt().attempt;
    let at_end_line: BTreeMap<String, f64> = last
        .events_of_kind(EventKind::End)
        .flat_map(|event| event.values.iter().cloned())
        .collect();

    let mut gauges: Vec<LatestValue<'_>> = sources_in_order(account)
        .flat_map(|events| captured_in(events, account.lifetime()))
        .filter(|captured| !captured.reading.is_counter)
        .collect();
    gauges.sort_by(|a, b| a.priority.cmp(&b.priority).then(a.reading.at.total_cmp(&b.reading.at)));
    // A later job in the same log may have overwritten the best profile's reading. The copy that
    // was taken at the end line then beats what a lesser profile read before that line.
    let top_priority = account.profiles.first().map_or(i32::MIN, |profile| profile.priority);
    let ended_at = last.end_line_at();
    gauges.retain(|gauge| {
        gauge.priority >= top_priority
            || !at_end_line.contains_key(gauge.name)
            || Some(gauge.reading.at) > ended_at
    });

    // Later entries replace earlier ones.
    let mut values = at_end_line;
    values.extend(sums.counters.clone());
    values.extend(gauges.into_iter().map(|gauge| (gauge.name.clone(), gauge.reading.value)));
    values
}

/// Returns the completed phases that the job's digests still list.
pub fn phase_spans(account: &Account<'_>) -> Vec<PhaseSpan> {
    let spans = sources_in_order(account).flat_map(|events| phases_in(events, account.lifetime()));
    spans.cloned().collect()
}

fn phases_in<'a>(
    events: &SourceEvents<'a>,
    lifetime: RangeInclusive<Time>,
) -> impl Iterator<Item = &'a PhaseSpan> + use<'a> {
    let spans = events.profile_matches().flat_map(|profile| &profile.phases.ended);
    spans.filter(move |span| lifetime.contains(&span.end))
}

/// Returns the totals of each phase and site, with separate entries for each attempt.
pub fn phase_totals(account: &Account<'_>) -> Vec<PhaseTotals> {
    // A digest's totals cover its whole source. If another job wrote to that source too, this job's
    // totals are added up from the phases that are still listed.
    let shares_sources = !account.is_last || account.starts_mid_source();
    let totals_in = |events: &SourceEvents<'_>| {
        let mut totals = Vec::new();
        if shares_sources {
            for span in phases_in(events, account.lifetime()) {
                PhaseTotals::add(&mut totals, span);
            }
        } else {
            totals.extend(
                events.profile_matches().flat_map(|profile| profile.phases.totals.iter().cloned()),
            );
        }
        totals
    };
    let mut all: Vec<PhaseTotals> = Vec::new();
    for replicas in replicas_by_attempt(account) {
        let mut totals: Vec<PhaseTotals> = replicas.into_iter().flat_map(totals_in).collect();
        // Replicas print the same phases, so only the highest count is kept. Phases with keys are
        // different ones in each replica.
        totals.sort_by(|a, b| (&a.name, &a.site, b.count).cmp(&(&b.name, &b.site, a.count)));
        totals.dedup_by(|a, b| !a.keyed && (&a.name, &a.site) == (&b.name, &b.site));
        all.extend(totals);
    }
    all
}

fn phases(sums: &Sums, has_times: bool) -> BTreeMap<String, Phase> {
    // The entry that ended last is added last, and so sets `last_time`.
    let last_end = |totals: &PhaseTotals| totals.last.map_or(0.0, |(end, _)| end);
    let mut entries: Vec<&PhaseTotals> = sums.phases.iter().collect();
    entries.sort_by(|a, b| last_end(a).total_cmp(&last_end(b)));

    let add = |phase: &mut Phase, totals: &PhaseTotals| {
        phase.count += totals.count;
        for (outcome, count) in &totals.outcomes {
            *phase.outcomes.entry(outcome.clone()).or_default() += count;
        }
        if has_times && let (Some(seconds), Some((_, last_secs))) = (totals.time, totals.last) {
            phase.total_time = Some(Seconds(phase.total_time.map_or(0.0, |sum| sum.0) + seconds));
            phase.last_time = Some(Seconds(last_secs));
        }
    };
    let mut phases: BTreeMap<String, Phase> = BTreeMap::new();
    for totals in entries {
        let phase = phases.entry(totals.name.clone()).or_default();
        add(phase, totals);
        let at_site = match &totals.site {
            Some(site) => phase.sites.entry(site.clone()).or_default(),
            None => phase.at_no_site.get_or_insert_default(),
        };
        add(at_site, totals);
    }
    phases
}

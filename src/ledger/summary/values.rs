//! A job's captured values and phases, from all of its sources.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::{EventKind, PhaseSpan, PhaseTotals, Reading};
use crate::model::snapshot::{Job, Phase, Seconds};
use crate::util::time::Time;

/// The job's sources, by the attempt in which each first took part. Those of one attempt are replicas.
fn by_attempt<'a>(account: &Account<'a>) -> Vec<Vec<&'a SourceEvents<'a>>> {
    let mut seen = std::collections::BTreeSet::new();
    let mut is_new = |each: &&'a SourceEvents<'a>| seen.insert(&each.source.origin.id);
    account
        .chapters
        .iter()
        .map(|chapter| chapter.attempt.sources.iter().copied().filter(&mut is_new).collect())
        .collect()
}

/// The readings of one source that are this job's, with the priority of their profile.
fn readings_of<'a>(
    each: &'a SourceEvents<'a>,
    life: RangeInclusive<Time>,
) -> impl Iterator<Item = (i32, &'a String, Reading)> {
    let voices = each.source.digest.voices.iter();
    let heard = voices.filter(|voice| voice.identified || each.authority.hears(&voice.traits));
    let all = heard.flat_map(|voice| {
        let earlier = voice.earlier_values.iter().map(|(name, reading)| (name, reading));
        earlier.chain(&voice.values).map(|(name, reading)| (voice.traits.priority, name, *reading))
    });
    all.filter(move |(.., reading)| (life.start() - 1.0..=*life.end()).contains(&reading.at))
}

/// Tallies add up over attempts, and not over replicas.
pub fn tallies(account: &Account<'_>) -> BTreeMap<String, f64> {
    let (life, mut tallies) = (account.lifetime(), BTreeMap::new());
    for replicas in by_attempt(account) {
        let mut most: BTreeMap<&String, f64> = BTreeMap::new();
        for each in replicas {
            let earlier_end = each.index.ends.last_before(each.marks_before(*life.start()));
            let earlier_job = earlier_end.map(|position| each.marks[position]);
            let before = |name: &String| {
                earlier_job
                    .and_then(|end| end.values.iter().rfind(|(known, _)| known == name))
                    .map_or(0.0, |(_, count)| *count)
            };
            for (_, name, reading) in readings_of(each, life.clone()).filter(|own| own.2.counted) {
                let count = most.entry(name).or_default();
                *count = count.max(reading.value - before(name));
            }
        }
        for (name, count) in most {
            *tallies.entry(name.clone()).or_default() += count;
        }
    }
    tallies
}

/// Each value as the most specific profile last read it, and the tallies.
pub fn values(account: &Account<'_>, sums: &Sums) -> BTreeMap<String, f64> {
    let last = account.chapters[account.chapters.len() - 1].attempt;
    let at_end: BTreeMap<String, f64> =
        last.marks_of(EventKind::End).flat_map(|mark| mark.values.iter().cloned()).collect();
    let mut values = at_end.clone();
    let sources = by_attempt(account).into_iter().flatten();
    let all = sources.flat_map(|each| readings_of(each, account.lifetime()));
    let mut latest: Vec<_> = all.filter(|(.., reading)| !reading.counted).collect();
    latest.sort_by(|a, b| a.0.cmp(&b.0).then(a.2.at.total_cmp(&b.2.at)));
    values.extend(sums.tallies.clone());
    // Where a later job has overwritten a specific profile's reading, the one at the end marker stands.
    let top = account.profiles.first().map_or(i32::MIN, |traits| traits.priority);
    let ended_at = last.ended_at();
    latest.retain(|(priority, name, reading)| {
        *priority >= top || !at_end.contains_key(*name) || Some(reading.at) > ended_at
    });
    values.extend(latest.into_iter().map(|(_, name, reading)| (name.clone(), reading.value)));
    values
}

/// Adds the values that the ledger knows, where no line gave them.
pub fn add_accounted(job: &mut Job, account: &Account<'_>, sums: &Sums) {
    let printed = account
        .chapters
        .iter()
        .rev()
        .find_map(|chapter| chapter.track.as_ref())
        .and_then(|track| track.step_time);
    let step_time =
        job.usual_step_time.map(|seconds| seconds.0).or(printed).filter(|seconds| *seconds > 0.0);
    let shows_saves = sums.saves > 0.0;
    let accounted = [
        ("batches_processed", job.current_step.map(|step| step as f64)),
        ("iteration_seconds", step_time.map(|seconds| Seconds(seconds).rounded())),
        ("batches_per_second", step_time.map(|seconds| Seconds(1.0 / seconds).rounded())),
        ("current_epoch", job.metrics.get("epoch").copied()),
        (
            "is_hyperopt",
            job.metrics.keys().any(|name| name.starts_with("hyperopt_")).then_some(1.0),
        ),
        ("checkpoint_saves", shows_saves.then_some(job.checkpoint_count as f64)),
    ];
    for (name, value) in accounted {
        if let Some(value) = value {
            job.metrics.entry(name.to_owned()).or_insert(value);
        }
    }
    let named = by_attempt(account).into_iter().flatten().flat_map(SourceEvents::voices);
    let named =
        named.filter(|voice| voice.fold.is_some()).max_by_key(|voice| voice.traits.priority);
    job.fold =
        named.and_then(|voice| voice.fold.clone()).or(job.metrics.get("fold").map(f64::to_string));
    if shows_saves {
        // A line that tells of a failed save may tell of one of these.
        let failures = job.metrics.entry("checkpoint_failures".to_owned()).or_default();
        *failures = failures.max(sums.saves_cut_short);
    }
}

pub fn model(account: &Account<'_>) -> Option<String> {
    let voices = by_attempt(account).into_iter().flatten().flat_map(SourceEvents::voices);
    voices
        .filter(|voice| voice.model.is_some())
        .max_by_key(|voice| voice.traits.priority)?
        .model
        .clone()
}

pub fn phase_spans(account: &Account<'_>) -> Vec<PhaseSpan> {
    by_attempt(account)
        .into_iter()
        .flatten()
        .flat_map(|each| spans_of(each, account.lifetime()))
        .cloned()
        .collect()
}

fn spans_of<'a>(
    each: &SourceEvents<'a>,
    life: RangeInclusive<Time>,
) -> impl Iterator<Item = &'a PhaseSpan> + use<'a> {
    each.voices().flat_map(|voice| &voice.phases.ended).filter(move |span| life.contains(&span.end))
}

pub fn phase_totals(account: &Account<'_>) -> Vec<PhaseTotals> {
    // Where another job wrote to the sources too, their totals are not this one's.
    let shares_sources = !account.is_last || account.is_inner();
    let totals_of = |each: &SourceEvents<'_>| {
        let mut totals = Vec::new();
        if shares_sources {
            spans_of(each, account.lifetime()).for_each(|span| PhaseTotals::add(&mut totals, span));
        } else {
            totals.extend(each.voices().flat_map(|voice| voice.phases.totals.iter().cloned()));
        }
        totals
    };
    let mut all: Vec<PhaseTotals> = Vec::new();
    for replicas in by_attempt(account) {
        let mut own: Vec<PhaseTotals> = replicas.into_iter().flat_map(totals_of).collect();
        // Replicas that print the same phases tell of the same ones.
        own.sort_by(|a, b| (&a.name, &a.site, b.count).cmp(&(&b.name, &b.site, a.count)));
        own.dedup_by(|a, b| !a.keyed && (&a.name, &a.site) == (&b.name, &b.site));
        all.extend(own);
    }
    all
}

pub fn phases(sums: &Sums, are_timed: bool) -> BTreeMap<String, Phase> {
    let mut all = sums.phases.clone();
    all.sort_by(|a, b| a.last.unwrap_or_default().0.total_cmp(&b.last.unwrap_or_default().0));

    let add = |phase: &mut Phase, totals: &PhaseTotals| {
        phase.count += totals.count;
        totals.outcomes.iter().for_each(|(outcome, count)| {
            *phase.outcomes.entry(outcome.clone()).or_default() += count
        });
        if let Some((time, (_, last))) = totals.time.zip(totals.last).filter(|_| are_timed) {
            phase.total_time = Some(Seconds(phase.total_time.map_or(0.0, |sum| sum.0) + time));
            phase.last_time = Some(Seconds(last));
        }
    };
    let mut phases: BTreeMap<String, Phase> = BTreeMap::new();
    for totals in &all {
        let phase = phases.entry(totals.name.clone()).or_default();
        add(phase, totals);
        let part = match &totals.site {
            Some(site) => phase.sites.entry(site.clone()).or_default(),
            None => phase.at_no_site.get_or_insert_default(),
        };
        add(part, totals);
    }
    phases
}

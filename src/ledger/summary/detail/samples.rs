//! The digests' samples of captured values, placed on the job's own steps and times.

use super::{MAX_LISTED, Teller, values};
use crate::ledger::attempts::track::Track;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::{self, ProfileMatch};
use crate::model::snapshot::detail::Sample;
use crate::util::statistics::median;
use crate::util::time::Time;

/// Lines that arrive closer together than this were held in a buffer.
const LUMP: f64 = 0.02;

pub fn of(teller: Teller<'_>) -> Vec<Sample> {
    let chapters = &teller.account.chapters;
    let mut samples: Vec<Sample> =
        (0..chapters.len()).flat_map(|at| of_attempt(teller, at)).collect();
    if let Some(past) = teller.account.past {
        let life = *teller.account.lifetime().start();
        let reached = samples.first().and_then(|first| first.step).filter(|_| teller.settled > 0);
        samples.splice(..0, before_the_cut(teller, life, past.cut, reached));
    }
    // The last is kept, and with it the latest values.
    let (stride, last) = (samples.len().div_ceil(MAX_LISTED), samples.len().saturating_sub(1));
    let kept = samples.into_iter().enumerate().filter(|(at, _)| (last - at) % stride == 0);
    kept.map(|(_, sample)| sample).collect()
}

/// Replicas print the same values, so the one that says the most speaks for all.
fn fullest<'a>(
    sources: &[&'a SourceEvents<'a>],
    from: Time,
    until: Time,
) -> Option<(Vec<&'a digest::Sample>, bool)> {
    let heard = sources.iter().flat_map(|each| each.voices().map(move |voice| (*each, voice)));
    let candidate = |(each, voice): (&'a SourceEvents<'a>, &'a ProfileMatch)| {
        let own = voice.samples.iter().filter(|sample| (from..until).contains(&sample.at));
        let own: Vec<_> = own.collect();
        let steps = each.authority.stepper().is_some_and(|traits| traits.name == voice.traits.name);
        let has_loss =
            own.iter().any(|sample| sample.values.iter().any(|(name, _)| &**name == "loss"));
        // A count that starts again each epoch is not the job's step.
        let is_numbered = steps && !each.index.counts_within_epochs;
        ((!own.is_empty(), has_loss, steps, own.len()), (own, is_numbered))
    };
    heard.map(candidate).max_by_key(|(rank, _)| *rank).map(|(_, best)| best)
}

fn of_attempt(teller: Teller<'_>, index: usize) -> Vec<Sample> {
    let (account, chapter) = (teller.account, &teller.account.chapters[index]);
    let from = match account.past {
        Some(past) if index == 0 => past.cut,
        _ => chapter.attempt.start,
    };
    let next = account.chapters.get(index + 1);
    let until = next.map_or(*account.lifetime().end(), |next| next.attempt.start);
    let Some((own, is_numbered)) = fullest(&chapter.attempt.sources, from, until) else {
        return Vec::new();
    };
    let (track, steps) = (chapter.track.as_ref(), steps(&own, is_numbered, chapter));
    let mut samples: Vec<Sample> = Vec::new();
    for (sample, step) in own.into_iter().zip(steps) {
        let at = track.zip(step).map_or(sample.at, |(track, step)| time_of(track, step));
        let shown = step.filter(|_| track.is_some_and(|track| track.numbered));
        let shown = shown.map(|step| step.round() as u64);
        // Other ranks, and redraws of a bar, tell of the same step again.
        match samples.last_mut().filter(|last| shown.is_some() && last.step == shown) {
            Some(last) => last.values.extend(values(&*sample.values)),
            None => samples.push(Sample {
                step: shown,
                timestamp: teller.known.instant(at),
                offset: teller.offset(at),
                attempt: Some(teller.number(index)),
                lost: step.is_some_and(|step| teller.is_lost(index, step.round())),
                values: values(&*sample.values),
            }),
        }
    }
    samples
}

/// Where on the track each lies. Lines with no number that arrived together share the steps
/// since the line before them.
fn steps(
    samples: &[&digest::Sample],
    is_numbered: bool,
    chapter: &ResolvedAttempt<'_>,
) -> Vec<Option<f64>> {
    let (mut steps, mut before) = (Vec::new(), chapter.base().max(0.0));
    for lump in samples.chunk_by(|a, b| b.step.is_none() && b.at - a.at < LUMP) {
        let reached = chapter.track.as_ref().and_then(|track| track.step_at(lump[0].at));
        for (index, sample) in lump.iter().enumerate() {
            let share = (index + 1) as f64 / lump.len() as f64;
            let printed = sample.step.filter(|_| is_numbered).map(|step| step as f64);
            steps.push(printed.or(reached.map(|reached| before + (reached - before) * share)));
        }
        before = steps.last().copied().flatten().unwrap_or(before);
    }
    if samples.iter().all(|sample| sample.step.is_none()) {
        snap(&mut steps);
    }
    steps
}

/// The track is interpolated, and may be a step or two off. Lines come at multiples of a stride.
fn snap(steps: &mut [Option<f64>]) {
    let known: Vec<f64> = steps.iter().flatten().copied().collect();
    let gaps = known.array_windows().map(|[earlier, later]| (later - earlier, 1.0));
    let Some(gap) = median(gaps).filter(|gap| *gap >= 4.0) else { return };
    let nearest = |step: f64, stride: f64| (step / stride).round() * stride;
    let error = |stride: f64| {
        known.iter().map(|step| (step - nearest(*step, stride)).abs()).fold(0.0, f64::max)
    };
    let strides = (-2..=2).map(|more| gap.round() + f64::from(more)).filter(|own| *own >= 4.0);
    let best = strides.min_by(|a, b| error(*a).total_cmp(&error(*b)));
    if let Some(stride) = best.filter(|stride| error(*stride) <= (stride / 4.0).min(3.0)) {
        steps.iter_mut().flatten().for_each(|step| *step = nearest(*step, stride));
    }
}

/// When a step was done, which may be long before its line could be read.
fn time_of(track: &Track, step: f64) -> Time {
    let within = track.stretches.get(track.stretches.partition_point(|part| part.to.step < step));
    within.map_or(track.last().at, |part| {
        part.from.at + part.length() * ((step - part.from.step) / part.steps()).clamp(0.0, 1.0)
    })
}

/// A source that goes on keeps its samples when a base takes its past. With the attempts gone,
/// one was lost if a later one has no higher step.
fn before_the_cut(teller: Teller<'_>, from: Time, cut: Time, mut next: Option<u64>) -> Vec<Sample> {
    let sources = &teller.account.chapters[0].attempt.sources;
    let (own, is_numbered) = fullest(sources, from, cut).unwrap_or_default();
    let mut samples = Vec::new();
    for sample in own.into_iter().rev() {
        let step = sample.step.filter(|_| is_numbered);
        samples.push(Sample {
            step,
            timestamp: teller.known.instant(sample.at),
            offset: teller.offset(sample.at),
            attempt: None,
            lost: step.zip(next).is_some_and(|(step, next)| step > next),
            values: values(&*sample.values),
        });
        next = step.into_iter().chain(next).min();
    }
    samples.reverse();
    samples
}

//! A job's history as lists, for the views that show one job.

mod samples;
mod timeline;
mod trials;

use std::collections::BTreeSet;

use super::{Known, saved_at};
use crate::ledger::normalize::lookup::Intervals;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::digest::EventKind;
use crate::model::snapshot::detail::{Attempt, Detail, Outcome, Sample, Save, Values};
use crate::model::snapshot::{Category, Checkpoint, Job, Seconds, Status};
use crate::util::time::Time;

/// Of each list, the newest are kept.
const MAX_LISTED: usize = 1024;

/// Puts an account's times and attempts as users see them.
#[derive(Clone, Copy)]
struct Teller<'a> {
    account: &'a Account<'a>,
    known: Known,
    start: Time,
    /// The attempts that lie wholly in its past.
    settled: usize,
    /// For each attempt, the steps that a rollback threw away.
    lost_steps: &'a [Intervals],
}

impl Teller<'_> {
    fn offset(&self, at: Time) -> Option<Seconds> {
        self.known.seconds(to_the_millisecond(at - self.start).max(0.0))
    }

    fn number(&self, chapter: usize) -> usize {
        self.settled + chapter + 1
    }

    /// Whether a rollback threw away what an attempt did at a step.
    fn is_lost(&self, chapter: usize, step: f64) -> bool {
        self.lost_steps[chapter].any_encloses(step, step.next_down())
    }
}

fn lost_steps(account: &Account<'_>) -> Vec<Intervals> {
    let mut steps = vec![Vec::new(); account.chapters.len()];
    for part in account.timeline.iter().filter(|part| part.category == Category::LostWork) {
        steps[part.attempt].push(part.steps);
    }
    steps.into_iter().map(|lost| Intervals::new(lost.into_iter())).collect()
}

/// `job` is the account's, and otherwise complete.
pub fn of(account: &Account<'_>, job: &Job, known: Known) -> Detail {
    let teller = Teller {
        account,
        known,
        start: account.past.map_or(account.chapters[0].start, |past| past.start),
        settled: account.past.map_or(0, |past| past.sums.attempts as usize),
        lost_steps: &lost_steps(account),
    };
    let attempts = account.chapters.len().saturating_sub(MAX_LISTED)..account.chapters.len();
    let evaluations: Vec<Sample> =
        (0..account.chapters.len()).flat_map(|chapter| evaluations(teller, chapter)).collect();
    Detail {
        timeline: timeline::of(teller, job),
        attempts: attempts.map(|index| attempt(teller, index, job)).collect(),
        samples: samples::of(teller),
        checkpoints: saves(teller, job, &evaluations),
        evaluations: newest(evaluations),
        trials: newest(trials::of(teller)),
    }
}

/// For a job that has gone into a base whole, which keeps little more than its totals.
pub fn of_settled(job: &Job) -> Detail {
    Detail {
        timeline: timeline::of_settled(job),
        checkpoints: job.checkpoints.iter().map(|own| bare_save(own, job)).collect(),
        ..Detail::default()
    }
}

fn attempt(teller: Teller<'_>, index: usize, job: &Job) -> Attempt {
    let (account, chapter) = (teller.account, &teller.account.chapters[index]);
    let is_last = index + 1 == account.chapters.len();
    let outcome = match chapter.rollback {
        Some(_) => Outcome::Interrupted,
        None if is_last && account.status != Status::Succeeded => Outcome::Running,
        None => Outcome::Finished,
    };
    let cut = account.past.filter(|_| index == 0);
    let (start, end) =
        (cut.and_then(|past| past.attempt_start).unwrap_or(chapter.start), chapter.layout.cursor);
    let track = chapter.track.as_ref().filter(|track| track.numbered);
    let nodes: BTreeSet<_> =
        chapter.attempt.sources.iter().filter_map(|each| each.source.origin.node.clone()).collect();
    // Those that a base keeps have forgotten their attempts, and come first.
    let interruption = chapter.rollback.as_ref().and_then(|_| {
        job.interruptions.iter().rposition(|each| each.attempt == teller.settled + index)
    });
    Attempt {
        number: teller.number(index),
        start_reason: account.attempt_start_reason(index),
        start: teller.known.instant(start),
        end: teller.known.instant(end).filter(|_| outcome != Outcome::Running),
        offset: teller.offset(start),
        duration: teller.known.seconds(to_the_millisecond(end - start)),
        first_step: match cut {
            Some(_) => job.first_step.filter(|_| teller.settled == 0),
            None => track.map(|track| track.first_step as u64),
        },
        last_step: track.map(|track| track.last().step as u64),
        nodes: nodes.into_iter().collect(),
        outcome,
        reason: interruption.map(|at| job.interruptions[at].reason),
        interruption,
    }
}

fn evaluations(teller: Teller<'_>, index: usize) -> impl Iterator<Item = Sample> {
    let chapter = &teller.account.chapters[index];
    let ended = chapter.pauses.iter().enumerate().filter(|(_, pause)| !pause.is_checkpoint());
    ended.filter_map(move |(at, pause)| {
        let (first, last) = pause.results?;
        let lines = chapter.attempt.marks[first..=last].iter().map(|line| line.mark);
        let ended = chapter.layout.pause_ends[at].max(chapter.start);
        Some(Sample {
            step: pause.label,
            timestamp: teller.known.instant(ended),
            offset: teller.offset(ended),
            attempt: Some(teller.number(index)),
            lost: pause.saved_step().is_some_and(|step| teller.is_lost(index, step)),
            values: values(
                lines.filter(|mark| mark.what == EventKind::EvalDone).flat_map(|own| &own.values),
            ),
        })
    })
}

fn saves(teller: Teller<'_>, job: &Job, evaluations: &[Sample]) -> Vec<Save> {
    let completed = |(index, chapter): (usize, &ResolvedAttempt<'_>)| {
        let own = chapter.pauses.iter().enumerate().filter(|(_, pause)| pause.complete);
        own.map(|(at, pause)| (index, saved_at(chapter, at), pause.saved_step()))
            .collect::<Vec<_>>()
    };
    let cut = teller.account.past.map_or(f64::MIN, |past| past.cut);
    let whole = teller.account.chapters.iter().enumerate().flat_map(completed);
    let whole: Vec<_> = whole.filter(|(_, at, _)| *at >= cut).collect();
    let by_step: std::collections::BTreeMap<_, _> =
        evaluations.iter().filter_map(|own| Some(((own.step?, own.attempt?), own))).collect();

    let mut saves: Vec<Save> = job.checkpoints.iter().map(|own| bare_save(own, job)).collect();
    // The job's list begins with those that its base keeps.
    for (save, &(index, at, step)) in saves.iter_mut().rev().zip(whole.iter().rev()) {
        let number = teller.number(index);
        (save.offset, save.attempt) = (teller.offset(at), Some(number));
        save.lost = step.is_some_and(|step| teller.is_lost(index, step));
        // The attempt that restored it may be the one that evaluated it.
        let evaluation = save.checkpoint.step.and_then(|step| {
            let last_attempt = if save.lost { number } else { usize::MAX };
            let later = by_step.range((step, number)..=(step, last_attempt));
            later.map(|(_, own)| own).find(|own| own.attempt == save.attempt || !own.lost)
        });
        save.values = evaluation.map(|own| own.values.clone()).unwrap_or_default();
    }
    saves
}

fn bare_save(checkpoint: &Checkpoint, job: &Job) -> Save {
    let is_uuid = |part: &&str| {
        part.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && part.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
    };
    // A UUID further up is that of the run, and all its checkpoints share it.
    let name =
        checkpoint.path.as_deref().and_then(|path| path.trim_end_matches('/').rsplit('/').next());
    let since = checkpoint.timestamp.zip(job.training_start_time);
    Save {
        checkpoint: checkpoint.clone(),
        id: name.filter(is_uuid).map(str::to_owned),
        offset: since.map(|(at, start)| Seconds(to_the_millisecond(at.0 - start.0))),
        attempt: None,
        lost: false,
        values: Values::new(),
    }
}

fn values<'a, Name: ToString + 'a>(named: impl IntoIterator<Item = &'a (Name, f64)>) -> Values {
    named
        .into_iter()
        .map(|(name, value)| (name.to_string(), value.is_finite().then_some(*value)))
        .collect()
}

fn to_the_millisecond(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

fn newest<T>(mut list: Vec<T>) -> Vec<T> {
    list.drain(..list.len().saturating_sub(MAX_LISTED));
    list
}

//! Attempts in the light of each other: what each went on from, and what its saves are like.

use std::collections::BTreeMap;

use super::attempt_timeline::AttemptTimeline;
use crate::ledger::attempts::attempt::{Attempt, Cause};
use crate::ledger::attempts::track::Track;
use crate::ledger::checkpoints::index::{Location, SaveIndex};
use crate::ledger::checkpoints::pause::{self, Pause};
use crate::ledger::checkpoints::restore::{self, Past, Proof, Restored};
use crate::ledger::checkpoints::unlogged::UnloggedCheckpoints;
use crate::util::statistics::median;
use crate::util::time::Time;

/// An attempt, as the job's history explains it.
pub struct ResolvedAttempt<'a> {
    pub attempt: &'a Attempt<'a>,
    pub track: Option<Track>,
    pub pauses: Vec<Pause>,
    /// What it went on from, once its log shows that.
    pub restored: Option<Restored>,
    /// Where the next attempt would go on if nothing said otherwise.
    pub safe: Restored,
    pub layout: AttemptTimeline,
    pub start: Time,
    pub rollback: Option<Rollback>,
    /// Of that rollback, with what the GPUs say of it.
    pub cause: Option<Cause>,
}

impl ResolvedAttempt<'_> {
    /// The last step done before it. From scratch that is 0, or -1 where step 0 is yet to come.
    pub fn base(&self) -> f64 {
        match &self.restored {
            Some(restored) if restored.step > 0.0 => restored.step,
            _ if self.track.is_some() && self.attempt.steps_are(|traits| traits.zero_based) => -1.0,
            _ => 0.0,
        }
    }

    /// For how long a pause blocked, if that is known.
    pub fn cost_of(&self, pause: usize) -> Option<f64> {
        Some(self.layout.costs[pause]).filter(|cost| self.pauses[pause].closed || *cost > 0.0)
    }
}

/// Works out each attempt's pauses and restored step, which depend on the attempts before it.
/// `settled` is the last checkpoint before them all.
pub fn follow<'a>(
    attempts: &'a [Attempt<'a>],
    silent: Option<UnloggedCheckpoints>,
    settled: Option<Restored>,
) -> Vec<ResolvedAttempt<'a>> {
    let tracks = || attempts.iter().filter_map(|attempt| attempt.track.as_ref());
    let numbered = tracks().any(|track| track.numbered) || tracks().next().is_none();
    let epochs_per_report = tracks()
        .filter(|track| !track.numbered)
        .max_by_key(|track| track.reports)
        .and_then(|track| track.epochs?.1);
    let step_time = |track: &Track| {
        median(track.stretches.iter().map(|part| (part.length() / part.steps(), part.intervals)))
    };
    let numbered_step_time =
        tracks().filter(|track| track.numbered).filter_map(step_time).next_back();
    let stride = tracks()
        .filter(|track| track.numbered && track.reports > 1)
        .max_by_key(|track| track.reports)
        .map(|track| track.stride);

    let mut chapters: Vec<ResolvedAttempt<'a>> = Vec::new();
    let mut saves = SaveIndex::default();
    let mut last_reported = 0.0;
    for attempt in attempts {
        if let Some(previous) = chapters.last() {
            saves.add(chapters.len() - 1, &previous.pauses);
            last_reported =
                previous.track.as_ref().map_or(last_reported, |track| track.last().step);
        }
        let assumed = chapters
            .last()
            .map(|last| last.safe.clone())
            .or_else(|| settled.clone())
            .unwrap_or_else(|| Restored::scratch(Proof::Assumed));
        let reached = last_reported.max(assumed.step);
        let past = Past { saves: &saves, assumed: &assumed, reached, numbered, epochs_per_report };
        let mut track = attempt.track.clone();
        if let Some(track) = track.as_mut().filter(|track| track.numbered && track.reports == 1) {
            // One report does not show how many steps it stands for.
            let looped_for = attempt.loop_began().map(|at| track.first.at - at);
            let printed =
                looped_for.zip(track.step_time).map(|(time, step_time)| (time / step_time).round());
            track.stride = stride
                .or(printed.filter(|steps| (1.0..=track.first_step).contains(steps)))
                .or(track
                    .epoch_length
                    .map(|length| length as f64)
                    .filter(|length| track.first_step % length == 0.0))
                .unwrap_or(1.0);
        }
        let placed = track.as_mut().filter(|track| !track.numbered).map(|track| {
            let restored = restore::of_unnumbered(attempt, track, &past);
            let stride = step_time(track)
                .zip(numbered_step_time)
                .map(|(report, step)| (report / step).round())
                .filter(|stride| stride.is_normal());
            track.place(restored.step, stride.unwrap_or(1.0));
            restored
        });
        let mut pauses = pause::collect(attempt, track.as_ref());
        let restored =
            placed.or_else(|| restore::of_numbered(attempt, track.as_ref(), &pauses, &past));
        if let Some((track, silent)) = track.as_ref().zip(silent) {
            pauses.extend(silent.of(track, &pauses, attempt.ended_at()));
            pause::sort(&mut pauses);
        }
        // Its first report is then only the first since the cut, and shows no restore.
        let is_cut = settled.is_some() && chapters.is_empty();
        let newest = pauses.iter().rfind(|pause| pause.complete && pause.step.is_some());
        let safe = newest
            .map(|save| Restored::at_save(save, Proof::Assumed))
            .or(restored.clone().filter(|own| !is_cut || own.proof == Proof::Logged))
            .unwrap_or(assumed);
        let (safe, layout) =
            (Restored { proof: Proof::Assumed, ..safe }, AttemptTimeline::default());
        chapters.push(ResolvedAttempt {
            attempt,
            track,
            pauses,
            restored,
            safe,
            layout,
            start: attempt.start,
            rollback: None,
            cause: None,
        });
    }
    chapters
}

/// Fills in what one save's lines leave open with what the job's other saves show.
pub fn learn_from_other_saves(chapters: &mut [ResolvedAttempt<'_>]) {
    // Between two sparse reports, a save looks blocking whether it is or not.
    let in_background = followed_pauses(chapters).any(|(pause, cost)| pause.let_go_silently(cost));
    // With a save in every interval, none shows an excess. The one before the end marker is timed.
    let before_end = chapters.iter().find_map(|chapter| {
        let ended_at = chapter.attempt.ended_at()?;
        let mut last_pauses =
            chapter.pauses.iter().zip(&chapter.layout.costs).skip(chapter.layout.next_pause);
        last_pauses.find(|(pause, _)| pause.is_save && pause.seen < ended_at).map(|(_, cost)| *cost)
    });
    for chapter in chapters {
        let estimate = before_end.filter(|_| chapter.layout.undisturbed.steps == 0.0);
        let followed = chapter.layout.next_pause;
        // After the last step of a job that ends, there is nothing for a save to run beside.
        let beside_steps = if chapter.attempt.ended_at().is_some() { followed } else { usize::MAX };
        for (index, pause) in
            chapter.pauses.iter_mut().enumerate().filter(|(_, pause)| pause.is_save)
        {
            if in_background && index < beside_steps {
                pause.move_to_background();
            } else if index < followed && !pause.closed && !pause.background {
                pause.duration = pause.duration.or(estimate);
            }
        }
    }
}

/// The pauses that steps followed, with their costs. The others may have been cut short.
fn followed_pauses<'a>(
    chapters: &'a [ResolvedAttempt<'_>],
) -> impl Iterator<Item = (&'a Pause, f64)> {
    chapters.iter().flat_map(|chapter| {
        chapter
            .pauses
            .iter()
            .zip(chapter.layout.costs.iter().copied())
            .take(chapter.layout.next_pause)
    })
}

pub fn typical_cost(chapters: &[ResolvedAttempt<'_>], is_save: bool) -> Option<f64> {
    median(
        followed_pauses(chapters)
            .filter(|(pause, cost)| pause.is_save == is_save && *cost > 0.0)
            .map(|(_, cost)| (cost, 1.0)),
    )
}

/// The latest save of the restored step, a completed one if there is any.
pub fn find_save(saves: &SaveIndex, restored: &Restored) -> Option<Location> {
    let at_step = saves.at(restored.step)?;
    let was_loaded = restored.proof != Proof::Assumed;
    at_step.latest_complete.or(was_loaded.then_some(at_step.latest.location))
}

/// What followed from the death of an attempt.
pub struct Rollback {
    pub to: Restored,
    /// The chapter and the pause that saved that step.
    pub save: Option<(usize, usize)>,
    /// The seconds of work, by the attempt that did them.
    pub lost_by_attempt: BTreeMap<usize, f64>,
}

impl Rollback {
    pub fn lost(&self) -> f64 {
        self.lost_by_attempt.values().sum()
    }
}

pub fn find_unlogged_checkpoints<'a>(
    chapters: &'a [ResolvedAttempt<'_>],
) -> Option<UnloggedCheckpoints> {
    let own = |chapter: &'a ResolvedAttempt<'_>| {
        Some((chapter.track.as_ref()?, chapter.layout.oddities.as_slice()))
    };
    UnloggedCheckpoints::find(&chapters.iter().filter_map(own).collect::<Vec<_>>())
}

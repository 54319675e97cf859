//! Settles one job: follows its attempts in order, lays each out, and applies the rollbacks.

use super::View;
use super::attempt::Attempt;
use super::layout::{Layout, Plan};
use super::pace::median;
use super::pause::{self, Pause};
use super::restore::{self, Past, Proof, Restored};
use super::rollback::History;
use super::silent_saves::SilentSaves;
use super::tail::{self, Ending};
use super::track::{Point, Track};
use crate::digest::What;
use crate::profile::Traits;
use crate::snapshot::{Category, Segment, Status};
use crate::time::Time;

/// How long a live job that reached its last step is given to say that it has ended.
const WINDING_UP: f64 = 60.0;

pub struct Account<'a> {
    pub profile: Option<&'a Traits>,
    pub chapters: Vec<Chapter<'a>>,
    pub timeline: Vec<Segment>,
    pub status: Status,
    /// Where the ledger stops.
    pub now: Time,
}

/// An attempt, as the job's history explains it.
pub struct Chapter<'a> {
    pub attempt: &'a Attempt<'a>,
    pub track: Option<Track>,
    pub pauses: Vec<Pause>,
    /// What it went on from, once its log shows that.
    pub restored: Option<Restored>,
    /// Where the next attempt would go on if nothing said otherwise.
    pub safe: Restored,
    pub layout: Layout,
    pub start: Time,
    pub rollback: Option<Rollback>,
}

/// What followed from the death of an attempt.
pub struct Rollback {
    pub to: Restored,
    /// The chapter and the pause that saved that step.
    pub save: Option<(usize, usize)>,
    pub lost: f64,
}

pub fn settle<'a>(attempts: &'a [Attempt<'a>], view: View) -> Account<'a> {
    let voices = attempts
        .iter()
        .flat_map(|attempt| &attempt.sources)
        .flat_map(|each| &each.source.digest.voices);
    let identified = voices.filter(|voice| voice.identified).map(|voice| &*voice.traits);
    let profile = identified.max_by_key(|traits| (traits.priority, &traits.name));
    let account = settle_with(attempts, view, profile, None);

    let shows_saves =
        account.chapters.iter().flat_map(|chapter| &chapter.pauses).any(|pause| pause.is_save);
    if shows_saves || !profile.is_some_and(|traits| traits.silent_saves) {
        return account;
    }
    let tracks = account
        .chapters
        .iter()
        .filter_map(|chapter| Some((chapter.track.as_ref()?, chapter.layout.oddities.as_slice())));
    match SilentSaves::find(&tracks.collect::<Vec<_>>()) {
        Some(silent) => settle_with(attempts, view, profile, Some(silent)),
        None => account,
    }
}

fn settle_with<'a>(
    attempts: &'a [Attempt<'a>],
    view: View,
    profile: Option<&'a Traits>,
    silent: Option<SilentSaves>,
) -> Account<'a> {
    let mut chapters = follow(attempts, silent);
    let (ending, status, now) = last_ending(&attempts[attempts.len() - 1], view);
    let warmup_steps = profile.map_or(0.0, |traits| traits.warmup_steps.into());

    // What saves and evaluations usually cost is known only once all have been laid out.
    lay_out(&mut chapters, (ending, now), warmup_steps, [None; 2]);
    learn_from_other_saves(&mut chapters);
    let typical = [false, true].map(|is_save| typical_cost(&chapters, is_save));
    let is_stalled = lay_out(&mut chapters, (ending, now), warmup_steps, typical);

    let timeline = roll_back(&mut chapters, matches!(ending, Ending::Died { .. }), now);
    let has_stepped = timeline
        .last()
        .is_some_and(|last| !matches!(last.category, Category::Startup | Category::Resume));
    let status = match status {
        Status::Training if profile.is_none() => Status::Unrecognized,
        Status::Training if is_stalled => Status::Stalled,
        Status::Training if !has_stepped && chapters[chapters.len() - 1].track.is_none() => {
            Status::Initializing
        }
        status => status,
    };
    Account { profile, chapters, timeline, status, now }
}

/// How the last attempt ends, what that makes of the job, and where the ledger stops (rule 9).
fn last_ending(attempt: &Attempt<'_>, view: View) -> (Ending, Status, Time) {
    let (now, is_over) = match view {
        View::Live { now, timed_out: false, .. } => (now.max(attempt.end), false),
        View::Live { timed_out: true, .. } => (attempt.end, true),
        View::AsOfLastLine => (attempt.end, false),
    };
    let is_live = matches!(view, View::Live { timed_out: false, .. });
    let (marker, unfinished) = (attempt.ended_at(), attempt.save_is_unfinished());
    let died = Ending::Died { told: attempt.cause.as_ref().map(|cause| cause.at) };
    let wound_up =
        attempt.reached_total() && !unfinished && (!is_live || now - attempt.end > WINDING_UP);
    match (&attempt.cause, marker) {
        (Some(_), _) if is_live => (died, Status::PendingRestart, now),
        (Some(_), _) => (died, Status::Failed, now),
        (None, Some(_)) if unfinished && !is_over => {
            (Ending::Finished { marker }, Status::Training, attempt.end)
        }
        (None, Some(_)) if !unfinished => {
            (Ending::Finished { marker }, Status::Succeeded, attempt.end)
        }
        (None, None) if wound_up => (Ending::Finished { marker }, Status::Succeeded, attempt.end),
        (None, _) if is_over => (died, Status::Failed, now),
        (None, _) if attempt.reached_total() => {
            (Ending::Finished { marker }, Status::Training, now)
        }
        (None, _) => {
            (Ending::Running { stepping_until: attempt.last_unnumbered }, Status::Training, now)
        }
    }
}

/// Works out each attempt's pauses and restored step, which depend on the attempts before it.
fn follow<'a>(attempts: &'a [Attempt<'a>], silent: Option<SilentSaves>) -> Vec<Chapter<'a>> {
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

    let mut chapters: Vec<Chapter<'a>> = Vec::new();
    let mut saves: Vec<Pause> = Vec::new();
    for attempt in attempts {
        let assumed = chapters
            .last()
            .map_or_else(|| Restored::scratch(Proof::Assumed), |last| last.safe.clone());
        let past = Past { saves: &saves, assumed: &assumed, numbered, epochs_per_report };
        let mut track = attempt.track.clone();
        if let Some(track) = track.as_mut().filter(|track| track.numbered && track.reports == 1) {
            // One report does not show how many steps it stands for.
            let looped_for = attempt
                .marks_of(What::TrainStart)
                .find(|mark| mark.timed)
                .map(|mark| track.first.at - mark.at);
            let printed =
                looped_for.zip(track.step_time).map(|(time, step_time)| (time / step_time).round());
            track.stride = stride
                .or(printed.filter(|steps| (1.0..=track.first_step).contains(steps)))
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
        let newest = pauses.iter().rfind(|pause| pause.complete && pause.step.is_some());
        let safe = newest
            .map(|save| Restored::at_save(save, Proof::Assumed))
            .or(restored.clone())
            .unwrap_or(assumed);
        saves.extend(pauses.iter().filter(|pause| pause.is_save).cloned());
        let (safe, layout) = (Restored { proof: Proof::Assumed, ..safe }, Layout::default());
        chapters.push(Chapter {
            attempt,
            track,
            pauses,
            restored,
            safe,
            layout,
            start: attempt.start,
            rollback: None,
        });
    }
    chapters
}

/// Returns whether the last attempt is stalled.
fn lay_out(
    chapters: &mut [Chapter<'_>],
    last: (Ending, Time),
    warmup_steps: f64,
    typical: [Option<f64>; 2],
) -> bool {
    let mut fallback = chapters.iter().find_map(|chapter| chapter.layout.usual);
    let (mut previous_end, mut is_stalled) = (None, false);
    for index in 0..chapters.len() {
        let (chapter, next) = (&chapters[index], chapters.get(index + 1));
        let attempt = chapter.attempt;
        let (ending, end) = match (next, last) {
            (None, (ending @ Ending::Died { .. }, _)) => (ending, attempt.end),
            (None, last) => last,
            (Some(_), _)
                if attempt.cause.is_none()
                    && attempt.ended_at().is_some()
                    && !attempt.save_is_unfinished() =>
            {
                (Ending::Finished { marker: attempt.ended_at() }, attempt.end)
            }
            (Some(_), _) => {
                (Ending::Died { told: attempt.cause.as_ref().map(|cause| cause.at) }, attempt.end)
            }
        };
        let loop_began =
            attempt.marks_of(What::TrainStart).find(|mark| mark.timed).map(|mark| mark.at);
        let start = attempt.start.max(previous_end.unwrap_or(f64::MIN));
        let plan = Plan {
            index,
            start,
            earliest: previous_end.unwrap_or(start),
            loop_began: chapter.track.as_ref().and_then(|track| track.bar_appeared).or(loop_began),
            base: chapter.restored.as_ref().map_or(0.0, |restored| restored.step),
            track: chapter.track.as_ref(),
            pauses: &chapter.pauses,
            warmup_steps,
            productive_phases: &productive_phases(attempt, end),
            typical,
            fallback,
        };
        let unsaved = |restored: &&Restored| find_save(&chapters[..=index], restored).is_none();
        let proven = next.and_then(|next| {
            Some(Point {
                step: next.restored.as_ref().filter(unsaved)?.step,
                at: next.attempt.start,
            })
        });
        let mut layout = plan.lay_out(proven);
        is_stalled = tail::lay_out(&plan, &mut layout, ending, end);

        (fallback, previous_end) = (layout.usual.or(fallback), Some(layout.cursor));
        chapters[index].start = layout.segments.first().map_or(start, |first| first.start);
        chapters[index].layout = layout;
    }
    is_stalled
}

fn productive_phases(attempt: &Attempt<'_>, end: Time) -> Vec<(Time, Time)> {
    let phases = || attempt.sources.iter().map(|each| &each.source.digest.phases);
    let ended = phases()
        .flat_map(|phases| &phases.ended)
        .filter(|span| span.productive)
        .map(|span| (span.start, span.end));
    let open = phases()
        .flat_map(|phases| phases.open())
        .filter(|span| span.productive)
        .map(|span| (span.start, end));
    ended.chain(open).filter(|(start, _)| (attempt.start..end).contains(start)).collect()
}

/// Fills in what one save's lines leave open with what the job's other saves show.
fn learn_from_other_saves(chapters: &mut [Chapter<'_>]) {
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
        let estimate = before_end.filter(|_| chapter.layout.undisturbed.1 == 0.0);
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
fn followed_pauses<'a>(chapters: &'a [Chapter<'_>]) -> impl Iterator<Item = (&'a Pause, f64)> {
    chapters.iter().flat_map(|chapter| {
        chapter
            .pauses
            .iter()
            .zip(chapter.layout.costs.iter().copied())
            .take(chapter.layout.next_pause)
    })
}

fn typical_cost(chapters: &[Chapter<'_>], is_save: bool) -> Option<f64> {
    median(
        followed_pauses(chapters)
            .filter(|(pause, cost)| pause.is_save == is_save && *cost > 0.0)
            .map(|(_, cost)| (cost, 1.0)),
    )
}

/// The latest save of the restored step, a completed one if there is any.
fn find_save(chapters: &[Chapter<'_>], restored: &Restored) -> Option<(usize, usize)> {
    let latest = |must_be_complete: bool| {
        chapters.iter().enumerate().rev().find_map(|(index, chapter)| {
            let fits = |pause: &Pause| {
                pause.is_save
                    && pause.step == Some(restored.step)
                    && (pause.complete || !must_be_complete)
            };
            Some((index, chapter.pauses.iter().rposition(fits)?))
        })
    };
    latest(true).or_else(|| latest(false).filter(|_| restored.proof != Proof::Assumed))
}

/// Joins the attempts into one timeline, and notes on each that died what it lost.
fn roll_back(chapters: &mut [Chapter<'_>], last_died: bool, now: Time) -> Vec<Segment> {
    let mut history = History::default();
    for index in 0..chapters.len() {
        let chapter = &chapters[index];
        chapter.layout.segments.iter().for_each(|segment| history.push(*segment));
        let (end, step) = (chapter.layout.cursor, chapter.layout.step);
        let next_start = chapters.get(index + 1).map_or(now, |next| next.start);
        if next_start > end {
            history.push(Segment {
                category: Category::Reschedule,
                start: end,
                end: next_start,
                attempt: index + 1,
                steps: (step, step),
            });
        }
        let to = chapters[index + 1..]
            .iter()
            .find_map(|later| later.restored.clone())
            .unwrap_or_else(|| chapter.safe.clone());
        let attempt = chapter.attempt;
        let finished = attempt.cause.is_none()
            && attempt.ended_at().is_some()
            && !attempt.save_is_unfinished();
        let was_interrupted =
            if index + 1 == chapters.len() { last_died } else { !finished || to.step < step };
        if was_interrupted {
            let save = find_save(&chapters[..=index], &to);
            // Step 0 exists, and is lost too unless it was saved.
            let kept = if to.step > 0.0 || save.is_some() { to.step } else { f64::MIN };
            history.roll_back(index, kept, save.map(|(chapter, _)| chapter));
            if let Some((chapter, pause)) = save {
                chapters[chapter].pauses[pause].complete = true;
            }
            chapters[index].rollback = Some(Rollback { to, save, lost: 0.0 });
        }
    }
    let (timeline, lost) = history.finish(chapters.len());
    for (chapter, lost) in chapters.iter_mut().zip(lost) {
        chapter.rollback.iter_mut().for_each(|rollback| rollback.lost = lost);
    }
    timeline
}

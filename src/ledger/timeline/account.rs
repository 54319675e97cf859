//! One job's account: follows its attempts in order, lays each out, and applies the rollbacks.

use std::ops::RangeInclusive;

use super::after_last_step::{self, Ending};
use super::attempt_timeline::TimelineInputs;
use super::resolved_attempt::{self, ResolvedAttempt, find_unlogged_checkpoints};
use super::{gpu_count, rollback, stall_deadline};
use crate::ledger::attempts::attempt::Attempt;
use crate::ledger::attempts::cause;
use crate::ledger::attempts::track::Point;
use crate::ledger::checkpoints::index::SaveIndex;
use crate::ledger::checkpoints::restore::Restored;
use crate::ledger::checkpoints::unlogged::UnloggedCheckpoints;
use crate::ledger::normalize::lookup::Positions;
use crate::ledger::normalize::source_events::SourceEvents;
use crate::ledger::totals::compacted::CompactedJob;
use crate::ledger::totals::gpu_count::GpuCount;
use crate::ledger::{LedgerInput, View};
use crate::model::digest::Gap;
use crate::model::event::ProfileFlags;
use crate::model::scheduler::Outcome;
use crate::model::snapshot::{Category, Segment, StallDeadline, Status};
use crate::util::time::Time;

/// How long a live job that reached its last step is given to say that it has ended.
const WINDING_UP: f64 = 60.0;

pub struct Account<'a> {
    pub workload: &'a LedgerInput,
    /// Those that were identified, the most specific first.
    pub profiles: Vec<&'a ProfileFlags>,
    pub chapters: Vec<ResolvedAttempt<'a>>,
    pub timeline: Vec<Segment>,
    pub status: Status,
    /// Where the ledger stops.
    pub now: Time,
    /// What came before its chapters.
    pub past: Option<&'a CompactedJob>,
    /// The work in that past which rollbacks have reached.
    pub lost_in_past: f64,
    /// No earlier job has gone by its name.
    pub is_first: bool,
    /// No later job has written to the same sources.
    pub is_last: bool,
    /// For each chapter.
    pub sizes: Vec<Option<GpuCount>>,
    pub vigil: Option<StallDeadline>,
}

impl<'a> Account<'a> {
    /// Each once.
    pub fn sources(&self) -> Vec<&'a SourceEvents<'a>> {
        let all = self.chapters.iter().flat_map(|chapter| chapter.attempt.sources.iter().copied());
        let mut sources: Vec<&SourceEvents<'_>> = all.collect();
        sources.sort_by_key(|each| &each.source.origin.id);
        sources.dedup_by_key(|each| &each.source.origin.id);
        sources
    }

    /// From its first line, which may lie in its past, to its last.
    pub fn lifetime(&self) -> RangeInclusive<Time> {
        let start = self.past.map_or(self.chapters[0].start, |past| past.start);
        start - 1e-3..=self.chapters[self.chapters.len() - 1].attempt.end + 1e-3
    }

    /// Whether it began in the middle of a source.
    pub fn is_inner(&self) -> bool {
        self.past.map_or(self.chapters[0].attempt.is_inner, |past| past.is_inner)
    }

    /// Less those that came when their source had nothing left to say: after its job had succeeded,
    /// or once a later attempt had begun.
    pub fn gaps(&self) -> Vec<&'a Gap> {
        let life = self.lifetime();
        let is_open = self.is_last && self.status != Status::Succeeded;
        let own = |source: &'a SourceEvents<'a>| {
            let begun = self.chapters.partition_point(|each| each.attempt.start <= source.span.1);
            let next = self.chapters.get(begun).map(|chapter| chapter.attempt.start);
            let until = next.unwrap_or(if is_open { f64::MAX } else { life.end() - 2e-3 });
            let within = *life.start()..until;
            source
                .source
                .digest
                .gaps
                .iter()
                .filter(move |gap| gap.to >= within.start && gap.from < within.end)
        };
        self.sources().into_iter().flat_map(own).collect()
    }

    /// Whether the log shows no step though the job may well be stepping.
    pub fn hides_steps(&self) -> bool {
        self.chapters.iter().all(|chapter| chapter.track.is_none())
            && self.profiles.first().is_some_and(|traits| traits.silent_steps)
    }
}

pub fn of<'a>(
    workload: &'a LedgerInput,
    attempts: &'a [Attempt<'a>],
    view: View,
    is_last: bool,
    past: Option<&'a CompactedJob>,
) -> Account<'a> {
    let voices =
        attempts.iter().flat_map(|attempt| &attempt.sources).flat_map(|each| each.voices());
    let mut profiles: Vec<&ProfileFlags> =
        voices.filter(|voice| voice.identified).map(|voice| &*voice.traits).collect();
    profiles.sort_by_key(|traits| std::cmp::Reverse((traits.priority, &traits.name)));
    profiles.dedup_by_key(|traits| &traits.name);
    let account = with(workload, attempts, view, is_last, past, &profiles, None);

    let shows_saves =
        account.chapters.iter().flat_map(|chapter| &chapter.pauses).any(|pause| pause.is_save);
    if shows_saves || !profiles.iter().any(|traits| traits.silent_saves) {
        return account;
    }
    match find_unlogged_checkpoints(&account.chapters) {
        Some(silent) => with(workload, attempts, view, is_last, past, &profiles, Some(silent)),
        None => account,
    }
}

fn with<'a>(
    workload: &'a LedgerInput,
    attempts: &'a [Attempt<'a>],
    view: View,
    is_last: bool,
    past: Option<&'a CompactedJob>,
    profiles: &[&'a ProfileFlags],
    silent: Option<UnloggedCheckpoints>,
) -> Account<'a> {
    let mut chapters =
        resolved_attempt::follow(attempts, silent, past.map(CompactedJob::last_checkpoint));
    // A log that is no longer read is not silent, so the job's clock stops at its last line.
    let view = match (view, attempts[attempts.len() - 1].abandoned()) {
        (View::Live { timed_out, timeout, .. }, Some((_, now))) => {
            View::Live { now, timed_out, timeout }
        }
        _ => view,
    };
    let (ending, status, now) = last_ending(
        &attempts[attempts.len() - 1],
        view,
        workload
            .schedule
            .outcome_after(attempts[attempts.len() - 1].end, workload.tied)
            .filter(|_| is_last),
        profiles.first().is_some_and(|traits| traits.silent_end),
    );
    let warmup_steps =
        attempts[0].sources[0].authority.stepper().map_or(0.0, |traits| traits.warmup_steps.into());

    // What saves and evaluations usually cost is known only once all have been laid out.
    lay_out(&mut chapters, (ending, now), workload.delay, warmup_steps, [None; 2]);
    resolved_attempt::learn_from_other_saves(&mut chapters);
    let typical = [false, true].map(|is_save| resolved_attempt::typical_cost(&chapters, is_save));
    lay_out(&mut chapters, (ending, now), workload.delay, warmup_steps, typical);

    let last_died = matches!(ending, Ending::Died { .. });
    let (timeline, lost_in_past) = rollback::apply(&mut chapters, last_died, now, past);
    for chapter in chapters.iter_mut().filter(|chapter| chapter.rollback.is_some()) {
        chapter.cause = cause::with_hardware(chapter.attempt, &workload.hardware.faults);
    }
    let vigil = stall_deadline::of(&chapters, profiles, &workload.setting.deadlines)
        .filter(|_| status == Status::Training);
    // The ledger stops at an end marker, but a save after it can still hang.
    let present = if let View::Live { now: present, .. } = view { present.max(now) } else { now };
    let is_stalled = vigil.as_ref().is_some_and(|vigil| present > vigil.due);
    let sizes = gpu_count::sizes(attempts, workload, past.and_then(|past| past.size.as_ref()), now);
    let has_stepped = timeline
        .last()
        .is_some_and(|last| !matches!(last.category, Category::Startup | Category::Resume));
    let status = match status {
        _ if is_last && workload.schedule.is_suspended => Status::Queued,
        Status::Training if profiles.is_empty() => Status::Unrecognized,
        Status::Training if is_stalled => Status::Stalled,
        Status::Training if !has_stepped && chapters[chapters.len() - 1].track.is_none() => {
            Status::Initializing
        }
        status => status,
    };
    let profiles = profiles.to_vec();
    Account {
        workload,
        sizes,
        vigil,
        profiles,
        chapters,
        timeline,
        status,
        now,
        past,
        lost_in_past,
        is_first: true,
        is_last,
    }
}

/// How the last attempt ends, what that makes of the job, and where the ledger stops (rule 9).
fn last_ending(
    attempt: &Attempt<'_>,
    view: View,
    outcome: Option<Outcome>,
    ends_silently: bool,
) -> (Ending, Status, Time) {
    let (now, is_over) = match view {
        _ if attempt.is_over() || outcome.is_some() => (attempt.end, true),
        View::Live { now, timed_out: false, .. } => (now.max(attempt.end), false),
        View::Live { timed_out: true, .. } => (attempt.end, true),
        View::AsOfLastLine => (attempt.end, false),
    };
    let is_live = !is_over && matches!(view, View::Live { .. });
    let (marker, unfinished) = (attempt.ended_by(), attempt.save_is_unfinished());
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
        (None, _)
            if wound_up || attempt.exited_cleanly() || outcome == Some(Outcome::Succeeded) =>
        {
            (Ending::Finished { marker }, Status::Succeeded, attempt.end)
        }
        (None, None)
            if is_over
                && outcome.is_none()
                && ends_silently
                && attempt.track.is_some()
                && attempt.steps_left().is_none() =>
        {
            (Ending::Finished { marker }, Status::Succeeded, attempt.end)
        }
        (None, _) if is_over => (died, Status::Failed, now),
        (None, _) if attempt.reached_total() => {
            (Ending::Finished { marker }, Status::Training, now)
        }
        (None, _) => {
            (Ending::Running { stepping_until: attempt.last_unnumbered }, Status::Training, now)
        }
    }
}

fn lay_out(
    chapters: &mut [ResolvedAttempt<'_>],
    last: (Ending, Time),
    delay: f64,
    warmup_steps: f64,
    typical: [Option<f64>; 2],
) {
    let is_own = |chapter: &&ResolvedAttempt<'_>| chapter.layout.undisturbed.steps > 0.0;
    let mut fallback = chapters
        .iter()
        .filter(is_own)
        .filter_map(|chapter| chapter.layout.usual)
        .max_by(|a, b| a.intervals.total_cmp(&b.intervals));
    let mut previous_end = None;
    let mut saves = SaveIndex::default();
    for index in 0..chapters.len() {
        let (chapter, next) = (&chapters[index], chapters.get(index + 1));
        let attempt = chapter.attempt;
        let (ending, end) = match (next, last) {
            (None, (ending @ Ending::Died { .. }, _)) => (ending, attempt.end),
            (None, last) => last,
            (Some(_), _) if attempt.succeeded() => {
                (Ending::Finished { marker: attempt.ended_by() }, attempt.end)
            }
            (Some(_), _) => {
                (Ending::Died { told: attempt.cause.as_ref().map(|cause| cause.at) }, attempt.end)
            }
        };

        let start = attempt.start.max(previous_end.unwrap_or(f64::MIN));
        let plan = TimelineInputs {
            index,
            start,
            earliest: previous_end.unwrap_or(attempt.earliest),
            loop_began: chapter
                .track
                .as_ref()
                .and_then(|track| track.bar_appeared)
                .or(attempt.loop_began()),
            base: chapter.base(),
            track: chapter.track.as_ref(),
            pauses: &chapter.pauses,
            save_positions: Positions::of(&chapter.pauses, |pause| pause.is_save),
            warmup_steps,
            uneven: attempt.steps_are(|traits| traits.uneven_steps),
            vouched: &vouched_for(attempt, end),
            typical,
            fallback,
        };
        if next.is_some() {
            saves.add(index, &chapter.pauses);
        }
        let unsaved =
            |restored: &&Restored| resolved_attempt::find_save(&saves, restored).is_none();
        let proven = next.and_then(|next| {
            Some(Point {
                step: next.restored.as_ref().filter(unsaved)?.step,
                at: next.attempt.start,
            })
        });
        let mut layout = plan.lay_out(proven);
        after_last_step::lay_out(&plan, &mut layout, ending, end, delay);

        let own = layout.usual.filter(|usual| {
            layout.undisturbed.steps > 0.0 && (usual.is_sound() || fallback.is_none())
        });
        (fallback, previous_end) = (own.or(fallback), Some(layout.cursor));
        chapters[index].start = layout.segments.first().map_or(start, |first| first.start);
        chapters[index].layout = layout;
    }
}

/// The times that are no stall, however long.
fn vouched_for(attempt: &Attempt<'_>, end: Time) -> Vec<(Time, Time)> {
    let phases =
        || attempt.sources.iter().flat_map(|each| each.voices()).map(|voice| &voice.phases);
    let ended = phases()
        .flat_map(|phases| &phases.ended)
        .filter(|span| span.productive)
        .map(|span| (span.start, span.end));
    let open = phases()
        .flat_map(|phases| phases.open())
        .filter(|span| span.productive)
        .map(|span| (span.start, end));
    // What happened in a gap is unknown, and steps are not lost until they are known to be.
    let gaps = attempt.sources.iter().flat_map(|each| &each.source.digest.gaps);
    let gaps = gaps.map(|gap| (gap.from.max(attempt.start), gap.to));
    ended
        .chain(open)
        .chain(gaps)
        .chain(attempt.abandoned().map(|(_, since)| (since, end)))
        .filter(|(start, _)| (attempt.start..end).contains(start))
        .collect()
}

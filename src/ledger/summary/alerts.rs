//! The alerts that a job's logs raise by themselves. None is stored, so each clears with its cause.

use super::Known;
use crate::ledger::attempts::track::Stretch;
use crate::ledger::checkpoints::restore::Restored;
use crate::ledger::live_signals::{GpuActivity, GpuVerdict};
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::model::snapshot::{Alert, Firing, Job, Status, Timestamp};
use crate::util::statistics::median;
use crate::util::time::Time;

/// How much slower than before a job must step, for how many reports and seconds.
const SLOWER: f64 = 1.25;
const SLOW_INTERVALS: f64 = 12.0;
const SLOW_SECONDS: f64 = 60.0;
const FRUITLESS_RESTARTS: usize = 3;

pub fn raise(job: &mut Job, account: &Account<'_>, known: Known) {
    let signals = &account.workload.live_signals;
    if !account.status.can_alert() || signals.is_half_read {
        return;
    }
    let is_stalled = account.status == Status::Stalled;
    let stalled = if is_stalled { account.vigil.as_ref() } else { None };
    let is_stepping = is_stalled || account.status == Status::Training;
    let from_logs = [
        (Alert::Stalled, stalled.map(|deadline| (deadline.due, deadline.evidence.clone()))),
        (Alert::Blind, blind(account)),
        (Alert::Slow, is_stepping.then(|| slow(account)).flatten()),
        (Alert::CrashLoop, crash_loop(&account.chapters)),
        (Alert::Nan, nan(&account.chapters[account.chapters.len() - 1])),
    ];
    for (alert, found) in from_logs {
        if let Some((since, evidence)) = found {
            job.raise(Firing { alert, since: known.instant(since), evidence });
        }
    }

    // The agent's own observations have wall-clock times even if the log has none. They replace
    // the log's evidence for the same alert.
    let mut raise_observed = |alert, since, evidence: &String| {
        job.raise(Firing { alert, since: Some(Timestamp(since)), evidence: evidence.clone() });
    };
    if is_stalled
        && let Some(GpuActivity { since, verdict: GpuVerdict::Hung { evidence } }) =
            account.gpu_activity()
    {
        raise_observed(Alert::Stalled, *since, evidence);
    }
    if let Some(log) = &signals.unreadable_log {
        raise_observed(Alert::Blind, log.since, &log.evidence);
    }
}

fn blind(account: &Account<'_>) -> Option<(Time, String)> {
    let (cause, since) = account.chapters.last()?.attempt.abandoned()?;
    Some((since, cause.explanation().to_owned()))
}

/// Against the job's pace before, in the attempts of the same size.
fn slow(account: &Account<'_>) -> Option<(Time, String)> {
    let last =
        account.chapters.last().filter(|last| !last.attempt.steps_are(|own| own.uneven_steps))?;
    let (usual, track) = (last.layout.usual?, last.track.as_ref().filter(|track| track.timed)?);
    let pace = |part: &Stretch| part.length() / part.steps();
    let size = |index: usize| account.sizes[index].as_ref().map(|size| size.gpus);
    let alike = account
        .chapters
        .iter()
        .enumerate()
        .filter(|(index, _)| size(*index) == size(account.chapters.len() - 1));
    let tracks = alike.filter_map(|(_, chapter)| {
        chapter.track.as_ref().filter(|own| own.numbered == track.numbered)
    });
    let regular: Vec<&Stretch> =
        tracks.flat_map(|own| &own.stretches).filter(|part| part.is_regular()).collect();
    let baseline = median(regular.iter().map(|part| (pace(part), part.intervals)))?;

    let slow_since = track
        .stretches
        .iter()
        .rposition(|part| part.is_regular() && pace(part) < SLOWER * baseline);
    let recent = &track.stretches[slow_since.map_or(0, |index| index + 1)..];
    let (since, intervals) =
        (recent.first()?.from.at, recent.iter().map(|part| part.intervals).sum::<f64>());
    let is_lasting = intervals >= SLOW_INTERVALS && track.last().at - since >= SLOW_SECONDS;
    (is_lasting && usual.step_time >= SLOWER * baseline).then(|| {
        let step_time = usual.step_time;
        (since, format!("The last {intervals} reports show {step_time:.3} s a step, against {baseline:.3} s before."))
    })
}

fn crash_loop(chapters: &[ResolvedAttempt<'_>]) -> Option<(Time, String)> {
    let deaths =
        chapters.iter().rev().filter_map(|chapter| Some((chapter, &chapter.rollback.as_ref()?.to)));
    let (_, to) = deaths.clone().next()?;
    let is_fruitless = |(chapter, own): &(&ResolvedAttempt<'_>, &Restored)| {
        let began_at = chapter.restored.as_ref().map_or(own.step, |restored| restored.step);
        began_at >= to.step
    };
    let fruitless: Vec<&ResolvedAttempt<'_>> =
        deaths.take_while(is_fruitless).map(|(chapter, _)| chapter).collect();
    let (first, last) = (fruitless.last()?, chapters.last()?);
    let furthest = fruitless.iter().map(|chapter| chapter.layout.step).fold(to.step, f64::max);
    let has_recovered =
        last.rollback.is_none() && (last.safe.step > to.step || last.layout.step > furthest);
    (fruitless.len() >= FRUITLESS_RESTARTS && !has_recovered).then(|| {
        let from = to
            .label
            .filter(|step| *step > 0)
            .map_or("its last checkpoint".to_owned(), |step| format!("step {step}"));
        let from = if to.step > 0.0 { from } else { "its start".to_owned() };
        (
            first.layout.cursor,
            format!(
                "At least {} attempts in a row have died with nothing saved beyond {from}.",
                fruitless.len()
            ),
        )
    })
}

fn nan(chapter: &ResolvedAttempt<'_>) -> Option<(Time, String)> {
    let track = chapter.track.as_ref()?;
    let step = track.diverged?;
    let within =
        track.stretches.iter().find(|part| part.to.step >= step as f64).filter(|_| track.numbered);
    let since = within.map_or(track.last().at, |part| {
        part.to.at - (part.to.step - step as f64) * part.length() / part.steps()
    });
    let evidence = match track.numbered {
        true => format!("The loss has not been finite since step {step}."),
        false => "The loss is not finite.".to_owned(),
    };
    Some((since, evidence))
}

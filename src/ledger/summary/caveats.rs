//! What a job's log hides, and how to make it show (rule 11).

use crate::ledger::checkpoints::restore::Proof;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::{Abandoned, Loss, TimeBasis};
use crate::model::event::MAX_LINE_BYTES;
use crate::model::snapshot::Status;

pub fn of(account: &Account<'_>, sums: &Sums, basis: TimeBasis, is_timed: bool) -> Vec<String> {
    let Some(profile) = account.profiles.first() else {
        return abandoned(account).into_iter().chain([unrecognised(account)]).collect();
    };
    let (chapters, advice) = (&account.chapters, &profile.advice);
    let tracks = || chapters.iter().filter_map(|chapter| chapter.track.as_ref());
    let saves = || {
        chapters.iter().flat_map(|chapter| &chapter.pauses).filter(|pause| pause.is_checkpoint())
    };
    let restores = || chapters.iter().skip(1).filter_map(|chapter| chapter.restored.as_ref());
    let (has_steps, has_saves) = (tracks().next().is_some(), sums.saves > 0.0);
    let lost_all = chapters
        .iter()
        .filter_map(|chapter| chapter.rollback.as_ref())
        .any(|rollback| rollback.to.proof == Proof::Assumed);
    let died_silently =
        chapters.iter().any(|chapter| chapter.rollback.is_some() && chapter.cause.is_none());
    let last = chapters[chapters.len() - 1].attempt;
    let lines_cut = chapters
        .iter()
        .flat_map(|chapter| &chapter.attempt.sources)
        .any(|each| each.source.digest.lines_cut > 0);
    let is_guessed = chapters.iter().any(|chapter| {
        chapter.attempt.cause.is_some()
            && chapter.attempt.sources.iter().any(|each| !each.undated_failures.is_empty())
    });
    let too_long = format!("Lines over {} KiB were read only that far.", MAX_LINE_BYTES / 1024);

    let caveats = [
        (account.workload.setting.is_simulated, "This job is simulated by goodput demo.", &None),
        (
            !has_steps
                && (has_saves || account.hides_steps() || account.status != Status::Initializing),
            "No step was reported, so time spent on steps cannot be told from start-up.",
            &advice.steps,
        ),
        (
            !is_timed,
            "The steps have no times, so durations are unknown. Read the container runtime's log, use kubectl logs --timestamps, or let the agent follow the file.",
            &None,
        ),
        (
            is_timed && basis == TimeBasis::Elapsed,
            "The log has no dates, so time is added up from printed durations. Start-up, waits and restarts may be missing from it.",
            &None,
        ),
        (
            basis == TimeBasis::Framework,
            "Times are the job's own stamps, so they cover only its first stamped line to its last, and those with no zone are read as UTC.",
            &None,
        ),
        (
            tracks().any(|track| !track.numbered),
            "Step reports have no numbers, so steps are unknown and rollbacks are placed by saves and epochs.",
            &advice.step_numbers,
        ),
        (
            tracks().any(|track| !track.numbered && track.lag > 1.0),
            "Reports arrived in lumps, which blurs saves and stalls.",
            &advice.steps,
        ),
        (
            has_steps
                && !has_saves
                && (account.profiles.iter().any(|traits| traits.silent_saves) || lost_all),
            "No save is visible. If the job saves, that time reads as steps or stalls, and a failure seems to lose all work.",
            &advice.saves,
        ),
        (
            saves().any(|save| save.is_inferred() && !save.is_measured()),
            "Saves are inferred from pauses that recur at a fixed number of steps.",
            &advice.saves,
        ),
        (
            saves().any(|save| save.is_inferred() && save.is_measured()),
            "Saves are known only by their timers, and are assumed to have completed.",
            &advice.saves,
        ),
        (
            is_timed
                && saves().any(|save| !save.is_measured() && !save.is_inferred() && save.complete),
            "The log does not say when saves stop blocking, so their cost is the delay to the next step.",
            &None,
        ),
        (
            restores().any(|restored| restored.proof == Proof::Inferred),
            "A restored step was not logged, and is inferred from the first report after it.",
            &advice.restores,
        ),
        (
            restores().any(|restored| restored.proof == Proof::Assumed),
            "A restored step was not logged, and is assumed to be the last checkpoint.",
            &advice.restores,
        ),
        (
            died_silently,
            "An attempt ended with no word of why. It is taken to end at its last line, so a silent hang before a kill reads as rescheduling.",
            &None,
        ),
        (
            last.ended_at().is_some() && last.save_is_unfinished() && last.cause.is_none(),
            "Training has ended, but its last save has not.",
            &None,
        ),
        (
            is_guessed,
            "Failures in a separate file with no stamps are matched to an attempt by a guess. Send stderr and stdout to one file.",
            &None,
        ),
        (
            account.status == Status::Succeeded
                && last.ended_at().is_none()
                && !last.reached_total()
                && !last.exited_cleanly()
                && account.workload.schedule.outcome.is_none(),
            "The log has no end marker. It fell silent with no failure, so the job is taken to have finished.",
            &None,
        ),
        (
            chapters
                .iter()
                .flat_map(|chapter| &chapter.attempt.sources)
                .any(|each| each.has_unplaced),
            "Saves, evaluations or restores in a separate file with no stamps cannot be placed, and are left out. Send stderr and stdout to one file.",
            &None,
        ),
        (
            profile.silent_end
                && has_steps
                && last.steps_left().is_none()
                && matches!(account.status, Status::Training | Status::Stalled),
            "Such a job may finish without a word. It then reads as training, and later as stalled, until it times out.",
            &None,
        ),
        (
            account.sources().iter().any(|each| each.source.digest.has_dropped_events),
            "The log has more events than the agent can keep or compact, so the oldest were dropped, and totals and counts are too low. goodput report reads the whole log.",
            &None,
        ),
        (lines_cut, too_long.as_str(), &None),
        (
            account.gaps().iter().any(|gap| gap.loss == Loss::Times),
            "Lines with no stamps were written while the agent was not reading. Saves and stalls in that time count as steps. Have the job print the time on each line.",
            &None,
        ),
        (sums.gaps > 0.0, &lost(sums), &None),
    ];
    let sentence = |(_, fact, remedy): (bool, &str, &Option<String>)| {
        remedy.as_ref().map_or(fact.to_owned(), |remedy| format!("{fact} {}", remedy.trim()))
    };
    let mut own: Vec<String> = account
        .profiles
        .iter()
        .filter_map(|traits| Some(traits.caveat.as_ref()?.trim().to_owned()))
        .collect();
    own.dedup();
    abandoned(account)
        .into_iter()
        .chain(own)
        .chain(caveats.into_iter().filter(|(applies, ..)| *applies).map(sentence))
        .collect()
}

fn abandoned(account: &Account<'_>) -> Option<String> {
    let sources = account.chapters.iter().flat_map(|chapter| &chapter.attempt.sources);
    let last = account.chapters.last()?.attempt;
    let has_ended = last.ended_at().is_some() || last.reached_total();
    // What is unread comes after every job of the log but the last.
    let mut causes =
        sources.filter(|_| account.is_last).filter_map(|it| it.source.digest.abandoned);
    let cause = causes.find(|cause| *cause == Abandoned::ParserPanic || !has_ended)?;
    let remedy = match cause {
        Abandoned::ParserPanic => "This is a bug in goodput: please report it, with the log.",
        Abandoned::InputOff => "Restart the agent with that input to read on.",
    };
    Some(format!(
        "{} The job's figures and status may be wrong from there on. {remedy}",
        cause.explanation()
    ))
}

/// Its figures change, so a base does not keep its words.
pub const LOST: &str = "The log has a gap";

fn lost(sums: &Sums) -> String {
    let more = if sums.gaps > 1.0 { format!(" in {} places", sums.gaps) } else { String::new() };
    let how_much = if sums.bytes_lost > 0.0 {
        format!("at least {} bytes were", sums.bytes_lost)
    } else {
        "lines may have been".to_owned()
    };
    format!(
        "{LOST}{more}: {how_much} removed before they were read. Saves and stalls there count as \
         steps. Keep more rotations of the log, or larger ones."
    )
}

fn unrecognised(account: &Account<'_>) -> String {
    let digests = account
        .chapters
        .iter()
        .flat_map(|chapter| &chapter.attempt.sources)
        .map(|each| &each.source.digest);
    let mut steps =
        digests.flat_map(|digest| digest.runs.iter().map(|run| &digest.voices[run.voice].traits));
    let remedy = match steps.next() {
        Some(traits) => format!(
            "Its progress could be that of {0}: if so, pass --profile {0}. If not,",
            traits.name
        ),
        None => "Name one with --profile, or".to_owned(),
    };
    format!(
        "No profile recognises this log, so only its failures are known. {remedy} write one for it (docs/profiles.md)."
    )
}

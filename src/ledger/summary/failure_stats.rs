use super::advice::checkpoint_cadence::saves;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::checkpoint_cost::Save;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::event::Reason;
use crate::model::snapshot::{Category, Times};

/// An attempt that dies within this much time on steps is taken for part of a crash loop. That
/// time is left out of every attempt, which keeps the rate of the other failures true.
const SETTLING_IN: f64 = 120.0;

enum Death {
    Random,
    TimeLimit,
    /// It would have come at the same step on any day.
    Foreseeable,
    /// No interval would have changed what it cost.
    Unrelated,
}

/// For how long an attempt stalled before it died.
fn hang(chapter: &ResolvedAttempt<'_>) -> Option<f64> {
    let last = chapter.layout.segments.last().filter(|last| last.category == Category::Stall)?;
    chapter.rollback.is_some().then(|| last.length())
}

fn death(account: &Account<'_>, index: usize, saves: &[Save]) -> Death {
    let chapter = &account.chapters[index];
    let reason =
        |own: &ResolvedAttempt<'_>| own.cause.as_ref().map_or(Reason::Unknown, |own| own.reason);
    let is_repeat = account.chapters[..index].last().is_some_and(|before| {
        before.rollback.is_some()
            && reason(before) == reason(chapter)
            && (before.layout.step - chapter.layout.step).abs() <= 1.0
    });
    let is_cancelled = reason(chapter) == Reason::Killed && index + 1 == account.chapters.len();
    if chapter.attempt.ended_at().is_some() || is_cancelled || died_saving(chapter, saves) {
        return Death::Unrelated;
    }
    // One that hung for minutes first could not have saved, and it is the hang that ended it.
    let is_hung = hang(chapter) > Some(SETTLING_IN);
    match reason(chapter) {
        Reason::TimeLimit if !is_hung => Death::TimeLimit,
        Reason::Nan | Reason::Storage => Death::Foreseeable,
        _ if is_repeat => Death::Foreseeable,
        _ => Death::Random,
    }
}

/// Whether it died in a save, or saved because it was told that it would die. Time in saves is no
/// exposure, so leaving out the first kind keeps the rate true.
fn died_saving(chapter: &ResolvedAttempt<'_>, saves: &[Save]) -> bool {
    let layout = &chapter.layout;
    let last = chapter
        .pauses
        .iter()
        .enumerate()
        .skip(layout.next_pause)
        .rfind(|own| own.1.is_checkpoint());
    let Some((index, save)) = last else { return false };
    let told = chapter.cause.as_ref().map(|cause| cause.at);
    if told.map_or(!save.complete, |at| at <= layout.pause_ends[index] + 1.0) {
        return true;
    }
    // A handler of the signal may print nothing but its save, which then comes out of turn.
    let may_be_signalled = chapter.cause.as_ref().is_none_or(|cause| {
        matches!(cause.reason, Reason::Preempted | Reason::Killed | Reason::TimeLimit)
    });
    let Some(step) = save.saved_step().filter(|_| may_be_signalled) else { return false };
    let usual = saves.last().and_then(|own| own.steps);
    let before = chapter.pauses[..index].iter().rfind(|own| own.complete);
    let since = step - before.and_then(|own| own.saved_step()).unwrap_or(chapter.base());
    usual.is_none_or(|usual| since < 0.95 * usual)
}

/// Less its past.
pub fn failure_stats_of(account: &Account<'_>) -> FailureStats {
    let mut record = FailureStats::default();
    for (index, chapter) in account.chapters.iter().enumerate() {
        let saves = saves(account, index);
        for cost in saves.iter().filter(|save| save.is_blocking).filter_map(|save| save.cost) {
            record.blocking.add(cost, 1.0);
        }
        let times = Times::between(&chapter.layout.segments, f64::MIN, f64::MAX);
        if let Some(before) = account.chapters[..index].last() {
            record.waits.add((chapter.start - before.layout.cursor).max(0.0));
            if chapter.track.is_some() {
                record.resumes.add(times[Category::Resume]);
            }
        }
        add_pauses(&mut record, chapter);
        let stepping = times[Category::Productive] + times[Category::LostWork];
        add_ending(&mut record, account, index, &saves, stepping);
    }
    record
}

fn add_pauses(record: &mut FailureStats, chapter: &ResolvedAttempt<'_>) {
    let mut paused = 0.0;
    for part in &chapter.layout.segments {
        match part.category {
            Category::Checkpoint | Category::Evaluation | Category::Stall => {
                paused += part.length()
            }
            Category::Productive if paused > 0.0 => {
                record.survived.add(std::mem::take(&mut paused))
            }
            _ => {}
        }
    }
    hang(chapter).into_iter().for_each(|seconds| record.hangs.add(seconds));
}

fn add_ending(
    record: &mut FailureStats,
    account: &Account<'_>,
    index: usize,
    saves: &[Save],
    stepping: f64,
) {
    let chapter = &account.chapters[index];
    // The attempt that a cut goes through has long settled in.
    let began = account.past.filter(|_| index == 0).and_then(|past| past.attempt_start);
    let exposed = (stepping - if began.is_some() { 0.0 } else { SETTLING_IN }).max(0.0);
    record.exposure += exposed;
    let Some(rollback) = &chapter.rollback else { return };
    match death(account, index, saves) {
        Death::Random if exposed > 0.0 => {
            let life = chapter.layout.cursor - began.unwrap_or(chapter.start);
            record.lives.add(life, 1.0);
            record.squared_lives += life * life;
        }
        Death::TimeLimit => record.limits.add(rollback.lost(), 1.0),
        Death::Foreseeable if exposed > 0.0 => record.others += 1.0,
        _ => {}
    }
}

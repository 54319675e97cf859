use super::failure_stats::failure_stats_of;
use super::{cost, values};
use crate::ledger::attempts::track::Track;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::sums::Sums;
use crate::model::digest::Loss;
use crate::model::event::Reason;
use crate::model::snapshot::{Category, Times};

/// Its past included.
pub fn sums_of(account: &Account<'_>) -> Sums {
    let mut sums = Sums {
        times: Times::between(&account.timeline, f64::MIN, f64::MAX),
        tallies: values::tallies(account),
        phases: values::phase_totals(account),
        record: failure_stats_of(account),
        ..Sums::default()
    };
    sums.times[Category::Productive] -= account.lost_in_past;
    sums.times[Category::LostWork] += account.lost_in_past;
    account.chapters.iter().for_each(|chapter| add_chapter(&mut sums, chapter));
    cost::add_to(&mut sums, account);
    for gap in account.gaps() {
        if let Loss::Bytes(bytes) = gap.loss {
            (sums.gaps, sums.bytes_lost) = (sums.gaps + 1.0, sums.bytes_lost + bytes as f64);
        }
    }
    if let Some(past) = account.past {
        sums.add_numbers(&past.sums, 1.0);
        sums.phases.extend(past.sums.phases.iter().cloned());
    }
    sums
}

fn add_chapter(sums: &mut Sums, chapter: &ResolvedAttempt<'_>) {
    sums.attempts += 1.0;
    if let Some(track) = &chapter.track {
        sums.reports += track.reports as f64;
        sums.tflops.add(track.tflops.0, track.tflops.1 as f64);
    }
    if chapter.track.as_ref().is_some_and(Track::shows_pace) {
        sums.step_time.add(chapter.layout.undisturbed.seconds, chapter.layout.undisturbed.steps);
    }
    for (index, save) in chapter.pauses.iter().enumerate().filter(|(_, each)| each.is_checkpoint())
    {
        sums.saves += 1.0;
        sums.checkpoints += f64::from(save.complete);
        sums.saves_cut_short += f64::from(!save.complete && chapter.rollback.is_some());
        if let Some(cost) = chapter.cost_of(index).filter(|_| save.complete) {
            sums.save_time.add(cost, 1.0);
        }
    }
    if chapter.rollback.is_some() {
        let cause = chapter.cause.as_ref();
        let blame = cause.map_or((Reason::Unknown, None), |own| (own.reason, own.node.clone()));
        *sums.blames.entry(blame).or_default() += 1.0;
    }
}

//! How a job saves now. Only its latest saves count, so advice that has been followed goes away.

use super::STILL_BLOCKING;
use crate::ledger::checkpoints::pause::Pause;
use crate::ledger::timeline::account::Account;
use crate::ledger::timeline::resolved_attempt::ResolvedAttempt;
use crate::ledger::totals::checkpoint_cost::Save;
use crate::model::snapshot::Job;
use crate::util::statistics::median;
use crate::util::time::Time;

/// How many saves tell their cost, and how many of those their interval and kind.
const RECENT: usize = 16;
const LATEST: usize = 5;
const FEWEST: usize = 3;

pub struct CheckpointCadence {
    /// Between two saves: the steps, and their time.
    pub steps: f64,
    pub interval: f64,
    pub cost: f64,
    pub write_time: f64,
    pub is_blocking: bool,
    pub is_inferred: bool,
}

impl CheckpointCadence {
    pub fn of(job: &Job, account: &Account<'_>) -> Option<Self> {
        let recent = recent_saves(account, f64::MAX);
        let latest = &recent[recent.len().saturating_sub(LATEST)..];
        let steps = median(latest.iter().filter_map(|save| Some((save.steps?, 1.0))))?;
        let step_time = job.usual_step_time.or(job.avg_step_time)?.0;
        let is_background = latest.iter().any(|save| save.is_background);
        let alike = || recent.iter().filter(|save| save.is_background == is_background);
        let costs: Vec<f64> = alike().filter_map(|save| save.cost).collect();
        let habit = Self {
            steps,
            interval: steps * step_time,
            cost: costs.iter().sum::<f64>() / costs.len() as f64,
            write_time: median(alike().map(|save| (save.write_time, 1.0)))?,
            is_blocking: latest.iter().all(|save| save.is_blocking),
            is_inferred: latest.iter().any(|save| save.is_inferred),
        };
        (costs.len() >= FEWEST && habit.cost > 0.0 && habit.interval > 0.0).then_some(habit)
    }
}

/// The last few before an instant, oldest first.
pub fn recent_saves(account: &Account<'_>, before: Time) -> Vec<Save> {
    let mut recent = Vec::new();
    for index in (0..account.chapters.len()).rev() {
        if recent.len() < RECENT {
            recent.extend(saves(account, index).into_iter().rev().filter(|save| save.at < before));
        }
    }
    recent.extend(account.past.iter().flat_map(|past| past.saves.iter().rev().cloned()));
    recent.truncate(RECENT);
    recent.reverse();
    recent
}

/// Those of one attempt.
pub fn saves(account: &Account<'_>, index: usize) -> Vec<Save> {
    let chapter = &account.chapters[index];
    let may_be_staged = account.profiles.iter().any(|traits| traits.staged_saves);
    let settled = account.past.filter(|_| index == 0).map(|past| past.checkpoint.0);
    let mut last = settled.unwrap_or(chapter.base().max(0.0));
    let followed = chapter.pauses.iter().enumerate().take(chapter.layout.next_pause);
    let save = |(at, pause): (usize, &Pause)| {
        let step = pause.saved_step().filter(|_| pause.complete)?;
        let (steps, cost) = (step - std::mem::replace(&mut last, step), chapter.cost_of(at));
        Some(Save {
            at: pause.seen,
            steps: Some(steps).filter(|steps| *steps > 0.0),
            cost,
            write_time: write_time(chapter, at),
            is_blocking: !(pause.is_background()
                || pause.is_inferred()
                || may_be_staged
                || pause.returned_unconfirmed()),
            is_background: pause.is_background(),
            is_inferred: pause.is_inferred() && !pause.is_measured(),
        })
    };
    followed.filter_map(save).collect()
}

fn write_time(chapter: &ResolvedAttempt<'_>, index: usize) -> f64 {
    let (pause, cost) = (&chapter.pauses[index], chapter.layout.costs[index]);
    match pause.done {
        Some(done) if pause.is_background() => (done - pause.seen - cost).max(0.0),
        None if pause.returned_unconfirmed() => cost / STILL_BLOCKING - cost,
        _ => 0.0,
    }
}

//! When a job will end, and how it did.

use crate::ledger::timeline::account::Account;
use crate::model::snapshot::{Category, Job, Seconds, Status};

/// The steps still to do at the usual pace, with as much saving and evaluation to a step as so far.
pub fn time_left(job: &Job) -> Option<Seconds> {
    let steps = job.total_steps?.checked_sub(job.current_step?)?;
    let step_time = job.usual_step_time.filter(|_| job.status == Status::Training)?;
    let sum = |categories: [Category; 2]| -> f64 {
        categories.into_iter().filter_map(|category| job.times.get(category)).sum()
    };
    let stepping = sum([Category::Productive, Category::LostWork]);
    let pausing = sum([Category::Checkpoint, Category::Evaluation]);
    let overhead = if stepping > 0.0 { pausing / stepping } else { 0.0 };
    Some(Seconds((steps as f64 * step_time.0 * (1.0 + overhead)).round()))
}

/// That of the last attempt's first process to fail, since the others only follow it.
pub fn exit_code(account: &Account<'_>) -> Option<i32> {
    let last = account.chapters.last().filter(|_| account.status.is_final())?;
    let digests = last.attempt.sources.iter().map(|each| &each.source.digest);
    let exits = digests.filter_map(|digest| Some((digest.exit_code?, digest.span?.1)));
    let agrees = |(code, _): &(i32, f64)| *code == 0 || account.status == Status::Failed;
    let first =
        exits.filter(agrees).min_by(|a, b| (a.0 == 0).cmp(&(b.0 == 0)).then(a.1.total_cmp(&b.1)));
    first.map(|(code, _)| code)
}

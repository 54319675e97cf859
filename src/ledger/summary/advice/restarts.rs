//! The time from a job's last step before a failure to its first after it.

use super::advice;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::ledger::totals::histogram::Histogram;
use crate::model::snapshot::{Advice, AdviceKind, Job, Seconds};
use crate::util::text::duration;

const MIN_RESTARTS: f64 = 3.0;
/// What a wait or a resume is held to where even the job's quick ones take longer.
const TARGET: f64 = 300.0;
/// How much longer than that they must take on average.
const SLOW: f64 = 1.5;

pub fn slow_resume(record: &FailureStats) -> Option<Advice> {
    let (arithmetic, saved) = excess(&record.resumes, "from their first line to their first step")?;
    let title = "Resume sooner: look at loading, compiling and skipping data".to_owned();
    Some(advice(AdviceKind::SlowResume, title, arithmetic, saved))
}

pub fn slow_reschedule(record: &FailureStats) -> Option<Advice> {
    let (arithmetic, saved) = excess(&record.waits, "to begin after the attempt before")?;
    let title = "Restart sooner: requeue at once, and keep the nodes or spares".to_owned();
    Some(advice(AdviceKind::SlowReschedule, title, arithmetic, saved))
}

/// The arithmetic, and what is saved if none takes longer than the job's own quick ones.
fn excess(times: &Histogram, what: &str) -> Option<(String, f64)> {
    let (all, quick) = (times.all(), times.lower_quartile()?);
    let (mean, target) = (all.get()?, quick.min(TARGET));
    let slow = times.above(target);
    let (count, each) = (slow.1.round(), slow.get()?);
    let (saved, aim) = (count * (each - target), duration(target));
    let held_to = if quick <= TARGET {
        format!("The quickest quarter took up to about {aim}. If none takes longer")
    } else {
        format!("If they can be brought down to {aim}")
    };
    let arithmetic = format!(
        "{} restarts took {} on average {what}. {held_to}, that saves {count} × ({} − {aim}) = {}.",
        all.1.round(),
        duration(mean),
        duration(each),
        duration(saved),
    );
    (all.1.round() >= MIN_RESTARTS && mean >= SLOW * target).then_some((arithmetic, saved))
}

pub fn hang_timeout(job: &Job, record: &FailureStats) -> Option<Advice> {
    let longest = job.avg_step_time?.0 + record.survived.longest().unwrap_or(0.0);
    let minutes = (2.0 * longest / 60.0).ceil().max(2.0);
    let (timeout, hangs) = (60.0 * minutes, record.hangs.above(60.0 * minutes));
    let (count, each) = (hangs.1.round(), hangs.get()?);
    let saved = count * (each - timeout);
    let sat = if count == 1.0 { "1 attempt".to_owned() } else { format!("{count} attempts each") };
    let arithmetic = format!(
        "{sat} hung for {each} before being ended. The longest step that the job got over took about \
         {}, pauses included, so {minutes}m leaves room. That saves {count} × ({each} − {minutes}m) = {}.",
        duration(longest),
        duration(saved),
        each = duration(each),
    );
    let title = format!("Time out hangs after {minutes}m without a step");
    Some(Advice {
        timeout_seconds: Some(Seconds(timeout)),
        ..advice(AdviceKind::HangTimeout, title, arithmetic, saved)
    })
}

//! Advice on time that counts as productive, although steps could do without it: waits for input,
//! and slowdowns. The two figures share no second, so their savings add up.

use super::new_advice;
use crate::model::snapshot::{Advice, AdviceKind, Category, CoincidenceKind, Job, Slowdown};
use crate::util::text::format_duration;

/// A smaller share of the steps' time is an ordinary loader's, and much of it overlaps GPU work.
const MIN_DATA_WAIT_SHARE: f64 = 0.1;
/// A slowdown is explained by its steps alone if they account for its cost to within this share.
const MAX_UNEXPLAINED_SHARE: f64 = 0.05;

pub fn load_data_faster(job: &Job) -> Option<Advice> {
    let productive_secs = job.times.get(Category::Productive)?;
    let wait_secs = job.efficiency.data_wait_time?.0.min(productive_secs);
    if wait_secs < MIN_DATA_WAIT_SHARE * productive_secs {
        return None;
    }
    let arithmetic = format!(
        "Steps took {steps}, and waited for their input for {percent:.1}% of that. If each batch is \
         ready in time, that saves up to {percent:.1}% × {steps} = {}. This is an upper bound, since \
         the GPUs may still work on the previous step while the job waits.",
        format_duration(wait_secs),
        steps = format_duration(productive_secs),
        percent = 100.0 * wait_secs / productive_secs,
    );
    let title = "Load data faster: add loader workers, prefetch, or use faster storage";
    Some(new_advice(AdviceKind::DataLoading, title.to_owned(), arithmetic, wait_secs))
}

pub fn regain_pace(job: &Job) -> Option<Advice> {
    let lost_secs = |slowdown: &Slowdown| slowdown.lost_time.map_or(0.0, |time| time.0);
    let (opening, later): (Vec<&Slowdown>, Vec<&Slowdown>) =
        job.efficiency.slowdowns.iter().partition(|slowdown| opens_job(slowdown, job));
    let total_secs = job.efficiency.slowdown_time?.0.min(job.times.get(Category::Productive)?);
    let saved_secs = total_secs - opening.into_iter().map(lost_secs).sum::<f64>();
    let worst = later.into_iter().max_by(|a, b| lost_secs(a).total_cmp(&lost_secs(b)))?;
    let (slow_secs, best_secs) = (worst.step_time?.0, worst.best_step_time?.0);
    let from = match (worst.from_step, worst.offset) {
        (Some(step), _) => format!("from step {step}"),
        (None, offset) => format!("after {}", format_duration(offset?.0)),
    };

    let steps = match worst.from_step.zip(worst.to_step) {
        Some((first, last)) => last.saturating_sub(first) as f64 + 1.0,
        None => (worst.duration?.0 / slow_secs).round(),
    };
    let excess_secs = steps * (slow_secs - best_secs);
    let mut arithmetic = format!(
        "{steps} steps {from} took {slow} each instead of {best}, which cost {steps} × ({slow} − \
         {best}) = {}.",
        format_duration(excess_secs),
        slow = format_step_time(slow_secs),
        best = format_step_time(best_secs),
    );
    let is_notable = |seconds: f64| seconds > MAX_UNEXPLAINED_SHARE * saved_secs;
    if is_notable(excess_secs - lost_secs(worst)) {
        let lost = format_duration(lost_secs(worst));
        arithmetic += &format!(" Without data wait, stalls and lost work, that is {lost}.");
    }
    if is_notable(saved_secs - lost_secs(worst)) {
        let others = format_duration(saved_secs - lost_secs(worst));
        arithmetic += &format!(" Other slowdowns cost {others}.");
    }
    arithmetic += &format!(" Keeping the job's best pace saves {}.", format_duration(saved_secs));

    let coincided = |kind| worst.coincided_with.iter().any(|other| other.kind == kind);
    let check = if coincided(CoincidenceKind::Throttling) {
        "check the cooling of the throttled GPU, or exclude its node"
    } else if coincided(CoincidenceKind::OtherNodes) {
        "check the nodes that the job moved to"
    } else if coincided(CoincidenceKind::Restart) {
        "check what changed at the restart"
    } else if coincided(CoincidenceKind::DataWait) {
        "check the data loader and its storage"
    } else if job.efficiency.tokens_per_second.or(job.efficiency.tflops_per_gpu).is_none() {
        // Without the work in each step, a larger step looks the same as a slower one.
        "if batches or sequences did not grow, check for a slow GPU or link"
    } else {
        "check for a slow GPU or link, and for other work on the nodes"
    };
    let title = format!("Find what slowed the steps {from}: {check}");
    Some(new_advice(AdviceKind::Slowdown, title, arithmetic, saved_secs))
}

/// Whether the slow steps are the job's first. It then did not slow down, but got faster.
fn opens_job(slowdown: &Slowdown, job: &Job) -> bool {
    if slowdown.from_step.is_some() {
        return slowdown.from_step <= job.first_step;
    }
    let startup_secs = job.times.get(Category::Startup).unwrap_or(0.0);
    let times = slowdown.offset.zip(slowdown.step_time);
    times.is_some_and(|(offset, step_time)| offset.0 <= startup_secs + 2.0 * step_time.0)
}

/// Formats with four significant digits. A difference of two step times is multiplied by many
/// steps, so `format_duration` is too coarse.
fn format_step_time(seconds: f64) -> String {
    let decimals = (3.0 - seconds.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{seconds:.decimals$}s")
}

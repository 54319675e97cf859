//! The interval between saves at which saving and losing work cost the least (Young and Daly).

use super::advice;
use super::checkpoint_cadence::CheckpointCadence;
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::snapshot::{Advice, AdviceKind, Category, Job, Seconds};
use crate::util::text::duration;

/// Fewer say too little of their rate.
const MIN_FAILURES: f64 = 3.0;
/// The normal quantile of 90%.
const SURE: f64 = 1.28;

pub fn advise(job: &Job, habit: &CheckpointCadence, record: &FailureStats) -> Option<Advice> {
    if record.exposure <= 0.0 {
        return None;
    }
    let random = record.lives.1.round();
    let may_shorten = random >= MIN_FAILURES && !record.fails_regularly();
    let fewest = random - SURE * random.sqrt() + 0.3;
    let shorter = Rate { seen: random, assumed: random, adverse: fewest, over: record.exposure };
    // A longer interval makes every death lose more, random or not.
    let all = (random + record.limits.1 + record.others).round();
    let most = all + SURE * (all + 1.0).sqrt() + 1.2;
    let assumed = if all < MIN_FAILURES { most.ceil() } else { all };
    let longer = Rate { seen: all, assumed, adverse: most, over: record.exposure };

    let (rate, steps) = [(&shorter, true), (&longer, false)]
        .into_iter()
        .filter(|(_, is_shorter)| may_shorten || !is_shorter)
        .map(|(rate, is_shorter)| (rate, best_steps(habit, rate.over / rate.assumed), is_shorter))
        .find(|(_, steps, is_shorter)| (*steps < habit.steps) == *is_shorter)
        .map(|(rate, steps, _)| (rate, steps))?;
    let interval = habit.interval * steps / habit.steps;
    let waste_at = |interval: f64, failures: f64| waste(habit, interval, rate.over / failures);
    if waste_at(interval, rate.adverse) >= waste_at(habit.interval, rate.adverse) {
        return None;
    }

    let work = job.times.get(Category::Productive)?;
    let spent = job.times.get(Category::Checkpoint)? + job.times.get(Category::LostWork)?;
    // Bad luck is not promised back, and nor is what the job never lost.
    let now = spent.min(work * waste_at(habit.interval, rate.assumed));
    let then = work * waste_at(interval, rate.assumed);
    let is_numbered = job.current_step.is_some();
    let spelled = |steps: f64, seconds: f64| match steps.round() {
        _ if !is_numbered => duration(seconds),
        1.0 => format!("step ({})", duration(seconds)),
        steps => format!("{steps} steps ({})", duration(seconds)),
    };
    let title = format!(
        "Save every {}, not every {}",
        spelled(steps, interval),
        spelled(habit.steps, habit.interval)
    );
    let arithmetic = format!(
        "{} Saves and lost work then take {} in place of {}, which saves {}.",
        reasoning(habit, rate, job.interruption_count as f64 - rate.seen),
        duration(then),
        duration(now),
        duration(now - then),
    );
    Some(Advice {
        interval_seconds: Some(Seconds(interval)),
        interval_steps: is_numbered.then_some(steps as u64),
        ..advice(AdviceKind::CheckpointInterval, title, arithmetic, now - then)
    })
}

/// Counts of failures, `over` some time on steps.
struct Rate {
    seen: f64,
    assumed: f64,
    /// The end of their 80% confidence interval that speaks against the advice.
    adverse: f64,
    over: f64,
}

fn reasoning(habit: &CheckpointCadence, rate: &Rate, left_out: f64) -> String {
    let between = rate.over / rate.assumed;
    let inferred = if habit.is_inferred { ", if the pauses that recur are saves" } else { "" };
    let apart = if left_out > 0.0 {
        format!(" ({left_out} more did not look random)")
    } else {
        String::new()
    };
    let failures = match rate.seen {
        0.0 => "No failure".to_owned(),
        1.0 => "1 failure".to_owned(),
        seen => format!("{seen} failures"),
    };
    let allowing = match rate.assumed {
        assumed if assumed > rate.seen => format!("; to be safe, take {assumed}"),
        _ => String::new(),
    };
    let (cost, best) = (duration(habit.cost), daly(habit.cost, between));
    let floor = match habit.write_time {
        write if write > best => format!(", but writing one takes {}", duration(write)),
        _ => String::new(),
    };
    let (over, between) = (duration(rate.over), duration(between));
    format!(
        "A save blocks for {cost}{inferred}. {failures} came in {over} of steps{apart}{allowing}: one in \
         {between}. Young's interval is √(2 × {cost} × {between}) = {}, and Daly's is {}{floor}.",
        duration((2.0 * habit.cost * rate.over / rate.assumed).sqrt()),
        duration(best),
    )
}

/// To two digits, since the optimum is flat.
fn best_steps(habit: &CheckpointCadence, between_failures: f64) -> f64 {
    let interval = daly(habit.cost, between_failures).max(habit.write_time);
    let steps = (interval * habit.steps / habit.interval).max(1.0);
    let unit = 10_f64.powf((steps.log10().floor() - 1.0).max(0.0));
    (steps / unit).round() * unit
}

/// Daly's estimate of the best time on steps between two saves.
fn daly(cost: f64, between_failures: f64) -> f64 {
    let ratio = cost / (2.0 * between_failures);
    if ratio >= 1.0 {
        return between_failures;
    }
    (2.0 * cost * between_failures).sqrt() * (1.0 + ratio.sqrt() / 3.0 + ratio / 9.0) - cost
}

/// The expected seconds of saves and lost work for each second of work that stands. An interval is
/// tried until it passes, with its save and the write behind that, without a failure.
fn waste(habit: &CheckpointCadence, interval: f64, between_failures: f64) -> f64 {
    let tries = ((interval + habit.cost) / between_failures).exp_m1();
    between_failures * tries * (habit.write_time / between_failures).exp() / interval - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_interval_wastes_clearly_less_than_dalys() {
        for (cost, between) in [(1.0, 86_400.0), (60.0, 7200.0), (300.0, 900.0), (900.0, 300.0)] {
            let (steps, interval, write_time, is_blocking, is_inferred) = Default::default();
            let habit =
                CheckpointCadence { steps, interval, cost, write_time, is_blocking, is_inferred };
            let tried = (1..20_000).map(|seconds| waste(&habit, seconds.into(), between));
            let least = tried.fold(f64::MAX, f64::min);
            assert!(waste(&habit, daly(cost, between), between) < 1.001 * least, "{cost}");
        }
    }
}

//! Advice on the interval at which checkpoints and lost work together cost the least.
//!
//! It follows Young's and Daly's formulas. The failure rate comes from few failures, so advice is
//! given only if it still helps at the unfavourable end of that rate's confidence interval.

use super::checkpoint_cadence::CheckpointCadence;
use super::{describe_interval, new_advice};
use crate::ledger::totals::failure_stats::FailureStats;
use crate::model::snapshot::{Advice, AdviceKind, Category, Job, Seconds};
use crate::util::text::format_duration;

/// Fewer failures than this say too little about their rate.
const MIN_FAILURES: f64 = 3.0;
/// The 90% quantile of the normal distribution, which gives an 80% confidence interval.
const Z_90: f64 = 1.28;
/// A Poisson count is skewed, so these move the ends of the normal approximation to the exact ones.
const LOWER_BOUND_CORRECTION: f64 = 0.3;
const UPPER_BOUND_CORRECTION: f64 = 1.2;

/// A number of failures in some training time.
struct FailureRate {
    observed: f64,
    /// The number that the advice is computed for.
    assumed: f64,
    /// The end of the confidence interval that speaks against the advice.
    unfavourable: f64,
    training_secs: f64,
}

impl FailureRate {
    /// Returns the rate that can justify a shorter interval, which counts only random failures.
    fn for_shortening(stats: &FailureStats) -> Option<Self> {
        let failures = stats.lifetimes.count().round();
        (failures >= MIN_FAILURES && !stats.fails_regularly()).then(|| Self {
            observed: failures,
            assumed: failures,
            unfavourable: failures - Z_90 * failures.sqrt() + LOWER_BOUND_CORRECTION,
            training_secs: stats.exposure_secs,
        })
    }

    /// Returns the rate that can justify a longer interval. That makes every failure lose more
    /// work, so all of them count.
    fn for_lengthening(stats: &FailureStats) -> Self {
        let random = stats.lifetimes.count().round();
        let failures =
            (random + stats.time_limit_losses.count() + stats.repeatable_failures).round();
        let upper_bound = failures + Z_90 * (failures + 1.0).sqrt() + UPPER_BOUND_CORRECTION;
        Self {
            observed: failures,
            assumed: if failures < MIN_FAILURES { upper_bound.ceil() } else { failures },
            unfavourable: upper_bound,
            training_secs: stats.exposure_secs,
        }
    }

    /// Returns the mean training time between failures.
    fn mtbf_secs(&self) -> f64 {
        self.training_secs / self.assumed
    }
}

pub fn change_interval(
    job: &Job,
    cadence: &CheckpointCadence,
    stats: &FailureStats,
) -> Option<Advice> {
    if stats.exposure_secs <= 0.0 {
        return None;
    }
    let best_steps = |rate: &FailureRate| best_interval_steps(cadence, rate.mtbf_secs());
    let is_shorter = |rate: &FailureRate| best_steps(rate) < cadence.interval_steps;
    let rate = FailureRate::for_shortening(stats)
        .filter(is_shorter)
        .or_else(|| Some(FailureRate::for_lengthening(stats)).filter(|rate| !is_shorter(rate)))?;
    let interval_steps = best_steps(&rate);
    let interval_secs = cadence.interval_secs * interval_steps / cadence.interval_steps;

    let unfavourable_mtbf_secs = rate.training_secs / rate.unfavourable;
    if waste(cadence, interval_secs, unfavourable_mtbf_secs)
        >= waste(cadence, cadence.interval_secs, unfavourable_mtbf_secs)
    {
        return None;
    }

    let times = job.times.0?;
    let expected_waste_secs = |interval_secs| {
        times[Category::Productive] * waste(cadence, interval_secs, rate.mtbf_secs())
    };
    // The saving includes neither what the job lost by bad luck, nor what it was lucky not to lose.
    let actual_waste_secs = times[Category::Checkpoint] + times[Category::LostWork];
    let waste_before = actual_waste_secs.min(expected_waste_secs(cadence.interval_secs));
    let waste_after = expected_waste_secs(interval_secs);
    let saved_secs = waste_before - waste_after;

    let is_numbered = job.current_step.is_some();
    let title = format!(
        "Checkpoint every {}, not every {}",
        describe_interval(is_numbered, interval_steps, interval_secs),
        describe_interval(is_numbered, cadence.interval_steps, cadence.interval_secs)
    );
    let arithmetic = format!(
        "{} Checkpoints and lost work then take {} instead of {}, which saves {}.",
        explain(cadence, &rate, job.interruption_count as f64 - rate.observed),
        format_duration(waste_after),
        format_duration(waste_before),
        format_duration(saved_secs),
    );
    Some(Advice {
        interval_seconds: Some(Seconds(interval_secs)),
        interval_steps: is_numbered.then_some(interval_steps as u64),
        ..new_advice(AdviceKind::CheckpointInterval, title, arithmetic, saved_secs)
    })
}

/// Returns the sentences that lead from the observations to the best interval. `uncounted` is the
/// number of the job's interruptions that are not part of `rate`.
fn explain(cadence: &CheckpointCadence, rate: &FailureRate, uncounted: f64) -> String {
    let cost = format_duration(cadence.blocking_secs);
    let mtbf = format_duration(rate.mtbf_secs());
    let mut text = format!("A checkpoint blocks training for {cost}");
    let failures = match rate.observed {
        0.0 => "no failure".to_owned(),
        1.0 => "1 failure".to_owned(),
        count => format!("{count} failures"),
    };
    text +=
        &format!(". The job had {failures} in {} of training", format_duration(rate.training_secs));
    if uncounted > 0.0 {
        text += &format!(" (not counting {uncounted} that did not look random)");
    }
    if rate.assumed > rate.observed {
        text += &format!("; to be safe, assume {}", rate.assumed);
    }

    let young_secs = (2.0 * cadence.blocking_secs * rate.training_secs / rate.assumed).sqrt();
    let daly_secs = daly_interval(cadence.blocking_secs, rate.mtbf_secs());
    text += &format!(
        ", or one every {mtbf}. The best interval is √(2 × {cost} × {mtbf}) = {} by Young's formula, \
         and {} by Daly's more exact one",
        format_duration(young_secs),
        format_duration(daly_secs),
    );
    if cadence.background_secs > daly_secs {
        text += &format!(
            ", but writing a checkpoint takes {}",
            format_duration(cadence.background_secs)
        );
    }
    text + "."
}

fn best_interval_steps(cadence: &CheckpointCadence, mtbf_secs: f64) -> f64 {
    let seconds = daly_interval(cadence.blocking_secs, mtbf_secs).max(cadence.background_secs);
    round_steps(seconds * cadence.interval_steps / cadence.interval_secs)
}

/// Rounds an interval to two significant digits, since the optimum is flat.
pub fn round_steps(steps: f64) -> f64 {
    let steps = steps.max(1.0);
    let unit = 10_f64.powf((steps.log10().floor() - 1.0).max(0.0));
    (steps / unit).round() * unit
}

/// Returns Daly's higher-order estimate of the best training time between two checkpoints.
fn daly_interval(blocking_secs: f64, mtbf_secs: f64) -> f64 {
    let ratio = blocking_secs / (2.0 * mtbf_secs);
    if ratio >= 1.0 {
        return mtbf_secs;
    }
    let young_secs = (2.0 * blocking_secs * mtbf_secs).sqrt();
    young_secs * (1.0 + ratio.sqrt() / 3.0 + ratio / 9.0) - blocking_secs
}

/// Returns the expected seconds of checkpoints and lost work for each productive second. An
/// interval is repeated until it passes without a failure, including its checkpoint and the
/// background write.
fn waste(cadence: &CheckpointCadence, interval_secs: f64, mtbf_secs: f64) -> f64 {
    let failures = ((interval_secs + cadence.blocking_secs) / mtbf_secs).exp_m1();
    mtbf_secs * failures * (cadence.background_secs / mtbf_secs).exp() / interval_secs - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_interval_wastes_clearly_less_than_dalys() {
        for (blocking_secs, mtbf_secs) in
            [(1.0, 86_400.0), (60.0, 7200.0), (300.0, 900.0), (900.0, 300.0)]
        {
            let cadence = CheckpointCadence { blocking_secs, ..CheckpointCadence::default() };
            let waste_at = |interval_secs: f64| waste(&cadence, interval_secs, mtbf_secs);
            let least = (1..20_000).map(f64::from).map(waste_at).fold(f64::MAX, f64::min);
            let dalys = waste_at(daly_interval(blocking_secs, mtbf_secs));
            assert!(dalys < 1.001 * least, "{blocking_secs}");
        }
    }
}

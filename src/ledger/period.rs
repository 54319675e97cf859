//! Narrows a job's figures to a period, for `--since` and `--until`.
//!
//! The whole job is accounted first, and its slices are then summed over the period. So work that a
//! later rollback discarded counts as lost in the period when it was done, and the figures of
//! adjoining periods add up.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Slice, SlicePrices};
use crate::model::snapshot::{
    AccountedJob, Amounts, Bill, CauseCount, Caveat, Confidence, CurrencyCost, Efficiency, Job,
    PerCategory, Period, Seconds, Slowdown, Times, Timestamp,
};
use crate::util::time::Time;

/// A smaller share of a slice inside a period is floating-point noise.
const MIN_OVERLAP_SHARE: f64 = 1e-9;

/// Returns the job with only the figures and events of `period`. Returns `None` if the job did not
/// run then, or if its log has no dates.
pub fn narrow_to_period(accounted: AccountedJob, period: &Range<Time>) -> Option<Job> {
    let AccountedJob { mut job, timeline, coarse_timeline, .. } = accounted;
    job.training_start_time?;
    let start = coarse_timeline.start;
    let slices =
        if job.times.0.is_some() { coarse_timeline.slices(&job, &timeline) } else { Vec::new() };
    let training_secs = job.training_time.map_or(0.0, |seconds| seconds.0);
    let end = slices.last().map_or(start + training_secs, |last| last.end);
    let life = SlicedLife { start, end, slices, prices: price_periods(&coarse_timeline, &job) };

    // An event at the job's very end, and a job of no length, still belong to some period.
    let event_times = || job.checkpoint_times().chain(job.interruption_times());
    let has_some_event = event_times().any(|at| period.contains(&at));
    let has_all_events = event_times().all(|at| period.contains(&at));
    let since = period.start.max(start);
    let until = period.end.min(end).max(since);
    if since == until && !has_some_event && !period.contains(&start) {
        return None;
    }

    let error_secs = life.error_bound(since..until);
    let covered = Period {
        since: Timestamp(since),
        until: Timestamp(until),
        error_bound: Seconds(error_secs),
    };
    let covers_whole_job = period.start <= start && period.end >= end && has_all_events;
    if !covers_whole_job {
        if error_secs > Confidence::MAX_MEASURED_ERROR * (until - since) && covered.is_approximate()
        {
            job.mark_estimate(Caveat::PeriodApproximate { error_secs });
        } else if covered.is_approximate() {
            job.caveats.push(Caveat::PeriodApproximate { error_secs });
        }
        narrow_events(&mut job, &life, period);
        narrow_times(&mut job, &life, since..until);
        narrow_costs(&mut job, &life, since..until);
        narrow_efficiency(&mut job.efficiency, period);
        job.caveats.retain(|caveat| *caveat != Caveat::DataWaitPartial);
    }
    job.period = Some(covered);
    Some(job)
}

fn narrow_events(job: &mut Job, life: &SlicedLife, period: &Range<Time>) {
    let unlisted_checkpoints =
        life.count_unlisted(job.checkpoint_count, job.checkpoint_times(), period, |slice| {
            slice.checkpoints
        });
    let unlisted_interruptions =
        life.count_unlisted(job.interruption_count, job.interruption_times(), period, |slice| {
            slice.interruptions
        });
    let has_all_unlisted =
        unlisted_interruptions + job.interruptions.len() == job.interruption_count;
    narrow_causes(job, period, has_all_unlisted);

    job.checkpoints.retain(|checkpoint| is_in(period, checkpoint.timestamp));
    job.restores.retain(|restore| is_in(period, restore.timestamp));
    job.interruptions.retain(|interruption| is_in(period, interruption.t_interrupt));
    job.checkpoint_count = job.checkpoints.len() + unlisted_checkpoints;
    job.interruption_count = job.interruptions.len() + unlisted_interruptions;
    let durations: Vec<f64> =
        job.checkpoints.iter().filter_map(|checkpoint| Some(checkpoint.save_duration?.0)).collect();
    job.avg_checkpoint_duration = (!durations.is_empty())
        .then(|| Seconds(durations.iter().sum::<f64>() / durations.len() as f64));

    if unlisted_checkpoints + unlisted_interruptions > 0 {
        let are_causes_known = has_all_unlisted || unlisted_interruptions == 0;
        job.caveats.push(Caveat::PeriodHasUnlistedEvents { are_causes_known });
    }
}

fn is_in(period: &Range<Time>, timestamp: Option<Timestamp>) -> bool {
    timestamp.is_some_and(|Timestamp(at)| period.contains(&at))
}

/// Interruptions that are no longer listed have no times. So a period gets their causes only if it
/// `has_all_unlisted` ones, and otherwise only the causes of the listed ones.
fn narrow_causes(job: &mut Job, period: &Range<Time>, has_all_unlisted: bool) {
    let mut counts = BTreeMap::new();
    if has_all_unlisted {
        counts.extend(
            job.causes.iter().map(|cause| ((cause.reason, cause.node.clone()), cause.count)),
        );
    }
    for interruption in &job.interruptions {
        let count: &mut u64 =
            counts.entry((interruption.reason, interruption.node.clone())).or_default();
        let is_in_period = is_in(period, interruption.t_interrupt);
        if has_all_unlisted && !is_in_period {
            *count = count.saturating_sub(1);
        } else if !has_all_unlisted && is_in_period {
            *count += 1;
        }
    }
    let remaining = counts.into_iter().filter(|(_, count)| *count > 0);
    job.causes =
        remaining.map(|((reason, node), count)| CauseCount { reason, node, count }).collect();
}

fn narrow_times(job: &mut Job, life: &SlicedLife, period: Range<Time>) {
    let wall_time = job.training_time.map(|_| period.end - period.start);
    let times = Times(job.times.0.map(|_| life.sum(period, |slice| slice.times)));
    job.set_times(times, job.is_only_starting());
    job.training_time = job.times.total().or(wall_time).map(Seconds);
}

/// Slices do not keep what their steps did, so only what has a time of its own is left, and the
/// GPUs' peak.
fn narrow_efficiency(efficiency: &mut Efficiency, period: &Range<Time>) {
    let Efficiency { peak_tflops_per_gpu, mut slowdowns, .. } = std::mem::take(efficiency);
    let is_inside = |slowdown: &Slowdown| {
        let start_and_duration = slowdown.start.zip(slowdown.duration);
        start_and_duration.is_some_and(|(Timestamp(start), Seconds(duration))| {
            start >= period.start && start + duration <= period.end
        })
    };
    slowdowns.retain(is_inside);
    *efficiency = Efficiency { peak_tflops_per_gpu, slowdowns, ..Efficiency::default() };
}

fn narrow_costs(job: &mut Job, life: &SlicedLife, period: Range<Time>) {
    // Slices do not keep energy, so a period's part of it is unknown.
    job.energy_joules = None;
    if job.gpu_seconds.is_none() {
        return;
    }
    let bill = narrow_bill(job, life, period.clone());
    let currency = job.currency.clone();
    job.set_gpu_time(Some(Amounts(life.sum(period, |slice| slice.gpu_times))));
    job.set_bill(&bill);
    // These costs name no currency of their own.
    if job.currency != currency {
        let interruptions = job.interruptions.iter_mut().chain(&mut job.pending_interruption);
        interruptions.for_each(|interruption| interruption.gpu_cost = None);
        job.advice.iter_mut().for_each(|advice| advice.saved_cost = None);
    }
}

/// Returns the period's part of the job's bill. A slice has the price of only its main GPU model.
/// So prices only decide the period's share of each of the job's totals, which are exact.
fn narrow_bill(job: &Job, life: &SlicedLife, period: Range<Time>) -> Bill {
    let (part, whole) = (life.bill(period.clone()), life.bill(f64::MIN..f64::MAX));
    let part_times = life.sum(period, |slice| slice.gpu_times);
    let whole_times = life.sum(f64::MIN..f64::MAX, |slice| slice.gpu_times);
    let share = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    // A total that no slice shows is spread like the job's GPU time.
    let of_gpu_time = share(part_times.total(), whole_times.total()).unwrap_or(0.0);
    let narrow = |total: CurrencyCost| {
        let [part, whole] =
            [&part, &whole].map(|bill| bill.cost_in(&total.currency).cloned().unwrap_or_default());
        let by_category = PerCategory::from_fn(|category| {
            let share = share(part.by_category[category], whole.by_category[category])
                .or(share(part_times[category], whole_times[category]));
            total.by_category[category] * share.unwrap_or(0.0)
        });
        let share = share(part.gpu_seconds, whole.gpu_seconds).unwrap_or(of_gpu_time);
        CurrencyCost { gpu_seconds: share * total.gpu_seconds, by_category, ..total }
    };
    let Bill { costs, unpriced_gpu_seconds } = job.bill();
    let unpriced_share =
        share(part.unpriced_gpu_seconds, whole.unpriced_gpu_seconds).unwrap_or(of_gpu_time);
    let mut bill = Bill {
        costs: costs.into_iter().map(narrow).filter(|cost| cost.gpu_seconds > 0.0).collect(),
        unpriced_gpu_seconds: unpriced_share * unpriced_gpu_seconds,
    };
    if job.gpu_costs.is_some() {
        bill.show_zero_in(job.currency.as_deref().unwrap_or_default());
    }
    bill
}

/// Returns the prices of the job's slices. An earlier version stored one set for its whole life.
fn price_periods(stored: &CoarseTimeline, job: &Job) -> Vec<SlicePrices> {
    if !stored.price_periods.is_empty() {
        return stored.price_periods.clone();
    }
    vec![SlicePrices {
        until: f64::MAX,
        currency: job.currency.clone().unwrap_or_default(),
        by_model: stored.prices.iter().map(|(model, price)| (*model, Some(*price))).collect(),
        of_latest_model: stored.prices.values().next().copied(),
    }]
}

/// A job's whole life. `slices` is empty if the job's times are unknown.
struct SlicedLife {
    start: Time,
    end: Time,
    slices: Vec<Slice>,
    prices: Vec<SlicePrices>,
}

impl SlicedLife {
    /// Returns each slice with the share of it that lies in a period.
    fn shares(&self, period: Range<Time>) -> impl Iterator<Item = (&Slice, f64)> {
        let starts = [self.start].into_iter().chain(self.slices.iter().map(|slice| slice.end));
        self.slices.iter().zip(starts).map(move |(slice, start)| {
            let overlap = slice.end.min(period.end) - start.max(period.start);
            (slice, if overlap > 0.0 { overlap / (slice.end - start) } else { 0.0 })
        })
    }

    /// Sums some amounts over a period, as if each slice had its amounts spread evenly.
    fn sum(&self, period: Range<Time>, amounts: impl Fn(&Slice) -> PerCategory) -> PerCategory {
        let mut sum = PerCategory::ZERO;
        for (slice, share) in self.shares(period).filter(|(_, share)| *share > 0.0) {
            sum += amounts(slice).map(|amount| share * amount);
        }
        sum
    }

    /// Prices the slices of a period.
    fn bill(&self, period: Range<Time>) -> Bill {
        let mut bill = Bill::default();
        let mut from = period.start;
        for prices in &self.prices {
            let until = prices.until.clamp(from, period.end);
            for (slice, share) in self.shares(from..until).filter(|(_, share)| *share > 0.0) {
                let spent = slice.gpu_times.map(|seconds| share * seconds);
                bill.charge(spent, prices.of(slice), &prices.currency);
            }
            from = until;
        }
        bill
    }

    /// Returns the most by which `sum` can be wrong about a category's seconds. Where the period
    /// ends inside a slice, all of a category's time may in truth lie on one side.
    fn error_bound(&self, period: Range<Time>) -> f64 {
        let worst_error = |(slice, share): (&Slice, f64)| {
            let length = slice.times.total();
            let errors = slice.times.values().map(|seconds| {
                let estimate = share * seconds;
                let least = (seconds - (1.0 - share) * length).max(0.0);
                let most = seconds.min(share * length);
                (estimate - least).max(most - estimate)
            });
            errors.fold(0.0, f64::max)
        };
        let partly_inside =
            self.shares(period).filter(|(_, share)| (MIN_OVERLAP_SHARE..1.0).contains(share));
        partly_inside.map(worst_error).sum()
    }

    /// Estimates how many events of one kind lie in a period and are too old to be listed. The job
    /// has had `total` of them, and `listed` has the times of the newest.
    fn count_unlisted(
        &self,
        total: usize,
        listed: impl Iterator<Item = Time> + Clone,
        period: &Range<Time>,
        count_in: fn(&Slice) -> f64,
    ) -> usize {
        let unlisted = total.saturating_sub(listed.clone().count());
        let first_listed_at = listed.fold(self.end, f64::min);
        // Rounding the running count, and not the period's, makes adjoining periods add up.
        let count_before = |at: Time| {
            if at >= first_listed_at {
                return unlisted;
            }
            let counts = self.shares(f64::MIN..at).map(|(slice, share)| share * count_in(slice));
            (counts.sum::<f64>().round() as usize).min(unlisted)
        };
        count_before(period.end).saturating_sub(count_before(period.start))
    }
}

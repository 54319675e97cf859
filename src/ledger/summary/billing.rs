//! Turns a job's GPU time into money, at the prices that were in force when the time was spent.
//!
//! The job's sums have its exact GPU time on each model, but not when it was spent. If the prices
//! changed during the job's life, its slices decide which share of that time each price gets.
//! Compaction keeps slices apart at a change of price, so the shares stay exact.

use std::borrow::Cow;
use std::ops::Range;

use super::{coarse_timeline, cost};
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::price_history::PriceHistory;
use crate::model::settings::Prices;
use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Slice, SlicePrices};
use crate::model::snapshot::{
    Bill, Category, Caveat, Interruption, Job, PerCategory, Seconds, Segment, rounded,
};
use crate::util::time::Time;

/// The prices that were in force during one job's life.
pub struct JobPrices {
    /// Oldest first, and never empty. Together the ranges cover all time.
    periods: Vec<(Range<Time>, Prices)>,
    /// Attempts from before the agent's time are assumed to have had the latest attempt's model.
    latest_model: String,
}

/// Some GPU time that an interruption wasted, spread evenly over a period.
struct Waste {
    period: Range<Time>,
    attempt: usize,
    gpu_seconds: f64,
}

impl JobPrices {
    /// `job` must already have its GPU figures.
    pub fn new(account: &Account<'_>, job: &Job) -> Self {
        let history = match &account.workload.price_history {
            Some(history) => Cow::Borrowed(&**history),
            None => Cow::Owned(PriceHistory::constant(account.workload.config.prices.clone())),
        };
        let starts = Vec::from_iter(history.during(account.start()..account.now));
        let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([f64::MAX]);
        let periods =
            starts.iter().zip(ends).map(|((start, prices), end)| (*start..end, (*prices).clone()));
        Self { periods: periods.collect(), latest_model: job.gpu_model.clone().unwrap_or_default() }
    }

    fn per_second(&self, prices: &Prices, model: &str) -> Option<f64> {
        prices.per_second(if model.is_empty() { &self.latest_model } else { model })
    }

    /// Returns the prices of the job's models in the form that its `CoarseTimeline` stores.
    pub fn for_slices(&self, sums: &Sums) -> Vec<SlicePrices> {
        let convert = |(period, prices): &(Range<Time>, Prices)| {
            let price = |model: &String| {
                (coarse_timeline::model_key(model), self.per_second(prices, model))
            };
            SlicePrices {
                until: period.end,
                currency: prices.currency.clone(),
                by_model: sums.gpu_times.keys().map(price).collect(),
                of_latest_model: self.per_second(prices, ""),
            }
        };
        self.periods.iter().map(convert).collect()
    }

    /// Sets the job's cost. Call this once the job and its `timeline` include the compacted history.
    pub fn add_cost(
        &self,
        job: &mut Job,
        account: &Account<'_>,
        sums: &Sums,
        life: &CoarseTimeline,
        timeline: &[Segment],
    ) {
        let Some((_, last_prices)) = self.periods.last() else { return };
        if job.gpu_seconds.is_none() {
            return;
        }
        let slices = if self.periods.len() > 1 { life.slices(job, timeline) } else { Vec::new() };
        let by_model = Vec::from_iter(cost::gpu_times_by_model(account, sums).into_iter().map(
            |(model, times)| (model, times, self.shares_of_periods(life.start, &slices, model)),
        ));
        let mut bill = Bill::default();
        for (index, (_, prices)) in self.periods.iter().enumerate() {
            for (model, times, shares) in &by_model {
                let spent = PerCategory::from_fn(|category| {
                    times[category].max(0.0) * shares[index][category]
                });
                bill.charge(spent, self.per_second(prices, model), &prices.currency);
            }
        }
        if self.per_second(last_prices, "").is_some() {
            bill.show_zero_in(&last_prices.currency);
        }
        job.set_bill(&bill);
        job.set_caveat(Caveat::NoMatchingPrice, bill.costs.is_empty() && !last_prices.is_empty());
    }

    /// Returns for each of `periods` its share of the job's GPU time on `model`, in each category.
    fn shares_of_periods(&self, start: Time, slices: &[Slice], model: &str) -> Vec<PerCategory> {
        let key = coarse_timeline::model_key(model);
        let mut on_model = vec![PerCategory::ZERO; self.periods.len()];
        let mut on_any_model = on_model.clone();
        let starts = [start].into_iter().chain(slices.iter().map(|slice| slice.end));
        for (slice, start) in slices.iter().zip(starts) {
            for (index, share) in self.split(start..slice.end) {
                let spent = slice.gpu_times.map(|seconds| share * seconds);
                on_any_model[index] += spent;
                if slice.model == key {
                    on_model[index] += spent;
                }
            }
        }
        let mut shares = vec![PerCategory::ZERO; self.periods.len()];
        for category in Category::ALL {
            let total =
                |spent: &[PerCategory]| spent.iter().map(|times| times[category]).sum::<f64>();
            // A slice names only its main model, so a model may have no slice of its own.
            let spent = if total(&on_model) > 0.0 { &on_model } else { &on_any_model };
            let whole = total(spent);
            for (index, share) in shares.iter_mut().enumerate() {
                let is_last = index + 1 == self.periods.len();
                share[category] =
                    if whole > 0.0 { spent[index][category] / whole } else { f64::from(is_last) };
            }
        }
        shares
    }

    /// Returns the index of each of `periods` that overlaps `span`, with its share of the span.
    fn split(&self, Range { start, end }: Range<Time>) -> impl Iterator<Item = (usize, f64)> {
        let first = self.periods.partition_point(|(period, _)| period.end <= start);
        let later = self.periods.iter().map(|(period, _)| period).enumerate().skip(first);
        later.take_while(move |(index, period)| *index == first || period.start < end).map(
            move |(index, period)| {
                let overlap = period.end.min(end) - period.start.max(start);
                (index, if end > start { overlap / (end - start) } else { 1.0 })
            },
        )
    }

    /// Sets the cost of each interruption whose time was all priced in the job's currency. The job
    /// must have its cost. Its first `compacted_count` interruptions were priced at the cut.
    pub fn add_interruption_costs(
        &self,
        job: &mut Job,
        account: &Account<'_>,
        compacted_count: usize,
    ) {
        let (compacted, recent) = job.interruptions.split_at_mut(compacted_count);
        if account.compacted.is_some_and(|at_cut| at_cut.job.currency != job.currency) {
            compacted.iter_mut().for_each(|interruption| interruption.gpu_cost = None);
        }
        let Some(currency) = &job.currency else { return };
        let earlier_attempts = account.compacted.map_or(0, |at_cut| at_cut.sums.attempts as usize);
        for interruption in recent {
            let wastes = wastes(account, interruption, interruption.attempt - earlier_attempts);
            let price = self.mean_price(&wastes, account, currency).zip(interruption.gpu_seconds);
            interruption.gpu_cost =
                price.map(|(price, gpu_seconds)| rounded(price * gpu_seconds.0));
        }
    }

    /// Returns the mean price of a wasted GPU-second, if all have one in `currency`.
    fn mean_price(&self, wastes: &[Waste], account: &Account<'_>, currency: &str) -> Option<f64> {
        let (mut cost, mut gpu_seconds) = (0.0, 0.0);
        for waste in wastes.iter().filter(|waste| waste.gpu_seconds > 0.0) {
            let count = account.gpu_counts.get(waste.attempt).and_then(Option::as_ref);
            for (index, share) in self.split(waste.period.clone()) {
                let prices = &self.periods[index].1;
                if prices.currency != currency {
                    return None;
                }
                let price = self.per_second(prices, count.map_or("", |count| &count.model))?;
                cost += share * waste.gpu_seconds * price;
            }
            gpu_seconds += waste.gpu_seconds;
        }
        Some(if gpu_seconds > 0.0 { cost / gpu_seconds } else { 0.0 })
    }
}

/// Returns when the GPU time of the interruption of attempt `index` was spent.
fn wastes(account: &Account<'_>, interruption: &Interruption, index: usize) -> Vec<Waste> {
    let gpus = |attempt: usize| {
        account.gpu_counts.get(attempt).and_then(Option::as_ref).map_or(0.0, |count| count.gpus)
    };
    let seconds = |seconds: Option<Seconds>| seconds.map_or(0.0, |seconds| seconds.0);
    let mut wastes = Vec::new();
    let interrupted = &account.attempts[index];
    let lost_work = interrupted.rollback.iter().flat_map(|rollback| &rollback.lost_by_attempt);
    for (&attempt, &lost_secs) in lost_work {
        let after = account.timeline.partition_point(|segment| segment.attempt <= attempt);
        let newest_first = account.timeline[..after].iter().rev();
        let lost = newest_first
            .take_while(|segment| segment.attempt == attempt)
            .filter(|segment| segment.category == Category::LostWork);
        let mut add = |end: Time, length: f64| {
            wastes.push(Waste {
                period: end - length..end,
                attempt,
                gpu_seconds: length * gpus(attempt),
            });
        };
        let mut remaining = lost_secs;
        for segment in lost {
            let length = segment.length().min(remaining);
            add(segment.end, length);
            remaining -= length;
        }
        // The rest is work from before the cut.
        if let Some(at_cut) = account.compacted {
            add(at_cut.cut, remaining);
        }
    }
    wastes.extend(interrupted.fatal_stall().map(|stall| Waste {
        period: stall.start..stall.end,
        attempt: index,
        gpu_seconds: cost::total_gpu_seconds(cost::charges(account, stall)),
    }));
    let died_at = interrupted.timeline.cursor;
    let scheduled_at = died_at + seconds(interruption.t_re);
    let resume_secs = seconds(interruption.t_rm);
    wastes.push(Waste {
        period: scheduled_at..scheduled_at + resume_secs,
        attempt: index + 1,
        gpu_seconds: resume_secs * gpus(index + 1),
    });
    let placed: f64 = wastes.iter().map(|waste| waste.gpu_seconds).sum();
    let in_wait = rounded(seconds(interruption.gpu_seconds) - placed);
    wastes.push(Waste { period: died_at..scheduled_at, attempt: index, gpu_seconds: in_wait });
    wastes
}

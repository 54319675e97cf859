//! A job's figures for a period. It starts from the whole job, so work that a later rollback threw
//! away is lost in the period that did it, and periods that adjoin add up.

use std::collections::BTreeMap;
use std::ops::Range;

use super::summary::runtime_goodput;
use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Slice};
use crate::model::snapshot::{
    AccountedJob, Amounts, Blame, Category, Caveat, Job, PerCategory, Period, Seconds, Times,
    Timestamp,
};
use crate::util::time::Time;

/// An error that is not worth a caveat, in seconds.
const NEGLIGIBLE: f64 = 0.5;

/// `None` if it did not run then, or has no dates.
pub fn within(accounted: AccountedJob, period: &Range<Time>) -> Option<Job> {
    let AccountedJob { mut job, timeline, coarse_timeline: course, .. } = accounted;
    job.training_start_time?;
    let slices = if job.times.0.is_some() { course.slices(&job, &timeline) } else { Vec::new() };
    let lasted = job.training_time.map_or(0.0, |time| time.0);
    let end = slices.last().map_or(course.start + lasted, |last| last.end);
    let (since, until) = (period.start.max(course.start), period.end.min(end));
    let is_within = |at: Option<Timestamp>| at.is_some_and(|at| period.contains(&at.0));
    let has_events =
        job.checkpoint_times().chain(job.interruption_times()).any(|at| period.contains(&at));
    if since >= until && !has_events && !period.contains(&course.start) {
        return None;
    }
    let (until, life) = (until.max(since), Life { course: &course, slices: &slices, end });
    let error = life.error(since..until);
    job.period = Some(Period {
        since: Timestamp(since),
        until: Timestamp(until),
        error_bound: Seconds(error),
    });
    let all_events =
        || job.checkpoint_times().chain(job.interruption_times()).all(|at| period.contains(&at));
    if period.start <= course.start && period.end >= end && all_events() {
        return Some(job);
    }

    let saves =
        life.unlisted(job.checkpoint_count, job.checkpoint_times(), period, |own| own.checkpoints);
    let deaths = life.unlisted(job.interruption_count, job.interruption_times(), period, |own| {
        own.interruptions
    });
    let has_all_unlisted = deaths + job.interruptions.len() == job.interruption_count;
    narrow_causes(&mut job, period, has_all_unlisted);
    job.checkpoints.retain(|each| is_within(each.timestamp));
    job.restores.retain(|each| is_within(each.timestamp));
    job.interruptions.retain(|each| is_within(each.t_interrupt));
    job.checkpoint_count = job.checkpoints.len() + saves;
    job.interruption_count = job.interruptions.len() + deaths;
    let costs: Vec<f64> =
        job.checkpoints.iter().filter_map(|own| Some(own.save_duration?.0)).collect();
    job.avg_checkpoint_duration =
        (!costs.is_empty()).then(|| Seconds(costs.iter().sum::<f64>() / costs.len() as f64));
    life.narrow_figures(&mut job, since..until);

    if error > NEGLIGIBLE {
        job.caveats.push(Caveat::PeriodApproximate { error_secs: error });
    }
    if saves + deaths > 0 {
        let are_causes_known = has_all_unlisted || deaths == 0;
        job.caveats.push(Caveat::PeriodHasUnlistedEvents { are_causes_known });
    }
    Some(job)
}

/// Those that are no longer listed have no times, so a period has all of their causes or none.
fn narrow_causes(job: &mut Job, period: &Range<Time>, has_all_unlisted: bool) {
    let whole = job.causes.iter().filter(|_| has_all_unlisted);
    let mut counts: BTreeMap<_, u64> =
        whole.map(|blame| ((blame.reason, blame.node.clone()), blame.count)).collect();
    for each in &job.interruptions {
        let count = counts.entry((each.reason, each.node.clone())).or_default();
        let is_within = each.t_interrupt.is_some_and(|at| period.contains(&at.0));
        *count = (*count + u64::from(is_within)).saturating_sub(has_all_unlisted.into());
    }
    let counted = counts.into_iter().filter(|(_, count)| *count > 0);
    job.causes = counted.map(|((reason, node), count)| Blame { reason, node, count }).collect();
}

struct Life<'a> {
    course: &'a CoarseTimeline,
    slices: &'a [Slice],
    end: Time,
}

impl Life<'_> {
    /// Each slice, with the share of it that lies in a period.
    fn shares(&self, period: Range<Time>) -> impl Iterator<Item = (&Slice, f64)> {
        let starts = [self.course.start].into_iter().chain(self.slices.iter().map(|own| own.end));
        self.slices.iter().zip(starts).map(move |(slice, start)| {
            let overlap = slice.end.min(period.end) - start.max(period.start);
            (slice, if overlap > 0.0 { overlap / (slice.end - start) } else { 0.0 })
        })
    }

    fn sum(&self, period: Range<Time>, amounts: impl Fn(&Slice) -> PerCategory) -> PerCategory {
        let inside = self.shares(period).filter(|(_, share)| *share > 0.0);
        inside.fold(PerCategory::ZERO, |sum, (slice, share)| {
            sum + amounts(slice).map(|amount| share * amount)
        })
    }

    /// The most by which a category can be wrong: a slice's part of it may lie all at one end.
    fn error(&self, period: Range<Time>) -> f64 {
        let cut_through = self.shares(period).filter(|(_, share)| (1e-9..1.0).contains(share));
        let worst = |(slice, share): (&Slice, f64)| {
            let length = slice.times.total();
            let errors = slice.times.map(|seconds| {
                let least = (seconds - (1.0 - share) * length).max(0.0);
                (share * seconds - least).max(seconds.min(share * length) - share * seconds)
            });
            errors.values().fold(0.0, f64::max)
        };
        cut_through.map(worst).sum()
    }

    /// How many of a job's events lie in a period and are not among the `listed`, which are the newest.
    fn unlisted(
        &self,
        all: usize,
        listed: impl Iterator<Item = Time> + Clone,
        period: &Range<Time>,
        count: fn(&Slice) -> f64,
    ) -> usize {
        let unlisted = all.saturating_sub(listed.clone().count());
        let last = listed.fold(self.end, f64::min);
        // Rounding the running count, and not the period's, lets periods add up.
        let before = |at: Time| {
            let shares = self.shares(f64::MIN..at).map(|(slice, share)| share * count(slice));
            if at >= last { unlisted } else { (shares.sum::<f64>().round() as usize).min(unlisted) }
        };
        before(period.end).saturating_sub(before(period.start))
    }

    fn narrow_figures(&self, job: &mut Job, period: Range<Time>) {
        let times = Times(job.times.0.map(|_| self.sum(period.clone(), |slice| slice.times)));
        let length = job.training_time.map(|_| period.end - period.start);
        (job.times, job.training_time) = (times, times.total().or(length).map(Seconds));
        (job.goodput, job.runtime_goodput) =
            (times.share(Category::Productive), runtime_goodput(&times));
        job.scheduling_goodput = times.share(Category::Reschedule).map(|share| 1.0 - share);
        // It is summed for as long as the same GPUs are held, so no part of it is known.
        job.energy_joules = None;

        let seconds = job.gpu_seconds.map(|_| self.sum(period.clone(), |slice| slice.gpu_times));
        let prices = &self.course.prices;
        let priced = |slice: &Slice| {
            let price = prices.get(&slice.model).or(prices.values().next()).unwrap_or(&1.0);
            slice.gpu_times.map(|seconds| seconds * price)
        };
        // A slice may have had several models, so its price gives only its share of the total.
        let money = job.gpu_costs.map(|total| {
            let (part, whole) = (self.sum(period, priced), self.sum(f64::MIN..f64::MAX, priced));
            PerCategory::from_fn(|at| {
                if whole[at] > 0.0 { total.0[at] * part[at] / whole[at] } else { 0.0 }
            })
        });
        job.set_spending(seconds.map(Amounts), money.map(Amounts));
    }
}

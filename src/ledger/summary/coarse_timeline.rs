//! A job's whole life in slices: exact since its base's cut, and coarse before it.

use super::cost;
use crate::ledger::timeline::account::Account;
use crate::ledger::totals::sums::Sums;
use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Rate, Slice};
use crate::model::snapshot::{Category, Job, PerCategory, Segment};
use crate::util::text::stable_hash;
use crate::util::time::{DAY, Time};

const PRODUCTIVE: Category = Category::Productive;
const LOST: Category = Category::LostWork;

fn key(model: &str) -> u32 {
    stable_hash(&[model.as_bytes()]) as u32
}

impl CoarseTimeline {
    pub fn of(account: &Account<'_>, sums: &Sums, job: &Job) -> Self {
        let price = |model: &String| {
            let named = job.gpu_model.as_ref().filter(|_| model.is_empty()).unwrap_or(model);
            Some((key(model), account.workload.setting.prices.per_second(named)?))
        };
        Self {
            start: account.past.map_or(account.chapters[0].start, |past| past.start),
            settled: account.past.map(|past| past.timeline.clone()).unwrap_or_default(),
            prices: sums.gpu_times.keys().filter_map(price).collect(),
            rates: if job.gpu_seconds.is_some() { rates(account) } else { Vec::new() },
        }
    }

    /// For a job that was stored without one. All that is known of it is its totals.
    pub fn evenly(job: &Job) -> Option<Self> {
        let start = job.training_start_time?.0;
        let whole = Slice { end: start + job.training_time?.0, ..Slice::default() };
        Some(Self { start, settled: vec![whole], ..Self::default() })
    }

    /// For a job that is over, in at most so many slices.
    pub fn of_finished(job: &Job, most: usize) -> Option<Self> {
        let course = job.course.as_deref().filter(|_| job.times.0.is_some())?;
        let settled = course.coarse(job, f64::MAX, most);
        Some(Self {
            start: course.start,
            settled,
            prices: course.prices.clone(),
            rates: Vec::new(),
        })
    }

    /// The job up to `cut`. Days stay apart for as long as there is room, so that a period of whole
    /// days stays exact, and newer history is kept finer than older.
    pub fn coarse(&self, job: &Job, cut: Time, most: usize) -> Vec<Slice> {
        let end = job.timeline.last().map_or(self.cut(), |last| last.end).min(cut);
        let midnights = (0..most).rev().map(|back| ((end / DAY).floor() - back as f64) * DAY);
        let edges: Vec<Time> = midnights.chain([end]).collect();
        // What is lost by merging the slice at an index with the next one.
        let harm = |kept: &[Slice], at: usize| {
            let (first, second) = (&kept[at], &kept[at + 1]);
            let start = at.checked_sub(1).map_or(self.start, |before| kept[before].end);
            let is_edge = first.end % DAY == 0.0 || first.is_of_other_gpus_than(second);
            f64::from(is_edge) + (second.end - start) / (end - start + DAY)
        };
        let (mut kept, mut harms): (Vec<Slice>, Vec<f64>) = Default::default();
        for slice in self.slices(job, &edges).into_iter().take_while(|slice| slice.end <= end) {
            kept.push(slice);
            harms.extend(kept.len().checked_sub(2).map(|at| harm(&kept, at)));
            if kept.len() > most {
                let least = harms.iter().copied().fold(f64::MAX, f64::min);
                let at = harms.iter().position(|harm| *harm == least).unwrap_or(0);
                let earlier = kept.remove(at);
                kept[at].absorb(&earlier);
                harms.remove(at);
                for neighbour in at.saturating_sub(1)..harms.len().min(at + 1) {
                    harms[neighbour] = harm(&kept, neighbour);
                }
            }
        }
        kept
    }

    pub fn cut(&self) -> Time {
        self.settled.last().map_or(self.start, |last| last.end)
    }

    /// They add up to the job's totals. Those since the cut also end at each of the sorted `edges`.
    pub fn slices(&self, job: &Job, edges: &[Time]) -> Vec<Slice> {
        let mut slices = self.settled.clone();
        // As the ledger has it, time of unknown size had the size of the latest attempt.
        for slice in slices.iter_mut().filter(|slice| slice.gpu_times == PerCategory::ZERO) {
            slice.gpu_times = slice.times.map(|seconds| seconds * job.gpus.unwrap_or(0.0));
            slice.gpu_times[Category::Reschedule] = 0.0;
        }
        job.timeline.iter().for_each(|part| self.add_part(&mut slices, part, edges));
        let recent = &mut slices[self.settled.len()..];
        let is_recent = |at: &Time| *at >= self.cut();
        let mut count = |at: Time, field: fn(&mut Slice) -> &mut f64| {
            let index = recent.partition_point(|slice| slice.end <= at);
            recent
                .iter_mut()
                .take(index + 1)
                .next_back()
                .into_iter()
                .for_each(|own| *field(own) += 1.0);
        };
        saved_at(job).filter(is_recent).for_each(|at| count(at, |own| &mut own.checkpoints));
        died_at(job).filter(is_recent).for_each(|at| count(at, |own| &mut own.interruptions));

        let times = job.times.0.unwrap_or_default();
        let standing: f64 = slices.iter().map(|slice| slice.times[PRODUCTIVE]).sum();
        roll_back(&mut slices[..self.settled.len()], standing - times[PRODUCTIVE]);
        for (at, total) in times.iter() {
            self.fit(&mut slices, total, |slice| &mut slice.times[at]);
        }
        for (at, total) in job.gpu_seconds.iter().flat_map(|all| all.0.iter()) {
            self.fit(&mut slices, total, |slice| &mut slice.gpu_times[at]);
        }
        self.fit(&mut slices, job.checkpoint_count as f64, |slice| &mut slice.checkpoints);
        self.fit(&mut slices, job.interruption_count as f64, |slice| &mut slice.interruptions);
        slices
    }

    fn add_part(&self, slices: &mut Vec<Slice>, part: &Segment, edges: &[Time]) {
        // To trimmed digests, the attempt that the cut goes through is the first.
        let is_resume = part.category == Category::Startup && part.attempt > 0;
        let category = if is_resume { Category::Resume } else { part.category };
        let mut from = slices.last().map_or(self.start, |last| last.end).max(part.start);
        while from < part.end {
            let rate = self.rates.get(self.rates.partition_point(|rate| rate.until <= from));
            let edge = edges.get(edges.partition_point(|edge| *edge <= from));
            let ends = rate.map(|rate| rate.until).into_iter().chain(edge.copied());
            let end = ends.filter(|end| *end > from).fold(part.end, f64::min);
            let Rate { gpus, model, .. } = rate.copied().unwrap_or_default();
            let done = (part.steps.1 - part.steps.0) * (end - part.start) / part.length();
            let mut slice = Slice { end, step: part.steps.0 + done, model, ..Slice::default() };
            (slice.times[category], slice.gpu_times[category]) = (end - from, gpus * (end - from));
            slices.push(slice);
            from = end;
        }
    }

    /// Makes a field add up to `total`. What the recent slices lack of it is the settled ones'.
    fn fit(&self, slices: &mut [Slice], total: f64, field: impl Fn(&mut Slice) -> &mut f64) {
        let sum = |slices: &mut [Slice]| slices.iter_mut().map(|slice| *field(slice)).sum::<f64>();
        let (settled, recent) = slices.split_at_mut(self.settled.len());
        let (old, new) = (sum(settled), sum(recent));
        if new > total {
            recent.iter_mut().for_each(|slice| *field(slice) *= total / new);
        }
        let (rest, mut from) = ((total - new).max(0.0), self.start);
        for slice in settled {
            let length = slice.end - std::mem::replace(&mut from, slice.end);
            let share =
                if old > 0.0 { *field(slice) / old } else { length / (self.cut() - self.start) };
            *field(slice) = if share.is_finite() { rest * share } else { rest };
        }
    }
}

/// Settled slices are as they were at the cut. Rollbacks since then have taken the newest `seconds`
/// of their work, or, below zero, a restore has brought them back.
fn roll_back(slices: &mut [Slice], seconds: f64) {
    // Less is what a cut does to the steps beside it.
    if seconds.abs() < 1.0 {
        return;
    }
    let (from, to) = if seconds > 0.0 { (PRODUCTIVE, LOST) } else { (LOST, PRODUCTIVE) };
    let mut to_go = seconds.abs();
    for slice in slices.iter_mut().rev().filter(|slice| slice.times[from] > 0.0) {
        let share = (to_go / slice.times[from]).clamp(0.0, 1.0);
        to_go -= slice.times[from];
        for amounts in [&mut slice.times, &mut slice.gpu_times] {
            let moved = share * amounts[from];
            (amounts[from], amounts[to]) = (amounts[from] - moved, amounts[to] + moved);
        }
    }
}

/// What the ledger charges, asked for each time in which that cannot change.
fn rates(account: &Account<'_>) -> Vec<Rate> {
    let held = account.workload.hardware.holdings.iter().flat_map(|own| [own.from, own.to]);
    let mut changes: Vec<Time> =
        held.chain(account.workload.schedule.sizes.iter().map(|(at, _)| *at)).collect();
    changes.sort_by(f64::total_cmp);
    let kind = |part: &Segment| (part.attempt, part.category == Category::Reschedule);
    let mut rates = Vec::new();
    for parts in account.timeline.chunk_by(|a, b| kind(a) == kind(b)) {
        let (mut start, last) = (parts[0].start, parts[parts.len() - 1].end);
        let later = &changes[changes.partition_point(|at| *at <= start)..];
        for end in later.iter().copied().take_while(|at| *at < last).chain([last]) {
            if end > start {
                let charges = cost::charges(account, &Segment { start, end, ..parts[0] });
                let most = charges.iter().max_by(|a, b| a.1.total_cmp(&b.1));
                let gpus = charges.iter().map(|own| own.1).sum::<f64>() / (end - start);
                rates.push(Rate { until: end, gpus, model: key(most.map_or("", |own| own.0)) });
                start = end;
            }
        }
    }
    rates
}

impl Slice {
    fn gpu_time(&self) -> f64 {
        self.gpu_times.total()
    }

    fn is_of_other_gpus_than(&self, other: &Self) -> bool {
        self.model != other.model && self.gpu_time() > 0.0 && other.gpu_time() > 0.0
    }

    fn absorb(&mut self, earlier: &Self) {
        if earlier.gpu_time() > self.gpu_time() {
            self.model = earlier.model;
        }
        self.times += earlier.times;
        self.gpu_times += earlier.gpu_times;
        self.checkpoints += earlier.checkpoints;
        self.interruptions += earlier.interruptions;
    }
}

pub fn saved_at(job: &Job) -> impl Iterator<Item = Time> + Clone {
    job.checkpoints.iter().filter_map(|each| Some(each.timestamp?.0))
}

pub fn died_at(job: &Job) -> impl Iterator<Item = Time> + Clone {
    job.interruptions.iter().filter_map(|each| Some(each.t_interrupt?.0))
}

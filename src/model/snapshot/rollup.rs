//! Several jobs as one, weighted by GPU time.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::category::Category;
use super::gpus::Amounts;
use super::job::{Job, Status};
use super::units::Seconds;

/// What jobs are grouped by.
#[derive(Clone, Debug, PartialEq)]
pub enum By {
    Namespace,
    Label(String),
}

impl By {
    fn key_of<'a>(&self, job: &'a Job) -> Option<&'a String> {
        match self {
            Self::Namespace => job.namespace.as_ref(),
            // Slurm has no labels, and its account is what a cluster bills by.
            Self::Label(key) => {
                job.labels.get(key).or(job.account.as_ref().filter(|_| key == "account"))
            }
        }
    }
}

impl FromStr for By {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(if text == "namespace" { Self::Namespace } else { Self::Label(text.to_owned()) })
    }
}

impl fmt::Display for By {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if let Self::Label(key) = self { key } else { "namespace" })
    }
}

impl Serialize for By {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, Serialize)]
pub struct Rollup {
    pub by: By,
    /// The most GPU time first.
    pub groups: Vec<Group>,
    pub total: Group,
    pub caveats: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// `None` for the jobs that have none, and for the total.
    pub key: Option<String>,
    pub job_count: usize,
    /// While this is not 0, all figures of the group are incomplete.
    pub catching_up_job_count: usize,
    pub interruption_count: usize,
    pub checkpoint_count: usize,

    /// These are of the jobs whose GPU time is known.
    pub sized_job_count: usize,
    pub goodput: Option<f64>,
    pub runtime_goodput: Option<f64>,
    pub scheduling_goodput: Option<f64>,
    /// The productive share of the GPU time, of which a wait without GPUs is no part.
    pub gpu_goodput: Option<f64>,
    pub gpu_seconds: Option<Amounts>,
    pub gpu_hours: Option<f64>,
    pub lost_gpu_hours: Option<f64>,
    /// Unknown unless each of them has a price, all in one currency.
    pub gpu_costs: Option<Amounts>,
    pub gpu_cost: Option<f64>,
    pub lost_gpu_cost: Option<f64>,
    pub currency: Option<String>,

    /// Jobs whose size is unknown can be weighted only by their own time, so they are kept apart.
    pub unsized_job_count: usize,
    pub unsized_time: Option<Seconds>,
    pub unsized_goodput: Option<f64>,
}

impl Rollup {
    pub fn of(jobs: &[Job], by: By) -> Self {
        let mut by_key: BTreeMap<Option<&String>, Vec<&Job>> = BTreeMap::new();
        jobs.iter().for_each(|job| by_key.entry(by.key_of(job)).or_default().push(job));
        let mut groups: Vec<Group> =
            by_key.into_iter().map(|(key, jobs)| Group::of(key.cloned(), &jobs)).collect();
        let hours = |group: &Group| group.gpu_hours.unwrap_or(-1.0);
        groups.sort_by(|a, b| hours(b).total_cmp(&hours(a)));
        let total = Group::of(None, &jobs.iter().collect::<Vec<_>>());
        Self { caveats: caveats(jobs, &by, &total), by, groups, total }
    }
}

impl Group {
    fn of(key: Option<String>, jobs: &[&Job]) -> Self {
        let timed = jobs.iter().copied().filter(|job| job.times.0.is_some());
        let (sized, others): (Vec<&Job>, Vec<&Job>) =
            timed.partition(|job| job.gpu_seconds.is_some());
        let by_gpu_time = |ratio: fn(&Job) -> Option<f64>| {
            mean(sized.iter().filter_map(|job| Some((ratio(job)?, job.gpu_seconds?.total()))))
        };
        let sum = |part: fn(&Job) -> Option<Amounts>| {
            let add = |a: Amounts, b: Amounts| Amounts(a.0 + b.0);
            sized.iter().map(|job| part(job)).reduce(|a, b| Some(add(a?, b?))).flatten()
        };
        let currency = sized.first().and_then(|job| job.currency.clone());
        let seconds = sum(|job| job.gpu_seconds);
        let money =
            sum(|job| job.gpu_costs).filter(|_| sized.iter().all(|job| job.currency == currency));
        let rounded = |amount: f64| Seconds(amount).rounded();
        let times = || others.iter().filter_map(|job| job.times.total());
        Self {
            key,
            job_count: jobs.len(),
            catching_up_job_count: jobs.iter().filter(|job| job.catching_up).count(),
            interruption_count: jobs.iter().map(|job| job.interruption_count).sum(),
            checkpoint_count: jobs.iter().map(|job| job.checkpoint_count).sum(),
            sized_job_count: sized.len(),
            goodput: by_gpu_time(|job| job.goodput),
            runtime_goodput: by_gpu_time(|job| job.runtime_goodput),
            scheduling_goodput: by_gpu_time(|job| job.scheduling_goodput),
            gpu_goodput: (seconds.filter(|all| all.total() > 0.0))
                .map(|all| all.0[Category::Productive] / all.total()),
            gpu_seconds: seconds,
            gpu_hours: seconds.map(|all| rounded(all.total() / 3600.0)),
            lost_gpu_hours: seconds.map(|all| rounded(all.lost() / 3600.0)),
            gpu_costs: money,
            gpu_cost: money.map(|all| rounded(all.total())),
            lost_gpu_cost: money.map(|all| rounded(all.lost())),
            currency: currency.filter(|_| money.is_some()),
            unsized_job_count: others.len(),
            unsized_time: times().reduce(|a, b| a + b).map(Seconds),
            unsized_goodput: mean(
                others.iter().filter_map(|job| job.goodput.zip(job.times.total())),
            ),
        }
    }
}

fn mean(weighted: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (sum, weights) = weighted.fold((0.0, 0.0), |(sum, weights), (value, weight)| {
        (sum + value * weight, weights + weight)
    });
    (weights > 0.0).then(|| sum / weights)
}

fn caveats(jobs: &[Job], by: &By, total: &Group) -> Vec<String> {
    let count = |is: fn(&Job) -> bool| jobs.iter().filter(|job| is(job)).count();
    let is_partly_priced = total.gpu_cost.is_none() && count(|job| job.gpu_cost.is_some()) > 0;
    let counted = [
        (
            total.catching_up_job_count,
            "the agent is still catching up with the logs, so the totals may be far too low.",
        ),
        (
            total.unsized_job_count,
            "the number of GPUs is unknown. Such jobs are in no figure of GPU time or cost, and \
             their goodput is given apart, weighted by their own time.",
        ),
        (
            count(|job| job.times.0.is_none() && job.status != Status::Queued && !job.catching_up),
            "the log does not show where the time went. Such jobs are only counted.",
        ),
        (
            count(|job| job.gpu_seconds.is_some() && job.gpu_cost.is_none())
                * usize::from(is_partly_priced),
            "no price is known. A group with such a job has no cost.",
        ),
        (
            count(|job| job.period.as_ref().is_some_and(|period| period.error_bound.0 > 0.5)),
            "the period begins or ends in old history, so the figures are close and not exact.",
        ),
    ];
    let told = counted.into_iter().filter(|(count, _)| *count > 0);
    let mut caveats: Vec<String> =
        told.map(|(count, what)| format!("For {count} of {} jobs, {what}", jobs.len())).collect();
    let currencies: BTreeSet<_> = jobs.iter().filter_map(|job| job.currency.as_ref()).collect();
    if currencies.len() > 1 {
        caveats.push("Costs in different currencies are not added up.".to_owned());
    }
    if matches!(by, By::Label(_))
        && !jobs.is_empty()
        && jobs.iter().all(|job| by.key_of(job).is_none())
    {
        let labels: BTreeSet<&str> =
            jobs.iter().flat_map(|job| job.labels.keys()).map(String::as_str).collect();
        let choices: Vec<&str> = ["namespace"].into_iter().chain(labels).take(12).collect();
        caveats.push(format!("No job has the label `{by}`. Try: {}.", choices.join(", ")));
    }
    caveats
}

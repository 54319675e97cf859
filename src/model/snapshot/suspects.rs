//! Nodes that turn up in failures more often than chance explains, in one job or across many.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::events::{Blame, Interruption};
use super::job::Job;
use super::units::{Seconds, Timestamp};
use crate::model::event::Reason;

/// How likely it may be that some node of a sound cluster looks this bad.
const BY_CHANCE: f64 = 0.1;
/// Logs name only some of the nodes, so there are taken to be at least this many others.
const MIN_OTHERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SuspectNode {
    pub node: String,
    pub failures: u64,
    /// Of the same kinds, on all other nodes together.
    pub failures_elsewhere: u64,
    pub reasons: BTreeMap<Reason, u64>,
    /// The ids of the jobs that it interrupted.
    pub jobs: Vec<String>,
    pub last_failure: Option<Timestamp>,
    /// What those interruptions cost.
    pub lost_seconds: Option<Seconds>,
    pub lost_gpu_hours: Option<f64>,
    /// Whether some job's part of those two is unknown, and left out.
    pub is_partial: bool,
}

/// A job that runs out of memory, or raises an exception, would do so on any node.
fn is_a_nodes_fault(reason: Reason) -> bool {
    matches!(reason, Reason::Hardware | Reason::Network | Reason::Hang)
}

/// The worst first.
pub fn suspect_nodes(jobs: &[Job]) -> Vec<SuspectNode> {
    let mut blamed: BTreeMap<&String, SuspectNode> = BTreeMap::new();
    for job in jobs {
        let mut by_blame: BTreeMap<_, Vec<&Interruption>> = BTreeMap::new();
        for each in &job.interruptions {
            by_blame.entry((each.reason, each.node.as_ref())).or_default().push(each);
        }
        for blame in job.causes.iter().filter(|blame| is_a_nodes_fault(blame.reason)) {
            if let Some(node) = &blame.node {
                let listed = by_blame.remove(&(blame.reason, Some(node))).unwrap_or_default();
                blamed.entry(node).or_default().add(job, node, blame, listed);
            }
        }
    }
    if blamed.values().all(|own| own.failures < 2) {
        return Vec::new();
    }
    let all: u64 = blamed.values().map(|own| own.failures).sum();
    let known = jobs.iter().flat_map(|job| &job.nodes).chain(blamed.keys().copied());
    let others = (known.collect::<BTreeSet<_>>().len() - 1).max(MIN_OTHERS) as f64;
    let mut suspects: Vec<SuspectNode> = blamed
        .into_values()
        .map(|own| SuspectNode { failures_elsewhere: all - own.failures, ..own })
        .filter(|own| {
            let chance = at_least(own.failures, own.failures_elsewhere as f64 / others);
            own.failures >= 2 && (others + 1.0) * chance <= BY_CHANCE
        })
        .collect();
    let rank = |own: &SuspectNode| (own.lost_gpu_hours.unwrap_or(0.0), own.failures);
    suspects.sort_by(|a, b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.cmp(&rank(a).1)));
    suspects
}

impl SuspectNode {
    /// `listed` are those of the job's interruptions that the blame is for.
    fn add(&mut self, job: &Job, node: &String, blame: &Blame, listed: Vec<&Interruption>) {
        let (reason, count) = (blame.reason, blame.count);
        self.node.clone_from(node);
        self.failures += count;
        *self.reasons.entry(reason).or_default() += count;
        if self.jobs.last() != Some(&job.id) {
            self.jobs.push(job.id.clone());
        }
        let times = listed.iter().filter_map(|each| each.t_interrupt).chain(self.last_failure);
        self.last_failure = times.max_by(|a, b| a.0.total_cmp(&b.0));

        // Those that are no longer listed are taken to have cost what the listed ones did.
        let sample = if listed.is_empty() { job.interruptions.iter().collect() } else { listed };
        let total = |part: fn(&Interruption) -> Option<Seconds>| {
            let sum: Option<f64> = sample.iter().map(|each| Some(part(each)?.0)).sum();
            sum.filter(|_| !sample.is_empty()).map(|sum| sum * count as f64 / sample.len() as f64)
        };
        let (seconds, gpu_seconds) = (total(|each| each.cost), total(|each| each.gpu_seconds));
        self.is_partial |= seconds.is_none() || gpu_seconds.is_none();
        if let Some(seconds) = seconds {
            self.lost_seconds = Some(Seconds(self.lost_seconds.map_or(0.0, |sum| sum.0) + seconds));
        }
        if let Some(seconds) = gpu_seconds {
            let hours = self.lost_gpu_hours.unwrap_or(0.0) + seconds / 3600.0;
            self.lost_gpu_hours = Some(Seconds(hours).rounded());
        }
    }
}

/// The chance of `count` or more random events where `mean` are expected.
fn at_least(count: u64, mean: f64) -> f64 {
    if count as f64 <= mean {
        return 1.0;
    }
    // In logarithms, since the first term may be too small for a float.
    let mut term = -mean;
    let mut fewer = 0.0;
    for next in 1..=count.min(100_000) {
        fewer += term.exp();
        term += (mean / next as f64).ln();
    }
    1.0 - fewer
}

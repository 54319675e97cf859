//! Finds the nodes that cause failures more often than chance explains, in one job or across many.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::events::{CauseCount, Interruption};
use super::job::Job;
use super::units::{Seconds, Timestamp, rounded};
use crate::model::event::Reason;

/// The accepted probability that some node of a healthy cluster looks as bad as a suspect. A lower
/// value would accuse fewer healthy nodes, and need more failures to find a bad one.
const MAX_FALSE_ALARM_PROBABILITY: f64 = 0.1;
/// One failure is no pattern, however healthy the other nodes are.
const MIN_FAILURES: u64 = 2;
/// Logs name only some of a cluster's nodes, so at least this many others are assumed to exist.
const MIN_OTHER_NODES: usize = 8;
/// Bounds the work for one node, since a count may come from another agent and be of any size.
const MAX_POISSON_TERMS: u64 = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SuspectNode {
    pub node: String,
    pub failures: u64,
    /// The failures of the same kinds on all other nodes together.
    pub failures_elsewhere: u64,
    pub reasons: BTreeMap<Reason, u64>,
    /// The ids of the jobs that the node interrupted.
    pub jobs: Vec<String>,
    pub last_failure: Option<Timestamp>,
    /// What the node's failures cost those jobs.
    pub lost_seconds: Option<Seconds>,
    pub lost_gpu_hours: Option<f64>,
    /// Some job's share of `lost_seconds` or `lost_gpu_hours` is unknown, and is left out.
    pub is_partial: bool,
}

/// A job that runs out of memory, or raises an exception, would do so on any node.
fn can_be_caused_by_node(reason: Reason) -> bool {
    matches!(reason, Reason::Hardware | Reason::Network | Reason::Hang)
}

/// Returns the suspect nodes, with the costliest first.
pub fn suspect_nodes(jobs: &[Job]) -> Vec<SuspectNode> {
    let blamed = failures_by_node(jobs);
    if blamed.values().all(|node| node.failures < MIN_FAILURES) {
        return Vec::new();
    }
    let all_failures: u64 = blamed.values().map(|node| node.failures).sum();
    let known_nodes: BTreeSet<&String> =
        jobs.iter().flat_map(|job| &job.nodes).chain(blamed.keys().copied()).collect();
    let other_nodes = (known_nodes.len() - 1).max(MIN_OTHER_NODES) as f64;

    let mut suspects: Vec<SuspectNode> = blamed
        .into_values()
        .map(|node| SuspectNode { failures_elsewhere: all_failures - node.failures, ..node })
        .filter(|node| {
            let expected = node.failures_elsewhere as f64 / other_nodes;
            // Any of the nodes could have been the unlucky one.
            let probability = (other_nodes + 1.0) * poisson_at_least(node.failures, expected);
            node.failures >= MIN_FAILURES && probability <= MAX_FALSE_ALARM_PROBABILITY
        })
        .collect();
    let gpu_hours = |node: &SuspectNode| node.lost_gpu_hours.unwrap_or(0.0);
    suspects
        .sort_by(|a, b| gpu_hours(b).total_cmp(&gpu_hours(a)).then(b.failures.cmp(&a.failures)));
    suspects
}

fn failures_by_node(jobs: &[Job]) -> BTreeMap<&String, SuspectNode> {
    let mut blamed: BTreeMap<&String, SuspectNode> = BTreeMap::new();
    for job in jobs {
        let mut by_cause: BTreeMap<_, Vec<&Interruption>> = BTreeMap::new();
        for interruption in &job.interruptions {
            let cause = (interruption.reason, interruption.node.as_ref());
            by_cause.entry(cause).or_default().push(interruption);
        }
        for cause in job.causes.iter().filter(|cause| can_be_caused_by_node(cause.reason)) {
            if let Some(node) = &cause.node {
                let listed = by_cause.remove(&(cause.reason, Some(node))).unwrap_or_default();
                blamed.entry(node).or_default().add(job, node, cause, listed);
            }
        }
    }
    blamed
}

impl SuspectNode {
    /// Adds a job's failures with one cause. `listed` has those that the job still lists.
    fn add(&mut self, job: &Job, node: &String, cause: &CauseCount, listed: Vec<&Interruption>) {
        self.node.clone_from(node);
        self.failures += cause.count;
        *self.reasons.entry(cause.reason).or_default() += cause.count;
        if self.jobs.last() != Some(&job.id) {
            self.jobs.push(job.id.clone());
        }
        let times = listed.iter().filter_map(|interruption| interruption.t_interrupt);
        self.last_failure = times.chain(self.last_failure).max_by(|a, b| a.0.total_cmp(&b.0));

        // A failure that is no longer listed is assumed to have cost as much as the listed ones.
        let sample = if listed.is_empty() { job.interruptions.iter().collect() } else { listed };
        let estimate = |cost: fn(&Interruption) -> Option<Seconds>| {
            let costs = sample.iter().map(|interruption| Some(cost(interruption)?.0));
            let sum = costs.sum::<Option<f64>>()?;
            (!sample.is_empty()).then(|| sum * cause.count as f64 / sample.len() as f64)
        };
        let seconds = estimate(|interruption| interruption.cost);
        let gpu_seconds = estimate(|interruption| interruption.gpu_seconds);
        self.is_partial |= seconds.is_none() || gpu_seconds.is_none();
        if let Some(seconds) = seconds {
            self.lost_seconds = Some(Seconds(self.lost_seconds.map_or(0.0, |sum| sum.0) + seconds));
        }
        if let Some(gpu_seconds) = gpu_seconds {
            let hours = self.lost_gpu_hours.unwrap_or(0.0) + gpu_seconds / 3600.0;
            self.lost_gpu_hours = Some(rounded(hours));
        }
    }
}

/// Returns the probability of `count` or more random events, where `mean` are expected.
fn poisson_at_least(count: u64, mean: f64) -> f64 {
    if count as f64 <= mean {
        return 1.0;
    }
    // The terms are kept as logarithms, since the first may be too small for a float.
    let mut log_term = -mean;
    let mut probability_of_fewer = 0.0;
    for next in 1..=count.min(MAX_POISSON_TERMS) {
        probability_of_fewer += log_term.exp();
        log_term += (mean / next as f64).ln();
    }
    1.0 - probability_of_fewer
}

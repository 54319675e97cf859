//! Detects new events in this node's logs, and chooses how long to wait before syncing them.

use std::collections::{BTreeMap, BTreeSet};

use crate::platform::exchange::{EventTopic, SharedJob, SharedSource};
use crate::util::time::Time;

/// The longest random wait that lets another node publish an event first.
const MAX_SUPPRESSION_SECS: f64 = 2.0;
/// How strongly that wait is skewed towards its maximum. The chance of not waiting is e^-8, or
/// about one in 3,000.
const SUPPRESSION_SKEW: f64 = 8.0;
/// The rate to which a large job's syncs are spread out after an event that all its nodes log.
const SYNCS_PER_SEC: f64 = 50.0;
/// Assumed when only a job's GPU count is known.
const GPUS_PER_NODE: u32 = 8;
/// Caps the estimate of a job's size, and so the waits, if a replica's name ends in a large number.
const MAX_ESTIMATED_NODES: f64 = 20_000.0;

/// The time of the latest event of each topic, by source id, as of the last `update`.
#[derive(Default)]
pub struct ChangeDetector(BTreeMap<(String, EventTopic), Time>);

impl ChangeDetector {
    /// Returns the topics that have a new event since the last call. `last_fault` is the time of
    /// this node's latest GPU fault.
    pub fn update(
        &mut self,
        sources: &[SharedSource],
        last_fault: Option<Time>,
    ) -> BTreeSet<EventTopic> {
        let mut current =
            BTreeMap::from_iter(last_fault.map(|at| ((String::new(), EventTopic::Cause), at)));
        for SharedSource { origin, digest, .. } in sources {
            // The constant times make a topic count once: when the source appears, logs its first
            // step, or exits cleanly.
            let mut latest = BTreeMap::from([(EventTopic::Start, 0.0)]);
            latest.extend(
                digest.events.iter().map(|event| (EventTopic::from_event(event), event.at)),
            );
            latest.extend(digest.last_step_line_at().map(|_| (EventTopic::Steps, 0.0)));
            latest.extend(digest.exited_cleanly.then_some((EventTopic::Echo, f64::MAX)));
            current.extend(latest.into_iter().map(|(topic, at)| ((origin.id.clone(), topic), at)));
        }
        let new =
            current.iter().filter(|(key, at)| self.0.get(*key) != Some(at)).map(|(key, _)| key.1);
        let new = new.collect();
        self.0 = current;
        new
    }
}

/// Estimates how many nodes the job has, from the scheduler's list, the highest replica index and
/// the GPU count. The job may have more.
pub fn estimate_node_count(local: &[SharedSource], shared: &SharedJob) -> f64 {
    let implied_nodes = |source: &SharedSource| {
        let index =
            source.origin.replica.as_ref().and_then(|name| name.rsplit('-').next()?.parse().ok());
        let nodes_for_gpus = source.digest.gpu_counts.last().map(|(_, gpus)| gpus / GPUS_PER_NODE);
        index.max(nodes_for_gpus).unwrap_or(0_u32)
    };
    let from_sources =
        local.iter().chain(shared.sources.values()).map(implied_nodes).max().unwrap_or(0);
    (shared.leader_state.scheduler_state.nodes.len() as f64)
        .max(from_sources.into())
        .min(MAX_ESTIMATED_NODES)
}

/// Returns the seconds to wait before a sync, on a node that has had nothing to add so far. Starts
/// and secondary failures are spread out four times as much as other topics.
pub fn sync_delay(topic: EventTopic, node_count: f64, rng: &mut fastrand::Rng) -> f64 {
    let spread = if matches!(topic, EventTopic::Start | EventTopic::Echo) { 4.0 } else { 1.0 };
    suppression_delay(rng) + rng.f64() * spread * node_count / SYNCS_PER_SEC
}

/// Returns a random wait in seconds, exponentially skewed towards `MAX_SUPPRESSION_SECS`.
///
/// When many nodes see one event, a few sync early. Nearly all the others sync at the end, and find
/// the event published. This works without knowing the number of nodes.
pub fn suppression_delay(rng: &mut fastrand::Rng) -> f64 {
    MAX_SUPPRESSION_SECS * (1.0 + rng.f64().ln() / SUPPRESSION_SKEW).max(0.0)
}

/// Whether every digit in the replica's name is 0. Rank 0 logs lines that no other rank does, so it
/// need not wait for another node.
pub fn is_first_rank(source: &SharedSource) -> bool {
    let digits =
        || source.origin.replica.iter().flat_map(|name| name.chars()).filter(char::is_ascii_digit);
    digits().next().is_some() && digits().all(|digit| digit == '0')
}

//! Finds the node on which a global rank ran, where an attempt's logs show it.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use crate::ledger::Source;
use crate::ledger::normalize::lookup::TIE_BREAK_SECS;
use crate::model::digest::{Host, RankSet, Waits};

pub struct RankNodes<'a> {
    /// A rank in two entries with different nodes has no known node.
    placed: Vec<(&'a String, RankSet)>,
}

impl<'a> RankNodes<'a> {
    pub fn new(attempt: &Attempt<'a>) -> Self {
        let hosts_of = |source: &'a Source| {
            // Compaction keeps the hosts of an attempt whose beginning it has dropped.
            let first_line = source.digest.span.map_or(f64::MIN, |(first, _)| first);
            let is_cut = source.digest.original_start.is_some() && attempt.start <= first_line;
            let from = if is_cut { f64::MIN } else { attempt.start - TIE_BREAK_SECS };
            let period = from..=attempt.end + TIE_BREAK_SECS;
            source.digest.ranks.hosts.iter().filter(move |host| period.contains(&host.at))
        };
        let sources = || attempt.sources.iter().map(|events| events.source);
        let largest_group = sources().flat_map(hosts_of).filter_map(|host| host.group_size).max();
        let world_size = largest_group.max(attempt.logged_world_size());
        let has_global_ranks =
            |host: &&Host| host.group_size.is_none() || host.group_size == world_size;

        let mut placed = Vec::new();
        let mut in_pods = Vec::new();
        for source in sources() {
            let hosts = Vec::from_iter(hosts_of(source).filter(has_global_ranks));
            let names = BTreeSet::from_iter(hosts.iter().map(|host| &host.name));
            // A pod's host name is the pod's own, so the agent's name for its node is better.
            match pod_node(source).filter(|_| names.len() <= 1) {
                Some(node) => {
                    placed.extend(hosts.iter().map(|host| (node, host.ranks.clone())));
                    in_pods
                        .extend(printed_ranks(attempt, source).map(|ranks| (source, node, ranks)));
                }
                None => placed.extend(hosts.iter().map(|host| (&host.name, host.ranks.clone()))),
            }
        }
        // One pod's log may be a launcher's, which shows the lines of ranks on all nodes.
        let has_several_pods = in_pods.len() > 1;
        for (source, node, (first, last)) in in_pods {
            let gpus = source.origin.pod.as_ref().map(|pod| pod.gpus);
            if gpus.map_or(has_several_pods, |gpus| last - first < gpus) {
                placed.push((node, (first..=last).collect()));
            }
        }
        Self { placed }
    }

    pub fn node_of(&self, rank: u32) -> Option<&'a String> {
        let mut holding = self.placed.iter().filter(|(_, ranks)| ranks.contains(rank));
        let (node, _) = holding.next()?;
        holding.all(|(other, _)| other == node).then_some(*node)
    }
}

/// Returns the node of the pod whose own output the source is, unless that pod has no GPUs. The node
/// of any other source only says which agent read it.
fn pod_node(source: &Source) -> Option<&String> {
    let origin = &source.origin;
    let may_train = origin.pod.as_ref().is_none_or(|pod| pod.gpus > 0);
    origin.node.as_ref().filter(|_| origin.kind().is_container_output() && may_train)
}

/// Returns the lowest and the highest rank that printed a line about a time-out in the source.
fn printed_ranks(attempt: &Attempt<'_>, source: &Source) -> Option<(u32, u32)> {
    let events = &source.digest.events;
    let later = &events[events.partition_point(|event| event.at < attempt.start)..];
    let mut waits = Waits::default();
    for event in later.iter().take_while(|event| event.at <= attempt.end) {
        event.failure().iter().flat_map(|line| &line.waits).for_each(|more| waits.add_all(more));
    }
    let ranks = waits.heard_from();
    ranks.iter().next().zip(ranks.iter().next_back())
}

//! What the ranks of one source said when a collective timed out.
//!
//! Hundreds of ranks print the same time-out, and the reader merges those lines into one failure.
//! `Waits` keeps the little in which they differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::RankSet;

/// The most different collectives or counters that are kept. Ranks that hang stop within a few
/// collectives of each other.
const MAX_POSITIONS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    /// The global ranks that said that they were waiting.
    pub waiters: RankSet,
    /// The highest waiter whose rank within its group is its global rank. A group numbers its
    /// members in rising order, so all lower ranks are members too.
    pub highest_member: Option<u32>,
    /// Some waiter's rank within its group is not known to be its global rank.
    pub has_other_numbering: bool,
    /// Some waiter's operation may involve only two ranks, and is numbered apart from collectives.
    pub has_point_to_point: bool,
    /// The number of each collective that timed out, with a hash of the name of its operation.
    pub operations: BTreeSet<(u64, u32)>,
    /// The lowest number of a collective that timed out in the group of all ranks.
    pub world_collective: Option<u64>,
    /// The global ranks, by the number of the last collective that they joined in that group.
    pub joined: BTreeMap<u64, RankSet>,
    /// The ranks that the framework itself found missing, numbered within their group.
    pub reported_missing: RankSet,
    /// Some lines may be missing, garbled or without a time, so a rank's silence proves nothing.
    pub is_incomplete: bool,
}

impl Waits {
    pub fn add_operation(&mut self, operation: (u64, u32)) {
        if self.operations.len() < MAX_POSITIONS {
            self.operations.insert(operation);
        }
    }

    pub fn add_joined(&mut self, collective: u64, ranks: &RankSet) {
        if self.joined.len() < MAX_POSITIONS || self.joined.contains_key(&collective) {
            self.joined.entry(collective).or_default().add_all(ranks);
        } else {
            self.is_incomplete = true;
        }
    }

    pub fn add_world_collective(&mut self, collective: Option<u64>) {
        self.world_collective = self.world_collective.into_iter().chain(collective).min();
    }

    pub fn add_all(&mut self, other: &Self) {
        self.waiters.add_all(&other.waiters);
        self.highest_member = self.highest_member.max(other.highest_member);
        self.has_other_numbering |= other.has_other_numbering;
        self.has_point_to_point |= other.has_point_to_point;
        other.operations.iter().for_each(|operation| self.add_operation(*operation));
        self.add_world_collective(other.world_collective);
        other.joined.iter().for_each(|(collective, ranks)| self.add_joined(*collective, ranks));
        self.reported_missing.add_all(&other.reported_missing);
        self.is_incomplete |= other.is_incomplete;
    }

    /// Returns the global ranks that printed any line about the time-out.
    pub fn heard_from(&self) -> RankSet {
        let mut ranks = self.waiters.clone();
        self.joined.values().for_each(|joined| ranks.add_all(joined));
        ranks
    }
}

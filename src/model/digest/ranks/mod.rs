//! What a log shows about single ranks: where they run, which are slow, and which waited in a
//! collective. `docs/reference/stragglers.md` says what the ledger concludes from it.
//!
//! Every list here has a small limit, so compaction leaves them alone.

mod set;
mod slow;
mod waits;

use serde::{Deserialize, Serialize};

use crate::util::time::Time;
pub use set::{MAX_RANKS, RankSet};
pub use slow::{Measure, RankReport, RankRow, SlowRanks};
pub use waits::Waits;

/// The oldest are dropped. A pod's log names one host, and a whole job's log one for each node and start.
const MAX_HOSTS: usize = 1024;
const MAX_LAYOUTS: usize = 16;
/// The ranks of one start say where they run within this long of each other.
const SAME_START_SECS: f64 = 300.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranks {
    /// Oldest first. Each differs from the one before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layouts: Vec<Layout>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slow: Vec<SlowRanks>,
}

/// How a job's ranks are divided into pipeline stages, each of which has consecutive ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub at: Time,
    pub world_size: Option<u32>,
    /// 0 if the ranks of a stage are not consecutive.
    pub stages: u32,
}

/// The ranks that ran on one host in one start of the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub at: Time,
    pub name: String,
    /// The size of the group within which `ranks` count. `None` if they are global ranks.
    pub group_size: Option<u32>,
    pub ranks: RankSet,
}

impl Ranks {
    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty() && self.hosts.is_empty() && self.slow.is_empty()
    }

    pub fn add_layout(&mut self, layout: Layout) {
        if self.layouts.last().is_none_or(|last| Layout { at: layout.at, ..*last } != layout) {
            self.layouts.push(layout);
            keep_newest(&mut self.layouts, MAX_LAYOUTS);
        }
    }

    /// Notes that a rank runs on a host. Only the largest group of a start is kept, since no other
    /// can have all ranks.
    pub fn add_host(&mut self, at: Time, name: String, rank: u32, group_size: Option<u32>) {
        let first_recent = self.hosts.partition_point(|host| host.at < at - SAME_START_SECS);
        let is_smaller = |one: Option<u32>, other: Option<u32>| one.is_some() && one < other;
        if self.hosts[first_recent..].iter().any(|host| is_smaller(group_size, host.group_size)) {
            return;
        }
        let smaller = |host: &mut Host| is_smaller(host.group_size, group_size);
        self.hosts.extract_if(first_recent.., smaller).for_each(drop);
        let mut recent = self.hosts[first_recent..].iter_mut();
        match recent.find(|host| host.group_size == group_size && host.name == name) {
            Some(host) => host.ranks.insert(rank),
            None => {
                self.hosts.push(Host { at, name, group_size, ranks: RankSet::from_iter([rank]) })
            }
        }
        keep_newest(&mut self.hosts, MAX_HOSTS);
    }

    /// Adds what a later digest of the same source shows after `end`.
    pub fn extend_from(&mut self, later: Self, end: Time) {
        later.layouts.into_iter().filter(|new| new.at > end).for_each(|new| self.add_layout(new));
        self.hosts.extend(later.hosts.into_iter().filter(|host| host.at > end));
        keep_newest(&mut self.hosts, MAX_HOSTS);
        for mut slow in later.slow.into_iter().filter(|slow| slow.until > end) {
            let began = slow.since;
            let is_continued = |old: &mut SlowRanks| old.until >= began && old.is_about(&slow);
            let continued = Vec::from_iter(self.slow.extract_if(.., is_continued));
            slow.since = continued.iter().map(|old| old.since).fold(began, f64::min);
            self.slow.push(slow);
        }
        self.limit_slow();
    }

    pub fn times(&self) -> impl Iterator<Item = Time> {
        let layouts = self.layouts.iter().map(|layout| layout.at);
        let slow = self.slow.iter().flat_map(|slow| [slow.since, slow.until]);
        layouts.chain(self.hosts.iter().map(|host| host.at)).chain(slow)
    }

    pub fn times_mut(&mut self) -> impl Iterator<Item = &mut Time> {
        let layouts = self.layouts.iter_mut().map(|layout| &mut layout.at);
        let slow = self.slow.iter_mut().flat_map(|slow| [&mut slow.since, &mut slow.until]);
        layouts.chain(self.hosts.iter_mut().map(|host| &mut host.at)).chain(slow)
    }
}

fn keep_newest<T>(list: &mut Vec<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
}

//! When the processes that write a source ran, as the agent or `goodput run` saw them.
//!
//! These are observations only. `ledger::attempts::writers` decides which of them start and end
//! attempts.

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::Time;

/// Bounds the memory of a log whose writers come and go without end. The oldest are dropped.
const MAX_WRITER_LIVES: usize = 1024;
/// Two observers may differ by this much on when one process began.
const SAME_START_SECS: f64 = 1.0;

/// A period throughout which some process of one kind was writing a source. The ranks of one
/// launch, or a trainer and its data loaders, make one life together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriterLife {
    pub kind: WriterKind,
    /// When the first of the processes began.
    pub started: Time,
    /// When the last of them was gone. `None` while one is running.
    pub ended: Option<Time>,
    /// The time from `started` on was spent on this source. That is false for a notebook's kernel,
    /// which may have been idle or busy with other work before it opened the log.
    pub shows_start: bool,
}

/// The part that a process plays in a launch. In `sh -c 'while true; do torchrun train.py; done'`,
/// `sh` is the shell, `torchrun` the program, and the ranks are its workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum WriterKind {
    /// A shell script, or a command such as `timeout` that only runs another.
    Shell,
    Program,
    /// A program that another one has launched with the same output. It is a `Program` too.
    /// The one process that wrote an event file's steps counts as a worker as well.
    Worker,
    /// Written by a later version of goodput. The ledger ignores it.
    Unknown,
}
enum_fallback!(WriterKind::Unknown);

impl WriterKind {
    pub const ALL: [Self; 3] = [Self::Shell, Self::Program, Self::Worker];

    /// Whether a process of the kind `other` counts towards a life of this kind.
    pub fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Program, Self::Worker)
    }
}

impl WriterLife {
    /// Returns `ended`, or the end of time for a life that goes on.
    pub fn until(&self) -> Time {
        self.ended.unwrap_or(f64::MAX)
    }

    /// Whether two observers have seen the same life. Two short lives in a row are not the same.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.kind == other.kind
            && (self.started - other.started).abs() < SAME_START_SECS
            && self.started.max(other.started) <= self.until().min(other.until())
    }

    /// Adds this life to a list that is sorted by start, and keeps the list within its limit.
    pub fn add_to(self, lives: &mut Vec<Self>) {
        lives.insert(lives.partition_point(|life| life.started <= self.started), self);
        if lives.len() > MAX_WRITER_LIVES {
            lives.remove(lives.iter().position(|life| life.ended.is_some()).unwrap_or(0));
        }
    }

    /// Drops the lives that ended before `cut`, and the starts before it.
    pub fn drop_before(lives: &mut Vec<Self>, cut: Time) {
        lives.retain(|life| life.until() >= cut);
        lives.iter_mut().for_each(|life| life.shows_start &= life.started >= cut);
    }
}

impl Digest {
    /// Adds what another node, or an earlier agent, saw of the source's writers. If both saw one
    /// life, what either knows of its start and its end is kept.
    pub fn add_writers(&mut self, others: &[WriterLife]) {
        for other in others {
            match self.writers.iter_mut().find(|life| life.is_same_as(other)) {
                Some(life) => {
                    life.ended = life.ended.into_iter().chain(other.ended).reduce(f64::max);
                    life.shows_start |= other.shows_start;
                }
                None => other.add_to(&mut self.writers),
            }
        }
    }
}

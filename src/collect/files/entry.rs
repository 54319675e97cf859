//! One log among those of a thread, and whether it is to be read.

use std::time::{Duration, Instant};

use crate::collect::file_source::{Log, More};
use crate::platform::logfile::open::ReadBuffers;
use crate::state::registry::Registry;
use crate::util::sync::lock;

/// For this long after it has appeared, a container may be a job that is starting up.
const NEW: Duration = Duration::from_secs(3600);

pub struct Entry {
    pub log: Log,
    pub more: More,
    /// The last search found it, under its own name or another.
    pub is_listed: bool,
    /// A pod's log is on a local disk, so notifications for it can be relied on between searches.
    pub is_notified: bool,
    new_until: Option<Instant>,
    /// It has no part in a job. A runtime stamps its lines, so reading them later changes no figure.
    is_bystander: bool,
    /// It has been written, and waits for the bystanders' turn.
    is_waiting: bool,
}

impl Entry {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            more: More::Now,
            is_listed: true,
            is_notified: false,
            new_until: None,
            is_bystander: false,
            is_waiting: false,
        }
    }

    /// For a log that has appeared while the agent ran.
    pub fn newcomer(log: Log) -> Self {
        Self { new_until: Some(Instant::now() + NEW), ..Self::new(log) }
    }

    /// Notifications tell all that is to be done with it.
    pub fn is_calm(&self) -> bool {
        let Log { follower, fault, .. } = &self.log;
        let is_in_place = self.is_listed && !follower.has_aliases();
        fault.is_none() && (is_in_place || follower.open_files() == 0)
    }

    pub fn wake(&mut self) {
        if self.is_listed || self.log.follower.open_files() > 0 {
            self.more = More::Now;
        }
    }

    pub fn note_write(&mut self) {
        if self.is_bystander {
            self.is_waiting = true;
        } else {
            self.wake();
        }
    }

    /// Returns whether it was waiting.
    pub fn end_wait(&mut self) -> bool {
        std::mem::take(&mut self.is_waiting).then(|| self.wake()).is_some()
    }

    /// For one turn.
    pub fn read(&mut self, desk: &mut ReadBuffers, registry: &Registry) {
        self.more = self.log.read(desk, registry);
        let source = lock(&self.log.source);
        self.is_bystander = self.is_notified
            && !(source.is_training() || source.is_part_of_job())
            && self.new_until.is_none_or(|until| until < Instant::now());
    }
}

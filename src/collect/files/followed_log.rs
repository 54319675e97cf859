//! One log of the `files` or `volumes` thread, with the state that decides when it is read.

use std::time::{Duration, Instant};

use crate::collect::file_source::{FileSource, NextRead};
use crate::platform::logfile::open::ReadBuffers;
use crate::state::registry::Registry;
use crate::util::sync::lock;

/// For this long after its log appears, a container may be a training job that is still starting
/// up, so it is not treated as a background log.
const MAX_STARTUP_DURATION: Duration = Duration::from_secs(3600);

/// A log that the thread follows. A pass reads it unless `next_read` is `OnChange`, and `wake`
/// makes it due again.
pub struct FollowedLog {
    pub file_source: FileSource,
    pub next_read: NextRead,
    /// Whether the last search found the log, under its path or an alias.
    pub is_listed: bool,
    /// Whether file notifications can be relied on, so that the log need not be polled. That is
    /// only true of pods' logs, which are on a local disk.
    pub has_notifications: bool,
    may_be_starting_until: Option<Instant>,
    /// Whether this is a *background log*: a container's log that belongs to no training job. The
    /// runtime timestamps its lines, so reading them a few seconds late changes no figure.
    is_background: bool,
    /// Whether this background log has been written to, and waits for the next round of those.
    has_deferred_write: bool,
}

impl FollowedLog {
    pub fn new(file_source: FileSource) -> Self {
        Self {
            file_source,
            next_read: NextRead::Now,
            is_listed: true,
            has_notifications: false,
            may_be_starting_until: None,
            is_background: false,
            has_deferred_write: false,
        }
    }

    /// Like `new`, for a log that has appeared while the agent was running.
    pub fn newly_appeared(file_source: FileSource) -> Self {
        Self {
            may_be_starting_until: Some(Instant::now() + MAX_STARTUP_DURATION),
            ..Self::new(file_source)
        }
    }

    /// Whether the log needs no timed search: it is readable, and no renamed or deleted file of it
    /// is still open.
    pub fn is_stable(&self) -> bool {
        let FileSource { follower, fault, .. } = &self.file_source;
        let is_in_place = self.is_listed && !follower.has_aliases();
        fault.is_none() && (is_in_place || follower.open_file_count() == 0)
    }

    /// Makes the next pass read the log, unless there is no file left to read.
    pub fn wake(&mut self) {
        if self.is_listed || self.file_source.follower.open_file_count() > 0 {
            self.next_read = NextRead::Now;
        }
    }

    /// Handles a notification that the log has been written to.
    pub fn note_write(&mut self) {
        if self.is_background {
            self.has_deferred_write = true;
        } else {
            self.wake();
        }
    }

    /// Wakes the log if a write to it was deferred, and returns whether one was.
    pub fn wake_if_deferred(&mut self) -> bool {
        let was_deferred = std::mem::take(&mut self.has_deferred_write);
        if was_deferred {
            self.wake();
        }
        was_deferred
    }

    /// Reads for one turn.
    pub fn read(&mut self, buffers: &mut ReadBuffers, registry: &Registry) {
        self.next_read = self.file_source.read(buffers, registry);
        let source = lock(&self.file_source.source);
        self.is_background = self.has_notifications
            && !(source.is_training() || source.is_part_of_job())
            && self.may_be_starting_until.is_none_or(|until| until < Instant::now());
    }
}

//! Makes requests for job detail wait while a plain snapshot is computed. The agent often has less
//! than one core, and a scrape or an export that ran beside such a request would take twice as
//! long.

use std::sync::{Condvar, Mutex};
use std::time::Instant;

use crate::util::sync::lock;

#[derive(Default)]
pub struct SnapshotPriority {
    is_making_snapshot: Mutex<bool>,
    finished: Condvar,
}

/// Holds up `wait_for_snapshot` until it is dropped, which a panic does too.
pub struct SnapshotGuard<'a>(&'a SnapshotPriority);

impl SnapshotPriority {
    /// Starts a pause, without blocking. Only the one thread that makes snapshots may call this.
    pub fn pause_others(&self) -> SnapshotGuard<'_> {
        *lock(&self.is_making_snapshot) = true;
        SnapshotGuard(self)
    }

    /// Blocks while a snapshot is being made, but not past `deadline`.
    pub fn wait_for_snapshot(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let is_making = lock(&self.is_making_snapshot);
        drop(self.finished.wait_timeout_while(is_making, timeout, |is_making| *is_making));
    }
}

impl Drop for SnapshotGuard<'_> {
    fn drop(&mut self) {
        *lock(&self.0.is_making_snapshot) = false;
        self.0.finished.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn others_wait_until_the_snapshot_is_made_or_their_deadline_has_passed() {
        let priority = SnapshotPriority::default();
        let pause = priority.pause_others();
        let soon = Instant::now() + Duration::from_millis(50);
        priority.wait_for_snapshot(soon);
        assert!(Instant::now() >= soon);

        let late = Instant::now() + Duration::from_secs(60);
        thread::scope(|scope| {
            scope.spawn(|| priority.wait_for_snapshot(late));
            drop(pause);
        });
        assert!(Instant::now() < late);
    }
}

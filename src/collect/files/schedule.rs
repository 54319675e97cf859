//! The timers of the `files` and `volumes` threads: when to search for logs, poll them, read the
//! background logs, and sleep.

use std::time::{Duration, Instant};

/// How often logs without reliable notifications are checked. This trades idle CPU time against how
/// late a line may be read.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two searches, for directories in which files come and go all the time.
const MIN_SEARCH_INTERVAL: Duration = Duration::from_millis(250);
/// Each background log that was written to delays the next round of them by this much. They are
/// most of a node's logs, and this keeps their cost at about 40 reads a second.
const DELAY_PER_BACKGROUND_LOG: Duration = Duration::from_millis(25);
/// The longest time between two rounds of background logs. One of them may start to train.
const MAX_BACKGROUND_DELAY: Duration = Duration::from_secs(5);
/// After a search, this multiple of its duration passes before the next. That keeps searches of a
/// large or slow directory below a tenth of the thread's time.
const SEARCH_COOLDOWN_FACTOR: u32 = 10;
/// How long writes accumulate between passes. Reading many lines at once takes far less CPU time.
const BATCH_DELAY: Duration = Duration::from_millis(150);
/// Replaces `BATCH_DELAY` where lines may be timed by when they are read, as in a plain file, and
/// after a flood, which has already delayed the other logs.
const SHORT_BATCH_DELAY: Duration = Duration::from_millis(50);

/// How far file notifications can be relied on to report changes.
#[derive(Clone, Copy)]
pub enum WatchCoverage {
    /// Some changes send no notification.
    Partial,
    /// All logs are containers' logs in watched directories.
    Full,
    /// As `Full`, and no log is unreadable or still open after a rename or deletion.
    FullAndStable,
}

impl WatchCoverage {
    /// Returns the time between searches that no notification has asked for.
    fn search_interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Partial => 2,
            Self::Full => 10,
            Self::FullAndStable => 60,
        })
    }
}

/// When each of the thread's periodic tasks is next due. Everything is due at the start.
pub struct ReadSchedule {
    coverage: WatchCoverage,
    search_at: Instant,
    /// How far a notification can bring `search_at` forward.
    earliest_search: Instant,
    poll_at: Instant,
    background_at: Instant,
    /// Whether a log has had more bytes than one turn could read, since the last `batch_delay`.
    pub was_behind: bool,
}

impl ReadSchedule {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            coverage: WatchCoverage::Partial,
            search_at: now,
            earliest_search: now,
            poll_at: now,
            background_at: now,
            was_behind: false,
        }
    }

    pub fn is_search_due(&mut self, has_directory_changed: bool, now: Instant) -> bool {
        if has_directory_changed {
            self.search_at = self.search_at.min(self.earliest_search);
        }
        now >= self.search_at
    }

    /// Schedules the next search, after one that started at `began` and has just ended.
    pub fn record_search(&mut self, coverage: WatchCoverage, began: Instant) {
        let cooled_down_at = Instant::now() + SEARCH_COOLDOWN_FACTOR * began.elapsed();
        self.search_at = cooled_down_at + coverage.search_interval();
        self.earliest_search = cooled_down_at + MIN_SEARCH_INTERVAL;
        self.coverage = coverage;
    }

    /// Returns whether a poll is due, and if so schedules the next one.
    pub fn is_poll_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.poll_at;
        if is_due {
            self.poll_at = now + POLL_INTERVAL;
        }
        is_due
    }

    /// Calls `wake` if the background logs are due. `wake` returns how many of them it woke.
    pub fn wake_background_if_due(&mut self, now: Instant, wake: impl FnOnce() -> usize) {
        if now >= self.background_at {
            self.background_at =
                now + MAX_BACKGROUND_DELAY.min(DELAY_PER_BACKGROUND_LOG * wake() as u32);
        }
    }

    /// Returns how long to sleep before the next pass, so that one pass reads many writes.
    pub fn batch_delay(&mut self) -> Duration {
        let is_prompt =
            std::mem::take(&mut self.was_behind) || matches!(self.coverage, WatchCoverage::Partial);
        if is_prompt { SHORT_BATCH_DELAY } else { BATCH_DELAY }
    }

    /// Returns when the next task is due, after the pass that began at `now`.
    pub fn next_due(&self, now: Instant) -> Instant {
        let background_at = Some(self.background_at).filter(|at| *at > now);
        background_at.unwrap_or(self.poll_at).min(self.poll_at).min(self.search_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_background_logs_do_not_wait_and_many_wait_at_most_five_seconds() {
        for (count, want_rounds) in [(2, 48), (40, 6), (5000, 2)] {
            let (mut schedule, mut rounds) = (ReadSchedule::new(), 0);
            let began = Instant::now();
            for pass in 0..48 {
                schedule.wake_background_if_due(began + pass * Duration::from_millis(125), || {
                    rounds += 1;
                    count
                });
            }
            assert_eq!(rounds, want_rounds);
        }
    }
}

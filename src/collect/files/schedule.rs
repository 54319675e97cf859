//! When the thread that reads files does what.

use std::time::{Duration, Instant};

/// How often files that send no notification are checked.
const POLL: Duration = Duration::from_secs(1);
/// A folder in which files come and go all the time is not searched all the time.
const BETWEEN_SEARCHES: Duration = Duration::from_millis(250);
/// Most logs of a node are those of bystanders. The more of them write, the less often they are read.
const FOR_EACH_BYSTANDER: Duration = Duration::from_millis(25);
const MAX_WAIT: Duration = Duration::from_secs(5);

/// How far notifications can be relied on.
#[derive(Clone, Copy)]
pub enum Coverage {
    Partial,
    /// All logs are containers', in watched folders.
    Whole,
    /// And none is faulty or on its way out.
    Calm,
}

pub struct Pace {
    coverage: Coverage,
    search_at: Instant,
    earliest_search: Instant,
    poll_at: Instant,
    bystanders_at: Instant,
    /// A log has had more than one turn could read.
    pub was_behind: bool,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            coverage: Coverage::Partial,
            search_at: now,
            earliest_search: now,
            poll_at: now,
            bystanders_at: now,
            was_behind: false,
        }
    }

    pub fn is_search_due(&mut self, has_any_moved: bool, now: Instant) -> bool {
        if has_any_moved {
            self.search_at = self.search_at.min(self.earliest_search);
        }
        now >= self.search_at
    }

    pub fn has_searched(&mut self, coverage: Coverage, began: Instant) {
        let rested = Instant::now() + 10 * began.elapsed();
        let seconds = match coverage {
            Coverage::Partial => 2,
            Coverage::Whole => 10,
            Coverage::Calm => 60,
        };
        self.search_at = rested + Duration::from_secs(seconds);
        (self.coverage, self.earliest_search) = (coverage, rested + BETWEEN_SEARCHES);
    }

    pub fn is_poll_due(&mut self, now: Instant) -> bool {
        is_due(&mut self.poll_at, POLL, now)
    }

    /// Calls `wake` if it is their turn, which says how many there were.
    pub fn let_bystanders_in(&mut self, now: Instant, wake: impl FnOnce() -> usize) {
        if now >= self.bystanders_at {
            self.bystanders_at = now + MAX_WAIT.min(FOR_EACH_BYSTANDER * wake() as u32);
        }
    }

    /// Writes this close together are read in one pass.
    pub fn gather(&mut self) -> Duration {
        // A plain file's times may come from the reading, and a flood adds delays of its own.
        let is_prompt =
            std::mem::take(&mut self.was_behind) || matches!(self.coverage, Coverage::Partial);
        Duration::from_millis(if is_prompt { 50 } else { 150 })
    }

    /// After the pass that began at `now`.
    pub fn next_task(&self, now: Instant) -> Instant {
        let bystanders_at = Some(self.bystanders_at).filter(|at| *at > now);
        bystanders_at.unwrap_or(self.poll_at).min(self.poll_at).min(self.search_at)
    }
}

fn is_due(at: &mut Instant, every: Duration, now: Instant) -> bool {
    (now >= *at).then(|| *at = now + every).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_bystanders_do_not_wait_and_many_wait_no_longer_than_five_seconds() {
        for (count, turns) in [(2, 48), (40, 6), (5000, 2)] {
            let (mut pace, mut taken) = (Pace::new(), 0);
            let began = Instant::now();
            for pass in 0..48 {
                pace.let_bystanders_in(began + pass * Duration::from_millis(125), || {
                    taken += 1;
                    count
                });
            }
            assert_eq!(taken, turns);
        }
    }
}

//! Decides when to search for a job's event files.
//!
//! A program mostly opens them soon after its launch, so searches grow rarer with its age. Records
//! have their own times, so a file that is found late loses nothing.

use crate::util::time::Time;

/// The wait after a search is this share of the program's age, within the limits.
const WAIT_SHARE_OF_AGE: f64 = 0.25;
const MIN_WAIT_SECS: f64 = 0.5;
/// No search follows another sooner than after this multiple of its duration. That bounds the load
/// that a job which launches programs all the time puts on its file server.
const COOLDOWN_FACTOR: f64 = 50.0;

#[derive(Default)]
pub struct SearchSchedule {
    searched_at: Time,
    cooldown_secs: f64,
    /// Something has happened that the next search should not wait for.
    pub is_urgent: bool,
    /// When the job's known files last fell silent. That counts like a launch, since the job may
    /// have moved on to a new file, and would otherwise seem to be stalled.
    pub silent_since: Time,
}

impl SearchSchedule {
    pub fn is_due(&self, launched_at: Time, max_wait_secs: f64, now: Time) -> bool {
        let launched_at = launched_at.max(self.silent_since);
        let age_secs = if self.is_urgent { 0.0 } else { self.searched_at - launched_at };
        let wait_secs = (WAIT_SHARE_OF_AGE * age_secs).max(self.cooldown_secs);
        // The clock may have been set back.
        (now - self.searched_at).abs() >= wait_secs.clamp(MIN_WAIT_SECS, max_wait_secs)
    }

    pub fn record_search(&mut self, began: Time, now: Time) {
        let cooldown_secs = COOLDOWN_FACTOR * (now - began);
        *self = Self { searched_at: now, cooldown_secs, is_urgent: false, ..*self };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_runs_for_an_hour_is_searched_a_few_dozen_times() {
        let (mut schedule, mut searches) = (SearchSchedule::default(), Vec::new());
        for age in 0..3600 {
            let now = 1e9 + f64::from(age);
            if schedule.is_due(1e9, 300.0, now) {
                schedule.record_search(now, now);
                searches.push(age);
            }
        }
        assert_eq!((&searches[..4], searches.len() / 10), (&[0, 1, 2, 3][..], 3), "{searches:?}");
        let soon = schedule.searched_at + 1.0;
        assert!(!schedule.is_due(1e9, 300.0, soon));
        assert!(SearchSchedule { silent_since: soon, ..schedule }.is_due(1e9, 300.0, soon));
        schedule.is_urgent = true;
        assert!(schedule.is_due(1e9, 300.0, soon));
    }
}

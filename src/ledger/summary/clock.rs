//! Decides which times and durations a job's logs can support.
//!
//! The ledger gives every event a time, if only to keep events in order. Users must not be shown a
//! date or a duration that was made up for that purpose.

use super::buffering;
use crate::ledger::timeline::account::Account;
use crate::model::digest::TimeBasis;
use crate::model::snapshot::{Seconds, Status, Timestamp};
use crate::util::time::Time;

/// Converts the ledger's times into those that users see, or into `None`.
#[derive(Clone, Copy)]
pub struct JobClock {
    /// The weakest basis among the sources that have the job's step lines.
    pub basis: TimeBasis,
    /// Every step line has a time.
    pub are_steps_timed: bool,
    /// The job's time can be divided into categories. That of a job which succeeded without
    /// training cannot, since it may have done other work, such as an evaluation.
    pub has_durations: bool,
    /// Buffered output is why the job has no durations.
    pub is_hidden_by_buffering: bool,
    /// Some source has wall-clock times.
    has_dates: bool,
}

impl JobClock {
    pub fn for_account(account: &Account<'_>) -> Self {
        let sources = account.sources();
        let is_numbered = account.tracks().any(|track| track.numbered);
        let step_sources = sources.iter().filter(|events| {
            if is_numbered {
                events.index.has_timed_numbered_steps
            } else {
                events.index.has_timed_unnumbered_steps
            }
        });
        let best_basis =
            sources.iter().map(|events| events.source.digest.basis).max().unwrap_or_default();
        let basis =
            step_sources.map(|events| events.source.digest.basis).min().unwrap_or(best_basis);
        let are_steps_timed = basis > TimeBasis::None && account.tracks().all(|track| track.timed);
        let is_hidden_by_buffering = are_steps_timed && buffering::hides_durations(account);
        Self {
            basis,
            is_hidden_by_buffering,
            are_steps_timed,
            has_durations: are_steps_timed
                && !is_hidden_by_buffering
                && !account.profiles.is_empty()
                && !account.hides_steps()
                && (account.has_trained() || account.status != Status::Succeeded),
            has_dates: best_basis >= TimeBasis::Reading,
        }
    }

    /// Returns whether the ledger's times measure anything, and do not merely order events.
    pub fn has_times(self) -> bool {
        self.basis > TimeBasis::None
    }

    pub fn timestamp(self, at: Time) -> Option<Timestamp> {
        // Only a container runtime gives every line a timestamp. In other logs, lines without one
        // are kept in order by microseconds that are not in the log.
        let shown = if self.basis == TimeBasis::Runtime { at } else { round_to_millis(at) };
        self.has_dates.then_some(Timestamp(shown))
    }

    pub fn duration(self, seconds: f64) -> Option<Seconds> {
        self.has_durations.then_some(Seconds(seconds))
    }
}

pub fn round_to_millis(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

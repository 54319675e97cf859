//! Decides how many finished jobs a workload's base keeps.

use crate::ledger::CompactedHistory;
use crate::model::snapshot::Caveat;
use crate::util::codec;

/// As many as an agent lists.
const MAX_JOBS: usize = 5000;
/// Of a base as MessagePack, which is about what it takes in memory. Ordinary jobs take 2 kB each.
const MAX_BYTES: usize = 12 << 20;
/// Of a compressed base in the exchange, where the job's recent history must fit beside it.
const MAX_SHARED_BYTES: usize = 400_000;

/// Forgets the jobs that ended more than `secs_kept` before the cut. No view lists them any more.
pub fn forget_expired(base: &mut CompactedHistory, secs_kept: f64) {
    let oldest_kept = base.cut() - secs_kept;
    let expired = base
        .finished
        .iter()
        .take_while(|job| job.last_updated.is_some_and(|at| at.0 < oldest_kept));
    base.forget_finished(expired.count());
}

/// Forgets the oldest jobs until the base is within its limits, and returns how many that took.
pub fn forget_beyond_limit(base: &mut CompactedHistory, is_shared: bool) -> usize {
    let is_too_large = |base: &CompactedHistory| {
        codec::encode_plain(base).len() > MAX_BYTES
            || (is_shared && codec::encode(base).len() > MAX_SHARED_BYTES)
    };
    let mut forgotten = base.forget_finished(base.finished.len().saturating_sub(MAX_JOBS));
    while base.finished.len() > 1 && is_too_large(base) {
        forgotten += base.forget_finished(base.finished.len().div_ceil(8));
    }
    if let Some(oldest) = base.finished.first_mut().filter(|_| forgotten > 0) {
        oldest.caveats.push(Caveat::OlderJobsForgotten);
    }
    forgotten
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::{Job, Timestamp};

    /// Its cut is at time 0, and a job ended in each second before that.
    fn base_of(jobs: usize, description: impl Fn() -> String) -> CompactedHistory {
        let job = |age: usize| Job {
            id: age.to_string(),
            last_updated: Some(Timestamp(-(age as f64))),
            description: Some(description()),
            ..Job::default()
        };
        let mut base = CompactedHistory::default();
        base.finished = (1..=jobs).rev().map(job).collect();
        base
    }

    #[test]
    fn jobs_expire_with_keep_finished_and_the_newest_stays() {
        let mut base = base_of(100, String::new);
        forget_expired(&mut base, 30.5);
        assert_eq!(base.finished[0].id, "30");
        forget_expired(&mut base, 0.0);
        assert_eq!((base.finished.len(), base.finished[0].caveats.len()), (1, 0));
    }

    #[test]
    fn jobs_past_the_limit_are_counted_and_the_oldest_that_stays_says_so() {
        let mut base = base_of(MAX_JOBS + 7, String::new);
        assert_eq!(forget_beyond_limit(&mut base, false), 7);
        assert_eq!(base.finished[0].caveats, [Caveat::OlderJobsForgotten]);
        assert_eq!(forget_beyond_limit(&mut base, false), 0);
    }

    #[test]
    fn a_shared_base_fits_into_the_exchange() {
        fastrand::seed(1);
        let random_text = || std::iter::repeat_with(fastrand::alphanumeric).take(1000).collect();
        let mut base = base_of(1000, random_text);
        assert_eq!(forget_beyond_limit(&mut base, false), 0);
        let forgotten = forget_beyond_limit(&mut base, true);
        assert!(forgotten > 0 && forgotten + base.finished.len() == 1000);
        assert!((MAX_SHARED_BYTES / 2..=MAX_SHARED_BYTES).contains(&codec::encode(&base).len()));
    }
}

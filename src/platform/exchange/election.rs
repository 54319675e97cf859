//! Leader election with a lease in the exchange.

use anyhow::Result;

use super::{Backend, JobAddress, Lease};
use crate::util::time::Time;

/// How long a lease normally lasts. The leader renews it three times in that period, so one missed
/// renewal does not lose it.
pub const LEASE_TERM_SECS: f64 = 30.0;
/// How soon to read the lease again after another agent has changed it first.
const LOST_RACE_RETRY_SECS: f64 = 1.0;

/// What this agent last learnt about a lease.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LeaseState {
    /// The lease has not been read yet, or our last write of it lost a race.
    #[default]
    Unknown,
    Absent,
    HeldByOther,
    Ours,
}

/// One agent's side of the election for one lease.
///
/// Call [`Self::acquire_or_renew`] on every tick: it makes a request only when one is due. Finish
/// with [`Self::release`] to hand over, or with [`Self::remove_lease`] if no leader is needed any
/// more.
///
/// A lease expires when an observer has seen it unchanged for its whole term, by the observer's
/// clock. Nodes' clocks therefore need not agree.
#[derive(Default)]
pub struct LeaderElection {
    pub state: LeaseState,
    /// The lease as last read or written, and when this version of it was first seen.
    seen: Option<(Lease, Time)>,
    /// When to read or renew the lease next.
    next_request_at: Time,
    /// There was no lease when this agent last took it.
    was_absent: bool,
}

impl LeaderElection {
    /// Continues with another agent's lease that has been seen unchanged `since` that time.
    pub fn after_watching(lease: Lease, since: Time) -> Self {
        Self { state: LeaseState::HeldByOther, seen: Some((lease, since)), ..Self::default() }
    }

    pub fn is_ours(&self) -> bool {
        self.state == LeaseState::Ours
    }

    /// Whether this agent created the lease, rather than taking it over. Any earlier leader had
    /// then finished with the job.
    pub fn is_newly_created(&self) -> bool {
        self.is_ours() && self.was_absent
    }

    /// Returns the time until which no other agent may take our lease, or 0 if it is not ours.
    pub fn safe_until(&self) -> Time {
        match &self.seen {
            Some((lease, since)) if self.is_ours() => since + lease.seconds,
            _ => 0.0,
        }
    }

    /// Renews our lease for `seconds`, or reads another agent's and takes it if it is free. Does
    /// nothing until one of those is due. A missing lease is created only if it `is_needed`.
    pub fn acquire_or_renew(
        &mut self,
        backend: &mut dyn Backend,
        job: &JobAddress,
        node: &str,
        seconds: f64,
        is_needed: bool,
        now: Time,
    ) -> Result<()> {
        let has_different_term =
            |(lease, _): &(Lease, Time)| self.is_ours() && lease.seconds != seconds;
        let is_missing = is_needed && self.state == LeaseState::Absent;
        if now < self.next_request_at
            && !is_missing
            && !self.seen.as_ref().is_some_and(has_different_term)
        {
            return Ok(());
        }
        if !self.is_ours() {
            // If the read fails, forget how long the lease has been unchanged: its leader may have
            // been as unable to renew it as we were to read it.
            let seen = self.seen.take();
            self.seen = backend.lease(job)?.map(|lease| match seen {
                Some((known, since)) if known == lease => (lease, since),
                _ => (lease, now),
            });
            match &self.seen {
                None if !is_needed => {
                    self.state = LeaseState::Absent;
                    self.next_request_at = f64::MAX;
                    return Ok(());
                }
                Some((lease, since))
                    if ![node, ""].contains(&&*lease.holder) && now < since + lease.seconds =>
                {
                    self.next_request_at = (now + lease.seconds / 3.0).min(since + lease.seconds);
                    self.state = LeaseState::HeldByOther;
                    return Ok(());
                }
                seen => self.was_absent = seen.is_none(),
            }
        }
        let known = self.seen.as_ref().map(|(lease, _)| lease);
        self.seen = backend.put_lease(job, known, node, seconds)?.map(|lease| (lease, now));
        self.state = if self.seen.is_some() { LeaseState::Ours } else { LeaseState::Unknown };
        self.next_request_at = match self.seen {
            Some(_) if seconds > LEASE_TERM_SECS => now + seconds - LEASE_TERM_SECS,
            Some(_) => now + seconds / 3.0,
            None => now + LOST_RACE_RETRY_SECS,
        };
        Ok(())
    }

    /// Makes the next `acquire_or_renew` read the lease if it would otherwise wait for long: that
    /// is, if the lease was absent, or another agent holds it for an extended term.
    pub fn recheck_soon(&mut self) {
        if self.state == LeaseState::Absent
            || self.seen.as_ref().is_some_and(|(lease, _)| lease.seconds > LEASE_TERM_SECS)
                && !self.is_ours()
        {
            self.next_request_at = 0.0;
        }
    }

    /// Releases the lease if it is ours, so that another agent can take it at once.
    pub fn release(&mut self, backend: &mut dyn Backend, job: &JobAddress) -> Result<()> {
        let was_ours = self.is_ours();
        if let Some((lease, _)) = std::mem::take(self).seen
            && was_ours
        {
            backend.put_lease(job, Some(&lease), "", LEASE_TERM_SECS)?;
        }
        Ok(())
    }

    /// Removes the lease if it is ours, because the job needs no leader any more.
    pub fn remove_lease(&mut self, backend: &mut dyn Backend, job: &JobAddress) -> Result<()> {
        if self.is_ours()
            && let Some((lease, _)) = &self.seen
        {
            backend.remove_lease(job, lease)?;
        }
        *self = Self { state: LeaseState::Absent, next_request_at: f64::MAX, ..Self::default() };
        Ok(())
    }
}

//! One agent's side of a lease. It expires by the clock of whoever watches it, so clocks may differ.

use anyhow::Result;

use super::{Address, Backend, Lease};
use crate::util::time::Time;

/// How long a lease lasts as a rule. It is renewed three times in that.
pub const TERM: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LeaseState {
    #[default]
    Unknown,
    Absent,
    Others,
    Ours,
}

#[derive(Default)]
pub struct LeaderElection {
    pub standing: LeaseState,
    /// With when it was first seen to be so.
    seen: Option<(Lease, Time)>,
    due: Time,
    /// There was no lease when this agent last took it.
    was_absent: bool,
}

impl LeaderElection {
    /// For a lease that has been watched since then.
    pub fn after_watching(lease: Lease, since: Time) -> Self {
        Self { standing: LeaseState::Others, seen: Some((lease, since)), ..Self::default() }
    }

    pub fn is_ours(&self) -> bool {
        self.standing == LeaseState::Ours
    }

    /// Whether this agent has created the lease, and not taken it over. Any earlier leader had then
    /// finished with the job.
    pub fn is_newly_created(&self) -> bool {
        self.is_ours() && self.was_absent
    }

    /// Until when nobody else may take it.
    pub fn safe_until(&self) -> Time {
        let own = self.seen.as_ref().filter(|_| self.is_ours());
        own.map_or(0.0, |(lease, since)| since + lease.seconds)
    }

    /// Renews it for `seconds` or looks at it, if that is due, and takes it if it is free. One that
    /// does not exist is made only if it `is_needed`.
    pub fn pursue(
        &mut self,
        carrier: &mut dyn Backend,
        job: &Address,
        (node, seconds): (&str, f64),
        is_needed: bool,
        now: Time,
    ) -> Result<()> {
        let is_other_term = |(lease, _): &(Lease, Time)| self.is_ours() && lease.seconds != seconds;
        let is_missing = is_needed && self.standing == LeaseState::Absent;
        if now < self.due && !is_missing && !self.seen.as_ref().is_some_and(is_other_term) {
            return Ok(());
        }
        if !self.is_ours() {
            // Its holder may have been as unable to renew it as we were to look.
            let seen = self.seen.take();
            self.seen = carrier.lease(job)?.map(|lease| match seen {
                Some((known, since)) if known == lease => (lease, since),
                _ => (lease, now),
            });
            match &self.seen {
                None if !is_needed => {
                    (self.standing, self.due) = (LeaseState::Absent, f64::MAX);
                    return Ok(());
                }
                Some((lease, since))
                    if ![node, ""].contains(&&*lease.holder) && now < since + lease.seconds =>
                {
                    self.due = (now + lease.seconds / 3.0).min(since + lease.seconds);
                    self.standing = LeaseState::Others;
                    return Ok(());
                }
                seen => self.was_absent = seen.is_none(),
            }
        }
        let known = self.seen.as_ref().map(|(lease, _)| lease);
        self.seen = carrier.put_lease(job, known, node, seconds)?.map(|lease| (lease, now));
        (self.standing, self.due) = match self.seen {
            Some(_) if seconds > TERM => (LeaseState::Ours, now + seconds - TERM),
            Some(_) => (LeaseState::Ours, now + seconds / 3.0),
            None => (LeaseState::Unknown, now + 1.0),
        };
        Ok(())
    }

    /// Has the next `pursue` look again, unless it is ours.
    pub fn doubt(&mut self) {
        if self.standing == LeaseState::Absent
            || self.seen.as_ref().is_some_and(|own| own.0.seconds > TERM) && !self.is_ours()
        {
            self.due = 0.0;
        }
    }

    /// Lets another take it at once.
    pub fn give_up(&mut self, carrier: &mut dyn Backend, job: &Address) -> Result<()> {
        let was_ours = self.is_ours();
        let known = std::mem::take(self).seen.filter(|_| was_ours);
        known.map_or(Ok(()), |(lease, _)| carrier.put_lease(job, Some(&lease), "", TERM).map(drop))
    }

    /// There is nothing left to hold it for.
    pub fn end(&mut self, carrier: &mut dyn Backend, job: &Address) -> Result<()> {
        if let Some((lease, _)) = self.seen.as_ref().filter(|_| self.is_ours()) {
            carrier.remove_lease(job, lease)?;
        }
        *self = Self { standing: LeaseState::Absent, due: f64::MAX, ..Self::default() };
        Ok(())
    }
}

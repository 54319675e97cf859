//! What one agent does for the whole cluster: it adopts the jobs that nobody exports, and removes
//! those that have expired.

use std::collections::BTreeMap;

use anyhow::Result;
use tracing::{info, warn};

use super::SyncContext;
use crate::model::job_key::JobKey;
use crate::platform::exchange::{Address, LeaderElection, Lease, TERM, Unreachable};
use crate::util::time::Time;

/// Every agent looks at this lease, so each does that seldom.
const CONTEST: f64 = 60.0;
const ROUND: f64 = 15.0;
/// A job's own nodes get this long to take it over first.
const COURTESY: f64 = 10.0;
/// How long a lease is kept whose job has no object.
const LEADER_RETURN_SECS: f64 = 3600.0;
const SWEEPING: f64 = 3600.0;
/// In one round, so that no lease runs out meanwhile.
const MAX_REMOVED: usize = 256;

#[derive(Default)]
pub struct Janitor {
    tenure: LeaderElection,
    contest_at: Time,
    round_at: Time,
    sweep_at: Time,
    /// Each with since when it has been so.
    leases: BTreeMap<Address, (Lease, Time)>,
}

impl Janitor {
    pub fn leave(&mut self, post: &mut SyncContext) -> Result<()> {
        self.tenure.give_up(&mut *post.carrier, &Address::of_janitor())
    }

    /// Returns the jobs to adopt.
    pub fn tick(
        &mut self,
        post: &mut SyncContext,
        now: Time,
    ) -> Result<Vec<(JobKey, LeaderElection)>> {
        if self.tenure.is_ours() || now >= self.contest_at {
            self.tenure.pursue(
                &mut *post.carrier,
                &Address::of_janitor(),
                (&post.node, TERM),
                true,
                now,
            )?;
            self.contest_at = now + CONTEST * (0.5 + post.rng.f64());
        }
        if !self.tenure.is_ours() {
            self.leases.clear();
        }
        if !self.tenure.is_ours() || now < self.round_at {
            return Ok(Vec::new());
        }
        let mut before = std::mem::take(&mut self.leases);
        for (job, lease) in post.carrier.leases()? {
            let known = before.remove(&job).filter(|(known, _)| *known == lease);
            self.leases.insert(job, known.unwrap_or((lease, now)));
        }
        self.round_at = now + ROUND;
        if now >= self.sweep_at {
            self.remove_expired(post, now)?;
        }
        let is_orphan = |job: &Address, (lease, since): &mut (Lease, Time)| {
            let term = if lease.holder.is_empty() { 0.0 } else { lease.seconds };
            *job != Address::of_janitor() && now - *since > term + COURTESY
        };
        let (mut orphans, mut awaited) = (Vec::new(), Vec::new());
        for (job, (lease, since)) in self.leases.extract_if(.., is_orphan) {
            match key_of(post, &job) {
                Ok(Some(key)) if Address::of(&key) == job => {
                    orphans.push((key, LeaderElection::after_watching(lease, since)))
                }
                // Its leader was away when its namespace was deleted. When that agent is back, the
                // lease tells it that no other has exported the job's end.
                Ok(None) if job.namespace.is_some() && now - since < LEADER_RETURN_SECS => {
                    awaited.push((job, (lease, since)));
                }
                Ok(_) => post.carrier.remove_lease(&job, &lease)?,
                Err(error) if error.is::<Unreachable>() => return Err(error),
                Err(error) => warn!("cannot adopt {job}: {error:#}"),
            }
        }
        self.leases.extend(awaited);
        Ok(orphans)
    }

    fn remove_expired(&mut self, post: &mut SyncContext, now: Time) -> Result<()> {
        let mut expired = post.carrier.list()?;
        expired.retain(|(job, written)| {
            now - written > post.registry.settings().keep_finished_secs
                && !self.leases.contains_key(job)
        });
        if expired.len() <= MAX_REMOVED {
            self.sweep_at = now + SWEEPING.min(post.registry.settings().keep_finished_secs / 2.0);
        }
        for (job, _) in expired.iter().take(MAX_REMOVED) {
            post.carrier.remove(job)?;
            info!("removed {job} from the exchange, since it is older than --keep-finished");
        }
        Ok(())
    }
}

/// Which job the object at this address is of. `None` if there is no such object.
fn key_of(post: &mut SyncContext, job: &Address) -> Result<Option<JobKey>> {
    for address in [job.clone()].into_iter().chain(job.fallback()) {
        post.carrier.forget(&address);
        let read = post.carrier.read(&address);
        post.carrier.forget(&address);
        if let Some(key) = read?.and_then(|dossier| dossier.job) {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

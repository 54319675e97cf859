//! Keeps one sweep in step with the exchange. Each trial's leader reports the trial's figures, and
//! the agent with the sweep's lease exports their sums.

use anyhow::Result;

use super::backoff::Backoff;
use super::job_handle::JobHandle;
use super::{Pass, SyncContext, TrialReports};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{Amounts, Status, SweepSums, Timestamp};
use crate::output::metrics::jobs::FINISHED_SERIES_TTL_SECS;
use crate::platform::exchange::{JobStatusSummary, LEASE_TERM_SECS, LeaderElection, SweepRecords};
use crate::util::time::Time;

/// The mean time between one agent's syncs of a sweep, however many trials it leads. All agents
/// write the same object, so frequent writes would conflict.
const SYNC_INTERVAL_SECS: f64 = 15.0;
/// How long a finished trial's figures can be corrected before they are folded into the sum.
const CORRECTION_WINDOW_SECS: f64 = 30.0;
/// How long after its last report an agent watches the sweep's lease. That is long enough to see
/// the lease expire.
const STANDBY_SECS: f64 = 2.0 * LEASE_TERM_SECS;

/// The protocol's state for one sweep on this agent.
///
/// Trials' leaders call [`Self::report`]. `ClusterSync` calls [`Self::tick`] regularly, and drops
/// this value once it [`Self::is_idle`].
pub struct SweepSync {
    pub handle: JobHandle,
    pending: TrialReports,
    reported_at: Time,
    next_sync_at: Time,
    /// The sums that this agent exports as leader, and when they last changed.
    exported: Option<(SweepSums, Time)>,
    /// The janitor has adopted the sweep, and the next tick tries to take its lease.
    is_adopted: bool,
    backoff: Backoff,
}

impl SweepSync {
    pub fn new(key: &JobKey) -> Self {
        let handle = JobHandle::new(key);
        let pending = TrialReports::new();
        let backoff = Backoff::default();
        Self {
            handle,
            pending,
            reported_at: 0.0,
            next_sync_at: 0.0,
            exported: None,
            is_adopted: false,
            backoff,
        }
    }

    pub fn adopt(&mut self, election: LeaderElection) {
        if !self.handle.election.is_ours() {
            self.handle.election = election;
            self.is_adopted = true;
        }
    }

    /// Queues a trial's figures for the next sync.
    pub fn report(&mut self, id: &str, trial: SweepSums, now: Time) {
        self.pending.insert(id.to_owned(), trial);
        self.reported_at = now;
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains_key(id)
    }

    pub fn is_idle(&self, now: Time) -> bool {
        self.pending.is_empty()
            && !self.handle.election.is_ours()
            && !self.is_adopted
            && now - self.reported_at > STANDBY_SECS
    }

    /// Maintains the lease, syncs if that is due, and passes the sums to the exporters.
    pub fn tick(&mut self, context: &mut SyncContext, pass: Pass, now: Time) -> Result<()> {
        self.handle.acquire_or_renew(context, LEASE_TERM_SECS, !self.pending.is_empty(), now)?;
        self.is_adopted = false;
        let is_leader = self.handle.election.is_ours();
        if (now >= self.next_sync_at || pass == Pass::Last)
            && (is_leader || !self.pending.is_empty())
        {
            if pass != Pass::Last {
                self.backoff.check(now)?;
            }
            let outcome = self.sync(context, is_leader, now);
            self.backoff.record(outcome, now)?;
        }
        let is_over = |(sums, since): &(SweepSums, Time)| {
            sums.live == 0 && now - since > FINISHED_SERIES_TTL_SECS
        };
        if pass == Pass::Last {
            self.handle.election.release(&mut *context.backend, &self.handle.address)?;
        } else if self.exported.as_ref().is_some_and(is_over) && self.pending.is_empty() {
            self.handle.election.remove_lease(&mut *context.backend, &self.handle.address)?;
        }
        if !self.handle.election.is_ours() {
            self.exported = None;
        }
        let sums = self.exported.as_ref().map(|(sums, _)| sums.clone());
        context.cluster_link.set_sweep(&self.handle.key, sums, self.handle.election.safe_until());
        Ok(())
    }

    /// Reads the sweep, adds the pending reports, folds finished trials if this agent is the
    /// leader, and writes the result.
    fn sync(&mut self, context: &mut SyncContext, is_leader: bool, now: Time) -> Result<()> {
        // Retry this soon if the write fails or loses a race.
        self.next_sync_at = now + context.rng.f64() * 2.0;
        self.handle.read(context, now)?;
        let mut draft = self.handle.records.clone();
        let mut sweep = SweepRecords::decode(&draft);
        self.pending.iter().for_each(|(id, trial)| sweep.report(&mut draft, id, trial, now));
        let has_folded = is_leader
            && sweep.fold(
                &mut draft,
                now - CORRECTION_WINDOW_SECS,
                now - 2.0 * context.registry.settings().timeout_secs,
            );
        sweep.drop_folded_records(&mut draft);
        let sums = if is_leader { sweep.sums() } else { None };
        // Compare rounded totals, because adding in another order changes the last digit.
        let key_facts = |sums: &SweepSums| {
            (sums.live, sums.succeeded, sums.failed, sums.times.map(|times| times.total().round()))
        };
        let has_changed =
            sums.as_ref().map(key_facts) != self.exported.as_ref().map(|(sums, _)| key_facts(sums));
        let summary = sums.as_ref().map(|sums| status_summary(sums, &context.node, now));
        let running = self.pending.values().filter(|trial| trial.live > 0);
        for start in running.filter_map(|trial| trial.start) {
            self.handle.record_pod_start(start);
        }
        let needs_repair = is_leader && self.handle.needs_repair(now);
        if (has_folded || has_changed || needs_repair || !self.pending.is_empty())
            && !self.handle.write(context, draft, summary.as_ref(), now)?
        {
            return Ok(());
        }
        if is_leader && sums.is_none() {
            return self.handle.election.remove_lease(&mut *context.backend, &self.handle.address);
        }
        let since = match &self.exported {
            Some((_, since)) if !has_changed => *since,
            _ => now,
        };
        self.exported = sums.map(|sums| (sums, since));
        self.pending = TrialReports::new();
        self.next_sync_at = now + SYNC_INTERVAL_SECS * (0.75 + context.rng.f64() / 2.0);
        Ok(())
    }
}

fn status_summary(sums: &SweepSums, node: &str, now: Time) -> JobStatusSummary {
    let name = format!("{} ({} trials)", sums.name, sums.live + sums.succeeded + sums.failed);
    let lost = sums.gpu_times.map(|seconds| Amounts(seconds).lost() / 3600.0);
    JobStatusSummary {
        status: match (sums.live, sums.succeeded) {
            (0, 0) => Status::Failed,
            (0, _) => Status::Succeeded,
            _ => Status::Training,
        },
        interruption_count: sums.interruptions as usize,
        as_of: Some(Timestamp(now)),
        ..JobStatusSummary::new(&name, sums.goodput(), lost, node)
    }
}

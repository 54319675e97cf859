//! Shares jobs between nodes through the exchange, and elects one agent to export each job.
//!
//! A node sees only some of a job's logs, and a failed job may restart on other nodes. Agents
//! therefore publish their sources' digests to the exchange (`platform::exchange`), read those of
//! other nodes into the registry, and each compute the whole job. The protocol has two aims:
//! exactly one agent exports a job, and a job's writes do not grow with its number of nodes.
//!
//! # Syncs
//!
//! In a *sync*, an agent reads a job's records, compares its local sources with them, and writes
//! what is worth publishing. Records merge in any order, so an agent that loses a race to write
//! just syncs again. A source has *news* if it has something that no other node has published.
//!
//! # Roles
//!
//! An agent can have several roles in one job, and different roles in each job.
//!
//! | Role | Who | What it does |
//! |---|---|---|
//! | leader | the agent with the job's lease | exports the job, pins its id, watches its Kubernetes workload |
//! | standby | the three nodes that published last | watches the lease, and takes it when it is free |
//! | step publisher | the node with the latest step line | publishes once per write interval |
//! | core node | an attempt's first three nodes, and a few others (`NoveltyCheck::is_core`) | publishes events at once, and the rest within a minute |
//! | any other node | | waits a random time after an event, then publishes only news |
//! | janitor | one agent in the cluster, with a separate lease | adopts jobs without a leader, removes expired jobs, lists queued workloads, records which jobs are gone (`coverage_keeper`) |
//!
//! A node that has had news recently publishes as promptly as a core node.
//!
//! # States
//!
//! On each agent, a job's [`JobSync`] moves through these states:
//!
//! 1. *Dormant*: no source is known to train. The agent syncs now and then, in case another node
//!    shows that a local log belongs to a quiet rank. Most pods stay in this state.
//! 2. *Following*: the job trains, and the agent syncs when its schedule says so.
//! 3. *Standing by*: the agent has published. It also watches the lease, and creates it before
//!    writing if there is none, so that an unfinished job always has a lease.
//! 4. *Leading*: the agent has the lease. It restores its predecessor's export progress, and then
//!    exports for as long as the lease is safe. It releases the lease when it shuts down, and
//!    removes the lease once the job is over and fully exported.
//!
//! # Timers
//!
//! | Timer | Seconds | Defined by |
//! |---|---|---|
//! | check for new local events | 0.5, or 2 with no active job | `ACTIVE_TICK_SECS`, `IDLE_TICK_SECS` |
//! | write interval | 10, or 5 in a directory; up to 60 for a large job | `JobHandle::write_interval` |
//! | wait of a node that is not core | up to 2, plus 1 per 50 nodes | `sync_delay` |
//! | the same, for a start or a secondary failure | up to 2, plus 4 per 50 nodes | `sync_delay` |
//! | refresh of other published sources | 60 | `SLOW_REFRESH_SECS` |
//! | recheck by a node that adds nothing | from 5, doubling to 600 | `MAX_RECHECK_INTERVAL_SECS` |
//! | lease term, renewed every third of it | 30 | `LEASE_TERM_SECS` |
//! | leader's round | 2 | `RECONCILE_INTERVAL_SECS` |
//! | janitor's wait after a lease expires | 10 | `ADOPTION_DELAY_SECS` |
//!
//! # Files
//!
//! [`ClusterSync`] runs on one thread, and owns a `job_sync` for each workload, a `sweep_sync` for
//! each sweep, the `janitor`, and the `unstarted_sync` for workloads that have not started.
//!
//! A `job_sync` learns from `change_detector` that something
//! happened, from `sync_schedule` when to sync, and from `publish_plan` and `slow_gpus` what to write. It runs
//! `leader`, with `job_prices`, while it has the lease, and reaches the backend through
//! `job_handle`, with `backoff` after refusals. It ends with a `separation` if the workload's pods
//! are independent runs.
//! `usage` is apart from all of this, and keeps the nodes' GPU usage.
//!
//! Only [`ClusterSync::start`]'s loop reads the clock. Everything else takes the time as an
//! argument, so the tests can simulate a whole cluster.

mod backoff;
mod change_detector;
mod coverage_keeper;
mod janitor;
mod job_handle;
mod job_prices;
mod job_sync;
mod leader;
mod publish_plan;
mod separation;
mod slow_gpus;
mod sweep_sync;
mod sync_schedule;
#[cfg(test)]
pub mod tests;
mod unstarted_sync;
mod usage;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::{info, warn};

use crate::model::job_key::JobKey;
use crate::model::snapshot::{SweepSums, Timestamp};
use crate::output::progress::ExportTracker;
use crate::platform::exchange::{
    AgentRegistration, Backend, LEASE_TERM_SECS, LeaderElection, Unreachable,
};
use crate::platform::kubernetes::{Pods, WorkloadWatcher};
use crate::state::cluster_link::ClusterLink;
use crate::state::contain::catch_job_panic;
use crate::state::registry::{Registry, Urgency, Workloads};
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::{Stop, Worker};
use janitor::Janitor;
use job_handle::JobHandle;
use job_sync::JobSync;
use sweep_sync::SweepSync;
use unstarted_sync::UnstartedSync;
pub use usage::UsageSync;

/// How soon a new event in a log is noticed while a job is active.
const ACTIVE_TICK_SECS: f64 = 0.5;
/// How soon a new event is noticed in a dormant workload. Most pods never train, so this is slower.
const IDLE_TICK_SECS: f64 = 2.0;
/// The mean wait after a failed request. The actual wait is random, so agents do not retry
/// together.
const RETRY_DELAY_SECS: f64 = 5.0;
/// How often the agent refreshes its registration in the exchange.
const REGISTRATION_INTERVAL_SECS: f64 = 600.0;
/// After this many reads in one tick, inactive jobs wait for the next tick. A backlog of old logs
/// then cannot delay the renewal of a lease.
const MAX_READS_PER_TICK: usize = 64;

/// What the syncs of all jobs share. Only the exchange's thread uses it.
pub struct SyncContext {
    pub backend: Box<dyn Backend>,
    /// `None` without `--kubernetes`.
    pub workload_watcher: Option<WorkloadWatcher>,
    pub registry: Arc<Registry>,
    pub cluster_link: Arc<ClusterLink>,
    pub pods: Arc<Pods>,
    /// How far this agent has exported each job.
    pub export_tracker: Arc<ExportTracker>,
    /// This node's name.
    pub node: String,
    pub rng: fastrand::Rng,
}

/// This agent's side of the exchange protocol, for all of its jobs.
///
/// [`Self::start`] moves it to a thread that calls [`Self::tick`] until the agent stops, and then
/// once more with [`Pass::Last`]. Other threads reach it only through the `ClusterLink` and the
/// workloads' locks. A failure that concerns one job delays only that job.
pub struct ClusterSync {
    context: SyncContext,
    jobs: BTreeMap<JobKey, JobSync>,
    /// The registry's workloads at the time when `jobs` was last matched to them.
    workloads: Workloads,
    sweeps: BTreeMap<JobKey, SweepSync>,
    janitor: Janitor,
    unstarted: UnstartedSync,
    /// What to publish so that commands can find this agent.
    registration: Option<AgentRegistration>,
    next_registration_at: Time,
    /// The current failures, by job. The key `None` is a failure that holds up all jobs.
    faults: BTreeMap<Option<JobKey>, SyncFault>,
    last_tick: Time,
    /// When the dormant jobs next get a tick.
    next_dormant_tick_at: Time,
}

struct SyncFault {
    message: String,
    retry_at: Time,
}

/// The figures of trials that have not been written to their sweep yet, by the trial's id.
type TrialReports = BTreeMap<String, SweepSums>;

/// Why [`ClusterSync::tick`] is called.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Regular,
    /// A query is waiting for the latest figures, so stale jobs are read again.
    Queried,
    /// The agent is stopping: publish what is left, and release the leases.
    Last,
}

impl ClusterSync {
    pub fn new(context: SyncContext, registration: Option<AgentRegistration>) -> Self {
        Self {
            context,
            jobs: BTreeMap::new(),
            workloads: Workloads::default(),
            sweeps: BTreeMap::new(),
            janitor: Janitor::default(),
            unstarted: UnstartedSync::default(),
            registration,
            next_registration_at: 0.0,
            faults: BTreeMap::new(),
            last_tick: 0.0,
            next_dormant_tick_at: 0.0,
        }
    }

    pub fn start(self) -> io::Result<Worker> {
        let link = self.context.cluster_link.clone();
        Ok(Worker::start("exchange", |stop| self.run(&stop))?.woken_by(move || link.request_sync()))
    }

    fn run(mut self, stop: &Stop) {
        let link = self.context.cluster_link.clone();
        while !stop.is_requested() {
            let next = link.run_pass(|is_awaited| {
                self.tick(if is_awaited { Pass::Queried } else { Pass::Regular }, time::now())
            });
            link.wait_for_request(Duration::from_secs_f64(
                (next - time::now()).clamp(0.01, IDLE_TICK_SECS),
            ));
        }
        self.tick(Pass::Last, time::now());
    }

    /// Does whatever is due at `now`. Returns when to call this again.
    pub fn tick(&mut self, pass: Pass, now: Time) -> Time {
        if now < std::mem::replace(&mut self.last_tick, now) - LEASE_TERM_SECS {
            warn!("the clock has been set back; reading the exchange again");
            self.jobs.values_mut().for_each(|job| job.leave(&mut self.context));
            self.jobs.clear();
            self.sweeps.clear();
            self.janitor = Janitor::default();
            self.unstarted = UnstartedSync::default();
            self.faults.clear();
            self.workloads = Workloads::default();
            self.next_dormant_tick_at = 0.0;
        }
        self.match_workloads();
        self.faults.retain(|key, _| {
            key.as_ref()
                .is_none_or(|key| self.jobs.contains_key(key) || self.sweeps.contains_key(key))
        });

        let is_backing_off =
            self.faults.get(&None).is_some_and(|fault| now < fault.retry_at && pass != Pass::Last);
        if !is_backing_off {
            let outcome = self.tick_all(pass, now);
            self.record_outcome(None, outcome, now);
        }
        if self.faults.contains_key(&None) {
            self.context.registry.extend_exports_during_outage(now);
            self.context.pods.record_exchange_outage(now);
        }
        *lock(&self.context.registry.health().exchange_fault) =
            self.faults.values().next().map(|fault| fault.message.clone());
        let due = self.jobs.values().filter_map(JobSync::next_tick);
        due.map(|at| if at > now { at.min(now + ACTIVE_TICK_SECS) } else { now + ACTIVE_TICK_SECS })
            .fold(now + IDLE_TICK_SECS, f64::min)
    }

    /// Starts and stops syncs, so that there is one for each workload in the registry.
    fn match_workloads(&mut self) {
        // An event file cannot be moved once it has been published.
        self.context.registry.place_event_files(Urgency::Listing, time::now());
        let known = std::mem::replace(&mut self.workloads, self.context.registry.workloads());
        if Arc::ptr_eq(&known, &self.workloads) {
            return;
        }
        let is_gone = |key: &JobKey, job: &mut JobSync| {
            !self.workloads.get(key).is_some_and(|workload| job.is_for(workload))
        };
        self.jobs.extract_if(.., is_gone).for_each(|(_, mut gone)| gone.leave(&mut self.context));
        for (key, workload) in self.workloads.iter() {
            if !self.jobs.contains_key(key) {
                self.jobs.insert(key.clone(), JobSync::new(JobHandle::new(key), workload.clone()));
                self.next_dormant_tick_at = 0.0;
            }
        }
    }

    /// Ticks the jobs, the sweeps and the janitor. Fails only with an error that holds up all jobs.
    fn tick_all(&mut self, pass: Pass, now: Time) -> Result<()> {
        let mut jobs = std::mem::take(&mut self.jobs);
        let outcome = self.tick_jobs(&mut jobs, pass, now);
        self.jobs = jobs;
        outcome?;
        for key in Vec::from_iter(self.sweeps.keys().cloned()) {
            if pass != Pass::Last && self.retry_at(&key).is_some_and(|at| now < at) {
                continue;
            }
            let Some(sweep) = self.sweeps.get_mut(&key) else { continue };
            let outcome = sweep.tick(&mut self.context, pass, now);
            if sweep.is_idle(now) {
                sweep.handle.forget(&mut self.context);
                self.sweeps.remove(&key);
            }
            self.record_job_outcome(key, outcome, now)?;
        }
        if pass == Pass::Last {
            return self.janitor.leave(&mut self.context);
        }
        for (key, election) in self.janitor.tick(&mut self.context, now)? {
            self.adopt(key, election);
        }
        self.unstarted.tick(&mut self.context, &self.janitor, now)?;
        if now >= self.next_registration_at
            && let Some(agent) = &mut self.registration
        {
            agent.written = Some(Timestamp(now));
            self.next_registration_at = now + REGISTRATION_INTERVAL_SECS;
            self.context.backend.register(agent)?;
        }
        Ok(())
    }

    fn tick_jobs(
        &mut self,
        jobs: &mut BTreeMap<JobKey, JobSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        let mut reads = 0;
        let includes_dormant = pass != Pass::Regular || now >= self.next_dormant_tick_at;
        if includes_dormant {
            self.next_dormant_tick_at = now + IDLE_TICK_SECS - ACTIVE_TICK_SECS / 2.0;
        }
        for (key, job) in jobs.iter_mut().filter(|(_, job)| includes_dormant || !job.is_dormant()) {
            let retry_at = self.retry_at(key);
            if retry_at.is_some_and(|at| now < at) {
                continue;
            }
            if reads >= MAX_READS_PER_TICK && !job.is_active() {
                self.next_dormant_tick_at = now;
                continue;
            }
            let context = &mut self.context;
            let sweeps = &mut self.sweeps;
            let outcome = catch_job_panic(key, || Some(job.tick(context, sweeps, pass, now)));
            reads += usize::from(job.handle.read_at == now);
            let outcome = outcome.unwrap_or_else(|| {
                bail!("computing its figures failed; this is a bug in goodput, so please report it")
            });
            if retry_at.is_some() || outcome.is_err() {
                self.record_job_outcome(key.clone(), outcome, now)?;
            }
        }
        Ok(())
    }

    /// Returns when to retry a job that has failed, or `None` if it has not.
    fn retry_at(&self, key: &JobKey) -> Option<Time> {
        // This is the usual case, and it avoids cloning the key.
        if self.faults.is_empty() {
            return None;
        }
        self.faults.get(&Some(key.clone())).map(|fault| fault.retry_at)
    }

    fn adopt(&mut self, key: JobKey, election: LeaderElection) {
        info!(job = key.name, "adopting a job that nobody exports");
        if key.is_sweep() {
            self.sweeps.entry(key).or_insert_with_key(SweepSync::new).adopt(election);
        } else {
            let workload = self.context.registry.get_or_create_workload(&key);
            self.jobs
                .entry(key)
                .or_insert_with_key(|key| JobSync::new(JobHandle::new(key), workload))
                .adopt(election);
        }
    }

    /// Records the outcome of one job's tick. Passes the error on only if the exchange is
    /// unreachable.
    fn record_job_outcome(&mut self, key: JobKey, outcome: Result<()>, now: Time) -> Result<()> {
        match outcome {
            Err(error) if error.is::<Unreachable>() => {
                // Perhaps only this job's requests time out. It waits longer, so that the other
                // jobs go first next time.
                self.faults.insert(
                    Some(key),
                    SyncFault {
                        message: error.to_string(),
                        retry_at: now + 2.0 * RETRY_DELAY_SECS,
                    },
                );
                return Err(error);
            }
            Err(error) => {
                let message = format!("cannot share the job {:?}", key.name);
                self.record_outcome(Some(key), Err(error.context(message)), now);
            }
            Ok(()) => self.record_outcome(Some(key), Ok(()), now),
        }
        Ok(())
    }

    /// Sets or clears a failure, and logs it when it first appears.
    fn record_outcome(&mut self, key: Option<JobKey>, outcome: Result<()>, now: Time) {
        let Err(error) = outcome else {
            if self.faults.remove(&key).is_some() && key.is_none() {
                info!("the exchange is reachable again");
            }
            return;
        };
        let message = format!("{error:#}");
        let retry_at = now + RETRY_DELAY_SECS * (0.5 + self.context.rng.f64());
        self.context
            .registry
            .health()
            .exchange_failures
            .fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if self.faults.insert(key, SyncFault { message: message.clone(), retry_at }).is_none() {
            warn!("{message}");
        }
    }
}

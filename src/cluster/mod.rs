//! The thread that takes part in the exchange. All that it does is a function of the registry, the
//! carrier and a given time, so a whole cluster of them can be simulated.

mod backoff;
mod change_detector;
mod janitor;
mod job_handle;
mod job_sync;
mod leader;
mod publish_plan;
mod sweep_sync;
mod sync_schedule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::{info, warn};

use crate::model::job_key::JobKey;
use crate::model::snapshot::{SweepSums, Timestamp};
use crate::output::progress::ExportTracker;
use crate::platform::exchange::{AgentRegistration, Backend, LeaderElection, TERM, Unreachable};
use crate::platform::kubernetes::{Pods, WorkloadWatcher};
use crate::state::cluster_link::ClusterLink;
use crate::state::contain::contained;
use crate::state::registry::{Registry, Workloads};
use crate::util::sync::lock;
use crate::util::time::{self, Time};
use crate::util::worker::{Stop, Worker};
use janitor::Janitor;
use job_handle::JobHandle;
use job_sync::JobSync;
use sweep_sync::SweepSync;

/// How soon something new in a log is noticed, where there is a job and where there is none.
const TICK: f64 = 0.5;
const IDLE_TICK: f64 = 2.0;
const RETRY: f64 = 5.0;
const INTRODUCTION: f64 = 600.0;
/// So that a backlog of old logs holds up no lease.
const MAX_READS: usize = 64;

/// What every job's share works with.
pub struct SyncContext {
    pub carrier: Box<dyn Backend>,
    pub overseer: Option<WorkloadWatcher>,
    pub registry: Arc<Registry>,
    pub cluster_link: Arc<ClusterLink>,
    pub pods: Arc<Pods>,
    pub exported: Arc<ExportTracker>,
    pub node: String,
    pub rng: fastrand::Rng,
}

pub struct ClusterSync {
    post: SyncContext,
    shares: BTreeMap<JobKey, JobSync>,
    /// Those that the shares are of.
    workloads: Workloads,
    sweeps: BTreeMap<JobKey, SweepSync>,
    janitor: Janitor,
    introduction: Option<AgentRegistration>,
    introduce_at: Time,
    /// By the job that it is about.
    faults: BTreeMap<Option<JobKey>, (String, Time)>,
    last_tick: Time,
    /// When the dormant shares next have a turn.
    dormant_at: Time,
}

/// The figures of trials that are yet to be told to their sweeps, by the trial's id.
type Reports = BTreeMap<String, SweepSums>;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Regular,
    /// Somebody is waiting for the jobs' latest figures.
    Asked,
    Last,
}

impl ClusterSync {
    pub fn new(post: SyncContext, introduction: Option<AgentRegistration>) -> Self {
        let (shares, workloads, sweeps, janitor, faults) = Default::default();
        Self {
            post,
            shares,
            workloads,
            sweeps,
            janitor,
            introduction,
            introduce_at: 0.0,
            faults,
            last_tick: 0.0,
            dormant_at: 0.0,
        }
    }

    pub fn start(self) -> io::Result<Worker> {
        let link = self.post.cluster_link.clone();
        Ok(Worker::start("exchange", |stop| self.run(&stop))?.woken_by(move || link.request_sync()))
    }

    fn run(mut self, stop: &Stop) {
        let link = self.post.cluster_link.clone();
        while !stop.is_asked() {
            let next = link.run_pass(|is_awaited| {
                self.tick(if is_awaited { Pass::Asked } else { Pass::Regular }, time::now())
            });
            link.wait_for_request(Duration::from_secs_f64(
                (next - time::now()).clamp(0.01, IDLE_TICK),
            ));
        }
        self.tick(Pass::Last, time::now());
    }

    /// Does what is due. Returns when to be called again.
    pub fn tick(&mut self, pass: Pass, now: Time) -> Time {
        if now < std::mem::replace(&mut self.last_tick, now) - TERM {
            warn!("the clock has been set back; reading the exchange again");
            self.shares.values_mut().for_each(|share| share.leave(&mut self.post));
            (self.shares, self.sweeps, self.janitor, self.faults) = Default::default();
            (self.workloads, self.dormant_at) = Default::default();
        }
        self.follow_workloads();
        self.faults.retain(|key, _| {
            key.as_ref()
                .is_none_or(|key| self.shares.contains_key(key) || self.sweeps.contains_key(key))
        });

        let is_resting =
            self.faults.get(&None).is_some_and(|(_, until)| now < *until && pass != Pass::Last);
        if !is_resting {
            let outcome = self.work(pass, now);
            self.note(None, outcome, now);
        }
        if self.faults.contains_key(&None) {
            self.post.registry.extend_exports_during_outage(now);
            self.post.pods.note_exchange_outage(now);
        }
        *lock(&self.post.registry.health().exchange_fault) =
            self.faults.values().next().map(|(fault, _)| fault.clone());
        let due = self.shares.values().filter_map(JobSync::next_tick);
        due.map(|at| if at > now { at.min(now + TICK) } else { now + TICK })
            .fold(now + IDLE_TICK, f64::min)
    }

    fn follow_workloads(&mut self) {
        let known = std::mem::replace(&mut self.workloads, self.post.registry.workloads());
        if Arc::ptr_eq(&known, &self.workloads) {
            return;
        }
        let is_gone = |key: &JobKey, own: &mut JobSync| {
            !self.workloads.get(key).is_some_and(|it| own.is_of(it))
        };
        self.shares.extract_if(.., is_gone).for_each(|(_, mut gone)| gone.leave(&mut self.post));
        for (key, workload) in self.workloads.iter() {
            if !self.shares.contains_key(key) {
                self.shares
                    .insert(key.clone(), JobSync::new(JobHandle::new(key), workload.clone()));
                self.dormant_at = 0.0;
            }
        }
    }

    /// An error is one that holds up all jobs.
    fn work(&mut self, pass: Pass, now: Time) -> Result<()> {
        let mut shares = std::mem::take(&mut self.shares);
        let outcome = self.give_turns(&mut shares, pass, now);
        self.shares = shares;
        outcome?;
        for key in Vec::from_iter(self.sweeps.keys().cloned()) {
            if pass != Pass::Last && self.retry_at(&key).is_some_and(|at| now < at) {
                continue;
            }
            let Some(sweep) = self.sweeps.get_mut(&key) else { continue };
            let outcome = sweep.tick(&mut self.post, pass, now);
            if sweep.is_idle(now) {
                sweep.link.forget(&mut self.post);
                self.sweeps.remove(&key);
            }
            self.note_of_job(key, outcome, now)?;
        }
        if pass == Pass::Last {
            return self.janitor.leave(&mut self.post);
        }
        for (key, tenure) in self.janitor.tick(&mut self.post, now)? {
            self.adopt(key, tenure);
        }
        if let Some(agent) = self.introduction.as_mut().filter(|_| now >= self.introduce_at) {
            (agent.written, self.introduce_at) = (Some(Timestamp(now)), now + INTRODUCTION);
            self.post.carrier.introduce(agent)?;
        }
        Ok(())
    }

    fn give_turns(
        &mut self,
        shares: &mut BTreeMap<JobKey, JobSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        let (mut reads, is_all) = (0, pass != Pass::Regular || now >= self.dormant_at);
        if is_all {
            self.dormant_at = now + IDLE_TICK - TICK / 2.0;
        }
        for (key, share) in shares.iter_mut().filter(|(_, own)| is_all || !own.is_dormant()) {
            let retry_at = self.retry_at(key);
            if retry_at.is_some_and(|at| now < at) {
                continue;
            }
            if reads >= MAX_READS && !share.is_active() {
                self.dormant_at = now;
                continue;
            }
            let (post, sweeps) = (&mut self.post, &mut self.sweeps);
            let outcome = contained(key, || Some(share.tick(post, sweeps, pass, now)));
            reads += usize::from(share.link.read_at == now);
            let outcome = outcome.unwrap_or_else(|| bail!("it cannot be accounted for"));
            if retry_at.is_some() || outcome.is_err() {
                self.note_of_job(key.clone(), outcome, now)?;
            }
        }
        Ok(())
    }

    /// `None` for a job that has no fault. As a rule none has, and then no key is copied.
    fn retry_at(&self, key: &JobKey) -> Option<Time> {
        if self.faults.is_empty() {
            return None;
        }
        self.faults.get(&Some(key.clone())).map(|(_, until)| *until)
    }

    fn adopt(&mut self, key: JobKey, tenure: LeaderElection) {
        info!(job = key.name, "adopting a job that nobody exports");
        if key.is_sweep() {
            self.sweeps.entry(key).or_insert_with_key(SweepSync::new).adopt(tenure);
        } else {
            let workload = self.post.registry.get_or_create_workload(&key);
            self.shares
                .entry(key)
                .or_insert_with_key(|key| JobSync::new(JobHandle::new(key), workload))
                .adopt(tenure);
        }
    }

    fn note_of_job(&mut self, key: JobKey, outcome: Result<()>, now: Time) -> Result<()> {
        match outcome {
            Err(error) if error.is::<Unreachable>() => {
                // It may be this job's alone, so the others come first next time.
                self.faults.insert(Some(key), (error.to_string(), now + 2.0 * RETRY));
                return Err(error);
            }
            Err(error) => {
                let context = format!("cannot share the job {:?}", key.name);
                self.note(Some(key), Err(error.context(context)), now);
            }
            Ok(()) => self.note(Some(key), Ok(()), now),
        }
        Ok(())
    }

    fn note(&mut self, key: Option<JobKey>, outcome: Result<()>, now: Time) {
        let Err(error) = outcome else {
            if self.faults.remove(&key).is_some() && key.is_none() {
                info!("the exchange answers again");
            }
            return;
        };
        let (fault, until) = (format!("{error:#}"), now + RETRY * (0.5 + self.post.rng.f64()));
        self.post
            .registry
            .health()
            .exchange_failures
            .fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if self.faults.insert(key, (fault.clone(), until)).is_none() {
            warn!("{fault}");
        }
    }
}

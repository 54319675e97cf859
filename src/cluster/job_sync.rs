//! Keeps one workload in step with the exchange: syncs its sources, and takes the job's lease when
//! that falls to this agent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::backoff::Backoff;
use super::change_detector::{self, ChangeDetector};
use super::job_handle::JobHandle;
use super::leader::{Leader, Round};
use super::publish_plan::{PublishContext, PublishPlan, PublishPlanner, SLOW_REFRESH_SECS};
use super::slow_gpus::SlowPeriodsUpdate;
use super::sweep_sync::SweepSync;
use super::sync_schedule::{MIN_SYNC_INTERVAL_SECS, NodeRole, SyncSchedule};
use super::{Pass, SyncContext, separation};
use crate::model::gpu_usage::GpuUsage;
use crate::model::job_key::JobKey;
use crate::model::pod_run::Separation;
use crate::model::snapshot::{AccountedJob, Status};
use crate::platform::exchange::{
    JobRecords, JobStatusSummary, LEASE_TERM_SECS, LeaderElection, LeaseState, NamespaceGone,
    SharedJob, SharedSource,
};
use crate::state::workload::Workload;
use crate::util::sync::lock;
use crate::util::time::Time;

/// How many of the nodes that published last watch the lease. More would survive more failures at
/// once, and cost more reads.
const STANDBY_NODES: usize = 3;
/// How long a log that shows no training is rechecked, in case it belongs to a quiet rank of a job
/// that trains on another node.
const QUIET_RANK_WINDOW_SECS: f64 = 3600.0;
/// How often a node reads a job of which it has only a pod with no log.
const USAGE_READ_INTERVAL_SECS: f64 = 120.0;
/// How often a node that publishes nothing checks whether the job has become separate runs. Every
/// node of a large job may read this often.
const UNPUBLISHED_RUN_RECHECK_SECS: f64 = 600.0;

/// The protocol's state for one workload on this agent. The parent module describes the states.
///
/// `ClusterSync` calls [`Self::tick`] regularly, and [`Self::leave`] before it drops this value.
/// The workload's lock is shared with the threads that read logs and answer queries, so it is never
/// held during a request to the exchange.
pub struct JobSync {
    pub handle: JobHandle,
    workload: Arc<Mutex<Workload>>,
    /// The handle's records, decoded. The workload has the same value.
    shared: Arc<SharedJob>,
    /// `Some` while this agent has the lease.
    leader: Option<Box<Leader>>,
    planner: PublishPlanner,
    changes: ChangeDetector,
    /// The local sources' version at the last check for changes. `None` if there are none to share,
    /// or to force a check.
    version: Option<u64>,
    /// A counter of the local sources' events, and the time of the last GPU fault, at that check.
    activity: (u64, Option<Time>),
    /// How many of the GPUs on this node were stragglers at the last tick.
    straggler_count: usize,
    schedule: SyncSchedule,
    /// This agent watches the lease, and takes it when it is free.
    is_standby: bool,
    /// The latest job's status at the last sync. `None` while no source is known to train.
    status: Option<Status>,
    backoff: Backoff,
    /// The `separation::refresh_period` of the leader's last round.
    refresh_period: Option<u64>,
}

impl JobSync {
    /// Continues from the records that the workload already has, as after a restart of the agent.
    pub fn new(mut handle: JobHandle, workload: Arc<Mutex<Workload>>) -> Self {
        let shared = lock(&workload).shared_job().clone();
        handle.records.merge(&shared.records);
        Self {
            handle,
            workload,
            shared,
            leader: None,
            planner: PublishPlanner::default(),
            changes: ChangeDetector::default(),
            version: None,
            activity: (0, None),
            straggler_count: 0,
            schedule: SyncSchedule::new(),
            is_standby: false,
            status: None,
            backoff: Backoff::default(),
            refresh_period: None,
        }
    }

    pub fn is_for(&self, workload: &Arc<Mutex<Workload>>) -> bool {
        Arc::ptr_eq(&self.workload, workload)
    }

    /// Takes on a job that the janitor found without a leader. The next tick takes its lease.
    pub fn adopt(&mut self, election: LeaderElection) {
        if !self.handle.election.is_ours() {
            self.handle.election = election;
            self.is_standby = true;
            lock(&self.workload).set_leader(true);
        }
    }

    /// Whether this agent leads the job, or the job has not finished.
    pub fn is_active(&self) -> bool {
        self.leader.is_some() || self.is_unfinished()
    }

    /// Whether the workload trains on no node, as far as this agent knows.
    pub fn is_dormant(&self) -> bool {
        self.status.is_none() && self.leader.is_none() && !self.is_standby
    }

    /// Returns the time of the next scheduled sync, or `None` if the idle tick is soon enough.
    pub fn next_tick(&self) -> Option<Time> {
        (self.is_active() || self.schedule.next_at < f64::MAX && self.status.is_some())
            .then_some(self.schedule.next_at)
    }

    /// Stops watching and exporting the job. This does not release the lease.
    pub fn leave(&mut self, context: &mut SyncContext) {
        self.handle.forget(context);
        if let Some(workload_watcher) = &mut context.workload_watcher {
            workload_watcher.forget(&self.handle.key);
        }
        lock(&self.workload).stop_leading();
    }

    /// Checks for local changes, maintains the lease, and then reads and writes if either is due.
    pub fn tick(
        &mut self,
        context: &mut SyncContext,
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        self.detect_changes(context, now);
        self.watch_gpus(context, now);
        self.maintain_lease(context, false, now)?;
        if pass != Pass::Last {
            self.backoff.check(now)?;
        }
        let outcome = self.read_and_write(context, sweeps, pass, now);
        self.backoff.record(outcome, now)
    }

    /// Runs a sync and the leader's round, whichever are due, and writes their changes together.
    fn read_and_write(
        &mut self,
        context: &mut SyncContext,
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        let is_sync_due = now >= self.schedule.next_at.min(self.next_refresh_at(context, now))
            || (pass == Pass::Last && self.schedule.is_dirty && self.is_active());
        let is_round_due =
            self.leader.as_ref().is_some_and(|leader| leader.is_due(now) || pass == Pass::Last);
        let is_awaited = {
            let workload = lock(&self.workload);
            let is_old = now - self.handle.read_at > USAGE_READ_INTERVAL_SECS;
            workload.awaits_exchange_read() || (is_old && workload.is_followed_for_usage(now))
        };
        if is_sync_due
            || is_round_due
            || is_awaited
            || (pass == Pass::Queried && self.is_stale(now))
        {
            self.read(context, now)?;
        }
        if self.separate_runs(context, is_sync_due, now)? || !(is_sync_due || is_round_due) {
            return Ok(());
        }
        self.refresh_separation(context, now)?;
        let mut draft = self.handle.records.clone();
        let plan = is_sync_due.then(|| self.draft_changes(context, &mut draft, pass, now));
        let has_draft_changes = draft != self.handle.records;
        if has_draft_changes {
            self.is_standby = true;
            // Create the lease before writing, so that the janitor can find the job if this agent
            // dies.
            self.maintain_lease(context, true, now)?;
        }
        let may_repair = self.leader.is_some() || (self.is_unfinished() && self.is_standby);
        let is_writing = has_draft_changes || (may_repair && self.handle.needs_repair(now));
        let summary = self.leader.as_mut().and_then(|leader| {
            let is_forced = is_writing || pass == Pass::Last;
            let round = Round { handle: &self.handle, workload: &self.workload, is_forced };
            leader.reconcile(context, round, sweeps, &mut draft, now)
        });
        if is_writing || summary.is_some() {
            let workload = lock(&self.workload);
            // Sources that compaction has trimmed are meaningless without the compacted history.
            if let Some(history) = workload.unpublished_history() {
                draft.put_history(history, context.registry.settings().accounting.redaction);
            }
            drop(workload);
            draft.thin(&self.shared, context.registry.settings().accounting.redaction);
            if !self.write(context, draft, summary.as_ref(), now)? {
                return Ok(());
            }
            self.update_workload(plan.as_ref().map_or(&[], |plan| &plan.sources));
            if let Some((leader, summary)) = self.leader.as_mut().zip(summary) {
                leader.record_write(&self.workload, summary, now);
            }
        }
        if let Some(plan) = plan {
            self.finish_sync(context, &plan, now);
        }
        if pass == Pass::Last {
            self.handle.election.release(&mut *context.backend, &self.handle.address)?;
        } else if self.leader.as_deref().is_some_and(Leader::is_done) {
            self.handle.election.remove_lease(&mut *context.backend, &self.handle.address)?;
        }
        self.apply_lease_state(context, now)
    }

    /// Ends the workload if its pods are independent runs, as this node finds in a sync or as
    /// another has found. Returns whether nothing else may be written.
    fn separate_runs(
        &mut self,
        context: &mut SyncContext,
        is_sync_due: bool,
        now: Time,
    ) -> Result<bool> {
        let key = &self.handle.key;
        let separation = if let Some(basis) = self.handle.records.separation() {
            Separation { workload: key.clone(), basis }
        } else if is_sync_due
            && self.version.is_some()
            && let Some(due) = context.registry.due_separation(key, now)
        {
            if !separation::publish(context, &mut self.handle, &self.workload, &due, now)? {
                self.schedule.next_at = now + context.rng.f64() * MIN_SYNC_INTERVAL_SECS;
                return Ok(true);
            }
            due
        } else {
            return Ok(false);
        };
        context.registry.separate_runs(&separation);
        self.update_workload(&[]);
        self.is_standby = false;
        self.stop_leading(context, now).map(|()| true)
    }

    /// Keeps the marker of the workload that this run has left, if this agent leads the run.
    fn refresh_separation(&mut self, context: &mut SyncContext, now: Time) -> Result<()> {
        let period = separation::refresh_period(context, now);
        if self.leader.is_some()
            && self.is_unfinished()
            && self.refresh_period.replace(period).is_some_and(|last| last != period)
        {
            let separation = lock(&self.workload).separation();
            return separation
                .map_or(Ok(()), |left| separation::refresh_marker(context, &left, now));
        }
        Ok(())
    }

    /// Writes the draft, and returns whether it was stored. After a lost race, schedules another
    /// sync.
    fn write(
        &mut self,
        context: &mut SyncContext,
        draft: JobRecords,
        summary: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        let written = if self.may_have_missed_the_end() {
            self.handle.write_in_namespace(context, draft, summary, now)
        } else {
            self.handle.write(context, draft, summary, now)
        };
        match written {
            Ok(true) => Ok(true),
            Ok(false) => {
                self.schedule.next_at = now + context.rng.f64() * MIN_SYNC_INTERVAL_SECS;
                Ok(false)
            }
            Err(error) if error.is::<NamespaceGone>() && self.may_have_missed_the_end() => {
                self.stop_leading(context, now).map(|()| false)
            }
            // The write may never succeed, and there is nothing left to export.
            Err(error) if self.leader.as_deref().is_some_and(Leader::is_over) => {
                self.stop_leading(context, now).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the job was in the exchange before, but had neither an object nor a lease when this
    /// agent became leader. If its namespace is gone too, an earlier leader has exported all of the
    /// job, and this node's copy is outdated.
    fn may_have_missed_the_end(&self) -> bool {
        self.handle.election.is_newly_created()
            && self.leader.as_deref().is_some_and(Leader::is_before_first_write)
            && !self.handle.has_any_object()
            && !(self.handle.records.is_empty() && lock(&self.workload).pins().is_empty())
    }

    /// Removes the lease, and writes nothing more until a local source has news.
    fn stop_leading(&mut self, context: &mut SyncContext, now: Time) -> Result<()> {
        self.handle.election.remove_lease(&mut *context.backend, &self.handle.address)?;
        self.apply_lease_state(context, now)?;
        self.status = None;
        self.schedule.is_dirty = false;
        self.schedule.next_at = f64::MAX;
        Ok(())
    }

    fn is_unfinished(&self) -> bool {
        self.status.is_some_and(|status| !status.is_final())
    }

    fn is_training_or_stalled(&self) -> bool {
        matches!(self.status, Some(Status::Training | Status::Stalled))
    }

    /// Schedules a sync if the local sources have changed.
    fn detect_changes(&mut self, context: &mut SyncContext, now: Time) {
        let workload = lock(&self.workload);
        let (version, activity) = workload.shareable_progress(&context.pods, now);
        if version == self.version {
            return;
        }
        let last_fault = workload.gpu_usage().faults.last().map(|fault| fault.at);
        let activity = (activity, last_fault);
        let was_known = std::mem::replace(&mut self.version, version).is_some();
        let has_no_new_event =
            std::mem::replace(&mut self.activity, activity) == activity && was_known;
        // The new lines matched no rule, and a sync is scheduled already, so skip building digests.
        if has_no_new_event
            && self.schedule.next_at < f64::MAX
            && self.status.is_some() == workload.trains()
        {
            return self.schedule.record_unmatched_lines(now);
        }
        let sources = workload.shareable_sources(&context.pods, now);
        let topics = self.changes.update(&sources, last_fault);
        let trains = sources.iter().any(|source| source.digest.is_training());
        let is_first_training = trains && self.status.is_none();
        if is_first_training {
            self.status = Some(Status::Initializing);
        }
        self.schedule.record_change(
            change_detector::estimate_node_count(&sources, &self.shared),
            is_first_training,
            now,
        );
        let is_prompt = self.schedule.is_publisher(self.leader.is_some(), now)
            || (trains && sources.iter().any(change_detector::is_first_rank));
        self.schedule.schedule_for_topics(
            &topics,
            &self.planner.covered_topics,
            is_prompt,
            &mut context.rng,
            now,
        );
    }

    /// Schedules a sync if a local GPU has become a straggler or has recovered. A node with GPUs
    /// also keeps reading the exchange while its log is silent, to compare them with other nodes'.
    fn watch_gpus(&mut self, context: &mut SyncContext, now: Time) {
        if !self.is_unfinished() {
            return;
        }
        let workload = lock(&self.workload);
        let periods = workload.gpu_usage().slow_periods.iter();
        let count = periods.filter(|period| period.is_ongoing && period.is_lasting()).count();
        if std::mem::replace(&mut self.straggler_count, count) != count {
            self.schedule.schedule_join(&mut context.rng, now);
        } else if self.schedule.next_at == f64::MAX && workload.holds_gpus(now) {
            self.schedule.schedule_recheck(&mut context.rng, now);
        }
    }

    fn slow_periods_update<'a>(&'a self, node: &'a str) -> SlowPeriodsUpdate<'a> {
        let updated = lock(&self.workload).slow_periods_to_publish(node);
        SlowPeriodsUpdate { published: &self.shared.slow_periods, updated, node }
    }

    /// Returns when this node's published data is due for a refresh, or `f64::MAX` for never.
    fn next_refresh_at(&self, context: &SyncContext, now: Time) -> Time {
        if self.status.is_none() || !(self.schedule.is_dirty || self.is_training_or_stalled()) {
            return f64::MAX;
        }
        let has_latest_step = self.shared.latest_step_source().is_some_and(|(source, _)| {
            source.node() == context.node && !source.digest.has_exited()
        });
        let has_gpus = || {
            self.shared.gpu_usage.contains_key(&context.node)
                && lock(&self.workload).holds_gpus(now)
        };
        let role = NodeRole { is_leader: self.leader.is_some(), has_latest_step };
        self.schedule.next_refresh_at(
            role,
            has_gpus,
            self.handle.write_interval(context),
            context.registry.settings().timeout_secs,
            now,
        )
    }

    /// Whether the last read is too old to answer a query from.
    fn is_stale(&self, now: Time) -> bool {
        self.version.is_some()
            && now - self.handle.read_at > self.schedule.max_read_age(self.status, now)
    }

    fn read(&mut self, context: &mut SyncContext, now: Time) -> Result<()> {
        let was_empty = self.handle.records.is_empty();
        if self.handle.read(context, now)? {
            let before = self.shared.clone();
            self.update_workload(&[]);
            // Another leader has written in the meantime, so start again from its state.
            if let Some(leader) = &mut self.leader
                && before.leader_state != self.shared.leader_state
            {
                **leader = Leader::new(&self.shared, now);
            }
            if was_empty {
                self.version = None;
                self.schedule.schedule_join(&mut context.rng, now);
            }
        }
        lock(&self.workload).record_exchange_read(now);
        Ok(())
    }

    /// Decodes the handle's records, and passes the result to the workload.
    fn update_workload(&mut self, written: &[SharedSource]) {
        Arc::make_mut(&mut self.shared).update(&self.handle.records, written);
        lock(&self.workload).set_shared_job(self.shared.clone(), self.leader.is_some());
    }

    /// Compares the local sources and GPU usage with the exchange, and adds to `draft` what this
    /// node should publish.
    fn draft_changes(
        &mut self,
        context: &SyncContext,
        draft: &mut JobRecords,
        pass: Pass,
        now: Time,
    ) -> PublishPlan {
        let registry = &context.registry;
        let key = &self.handle.key.clone();
        lock(&self.workload).compare_gpus(Some(&context.node));
        let jobs = Workload::jobs(&self.workload, key, now, registry.settings());
        let was_unfinished = self.is_unfinished();
        self.status = jobs.last().map(|job: &AccountedJob| job.status);
        if was_unfinished && !self.is_unfinished() {
            self.schedule.ended_at = now;
        }
        let local: Vec<SharedSource> = lock(&self.workload).shareable_sources(&context.pods, now);
        // Nothing trains, or the job is older than what is kept.
        if self.status.is_none() {
            let is_young =
                local.iter().any(|source| now - source.found_at < QUIET_RANK_WINDOW_SECS);
            return PublishPlan { may_have_more: is_young, ..PublishPlan::default() };
        }
        if self.is_unfinished() {
            let running = local.iter().filter(|source| !source.digest.has_exited());
            running.for_each(|source| self.handle.record_pod_start(source.found_at));
        }
        let inputs = PublishContext {
            shared: &self.shared,
            write_interval: self.handle.write_interval(context),
            now,
            is_leader: self.leader.is_some(),
            has_recent_news: self.schedule.has_recent_news(now),
            is_last: pass == Pass::Last,
            is_running: self.is_training_or_stalled(),
            compute_jobs: &|sources| {
                Workload::jobs_from_sources(&self.workload, key, sources, now, registry.settings())
            },
        };
        let plan = self.planner.choose(&local, &inputs);
        plan.sources
            .iter()
            .for_each(|source| draft.put_source(source, registry.settings().accounting.redaction));

        let workload = lock(&self.workload);
        let gpu_usage = workload.gpu_usage();
        let copy = self.shared.gpu_usage.get(&context.node);
        let published_faults =
            || self.shared.gpu_usage.values().flat_map(|(_, usage)| &usage.faults);
        // A GPU fault is published unless the exchange has it, or two others from about that time.
        let has_fault = gpu_usage.faults.last().is_some_and(|fault| {
            let near: Vec<_> = published_faults()
                .filter(|other| (other.at - fault.at).abs() < SLOW_REFRESH_SECS)
                .collect();
            near.len() < 2 && !near.contains(&fault)
        });
        let held_until = |usage: &GpuUsage| usage.holdings.last().map(|last| last.to);
        let is_gpu_usage_due = match copy {
            Some((at, copy)) => {
                // Other nodes estimate this node's energy until it writes, so a job's end is
                // published at once.
                let is_urgent = gpu_usage.latest_job_boundary() > copy.latest_job_boundary();
                held_until(gpu_usage) > held_until(copy)
                    && (is_urgent || now - at >= SLOW_REFRESH_SECS / 2.0)
            }
            None => held_until(gpu_usage).is_some(),
        };
        if has_fault || (is_gpu_usage_due && (plan.is_core || !plan.sources.is_empty())) {
            draft.put_gpu_usage(&context.node, &workload.gpu_usage_to_publish(&context.node), now);
        }
        drop(workload);
        let is_written_anyway = *draft != self.handle.records;
        // A write after the job's end would bring back its lease.
        if is_written_anyway || self.is_unfinished() {
            self.slow_periods_update(&context.node).add_to(draft, is_written_anyway, now);
        }
        plan
    }

    /// Records a completed sync, and schedules the next one.
    fn finish_sync(&mut self, context: &mut SyncContext, plan: &PublishPlan, now: Time) {
        let has_published = !plan.sources.is_empty()
            || self
                .shared
                .gpu_usage
                .get(&context.node)
                .is_some_and(|(written_at, _)| *written_at == now);
        self.schedule.record_sync(plan, has_published, self.status.is_some(), now);
        self.is_standby =
            self.shared.nodes().iter().take(STANDBY_NODES).any(|node| *node == context.node);
        self.handle.election.recheck_soon();
        if plan.may_have_more || (self.is_standby && self.is_unfinished()) {
            self.schedule.schedule_recheck(&mut context.rng, now);
        }
        if self.is_unfinished()
            && lock(&self.workload).holds_gpus(now)
            && self.slow_periods_update(&context.node).needs_follow_up()
        {
            self.schedule.no_later_than(now + SLOW_REFRESH_SECS * (1.0 + context.rng.f64() / 2.0));
        }
        // Another node may separate the runs. It then copies this node's published sources, and the
        // janitor would take a run whose copy stays outdated for stalled.
        if self.is_unfinished() && lock(&self.workload).has_separable_training() {
            let is_published = self.shared.nodes().contains(&context.node.as_str());
            let wait = if is_published { SLOW_REFRESH_SECS } else { UNPUBLISHED_RUN_RECHECK_SECS };
            self.schedule.no_later_than(now + wait);
        }
    }

    /// Renews the lease, or tries to take it if this agent is a standby.
    fn maintain_lease(
        &mut self,
        context: &mut SyncContext,
        is_writing: bool,
        now: Time,
    ) -> Result<()> {
        if self.is_standby || self.handle.election.is_ours() {
            let is_unfinished = self.is_unfinished() && !self.handle.records.is_empty();
            let term = self.leader.as_deref().map_or(LEASE_TERM_SECS, Leader::term);
            // Create a missing lease only on a fresh status. The job may have ended since the last
            // sync, and its leader may have removed the lease for that reason.
            let is_status_fresh = self.handle.read_at == now
                || now - self.schedule.last_at <= 2.0 * MIN_SYNC_INTERVAL_SECS;
            let previous_state = self.handle.election.state;
            self.handle.acquire_or_renew(
                context,
                term,
                is_writing || (is_unfinished && is_status_fresh),
                now,
            )?;
            if is_unfinished
                && (previous_state, self.handle.election.state)
                    == (LeaseState::HeldByOther, LeaseState::Absent)
            {
                self.schedule.next_at = now;
            }
        }
        self.apply_lease_state(context, now)
    }

    /// Starts or stops the leader's work and the export, to match the state of the lease.
    fn apply_lease_state(&mut self, context: &mut SyncContext, now: Time) -> Result<()> {
        match (self.handle.election.is_ours(), &self.leader) {
            (true, None) => {
                if self.handle.read_at < now {
                    self.read(context, now)?;
                }
                self.handle.follow(context);
                self.leader = Some(Leader::new(&self.shared, now).into());
                lock(&self.workload).set_leader(true);
            }
            (true, Some(leader)) if leader.is_ready(now) => {
                lock(&self.workload).export_until(self.handle.election.safe_until());
            }
            (false, Some(_)) => {
                self.leader = None;
                self.leave(context);
                self.schedule.no_later_than(now + SLOW_REFRESH_SECS);
            }
            (false, None) if self.is_standby => lock(&self.workload).set_leader(false),
            _ => {}
        }
        Ok(())
    }
}

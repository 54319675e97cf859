//! One workload's part in the exchange: what to write, and whether to export.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::backoff::Backoff;
use super::change_detector::{self, ChangeDetector};
use super::job_handle::JobHandle;
use super::leader::Leader;
use super::publish_plan::{PublishContext, PublishPlan, PublishPlans, SELDOM};
use super::sweep_sync::SweepSync;
use super::sync_schedule::{BREATH, Role, SyncSchedule};
use super::{Pass, SyncContext};
use crate::model::job_key::JobKey;
use crate::model::snapshot::{AccountedJob, Status};
use crate::platform::exchange::{
    JobRecords, JobStatusSummary, LeaderElection, LeaseState, NamespaceGone, SharedJob,
    SharedSource, TERM,
};
use crate::state::workload::Workload;
use crate::util::sync::lock;
use crate::util::time::Time;

/// So many nodes are ready to take the lease.
const STANDING_BY: usize = 3;
/// How long a log that shows no training may yet turn out to be a quiet rank's.
const YOUNG: f64 = 3600.0;

pub struct JobSync {
    pub link: JobHandle,
    workload: Arc<Mutex<Workload>>,
    contents: Arc<SharedJob>,
    duty: Option<Box<Leader>>,
    offers: PublishPlans,
    signs: ChangeDetector,
    /// Of the local sources, when they were last compared with the signs.
    version: Option<u64>,
    gist: (u64, Option<Time>),
    looks: SyncSchedule,
    stands_by: bool,
    status: Option<Status>,
    backoff: Backoff,
}

impl JobSync {
    /// It goes on from what the workload knows of the exchange, as after a restart.
    pub fn new(mut link: JobHandle, workload: Arc<Mutex<Workload>>) -> Self {
        let contents = lock(&workload).shared_job().clone();
        link.dossier.merge(&contents.dossier);
        Self {
            link,
            workload,
            contents,
            duty: None,
            offers: PublishPlans::default(),
            signs: ChangeDetector::default(),
            version: None,
            gist: (0, None),
            looks: SyncSchedule::new(),
            stands_by: false,
            status: None,
            backoff: Backoff::default(),
        }
    }

    pub fn is_of(&self, workload: &Arc<Mutex<Workload>>) -> bool {
        Arc::ptr_eq(&self.workload, workload)
    }

    pub fn adopt(&mut self, tenure: LeaderElection) {
        if !self.link.tenure.is_ours() {
            (self.link.tenure, self.stands_by) = (tenure, true);
            lock(&self.workload).set_leader(true);
        }
    }

    pub fn is_active(&self) -> bool {
        self.duty.is_some() || self.is_live()
    }

    /// As far as is known, it trains on no node.
    pub fn is_dormant(&self) -> bool {
        self.status.is_none() && self.duty.is_none() && !self.stands_by
    }

    /// `None` for one that is in no hurry.
    pub fn next_tick(&self) -> Option<Time> {
        (self.is_active() || self.looks.next_at < f64::MAX && self.status.is_some())
            .then_some(self.looks.next_at)
    }

    pub fn leave(&mut self, post: &mut SyncContext) {
        self.link.forget(post);
        if let Some(overseer) = &mut post.overseer {
            overseer.forget(&self.link.key);
        }
        lock(&self.workload).stop_leading();
    }

    pub fn tick(
        &mut self,
        post: &mut SyncContext,
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        self.notice(post, now);
        self.keep_lease(post, false, now)?;
        if pass != Pass::Last {
            self.backoff.check(now)?;
        }
        let outcome = self.read_and_write(post, sweeps, pass, now);
        self.backoff.note(outcome, now)
    }

    fn read_and_write(
        &mut self,
        post: &mut SyncContext,
        sweeps: &mut BTreeMap<JobKey, SweepSync>,
        pass: Pass,
        now: Time,
    ) -> Result<()> {
        let is_due = now >= self.looks.next_at.min(self.routine_at(post, now))
            || (pass == Pass::Last && self.looks.is_dirty && self.is_active());
        let is_on_duty =
            self.duty.as_ref().is_some_and(|duty| duty.is_due(now) || pass == Pass::Last);
        let is_awaited = lock(&self.workload).awaits_exchange_read();
        if is_due || is_on_duty || is_awaited || (pass == Pass::Asked && self.is_stale(now)) {
            self.read(post, now)?;
        }
        if !is_due && !is_on_duty {
            return Ok(());
        }
        let mut draft = self.link.dossier.clone();
        let offer = is_due.then(|| self.look(post, &mut draft, pass, now));
        let has_more = draft != self.link.dossier;
        if has_more {
            self.stands_by = true;
            // So that a job in the exchange has a lease for as long as it needs one.
            self.keep_lease(post, true, now)?;
        }
        let may_repair = self.duty.is_some() || (self.is_live() && self.stands_by);
        let is_writing = has_more || (may_repair && self.link.needs_repair(now));
        let face = self.duty.as_mut().and_then(|duty| {
            let is_forced = is_writing || pass == Pass::Last;
            duty.fulfil(post, (&self.link, &self.workload), sweeps, (&mut draft, is_forced), now)
        });
        if is_writing || face.is_some() {
            let workload = lock(&self.workload);
            // Parts that have been trimmed to a base mean nothing without it.
            if let Some(base) = workload.unpublished_history() {
                draft.put_base(base, post.registry.settings().accounting.redaction);
            }
            drop(workload);
            draft.thin(&self.contents, post.registry.settings().accounting.redaction);
            if !self.write(post, draft, face.as_ref(), now)? {
                return Ok(());
            }
            self.take_in(offer.as_ref().map_or(&[], |offer| &offer.parts));
            if let Some((duty, face)) = self.duty.as_mut().zip(face) {
                duty.has_written(&self.workload, face, now);
            }
        }
        if let Some(offer) = offer {
            self.plan(post, &offer, now);
        }
        if pass == Pass::Last {
            self.link.tenure.give_up(&mut *post.carrier, &self.link.address)?;
        } else if self.duty.as_deref().is_some_and(Leader::is_done) {
            self.link.tenure.end(&mut *post.carrier, &self.link.address)?;
        }
        self.follow_tenure(post, now)
    }

    /// Returns whether the draft has been written. If not, it plans any further try.
    fn write(
        &mut self,
        post: &mut SyncContext,
        draft: JobRecords,
        face: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        let written = if self.may_have_missed_the_end() {
            self.link.write_in_namespace(post, draft, face, now)
        } else {
            self.link.write(post, draft, face, now)
        };
        match written {
            Ok(true) => Ok(true),
            Ok(false) => {
                self.looks.next_at = now + post.rng.f64() * BREATH;
                Ok(false)
            }
            Err(error) if error.is::<NamespaceGone>() && self.may_have_missed_the_end() => {
                self.stop_leading(post, now).map(|()| false)
            }
            // It may never go through, and there is nothing left to export.
            Err(error) if self.duty.as_deref().is_some_and(Leader::is_over) => {
                self.stop_leading(post, now).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// The job has been in the exchange, and now has neither an object nor a lease. If its
    /// namespace is gone too, a leader has exported all of it, and this node's copy is outdated.
    fn may_have_missed_the_end(&self) -> bool {
        self.link.tenure.is_newly_created()
            && self.duty.as_deref().is_some_and(Leader::is_before_first_write)
            && !self.link.has_any_object()
            && !(self.link.dossier.is_empty() && lock(&self.workload).pins().is_empty())
    }

    /// Removes the lease, and writes nothing more until a local source has news.
    fn stop_leading(&mut self, post: &mut SyncContext, now: Time) -> Result<()> {
        self.link.tenure.end(&mut *post.carrier, &self.link.address)?;
        self.follow_tenure(post, now)?;
        (self.status, self.looks.is_dirty, self.looks.next_at) = (None, false, f64::MAX);
        Ok(())
    }

    fn is_live(&self) -> bool {
        self.status.is_some_and(|status| !status.is_final())
    }

    fn is_running(&self) -> bool {
        matches!(self.status, Some(Status::Training | Status::Stalled))
    }

    /// Plans a look, if the local sources show a reason for one.
    fn notice(&mut self, post: &mut SyncContext, now: Time) {
        let workload = lock(&self.workload);
        let (version, gist) = workload.shareable_progress(&post.pods, now);
        if version == self.version {
            return;
        }
        let last_fault = workload.gpu_usage().faults.last().map(|fault| fault.at);
        let gist = (gist, last_fault);
        let was_known = std::mem::replace(&mut self.version, version).is_some();
        let is_chatter = std::mem::replace(&mut self.gist, gist) == gist && was_known;
        // It is no sign, and could only plan the look that is planned already.
        if is_chatter && self.looks.next_at < f64::MAX && self.status.is_some() == workload.trains()
        {
            return self.looks.note_chatter(now);
        }
        let parts = workload.shareable_sources(&post.pods, now);
        let topics = self.signs.update(&parts, last_fault);
        let trains = parts.iter().any(|part| part.digest.is_training());
        let is_first_training = trains && self.status.is_none();
        if is_first_training {
            self.status = Some(Status::Initializing);
        }
        self.looks.note_change(
            change_detector::size(&parts, &self.contents),
            is_first_training,
            now,
        );
        let is_prompt = self.looks.is_publisher(self.duty.is_some(), now)
            || (trains && parts.iter().any(change_detector::is_first_rank));
        self.looks.plan_for(&topics, &self.offers.echoed, is_prompt, &mut post.rng, now);
    }

    fn routine_at(&self, post: &SyncContext, now: Time) -> Time {
        if self.status.is_none() || !(self.looks.is_dirty || self.is_running()) {
            return f64::MAX;
        }
        let is_lead = self
            .contents
            .lead()
            .is_some_and(|(lead, _)| lead.node() == post.node && !lead.digest.has_exited());
        let has_gpus = || {
            self.contents.hardware.contains_key(&post.node) && lock(&self.workload).holds_gpus(now)
        };
        let role = Role { is_holder: self.duty.is_some(), is_lead };
        self.looks.routine_at(
            role,
            has_gpus,
            self.link.pace(post),
            post.registry.settings().timeout_secs,
            now,
        )
    }

    fn is_stale(&self, now: Time) -> bool {
        self.version.is_some() && now - self.link.read_at > self.looks.shelf_life(self.status, now)
    }

    fn read(&mut self, post: &mut SyncContext, now: Time) -> Result<()> {
        let was_empty = self.link.dossier.is_empty();
        if self.link.read(post, now)? {
            let before = self.contents.clone();
            self.take_in(&[]);
            // Another leader has written since, so its marks and its schedule must be taken over.
            if let Some(duty) = &mut self.duty
                && before.steward != self.contents.steward
            {
                **duty = Leader::new(&self.contents, now);
            }
            if was_empty {
                self.version = None;
                self.looks.join_in(&mut post.rng, now);
            }
        }
        lock(&self.workload).record_exchange_read(now);
        Ok(())
    }

    fn take_in(&mut self, written: &[SharedSource]) {
        Arc::make_mut(&mut self.contents).update(&self.link.dossier, written);
        lock(&self.workload).set_shared_job(self.contents.clone(), self.duty.is_some());
    }

    /// Puts into the draft what this node should publish.
    fn look(
        &mut self,
        post: &SyncContext,
        draft: &mut JobRecords,
        pass: Pass,
        now: Time,
    ) -> PublishPlan {
        let (registry, key) = (&post.registry, &self.link.key.clone());
        let jobs = Workload::jobs(&self.workload, key, now, registry.settings());
        self.status = jobs.last().map(|job: &AccountedJob| job.status);
        let own: Vec<SharedSource> = lock(&self.workload).shareable_sources(&post.pods, now);
        // Nothing trains, or the job is older than what is kept.
        if self.status.is_none() {
            let is_young = own.iter().any(|part| now - part.found_at < YOUNG);
            return PublishPlan { is_unsettled: is_young, ..PublishPlan::default() };
        }
        if self.is_live() {
            let running = own.iter().filter(|part| !part.digest.has_exited());
            running.for_each(|part| self.link.note_pod_started(part.found_at));
        }
        let occasion = PublishContext {
            contents: &self.contents,
            pace: self.link.pace(post),
            now,
            is_holder: self.duty.is_some(),
            is_teller: self.looks.is_teller(now),
            is_last: pass == Pass::Last,
            is_running: self.is_running(),
            story: &|sources| {
                Workload::jobs_from_sources(&self.workload, key, sources, now, registry.settings())
            },
        };
        let offer = self.offers.choose(&own, &occasion);
        offer
            .parts
            .iter()
            .for_each(|part| draft.put_part(part, registry.settings().accounting.redaction));

        let workload = lock(&self.workload);
        let (hardware, copy) = (workload.gpu_usage(), self.contents.hardware.get(&post.node));
        let told = || self.contents.hardware.values().flat_map(|(_, each)| &each.faults);
        let has_fault = hardware.faults.last().is_some_and(|own| {
            let near: Vec<_> = told().filter(|other| (other.at - own.at).abs() < SELDOM).collect();
            near.len() < 2 && !near.contains(&own)
        });
        let held_until =
            |own: &crate::model::gpu_usage::GpuUsage| own.holdings.last().map(|last| last.to);
        let has_more = match copy {
            Some((at, copy)) => {
                // Other nodes estimate this one's energy until it writes, so a job's end is told at once.
                let is_urgent = hardware.latest_job_boundary() > copy.latest_job_boundary();
                held_until(hardware) > held_until(copy) && (is_urgent || now - at >= SELDOM / 2.0)
            }
            None => held_until(hardware).is_some(),
        };
        if has_fault || (has_more && (offer.is_core || !offer.parts.is_empty())) {
            draft.put_hardware(&post.node, &workload.gpu_usage_to_publish(&post.node), now);
        }
        offer
    }

    /// Plans the next look, after one that has gone through.
    fn plan(&mut self, post: &mut SyncContext, offer: &PublishPlan, now: Time) {
        let has_published = !offer.parts.is_empty()
            || self.contents.hardware.get(&post.node).is_some_and(|own| own.0 == now);
        self.looks.note_look(offer, has_published, self.status.is_some(), now);
        self.stands_by =
            self.contents.nodes().iter().take(STANDING_BY).any(|node| *node == post.node);
        self.link.tenure.doubt();
        if offer.is_unsettled || (self.stands_by && self.is_live()) {
            self.looks.plan_patrol(&mut post.rng, now);
        }
    }

    fn keep_lease(&mut self, post: &mut SyncContext, is_writing: bool, now: Time) -> Result<()> {
        if self.stands_by || self.link.tenure.is_ours() {
            let is_live = self.is_live() && !self.link.dossier.is_empty();
            let term = self.duty.as_deref().map_or(TERM, Leader::term);
            // It may have ended since, and its holder with it.
            let is_sure = self.link.read_at == now || now - self.looks.last_at <= 2.0 * BREATH;
            let was = self.link.tenure.standing;
            self.link.pursue(post, term, is_writing || (is_live && is_sure), now)?;
            if is_live
                && (was, self.link.tenure.standing) == (LeaseState::Others, LeaseState::Absent)
            {
                self.looks.next_at = now;
            }
        }
        self.follow_tenure(post, now)
    }

    /// Begins or ends the holder's duties.
    fn follow_tenure(&mut self, post: &mut SyncContext, now: Time) -> Result<()> {
        match (self.link.tenure.is_ours(), &self.duty) {
            (true, None) => {
                if self.link.read_at < now {
                    self.read(post, now)?;
                }
                self.link.follow(post);
                self.duty = Some(Leader::new(&self.contents, now).into());
                lock(&self.workload).set_leader(true);
            }
            (true, Some(duty)) if duty.is_ready(now) => {
                lock(&self.workload).export_until(self.link.tenure.safe_until());
            }
            (false, Some(_)) => {
                self.duty = None;
                self.leave(post);
                self.looks.no_later_than(now + SELDOM);
            }
            (false, None) if self.stands_by => lock(&self.workload).set_leader(false),
            _ => {}
        }
        Ok(())
    }
}

//! Reads and writes one job's object in the exchange, and holds the election for its lease.
//!
//! The object is in the job's namespace. Once that has been deleted, the object moves to
//! `JobAddress::fallback`, so that the job's nodes can still agree on its end and on what has been
//! exported.

use anyhow::{Context, Result, bail};
use tracing::info;

use super::SyncContext;
use crate::model::job_key::JobKey;
use crate::platform::exchange::{
    JobAddress, JobRecords, JobStatusSummary, LeaderElection, LeaseState, NamespaceGone,
};
use crate::util::time::Time;

/// A large job is written less often, so that its routine writes stay within this rate.
const MAX_WRITE_BYTES_PER_SEC: f64 = 3000.0;
/// Bounds how far other nodes lag behind the steps of even the largest job.
const MAX_WRITE_INTERVAL_SECS: f64 = 60.0;
/// How long after a write missing records count as lost. Until then, a read may just be stale.
const REPAIR_DELAY_SECS: f64 = 10.0;

/// This agent's access to one job or sweep in the exchange.
///
/// To publish, call [`Self::read`], change a clone of `records`, and pass that draft to
/// [`Self::write`].
pub struct JobHandle {
    pub key: JobKey,
    pub address: JobAddress,
    /// Everything that has been read or written, merged. It survives the loss of the object.
    pub records: JobRecords,
    pub election: LeaderElection,
    /// The last read lacked some of `records`, as after the object was deleted or damaged.
    has_lost_records: bool,
    written_at: Time,
    pub read_at: Time,
    /// There was an object at `address` when it was last read or written.
    has_object: bool,
    /// There was an object at the fallback address when it was last read or written.
    has_fallback_object: bool,
    /// Writes go to the fallback address.
    is_namespace_gone: bool,
    /// When the namespace last refused the object.
    refused_at: Time,
    is_followed: bool,
}

impl JobHandle {
    pub fn new(key: &JobKey) -> Self {
        Self {
            key: key.clone(),
            address: JobAddress::for_job(key),
            records: JobRecords::new(key),
            election: LeaderElection::default(),
            has_lost_records: false,
            read_at: 0.0,
            written_at: 0.0,
            has_object: false,
            has_fallback_object: false,
            is_namespace_gone: false,
            refused_at: 0.0,
            is_followed: false,
        }
    }

    /// Returns the seconds between two routine writes of this job.
    pub fn write_interval(&self, context: &SyncContext) -> f64 {
        (self.records.size() as f64 / MAX_WRITE_BYTES_PER_SEC)
            .clamp(context.backend.write_interval(), MAX_WRITE_INTERVAL_SECS)
    }

    /// Whether the exchange has lost records, which this agent should write again.
    pub fn needs_repair(&self, now: Time) -> bool {
        self.has_lost_records && now - self.written_at > REPAIR_DELAY_SECS
    }

    /// Whether the last read found an object, at either address.
    pub fn has_any_object(&self) -> bool {
        self.has_object || self.has_fallback_object
    }

    /// Records that one of the job's pods started at `at`. If that is after the last refusal, the
    /// namespace may have been created again, so the next write tries it once more.
    pub fn record_pod_start(&mut self, at: Time) {
        self.is_namespace_gone &= at <= self.refused_at;
    }

    /// Tells the backend that the object will be read often.
    pub fn follow(&mut self, context: &mut SyncContext) {
        self.is_followed = true;
        context.backend.follow(&self.address);
        if self.has_fallback_object
            && let Some(fallback) = self.address.fallback()
        {
            context.backend.follow(&fallback);
        }
    }

    /// Undoes `follow`, and drops the backend's cached copy.
    pub fn forget(&mut self, context: &mut SyncContext) {
        self.is_followed = false;
        context.backend.forget(&self.address);
        if let Some(fallback) = self.address.fallback() {
            context.backend.forget(&fallback);
        }
    }

    /// Merges the exchange's copy into `records`. Returns whether that changed them.
    pub fn read(&mut self, context: &mut SyncContext, now: Time) -> Result<bool> {
        let read = self.fetch(context, &self.address)?;
        if let Some(read) = &read {
            self.has_object = !read.is_empty();
            self.is_namespace_gone &= !self.has_object;
        }
        let mut has_changed = read.as_ref().is_some_and(|read| self.records.merge(read));
        if !self.is_namespace_gone
            && let Some(read) = read
        {
            self.has_lost_records = self.records.has_more_than(&read);
        }
        // Most pods never train and have no object. They must not cost a second request.
        let is_known_job = !self.records.is_empty()
            || self.is_namespace_gone
            || matches!(self.election.state, LeaseState::Ours | LeaseState::HeldByOther);
        if is_known_job && !self.has_object {
            has_changed |= self.read_fallback(context)?;
        }
        self.read_at = now;
        Ok(has_changed)
    }

    fn read_fallback(&mut self, context: &mut SyncContext) -> Result<bool> {
        let Some(fallback) = self.address.fallback() else { return Ok(false) };
        let Some(read) = self.fetch(context, &fallback)? else { return Ok(false) };
        self.record_fallback_object(context, &fallback, !read.is_empty());
        let has_changed = self.records.merge(&read);
        if self.is_namespace_gone {
            self.has_lost_records = self.records.has_more_than(&read);
        }
        Ok(has_changed)
    }

    fn record_fallback_object(
        &mut self,
        context: &mut SyncContext,
        fallback: &JobAddress,
        exists: bool,
    ) {
        if exists && !self.has_fallback_object && self.is_followed {
            context.backend.follow(fallback);
        }
        self.is_namespace_gone |= exists;
        self.has_fallback_object = exists;
    }

    /// Reads the object at `address`. `None` if it is unchanged since the last read or write.
    fn fetch(&self, context: &mut SyncContext, address: &JobAddress) -> Result<Option<JobRecords>> {
        let read = context.backend.read(address)?;
        if read.as_ref().and_then(|read| read.job.as_ref()).is_some_and(|job| *job != self.key) {
            context.backend.forget(address);
            bail!("the exchange's object {address} belongs to another job; rename this job");
        }
        Ok(read)
    }

    /// Writes `draft`, which then becomes `records`. Returns `false` if the object must be read
    /// again first, as when another agent has written it.
    pub fn write(
        &mut self,
        context: &mut SyncContext,
        draft: JobRecords,
        summary: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        if !self.is_namespace_gone {
            match self.write_in_namespace(context, draft.clone(), summary, now) {
                Err(error) if error.is::<NamespaceGone>() && self.is_namespace_gone => info!(
                    job = self.key.name,
                    "the job's namespace has been deleted, so its Goodput object moves to the agents' namespace"
                ),
                written => return written,
            }
        }
        let fallback = self.address.fallback().context("the job has no namespace")?;
        let is_written = context.backend.write(&fallback, &draft, summary)?;
        self.record_fallback_object(context, &fallback, true);
        if is_written {
            self.record_write(draft, now);
        }
        Ok(is_written)
    }

    /// Like `write`, but fails with `NamespaceGone` instead of using the fallback address.
    pub fn write_in_namespace(
        &mut self,
        context: &mut SyncContext,
        draft: JobRecords,
        summary: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        let fallback = self.address.fallback();
        let is_written =
            context.backend.write(&self.address, &draft, summary).inspect_err(|error| {
                if error.is::<NamespaceGone>() && fallback.is_some() {
                    self.is_namespace_gone = true;
                    self.has_object = false;
                    self.refused_at = now;
                }
            })?;
        if is_written {
            self.is_namespace_gone = false;
            self.has_object = true;
            self.record_write(draft, now);
            // The namespace has been created again.
            if self.has_fallback_object
                && let Some(fallback) = fallback
            {
                self.has_fallback_object = false;
                context.backend.forget(&fallback);
                context.backend.remove(&fallback)?;
            }
        }
        Ok(is_written)
    }

    fn record_write(&mut self, draft: JobRecords, now: Time) {
        self.records = draft;
        self.has_lost_records = false;
        self.written_at = now;
    }

    pub fn acquire_or_renew(
        &mut self,
        context: &mut SyncContext,
        seconds: f64,
        is_needed: bool,
        now: Time,
    ) -> Result<()> {
        self.election.acquire_or_renew(
            &mut *context.backend,
            &self.address,
            &context.node,
            seconds,
            is_needed,
            now,
        )
    }
}

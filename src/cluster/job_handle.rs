//! One job's place in the exchange: all that has been read there, and its lease.
//!
//! The job's object is in the job's namespace. Once that has been deleted, the object goes to
//! `Address::fallback`, so that the job's nodes can still agree on its end and on what has been sent.

use anyhow::{Context, Result, bail};
use tracing::info;

use super::SyncContext;
use crate::model::job_key::JobKey;
use crate::platform::exchange::{
    Address, JobRecords, JobStatusSummary, LeaderElection, LeaseState, NamespaceGone,
};
use crate::util::time::Time;

/// A large job is written less often, so that it costs no more than this many bytes a second.
const RATE: f64 = 3000.0;

pub struct JobHandle {
    pub key: JobKey,
    pub address: Address,
    pub dossier: JobRecords,
    pub tenure: LeaderElection,
    /// The exchange has lost some of that.
    is_lacking: bool,
    written_at: Time,
    pub read_at: Time,
    /// There was an object at `address` when it was last read or written.
    has_object: bool,
    /// The same for the fallback address.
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
            address: Address::of(key),
            dossier: JobRecords::of(key),
            tenure: LeaderElection::default(),
            is_lacking: false,
            read_at: 0.0,
            written_at: 0.0,
            has_object: false,
            has_fallback_object: false,
            is_namespace_gone: false,
            refused_at: 0.0,
            is_followed: false,
        }
    }

    pub fn pace(&self, post: &SyncContext) -> f64 {
        (self.dossier.size() as f64 / RATE).clamp(post.carrier.pace(), 60.0)
    }

    pub fn needs_repair(&self, now: Time) -> bool {
        self.is_lacking && now - self.written_at > 10.0
    }

    /// Whether the last read found an object, at either address.
    pub fn has_any_object(&self) -> bool {
        self.has_object || self.has_fallback_object
    }

    /// A pod that is newer than the last refusal may be in a new namespace of the same name, so
    /// the next write tries that once more.
    pub fn note_pod_started(&mut self, at: Time) {
        self.is_namespace_gone &= at <= self.refused_at;
    }

    /// The object will be read often from now on.
    pub fn follow(&mut self, post: &mut SyncContext) {
        self.is_followed = true;
        post.carrier.follow(&self.address);
        if let Some(fallback) = self.address.fallback().filter(|_| self.has_fallback_object) {
            post.carrier.follow(&fallback);
        }
    }

    /// Undoes `follow`, and makes the next read a whole one.
    pub fn forget(&mut self, post: &mut SyncContext) {
        self.is_followed = false;
        post.carrier.forget(&self.address);
        if let Some(fallback) = self.address.fallback() {
            post.carrier.forget(&fallback);
        }
    }

    /// Returns whether there was news.
    pub fn read(&mut self, post: &mut SyncContext, now: Time) -> Result<bool> {
        let read = self.fetch(post, &self.address)?;
        if let Some(read) = &read {
            self.has_object = !read.is_empty();
            self.is_namespace_gone &= !self.has_object;
        }
        let mut has_news = read.as_ref().is_some_and(|read| self.dossier.merge(read));
        if let Some(read) = read.filter(|_| !self.is_namespace_gone) {
            self.is_lacking = self.dossier.has_more_than(&read);
        }
        // Most pods never train and have no object. They must not cost a second request.
        let is_known_job = !self.dossier.is_empty()
            || self.is_namespace_gone
            || matches!(self.tenure.standing, LeaseState::Ours | LeaseState::Others);
        if is_known_job && !self.has_object {
            has_news |= self.read_fallback(post)?;
        }
        self.read_at = now;
        Ok(has_news)
    }

    fn read_fallback(&mut self, post: &mut SyncContext) -> Result<bool> {
        let Some(fallback) = self.address.fallback() else { return Ok(false) };
        let Some(read) = self.fetch(post, &fallback)? else { return Ok(false) };
        self.note_fallback_object(post, &fallback, !read.is_empty());
        let has_news = self.dossier.merge(&read);
        if self.is_namespace_gone {
            self.is_lacking = self.dossier.has_more_than(&read);
        }
        Ok(has_news)
    }

    fn note_fallback_object(&mut self, post: &mut SyncContext, fallback: &Address, exists: bool) {
        if exists && !self.has_fallback_object && self.is_followed {
            post.carrier.follow(fallback);
        }
        self.is_namespace_gone |= exists;
        self.has_fallback_object = exists;
    }

    /// `None` if it is as it was last read or written.
    fn fetch(&self, post: &mut SyncContext, address: &Address) -> Result<Option<JobRecords>> {
        let read = post.carrier.read(address)?;
        if read.as_ref().and_then(|read| read.job.as_ref()).is_some_and(|job| *job != self.key) {
            post.carrier.forget(address);
            bail!("{address} is another job's; rename this one");
        }
        Ok(read)
    }

    /// Returns `false` if the object must be read again first, as when another has written it.
    pub fn write(
        &mut self,
        post: &mut SyncContext,
        draft: JobRecords,
        face: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        if !self.is_namespace_gone {
            match self.write_in_namespace(post, draft.clone(), face, now) {
                Err(error) if error.is::<NamespaceGone>() && self.is_namespace_gone => info!(
                    job = self.key.name,
                    "its namespace has been deleted, so its object is kept in the agents' namespace"
                ),
                written => return written,
            }
        }
        let fallback = self.address.fallback().context("the job has no namespace")?;
        let is_written = post.carrier.write(&fallback, &draft, face)?;
        self.note_fallback_object(post, &fallback, true);
        if is_written {
            self.note_written(draft, now);
        }
        Ok(is_written)
    }

    /// Like `write`, but fails with `NamespaceGone` where that would use the fallback address.
    pub fn write_in_namespace(
        &mut self,
        post: &mut SyncContext,
        draft: JobRecords,
        face: Option<&JobStatusSummary>,
        now: Time,
    ) -> Result<bool> {
        let fallback = self.address.fallback();
        let is_written = post.carrier.write(&self.address, &draft, face).inspect_err(|error| {
            if error.is::<NamespaceGone>() && fallback.is_some() {
                (self.is_namespace_gone, self.has_object, self.refused_at) = (true, false, now);
            }
        })?;
        if is_written {
            (self.is_namespace_gone, self.has_object) = (false, true);
            self.note_written(draft, now);
            // The namespace has been created again.
            if let Some(fallback) = fallback.filter(|_| self.has_fallback_object) {
                self.has_fallback_object = false;
                post.carrier.forget(&fallback);
                post.carrier.remove(&fallback)?;
            }
        }
        Ok(is_written)
    }

    fn note_written(&mut self, draft: JobRecords, now: Time) {
        (self.dossier, self.is_lacking, self.written_at) = (draft, false, now);
    }

    pub fn pursue(
        &mut self,
        post: &mut SyncContext,
        seconds: f64,
        is_needed: bool,
        now: Time,
    ) -> Result<()> {
        self.tenure.pursue(&mut *post.carrier, &self.address, (&post.node, seconds), is_needed, now)
    }
}

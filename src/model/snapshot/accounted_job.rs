//! A job together with the ledger's working data, which is never serialised.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::coarse_timeline::CoarseTimeline;
use super::job::Job;
use super::times::Segment;
use crate::model::digest::PhaseSpan;
use crate::util::time::Time;

/// A job as this process's own ledger computed it.
///
/// Only such a job can be narrowed to a period (`ledger::narrow_to_period`) or turned into spans,
/// since both need its timeline. A `Job` that was read from JSON, or that has been narrowed, has
/// none.
///
/// `ledger::jobs` creates it, and the agent then sets the two flags at the end. It dereferences to
/// its `Job`, so that the public figures are read in the same way from both types.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountedJob {
    pub job: Job,

    /// Every second of the job since its history was last compacted, in order. Empty if the job's
    /// times are unknown.
    pub timeline: Vec<Segment>,
    /// After this time, `timeline` is a guess that the next step line will replace.
    pub certain_until: Time,
    /// When the first attempt in `timeline` really began, if compaction has dropped its beginning.
    pub cut_attempt_start: Option<Time>,
    /// The job's completed phases. Empty if its times are unknown.
    pub phase_spans: Vec<PhaseSpan>,
    /// The compacted part of the job's life, and what it paid for GPUs since.
    pub coarse_timeline: Arc<CoarseTimeline>,

    /// The agent has not yet read what the job's logs held when it found them. Implies
    /// `Job::catching_up`.
    pub is_half_read: bool,
    /// Another agent exports this job, or only the sums of its sweep are exported.
    pub is_exported_elsewhere: bool,
}

impl AccountedJob {
    /// Returns whether this agent exports the job. A half-read job is not exported, since its
    /// counters would appear to go back.
    pub fn is_exportable(&self) -> bool {
        !self.is_half_read && !self.is_exported_elsewhere
    }

    /// Returns a copy that goes by another id.
    pub fn with_id(&self, id: &str) -> Self {
        let mut copy = self.clone();
        id.clone_into(&mut copy.job.id);
        copy
    }

    /// Wraps a job that a test has made up, with an empty timeline.
    #[cfg(test)]
    pub fn without_timeline(job: Job) -> Self {
        Self { job, ..Self::default() }
    }
}

impl Deref for AccountedJob {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl DerefMut for AccountedJob {
    fn deref_mut(&mut self) -> &mut Job {
        &mut self.job
    }
}

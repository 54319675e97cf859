//! A workload's history before a cut, folded up so that its digests can drop it.
//!
//! The ledger of the trimmed digests is worked out like any other, and the base adds what it lacks.
//! Since that is a difference of two whole ledgers, whatever the cut does to the steps next to it
//! cancels out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint_cost::Save;
use super::gpu_count::GpuCount;
use super::mean::Mean;
use super::sums::Sums;
use crate::ledger::Source;
use crate::ledger::checkpoints::restore::{Proof, Restored};
use crate::ledger::normalize::epochs::Carried;
use crate::model::redact::{Form, Gate, HoldsLogText, redact_optional};
use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Slice};
use crate::model::snapshot::{AccountedJob, Caveat, Job, Segment, Timestamp};
use crate::util::time::Time;

/// A log may name any number of failed nodes, values and phases. A base keeps this many of each.
const MAX_NAMES: usize = 1024;
/// The nodes that a job has run on. The largest clusters have fewer.
const MAX_NODES: usize = 32 * 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactedHistory {
    pub past: CompactedJob,
    /// The ids of the sources of the attempt that the cut goes through.
    pub alive: Vec<String>,
    pub epochs: Carried,
    /// The jobs that were over before it.
    pub finished: Vec<Job>,
    /// Their coarse timelines, by id.
    pub courses: BTreeMap<String, Arc<CoarseTimeline>>,
}

/// Of the job that the cut goes through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactedJob {
    pub cut: Time,
    pub start: Time,
    pub is_inner: bool,
    /// Of the attempt that the cut goes through, with the wait for it.
    pub attempt_start: Option<Time>,
    /// The whole job's, less those of the trimmed digests.
    pub sums: Sums,
    /// The seconds of work that stood at the cut, and its seconds per step.
    pub work: f64,
    pub pace: Mean,
    /// The step of its last checkpoint, and the number that the log gave it.
    pub checkpoint: (f64, Option<u64>),
    pub last_step: Option<u64>,
    pub size: Option<GpuCount>,
    /// Its last few.
    pub saves: Vec<Save>,
    pub timeline: Vec<Slice>,
    /// As it was when the cut was made, with the entries of its lists that came before the cut,
    /// and the values and caveats that the trimmed digests no longer give.
    pub job: Job,
}

impl CompactedHistory {
    pub fn cut(&self) -> Time {
        self.past.cut
    }

    pub fn finished_jobs(&self) -> impl Iterator<Item = AccountedJob> {
        self.finished.iter().map(|job| {
            // A job whose times are unknown has no slices, so nothing is stored for it.
            let coarse_timeline = self.courses.get(&job.id).cloned().unwrap_or_else(|| {
                let start = job.training_start_time.map_or(0.0, |start| start.0);
                Arc::new(CoarseTimeline { start, ..CoarseTimeline::default() })
            });
            AccountedJob { job: job.clone(), coarse_timeline, ..AccountedJob::default() }
        })
    }

    /// Forgets the `count` oldest finished jobs. The newest one always stays, since a job's id
    /// depends on whether any job came before it. Returns how many were forgotten.
    pub fn forget_finished(&mut self, count: usize) -> usize {
        let count = count.min(self.finished.len().saturating_sub(1));
        self.finished.drain(..count).for_each(|job| _ = self.courses.remove(&job.id));
        count
    }

    /// For the job that the cut goes through, for the rest of its life.
    pub fn add_caveat(&mut self, caveat: Caveat) {
        self.past.job.add_caveat(caveat);
    }

    pub fn is_before(&self, other: &Self) -> bool {
        self.cut() < other.cut()
    }

    pub fn is_alive(&self, source: &str) -> bool {
        self.alive.iter().any(|id| id == source)
    }

    /// Sources drop their past themselves, but one may turn up late or be read again.
    pub fn trim(&self, sources: &[Source]) -> Vec<Source> {
        let mut sources = sources.to_vec();
        for Source { origin, digest } in &mut sources {
            if digest.span.is_some_and(|(first, _)| first < self.cut() - 1e-5) {
                Arc::make_mut(digest).drop_before(self.cut(), self.is_alive(&origin.id));
            }
        }
        sources
    }
}

impl HoldsLogText for CompactedHistory {
    fn redact(&mut self, gate: &dyn Gate) {
        self.finished.iter_mut().chain([&mut self.past.job]).for_each(|job| job.redact(gate));
        // Tallies are left as they are, since only profiles name them.
        let sums = &mut self.past.sums;
        sums.phases.iter_mut().for_each(|totals| totals.redact(gate));
        for ((reason, mut node), count) in std::mem::take(&mut sums.blames) {
            redact_optional(gate, Form::Name, &mut node);
            *sums.blames.entry((reason, node)).or_default() += count;
        }
    }
}

impl CompactedJob {
    /// Keeps the base small however many names the log holds. Counts of interruptions stay whole.
    pub fn limit_names(&mut self) {
        let blames = &mut self.sums.blames;
        let mut named: Vec<_> = blames.keys().filter(|(_, node)| node.is_some()).cloned().collect();
        named.sort_by(|a, b| blames[b].total_cmp(&blames[a]));
        for rare in named.into_iter().skip(MAX_NAMES) {
            let count = blames.remove(&rare).unwrap_or(0.0);
            *blames.entry((rare.0, None)).or_default() += count;
        }
        self.sums.phases.truncate(MAX_NAMES);
        while self.job.metrics.len() > MAX_NAMES {
            self.job.metrics.pop_last();
        }
        self.job.nodes.truncate(MAX_NODES);
        // These are worked out again from the sums.
        (self.job.causes, self.job.phases) = Default::default();
    }

    pub fn last_checkpoint(&self) -> Restored {
        let (step, label) = self.checkpoint;
        Restored { step, label, ..Restored::scratch(Proof::Assumed) }
    }

    /// What a rollback to step `kept` takes of the work before the cut, at its mean step time.
    pub fn work_between(&self, kept: f64, step_at_cut: f64) -> f64 {
        match self.pace.get() {
            Some(pace) if kept > 0.0 => {
                ((step_at_cut - kept) * pace).clamp(0.0, self.work.max(0.0))
            }
            _ => self.work,
        }
    }

    /// Adds what is no sum to the job that the trimmed digests give.
    pub fn complete(&self, job: &mut Job, timeline: &mut [Segment]) {
        let past = self.job.clone();
        let attempts = self.sums.attempts as usize;
        timeline.iter_mut().for_each(|part| part.attempt += attempts);
        for each in &mut job.interruptions {
            (each.attempt, each.last_step) =
                (each.attempt + attempts, each.last_step.or(self.last_step));
            let save = past.checkpoints.iter().rfind(|save| save.step == each.checkpoint_step);
            each.t_checkpoint = each.t_checkpoint.or(save.and_then(|save| save.timestamp));
        }
        let is_later = |at: Option<Timestamp>| at.is_none_or(|at| at.0 >= self.cut);
        job.checkpoints.retain(|each| is_later(each.timestamp));
        job.checkpoints.splice(..0, past.checkpoints);
        job.restores.splice(..0, past.restores);
        job.interruptions.splice(..0, past.interruptions);

        job.id = past.id;
        job.first_step = past.first_step.or(job.first_step);
        job.highest_step = past.highest_step.max(job.highest_step);
        job.current_step = job.current_step.or(past.current_step);
        job.total_steps = job.total_steps.or(past.total_steps);
        job.usual_step_time = job.usual_step_time.or(past.usual_step_time);
        (job.loss, job.model) = (job.loss.or(past.loss), job.model.take().or(past.model));
        job.fold = job.fold.take().or(past.fold);
        for (name, value) in past.metrics {
            job.metrics.entry(name).or_insert(value);
        }
        job.labels.extend(past.labels);
        job.scheduler_ids = union(past.scheduler_ids, &job.scheduler_ids);
        past.caveats.into_iter().for_each(|caveat| job.add_caveat(caveat));
        job.nodes = union(past.nodes, &job.nodes);
        job.nodes.sort();
    }
}

fn union(mut first: Vec<String>, second: &[String]) -> Vec<String> {
    let known: BTreeSet<&String> = first.iter().collect();
    let more: Vec<String> = second.iter().filter(|each| !known.contains(each)).cloned().collect();
    first.extend(more);
    first
}

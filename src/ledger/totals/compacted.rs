//! A workload's compacted history: what is kept of the time before a cut, once the digests have
//! dropped those events.
//!
//! The ledger accounts for the trimmed digests as it would for any others, and then adds the stored
//! sums. Those are the difference between the whole job and the trimmed job when the cut was made,
//! so any error that the cut causes in the steps next to it cancels out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint_cost::CheckpointCost;
use super::divergence::Divergence;
use super::evaluation_cost::EvaluationCost;
use super::gpu_count::GpuCount;
use super::mean::Mean;
use super::pace_history::PaceHistory;
use super::sums::Sums;
use super::work::Work;
use crate::ledger::Source;
use crate::ledger::checkpoints::restore::{RestoreBasis, Restored};
use crate::ledger::normalize::epochs::CompactedEpochs;
use crate::model::redact::{HoldsLogText, Redactor, TextForm, redact_optional};
use crate::model::snapshot::coarse_timeline::{CoarseTimeline, Slice};
use crate::model::snapshot::{AccountedJob, Caveat, Job, Segment};
use crate::util::time::Time;

/// A log may name any number of failed nodes, values and phases. This many of each are stored.
const MAX_NAMES: usize = 1024;
/// Limits the stored list of the nodes that a job has run on. The largest clusters have fewer.
const MAX_NODES: usize = 32 * 1024;
/// A digest that has been trimmed starts at the cut, give or take this much rounding.
const CUT_ROUNDING_SECS: f64 = 1e-5;

/// Everything that is kept of a workload's history before a cut.
///
/// `ledger::compact` creates it. The agent stores it, shares it through the exchange, and passes it
/// to every later run of the ledger. Each new one includes the previous one, so of two histories of
/// one workload the one with the later cut wins. It is only valid together with digests that have
/// been trimmed to its cut, which `trim` ensures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactedHistory {
    /// The job that was running at the cut.
    #[serde(rename = "past")]
    pub job_at_cut: CompactedJob,
    /// The ids of the sources of the attempt that was running at the cut.
    #[serde(rename = "alive")]
    pub live_sources: Vec<String>,
    pub epochs: CompactedEpochs,
    /// The jobs that had ended before the cut, oldest first.
    pub finished: Vec<Job>,
    /// The timelines of the finished jobs whose times are known, by job id.
    #[serde(rename = "courses")]
    pub finished_timelines: BTreeMap<String, Arc<CoarseTimeline>>,
    /// When the last of the jobs that have been dropped from `finished` ended.
    pub forgotten_until: Option<Time>,
}

/// The part before the cut of the job that the cut goes through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactedJob {
    pub cut: Time,
    /// The time of the job's first line.
    pub start: Time,
    /// The job began in the middle of a source.
    #[serde(rename = "is_inner")]
    pub starts_mid_source: bool,
    /// The start of the attempt that the cut goes through, including the wait before it.
    pub attempt_start: Option<Time>,
    /// The sums of the whole job minus those of its trimmed digests.
    pub sums: Sums,
    /// The job's productive time as it was at the cut. No later rollback can discard more.
    #[serde(rename = "work")]
    pub productive_secs: f64,
    /// The seconds per step of that productive time.
    #[serde(rename = "pace")]
    pub step_time: Mean,
    /// What the steps of that productive time did. `None` if an earlier version compacted some of
    /// them, so that `sums` lacks their work too.
    #[serde(rename = "step_work")]
    pub work: Option<Work>,
    /// The step of the last checkpoint, and its number in the log. Read it with `last_checkpoint`.
    pub checkpoint: (f64, Option<u64>),
    /// The divergence of the attempt that the cut goes through.
    pub divergence: Option<Divergence>,
    /// The last step of the attempts that ended before the cut.
    pub last_step: Option<u64>,
    /// The GPUs of the attempt that the cut goes through.
    #[serde(rename = "size")]
    pub gpu_count: Option<GpuCount>,
    /// Oldest first. Advice needs them, and the evaluations.
    #[serde(rename = "saves")]
    pub recent_checkpoints: Vec<CheckpointCost>,
    pub recent_evaluations: Vec<EvaluationCost>,
    /// `None` if a version that kept no step times made the cut.
    pub pace_history: Option<PaceHistory>,
    /// The job from its start to the cut.
    pub timeline: Vec<Slice>,
    /// The job as it was when the cut was made. Its lists have only entries from before the cut,
    /// and it has only the values and caveats that the trimmed digests no longer give.
    pub job: Job,
}

impl CompactedHistory {
    pub fn cut(&self) -> Time {
        self.job_at_cut.cut
    }

    pub fn finished_jobs(&self) -> impl Iterator<Item = AccountedJob> {
        self.finished.iter().map(|job| {
            // A job whose times are unknown has no slices, so no timeline is stored for it.
            let coarse_timeline =
                self.finished_timelines.get(&job.id).cloned().unwrap_or_else(|| {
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
        for job in self.finished.drain(..count) {
            self.finished_timelines.remove(&job.id);
            self.forgotten_until = job.last_updated.map(|end| end.0).or(self.forgotten_until);
        }
        count
    }

    /// Gives the job that the cut goes through a caveat, for the rest of its life.
    pub fn add_caveat(&mut self, caveat: Caveat) {
        self.job_at_cut.job.add_caveat(caveat);
    }

    pub fn is_before(&self, other: &Self) -> bool {
        self.cut() < other.cut()
    }

    /// Returns whether a source is part of the attempt that the cut goes through.
    pub fn was_live_at_cut(&self, source_id: &str) -> bool {
        self.live_sources.iter().any(|id| id == source_id)
    }

    /// Returns the sources without their events before the cut. The agent drops those itself, but a
    /// source may be found late, or be read again.
    pub fn trim(&self, sources: &[Source]) -> Vec<Source> {
        let mut sources = sources.to_vec();
        for Source { origin, digest } in &mut sources {
            let first_start = digest.writers.iter().find(|life| life.shows_start);
            let starts =
                [digest.span.map(|(first, _)| first), first_start.map(|life| life.started)];
            if starts.into_iter().flatten().any(|at| at < self.cut() - CUT_ROUNDING_SECS) {
                Arc::make_mut(digest).drop_before(self.cut(), self.was_live_at_cut(&origin.id));
            }
        }
        sources
    }
}

impl HoldsLogText for CompactedHistory {
    fn redact(&mut self, gate: &dyn Redactor) {
        self.finished.iter_mut().chain([&mut self.job_at_cut.job]).for_each(|job| job.redact(gate));
        // The names of counters come from profiles and not from logs, so they are left alone.
        let sums = &mut self.job_at_cut.sums;
        sums.phases.iter_mut().for_each(|totals| totals.redact(gate));
        for ((reason, mut node), count) in std::mem::take(&mut sums.causes) {
            redact_optional(gate, TextForm::Name, &mut node);
            *sums.causes.entry((reason, node)).or_default() += count;
        }
    }
}

impl CompactedJob {
    /// Keeps the record small however many names the log holds. Interruptions on the rarest nodes
    /// lose their node, but are still counted.
    pub fn limit_names(&mut self) {
        let causes = &mut self.sums.causes;
        let mut with_node: Vec<_> =
            causes.keys().filter(|(_, node)| node.is_some()).cloned().collect();
        with_node.sort_by(|a, b| causes[b].total_cmp(&causes[a]));
        for (reason, node) in with_node.into_iter().skip(MAX_NAMES) {
            let count = causes.remove(&(reason, node)).unwrap_or(0.0);
            *causes.entry((reason, None)).or_default() += count;
        }
        self.sums.phases.truncate(MAX_NAMES);
        while self.job.metrics.len() > MAX_NAMES {
            self.job.metrics.pop_last();
        }
        self.job.nodes.truncate(MAX_NODES);
        // These two are computed from the sums every time.
        self.job.causes = Vec::new();
        self.job.phases = BTreeMap::new();
    }

    /// Returns the checkpoint that the job goes back to if it dies before it writes another.
    pub fn last_checkpoint(&self) -> Restored {
        let (step, step_number) = self.checkpoint;
        Restored { step, step_number, ..Restored::from_scratch(RestoreBasis::Assumed) }
    }

    /// Estimates how many seconds of work before the cut a rollback to `kept_step` discards.
    pub fn work_between(&self, kept_step: f64, step_at_cut: f64) -> f64 {
        match self.step_time.get() {
            Some(step_time) if kept_step > 0.0 => {
                ((step_at_cut - kept_step) * step_time).clamp(0.0, self.productive_secs.max(0.0))
            }
            _ => self.productive_secs,
        }
    }

    /// Completes a job that was computed from trimmed digests with everything that is not a sum.
    /// Also renumbers the attempts in its `timeline`, to count from the job's first.
    pub fn merge_into(&self, job: &mut Job, timeline: &mut [Segment]) {
        let earlier = self.job.clone();
        let earlier_attempts = self.sums.attempts as usize;
        timeline.iter_mut().for_each(|segment| segment.attempt += earlier_attempts);
        for interruption in &mut job.interruptions {
            interruption.attempt += earlier_attempts;
            interruption.last_step = interruption.last_step.or(self.last_step);
            interruption.t_checkpoint = interruption.t_checkpoint.or_else(|| {
                let mut checkpoints = earlier.checkpoints.iter();
                checkpoints
                    .rfind(|checkpoint| checkpoint.step == interruption.checkpoint_step)?
                    .timestamp
            });
        }
        job.checkpoints.retain(|checkpoint| checkpoint.timestamp.is_none_or(|at| at.0 >= self.cut));
        job.checkpoints.splice(..0, earlier.checkpoints);
        job.restores.splice(..0, earlier.restores);
        job.interruptions.splice(..0, earlier.interruptions);

        // For these, the earlier value wins.
        job.id = earlier.id;
        job.first_step = earlier.first_step.or(job.first_step);
        job.labels.extend(earlier.labels);

        // For these, the earlier value only fills a gap.
        job.current_step = job.current_step.or(earlier.current_step);
        job.total_steps = job.total_steps.or(earlier.total_steps);
        job.usual_step_time = job.usual_step_time.or(earlier.usual_step_time);
        job.loss = job.loss.or(earlier.loss);
        job.model = job.model.take().or(earlier.model);
        job.fold = job.fold.take().or(earlier.fold);
        for (name, value) in earlier.metrics {
            job.metrics.entry(name).or_insert(value);
        }

        job.highest_step = earlier.highest_step.max(job.highest_step);
        job.scheduler_ids = union(earlier.scheduler_ids, &job.scheduler_ids);
        earlier.caveats.into_iter().for_each(|caveat| job.add_caveat(caveat));
        job.nodes = union(earlier.nodes, &job.nodes);
        job.nodes.sort();
    }
}

/// Appends the names of `second` that `first` does not have.
fn union(mut first: Vec<String>, second: &[String]) -> Vec<String> {
    let known: BTreeSet<&String> = first.iter().collect();
    let new: Vec<String> = second.iter().filter(|name| !known.contains(name)).cloned().collect();
    first.extend(new);
    first
}

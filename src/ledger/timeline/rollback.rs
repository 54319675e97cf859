//! Joins a job's attempts into one timeline, and turns the work that a restore discarded into lost
//! work, whichever attempt did it (rule 4).

use std::collections::{BTreeMap, BTreeSet};

use super::attempt_timeline::AttemptTimeline;
use super::resolved_attempt::{ResolvedAttempt, Rollback, restored_checkpoint};
use crate::ledger::checkpoints::index::CheckpointIndex;
use crate::ledger::normalize::lookup::Positions;
use crate::ledger::totals::compacted::CompactedJob;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// After a compaction, the steps before the first remaining step line get a segment of almost no
/// length. Segments up to this long are skipped when finding the step at the cut.
const MAX_UNTIMED_SEGMENT_SECS: f64 = 1e-3;

/// A job's timeline, with all rollbacks applied.
pub struct JoinedTimeline {
    pub segments: Vec<Segment>,
    /// The seconds of work in the compacted history that the rollbacks discarded.
    pub lost_before_cut: f64,
    /// The step at which the compacted history ends.
    pub step_at_cut: f64,
}

/// Joins the timelines of the attempts, up to `now`. It also sets `rollback` on each attempt that
/// was interrupted, and marks the checkpoints that were restored as complete.
pub fn apply(
    attempts: &mut [ResolvedAttempt<'_>],
    last_attempt_died: bool,
    now: Time,
    mut compacted: Option<&CompactedJob>,
) -> JoinedTimeline {
    let step_at_cut = step_at_cut(&attempts[0].timeline);
    let with_known_restore = Positions::matching(attempts, |resolved| resolved.restored.is_some());

    let mut history = WorkHistory::default();
    let mut checkpoints = CheckpointIndex::default();
    let mut lost_before_cut = 0.0;
    for index in 0..attempts.len() {
        let resolved = &attempts[index];
        let next = attempts.get(index + 1);
        history.add_attempt(resolved, index, next.map_or(now, |next| next.start));
        if next.is_none() && !last_attempt_died {
            break;
        }
        if resolved.attempt.ends_stage {
            // The next stage counts its own steps, so no rollback reaches this one's.
            history.kept.clear();
            (checkpoints, compacted) = (CheckpointIndex::default(), None);
            continue;
        }
        checkpoints.add(index, &resolved.pauses);

        // Attempts that died before showing their restore are skipped. Until one shows it, the last
        // checkpoint is assumed.
        let restored_by = with_known_restore.first_in(&(index + 1..attempts.len()));
        let to = restored_by
            .and_then(|later| attempts[later].restored.clone())
            .unwrap_or_else(|| resolved.resume_point.clone());
        let was_interrupted =
            next.is_none() || !resolved.attempt.finished() || to.step < resolved.timeline.step;
        if !was_interrupted {
            continue;
        }

        let checkpoint = restored_checkpoint(&checkpoints, &to);
        // Some frameworks have a step 0. A restart from scratch loses that too.
        let kept_step = if to.step > 0.0 || checkpoint.is_some() { to.step } else { f64::MIN };
        history.roll_back(index, kept_step, checkpoint.map(|location| location.attempt));
        if let Some(location) = checkpoint {
            attempts[location.attempt].pauses[location.pause].is_complete = true;
            checkpoints.confirm(to.step, location);
        }
        let discarded = compacted.map_or(0.0, |job| job.work_between(kept_step, step_at_cut));
        let newly_lost = (discarded - lost_before_cut).max(0.0);
        lost_before_cut += newly_lost;
        let lost_by_attempt = BTreeMap::from([(0, newly_lost)]);
        attempts[index].rollback = Some(Rollback { to, restored_by, checkpoint, lost_by_attempt });
    }
    JoinedTimeline { segments: history.finish(attempts), lost_before_cut, step_at_cut }
}

/// Returns the step at which a job's compacted history ends, given its first remaining attempt.
pub fn step_at_cut(first: &AttemptTimeline) -> f64 {
    let first_timed =
        first.segments.iter().find(|segment| segment.length() > MAX_UNTIMED_SEGMENT_SECS);
    first_timed.map_or(first.step, |segment| segment.steps.0)
}

/// A segment, and the attempt whose interruption lost it, if it is lost work.
#[derive(Clone, Copy)]
struct TrackedSegment {
    segment: Segment,
    lost_by: Option<usize>,
}

/// The arguments and the result of one call of `WorkHistory::recover`.
#[derive(Clone, Copy, PartialEq)]
struct Recovery {
    saved_by: usize,
    kept_step: f64,
    step_afterwards: f64,
}

/// A job's timeline while it grows, attempt by attempt, with the state of each piece of work.
///
/// Each segment of work is either in `kept`, or in both sets of lost work. The indexes make a
/// rollback cost only as much as the work that it changes, so a crash loop stays linear.
#[derive(Default)]
struct WorkHistory {
    /// Not in order of time, since the later part of a split segment is appended.
    segments: Vec<TrackedSegment>,
    /// The indexes of the productive segments, by rising step.
    kept: Vec<usize>,
    /// The lost work, as the attempt whose interruption lost it, and the segment's index.
    lost_by_interruption: BTreeSet<(usize, usize)>,
    /// The same work, as the attempt that did it, and the segment's index.
    lost_by_worker: BTreeSet<(usize, usize)>,
    /// A crash loop restores one checkpoint any number of times. This avoids repeating the search.
    last_recovery: Option<Recovery>,
}

impl WorkHistory {
    /// Adds an attempt's segments, and the wait from its end to `next_start`.
    fn add_attempt(&mut self, resolved: &ResolvedAttempt<'_>, index: usize, next_start: Time) {
        let timeline = &resolved.timeline;
        for segment in &timeline.segments {
            self.push(*segment);
        }
        if next_start > timeline.cursor {
            self.push(Segment {
                category: Category::Reschedule,
                start: timeline.cursor,
                end: next_start,
                attempt: index + 1,
                steps: (timeline.step, timeline.step),
            });
        }
    }

    fn push(&mut self, segment: Segment) {
        if segment.category == Category::Productive {
            self.kept.push(self.segments.len());
        }
        self.append(segment, (segment.category == Category::LostWork).then_some(segment.attempt));
    }

    /// Returns the index of the new segment.
    fn append(&mut self, segment: Segment, lost_by: Option<usize>) -> usize {
        let index = self.segments.len();
        self.segments.push(TrackedSegment { segment, lost_by: None });
        if lost_by.is_some() {
            self.set_lost_by(index, lost_by);
        }
        index
    }

    fn last_kept_step(&self) -> f64 {
        self.kept.last().map_or(f64::MIN, |&index| self.segments[index].segment.steps.1)
    }

    /// Records that after attempt `interrupted`, training went back to `kept_step`. `saved_by` is
    /// the attempt that wrote the checkpoint, if that is known.
    fn roll_back(&mut self, interrupted: usize, kept_step: f64, saved_by: Option<usize>) {
        while let Some(&index) = self.kept.last() {
            let segment = self.segments[index].segment;
            // The checkpoint cannot hold the work of a later attempt, whatever its steps.
            let may_be_saved = saved_by.is_none_or(|saver| segment.attempt <= saver);
            if may_be_saved && segment.steps.1 <= kept_step {
                break;
            }
            if may_be_saved && segment.steps.0 < kept_step {
                let later_part = self.split(index, kept_step);
                self.set_lost_by(later_part, Some(interrupted));
                break;
            }
            self.set_lost_by(index, Some(interrupted));
            self.kept.pop();
        }

        let Some(saved_by) = saved_by else { return };
        let recovery = Recovery { saved_by, kept_step, step_afterwards: self.last_kept_step() };
        if saved_by < interrupted
            && self.last_kept_step() < kept_step
            && self.last_recovery != Some(recovery)
        {
            self.recover(saved_by, kept_step);
            self.last_recovery =
                Some(Recovery { step_afterwards: self.last_kept_step(), ..recovery });
        }
    }

    /// Makes the work up to `kept_step` productive again, when a checkpoint of attempt `saved_by`
    /// is restored after another attempt had rolled back to an older one. See the test
    /// `work_comes_back_when_a_later_attempt_restores_it_after_all`.
    fn recover(&mut self, saved_by: usize, kept_step: f64) {
        // Each of these sets holds all the work to recover, so it is enough to scan the smaller.
        let lost_since = self.lost_by_interruption.range((saved_by, 0)..);
        let done_before = self.lost_by_worker.range(..(saved_by + 1, 0));
        let smaller_len = lost_since.clone().zip(done_before.clone()).count();
        let smaller =
            if lost_since.clone().nth(smaller_len).is_none() { lost_since } else { done_before };
        let candidates: Vec<usize> = smaller.map(|(_, index)| *index).collect();

        let kept_before = self.kept.len();
        for index in candidates {
            let TrackedSegment { segment, lost_by } = self.segments[index];
            if segment.attempt <= saved_by
                && lost_by >= Some(saved_by)
                && segment.steps.0 < kept_step
            {
                if segment.steps.1 > kept_step {
                    self.split(index, kept_step);
                }
                self.set_lost_by(index, None);
                self.kept.push(index);
            }
        }

        // Sort only the end of `kept` that the recovered segments have put out of order.
        let start_of = |index: &usize| self.segments[*index].segment.start;
        let earliest = self.kept[kept_before..].iter().map(start_of).fold(f64::MAX, f64::min);
        let in_order =
            self.kept[..kept_before].partition_point(|index| start_of(index) <= earliest);
        self.kept[in_order..].sort_by(|a, b| start_of(a).total_cmp(&start_of(b)));
    }

    /// Makes a segment lost work or, with `None`, productive. The caller updates `kept`.
    fn set_lost_by(&mut self, index: usize, lost_by: Option<usize>) {
        let tracked = &mut self.segments[index];
        tracked.segment.category =
            if lost_by.is_some() { Category::LostWork } else { Category::Productive };
        let worker = tracked.segment.attempt;
        if let Some(interrupted) = std::mem::replace(&mut tracked.lost_by, lost_by) {
            self.lost_by_interruption.remove(&(interrupted, index));
            self.lost_by_worker.remove(&(worker, index));
        }
        if let Some(interrupted) = lost_by {
            self.lost_by_interruption.insert((interrupted, index));
            self.lost_by_worker.insert((worker, index));
        }
    }

    /// Splits a segment at a step inside it, and returns the index of the later part.
    fn split(&mut self, index: usize, step: f64) -> usize {
        let TrackedSegment { segment: whole, lost_by } = self.segments[index];
        let (from_step, to_step) = whole.steps;
        let at = whole.start + whole.length() * (step - from_step) / (to_step - from_step);
        self.segments[index].segment = Segment { end: at, steps: (from_step, step), ..whole };
        self.append(Segment { start: at, steps: (step, to_step), ..whole }, lost_by)
    }

    /// Returns the timeline in order, with neighbours of the same category and attempt merged. It
    /// also adds each piece of lost work to the rollback that lost it.
    fn finish(mut self, attempts: &mut [ResolvedAttempt<'_>]) -> Vec<Segment> {
        self.segments.sort_by(|a, b| a.segment.start.total_cmp(&b.segment.start));
        let mut timeline: Vec<Segment> = Vec::new();
        for TrackedSegment { segment, lost_by } in self.segments {
            if let Some(rollback) = lost_by.and_then(|index| attempts[index].rollback.as_mut()) {
                *rollback.lost_by_attempt.entry(segment.attempt).or_default() += segment.length();
            }
            match timeline.last_mut() {
                Some(last)
                    if last.category == segment.category && last.attempt == segment.attempt =>
                {
                    last.end = segment.end;
                    last.steps.1 = segment.steps.1;
                }
                _ => timeline.push(segment),
            }
        }
        timeline
    }
}

//! Takes back the work that a restore threw away, whichever attempt did it (rule 4).

use std::collections::BTreeSet;

use super::resolved_attempt::{ResolvedAttempt, Rollback, find_save};
use crate::ledger::checkpoints::index::SaveIndex;
use crate::ledger::normalize::lookup::Positions;
use crate::ledger::totals::compacted::CompactedJob;
use crate::model::snapshot::{Category, Segment};
use crate::util::time::Time;

/// Joins the attempts into one timeline, and notes on each that died what it lost.
/// Also returns the work lost in the `past`.
pub fn apply(
    chapters: &mut [ResolvedAttempt<'_>],
    last_died: bool,
    now: Time,
    past: Option<&CompactedJob>,
) -> (Vec<Segment>, f64) {
    let mut history = History::default();
    let first = &chapters[0].layout;
    // The steps up to the first report after a cut get no time.
    let timed = first.segments.iter().find(|part| part.length() > 1e-3);
    let step_at_cut = timed.map_or(first.step, |part| part.steps.0);
    let mut lost_in_past = 0.0;
    let mut saves = SaveIndex::default();
    let restoring = Positions::of(chapters, |chapter| chapter.restored.is_some());
    for index in 0..chapters.len() {
        let chapter = &chapters[index];
        if index + 1 < chapters.len() || last_died {
            saves.add(index, &chapter.pauses);
        }
        chapter.layout.segments.iter().for_each(|segment| history.push(*segment));
        let (end, step) = (chapter.layout.cursor, chapter.layout.step);
        let next_start = chapters.get(index + 1).map_or(now, |next| next.start);
        if next_start > end {
            history.push(Segment {
                category: Category::Reschedule,
                start: end,
                end: next_start,
                attempt: index + 1,
                steps: (step, step),
            });
        }
        let to = restoring
            .first_in(&(index + 1..chapters.len()))
            .and_then(|later| chapters[later].restored.clone())
            .unwrap_or_else(|| chapter.safe.clone());

        let was_interrupted = if index + 1 == chapters.len() {
            last_died
        } else {
            !chapter.attempt.succeeded() || to.step < step
        };
        if was_interrupted {
            let save = find_save(&saves, &to);
            // Step 0 exists, and is lost too unless it was saved.
            let kept = if to.step > 0.0 || save.is_some() { to.step } else { f64::MIN };
            history.roll_back(index, kept, save.map(|(chapter, _)| chapter));
            if let Some((chapter, pause)) = save {
                chapters[chapter].pauses[pause].complete = true;
                saves.confirm(to.step, (chapter, pause));
            }
            let reached = past.map_or(0.0, |past| past.work_between(kept, step_at_cut));
            let lost = (reached - lost_in_past).max(0.0);
            lost_in_past += lost;
            chapters[index].rollback =
                Some(Rollback { to, save, lost_by_attempt: [(0, lost)].into() });
        }
    }
    (history.finish(chapters), lost_in_past)
}

/// The job's timeline as it grows, attempt by attempt.
#[derive(Default)]
struct History {
    /// Each with the attempt whose end lost it. Not in order of time.
    segments: Vec<(Segment, Option<usize>)>,
    /// The work that stands, by rising step.
    standing: Vec<usize>,
    /// The work that has been lost, as the attempt whose end lost it and the segment's index.
    lost_by_end: BTreeSet<(usize, usize)>,
    /// The same work, as the attempt that did it and the segment's index.
    lost_by_worker: BTreeSet<(usize, usize)>,
    /// The attempt and the step of the last checkpoint that was revived, and the step that stood
    /// afterwards. A crash loop goes back to the same checkpoint any number of times.
    last_revival: Option<(usize, f64, f64)>,
}

impl History {
    fn push(&mut self, segment: Segment) {
        if segment.category == Category::Productive {
            self.standing.push(self.segments.len());
        }
        self.append(segment, (segment.category == Category::LostWork).then_some(segment.attempt));
    }

    /// Returns the segment's index.
    fn append(&mut self, segment: Segment, lost_by: Option<usize>) -> usize {
        let index = self.segments.len();
        self.segments.push((segment, None));
        if lost_by.is_some() {
            self.mark(index, lost_by);
        }
        index
    }

    fn standing_step(&self) -> f64 {
        self.standing.last().map_or(f64::MIN, |&index| self.segments[index].0.steps.1)
    }

    /// After attempt `ended`, training went back to step `kept`, as attempt `saved_by` had saved it.
    fn roll_back(&mut self, ended: usize, kept: f64, saved_by: Option<usize>) {
        while let Some(&index) = self.standing.last() {
            let segment = self.segments[index].0;
            let is_other_line = saved_by.is_some_and(|saver| segment.attempt > saver);
            if segment.steps.1 <= kept && !is_other_line {
                break;
            }
            if segment.steps.0 < kept && !is_other_line {
                let lost = self.split(index, kept);
                self.mark(lost, Some(ended));
                break;
            }
            self.mark(index, Some(ended));
            self.standing.pop();
        }
        let reached = self.standing_step();
        if let Some(saver) = saved_by.filter(|saver| *saver < ended && reached < kept)
            && self.last_revival != Some((saver, kept, reached))
        {
            self.revive(saver, kept);
            self.last_revival = Some((saver, kept, self.standing_step()));
        }
    }

    /// An attempt in between had gone further back, but the work up to this checkpoint is used after all.
    fn revive(&mut self, saver: usize, kept: f64) {
        // Either set holds all the work to revive, so the smaller one is enough.
        let lost_since = self.lost_by_end.range((saver, 0)..);
        let done_before = self.lost_by_worker.range(..(saver + 1, 0));
        let smaller_count = lost_since.clone().zip(done_before.clone()).count();
        let smaller =
            if lost_since.clone().nth(smaller_count).is_none() { lost_since } else { done_before };
        let candidates: Vec<usize> = smaller.map(|(_, index)| *index).collect();
        let stood = self.standing.len();
        for index in candidates {
            let (segment, lost_by) = self.segments[index];
            if segment.attempt <= saver && lost_by >= Some(saver) && segment.steps.0 < kept {
                if segment.steps.1 > kept {
                    self.split(index, kept);
                }
                self.mark(index, None);
                self.standing.push(index);
            }
        }
        let start_of = |index: &usize| self.segments[*index].0.start;
        let earliest = self.standing[stood..].iter().map(start_of).fold(f64::MAX, f64::min);
        let in_place = self.standing[..stood].partition_point(|index| start_of(index) <= earliest);
        self.standing[in_place..].sort_by(|a, b| start_of(a).total_cmp(&start_of(b)));
    }

    fn mark(&mut self, index: usize, lost_by: Option<usize>) {
        self.segments[index].0.category =
            if lost_by.is_some() { Category::LostWork } else { Category::Productive };
        let worker = self.segments[index].0.attempt;
        if let Some(ended) = std::mem::replace(&mut self.segments[index].1, lost_by) {
            self.lost_by_end.remove(&(ended, index));
            self.lost_by_worker.remove(&(worker, index));
        }
        if let Some(ended) = lost_by {
            self.lost_by_end.insert((ended, index));
            self.lost_by_worker.insert((worker, index));
        }
    }

    /// Cuts a segment at a step inside it, and returns the index of the later part.
    fn split(&mut self, index: usize, step: f64) -> usize {
        let (whole, lost_by) = self.segments[index];
        let at =
            whole.start + whole.length() * (step - whole.steps.0) / (whole.steps.1 - whole.steps.0);
        self.segments[index].0 = Segment { end: at, steps: (whole.steps.0, step), ..whole };
        self.append(Segment { start: at, steps: (step, whole.steps.1), ..whole }, lost_by)
    }

    /// The timeline in order. Each rollback is told what it lost.
    fn finish(mut self, chapters: &mut [ResolvedAttempt<'_>]) -> Vec<Segment> {
        self.segments.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
        let mut timeline: Vec<Segment> = Vec::new();
        for (segment, lost_by) in self.segments {
            if let Some(rollback) = lost_by.and_then(|attempt| chapters[attempt].rollback.as_mut())
            {
                *rollback.lost_by_attempt.entry(segment.attempt).or_default() += segment.length();
            }
            match timeline
                .last_mut()
                .filter(|last| (last.category, last.attempt) == (segment.category, segment.attempt))
            {
                Some(last) => (last.end, last.steps.1) = (segment.end, segment.steps.1),
                None => timeline.push(segment),
            }
        }
        timeline
    }
}

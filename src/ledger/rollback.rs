//! Takes back the work that a restore threw away, whichever attempt did it (rule 4).

use crate::snapshot::{Category, Segment};

/// The job's timeline as it grows, attempt by attempt.
#[derive(Default)]
pub struct History {
    /// Each with the attempt whose end lost it. Not in order of time.
    segments: Vec<(Segment, Option<usize>)>,
    /// The work that stands, by rising step.
    standing: Vec<usize>,
}

impl History {
    pub fn push(&mut self, segment: Segment) {
        if segment.category == Category::Productive {
            self.standing.push(self.segments.len());
        }
        self.segments
            .push((segment, (segment.category == Category::LostWork).then_some(segment.attempt)));
    }

    /// After attempt `ended`, training went back to step `kept`, as attempt `saved_by` had saved it.
    pub fn roll_back(&mut self, ended: usize, kept: f64, saved_by: Option<usize>) {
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
        let reached =
            self.standing.last().map_or(f64::MIN, |&index| self.segments[index].0.steps.1);
        if let Some(saver) = saved_by.filter(|saver| *saver < ended && reached < kept) {
            self.revive(saver, kept);
        }
    }

    /// An attempt in between had gone further back, but the work up to this checkpoint is used after all.
    fn revive(&mut self, saver: usize, kept: f64) {
        for index in 0..self.segments.len() {
            let (segment, lost_by) = self.segments[index];
            if segment.attempt <= saver && lost_by >= Some(saver) && segment.steps.0 < kept {
                if segment.steps.1 > kept {
                    self.split(index, kept);
                }
                self.mark(index, None);
                self.standing.push(index);
            }
        }
        self.standing
            .sort_by(|a, b| self.segments[*a].0.start.total_cmp(&self.segments[*b].0.start));
    }

    fn mark(&mut self, index: usize, lost_by: Option<usize>) {
        self.segments[index].0.category =
            if lost_by.is_some() { Category::LostWork } else { Category::Productive };
        self.segments[index].1 = lost_by;
    }

    /// Cuts a segment at a step inside it, and returns the index of the later part.
    fn split(&mut self, index: usize, step: f64) -> usize {
        let (whole, lost_by) = self.segments[index];
        let at =
            whole.start + whole.length() * (step - whole.steps.0) / (whole.steps.1 - whole.steps.0);
        self.segments[index].0 = Segment { end: at, steps: (whole.steps.0, step), ..whole };
        self.segments.push((Segment { start: at, steps: (step, whole.steps.1), ..whole }, lost_by));
        self.segments.len() - 1
    }

    /// The timeline in order, and the work lost by the end of each attempt.
    pub fn finish(mut self, attempts: usize) -> (Vec<Segment>, Vec<f64>) {
        self.segments.sort_by(|a, b| a.0.start.total_cmp(&b.0.start));
        let (mut timeline, mut lost): (Vec<Segment>, _) = (Vec::new(), vec![0.0; attempts]);
        for (segment, lost_by) in self.segments {
            if let Some(attempt) = lost_by {
                lost[attempt] += segment.length();
            }
            match timeline
                .last_mut()
                .filter(|last| (last.category, last.attempt) == (segment.category, segment.attempt))
            {
                Some(last) => (last.end, last.steps.1) = (segment.end, segment.steps.1),
                None => timeline.push(segment),
            }
        }
        (timeline, lost)
    }
}

//! Drops the past that a job's base has taken over.

use super::steps::{StepPoint, StepSeries};
use super::{Digest, ProfileMatch};
use crate::util::time::Time;

impl Digest {
    /// Drops what came before `at`. If that is all, it forgets even its voices, unless it `is_alive`:
    /// a quiet replica of the attempt under way. Returns which of its runs are kept.
    pub fn drop_before(&mut self, at: Time, is_alive: bool) -> Vec<bool> {
        let Some((first, last)) = self.span.filter(|(first, _)| *first < at) else {
            return vec![true; self.runs.len()];
        };
        let began = self.began.or(Some(first));
        if last < at && !is_alive {
            *self = Self { position: self.position, basis: self.basis, began, ..Self::default() };
            return Vec::new();
        }
        (self.span, self.began) = (Some((at, last.max(at))), began);
        self.marks.retain(|mark| mark.at >= at);
        self.sizes.retain(|(told, _)| *told >= at);
        self.silences.retain(|(from, _)| *from >= at);
        let kept: Vec<bool> = self.runs.iter_mut().map(|run| run.drop_before(at)).collect();
        let mut is_kept = kept.iter();
        self.runs.retain(|_| is_kept.next() == Some(&true));
        kept
    }

    /// With a sixteenth of its samples and phases. `None` if it has few.
    pub fn thinned(&self) -> Option<Self> {
        const FEW: usize = 16;
        let mut thinned = self.clone();
        for ProfileMatch { samples, phases, .. } in &mut thinned.voices {
            let stride = samples.len().div_ceil(FEW).max(1);
            *samples = samples.drain(..).step_by(stride).collect();
            phases.ended.drain(..phases.ended.len().saturating_sub(4 * FEW));
        }
        let size = |own: &Self| -> usize {
            own.voices.iter().map(|voice| voice.samples.len() + voice.phases.ended.len()).sum()
        };
        (size(&thinned) < size(self)).then_some(thinned)
    }
}

impl StepSeries {
    /// Returns whether anything is left.
    pub(super) fn drop_before(&mut self, at: Time) -> bool {
        if self.start().is_none_or(|start| start >= at) {
            return true;
        }
        let (first_step, last_step) = (self.first_step, self.last_step().unwrap_or_default());
        self.split_stretch_at(at);
        self.knots.drain(..self.knots.partition_point(|knot| knot.at < at));
        let Some(head) = self.knots.first_mut() else { return false };
        (head.intervals, head.reports, head.spread) = (0, 1, 0.0);
        let share = (head.step - first_step) as f64 / (last_step - first_step).max(1) as f64;
        self.epochs = self.epochs.map(|(first, last)| (first + share * (last - first), last));
        self.bar.iter_mut().for_each(|bar| bar.appeared = head.at);
        (self.first_step, self.is_trimmed) = (head.step, true);
        true
    }

    /// Adds a knot for the first report from `at` on, if that lies inside a stretch. A job that
    /// saves at every report has one stretch for all its life, so a cut must be able to divide it.
    fn split_stretch_at(&mut self, at: Time) {
        /// Cuts are made at reports. The stretch may have grown since, which moves them a little.
        const SLACK_IN_INTERVALS: f64 = 0.25;
        let index = self.knots.partition_point(|knot| knot.at < at);
        let Some([from, to]) = self.knots.get_mut(index.saturating_sub(1)..=index) else { return };
        let interval = (to.at - from.at) / to.intervals as f64;
        let passed = (((at - from.at) / interval - SLACK_IN_INTERVALS).ceil() as u64).max(1);
        if passed >= to.intervals {
            return;
        }
        let share =
            |whole: u64| (u128::from(whole) * u128::from(passed) / u128::from(to.intervals)) as u64;
        let report = StepPoint {
            step: from.step + share(to.step - from.step),
            at: (from.at + interval * passed as f64).max(at).min(to.at),
            intervals: passed,
            reports: share(to.reports),
            spread: to.spread,
        };
        (to.intervals, to.reports) = (to.intervals - passed, to.reports - report.reports);
        self.knots.insert(index, report);
    }
}

//! Makes a digest smaller: drops the history that compaction has replaced with totals, or thins the
//! samples of one that is too large to share.

use super::steps::{StepPoint, StepSeries};
use super::{DeclaredSize, Digest, ProfileMatch, WriterLife};
use crate::util::time::Time;

impl Digest {
    /// Drops the steps, events, silences, writers and GPU counts before `at`. Samples, phases,
    /// gaps and the sizes that still hold stay. Returns for each series whether it was kept, or an empty list if the digest was
    /// cleared.
    ///
    /// If the last line is before `at`, even the profiles are dropped, unless the source
    /// `is_alive`: a quiet replica of the attempt that is still running.
    pub fn drop_before(&mut self, at: Time, is_alive: bool) -> Vec<bool> {
        WriterLife::drop_before(&mut self.writers, at);
        let Some((first, last)) = self.span.filter(|(first, _)| *first < at) else {
            return vec![true; self.series.len()];
        };
        let began = self.original_start.or(Some(first));
        if last < at && !is_alive {
            *self = Self {
                position: self.position,
                basis: self.basis,
                original_start: began,
                ..Self::default()
            };
            return Vec::new();
        }
        self.span = Some((at, last.max(at)));
        self.original_start = began;
        self.events.retain(|event| event.at >= at);
        self.gpu_counts.retain(|(logged_at, _)| *logged_at >= at);
        for profile in &mut self.profiles {
            DeclaredSize::drop_before(&mut profile.declared_sizes, at);
        }
        self.silences.retain(|(from, _)| *from >= at);
        let kept: Vec<bool> = self.series.iter_mut().map(|series| series.drop_before(at)).collect();
        let mut is_kept = kept.iter();
        self.series.retain(|_| is_kept.next() == Some(&true));
        kept
    }

    /// Returns a copy with fewer samples, hosts and ended phases, or `None` if there are few already.
    pub fn thinned(&self) -> Option<Self> {
        /// For each profile. Both are a sixteenth of what a reader keeps.
        const MAX_SAMPLES: usize = 16;
        const MAX_PHASES: usize = 64;
        /// For the whole digest.
        const MAX_HOSTS: usize = 64;
        let mut thinned = self.clone();
        let hosts = &mut thinned.ranks.hosts;
        hosts.drain(..hosts.len().saturating_sub(MAX_HOSTS));
        for ProfileMatch { samples, phases, .. } in &mut thinned.profiles {
            let stride = samples.len().div_ceil(MAX_SAMPLES).max(1);
            *samples = samples.drain(..).step_by(stride).collect();
            phases.ended.drain(..phases.ended.len().saturating_sub(MAX_PHASES));
        }
        let size = |digest: &Self| -> usize {
            digest
                .profiles
                .iter()
                .map(|profile| profile.samples.len() + profile.phases.ended.len())
                .sum()
        };
        (size(&thinned) < size(self) || self.ranks.hosts.len() > MAX_HOSTS).then_some(thinned)
    }
}

impl StepSeries {
    /// Drops the step lines before `at`, and returns whether anything is left.
    pub(super) fn drop_before(&mut self, at: Time) -> bool {
        if self.start().is_none_or(|start| start >= at) {
            return true;
        }
        let (first_step, last_step) = (self.first_step, self.last_step().unwrap_or_default());
        if !self.is_likely_detour() {
            // The series has proved to be a restart, however few of its lines are left.
            self.unexplained_fall = None;
        }
        self.split_stretch_at(at);
        self.points.drain(..self.points.partition_point(|point| point.at < at));
        let Some(head) = self.points.first_mut() else { return false };
        *head = StepPoint { intervals: 0, step_lines: 1, spread: 0.0, ..*head };
        let share = (head.step - first_step) as f64 / (last_step - first_step).max(1) as f64;
        self.epochs = self.epochs.map(|(first, last)| (first + share * (last - first), last));
        self.bar.iter_mut().for_each(|bar| bar.appeared = head.at);
        self.readings.iter_mut().for_each(|history| history.drop_until(head.step));
        self.first_step = head.step;
        self.is_trimmed = true;
        true
    }

    /// Adds a point for the first step line from `at` on, if that lies inside a stretch. A job that
    /// writes a checkpoint at every step line has a single stretch, so a cut must be able to split
    /// it.
    fn split_stretch_at(&mut self, at: Time) {
        /// A cut is chosen at a step line. The stretch may have grown since, which moves the line's
        /// interpolated time a little.
        const SLACK_IN_INTERVALS: f64 = 0.25;
        let index = self.points.partition_point(|point| point.at < at);
        let Some([from, to]) = self.points.get_mut(index.saturating_sub(1)..=index) else { return };
        let interval = (to.at - from.at) / to.intervals as f64;
        let passed = (((at - from.at) / interval - SLACK_IN_INTERVALS).ceil() as u64).max(1);
        if passed >= to.intervals {
            return;
        }
        let share =
            |whole: u64| (u128::from(whole) * u128::from(passed) / u128::from(to.intervals)) as u64;
        let split = StepPoint {
            step: from.step + share(to.step - from.step),
            at: (from.at + interval * passed as f64).max(at).min(to.at),
            intervals: passed,
            step_lines: share(to.step_lines),
            spread: to.spread,
        };
        to.intervals -= passed;
        to.step_lines -= split.step_lines;
        self.points.insert(index, split);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_does_not_become_a_detour_when_its_lines_are_dropped() {
        let mut series = StepSeries::new(0, true, None);
        series.unexplained_fall = Some(5);
        (1..=100).for_each(|step| series.push(step, step as f64));
        assert!(series.drop_before(98.0));
        assert!(series.step_line_count() < 5 && !series.is_likely_detour());
    }
}

//! Corrects the latest times of a digest, once a later line shows that they were wrong.

use super::StepSeries;
use crate::util::time::Time;

/// Stretches or shrinks the period from `since` to `old_end`, so that it ends at `new_end`. Earlier
/// times stay, and later ones move with its end, so no two times change their order.
///
/// Neither end is before `since`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retiming {
    pub since: Time,
    pub old_end: Time,
    pub new_end: Time,
}

impl Retiming {
    pub fn apply(&self, time: &mut Time) {
        if *time <= self.since {
            return;
        }
        *time = if *time >= self.old_end {
            self.new_end + (*time - self.old_end)
        } else {
            let share = (*time - self.since) / (self.old_end - self.since);
            (self.since + share * (self.new_end - self.since)).min(self.new_end)
        };
    }

    /// Applies the correction to times that are in order. It visits only those that change, because
    /// a log may need a correction every few lines.
    pub fn apply_to_latest<'a>(&self, times: impl DoubleEndedIterator<Item = &'a mut Time>) {
        times.rev().take_while(|time| **time > self.since).for_each(|time| self.apply(time));
    }
}

impl StepSeries {
    pub fn retime(&mut self, retiming: &Retiming) {
        retiming.apply_to_latest(self.points.iter_mut().map(|point| &mut point.at));
        self.bar.iter_mut().for_each(|bar| retiming.apply(&mut bar.appeared));
    }
}

impl super::Digest {
    /// Corrects every time apart from those of `series`, and of the values that the reader holds.
    pub fn retime_events(&mut self, retiming: &Retiming) {
        self.span.iter_mut().for_each(|(_, last)| retiming.apply(last));
        let newest_first = self.events.iter_mut().rev();
        for event in newest_first.take_while(|event| event.until > retiming.since) {
            retiming.apply(&mut event.at);
            retiming.apply(&mut event.until);
        }
        retiming.apply_to_latest(self.silences.iter_mut().flat_map(|(from, to)| [from, to]));
        retiming.apply_to_latest(self.gaps.iter_mut().flat_map(|gap| [&mut gap.from, &mut gap.to]));
        retiming.apply_to_latest(self.gpu_counts.iter_mut().map(|(at, _)| at));
        self.ranks.times_mut().for_each(|at| retiming.apply(at));
        for profile in &mut self.profiles {
            retiming.apply_to_latest(profile.earlier_totals.iter_mut().map(|(at, _)| at));
            retiming.apply_to_latest(profile.output_dirs.iter_mut().map(|printed| &mut printed.at));
            retiming.apply_to_latest(profile.declared_sizes.iter_mut().map(|size| &mut size.at));
            retiming.apply_to_latest(profile.gpu_model_times());
            let ended = profile.phases.ended.iter_mut().rev();
            for span in ended.take_while(|span| span.end > retiming.since) {
                retiming.apply(&mut span.start);
                retiming.apply(&mut span.end);
            }
            for span in profile.phases.open_mut() {
                retiming.apply(&mut span.start);
                retiming.apply(&mut span.end);
            }
        }
    }
}

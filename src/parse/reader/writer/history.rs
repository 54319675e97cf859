//! What is missing from a digest: gaps in its log, and the past that a base has taken over.

use super::Writer;
use crate::model::digest::{Gap, Loss, newest_beyond};
use crate::util::time::Time;

const MAX_GAPS: usize = 256;

impl Writer {
    /// It follows the line at `after`, and lasts until the next, or until `to` while there is none.
    pub fn open_gap(&mut self, loss: Loss, after: Time, from: Time, to: Time) {
        let gaps = &mut self.digest.gaps;
        if gaps.len() == MAX_GAPS {
            let oldest = gaps.remove(0);
            gaps[0].loss = gaps[0].loss.and(oldest.loss);
        }
        match gaps.last_mut().filter(|_| self.gap_after.is_some()) {
            Some(last) => (last.to, last.loss) = (to, last.loss.and(loss)),
            None => gaps.push(Gap { from, to, loss }),
        }
        self.gap_after = Some(after);
    }

    #[inline]
    pub fn close_gap(&mut self, at: Time) {
        if let Some(after) = self.gap_after.take()
            && let Some(gap) = self.digest.gaps.last_mut()
        {
            // A line from before the gap's start shows that the log's clock is not the watcher's.
            let from = if gap.from <= at { gap.from } else { after.min(at) };
            (gap.from, gap.to) = (if from > 0.0 { from } else { at }, at);
        }
    }

    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        let marks = self.digest.marks.len();
        let repeatable = self.repeatable.filter(|index| index + 1 == marks);
        let kept = self.digest.drop_before(cut, is_alive);
        if self.digest.span.is_none() {
            *self = Self { digest: std::mem::take(&mut self.digest), ..Self::default() };
            return;
        }
        self.open.retain(|open| kept[open.index]);
        for open in &mut self.open {
            open.index = kept[..open.index].iter().filter(|is_kept| **is_kept).count();
        }
        self.repeatable = repeatable.and(self.digest.marks.len().checked_sub(1));
        let kept_failures = self.digest.marks.iter().filter(|mark| mark.failure().is_some());
        self.failures = self.failures.min(kept_failures.count());
        self.silences.retain(|(from, _)| *from >= cut);
    }

    /// Drops the oldest events, until the rest weigh at most `room`.
    pub fn drop_oldest(&mut self, room: usize) {
        if let Some(newest_dropped) = newest_beyond(self.digest.weighted_events(), room) {
            self.drop_before(newest_dropped.next_up(), true);
            self.digest.has_dropped_events = true;
        }
    }

    pub fn is_sound(&self) -> bool {
        self.digest.is_sound() && self.open.iter().all(|open| open.index < self.digest.runs.len())
    }
}

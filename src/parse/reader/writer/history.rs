//! Handles what is missing from a digest: gaps in its log, and the history that compaction drops.

use super::Writer;
use crate::model::digest::{Gap, Missing, newest_to_drop};
use crate::util::time::Time;

/// Bounds the memory of a log that keeps losing lines. The oldest gap is merged into the next.
const MAX_GAPS: usize = 256;

impl Writer {
    /// Records a gap after the line at `last_line_at`. The gap lasts until the next line, or until
    /// `to` while there is none. If no line has come since the previous gap, that one is extended.
    pub fn open_gap(&mut self, missing: Missing, last_line_at: Time, from: Time, to: Time) {
        let gaps = &mut self.digest.gaps;
        if gaps.len() == MAX_GAPS {
            let oldest = gaps.remove(0);
            gaps[0].missing = gaps[0].missing.merge(oldest.missing);
        }
        match gaps.last_mut() {
            Some(last) if self.gap_after.is_some() => {
                last.to = to;
                last.missing = last.missing.merge(missing);
            }
            _ => gaps.push(Gap { from, to, missing }),
        }
        self.gap_after = Some(last_line_at);
    }

    /// Ends the open gap, if there is one, at a line that was printed `at`.
    #[inline]
    pub fn close_gap(&mut self, at: Time) {
        if let Some(last_line_at) = self.gap_after.take()
            && let Some(gap) = self.digest.gaps.last_mut()
        {
            // A line from before the gap's start shows that the log's clock differs from the
            // agent's.
            let from = if gap.from <= at { gap.from } else { last_line_at.min(at) };
            gap.from = if from > 0.0 { from } else { at };
            gap.to = at;
        }
    }

    /// Calls `Digest::drop_before`, and updates the indexes that point into the digest.
    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        let event_count = self.digest.events.len();
        let repeatable = self.repeatable.filter(|index| index + 1 == event_count);
        let kept = self.digest.drop_before(cut, is_alive);
        if self.digest.span.is_none() {
            *self = Self { digest: std::mem::take(&mut self.digest), ..Self::default() };
            return;
        }
        self.open.retain(|open| kept[open.index]);
        for open in &mut self.open {
            open.index = kept[..open.index].iter().filter(|is_kept| **is_kept).count();
        }
        self.repeatable = repeatable.and(self.digest.events.len().checked_sub(1));
        let kept_failures = self.digest.events.iter().filter(|event| event.failure().is_some());
        self.failure_count = self.failure_count.min(kept_failures.count());
        self.silences.retain(|(from, _)| *from >= cut);
    }

    /// Drops the oldest events, until the rest weigh at most `max_weight`.
    pub fn drop_oldest(&mut self, max_weight: usize) {
        if let Some(newest_dropped) = newest_to_drop(self.digest.weighted_events(), max_weight) {
            self.drop_before(newest_dropped.next_up(), true);
            self.digest.has_dropped_events = true;
        }
    }

    /// Whether the digest is valid, and every open series is in it.
    pub fn is_valid(&self) -> bool {
        self.digest.is_valid() && self.open.iter().all(|open| open.index < self.digest.series.len())
    }
}

//! A source's side of compaction: it pauses when its digest grows too large, and drops the events
//! that the workload's compacted history has taken over.

use std::sync::Arc;

use super::SourceState;
use crate::ledger::CompactedHistory;
use crate::model::digest::{TimeBasis, WriterLife};
use crate::util::time::Time;

/// The weight by which a digest may always grow between two compactions. This is about a thousand
/// checkpoints.
pub const MIN_ALLOWANCE: usize = 8192;

impl SourceState {
    /// Returns the size of the source's events, in the units of `Digest::weight`.
    pub fn weight(&self) -> usize {
        self.reader.weight() + self.meta.inherited.as_ref().map_or(0, |digest| digest.weight())
    }

    /// Call this after reading. If it returns true, call `Registry::request_compaction`, and read
    /// no more while `is_paused`.
    pub fn pause_if_over_allowance(&mut self) -> bool {
        if self.weight() > self.allowance {
            self.is_paused = true;
            // Compaction needs the new digest, so the complete one from before has to go.
            if self.digest_before_reread.take().is_some() {
                self.is_half_read = true;
                self.invalidate_digest();
            }
        }
        self.is_paused
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(in crate::state) fn awaits_compaction(&self) -> bool {
        self.is_paused && !self.needs_dating()
    }

    /// Lets the input read on, until the weight has grown by `growth`.
    pub(in crate::state) fn resume(&mut self, growth: usize) {
        self.allowance = self.weight() + growth;
        self.is_paused = false;
    }

    /// Discards the oldest events for good, until the rest weigh at most `max_weight`.
    pub(in crate::state) fn drop_oldest(&mut self, max_weight: usize) {
        self.reader_mut().drop_oldest(max_weight);
    }

    /// Whether the log has unread content that the input is expected to read.
    pub(in crate::state) fn is_being_read(&self) -> bool {
        self.is_rereading() || (self.behind_since.is_some() && self.fault.is_none())
    }

    /// Returns the earliest time that an unread event could have. History may be compacted up to
    /// there. `f64::MIN` means that nothing is known, and `f64::MAX` that nothing is unread.
    pub(in crate::state) fn unread_from(&self) -> Time {
        let last_line = self.reader.last_line_at();
        let is_undated = last_line.is_some() && self.reader.basis() < TimeBasis::Reading;
        if is_undated || self.is_rereading() {
            return f64::MIN;
        }
        // The journal is one stream in time order, so its unread entries are newer than all others.
        let can_lag = self.meta.position.journal_cursor().is_none()
            && (self.is_half_read || self.is_training());
        match self.behind_since {
            Some(_) if can_lag && self.needs_dating() => f64::MIN,
            Some(since) if can_lag => {
                last_line.map_or(since, |at| at + self.meta.zone_offset_secs.unwrap_or(0.0))
            }
            _ => f64::MAX,
        }
    }

    /// Drops the events before the cut of `history`, which already accounts for them.
    pub(in crate::state) fn trim(&mut self, history: &CompactedHistory) {
        // Until the log is dated, it is unknown which of its events lie before the cut.
        if self.needs_dating() {
            return;
        }
        let cut = history.cut();
        let cut_in_log_time = cut - self.meta.zone_offset_secs.unwrap_or(0.0);
        let is_alive = history.was_live_at_cut(&self.meta.origin.id);
        self.reader_mut().drop_before(cut_in_log_time, is_alive);
        let meta = self.meta_mut();
        for digest in [&mut meta.inherited, &mut meta.empty_digest].into_iter().flatten() {
            Arc::make_mut(digest).drop_before(cut, is_alive);
        }
        meta.started = meta.started.filter(|at| *at >= cut);
        WriterLife::drop_before(&mut meta.writers.lives, cut);
        meta.is_trimmed = true;
    }
}

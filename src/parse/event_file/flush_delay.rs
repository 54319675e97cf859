//! Measures how long a followed event file's records wait in their writer's buffer.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::util::time::Time;

/// How many of the latest reads count, so that one late read is forgotten again.
const MAX_READS: usize = 12;
/// Fewer reads may all have come just after a flush.
const MIN_READS: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlushDelay {
    /// When the bytes that are being read reached the file, until their first scalar has come.
    arrived_at: Option<Time>,
    /// For each of the latest reads that brought scalars, how long the first of them had waited.
    waits_secs: VecDeque<f64>,
}

impl FlushDelay {
    pub fn begin_read(&mut self, arrived_at: Time) {
        self.arrived_at = Some(arrived_at);
    }

    pub fn note_scalar(&mut self, written_at: Time) {
        if let Some(arrived_at) = self.arrived_at.take() {
            self.waits_secs.push_back((arrived_at - written_at).max(0.0));
            self.waits_secs.drain(..self.waits_secs.len().saturating_sub(MAX_READS));
        }
    }

    /// See `EventFile::flush_delay_secs`.
    pub fn longest_secs(&self) -> Option<f64> {
        let longest = self.waits_secs.iter().copied().reduce(f64::max);
        longest.filter(|_| self.waits_secs.len() >= MIN_READS)
    }
}

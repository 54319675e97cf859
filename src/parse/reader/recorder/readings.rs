//! Hands the readings of a line, such as its throughput, to the step series that they describe.

use serde::{Deserialize, Serialize};

use super::Recorder;
use crate::model::digest::{DeclaredSize, Reading, ReadingKind};
use crate::parse::profile::{Event, Rule, RuleKind, reading_kind};

/// Bounds the readings that wait in a batch. A batch that reaches this is written early.
const MAX_WAITING_READINGS: usize = 32 * 1024;

/// A reading that waits for the events before it in the batch to be written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WaitingReading {
    /// How many of the batch's events come before it. At least 1.
    position: usize,
    reading: Reading,
    /// An index into `Digest::profiles`.
    profile: usize,
    is_on_step_line: bool,
}

impl Recorder {
    pub(super) fn has_valid_waiting_readings(&self) -> bool {
        self.waiting_readings.iter().all(|waiting| waiting.profile < self.profiles.all.len())
    }

    /// Records the readings of an event whose body, if it has one, has been written or batched.
    #[inline]
    pub(super) fn record_readings(&mut self, rule: &Rule, profile: usize, event: &Event) {
        for &(id, value) in &event.values {
            if let Some(kind) = reading_kind(id) {
                let priority = self.writer.digest.profiles[profile].traits.priority;
                self.record_reading(rule.kind, profile, Reading { kind, value, priority });
            }
        }
    }

    fn record_reading(&mut self, rule_kind: RuleKind, profile: usize, reading: Reading) {
        let is_on_step_line = rule_kind == RuleKind::Step;
        if !is_on_step_line {
            let describes_training = matches!(
                rule_kind,
                RuleKind::Values | RuleKind::Start | RuleKind::TrainStart | RuleKind::Restore
            );
            if !describes_training || self.profiles.is_wrapped(profile, &self.writer.digest) {
                return;
            }
            let Reading { kind, value, .. } = reading;
            if kind.is_size() || kind == ReadingKind::SequenceLength {
                let size = DeclaredSize { at: self.clock.now, kind, value };
                self.writer.digest.declare_size(profile, size);
            }
            let matched = &self.writer.digest.profiles[profile];
            if !matched.identified && !matched.traits.fragment {
                return;
            }
        }
        match self.batch.len() {
            0 => self.writer.write_reading(reading, profile, is_on_step_line),
            position => {
                self.waiting_readings.push(WaitingReading {
                    position,
                    reading,
                    profile,
                    is_on_step_line,
                });
                if self.waiting_readings.len() >= MAX_WAITING_READINGS {
                    self.write_batch();
                }
            }
        }
    }

    /// Writes the batch's events, each followed by the readings that came after it.
    pub(super) fn write_batch(&mut self) {
        let mut waiting = self.waiting_readings.iter().peekable();
        for (position, pending) in (1..).zip(self.batch.drain()) {
            self.writer.write(pending);
            while let Some(next) = waiting.next_if(|next| next.position <= position) {
                self.writer.write_reading(next.reading, next.profile, next.is_on_step_line);
            }
        }
        self.waiting_readings.clear();
    }
}

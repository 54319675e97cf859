//! Adds readings of throughput and data wait to the histories of a series.

use super::StepSeries;
use crate::model::digest::readings::{Reading, ReadingHistory, ReadingKind, StepLineFacts};

impl StepSeries {
    /// Adds a reading to the latest step line, unless that has one of its kind and priority.
    pub fn add_reading(&mut self, mut reading: Reading) {
        if reading.kind == ReadingKind::SequenceLength {
            return;
        }
        // Lines with no step number may be any number of steps apart, so only a share says how long
        // the job waited in all.
        if !self.numbered
            && reading.kind == ReadingKind::DataTime
            && let Some(step_time) = self.step_time.filter(|secs| *secs > 0.0)
            && reading.kind.allows(reading.value)
        {
            reading.kind = ReadingKind::DataTimeShare;
            reading.value = (reading.value / step_time).min(1.0);
        }
        let Some(step) = self.last_step().filter(|_| reading.kind.allows(reading.value)) else {
            return;
        };
        let latest_point = self.points.last().filter(|point| point.step == step);
        let line = StepLineFacts {
            step,
            previous_step: step.saturating_sub(self.last_stride()),
            at: latest_point.filter(|_| self.timed && !self.has_flushes).map(|point| point.at),
            stretch_start: self.points.iter().nth_back(1).map_or(0, |point| point.step),
            pace: self.pace().unwrap_or(0.0),
        };
        match self.readings.iter_mut().find(|history| history.takes(reading)) {
            Some(history) if history.last().step >= step => history.repeat(reading.value),
            Some(history) => {
                history.push(reading.value, &line);
                if reading.kind == ReadingKind::TflopsPerGpu {
                    self.tflops = (self.tflops.0 + reading.value, self.tflops.1 + 1);
                }
            }
            None => self.readings.push(ReadingHistory::new(reading, &line)),
        }
    }

    /// Notes a line of a checkpoint or an evaluation, which the next readings may have in them. Uneven
    /// steps hide such a pause from the series' own points.
    pub fn note_pause(&mut self) {
        self.readings.iter_mut().for_each(ReadingHistory::note_pause);
    }

    /// Adds what `later` has after each of this series' histories, with `shift` added to its steps.
    pub(super) fn extend_readings(&mut self, later: &Self, shift: u64) {
        for mut added in later.readings.iter().cloned() {
            added.change_steps(|step| step.saturating_add(shift));
            let is_same = |known: &&mut ReadingHistory| {
                (known.kind, known.priority) == (added.kind, added.priority)
            };
            match self.readings.iter_mut().find(is_same) {
                Some(known) => known.extend_from(added),
                None => self.readings.push(added),
            }
        }
    }
}

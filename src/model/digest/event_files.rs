//! What the ledger needs of a digest to merge event files with each other and with a log. It does
//! so on its own copies, so nothing here is stored.

use std::sync::Arc;

use super::{Digest, EventKind, StepSeries};
use crate::model::event::ProfileFlags;
use crate::util::time::Time;

impl Digest {
    /// Records that a process opened its first event file, as a start line of a made-up profile.
    pub fn add_event_file_opening(&mut self, at: Time) {
        let name = "event file".to_owned();
        let flags = ProfileFlags {
            family: name.clone(),
            name,
            fragment: true,
            reads_event_files: true,
            ..ProfileFlags::default()
        };
        self.add_external_event(Arc::new(flags), at, EventKind::Start);
        self.events.rotate_right(1);
    }

    /// Adds the digest of an event file that was written at the same time, or later. Returns the
    /// index that its first profile has here.
    pub fn add_concurrent(&mut self, mut other: Self) -> usize {
        let first_profile = self.profiles.len();
        self.profiles.append(&mut other.profiles);
        for mut event in other.events {
            let lanes = event.previous_steps.iter_mut().map(|(lane, _)| lane);
            let profiles = lanes.chain(&mut event.lanes_right_after).map(|lane| &mut lane.profile);
            profiles.chain([&mut event.profile]).for_each(|profile| *profile += first_profile);
            self.events.push(event);
        }
        for mut series in other.series {
            series.profile += first_profile;
            self.series.push(series);
        }
        if let Some((first, last)) = other.span {
            self.extend_span(first);
            self.extend_span(last);
        }
        self.add_writers(&other.writers);
        self.gaps.append(&mut other.gaps);
        self.silences.append(&mut other.silences);
        self.has_dropped_events |= other.has_dropped_events;
        if let Some(added) = other.event_file {
            let merged = self.event_file.get_or_insert_default();
            merged.damaged_records = merged.damaged_records.saturating_add(added.damaged_records);
            merged.flush_delay_secs = added.flush_delay_secs.or(merged.flush_delay_secs);
            merged.epoch_ends = merged.epoch_ends.or(added.epoch_ends);
        }
        first_profile
    }
}

impl StepSeries {
    /// Gives each step another number. `convert` multiplies by `scale`, and may add a constant.
    pub fn convert_steps(&mut self, convert: impl Fn(u64) -> u64, scale: f64) {
        self.change_steps(convert);
        self.readings.iter_mut().for_each(|history| history.rescale(scale));
        self.points.dedup_by_key(|point| point.step);
        self.stride = ((self.stride as f64 * scale).round() as u64).max(1);
        self.step_time = self.step_time.map(|secs| secs / scale);
    }
}

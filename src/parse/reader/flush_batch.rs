//! Recovers the times of events that reached the log together.
//!
//! Python buffers stdout, and a runtime holds a progress bar back until a newline, so many lines
//! can arrive at once. The time of arrival is then right only for the last of them. The others are
//! placed by the timestamps, elapsed times and step times that they print.

use serde::{Deserialize, Serialize};

use super::jumps::plain_zone_difference;
use super::pending_event::{BarUpdate, EventBody, PendingEvent, StepEvent, Timing};
use crate::util::time::{LogTimestamp, SECS_PER_DAY, Time, ZONE_UNIT_SECS};

/// An event that arrives this soon after a batch's first was flushed together with it.
const BATCH_WINDOW_SECS: f64 = 0.05;
/// Bounds the memory of a batch. Further events start another.
const MAX_BATCH_EVENTS: usize = 4096;
/// A line that was buffered for less than this keeps its time of arrival.
const MIN_LAG_SECS: f64 = 0.5;
/// If a line seems to have been buffered for longer than this, its timestamp is not believed.
const MAX_LAG_SECS: f64 = SECS_PER_DAY;
/// If even a batch's last line is this much later than usual, the job's time zone has changed.
const ZONE_CHANGE_SECS: f64 = 0.9 * ZONE_UNIT_SECS;
/// Keeps the events of a process that died just before those of the process that replaced it.
const PROCESS_SEPARATION_SECS: f64 = 1e-4;

/// The events that have arrived together, waiting until the batch is known to be complete.
///
/// Before each `push`, check `excludes`, and `drain` the batch if it is true.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlushBatch {
    /// In the order of the log.
    #[serde(rename = "held")]
    events: Vec<PendingEvent>,
    /// The smallest difference so far between a line's arrival and its printed timestamp. That line
    /// was not buffered, so this is the offset of the job's clock, mostly its time zone.
    offset: Option<f64>,
    /// The last printed timestamp of the previous batch that had any.
    #[serde(rename = "last_stamp")]
    last_timestamp: Time,
    /// Set if the batch is a backlog: the lines written since this time, while the log was not
    /// read.
    #[serde(rename = "began_by")]
    pub backlog_since: Option<Time>,
}

impl FlushBatch {
    /// Whether an event that arrives `at` belongs to the next batch.
    pub fn excludes(&self, at: Time) -> bool {
        self.events.first().is_some_and(|first| (at - first.at).abs() > BATCH_WINDOW_SECS)
            || self.events.len() == MAX_BATCH_EVENTS
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    #[inline(always)]
    pub fn push(&mut self, event: PendingEvent) {
        self.events.push(event);
    }

    /// Removes all events, in order, with the best times that the batch can give them.
    pub fn drain(&mut self) -> std::vec::Drain<'_, PendingEvent> {
        self.place_by_timestamps();
        if self.events.len() > 1 {
            self.date_bars();
            self.place_each_process();
            self.mark_events_among_steps();
        }
        if !self.events.is_empty() {
            self.backlog_since = None;
        }
        self.events.drain(..)
    }

    /// Moves each buffered event back to its printed timestamp. Only the stream of the last
    /// timestamp is treated, because each stream has its own buffer.
    fn place_by_timestamps(&mut self) {
        let mut newest_first = self.events.iter().rev();
        let last = newest_first.find_map(|event| {
            Some((timestamp_in_jobs_zone(event, self.offset)?, event.at, event.stream))
        });
        let Some((timestamp, arrival, stream)) = last else { return };
        let ahead = arrival - timestamp.time;
        // A timestamp that has not advanced may be a constant, so the old offset is not kept for
        // it.
        let advanced = timestamp.time > std::mem::replace(&mut self.last_timestamp, timestamp.time);
        let offset = self
            .offset
            .filter(|offset| advanced && ahead - offset < ZONE_CHANGE_SECS)
            .map_or(ahead, |known| known.min(ahead));
        self.offset = Some(offset);

        // The new time of the latest event with a timestamp, if that event was moved.
        let mut moved_to = None;
        for event in self.events.iter_mut().filter(|event| event.stream == stream) {
            match (timestamp_in_jobs_zone(event, self.offset), moved_to) {
                (Some(timestamp), _) => {
                    let resolution = if timestamp.whole_seconds { 1.0 } else { 0.0 };
                    let lag = event.at - (timestamp.time + offset);
                    moved_to = (lag > MIN_LAG_SECS + resolution && lag < MAX_LAG_SECS)
                        .then_some(timestamp.time + offset);
                    if let Some(at) = moved_to {
                        event.at = at;
                        event.lag = lag;
                        event.resolution = resolution;
                    }
                }
                (None, Some(at)) if matches!(event.body, EventBody::Lifecycle(_)) => {
                    event.at = at;
                    event.timing = Timing::Unknown;
                }
                (None, _) => {}
            }
        }
    }

    /// Marks the events that may have waited in the same buffer as step lines with no times. Fast
    /// steps arrive together too, so the ledger decides whether they did.
    fn mark_events_among_steps(&mut self) {
        let is_untimed =
            |event: &&PendingEvent| event.timing == Timing::Batched && event.timestamp.is_none();
        let Some(stream) = self.events.iter().find(is_untimed).map(|event| event.stream) else {
            return;
        };
        for event in &mut self.events {
            if let EventBody::Lifecycle(line) = &mut event.body {
                line.arrived_with_steps =
                    event.stream == stream && event.timestamp.is_none() && line.failure().is_none();
            }
        }
    }

    /// Tightens each frame's `appeared_by` with what the later frames of its bar show.
    fn date_bars(&mut self) {
        // The next frame, for each profile. Two profiles may read the same frames.
        let mut next_frames: Vec<(usize, BarUpdate)> = Vec::new();
        for line in self.events.iter_mut().rev().filter_map(PendingEvent::step_mut) {
            let Some(bar) = &mut line.bar else { continue };
            let known = next_frames.iter().position(|(profile, _)| *profile == line.profile);
            if let Some((_, next)) = known.map(|index| next_frames.swap_remove(index))
                && next.has_arrival_time
            {
                let continues =
                    next.frame.count >= bar.frame.count && next.frame.elapsed >= bar.frame.elapsed;
                if continues && next.frame.total == bar.frame.total {
                    bar.appeared_by = bar.appeared_by.min(next.appeared_by);
                    bar.is_latest = next.is_latest && next.frame == bar.frame;
                } else if bar.per_epoch && next.per_epoch && !continues {
                    // The next epoch's bar followed this frame.
                    bar.appeared_by = bar.appeared_by.min(
                        next.appeared_by - bar.frame.min_elapsed() - bar.frame.resolution() / 2.0,
                    );
                    bar.is_latest = false;
                }
            }
            next_frames.push((line.profile, *bar));
        }
    }

    /// Places the events by their step times, one process at a time from the last.
    ///
    /// A log that is read late may bring a failure and the restart after it in one batch, and steps
    /// must not be counted back across that restart.
    fn place_each_process(&mut self) {
        let batch_length = self.events.len();
        let mut events = self.events.as_mut_slice();
        while let Some(restart) = last_restart(events, self.backlog_since.is_some()) {
            let (RestartInBatch::AfterFailure(index) | RestartInBatch::InBacklog(index)) = restart;
            let (earlier, process) = events.split_at_mut(index);
            place_by_step_times(process);
            let start = process.iter().map(|event| event.at).fold(f64::MAX, f64::min);
            for event in earlier.iter_mut() {
                event.at = event.at.min(start - PROCESS_SEPARATION_SECS);
            }
            events = earlier;
        }
        place_by_step_times(events);
        // The first process of a backlog continued from where the reading had stopped.
        if events.len() < batch_length
            && let Some((since, first)) = self.backlog_since.zip(events.first())
        {
            let too_late_by = (first.at - since).max(0.0);
            for event in events {
                event.at -= too_late_by;
                event.lag += too_late_by;
            }
        }
    }
}

/// The event's timestamp, unless a library printed it in another zone than that of the job's clock,
/// which has this `offset`. The zone of the step lines is the job's.
#[inline]
fn timestamp_in_jobs_zone(event: &PendingEvent, offset: Option<f64>) -> Option<LogTimestamp> {
    event.timestamp.filter(|timestamp| {
        matches!(event.body, EventBody::Step(_))
            || offset.is_none_or(|offset| {
                plain_zone_difference(timestamp.time + offset, event.at).is_none()
            })
    })
}

/// Why a batch is split into two processes, with the index of the later process's first event.
enum RestartInBatch {
    /// A start-up event follows a failure.
    AfterFailure(usize),
    /// In a backlog, a start-up event follows any other kind of event. The failure between them may
    /// have gone to another file, such as the job's `.err`.
    InBacklog(usize),
}

fn last_restart(events: &[PendingEvent], is_backlog: bool) -> Option<RestartInBatch> {
    let last_startup = events.iter().rposition(PendingEvent::is_startup)?;
    events[..last_startup].iter().enumerate().rev().find_map(|(index, event)| {
        if event.is_failure() {
            Some(RestartInBatch::AfterFailure(index + 1))
        } else if is_backlog && !event.is_startup() {
            Some(RestartInBatch::InBacklog(index + 1))
        } else {
            None
        }
    })
}

/// The step line after the one that `place_by_step_times` is placing.
#[derive(Clone, Copy)]
struct NextLine {
    line: StepEvent,
    at: Time,
    is_time_known: bool,
}

/// Counts back from the last step line by the printed step times. Where there are none, the earlier
/// lines become `Timing::Batched`. Progress bars are left to `Writer::time_bar_frame`.
fn place_by_step_times(events: &mut [PendingEvent]) {
    let mut next: Option<NextLine> = None;
    // The time and the stream of the earliest step line that has been moved back so far.
    let mut moved_to = f64::MAX;
    let mut moved_stream = None;
    for event in events.iter_mut().rev() {
        let Some(line) = event.step_mut().copied().filter(|line| line.bar.is_none()) else {
            // An event that was printed before that step line cannot be later than it.
            if event.at > moved_to
                && moved_stream == Some(event.stream)
                && matches!(event.body, EventBody::Lifecycle(_))
                && !event.is_failure()
            {
                event.at = moved_to;
                event.timing = Timing::Unknown;
            }
            continue;
        };
        if let Some(next) = next
            && next.line.profile == line.profile
            && event.lag == 0.0
        {
            let steps = match (line.step, next.line.step) {
                (Some(step), Some(next_step)) => next_step.checked_sub(step),
                (None, None) => Some(u64::from(line.fingerprint != next.line.fingerprint)),
                _ => None,
            };
            let interval = steps.and_then(|steps| {
                if steps == 0 { Some(0.0) } else { Some(next.line.step_time? * steps as f64) }
            });
            let can_count_back = next.is_time_known && event.timestamp.is_none();
            match interval {
                Some(interval) if can_count_back && (interval > 0.0 || moved_to < f64::MAX) => {
                    moved_to = next.at - interval;
                    moved_stream = Some(event.stream);
                    event.lag = event.at - moved_to;
                    event.at = moved_to;
                }
                _ if steps.is_some_and(|steps| steps > 0 || !next.is_time_known) => {
                    event.timing = Timing::Batched;
                }
                _ => {}
            }
        }
        next = Some(NextLine { line, at: event.at, is_time_known: event.timing == Timing::Known });
    }
}

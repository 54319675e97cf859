//! Finds the dates of a long backlog before it is compacted.
//!
//! A plain file's dates, or the time zone of its timestamps, come from comparing its last line with
//! its modification time. Compaction makes a log's times final, and must begin long before the last
//! line is read. So a second reader, which keeps almost no history, reads on to the end first.

use std::time::Instant;

use crate::parse::reader::Reader;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{Boundary, FollowEvent, Follower};
use crate::util::time::Time;

/// How much of the newest history the lookahead keeps, in the units of `Digest::weight`. It needs
/// some, because a progress bar's times are derived from the latest series of steps.
const MAX_KEPT_WEIGHT: usize = 1024;

/// A copy of a log's follower and reader that runs ahead while the log's source is paused. Call
/// `read_turn` until it returns a time, and then pass `reader` to
/// `SourceState::date_from_lookahead`.
pub struct Lookahead {
    follower: Follower,
    pub reader: Reader,
}

impl Lookahead {
    /// Copies `follower` and `reader`, which must be at the same position in the log.
    pub fn new(follower: &Follower, reader: &Reader) -> Self {
        Self { follower: follower.fork(), reader: reader.clone() }
    }

    /// Reads until `deadline`. Returns the file's modification time once the backlog has been read,
    /// and `None` if another turn is needed.
    pub fn read_turn(
        &mut self,
        buffers: &mut ReadBuffers,
        deadline: Instant,
        now: Time,
    ) -> Option<Time> {
        self.reader.drop_oldest(MAX_KEPT_WEIGHT);
        while !self.follower.has_read_backlog() {
            match self.follower.next(&mut buffers.buffer.0, now) {
                Ok(FollowEvent::Bytes(length, boundary)) => {
                    match boundary {
                        Some(Boundary::Rotated) => self.reader.next_file(),
                        Some(Boundary::Broken { .. }) => {
                            self.reader.break_off(&mut buffers.scratch)
                        }
                        None => {}
                    }
                    self.reader.push(&buffers.buffer.0[..length], &mut buffers.scratch);
                }
                Ok(
                    FollowEvent::Damaged(..)
                    | FollowEvent::Late { .. }
                    | FollowEvent::LateEnd { .. },
                ) => {}
                // The source's follower will meet the same error later, and report it.
                Ok(FollowEvent::Idle | FollowEvent::Waiting | FollowEvent::Gone { .. })
                | Err(_) => break,
            }
            if Instant::now() >= deadline {
                return None;
            }
        }
        let modified_at = self.follower.position().last_write_time().unwrap_or(now);
        self.reader.caught_up(modified_at);
        Some(modified_at)
    }
}

//! Finds the dates of a long backlog before it is compacted.
//!
//! A plain file's dates, or the time zone of its timestamps, come from comparing its last line with
//! its modification time. Compaction fixes a log's times for good, and must begin long before the last
//! line. So a second reader, which keeps no history, reads on to the end first.

use std::time::Instant;

use crate::parse::reader::Reader;
use crate::platform::logfile::open::ReadBuffers;
use crate::platform::logfile::tail::{Boundary, Follower, Next};
use crate::util::time::Time;

/// The weight of the newest events that it keeps. A progress bar's times rest on its latest run.
const KEPT_WEIGHT: usize = 1024;

pub struct Lookahead {
    follower: Follower,
    pub reader: Reader,
}

impl Lookahead {
    /// `follower` and `reader` are at the same place in the log.
    pub fn new(follower: &Follower, reader: &Reader) -> Self {
        Self { follower: follower.fork(), reader: reader.clone() }
    }

    /// Reads until `ends_at`. At the end of the backlog, returns when that was written.
    pub fn read_turn(
        &mut self,
        desk: &mut ReadBuffers,
        ends_at: Instant,
        now: Time,
    ) -> Option<Time> {
        self.reader.drop_oldest(KEPT_WEIGHT);
        while !self.follower.has_read_backlog() {
            match self.follower.next(&mut desk.buffer.0, now) {
                Ok(Next::Bytes(length, seam)) => {
                    match seam {
                        Some(Boundary::Rotated) => self.reader.next_file(),
                        Some(Boundary::Broken { .. }) => self.reader.break_off(&mut desk.scratch),
                        None => {}
                    }
                    self.reader.push(&desk.buffer.0[..length], &mut desk.scratch);
                }
                Ok(Next::Damaged(..) | Next::Late { .. } | Next::LateEnd { .. }) => {}
                // The log's own reader will meet the same error, and report it.
                Ok(Next::Idle | Next::Waiting | Next::Gone { .. }) | Err(_) => break,
            }
            if Instant::now() >= ends_at {
                return None;
            }
        }
        let written = self.follower.bookmark().written().unwrap_or(now);
        self.reader.caught_up(written);
        Some(written)
    }
}

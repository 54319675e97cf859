//! One source's way from bytes to its digest: frame, match, place in time, compact.
//! It does no I/O and reads no clock, so `report` and `agent` get the same digest.

mod clock;
mod lump;
mod matcher;
mod recorder;
mod sighting;
mod values;
mod writer;

use std::sync::Arc;

use crate::digest::Digest;
use crate::frame::Framer;
pub use crate::frame::Scratch;
use crate::profile::Library;
use crate::time::Time;
use matcher::Matcher;

#[derive(Clone)]
pub struct Reader {
    library: Arc<Library>,
    framer: Framer,
    matcher: Matcher,
    position: u64,
}

impl Reader {
    /// `written` is about when the log was written, for stamps that have no year.
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            matcher: Matcher::new(library.clone(), written),
            library,
            framer: Framer::default(),
            position: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        let text = if self.position == 0 {
            bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
        } else {
            bytes
        };
        self.position += bytes.len() as u64;
        self.framer.push(text, &self.library.search, scratch, &mut self.matcher);
    }

    /// The source's next bytes, if any, are those of another file.
    pub fn end_file(&mut self, scratch: &mut Scratch) {
        self.framer.end_file(&self.library.search, scratch, &mut self.matcher);
    }

    /// All that was there has been read, and its last line was `written` then.
    pub fn caught_up(&mut self, written: Time) {
        self.matcher.recorder.caught_up(written);
    }

    /// The bytes that follow were written just `now`.
    pub fn reading_live(&mut self, now: Time) {
        self.matcher.recorder.reading_live(now);
    }

    /// The latest time, if it is by the job's own stamps and so may be in any zone.
    pub fn own_clock(&self) -> Option<Time> {
        self.matcher.recorder.own_clock()
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn lines(&self) -> u64 {
        self.framer.lines
    }

    pub fn lines_cut(&self) -> u64 {
        self.framer.lines_cut
    }

    pub fn is_training(&self) -> bool {
        self.matcher.recorder.is_training()
    }

    /// The digest so far. To go on reading, take it from a clone.
    pub fn into_digest(mut self) -> Digest {
        self.framer.flush(&self.library.search, &mut Scratch::default(), &mut self.matcher);
        Digest {
            position: self.position,
            lines_cut: self.framer.lines_cut,
            ..self.matcher.into_digest()
        }
    }
}

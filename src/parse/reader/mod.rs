//! One source's way from bytes to its digest: frame, match, place in time, compact.
//! It does no I/O and reads no clock, so `report` and `agent` get the same digest.
//! Whatever the bytes, none of its methods panics: see `containment`.

mod clock;
mod containment;
mod earlier_file;
mod epochs;
mod flush_batch;
mod matcher;
mod pending_event;
mod profile_state;
mod recorder;
mod saved;
#[cfg(test)]
mod tests;
mod trial;
mod values;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{Decoder, Framer, Scratch, after_nuls};
use super::profile::Library;
use crate::model::digest::{Abandoned, Digest, Loss, TimeBasis};
use crate::util::time::Time;
pub use earlier_file::FileState;
use matcher::Matcher;
pub use matcher::Traced;
pub use saved::Saved;

#[derive(Clone, Serialize, Deserialize)]
pub struct Reader {
    #[serde(skip)]
    library: Arc<Library>,
    /// The first bytes of the current file, while they are too few to tell its encoding.
    #[serde(default)]
    file_head: Vec<u8>,
    decoder: Decoder,
    framer: Framer,
    matcher: Matcher,
    position: u64,
    /// Of the profiles that it has read with.
    fingerprint: u64,
    /// Once set, further bytes move the position and are not parsed.
    #[serde(default)]
    has_panicked: bool,
}

impl Reader {
    /// `written` is about when the log was written, for stamps that have no year.
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            matcher: Matcher::new(library.clone(), written),
            fingerprint: library.fingerprint,
            library,
            file_head: Vec::new(),
            decoder: Decoder::default(),
            framer: Framer::default(),
            position: 0,
            has_panicked: false,
        }
    }

    /// Replaces the `written` that it was made with. It has no effect once a line has given a date.
    pub fn set_written(&mut self, written: Time) {
        self.matcher.recorder.set_written(written);
    }

    pub fn push(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        self.position += bytes.len() as u64;
        if self.has_panicked {
            return;
        }
        self.contain(|reader| {
            if !reader.decoder.is_at_start() {
                return reader.parse(bytes, scratch);
            }
            let head = &mut reader.file_head;
            head.extend_from_slice(if head.is_empty() { after_nuls(bytes) } else { bytes });
            if Decoder::is_decisive(head) {
                reader.parse_file_head(scratch);
            }
        });
    }

    fn parse(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        let mut decoded = Vec::new();
        let text = self.decoder.decode(bytes, &mut decoded);
        self.framer.push(text, &self.library.search, scratch, &mut self.matcher);
    }

    fn parse_file_head(&mut self, scratch: &mut Scratch) {
        let head = std::mem::take(&mut self.file_head);
        self.parse(&head, scratch);
    }

    /// The next bytes are those of the next rotation, and may go on with the same line.
    pub fn next_file(&mut self) {
        self.contain(|reader| reader.parse_file_head(&mut Scratch::default()));
        self.framer.next_file();
        self.decoder.next_file();
    }

    /// The log has ended, so its last line is whole even with no newline.
    pub fn end(&mut self, scratch: &mut Scratch) {
        self.contain(|reader| {
            reader.parse_file_head(scratch);
            let (rest, search) = (reader.decoder.end(), &reader.library.search);
            reader.framer.push(&rest, search, scratch, &mut reader.matcher);
            reader.framer.end(search, scratch, &mut reader.matcher);
        });
    }

    /// The next bytes do not follow from the last, so half a line will never be whole.
    pub fn break_off(&mut self, scratch: &mut Scratch) {
        self.contain(|reader| {
            reader.framer.break_off(&reader.library.search, scratch, &mut reader.matcher);
            reader.matcher.close_block();
        });
        (self.file_head, self.decoder) = Default::default();
    }

    /// Something is missing between the last line and the next, as was `noticed` then. Nothing was
    /// written between that line and `watched_until`.
    pub fn gap(&mut self, loss: Loss, watched_until: Time, noticed: Time) {
        self.contain(|reader| reader.matcher.recorder.gap(loss, watched_until, noticed));
    }

    /// As `Digest::drop_before`.
    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        self.contain(|reader| reader.matcher.recorder.drop_before(cut, is_alive));
    }

    /// Drops the oldest events for good, until the rest weigh at most `room`.
    pub fn drop_oldest(&mut self, room: usize) {
        self.contain(|reader| reader.matcher.recorder.drop_oldest(room));
    }

    /// Reads on with other profiles, and keeps what has been read.
    pub fn change_library(&mut self, library: Arc<Library>) {
        self.contain(|reader| reader.matcher.close_block());
        self.fingerprint = library.fingerprint;
        let old = std::mem::replace(&mut self.library, library.clone());
        self.contain(|reader| reader.matcher.change_library(&old.value_names, library));
    }

    /// What became of each line since the last call. The first call starts the trace, and one `at_end`
    /// also gives what is unfinished.
    pub fn trace(&mut self, at_end: bool) -> Vec<Traced> {
        if at_end {
            self.flush();
        }
        self.matcher.trace.replace(Vec::new()).unwrap_or_default()
    }

    /// Records what is only waiting for its next line.
    fn flush(&mut self) {
        self.contain(|reader| {
            let search = &reader.library.search;
            reader.framer.flush(search, &mut Scratch::default(), &mut reader.matcher);
            reader.matcher.close_block();
        });
    }

    pub fn basis(&self) -> TimeBasis {
        self.matcher.recorder.basis()
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// As `Digest::weight`.
    pub fn weight(&self) -> usize {
        self.matcher.recorder.weight()
    }

    /// The time of the latest line, on the log's own clock.
    pub fn last_line(&self) -> Option<Time> {
        self.matcher.recorder.last_line()
    }

    /// By any rule, since it was made or restored.
    pub fn lines_taken(&self) -> u64 {
        self.matcher.lines_taken
    }

    /// How often a value was not taken, because the source has named too many.
    pub fn names_refused(&self) -> u64 {
        self.matcher.recorder.names_refused()
    }

    /// All that was there has been read, and its last line was `written` then.
    pub fn caught_up(&mut self, written: Time) {
        self.contain(|reader| reader.matcher.recorder.caught_up(written));
    }

    /// Dates a log that has no dates, before its end has been read. `finished` is a copy of this
    /// reader that has read on to the end and has `caught_up`.
    pub fn date_like(&mut self, finished: &Self) {
        self.contain(|reader| reader.matcher.recorder.date_like(&finished.matcher.recorder));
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

    pub fn lines_cut(&self) -> u64 {
        self.framer.lines_cut
    }

    pub fn is_training(&self) -> bool {
        self.matcher.recorder.is_training()
    }

    /// The digest so far. To go on reading, take it from a clone.
    pub fn into_digest(mut self) -> Digest {
        self.flush();
        let digest = containment::digest_of(self.matcher);
        Digest {
            position: self.position,
            lines_cut: self.framer.lines_cut,
            abandoned: (self.has_panicked || digest.is_none()).then_some(Abandoned::ParserPanic),
            ..digest.unwrap_or_default()
        }
    }
}

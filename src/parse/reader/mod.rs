//! The reader: everything that turns the bytes of one source into its digest.
//!
//! Each stage owns the next, and a line passes through them in this order:
//!
//! | Stage | Does | With |
//! |---|---|---|
//! | `Reader` | decodes and frames the bytes | `earlier_file`, `containment`, `saved` |
//! | `matcher` | tries the rules on each line | `quoter` |
//! | `recorder` | completes each event, and gives it a time | `clock`, `flush_batch`, `pending_event`, `profile_state`, `epochs`, `values`, `trial` |
//! | `writer` | adds the event to the digest | |
//!
//! If the source is one of TensorBoard's event files, `parse::event_file` replaces all these stages.
//!
//! `clock` relies on `calendar` and `jumps`, and `profile_state` on `step_times`.
//!
//! Three places decide whether training has restarted, and each has an enum of its reasons:
//! `epochs` when a count falls, `flush_batch` within lines that arrived together, and
//! `writer::restart` for a series of steps.

mod calendar;
mod clock;
mod containment;
mod earlier_file;
mod epochs;
mod flush_batch;
mod jumps;
mod matcher;
mod pending_event;
mod profile_state;
mod quoter;
mod recorder;
mod saved;
mod step_times;
#[cfg(test)]
mod tests;
mod trial;
mod values;
mod writer;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event_file::EventFileReader;
use super::frame::{Decoder, Framer, LinePosition, Scratch, after_nuls};
use super::profile::Library;
use crate::model::digest::{Abandoned, Digest, Missing, TimeBasis};
use crate::util::time::Time;
pub use earlier_file::FileState;
use matcher::Matcher;
pub use matcher::TracedLine;
use quoter::Quoter;
pub use saved::StoredReader;

/// Builds the digest of one source from its bytes.
///
/// # Calling order
///
/// 1. Make one with `new`, or restore one with `StoredReader::restore`. For an event file, call
///    `read_as_event_file` on a new one.
/// 2. Call `push` with each read, in order. Where the reads are cut makes no difference.
///    - Between the files of a rotated log, call `next_file`.
///    - Where bytes are missing, call `break_off` and `add_gap`.
///    - To time a log that has no timestamps, call `caught_up` when all of it has been read, and
///      `reading_live` before each later read.
/// 3. Call `end` if the log is complete.
/// 4. Call `into_digest`, on a clone if there is more to read.
///
/// # Guarantees
///
/// A reader does no I/O and reads no clock, so the same calls give the same digest. No bytes make a
/// method panic: see `containment`. It has no lock, and the agent keeps it under that of its
/// source.
///
/// The whole reader is stored, so the field and variant names of every type in it are part of the
/// stored format. A renamed one needs `#[serde(rename)]`, and a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reader {
    #[serde(skip)]
    library: Arc<Library>,
    /// The first bytes of the current file, while they are too few to decide its encoding.
    #[serde(default)]
    file_head: Vec<u8>,
    decoder: Decoder,
    framer: Framer,
    matcher: Matcher,
    /// Set if the source is an event file. The stages for text then get no bytes, and stay empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    event_file: Option<Box<EventFileReader>>,
    /// The number of bytes pushed, over all files.
    position: u64,
    /// The fingerprint of the library that was last used to read, which a restore does not change.
    fingerprint: u64,
    /// Once set, further bytes move the position and are not parsed.
    #[serde(default)]
    has_panicked: bool,
}

impl Reader {
    /// `written` is about when the log was written, for timestamps that have no year.
    pub fn new(library: Arc<Library>, written: Time) -> Self {
        Self {
            matcher: Matcher::new(library.clone(), written),
            fingerprint: library.fingerprint,
            library,
            file_head: Vec::new(),
            decoder: Decoder::default(),
            framer: Framer::default(),
            event_file: None,
            position: 0,
            has_panicked: false,
        }
    }

    /// Makes this the reader of the event file at `path`, unless it has already read something.
    pub fn read_as_event_file(&mut self, path: &Path) {
        if self.position == 0 {
            let mut event_file = EventFileReader::new(self.library.clone(), path);
            event_file.quoted_file =
                self.matcher.quoter.as_ref().and_then(|quoter| quoter.first_file());
            self.event_file = Some(Box::new(event_file));
        }
    }

    pub fn reads_event_file(&self) -> bool {
        self.event_file.is_some()
    }

    /// Replaces the `written` that was given to `new`. This has no effect once a line has given a
    /// date.
    pub fn set_written(&mut self, written: Time) {
        self.matcher.recorder.set_written(written);
    }

    /// Makes the digest quote the lines behind its events and steps. `files` names the log's files.
    ///
    /// The caller must then `push` at most one line at a time, and call `set_position` before it.
    pub fn quote_lines(&mut self, files: Arc<[Arc<str>]>) {
        self.matcher.quoter = Some(Quoter::new(files, &self.library).into());
    }

    /// Notes which line of which file the next bytes belong to.
    pub fn set_position(&mut self, position: LinePosition) {
        self.framer.position = position;
    }

    /// Notes that only `bytes` of the next line had been printed at its record's time, or with `None`
    /// that all had.
    pub fn set_timed_bytes(&mut self, bytes: Option<usize>) {
        self.framer.timed_bytes = bytes;
    }

    /// Reads the next bytes of the log, which may end anywhere in a line or a character.
    pub fn push(&mut self, bytes: &[u8], scratch: &mut Scratch) {
        self.position += bytes.len() as u64;
        if self.has_panicked {
            return;
        }
        self.contain(|reader| {
            if let Some(event_file) = &mut reader.event_file {
                return event_file.push(bytes);
            }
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

    /// Notes that the next bytes are those of the next rotation, which may continue the same line.
    pub fn next_file(&mut self) {
        self.contain(|reader| reader.parse_file_head(&mut Scratch::default()));
        self.framer.next_file();
        self.decoder.next_file();
    }

    /// Notes that the log is complete, so that its last line is read even if it has no newline.
    pub fn end(&mut self, scratch: &mut Scratch) {
        self.contain(|reader| {
            reader.parse_file_head(scratch);
            let rest = reader.decoder.end();
            let search = &reader.library.search;
            reader.framer.push(&rest, search, scratch, &mut reader.matcher);
            reader.framer.end(search, scratch, &mut reader.matcher);
            reader.matcher.recorder.settle_guessed_date();
        });
    }

    /// Drops any unfinished line, because the next bytes do not follow on from the last.
    pub fn break_off(&mut self, scratch: &mut Scratch) {
        self.contain(|reader| {
            reader.framer.break_off(&reader.library.search, scratch, &mut reader.matcher);
            reader.matcher.close_block();
        });
        self.file_head = Vec::new();
        self.decoder = Decoder::default();
        self.event_file.iter_mut().for_each(|event_file| event_file.break_off());
    }

    /// Records that something is `missing` between the last line and the next.
    ///
    /// The gap starts at `watched_until`, up to which the log is known to have had no further
    /// lines. It ends at the next line or, while there is none, at the time when it was `noticed`.
    pub fn add_gap(&mut self, missing: Missing, watched_until: Time, noticed: Time) {
        self.contain(|reader| match &mut reader.event_file {
            Some(event_file) => event_file.add_gap(missing),
            None => reader.matcher.recorder.add_gap(missing, watched_until, noticed),
        });
    }

    /// Notes that the process which wrote the log is gone. A count that falls next, as from
    /// `step 50/50` to `step 1/50`, is then another launch's, and not the next epoch's.
    pub fn note_process_end(&mut self) {
        self.matcher.recorder.note_process_end();
    }

    /// Drops the history that compaction has replaced. See `Digest::drop_before`.
    pub fn drop_before(&mut self, cut: Time, is_alive: bool) {
        self.contain(|reader| match &mut reader.event_file {
            Some(event_file) => event_file.drop_before(cut, is_alive),
            None => reader.matcher.recorder.drop_before(cut, is_alive),
        });
    }

    /// Drops the oldest events for good, until the rest weigh at most `max_weight`.
    pub fn drop_oldest(&mut self, max_weight: usize) {
        self.contain(|reader| match &mut reader.event_file {
            Some(event_file) => event_file.drop_oldest(max_weight),
            None => reader.matcher.recorder.drop_oldest(max_weight),
        });
    }

    /// Switches to other profiles for the lines to come, and keeps what has been read.
    pub fn change_library(&mut self, library: Arc<Library>) {
        self.contain(|reader| reader.matcher.close_block());
        self.fingerprint = library.fingerprint;
        let old = std::mem::replace(&mut self.library, library.clone());
        self.event_file.iter_mut().for_each(|file| file.change_library(library.clone()));
        self.contain(|reader| reader.matcher.change_library(&old.value_names, library));
    }

    /// Returns each line since the last call, with what the rules read from it.
    ///
    /// The first call turns tracing on. A call `at_end` also returns what is waiting for a next
    /// line.
    pub fn take_trace(&mut self, at_end: bool) -> Vec<TracedLine> {
        if at_end {
            self.flush();
        }
        self.matcher.trace.replace(Vec::new()).unwrap_or_default()
    }

    /// Records what is only waiting for a next line: a bar's latest redraw, or a multi-line event.
    fn flush(&mut self) {
        self.contain(|reader| {
            let search = &reader.library.search;
            reader.framer.flush(search, &mut Scratch::default(), &mut reader.matcher);
            reader.matcher.close_block();
        });
    }

    pub fn basis(&self) -> TimeBasis {
        if self.reads_event_file() { TimeBasis::Framework } else { self.matcher.recorder.basis() }
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The estimate of the digest's memory. See `Digest::weight`.
    pub fn weight(&self) -> usize {
        self.event_file
            .as_ref()
            .map_or_else(|| self.matcher.recorder.weight(), |file| file.weight())
    }

    /// The time of the latest line, on the log's own clock.
    pub fn last_line_at(&self) -> Option<Time> {
        match &self.event_file {
            Some(event_file) => event_file.last_record_at(),
            None => self.matcher.recorder.last_line_at(),
        }
    }

    /// How many lines any rule has matched, or how many scalars an event file has had, since the
    /// reader was made or restored.
    pub fn lines_matched(&self) -> u64 {
        self.event_file.as_ref().map_or(self.matcher.lines_matched, |file| file.scalars_read)
    }

    /// How often a value was dropped because the source has printed too many different names.
    pub fn names_refused(&self) -> u64 {
        match &self.event_file {
            Some(event_file) => event_file.names_refused(),
            None => self.matcher.recorder.names_refused(),
        }
    }

    /// Notes that everything in the log has been read, and when its last line was `written`. That
    /// time dates a log that has no dates.
    pub fn caught_up(&mut self, written: Time) {
        self.contain(|reader| reader.matcher.recorder.caught_up(written));
    }

    /// Dates a log that has no dates, before its end has been read. `finished` is a copy of this
    /// reader that has read ahead to the end and has `caught_up`.
    pub fn take_dates_from(&mut self, finished: &Self) {
        self.contain(|reader| reader.matcher.recorder.take_dates_from(&finished.matcher.recorder));
    }

    /// Notes that the next bytes were written just before `now`, so that this can time their lines.
    pub fn reading_live(&mut self, now: Time) {
        match &mut self.event_file {
            Some(event_file) => event_file.reading_live(now),
            None => self.matcher.recorder.reading_live(now),
        }
    }

    /// The latest time, if it comes from the job's own timestamps and so may be in any time zone.
    pub fn framework_time(&self) -> Option<Time> {
        self.matcher.recorder.framework_time()
    }

    /// The number of bytes pushed, over all files.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn lines_cut(&self) -> u64 {
        self.framer.lines_cut
    }

    pub fn is_training(&self) -> bool {
        match &self.event_file {
            Some(event_file) => event_file.is_training(),
            None => self.matcher.recorder.is_training(),
        }
    }

    /// Whether the invariants hold that later calls rely on.
    fn is_valid(&self) -> bool {
        self.matcher.recorder.is_valid() && self.event_file.iter().all(|file| file.is_valid())
    }

    /// Returns the digest so far. To continue reading, call this on a clone.
    pub fn into_digest(mut self) -> Digest {
        self.flush();
        let digest = containment::try_into_digest(self.matcher, self.event_file);
        Digest {
            position: self.position,
            lines_cut: self.framer.lines_cut,
            abandoned: (self.has_panicked || digest.is_none()).then_some(Abandoned::ParserPanic),
            ..digest.unwrap_or_default()
        }
    }
}

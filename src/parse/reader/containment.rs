//! Confines a panic in the parser to the one log that caused it.
//!
//! The reader keeps what it had recorded and parses no more of that log, since a panic may leave
//! its state half updated. Its position still advances and is stored with that fact, so a restart
//! does not meet the same bytes again.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Reader;
use super::matcher::Matcher;
use crate::model::digest::Digest;
use crate::parse::event_file::EventFileReader;
use crate::parse::frame::{Decoder, Framer};

impl Reader {
    /// Whether the parser has panicked on this log, so that the rest of it is not parsed.
    pub fn has_panicked(&self) -> bool {
        self.has_panicked
    }

    /// Runs an `action` that depends on the log's content, and stops parsing if it panics.
    pub(super) fn contain(&mut self, action: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| action(self))).is_err() {
            self.stop_parsing();
        }
    }

    /// Drops the unfinished lines, and also the recorded events if the panic has left them invalid.
    #[cold]
    fn stop_parsing(&mut self) {
        self.has_panicked = true;
        let lines_cut = self.framer.lines_cut;
        self.file_head = Vec::new();
        self.decoder = Decoder::default();
        self.framer = Framer::default();
        self.framer.lines_cut = lines_cut;
        // The ledger and the stored state rely on a digest's invariants.
        let is_usable = try_into_digest(self.matcher.clone(), self.event_file.clone())
            .is_some_and(|digest| digest.is_valid())
            && self.is_valid();
        if !is_usable {
            self.matcher = Matcher::new(self.library.clone(), 0.0);
            self.event_file.iter_mut().for_each(|event_file| **event_file = Default::default());
        }
    }
}

/// The digest of a reader with these parts, or `None` if recording its last events panics.
pub(super) fn try_into_digest(
    matcher: Matcher,
    event_file: Option<Box<EventFileReader>>,
) -> Option<Digest> {
    let into_digest =
        || event_file.map_or_else(|| matcher.into_digest(), |file| file.into_digest());
    catch_unwind(AssertUnwindSafe(into_digest)).ok()
}

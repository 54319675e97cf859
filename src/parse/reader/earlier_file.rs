//! Lets a reader alternate between a log's current file and its rotated ones.
//!
//! A job keeps writing to a renamed file until it reopens its log. Each file has its own encoding
//! and unfinished lines, while the events of all go to one digest.

use serde::{Deserialize, Serialize};

use super::Reader;
use crate::parse::frame::{Decoder, OpenLines, Scratch};

/// What a reader needs to continue a file that it has left. The fields are those of `Reader`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileState {
    file_head: Vec<u8>,
    decoder: Decoder,
    open_lines: OpenLines,
}

impl Reader {
    /// Returns the state of the current file, for `in_earlier_file`. Call this before `next_file`
    /// or `break_off`.
    ///
    /// If the file `keeps_last_line`, an unfinished line can continue only in that file. Otherwise
    /// it may continue there or in the next file, so the reader keeps a copy.
    pub fn leave_file(&mut self, keeps_last_line: bool) -> FileState {
        self.contain(|reader| reader.parse_file_head(&mut Scratch::default()));
        let mut state = FileState::default();
        self.swap_file(&mut state);
        if !keeps_last_line {
            self.swap_file(&mut state.clone());
        }
        state
    }

    /// Calls `read` with the reader switched to the file of `state`, and then switches back.
    pub fn in_earlier_file(&mut self, state: &mut FileState, read: impl FnOnce(&mut Self)) {
        if self.has_panicked {
            return read(self);
        }
        self.swap_file(state);
        read(self);
        if !self.has_panicked {
            self.swap_file(state);
        }
    }

    fn swap_file(&mut self, state: &mut FileState) {
        std::mem::swap(&mut self.file_head, &mut state.file_head);
        std::mem::swap(&mut self.decoder, &mut state.decoder);
        self.framer.swap_open_lines(&mut state.open_lines);
    }
}

//! Reads late writes to a rotated file between those to the current one. Each file has its own
//! encoding and its own unfinished lines, and all give their events to one digest.

use serde::{Deserialize, Serialize};

use super::Reader;
use crate::parse::frame::{Decoder, OpenLines, Scratch};

/// What a reader needs to go on with a file that it has left.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileState {
    file_head: Vec<u8>,
    decoder: Decoder,
    open_lines: OpenLines,
}

impl Reader {
    /// Call this before `next_file` or `break_off`. Unless the file `keeps_last_line`, an unfinished
    /// line may go on in it or in the next file, and both are ready for that.
    pub fn leave_file(&mut self, keeps_last_line: bool) -> FileState {
        self.contain(|reader| reader.parse_file_head(&mut Scratch::default()));
        let mut state = FileState::default();
        self.swap_file(&mut state);
        if !keeps_last_line {
            self.swap_file(&mut state.clone());
        }
        state
    }

    /// Within `read`, the reader is where it last was in the file of that `state`.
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

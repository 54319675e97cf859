//! Cuts an export into its JSON documents. Each is one line, unless a tool such as `jq` has
//! indented it, so that it runs from a line `{` to a line `}`.

use std::io::{self, Read};

use memchr::memchr;

use crate::parse::frame::Decoder;

/// A longer document loses its end, and so counts as damaged. The file exporter's rotation allows a
/// batch of 100 MB.
pub const MAX_DOCUMENT_BYTES: usize = 128 << 20;
const READ_BYTES: u64 = 128 * 1024;

pub struct Documents<R> {
    input: R,
    decoder: Decoder,
    /// The latest read, as UTF-8, of which `consumed` bytes have been taken.
    text: Vec<u8>,
    consumed: usize,
    /// The error that ended the latest read, to be returned once its text has been taken.
    error: Option<io::Error>,
    lines_read: u32,
    document: Vec<u8>,
}

impl<R: Read> Documents<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            decoder: Decoder::default(),
            text: Vec::new(),
            consumed: 0,
            error: None,
            lines_read: 0,
            document: Vec::new(),
        }
    }

    /// Returns the next document, with the number of its first line.
    pub fn next_document(&mut self) -> io::Result<Option<(u32, &[u8])>> {
        self.document.clear();
        while self.document.trim_ascii().is_empty() {
            self.document.clear();
            if !self.append_line()? {
                return Ok(None);
            }
        }
        let first_line = self.lines_read;
        let is_indented = self.document.trim_ascii_end() == b"{";
        while is_indented && self.document.len() < MAX_DOCUMENT_BYTES {
            let start = self.document.len();
            // Any line but the last is indented, so a damaged document cannot swallow many more.
            if !self.append_line()? || !self.document[start].is_ascii_whitespace() {
                break;
            }
        }
        Ok(Some((first_line, &self.document)))
    }

    /// Appends the next line to `document`, as far as there is room. Returns false at the end.
    fn append_line(&mut self) -> io::Result<bool> {
        let mut has_line = false;
        while self.consumed < self.text.len() || self.read_more()? {
            has_line = true;
            let rest = &self.text[self.consumed..];
            let end = memchr(b'\n', rest);
            let piece = &rest[..end.map_or(rest.len(), |end| end + 1)];
            let room = MAX_DOCUMENT_BYTES - self.document.len();
            self.document.extend_from_slice(&piece[..piece.len().min(room)]);
            self.consumed += piece.len();
            if end.is_some() {
                break;
            }
        }
        self.lines_read = self.lines_read.saturating_add(has_line.into());
        Ok(has_line)
    }

    /// Replaces `text`, and returns false at the end of the input.
    fn read_more(&mut self) -> io::Result<bool> {
        let (mut bytes, mut decoded) = (Vec::with_capacity(READ_BYTES as usize), Vec::new());
        if self.error.is_none() {
            self.error = self.input.by_ref().take(READ_BYTES).read_to_end(&mut bytes).err();
        }
        self.decoder.decode(&bytes, &mut decoded).clone_into(&mut self.text);
        self.consumed = 0;
        match self.error.take_if(|_| self.text.is_empty()) {
            Some(error) => Err(error),
            None => Ok(!self.text.is_empty()),
        }
    }
}

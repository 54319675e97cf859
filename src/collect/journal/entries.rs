//! Parses the output of `journalctl --output=export`, in bounded memory whatever an entry holds.
//!
//! An entry is a series of `NAME=value` lines, and ends with an empty line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use crate::model::event::MAX_LINE_BYTES;
use crate::state::journal_position::JournalCursor;
use crate::util::time::Time;

/// Longer values are cut. This leaves enough for the framer to see that a line is too long.
const MAX_VALUE_BYTES: u64 = 2 * MAX_LINE_BYTES as u64;
/// Further fields of an entry are dropped. The agent asks for far fewer than this.
const MAX_FIELDS: usize = 64;

/// One entry's fields by name. Of a repeated field, only the first value is kept.
#[derive(Default)]
pub struct JournalEntry(BTreeMap<String, Vec<u8>>);

impl JournalEntry {
    /// Reads the next entry. Returns `None` at the end of the input, and drops an unfinished entry.
    pub fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut entry = Self::default();
        loop {
            let mut line = Vec::new();
            input.take(MAX_VALUE_BYTES).read_until(b'\n', &mut line)?;
            let has_newline = line.pop_if(|last| *last == b'\n').is_some();
            if !has_newline && input.skip_until(b'\n')? == 0 {
                return Ok(None);
            } else if line.is_empty() {
                return Ok(Some(entry));
            }
            let mut value = Vec::new();
            if let Some(at) = memchr::memchr(b'=', &line) {
                value = line.split_off(at + 1);
                line.pop();
            } else {
                // A value with control characters is in binary form: its length, its bytes and a
                // newline.
                let mut length = [0; 8];
                input.read_exact(&mut length)?;
                let mut field = input.take(u64::from_le_bytes(length));
                field.by_ref().take(MAX_VALUE_BYTES).read_to_end(&mut value)?;
                io::copy(&mut field, &mut io::sink())?;
                input.skip_until(b'\n')?;
            }
            if entry.0.len() < MAX_FIELDS {
                entry.0.entry(String::from_utf8_lossy(&line).into_owned()).or_insert(value);
            }
        }
    }

    pub fn message(&self) -> &[u8] {
        self.0.get("MESSAGE").map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, field: &str) -> Option<&str> {
        str::from_utf8(self.0.get(field)?).ok()
    }

    pub fn cursor(&self) -> Option<JournalCursor> {
        self.get("__CURSOR").map(|text| JournalCursor(text.to_owned()))
    }

    /// Returns when journald received the entry.
    pub fn time(&self) -> Option<Time> {
        Some(self.get("__REALTIME_TIMESTAMP")?.parse::<u64>().ok()? as f64 / 1e6)
    }
}

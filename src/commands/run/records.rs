//! Formats the command's output as a container runtime's (CRI) log records, from which a `Reader`
//! learns the stream and time of each line.

use super::backlog::Chunk;
use crate::parse::frame::{Stream, write_cri};
use crate::util::time::{self, Time};

/// Turns successive chunks into records whose timestamps never go backwards.
#[derive(Default)]
pub struct Records {
    text: Vec<u8>,
    latest: Time,
    /// For each stream, whether the start of the current line was skipped. The rest of that line is
    /// then dropped too.
    is_line_cut: [bool; 2],
}

impl Records {
    /// Returns the records for `chunk`.
    pub fn format(&mut self, chunk: &Chunk) -> &[u8] {
        // The two relays read the clock independently, and the clock may be set back.
        self.latest = self.latest.max(chunk.read_at);
        let timestamp = timestamp(self.latest);
        self.text.clear();
        let mut record = |text: &[u8]| {
            write_cri(&timestamp, chunk.stream == Stream::Stderr, text, &mut self.text)
        };
        let mut bytes = &chunk.bytes[..];
        let is_line_cut = &mut self.is_line_cut[chunk.stream as usize];
        if chunk.skipped > 0 {
            record(b"\n");
            *is_line_cut = true;
        }
        if *is_line_cut {
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            bytes = &bytes[end.unwrap_or(bytes.len())..];
            *is_line_cut = end.is_none();
        }
        record(bytes);
        &self.text
    }
}

/// Returns a record that advances the reader's clock without adding text.
pub fn tick(at: Time) -> Vec<u8> {
    format!("{} stdout P \n", timestamp(at)).into_bytes()
}

fn timestamp(at: Time) -> String {
    format!("{:.6}", time::to_timestamp(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_halves_of_lines_around_skipped_bytes_are_not_joined() {
        let mut records = Records::default();
        let mut format = |skipped, text: &str| {
            let chunk = Chunk { skipped, bytes: text.into(), ..Chunk::default() };
            String::from_utf8_lossy(records.format(&chunk))
                .replace(&(timestamp(0.0) + " stdout "), "")
        };
        assert_eq!(format(0, "a\nstep 1"), "F a\nP step 1\n");
        assert_eq!(format(9, "00"), "F \n");
        assert_eq!(format(0, "0\nb\n"), "F \nF b\n");
    }
}

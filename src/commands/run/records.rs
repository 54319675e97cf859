//! Spells output as a container runtime would, so that a `Reader` knows its stream and time.

use super::backlog::Chunk;
use crate::parse::frame::{Stream, write_cri};
use crate::util::time::{self, Time};

#[derive(Default)]
pub struct Records {
    text: Vec<u8>,
    latest: Time,
    /// For each stream, whether the start of the present line was skipped.
    is_headless: [bool; 2],
}

impl Records {
    pub fn of(&mut self, chunk: &Chunk) -> &[u8] {
        // Two relays stamp side by side, and the clock may be set back.
        self.latest = self.latest.max(chunk.read_at);
        let stamp = stamp(self.latest);
        self.text.clear();
        let mut record =
            |text: &[u8]| write_cri(&stamp, chunk.stream == Stream::Stderr, text, &mut self.text);
        let (mut bytes, is_headless) =
            (&chunk.bytes[..], &mut self.is_headless[chunk.stream as usize]);
        if chunk.skipped > 0 {
            record(b"\n");
            *is_headless = true;
        }
        if *is_headless {
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            (bytes, *is_headless) = (&bytes[end.unwrap_or(bytes.len())..], end.is_none());
        }
        record(bytes);
        &self.text
    }
}

/// A record that moves the clock, and adds no text.
pub fn tick(at: Time) -> Vec<u8> {
    format!("{} stdout P \n", stamp(at)).into_bytes()
}

fn stamp(at: Time) -> String {
    format!("{:.6}", time::to_timestamp(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_halves_of_lines_around_skipped_bytes_are_not_joined() {
        let mut records = Records::default();
        let mut spell = |skipped, text: &str| {
            let chunk = Chunk { skipped, bytes: text.into(), ..Chunk::default() };
            String::from_utf8_lossy(records.of(&chunk)).replace(&(stamp(0.0) + " stdout "), "")
        };
        assert_eq!(spell(0, "a\nstep 1"), "F a\nP step 1\n");
        assert_eq!(spell(9, "00"), "F \n");
        assert_eq!(spell(0, "0\nb\n"), "F \nF b\n");
    }
}

//! Cuts a file's bytes where an editor would start a new line, so that `--explain` can number them.
//!
//! This happens before decoding, because a record of Docker's is one line of its file however many
//! lines it holds.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use memchr::memchr;

pub struct LineCutter {
    /// The two bytes of a newline, if the file is UTF-16.
    wide_newline: Option<[u8; 2]>,
    /// The first byte of a UTF-16 code unit whose second has not been seen.
    half_unit: Option<u8>,
}

impl LineCutter {
    /// `head` is the start of the file.
    pub fn new(head: &[u8]) -> Self {
        let wide_newline = match Encoding::for_bom(head) {
            Some((encoding, _)) if encoding == UTF_16LE => Some(*b"\n\0"),
            Some((encoding, _)) if encoding == UTF_16BE => Some(*b"\0\n"),
            _ => None,
        };
        Self { wide_newline, half_unit: None }
    }

    /// Returns how many of the file's next `bytes` complete the current line, or `None` if it goes
    /// on after them. The next call must start after those bytes.
    pub fn line_length(&mut self, bytes: &[u8]) -> Option<usize> {
        let last = match self.wide_newline {
            None => memchr(b'\n', bytes),
            Some(newline) => bytes.iter().position(|&byte| {
                let first = self.half_unit.take();
                if first.is_none() {
                    self.half_unit = Some(byte);
                }
                first.is_some_and(|first| [first, byte] == newline)
            }),
        };
        last.map(|last| last + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_code_unit_is_a_newline_wherever_a_read_ends() {
        // The bytes of these characters include those of a newline, in either order.
        let text = "\u{feff}\u{0a15}\u{4e00}\u{4e0a}\u{0a00}\r\nb\n";
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
            let mut cutter = LineCutter::new(&bytes);
            let ends =
                (1..=bytes.len()).filter(|end| cutter.line_length(&bytes[end - 1..*end]).is_some());
            assert_eq!(ends.collect::<Vec<_>>(), [14, 18]);
        }
    }
}

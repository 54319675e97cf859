//! Drops a file's byte-order mark, and turns UTF-16 into UTF-8 and Docker's JSON into CRI records.

use serde::{Deserialize, Serialize};

use super::docker::Docker;

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Decoder {
    #[default]
    AtStart,
    Utf8,
    /// `carry` is the start of a character that the last read cut.
    Utf16 {
        big_endian: bool,
        carry: Vec<u8>,
    },
    Docker(Docker),
}

/// Enough of a file's start for a byte-order mark, the opening of a Docker record, or a timestamp
/// in UTF-16.
const DECISIVE_BYTES: usize = 64;

impl Decoder {
    pub fn is_at_start(&self) -> bool {
        matches!(self, Self::AtStart)
    }

    /// Whether more bytes could not change what is decided from the `head` of a file: its encoding,
    /// and whether it continues the last line of the rotation before it.
    pub fn is_decisive(head: &[u8]) -> bool {
        head.len() >= DECISIVE_BYTES || memchr::memchr2(b'\n', b'\r', head).is_some()
    }

    /// The first `bytes` of a file must be decisive or be all of it, and have no leading NULs.
    /// `room` holds the result, where that is not `bytes` itself.
    pub fn decode<'a>(&mut self, mut bytes: &'a [u8], room: &'a mut Vec<u8>) -> &'a [u8] {
        if self.is_at_start() {
            (*self, bytes) = match bytes {
                [] => return bytes,
                [0xef, 0xbb, 0xbf, rest @ ..] => (Self::Utf8, rest),
                [first @ 0xff, 0xfe, rest @ ..] | [first @ 0xfe, 0xff, rest @ ..] => {
                    (Self::Utf16 { big_endian: *first == 0xfe, carry: Vec::new() }, rest)
                }
                _ => (Self::Utf8, bytes),
            };
            if Docker::wrote(bytes) {
                *self = Self::Docker(Docker::default());
            }
        }
        if let Self::Docker(docker) = self {
            docker.convert(bytes, room);
            return room;
        }
        let Self::Utf16 { big_endian, carry } = self else { return bytes };
        let joined = [carry, bytes].concat();
        let unit = |pair: &[u8; 2]| {
            if *big_endian { u16::from_be_bytes(*pair) } else { u16::from_le_bytes(*pair) }
        };
        let units = match joined.as_chunks().0 {
            [whole @ .., last] if (0xd800..0xdc00).contains(&unit(last)) => whole,
            whole => whole,
        };
        *carry = joined[2 * units.len()..].to_vec();
        let characters = char::decode_utf16(units.iter().map(unit))
            .map(|each| each.unwrap_or(char::REPLACEMENT_CHARACTER));
        *room = characters.collect::<String>().into_bytes();
        room
    }

    /// A record that rotation has cut in two goes on.
    pub fn next_file(&mut self) {
        if !matches!(self, Self::Docker(docker) if docker.is_mid_record()) {
            *self = Self::AtStart;
        }
    }

    /// What it was holding back for a newline.
    pub fn end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Self::Docker(mut docker) = std::mem::take(self)
            && docker.is_mid_record()
        {
            docker.convert(b"\n", &mut rest);
        }
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_may_end_inside_any_character() {
        let text = "step 1 █ 💡 done\r\n";
        let bytes: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for cut in 2..bytes.len() {
            let mut decoder = Decoder::default();
            let parts = [&bytes[..cut], &bytes[cut..]]
                .map(|part| decoder.decode(part, &mut Vec::new()).to_vec());
            assert_eq!(parts.concat(), text.as_bytes());
        }
    }
}

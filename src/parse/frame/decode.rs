//! Converts a file's bytes to the UTF-8 records that the framer reads.
//!
//! `encoding_rs` recognises the byte-order mark and decodes UTF-16. A file with no mark is UTF-8,
//! and is passed on without being copied or validated. Docker's JSON is rewritten as CRI records.

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};

use super::docker::DockerConverter;
use crate::util::enum_fallback::enum_fallback;

/// The decoding state of one file, which is stored with its reader.
///
/// Call `decode` with each read in order, and then `next_file` or `end`. The output does not depend
/// on where the reads are cut, provided that the first read `is_decisive`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Decoder {
    /// No byte of the file has been seen.
    #[default]
    AtStart,
    Utf8,
    Utf16 {
        big_endian: bool,
        /// The first bytes of a character that the last read cut.
        #[serde(rename = "carry")]
        partial_character: Vec<u8>,
    },
    Docker(DockerConverter),
}
enum_fallback!(Decoder::Utf8);

/// Enough of a file's start for a byte-order mark, the opening of a Docker record, or a timestamp
/// in UTF-16.
const DECISIVE_BYTES: usize = 64;

impl Decoder {
    pub fn is_at_start(&self) -> bool {
        matches!(self, Self::AtStart)
    }

    /// Whether the `head` of a file is long enough to decide its encoding, and whether it continues
    /// the last line of the previous rotation.
    pub fn is_decisive(head: &[u8]) -> bool {
        head.len() >= DECISIVE_BYTES || memchr::memchr2(b'\n', b'\r', head).is_some()
    }

    /// Returns the text of `bytes`: `bytes` itself for UTF-8, and otherwise the contents of
    /// `buffer`, which must be empty.
    ///
    /// The first `bytes` of a file must be decisive or be the whole file, and have no leading NULs.
    pub fn decode<'a>(&mut self, mut bytes: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        if self.is_at_start() && !bytes.is_empty() {
            let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
            bytes = &bytes[mark_length..];
            *self = if encoding != UTF_8 {
                Self::Utf16 { big_endian: encoding == UTF_16BE, partial_character: Vec::new() }
            } else if DockerConverter::recognises(bytes) {
                Self::Docker(DockerConverter::default())
            } else {
                Self::Utf8
            };
        }
        match self {
            Self::AtStart | Self::Utf8 => return bytes,
            Self::Docker(converter) => converter.convert(bytes, buffer),
            Self::Utf16 { big_endian, partial_character } => {
                let encoding = if *big_endian { UTF_16BE } else { UTF_16LE };
                let joined = [partial_character, bytes].concat();
                let (text, rest) = decode_whole_characters(encoding, &joined);
                *partial_character = rest.to_vec();
                *buffer = text.into_bytes();
            }
        }
        buffer
    }

    /// Prepares for the next rotation, which may have another encoding. A Docker record that the
    /// rotation cut in two continues there.
    pub fn next_file(&mut self) {
        if !matches!(self, Self::Docker(converter) if converter.is_mid_record()) {
            *self = Self::AtStart;
        }
    }

    /// Ends the log, and returns the text of a last Docker record that had no newline.
    pub fn end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Self::Docker(mut converter) = std::mem::take(self)
            && converter.is_mid_record()
        {
            converter.convert(b"\n", &mut rest);
        }
        rest
    }
}

/// Decodes `bytes`, and returns the text and the bytes of an incomplete last character.
///
/// An `encoding_rs` decoder cannot be stored, so each read gets a new one, and the caller stores
/// the bytes that the decoder was still holding.
fn decode_whole_characters<'a>(encoding: &'static Encoding, bytes: &'a [u8]) -> (String, &'a [u8]) {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let capacity = decoder.max_utf8_buffer_length(bytes.len()).expect("a read is far below 2^62");
    let mut text = String::with_capacity(capacity);
    // The capacity is the worst case, so this consumes every byte.
    let _ = decoder.decode_to_string(bytes, &mut text, false);
    // At the end of a stream, the decoder reports the bytes that it holds as malformed.
    let held = match decoder.decode_to_utf8_without_replacement(&[], &mut [0; 4], true).0 {
        DecoderResult::Malformed(length, _) => usize::from(length),
        DecoderResult::InputEmpty | DecoderResult::OutputFull => 0,
    };
    (text, &bytes[bytes.len() - held..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(decoder: &mut Decoder, bytes: &[u8]) -> Vec<u8> {
        decoder.decode(bytes, &mut Vec::new()).to_vec()
    }

    #[test]
    fn a_read_may_end_inside_any_character() {
        let text = "step 1 █ 💡 done\r\n";
        let bytes: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for cut in 2..bytes.len() {
            let mut decoder = Decoder::default();
            let parts = [&bytes[..cut], &bytes[cut..]].map(|part| decode(&mut decoder, part));
            assert_eq!(parts.concat(), text.as_bytes());
        }
    }

    #[test]
    fn unpaired_surrogates_and_later_marks_decode_alike_in_reads_of_any_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        let choices = [0, 0x61, 0x2588, 0xd83d, 0xdca1, 0xfeff, 0xfffe];
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes].repeat(500) {
            let random = (0..rng.usize(..12)).filter_map(|_| rng.choice(choices));
            let units: Vec<u16> = random.chain([u16::from(b'\n')]).collect();
            let bytes: Vec<u8> = units.iter().copied().flat_map(to_bytes).collect();
            let mut decoder = Decoder::default();
            let mut text = decode(&mut decoder, &to_bytes(0xfeff));
            for read in bytes.chunks(rng.usize(1..10)) {
                text.extend(decode(&mut decoder, read));
            }
            assert_eq!(text, String::from_utf16_lossy(&units).as_bytes(), "{units:x?}");
        }
    }

    #[test]
    fn a_decoder_that_format_1_stored_inside_a_character_continues_it() {
        let stored = r#"{"Utf16":{"big_endian":false,"carry":[61,216,161]}}"#;
        let mut decoder: Decoder = serde_json::from_str(stored).unwrap();
        assert_eq!(decode(&mut decoder, &[0xdc, 0x3d, 0xd8, 0xa1]), "💡".as_bytes());
        assert_eq!(serde_json::to_string(&decoder).unwrap(), stored);
    }

    #[test]
    fn utf8_is_neither_copied_nor_validated() {
        let log = b"\xef\xbb\xbfstep \xff\n";
        let mut buffer = Vec::new();
        assert!(std::ptr::eq(Decoder::default().decode(log, &mut buffer), &log[3..]));
    }
}

//! Rewrites the records of Docker's `json-file` driver as CRI records, so that the framer needs to
//! know only one container format.
//!
//! ```text
//! {"log":"step 1\n","stream":"stdout","time":"2026-03-01T10:00:00Z"}
//! 2026-03-01T10:00:00Z stdout F step 1
//! ```

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem, memrchr};
use serde::{Deserialize, Serialize};

const OPENING: &[u8] = br#"{"log":""#;
/// Docker cuts lines at 16 KiB, and escapes a byte in at most six.
const MAX_RECORD_BYTES: usize = 128 * 1024;

/// Converts one file, whose reads may end anywhere in a record.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DockerConverter {
    /// The start of a record whose newline has not been read.
    #[serde(rename = "carry")]
    partial_record: Vec<u8>,
}

#[derive(Deserialize)]
struct DockerRecord<'a> {
    /// Bytes and not a string, because Docker may cut a long line inside a character.
    #[serde(borrow)]
    log: Cow<'a, [u8]>,
    stream: &'a str,
    time: &'a str,
}

impl DockerConverter {
    /// Whether a file that starts with `head` is in Docker's format.
    pub fn recognises(head: &[u8]) -> bool {
        head.starts_with(OPENING)
    }

    pub fn is_mid_record(&self) -> bool {
        !self.partial_record.is_empty()
    }

    /// Appends to `out` a CRI record for each Docker record that ends in `bytes`.
    pub fn convert(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) {
        out.reserve(bytes.len());
        while let Some(end) = memchr(b'\n', bytes) {
            if self.is_mid_record() {
                self.hold(&bytes[..end]);
                convert_record(&std::mem::take(&mut self.partial_record), out);
            } else {
                convert_record(&bytes[..end], out);
            }
            bytes = &bytes[end + 1..];
        }
        self.hold(bytes);
    }

    fn hold(&mut self, bytes: &[u8]) {
        let bytes = if self.is_mid_record() { bytes } else { super::after_nuls(bytes) };
        let room = MAX_RECORD_BYTES.saturating_sub(self.partial_record.len());
        self.partial_record.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

fn convert_record(line: &[u8], out: &mut Vec<u8>) {
    let before = out.len();
    if convert_fast(line, out).is_none() {
        out.truncate(before);
        convert_with_parser(line, out);
    }
}

/// Converts the usual record without a JSON parser, which would double the time that `report`
/// takes. Returns `None`, perhaps after writing to `out`, unless the record is a whole line with no
/// attributes and only ASCII escapes.
fn convert_fast(line: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let rest = line.strip_prefix(OPENING)?.strip_suffix(br#""}"#)?;
    let (rest, time) = rest.split_at(memrchr(b'"', rest)? + 1);
    let (rest, stream) = rest.strip_suffix(br#"","time":""#)?.split_last_chunk::<6>()?;
    let mut text = rest.strip_suffix(br#"\n","stream":""#)?;
    crate::util::time::parse(time).filter(|(_, length)| *length == time.len())?;
    out.extend_from_slice(time);
    out.extend_from_slice(match stream {
        b"stdout" => b" stdout F ",
        b"stderr" => b" stderr F ",
        _ => return None,
    });
    while let Some(at) = memchr2(b'\\', b'"', text) {
        out.extend_from_slice(&text[..at]);
        let (byte, rest) = match &text[at..] {
            [b'\\', escaped @ (b'"' | b'\\'), rest @ ..] => (*escaped, rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'u', b'0', b'0', high @ b'1'..=b'7', low, rest @ ..] => {
                (16 * (high - b'0') + char::from(*low).to_digit(16)? as u8, rest)
            }
            _ => return None,
        };
        out.push(byte);
        text = rest;
    }
    out.extend_from_slice(text);
    out.push(b'\n');
    Some(())
}

/// Converts any record with the JSON parser. A line that is not a record is copied unchanged.
fn convert_with_parser(line: &[u8], out: &mut Vec<u8>) {
    let parse = |text| serde_json::from_slice::<DockerRecord<'_>>(text).ok();
    // A daemon that died in the middle of a record writes the next one on the same line.
    let record = parse(line).or_else(|| parse(&line[memmem::rfind(line, OPENING)?..]));
    match record.filter(|record| crate::util::time::parse(record.time.as_bytes()).is_some()) {
        Some(record) => {
            write_cri(record.time, record.stream == "stderr", &record.log, out);
        }
        None => {
            out.extend_from_slice(line);
            out.push(b'\n');
        }
    }
}

/// Appends a CRI record for each line of `text`, and a partial record for any text after the last
/// newline.
pub fn write_cri(time: &str, is_stderr: bool, mut text: &[u8], out: &mut Vec<u8>) {
    while !text.is_empty() {
        let end = memchr(b'\n', text);
        out.extend_from_slice(time.as_bytes());
        out.extend_from_slice(if is_stderr { b" stderr " } else { b" stdout " });
        out.extend_from_slice(if end.is_some() { b"F " } else { b"P " });
        out.extend_from_slice(&text[..end.unwrap_or(text.len())]);
        out.push(b'\n');
        text = &text[end.map_or(text.len(), |end| end + 1)..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_writes_what_the_json_parser_does() {
        let pieces = r#"a é \ " \" \\ \n \r \t \u003e \u001B \u000a \u00e9 \u00 n ,"a":""#;
        let pieces: Vec<&str> = pieces.split(' ').chain(["\t"]).collect();
        let (mut rng, mut fast_path_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(..5)).filter_map(|_| rng.choice(&pieces).copied()).collect();
            let stream = rng.choice(["stdout", "stderr", "stdinn"]).unwrap();
            let line = format!(
                r#"{{"log":"{text}\n","stream":"{stream}","time":"2026-03-01T10:00:00.5Z"}}"#
            );
            let (mut fast, mut parsed) = (Vec::new(), Vec::new());
            if convert_fast(line.as_bytes(), &mut fast).is_some() {
                convert_with_parser(line.as_bytes(), &mut parsed);
                assert_eq!(fast, parsed, "{line}");
                fast_path_count += 1;
            }
        }
        assert!(fast_path_count > 5000, "{fast_path_count}");
    }

    #[test]
    fn records_convert_wherever_a_read_ends() {
        let log = concat!(
            r#"{"log":"step 1 \u003c\"é\"\r","stream":"stdout","time":"2026-03-01T10:00:00.5Z"}"#,
            "\n",
            r#"{"log":"torn{"log":"warn\n","stream":"stderr","attrs":{"a":"b"},"time":"2026-03-01T10:00:01Z"}"#,
            "\nno record\n",
        );
        let want = "2026-03-01T10:00:00.5Z stdout P step 1 <\"é\"\r\n\
                    2026-03-01T10:00:01Z stderr F warn\nno record\n";
        for cut in 0..log.len() {
            let (mut docker, mut out) = (DockerConverter::default(), Vec::new());
            docker.convert(&log.as_bytes()[..cut], &mut out);
            docker.convert(&log.as_bytes()[cut..], &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), want);
        }
    }
}

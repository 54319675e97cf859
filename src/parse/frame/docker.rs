//! Rewrites the records of Docker's `json-file` driver as the CRI records that say the same.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem, memrchr};
use serde::{Deserialize, Serialize};

const OPENING: &[u8] = br#"{"log":""#;
/// Docker cuts lines at 16 KiB, and escapes a byte in at most six.
const MAX_RECORD: usize = 128 * 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Docker {
    carry: Vec<u8>,
}

#[derive(Deserialize)]
struct Record<'a> {
    /// As bytes, since a cut may fall inside a character.
    #[serde(borrow)]
    log: Cow<'a, [u8]>,
    stream: &'a str,
    time: &'a str,
}

impl Docker {
    pub fn wrote(head: &[u8]) -> bool {
        head.starts_with(OPENING)
    }

    pub fn is_mid_record(&self) -> bool {
        !self.carry.is_empty()
    }

    pub fn convert(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) {
        out.reserve(bytes.len());
        while let Some(end) = memchr(b'\n', bytes) {
            if self.is_mid_record() {
                self.hold(&bytes[..end]);
                write(&std::mem::take(&mut self.carry), out);
            } else {
                write(&bytes[..end], out);
            }
            bytes = &bytes[end + 1..];
        }
        self.hold(bytes);
    }

    fn hold(&mut self, bytes: &[u8]) {
        let bytes = if self.is_mid_record() { bytes } else { super::after_nuls(bytes) };
        let room = MAX_RECORD.saturating_sub(self.carry.len());
        self.carry.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

fn write(line: &[u8], out: &mut Vec<u8>) {
    let before = out.len();
    if write_usual(line, out).is_none() {
        out.truncate(before);
        write_any(line, out);
    }
}

/// A whole line with no attributes and only ASCII escaped. The parser would double `report`'s time.
fn write_usual(line: &[u8], out: &mut Vec<u8>) -> Option<()> {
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
            [b'\\', own @ (b'"' | b'\\'), rest @ ..] => (*own, rest),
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

/// A line that is no record stays as it is.
fn write_any(line: &[u8], out: &mut Vec<u8>) {
    let parse = |text| serde_json::from_slice::<Record<'_>>(text).ok();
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

/// Adds a record for each line of `text`, and a partial one for what follows its last newline.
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
    fn the_short_way_writes_what_the_parser_does() {
        let pieces = r#"a é \ " \" \\ \n \r \t \u003e \u001B \u000a \u00e9 \u00 n ,"a":""#;
        let pieces: Vec<&str> = pieces.split(' ').chain(["\t"]).collect();
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(..5)).filter_map(|_| rng.choice(&pieces).copied()).collect();
            let stream = rng.choice(["stdout", "stderr", "stdinn"]).unwrap();
            let line = format!(
                r#"{{"log":"{text}\n","stream":"{stream}","time":"2026-03-01T10:00:00.5Z"}}"#
            );
            let (mut short, mut parsed) = (Vec::new(), Vec::new());
            if write_usual(line.as_bytes(), &mut short).is_some() {
                write_any(line.as_bytes(), &mut parsed);
                assert_eq!(short, parsed, "{line}");
                taken += 1;
            }
        }
        assert!(taken > 5000, "{taken}");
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
            let (mut docker, mut out) = (Docker::default(), Vec::new());
            docker.convert(&log.as_bytes()[..cut], &mut out);
            docker.convert(&log.as_bytes()[cut..], &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), want);
        }
    }
}

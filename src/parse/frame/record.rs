//! The header that a container runtime or `kubectl logs --timestamps` puts before each line.

use serde::{Deserialize, Serialize};

use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{self, Spelling, Stamp};

/// Literals that find partial CRI records. Starting at "std" would stop the search on every line.
pub const PARTIAL_MARKS: [&[u8]; 2] = [b"t P ", b"r P "];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}
enum_fallback!(Stream::Stdout);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub stamp: Option<Stamp>,
    pub stream: Stream,
    pub is_cri: bool,
    /// The line goes on in this stream's next record.
    pub partial: bool,
    pub length: usize,
}

impl Header {
    #[inline]
    pub fn parse(record: &[u8]) -> Self {
        if record.first() == Some(&b'[') {
            Self::parse_bracketed(record).unwrap_or_default()
        } else {
            Self::parse_stamped(record)
        }
    }

    /// `[pod/NAME/CONTAINER] ` before a stamp, or a cluster manager's `[STAMP] CONTAINER || `.
    fn parse_bracketed(record: &[u8]) -> Option<Self> {
        if let Some(name) = pod_prefix(record) {
            let length = name.len() + "[pod/] ".len();
            let header = Self::parse_stamped(&record[length..]);
            return Some(Self { length: length + header.length, ..header });
        }
        let (stamp, length) =
            time::parse(&record[1..]).filter(|(stamp, _)| stamp.spelling == Spelling::WithZone)?;
        let rest = record[1 + length..].strip_prefix(b"] ")?;
        let rest = rest[rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count()..]
            .trim_ascii_start();
        let text = rest.strip_prefix(b"||").or(rest.starts_with(b"[rank=").then_some(rest))?;
        let length = record.len() - text.strip_prefix(b" ").unwrap_or(text).len();
        Some(Self { stamp: Some(stamp), length, ..Self::default() })
    }

    #[inline]
    fn parse_stamped(record: &[u8]) -> Self {
        let Some((stamp, stamp_length)) = time::parse(record) else { return Self::default() };
        let rest = &record[stamp_length..];
        if stamp.spelling != Spelling::WithZone
            || record[10] != b'T'
            || !matches!(rest, [] | [b' ' | b'\r', ..])
        {
            return Self::default();
        }
        let stamped = Self {
            stamp: Some(stamp),
            length: record.len().min(stamp_length + 1),
            ..Self::default()
        };
        let (stream, tag) = match rest.split_first_chunk() {
            Some((b" stdout ", tag)) => (Stream::Stdout, tag),
            Some((b" stderr ", tag)) => (Stream::Stderr, tag),
            _ => return stamped,
        };
        let ([flag @ (b'F' | b'P')] | [flag @ (b'F' | b'P'), b' ' | b'\r', ..]) = tag else {
            return stamped;
        };
        let length = record.len().min(stamp_length + " stdout F ".len());
        Self { stream, is_cri: true, partial: *flag == b'P', length, ..stamped }
    }
}

/// The `NAME/CONTAINER` that `kubectl logs --prefix` puts before a line.
pub fn pod_prefix(record: &[u8]) -> Option<&[u8]> {
    let inside = record.strip_prefix(b"[pod/")?;
    let end = memchr::memchr(b']', &inside[..inside.len().min(320)])?;
    (inside.get(end + 1) == Some(&b' ')).then(|| &inside[..end])
}

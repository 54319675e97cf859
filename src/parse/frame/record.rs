//! Parses the header that a container runtime, `kubectl logs` or a cluster manager puts before each
//! line.
//!
//! ```text
//! 2026-03-01T10:00:05.2Z stdout F text           CRI, the kubelet's files
//! 2026-03-01T10:00:05.2Z text                    kubectl logs --timestamps
//! [pod/a-0/main] 2026-03-01T10:00:05.2Z text     the same with --prefix
//! [2026-03-01T10:00:05.2Z] 4f2a9c1e || text      Determined
//! ```

use serde::{Deserialize, Serialize};

use super::clean::ESCAPE;
use crate::util::enum_fallback::enum_fallback;
use crate::util::time::{self, LogTimestamp, TimestampStyle};

/// The literals that find partial CRI records, which must not be skipped because a rule's literal
/// may be split between two of them. Starting these at "std" would stop the search on every line.
pub const PARTIAL_RECORD_LITERALS: [&[u8]; 2] = [b"t P ", b"r P "];
/// A pod's name has at most 253 bytes, and a container's at most 63.
const MAX_POD_PREFIX_BYTES: usize = 320;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}
enum_fallback!(Stream::Stdout);

/// A record's header. The default stands for a record that has none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    #[serde(rename = "stamp")]
    pub timestamp: Option<LogTimestamp>,
    pub stream: Stream,
    pub is_cri: bool,
    /// The line continues in this stream's next record.
    pub partial: bool,
    /// The header's length in bytes, after which the text starts.
    pub length: usize,
}

impl Header {
    #[inline]
    pub fn parse(record: &[u8]) -> Self {
        match record.first() {
            Some(b'[') => Self::parse_bracketed(record).unwrap_or_default(),
            Some(&ESCAPE) => Self::parse_coloured(record).unwrap_or_default(),
            _ => Self::parse_timestamped(record),
        }
    }

    /// Parses a timestamp after a colour code, which a tool that highlights lines leaves.
    #[cold]
    fn parse_coloured(record: &[u8]) -> Option<Self> {
        let code = record.strip_prefix(b"\x1b[")?;
        let text = code[code.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b';'))?..]
            .strip_prefix(b"m")?;
        let header = Self::parse_timestamped(text);
        header
            .timestamp
            .map(|_| Self { length: record.len() - text.len() + header.length, ..header })
    }

    /// Parses `[pod/NAME/CONTAINER] ` and any timestamp after it, or `[TIMESTAMP] CONTAINER || `.
    fn parse_bracketed(record: &[u8]) -> Option<Self> {
        if let Some(name) = pod_prefix(record) {
            let length = name.len() + "[pod/] ".len();
            let header = Self::parse_timestamped(&record[length..]);
            return Some(Self { length: length + header.length, ..header });
        }
        let (timestamp, length) = time::parse(&record[1..])
            .filter(|(timestamp, _)| timestamp.style == TimestampStyle::WithZone)?;
        let rest = record[1 + length..].strip_prefix(b"] ")?;
        let rest = rest[rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count()..]
            .trim_ascii_start();
        let text = rest.strip_prefix(b"||").or(rest.starts_with(b"[rank=").then_some(rest))?;
        let length = record.len() - text.strip_prefix(b" ").unwrap_or(text).len();
        Some(Self { timestamp: Some(timestamp), length, ..Self::default() })
    }

    /// Parses an RFC 3339 timestamp, and CRI's stream and flag if they follow.
    #[inline]
    fn parse_timestamped(record: &[u8]) -> Self {
        let Some((timestamp, timestamp_length)) = time::parse(record) else {
            return Self::default();
        };
        let rest = &record[timestamp_length..];
        if timestamp.style != TimestampStyle::WithZone
            || record[10] != b'T'
            || !matches!(rest, [] | [b' ' | b'\r', ..])
        {
            return Self::default();
        }
        let timestamp_only = Self {
            timestamp: Some(timestamp),
            length: record.len().min(timestamp_length + 1),
            ..Self::default()
        };
        let (stream, tag) = match rest.split_first_chunk() {
            Some((b" stdout ", tag)) => (Stream::Stdout, tag),
            Some((b" stderr ", tag)) => (Stream::Stderr, tag),
            _ => return timestamp_only,
        };
        let ([flag @ (b'F' | b'P')] | [flag @ (b'F' | b'P'), b' ' | b'\r', ..]) = tag else {
            return timestamp_only;
        };
        let length = record.len().min(timestamp_length + " stdout F ".len());
        Self { stream, is_cri: true, partial: *flag == b'P', length, ..timestamp_only }
    }
}

/// Returns the record's header if it is CRI's.
pub fn cri_header(record: &[u8]) -> Option<Header> {
    Some(Header::parse(record)).filter(|header| header.is_cri)
}

/// Returns the `NAME/CONTAINER` that `kubectl logs --prefix` puts before a line.
pub fn pod_prefix(record: &[u8]) -> Option<&[u8]> {
    let inside = record.strip_prefix(b"[pod/")?;
    let end = memchr::memchr(b']', &inside[..inside.len().min(MAX_POD_PREFIX_BYTES)])?;
    (inside.get(end + 1) == Some(&b' ')).then(|| &inside[..end])
}

//! The header that a container runtime or `kubectl logs --timestamps` puts before each line.

use crate::time::{self, Spelling, Stamp};

/// Literals that find partial CRI records. Starting at "std" would stop the search on every line.
pub const PARTIAL_MARKS: [&[u8]; 2] = [b"t P ", b"r P "];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub stamp: Option<Stamp>,
    pub stream: Stream,
    pub is_cri: bool,
    /// The line goes on in this stream's next record.
    pub partial: bool,
    pub length: usize,
}

impl Header {
    pub fn parse(record: &[u8]) -> Self {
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

//! Parses logs that were exported from a log store, in which JSON wraps each line of a job.
//!
//! `recognise` tells an export from a job's own log by the start of its file. [`parse`] then turns
//! each of its JSON documents into [`Record`]s, with `otlp` for the OpenTelemetry Collector's file
//! exporter and `loki` for `logcli`. `labels` keeps what a record says about who printed it, and
//! `wrapping` removes what a runtime or a log shipper has left around the line.
//!
//! `commands::report::exports` sorts the records into logs, and passes those to readers.

mod labels;
mod loki;
mod otlp;
mod recognise;
mod wrapping;

use std::borrow::Cow;

use serde::Deserialize;

pub use labels::{Label, Labels};
pub use recognise::{Format, is_logcli_message, recognise, why_unreadable};

/// Nanoseconds since the Unix epoch. A `Time` is too coarse to tell a copy of a record from the
/// next record.
pub type Nanos = u64;

pub const NANOS_PER_SEC: Nanos = 1_000_000_000;
/// The start of 2200, from which on no timestamp is read.
const MAX_NANOS: Nanos = 7_258_118_400 * NANOS_PER_SEC;

/// What a job printed, with its time and its labels.
pub struct Record<'a> {
    /// 0 if the record has no time of any kind.
    pub time: Nanos,
    pub time_source: TimeSource,
    pub labels: Labels,
    /// One line or several, with no newline at the end.
    pub text: Cow<'a, [u8]>,
    pub piece: Piece,
}

/// Where a record's time comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSource {
    /// A container runtime's header that was still part of the text.
    Runtime,
    /// The record's own time. For a plain file, a shipper may put the time of its read there.
    Record,
    /// OTLP's observed time, at which a shipper read the line.
    Observed,
}

/// How a record relates to the pieces into which a container runtime cuts a long line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The record ends its line, and has the time of the line's end.
    Last,
    /// The line continues in the next record of its stream.
    Partial,
    /// A shipper may have joined several pieces, and has kept the time of the first.
    MaybeJoined,
    /// The same, and the runtime had marked the first piece as partial.
    Joined,
}

/// A JSON string as bytes, because a runtime may cut a line inside a character.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, [u8]>);

/// Returns the records in one JSON document of an export, or `None` if it is damaged. A document of
/// metrics or traces has no records.
pub fn parse(format: Format, document: &[u8]) -> Option<Vec<Record<'_>>> {
    let mut records = match format {
        Format::Otlp => otlp::parse(document)?,
        Format::Logcli => vec![loki::parse_logcli_line(document)?],
        Format::LokiResponse => loki::parse_response(document)?,
    };
    records.iter_mut().for_each(wrapping::remove);
    Some(records)
}

/// Returns the last document that starts inside a damaged line. A Collector that was killed in the
/// middle of a batch appends its next batch to the same line.
pub fn document_after_damage(format: Format, line: &[u8]) -> Option<&[u8]> {
    let opening: &[u8] = match format {
        Format::Otlp => br#"{"resourceLogs":"#,
        Format::Logcli => br#"{"labels":{"#,
        Format::LokiResponse => return None,
    };
    memchr::memmem::rfind(line, opening).filter(|start| *start > 0).map(|start| &line[start..])
}

/// Returns `nanos` if it can be a log's time. OTLP writes 0 for an unknown time.
fn plausible(nanos: Nanos) -> Option<Nanos> {
    (1..MAX_NANOS).contains(&nanos).then_some(nanos)
}

fn parse_rfc3339(text: &[u8]) -> Option<Nanos> {
    let timestamp: jiff::Timestamp = str::from_utf8(text).ok()?.parse().ok()?;
    plausible(timestamp.as_nanosecond().try_into().ok()?)
}

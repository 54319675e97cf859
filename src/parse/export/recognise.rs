//! Tells from the start of a file whether it is an export, and of which format.

use std::collections::BTreeMap;

use memchr::memmem;
use serde::de::IgnoredAny;

use super::{loki, parse_rfc3339};
use crate::parse::frame::Decoder;

/// A line of `logcli` that the head cuts off must be at least this long to count. The start of a
/// shorter one proves too little, since its job may still be writing it.
const MIN_CUT_LINE_BYTES: usize = 2048;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The first byte of a protobuf field with the number 1 that holds a message.
const PROTOBUF_FIRST_FIELD: u8 = 0x0a;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// A batch of OTLP JSON on each line, as from the Collector's file exporter.
    Otlp,
    /// A log line on each line, from `logcli query -o jsonl`.
    Logcli,
    /// The answer of Loki's `query_range` route.
    LokiResponse,
}

/// What one line says about its file.
enum LineKind {
    Logs(Format),
    /// OTLP's metrics, traces or profiles.
    OtherSignal,
    Foreign,
}

/// Returns the format of the export that starts with `head`, or `None` for any other file.
///
/// Most of the head must consist of the export's lines. An export may thus have a title or a
/// damaged line, and a job may print a line of OTLP.
pub fn recognise(head: &[u8]) -> Option<Format> {
    let mut decoded = Vec::new();
    let text = Decoder::default().decode(head, &mut decoded).trim_ascii_start();
    if text.split(|&byte| byte == b'\n').next()?.trim_ascii_end() == b"{" {
        return recognise_indented(text);
    }
    let mut bytes_by_format = BTreeMap::new();
    let (mut foreign_bytes, mut has_other_signals) = (0, false);
    for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
        let is_cut_by_head = !line.ends_with(b"\n");
        match classify(line, index == 0) {
            LineKind::Logs(format) => *bytes_by_format.entry(format).or_insert(0) += line.len(),
            LineKind::OtherSignal => has_other_signals = true,
            LineKind::Foreign if is_cut_by_head || is_logcli_message(line) => {}
            LineKind::Foreign => foreign_bytes += line.trim_ascii().len(),
        }
    }
    match bytes_by_format.into_iter().max_by_key(|(_, bytes)| *bytes) {
        Some((format, bytes)) => (bytes > foreign_bytes).then_some(format),
        None => (has_other_signals && foreign_bytes == 0).then_some(Format::Otlp),
    }
}

/// Recognises documents that a tool such as `jq` has spread over many lines.
fn recognise_indented(text: &[u8]) -> Option<Format> {
    let end = memmem::find(text, b"\n}").map_or(text.len(), |at| at + "\n}".len());
    let lines = text[..end].split(|&byte| byte == b'\n');
    match classify(&lines.flat_map(<[u8]>::trim_ascii).copied().collect::<Vec<_>>(), false) {
        LineKind::Logs(format) => Some(format),
        LineKind::OtherSignal => Some(Format::Otlp),
        LineKind::Foreign => None,
    }
}

fn classify(line: &[u8], is_first: bool) -> LineKind {
    let contains = |text: &str| memmem::find(line, text.as_bytes()).is_some();
    match first_key(line) {
        Some(b"resourceLogs" | b"resource_logs") => LineKind::Logs(Format::Otlp),
        Some(b"resourceMetrics" | b"resourceSpans" | b"resourceProfiles") => LineKind::OtherSignal,
        Some(b"status") if contains(r#""resultType""#) && contains(r#""streams""#) => {
            LineKind::Logs(Format::LokiResponse)
        }
        Some(b"labels" | b"line" | b"timestamp") if is_logcli_line(line) => {
            LineKind::Logs(Format::Logcli)
        }
        // `tail -c` or `split` has cut off the start of a batch.
        _ if is_first && !contains(r#"{"resourceLogs""#) && contains(r#"{"timeUnixNano":""#) => {
            let has_bodies = contains(r#","body":{"stringValue":"#);
            if has_bodies { LineKind::Logs(Format::Otlp) } else { LineKind::Foreign }
        }
        _ => LineKind::Foreign,
    }
}

fn first_key(line: &[u8]) -> Option<&[u8]> {
    let key = line.trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"")?;
    Some(&key[..memchr::memchr(b'"', key)?])
}

/// Whether the line has exactly the keys of `logcli`. With no labels, they must also be in its
/// order, because a job's own logger may well print just a `timestamp` and a `line`.
fn is_logcli_line(line: &[u8]) -> bool {
    let is_text_first = first_key(line) == Some(b"line");
    match serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(line) {
        Ok(keys) => {
            let has_its_keys = keys.keys().eq(["labels", "line", "timestamp"])
                || (is_text_first && keys.keys().eq(["line", "timestamp"]));
            has_its_keys && loki::parse_logcli_line(line).is_some()
        }
        Err(error) => {
            let follows_labels =
                line.starts_with(br#"{"labels":"#) && memmem::find(line, br#""line":"#).is_some();
            error.is_eof() && line.len() >= MIN_CUT_LINE_BYTES && (is_text_first || follows_labels)
        }
    }
}

/// Whether `logcli` printed the line on stderr, which `2>&1` mixes into an export.
pub fn is_logcli_message(line: &[u8]) -> bool {
    let phrases = ["/loki/api/v1/", "Common labels:", " labels key:"];
    !line.starts_with(b"{")
        && phrases.iter().any(|phrase| memmem::find(line, phrase.as_bytes()).is_some())
}

/// Returns the cause and the remedy if `head` starts an export in a form that cannot be read. The
/// text follows the file's name in a sentence.
pub fn why_unreadable(head: &[u8]) -> Option<&'static str> {
    if head.starts_with(&ZSTD_MAGIC) {
        return Some("is compressed with zstd; read it with: zstd -dc FILE | goodput report -");
    }
    let mut words = head.split(u8::is_ascii_whitespace).flatten().copied();
    if words.next() == Some(b'[') {
        let first_item: Vec<u8> = words.collect();
        let is_logcli = first_item.starts_with(br#"{"labels":{"#)
            && memmem::find(&first_item, br#"},"line":""#).is_some();
        if is_logcli || first_key(&first_item) == Some(b"resourceLogs") {
            return Some(
                "is an export in a JSON array; read it with: jq -c '.[]' FILE | goodput report -",
            );
        }
    }
    // In its binary forms, the file exporter puts the length of each batch before it.
    let (length, batch) = head.split_first_chunk()?;
    if batch.starts_with(&ZSTD_MAGIC) {
        Some(
            "is the Collector's file export with `compression: zstd`; remove that setting, or take off each batch's 4-byte length and decompress the rest",
        )
    } else if is_protobuf_batch(u32::from_be_bytes(*length), batch) {
        Some("is the Collector's file export with `format: proto`; export it with `format: json`")
    } else if is_logcli_text_newest_first(head) {
        Some("is logcli's text output, with the newest line first; run logcli with -o jsonl")
    } else {
        None
    }
}

/// Whether `batch` starts with a resource's logs that fit in its `length`, and those with the
/// resource.
fn is_protobuf_batch(length: u32, batch: &[u8]) -> bool {
    // Text never starts with a byte as small as the first of such a length.
    const MAX_BATCH_BYTES: u32 = 1 << 26;
    let Some(mut rest) = batch.strip_prefix(&[PROTOBUF_FIRST_FIELD]) else { return false };
    length < MAX_BATCH_BYTES
        && prost::decode_length_delimiter(&mut rest).is_ok_and(|inner| inner < length as usize)
        && rest.first() == Some(&PROTOBUF_FIRST_FIELD)
}

/// Whether the lines look like `2026-03-01T10:00:05Z {pod="a"} text`, and their times fall.
fn is_logcli_text_newest_first(head: &[u8]) -> bool {
    let time_of = |line: &[u8]| {
        let (timestamp, rest) = line.split_at(memchr::memchr(b' ', line)?);
        let labels = rest.strip_prefix(b" {")?;
        let has_labels = labels.starts_with(b"}") || memmem::find(labels, b"=\"").is_some();
        parse_rfc3339(timestamp).filter(|_| has_labels)
    };
    let lines = head.split(|&byte| byte == b'\n').filter(|line| !is_logcli_message(line));
    let times: Vec<_> = lines.map_while(time_of).collect();
    times.is_sorted_by(|newer, older| newer >= older) && times.first() > times.last()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOGCLI: &str = r#"{"labels":{},"line":"step 1","timestamp":"2026-03-01T11:00:05+01:00"}"#;

    #[test]
    fn an_export_is_recognised_whatever_comes_before_its_first_record() {
        let long = format!(r#"{{"labels":{{"pod":"a"}},"line":"{}"#, "x".repeat(8000));
        for (head, format) in [
            (LOGCLI, Format::Logcli),
            (&format!("\u{feff}\r\n{LOGCLI}\r\n"), Format::Logcli),
            (&format!("Monday's run\n{LOGCLI}\n"), Format::Logcli),
            (r#"{"line":"step 1","timestamp":"2026-03-01T10:00:05Z"}"#, Format::Logcli),
            (r#"{"line": "step 1", "timestamp": "2026-03-01T10:00:05Z"}"#, Format::Logcli),
            (&long, Format::Logcli),
            (r#"{"resourceLogs":[{"resource":"#, Format::Otlp),
            ("{\n  \"resourceLogs\": [\n", Format::Otlp),
            ("{\"resourceMetrics\":[]}\n{\"resourceSp", Format::Otlp),
            (r#"e"}}]},{"timeUnixNano":"1","body":{"stringValue":"a"}"#, Format::Otlp),
            (r#"{"status":"success","data":{"resultType":"streams","#, Format::LokiResponse),
        ] {
            assert_eq!(recognise(head.as_bytes()), Some(format), "{head}");
        }
    }

    #[test]
    fn an_export_in_an_array_gets_the_command_that_unpacks_it() {
        for head in [format!("[\n  {LOGCLI},"), r#"[{"resourceLogs":["#.to_owned()] {
            assert!(why_unreadable(head.as_bytes()).unwrap().contains("jq -c"), "{head}");
        }
    }

    #[test]
    fn a_jobs_own_json_is_no_export() {
        for head in [
            r#"{"timestamp":"2026-03-01T10:00:05Z","line":"step 1"}"#,
            r#"{"line":42,"timestamp":"2026-03-01T10:00:05Z"}"#,
            r#"{"line":"a","step":1,"timestamp":"2026-03-01T10:00:05Z"}"#,
            r#"{"labels":[1,0],"line":"a","timestamp":"2026-03-01T10:00:05Z"}"#,
            r#"{"labels":{},"line":"a","timestamp":1772359205}"#,
            r#"{"labels":{},"line":"a"#,
            r#"{"status":"training","step":1}"#,
            r#"2026-03-01T10:00:05Z stdout F {"resourceLogs":[{"timeUnixNano":"1","body":{"stringValue":"#,
            "{\"resourceMetrics\":[]}\nstep 1 loss 2.5\n",
            "{\n  \"lr\": 0.1\n}\n",
            "",
        ] {
            assert_eq!(recognise(head.as_bytes()), None, "{head}");
            assert_eq!(why_unreadable(head.as_bytes()), None, "{head}");
        }
    }
}

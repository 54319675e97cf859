//! Removes what a container runtime or a log shipper has left around the line that a job printed.
//!
//! ```text
//! 2026-03-01T10:00:05.2Z stdout F step 20                                 CRI's header
//! {"log":"step 20\n","stream":"stdout","time":"2026-03-01T10:00:05.2Z"}   Docker's record
//! {"log":"step 20","kubernetes":{"pod_name":"llama-0"}}                   Fluent Bit's record
//! {"message":"step 20","source_type":"kubernetes_logs","file":"…"}        Vector's event
//! ```

use memchr::memmem;
use serde_json::{Map, Value};

use super::{Label, Piece, Record, TimeSource, parse_rfc3339};
use crate::parse::frame::{Stream, cri_header};

/// One of these keys shows that a JSON line is a shipper's, and not one that the job printed.
const SHIPPERS_KEYS: [&str; 3] = ["kubernetes", "source_type", "_SYSTEMD_UNIT"];
/// The keys under which the shippers keep the line.
const LINE_KEYS: [&str; 3] = ["log", "message", "MESSAGE"];

/// Leaves only the job's own text in the record, and moves the rest to its time and its labels.
pub fn remove(record: &mut Record<'_>) {
    let has_key = |key: &&str| memmem::find(&record.text, key.as_bytes()).is_some();
    if record.text.starts_with(b"{") && (SHIPPERS_KEYS.iter().any(has_key) || has_key(&"stream")) {
        remove_json(record, false);
    }
    remove_cri_header(record);
    if record.text.ends_with(b"\n") {
        record.text.to_mut().pop();
    }
}

/// Does the same for a text that was a map in OTLP. Fluent Bit sends its whole record as one, even
/// if `log` is the only key.
pub fn remove_from_map(record: &mut Record<'_>) {
    remove_json(record, true);
}

fn remove_json(record: &mut Record<'_>, was_map: bool) {
    let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(&record.text) else { return };
    let text = |key: &str| fields.get(key).and_then(Value::as_str);
    let is_runtimes = matches!(text("stream"), Some("stdout" | "stderr"));
    let is_wrapping = SHIPPERS_KEYS.iter().any(|key| fields.contains_key(*key))
        || (text("log").is_some() && (is_runtimes || was_map));
    if !is_wrapping {
        return;
    }
    // Fluent Bit mixes the fields of a job's JSON line with its own, and Vector does not.
    let is_from_shipper = fields.contains_key("source_type") || fields.contains_key("MESSAGE");
    for (name, value) in &fields {
        if let Value::String(value) = value {
            record.labels.add(b"", name.as_bytes(), value.as_bytes(), is_from_shipper);
        }
        for (inner_name, inner) in value.as_object().into_iter().flatten() {
            let inner = inner.as_str().unwrap_or_default();
            record.labels.add(name.as_bytes(), inner_name.as_bytes(), inner.as_bytes(), false);
        }
    }
    if is_runtimes && let Some(time) = text("time").and_then(|time| parse_rfc3339(time.as_bytes()))
    {
        (record.time, record.time_source) = (time, TimeSource::Runtime);
    }
    let line = LINE_KEYS.into_iter().find_map(text);
    // Docker ends each line's last piece with a newline. Any shipper would have added keys.
    let is_dockers = !was_map
        && record.text.starts_with(br#"{"log":""#)
        && fields.keys().all(|key| ["log", "stream", "attrs", "time"].contains(&key.as_str()));
    record.piece = match line {
        Some(line) if is_dockers && !line.ends_with('\n') => Piece::Partial,
        _ if is_dockers => Piece::Last,
        _ if text("_p").or(text("logtag")) == Some("P") => Piece::Joined,
        _ => Piece::MaybeJoined,
    };
    let line = line.map(str::to_owned).unwrap_or_else(|| {
        // The shipper has replaced the job's JSON line with its fields.
        fields.remove("kubernetes");
        Value::Object(fields).to_string()
    });
    record.text = line.into_bytes().into();
}

fn remove_cri_header(record: &mut Record<'_>) {
    let Some(header) = cri_header(&record.text) else { return };
    let timestamp = record.text.split(|&byte| byte == b' ').next();
    let Some(time) = timestamp.and_then(parse_rfc3339) else { return };
    (record.time, record.time_source) = (time, TimeSource::Runtime);
    record.piece = if header.partial { Piece::Partial } else { Piece::Last };
    record
        .labels
        .set(Label::Stream, if header.stream == Stream::Stderr { "stderr" } else { "stdout" });
    record.text = record.text[header.length..].to_vec().into();
}

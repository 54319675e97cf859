//! Parses one batch of OTLP JSON, as the Collector's file exporter writes it on each line.
//!
//! ```text
//! {"resourceLogs":[{"resource":{"attributes":[{"key":"k8s.pod.name","value":{"stringValue":"llama-0"}}]},
//!   "scopeLogs":[{"logRecords":[{"timeUnixNano":"1772359205200000000","body":{"stringValue":"step 20"}}]}]}]}
//! ```
//!
//! The types of `opentelemetry-proto` would copy every string, and reject a batch for one byte that
//! is not UTF-8.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Labels, Nanos, Piece, Record, Text, TimeSource, plausible, wrapping};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch<'a> {
    #[serde(borrow, alias = "resource_logs")]
    resource_logs: Option<Vec<ResourceLogs<'a>>>,
    #[serde(alias = "resourceSpans", alias = "resourceProfiles")]
    resource_metrics: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceLogs<'a> {
    #[serde(borrow)]
    resource: Option<Resource<'a>>,
    #[serde(borrow, default, alias = "scope_logs", alias = "instrumentationLibraryLogs")]
    scope_logs: Vec<ScopeLogs<'a>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeLogs<'a> {
    #[serde(borrow, default, alias = "log_records")]
    log_records: Vec<LogRecord<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogRecord<'a> {
    #[serde(alias = "time_unix_nano")]
    time_unix_nano: Option<Value>,
    #[serde(alias = "observed_time_unix_nano")]
    observed_time_unix_nano: Option<Value>,
    #[serde(borrow)]
    body: Option<AnyValue<'a>>,
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct KeyValue<'a> {
    #[serde(borrow, default)]
    key: Text<'a>,
    #[serde(borrow, default)]
    value: AnyValue<'a>,
}

/// At most one field is set.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyValue<'a> {
    #[serde(borrow, alias = "string_value")]
    string_value: Option<Text<'a>>,
    #[serde(borrow, alias = "bytes_value")]
    bytes_value: Option<Box<Text<'a>>>,
    /// A number or a boolean. A 64-bit integer is written as a string, and so is `NaN`.
    #[serde(rename = "intValue", alias = "doubleValue", alias = "boolValue", alias = "int_value")]
    scalar: Option<Box<Value>>,
    #[serde(borrow, alias = "kvlist_value")]
    kvlist_value: Option<Box<Values<KeyValue<'a>>>>,
    #[serde(borrow, alias = "array_value")]
    array_value: Option<Box<Values<AnyValue<'a>>>>,
}

#[derive(Deserialize)]
struct Values<T> {
    #[serde(default = "Vec::new")]
    values: Vec<T>,
}

pub fn parse(document: &[u8]) -> Option<Vec<Record<'_>>> {
    let batch: Batch<'_> = serde_json::from_slice(document).ok()?;
    let Some(resource_logs) = batch.resource_logs else {
        return batch.resource_metrics.map(|_| Vec::new());
    };
    let mut records = Vec::new();
    for ResourceLogs { resource, scope_logs } in resource_logs {
        let mut labels = Labels::default();
        let attributes = resource.and_then(|resource| resource.attributes).unwrap_or_default();
        add_attributes(&mut labels, b"", &attributes, true);
        let log_records = scope_logs.into_iter().flat_map(|scope| scope.log_records);
        records.extend(log_records.map(|record| record.into_record(labels.clone())));
    }
    Some(records)
}

impl<'a> LogRecord<'a> {
    /// `labels` are those of the record's resource.
    fn into_record(self, mut labels: Labels) -> Record<'a> {
        let attributes = self.attributes.unwrap_or_default();
        let attribute = |key: &str| {
            let found = attributes.iter().find(|attribute| *attribute.key.0 == *key.as_bytes());
            found?.value.string_value.as_ref().map(|text| &*text.0)
        };
        let is_from_vector = attribute("source_type").is_some();
        add_attributes(&mut labels, b"", &attributes, is_from_vector);
        // A shipper that joins pieces keeps the first one's tag, so `P` does not say whether the
        // line goes on. To glue the next line to it would do more harm than to leave it cut.
        let is_tagged_partial = matches!(attribute("logtag").or(attribute("_p")), Some(b"P"));
        let (time, time_source) = match to_nanos(self.time_unix_nano) {
            Some(time) => (time, TimeSource::Record),
            None => (to_nanos(self.observed_time_unix_nano).unwrap_or(0), TimeSource::Observed),
        };
        let piece = if is_tagged_partial { Piece::Joined } else { Piece::MaybeJoined };
        let body = self.body.unwrap_or_default();
        let is_map = body.kvlist_value.is_some();
        let mut record = Record { time, time_source, labels, text: body.into_text(), piece };
        if is_map {
            wrapping::remove_from_map(&mut record);
        }
        record
    }
}

fn to_nanos(time: Option<Value>) -> Option<Nanos> {
    plausible(match time? {
        Value::String(digits) => digits.parse().ok()?,
        number => number.as_u64().or(number.as_f64().map(|nanos| nanos as Nanos))?,
    })
}

fn add_attributes(
    labels: &mut Labels,
    parent: &[u8],
    attributes: &[KeyValue<'_>],
    is_from_shipper: bool,
) {
    for KeyValue { key: Text(key), value } in attributes {
        if let Some(Text(text)) = &value.string_value {
            labels.add(parent, key, text, is_from_shipper);
        } else if let Some(scalar) = &value.scalar {
            labels.add(parent, key, scalar_text(scalar).as_bytes(), is_from_shipper);
        } else if let Some(map) = value.kvlist_value.as_ref().filter(|_| parent.is_empty()) {
            add_attributes(labels, key, &map.values, false);
        }
    }
}

fn scalar_text(scalar: &Value) -> String {
    scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned)
}

impl<'a> AnyValue<'a> {
    /// Returns a string as it is, and a map as the JSON line from which a shipper has parsed it.
    fn into_text(self) -> Cow<'a, [u8]> {
        match self {
            Self { string_value: Some(Text(text)), .. } => text,
            Self { bytes_value: Some(encoded), .. } => {
                BASE64_STANDARD.decode(&encoded.0).unwrap_or_default().into()
            }
            Self { scalar: None, kvlist_value: None, array_value: None, .. } => Cow::default(),
            structured => structured.to_json().into_bytes().into(),
        }
    }

    /// Keeps the order of a map's keys, and uses the spacing of Python's `json.dumps`.
    fn to_json(&self) -> String {
        let quoted = |text: &Text<'_>| Value::from(String::from_utf8_lossy(&text.0)).to_string();
        if let Some(text) = self.string_value.as_ref().or(self.bytes_value.as_deref()) {
            quoted(text)
        } else if let Some(map) = &self.kvlist_value {
            let entry = |entry: &KeyValue<'_>| quoted(&entry.key) + ": " + &entry.value.to_json();
            format!("{{{}}}", map.values.iter().map(entry).collect::<Vec<_>>().join(", "))
        } else if let Some(array) = &self.array_value {
            format!("[{}]", array.values.iter().map(Self::to_json).collect::<Vec<_>>().join(", "))
        } else {
            self.scalar.as_deref().map_or_else(|| "null".to_owned(), number_or_boolean)
        }
    }
}

/// A JSON parser in the Collector makes every number a double, so a whole one loses its `.0` again.
fn number_or_boolean(scalar: &Value) -> String {
    let text = scalar_text(scalar);
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}

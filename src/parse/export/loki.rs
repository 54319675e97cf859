//! Parses what Loki gives out: a line of `logcli query -o jsonl`, or the answer to a query.
//!
//! ```text
//! {"labels":{"pod":"llama-0"},"line":"step 20 loss 2.31","timestamp":"2026-03-01T11:00:05.2+01:00"}
//! {"status":"success","data":{"result":[{"stream":{"pod":"llama-0"},"values":[["1772359205200000000","step 20"]]}]}}
//! ```

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Labels, Nanos, Piece, Record, Text, TimeSource, parse_rfc3339, plausible};

#[derive(Deserialize)]
struct LogcliLine<'a> {
    labels: Option<StreamLabels>,
    #[serde(borrow)]
    line: Text<'a>,
    #[serde(borrow)]
    timestamp: Text<'a>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    data: ResponseData<'a>,
}

#[derive(Deserialize)]
struct ResponseData<'a> {
    #[serde(borrow)]
    result: Vec<ResponseStream<'a>>,
}

#[derive(Deserialize)]
struct ResponseStream<'a> {
    stream: StreamLabels,
    #[serde(borrow)]
    values: Vec<ResponseValue<'a>>,
}

/// A time and a line, which structured metadata may follow.
struct ResponseValue<'a>(Text<'a>, Text<'a>);

#[derive(Clone)]
struct StreamLabels {
    labels: Labels,
    /// Promtail and Alloy's `stage.cri` give a joined line the time of its last piece. Other labels
    /// reveal the shippers that keep the first.
    piece: Piece,
}

impl Default for StreamLabels {
    fn default() -> Self {
        Self { labels: Labels::default(), piece: Piece::Last }
    }
}

impl StreamLabels {
    fn into_record(self, time: Nanos, line: Text<'_>) -> Record<'_> {
        let Self { labels, piece } = self;
        Record { time, time_source: TimeSource::Record, labels, text: line.0, piece }
    }
}

pub fn parse_logcli_line(document: &[u8]) -> Option<Record<'_>> {
    let LogcliLine { labels, line, timestamp } = serde_json::from_slice(document).ok()?;
    Some(labels.unwrap_or_default().into_record(parse_rfc3339(&timestamp.0)?, line))
}

pub fn parse_response(document: &[u8]) -> Option<Vec<Record<'_>>> {
    let response: Response<'_> = serde_json::from_slice(document).ok()?;
    let mut records = Vec::new();
    for ResponseStream { stream, values } in response.data.result {
        let first = records.len();
        for ResponseValue(time, line) in values {
            let time = plausible(str::from_utf8(&time.0).ok()?.parse().ok()?)?;
            records.push(stream.clone().into_record(time, line));
        }
        // Lines of one time must stay in the order in which they were printed.
        let added = &mut records[first..];
        if added.first().map(|record| record.time) > added.last().map(|record| record.time) {
            added.reverse();
        }
    }
    Some(records)
}

impl<'de> Deserialize<'de> for StreamLabels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for StreamLabels {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map of labels")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), Text(value))) = map.next_entry()? {
            match (&*name, &*value) {
                (b"logtag", b"P") => self.piece = Piece::Joined,
                (b"instance", _) if value.contains(&b'/') => self.piece = Piece::MaybeJoined,
                _ => {}
            }
            self.labels.add(b"", &name, &value, true);
        }
        Ok(self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for ResponseValue<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ResponseValueVisitor)
    }
}

struct ResponseValueVisitor;

impl<'de> Visitor<'de> for ResponseValueVisitor {
    type Value = ResponseValue<'de>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a time and a line")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let time = items.next_element()?.unwrap_or_default();
        let line = items.next_element()?.unwrap_or_default();
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(ResponseValue(time, line))
    }
}

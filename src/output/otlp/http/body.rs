//! Reads the body of an HTTP response, and decides whether an OTLP receiver wrote it.
//!
//! The status alone does not show that: a login proxy, a captive portal or a web application at a
//! wrong address answers 200 with a page. Receivers differ too. The specification asks for
//! protobuf, but many answer with an empty body or with JSON, under any content type.

use prost::Message;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;

use crate::output::otlp::reply::{ExportResponse, MAX_RESPONSE_BYTES, PartialSuccess};

pub struct ResponseBody {
    /// In lower case, and empty if the response has none.
    content_type: String,
    /// At most `MAX_RESPONSE_BYTES` of the body.
    pub bytes: Vec<u8>,
    /// False if the body was too long or was cut off.
    is_complete: bool,
}

impl ResponseBody {
    pub async fn read(mut response: reqwest::Response) -> Self {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|name| name.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        let mut bytes = Vec::new();
        let is_complete = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => {
                    let room = MAX_RESPONSE_BYTES - bytes.len();
                    bytes.extend_from_slice(&chunk[..chunk.len().min(room)]);
                    if chunk.len() > room {
                        break false;
                    }
                }
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        Self { content_type, bytes, is_complete }
    }

    /// Decodes the body of a 2xx response. Returns `None` if it is not an OTLP response.
    pub fn as_otlp_reply(&self) -> Option<PartialSuccess> {
        if !self.is_complete {
            return self.has_otlp_type().then(PartialSuccess::unreadable);
        }
        if self.bytes.trim_ascii().is_empty() {
            return Some(PartialSuccess::default());
        }
        if let Ok(json) = serde_json::from_slice(&self.bytes) {
            return json_reply(&json);
        }
        let response = ExportResponse::decode(&self.bytes[..]).ok()?;
        // Some text, such as `hi`, is valid protobuf with unknown fields.
        let has_only_known_fields = response.encoded_len() == self.bytes.len();
        (has_only_known_fields || self.content_type.contains("protobuf"))
            .then(|| response.partial_success.unwrap_or_default())
    }

    /// Returns whether the body is an HTML or XML page, which no receiver sends.
    pub fn is_page(&self) -> bool {
        self.bytes.trim_ascii_start().starts_with(b"<") && !self.content_type.contains("protobuf")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes.trim_ascii()).into_owned()
    }

    /// Returns whether the content type is one that a receiver might use.
    fn has_otlp_type(&self) -> bool {
        let is_named = ["protobuf", "json"].iter().any(|name| self.content_type.contains(name));
        is_named || (self.content_type.is_empty() && !self.is_page())
    }
}

/// Decodes a JSON response. OTLP allows unknown fields, so any JSON counts unless it reports an
/// error.
fn json_reply(json: &Value) -> Option<PartialSuccess> {
    let is_set = |value: &Value| match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_i64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    };
    if is_set(&json["error"]) || is_set(&json["errors"]) {
        return None;
    }
    let Some(partial) = field(json, &["partialSuccess", "partial_success"]) else {
        return Some(PartialSuccess::default());
    };
    let counts = ["rejectedSpans", "rejected_spans", "rejectedDataPoints", "rejected_data_points"];
    // Protobuf's JSON writes a 64-bit number as a string.
    let rejected = field(partial, &counts)
        .and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    let message = field(partial, &["errorMessage", "error_message"]).and_then(Value::as_str);
    Some(PartialSuccess {
        rejected: rejected.unwrap_or(0),
        message: message.unwrap_or_default().into(),
    })
}

fn field<'a>(json: &'a Value, names: &[&str]) -> Option<&'a Value> {
    names.iter().find_map(|name| json.get(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many items the body rejects, or `None` if it is not an OTLP response.
    fn rejected(content_type: &str, bytes: &[u8], is_complete: bool) -> Option<i64> {
        let body =
            ResponseBody { content_type: content_type.into(), bytes: bytes.into(), is_complete };
        body.as_otlp_reply().map(|partial| partial.rejected)
    }

    #[test]
    fn real_receivers_responses_are_accepted_under_any_content_type() {
        let replies: [(&[u8], i64); 9] = [
            (b"", 0),
            (b"\n", 0),
            (b"\x0a\x00", 0),
            (b"\x0a\x02\x08\x03", 3),
            (b"{}", 0),
            (b"\"OK\"", 0),
            (br#"{"requestId": "7", "errors": []}"#, 0),
            (br#"{"partialSuccess": {"rejectedSpans": "3"}}"#, 3),
            (br#"{"partial_success": {"rejected_data_points": 3}}"#, 3),
        ];
        for content_type in ["", "application/x-protobuf", "application/json", "text/html"] {
            for (bytes, count) in replies {
                assert_eq!(rejected(content_type, bytes, true), Some(count), "{bytes:?}");
            }
        }
    }

    #[test]
    fn a_page_plain_text_or_a_json_error_is_not_an_otlp_reply() {
        for content_type in ["", "application/x-protobuf", "text/html", "text/plain"] {
            for text in ["<html>Log in</html>", "\n<!DOCTYPE html>", "OK", r#"{"error": "log in"}"#]
            {
                assert_eq!(rejected(content_type, text.as_bytes(), true), None, "{text}");
            }
        }
        assert_eq!(rejected("text/plain", b"hi", true), None);
    }

    #[test]
    fn an_incomplete_body_is_judged_by_its_content_type() {
        assert_eq!(rejected("application/x-protobuf", b"\x0a\x7f", false), Some(0));
        assert_eq!(rejected("text/html", b"", false), None);
        assert_eq!(rejected("", b"<html>", false), None);
    }
}

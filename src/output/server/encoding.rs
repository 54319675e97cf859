//! Builds response bodies, and gzips them for clients that accept it.
//!
//! JSON and metrics compress well, and are fetched every few seconds, often through a tunnel.
//!
//! Each handler compresses its whole body at once, on the thread that built it. `tower-http`'s
//! compression layer does not fit here, because it compresses while the body is polled:
//!
//! - The main thread polls bodies, so compression would delay health probes. Collecting the body in
//!   the middleware would move the work to `answers`, where a long list of jobs would delay
//!   scrapes.
//! - The layer's body has no known size, so the middleware would count only the chunk in flight as
//!   unread. A slow reader could then hold a whole uncompressed response outside
//!   `ServerLimits::max_unread_bytes`.

use std::io::{self, Write};

use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

pub fn json(value: &impl Serialize, request_headers: &HeaderMap) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => encoded("application/json", body, request_headers),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

pub fn encoded(content_type: &'static str, body: Vec<u8>, request_headers: &HeaderMap) -> Response {
    let headers = [(CONTENT_TYPE, content_type), (VARY, "accept-encoding")];
    if !prefers_gzip(request_headers) {
        return (headers, body).into_response();
    }
    match gzip(&body) {
        Ok(body) => (headers, [(CONTENT_ENCODING, "gzip")], body).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}

/// Applies RFC 9110's rules for `Accept-Encoding`. Without that header, nothing is compressed.
fn prefers_gzip(request_headers: &HeaderMap) -> bool {
    let weight =
        |coding| weight_of(coding, request_headers).or_else(|| weight_of("*", request_headers));
    let gzip = weight("gzip").unwrap_or(0.0);
    gzip > 0.0 && gzip >= weight("identity").unwrap_or(0.0)
}

/// Returns the `q` value of a coding, as in `br, gzip; q=0.5`, or `None` if the request does not
/// name it.
fn weight_of(coding: &str, request_headers: &HeaderMap) -> Option<f32> {
    let lines =
        request_headers.get_all(ACCEPT_ENCODING).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).find_map(|entry| {
        let (name, parameter) = entry.split_once(';').unwrap_or((entry, "q=1"));
        let weight = parameter.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse().ok();
        if name.trim().eq_ignore_ascii_case(coding) { weight } else { None }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_chosen_by_the_weights_in_accept_encoding() {
        let cases: [(&[&str], bool); 15] = [
            (&[], false),
            (&[""], false),
            (&["gzip"], true),
            (&["gzip;q=1.0"], true),
            (&["br, GZip ; Q=0.5"], true),
            (&["br", "gzip"], true),
            (&["*"], true),
            (&["gzip;q=0"], false),
            (&["gzip;q=0.000, *"], false),
            (&["*;q=0"], false),
            (&["*;q=0, gzip"], true),
            (&["gzip;q=0.5, identity"], false),
            (&["gzip;q=1.0, identity; q=0.5, *;q=0"], true),
            (&["gzipped, zstd"], false),
            (&["gzip;q=high"], false),
        ];
        for (lines, want) in cases {
            let headers = lines.iter().map(|line| (ACCEPT_ENCODING, line.parse().unwrap()));
            assert_eq!(prefers_gzip(&headers.collect()), want, "{lines:?}");
        }
    }
}

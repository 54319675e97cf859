//! The outcome of a request, in terms that HTTP and gRPC share.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use reqwest::StatusCode;
use tonic::Code;

/// The most bytes that are read of a response. A real one holds a count and a short message.
pub const MAX_RESPONSE_BYTES: usize = 64 * 1024;

pub type Reply = Result<PartialSuccess, ExportFailure>;

/// The collector's response to an export. The messages for metrics and traces differ only in their
/// fields' names, so this type decodes both.
#[derive(prost::Message)]
pub struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

/// How many items of an accepted request the collector rejected, and why. Empty for a full success.
#[derive(prost::Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    /// Bytes, so that a message that is not UTF-8 does not hide the count.
    #[prost(bytes = "vec", tag = "2")]
    pub message: Vec<u8>,
}

impl PartialSuccess {
    /// Returns the outcome for a successful response whose body could not be read. Sending the
    /// request again would make duplicates.
    pub fn unreadable() -> Self {
        Self { rejected: 0, message: "its response is too long or was cut off".into() }
    }
}

/// A request that the collector did not accept.
pub struct ExportFailure {
    pub kind: ExportFailureKind,
    pub status: FailureStatus,
    /// An explanation. It may quote the server, so pass it through `ErrorReporter::redact` before
    /// showing it.
    pub detail: String,
}

/// What the client observed. It displays as one of a few fixed texts, such as `HTTP 404 Not Found`.
#[derive(Clone, Copy)]
pub enum FailureStatus {
    Timeout,
    ConnectionFailed,
    TlsFailed,
    Http(StatusCode),
    /// A 2xx status, with a body that is not an OTLP response.
    HttpWithoutOtlp(StatusCode),
    Grpc(Code),
}

impl fmt::Display for FailureStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout => formatter.write_str("no reply in time"),
            Self::ConnectionFailed => formatter.write_str("the connection failed"),
            Self::TlsFailed => formatter.write_str("TLS failed"),
            Self::Http(status) => write!(formatter, "HTTP {status}"),
            Self::HttpWithoutOtlp(status) => write!(formatter, "HTTP {status}, but no OTLP reply"),
            Self::Grpc(code) => write!(formatter, "gRPC {code:?}"),
        }
    }
}

/// What a failure means for the request's items. `Sender` acts on this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExportFailureKind {
    /// OTLP defines the error as retryable. Holds the delay that the server asked for, or zero.
    Retryable(Duration),
    /// The request is too large for the server.
    TooLarge,
    /// The server will never accept these items.
    InvalidData,
    /// The credentials, address, TLS settings or quota are wrong, which an operator can fix.
    Misconfigured,
    /// Something other than an OTLP receiver answered, such as a login page, a redirect or another
    /// service. Nothing was delivered.
    NotOtlp,
    /// An error such as HTTP 500, which either the server or the items may have caused.
    Unexplained,
}

impl ExportFailure {
    pub fn timeout(limit: Duration) -> Self {
        Self {
            kind: ExportFailureKind::Retryable(Duration::ZERO),
            status: FailureStatus::Timeout,
            detail: format!("waited {} ms", limit.as_millis()),
        }
    }

    /// Classifies an error that prevented any response. The detail is the innermost cause.
    pub fn from_connection_error(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| cause(error));
        let (kind, status) = if causes().any(is_tls_error) {
            (ExportFailureKind::Misconfigured, FailureStatus::TlsFailed)
        } else {
            (ExportFailureKind::Retryable(Duration::ZERO), FailureStatus::ConnectionFailed)
        };
        let detail = causes().last().unwrap_or(error).to_string();
        Self { kind, status, detail }
    }
}

/// Returns the error that `error` wraps. `io::Error::source` would skip one level.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

/// Returns whether TLS failed. For a TLS alert that comes after the handshake, the HTTP/2 library
/// keeps only the text, so the type is not enough.
fn is_tls_error(error: &(dyn Error + 'static)) -> bool {
    error.is::<rustls::Error>() || error.to_string().contains("received fatal alert")
}

//! What became of a request, in terms common to both protocols.

use std::error::Error;
use std::io;
use std::time::Duration;

/// The most bytes read of a response.
pub const MAX_RESPONSE: usize = 64 * 1024;

pub type Reply = Result<PartialSuccess, Failure>;

/// The responses for metrics and for traces differ only in their fields' names.
#[derive(prost::Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

/// Empty for a full success.
#[derive(prost::Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    /// Bytes, so that a message that is not UTF-8 does not hide the count.
    #[prost(bytes = "vec", tag = "2")]
    pub message: Vec<u8>,
}

impl PartialSuccess {
    /// The server did report success, so sending again would make duplicates.
    pub fn unreadable() -> Self {
        Self { rejected: 0, message: "its response is too long, or broke off".into() }
    }
}

pub struct Failure {
    pub fault: Fault,
    /// One of a few fixed texts, such as `HTTP 404 Not Found`.
    pub status: String,
    /// May hold the server's words, which are not yet safe to show.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// What OTLP calls retryable, with the server's delay or zero.
    Passing(Duration),
    Size,
    Content,
    /// Credentials, address, TLS or quota: an operator can fix it.
    Setup,
    /// The answer is no receiver's: a login page, a redirect or another service. Nothing was delivered.
    NotOtlp,
    /// Such as 500, which may be the server's fault or the content's.
    Unexplained,
}

impl Failure {
    pub fn timeout(limit: Duration) -> Self {
        Self {
            fault: Fault::Passing(Duration::ZERO),
            status: "no reply in time".to_owned(),
            detail: format!("waited {} ms", limit.as_millis()),
        }
    }

    pub fn of_connection(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| cause(error));
        let (fault, status) = if causes().any(is_of_tls) {
            (Fault::Setup, "TLS failed")
        } else {
            (Fault::Passing(Duration::ZERO), "the connection failed")
        };
        let detail = causes().last().unwrap_or(error).to_string();
        Self { fault, status: status.to_owned(), detail }
    }
}

/// An `io::Error`'s `source` skips the error that it wraps.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

/// HTTP/2 keeps only the text of an alert that comes after the handshake.
fn is_of_tls(error: &(dyn Error + 'static)) -> bool {
    error.is::<rustls::Error>() || error.to_string().contains("received fatal alert")
}

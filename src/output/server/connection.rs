//! Serves one connection, from its first byte to its close.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tracing::debug;

use super::connection_limiter::{CloseSignal, Connection};
use super::limits::{MAX_BODY_BYTES, MAX_HEAD_BYTES, MAX_STREAMS};
use super::middleware::Middleware;

/// The first byte of a TLS handshake. No HTTP request starts with it.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;
/// HTTP/2 pings detect a peer that has vanished in the middle of a stream.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a connection that has timed out stays open, so that an HTTP/2 client can be notified.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);

trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// Serves requests until the client closes the connection, times out or is evicted.
pub async fn serve(
    stream: TcpStream,
    connection: Arc<Connection>,
    close_signal: CloseSignal,
    middleware: Arc<Middleware>,
) {
    tokio::select! {
        biased;
        _ = close_signal => {}
        outcome = serve_http(stream, &connection, &middleware) => {
            _ = outcome.inspect_err(|error| debug!("a connection failed: {error}"));
        }
    }
}

async fn serve_http(
    stream: TcpStream,
    connection: &Arc<Connection>,
    middleware: &Arc<Middleware>,
) -> io::Result<()> {
    let viewer = middleware.access.viewer_of(&stream);
    let (stream, is_encrypted) = tokio::select! {
        opened = accept_tls(stream, middleware) => opened?,
        () = connection.timed_out() => return Ok(()),
    };
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let response = middleware.clone().answer(
            request.map(Body::new),
            connection.clone(),
            is_encrypted,
            viewer,
        );
        async { Ok::<_, Infallible>(response.await) }
    });
    let builder = builder();
    let mut http = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        outcome = http.as_mut() => return outcome.map_err(io::Error::other),
        () = connection.timed_out() => http.as_mut().graceful_shutdown(),
    }
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, http).await;
    Ok(())
}

/// Completes the TLS handshake if the client starts one, and returns whether the stream is
/// encrypted. A TLS port also accepts plain text, for health probes that cannot use TLS.
async fn accept_tls(
    stream: TcpStream,
    middleware: &Middleware,
) -> io::Result<(Box<dyn ByteStream>, bool)> {
    let mut first_byte = [0];
    stream.peek(&mut first_byte).await?;
    let acceptor =
        if first_byte == [TLS_HANDSHAKE_BYTE] { middleware.access.acceptor() } else { None };
    Ok(match acceptor {
        Some(acceptor) => (Box::new(acceptor.accept(stream).await?), true),
        None => (Box::new(stream), false),
    })
}

fn builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // `Connection::timed_out` enforces the timeouts, in the same way for HTTP/1 and HTTP/2.
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_connection_window_size(MAX_BODY_BYTES as u32)
        .initial_stream_window_size(MAX_BODY_BYTES as u32);
    builder
}

//! One connection, from its first byte to its close.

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
use super::limits::{MAX_BODY, MAX_HEAD, MAX_STREAMS};
use super::middleware::Middleware;

/// The first byte of a TLS handshake, which starts no HTTP request.
const HANDSHAKE: u8 = 0x16;
/// Pings find a peer that has vanished in the middle of a stream.
const PING: Duration = Duration::from_secs(60);
/// For telling an HTTP/2 client that its connection ends.
const FAREWELL: Duration = Duration::from_millis(250);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn serve(
    stream: TcpStream,
    guest: Arc<Connection>,
    dismissal: CloseSignal,
    gate: Arc<Middleware>,
) {
    tokio::select! {
        biased;
        _ = dismissal => {}
        outcome = converse(stream, &guest, &gate) => {
            _ = outcome.inspect_err(|error| debug!("a connection failed: {error}"));
        }
    }
}

async fn converse(
    stream: TcpStream,
    guest: &Arc<Connection>,
    gate: &Arc<Middleware>,
) -> io::Result<()> {
    let viewer = gate.access.viewer_of(&stream);
    let (stream, is_encrypted) = tokio::select! {
        opened = open(stream, gate) => opened?,
        () = guest.overstay() => return Ok(()),
    };
    let answer = service_fn(|request: hyper::Request<Incoming>| {
        let answer =
            gate.clone().answer(request.map(Body::new), guest.clone(), is_encrypted, viewer);
        async { Ok::<_, Infallible>(answer.await) }
    });
    let builder = builder();
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
    tokio::select! {
        outcome = connection.as_mut() => return outcome.map_err(io::Error::other),
        () = guest.overstay() => connection.as_mut().graceful_shutdown(),
    }
    _ = tokio::time::timeout(FAREWELL, connection).await;
    Ok(())
}

/// A TLS port also takes plain text, for probes that speak nothing else. Says whether it is encrypted.
async fn open(stream: TcpStream, gate: &Middleware) -> io::Result<(Box<dyn Stream>, bool)> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match gate.access.acceptor().filter(|_| first == [HANDSHAKE]) {
        Some(acceptor) => (Box::new(acceptor.accept(stream).await?), true),
        None => (Box::new(stream), false),
    })
}

fn builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // The lobby keeps the time, the same for both versions.
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEAD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .initial_connection_window_size(MAX_BODY as u32)
        .initial_stream_window_size(MAX_BODY as u32);
    builder
}

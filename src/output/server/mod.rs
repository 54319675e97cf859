//! The agent's port: HTTP/1, HTTP/2 and gRPC, with or without TLS.
//!
//! The main thread keeps the connections and answers the health routes. Every other answer is made
//! on the thread `answers`, so that no number of them delays a probe. Lists of jobs can take long,
//! so `answers` passes them on to worker threads, and stays free for scrapes.

mod access;
mod connection;
mod connection_limiter;
mod encoding;
mod grpc;
#[cfg(test)]
mod isolation_tests;
mod limits;
mod listing;
mod middleware;
mod peer;
mod probes;
mod queue;
mod rotating;
mod routes;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod viewer;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use tokio::net::{TcpListener, TcpSocket};
use tracing::{debug, info, warn};

use super::feed::Feed;
use crate::platform::health::Health;
use crate::util::runtime;
pub use access::Access;
use connection_limiter::ConnectionLimiter;
use limits::Limits;
use middleware::Middleware;
pub use settings::{Options, Settings};

/// How often the token and the certificate are read again.
const RELOAD: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 2048;

pub struct Server {
    listener: TcpListener,
    gate: Arc<Middleware>,
    lobby: Arc<ConnectionLimiter>,
}

impl Server {
    pub fn bind(address: SocketAddr, access: Access, feed: Arc<Feed>) -> Result<Self> {
        access.flaws().iter().for_each(|flaw| warn!("{flaw}"));
        let (health, limits) = (feed.health.clone(), Limits::of_this_process());
        let routes = routes::routes(feed.clone()).merge(grpc::routes(feed)?);
        let server = Self::with_routes(address, access, routes, health, limits)?;
        info!(address = %server.listener.local_addr()?, "listening");
        Ok(server)
    }

    fn with_routes(
        address: SocketAddr,
        access: Access,
        routes: Router,
        health: Arc<Health>,
        limits: Limits,
    ) -> Result<Self> {
        let listener = reserve(address).and_then(|socket| socket.listen(BACKLOG)).with_context(|| {
            format!(
                "cannot listen on {address}; stop what is there, or choose another address with --listen"
            )
        })?;
        let access = Arc::new(access);
        let answers = runtime::start_on_new_thread("answers", listing::QUEUE_COUNT)?;
        // Not on the main thread, since a read may hang.
        answers.spawn(keep_fresh(access.clone()));
        let lobby = Arc::new(ConnectionLimiter::new(limits, health.clone()));
        let probes = probes::routes(health.clone());
        let gate = Arc::new(Middleware { access, probes, routes, answers, limits, health });
        Ok(Self { listener, gate, lobby })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub async fn run(self) -> Infallible {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    let (guest, dismissal) = self.lobby.enter(peer.ip()).await;
                    tokio::spawn(connection::serve(stream, guest, dismissal, self.gate.clone()));
                    // Lets this one be read, and whoever made room for it be closed.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    debug!("cannot take a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
        }
    }
}

/// Binds the address, and does not listen yet.
pub fn reserve(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit these. Left alone, the kernel holds megabytes for each slow reader.
    socket.set_send_buffer_size(128 * 1024)?;
    socket.set_recv_buffer_size(32 * 1024)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn keep_fresh(access: Arc<Access>) {
    while access.has_files() {
        tokio::time::sleep(RELOAD).await;
        access.reload();
    }
}

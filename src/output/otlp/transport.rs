//! One request to the collector, by either protocol and within the time-out.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use prost::Message;

use super::grpc::Grpc;
use super::http::Http;
use super::reply::{Failure, Reply};
use super::settings::{Protocol, Settings};

pub struct Transport {
    client: Client,
    timeout: Duration,
}

enum Client {
    Grpc(Box<Grpc>),
    Http(Http),
}

impl Transport {
    pub fn new(settings: &Settings) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // The only failure is that it is installed already.
        _ = provider.install_default();
        let client = match settings.protocol {
            Protocol::Grpc => Client::Grpc(Box::new(Grpc::new(settings)?)),
            Protocol::Http => Client::Http(Http::new(settings)?),
        };
        Ok(Self { client, timeout: settings.timeout })
    }

    /// The server's time at its last answer. gRPC servers tell none.
    pub fn date(&self) -> Option<SystemTime> {
        match &self.client {
            Client::Grpc(_) => None,
            Client::Http(http) => http.date,
        }
    }

    pub async fn send(&mut self, request: impl Message + 'static) -> Reply {
        let reply = async {
            match &mut self.client {
                Client::Grpc(grpc) => grpc.send(request).await,
                Client::Http(http) => http.send(request).await,
            }
        };
        let reply = tokio::time::timeout(self.timeout, reply).await;
        reply.unwrap_or_else(|_| Err(Failure::timeout(self.timeout)))
    }
}

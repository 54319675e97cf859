//! Sends one request to the collector, over HTTP or gRPC, within the configured timeout.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use prost::Message;

use super::grpc::GrpcClient;
use super::http::HttpClient;
use super::reply::{ExportFailure, Reply};
use super::settings::{ExporterSettings, Protocol};

pub struct Transport {
    client: ProtocolClient,
    timeout: Duration,
}

enum ProtocolClient {
    Grpc(Box<GrpcClient>),
    Http(HttpClient),
}

impl Transport {
    pub fn new(settings: &ExporterSettings) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if a provider is already installed.
        _ = provider.install_default();
        let client = match settings.protocol {
            Protocol::Grpc => ProtocolClient::Grpc(Box::new(GrpcClient::new(settings)?)),
            Protocol::Http => ProtocolClient::Http(HttpClient::new(settings)?),
        };
        Ok(Self { client, timeout: settings.timeout })
    }

    /// Returns the `Date` header of the last response. gRPC servers send none.
    pub fn date(&self) -> Option<SystemTime> {
        match &self.client {
            ProtocolClient::Grpc(_) => None,
            ProtocolClient::Http(http) => http.date,
        }
    }

    pub async fn send(&mut self, request: impl Message + 'static) -> Reply {
        let reply = async {
            match &mut self.client {
                ProtocolClient::Grpc(grpc) => grpc.send(request).await,
                ProtocolClient::Http(http) => http.send(request).await,
            }
        };
        let reply = tokio::time::timeout(self.timeout, reply).await;
        reply.unwrap_or_else(|_| Err(ExportFailure::timeout(self.timeout)))
    }
}

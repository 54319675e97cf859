//! OTLP over gRPC.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::Signal;
use super::reply::{Failure, Fault, MAX_RESPONSE, PartialSuccess, Reply, Response};
use super::settings::{Settings, USER_AGENT};

pub struct Grpc {
    endpoint: Endpoint,
    channel: Option<Channel>,
    method: &'static str,
    metadata: MetadataMap,
    is_gzipped: bool,
    timeout: Duration,
}

impl Grpc {
    pub fn new(settings: &Settings) -> Result<Self> {
        let address = &settings.endpoint.value;
        let is_unix = address.starts_with("unix:/");
        let address = match (is_unix || address.contains("://"), settings.is_insecure) {
            (true, _) => address.clone(),
            (false, true) => format!("http://{address}"),
            (false, false) => format!("https://{address}"),
        };
        let mut endpoint = Endpoint::from_shared(address)
            .and_then(|endpoint| endpoint.user_agent(USER_AGENT))
            .ok()
            .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
            .ok_or_else(|| {
                anyhow!(
                    "{} is no URL; write it as in http://collector:4317",
                    settings.endpoint.name
                )
            })?;
        if endpoint.uri().scheme_str() == Some("https") {
            endpoint = endpoint.tls_config(tls(settings)).with_context(|| settings.tls_advice())?;
        }
        Ok(Self {
            endpoint: endpoint.connect_timeout(settings.timeout),
            channel: None,
            method: match settings.signal {
                Signal::Metrics => {
                    "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
                }
                Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            },
            metadata: MetadataMap::from_headers(settings.headers.clone()),
            is_gzipped: settings.is_gzipped,
            timeout: settings.timeout,
        })
    }

    pub async fn send(&mut self, request: impl Message + 'static) -> Reply {
        // A call that is cut off or breaks takes its connection with it: the peer may be gone.
        let channel = self.channel.take().unwrap_or_else(|| self.endpoint.connect_lazy());
        let outcome = self.call(channel.clone(), request).await;
        if let Some(error) = outcome.as_ref().err().and_then(Status::source) {
            return Err(Failure::of_connection(error));
        }
        self.channel = Some(channel);
        outcome.map_err(|status| Failure {
            fault: fault(&status),
            status: format!("gRPC {:?}", status.code()),
            detail: status.message().to_owned(),
        })
    }

    async fn call<M: Message + 'static>(
        &self,
        channel: Channel,
        message: M,
    ) -> Result<PartialSuccess, Status> {
        let mut client = tonic::client::Grpc::new(channel)
            .accept_compressed(Gzip)
            .max_decoding_message_size(MAX_RESPONSE);
        if self.is_gzipped {
            client = client.send_compressed(Gzip);
        }
        let mut request = Request::from_parts(self.metadata.clone(), Default::default(), message);
        request.set_timeout(self.timeout);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        // The same as a unary call on the wire. Read in two steps, a response that is too large
        // for us cannot pass for a request that is too large for the server.
        let method = self.method.parse().expect("the methods are fixed");
        let codec = ProstCodec::<M, Response>::default();
        let mut stream = client.server_streaming(request, method, codec).await?.into_inner();
        let response = match stream.message().await {
            Err(status) if is_our_limit(&status) => return Ok(PartialSuccess::unreadable()),
            response => response?,
        };
        stream.trailers().await?;
        Ok(response.and_then(|response| response.partial_success).unwrap_or_default())
    }
}

fn tls(settings: &Settings) -> ClientTlsConfig {
    let tls = match &settings.authority {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match &settings.identity {
        Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
        None => tls,
    }
}

fn fault(status: &Status) -> Fault {
    let retry = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
    match status.code() {
        Code::Internal | Code::Unknown if is_not_grpc(status) => Fault::NotOtlp,
        Code::ResourceExhausted | Code::OutOfRange if retry.is_none() && is_about_size(status) => {
            Fault::Size
        }
        Code::ResourceExhausted => retry.map_or(Fault::Setup, Fault::Passing),
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => Fault::Passing(retry.unwrap_or_default()),
        Code::InvalidArgument | Code::AlreadyExists => Fault::Content,
        Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented | Code::NotFound => {
            Fault::Setup
        }
        Code::Ok | Code::Unknown | Code::Internal | Code::FailedPrecondition => Fault::Unexplained,
    }
}

/// `tonic` has no code for an HTTP response that is not gRPC, such as a page or a redirect, so only
/// its words tell that from an error of the server's.
fn is_not_grpc(status: &Status) -> bool {
    ["invalid compression flag", "missing grpc-status", "grpc-status header missing"]
        .iter()
        .any(|words| status.message().contains(words))
}

/// gRPC has no code for size alone, so only a library's words tell it from a quota.
fn is_about_size(status: &Status) -> bool {
    ["larger than max", "exceeds maximum size", "too large", "while decompressing"]
        .iter()
        .any(|words| status.message().contains(words))
}

fn is_our_limit(status: &Status) -> bool {
    is_about_size(status) && status.message().contains(&format!(" {MAX_RESPONSE} bytes"))
}

//! The gRPC services.
//!
//! `monitoring` implements `proto/monitoring.proto`, with the messages that `messages` builds.
//! `health` is the standard health service, and reflection comes from `tonic`.

pub mod health;
mod messages;
mod monitoring;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use tonic::server::NamedService;

use self::proto::monitoring_service_server::MonitoringServiceServer;
use crate::output::feed::Feed;
use monitoring::Monitoring;

mod proto {
    tonic::include_proto!("monitoring");
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("monitoring");
}

/// The largest request message. It is small because tonic allocates whatever size a message claims.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Returns the routes of the services that need authorisation, which is all but `health`.
pub fn routes(feed: Arc<Feed>) -> Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let monitoring = MonitoringServiceServer::new(Monitoring::new(feed))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let v1 = reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES);
    let v1alpha = reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES);
    Ok(Router::new()
        .route_service(&route_pattern(&monitoring), monitoring)
        .route_service(&route_pattern(&v1), v1)
        .route_service(&route_pattern(&v1alpha), v1alpha))
}

/// Returns the path pattern that matches all methods of a service.
fn route_pattern<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

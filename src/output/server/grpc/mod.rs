//! The gRPC services: `proto/monitoring.proto`, reflection and health.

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

/// tonic sets aside as much as a message claims to need.
const MAX_MESSAGE: usize = 4096;

/// Those that need the token.
pub fn routes(feed: Arc<Feed>) -> Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let monitoring =
        MonitoringServiceServer::new(Monitoring::new(feed)).max_decoding_message_size(MAX_MESSAGE);
    let v1 = reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE);
    let v1alpha = reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE);
    Ok(Router::new()
        .route_service(&methods_of(&monitoring), monitoring)
        .route_service(&methods_of(&v1), v1)
        .route_service(&methods_of(&v1alpha), v1alpha))
}

fn methods_of<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

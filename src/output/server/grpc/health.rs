//! The standard gRPC health service. It reports the same state as `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::proto::monitoring_service_server::SERVICE_NAME as MONITORING;
use super::{MAX_MESSAGE_BYTES, route_pattern};
use crate::platform::health::Health;

const WATCH_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct HealthService(Arc<Health>);

pub fn serves_path(path: &str) -> bool {
    matches!(path, "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch")
}

pub fn routes(health: Arc<Health>) -> Router {
    let service =
        HealthServer::new(HealthService(health)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Router::new().route_service(&route_pattern(&service), service)
}

impl HealthService {
    /// Returns readiness for the empty service name, and liveness for `MonitoringService`.
    fn status(&self, service: &str) -> ServingStatus {
        let is_serving = match service {
            "" => self.0.readiness().is_ok(),
            // One unreadable log does not stop this service from answering for the others.
            MONITORING => self.0.liveness().is_ok(),
            _ => return ServingStatus::ServiceUnknown,
        };
        if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing }
    }
}

#[tonic::async_trait]
impl health_server::Health for HealthService {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!(
                "unknown service; ask about \"\" or \"{MONITORING}\""
            ))),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let start = (self.clone(), request.into_inner().service, None);
        let changes = stream::unfold(start, async |(health, service, last_sent)| {
            let mut status = health.status(&service);
            while last_sent == Some(status) {
                tokio::time::sleep(WATCH_POLL_INTERVAL).await;
                status = health.status(&service);
            }
            Some((
                Ok(HealthCheckResponse { status: status.into() }),
                (health, service, Some(status)),
            ))
        });
        Ok(Response::new(Box::pin(changes)))
    }
}

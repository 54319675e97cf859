//! The health routes. Anyone may request them and they run on the main thread, so they must be
//! cheap.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};

use super::grpc::health;
use crate::platform::health::Health;

/// A request extension: whether the other routes would admit this request and show it everything.
#[derive(Clone, Copy)]
pub struct HasFullAccess(pub bool);

type HealthState = State<Arc<Health>>;

pub fn serves_path(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz") || health::serves_path(path)
}

pub fn routes(health: Arc<Health>) -> Router {
    Router::new()
        .route(
            "/healthz",
            get(async |State(health): HealthState, access| {
                probe_response(health.liveness().map(|()| None), access)
            }),
        )
        .route(
            "/readyz",
            get(async |State(health): HealthState, access| {
                probe_response(health.readiness(), access)
            }),
        )
        .with_state(health.clone())
        .merge(health::routes(health))
}

/// Turns a health state into a response. The reason may name a log, and so a tenant's pod, so only
/// a client with full access sees it.
fn probe_response(
    state: Result<Option<String>, String>,
    Extension(HasFullAccess(has_full_access)): Extension<HasFullAccess>,
) -> (StatusCode, String) {
    let visible = |reason: String| {
        if has_full_access {
            reason
        } else {
            "to see the reason, send the token, or connect as the agent's user if the agent has no token".to_owned()
        }
    };
    match state {
        Ok(None) => (StatusCode::OK, "ok\n".to_owned()),
        Ok(Some(problem)) => (StatusCode::OK, format!("degraded: {}\n", visible(problem))),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, visible(reason) + "\n"),
    }
}

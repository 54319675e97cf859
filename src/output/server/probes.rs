//! The health routes. Anyone may ask them, and they run on the main thread, so they must be cheap.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};

use super::grpc::health;
use crate::platform::health::Health;

/// Whether the request would be let in on any other route, and be shown everything there.
#[derive(Clone, Copy)]
pub struct MayRead(pub bool);

type Shared = State<Arc<Health>>;

pub fn covers(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz") || health::covers(path)
}

pub fn routes(health: Arc<Health>) -> Router {
    Router::new()
        .route(
            "/healthz",
            get(async |State(health): Shared, asker| verdict(health.alive().map(|()| None), asker)),
        )
        .route("/readyz", get(async |State(health): Shared, asker| verdict(health.ready(), asker)))
        .with_state(health.clone())
        .merge(health::routes(health))
}

/// A reason may name a log, and so a tenant's pod.
fn verdict(
    state: Result<Option<String>, String>,
    Extension(MayRead(may_read)): Extension<MayRead>,
) -> (StatusCode, String) {
    let told = |reason: String| {
        if may_read {
            reason
        } else {
            "ask with the token for the reason, or as the agent's user if it has none".to_owned()
        }
    };
    match state {
        Ok(None) => (StatusCode::OK, "ok\n".to_owned()),
        Ok(Some(flaw)) => (StatusCode::OK, format!("degraded: {}\n", told(flaw))),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, told(reason) + "\n"),
    }
}

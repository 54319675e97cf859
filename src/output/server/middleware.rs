//! Authorises, limits and dispatches every request, whatever its route or protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, SERVER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Limited};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::{Code, Status};
use tower_service::Service;

use super::access::{Access, Denial};
use super::connection_limiter::{Connection, RequestPermit};
use super::limits::{MAX_BODY_BYTES, MAX_UNAUTHENTICATED_PROBES, ServerLimits};
use super::probes::{self, HasFullAccess};
use super::viewer::Viewer;
use crate::platform::health::Health;

/// The entry point for every request. All connections share it, and call `answer` on the main
/// thread.
pub struct Middleware {
    pub access: Arc<Access>,
    /// The health routes, which are open to anyone and run on the main thread.
    pub probes: Router,
    /// All other routes. Their handlers can extract an `Authorization` and a `Viewer`.
    pub routes: Router,
    /// The runtime on which `routes` run.
    pub answers: Handle,
    pub limits: ServerLimits,
    pub health: Arc<Health>,
}

/// Why a request gets an error in place of its route's response.
#[derive(Clone, Copy)]
pub enum Refusal {
    Denied(Denial),
    TooLarge,
    Busy,
    TooSlow,
    Panicked,
}

impl Middleware {
    /// Returns the response to a request, or a refusal in the request's protocol.
    pub async fn answer(
        self: Arc<Self>,
        request: Request,
        connection: Arc<Connection>,
        is_encrypted: bool,
        viewer: Viewer,
    ) -> Response {
        let content_type = request.headers().get(CONTENT_TYPE);
        let is_grpc = content_type
            .is_some_and(|content_type| content_type.as_bytes().starts_with(b"application/grpc"));
        let is_head = request.method() == Method::HEAD;
        let answer = self.route(request, &connection, is_encrypted, viewer);
        let answer = tokio::time::timeout(self.limits.response_timeout, answer).await;
        let mut response = match answer.unwrap_or(Err(Refusal::TooSlow)) {
            Ok(response) if is_grpc && response.status() == StatusCode::NOT_FOUND => {
                Status::unimplemented("no such service; use gRPC reflection to list the services")
                    .into_http()
            }
            Ok(response) => response,
            Err(refusal) => {
                refusal.count(&self.health);
                let response = refusal.response(is_grpc);
                let response = response.map(|body| if is_head { Body::empty() } else { body });
                track_body(response, connection.begin_public_request()).await
            }
        };
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(SERVER, HeaderValue::from_static("goodput"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    /// Checks access and limits, and then calls the request's route.
    async fn route(
        &self,
        mut request: Request,
        connection: &Arc<Connection>,
        is_encrypted: bool,
        viewer: Viewer,
    ) -> Result<Response, Refusal> {
        let authorization = self.access.authorize(&request, is_encrypted);
        if probes::serves_path(request.uri().path()) {
            if authorization.is_err()
                && connection.requests_in_progress() >= MAX_UNAUTHENTICATED_PROBES
            {
                return Err(Refusal::Busy);
            }
            request
                .extensions_mut()
                .insert(HasFullAccess(authorization.is_ok() && viewer == Viewer::Trusted));
            return Ok(call_routes(
                self.probes.clone(),
                limit_body(request)?,
                connection.begin_public_request(),
            )
            .await);
        }
        request.extensions_mut().insert(authorization.map_err(Refusal::Denied)?);
        if !viewer.may_request(request.uri().path()) {
            return Err(Refusal::Denied(Denial::OtherUser));
        }
        request.extensions_mut().insert(viewer);
        let (request, permit) =
            (limit_body(request)?, connection.begin_authenticated_request().ok_or(Refusal::Busy)?);
        // Dropping the set cancels the work if the client leaves.
        let mut work = JoinSet::new();
        work.spawn_on(call_routes(self.routes.clone(), request, permit), &self.answers);
        work.join_next().await.and_then(Result::ok).ok_or(Refusal::Panicked)
    }
}

/// Refuses a body whose declared size is too large, and caps a body of unknown size.
fn limit_body(request: Request) -> Result<Request, Refusal> {
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(Refusal::TooLarge);
    }
    Ok(request.map(|body| Body::new(Limited::new(body, MAX_BODY_BYTES))))
}

async fn call_routes(mut routes: Router, request: Request, permit: RequestPermit) -> Response {
    let Ok(response) = routes.call(request).await;
    track_body(response, permit).await
}

/// Counts the response's bytes as unread on its connection. A streamed response keeps the permit
/// until it ends.
async fn track_body(response: Response, permit: RequestPermit) -> Response {
    let (head, body) = response.into_parts();
    let body =
        match body.size_hint().exact() {
            Some(0) => body,
            Some(_) => match to_bytes(body, usize::MAX).await {
                Ok(bytes) => permit.connection.track_unread(bytes).into(),
                Err(_) => return Refusal::Panicked.response(false),
            },
            None => Body::new(body.map_frame(move |frame| {
                frame.map_data(|bytes| permit.connection.track_unread(bytes))
            })),
        };
    Response::from_parts(head, body)
}

impl Refusal {
    /// Counts this refusal in `goodput.agent.turned_away`.
    pub fn count(self, health: &Health) {
        let counts = &health.turned_away;
        let count = match self {
            Self::Denied(_) => &counts.denied,
            Self::TooLarge => &counts.too_large,
            Self::Busy | Self::TooSlow => &counts.busy,
            Self::Panicked => return,
        };
        count.fetch_add(1, Relaxed);
    }

    pub fn response(self, is_grpc: bool) -> Response {
        let (status, code, message) = match self {
            Self::Denied(Denial::NoToken) => (
                StatusCode::UNAUTHORIZED,
                Code::Unauthenticated,
                "this request needs the token in the agent's --token-file; send `Authorization: Bearer TOKEN`, or give the token as the password",
            ),
            Self::Denied(Denial::WrongToken) => (
                StatusCode::UNAUTHORIZED,
                Code::Unauthenticated,
                "that is not the token in the agent's --token-file",
            ),
            Self::Denied(Denial::ForeignHost) => (
                StatusCode::FORBIDDEN,
                Code::PermissionDenied,
                "an agent with no token answers only requests for localhost, an IP address or its host name; to use another name, start it with --token-file",
            ),
            Self::Denied(Denial::OtherUser) => (
                StatusCode::FORBIDDEN,
                Code::PermissionDenied,
                "an agent with no token serves other users only its page, /api/v1/jobs, /api/v1/gpus, /api/v1/history, /api/v1/node, /metrics and MonitoringService",
            ),
            Self::Denied(Denial::PlainText) => {
                (StatusCode::BAD_REQUEST, Code::PermissionDenied, "this port needs TLS; use https")
            }
            Self::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted, "the request is too large")
            }
            Self::Busy => (
                StatusCode::SERVICE_UNAVAILABLE,
                Code::Unavailable,
                "too many requests are under way; try again",
            ),
            Self::TooSlow => (
                StatusCode::SERVICE_UNAVAILABLE,
                Code::Unavailable,
                "the request took too long; try again",
            ),
            Self::Panicked => (
                StatusCode::INTERNAL_SERVER_ERROR,
                Code::Internal,
                "the agent failed on this request; please report that, with the agent's log",
            ),
        };
        if is_grpc {
            return Status::new(code, message).into_http();
        }
        let mut response = (status, format!("{message}\n")).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            // Basic makes a browser ask for the token.
            for challenge in [r#"Basic realm="goodput""#, r#"Bearer realm="goodput""#] {
                headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            }
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

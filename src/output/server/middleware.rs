//! What every request passes through, whatever its route or protocol.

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
use super::limits::{Limits, MAX_BODY, MAX_PROBES};
use super::probes::{self, MayRead};
use super::viewer::Viewer;
use crate::platform::health::Health;

pub struct Middleware {
    pub access: Arc<Access>,
    pub probes: Router,
    pub routes: Router,
    /// Where `routes` run.
    pub answers: Handle,
    pub limits: Limits,
    pub health: Arc<Health>,
}

#[derive(Clone, Copy)]
pub enum Refusal {
    Denied(Denial),
    TooLarge,
    Busy,
    TooSlow,
    Panicked,
}

impl Middleware {
    pub async fn answer(
        self: Arc<Self>,
        request: Request,
        guest: Arc<Connection>,
        is_encrypted: bool,
        viewer: Viewer,
    ) -> Response {
        let kind = request.headers().get(CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let is_head = request.method() == Method::HEAD;
        let answer = self.route(request, &guest, is_encrypted, viewer);
        let answer = tokio::time::timeout(self.limits.answering, answer).await;
        let mut response = match answer.unwrap_or(Err(Refusal::TooSlow)) {
            Ok(response) if is_grpc && response.status() == StatusCode::NOT_FOUND => {
                Status::unimplemented("no such service; reflection lists them").into_http()
            }
            Ok(response) => response,
            Err(refusal) => {
                refusal.count(&self.health);
                let response = refusal.response(is_grpc);
                let response = response.map(|body| if is_head { Body::empty() } else { body });
                pack(response, guest.begin_as_anyone()).await
            }
        };
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(SERVER, HeaderValue::from_static("goodput"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn route(
        &self,
        mut request: Request,
        guest: &Arc<Connection>,
        is_encrypted: bool,
        viewer: Viewer,
    ) -> Result<Response, Refusal> {
        let verdict = self.access.judge(&request, is_encrypted);
        if probes::covers(request.uri().path()) {
            if verdict.is_err() && guest.requests() >= MAX_PROBES {
                return Err(Refusal::Busy);
            }
            request.extensions_mut().insert(MayRead(verdict.is_ok() && viewer == Viewer::Trusted));
            return Ok(ask(self.probes.clone(), limited(request)?, guest.begin_as_anyone()).await);
        }
        request.extensions_mut().insert(verdict.map_err(Refusal::Denied)?);
        if !viewer.may_ask(request.uri().path()) {
            return Err(Refusal::Denied(Denial::OtherUser));
        }
        request.extensions_mut().insert(viewer);
        let (request, ticket) = (limited(request)?, guest.begin_as_client().ok_or(Refusal::Busy)?);
        // Dropping the set cancels the work for a client that has left.
        let mut work = JoinSet::new();
        work.spawn_on(ask(self.routes.clone(), request, ticket), &self.answers);
        work.join_next().await.and_then(Result::ok).ok_or(Refusal::Panicked)
    }
}

fn limited(request: Request) -> Result<Request, Refusal> {
    if request.body().size_hint().lower() > MAX_BODY as u64 {
        return Err(Refusal::TooLarge);
    }
    Ok(request.map(|body| Body::new(Limited::new(body, MAX_BODY))))
}

async fn ask(mut routes: Router, request: Request, ticket: RequestPermit) -> Response {
    let Ok(response) = routes.call(request).await;
    pack(response, ticket).await
}

/// Charges the answer's bytes to its connection. A stream keeps the ticket until it ends.
async fn pack(response: Response, ticket: RequestPermit) -> Response {
    let (head, body) = response.into_parts();
    let body = match body.size_hint().exact() {
        Some(0) => body,
        Some(_) => match to_bytes(body, usize::MAX).await {
            Ok(bytes) => ticket.guest.parcel(bytes).into(),
            Err(_) => return Refusal::Panicked.response(false),
        },
        None => Body::new(
            body.map_frame(move |frame| frame.map_data(|bytes| ticket.guest.parcel(bytes))),
        ),
    };
    Response::from_parts(head, body)
}

impl Refusal {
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
                "this needs the token in the agent's --token-file; send `Authorization: Bearer TOKEN`, or give it as the password",
            ),
            Self::Denied(Denial::WrongToken) => (
                StatusCode::UNAUTHORIZED,
                Code::Unauthenticated,
                "that is not the token in the agent's --token-file",
            ),
            Self::Denied(Denial::ForeignName) => (
                StatusCode::FORBIDDEN,
                Code::PermissionDenied,
                "an agent with no token answers only as localhost or by its address; for another name, start it with --token-file",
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

//! A stand-in for an OTLP collector. It answers as the test scripts it, and records every request.

use std::io::Read;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::*;
use opentelemetry_proto::tonic::collector::trace::v1::*;
use opentelemetry_proto::tonic::metrics::v1::{NumberDataPoint, metric::Data};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Code;
use tonic_types::{ErrorDetails, StatusExt};

use super::{Agent, wait_for};
use Answer::*;
use Protocol::*;

const LOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/goodput.log");
/// The first timestamp of the sample log, in Unix nanoseconds.
pub const LOG_START: u64 = 1_772_359_200_000_000_000;
/// An export interval, in milliseconds, so long that the agent exports only when it exits.
pub const ONLY_AT_EXIT: &str = "3600000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Grpc,
}

/// The collector's response to one request.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accept,
    /// A partial success, with the number of rejected items and a message.
    AcceptPartly(i64, String),
    /// An error, with its HTTP status, its gRPC code and a message.
    Refuse(u16, Code, &'static str),
    /// A request to slow down, with the `Retry-After` header for HTTP and the seconds of
    /// `RetryInfo` for gRPC.
    Throttle(String, u64),
    Redirect(u16, &'static str),
    /// A plain HTTP response over either protocol: its status, content type and body.
    Plain(u16, &'static str, &'static str),
    /// Closes the connection or resets the stream without a response.
    HangUp,
    /// Never responds.
    Hang,
}

pub const BUSY: Answer = Refuse(503, Code::Unavailable, "busy");
pub const BROKEN: Answer = Refuse(500, Code::Internal, "broken");
pub const INVALID: Answer = Refuse(400, Code::InvalidArgument, "bad data");
pub const LOGIN_PAGE: Answer = Plain(200, "text/html", "<html>Please log in</html>");
pub const TOO_LARGE: Answer =
    Refuse(413, Code::ResourceExhausted, "grpc: received message larger than max (9 vs. 8)");

/// A request that the collector received, with the answer that it gave.
#[derive(Clone)]
pub struct Request {
    /// The request's position in the order of arrival, counted from 0.
    pub number: usize,
    pub at: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub is_gzipped: bool,
    /// The protobuf message, decompressed.
    pub body: Vec<u8>,
    pub answer: Answer,
}

impl Request {
    pub fn spans(&self) -> Vec<Span> {
        let resources = ExportTraceServiceRequest::decode(&self.body[..]).unwrap().resource_spans;
        resources
            .into_iter()
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans)
            .collect()
    }

    /// Returns every data point of a metrics request, each with its metric's name.
    pub fn points(&self) -> Vec<(String, NumberDataPoint)> {
        let request = ExportMetricsServiceRequest::decode(&self.body[..]).unwrap();
        let scopes =
            request.resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
        let mut named_points = Vec::new();
        for metric in scopes.flat_map(|scope| scope.metrics) {
            let points = match metric.data.unwrap() {
                Data::Gauge(gauge) => gauge.data_points,
                Data::Sum(sum) => sum.data_points,
                other => panic!("{other:?}"),
            };
            named_points.extend(points.into_iter().map(|point| (metric.name.clone(), point)));
        }
        named_points
    }

    /// Returns the first data point of the metric `name`.
    pub fn point(&self, name: &str) -> Option<NumberDataPoint> {
        self.points().into_iter().find(|(metric, _)| metric == name).map(|(_, point)| point)
    }
}

/// A handle to the collector, which runs until the test process ends.
#[derive(Clone)]
pub struct Collector {
    protocol: Protocol,
    pub endpoint: String,
    script: Arc<dyn Fn(&Request) -> Answer + Send + Sync>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Collector {
    /// Starts a collector on a free loopback port. `script` chooses the answer to each request.
    pub fn new(
        protocol: Protocol,
        script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let collector =
            Self { protocol, endpoint, script: Arc::new(script), requests: Arc::default() };
        let server = collector.clone();
        in_background(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(server.clone().serve(stream));
            }
        });
        collector
    }

    /// Starts a collector that gives `answer` to the first `count` requests, and accepts the rest.
    pub fn answering_first(protocol: Protocol, count: usize, answer: Answer) -> Self {
        Self::new(
            protocol,
            move |request| if request.number < count { answer.clone() } else { Accept },
        )
    }

    /// Serves one connection.
    pub async fn serve(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let protocol = self.protocol;
        let stream = TokioIo::new(stream);
        let service = hyper::service::service_fn(move |request| {
            let collector = self.clone();
            async move {
                let answer = collector.receive(request).await;
                let is_grpc = protocol == Grpc && !matches!(answer, Plain(..) | Redirect(..));
                let (head, body) = match answer {
                    HangUp => return Err("hung up"),
                    Hang => std::future::pending().await,
                    answer if !is_grpc => http_response(answer).into_parts(),
                    answer => grpc_response(answer).into_parts(),
                };
                let is_streamed = is_grpc && !body.is_empty();
                let trailers = is_streamed
                    .then(|| Ok(tonic::Status::ok("").into_http::<()>().into_parts().0.headers));
                let body = Full::new(Bytes::from(body));
                let body = if is_streamed {
                    body.with_trailers(async { trailers }).boxed()
                } else {
                    body.boxed()
                };
                Ok(hyper::Response::from_parts(head, body))
            }
        });
        _ = match protocol {
            Http => http1::Builder::new().serve_connection(stream, service).await,
            Grpc => {
                http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            }
        };
    }

    async fn receive(&self, request: hyper::Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let mut body = body.collect().await.unwrap().to_bytes().to_vec();
        let is_gzipped = match self.protocol {
            Http => head.headers.get("content-encoding").is_some_and(|value| value == "gzip"),
            Grpc => body.drain(..5).next() == Some(1),
        };
        if is_gzipped {
            let gzipped = std::mem::take(&mut body);
            flate2::read::GzDecoder::new(&gzipped[..]).read_to_end(&mut body).unwrap();
        }
        let mut requests = self.requests.lock().unwrap();
        let mut request = Request {
            number: requests.len(),
            at: Instant::now(),
            path: head.uri.path_and_query().unwrap().to_string(),
            headers: head.headers,
            is_gzipped,
            body,
            answer: Accept,
        };
        request.answer = (self.script)(&request);
        requests.push(request.clone());
        request.answer
    }

    /// Returns the command for an agent that reads a sample log and exports to this collector.
    pub fn agent(&self, signal: &str, interval: &str) -> Command {
        let mut command = Agent::command(LOG.as_ref());
        self.attach(&mut command, signal, interval);
        command
    }

    /// Makes the agent export only `signal` (`traces` or `metrics`) to this collector, every
    /// `interval` milliseconds.
    pub fn attach(&self, agent: &mut Command, signal: &str, interval: &str) {
        agent.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", self.endpoint.as_str()),
            (
                "OTEL_EXPORTER_OTLP_PROTOCOL",
                if self.protocol == Grpc { "grpc" } else { "http/protobuf" },
            ),
            ("OTEL_METRIC_EXPORT_INTERVAL", interval),
            ("OTEL_BSP_SCHEDULE_DELAY", interval),
            (
                if signal == "traces" { "OTEL_METRICS_EXPORTER" } else { "OTEL_TRACES_EXPORTER" },
                "none",
            ),
        ]);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        wait_for("requests", || Some(self.requests()).filter(|requests| requests.len() >= count))
    }

    /// Returns the requests that were accepted in full.
    pub fn accepted(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.answer == Accept).collect()
    }

    /// Returns the name and ID of each accepted span, sorted.
    pub fn accepted_spans(&self) -> Vec<String> {
        let spans = self.accepted().into_iter().flat_map(|request| request.spans());
        let mut spans: Vec<_> =
            spans.map(|span| format!("{} {:x?}", span.name, span.span_id)).collect();
        spans.sort();
        spans
    }
}

/// Runs `work` on a new thread with a runtime of its own.
pub fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(work));
}

fn encode_success(answer: Answer) -> Vec<u8> {
    let partial_success = match answer {
        AcceptPartly(rejected_spans, error_message) => {
            Some(ExportTracePartialSuccess { rejected_spans, error_message })
        }
        _ => None,
    };
    ExportTraceServiceResponse { partial_success }.encode_to_vec()
}

fn http_response(answer: Answer) -> hyper::Response<Vec<u8>> {
    let response = hyper::Response::builder();
    let response = match answer {
        Refuse(status, _, message) => {
            let body = tonic_types::Status { message: message.to_owned(), ..Default::default() };
            response.status(status).body(body.encode_to_vec())
        }
        Throttle(delay, _) => response.status(429).header("retry-after", delay).body(Vec::new()),
        Redirect(status, to) => response.status(status).header("location", to).body(Vec::new()),
        Plain(status, content_type, body) => {
            response.status(status).header("content-type", content_type).body(body.into())
        }
        answer => response.body(encode_success(answer)),
    };
    response.unwrap()
}

fn grpc_response(answer: Answer) -> hyper::Response<Vec<u8>> {
    match answer {
        Refuse(_, code, message) => tonic::Status::new(code, message).into_http(),
        Throttle(_, seconds) => {
            let details = ErrorDetails::with_retry_info(Some(Duration::from_secs(seconds)));
            tonic::Status::with_error_details(Code::ResourceExhausted, "slow down", details)
                .into_http()
        }
        answer => {
            let message = encode_success(answer);
            let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            hyper::Response::builder()
                .header("content-type", "application/grpc")
                .body(body)
                .unwrap()
        }
    }
}

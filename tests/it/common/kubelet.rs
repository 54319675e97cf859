//! A stand-in for the kubelet's pod-resources API, on a Unix socket.
//!
//! The protobuf messages are encoded by hand, field by field, so that they cannot share a mistake
//! with the agent's structs.

use std::convert::Infallible;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};

/// A handle to the server, which runs until the test process ends. Holds the encoded answer to
/// `List`.
pub struct Kubelet(Arc<Mutex<Vec<u8>>>);

impl Kubelet {
    /// Starts a server that lists `pods`, which come from `pod` or `pod_with_claim`.
    pub fn serve(socket: &Path, pods: &[Vec<u8>]) -> Self {
        let listener = UnixListener::bind(socket).unwrap();
        let listing = Arc::new(Mutex::new(pods.concat()));
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let served = listing.clone();
        std::thread::spawn(move || runtime.block_on(accept(listener, served)));
        Self(listing)
    }

    pub fn set_pods(&self, pods: &[Vec<u8>]) {
        *self.0.lock().unwrap() = pods.concat();
    }
}

async fn accept(listener: UnixListener, listing: Arc<Mutex<Vec<u8>>>) {
    let listener = tokio::net::UnixListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let listing = listing.clone();
        let service =
            hyper::service::service_fn(move |request: Request<Incoming>| {
                assert_eq!(request.uri().path(), "/v1.PodResourcesLister/List");
                let message = listing.lock().unwrap().clone();
                let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let mut trailers = HeaderMap::new();
                trailers.insert("grpc-status", 0.into());
                let body = Full::new(Bytes::from(frame))
                    .with_trailers(std::future::ready(Some(Ok::<_, Infallible>(trailers))));
                async move {
                    _ = request.into_body().collect().await;
                    Response::builder().header("content-type", "application/grpc").body(body)
                }
            });
        let builder = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}

/// Encodes a length-delimited protobuf field.
fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = vec![number << 3 | 2];
    prost::encode_length_delimiter(bytes.as_ref().len(), &mut field).unwrap();
    field.extend(bytes.as_ref());
    field
}

/// Encodes a pod with one container that has these resources. `name` is `NAMESPACE/POD`.
fn pod_with(name: &str, resources: Vec<u8>) -> Vec<u8> {
    let (namespace, name) = name.split_once('/').unwrap();
    let container = [field(1, "main"), resources].concat();
    field(1, [field(1, name), field(2, namespace), field(3, container)].concat())
}

/// Encodes a pod to which a device plugin gave the device `id` of `resource`.
pub fn pod(name: &str, resource: &str, id: &str) -> Vec<u8> {
    pod_with(name, field(2, [field(1, resource), field(2, id)].concat()))
}

/// Encodes a pod that got `device` through a Dynamic Resource Allocation claim.
pub fn pod_with_claim(name: &str, device: &str) -> Vec<u8> {
    let resource = [field(2, "gpu.nvidia.com"), field(3, "node-a"), field(4, device)].concat();
    pod_with(name, field(5, [field(2, "claim"), field(4, resource)].concat()))
}

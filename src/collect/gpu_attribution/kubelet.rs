//! Asks the kubelet's pod-resources API which pod was given which GPU. Nothing waits for its answer.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prost::Message;
use tokio::runtime::Handle;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;
use tracing::{info, warn};

use super::device_id::DeviceId;
use super::replica_index::PodName;
use crate::util::sync::lock;
use crate::util::text::printable;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Pods keep their GPUs while the kubelet restarts.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
const LARGEST_ANSWER: usize = 16 << 20;
const MAX_ALLOCATIONS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation {
    pub pod: PodName,
    pub device: DeviceId,
}

pub struct Kubelet {
    socket: PathBuf,
    period: Duration,
    runtime: Handle,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answer: Option<(Instant, Vec<Allocation>)>,
    asked_at: Option<Instant>,
    is_asking: bool,
    is_failing: bool,
}

impl Kubelet {
    pub fn new(socket: PathBuf, period: Duration, runtime: Handle) -> Self {
        Self { socket, period, runtime, state: Arc::default() }
    }

    /// The latest answer. It asks for the next, if that is due.
    pub fn allocations(&self, now: Instant) -> Vec<Allocation> {
        let mut state = lock(&self.state);
        let is_due = !state.is_asking && state.asked_at.is_none_or(|at| now - at >= self.period);
        // A socket that cannot be looked at is tried, so that the reason gets told.
        if is_due && self.socket.try_exists().unwrap_or(true) {
            (state.asked_at, state.is_asking) = (Some(now), true);
            let (socket, state) = (self.socket.clone(), self.state.clone());
            self.runtime.spawn(async move {
                let answer = tokio::time::timeout(TIMEOUT, list(&socket)).await;
                let answer = answer.context("it does not answer").and_then(|answer| answer);
                lock(&state).hear(&socket, answer);
            });
        }
        let patience = TRUSTED_FOR.max(3 * self.period);
        let fresh = state.answer.as_ref().filter(|(at, _)| now - *at < patience);
        fresh.map(|(_, allocations)| allocations.clone()).unwrap_or_default()
    }
}

impl State {
    fn hear(&mut self, socket: &Path, answer: Result<Listing>) {
        let was_failing = std::mem::replace(&mut self.is_failing, answer.is_err());
        self.is_asking = false;
        match answer {
            Ok(listing) => {
                if was_failing {
                    info!("the kubelet answers again");
                }
                self.answer = Some((Instant::now(), listing.allocations()));
            }
            Err(error) if !was_failing => warn!(
                "cannot ask the kubelet at {}, so a GPU with no process may show as free: {}",
                socket.display(),
                printable(format!("{error:#}").as_bytes())
            ),
            Err(_) => {}
        }
    }
}

pub async fn count_pods(socket: &Path) -> Result<usize> {
    let answer = tokio::time::timeout(TIMEOUT, list(socket)).await;
    Ok(answer.context("it does not answer")??.pods.len())
}

/// Connects each time, since a kubelet that restarts makes a new socket.
async fn list(socket: &Path) -> Result<Listing> {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
    let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(LARGEST_ANSWER);
    client.ready().await?;
    let (method, codec) = ("/v1.PodResourcesLister/List".parse()?, ProstCodec::default());
    Ok(client.unary(tonic::Request::new(()), method, codec).await?.into_inner())
}

// What is needed of k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.

#[derive(Message)]
struct Listing {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Message)]
struct Claim {
    #[prost(message, repeated, tag = "4")]
    resources: Vec<Claimed>,
}

#[derive(Message)]
struct Claimed {
    #[prost(message, repeated, tag = "1")]
    cdi_devices: Vec<CdiDevice>,
    #[prost(string, tag = "2")]
    driver: String,
    #[prost(string, tag = "4")]
    device: String,
}

#[derive(Message)]
struct CdiDevice {
    #[prost(string, tag = "1")]
    name: String,
}

impl Listing {
    fn allocations(&self) -> Vec<Allocation> {
        let mut all = Vec::new();
        for pod in &self.pods {
            let name = PodName {
                namespace: printable(pod.namespace.as_bytes()),
                name: printable(pod.name.as_bytes()),
            };
            let devices = pod.containers.iter().flat_map(Container::device_ids);
            all.extend(devices.map(|device| Allocation { pod: name.clone(), device }));
        }
        // The kubelet's order is a Go map's.
        all.sort();
        all.dedup();
        all.truncate(MAX_ALLOCATIONS);
        all
    }
}

impl Container {
    fn device_ids(&self) -> impl Iterator<Item = DeviceId> {
        let of_plugins = self.devices.iter().flat_map(|devices| {
            devices.ids.iter().filter_map(|id| DeviceId::of_plugin(&devices.resource, id))
        });
        let claimed = self.claims.iter().flat_map(|claim| &claim.resources).filter_map(|each| {
            let of_cdi = each.cdi_devices.iter().find_map(|cdi| DeviceId::of_cdi(&cdi.name));
            of_cdi.or_else(|| DeviceId::of_claim(&each.driver, &each.device))
        });
        of_plugins.chain(claimed)
    }
}

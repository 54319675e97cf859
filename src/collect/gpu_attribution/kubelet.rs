//! Asks the kubelet's pod-resources API which GPUs each pod has been allocated. This finds the
//! holder of a GPU on which no process runs.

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

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the last answer is used while the kubelet does not answer. Pods keep their GPUs while
/// it restarts.
const ANSWER_TTL: Duration = Duration::from_secs(300);
/// With a long sampling interval, an answer is used for this many periods instead.
const MIN_ANSWER_TTL_PERIODS: u32 = 3;
/// This and `MAX_ALLOCATIONS` bound the memory that one answer can take.
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_ALLOCATIONS: usize = 4096;

/// A GPU or MIG instance that the kubelet has allocated to a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodAllocation {
    pub pod: PodName,
    pub device: DeviceId,
}

/// A client that never blocks its caller. Requests run on the Tokio runtime, one at a time, and
/// leave their answer in `state`.
pub struct Kubelet {
    socket: PathBuf,
    period: Duration,
    runtime: Handle,
    state: Arc<Mutex<RequestState>>,
}

#[derive(Default)]
struct RequestState {
    answer: Option<(Instant, Vec<PodAllocation>)>,
    asked_at: Option<Instant>,
    is_asking: bool,
    is_failing: bool,
}

impl Kubelet {
    pub fn new(socket: PathBuf, period: Duration, runtime: Handle) -> Self {
        Self { socket, period, runtime, state: Arc::default() }
    }

    /// Returns the latest answer, or nothing if that is too old. Starts the next request if one is
    /// due.
    pub fn allocations(&self, now: Instant) -> Vec<PodAllocation> {
        let mut state = lock(&self.state);
        let is_due = !state.is_asking && state.asked_at.is_none_or(|at| now - at >= self.period);
        // If the socket cannot even be checked, try it anyway, so that the error is logged.
        if is_due && self.socket.try_exists().unwrap_or(true) {
            state.asked_at = Some(now);
            state.is_asking = true;
            let socket = self.socket.clone();
            let state = self.state.clone();
            self.runtime.spawn(async move {
                let answer = tokio::time::timeout(REQUEST_TIMEOUT, list(&socket)).await;
                let answer = answer.context("it does not answer").and_then(|answer| answer);
                lock(&state).record_answer(&socket, answer);
            });
        }
        let ttl = ANSWER_TTL.max(MIN_ANSWER_TTL_PERIODS * self.period);
        let fresh = state.answer.as_ref().filter(|(at, _)| now - *at < ttl);
        fresh.map(|(_, allocations)| allocations.clone()).unwrap_or_default()
    }
}

impl RequestState {
    fn record_answer(&mut self, socket: &Path, answer: Result<ListResponse>) {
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

/// Asks the kubelet once and returns how many pods it lists, for `goodput doctor`.
pub async fn count_pods(socket: &Path) -> Result<usize> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, list(socket)).await;
    Ok(answer.context("it does not answer")??.pods.len())
}

/// Lists the pods' resources. It connects each time, because a restarted kubelet makes a new
/// socket.
async fn list(socket: &Path) -> Result<ListResponse> {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
    let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
    client.ready().await?;
    let (method, codec) = ("/v1.PodResourcesLister/List".parse()?, ProstCodec::default());
    Ok(client.unary(tonic::Request::new(()), method, codec).await?.into_inner())
}

// The fields that are needed from k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.

#[derive(Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(message, repeated, tag = "2")]
    devices: Vec<ContainerDevices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<DynamicResource>,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(message, repeated, tag = "4")]
    resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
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

impl ListResponse {
    fn allocations(&self) -> Vec<PodAllocation> {
        let mut all = Vec::new();
        for pod in &self.pods {
            let name = PodName {
                namespace: printable(pod.namespace.as_bytes()),
                name: printable(pod.name.as_bytes()),
            };
            let devices = pod.containers.iter().flat_map(ContainerResources::device_ids);
            all.extend(devices.map(|device| PodAllocation { pod: name.clone(), device }));
        }
        // The kubelet's order is random, and a change of order must not look like a change of
        // allocations.
        all.sort();
        all.dedup();
        all.truncate(MAX_ALLOCATIONS);
        all
    }
}

impl ContainerResources {
    fn device_ids(&self) -> impl Iterator<Item = DeviceId> {
        let from_plugins = self.devices.iter().flat_map(|devices| {
            devices.ids.iter().filter_map(|id| DeviceId::from_plugin(&devices.resource, id))
        });
        let claimed =
            self.claims.iter().flat_map(|claim| &claim.resources).filter_map(|resource| {
                let from_cdi =
                    resource.cdi_devices.iter().find_map(|cdi| DeviceId::from_cdi(&cdi.name));
                from_cdi.or_else(|| DeviceId::from_claim(&resource.driver, &resource.device))
            });
        from_plugins.chain(claimed)
    }
}

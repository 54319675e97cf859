//! Everything that goodput asks of the Kubernetes API server.
//!
//! | Purpose | Files |
//! |---|---|
//! | which job each of this node's pods belongs to, and how it ended | `pods`, with `identity`, `lifespan`, `ending`, `volume` and `event_directory` |
//! | whether a pod trains one model with its siblings | `coupling`, `job_reader` |
//! | how many GPUs a pod and its node have | `pod_gpus`, with `gpu_limits`, `claims` and `node_gpus` |
//! | since when a pod holds its GPUs, and why it cannot start | `gpu_hold`, `start_failure` |
//! | what a leader learns about a job's workload and all its pods | `workload_watcher`, with `workload_pods` and `verdict` |
//! | the `--label`s that are on a pod's workload | `owner_labels` |
//! | the workloads that wait for a node | `queue` |
//! | Events for stalls, interruptions and pods that do not start | `events` |
//! | the exchange, in custom resources and Leases | `crd_backend`, `usage_objects` |
//! | requests from commands, and from `goodput doctor` | `cli_client`, `inquiry` |
//! | used by all of these | [`Cluster`], `kubeconfig`, `watch`, `pod`, `settings` |
//!
//! In this module a *workload* is the Kubernetes object that owns a job's pods, such as a Job or a
//! JobSet.

mod claims;
mod cli_client;
mod coupling;
mod crd_backend;
mod deadline;
mod ending;
mod event_directory;
mod events;
mod gpu_hold;
mod gpu_limits;
#[cfg(test)]
mod gpu_tests;
mod identity;
mod inquiry;
mod job_reader;
mod kubeconfig;
mod lifespan;
mod node_gpus;
mod owner_labels;
mod pod;
mod pod_gpus;
mod pods;
mod queue;
mod settings;
mod start_failure;
#[cfg(test)]
mod tests;
mod usage_objects;
mod verdict;
mod volume;
mod watch;
mod workload_pods;
mod workload_watcher;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::Kubeconfig;
use kube::core::{ApiResource, DynamicObject, GroupVersion};
use kube::{Api, Client, Config, Resource};
use tokio::runtime::Handle;

use super::exchange::{NamespaceGone, Unreachable};
use crate::util::fixable::Fixable;
use crate::util::time::Time;
pub use cli_client::{AgentPod, CliClient};
pub use crd_backend::CrdBackend;
pub use event_directory::EventDirectory;
pub use node_gpus::NodeGpus;
pub use owner_labels::OwnerLabels;
pub use pods::{PodInfo, Pods};
pub use queue::Queue;
pub use settings::{Options, Settings};
pub use start_failure::CRASH_LOOP;
pub use usage_objects::UsageObjects;
pub use watch::Watch;
pub use workload_watcher::{WatchTarget, WorkloadWatcher};

/// How long the agent waits for a connection or a response. It is well below a lease's term,
/// because requests block the thread that renews leases.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The agent's connection to the API server. A clone is cheap.
///
/// Watches run as tasks on the runtime that called [`Self::connect`]. Other threads make blocking
/// requests through that runtime, so it must outlive them.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    runtime: Handle,
}

impl Cluster {
    /// Loads credentials from `kubeconfig`, or else from this pod's service account. Makes no
    /// request.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        let mut config = match kubeconfig {
            Some(file) => {
                let read = async { kubeconfig::load(Kubeconfig::read_from(file)?).await };
                read.await.with_context(|| {
                    Fixable::new(
                        format!("cannot use {}", file.display()),
                        "give --kubeconfig a file that kubectl can use",
                    )
                })?
            }
            None => Config::incluster().context(Fixable::new(
                "the agent is not in a pod with a service account",
                "mount the account's token, or give --kubeconfig a file",
            ))?,
        };
        // Callers decide when to retry.
        config.connect_timeout = Some(REQUEST_TIMEOUT);
        config.default_retry = false;
        let client = Client::try_from(config).context("cannot use the Kubernetes credentials")?;
        Ok(Self::with_client(client))
    }

    /// Must be called inside the runtime that is to run the watches.
    pub fn with_client(client: Client) -> Self {
        Self { client, runtime: Handle::current() }
    }

    /// Returns a connection to `api_server`, which is served until the sender is dropped.
    #[cfg(test)]
    pub fn for_test(api_server: axum::Router) -> (Self, tokio::sync::oneshot::Sender<()>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async { Client::new(api_server, "goodput") });
        let cluster = Self { client, runtime: runtime.handle().clone() };
        let (keep_serving, stopped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        (cluster, keep_serving)
    }

    /// Returns the namespace of the agent's pod, or of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Like [`send_request`], but blocks. Must not be called from an async task.
    fn request_blocking<T>(
        &self,
        tolerated_statuses: &[u16],
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        self.runtime.block_on(send_request(tolerated_statuses, request))
    }
}

/// Awaits `request` with a timeout. Returns `None` if it fails with an HTTP status in
/// `tolerated_statuses`.
async fn send_request<T>(
    tolerated_statuses: &[u16],
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(response)) => Ok(Some(response)),
        Ok(Err(kube::Error::Api(status))) if tolerated_statuses.contains(&status.code) => Ok(None),
        Ok(Err(error)) => Err(classify_error(&error)),
        Err(_) => {
            Err(Unreachable(format!("the API server has not answered in {REQUEST_TIMEOUT:?}"))
                .into())
        }
    }
}

fn is_namespace_gone(status: &kube::core::Status) -> bool {
    status.details.as_ref().is_some_and(|details| {
        (status.code == 404 && details.kind == "namespaces")
            || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    })
}

/// Converts a client error into one that callers can act on: [`NamespaceGone`], [`Unreachable`], or
/// a refusal, with its remedy if one is known.
fn classify_error(error: &kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if is_namespace_gone(status) => {
            NamespaceGone(format!("the API server says: {}", status.message)).into()
        }
        kube::Error::Api(status) if status.code == 403 => {
            anyhow!(Fixable::new(
                &status.message,
                "give the agent's service account the roles from goodput's Helm chart"
            ))
        }
        kube::Error::Api(status) if status.code == 404 => {
            anyhow!(Fixable::new(
                status.message.trim(),
                "check that the custom resource definition is installed"
            ))
        }
        kube::Error::Api(status)
            if (400..=500).contains(&status.code) && ![401, 429].contains(&status.code) =>
        {
            anyhow!("the API server says: {}", status.message)
        }
        _ => {
            let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
                error.source()
            });
            let cause = cause.last().map(ToString::to_string).unwrap_or_default();
            Unreachable(format!("the API server does not answer: {cause}")).into()
        }
    }
}

/// Returns the API resource for a kind whose plural is its name plus `s`.
fn resource(api_version: &str, kind: &str) -> Option<ApiResource> {
    let gvk = api_version.parse::<GroupVersion>().ok()?.with_kind(kind);
    Some(ApiResource::from_gvk_with_plural(&gvk, &format!("{}s", kind.to_lowercase())))
}

/// Returns an API that reads objects of kind `K` as plain JSON. The code to deserialise a typed pod
/// or node would add about 100 kB to the binary.
fn untyped<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<K>(&());
    match namespace {
        Some(name) => Api::namespaced_with(client.clone(), name, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}

type ApiTime = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

fn to_time(timestamp: Option<&ApiTime>) -> Option<Time> {
    timestamp.map(|timestamp| timestamp.0.as_second() as f64)
}

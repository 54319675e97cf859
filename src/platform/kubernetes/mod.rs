//! All that is asked of the Kubernetes API: this node's pods, the workloads of the jobs that this
//! agent exports, and the exchange.

mod cli_client;
mod crd_backend;
mod ending;
mod events;
mod identity;
mod inquiry;
mod pod;
mod pods;
mod settings;
#[cfg(test)]
mod tests;
mod verdict;
mod volume;
mod watch;
mod workload_pods;
mod workload_watcher;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, DynamicObject, GroupVersion};
use kube::{Api, Client, Config, Resource};
use tokio::runtime::Handle;

use super::exchange::{NamespaceGone, Unreachable};
use crate::util::fixable::Fixable;
use crate::util::time::Time;
pub use cli_client::{AgentPod, CliClient};
pub use crd_backend::CrdBackend;
pub use pods::{Known, Pods};
pub use settings::{Options, Settings};
pub use watch::Watch;
pub use workload_watcher::{Subject, WorkloadWatcher};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    runtime: Handle,
}

impl Cluster {
    /// With no file, it is the cluster that this pod runs in. Nothing is asked of it yet.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        let mut config = match kubeconfig {
            Some(file) => {
                let read = async {
                    let text = Kubeconfig::read_from(file)?;
                    Config::from_custom_kubeconfig(text, &KubeConfigOptions::default()).await
                };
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
        // Whoever asks knows better when to ask again.
        (config.connect_timeout, config.default_retry) = (Some(PATIENCE), false);
        let client = Client::try_from(config).context("cannot use the Kubernetes credentials")?;
        Ok(Self { client, runtime: Handle::current() })
    }

    /// That of the agent's own pod, or of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// For a thread of its own. A refusal with one of the `expected` codes is `None`.
    fn ask<T>(
        &self,
        expected: &[u16],
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        self.runtime.block_on(answer(expected, request))
    }
}

async fn answer<T>(
    expected: &[u16],
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) if expected.contains(&status.code) => Ok(None),
        Ok(Err(error)) => Err(explain(&error)),
        Err(_) => {
            Err(Unreachable(format!("the API server has not answered in {PATIENCE:?}")).into())
        }
    }
}

fn is_namespace_gone(status: &kube::core::Status) -> bool {
    status.details.as_ref().is_some_and(|details| {
        (status.code == 404 && details.kind == "namespaces")
            || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    })
}

fn explain(error: &kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if is_namespace_gone(status) => {
            NamespaceGone(format!("the API server says: {}", status.message)).into()
        }
        kube::Error::Api(status) if status.code == 403 => {
            anyhow!(Fixable::new(
                &status.message,
                "give the agent's service account the chart's roles"
            ))
        }
        kube::Error::Api(status) if status.code == 404 => {
            anyhow!(Fixable::new(
                status.message.trim(),
                "is its custom resource definition installed?"
            ))
        }
        kube::Error::Api(status)
            if (400..=500).contains(&status.code) && ![401, 429].contains(&status.code) =>
        {
            anyhow!("the API server says: {}", status.message)
        }
        _ => {
            let cause =
                std::iter::successors(Some(error as &dyn std::error::Error), |own| own.source());
            let cause = cause.last().map(ToString::to_string).unwrap_or_default();
            Unreachable(format!("the API server does not answer: {cause}")).into()
        }
    }
}

fn resource(api_version: &str, kind: &str) -> Option<ApiResource> {
    let gvk = api_version.parse::<GroupVersion>().ok()?.with_kind(kind);
    Some(ApiResource::from_gvk_with_plural(&gvk, &format!("{}s", kind.to_lowercase())))
}

/// Those of a kind, as JSON. The code that reads a whole typed pod or node takes a tenth of a megabyte.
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

type Stamp = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

fn time_of(stamp: Option<&Stamp>) -> Option<Time> {
    stamp.map(|stamp| stamp.0.as_second() as f64)
}

//! What the commands ask of the API server, with their user's own rights.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::http::{HeaderValue, Request, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::api::{DynamicObject, ListParams, ObjectList};
use kube::client::Body;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::Value;

use super::{Cluster, PATIENCE, crd_backend, untyped};
use crate::platform::exchange::{Address, JobRecords};

const AGENTS: &str = "app.kubernetes.io/name=goodput";
/// A page of digests may be megabytes, and the line to a laptop slow.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct CliClient(Client);

pub struct AgentPod {
    pub node: String,
    /// The Secret that it takes its token from.
    pub secret: Option<String>,
    /// Its port behind the API server's proxy, or why it has none.
    pub path: Result<String, String>,
}

impl CliClient {
    /// With no file, it looks where kubectl does.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self> {
        if kubeconfig.is_some() {
            return Ok(Self(Cluster::connect(kubeconfig).await?.client));
        }
        let mut config = Config::infer().await.map_err(|_| {
            anyhow!(
                "neither KUBECONFIG nor ~/.kube/config names a cluster; give --kubeconfig a file"
            )
        })?;
        config.connect_timeout = Some(PATIENCE);
        Ok(Self(Client::try_from(config).context("cannot use the Kubernetes credentials")?))
    }

    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// Each with its object's name. `None` if this user may not list them.
    pub async fn dossiers(
        &self,
        namespace: Option<&str>,
    ) -> Result<Option<Vec<(String, Result<JobRecords>)>>> {
        let api: Api<DynamicObject> = match namespace {
            Some(name) => Api::namespaced_with(self.0.clone(), name, &crd_backend::kind()),
            None => Api::all_with(self.0.clone(), &crd_backend::kind()),
        };
        let read = |object: DynamicObject| {
            let bytes = BASE64_STANDARD.decode(object.data["digests"].as_str().unwrap_or_default());
            let name = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
            let dossier = bytes.map_err(Into::into).and_then(|bytes| JobRecords::decode(&bytes));
            (name, dossier.and_then(|dossier| in_own_namespace(dossier, &object)))
        };
        pages(ListParams::default().limit(50), async |page| api.list(page).await, read).await
    }

    pub async fn agents(&self, namespace: &str) -> Result<Vec<AgentPod>> {
        let api = untyped::<Pod>(&self.0, Some(namespace));
        let chosen = ListParams::default().labels(AGENTS).limit(250);
        let Some(pods) = pages(chosen, async |page| api.list(page).await, agent_pod).await? else {
            bail!(
                "you may not list the agents' pods in the namespace {namespace}; docs/commands.md \
                 has the role that this needs"
            );
        };
        Ok(pods.into_iter().flatten().collect())
    }

    /// `None` if this user may not read it.
    pub async fn token(&self, namespace: &str, secret: &str) -> Result<Option<Vec<u8>>> {
        let secret = answer(untyped::<Secret>(&self.0, Some(namespace)).get_opt(secret)).await?;
        Ok(secret
            .flatten()
            .and_then(|secret| BASE64_STANDARD.decode(secret.data["data"]["token"].as_str()?).ok()))
    }

    /// By node. Empty if this user may not list them.
    pub async fn node_labels(&self) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        let api = untyped::<Node>(&self.0, None);
        let list = async |page: &ListParams| api.list_metadata(page).await;
        let all = pages(ListParams::default().limit(500), list, |node| {
            (node.name_any(), node.labels().clone())
        });
        Ok(all.await?.into_iter().flatten().collect())
    }

    /// The API server keeps `Authorization` for itself, so the agent's goes in a header of its own.
    pub async fn through_proxy(
        &self,
        path: &str,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response<Vec<u8>>> {
        let mut request = Request::get(path).body(Body::empty())?;
        if let Some(value) = authorization {
            request.headers_mut().insert("goodput-authorization", value.clone());
        }
        let (head, body) = self.0.send(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes().to_vec()))
    }
}

/// Whoever may write one namespace's objects must not speak for another's jobs.
fn in_own_namespace(dossier: JobRecords, object: &DynamicObject) -> Result<JobRecords> {
    let fallback = dossier.job.as_ref().and_then(|job| Address::of(job).fallback());
    match dossier.job.as_ref().and_then(|job| job.pod_namespace()) {
        // Agents keep a deleted namespace's jobs in their own. A command cannot tell which that
        // is, so it lists none of them, but such an object is no fault.
        Some(_) if fallback.is_some_and(|address| address.name == object.name_any()) => {
            Ok(JobRecords::default())
        }
        Some(claimed) if Some(claimed) != object.namespace().as_deref() => {
            bail!("it tells of another namespace's job")
        }
        _ => Ok(dossier),
    }
}

fn agent_pod(pod: DynamicObject) -> Option<AgentPod> {
    fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
        list.as_array()?.iter().find(|own| own["name"] == name)
    }
    let (name, namespace, spec) = (pod.name_any(), pod.namespace()?, &pod.data["spec"]);
    let (agent, port) = spec["containers"].as_array()?.iter().find_map(|container| {
        Some((container, named(&container["ports"], "http")?["containerPort"].as_u64()?))
    })?;
    let scheme = agent["readinessProbe"]["httpGet"]["scheme"].as_str();
    let scheme = scheme.unwrap_or("http").to_lowercase();
    let volume = named(&spec["volumes"], "token");
    let phase = pod.data["status"]["phase"].as_str().unwrap_or("Unknown");
    Some(AgentPod {
        node: spec["nodeName"].as_str().unwrap_or(&name).to_owned(),
        secret: volume.and_then(|own| own["secret"]["secretName"].as_str()).map(str::to_owned),
        path: match phase {
            "Running" => {
                Ok(format!("/api/v1/namespaces/{namespace}/pods/{scheme}:{name}:{port}/proxy"))
            }
            _ => Err(format!("its pod {name} is {phase}")),
        },
    })
}

async fn pages<K: Clone, T>(
    mut page: ListParams,
    list: impl AsyncFn(&ListParams) -> kube::Result<ObjectList<K>>,
    read: impl Fn(K) -> T,
) -> Result<Option<Vec<T>>> {
    let mut all = Vec::new();
    loop {
        let Some(objects) = answer(list(&page)).await? else { return Ok(None) };
        all.extend(objects.items.into_iter().map(&read));
        page.continue_token = objects.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(Some(all));
        }
    }
}

/// `None` if it is forbidden.
async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    match tokio::time::timeout(MAX_WAIT, request).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => Ok(None),
        Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
            bail!("the API server does not take your credentials; log in again, as for kubectl")
        }
        Ok(Err(error)) => Err(super::explain(&error)),
        Err(_) => bail!("the API server has not answered in {MAX_WAIT:?}"),
    }
}

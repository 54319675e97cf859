//! Sends requests to one agent, and turns each kind of failure into a message with a remedy.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::header::{AUTHORIZATION, SERVER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::from_untrusted_json;
use super::http::HttpClients;
use crate::platform::kubernetes::CliClient;
use crate::util::text::printable;

/// Longer than the agent's limit of 30 s, so that the agent's error message arrives first.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// Bounds the read in case `--token-file` names a large file or a device.
const MAX_TOKEN_BYTES: u64 = 8192;

/// A client for the HTTP API of one agent.
#[derive(Clone)]
pub struct AgentClient {
    route: AgentRoute,
    token: Option<HeaderValue>,
    /// Why there is no token, if one was looked for. It is shown if the agent requires a token.
    token_error: Option<String>,
}

/// How requests reach an agent.
#[derive(Clone)]
enum AgentRoute {
    Direct { http: reqwest::Client, url: String },
    ApiServerProxy { api: CliClient, proxy_path: String },
}

impl AgentClient {
    pub(super) fn direct(
        http: &HttpClients,
        url: Url,
        token: Option<HeaderValue>,
        token_error: Option<String>,
    ) -> Result<Self> {
        let http = http.for_url(&url)?;
        let url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { route: AgentRoute::Direct { http, url }, token, token_error })
    }

    /// Returns a client for an agent's pod, which it reaches through the Kubernetes API server.
    pub(super) fn through_api_server(
        api: &CliClient,
        proxy_path: String,
        token: Option<HeaderValue>,
        token_error: Option<String>,
    ) -> Self {
        Self {
            route: AgentRoute::ApiServerProxy { api: api.clone(), proxy_path },
            token,
            token_error,
        }
    }

    /// Requests `path`, which may have a query, and parses the JSON response.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let agent = match &self.route {
            AgentRoute::Direct { url, .. } => url,
            AgentRoute::ApiServerProxy { .. } => "the agent's pod",
        };
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.send(path)).await;
        let (status, headers, body) = response.map_err(|_| {
            anyhow!("{agent} did not answer within {REQUEST_TIMEOUT:?}; try again, or check the agent's log")
        })??;
        let is_from_agent = headers.get(SERVER).is_some_and(|name| name == "goodput");
        let is_from_api_server =
            !is_from_agent && matches!(self.route, AgentRoute::ApiServerProxy { .. });
        match status.as_u16() {
            200 => {}
            403 if is_from_api_server => bail!(
                "you may not get pods/proxy in the agents' namespace; ask the cluster's administrator \
                 for a role with `list` on pods and `get` on pods/proxy there"
            ),
            _ if is_from_api_server => {
                let api_status = serde_json::from_slice::<serde_json::Value>(&body).ok();
                let message = api_status.as_ref().and_then(|status| status["message"].as_str());
                bail!(
                    "the Kubernetes API server cannot reach the agent's pod: {}",
                    printable(message.map_or(&body, str::as_bytes))
                )
            }
            401 if self.token.is_some() => {
                bail!(
                    "{agent} rejected the token; give --token-file a copy of the agent's token file"
                )
            }
            401 => match &self.token_error {
                Some(token_error) => bail!(
                    "{agent} needs its token, but {token_error}; run as a user who may read it, or give --token-file a copy"
                ),
                None => bail!(
                    "{agent} needs its token; give --token-file a file that holds it, or set GOODPUT_TOKEN_FILE"
                ),
            },
            _ if status.is_redirection() => bail!(
                "{agent} answered with a redirect, which goodput does not follow; give --agent the agent's direct URL"
            ),
            404 if is_from_agent && !path.starts_with("/api/v1/jobs/") => {
                bail!(
                    "{agent} does not serve {path}; leave any path out of --agent, or upgrade that agent"
                )
            }
            _ if is_from_agent => bail!("{agent} answered {status}: {}", printable(&body)),
            _ => bail!(
                "{agent} answered {status}, and does not look like a goodput agent; check --agent"
            ),
        }
        let parsed =
            serde_json::from_slice(&body).map_err(Into::into).and_then(from_untrusted_json);
        parsed.map_err(|error| {
            anyhow!(
                "cannot parse the response of {agent} ({error}); check that it is a goodput agent, \
                 and not a newer version than this command"
            )
        })
    }

    async fn send(&self, path: &str) -> Result<(StatusCode, HeaderMap, Vec<u8>)> {
        match &self.route {
            AgentRoute::Direct { http, url } => {
                let headers =
                    self.token.iter().map(|token| (AUTHORIZATION, token.clone())).collect();
                let request = async {
                    let response = http.get(format!("{url}{path}")).headers(headers).send().await?;
                    Ok((
                        response.status(),
                        response.headers().clone(),
                        response.bytes().await?.to_vec(),
                    ))
                };
                request
                    .await
                    .map_err(|error: reqwest::Error| explain_connection_error(url, error.into()))
            }
            AgentRoute::ApiServerProxy { api, proxy_path } => {
                let response =
                    api.through_proxy(&format!("{proxy_path}{path}"), self.token.as_ref()).await?;
                let (head, body) = response.into_parts();
                Ok((head.status, head.headers, body))
            }
        }
    }
}

/// Nothing answers at the agent's address.
#[derive(Debug)]
pub struct NoAgentError {
    pub cause: String,
}

impl std::fmt::Display for NoAgentError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{}\nStart one with `goodput agent`, name another with --agent URL, or read the whole cluster with \
             --kubernetes or --exchange-dir DIR. For log files, use `goodput report`.",
            self.cause
        )
    }
}

impl std::error::Error for NoAgentError {}

fn explain_connection_error(url: &str, error: anyhow::Error) -> anyhow::Error {
    let cause = error.root_cause().to_string();
    if cause.contains("certificate") {
        anyhow!(
            "{url} is not trusted ({cause}); give --ca-file the agent's certificate, or that of its certificate authority"
        )
    } else if cause.contains("corrupt message") {
        anyhow!("{url} does not use TLS; write http:// in place of https://")
    } else {
        NoAgentError { cause: format!("no agent answers at {url}: {cause}") }.into()
    }
}

/// Reads a token file, and returns the value of an `Authorization` header.
pub fn read_token(path: &Path) -> Result<HeaderValue> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TOKEN_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {path:?}"))?;
    bearer_header(&bytes).with_context(|| format!("cannot use {path:?}"))
}

/// Returns the value of an `Authorization` header for the contents of a token file or Secret.
pub fn bearer_header(token: &[u8]) -> Result<HeaderValue> {
    let (text, ..) = encoding_rs::UTF_8.decode(token);
    let token = text.trim_ascii().as_bytes();
    let is_one_line = !token.is_empty() && token.iter().all(|byte| matches!(byte, b' '..=b'~'));
    ensure!(is_one_line, "a token must be one line of ASCII");
    let mut value = HeaderValue::from_bytes(&[b"Bearer ", token].concat())?;
    value.set_sensitive(true);
    Ok(value)
}

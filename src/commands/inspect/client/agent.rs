//! Asks one agent, and says what to do when that fails.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::header::{AUTHORIZATION, SERVER};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;

use super::trust::Trust;
use crate::platform::kubernetes::CliClient;
use crate::util::text::printable;

/// The agent itself gives up after 30 s.
const PATIENCE: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct Agent {
    way: Way,
    token: Option<HeaderValue>,
    /// Why there is none, where one was looked for.
    lack: Option<String>,
}

#[derive(Clone)]
enum Way {
    Direct(Client, String),
    /// With the path of its pod's proxy.
    Kubernetes(CliClient, String),
}

impl Agent {
    pub(super) fn direct(
        trust: &Trust,
        url: Url,
        token: Option<HeaderValue>,
        lack: Option<String>,
    ) -> Result<Self> {
        let way = Way::Direct(trust.client(&url)?, url.as_str().trim_end_matches('/').to_owned());
        Ok(Self { way, token, lack })
    }

    pub(super) fn in_pod(
        visitor: &CliClient,
        path: String,
        token: Option<HeaderValue>,
        lack: Option<String>,
    ) -> Self {
        Self { way: Way::Kubernetes(visitor.clone(), path), token, lack }
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        let who = match &self.way {
            Way::Direct(_, url) => url,
            Way::Kubernetes(..) => "its pod",
        };
        let answer = tokio::time::timeout(PATIENCE, self.send(route)).await;
        let (status, headers, body) =
            answer.map_err(|_| anyhow!("{who} has not answered in {PATIENCE:?}"))??;
        let is_agent = headers.get(SERVER).is_some_and(|name| name == "goodput");
        let is_api_server = !is_agent && matches!(self.way, Way::Kubernetes(..));
        match status.as_u16() {
            200 => {}
            403 if is_api_server => bail!(
                "you may not get pods/proxy in the agents' namespace; docs/commands.md has the role that this needs"
            ),
            _ if is_api_server => {
                let message = serde_json::from_slice::<serde_json::Value>(&body).ok();
                let message = message.as_ref().and_then(|status| status["message"].as_str());
                bail!(
                    "the API server cannot reach its pod: {}",
                    printable(message.map_or(&body, str::as_bytes))
                )
            }
            401 if self.token.is_some() => {
                bail!("{who} does not take that token; give --token-file a copy of the agent's own")
            }
            401 => match &self.lack {
                Some(lack) => bail!(
                    "{who} needs its token, and {lack}; run as a user who may read it, or give --token-file a copy"
                ),
                None => bail!(
                    "{who} needs its token; give --token-file a file that holds it, or set GOODPUT_TOKEN_FILE"
                ),
            },
            _ if status.is_redirection() => bail!(
                "{who} answers with a redirect, which is not followed; give --agent the agent's own URL"
            ),
            404 if is_agent && !route.starts_with("/api/v1/jobs/") => {
                bail!(
                    "{who} does not serve {route}; leave any path out of --agent, or upgrade that agent"
                )
            }
            _ if is_agent => bail!("{who} answers {status}: {}", printable(&body)),
            _ => bail!("{who} answers {status}, and seems to be no goodput agent; check --agent"),
        }
        let read = serde_json::from_slice(&body).map_err(Into::into).and_then(super::typed);
        read.map_err(|error| anyhow!("cannot read what {who} answers ({error}); check that it is a goodput agent, and no newer than this command"))
    }

    async fn send(&self, route: &str) -> Result<(StatusCode, HeaderMap, Vec<u8>)> {
        match &self.way {
            Way::Direct(client, url) => {
                let headers =
                    self.token.iter().map(|token| (AUTHORIZATION, token.clone())).collect();
                let ask = async {
                    let answer =
                        client.get(format!("{url}{route}")).headers(headers).send().await?;
                    Ok((answer.status(), answer.headers().clone(), answer.bytes().await?.to_vec()))
                };
                ask.await.map_err(|error: reqwest::Error| explain(url, error.into()))
            }
            Way::Kubernetes(visitor, path) => {
                let answer =
                    visitor.through_proxy(&format!("{path}{route}"), self.token.as_ref()).await?;
                let (head, body) = answer.into_parts();
                Ok((head.status, head.headers, body))
            }
        }
    }
}

/// Nothing answers there at all.
#[derive(Debug)]
pub struct Absent(pub String);

impl std::fmt::Display for Absent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{}\nStart one with `goodput agent`, name another with --agent URL, or read the whole cluster with \
             --kubernetes or --exchange-dir DIR. For log files, use `goodput report`.",
            self.0
        )
    }
}

impl std::error::Error for Absent {}

fn explain(url: &str, error: anyhow::Error) -> anyhow::Error {
    let cause = error.root_cause().to_string();
    if cause.contains("certificate") {
        anyhow!(
            "{url} is not trusted ({cause}); give --ca-file its certificate, or its authority's"
        )
    } else if cause.contains("corrupt message") {
        anyhow!("{url} does not speak TLS; write http:// in place of https://")
    } else {
        Absent(format!("no agent answers at {url}: {cause}")).into()
    }
}

pub fn read_token(path: &Path) -> Result<HeaderValue> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(8192).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {path:?}"))?;
    bearer(&bytes).with_context(|| format!("cannot use {path:?}"))
}

pub fn bearer(token: &[u8]) -> Result<HeaderValue> {
    let (text, ..) = encoding_rs::UTF_8.decode(token);
    let token = text.trim_ascii().as_bytes();
    let is_one_line = !token.is_empty() && token.iter().all(|byte| matches!(byte, b' '..=b'~'));
    ensure!(is_one_line, "a token is one line of ASCII");
    let mut value = HeaderValue::from_bytes(&[b"Bearer ", token].concat())?;
    value.set_sensitive(true);
    Ok(value)
}

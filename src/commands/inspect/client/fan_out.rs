//! Finds a cluster's agents and asks them all at once, for what is not in the exchange.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::agent::{AgentClient, NoAgentError, bearer_header};
use super::options::parse_agent_url;
use super::{Client, Endpoint, from_untrusted_json, open_directory};
use crate::model::node::Node;
use crate::platform::kubernetes::{AgentPod, CliClient};

/// More would answer sooner in a large cluster, but take more sockets and load the API server more.
const MAX_CONCURRENT_AGENTS: usize = 64;
/// One node that hangs must not delay the table of all the others for long.
const AGENT_TIMEOUT: Duration = Duration::from_secs(15);
/// Further agents that fail are named without their errors.
const MAX_EXPLAINED_FAILURES: usize = 20;

/// The outcome of [`Client::ask_agents`]. Both lists are sorted by node name.
pub struct AgentReplies<T> {
    pub answered: Vec<(Node, T)>,
    pub unanswered: Vec<Unanswered>,
}

/// A node whose agent failed or timed out.
#[derive(Serialize)]
pub struct Unanswered {
    pub node: String,
    pub error: String,
}

/// Each node's name, with a client for its agent or the reason why there is none.
type AgentsByNode = Vec<(String, Result<AgentClient>)>;

impl Client {
    /// Calls `ask` for the agent of each of `nodes`, or for every agent if `nodes` is empty. A
    /// client of one agent always asks that agent. Failures become notes, unless no agent answers.
    pub async fn ask_agents<T>(
        &self,
        nodes: &[String],
        ask: impl AsyncFn(&AgentClient) -> Result<T>,
    ) -> Result<AgentReplies<T>> {
        let ask_with_node = async |agent: &AgentClient| {
            anyhow::Ok((agent.get::<Node>("/api/v1/node").await?, ask(agent).await?))
        };
        let mut labels_by_node = BTreeMap::<String, _>::new();
        let mut agents = match &self.endpoint {
            Endpoint::Agent(agent) => {
                let answered = vec![ask_with_node(agent).await?];
                return Ok(AgentReplies { answered, unanswered: Vec::new() });
            }
            Endpoint::ExchangeDirectory(root) => self.registered_agents(root)?,
            Endpoint::Kubernetes { api, agent_namespace } => {
                labels_by_node =
                    from_untrusted_json(serde_json::to_value(api.node_labels().await?)?)?;
                self.agent_pods(api, agent_namespace).await?
            }
        };
        agents.retain(|(node, _)| nodes.is_empty() || nodes.contains(node));
        for wanted in nodes {
            if agents.iter().all(|(node, _)| node != wanted) {
                agents.push((wanted.clone(), Err(anyhow!("no agent runs on that node"))));
            }
        }
        agents.sort_by_cached_key(|(node, _)| natural_sort_key(node));

        let requests =
            stream::iter(agents.into_iter().enumerate()).map(async |(index, (node, agent))| {
                let request = async { ask_with_node(&agent?).await };
                let reply = match tokio::time::timeout(AGENT_TIMEOUT, request).await {
                    Ok(reply) => reply,
                    Err(_) => Err(anyhow!("its agent did not answer within {AGENT_TIMEOUT:?}")),
                };
                (index, (node, reply))
            });
        let replies: BTreeMap<_, _> =
            requests.buffer_unordered(MAX_CONCURRENT_AGENTS).collect().await;
        let mut answered = Vec::new();
        let mut unanswered = Vec::new();
        for (name, reply) in replies.into_values() {
            match reply {
                Ok((mut node, answer)) => {
                    node.add_labels(labels_by_node.remove(&name).unwrap_or_default());
                    answered.push((node, answer));
                }
                Err(error) => {
                    // The advice of `NoAgentError` is for a user who asked a single agent.
                    let error = match error.downcast() {
                        Ok(NoAgentError { cause }) => cause,
                        Err(other) => format!("{other:#}"),
                    };
                    unanswered.push(Unanswered { node: name, error });
                }
            }
        }
        self.note_unanswered(&unanswered);
        if answered.is_empty() {
            bail!(
                "no agent has answered; check that the agents are running and can be reached from here"
            );
        }
        Ok(AgentReplies { answered, unanswered })
    }

    fn note_unanswered(&self, unanswered: &[Unanswered]) {
        let (explained, rest) = unanswered.split_at(unanswered.len().min(MAX_EXPLAINED_FAILURES));
        for Unanswered { node, error } in explained {
            self.note(format!("{node} is left out: {error}"));
        }
        if !rest.is_empty() {
            let names: Vec<&str> = rest.iter().map(|failure| failure.node.as_str()).collect();
            self.note(format!("these nodes are left out too: {}", names.join(", ")));
        }
    }

    /// Returns the agents that have registered their URLs in an exchange directory.
    fn registered_agents(&self, root: &Path) -> Result<AgentsByNode> {
        let mut agents = Vec::new();
        for registration in open_directory(root)?.registered_agents()? {
            let agent = parse_agent_url(&registration.url)
                .map_err(|_| anyhow!("its agent registered an invalid URL, `{}`", registration.url))
                .and_then(|url| AgentClient::direct(&self.http, url, self.token.clone(), None));
            agents.push((registration.node, agent));
        }
        if agents.is_empty() {
            bail!(
                "no agent has registered in {root:?}; give --exchange-dir the same directory as the agents"
            );
        }
        Ok(agents)
    }

    /// Returns the agents' pods in `namespace`. Other namespaces are not searched, because a tenant
    /// could give its own pod the agents' label.
    async fn agent_pods(&self, api: &CliClient, namespace: &str) -> Result<AgentsByNode> {
        let mut agents = Vec::new();
        let mut tokens_by_secret = BTreeMap::new();
        for AgentPod { node, secret, path } in api.agents(namespace).await? {
            let mut token = self.token.clone();
            let mut token_error = None;
            if token.is_none()
                && let Some(secret) = secret
            {
                if !tokens_by_secret.contains_key(&secret) {
                    let bytes = api.token(namespace, &secret).await?;
                    let header = bytes.and_then(|bytes| bearer_header(&bytes).ok());
                    tokens_by_secret.insert(secret.clone(), header);
                }
                token.clone_from(&tokens_by_secret[&secret]);
                token_error = Some(format!("you cannot read the Secret {namespace}/{secret}"));
            }
            let agent =
                path.map(|path| AgentClient::through_api_server(api, path, token, token_error));
            agents.push((node, agent.map_err(anyhow::Error::msg)));
        }
        if agents.is_empty() {
            bail!(
                "found no agent pods in the namespace {namespace}; give their namespace with --agent-namespace"
            );
        }
        Ok(agents)
    }
}

/// Returns a key by which `gpu-9` sorts before `gpu-10`: each run of digits starts with its length.
fn natural_sort_key(name: &str) -> Vec<Vec<u8>> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let length =
        |run: &[u8]| if run[0].is_ascii_digit() { run.len().min(254) as u8 } else { u8::MAX };
    runs.map(|run| [&[length(run)], run].concat()).collect()
}

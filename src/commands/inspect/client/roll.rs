//! A roll call: finds the cluster's agents and asks them all, for what only each of them knows.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::agent::{Absent, Agent, bearer};
use super::{Place, Source, open_folder, options, typed};
use crate::model::node::Node;
use crate::platform::kubernetes::{AgentPod, CliClient};

const AT_ONCE: usize = 64;
/// One node that hangs must not hold up the table of all the others for long.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_NAMED: usize = 20;

/// By the names of the nodes.
pub struct Answers<T> {
    pub given: Vec<(Node, T)>,
    pub silent: Vec<Silent>,
}

#[derive(Serialize)]
pub struct Silent {
    pub node: String,
    pub error: String,
}

impl Source {
    /// Asks those on the `wanted` nodes, or with none all. Fails only if none answers.
    pub async fn ask_each<T>(
        &self,
        wanted: &[String],
        ask: impl AsyncFn(&Agent) -> Result<T>,
    ) -> Result<Answers<T>> {
        let both = async |agent: &Agent| {
            anyhow::Ok((agent.get::<Node>("/api/v1/node").await?, ask(agent).await?))
        };
        let (mut agents, mut labels) = match &self.place {
            Place::Agent(agent) => {
                return Ok(Answers { given: vec![both(agent).await?], silent: Vec::new() });
            }
            Place::Folder(root) => {
                let all = open_folder(root)?.introductions()?.into_iter().map(|own| {
                    let url = options::url(&own.url)
                        .map_err(|_| anyhow!("`{}` is no agent's URL", own.url));
                    (
                        own.node,
                        url.and_then(|url| {
                            Agent::direct(&self.trust, url, self.token.clone(), None)
                        }),
                    )
                });
                let all: Vec<_> = all.collect();
                if all.is_empty() {
                    bail!(
                        "no agent has named itself in {root:?}; give --exchange-dir what the agents are given"
                    );
                }
                (all, BTreeMap::<String, _>::new())
            }
            Place::Kubernetes(visitor, namespace) => {
                let labels = typed(serde_json::to_value(visitor.node_labels().await?)?)?;
                (self.in_pods(visitor, namespace).await?, labels)
            }
        };
        let is_wanted = |node: &String| wanted.is_empty() || wanted.contains(node);
        agents.retain(|(node, _)| is_wanted(node));
        for node in wanted {
            if agents.iter().all(|(own, _)| own != node) {
                agents.push((node.clone(), Err(anyhow!("it has no agent"))));
            }
        }
        agents.sort_by_cached_key(|(node, _)| in_natural_order(node));
        let asked =
            stream::iter(agents.into_iter().enumerate()).map(async |(index, (node, agent))| {
                let answer = tokio::time::timeout(PATIENCE, async { both(&agent?).await }).await;
                (
                    index,
                    (
                        node,
                        answer.unwrap_or_else(|_| {
                            Err(anyhow!("it has not answered in {PATIENCE:?}"))
                        }),
                    ),
                )
            });
        let all: BTreeMap<_, _> = asked.buffer_unordered(AT_ONCE).collect().await;
        let (mut given, mut silent) = (Vec::new(), Vec::new());
        for (name, answer) in all.into_values() {
            match answer {
                Ok((mut node, own)) => {
                    node.add_labels(labels.remove(&name).unwrap_or_default());
                    given.push((node, own));
                }
                Err(error) => {
                    let error = error
                        .downcast()
                        .map_or_else(|other| format!("{other:#}"), |Absent(why)| why);
                    silent.push(Silent { node: name, error });
                }
            }
        }
        self.name(&silent);
        if given.is_empty() {
            bail!("no agent has answered");
        }
        Ok(Answers { given, silent })
    }

    fn name(&self, silent: &[Silent]) {
        let (explained, rest) = silent.split_at(silent.len().min(MAX_NAMED));
        explained
            .iter()
            .for_each(|Silent { node, error }| self.note(format!("{node} is left out: {error}")));
        if !rest.is_empty() {
            let names: Vec<&str> = rest.iter().map(|each| each.node.as_str()).collect();
            self.note(format!("these are left out too: {}", names.join(", ")));
        }
    }

    /// Only one namespace is searched, since a tenant may give any label to a pod of its own.
    async fn in_pods(
        &self,
        visitor: &CliClient,
        namespace: &str,
    ) -> Result<Vec<(String, Result<Agent>)>> {
        let (mut agents, mut tokens) = (Vec::new(), BTreeMap::new());
        for AgentPod { node, secret, path } in visitor.agents(namespace).await? {
            let (mut token, mut lack) = (self.token.clone(), None);
            if let Some(secret) = secret.filter(|_| token.is_none()) {
                if !tokens.contains_key(&secret) {
                    let read = visitor.token(namespace, &secret).await?;
                    tokens.insert(secret.clone(), read.and_then(|bytes| bearer(&bytes).ok()));
                }
                token.clone_from(&tokens[&secret]);
                lack = Some(format!("you cannot read the Secret {namespace}/{secret}"));
            }
            let agent = path.map(|path| Agent::in_pod(visitor, path, token, lack));
            agents.push((node, agent.map_err(anyhow::Error::msg)));
        }
        if agents.is_empty() {
            bail!(
                "there is no agent's pod in the namespace {namespace}; name theirs with --agent-namespace"
            );
        }
        Ok(agents)
    }
}

/// So that `gpu-9` comes before `gpu-10`.
fn in_natural_order(name: &str) -> Vec<Vec<u8>> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let length =
        |run: &[u8]| if run[0].is_ascii_digit() { run.len().min(254) as u8 } else { u8::MAX };
    runs.map(|run| [&[length(run)], run].concat()).collect()
}

//! The flags and environment variables that choose which agent or cluster a command connects to.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use reqwest::Url;

// `target` reads the variables of the first four flags. If clap read them, it would report a
// conflict between one flag and another flag's variable.
#[derive(Args, Clone)]
#[group(id = "source")]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Query the agent at this URL [default: this machine's, or http://127.0.0.1:9477] [env:
    /// GOODPUT_AGENT]
    #[arg(long, value_name = "URL", value_parser = parse_agent_url)]
    #[arg(conflicts_with_all = ["exchange_dir", "kubeconfig", "kubernetes"])]
    agent: Option<Url>,
    /// Query a whole cluster, through the directory that its agents share [env:
    /// GOODPUT_EXCHANGE_DIR]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "kubernetes"])]
    exchange_dir: Option<PathBuf>,
    /// Query the whole Kubernetes cluster of kubectl's current context [env: GOODPUT_KUBERNETES]
    #[arg(short, long)]
    kubernetes: bool,
    /// Query the whole Kubernetes cluster that this kubeconfig file names [env: GOODPUT_KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Only the jobs of this namespace, or of this Slurm user
    #[arg(short, long, value_name = "NAME", env = "GOODPUT_NAMESPACE")]
    pub namespace: Option<String>,
    /// The namespace of the agents' pods
    #[arg(long, value_name = "NAME", env = "GOODPUT_AGENT_NAMESPACE", default_value = "goodput")]
    pub agent_namespace: String,
    /// A file with the agents' token [default: the local agent's token file, or the agents' Secret]
    #[arg(long, value_name = "FILE", env = "GOODPUT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// A PEM file with the agents' certificate or its certificate authority [default: the system's
    /// authorities]
    #[arg(long, value_name = "FILE", env = "GOODPUT_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

/// What the user asked to connect to.
pub enum ClientTarget {
    LocalAgent,
    Agent(Url),
    ExchangeDirectory(PathBuf),
    Kubernetes { kubeconfig: Option<PathBuf> },
}

impl Options {
    /// Whether no flag or variable names an agent or a cluster.
    pub fn is_default(&self) -> bool {
        matches!(self.target(), Ok(ClientTarget::LocalAgent))
    }

    /// Returns what to connect to. Any of the flags overrides all of the variables.
    pub(super) fn target(&self) -> Result<ClientTarget> {
        let flags = [
            self.agent.clone().map(ClientTarget::Agent),
            self.exchange_dir.clone().map(ClientTarget::ExchangeDirectory),
            (self.kubernetes || self.kubeconfig.is_some())
                .then(|| ClientTarget::Kubernetes { kubeconfig: self.kubeconfig.clone() }),
        ];
        if let Some(target) = flags.into_iter().flatten().next() {
            return Ok(target);
        }
        if let Some(text) = variable("GOODPUT_AGENT") {
            return parse_agent_url(&text)
                .map(ClientTarget::Agent)
                .map_err(|error| anyhow!("GOODPUT_AGENT: {error}"));
        }
        let is_on = |text: &String| {
            ["1", "y", "yes", "t", "true", "on"].contains(&text.to_lowercase().as_str())
        };
        let variables = [
            variable("GOODPUT_EXCHANGE_DIR")
                .map(|root| ClientTarget::ExchangeDirectory(root.into())),
            variable("GOODPUT_KUBECONFIG")
                .map(|file| ClientTarget::Kubernetes { kubeconfig: Some(file.into()) }),
            variable("GOODPUT_KUBERNETES")
                .filter(is_on)
                .map(|_| ClientTarget::Kubernetes { kubeconfig: None }),
        ];
        Ok(variables.into_iter().flatten().next().unwrap_or(ClientTarget::LocalAgent))
    }
}

/// Returns an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Parses an agent's URL. A bare host name gets `http://` and the agent's default port.
pub fn parse_agent_url(text: &str) -> Result<Url, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| {
        port.starts_with(|c: char| c.is_ascii_digit()) && !port.ends_with(']')
    });
    let full_url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}{}", if has_port { "" } else { ":9477" })
    };
    match Url::parse(&full_url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) if url.password().is_some() || !url.username().is_empty() => {
            Err("do not put a token in the URL, where other users can see it; pass it with --token-file"
                .to_owned())
        }
        Some(url) if url.query().is_none() && url.fragment().is_none() => Ok(url),
        _ => Err("give a URL such as http://gpu-17:9477".to_owned()),
    }
}

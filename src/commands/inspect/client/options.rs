//! The flags that say whom to ask.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use reqwest::Url;

// The first four read their variables themselves, since to clap a variable conflicts with a flag.
#[derive(Args)]
#[group(id = "source")]
#[command(next_help_heading = "Whom to ask")]
pub struct Options {
    /// One agent [default: this machine's, or http://127.0.0.1:9477] [env: GOODPUT_AGENT]
    #[arg(long, value_name = "URL", value_parser = url)]
    #[arg(conflicts_with_all = ["exchange_dir", "kubeconfig", "kubernetes"])]
    agent: Option<Url>,
    /// The whole cluster, from the agents' shared folder [env: GOODPUT_EXCHANGE_DIR]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "kubernetes"])]
    exchange_dir: Option<PathBuf>,
    /// The whole cluster that kubectl would ask [env: GOODPUT_KUBERNETES]
    #[arg(short, long)]
    kubernetes: bool,
    /// The whole cluster that this file names [env: GOODPUT_KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Only the jobs of this namespace, or of this Slurm user
    #[arg(short, long, value_name = "NAME", env = "GOODPUT_NAMESPACE")]
    pub namespace: Option<String>,
    /// The namespace of the agents' pods
    #[arg(long, value_name = "NAME", env = "GOODPUT_AGENT_NAMESPACE", default_value = "goodput")]
    pub agent_namespace: String,
    /// A file with the agents' token [default: this machine's agent's, or their Secret]
    #[arg(long, value_name = "FILE", env = "GOODPUT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// A PEM file with the agents' certificate or its authority [default: the system's]
    #[arg(long, value_name = "FILE", env = "GOODPUT_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

pub enum Target {
    Local,
    Agent(Url),
    Folder(PathBuf),
    Kubernetes(Option<PathBuf>),
}

impl Options {
    /// Any flag beats any variable.
    pub(super) fn target(&self) -> Result<Target> {
        let flags = [
            self.agent.clone().map(Target::Agent),
            self.exchange_dir.clone().map(Target::Folder),
            (self.kubernetes || self.kubeconfig.is_some())
                .then(|| Target::Kubernetes(self.kubeconfig.clone())),
        ];
        if let Some(target) = flags.into_iter().flatten().next() {
            return Ok(target);
        }
        if let Some(text) = variable("GOODPUT_AGENT") {
            return url(&text)
                .map(Target::Agent)
                .map_err(|error| anyhow!("GOODPUT_AGENT: {error}"));
        }
        let is_on = |text: &String| {
            ["1", "y", "yes", "t", "true", "on"].contains(&text.to_lowercase().as_str())
        };
        let variables = [
            variable("GOODPUT_EXCHANGE_DIR").map(|root| Target::Folder(root.into())),
            variable("GOODPUT_KUBECONFIG").map(|file| Target::Kubernetes(Some(file.into()))),
            variable("GOODPUT_KUBERNETES").filter(is_on).map(|_| Target::Kubernetes(None)),
        ];
        Ok(variables.into_iter().flatten().next().unwrap_or(Target::Local))
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A bare host gets the usual scheme and port.
pub fn url(text: &str) -> Result<Url, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| {
        port.starts_with(|c: char| c.is_ascii_digit()) && !port.ends_with(']')
    });
    let whole = match text.contains("://") {
        true => text.to_owned(),
        false => format!("http://{text}{}", if has_port { "" } else { ":9477" }),
    };
    match Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) if url.password().is_some() || !url.username().is_empty() => {
            Err("other users can read a command line; put the token in a file, for --token-file"
                .to_owned())
        }
        Some(url) if url.query().is_none() && url.fragment().is_none() => Ok(url),
        _ => Err("write it as in http://gpu-17:9477".to_owned()),
    }
}

//! Finds the agent on this machine by reading that agent's settings.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use reqwest::Url;

use super::options::variable;
use crate::commands::agent::config::file::ConfigFile;
use crate::commands::agent::config::{exchange, node};
use crate::output::server;

/// Where the Debian package puts the agent's configuration file.
const PACKAGED_CONFIG: &str = "/etc/goodput/goodput.yaml";

/// How to reach the agent on this machine.
pub struct LocalAgent {
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub exchange_dir: Option<PathBuf>,
}

impl LocalAgent {
    /// Reads the agent's variables, and the file that `GOODPUT_CONFIG` names or else the packaged
    /// one. Unknown keys are left for the agent to refuse.
    pub fn find() -> Result<Self> {
        let file = match variable("GOODPUT_CONFIG") {
            Some(path) => ConfigFile::read(Path::new(&path))?,
            None => ConfigFile::read(Path::new(PACKAGED_CONFIG)).unwrap_or_default(),
        };
        Self::from_settings(&file).map_err(|error| {
            anyhow!(
                "{error:#}\nCorrect this machine's agent settings, or name an agent with --agent."
            )
        })
    }

    fn from_settings(file: &ConfigFile) -> Result<Self> {
        let listen = variable("GOODPUT_LISTEN").map(|text| text.parse()).transpose();
        let variables =
            node::Options { listen: listen.context("GOODPUT_LISTEN")?, ..node::Options::default() };
        let mut address = variables.resolve(file.options()?).listen;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let access: server::Options = file.options()?;
        let certificate = variable("GOODPUT_TLS_CERT").map(PathBuf::from).or(access.tls_cert);
        let scheme = if certificate.is_some() { "https" } else { "http" };
        Ok(Self {
            url: Url::parse(&format!("{scheme}://{address}"))?,
            token_file: access.token_file,
            certificate,
            exchange_dir: file.options::<exchange::Options>()?.exchange_dir,
        })
    }
}

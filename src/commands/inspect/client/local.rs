//! This machine's agent, as its own settings describe it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::Url;
use serde::Deserialize;

use super::options::variable;
use crate::util::yaml;

/// Where the .deb puts them.
const PACKAGED: &str = "/etc/goodput/goodput.yaml";

pub struct Local {
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub exchange_dir: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    listen: Option<String>,
    #[serde(alias = "token_file")]
    token_file: Option<PathBuf>,
    #[serde(alias = "tls_cert")]
    tls_cert: Option<PathBuf>,
    #[serde(alias = "exchange_dir")]
    exchange_dir: Option<PathBuf>,
}

impl Local {
    pub fn find() -> Result<Self> {
        let (origin, text) = match variable("GOODPUT_CONFIG") {
            Some(path) => (path.clone(), yaml::read(Path::new(&path))?),
            None => (PACKAGED.to_owned(), yaml::read(Path::new(PACKAGED)).unwrap_or_default()),
        };
        let help = "Correct it, or name the agent with --agent.";
        let file = yaml::parse::<Option<File>>(&origin, &text, help)?.unwrap_or_default();
        let listen =
            variable("GOODPUT_LISTEN").or(file.listen).unwrap_or("127.0.0.1:9477".to_owned());
        let address = listen.to_socket_addrs().ok().and_then(|mut all| all.next());
        let mut address = address.with_context(|| {
            format!("this machine's agent is to listen on `{listen}`, which is no address; name it with --agent")
        })?;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let certificate = variable("GOODPUT_TLS_CERT").map(PathBuf::from).or(file.tls_cert);
        let scheme = if certificate.is_some() { "https" } else { "http" };
        let url = Url::parse(&format!("{scheme}://{address}"))?;
        Ok(Self { url, token_file: file.token_file, certificate, exchange_dir: file.exchange_dir })
    }
}

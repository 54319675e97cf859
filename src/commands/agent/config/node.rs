//! The settings that identify this agent: its node's name, its address and its tags.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde::Deserialize;

use crate::util::flags;
use crate::util::host::host_name;
use crate::util::labels::check_attribute_name;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9477);

#[derive(Args, Default, Deserialize)]
#[group(id = "node")]
#[serde(default, rename_all = "kebab-case")]
pub struct Options {
    /// Serve the page, the API, metrics and health on this address [default: 127.0.0.1:9477]
    #[arg(long, value_name = "ADDR", env = "GOODPUT_LISTEN")]
    #[serde(deserialize_with = "flags::value")]
    pub listen: Option<Address>,
    /// This node's name [default: the host name]
    #[arg(long, value_name = "NAME", env = "GOODPUT_NODE_NAME")]
    pub node_name: Option<String>,
    /// Add this attribute to every job's metrics and spans, as in cluster=east
    #[arg(long, value_name = "KEY=VALUE", env = "GOODPUT_TAG", value_delimiter = ',')]
    #[serde(deserialize_with = "flags::pairs")]
    pub tag: Vec<Tag>,
}

pub struct Settings {
    pub listen: SocketAddr,
    pub name: String,
    pub tags: BTreeMap<String, String>,
}

impl Options {
    /// Tags are merged key by key, so `--tag` adds to those in the file.
    pub fn resolve(self, file: Self) -> Settings {
        let tags = file.tag.into_iter().chain(self.tag);
        Settings {
            listen: self.listen.or(file.listen).map_or(DEFAULT_ADDRESS, |address| address.0),
            name: self.node_name.or(file.node_name).unwrap_or_else(host_name),
            tags: tags.map(|tag| (tag.key, tag.value)).collect(),
        }
    }
}

impl Settings {
    /// Returns a name that differs between agents and survives a restart.
    ///
    /// Agents on one host have the same default name, so an unusual port is appended to it. Port 0
    /// is not, since the port that the system picks would start new series at each restart.
    pub fn instance_name(&self) -> String {
        let port = self.listen.port();
        let needs_port = self.name == host_name() && ![DEFAULT_ADDRESS.port(), 0].contains(&port);
        if needs_port { format!("{}:{port}", self.name) } else { self.name.clone() }
    }
}

/// The value of `--listen`. A host name is resolved to its first address.
#[derive(Clone, Copy)]
pub struct Address(SocketAddr);

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        first.map(Self).with_context(|| {
            format!("`{text}` is not an address; write a host and a port, as in 127.0.0.1:9477")
        })
    }
}

/// One entry of `--tag`.
#[derive(Clone)]
pub struct Tag {
    key: String,
    value: String,
}

impl FromStr for Tag {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=') {
            Some((key, value)) if !key.is_empty() => {
                Ok(Self { key: check_attribute_name(key)?, value: value.to_owned() })
            }
            _ => bail!("`{text}` is not a tag; write KEY=VALUE, as in cluster=east"),
        }
    }
}

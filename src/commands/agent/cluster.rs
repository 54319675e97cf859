//! The flags for the exchange, and the start of all that reaches beyond this node.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::config::Config;
use crate::cluster::{ClusterSync, SyncContext};
use crate::model::snapshot::Timestamp;
use crate::output::progress::ExportTracker;
use crate::platform::exchange::{AgentRegistration, Backend, DirectoryBackend};
use crate::platform::kubernetes::{self, Cluster, CrdBackend, Watch, WorkloadWatcher};
use crate::state::registry::Registry;
use crate::util::time;

#[derive(Args, Default)]
#[group(id = "exchange")]
pub struct Options {
    /// A folder on a shared file system, through which agents share the jobs that span nodes
    #[arg(long, value_name = "DIR", env = "GOODPUT_EXCHANGE_DIR")]
    pub exchange_dir: Option<PathBuf>,
    /// With --kubernetes, write nothing to the API server: each node exports what it sees
    #[arg(long, value_name = "BOOL", env = "GOODPUT_NO_EXCHANGE")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub no_exchange: Option<bool>,
    /// Of a sweep, export only the sums and not each trial
    #[arg(long, value_name = "BOOL", env = "GOODPUT_GROUP_SUMS_ONLY")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub group_sums_only: Option<bool>,
}

#[derive(Clone, PartialEq)]
pub enum Exchange {
    None,
    Folder(PathBuf),
    Kubernetes,
}

impl Options {
    /// Also returns whether only a sweep's sums are exported.
    pub fn resolve(
        self,
        file: Self,
        kubernetes: &kubernetes::Settings,
    ) -> Result<(Exchange, bool)> {
        let is_off = self.no_exchange.or(file.no_exchange).unwrap_or(false);
        let exchange = match self.exchange_dir.or(file.exchange_dir) {
            Some(_) if is_off => {
                bail!("--exchange-dir and --no-exchange contradict each other; drop one")
            }
            Some(folder) => Exchange::Folder(folder),
            None if kubernetes.is_on && !is_off => Exchange::Kubernetes,
            None => Exchange::None,
        };
        Ok((exchange, self.group_sums_only.or(file.group_sums_only).unwrap_or(false)))
    }
}

/// The watch of this node's pods, and the agent's part in the exchange, where there are any.
pub async fn join(
    config: &Config,
    fleet: &Arc<Registry>,
    exported: &Arc<ExportTracker>,
    address: SocketAddr,
) -> Result<(Option<Watch>, Option<ClusterSync>)> {
    let settings = &config.kubernetes;
    if !settings.is_on && config.exchange == Exchange::None {
        return Ok((None, None));
    }
    let node = config.node_name.clone().filter(|name| !name.is_empty());
    let node = node.context("this node has no name; give it one with --node-name")?;
    let cluster = match settings.is_on {
        true => Some(Cluster::connect(settings.kubeconfig.as_deref()).await?),
        false => None,
    };
    let watch = cluster.as_ref().map(|cluster| fleet.pods.watch(cluster, &node));
    if watch.is_some() {
        fleet.pods.first_word().await;
    }
    let carrier: Box<dyn Backend> = match (&config.exchange, &cluster) {
        (Exchange::Folder(root), _) => {
            // Its parent must exist: where that is missing, the file system is not mounted.
            _ = std::fs::create_dir(root);
            Box::new(DirectoryBackend::new(root, &node))
        }
        (Exchange::Kubernetes, Some(cluster)) => {
            Box::new(CrdBackend::new(cluster.clone(), settings.lease_namespace.as_deref()))
        }
        _ => return Ok((watch, None)),
    };
    let scheme = if config.access.tls_cert.is_some() { "https" } else { "http" };
    let host = if address.ip().is_unspecified() {
        format!("{node}:{}", address.port())
    } else {
        address.to_string()
    };
    let introduction = AgentRegistration {
        node: node.clone(),
        url: format!("{scheme}://{host}"),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        since: Some(Timestamp(time::now())),
        written: None,
    };
    let overseer = cluster.map(|cluster| WorkloadWatcher::new(cluster, &node));
    let post = SyncContext {
        carrier,
        overseer,
        fleet: fleet.clone(),
        exported: exported.clone(),
        node,
        rng: fastrand::Rng::new(),
    };
    Ok((watch, Some(ClusterSync::new(post, Some(introduction)))))
}

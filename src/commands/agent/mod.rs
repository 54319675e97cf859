//! `goodput agent`: a thread reads each kind of input, one stores what they have read, and
//! others serve and export it. The main one keeps the connections and answers probes.

mod cluster;
pub mod config;
pub mod state_dir;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::{Level, info};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cluster::ClusterSync;
use crate::collect::files::{self, Scope};
use crate::collect::{gpu_attribution, journal, profile_reload, slurm};
use crate::output::feed::Feed;
use crate::output::metrics::hardware::Hardware;
use crate::output::otlp::Otlp;
use crate::output::server::{Access, Server};
use crate::platform::kubernetes::Pods;
use crate::platform::nvml::Gpus;
use crate::platform::profile_dir::ProfileDir;
use crate::platform::systemd::Systemd;
use crate::state::agent_state::AgentState;
use crate::state::compactor;
use crate::util::worker::{self, Worker};
use config::Config;
pub use config::Options;

pub fn run(options: Options) -> Result<()> {
    let config = options.resolve()?;
    start_logging(Level::INFO)?;
    run_with(config, None, &|_| ())
}

/// For the demo, whose jobs and GPUs are made up. `welcome` is told where it listens.
pub fn run_simulated(options: Options, gpus: Gpus, welcome: &dyn Fn(SocketAddr)) -> Result<()> {
    let mut config = options.resolve()?;
    config.jobs.accounting.is_simulated = true;
    start_logging(Level::WARN)?;
    run_with(config, Some(gpus), welcome)
}

fn run_with(config: Config, gpus: Option<Gpus>, welcome: &dyn Fn(SocketAddr)) -> Result<()> {
    share_one_heap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(2)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work(config, gpus, welcome));
    // A look-up of the collector's name that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// glibc gives each thread a heap, and each keeps its own peak. The threads here mostly sleep.
#[allow(unsafe_code, reason = "no safe call sets this, and the environment is read too early")]
fn share_one_heap() {
    // SAFETY: it takes no pointer, and only sets a limit, under the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

pub fn log_level() -> Result<Level> {
    std::env::var("GOODPUT_LOG").ok().filter(|text| !text.is_empty()).map_or(
        Ok(Level::INFO),
        |text| {
            text.parse().map_err(|_| {
                anyhow!("GOODPUT_LOG is `{text}`; use error, warn, info, debug or trace")
            })
        },
    )
}

fn start_logging(usual: Level) -> Result<()> {
    let level = Some(log_level()?).filter(|level| *level != Level::INFO).unwrap_or(usual);
    let of_libraries = if level == Level::TRACE { Level::DEBUG } else { level.min(Level::WARN) };
    let filter = Targets::new().with_default(of_libraries).with_target("goodput", level);
    // It tells of each retry, where the agent tells of the failure once.
    let filter =
        if level == Level::TRACE { filter } else { filter.with_target("kube", LevelFilter::OFF) };
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false))
        .with(filter)
        .init();
    Ok(())
}

async fn work(config: Config, gpus: Option<Gpus>, welcome: &dyn Fn(SocketAddr)) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let access = Access::open(&config.access, config.node.listen)?;
    let profile_dir = ProfileDir::open(config.inputs.profiles.as_deref())?;
    let state = AgentState::new(config.job_settings(), Arc::new(profile_dir.library()?));
    let AgentState { registry, profiles, cluster_link, journal_position } = state.clone();
    let pods = Arc::new(Pods::new(config.kubernetes.clone()));
    let gpus = gpus.map_or_else(|| Gpus::start(config.gpu.clone()), Ok)?;
    let (holders, holdings) = gpu_attribution::start(
        config.gpu_attribution.clone(),
        config.gpu.interval,
        registry.clone(),
        gpus.clone(),
    )?;
    let hardware = Hardware::new(gpus, holdings, config.gpu.exports_hardware);
    let feed = Arc::new(Feed::new(
        Arc::new(state.clone()),
        registry.health().clone(),
        hardware,
        config.node.tags.clone(),
    )?);
    let otlp = Otlp::from_env(feed.clone(), &config.identity())?;
    let keeper = state_dir::open(&config, &state, &feed)?;
    let server = Server::bind(config.node.listen, access, feed.clone())?;
    welcome(server.address()?);
    let systemd = Systemd::from_env();

    let (_pod_watch, sharing) =
        cluster::join(&config, &state, &pods, &feed.exported, server.address()?).await?;

    let follow_files =
        |scope| files::start(scope, registry.clone(), profiles.clone(), pods.clone());
    let mut inputs = vec![follow_files(Scope::Paths(config.inputs.logs))?, holders];
    if config.inputs.profiles.is_some() {
        inputs.push(profile_reload::start(
            profile_dir,
            profiles.clone(),
            registry.health().clone(),
        )?);
    }
    if let Some(root) = config.kubernetes.pod_volumes {
        inputs.push(follow_files(Scope::Volumes(root))?);
    }
    if let Some(selection) = config.inputs.journal {
        inputs.push(journal::start(
            selection,
            registry.clone(),
            profiles.clone(),
            journal_position,
        )?);
    }
    if config.inputs.slurm {
        inputs.extend(slurm::start(registry.clone(), profiles)?);
    }
    let compactor = [compactor::start(registry.clone(), cluster_link, feed.exported.clone())?];
    let (keeper, exports) = ([keeper.start()?], otlp.start()?);
    let sharing = Vec::from_iter(sharing.map(ClusterSync::start).transpose()?);
    let mut ends: JoinSet<&str> =
        inputs.iter().chain(&compactor).chain(&keeper).chain(&sharing).map(Worker::ended).collect();
    let outcome = tokio::select! {
        never = server.run() => match never {},
        never = systemd.report(registry.health()) => match never {},
        never = cluster::report_pod_watch(&pods, registry.health()) => match never {},
        Some(Ok(name)) = ends.join_next() => Err(anyhow!("the thread `{name}` stopped")),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    systemd.stopping();
    info!("stopping: reading what is left, and exporting once more");
    worker::stop(&inputs).await;
    worker::stop(&compactor).await;
    registry.request_persist();
    exports.flush().await;
    worker::stop(&sharing).await;
    worker::stop(&keeper).await;
    outcome
}

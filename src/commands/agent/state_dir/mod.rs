//! Chooses the agent's state directory, and restores the state from it.
//!
//! A directory that the user names must work, or the agent does not start. The default directory
//! is a best effort: where it cannot be used, the agent warns and runs without state.
//!
//! The settings may have changed since the state was written. `disabled_inputs` deals with stored
//! sources whose input has been turned off.

mod disabled_inputs;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tracing::{info, warn};

use super::config::Config;
use super::config::state::StateDir;
use crate::output::feed::Feed;
use crate::output::server;
use crate::platform::logfile::discover::{self, LinkPolicy};
use crate::platform::store;
use crate::state::agent_state::AgentState;
use crate::state::persist::Persister;
use crate::state::registry::Registry;
use crate::util::fixable::Fixable;
use crate::util::sync::lock;
use crate::util::text::stable_hash;
use crate::util::{time, worker};

/// A stopping agent frees its port first, and its state only after its last export.
const MAX_WAIT_FOR_STOPPING_AGENT: Duration = Duration::from_secs(30);
/// A hung mount under `--logs` must not keep the agent from starting.
const MAX_WAIT_FOR_LOG_SEARCH: Duration = Duration::from_secs(5);
const ESCAPED_IN_NODE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What the user loses without state, for the agent's log and for `goodput doctor`.
pub const COST_OF_NO_STATE: &str =
    "a restart reads the logs again, sends their spans again, and forgets logs that are gone";

/// Opens the state that the settings ask for, and gives its contents to the registry and the feed.
pub fn open(config: &Config, state: &AgentState, feed: &Arc<Feed>) -> Result<Persister> {
    let persister = restore(config, state, feed)?;
    disabled_inputs::reconcile(&state.registry, config, time::now());
    Ok(persister)
}

fn restore(config: &Config, state: &AgentState, feed: &Arc<Feed>) -> Result<Persister> {
    let open_in =
        |directory: Option<&Path>| Persister::open(directory, state.clone(), feed.clone());
    match &config.state_dir {
        StateDir::Given(directory) => open_in(Some(directory)),
        StateDir::Off => {
            info!("keeping no state, as --no-state asks: {COST_OF_NO_STATE}");
            open_in(None)
        }
        StateDir::Default => {
            let opened = default_directory(config).and_then(|directory| {
                wait_for_stopping_agent(&directory, config.node.listen);
                let persister = open_in(Some(&directory))?;
                info!("keeping the state in {directory:?}");
                forget_logs_no_longer_given(&state.registry, &config.inputs.logs);
                Ok(persister)
            });
            opened.or_else(|error| {
                warn!("keeping no state, so {COST_OF_NO_STATE}: {error:#}");
                open_in(None)
            })
        }
    }
}

/// Returns this agent's directory below the user's state directory. It need not exist yet.
pub fn default_directory(config: &Config) -> Result<PathBuf> {
    // systemd separates a unit's directories with colons. The XDG specification says to ignore
    // relative paths.
    let systemd = env::var_os("STATE_DIRECTORY").and_then(|paths| env::split_paths(&paths).next());
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let home = env::var_os("HOME").map(|home| Path::new(&home).join(".local/state"));
    let base = [systemd, xdg, home].into_iter().flatten().find(|path| path.is_absolute());
    let base = base.context(Fixable::new(
        "neither XDG_STATE_HOME nor HOME is set",
        "set one, or --state-dir",
    ))?;
    let directory = base.join("goodput").join(agent_name(config));

    // `sudo -E` keeps HOME, and root's directories in it would lock its owner out.
    let existing = directory.ancestors().find_map(|path| Some((path, path.metadata().ok()?)));
    if let Some((path, metadata)) = existing
        && ![0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid())
    {
        bail!(Fixable::new(
            format!("{} belongs to another user", path.display()),
            "set --state-dir"
        ));
    }
    Ok(directory)
}

/// Returns a name that is the same after a restart, and differs between agents that can run at
/// once. It includes the node's name because the nodes of a cluster often share their home
/// directories.
fn agent_name(config: &Config) -> String {
    let node = utf8_percent_encode(&config.node.name, ESCAPED_IN_NODE_NAME);
    let ip = config.node.listen.ip();
    let port = config.node.listen.port();
    if port == 0 {
        // The port differs at each start, so only the inputs tell such agents apart.
        format!("{node}-inputs-{:016x}", hash_of_inputs(config))
    } else if ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST {
        // 127.0.0.1 and 0.0.0.0 share a name, so opening the port to the network keeps the state.
        format!("{node}-{port}")
    } else {
        format!("{node}-{ip}-{port}")
    }
}

fn hash_of_inputs(config: &Config) -> u64 {
    let paths =
        config.inputs.logs.iter().map(|path| std::path::absolute(path).unwrap_or(path.clone()));
    let mut inputs: BTreeSet<Vec<u8>> =
        paths.map(|path| path.into_os_string().into_encoded_bytes()).collect();
    let units = config.inputs.journal.iter().flat_map(|selection| &selection.units);
    inputs.extend(units.map(|unit| format!("journal {unit}").into_bytes()));
    if config.inputs.slurm {
        inputs.insert(b"slurm".to_vec());
    }
    stable_hash(&inputs.iter().map(Vec::as_slice).collect::<Vec<_>>()) as u64
}

/// Waits for a previous agent to release `directory`. An agent that has locked the directory but
/// does not listen on the port is taken to be stopping.
fn wait_for_stopping_agent(directory: &Path, address: SocketAddr) {
    let is_stopping = || {
        address.port() != 0 && store::is_locked(directory) && server::bind_socket(address).is_ok()
    };
    if is_stopping() {
        info!("waiting for the previous agent to release {directory:?}");
        let deadline = Instant::now() + MAX_WAIT_FOR_STOPPING_AGENT;
        while is_stopping() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Removes the stored sources whose files exist, but are not under the paths `given` by `--logs`.
///
/// The previous agent on this port may have followed other logs. Nothing reads those any more, so
/// their jobs would be listed as stalled. A log that has been deleted is kept, since the state is
/// all that is left of it.
fn forget_logs_no_longer_given(registry: &Registry, given: &[PathBuf]) {
    let mut stored = Vec::new();
    for (_, source) in registry.sources() {
        let meta = lock(&source).meta().clone();
        if meta.is_under_logs()
            && let Some(file) = meta.position.file()
        {
            stored.push((PathBuf::from(&file.path), source));
        }
    }
    if stored.is_empty() {
        return;
    }
    let paths: Vec<PathBuf> = stored.iter().map(|(path, _)| path.clone()).collect();
    let given = given.to_vec();
    let (sender, receiver) = mpsc::channel();
    _ = worker::spawn_detached("log-search", move || {
        _ = sender.send(existing_outside(paths, &given))
    });
    let outside = receiver.recv_timeout(MAX_WAIT_FOR_LOG_SEARCH).unwrap_or_default();
    for (_, source) in stored.iter().filter(|(path, _)| outside.contains(path)) {
        registry.remove_source(source);
    }
    if !outside.is_empty() {
        info!("forgot {} stored log(s) that --logs no longer names", outside.len());
    }
}

/// Returns the `paths` that exist but that a search of `given` does not find.
fn existing_outside(paths: Vec<PathBuf>, given: &[PathBuf]) -> BTreeSet<PathBuf> {
    let found = discover::find(given, LinkPolicy::All);
    if found.errors.iter().any(|(_, error)| error.kind() != std::io::ErrorKind::NotFound) {
        // A directory that could not be searched may contain any of the paths.
        return BTreeSet::new();
    }
    let followed: BTreeSet<PathBuf> = found.logs.into_iter().map(|log| log.path).collect();
    paths.into_iter().filter(|path| !followed.contains(path) && path.exists()).collect()
}

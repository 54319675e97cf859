//! `goodput demo --serve`: the real agent, on a simulated node.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Command, FromArgMatches};

use super::Options;
use super::node::{GPUS, SimulatedNode};
use crate::commands::agent;
use crate::platform::nvml::Simulator;
use crate::util::time;

/// How often the simulated node's files and GPU readings are updated.
const TICK: Duration = Duration::from_millis(500);

/// Simulates the node on one thread and runs the agent on this one, until a signal stops the agent.
pub fn run(options: &Options) -> Result<()> {
    let remedy = "cannot write the simulated logs; set TMPDIR to a directory with 10 MiB free";
    let directory = tempfile::Builder::new().prefix("goodput-demo-").tempdir().context(remedy)?;
    let settings = settings(options, directory.path())?;
    let mut node = SimulatedNode::new(directory.path(), time::now()).context(remedy)?;
    let mut simulator = Simulator::new(GPUS, "Simulated H100");
    let gpus = simulator.gpus();
    // Nothing is sent. The simulation ends when `alive` is dropped.
    let (alive, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                simulator.sample(|gpu| node.readings(gpu));
                if ended.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                if let Err(error) = node.advance(time::now()) {
                    return eprintln!("goodput: {remedy}: {error}");
                }
            }
        });
        let _alive = alive;
        agent::run_simulated(settings, gpus, &|address| print_welcome(address, directory.path()))
    })
}

/// Returns the agent's options for the simulated node under `root`.
///
/// Environment variables are ignored, since they may name the state or the exchange of a real
/// agent.
fn settings(options: &Options, root: &Path) -> Result<agent::Options> {
    let mut flags: Vec<OsString> = Vec::new();
    let mut add = |flag: &str, value: OsString| flags.extend([flag.into(), value]);
    add("--logs", root.join("pods").into());
    add("--proc-root", root.join("proc").into());
    add("--cgroup-root", root.join("cgroup").into());
    add("--pod-resources-socket", root.join("no-kubelet").into());
    add("--node-name", "demo-node".into());
    add("--tag", "simulated=true".into());
    add("--gpu-price", "2.5".into());
    add("--gpu-interval", "2s".into());
    options.listen.iter().for_each(|address| add("--listen", address.into()));
    options.token_file.iter().for_each(|file| add("--token-file", file.into()));
    flags.push("--no-state".into());
    flags.extend(options.insecure_no_token.then(|| "--insecure-no-token".into()));
    let command = agent::Options::augment_args(Command::new("goodput demo --serve"));
    let command = command.no_binary_name(true).mut_args(|arg| arg.env(None));
    Ok(agent::Options::from_arg_matches(&command.get_matches_from(flags))?)
}

fn print_welcome(address: SocketAddr, root: &Path) {
    eprintln!(
        "
This is the real agent on a simulated node: its jobs, GPUs and prices are made up.
chat-sft will crash in a minute, and go back to its last checkpoint.
vit-large waited for data, and pretrain-70b was slow for three hours.

  The page   http://{address}/
  A shell    goodput watch --agent http://{address}
             also try jobs, describe JOB, checkpoints JOB, gpus, nodes, usage and metrics
  The API    curl http://{address}/api/v1/jobs
  The logs   goodput report {}

Ctrl-C stops the demo and removes its logs.",
        root.join("pods").display()
    );
}

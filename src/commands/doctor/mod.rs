//! `goodput doctor`: tries what the agent would do with the same settings, and says how to fix what
//! fails. It changes nothing and takes no lock, so it is safe to run beside the agent.
//!
//! `check` defines a result, and `print` shows the results. Each other file checks one part of the
//! setup, and `run_checks` lists them all.

mod check;
mod clock;
mod cluster;
mod collector;
mod gpus;
mod inputs;
mod port;
mod print;
mod state;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;

use super::agent::config::{self, Config};
use crate::platform::profile_dir::ProfileDir;
use crate::util::worker;
use check::{Check, Outcome};

/// How long to wait for the checks, which run in parallel. A dead mount or a hung driver would
/// otherwise keep doctor from printing anything.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
#[group(id = "doctor")]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: config::Options,
}

pub fn run(options: Options) -> Result<()> {
    let checks = run_checks(options.agent);
    // A closed pipe must not turn a failure into a success.
    if let Err(error) = print::print(&checks, options.json)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    match checks.iter().filter(|check| check.outcome == Outcome::Failed).count() {
        0 => Ok(()),
        failed => bail!("{failed} of {} checks failed", checks.len()),
    }
}

fn run_checks(options: config::Options) -> Vec<Check> {
    const NAME: &str = "configuration";
    let file = options
        .config
        .as_ref()
        .map_or("no configuration file".to_owned(), |file| format!("{file:?}"));
    let config = match super::agent::log_level().and_then(|_| options.resolve()) {
        Ok(config) => Arc::new(config),
        Err(error) => {
            return vec![Check::from_error(
                NAME,
                &error,
                "correct that setting, and run doctor again for the other checks",
            )];
        }
    };
    let uid = nix::unistd::geteuid();
    let user = nix::unistd::User::from_uid(uid).ok().flatten();
    let user = user.map_or(format!("user {uid}"), |user| user.name);
    let mut checks = vec![Check::ok(NAME, format!("{file}, checked as {user}"))];

    // To add a check, write an `async fn(&Config) -> Vec<Check>` and list it here. It may block.
    let started = [
        start("profiles", &config, profiles),
        start("logs", &config, inputs::logs),
        start("event files", &config, inputs::event_files),
        start("journal", &config, inputs::journal),
        start("Slurm", &config, inputs::slurm),
        start("NVML", &config, gpus::check),
        start("state", &config, state::check),
        start("API server", &config, cluster::kubernetes),
        start("exchange", &config, cluster::exchange_directory),
        start("port", &config, port::check),
        start("collector", &config, collector::check),
        start("clock", &config, clock::check),
    ];
    checks.extend(started.into_iter().flat_map(|finish| finish()));
    checks.extend(clock::against_peers(&checks));
    checks
}

/// Starts `check` on a new thread. Returns a function that waits for the check's results.
fn start(
    name: &'static str,
    config: &Arc<Config>,
    check: impl AsyncFnOnce(&Config) -> Vec<Check> + Send + 'static,
) -> Box<dyn FnOnce() -> Vec<Check>> {
    let config = config.clone();
    let deadline = Instant::now() + CHECK_TIMEOUT;
    let (sender, result) = mpsc::channel();
    _ = worker::spawn_detached(name, move || {
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
            _ = sender.send(runtime.block_on(check(&config)));
        }
    });
    Box::new(move || {
        let result = result.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        result.unwrap_or_else(|error| {
            vec![match error {
                RecvTimeoutError::Timeout => Check::failed(
                    name,
                    format!("no result after {} s", CHECK_TIMEOUT.as_secs()),
                    "look for a hung mount, server or driver, which would block the agent too",
                ),
                RecvTimeoutError::Disconnected => Check::failed(
                    name,
                    "the check could not run",
                    "raise the limits on threads and open files; if they are already high, please report this as a bug",
                ),
            }]
        })
    })
}

fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

async fn profiles(config: &Config) -> Vec<Check> {
    const NAME: &str = "profiles";
    let library = ProfileDir::open(config.inputs.profiles.as_deref())
        .and_then(|directory| directory.library());
    vec![match library {
        Ok(library) => {
            let count = library.profiles.iter().filter(|profile| !profile.fragment).count();
            let seen = match &config.inputs.profiles {
                Some(directory) => format!("{count} loaded, including those in {directory:?}"),
                None => format!("{count} loaded, all built in"),
            };
            Check::ok(NAME, seen)
        }
        Err(error) => Check::from_error(
            NAME,
            &error,
            "correct that file, and test it with `goodput profile check`",
        ),
    }]
}

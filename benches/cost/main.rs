//! Measures goodput's CPU time and memory, and exits 1 if a figure misses its target.
//! `docs/internals/performance.md` describes the method.
//!
//! `cargo bench` runs every part, and `cargo bench -- PART...` runs the named ones. Set `GOODPUT`
//! to measure another binary. `cargo bench -- logs` only writes the generated logs, for a profiler.
//!
//! Each entry of [`PARTS`] is a module. They share `logs`, which generates the input, `usage`,
//! which measures a process, and `targets`, which prints the verdicts.

mod agent;
#[allow(dead_code, reason = "the benchmarks use only some of the test helpers")]
#[path = "../../tests/it/common/mod.rs"]
mod common;
mod growth;
mod instructions;
mod logs;
mod months;
mod node;
mod patterns;
mod peers;
mod targets;
mod usage;

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use targets::Targets;
use usage::Usage;

type Part = fn(&mut Targets) -> Result<()>;

const PARTS: [(&str, Part); 6] = [
    ("peers", peers::run),
    ("agent", agent::run),
    ("node", node::run),
    ("growth", growth::run),
    ("months", months::run),
    ("instructions", instructions::run),
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let Some((first, command)) = arguments.split_first()
        && first == usage::WRAP_FLAG
    {
        return usage::wrap(command).map(|()| ExitCode::SUCCESS);
    }
    let wanted: Vec<&str> =
        arguments.iter().map(String::as_str).filter(|argument| *argument != "--bench").collect();
    if wanted == ["logs"] {
        return logs::keep_all().map(|()| ExitCode::SUCCESS);
    }
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        bail!("there is no part `{unknown}`; choose from {}", names.join(", "));
    }
    let mut targets = Targets::default();
    for (name, part) in PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name))
    {
        part(&mut targets).with_context(|| format!("the part `{name}` failed"))?;
        println!();
    }
    Ok(ExitCode::from(u8::from(targets.any_missed)))
}

/// Returns a command for the binary that is being measured.
fn goodput() -> Command {
    Command::new(env::var_os("GOODPUT").unwrap_or(env!("CARGO_BIN_EXE_goodput").into()))
}

/// Measures `goodput report` on `logs`, and fails unless the report counts exactly `steps` steps.
fn report(logs: &Path, steps: u64) -> Result<Usage> {
    let (used, output) = Usage::measure(goodput().args(["report", "--json"]).arg(logs))?;
    let output: serde_json::Value = serde_json::from_str(&output)?;
    let found = total_steps(output["jobs"].as_array().context("the report has no list of jobs")?);
    ensure!(found == steps, "goodput found {found} of {steps} steps");
    Ok(used)
}

fn total_steps(jobs: &[serde_json::Value]) -> u64 {
    jobs.iter().filter_map(|job| job["stepReports"].as_u64()).sum()
}

/// Runs a program, and returns the last line that it printed.
fn run_program(path: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(path).args(arguments).output()?;
    ensure!(output.status.success(), "{path}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().last().unwrap_or_default().to_owned())
}

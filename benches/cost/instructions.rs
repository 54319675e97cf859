//! The part `instructions`, which CI runs: compares instruction counts with the recorded counts.
//! Valgrind's counts, unlike times, do not depend on the machine's load.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::common::Agent;
use crate::logs::{Input, Kind, MIB};
use crate::targets::Targets;

/// The recorded counts, by CPU architecture and then by case.
const RECORD: &str = "benches/cost/instructions.json";
const INPUT_BYTES: u64 = 16 * MIB;
/// How far a count may be from the recorded one. A fall fails too, so that a gain gets recorded and
/// cannot hide a later loss.
const MAX_CHANGE_PERCENT: f64 = 3.0;
/// The agent's count varies more from run to run, because it has timers.
const MAX_AGENT_CHANGE_PERCENT: f64 = 8.0;

pub fn run(targets: &mut Targets) -> Result<()> {
    pin_to_one_core()?;
    let mut counts = BTreeMap::new();
    let mut report = |name: &str, input: &Input| {
        let count = count(&["report".as_ref(), input.directory.path().as_ref()], |command| {
            ensure!(
                command.output().context("install valgrind")?.status.success(),
                "goodput report failed"
            );
            Ok(())
        });
        count.map(|count| counts.insert(name.to_owned(), count))
    };
    report("start", &Input::generate(Kind::Dense, 4096)?)?;
    for kind in Kind::ALL {
        report(kind.name(), &Input::generate(kind, INPUT_BYTES)?)?;
    }
    counts.insert("agent".to_owned(), count_agent(&Input::generate(Kind::Node, 8 * INPUT_BYTES)?)?);

    let mut record: BTreeMap<String, BTreeMap<String, u64>> =
        serde_json::from_slice(&fs::read(RECORD)?)?;
    if env::var_os("UPDATE_GOLDEN").is_some() {
        record.insert(env::consts::ARCH.to_owned(), counts.clone());
        fs::write(RECORD, serde_json::to_string_pretty(&record)? + "\n")?;
    }
    let Some(recorded) = record.get(env::consts::ARCH) else {
        println!("skipped: {RECORD} has no counts for this processor; UPDATE_GOLDEN=1 adds them");
        return Ok(());
    };
    for (name, count) in counts {
        let expected = recorded.get(&name).with_context(|| format!("{RECORD} lacks {name}"))?;
        let what = format!("{name}: % change from {expected} to {count} instructions");
        let limit = if name == "agent" { MAX_AGENT_CHANGE_PERCENT } else { MAX_CHANGE_PERCENT };
        targets.at_most(&what, 100.0 * (count as f64 / *expected as f64 - 1.0).abs(), limit);
    }
    if targets.any_missed {
        println!("To record a deliberate change, run: UPDATE_GOLDEN=1 cargo bench -- instructions");
    }
    Ok(())
}

/// Makes the counts independent of the number of cores. `report` starts one thread per core, and
/// setting up each thread costs instructions.
fn pin_to_one_core() -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(sched_getcpu());
    Ok(sched_setaffinity(None, &cores)?)
}

/// Counts the instructions of an agent that reads a backlog, lists the jobs, stores them and stops.
fn count_agent(input: &Input) -> Result<u64> {
    let state = tempfile::tempdir()?;
    let mut arguments = ["agent", "--listen=127.0.0.1:0", "--state-dir"].map(OsStr::new).to_vec();
    arguments.extend([
        state.path().as_os_str(),
        "--logs".as_ref(),
        input.directory.path().as_ref(),
    ]);
    count(&arguments, |command| {
        let mut agent = Agent::listening(command);
        // Poll rarely, because each request adds to the count.
        while agent.get("/readyz").0 != 200 {
            std::thread::sleep(Duration::from_secs(1));
        }
        ensure!(crate::total_steps(&agent.jobs()) == input.steps, "the agent missed steps");
        ensure!(agent.process.terminate().success(), "the agent did not stop cleanly");
        Ok(())
    })
}

/// Counts the instructions of goodput with `arguments`. `run` must run the command to its end.
fn count(arguments: &[&OsStr], run: impl FnOnce(&mut Command) -> Result<()>) -> Result<u64> {
    let counts = tempfile::NamedTempFile::new()?;
    let mut command = Command::new("valgrind");
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["--quiet", "--tool=cachegrind", "--cache-sim=no"]);
    command.arg(format!("--cachegrind-out-file={}", counts.path().display()));
    run(command.arg(crate::goodput().get_program()).args(arguments))?;
    let counts = fs::read_to_string(counts)?;
    let total = counts.lines().find_map(|line| line.strip_prefix("summary: "));
    Ok(total.context("valgrind counted nothing")?.parse()?)
}

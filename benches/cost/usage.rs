//! Measures the CPU time, memory, file descriptors and disk space that a process uses.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::common::Process;

/// The flag that makes this program run [`wrap`] in place of the benchmarks.
pub const WRAP_FLAG: &str = "--wrap";

#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time, summed over all threads.
    pub cpu_seconds: f64,
    /// Peak resident memory, including the pages of the program's code.
    pub peak_mib: f64,
}

impl Usage {
    /// Returns the usage of a process that is still running.
    pub fn so_far(pid: u32) -> Result<Self> {
        let cpu = clock_getcpuclockid(Pid::from_raw(pid as i32))?.now()?;
        let cpu_seconds = cpu.num_nanoseconds() as f64 / 1e9;
        Ok(Self { cpu_seconds, peak_mib: proc_status(pid, "VmHWM")? / 1024.0 })
    }

    /// Stops the process and returns its usage. The CPU time includes the shutdown.
    pub fn until_stopped(process: &mut Process) -> Result<Self> {
        let before = cpu_of_children()?;
        let peak_mib = Self::so_far(process.id())?.peak_mib;
        ensure!(
            process.terminate().success(),
            "the process did not stop cleanly: {}",
            process.stderr()
        );
        Ok(Self { cpu_seconds: cpu_of_children()? - before, peak_mib })
    }

    /// Runs the command to its end, and returns its usage and its standard output.
    pub fn measure(command: &Command) -> Result<(Self, String)> {
        // The kernel keeps one memory peak for all the children of a process, so each measured
        // command runs under a new parent.
        let output = Command::new(env::current_exe()?)
            .arg(WRAP_FLAG)
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::null())
            .output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?} failed: {stderr}");
        let (cpu_seconds, peak_mib) = serde_json::from_str(stderr.lines().last().unwrap_or(""))?;
        Ok((Self { cpu_seconds, peak_mib }, String::from_utf8(output.stdout)?))
    }

    /// Returns the median of each figure. The minimum would favour fast programs, whose runs can
    /// fall between the periods in which the machine is busy.
    pub fn median(runs: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| {
            let mut values: Vec<f64> = runs.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self { cpu_seconds: median(|run| run.cpu_seconds), peak_mib: median(|run| run.peak_mib) }
    }
}

/// Runs the command, and prints `[CPU seconds, peak MiB]` as the last line of standard error.
pub fn wrap(command: &[String]) -> Result<()> {
    let status = Command::new(&command[0]).args(&command[1..]).status();
    ensure!(
        status.with_context(|| format!("install {}", command[0]))?.success(),
        "the measured command failed"
    );
    let peak_mib = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 / 1024.0;
    eprintln!("\n[{}, {peak_mib}]", cpu_of_children()?);
    Ok(())
}

/// Returns the CPU seconds of the child processes that have been waited for.
fn cpu_of_children() -> Result<f64> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6)
}

/// Returns a numeric field of `/proc/PID/status`. Sizes are in KiB.
pub fn proc_status(pid: u32, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(line.context("the process has ended")?.trim().trim_end_matches(" kB").parse()?)
}

pub fn open_descriptors(pid: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

/// Returns the size of a file, or the total size of the files under a directory.
pub fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

//! From bytes to ledger: the CPU time of `goodput report`, beside mtail's on the same logs.
//! Exits 1 if a target is missed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const MIB: u64 = 128;
/// Each reader's best run counts.
const RUNS: usize = 5;

struct Input {
    name: &'static str,
    /// Other lines for each step line.
    noise: u64,
    /// How many times as fast as mtail goodput must be.
    target: f64,
}

const INPUTS: [Input; 2] = [
    Input { name: "noisy", noise: 49, target: 20.0 },
    Input { name: "dense", noise: 0, target: 8.0 },
];

fn main() -> Result<ExitCode> {
    let has_mtail = Command::new("mtail").arg("-version").output().is_ok();
    if !has_mtail {
        eprintln!(
            "mtail is not installed, so there is nothing to compare with (apt install mtail)"
        );
    }
    let folder = tempfile::tempdir()?;
    let mut missed = false;
    println!(
        "{:8}{:>10}{:>16}{:>16}{:>8}{:>8}",
        "log", "steps", "goodput MiB/s", "mtail MiB/s", "ratio", "target"
    );
    for input in INPUTS {
        let log = folder.path().join("0.log");
        let steps = write_log(&log, input.noise)?;
        let (mut ours, mut theirs) = (0.0, None);
        // In turns, so that both meet the same changes in the machine's load.
        for _ in 0..RUNS {
            ours = speed(steps, || goodput(&log))?.max(ours);
            if has_mtail {
                theirs =
                    Some(speed(steps, || mtail(&log, folder.path()))?.max(theirs.unwrap_or(0.0)));
            }
        }
        let compared =
            theirs.map(|theirs| format!("{theirs:16.1}{:8.1}{:8}", ours / theirs, input.target));
        println!("{:8}{steps:10}{ours:16.0}{}", input.name, compared.unwrap_or_default());
        missed |= theirs.is_some_and(|theirs| ours / theirs < input.target);
    }
    Ok(ExitCode::from(u8::from(missed)))
}

/// MiB per second of CPU, user and system. `read` returns the steps that it found.
fn speed(steps: u64, read: impl Fn() -> Result<u64>) -> Result<f64> {
    let cpu = || {
        getrusage(UsageWho::RUSAGE_CHILDREN)
            .map(|used| (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6)
    };
    let (before, found) = (cpu()?, read()?);
    ensure!(found == steps, "a reader found {found} of {steps} steps");
    Ok(MIB as f64 / (cpu()? - before))
}

fn goodput(log: &Path) -> Result<u64> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_goodput")).args(["report", "--json"]).arg(log).output()?;
    serde_json::from_slice::<serde_json::Value>(&output.stdout)?["jobs"][0]["stepReports"]
        .as_u64()
        .context("goodput found no job")
}

fn mtail(log: &Path, scratch: &Path) -> Result<u64> {
    let output = Command::new("mtail")
        .args(["-one_shot", "-one_shot_format=prometheus", "-address=127.0.0.1", "-port=0"])
        .args(["-progs", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/steps.mtail")])
        .args([Path::new("-log_dir"), scratch, Path::new("-logs"), log])
        .envs([("GOMAXPROCS", "1"), ("GOGC", "800")])
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let count = text
        .lines()
        .find(|line| line.starts_with("steps{"))
        .and_then(|line| line.split(' ').nth(1)?.parse::<f64>().ok());
    Ok(count
        .with_context(|| format!("mtail failed: {}", String::from_utf8_lossy(&output.stderr)))?
        as u64)
}

/// A Megatron-LM container log, with jittery steps and a save every thousandth. Returns the steps.
fn write_log(path: &Path, noise: u64) -> Result<u64> {
    let (mut out, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    let (mut clock, mut written, mut step) = (1_772_359_200_000_000_000_i128, 0, 0);
    while written < MIB << 20 {
        step += 1;
        let nanoseconds = rng.u64(1_450_000_000..1_550_000_000);
        for line in 0..=noise {
            clock += i128::from(nanoseconds / (noise + 1));
            let at = jiff::Timestamp::from_nanosecond(clock)?;
            let own = at.strftime("%F %T%.6f");
            let text = match line {
                _ if line == noise => step_line(&own, step, nanoseconds, &mut rng),
                0 if step % 1000 == 1 => format!(
                    "[{own}] saving checkpoint at iteration {:7} to /ckpt in torch_dist format",
                    step - 1
                ),
                1 if step % 1000 == 1 => format!(
                    "  [{own}] successfully saved checkpoint from iteration {:7} to /ckpt",
                    step - 1
                ),
                _ => chatter(&mut rng),
            };
            let record = format!("{at} stdout F {text}\n");
            out.write_all(record.as_bytes())?;
            written += record.len() as u64;
        }
    }
    out.flush()?;
    Ok(step)
}

fn step_line(
    stamp: &impl std::fmt::Display,
    step: u64,
    nanoseconds: u64,
    rng: &mut fastrand::Rng,
) -> String {
    format!(
        " [{stamp}] iteration {step:8}/ 9000000 | consumed samples: {:12} | elapsed time per iteration (ms): {:.1} | \
         throughput per GPU (TFLOP/s/GPU): {:.1} | learning rate: 3.000000E-04 | global batch size:   256 | lm loss: {:.6}E+00 | \
         loss scale: 1.0 | grad norm: {:.3} | number of skipped iterations:   0 | number of nan iterations:   0 |",
        256 * step,
        nanoseconds as f64 / 1e6,
        400.0 + 20.0 * rng.f64(),
        2.0 + rng.f64(),
        rng.f64(),
    )
}

fn chatter(rng: &mut fastrand::Rng) -> String {
    let (gpu, channel, peer, address) =
        (rng.u8(..8), rng.u8(..32), rng.u16(..512), rng.u64(..1 << 44));
    let nccl = format!("gpu-node-17:4242:{} [{gpu}] NCCL INFO", rng.u16(4300..));
    match rng.u8(..5) {
        0 => format!(
            "{nccl} Channel {channel:02}/0 : {peer}[{gpu}] -> {}[{gpu}] [send] via NET/IB/{gpu}/GDRDMA",
            peer + 8
        ),
        1 => format!(
            "{nccl} AllReduce: opCount {peer:x} sendbuff {address:#x} recvbuff {address:#x} count 4194304 datatype 9 op 0 root 0"
        ),
        2 => format!(
            "{nccl} comm {address:#x} rank {peer} nranks 512 cudaDev {gpu} busId {channel:x}000 - Init COMPLETE"
        ),
        3 => {
            format!("    forward-compute ................................: ({peer}.69, {peer}.94)")
        }
        _ => format!(
            "[Rank {peer}] (after {address} iterations) memory (MB) | allocated: 5959.80 | max allocated: 54456.25 | reserved: 63158.00"
        ),
    }
}

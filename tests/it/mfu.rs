//! MFU through the real commands: the flags and files that give a peak, and real agents that read
//! the NVML double. Two such agents also compare a job's GPUs across their nodes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::megatron::{self, DONE, Megatron};
use crate::common::nvml::Nvml;
use crate::common::*;

/// The double's H100 has 45% tensor activity at 1,755 MHz, and its peak is rated at 1,830 MHz.
const DOUBLES_MFU: f64 = 0.45 * 1755.0 / 1830.0;
const TRAINER_PID: u32 = 11;
const NEIGHBOUR_PID: u32 = 21;

/// Returns the log of a job whose last step was just now, and whose next is not due for 500 seconds.
/// `fields` are added to each step line.
fn slow_steps(fields: &str) -> (Megatron, String) {
    let mut job = Megatron::starting(2500);
    let line = |step| megatron::step(step).replace("10000.0 |", &format!("500000.0 |{fields}"));
    let log = (1..=5).map(|step| job.line(500, &line(step))).collect();
    (job, log)
}

fn with_100_tflops() -> String {
    slow_steps(" throughput per GPU (TFLOP/s/GPU): 100.0 |").1
}

/// A node with two GPUs, which a process in the pod of the job's `rank` holds. Its `/proc` is fake.
struct Node {
    directory: PathBuf,
    log: PathBuf,
    nvml: Nvml,
}

impl Node {
    fn new(cluster: &Path, rank: u32, text: &str) -> Self {
        let directory = cluster.join(format!("node-{rank}"));
        let pod_uid = format!("{rank:08}-aaaa-bbbb-cccc-ddddeeeeffff");
        let log = directory.join(format!("logs/llm_gpt-{rank}-x7k2p_{pod_uid}/main/0.log"));
        append(&log, text);
        for (pid, cgroup) in [
            (TRAINER_PID, format!("/kubepods/pod{pod_uid}/{rank:064}")),
            (NEIGHBOUR_PID, "/system.slice/serve.service".to_owned()),
        ] {
            let file = |name| directory.join(format!("proc/{pid}/{name}"));
            append(&file("cgroup"), format!("0::{cgroup}\n"));
            append(&file("stat"), format!("{pid} (python) S 1 {}{pid} 0", "0 ".repeat(17)));
        }
        let mut nvml = Nvml::with_gpus(2);
        for gpu in 0..2 {
            nvml.set(gpu, "uuid", format!("GPU-{rank}-{gpu}"));
            nvml.set_processes(gpu, &[(TRAINER_PID, 1 << 30)]);
        }
        Self { directory, log, nvml }
    }

    fn agent(&self) -> Command {
        let mut command = goodput();
        command
            .args(["agent", "--listen=127.0.0.1:0"])
            .arg("--logs")
            .arg(self.directory.join("logs"));
        for (flag, name) in
            [("--state-dir", "state"), ("--proc-root", "proc"), ("--cgroup-root", "cgroup")]
        {
            command.arg(flag).arg(self.directory.join(name));
        }
        self.nvml.attach(&mut command).arg("--node-name").arg(self.directory.file_name().unwrap());
        command
    }
}

fn wait_for_mfu(agent: &Agent, expected: f64, source: &str) {
    wait_for(&format!("an MFU of {expected} from {source}"), || {
        let efficiency = agent.jobs().first()?["efficiency"].clone();
        let is_near = (efficiency["mfu"].as_f64()? - expected).abs() < 1e-3;
        (is_near && efficiency["mfuSource"] == source).then_some(())
    });
}

#[test]
fn report_takes_a_model_a_peak_or_a_file_of_peaks() {
    let directory = tempfile::tempdir().unwrap();
    let [log, peaks] = ["train.log", "peaks.yaml"].map(|name| directory.path().join(name));
    append(&log, with_100_tflops());
    append(&peaks, "V100: 125\n");
    let report = |flags: &[&str]| {
        let mut command = goodput();
        command.arg("report").arg(&log).args(flags).current_dir(&directory);
        command
    };
    let mfu = |flags: &[&str]| jobs(&mut report(flags)).remove(0)["efficiency"]["mfu"].as_f64();
    for (flags, peak) in [
        (&["--gpu-model=h20"][..], 148.0),
        (&["--gpu-model=NVIDIA-H100-80GB-HBM3"], 989.0),
        (&["--gpu-model=h20", "--peak-tflops=400"], 400.0),
        (&["--gpu-model=Tesla V100-SXM2-32GB", "--gpu-peaks=peaks.yaml"], 125.0),
    ] {
        assert!((mfu(flags).unwrap() - 100.0 / peak).abs() < 1e-5, "{flags:?}");
    }
    let job = jobs(&mut report(&["--gpu-model=V100"])).remove(0);
    assert!(job["efficiency"]["mfu"].is_null() && has_caveat(&job, "--peak-tflops"), "{job}");

    let mut compare = goodput();
    compare.arg("compare").args([&log, &log]).args([
        "--json",
        "--gpu-model=a100",
        "--gpu-model-b=h20",
    ]);
    let compared: Value = serde_json::from_slice(&compare.output().unwrap().stdout).unwrap();
    let peak_of = |side: &str| compared[side]["efficiency"]["peakTflopsPerGpu"].as_f64();
    assert_eq!(["a", "b"].map(peak_of), [Some(312.0), Some(148.0)]);

    append(&peaks, "T4: fast\n");
    for (flag, words) in [
        ("--gpu-peaks=peaks.yaml", "peaks.yaml: line 2"),
        ("--gpu-peaks=absent.yaml", "cannot read absent.yaml; check the path"),
        ("--peak-tflops=989e12", "write it as in 989"),
    ] {
        let output = report(&[flag]).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && stderr.contains(words), "{stderr}");
    }
}

#[test]
fn the_agent_takes_the_model_from_the_driver_and_peaks_from_its_configuration() {
    let cluster = tempfile::tempdir().unwrap();
    let node = Node::new(cluster.path(), 0, &with_100_tflops());
    let [config, peaks] = ["goodput.yaml", "peaks.yaml"].map(|name| cluster.path().join(name));
    append(&peaks, "H100: 500\n");
    for (line, peak) in [
        ("# No peaks\n".to_owned(), 989.0),
        (format!("gpu-peaks: {}\n", peaks.display()), 500.0),
        ("peak-tflops: {H100: 400}\n".to_owned(), 400.0),
    ] {
        append(&config, line);
        wait_for_mfu(
            &Agent::start(node.agent().arg("--config").arg(&config)),
            100.0 / peak,
            "tflops",
        );
    }
}

#[test]
fn counters_give_an_estimate_that_survives_a_restart_of_the_agent() {
    let cluster = tempfile::tempdir().unwrap();
    let mut node = Node::new(cluster.path(), 0, &slow_steps("").1);
    let mut agent = Agent::start(&mut node.agent());
    wait_for_mfu(&agent, DOUBLES_MFU, "counters");
    assert!(agent.process.terminate().success());

    (0..2).for_each(|gpu| node.nvml.set(gpu, "gpm", 0));
    wait_for_mfu(&Agent::start(&mut node.agent()), DOUBLES_MFU, "counters");
}

#[test]
fn there_is_no_estimate_without_the_counter_or_on_a_shared_gpu() {
    for is_shared in [false, true] {
        let cluster = tempfile::tempdir().unwrap();
        let mut node = Node::new(cluster.path(), 0, &slow_steps("").1);
        if is_shared {
            node.nvml.set_processes(1, &[(TRAINER_PID, 1 << 30), (NEIGHBOUR_PID, 1 << 30)]);
        } else {
            node.nvml.set(1, "gpm", 0);
        }
        // The alert needs more samples than an estimate does.
        node.nvml.set(0, "throttle", 0x40);
        let job = Agent::start(&mut node.agent()).wait_for_job("alerts", json!(["straggler"]));
        assert_eq!(job["efficiency"]["mfu"], Value::Null, "{is_shared}");
    }
}

#[test]
fn two_agents_name_the_slow_node_and_estimate_over_both() {
    let cluster = tempfile::tempdir().unwrap();
    let (_, log) = slow_steps("");
    let mut nodes = [0, 1].map(|rank| Node::new(cluster.path(), rank, &log));
    // Nothing on the slow node alone shows it: its GPUs are alike, and not throttled.
    (0..2).for_each(|gpu| nodes[1].nvml.set_all(gpu, "sm_mhz 915, tensor_activity 40"));
    let agents = nodes.each_ref().map(|node| {
        Agent::start(node.agent().arg("--exchange-dir").arg(cluster.path().join("exchange")))
    });

    // A node publishes its readings every 30 to 60 seconds, which may outlast one wait.
    let first_wait_ends = Instant::now() + Duration::from_secs(55);
    wait_for("the alert, or most of a minute", || {
        let has_alert = agents[1].jobs().first().is_some_and(|job| job["alerts"] != json!([]));
        (has_alert || Instant::now() > first_wait_ends).then_some(())
    });
    let job = agents[1].wait_for_job("alerts", json!(["straggler"]));
    let evidence = "2 GPUs on node-1 are at 915 MHz, and the job's other GPUs at 1755 MHz.";
    assert_eq!(job["alertDetails"][0]["evidence"], evidence);
    agents[0].wait_for_job("alerts", json!(["straggler"]));
    wait_for("the exported alert", || {
        let is_firing = |agent: &Agent| {
            let metrics = agent.get("/metrics").1;
            let mut alerts = metrics.lines().filter(|line| line.starts_with("goodput_job_alert{"));
            alerts.any(|line| line.contains("\"straggler\"") && line.ends_with(" 1"))
        };
        agents.iter().any(is_firing).then_some(())
    });
    let mfu = agents[0].jobs()[0]["efficiency"]["mfu"].as_f64().unwrap();
    assert!((0.2 + 0.02..DOUBLES_MFU - 0.02).contains(&mfu), "{mfu}");

    let mut end = Megatron::starting(0);
    let last_lines = end.line(0, &megatron::step(6)) + &end.line(0, DONE);
    nodes.iter().for_each(|node| append(&node.log, &last_lines));
    let job = agents[0].wait_for_job("status", "Succeeded");
    let straggler = &job["efficiency"]["stragglers"][0];
    assert_eq!([&straggler["node"], &straggler["source"]], ["node-1", "gpus"], "{job}");
    assert_eq!(job["alerts"], json!([]));
}

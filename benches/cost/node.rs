//! The part `node`: measures the agent's CPU, memory and latency on a node of 200 pods, of which 8
//! train on one GPU each. The API server and the Collector are real. NVML and the kubelet's socket
//! are test doubles.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::agent::Backend;
use crate::common::cgroup::Cgroups;
use crate::common::kubelet::{self, Kubelet};
use crate::common::nvml::{self, Nvml};
use crate::common::{Agent, Process, wait_for};
use crate::logs::{self, JOBS, MIB, PODS, Pod, pod_name};
use crate::targets::Targets;
use crate::usage::{self, Usage};

const CLUSTER_SCRIPT: &str = "tests/cluster/test-cluster";
/// Set once this program runs inside the cluster's namespaces.
const IN_CLUSTER_VARIABLE: &str = "GOODPUT_BENCH_IN_CLUSTER";
/// Pods without an owner: the jobs, and as many others, which the agent must treat as possible
/// ranks that log no steps. The remaining pods belong to ReplicaSets.
const BARE_PODS: usize = 2 * JOBS;
/// A script that moves itself into new cgroups on the test node, and then runs this part again.
const JOIN_CGROUPS: &str = r#"for controller in cpu cpuacct memory; do
  mkdir -p /sys/fs/cgroup/$controller/bench; echo $$ >/sys/fs/cgroup/$controller/bench/cgroup.procs
done; exec "$0" node"#;
const LINES_PER_SECOND: u32 = 1000;
/// The length of a CPU measurement, chosen to include each of the agent's periodic tasks.
const PERIOD: Duration = Duration::from_secs(60);
const LATENCY_SAMPLES: usize = 300;

pub fn run(targets: &mut Targets) -> Result<()> {
    if env::var_os(IN_CLUSTER_VARIABLE).is_some() {
        return measure(targets);
    }
    // Build the Collector first, because the cluster has no network access.
    crate::run_program("tests/collector/build", &[])?;
    crate::run_program(CLUSTER_SCRIPT, &["up"])?;
    // A process can create cgroups on the test node only after it has joined the node's cgroups.
    let inside = Command::new(CLUSTER_SCRIPT)
        .args(["run", "sh", "-ec", JOIN_CGROUPS])
        .arg(env::current_exe()?)
        .env(IN_CLUSTER_VARIABLE, "1")
        .status();
    crate::run_program(CLUSTER_SCRIPT, &["down"])?;
    targets.any_missed |= !inside?.success();
    Ok(())
}

struct LoggingPod {
    pod: Pod,
    log: File,
}

fn measure(targets: &mut Targets) -> Result<()> {
    let backend = Backend::start()?;
    let pods = tempfile::tempdir()?;
    let pod_directories = create_pods()?;
    let mut writers = Vec::new();
    for (number, directory) in pod_directories.iter().enumerate() {
        let path = pods.path().join(format!("{directory}/main/0.log"));
        let mut pod = Pod::new(number, Timestamp::now() - Duration::from_secs(6 * 3600));
        while number < JOBS && pod.clock < Timestamp::now() - 3 * pod.step_time {
            pod.train(3);
        }
        if number >= JOBS {
            (0..1000).for_each(|_| pod.serve());
        }
        let mut log = logs::create(&path)?;
        pod.flush(&mut log)?;
        writers.push(LoggingPod { pod, log });
    }

    let cgroups = Cgroups::for_version(1, "bench").context("there are no cgroups")?;
    let mut nvml = Nvml::with_gpus(JOBS as u32);
    let processes: Vec<_> =
        (0..2 * PODS).map(|_| Process::start(Command::new("sleep").arg("1h"))).collect();
    let mut allocations = Vec::new();
    for (index, (directory, process)) in
        (0..JOBS as u32).zip(pod_directories.iter().zip(&processes))
    {
        let uid = directory.rsplit('_').next().unwrap_or_default();
        let cgroup = format!("kubepods/pod{uid}/{index:064x}");
        cgroups.add(&cgroup, process.id());
        nvml.set_processes(index, &[(process.id(), 60 << 30)]);
        let name = format!("default/{}", pod_name(index as usize));
        allocations.push(kubelet::pod(&name, "nvidia.com/gpu", &nvml::uuid(index)));
    }
    let _kubelet = Kubelet::serve(&nvml.kubelet_socket(), &allocations);
    let mut command = backend.agent(pods.path());
    command.arg("--kubeconfig").arg(env::var("KUBECONFIG")?).arg("--nvml-lib").arg(nvml.library());
    let agent = Agent::start(command.arg("--pod-resources-socket").arg(nvml.kubelet_socket()));
    agent.process.wait_for_stderr(&format!("pods={PODS}"));
    let pid = agent.process.id();

    let percent_of_a_core = |work: &mut dyn FnMut() -> Result<()>| {
        let before = Usage::so_far(pid)?;
        let began = Instant::now();
        work()?;
        let used = Usage::so_far(pid)?.cpu_seconds - before.cpu_seconds;
        anyhow::Ok(100.0 * used / began.elapsed().as_secs_f64())
    };
    write_for(PERIOD / 2, &mut writers)?;
    let busy = percent_of_a_core(&mut || write_for(PERIOD, &mut writers))?;
    let jobs = agent.jobs();
    let steps: u64 = writers.iter().map(|writer| writer.pod.step).sum();
    ensure!(steps - crate::total_steps(&jobs) <= JOBS as u64, "the agent has missed steps");
    let gpus = agent.get("/api/v1/gpus").1;
    let holds_a_gpu = |job: &Value| job["id"].as_str().is_some_and(|id| gpus.contains(id));
    ensure!(jobs.len() == JOBS && jobs.iter().all(holds_a_gpu), "a job has no GPU: {gpus}");
    thread::sleep(PERIOD / 2);
    let idle = percent_of_a_core(&mut || {
        thread::sleep(PERIOD);
        Ok(())
    })?;
    ensure!(backend.has_received("goodput.job.id"), "no job was exported");
    ensure!(backend.has_received("hw.gpu"), "no GPU was exported");

    let normal_latency = p99_latency_ms(&agent, &mut writers[0])?;
    let peak = Usage::so_far(pid)?.peak_mib;
    let threads = usage::proc_status(pid, "Threads")?;
    let should_stop = AtomicBool::new(false);
    let flood_log = logs::log_path(pods.path(), "flood");
    let (flood_latency, rate) = thread::scope(|scope| {
        let flood = scope.spawn(|| flood(&flood_log, &should_stop));
        let flood_latency = p99_latency_ms(&agent, &mut writers[0]);
        should_stop.store(true, Relaxed);
        anyhow::Ok((flood_latency?, flood.join().ok().context("the flood failed")??))
    })?;

    targets.at_most(&format!("node: peak MiB, with {threads} threads"), peak, 30.0);
    targets.at_most(&format!("node: % of a core at {LINES_PER_SECOND} lines a second"), busy, 1.0);
    targets.at_most("node: % of a core, idle", idle, 0.1);
    targets.at_most("node: ms from a line to /api/v1/jobs, 99th percentile", normal_latency, 250.0);
    targets.at_most(
        &format!("node: the same while a pod writes {rate:.0} MiB/s"),
        flood_latency,
        250.0,
    );
    println!("Peak memory during that flood: {:.1} MiB", Usage::so_far(pid)?.peak_mib);
    Ok(())
}

/// Creates the Pod objects on a node that has no kubelet, so no container starts. Returns the names
/// of their log directories, with those of the training jobs first.
fn create_pods() -> Result<Vec<String>> {
    let env: Vec<Value> = (0..30)
        .map(|number| json!({"name": format!("V{number}"), "value": "x".repeat(40)}))
        .collect();
    let item = |number: usize| {
        let name = pod_name(number);
        let labels = json!({"app": name, "team": "a"});
        let spec = json!({
            "nodeName": "bench",
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "main", "image": "none", "env": env}],
        });
        let metadata = json!({"name": name, "labels": labels});
        if number < BARE_PODS {
            return json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        }
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
    };
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "bench"}});
    let items: Vec<Value> = [node].into_iter().chain((0..PODS).map(item)).collect();
    let mut list = tempfile::NamedTempFile::new()?;
    write!(list, "{}", json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    let list = list.path().to_str().context("the temporary path is not UTF-8")?;
    crate::run_program("kubectl", &["create", "-f", "deploy/chart/crds", "-f", list])?;
    let names = "jsonpath={range .items[*]}default_{.metadata.name}_{.metadata.uid} {end}";
    for _ in 0..60 {
        let found = crate::run_program("kubectl", &["get", "pods", "-o", names])?;
        if found.split_whitespace().count() == PODS {
            return Ok(found.split_whitespace().map(str::to_owned).collect());
        }
        thread::sleep(Duration::from_secs(2));
    }
    bail!("the ReplicaSets did not create their pods in two minutes")
}

/// Writes [`LINES_PER_SECOND`] for `period`. Half of the lines come from the training jobs, which
/// log a step whenever their step time has passed.
fn write_for(period: Duration, writers: &mut [LoggingPod]) -> Result<()> {
    let began = Instant::now();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut step_began: Vec<_> = writers[..JOBS].iter().map(|writer| writer.pod.clock).collect();
    for line in 0..LINES_PER_SECOND * period.as_secs() as u32 {
        let due = began + line * Duration::from_secs(1) / LINES_PER_SECOND;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let number = if line % 2 == 0 { line as usize / 2 % JOBS } else { rng.usize(JOBS..PODS) };
        let LoggingPod { pod, log } = &mut writers[number];
        pod.clock = Timestamp::now();
        match step_began.get_mut(number) {
            Some(at) if *at + pod.step_time <= pod.clock => {
                *at = pod.clock;
                pod.end_step(pod.step_time);
            }
            Some(_) => pod.print_noise(),
            None => pod.serve(),
        }
        pod.flush(log)?;
    }
    Ok(())
}

/// Returns the 99th percentile of the time from writing a step line until the API shows the step.
fn p99_latency_ms(agent: &Agent, LoggingPod { pod, log }: &mut LoggingPod) -> Result<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut times = Vec::new();
    for _ in 0..LATENCY_SAMPLES {
        thread::sleep(Duration::from_millis(rng.u64(..100)));
        pod.clock = Timestamp::now();
        pod.end_step(pod.step_time);
        let written = Instant::now();
        pod.flush(log)?;
        let shows_step = |job: &Value| job["name"] == pod_name(0) && job["currentStep"] == pod.step;
        wait_for("the step", || agent.jobs().iter().any(shows_step).then_some(()));
        times.push(written.elapsed());
    }
    times.sort();
    Ok(times[LATENCY_SAMPLES * 99 / 100].as_secs_f64() * 1e3)
}

/// Writes step lines, which cost the most to parse, as fast as possible. Returns the MiB per
/// second.
fn flood(path: &Path, should_stop: &AtomicBool) -> Result<f64> {
    let mut pod = Pod::new(0, Timestamp::now());
    let began = Instant::now();
    let mut written = 0;
    pod.step_time = Duration::from_micros(1);
    pod.steps_between_checkpoints = u64::MAX;
    while !should_stop.load(Relaxed) {
        _ = fs::rename(path, path.with_extension("log.1"));
        let mut log = logs::create(path)?;
        let full_at = written + 256 * MIB;
        while written < full_at && !should_stop.load(Relaxed) {
            (0..100).for_each(|_| pod.train(0));
            written += pod.flush(&mut log)?;
        }
    }
    Ok((written / MIB) as f64 / began.elapsed().as_secs_f64())
}

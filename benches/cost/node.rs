//! The agent on a node of 200 pods, of which 8 train on a GPU each. The API server and the Collector
//! are real; NVML and the kubelet's socket are doubles.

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

const CLUSTER: &str = "tests/cluster/test-cluster";
/// Set once this program runs inside the cluster's namespaces.
const INSIDE: &str = "GOODPUT_BENCH_IN_CLUSTER";
/// The jobs, and as many others, which might be quiet ranks. The rest are those of ReplicaSets.
const BARE_PODS: usize = 2 * JOBS;
const JOIN_CGROUPS: &str = r#"for each in cpu cpuacct memory; do
  mkdir -p /sys/fs/cgroup/$each/bench; echo $$ >/sys/fs/cgroup/$each/bench/cgroup.procs
done; exec "$0" node"#;
const LINES_A_SECOND: u32 = 1000;
/// Long enough to hold each periodic task.
const PERIOD: Duration = Duration::from_secs(60);
const PROBES: usize = 300;

pub fn run(targets: &mut Targets) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return measure(targets);
    }
    // The cluster has no way out to build it.
    crate::script("tests/collector/build", &[])?;
    crate::script(CLUSTER, &["up"])?;
    // Only what enters from the node's own cgroups can make more of them.
    let inside = Command::new(CLUSTER)
        .args(["run", "sh", "-ec", JOIN_CGROUPS])
        .arg(env::current_exe()?)
        .env(INSIDE, "1")
        .status();
    crate::script(CLUSTER, &["down"])?;
    targets.any_missed |= !inside?.success();
    Ok(())
}

struct Tenant {
    pod: Pod,
    log: File,
}

fn measure(targets: &mut Targets) -> Result<()> {
    let (backend, pods, units) = (Backend::start()?, tempfile::tempdir()?, create_pods()?);
    let mut tenants = Vec::new();
    for (number, unit) in units.iter().enumerate() {
        let path = pods.path().join(format!("{unit}/main/0.log"));
        let mut pod = Pod::new(number, Timestamp::now() - Duration::from_secs(6 * 3600));
        while number < JOBS && pod.clock < Timestamp::now() - 3 * pod.step_time {
            pod.train(3);
        }
        (0..if number < JOBS { 0 } else { 1000 }).for_each(|_| pod.serve());
        let mut log = logs::create(&path)?;
        pod.flush(&mut log)?;
        tenants.push(Tenant { pod, log });
    }

    let cgroups = Cgroups::for_version(1, "bench").context("there are no cgroups")?;
    let mut nvml = Nvml::with_gpus(JOBS as u32);
    let processes: Vec<_> =
        (0..2 * PODS).map(|_| Process::start(Command::new("sleep").arg("1h"))).collect();
    let mut allocations = Vec::new();
    for (index, (unit, process)) in (0..JOBS as u32).zip(units.iter().zip(&processes)) {
        let uid = unit.rsplit('_').next().unwrap_or_default();
        let place = format!("kubepods/pod{uid}/{index:064x}");
        cgroups.add(&place, process.id());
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

    let share_of_a_core = |work: &mut dyn FnMut() -> Result<()>| {
        let (before, began) = (Usage::so_far(pid)?, Instant::now());
        work()?;
        let used = Usage::so_far(pid)?.cpu_seconds - before.cpu_seconds;
        anyhow::Ok(100.0 * used / began.elapsed().as_secs_f64())
    };
    write_for(PERIOD / 2, &mut tenants)?;
    let busy = share_of_a_core(&mut || write_for(PERIOD, &mut tenants))?;
    let jobs = agent.jobs();
    let steps: u64 = tenants.iter().map(|own| own.pod.step).sum();
    ensure!(steps - crate::steps_of(&jobs) <= JOBS as u64, "the agent has missed steps");
    let gpus = agent.get("/api/v1/gpus").1;
    let holds_one = |job: &Value| job["id"].as_str().is_some_and(|id| gpus.contains(id));
    ensure!(jobs.len() == JOBS && jobs.iter().all(holds_one), "a job has no GPU: {gpus}");
    thread::sleep(PERIOD / 2);
    let idle = share_of_a_core(&mut || {
        thread::sleep(PERIOD);
        Ok(())
    })?;
    ensure!(backend.has_received("goodput.job.id"), "no job was exported");
    ensure!(backend.has_received("hw.gpu"), "no GPU was exported");

    let calm = latency(&agent, &mut tenants[0])?;
    let (peak, threads) = (Usage::so_far(pid)?.peak_mib, usage::status(pid, "Threads")?);
    let (is_over, flooder) = (AtomicBool::new(false), logs::log_of(pods.path(), "flood"));
    let (flooded, rate) = thread::scope(|scope| {
        let flood = scope.spawn(|| flood(&flooder, &is_over));
        let flooded = latency(&agent, &mut tenants[0]);
        is_over.store(true, Relaxed);
        anyhow::Ok((flooded?, flood.join().ok().context("the flood failed")??))
    })?;

    targets.at_most(&format!("node: peak MiB, with {threads} threads"), peak, 30.0);
    targets.at_most(&format!("node: % of a core at {LINES_A_SECOND} lines a second"), busy, 1.0);
    targets.at_most("node: % of a core, idle", idle, 0.1);
    targets.at_most("node: ms from a line to /api/v1/jobs, 99th percentile", calm, 250.0);
    targets.at_most(&format!("node: the same while a pod writes {rate:.0} MiB/s"), flooded, 250.0);
    println!("The peak with that flood: {:.1} MiB", Usage::so_far(pid)?.peak_mib);
    Ok(())
}

/// On a node that has no kubelet, so nothing starts. Returns their folders' names, the jobs' first.
fn create_pods() -> Result<Vec<String>> {
    let env: Vec<Value> = (0..30)
        .map(|number| json!({"name": format!("V{number}"), "value": "x".repeat(40)}))
        .collect();
    let item = |number: usize| {
        let (name, labels) = (pod_name(number), json!({"app": pod_name(number), "team": "a"}));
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
    let list = list.path().to_str().context("the path is no text")?;
    crate::script("kubectl", &["create", "-f", "deploy/chart/crds", "-f", list])?;
    let names = "jsonpath={range .items[*]}default_{.metadata.name}_{.metadata.uid} {end}";
    for _ in 0..60 {
        let found = crate::script("kubectl", &["get", "pods", "-o", names])?;
        if found.split_whitespace().count() == PODS {
            return Ok(found.split_whitespace().map(str::to_owned).collect());
        }
        thread::sleep(Duration::from_secs(2));
    }
    bail!("the ReplicaSets have not made their pods")
}

/// Half of the lines are those of the jobs, each of which keeps its pace.
fn write_for(period: Duration, tenants: &mut [Tenant]) -> Result<()> {
    let (began, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
    let mut step_began: Vec<_> = tenants[..JOBS].iter().map(|own| own.pod.clock).collect();
    for line in 0..LINES_A_SECOND * period.as_secs() as u32 {
        let due = began + line * Duration::from_secs(1) / LINES_A_SECOND;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let number = if line % 2 == 0 { line as usize / 2 % JOBS } else { rng.usize(JOBS..PODS) };
        let Tenant { pod, log } = &mut tenants[number];
        pod.clock = Timestamp::now();
        match step_began.get_mut(number) {
            Some(at) if *at + pod.step_time <= pod.clock => {
                *at = pod.clock;
                pod.end_step(pod.step_time);
            }
            Some(_) => pod.chatter(),
            None => pod.serve(),
        }
        pod.flush(log)?;
    }
    Ok(())
}

/// The 99th percentile, in milliseconds.
fn latency(agent: &Agent, Tenant { pod, log }: &mut Tenant) -> Result<f64> {
    let (mut rng, mut times) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..PROBES {
        thread::sleep(Duration::from_millis(rng.u64(..100)));
        pod.clock = Timestamp::now();
        pod.end_step(pod.step_time);
        let written = Instant::now();
        pod.flush(log)?;
        let shows_it = |job: &Value| job["name"] == pod_name(0) && job["currentStep"] == pod.step;
        wait_for("the step", || agent.jobs().iter().any(shows_it).then_some(()));
        times.push(written.elapsed());
    }
    times.sort();
    Ok(times[PROBES * 99 / 100].as_secs_f64() * 1e3)
}

/// Writes steps, the dearest lines, as fast as it can. Returns the MiB a second.
fn flood(path: &Path, is_over: &AtomicBool) -> Result<f64> {
    let (mut pod, began, mut written) = (Pod::new(0, Timestamp::now()), Instant::now(), 0);
    (pod.step_time, pod.steps_between_saves) = (Duration::from_micros(1), u64::MAX);
    while !is_over.load(Relaxed) {
        _ = fs::rename(path, path.with_extension("log.1"));
        let (mut log, full_at) = (logs::create(path)?, written + 256 * MIB);
        while written < full_at && !is_over.load(Relaxed) {
            (0..100).for_each(|_| pod.train(0));
            written += pod.flush(&mut log)?;
        }
    }
    Ok((written / MIB) as f64 / began.elapsed().as_secs_f64())
}

//! Who holds which GPU: the real binary, against the NVML double, a kubelet's socket and cgroups.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::common::cgroup::Cgroups;
use crate::common::kubelet::{Kubelet, pod, pod_with_claim};
use crate::common::megatron::{self, Megatron};
use crate::common::nvml::{Nvml, uuid};
use crate::common::{Agent, Process, append, wait_for};

const GPU: &str = "nvidia.com/gpu";
const GPU_TIME: &str = "goodput_node_gpu_time_seconds_total";

struct Node {
    nvml: Nvml,
    directory: tempfile::TempDir,
}

fn uid(number: u32) -> String {
    format!("{number:08}-aaaa-bbbb-cccc-ddddeeeeffff")
}

impl Node {
    fn with_gpus(count: u32) -> Self {
        let node = Self { nvml: Nvml::with_gpus(count), directory: tempfile::tempdir().unwrap() };
        fs::create_dir(node.path("logs")).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn pod_trains(&self, namespace_and_name: &str, number: u32) {
        let log = format!("logs/{namespace_and_name}_{}/main/0.log", uid(number));
        append(&self.path(&log), Megatron::starting(50).steps(5));
    }

    fn plain_log(&self, name: &str) -> PathBuf {
        let path = self.path(&format!("logs/{name}.log"));
        append(&path, (1..=5).map(|step| megatron::step(step) + "\n").collect::<String>());
        path
    }

    /// In the `/proc` that `start` gives the agent.
    fn pretend(&self, pid: u32, cgroup: &str, environment: &str) {
        let file = |name| self.path(&format!("proc/{pid}/{name}"));
        append(&file("cgroup"), format!("0::{cgroup}\n"));
        append(&file("environ"), environment);
        append(&file("stat"), format!("{pid} (python) S 1 {}{pid} 0", "0 ".repeat(17)));
    }

    fn pretend_pod(&self, pid: u32, number: u32) {
        self.pretend(pid, &format!("/kubepods/pod{}/{pid:064}", uid(number)), "");
    }

    fn command(&self) -> Command {
        let mut command = Agent::command(&self.path("logs"));
        self.nvml.attach(&mut command).arg("--no-hw-metrics");
        command
    }

    fn start(&self, flags: &[&str]) -> Agent {
        let mut command = self.command();
        command.arg("--proc-root").arg(self.path("proc"));
        Agent::start(command.arg("--cgroup-root").arg(self.path("cgroup")).args(flags))
    }
}

fn get(agent: &Agent, route: &str) -> Value {
    serde_json::from_str(&agent.get(route).1).unwrap()
}

/// Objects may have more fields than those wanted.
fn fits(found: &Value, want: &Value) -> bool {
    match (found, want) {
        (Value::Object(found), Value::Object(want)) => {
            want.iter().all(|(key, want)| found.get(key).is_some_and(|found| fits(found, want)))
        }
        (Value::Array(found), Value::Array(want)) => {
            found.len() == want.len() && want.iter().all(|it| found.iter().any(|own| fits(own, it)))
        }
        (Value::Number(found), Value::Number(want)) => {
            (found.as_f64().unwrap() - want.as_f64().unwrap()).abs() < 1e-9
        }
        _ => found == want,
    }
}

#[track_caller]
fn shows(agent: &Agent, index: u32, want: Value) -> Value {
    let mut last = Value::Null;
    wait_for(&format!("GPU {index} to show {want}"), || {
        let gpu = get(agent, "/api/v1/gpus")["gpus"][index as usize].take();
        if gpu["holders"] != last {
            last = gpu["holders"].clone();
            eprintln!("GPU {index} is held by {last}");
        }
        fits(&gpu, &want).then_some(gpu)
    })
}

/// The sum of the series that have all these parts.
fn sum(metrics: &str, parts: &[&str]) -> f64 {
    let lines = metrics.lines().filter(|line| !line.starts_with('#'));
    let lines = lines.filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn metric(agent: &Agent, parts: &[&str]) -> f64 {
    sum(&agent.get("/metrics").1, parts)
}

fn job_id(agent: &Agent, name: &str) -> Value {
    agent.wait_for_job("name", name)["id"].take()
}

fn sleeper() -> Command {
    let mut command = Command::new("sleep");
    command.arg("600").stdout(Stdio::null());
    command
}

#[test]
fn a_gpu_with_no_process_belongs_to_the_pod_that_was_given_it() {
    let node = Node::with_gpus(5);
    node.pod_trains("llm_gpt-worker-0", 1);
    let pods = [
        pod("llm/gpt-worker-0", GPU, &uuid(0)),
        pod("lab/notebook\u{1b}[2J", GPU, "1"),
        pod("lab/on-gke", GPU, "nvidia1"),
        pod_with_claim("lab/claimant", "gpu-0"),
        pod("lab/network", "rdma/hca", "2"),
    ];
    let kubelet = Kubelet::serve(&node.nvml.kubelet_socket(), &pods);
    let agent = node.start(&[]);
    let job = job_id(&agent, "gpt");
    let holder = json!({
        "kind": "pod", "namespace": "llm", "name": "gpt-worker-0", "podUid": uid(1), "job": job,
        "share": 1, "pids": [],
    });
    shows(&agent, 0, json!({"usage": "held", "jobs": [job], "shared": false, "holders": [holder]}));
    shows(&agent, 1, json!({"jobs": [], "holders": [{"name": "notebook [2J", "job": null}]}));
    shows(&agent, 2, json!({"usage": "free", "holders": []}));
    shows(&agent, 3, json!({"holders": [{"name": "on-gke"}]}));
    shows(&agent, 4, json!({"holders": [{"name": "claimant"}]}));
    let id = uuid(0);
    let job = format!("goodput_job_id={job}");
    assert_eq!(metric(&agent, &["goodput_gpu_owner", &id, &job, "node-a", "gpt-worker-0"]), 1.0);
    kubelet.set_pods(&[]);
    shows(&agent, 0, json!({"usage": "free", "jobs": []}));
    assert_eq!(metric(&agent, &["goodput_gpu_owner"]), 0.0);
}

#[test]
fn a_time_sliced_gpu_is_split_with_its_energy_and_a_pod_counts_once() {
    let mut node = Node::with_gpus(1);
    node.pod_trains("llm_gpt", 1);
    node.pod_trains("vision_vit", 2);
    [(11, 1), (12, 1), (21, 2)].into_iter().for_each(|(pid, pod)| node.pretend_pod(pid, pod));
    node.nvml.set_processes(0, &[(11, 1), (12, 1), (21, 1)]);
    let slice =
        |name, number| pod(name, "nvidia.com/gpu.shared", &format!("{}::{number}", uuid(0)));
    let pods = [slice("llm/gpt", 0), slice("vision/vit", 1), slice("lab/notebook", 2)];
    let _kubelet = Kubelet::serve(&node.nvml.kubelet_socket(), &pods);
    let agent = node.start(&[]);
    let third = |name, pids: &[u32]| json!({"name": name, "pids": pids, "share": 1.0 / 3.0});
    let holders = [third("gpt", &[11, 12]), third("vit", &[21]), third("notebook", &[])];
    let jobs = [job_id(&agent, "gpt"), job_id(&agent, "vit")];
    shows(&agent, 0, json!({"shared": true, "jobs": jobs, "holders": holders}));
    node.nvml.set(0, "millijoules", 5_900_000);
    let energy = |namespace| metric(&agent, &["goodput_node_energy_joules_total", namespace]);
    wait_for("the energy", || (energy("") > 0.0).then_some(()));
    assert_eq!(["llm", "vision", "lab", ""].map(|it| energy(it).round()), [300., 300., 300., 900.]);
}

#[test]
fn pods_that_finished_or_only_reserve_hold_nothing_and_unseen_processes_do() {
    let mut node = Node::with_gpus(4);
    node.pod_trains("llm_gpt", 1);
    node.pod_trains("llm_finished", 2);
    node.pretend_pod(11, 1);
    node.pretend_pod(31, 3);
    for (gpu, pid) in [(0, 11), (2, 404), (3, 405)] {
        node.nvml.set_processes(gpu, &[(pid, 1)]);
    }
    let pods = [
        pod("kai-resource-reservation/gpu-reservation", GPU, &uuid(0)),
        pod("llm/finished", GPU, &uuid(1)),
        pod("llm/gpt", GPU, &uuid(2)),
    ];
    let _kubelet = Kubelet::serve(&node.nvml.kubelet_socket(), &pods);
    let agent = node.start(&[]);
    shows(&agent, 2, json!({"holders": [{"name": "gpt", "pids": [404], "share": 1}]}));
    shows(&agent, 0, json!({"holders": [{"name": "gpt", "share": 1}]}));
    shows(&agent, 1, json!({"usage": "free"}));
    shows(&agent, 3, json!({"usage": "held", "holders": [{"kind": "unknown", "name": null}]}));
}

#[test]
fn a_slurm_job_holds_the_gpus_that_it_was_given_but_not_anothers() {
    let mut node = Node::with_gpus(3);
    node.pretend(11, "/slurmstepd.scope/job_42/step_batch/user/task_0", "SLURM_JOB_GPUS=0,1\0");
    node.pretend(21, "/slurmstepd.scope/job_43/step_0/user/task_0", "SLURM_JOB_GPUS=2\0");
    node.nvml.set_processes(1, &[(21, 1)]);
    let agent = node.start(&[]);
    shows(&agent, 0, json!({"holders": [{"kind": "slurm", "name": "42", "pids": []}]}));
    shows(&agent, 1, json!({"holders": [{"kind": "slurm", "name": "43"}]}));
    shows(&agent, 2, json!({"usage": "free"}));
}

#[test]
fn mig_instances_are_fractions_and_the_states_add_up_to_every_gpu_second() {
    let mut node = Node::with_gpus(3);
    let [busy, given, _] = [0, 1, 2].map(|slot| node.nvml.add_instance(0, slot, 7 + slot));
    node.nvml.set("0/0", "name", "NVIDIA H100 80GB HBM3 MIG 3g.40gb");
    node.nvml.set_processes("0/0", &[(11, 1)]);
    node.nvml.set_processes(2, &[(11, 1)]);
    node.pod_trains("llm_gpt", 1);
    node.pretend_pod(11, 1);
    let pods = [pod("lab/notebook", "nvidia.com/mig-1g.10gb", &given)];
    let _kubelet = Kubelet::serve(&node.nvml.kubelet_socket(), &pods);
    let agent = node.start(&[]);
    let job = job_id(&agent, "gpt");
    let holders = json!([
        {"job": job, "share": 3.0 / 7.0, "migInstances": [busy]},
        {"name": "notebook", "share": 1.0 / 7.0, "migInstances": [given]},
    ]);
    let instances = json!([{"uuid": busy, "jobs": [job]}, {"uuid": given, "jobs": []}, {}]);
    shows(&agent, 0, json!({"shared": true, "holders": holders, "migInstances": instances}));
    shows(&agent, 2, json!({"usage": "held"}));
    node.nvml.set(2, "all", "lost");
    shows(&agent, 2, json!({"usage": "unavailable", "jobs": [job]}));
    shows(&agent, 1, json!({"usage": "free"}));

    // A tick's end lies between the two looks that show it passing.
    let tick = || {
        let before = Instant::now();
        let was = metric(&agent, &[GPU_TIME]);
        let mut moved = was;
        for _ in 0..2 {
            moved =
                wait_for("a tick", || Some(metric(&agent, &[GPU_TIME])).filter(|it| *it > moved));
        }
        (before, agent.get("/metrics").1, Instant::now())
    };
    let first = tick();
    let _ = tick();
    let _ = tick();
    let last = tick();
    let rise = |part| sum(&last.1, &[GPU_TIME, part]) - sum(&first.1, &[GPU_TIME, part]);
    let seconds = rise("") / 3.0;
    assert!(
        ((last.0 - first.2).as_secs_f64()..(last.2 - first.0).as_secs_f64()).contains(&seconds)
    );
    for (part, sevenths) in [("llm", 3.), ("\"lab", 1.), ("\"free", 10.), ("\"unavailable", 7.)] {
        assert!((rise(part) / seconds - sevenths / 7.0).abs() < 1e-6, "{part}");
    }
}

#[test]
fn a_held_gpu_that_is_known_to_be_unused_is_idle_until_it_is_used() {
    let mut node = Node::with_gpus(4);
    (0..3).for_each(|gpu| node.nvml.set_all(gpu, "utilization 0, sm_activity 0"));
    node.nvml.set(1, "utilization", "unsupported");
    let pods = [0, 1, 3].map(|gpu| pod("lab/notebook", GPU, &uuid(gpu)));
    let _kubelet = Kubelet::serve(&node.nvml.kubelet_socket(), &pods);
    let agent = node.start(&["--idle-gpu-after=0.5s"]);
    let patient = node.start(&[]);
    let gpu = shows(&agent, 0, json!({"alerts": [{"name": "idle_gpu"}]}));
    let evidence = gpu["alerts"][0]["evidence"].as_str().unwrap();
    assert!(evidence.starts_with("pod lab/notebook has held it for"), "{evidence}");
    assert_eq!(metric(&agent, &["goodput_gpu_alert", "idle_gpu", &uuid(0)]), 1.0);
    assert_eq!(metric(&agent, &["goodput_gpu_alert"]), 1.0, "unknown, free and busy are not idle");
    assert_eq!(shows(&patient, 0, json!({"usage": "held"}))["alerts"], json!([]));
    node.nvml.set(0, "utilization", 40);
    shows(&agent, 0, json!({"usage": "held", "alerts": []}));
    assert_eq!(metric(&agent, &["goodput_gpu_alert"]), 0.0);
}

#[test]
fn a_kubelet_that_hangs_holds_up_nothing() {
    let mut node = Node::with_gpus(1);
    let mute = UnixListener::bind(node.nvml.kubelet_socket()).unwrap();
    let mut agent = node.start(&[]);
    let _connection = mute.accept().unwrap();
    node.pretend(11, "/system.slice/serve.service", "");
    node.nvml.set_processes(0, &[(11, 1)]);
    shows(&agent, 0, json!({"holders": [{"kind": "unit", "name": "serve.service"}]}));
    agent.process.wait_for_stderr("cannot ask the kubelet");
    assert!(agent.process.terminate().success());
}

#[test]
fn a_process_belongs_to_the_job_whose_log_it_writes() {
    let mut node = Node::with_gpus(4);
    let [direct, teed, inherited] = ["direct", "teed", "inherited"].map(|it| node.plain_log(it));
    let appending = |path| File::options().append(true).open(path).unwrap();
    let writer = Process::start(sleeper().stdout(appending(&direct)));
    let reader = Process::start(sleeper().stdin(File::open(&direct).unwrap()));
    let (output, input) = std::io::pipe().unwrap();
    let _tee = Process::start(Command::new("tee").arg("-a").arg(teed).stdin(output));
    let piped = Process::start(sleeper().stdout(input));
    // The child ends with the pipe.
    let (output, _input) = std::io::pipe().unwrap();
    let script = "exec 3<&0; cat <&3 >/dev/null 2>&1 & echo $! >&2; wait";
    let mut shell = Command::new("sh");
    let launcher =
        Process::start(shell.args(["-c", script]).stdin(output).stdout(appending(&inherited)));
    // It keeps the log open in this process, which is an ancestor of them all.
    drop(shell);
    let child = wait_for("the child", || launcher.stderr().trim().parse().ok());
    for (gpu, pid) in [writer.id(), piped.id(), child, reader.id()].into_iter().enumerate() {
        node.nvml.set_processes(gpu, &[(pid, 1)]);
    }
    let agent = Agent::start(&mut node.command());
    for (gpu, name) in (0..).zip(["direct", "teed", "inherited"]) {
        shows(&agent, gpu, json!({"jobs": [job_id(&agent, name)]}));
    }
    shows(&agent, 3, json!({"usage": "held", "jobs": []}));
}

#[test]
fn the_history_has_each_gpu_and_each_replica_with_or_without_one() {
    let mut node = Node::with_gpus(1);
    node.pod_trains("llm_gpt-worker-0", 1);
    node.pod_trains("llm_gpt-ps-0", 2);
    node.pretend_pod(11, 1);
    node.pretend_pod(21, 2);
    node.nvml.set_processes(0, &[(11, 1)]);
    append(&node.path("cgroup/cgroup.controllers"), "memory");
    for (file, text) in [("current", "900"), ("stat", "inactive_file 100"), ("max", "4096")] {
        append(&node.path(&format!("cgroup/kubepods/pod{}/memory.{file}", uid(2))), text);
    }
    let agent = node.start(&[]);
    let job = job_id(&agent, "gpt");
    let replicas = json!([
        {"job": job, "replica": "worker-0", "gpus": [uuid(0)], "memoryLimitBytes": null},
        {"job": job, "replica": "ps-0", "gpus": [], "memoryLimitBytes": 4096},
    ]);
    let history = wait_for("the replicas", || {
        Some(get(&agent, "/api/v1/history")).filter(|it| fits(&it["replicas"], &replicas))
    });
    let gpu = &history["gpus"][0];
    let [server, worker] = [0, 1].map(|it| &history["replicas"][it]);
    assert_eq!(server["unit"], format!("llm_gpt-ps-0_{}", uid(2)));
    assert_eq!(
        [&server["memoryBytes"][0], &worker["memoryBytes"][0]],
        [&json!(800.0), &json!(null)]
    );
    assert_eq!([&gpu["utilization"][0], &gpu["powerWatts"][0]], [0.97, 612.5]);
    assert_eq!(metric(&agent, &["goodput_replica_memory_working_set_bytes", "gpt-ps-0"]), 800.0);
}

#[test]
#[ignore = "needs root"]
fn a_real_process_is_attributed_in_every_layout() {
    // The path, and the holder's kind and name. Each pod and the container have a job.
    const LAYOUTS: [(&str, &str, &str); 11] = [
        ("kubepods/pod{uid}/{id}", "pod", "p0"),
        ("kubepods/burstable/pod{uid}/{id}", "pod", "p1"),
        ("kubepods.slice/kubepods-pod{u_d}.slice/cri-containerd-{id}.scope", "pod", "p2"),
        ("kubepods.slice/kubepods-besteffort-pod{u_d}.slice/crio-{id}.scope", "pod", "p3"),
        ("kubepods.slice/kubepods-burstable-pod{u_d}.slice/docker-{id}.scope", "pod", "p4"),
        ("containerd.service/kubepods-burstable-pod{u_d}.slice:cri-containerd:{id}", "pod", "p5"),
        ("system.slice/docker-{id}.scope", "container", "{id}"),
        ("slurm/uid_0/job_41/step_0/task_0", "slurm", "41"),
        ("system.slice/slurmstepd.scope/job_42/step_0/user/task_0", "slurm", "42"),
        ("system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", "slurm", "43"),
        ("system.slice/train.service", "unit", "train.service"),
    ];
    let fill = |text: &str, gpu: u32| {
        let text = text.replace("{uid}", &uid(gpu)).replace("{u_d}", &uid(gpu).replace('-', "_"));
        text.replace("{id}", &format!("{gpu:064}"))
    };
    let versions: Vec<_> =
        [1, 2].iter().flat_map(|it| Cgroups::for_version(*it, "layouts")).collect();
    assert!(!versions.is_empty(), "no cgroups are mounted");
    for cgroups in &versions {
        let mut node = Node::with_gpus(11);
        let mut processes = Vec::new();
        (0..6).for_each(|gpu| node.pod_trains(&format!("llm_p{gpu}"), gpu));
        let log = node.path(&fill("logs/{id}/{id}-json.log", 6));
        for step in 1..=5 {
            let line = megatron::step(step) + "\n";
            let time = jiff::Timestamp::now().to_string();
            append(&log, format!("{{\"log\":{line:?},\"stream\":\"stdout\",\"time\":{time:?}}}\n"));
        }
        for (gpu, (layout, _, _)) in (0..).zip(LAYOUTS) {
            let process = Process::start(sleeper().env("SLURM_JOB_ID", "43"));
            cgroups.add(&fill(layout, gpu), process.id());
            node.nvml.set_processes(gpu, &[(process.id(), 1)]);
            processes.push(process);
        }
        let agent = Agent::start(&mut node.command());
        for (gpu, (_, kind, name)) in (0..).zip(LAYOUTS) {
            let name = fill(name, gpu);
            let job = (gpu <= 6).then(|| job_id(&agent, name.get(..12).unwrap_or(&name)));
            shows(&agent, gpu, json!({"holders": [{"kind": kind, "name": name, "job": job}]}));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_replicas_load_is_its_real_cgroups_unless_it_shares_that() {
    let versions: Vec<_> = [1, 2].iter().flat_map(|it| Cgroups::for_version(*it, "load")).collect();
    assert!(!versions.is_empty(), "no cgroups are mounted");
    for cgroups in &versions {
        let node = Node::with_gpus(0);
        let pod = format!("kubepods/pod{}", uid(77));
        node.pod_trains("llm_gpt", 77);
        let busy = Process::start(Command::new("sh").args(["-c", "while :; do :; done"]));
        cgroups.add(&format!("{pod}/{:064}", 1), busy.id());
        let has_quota = cgroups.set(&format!("{pod}/cpu.cfs_quota_us"), 50_000);
        let has_limit = cgroups.set(&format!("{pod}/memory.limit_in_bytes"), 64 << 20);
        let log = File::options().append(true).open(node.plain_log("by-hand")).unwrap();
        let daemon = Process::start(&mut sleeper());
        let by_hand = Process::start(sleeper().stdout(log));
        for process in [&daemon, &by_hand] {
            cgroups.add("system.slice/cron.service", process.id());
        }

        let agent = Agent::start(&mut node.command());
        let cores = || metric(&agent, &["goodput_replica_cpu_usage", "gpt"]);
        wait_for("the load", || (0.02..1.1).contains(&cores()).then_some(()));
        let replica = |name| {
            let job = job_id(&agent, name);
            wait_for(name, || {
                let all = get(&agent, "/api/v1/history")["replicas"].take();
                all.as_array()?.iter().find(|replica| replica["job"] == job).cloned()
            })
        };
        let of_pod = replica("gpt");
        let of_cron = replica("by-hand");
        assert_eq!(of_pod["cpuLimitCores"] == 0.5, has_quota);
        assert_eq!(of_pod["memoryLimitBytes"] == f64::from(64 << 20), has_limit);
        assert!(of_pod["memoryBytes"][0].is_number() || !has_limit);
        assert!(of_cron["cpuLimitCores"].is_null() && of_cron["cpuCores"][0].is_null());
    }
}

//! The shipped Grafana dashboards and Prometheus rules, on data from real agents. Run them with:
//!
//!     OTELCOL=$(tests/collector/build) PROMETHEUS=$(tests/prometheus/build) \
//!       GOODPUT_TEST_FAKETIME=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) \
//!       cargo test --test it -- --ignored dashboards:: --nocapture
//!
//! Simulated jobs (`trainer`) write logs for three agents. One real Prometheus gets their metrics
//! over OTLP through the real Collector, and another scrapes them (`servers`). The dashboards'
//! queries (`boards`) must then give the jobs' true GPU time in both.

mod boards;
mod prices;
mod servers;
mod skew;
mod trainer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use serde_json::Value;
use servers::Prometheus;
use trainer::{Trainer, now};

use crate::common::kubelet::{Kubelet, pod};
use crate::common::nvml::{Nvml, uuid};
use crate::common::{Agent, append, goodput, wait_for};

/// The seconds by which a figure that is still rising may trail at an edge of the window.
const MAX_LAG_SECS: f64 = 5.0;

struct Cluster {
    directory: tempfile::TempDir,
    collector: String,
    nvml: Nvml,
}

fn pod_uid(number: u32) -> String {
    format!("{number:08}-aaaa-bbbb-cccc-ddddeeeeffff")
}

impl Cluster {
    /// Sets up the GPUs of `node-c`: the pod `lab/vit` has two, a notebook has one, one is lost,
    /// and four are free.
    fn new(collector: &str) -> (Self, Kubelet) {
        let directory = tempfile::tempdir().unwrap();
        let mut nvml = Nvml::with_gpus(8);
        let holders = [("lab/vit", 0), ("lab/vit", 1), ("lab/notebook", 2)];
        let pods = holders.map(|(name, index)| pod(name, "nvidia.com/gpu", &uuid(index)));
        let kubelet = Kubelet::serve(&nvml.kubelet_socket(), &pods);
        nvml.set_processes(0, &[(11, 1)]);
        nvml.set(7, "all", "lost");
        let cluster = Self { directory, collector: collector.to_owned(), nvml };
        let cgroup = format!("kubepods/pod{}", pod_uid(9));
        for (file, text) in [
            ("proc/11/cgroup".to_owned(), format!("0::/{cgroup}/{:064}\n", 11)),
            ("proc/11/stat".to_owned(), format!("11 (python) S 1 {}11 0", "0 ".repeat(17))),
            ("cgroup/cgroup.controllers".to_owned(), "cpu memory".to_owned()),
            (format!("cgroup/{cgroup}/cpu.stat"), "usage_usec 1000".to_owned()),
            (format!("cgroup/{cgroup}/cpu.max"), "200000 100000".to_owned()),
            (format!("cgroup/{cgroup}/memory.current"), "900".to_owned()),
            (format!("cgroup/{cgroup}/memory.stat"), "inactive_file 100".to_owned()),
        ] {
            append(&cluster.path(&file), text);
        }
        fs::create_dir(cluster.path("exchange")).unwrap();
        (cluster, kubelet)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn pod(&self, node: &str, namespace_and_name: &str, number: u32) -> PathBuf {
        self.path(&format!("{node}/{namespace_and_name}_{}/main", pod_uid(number)))
    }

    fn command(&self, node: &str, address: &str, team: &str) -> Command {
        fs::create_dir_all(self.path(node)).unwrap();
        let mut command = goodput();
        command.current_dir(self.directory.path()).args(["agent", "--listen", address]);
        command.args(["--node-name", node, "--gpu-price", "2", "--tag", &format!("team={team}")]);
        for (flag, name) in [
            ("--logs", node),
            ("--state-dir", &format!("state-of-{node}")),
            ("--exchange-dir", "exchange"),
            ("--proc-root", "proc"),
            ("--cgroup-root", "cgroup"),
        ] {
            command.arg(flag).arg(self.path(name));
        }
        command.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", self.collector).as_str()),
            ("OTEL_METRIC_EXPORT_INTERVAL", "500"),
            ("OTEL_TRACES_EXPORTER", "none"),
        ]);
        command
    }

    fn leader_of(&self, job: &str) -> String {
        wait_for("the lease", || {
            let pattern = format!("{}/{job}-*/[0-9]*", self.path("exchange/leases").display());
            let newest = glob::glob(&pattern).unwrap().flatten().max_by_key(|path| {
                path.file_name().and_then(|name| name.to_str()?.parse::<u64>().ok())
            })?;
            let lease: Value = serde_json::from_slice(&fs::read(newest).ok()?).ok()?;
            Some(lease["holder"].as_str()?.to_owned())
        })
    }
}

/// A job that trains on a thread until `end` is called.
struct RunningJob(Arc<AtomicBool>, JoinHandle<Trainer>);

impl RunningJob {
    fn start(log_directories: Vec<PathBuf>, gpus: u32, opening: fn(&mut Trainer)) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let train = |is_over: Arc<AtomicBool>| {
            move || {
                let mut job = Trainer::start(log_directories, gpus, now());
                opening(&mut job);
                while !is_over.load(Relaxed) {
                    job.steps(1);
                }
                job.end()
            }
        };
        Self(is_over.clone(), thread::spawn(train(is_over)))
    }

    fn end(self) -> Trainer {
        self.0.store(true, Relaxed);
        self.1.join().unwrap()
    }
}

/// The time range that the dashboards are queried for, in Unix seconds, and what happened in it.
struct Window {
    start: f64,
    end: f64,
    /// An upper bound on the seconds for which `node-c` had no agent.
    downtime: f64,
    /// The jobs that ended in the window, by namespace.
    jobs: BTreeMap<&'static str, Trainer>,
}

impl Window {
    fn range(&self) -> String {
        format!("{:.0}ms", (self.end - self.start) * 1e3)
    }
}

#[test]
#[ignore = "needs the Collector and Prometheus"]
fn the_dashboards_are_correct_across_a_rollback_a_short_job_a_restart_and_a_new_leader() {
    let [pushed, scraped, grpc, http, a, b, c] = servers::reserve_addresses();
    let (cluster, _kubelet) = Cluster::new(&http);
    let directory = cluster.directory.path();
    let both = [
        Prometheus::start("pushed", directory, &pushed, &[]),
        Prometheus::start("scraped", directory, &scraped, &[&a, &b, &c]),
    ];
    let _collector = servers::collector(directory, [&grpc, &http], &both[0]);
    let wait_for_series =
        |query: &str| both.iter().for_each(|prometheus| prometheus.wait_for(query));
    let wait_for_step = |job: &str, step: u32| {
        wait_for_series(&format!(r#"goodput_job_step{{goodput_job_name="{job}"}} >= {step}"#));
    };
    let start_c = || Agent::start(cluster.nvml.attach(&mut cluster.command("node-c", &c, "labs")));
    let mut agents = BTreeMap::from([
        ("node-a", Agent::start(&mut cluster.command("node-a", &a, "models"))),
        ("node-b", Agent::start(&mut cluster.command("node-b", &b, "models"))),
    ]);
    let mut agent_c = start_c();

    // Three jobs are older than the window, and the hung one is older than the rules too.
    let on_c = |name, number| vec![cluster.pod("node-c", name, number)];
    let mut hung = Trainer::start(on_c("ops_hung", 1), 512, now() - 600.0);
    hung.steps(10);
    hung.print(
        "STRAGGLER DETECTION WARNING: Some GPUs performance dropped. \
         Affected ranks: {StragglerId(rank=7, node='node-d')}",
    );
    hung.steps(10);
    let early = RunningJob::start(on_c("speech_early", 2), 32, |_| ());
    let vit = RunningJob::start(on_c("lab_vit", 9), 2, |_| ());
    wait_for_step("early", 12);
    wait_for_series(r#"goodput:job_total:delta{goodput_job_name="hung"}"#);

    let start = now();
    let workers = vec![
        cluster.pod("node-a", "llm_gpt-worker-0", 3),
        cluster.pod("node-b", "llm_gpt-worker-1", 4),
    ];
    let gpt = RunningJob::start(workers, 512, |job| {
        job.steps(4);
        job.fail_and_roll_back(6, "node-b");
    });
    let mut short = Trainer::start(on_c("vision_short", 5), 256, now());
    short.steps(2);
    let short = short.end();

    wait_for_series(r#"goodput_job_interruptions{goodput_job_name="gpt"} == 1"#);
    wait_for_series(
        r#"goodput_job_time_seconds{goodput_job_name="gpt", goodput_category="resume"} >= 2"#,
    );
    let leader = cluster.leader_of("llm.gpt");
    drop(agents.remove(leader.as_str()).unwrap());
    let killed = now();

    let stopped = now();
    assert!(agent_c.process.terminate().success());
    let _agent_c = start_c();
    let downtime = now() - stopped;

    wait_for("the takeover", || (cluster.leader_of("llm.gpt") != leader).then_some(()));
    wait_for_series(&format!(
        r#"timestamp(goodput_job_step{{goodput_job_name="gpt"}}) > {}"#,
        killed + MAX_LAG_SECS
    ));
    let jobs = [("llm", gpt.end()), ("speech", early.end()), ("vision", short)].into();
    wait_for_series(r#"count(goodput_job_status{goodput_status="Succeeded"} == 1) == 3"#);
    wait_for_series(&format!("timestamp(goodput:job_total:seen) > {}", now() + 2.0));
    let window = Window { start, end: now(), downtime, jobs };
    wait_for_series(&format!("timestamp(goodput:node_gpu_seconds:seen) > {}", window.end + 1.0));

    assert_eq!(both[0].metric_label_pairs(), both[1].metric_label_pairs());
    for prometheus in &both {
        assert_gpu_hours_are_true(prometheus, &window);
        assert_installed_gpus_add_up(prometheus, &window);
        assert_data_wait_and_mfu_are_true(prometheus, &window);
        assert_every_query_has_data(prometheus, &window);
        assert_rules_found_the_hang_and_the_node(prometheus, &window);
    }
    vit.end();
}

/// Returns the fleet dashboard's table of GPU time, in GPU-seconds by owner and category.
fn gpu_seconds(prometheus: &Prometheus, window: &Window, by: &str) -> BTreeMap<[String; 2], f64> {
    let mut queries = boards::queries("fleet").into_iter();
    let query = queries.find(|query| query.title == "GPU-hours by $by and category").unwrap();
    let query = query.with_variables(&[("$by", by), ("$__range", &window.range())]);
    prometheus.table(&format!("3600 * {query}"), window.end, ["owner", "goodput_category"])
}

fn assert_gpu_hours_are_true(prometheus: &Prometheus, window: &Window) {
    let name = prometheus.name;
    let found = gpu_seconds(prometheus, window, "k8s_namespace_name");
    println!("{name}, {} with {:.1} s of restart: {found:.1?}", window.range(), window.downtime);
    let cell = |owner: &str, category: &str| {
        found.get(&[owner, category].map(str::to_owned)).copied().unwrap_or(0.0)
    };
    let mut total = 0.0;
    let mut error = 0.0;
    for (namespace, job) in &window.jobs {
        let truth = job.gpu_seconds_since(window.start);
        let job_total: f64 = truth.values().sum();
        let category_error = |(category, _): (&str, _)| {
            (cell(namespace, category) - truth.get(category).unwrap_or(&0.0)).abs()
        };
        let job_error: f64 = crate::common::CATEGORIES.map(category_error).iter().sum();
        let allowed = if *namespace == "speech" { 32.0 * MAX_LAG_SECS } else { job_total / 100.0 };
        assert!(job_error <= allowed, "{name}: {namespace} is off by {job_error} from {truth:?}");
        total += job_total;
        error += job_error;
    }
    println!(
        "{name}: the errors add up to {:.2}% of {total:.0} GPU-seconds",
        100.0 * error / total
    );
    assert!(error < total / 100.0);

    // These figures grow throughout the window, except while the node has no agent.
    let seconds = window.end - window.start;
    let vit_seconds: f64 =
        crate::common::CATEGORIES.map(|(category, _)| cell("lab", category)).iter().sum();
    for (what, found, gpus) in [
        ("stall", cell("ops", "stall"), 512.0),
        ("held", vit_seconds + cell("lab", "outside_jobs"), 3.0),
        ("in a job", vit_seconds, 2.0),
        ("free", cell("(none)", "free"), 4.0),
        ("unavailable", cell("(none)", "unavailable"), 1.0),
    ] {
        let truth = seconds - window.downtime - MAX_LAG_SECS..seconds + MAX_LAG_SECS;
        assert!(truth.contains(&(found / gpus)), "{name}: {what} for {} s", found / gpus);
    }
    assert_eq!(cell("ops", "productive"), 0.0);

    let by_team = gpu_seconds(prometheus, window, "team");
    let teams: BTreeSet<_> = by_team.keys().map(|[team, _]| team.as_str()).collect();
    assert_eq!(teams, ["labs", "models"].into());
    let lost = by_team[&["models", "lost_work"].map(str::to_owned)];
    assert!((lost - 6.0 * 512.0).abs() < 1.0, "{name}: {lost}");
}

/// `node-c` is the only node with GPUs. Its usage has no gap for the restart of its agent.
fn assert_installed_gpus_add_up(prometheus: &Prometheus, window: &Window) {
    let mut queries = boards::queries("fleet").into_iter();
    let query = queries.find(|query| query.title == "Installed GPU-hours by $by and use").unwrap();
    let query =
        query.with_variables(&[("$by", "k8s_namespace_name"), ("$__range", &window.range())]);
    let found = prometheus.table(&format!("3600 * {query}"), window.end, ["owner", "goodput_use"]);
    println!("{}: {found:.1?}", prometheus.name);
    let sum = |applies: &dyn Fn(&str, &str) -> bool| -> f64 {
        found.iter().filter(|([owner, used], _)| applies(owner, used)).map(|(_, sum)| sum).sum()
    };
    let seconds = window.end - window.start;
    for (what, found, gpus, downtime) in [
        ("installed", sum(&|_, _| true), 8.0, 0.0),
        ("held", sum(&|owner, _| owner == "lab"), 3.0, window.downtime),
        ("productive", sum(&|_, used| used == "productive"), 2.0, window.downtime),
        ("free", sum(&|_, used| used == "free"), 4.0, window.downtime),
        ("unavailable", sum(&|_, used| used == "unavailable"), 1.0, window.downtime),
    ] {
        let truth = seconds - downtime - MAX_LAG_SECS..seconds + MAX_LAG_SECS;
        assert!(truth.contains(&(found / gpus)), "{what} for {} of {seconds} s", found / gpus);
    }
}

fn assert_data_wait_and_mfu_are_true(prometheus: &Prometheus, window: &Window) {
    let fleet_query = |title: &str| {
        let query = boards::queries("fleet").into_iter().find(|query| query.title == title);
        query.unwrap().with_variables(&[("$__range", &window.range())])
    };
    let query = fleet_query("Jobs that waited for data or slowed down");
    let found = prometheus.table(&format!("3600 * {query}"), window.end, ["goodput_job_name", ""]);
    let found = found[&["gpt", ""].map(str::to_owned)];
    // The steps that the rollback discarded waited too, but they are no longer productive.
    let productive = window.jobs["llm"].gpu_seconds_since(window.start)["productive"];
    let truth = trainer::DATA_WAIT_SECS * productive;
    assert!((found / truth - 1.0).abs() < 0.05, "{}: {found} and {truth}", prometheus.name);

    // Of the five jobs, only the one with two GPUs is still training.
    let query = fleet_query("MFU of training jobs");
    let found = prometheus.table(&query, window.end, ["goodput_mfu_source", ""]);
    let found = found[&["printed", ""].map(str::to_owned)];
    assert!((found - trainer::mfu_of(2)).abs() < 1e-3, "{}: {found}", prometheus.name);
}

fn assert_every_query_has_data(prometheus: &Prometheus, window: &Window) {
    let ids = prometheus.table("goodput_job_gpus", window.end, ["goodput_job_id", ""]);
    let range = window.range();
    let has_data = |query: &boards::Query, job: &str| {
        let text = query.with_variables(&[
            ("$by", "team"),
            ("$namespace", ".*"),
            ("$job", job),
            ("$value", "loss"),
            ("$__range", &range),
            ("$__interval", "5s"),
        ]);
        let found = match query.is_range {
            true => prometheus.range_query(&text, window.start, window.end),
            false => prometheus.instant_query(&text, window.end),
        };
        !found.is_empty()
    };
    // No single job has local GPUs, an interruption and an alert, so each query may use any job.
    let queries: Vec<_> =
        [boards::queries("fleet"), boards::queries("job"), boards::manual_queries()]
            .into_iter()
            .flatten()
            .collect();
    let empty = queries.iter().filter(|query| !ids.keys().any(|[job, _]| has_data(query, job)));
    let titles: Vec<_> = empty.map(|query| &query.title).collect();
    assert!(titles.is_empty(), "{}: no data in {titles:?}", prometheus.name);
    println!("{}: {} queries have data", prometheus.name, queries.len());
}

fn assert_rules_found_the_hang_and_the_node(prometheus: &Prometheus, window: &Window) {
    for group in prometheus.api_get("rules", &[])["groups"].as_array().unwrap() {
        for rule in group["rules"].as_array().unwrap() {
            assert_eq!(rule["health"], "ok", "{rule}");
        }
    }
    let alerts = prometheus.table("ALERTS", window.end, ["alertname", "goodput_job_name"]);
    for alert in [["GoodputLargeJobHung", "hung"], ["GoodputGpuUnhealthy", ""]] {
        assert!(alerts.contains_key(&alert.map(str::to_owned)), "{alerts:?}");
    }
    let mut queries = boards::queries("fleet").into_iter();
    let query = queries.find(|query| query.title == "Nodes that keep failing").unwrap();
    let query = query.with_variables(&[("$__range", &window.range())]);
    let nodes = prometheus.table(&query, window.end, ["goodput_node", ""]);
    assert_eq!(nodes, [(["node-b", ""].map(str::to_owned), 1.0)].into());
}

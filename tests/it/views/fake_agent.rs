//! A stand-in for an agent's HTTP API. Its responses do not depend on the clock, so they suit
//! golden files.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

const NOW: i64 = 1_772_366_400;
const GIB: u64 = 1 << 30;

/// A handle to the server, which runs until the test process ends.
pub struct FakeAgent {
    pub address: String,
    /// The request line and headers of every request so far.
    pub request_lines: Arc<Mutex<Vec<String>>>,
}

impl FakeAgent {
    /// Starts a server that passes each request's path to `answer`. That returns the status line
    /// with any extra headers, and the body.
    pub fn answering(answer: impl Fn(&str) -> (String, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let request_lines = Arc::<Mutex<Vec<_>>>::default();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            request_lines: request_lines.clone(),
        };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(route) = head.first().and_then(|line| line.split([' ', '?']).nth(1))
                else {
                    continue;
                };
                let (status, body) = answer(route);
                request_lines.lock().unwrap().extend(head);
                _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nserver: goodput\r\nconnection: close\r\n\r\n{body}"
                );
            }
        });
        server
    }

    /// Starts a server that describes a busy node. Each `(old, new)` pair in `replacements` is
    /// applied to the JSON text of every response.
    pub fn busy(replacements: &'static [(&str, &str)]) -> Self {
        Self::answering(move |route| {
            let body = match route.trim_start_matches("/api/v1/") {
                "jobs" => json!({"jobs": jobs()}),
                "gpus" => json!({"gpus": gpus()}),
                "history" => history(),
                "node" => node(),
                job_route => jobs()
                    .into_iter()
                    .find(|job| job_route.ends_with(job["id"].as_str().unwrap()))
                    .unwrap(),
            };
            (
                "200 OK".to_owned(),
                replacements
                    .iter()
                    .fold(body.to_string(), |text, (old, new)| text.replace(old, new)),
            )
        })
    }
}

fn ago(seconds: i64) -> String {
    jiff::Timestamp::from_second(NOW - seconds).unwrap().to_string()
}

fn jobs() -> Vec<Value> {
    vec![
        json!({
            "id": "7f3c9a1e5b2d4c68", "name": "pretrain-70b", "namespace": "llm", "kind": "JobSet",
            "status": "Training", "currentStep": 48_760, "totalSteps": 60_000, "goodput": 0.912,
            "trainingStartTime": ago(200_000), "timeLeft": 51_000, "gpus": 512, "priority": 100,
            "lostGpuHours": 2503.1, "nodes": ["gpu-17"], "labels": {"team": "foundation"},
            "description": "Second try at the long context",
            "interruptionCount": 1, "interruptions": [{"reason": "oom", "evidence": "CUDA out of memory"}],
        }),
        json!({
            "id": "4211", "name": "reward-model", "namespace": "user7", "status": "Stalled",
            "currentStep": 2452, "totalSteps": 24_000, "goodput": 0.708, "trainingStartTime": ago(9000),
            "gpus": 64, "nodes": ["gpu-17"], "alerts": ["stalled"],
            "alertDetails": [{"alert": "stalled", "since": ago(480), "evidence": "Nothing has followed step 2452."}],
        }),
        json!({"id": "c0de5eed11112222", "name": "ablation", "namespace": "llm", "kind": "Job", "status": "Queued"}),
        json!({
            "id": "b2a4d6f811223344", "name": "vit-large", "namespace": "vision", "kind": "Job",
            "status": "Failed", "exitCode": 137, "currentStep": 1999, "totalSteps": 2000, "goodput": 0.455,
            "trainingStartTime": ago(90_000), "lastUpdated": ago(60_000), "gpus": 8, "lostGpuHours": 36.3,
            "labels": {"team": "perception"},
        }),
    ]
}

fn gpus() -> Vec<Value> {
    let gpu = |index: u64| {
        let mut gpu = json!({
            "index": index, "uuid": format!("GPU-{index}"), "model": "NVIDIA H100 80GB HBM3", "state": "ok",
            "utilization": if index < 3 { 0.97 } else { 0.0 }, "memoryUsedBytes": if index < 4 { 71 * GIB } else { 0 },
            "memoryTotalBytes": 80 * GIB, "temperatureCelsius": 60 + index, "powerWatts": if index < 3 { 650 } else { 71 },
            "migInstances": [], "failedReadings": 0, "usage": "held",
        });
        let holder = |name: &str, job: Option<&str>| json!([{"kind": "pod", "name": name, "namespace": "llm", "labels": {}, "jobName": job, "share": 1.0, "pids": [], "migInstances": []}]);
        match index {
            0..4 => gpu["holders"] = holder("worker", Some("pretrain-70b")),
            4 => {
                gpu["holders"] = holder("notebook", None);
                gpu["alerts"] = json!([{"name": "idle_gpu", "since": ago(7200), "evidence": "It is held and unused."}]);
            }
            5 => gpu["usage"] = json!("free"),
            _ => {
                gpu = json!({"index": index, "state": "lost", "problem": "It fell off the bus.", "migInstances": [], "failedReadings": 0, "usage": "unavailable"})
            }
        }
        gpu
    };
    (0..7).map(gpu).collect()
}

fn node() -> Value {
    json!({
        "name": "gpu-17", "version": "1.2.3", "since": ago(400_000), "now": ago(0), "pool": "h100",
        "labels": {"pool": "h100", "rack": "r4", "kubernetes.io/os": "linux"},
        "gpus": 7, "freeGpus": 1, "unavailableGpus": 1, "gpuModels": ["NVIDIA H100 80GB HBM3"], "containers": 9,
        "jobs": [{"id": "7f3c9a1e5b2d4c68", "name": "pretrain-70b", "namespace": "llm"}],
    })
}

/// Returns the response of `/api/v1/history`. The first job has four pods: the third is two minutes
/// old, and the fourth has been idle for 20 minutes. The second job has a launcher, and workers in
/// two replicas.
fn history() -> Value {
    let ages = |oldest: i64| (1..=oldest / 10).rev().map(|step| 10 * step);
    let times = |oldest| ages(oldest).map(ago).collect::<Vec<_>>();
    let busy = |index: i64, age: i64| match (index, age) {
        (3, ..1200) => 0.0,
        _ if age % 900 < 120 => 0.3,
        _ => 0.97,
    };
    let gpus = (0..4).map(|index| json!({
        "uuid": format!("GPU-{index}"), "index": index, "times": times(3590),
        "utilization": ages(3590).map(|age| busy(index, age + 300 * i64::from(index < 3 || age >= 1200))).collect::<Vec<_>>(),
        "memoryUsedBytes": vec![71 * GIB; 359],
    }));
    let pod = |job: &str, replica: String, oldest: i64, gpus: Vec<String>| {
        json!({
            "job": job, "pod": format!("pod-{replica}"), "replica": replica, "gpus": gpus, "times": times(oldest),
            "cpuLimitCores": 24, "cpuUtilization": ages(oldest).map(|_| 0.4).collect::<Vec<_>>(),
            "memoryLimitBytes": 256 * GIB, "memoryBytes": ages(oldest).map(|age| (200 - age as u64 / 20) * GIB).collect::<Vec<_>>(),
        })
    };
    let ranks = (0..4).map(|index| {
        pod(
            "7f3c9a1e5b2d4c68",
            format!("node-0-{index}"),
            if index == 2 { 120 } else { 3590 },
            vec![format!("GPU-{index}")],
        )
    });
    let others = ["launcher", "worker-0-0", "worker-1-0", "worker-1-1"]
        .map(|replica| pod("4211", replica.to_owned(), 1800, Vec::new()));
    json!({"gpus": gpus.collect::<Vec<_>>(), "replicas": ranks.chain(others).collect::<Vec<_>>()})
}

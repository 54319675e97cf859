//! Starts the real Prometheus and Collector, with the unchanged configuration and rules from
//! `deploy/`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::common::{Process, append, reserve_port, wait_for};

/// Returns the path of a file in `deploy/`.
pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(path)
}

/// Returns loopback addresses on which nothing listens yet.
pub fn reserve_addresses<const COUNT: usize>() -> [String; COUNT] {
    [(); COUNT].map(|()| format!("127.0.0.1:{}", reserve_port()))
}

/// Starts a Collector with the shipped configuration, which writes to `prometheus`.
pub fn collector(directory: &Path, [grpc, http]: [&str; 2], prometheus: &Prometheus) -> Process {
    let ports = json!({
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": grpc}, "http": {"endpoint": http}}}},
        "service": {"telemetry": {"metrics": {"level": "none"}}},
    });
    append(&directory.join("ports.yaml"), ports.to_string());
    start_collector(
        &[shipped("collector/prometheus.yaml"), directory.join("ports.yaml")],
        prometheus,
    )
}

/// Starts a Collector with default settings, as a user might set one up.
pub fn default_collector(directory: &Path, http: &str, prometheus: &Prometheus) -> Process {
    let config = json!({
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": http}}}},
        "exporters": {"prometheus_remote_write": {"http": {"endpoint": "${env:PROMETHEUS_URL}"}}},
        "service": {
            "pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["prometheus_remote_write"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    });
    append(&directory.join("default.yaml"), config.to_string());
    start_collector(&[directory.join("default.yaml")], prometheus)
}

fn start_collector(configs: &[PathBuf], prometheus: &Prometheus) -> Process {
    let program = std::env::var_os("OTELCOL").expect("set OTELCOL=$(tests/collector/build)");
    let mut command = Command::new(program);
    for config in configs {
        command.arg("--config").arg(config);
    }
    let process = Process::start(
        command.env("PROMETHEUS_URL", format!("http://{}/api/v1/write", prometheus.address)),
    );
    process.wait_for_stderr("Everything is ready");
    process
}

pub struct Prometheus {
    pub name: &'static str,
    address: String,
    _process: Process,
}

impl Prometheus {
    /// Starts a Prometheus that scrapes `targets`, accepts pushes, and evaluates the shipped rules
    /// every second. Returns once the rules have run.
    pub fn start(name: &'static str, directory: &Path, address: &str, targets: &[&str]) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [shipped("prometheus/*.yaml")],
            "scrape_configs": [{"job_name": "goodput", "static_configs": [{"targets": targets}]}],
        });
        let directory = directory.join(name);
        append(&directory.join("prometheus.yml"), config.to_string());
        let tools =
            std::env::var_os("PROMETHEUS").expect("set PROMETHEUS=$(tests/prometheus/build)");
        let mut command = Command::new(Path::new(&tools).join("prometheus"));
        command.current_dir(directory).args(["--web.listen-address", address]);
        let process = Process::start(
            command.args(["--web.enable-remote-write-receiver", "--web.enable-otlp-receiver"]),
        );
        process.wait_for_stderr("Server is ready to receive");
        let prometheus = Self { name, address: address.to_owned(), _process: process };
        prometheus.wait_for("goodput:watching_since:timestamp");
        prometheus
    }

    pub fn api_get(&self, route: &str, parameters: &[(&str, &str)]) -> Value {
        let encoded = |(key, value): &(&str, &str)| {
            format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        let query = parameters.iter().map(encoded).collect::<Vec<_>>().join("&");
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut reply = String::new();
        stream
            .write_all(format!("GET /api/v1/{route}?{query} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let mut body: Value =
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert_eq!(body["status"], "success", "{parameters:?}: {body}");
        body["data"].take()
    }

    fn series(&self, route: &str, parameters: &[(&str, &str)]) -> Vec<Value> {
        self.api_get(route, parameters)["result"].as_array().unwrap().clone()
    }

    pub fn instant_query(&self, query: &str, time: f64) -> Vec<Value> {
        self.series("query", &[("query", query), ("time", &time.to_string())])
    }

    pub fn range_query(&self, query: &str, start: f64, end: f64) -> Vec<Value> {
        let start = start.to_string();
        let end = end.to_string();
        self.series(
            "query_range",
            &[("query", query), ("start", &start), ("end", &end), ("step", "5")],
        )
    }

    /// Returns the values of an instant query, keyed by the two labels in `by`.
    pub fn table(&self, query: &str, time: f64, by: [&str; 2]) -> BTreeMap<[String; 2], f64> {
        let entry = |series: &Value| {
            let key = by.map(|label| series["metric"][label].as_str().unwrap_or("").to_owned());
            (key, series["value"][1].as_str().unwrap().parse().unwrap())
        };
        self.instant_query(query, time).iter().map(entry).collect()
    }

    /// Waits until the query returns any series.
    #[track_caller]
    pub fn wait_for(&self, query: &str) {
        wait_for(&format!("{query} where {}", self.name), || {
            self.series("query", &[("query", query)]).pop()
        });
    }

    /// Returns each pair of an agent's metric and one of its labels.
    pub fn metric_label_pairs(&self) -> BTreeSet<(String, String)> {
        let all_series = self.api_get("series", &[("match[]", r#"{__name__=~"(goodput|hw)_.*"}"#)]);
        let pairs = all_series.as_array().unwrap().iter().flat_map(|series| {
            let labels = series.as_object().unwrap().keys().filter(|label| *label != "instance");
            labels.map(|label| (series["__name__"].as_str().unwrap().to_owned(), label.clone()))
        });
        pairs.collect()
    }
}

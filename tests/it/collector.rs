//! Exports to the real OpenTelemetry Collector. The Collector writes what it receives to a file,
//! which must agree with `goodput report` on the same logs. One test has the Collector export the
//! logs themselves, for `report` to read. Run these tests with:
//!
//!     OTELCOL=$(tests/collector/build) cargo test --test it -- --ignored collector::

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::common::proxy::Proxy;
use crate::common::*;
use crate::exports::{CASES, assert_same_jobs, jobs_of_pods};

const RECORDING: &str = "hf-info-preempt";
const TOKEN: &str = "sesame";

/// The configuration and output of a Collector. `start` runs the process, and may be called again
/// after a stop.
struct Collector {
    directory: tempfile::TempDir,
    port: u16,
    protocol: &'static str,
    is_secure: bool,
}

impl Collector {
    /// Writes the configuration. If `is_secure`, the Collector requires TLS, a client certificate
    /// and a token.
    fn new(protocol: &'static str, is_secure: bool) -> Self {
        let port = reserve_port();
        let collector = Self { directory: tempfile::tempdir().unwrap(), port, protocol, is_secure };
        let mut server = json!({"endpoint": format!("127.0.0.1:{port}")});
        if is_secure {
            collector.issue_certificates();
            let [certificate, key, authority] =
                ["leaf.pem", "leaf.key", "ca.pem"].map(|name| collector.path(name));
            server["tls"] =
                json!({"cert_file": certificate, "key_file": key, "client_ca_file": authority});
            server["auth"] = json!({"authenticator": "bearertokenauth"});
        }
        let pipeline = json!({"receivers": ["otlp"], "exporters": ["file"]});
        let config = json!({
            "receivers": {"otlp": {"protocols": {protocol.split('/').next().unwrap(): server}}},
            "exporters": {"file": {"path": collector.path("received.jsonl"), "flush_interval": "100ms", "append": true}},
            "extensions": {"bearertokenauth": {"token": TOKEN}},
            "service": {
                "extensions": ["bearertokenauth"],
                "pipelines": {"metrics": pipeline, "traces": pipeline},
                "telemetry": {"metrics": {"level": "none"}},
            },
        });
        append(&collector.path("config.yaml"), config.to_string());
        collector
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn issue_certificates(&self) {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf =
            rcgen::CertificateParams::new(["127.0.0.1", "collector.test"].map(str::to_owned))
                .unwrap()
                .signed_by(&key, &authority)
                .unwrap();
        for (name, pem) in [
            ("ca.pem", authority.pem()),
            ("leaf.pem", leaf.pem()),
            ("leaf.key", key.serialize_pem()),
        ] {
            append(&self.path(name), pem);
        }
    }

    fn start(&self) -> Process {
        let process = Process::start(otelcol().arg("--config").arg(self.path("config.yaml")));
        wait_for("the Collector", || {
            process.stderr().contains("Everything is ready").then_some(())
        });
        process
    }

    /// Returns the command for an agent that exports to this Collector every `interval`
    /// milliseconds.
    fn agent(&self, logs: &Path, interval: &str) -> Command {
        let mut agent = Agent::command(logs);
        let scheme = if self.is_secure { "https" } else { "http" };
        agent.args(["--tag", "cluster=east"]).envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{scheme}://127.0.0.1:{}", self.port).as_str()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol),
            ("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=c1,k8s.node.name=node-a"),
            ("OTEL_METRIC_EXPORT_INTERVAL", interval),
            ("OTEL_BSP_SCHEDULE_DELAY", interval),
        ]);
        if self.is_secure {
            agent.env(
                "OTEL_EXPORTER_OTLP_HEADERS",
                format!("authorization=Bearer {TOKEN}").replace(' ', "%20"),
            );
            agent.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
            for (setting, file) in [
                ("CERTIFICATE", "ca.pem"),
                ("CLIENT_CERTIFICATE", "leaf.pem"),
                ("CLIENT_KEY", "leaf.key"),
            ] {
                agent.env(format!("OTEL_EXPORTER_OTLP_{setting}"), self.path(file));
            }
        }
        agent
    }

    /// Returns all `Metrics` or `Spans` received, oldest first, each with its resource's attributes
    /// under `resource`.
    fn received(&self, signal: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path("received.jsonl")).unwrap_or_default();
        let mut items = Vec::new();
        for request in text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            for resource in as_list(&request[format!("resource{signal}")]) {
                for mut item in as_list(&resource[format!("scope{signal}")])
                    .iter()
                    .flat_map(|scope| as_list(&scope[signal.to_lowercase()]))
                {
                    item["resource"] = attributes(&resource["resource"]);
                    items.push(item);
                }
            }
        }
        items
    }

    /// Returns the latest values of the metric `name`, keyed by the value of `attribute`.
    fn latest(&self, name: &str, attribute: &str) -> BTreeMap<String, f64> {
        let metric = self
            .received("Metrics")
            .into_iter()
            .rfind(|metric| metric["name"] == name)
            .unwrap_or_default();
        let key =
            |point: &Value| attributes(point)[attribute].as_str().unwrap_or_default().to_owned();
        points(&metric)
            .iter()
            .map(|point| (key(point), point["asDouble"].as_f64().unwrap()))
            .collect()
    }

    /// Asserts that the metrics and spans received agree with `job`, the JSON of `goodput report`.
    fn assert_received(&self, job: &Value) {
        self.assert_metrics(job);
        self.assert_spans(job);
    }

    fn assert_metrics(&self, job: &Value) {
        let number = |field: &str| job[field].as_f64().unwrap();
        assert_eq!(
            self.latest("goodput.job.time", "goodput.category"),
            CATEGORIES.map(|(name, field)| (name.to_owned(), number(field))).into()
        );
        for (name, field) in [
            ("goodput.job.ratio", "goodput"),
            ("goodput.job.runtime_ratio", "runtimeGoodput"),
            ("goodput.job.step", "currentStep"),
            ("goodput.job.checkpoints", "checkpointCount"),
            ("goodput.job.interruptions", "interruptionCount"),
            ("goodput.job.step.duration", "usualStepTime"),
            ("goodput.job.checkpoint.duration", "lastCheckpointDuration"),
        ] {
            assert_eq!(
                self.latest(name, "goodput.job.id"),
                [(job["id"].as_str().unwrap().to_owned(), number(field))].into(),
                "{name}"
            );
        }
        assert_eq!(self.latest("goodput.job.metric", "goodput.metric")["loss"], number("loss"));

        let metrics = self.received("Metrics");
        let time = metrics.iter().rfind(|metric| metric["name"] == "goodput.job.time").unwrap();
        assert_eq!(
            (&time["unit"], &time["sum"]["isMonotonic"], &time["sum"]["aggregationTemporality"]),
            (&"s".into(), &Value::Null, &2.into())
        );
        let labels = attributes(&points(time)[0]);
        assert_eq!(
            [&labels["goodput.job.name"], &labels["k8s.namespace.name"], &labels["cluster"]],
            [&job["name"], &job["namespace"], &"east".into()]
        );
        assert!(
            labels["k8s.cluster.name"] == "c1"
                && time["resource"]["service.name"] == "goodput"
                && !time.to_string().contains("node-a")
        );
        assert_eq!(
            metrics.iter().rfind(|metric| metric["name"] == "goodput.agent.lines").unwrap()["resource"]
                ["host.name"],
            "node-a"
        );
    }

    fn assert_spans(&self, job: &Value) {
        let spans = self.received("Spans");
        let ids: BTreeSet<_> = spans.iter().map(|span| span["spanId"].as_str()).collect();
        assert_eq!(ids.len(), spans.len(), "a span was sent twice");
        let named = |name: &'static str| spans.iter().filter(move |span| span["name"] == name);
        let [first, second] = named("attempt").collect::<Vec<_>>()[..] else {
            panic!("two attempts")
        };
        assert_eq!(
            (&second["links"][0]["traceId"], &second["links"][0]["spanId"]),
            (&first["traceId"], &first["spanId"])
        );
        assert_eq!(attributes(second)["goodput.job.ratio"], job["goodput"]);
        let sample_rates =
            [first, second].map(|root| attributes(root)["goodput.job.sample_rate"].as_f64());
        assert_eq!(
            sample_rates,
            [None, Some(job["efficiency"]["samplesPerSecond"].as_f64().unwrap())]
        );
        for span in spans.iter().filter(|span| span["name"] != "attempt") {
            assert!([first, second].iter().any(|root| (&root["traceId"], &root["spanId"])
                == (&span["traceId"], &span["parentSpanId"])));
            assert_eq!(attributes(span)["goodput.job.id"], job["id"]);
        }

        let nanoseconds =
            |span: &Value, edge: &str| span[edge].as_str().unwrap().parse::<i128>().unwrap();
        let began: jiff::Timestamp = job["trainingStartTime"].as_str().unwrap().parse().unwrap();
        assert_eq!(nanoseconds(first, "startTimeUnixNano"), began.as_nanosecond());
        for (name, fields) in [
            ("attempt", &["trainingTime"][..]),
            ("train", &["productiveTime", "lostWorkTime"]),
            ("startup", &["startupTime"]),
            ("reschedule", &["rescheduleTime"]),
            ("resume", &["resumeTime"]),
            ("checkpoint", &["checkpointSaveTime"]),
            ("evaluation", &["evaluationTime"]),
        ] {
            let seconds = named(name)
                .map(|span| {
                    nanoseconds(span, "endTimeUnixNano") - nanoseconds(span, "startTimeUnixNano")
                })
                .sum::<i128>() as f64
                / 1e9;
            assert!(
                (seconds - fields.iter().map(|field| job[field].as_f64().unwrap()).sum::<f64>())
                    .abs()
                    < 1e-3,
                "{name}: {seconds}"
            );
        }
        assert_eq!(
            attributes(named("resume").next().unwrap())["goodput.lost_work"],
            job["interruptions"][0]["tCh"]
        );
    }
}

fn otelcol() -> Command {
    Command::new(std::env::var_os("OTELCOL").expect("set OTELCOL=$(tests/collector/build)"))
}

fn as_list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn points(metric: &Value) -> Vec<Value> {
    [as_list(&metric["gauge"]["dataPoints"]), as_list(&metric["sum"]["dataPoints"])].concat()
}

/// Returns the OTLP attributes of a point, span or resource as a plain JSON object.
fn attributes(owner: &Value) -> Value {
    let pair = |attribute: &Value| {
        (
            attribute["key"].as_str().unwrap().to_owned(),
            attribute["value"].as_object().unwrap().values().next().unwrap().clone(),
        )
    };
    as_list(&owner["attributes"]).iter().map(pair).collect()
}

fn wait_for_both_attempts(collector: &Collector) {
    wait_for("the spans", || {
        (collector.received("Spans").iter().filter(|span| span["name"] == "attempt").count() == 2)
            .then_some(())
    });
}

/// Writes a recording piece by piece while the agent exports it, and checks what arrives.
fn assert_export_matches_report(protocol: &'static str, is_secure: bool) {
    let collector = Collector::new(protocol, is_secure);
    let pods = tempfile::tempdir().unwrap();
    let _running = collector.start();
    let mut agent = Agent::start(&mut collector.agent(pods.path(), "200"));
    let mut written = 0.0;
    for (path, log) in recorded_logs(RECORDING) {
        for piece in log.chunks(4000) {
            append(&pods.path().join(&path), piece);
            written += piece.len() as f64;
            wait_for("the piece", || {
                (collector.latest("goodput.agent.bytes", "").get("") == Some(&written))
                    .then_some(())
            });
        }
        let step = report(pods.path())[0]["currentStep"].as_f64();
        wait_for("the step", || {
            (collector.latest("goodput.job.step", "").get("").copied() == step).then_some(())
        });
    }
    wait_for_both_attempts(&collector);
    assert!(agent.process.terminate().success());
    collector.assert_received(&report(pods.path())[0]);
}

#[test]
#[ignore = "needs the Collector"]
fn deltas_through_a_proxy_with_mutual_tls_add_up_across_an_outage() {
    const DELTA: u8 = 1;
    const CUMULATIVE: u8 = 2;
    for protocol in ["grpc", "http/protobuf"] {
        let (collector, proxy) = (Collector::new(protocol, true), Proxy::start());
        let pods = tempfile::tempdir().unwrap();
        let mut running = collector.start();
        let mut agent = Agent::start(collector.agent(pods.path(), "200").envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://collector.test:{}", collector.port)),
            ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta".to_owned()),
            ("HTTPS_PROXY", format!("http://{}", proxy.address)),
        ]));
        let named = |name: &str| {
            let metrics = collector.received("Metrics").into_iter();
            metrics.filter(|metric| metric["name"] == name).collect::<Vec<_>>()
        };
        // An exact repeat follows a reply that the Collector's stop has cut off.
        let received_bytes = || {
            let mut deltas: Vec<_> = named("goodput.agent.bytes").iter().flat_map(points).collect();
            deltas.dedup();
            deltas.iter().map(|delta| delta["asDouble"].as_f64().unwrap()).sum::<f64>()
        };
        let mut written = 0.0;
        for (index, (path, log)) in recorded_logs(RECORDING).into_iter().enumerate() {
            let is_in_outage = index == 1;
            if is_in_outage {
                assert!(running.terminate().success());
            }
            append(&pods.path().join(path), &log);
            written += log.len() as f64;
            if is_in_outage {
                let failures =
                    || agent.metric_with_label("goodput_agent_export_failures_total", "metrics");
                wait_for("failed exports", || (failures() >= 2.0).then_some(()));
                running = collector.start();
            }
            wait_for("the bytes", || (received_bytes() >= written).then_some(()));
        }
        assert!(agent.process.terminate().success() && running.terminate().success());
        assert_eq!(received_bytes(), written);
        assert!(agent.process.stderr().contains("WARN"), "there was no outage");
        for (name, temporality) in
            [("goodput.agent.bytes", DELTA), ("goodput.job.time", CUMULATIVE)]
        {
            assert_eq!(named(name)[0]["sum"]["aggregationTemporality"], temporality);
        }
    }
}

#[test]
#[ignore = "needs the Collector"]
fn exports_over_grpc_match_the_report() {
    assert_export_matches_report("grpc", false);
}

#[test]
#[ignore = "needs the Collector"]
fn exports_over_http_match_the_report() {
    assert_export_matches_report("http/protobuf", false);
}

#[test]
#[ignore = "needs the Collector"]
fn exports_over_grpc_with_mutual_tls_a_token_and_gzip_match_the_report() {
    assert_export_matches_report("grpc", true);
}

#[test]
#[ignore = "needs the Collector"]
fn exports_over_http_with_mutual_tls_a_token_and_gzip_match_the_report() {
    assert_export_matches_report("http/protobuf", true);
}

#[test]
#[ignore = "needs the Collector"]
fn on_sigterm_the_agent_reads_the_remaining_lines_and_exports_them() {
    let collector = Collector::new("grpc", false);
    let pods = tempfile::tempdir().unwrap();
    let mut running = collector.start();
    let mut agent = Agent::start(&mut collector.agent(pods.path(), "3600000"));
    recorded_logs(RECORDING).iter().for_each(|(path, log)| append(&pods.path().join(path), log));
    assert!(agent.process.terminate().success());
    running.terminate();
    collector.assert_received(&report(pods.path())[0]);
}

#[test]
#[ignore = "needs the Collector"]
fn a_collector_that_starts_late_gets_everything() {
    let collector = Collector::new("http/protobuf", false);
    let pods = recorded(RECORDING).join("pods");
    let agent = Agent::start(&mut collector.agent(&pods, "200"));
    wait_for("a failed export of spans", || {
        agent.process.stderr().contains("cannot export traces").then_some(())
    });
    assert!(agent.metric("goodput_agent_export_failures_total") > Some(0.0));
    let _running = collector.start();
    wait_for_both_attempts(&collector);
    wait_for("the metrics", || collector.latest("goodput.agent.lines", "").pop_first());
    collector.assert_received(&report(&pods)[0]);
}

#[test]
#[ignore = "needs the Collector"]
fn a_collector_outage_and_an_agent_crash_neither_lose_nor_duplicate_data() {
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::new(protocol, false);
        let pods = tempfile::tempdir().unwrap();
        let start_agent = || {
            let mut command = collector.agent(pods.path(), "200");
            Agent::start(command.arg("--state-dir").arg(collector.path("state")))
        };
        let [(first, first_log), (second, second_log)] = &recorded_logs(RECORDING)[..] else {
            panic!()
        };
        let mut running = collector.start();
        let agent = start_agent();
        append(&pods.path().join(first), first_log);
        wait_for("the first spans", || collector.received("Spans").pop());
        running.terminate();

        append(&pods.path().join(second), second_log);
        agent.wait_for_job("status", "Succeeded");
        agent.process.wait_for_stderr("cannot export traces");
        drop(agent);
        // Whatever was not yet sent from this log can now come only from the state.
        fs::remove_file(pods.path().join(first)).unwrap();
        let mut agent = start_agent();
        agent.process.wait_for_stderr("cannot export metrics");

        let mut running = collector.start();
        wait_for_both_attempts(&collector);
        assert!(agent.process.terminate().success() && start_agent().process.terminate().success());
        running.terminate();
        collector.assert_received(&report(&recorded(RECORDING).join("pods"))[0]);
    }
}

#[test]
#[ignore = "needs the Collector"]
fn an_alert_is_an_event_of_its_attempt_even_after_it_has_cleared() {
    let collector = Collector::new("grpc", false);
    let pods = tempfile::tempdir().unwrap();
    let _running = collector.start();
    let mut job = megatron::Megatron::starting(400);
    let log = pods.path().join(megatron::POD);
    append(&log, job.steps(10));
    let mut agent = Agent::start(&mut collector.agent(pods.path(), "50"));
    let mut exports = 0;
    wait_for("the alert", || {
        exports += usize::from(
            collector.latest("goodput.job.alert", "goodput.alert").get("stalled") == Some(&1.0),
        );
        (exports > 10).then_some(())
    });
    job.now = jiff::Timestamp::now();
    append(&log, job.steps(1) + &job.line(0, megatron::DONE));
    assert!(agent.process.terminate().success());
    let root = wait_for("the root", || {
        collector.received("Spans").into_iter().find(|span| span["name"] == "attempt")
    });
    let [event] = &as_list(&root["events"])[..] else { panic!("{root}") };
    assert_eq!(attributes(event)["goodput.alert"], "stalled");
    assert!(attributes(event)["goodput.evidence"].as_str().unwrap().contains("step 10"));
}

#[test]
#[ignore = "needs the Collector"]
fn the_shipped_configurations_are_valid_alone_and_together() {
    for names in [&["file"][..], &["prometheus"], &["traces"], &["prometheus", "traces"]] {
        let output = otelcol()
            .arg("validate")
            .args(names.iter().map(|name| format!("--config={name}.yaml")))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/collector"))
            .env("TRACES_URL", "https://127.0.0.1:4317")
            .output()
            .unwrap();
        assert!(output.status.success(), "{names:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
#[ignore = "needs the Collector"]
fn doctor_names_what_is_wrong_with_the_collectors_settings() {
    for (protocol, other) in [("grpc", "http/protobuf"), ("http/protobuf", "grpc")] {
        let collector = Collector::new(protocol, true);
        let agent = || collector.agent(&recorded(RECORDING), "1000");
        doctor::diagnose(&agent()).has("OTLP metrics", "failed", "start the collector");
        let _running = collector.start();
        let healthy = doctor::diagnose(&agent());
        healthy.has("OTLP metrics", "ok", "accepted").has("OTLP traces", "ok", "accepted");
        if protocol != "grpc" {
            healthy.has("clock", "ok", "agrees with that of the collector");
        }
        let authority = collector.path("leaf.pem").display().to_string();
        for (setting, value, words) in [
            ("PROTOCOL", other, format!("set OTEL_EXPORTER_OTLP_PROTOCOL={protocol}")),
            ("HEADERS", "authorization=Bearer%20wrong", "the collector's credentials".to_owned()),
            ("CERTIFICATE", &authority, "the authority behind".to_owned()),
            ("ENDPOINT", &format!("http://127.0.0.1:{}", collector.port), "https://".to_owned()),
        ] {
            doctor::diagnose(agent().env(format!("OTEL_EXPORTER_OTLP_{setting}"), value)).has(
                "OTLP traces",
                "failed",
                &words,
            );
        }
    }
}

/// Has the Collector read the logs of `cases` with these `operators`, and returns the directory that
/// its file exporter wrote.
fn export_pod_logs(cases: &[&str], operators: Value) -> tempfile::TempDir {
    let [input, output] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let pods = input.path().join("var/log/pods");
    let mut lines = 0;
    for (path, log) in cases.iter().flat_map(|case| recorded_logs(case)) {
        let text = String::from_utf8_lossy(&log).into_owned();
        let is_partial = |record: &str| record.split(' ').nth(2) == Some("P");
        let records: Vec<&str> = text.split_terminator('\n').collect();
        // The `container` operator joins a partial record to the next of its stream.
        let is_joined = |index: &usize| {
            let stream = |record: &str| record.split(' ').nth(1).map(str::to_owned);
            is_partial(records[*index])
                && records[index + 1..].iter().any(|later| stream(later) == stream(records[*index]))
        };
        let joined =
            if operators == json!([]) { 0 } else { (0..records.len()).filter(is_joined).count() };
        lines += records.len() - joined;
        append(&pods.join(path), log);
    }
    let export = output.path().join("pods.json");
    let config = json!({
        "receivers": {"file_log": {
            "include": [pods.join("*/*/*.log")],
            "include_file_path": true,
            "start_at": "beginning",
            "operators": operators,
        }},
        "exporters": {"file": {"path": export, "flush_interval": "100ms"}},
        "service": {
            "pipelines": {"logs": {"receivers": ["file_log"], "exporters": ["file"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    });
    append(&input.path().join("config.yaml"), config.to_string());
    let mut collector =
        Process::start(otelcol().arg("--config").arg(input.path().join("config.yaml")));
    wait_for("a record for each line", || {
        let records = fs::read_to_string(&export).ok()?.matches("observedTimeUnixNano").count();
        (records >= lines).then_some(())
    });
    assert!(collector.terminate().success());
    output
}

#[test]
#[ignore = "needs the Collector"]
fn the_file_export_of_pod_logs_gives_the_jobs_of_those_logs() {
    for operators in [json!([{"type": "container"}]), json!([])] {
        let export = export_pod_logs(&CASES, operators);
        assert_same_jobs(&report(export.path()), &jobs_of_pods(&CASES), &[]);
    }
}

/// containerd cuts a bar's redraws into records of 16 KiB, and the Collector joins those again with
/// the time of the first.
#[test]
#[ignore = "needs the Collector"]
fn a_long_progress_bar_in_the_file_export_keeps_its_times() {
    let cases = ["tensorboard/lightning-tqdm-kill"];
    let export = export_pod_logs(&cases, json!([{"type": "container"}]));
    let [got, want] = [report(export.path()), jobs_of_pods(&cases)]
        .map(|jobs| jobs[0]["goodput"].as_f64().unwrap());
    assert!((got - want).abs() < 0.01, "{got} and {want}");
}

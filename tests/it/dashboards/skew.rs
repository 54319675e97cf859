//! Two agents whose clocks differ send to one Prometheus.
//!
//! Prometheus refuses a whole request if one sample is out of order, so these tests fail if the
//! agents write any series in common.

use std::path::Path;

use super::servers::{self, Prometheus};
use crate::common::megatron::Megatron;
use crate::common::{Agent, append, goodput};

/// Far more than the export interval, so that each request of the late agent is older than the
/// other's last.
const SKEW_SECS: u64 = 20;
const USER_ATTRIBUTES: &str = "deployment.environment.name=prod,service.namespace=ml";

/// Starts an agent with one running job, and a clock that is `lag_secs` behind. Both agents have
/// the same host name and differ only in their ports, which also tests their self-monitoring
/// metrics.
fn start_agent(
    directory: &Path,
    job: &str,
    lag_secs: u64,
    endpoint: &str,
    attributes: &str,
) -> Agent {
    let library = std::env::var_os("GOODPUT_TEST_FAKETIME")
        .expect("set GOODPUT_TEST_FAKETIME to the path of libfaketimeMT.so.1");
    let logs = directory.join(job);
    let [address] = servers::reserve_addresses();
    let steps = Megatron::starting(50 + lag_secs).steps(5);
    append(&logs.join(format!("llm_{job}_uid-{job}/main/0.log")), steps);
    let mut command = goodput();
    command.args(["agent", "--listen", &address, "--logs"]).arg(&logs);
    command.arg("--state-dir").arg(directory.join(format!("state-of-{job}")));
    command.env("LD_PRELOAD", library).env("FAKETIME", format!("-{lag_secs}"));
    Agent::start(command.envs([
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        ("OTEL_METRIC_EXPORT_INTERVAL", "300"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_RESOURCE_ATTRIBUTES", attributes),
    ]))
}

fn assert_both_agents_metrics_arrive(directory: &Path, prometheus: &Prometheus, endpoint: &str) {
    for (round, attributes) in ["", USER_ATTRIBUTES].into_iter().enumerate() {
        let labels = match attributes {
            "" => r#"job="goodput""#,
            _ => r#"job="ml/goodput", deployment_environment_name="prod""#,
        };
        let wait_for_samples = |job: &str| {
            let series = format!(r#"goodput_job_step{{goodput_job_name="{job}", {labels}}}"#);
            prometheus.wait_for(&format!("count_over_time({series}[5m]) >= 5"));
        };
        let [punctual, late] = ["punctual", "late"].map(|name| format!("{name}{round}x"));
        let first = start_agent(directory, &punctual, 0, endpoint, attributes);
        wait_for_samples(&punctual);
        let second = start_agent(directory, &late, SKEW_SECS, endpoint, attributes);
        wait_for_samples(&late);
        let job_label = labels.split(',').next().unwrap();
        prometheus.wait_for(&format!("count(goodput_agent_files{{{job_label}}}) == 2"));
        for agent in [first, second] {
            assert_eq!(
                agent.metric_with_label("goodput_agent_export_rejected_total", "metrics"),
                0.0
            );
        }
    }
    // `target_info` is not simply turned off: each agent has one of its own.
    prometheus.wait_for(
        r#"count(target_info{instance!=""}) == 4 unless count(target_info{instance=""})"#,
    );
}

#[test]
#[ignore = "needs the Collector, Prometheus and libfaketime"]
fn an_agent_whose_clock_is_behind_loses_nothing_through_a_collector_with_default_settings() {
    let directory = tempfile::tempdir().unwrap();
    let [address, http] = servers::reserve_addresses();
    let prometheus = Prometheus::start("pushed", directory.path(), &address, &[]);
    let _collector = servers::default_collector(directory.path(), &http, &prometheus);
    assert_both_agents_metrics_arrive(directory.path(), &prometheus, &format!("http://{http}"));
}

#[test]
#[ignore = "needs Prometheus and libfaketime"]
fn an_agent_whose_clock_is_behind_loses_nothing_in_prometheus_own_otlp_receiver() {
    let directory = tempfile::tempdir().unwrap();
    let [address] = servers::reserve_addresses();
    let prometheus = Prometheus::start("pushed", directory.path(), &address, &[]);
    assert_both_agents_metrics_arrive(
        directory.path(),
        &prometheus,
        &format!("http://{address}/api/v1/otlp"),
    );
}
